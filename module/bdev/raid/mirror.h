/*
 * RAID 1. Reactors move the data (mirror_io.c). What they need made durable, a clerk task writes
 * to the superblocks (mirror_commit.c); it waits for no busy mark, so a drain can wait for it. A
 * worker task, with the array busy, does all that takes long (mirror_worker.c, mirror_copy.c).
 */
#ifndef RAID_MIRROR_H
#define RAID_MIRROR_H

#include "range_lock.h"
#include "superblock.h"

/* Sets of members, a bit for each slot. They change together. */
struct roles {
	uint32_t in_sync; /* never empty while the array is online */
	uint32_t rebuilding;
} __attribute__((aligned(8)));

enum suspicion {
	REGION_AGREED,
	REGION_SUSPECT, /* members may differ here, so reads go to the first one in sync */
	REGION_RESYNCING,
};

/* A stretch of the array, with one bit in the superblock. */
struct region {
	atomic_bool open;    /* its bit is durable, so writes may start */
	atomic_bool wanted;  /* a write waits for that */
	atomic_bool touched; /* written since the last sweep */
	_Atomic uint8_t suspicion;
	bool dirty; /* the next superblock has its bit; needs the commit lock */
};

/* Blocks that some members could not read, and another could. */
struct repair {
	atomic_bool pending;
	uint32_t members;
	uint64_t lba, blocks;
};

struct mirror_core {
	struct gyre_work_queue uncommitted; /* operations that wait for the clerk */
	struct repair repair;
	struct gyre_timer *timer; /* the worker's, on core 0 */
	unsigned int last_read;
	uint32_t reads[RAID_MAX_MIRRORS]; /* in flight */
};

struct mirror {
	struct raid *raid;
	_Atomic struct roles roles;
	/* A restart might take these to be in sync. No write that one missed is acknowledged. */
	_Atomic uint32_t recorded;
	uint32_t replaced; /* before the first start: places that lack the member first named */
	unsigned int region_shift;
	atomic_uint suspects; /* regions that are not agreed */
	/* For a member that promises less than the array did when it started. */
	atomic_bool force_fua, zero_unmaps;

	struct gyre_work clerk;
	atomic_uint summons, failed_commits;
	bool committing;

	struct gyre_work worker;
	bool worker_started, worker_wanted;
	uint64_t alarm, next_sweep, next_copy;
	uint64_t resynced, rebuilt[RAID_MAX_MIRRORS]; /* the next block to copy */

	struct region regions[SUPERBLOCK_REGIONS];
	struct range_lock writes;
};

/* bdev_raid_set_options */
struct mirror_options {
	uint32_t process_window_size_kb, process_max_bandwidth_mb_sec;
};
#define MIRROR_DEFAULT_WINDOW_KB 1024
extern struct mirror_options mirror_options;

#define for_each_slot(slot, set)                                         \
	for (uint32_t slot##_left = (set), slot;                         \
	     slot##_left && ((slot) = __builtin_ctz(slot##_left), true); \
	     slot##_left &= slot##_left - 1)

static inline uint32_t slot_bit(unsigned int slot)
{
	return 1u << slot;
}

static inline struct roles mirror_roles(const struct mirror *mirror)
{
	return mirror->roles;
}

static inline uint32_t mirror_writable(const struct mirror *mirror)
{
	struct roles roles = mirror->roles;

	return roles.in_sync | roles.rebuilding;
}

/* Those that hold the data of an array that has yet to start. The others are then rebuilt. */
static inline uint32_t mirror_founders(const struct mirror *mirror)
{
	return (mirror->recorded & ~mirror->replaced) ?: mirror->recorded;
}

/* The last region also takes whatever the array has grown by. */
static inline unsigned int region_of(const struct mirror *mirror, uint64_t lba)
{
	return GYRE_MIN(lba >> mirror->region_shift, SUPERBLOCK_REGIONS - 1);
}

/* mirror.c. Those that take the array need it busy. */
int mirror_create(struct raid *raid, struct gyre_error *err);
void mirror_free(struct mirror *mirror);
/* Takes what only a mirror has from a superblock. */
void mirror_adopt(struct mirror *mirror, const struct superblock *sb);
/* Before and after the bdev is registered. */
int mirror_prepare(struct raid *raid, struct gyre_error *err);
void mirror_begin(struct raid *raid);
/* Once it has no requests. */
void mirror_stop(struct mirror *mirror);
/* Whether a member's own superblock shows that it went on without all those in sync. */
bool mirror_has_diverged(const struct raid *raid, unsigned int slot, uint64_t sequence,
			 uint64_t in_sync);
/* Starts to rebuild a member. */
int mirror_join(struct raid *raid, struct raid_member *member, struct gyre_error *err);
/*
 * Takes these members out of use, unless that leaves none of keep in sync: then it does nothing,
 * and returns false. Any thread.
 */
bool mirror_drop(struct mirror *mirror, uint32_t members, uint32_t keep, const char *why);
/* Has the worker make the members agree on these blocks. Any thread. */
void mirror_suspect(struct mirror *mirror, uint64_t lba, uint64_t blocks);

/* mirror_stack.c. These do not wait. */
/* Whether requests to that bdev can reach the array, which is online. */
bool mirror_carries(const struct raid *raid, const struct gyre_bdev *bdev);
/* Its data lasts if that of one member in sync does. */
bool mirror_is_fleeting(const struct raid *raid);
/* After a change of the members in sync. */
void mirror_update_fleeting(struct raid *raid);

/* mirror_io.c */
void mirror_fill_driver(struct raid *raid, struct gyre_bdev_info *info);
/* Has each core look again at the operations that wait for the clerk. */
void mirror_wake_cores(struct mirror *mirror);

/* mirror_commit.c */
/* Has the clerk commit what is due, and start the worker. Any thread. */
void mirror_summon(struct mirror *mirror);
void mirror_await_clerk(struct mirror *mirror);
/* While this is held no superblock is being written. */
void commit_lock(struct mirror *mirror);
void commit_unlock(struct mirror *mirror);
/*
 * Writes the superblocks, and drops members that cannot take them. The rebuilt members become in
 * sync, and the joining ones begin to rebuild.
 */
int mirror_commit(struct mirror *mirror, uint32_t rebuilt, uint32_t joining,
		  struct gyre_error *err);
/* Flushes the members, and drops those that fail. -EIO if all do. */
int mirror_flush(struct mirror *mirror, struct gyre_error *err);
/* Clears the bits of regions that nobody writes. With idle, the array has no requests. */
void mirror_sweep(struct mirror *mirror, bool idle);
unsigned int mirror_dirty_regions(const struct mirror *mirror);

/* mirror_worker.c */
void mirror_start_worker(struct mirror *mirror);
/* Closes the members that are out of use, and returns when to try again. */
uint64_t mirror_release_dropped(struct raid *raid);

/* mirror_copy.c: each is one step of the worker. */
void mirror_repair(struct mirror *mirror, const struct repair *repair);
/* These return how many blocks they copied. */
uint64_t mirror_resync(struct mirror *mirror);
uint64_t mirror_rebuild(struct mirror *mirror, unsigned int slot);

#endif
