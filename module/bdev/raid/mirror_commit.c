/*
 * Keeps a mirror's superblocks true: which members are in sync, and which regions may be dirty.
 *
 * A member's superblock always lists every member that could go on without it. So whichever one
 * is found first after a crash leads to the newest.
 */
#include "mirror.h"

void commit_lock(struct mirror *mirror)
{
	while (mirror->committing)
		gyre_control_wait(GYRE_NEVER);
	mirror->committing = true;
}

void commit_unlock(struct mirror *mirror)
{
	mirror->committing = false;
	gyre_control_notify();
}

/* Returns how many it had to drop, or an error from the last one in sync. */
static int write_to(struct mirror *mirror, uint32_t members, struct superblock *sb,
		    struct gyre_error *err)
{
	struct raid *raid = mirror->raid;
	int dropped = 0;

	for_each_slot(slot, members) {
		struct gyre_error why;
		int rc = superblock_write(raid, &raid->members[slot], sb, &why);

		if (rc && !mirror_drop(mirror, slot_bit(slot), UINT32_MAX, why.message))
			return gyre_fail(err, rc, "%s", why.message);
		dropped += !!rc;
	}
	return dropped;
}

/* One update, as write_to returns. Those in sync have it before any that it promotes. */
static int write_round(struct mirror *mirror, struct roles roles, uint32_t in_sync,
		       struct superblock *sb, struct gyre_error *err)
{
	int rc;

	superblock_next(mirror->raid, sb);
	sb->in_sync = in_sync;
	sb->region_shift = mirror->region_shift;
	for (unsigned int i = 0; i < SUPERBLOCK_REGIONS; i++)
		sb->dirty[i / 8] |= mirror->regions[i].dirty << (i % 8);

	rc = write_to(mirror, roles.in_sync, sb, err);
	if (!rc)
		rc = write_to(mirror, roles.rebuilding, sb, err);
	if (!rc)
		mirror->raid->settled = sb->sequence;
	return rc;
}

/* Without a superblock, only the state file can tell a restart that a member has been dropped. */
static int write_state(struct mirror *mirror, uint32_t in_sync, struct gyre_error *err)
{
	struct gyre_error why;

	if (!(mirror->recorded & ~in_sync))
		return 0;
	mirror_update_fleeting(mirror->raid);
	if (!gyre_rpc_sync_state(&why))
		return 0;
	return gyre_fail(err, why.code, "writes fail until the state has the loss of a member: %s",
			 why.message);
}

static void change_roles(struct mirror *mirror, uint32_t rebuilt, uint32_t joining)
{
	struct roles old = mirror->roles, new;

	do {
		new.in_sync = old.in_sync | (old.rebuilding & rebuilt);
		new.rebuilding = (old.rebuilding & ~rebuilt) | joining;
	} while (!atomic_compare_exchange_weak(&mirror->roles, &old, new));
}

static int commit_locked(struct mirror *mirror, uint32_t rebuilt, uint32_t joining,
			 struct gyre_error *err)
{
	struct raid *raid = mirror->raid;
	bool opening[SUPERBLOCK_REGIONS];
	struct superblock sb;
	uint32_t in_sync;
	int rc;

	for (unsigned int i = 0; i < SUPERBLOCK_REGIONS; i++) {
		struct region *region = &mirror->regions[i];

		opening[i] = region->wanted && atomic_exchange(&region->wanted, false);
		region->dirty |= opening[i];
	}
	/* Before the roles are read: a write that these miss is seen there, or else waits. */
	mirror->recorded |= rebuilt;
	do {
		struct roles roles = mirror->roles;

		in_sync = roles.in_sync | (roles.rebuilding & rebuilt);
		rc = raid->superblock ? write_round(mirror, roles, in_sync, &sb, err)
				      : write_state(mirror, in_sync, err);
	} while (rc > 0);
	if (rc) {
		mirror->failed_commits++;
		return rc;
	}
	mirror->recorded = in_sync;
	for (unsigned int i = 0; i < SUPERBLOCK_REGIONS; i++)
		if (opening[i])
			mirror->regions[i].open = true;

	/* A newcomer says that it is not in sync before any of its data changes. */
	for_each_slot(slot, raid->superblock ? joining : 0)
		if ((rc = superblock_write(raid, &raid->members[slot], &sb, err)))
			return rc;
	change_roles(mirror, rebuilt, joining);
	mirror_update_fleeting(raid);
	return 0;
}

int mirror_commit(struct mirror *mirror, uint32_t rebuilt, uint32_t joining, struct gyre_error *err)
{
	int rc;

	commit_lock(mirror);
	rc = commit_locked(mirror, rebuilt, joining, err);
	commit_unlock(mirror);
	return rc;
}

static bool is_commit_due(const struct mirror *mirror)
{
	for (unsigned int i = 0; i < SUPERBLOCK_REGIONS; i++)
		if (mirror->regions[i].wanted && !mirror->regions[i].open)
			return true;
	return mirror->recorded != mirror_roles(mirror).in_sync;
}

static int commit_if_due(struct mirror *mirror, struct gyre_error *err)
{
	int rc = 0;

	commit_lock(mirror);
	if (is_commit_due(mirror))
		rc = commit_locked(mirror, 0, 0, err);
	commit_unlock(mirror);
	return rc;
}

static void report(const struct mirror *mirror, const struct gyre_error *err)
{
	gyre_log_limited(GYRE_LOG_ERROR, "RAID \"%s\": %s", raid_name(mirror->raid), err->message);
}

static void clerk_run(struct gyre_work *work)
{
	struct mirror *mirror = gyre_container_of(work, struct mirror, clerk);
	struct gyre_error err;
	unsigned int served;

	do {
		served = mirror->summons;
		if (commit_if_due(mirror, &err))
			report(mirror, &err);
		mirror_wake_cores(mirror);
		mirror_start_worker(mirror);
	} while (atomic_fetch_sub(&mirror->summons, served) != served);
	gyre_control_notify();
}

void mirror_summon(struct mirror *mirror)
{
	if (mirror->summons++)
		return;
	mirror->clerk.fn = clerk_run;
	gyre_task_start(&mirror->clerk);
}

void mirror_await_clerk(struct mirror *mirror)
{
	while (mirror->summons)
		gyre_control_wait(GYRE_NEVER);
}

int mirror_flush(struct mirror *mirror, struct gyre_error *err)
{
	for_each_slot(slot, mirror_writable(mirror)) {
		const struct raid_member *member = &mirror->raid->members[slot];
		uint16_t status = gyre_bdev_run(member->handle, GYRE_BDEV_FLUSH, 0, 0, 0, NULL);

		if (status &&
		    !mirror_drop(mirror, slot_bit(slot), UINT32_MAX, gyre_status_text(status)))
			return gyre_fail(err, -EIO, "cannot flush bdev \"%s\": %s", member->name,
					 gyre_status_text(status));
	}
	return 0;
}

static bool is_clearable(const struct region *region)
{
	return region->dirty && !region->open && region->suspicion == REGION_AGREED;
}

/* Makes new writes to quiet regions wait for the clerk. Returns whether there are any such. */
static bool close_quiet_regions(struct mirror *mirror, bool idle, bool *closed)
{
	bool any = false;

	commit_lock(mirror);
	for (unsigned int i = 0; i < SUPERBLOCK_REGIONS; i++) {
		struct region *region = &mirror->regions[i];

		if (!atomic_exchange(&region->touched, false) || idle)
			region->open = false;
		any |= closed[i] = is_clearable(region);
	}
	commit_unlock(mirror);
	return any;
}

static int await_earlier_writes(struct mirror *mirror, struct gyre_error *err)
{
	struct gyre_bdev_pause *pause;
	int rc = gyre_bdev_quiesce(mirror->raid->bdev, 0, 1, &pause, err);

	if (!rc)
		gyre_bdev_resume(pause);
	return rc;
}

/* A bit goes only when its writes have ended, and are durable on all that are said to have them. */
void mirror_sweep(struct mirror *mirror, bool idle)
{
	bool closed[SUPERBLOCK_REGIONS];
	struct gyre_error err;
	int rc = 0;

	if (!close_quiet_regions(mirror, idle, closed))
		return;
	if (!idle)
		rc = await_earlier_writes(mirror, &err);
	if (rc || mirror_flush(mirror, &err) || commit_if_due(mirror, &err)) {
		report(mirror, &err);
		return;
	}
	commit_lock(mirror);
	for (unsigned int i = 0; i < SUPERBLOCK_REGIONS; i++)
		if (closed[i] && is_clearable(&mirror->regions[i]))
			mirror->regions[i].dirty = false;
	if (commit_locked(mirror, 0, 0, &err))
		report(mirror, &err);
	commit_unlock(mirror);
}

unsigned int mirror_dirty_regions(const struct mirror *mirror)
{
	unsigned int count = 0;

	for (unsigned int i = 0; i < SUPERBLOCK_REGIONS; i++)
		count += mirror->regions[i].dirty;
	return count;
}
