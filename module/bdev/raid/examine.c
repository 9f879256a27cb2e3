/* Brings new bdevs to the arrays that wait for them, and makes arrays from superblocks. */
#include "superblock.h"

#include <string.h>

static struct raid_member *place_awaiting(struct raid *raid, const char *name)
{
	raid_for_each_member(member, raid)
		if (!raid->established && !member->handle && member_is_named(member, name))
			return member;
	return NULL;
}

static void raid_appeared(struct gyre_bdev *bdev)
{
	const char *name = gyre_bdev_get_info(bdev)->name;
	struct raid *raid = raid_next(NULL);
	struct raid_member *place;
	struct gyre_error err;

	while (raid && !place_awaiting(raid, name))
		raid = raid_next(raid);
	if (!raid || gyre_object_lock(raid->object, NULL))
		return;
	place = place_awaiting(raid, name);
	if (place &&
	    (member_add(raid, name, place, raid->force, &err) || raid_try_start(raid, &err)))
		gyre_log(GYRE_LOG_ERROR, "RAID \"%s\" cannot use bdev \"%s\": %s", raid_name(raid),
			 name, err.message);
	gyre_object_unlock(raid->object);
}

/* Finds or makes the superblock's array, and returns it busy. */
static int lock_array(const struct superblock *sb, struct raid **result, struct gyre_error *err)
{
	const struct raid_shape shape = { .name = sb->name,
					  .uuid = sb->uuid,
					  .level = sb->level,
					  .strip_size_kb = sb->strip_size_kb,
					  .count = sb->count,
					  .superblock = true };
	int rc;

	raid_forget_deserted();
	for (struct raid *raid = raid_next(NULL); raid; raid = raid_next(raid)) {
		if (memcmp(&raid->uuid, &sb->uuid, sizeof(sb->uuid)) != 0)
			continue;
		*result = raid;
		return gyre_object_lock(raid->object, err);
	}
	rc = raid_create(&shape, result, err);
	if (rc)
		return rc;
	(*result)->examined = true;
	/* Lists it, so that the examiner of another member waits for it too. */
	gyre_object_unlock((*result)->object);
	return gyre_object_lock((*result)->object, err);
}

static int assemble(const char *name, const struct superblock *sb, struct gyre_error *err)
{
	struct raid *raid;
	int rc = lock_array(sb, &raid, err);
	bool is_new;

	if (rc)
		return rc;
	is_new = !raid->established && !raid->members[0].name;
	rc = member_return(raid, name, err);
	if (!rc)
		rc = raid_try_start(raid, err);
	if (is_new && !raid->established)
		gyre_object_destroy(raid->object, NULL);
	else
		gyre_object_unlock(raid->object);
	return rc;
}

static int raid_examine(struct gyre_bdev *bdev, struct gyre_error *err)
{
	const struct gyre_bdev_info *info = gyre_bdev_get_info(bdev);
	struct gyre_bdev_handle *handle;
	unsigned int spare_copy;
	struct superblock sb;
	int rc;

	rc = gyre_bdev_open(info->name, NULL, &handle, err);
	if (rc)
		return rc == -ENODEV ? 0 : rc;
	rc = superblock_read(handle, &sb, &spare_copy, err);
	gyre_bdev_close(handle, NULL);
	if (rc == -ENODATA || rc == -EIO)
		return 0;
	/* What lies under or over a member shows its superblock too. */
	if (!rc && memcmp(&sb.members[sb.slot].uuid, &info->uuid, sizeof(info->uuid)) != 0) {
		gyre_log(
			GYRE_LOG_NOTICE,
			"bdev \"%s\" shows a superblock of RAID \"%s\" that was written for a bdev "
			"with another UUID, and is left alone",
			info->name, sb.name);
		return 0;
	}
	return rc ?: assemble(info->name, &sb, err);
}

__attribute__((constructor)) static void add_examiner(void)
{
	static const struct gyre_bdev_examiner examiner = {
		.size = sizeof(examiner),
		.appeared = raid_appeared,
		.examine = raid_examine,
		.magic = RAID_MAGIC,
	};

	gyre_bdev_add_examiner(&examiner);
}
