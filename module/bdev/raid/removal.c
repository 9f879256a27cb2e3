/*
 * Removing a member, or deleting an array, within a deadline. Both wait for the array's own I/O,
 * such as a superblock's, and that can hang in a member. So a task does the work, and the caller
 * waits for the task only so long.
 */
#include "mirror.h"

#include <stdlib.h>
#include <string.h>

/* The task frees it if the caller has given up, and otherwise the caller does. */
struct removal {
	struct gyre_work task;
	struct raid *raid;
	bool clear_sb, dropped, done, abandoned;
	int rc;
	struct gyre_error err;
	int (*act)(struct raid *raid, const struct removal *removal, struct gyre_error *err);
	char member[];
};

struct raid_member *raid_find_member(struct raid *raid, const char *name)
{
	raid_for_each_member(member, raid)
		if ((member->handle || (!raid->bdev && raid_needs(raid, member))) &&
		    member_is_named(member, name))
			return member;
	return NULL;
}

/* Each of these has the array busy, and unlocks it. */
static int remove_member(struct raid *raid, const struct removal *removal, struct gyre_error *err)
{
	struct raid_member *member = raid_find_member(raid, removal->member);
	int rc = 0;

	if (member)
		rc = member_remove(raid, member, err);
	else if (!removal->dropped) /* or the worker has let it go already */
		rc = gyre_fail(err, -ENODEV, "no array has a member named \"%s\"", removal->member);
	gyre_object_unlock(raid->object);
	return rc;
}

static int delete_array(struct raid *raid, const struct removal *removal, struct gyre_error *err)
{
	int rc = raid_stop(raid, err);

	if (!rc && removal->clear_sb && raid->established)
		rc = raid_erase_superblocks(raid, err);
	if (!rc)
		return gyre_object_destroy(raid->object, err);
	gyre_object_unlock(raid->object);
	return rc;
}

static void removal_run(struct gyre_work *work)
{
	struct removal *removal = gyre_container_of(work, struct removal, task);
	struct raid *raid = removal->raid;
	struct gyre_error *err = &removal->err;

	removal->rc = gyre_object_lock(raid->object, err) ?: removal->act(raid, removal, err);
	removal->done = true;
	raid->removing = false;
	gyre_control_notify();
	gyre_object_put(raid->object);
	if (!removal->abandoned)
		return;
	if (removal->rc)
		gyre_log(GYRE_LOG_ERROR, "%s", err->message);
	free(removal);
}

static int fail_as_late(const struct raid *raid, const char *sequel, struct gyre_error *err)
{
	return gyre_fail(
		err, -ETIMEDOUT,
		"RAID \"%s\" still has I/O in a member after %llu s, %s; deleting or detaching that bdev fails the I/O",
		raid_name(raid), GYRE_DRAIN_TIMEOUT / GYRE_NS_PER_SEC, sequel);
}

/* One at a time, so that a caller who tries again and again does not use up the tasks. */
static int run_by_deadline(struct raid *raid, struct removal *removal, struct gyre_error *err)
{
	uint64_t deadline = gyre_clock() + GYRE_DRAIN_TIMEOUT;
	int rc;

	while (raid->removing && gyre_control_wait(deadline))
		;
	if (raid->removing) {
		free(removal);
		return fail_as_late(raid, "and an earlier removal waits for it", err);
	}
	raid->removing = true;
	gyre_object_get(raid->object);
	gyre_task_start(&removal->task);
	while (!removal->done && gyre_control_wait(deadline))
		;
	if (!removal->done) {
		removal->abandoned = true;
		return fail_as_late(raid, "and the removal goes on when that ends", err);
	}
	rc = removal->rc ? gyre_fail(err, removal->rc, "%s", removal->err.message) : 0;
	free(removal);
	return rc;
}

static int remove_by_deadline(struct raid *raid, struct raid_member *member, const char *name,
			      bool clear_sb, struct gyre_error *err)
{
	struct removal *removal = calloc(1, sizeof(*removal) + strlen(name) + 1);
	int rc;

	if (!removal)
		return gyre_fail_nomem(err);
	removal->task.fn = removal_run;
	removal->act = member ? remove_member : delete_array;
	removal->raid = raid;
	removal->clear_sb = clear_sb;
	memcpy(removal->member, name, strlen(name));
	/* At once, so that no more requests follow those that hang. */
	if (member && raid->mirror && raid->bdev &&
	    !gyre_object_is_dying(gyre_bdev_object(raid->bdev)))
		removal->dropped = mirror_drop(raid->mirror, slot_bit(member_slot(raid, member)),
					       UINT32_MAX, "it was removed");
	gyre_object_get(raid->object);
	rc = run_by_deadline(raid, removal, err);
	gyre_object_put(raid->object);
	return rc;
}

int raid_remove_member(struct raid *raid, const char *name, struct gyre_error *err)
{
	return remove_by_deadline(raid, raid_find_member(raid, name), name, false, err);
}

int raid_delete(struct raid *raid, bool clear_sb, struct gyre_error *err)
{
	return remove_by_deadline(raid, NULL, "", clear_sb, err);
}
