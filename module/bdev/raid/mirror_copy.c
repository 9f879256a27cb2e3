/* Copies blocks between a mirror's members, a quiesced window at a time. */
#include "mirror.h"

#include <inttypes.h>

#define PAGE 4096

struct copy {
	struct mirror *mirror;
	const struct gyre_bdev_info *info;
	uint32_t sources; /* the first in sync is read, and the rest where it fails */
	uint32_t targets;
	bool verify; /* read back what is written */
	void *buffer;
	uint64_t unreadable;
};

/* Separate metadata follows the blocks. */
static size_t buffer_size(const struct gyre_bdev_info *info, uint64_t blocks)
{
	return blocks * (info->dif.data_size + info->dif.md_size);
}

static uint16_t copy_io(const struct copy *copy, unsigned int slot, unsigned int op, uint64_t lba,
			uint64_t blocks)
{
	const struct raid *raid = copy->mirror->raid;

	return gyre_bdev_run(raid->members[slot].handle, op,
			     copy->mirror->force_fua ? GYRE_BDEV_FUA : 0, raid->data_offset + lba,
			     blocks, op == GYRE_BDEV_WRITE_ZEROES ? NULL : copy->buffer);
}

static void write_out(const struct copy *copy, uint32_t targets, uint64_t lba, uint64_t blocks)
{
	/* This keeps a thin member thin. */
	bool zero = !copy->info->dif.md_size &&
		    gyre_is_zero(copy->buffer, buffer_size(copy->info, blocks));

	for_each_slot(slot, targets & mirror_writable(copy->mirror)) {
		uint16_t status = copy_io(
			copy, slot, zero ? GYRE_BDEV_WRITE_ZEROES : GYRE_BDEV_WRITE, lba, blocks);

		if (status)
			mirror_drop(copy->mirror, slot_bit(slot), UINT32_MAX,
				    gyre_status_text(status));
	}
	for_each_slot(slot, copy->verify ? targets & mirror_writable(copy->mirror) : 0)
		if (copy_io(copy, slot, GYRE_BDEV_READ, lba, blocks))
			mirror_drop(copy->mirror, slot_bit(slot), UINT32_MAX,
				    "it cannot read blocks that were just repaired");
}

static uint32_t sources_of(const struct copy *copy)
{
	return copy->sources & mirror_roles(copy->mirror).in_sync;
}

/* Returns whether one of these members could read the blocks. */
static bool copy_from(const struct copy *copy, uint32_t sources, uint64_t lba, uint64_t blocks)
{
	uint32_t failed = 0;

	for_each_slot(slot, sources) {
		if (!copy_io(copy, slot, GYRE_BDEV_READ, lba, blocks)) {
			write_out(copy, (copy->targets | failed) & ~slot_bit(slot), lba, blocks);
			return true;
		}
		failed |= slot_bit(slot);
	}
	return false;
}

/* Readers have seen the first source's data, so only its bad blocks come from another. */
static void copy_blocks(struct copy *copy, uint64_t lba, uint64_t blocks)
{
	for (uint64_t end = lba + blocks; lba < end;) {
		uint32_t sources = sources_of(copy);

		blocks = GYRE_MIN(blocks, end - lba);
		if (copy_from(copy, blocks > 1 ? sources & -sources : sources, lba, blocks)) {
			lba += blocks;
			blocks *= 2;
		} else if (blocks > 1) {
			blocks /= 2;
		} else {
			copy->unreadable++;
			lba++;
		}
	}
}

/* Copies one window from lba, short of end. Returns its length, or 0 to try again later. */
static uint64_t copy_window(struct copy *copy, uint64_t lba, uint64_t end)
{
	struct raid *raid = copy->mirror->raid;
	struct gyre_bdev_pause *pause;
	struct gyre_error err;
	uint64_t blocks;
	int rc;

	copy->info = gyre_bdev_get_info(raid->bdev);
	blocks = gyre_bdev_blocks_for(copy->info, mirror_options.process_window_size_kb * 1024ULL);
	blocks = GYRE_MIN(blocks, end - lba);
	copy->buffer = gyre_dma_alloc(buffer_size(copy->info, blocks), PAGE, GYRE_ANY_NODE);
	rc = copy->buffer ? gyre_bdev_quiesce(raid->bdev, lba, blocks, &pause, &err)
			  : gyre_fail_nomem(&err);
	if (rc) {
		gyre_log_limited(GYRE_LOG_WARNING, "RAID \"%s\" cannot copy yet: %s",
				 raid_name(raid), err.message);
	} else {
		copy_blocks(copy, lba, blocks);
		gyre_bdev_resume(pause);
	}
	gyre_dma_free(copy->buffer);
	if (copy->unreadable)
		gyre_log_limited(GYRE_LOG_ERROR,
				 "RAID \"%s\" has no readable copy of %" PRIu64
				 " blocks between %" PRIu64 " and %" PRIu64,
				 raid_name(raid), copy->unreadable, lba, lba + blocks - 1);
	return rc ? 0 : blocks;
}

void mirror_repair(struct mirror *mirror, const struct repair *repair)
{
	struct copy copy = { .mirror = mirror,
			     .sources = ~repair->members,
			     .targets = repair->members,
			     .verify = true };
	uint64_t lba = repair->lba, end = lba + repair->blocks, copied;

	while (lba < end && copy.targets & mirror_writable(mirror) && sources_of(&copy) &&
	       (copied = copy_window(&copy, lba, end)))
		lba += copied;
	if (lba == end && !copy.unreadable && copy.targets & mirror_writable(mirror))
		gyre_log_limited(GYRE_LOG_NOTICE,
				 "RAID \"%s\" repaired %" PRIu64 " blocks at %" PRIu64,
				 raid_name(mirror->raid), repair->blocks, repair->lba);
}

/* Moves the resync's cursor to the next region that needs it, and returns that; or NULL. */
static struct region *next_suspect(struct mirror *mirror)
{
	unsigned int at = region_of(mirror, mirror->resynced);

	if (mirror->regions[at].suspicion == REGION_RESYNCING)
		return &mirror->regions[at];
	for (unsigned int step = 0; step < SUPERBLOCK_REGIONS; step++) {
		unsigned int i = (at + step) % SUPERBLOCK_REGIONS;

		if (mirror->regions[i].suspicion == REGION_AGREED)
			continue;
		mirror->regions[i].suspicion = REGION_RESYNCING;
		mirror->resynced = (uint64_t)i << mirror->region_shift;
		return &mirror->regions[i];
	}
	return NULL;
}

uint64_t mirror_resync(struct mirror *mirror)
{
	struct copy copy = { .mirror = mirror, .sources = UINT32_MAX, .targets = UINT32_MAX };
	uint64_t end = gyre_bdev_blocks(mirror->raid->bdev), copied = 0;
	struct region *region = next_suspect(mirror);
	uint8_t undisturbed = REGION_RESYNCING;

	if (!region)
		return 0;
	if (region < &mirror->regions[SUPERBLOCK_REGIONS - 1])
		end = GYRE_MIN(end, (uint64_t)(region - mirror->regions + 1)
					    << mirror->region_shift);
	if (mirror->resynced < end && __builtin_popcount(mirror_writable(mirror)) > 1) {
		copied = copy_window(&copy, mirror->resynced, end);
		mirror->resynced += copied;
		if (mirror->resynced < end)
			return copied;
	}
	if (atomic_compare_exchange_strong(&region->suspicion, &undisturbed, REGION_AGREED))
		mirror->suspects--;
	return GYRE_MAX(copied, 1);
}

static void promote(struct mirror *mirror, unsigned int slot)
{
	struct gyre_error err;

	if (mirror_flush(mirror, &err) || mirror_commit(mirror, slot_bit(slot), 0, &err)) {
		mirror_drop(mirror, slot_bit(slot), UINT32_MAX, err.message);
	} else if (mirror_roles(mirror).in_sync & slot_bit(slot)) {
		/* The others may be RAM disks, and a restart would then start it empty. */
		gyre_rpc_sync_state(NULL);
		gyre_log(GYRE_LOG_NOTICE, "RAID \"%s\" has rebuilt bdev \"%s\"",
			 raid_name(mirror->raid), mirror->raid->members[slot].name);
	}
}

uint64_t mirror_rebuild(struct mirror *mirror, unsigned int slot)
{
	struct copy copy = { .mirror = mirror, .sources = UINT32_MAX, .targets = slot_bit(slot) };
	uint64_t end = gyre_bdev_blocks(mirror->raid->bdev);
	uint64_t copied = copy_window(&copy, mirror->rebuilt[slot], end);

	mirror->rebuilt[slot] += copied;
	/* It would answer reads of those blocks with whatever it held before. */
	if (copy.unreadable)
		mirror_drop(mirror, slot_bit(slot), UINT32_MAX,
			    "its rebuild needs blocks that cannot be read; overwrite them first");
	else if (mirror->rebuilt[slot] == end)
		promote(mirror, slot);
	return copied;
}
