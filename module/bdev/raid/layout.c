/* Works out how much of each member an array uses. */
#include "superblock.h"

int layout_set_format(struct raid *raid, const struct gyre_bdev_handle *handle,
		      struct gyre_error *err)
{
	const struct gyre_bdev_info *info = handle_info(handle);
	uint64_t strip = raid->strip_size_kb * 1024ULL;

	if (strip % info->dif.data_size || strip / info->dif.data_size > UINT32_MAX)
		return gyre_fail(err, -EINVAL,
				 "strip_size_kb %u is not a multiple, below 2^32, of the %u-byte "
				 "blocks of bdev \"%s\"",
				 raid->strip_size_kb, info->dif.data_size, info->name);
	if (raid->superblock && info->dif.data_size > SUPERBLOCK_AREA / 2)
		return gyre_fail(err, -EINVAL,
				 "bdev \"%s\" has %u-byte blocks; with superblock the limit is %u",
				 info->name, info->dif.data_size, SUPERBLOCK_AREA / 2);
	raid->block_size = info->block_size;
	raid->strip_shift = strip ? __builtin_ctzll(strip / info->dif.data_size) : 0;
	raid->data_offset = raid->superblock ? gyre_bdev_blocks_for(info, SUPERBLOCK_AREA) : 0;
	return 0;
}

uint64_t layout_capacity(const struct raid *raid, const struct gyre_bdev_handle *handle)
{
	uint64_t blocks = gyre_bdev_blocks(gyre_bdev_of(handle));

	if (blocks < raid->data_offset)
		return 0;
	return (blocks - raid->data_offset) >> raid->strip_shift << raid->strip_shift;
}

void layout_fit(struct raid *raid)
{
	uint64_t least = UINT64_MAX;

	raid_for_each_member(member, raid)
		if (member->handle)
			least = GYRE_MIN(least, layout_capacity(raid, member->handle));
	raid_for_each_member(member, raid) {
		uint64_t blocks = least;

		if (raid->level == RAID_CONCAT) {
			if (raid->established && member_slot(raid, member) + 1 < raid->count)
				continue;
			blocks = layout_capacity(raid, member->handle);
		}
		member->blocks = GYRE_MAX(member->blocks, blocks);
	}
}

uint64_t layout_blocks(const struct raid *raid)
{
	uint64_t sum = 0;

	if (raid->level == RAID_MIRROR)
		return raid->members[0].blocks;
	raid_for_each_member(member, raid)
		if (__builtin_add_overflow(sum, member->blocks, &sum))
			return UINT64_MAX; /* which the block layer refuses */
	return sum;
}
