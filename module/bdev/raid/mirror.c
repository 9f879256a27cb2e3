/* A mirror's life, and the comings and goings of its members. */
#include "mirror.h"

#include <stdlib.h>

#define MIN_REGION_SIZE (1u << 20)

int mirror_create(struct raid *raid, struct gyre_error *err)
{
	struct mirror *mirror;

	if (!gyre_core_count())
		return gyre_fail(err, -ENXIO, "an array needs reactors; call gyre_reactors_start");
	mirror = calloc(1, sizeof(*mirror));
	if (!mirror || !range_lock_init(&mirror->writes)) {
		free(mirror);
		return gyre_fail_nomem(err);
	}
	mirror->raid = raid;
	mirror->recorded = UINT32_MAX >> (32 - raid->count);
	raid->mirror = mirror;
	return 0;
}

void mirror_free(struct mirror *mirror)
{
	if (mirror)
		range_lock_exit(&mirror->writes);
	free(mirror);
}

void mirror_adopt(struct mirror *mirror, const struct superblock *sb)
{
	mirror->recorded = sb->in_sync;
	mirror->region_shift = sb->region_shift;
	for (unsigned int i = 0; i < SUPERBLOCK_REGIONS; i++)
		mirror->regions[i].dirty = sb->dirty[i / 8] >> (i % 8) & 1;
}

static void choose_regions(struct raid *raid)
{
	struct mirror *mirror = raid->mirror;
	const struct raid_member *member = &raid->members[__builtin_ctz(mirror->recorded)];
	uint64_t least =
		GYRE_MAX(gyre_bdev_blocks_for(handle_info(member->handle), MIN_REGION_SIZE),
			 (member->blocks - 1) / SUPERBLOCK_REGIONS + 1);

	for (mirror->region_shift = 0; 1ULL << mirror->region_shift < least;)
		mirror->region_shift++;
}

int mirror_prepare(struct raid *raid, struct gyre_error *err)
{
	struct mirror *mirror = raid->mirror;
	uint32_t current = 0;

	if (!raid->established) {
		mirror->recorded = mirror_founders(mirror);
		choose_regions(raid);
	}
	/* One that lacks an update which it is known to have had was restored from an old copy. */
	for_each_slot(slot, mirror->recorded)
		if (!raid->superblock || raid->members[slot].sequence >= raid->settled)
			current |= slot_bit(slot);
	if (!current)
		return gyre_fail(err, -ESTALE, "every member of RAID \"%s\" is out of date",
				 raid_name(raid));

	mirror->suspects = 0;
	for (unsigned int i = 0; i < SUPERBLOCK_REGIONS; i++) {
		struct region *region = &mirror->regions[i];

		region->open = region->wanted = region->touched = false;
		region->suspicion = region->dirty ? REGION_SUSPECT : REGION_AGREED;
		mirror->suspects += region->dirty;
	}
	mirror->force_fua = mirror->zero_unmaps = false;
	mirror->alarm = mirror->next_sweep = GYRE_NEVER;
	mirror->resynced = 0;
	mirror->roles = (struct roles){ .in_sync = current };
	return mirror_commit(mirror, 0, 0, err);
}

void mirror_begin(struct raid *raid)
{
	struct mirror *mirror = raid->mirror;

	if (mirror->suspects)
		gyre_log(GYRE_LOG_NOTICE,
			 "RAID \"%s\" was not stopped cleanly; making its members agree",
			 raid_name(raid));
	raid_for_each_member(member, raid) {
		unsigned int slot = member_slot(raid, member);
		struct gyre_error err;

		if (!member->handle || !raid->bdev || mirror_writable(mirror) & slot_bit(slot))
			continue;
		if (mirror_has_diverged(raid, slot, member->sequence, member->in_sync))
			gyre_log(GYRE_LOG_ERROR,
				 "bdev \"%s\" may hold writes that RAID \"%s\" lacks", member->name,
				 raid_name(raid));
		else if (mirror_join(raid, member, &err))
			gyre_log(GYRE_LOG_ERROR, "%s", err.message);
	}
	/* It releases those that did not join. */
	mirror_start_worker(mirror);
}

void mirror_stop(struct mirror *mirror)
{
	mirror_sweep(mirror, true);
	mirror_await_clerk(mirror);
	gyre_run_on_all(NULL, NULL); /* for the range lock's mail */
	mirror->roles = (struct roles){ 0 };
}

bool mirror_has_diverged(const struct raid *raid, unsigned int slot, uint64_t sequence,
			 uint64_t in_sync)
{
	uint32_t others = mirror_roles(raid->mirror).in_sync & ~slot_bit(slot);

	return sequence > raid->sequence || (in_sync & slot_bit(slot) && !(in_sync & others));
}

int mirror_join(struct raid *raid, struct raid_member *member, struct gyre_error *err)
{
	const struct gyre_bdev_info *promised = gyre_bdev_get_info(raid->bdev);
	const struct gyre_bdev_info *info = handle_info(member->handle);
	unsigned int slot = member_slot(raid, member);
	struct mirror *mirror = raid->mirror;
	int rc;

	if (info->volatile_cache && !promised->volatile_cache)
		mirror->force_fua = true;
	if (promised->unmap_zeroes && !info->unmap_zeroes)
		mirror->zero_unmaps = true;
	mirror->rebuilt[slot] = 0;
	rc = mirror_commit(mirror, 0, slot_bit(slot), err);
	if (rc)
		return rc;
	gyre_log(GYRE_LOG_NOTICE, "RAID \"%s\" is rebuilding bdev \"%s\"", raid_name(raid),
		 member->name);
	mirror_start_worker(mirror);
	return 0;
}

bool mirror_drop(struct mirror *mirror, uint32_t members, uint32_t keep, const char *why)
{
	struct roles old = mirror->roles, new;

	do {
		new = (struct roles){ old.in_sync & ~members, old.rebuilding & ~members };
		if (!(new.in_sync &keep))
			return false;
		if (!((old.in_sync | old.rebuilding) & members))
			return true;
	} while (!atomic_compare_exchange_weak(&mirror->roles, &old, new));

	for_each_slot(slot, (old.in_sync | old.rebuilding) & members)
		gyre_log(GYRE_LOG_WARNING, "RAID \"%s\" goes on without the member in slot %u: %s",
			 raid_name(mirror->raid), slot, why);
	mirror_summon(mirror);
	return true;
}

void mirror_suspect(struct mirror *mirror, uint64_t lba, uint64_t blocks)
{
	for (unsigned int i = region_of(mirror, lba); i <= region_of(mirror, lba + blocks - 1);
	     i++) {
		/* Counted first, so that the count is never too low. */
		mirror->suspects++;
		if (atomic_exchange(&mirror->regions[i].suspicion, REGION_SUSPECT) != REGION_AGREED)
			mirror->suspects--;
	}
	mirror_summon(mirror);
}
