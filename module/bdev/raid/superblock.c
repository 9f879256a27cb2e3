/*
 * Reads, checks and writes superblocks. An update writes the same bytes to both copies, one after
 * the other. So a torn write spoils only one, and a copy that rots hides no finished update.
 */
#include "superblock.h"

#include <string.h>

#define VERSION	   1
#define MAX_BLOCKS (1ULL << 55) /* so that no sum of them overflows */

_Static_assert(sizeof(struct superblock) == 4096, "the size is part of the format");
_Static_assert(offsetof(struct superblock, members) == 512, "so is each offset");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");

static uint64_t all_members(unsigned int count)
{
	return UINT64_MAX >> (64 - count);
}

static bool has_sane_shape(const struct superblock *sb)
{
	if (!sb->count || sb->count > SUPERBLOCK_MAX_MEMBERS || sb->slot >= sb->count)
		return false;
	if (sb->level == RAID_MIRROR)
		return sb->count <= RAID_MAX_MIRRORS && !sb->strip_size_kb && sb->in_sync &&
		       !(sb->in_sync & ~all_members(sb->count));
	return sb->level <= RAID_CONCAT && __builtin_popcount(sb->strip_size_kb) == 1 &&
	       sb->in_sync == all_members(sb->count);
}

/* A right checksum shows only that somebody meant it. */
static bool is_sane(const struct superblock *sb)
{
	if (!has_sane_shape(sb) || !sb->name[0] || sb->name[RAID_NAME_SIZE - 1] ||
	    gyre_is_zero(&sb->uuid, sizeof(sb->uuid)) || !sb->block_size ||
	    sb->region_shift >= 64 || sb->sequence > INT64_MAX || sb->settled >= sb->sequence ||
	    !sb->members[sb->slot].id)
		return false;
	for (unsigned int slot = 0; slot < sb->count; slot++) {
		uint64_t blocks = sb->members[slot].blocks;

		if (!blocks || blocks > MAX_BLOCKS ||
		    (sb->level != RAID_CONCAT && blocks != sb->members[0].blocks))
			return false;
	}
	return true;
}

static uint64_t copy_lba(const struct gyre_bdev_handle *handle, unsigned int copy)
{
	return copy * gyre_bdev_blocks_for(handle_info(handle), GYRE_STORE_SECOND_COPY);
}

static int read_copy(struct gyre_bdev_handle *handle, unsigned int copy, struct superblock *sb,
		     struct gyre_error *err)
{
	const char *name = handle_info(handle)->name;
	int rc = gyre_bdev_read_data(handle, copy_lba(handle, copy), sb, sizeof(*sb), err);

	if (rc)
		return rc;
	rc = gyre_store_check(sb, sizeof(*sb), RAID_MAGIC, VERSION);
	if (rc == -ENODATA)
		return rc;
	if (rc == -EPROTONOSUPPORT)
		return gyre_fail(err, -EPROTONOSUPPORT,
				 "bdev \"%s\" holds a RAID superblock of version %u, and this "
				 "program knows only version %u",
				 name, sb->version, VERSION);
	if (rc || !is_sane(sb))
		return gyre_fail(err, -EILSEQ, "bdev \"%s\" holds a damaged RAID superblock", name);
	return 0;
}

int superblock_read(struct gyre_bdev_handle *handle, struct superblock *sb,
		    unsigned int *spare_copy, struct gyre_error *err)
{
	struct superblock other;
	int first, second;

	if (gyre_bdev_blocks(gyre_bdev_of(handle)) <=
	    gyre_bdev_blocks_for(handle_info(handle), SUPERBLOCK_AREA))
		return -ENODATA;
	first = read_copy(handle, 0, sb, err);
	if (first == -EPROTONOSUPPORT)
		return first;
	second = read_copy(handle, 1, &other, err);
	if (second == -EPROTONOSUPPORT)
		return second;
	if (first == -ENODATA && !second)
		second = gyre_store_check_second_copy(handle, err);
	if (first && second)
		return second == -ENODATA ? first : second;
	*spare_copy = !first && (second || sb->sequence > other.sequence);
	if (!*spare_copy)
		*sb = other;
	return 0;
}

void superblock_next(struct raid *raid, struct superblock *sb)
{
	*sb = (struct superblock){
		.uuid = raid->uuid,
		.sequence = ++raid->sequence,
		.settled = raid->settled,
		.in_sync = all_members(raid->count),
		.block_size = raid->block_size,
		.strip_size_kb = raid->strip_size_kb,
		.level = raid->level,
		.count = raid->count,
	};
	memcpy(sb->name, raid_name(raid), strnlen(raid_name(raid), RAID_NAME_SIZE - 1));
	for (unsigned int slot = 0; slot < raid->count; slot++) {
		sb->members[slot].uuid = raid->members[slot].uuid;
		sb->members[slot].id = raid->members[slot].id;
		sb->members[slot].blocks = raid->members[slot].blocks;
	}
}

int superblock_write(struct raid *raid, struct raid_member *member, struct superblock *sb,
		     struct gyre_error *err)
{
	sb->slot = member_slot(raid, member);
	gyre_store_seal(sb, sizeof(*sb), RAID_MAGIC, VERSION);
	for (unsigned int written = 0; written < 2; written++) {
		int rc = gyre_bdev_write_data(member->handle,
					      copy_lba(member->handle, member->spare_copy), sb,
					      sizeof(*sb), GYRE_BDEV_FUA, err);

		if (rc)
			return rc;
		member->spare_copy ^= 1;
	}
	member->sequence = sb->sequence;
	member->in_sync = sb->in_sync;
	return 0;
}
