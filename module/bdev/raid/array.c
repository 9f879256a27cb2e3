/* An array's life: it exists from its creation to its deletion, and has a bdev while it can. */
#include "mirror.h"

#include <stdlib.h>
#include <string.h>

static int raid_destroy(void *owner, struct gyre_error *err)
{
	struct raid *raid = owner;
	int rc = raid_stop(raid, err);

	raid_for_each_member(member, raid)
		if (!rc)
			rc = member_release(raid, member, err);
	return rc;
}

/* Members are about to be deleted in any order, and none of them has failed. */
static void raid_quiesce(void *owner)
{
	((struct raid *)owner)->shutting_down = true;
}

static void raid_release(void *owner)
{
	struct raid *raid = owner;

	raid_for_each_member(member, raid)
		free(member->name);
	mirror_free(raid->mirror);
	free(raid);
}

static void raid_save_object(void *owner, struct gyre_json_writer *writer)
{
	raid_save(owner, writer);
}

const struct gyre_object_class raid_class = {
	.size = sizeof(raid_class),
	.noun = "RAID bdev",
	.destroy = raid_destroy,
	.quiesce = raid_quiesce,
	.release = raid_release,
	.section = "bdev",
	.save = raid_save_object,
};

/* The array may not be busy: at shutdown the bdev is deleted first. */
static int bdev_destroy(void *device, struct gyre_error *err)
{
	struct raid *raid = device;

	if (raid->mirror)
		mirror_stop(raid->mirror);
	raid->bdev = NULL;
	return 0;
}

static void bdev_describe(void *device, struct gyre_json_writer *writer)
{
	gyre_json_begin_object(writer, "raid");
	raid_describe(device, writer);
	gyre_json_end(writer);
}

int raid_create(const struct raid_shape *shape, struct raid **result, struct gyre_error *err)
{
	struct raid *raid = calloc(1, sizeof(*raid) + shape->count * sizeof(raid->members[0]));
	int rc = 0;

	if (!raid)
		return gyre_fail_nomem(err);
	raid->uuid = shape->uuid;
	raid->level = shape->level;
	raid->strip_size_kb = shape->strip_size_kb;
	raid->count = shape->count;
	raid->superblock = shape->superblock;
	raid->driver = (struct gyre_bdev_driver){ .size = sizeof(raid->driver),
						  .name = "raid",
						  .destroy = bdev_destroy,
						  .describe = bdev_describe };
	if (raid->superblock && gyre_is_zero(&raid->uuid, sizeof(raid->uuid)))
		gyre_uuid_generate(&raid->uuid);
	if (raid->level == RAID_MIRROR)
		rc = mirror_create(raid, err);
	if (!rc)
		rc = gyre_object_create(&raid_class, shape->name, raid, &raid->object, err);
	if (rc)
		raid_release(raid);
	else
		*result = raid;
	return rc;
}

int raid_lock(const char *name, struct raid **result, struct gyre_error *err)
{
	struct gyre_object *object = gyre_object_find(&raid_class, name, err);

	if (!object)
		return -ENODEV;
	*result = gyre_object_owner(object);
	return gyre_object_lock(object, err);
}

struct raid *raid_next(const struct raid *previous)
{
	struct gyre_object *next =
		gyre_object_next(&raid_class, previous ? previous->object : NULL);

	return next ? gyre_object_owner(next) : NULL;
}

static bool is_deserted(const struct raid *raid)
{
	raid_for_each_member(member, raid)
		if (member->handle)
			return false;
	return raid->established && !raid->bdev;
}

void raid_forget_deserted(void)
{
	for (struct raid *raid = raid_next(NULL); raid;) {
		if (!is_deserted(raid)) {
			raid = raid_next(raid);
			continue;
		}
		if (!gyre_object_lock(raid->object, NULL)) {
			if (is_deserted(raid))
				gyre_object_destroy(raid->object, NULL);
			else
				gyre_object_unlock(raid->object);
		}
		raid = raid_next(NULL);
	}
}

bool raid_needs(const struct raid *raid, const struct raid_member *member)
{
	return !raid->mirror || raid->mirror->recorded & slot_bit(member_slot(raid, member));
}

static int write_superblocks(struct raid *raid, struct gyre_error *err)
{
	struct superblock sb;
	int rc = 0;

	if (!raid->superblock)
		return 0;
	superblock_next(raid, &sb);
	raid_for_each_member(member, raid)
		if (!rc)
			rc = superblock_write(raid, member, &sb, err);
	return rc;
}

int raid_erase_superblocks(struct raid *raid, struct gyre_error *err)
{
	int rc = 0;

	raid_for_each_member(member, raid) {
		int result = raid->superblock && member->handle
				     ? gyre_bdev_erase_head(member->handle, err)
				     : 0;

		rc = result ? result : rc;
	}
	return rc;
}

/* Before anything is written: what registering the bdev would refuse. */
static int check_identity(const struct raid *raid, struct gyre_error *err)
{
	char uuid[GYRE_UUID_TEXT_SIZE];
	const char *taken = raid_name(raid);

	if (!gyre_bdev_find(taken, NULL))
		taken = gyre_uuid_format(&raid->uuid, uuid);
	if (gyre_bdev_find(taken, NULL))
		return gyre_fail(err, -EEXIST, "a bdev named \"%s\" already exists", taken);
	return 0;
}

static int lay_out(struct raid *raid, struct gyre_error *err)
{
	raid_for_each_member(member, raid) {
		member->blocks = 0;
		if (member->handle)
			member_assign_id(member);
	}
	layout_fit(raid);
	return raid_erase_superblocks(raid, err);
}

static int expose(struct raid *raid, struct gyre_bdev_handle *const *bases, size_t count,
		  struct gyre_error *err)
{
	struct gyre_bdev_info info = { .size = sizeof(info) };
	int rc = gyre_bdev_inherit(&info, bases, count, err);

	if (rc)
		return rc;
	info.name = raid_name(raid);
	info.product = "Raid Volume";
	info.uuid = raid->uuid;
	if (raid->mirror) {
		mirror_fill_driver(raid, &info);
		rc = mirror_prepare(raid, err);
	} else {
		stripe_fill_driver(raid, &info);
		rc = write_superblocks(raid, err);
	}
	/* A mirror's members come and go, so the block layer must not keep them. */
	if (!rc && raid->mirror) {
		info.fleeting = mirror_is_fleeting(raid);
		if (gyre_is_zero(&info.uuid, sizeof(info.uuid)))
			gyre_uuid_derive(&info.uuid, &handle_info(bases[0])->uuid, info.name,
					 strlen(info.name));
		rc = gyre_bdev_register(&raid->driver, raid, &info, layout_blocks(raid),
					&raid->bdev, err);
	} else if (!rc) {
		rc = gyre_bdev_register_layer(&raid->driver, raid, &info, layout_blocks(raid),
					      bases, count, &raid->bdev, err);
	}
	if (rc && raid->mirror)
		mirror_stop(raid->mirror);
	return rc;
}

int raid_try_start(struct raid *raid, struct gyre_error *err)
{
	struct gyre_bdev_handle *bases[RAID_MAX_MEMBERS];
	size_t count = 0;
	int rc;

	if (raid->bdev || raid->shutting_down || gyre_object_is_dying(raid->object))
		return 0;
	raid_for_each_member(member, raid) {
		if (member->handle)
			bases[count++] = member->handle;
		else if (raid_needs(raid, member))
			return 0;
	}
	rc = check_identity(raid, err);
	if (rc)
		return rc;
	if (!raid->established)
		rc = lay_out(raid, err);
	if (!rc)
		rc = expose(raid, bases, count, err);
	if (rc) {
		if (!raid->established)
			raid_erase_superblocks(raid, NULL);
		return rc;
	}
	raid->established = raid->was_online = true;
	if (raid->bdev)
		raid->uuid = gyre_bdev_get_info(raid->bdev)->uuid;
	if (raid->mirror)
		mirror_begin(raid);
	return 0;
}

int raid_stop(struct raid *raid, struct gyre_error *err)
{
	int rc = raid->bdev ? gyre_bdev_delete(raid->bdev, err) : 0;

	return raid->bdev ? rc : 0;
}

void raid_grow(struct raid *raid)
{
	uint64_t before = layout_blocks(raid);
	struct gyre_error err;
	int rc;

	layout_fit(raid);
	if (layout_blocks(raid) == before)
		return;
	rc = raid->mirror ? mirror_commit(raid->mirror, 0, 0, &err) : write_superblocks(raid, &err);
	if (rc || gyre_bdev_resize(raid->bdev, layout_blocks(raid), &err))
		gyre_log(GYRE_LOG_ERROR, "RAID \"%s\" cannot grow: %s", raid_name(raid),
			 err.message);
}
