/* The methods that change arrays, and their saved form. */
#include "mirror.h"

#include <stdio.h>
#include <string.h>

/* In base_bdevs, with its slot after it: a mirror's member that is gone, or is not in sync. */
#define VACANT "removed_base_bdev_"

#define MAX_WINDOW_KB (1u << 20)

struct create_args {
	const char *name;
	struct gyre_uuid uuid;
	uint32_t strip_size_kb;
	const char *raid_level;
	struct gyre_strings base_bdevs;
	bool superblock, force;
};

static const struct gyre_param create_params[] = {
	GYRE_PARAM(struct create_args, name, "-n", "The array's name, and its bdev's",
		   .required = true, .max = RAID_NAME_SIZE - 1),
	GYRE_PARAM(struct create_args, uuid, "",
		   "Its UUID; with superblock, it may be of an old array"),
	GYRE_PARAM(struct create_args, strip_size_kb, "-z",
		   "KiB in a strip, a power of two; none for raid1"),
	GYRE_PARAM(struct create_args, raid_level, "-r", "raid0, raid1 or concat", .required = true,
		   .choices = GYRE_CHOICES("raid0", "0", "raid1", "1", "concat", "raid5f", "5f")),
	GYRE_PARAM(struct create_args, base_bdevs, "-b", "Its members, which need not exist yet",
		   .required = true, .min = 1, .max = RAID_MAX_MEMBERS),
	GYRE_PARAM(struct create_args, superblock, "-s",
		   "Describe the array on its members, so that it reassembles itself"),
	GYRE_PARAM(struct create_args, force, "-f ?",
		   "Overwrite a superblock or a file system on a member"),
	{ 0 },
};

static int parse_level(const char *text, enum raid_level *level, struct gyre_error *err)
{
	for (*level = RAID_STRIPE; *level <= RAID_CONCAT; (*level)++) {
		const char *name = raid_level_name(*level);

		if (!strcmp(text, name) || !strcmp(text, name + strlen("raid")))
			return 0;
	}
	return gyre_fail(err, -EINVAL, "raid_level %s is not supported; use raid0, raid1 or concat",
			 text);
}

static int check_shape(const struct raid_shape *shape, struct gyre_error *err)
{
	unsigned int most = shape->superblock ? SUPERBLOCK_MAX_MEMBERS : RAID_MAX_MEMBERS;
	unsigned int least = 1;

	if (shape->level == RAID_MIRROR) {
		if (shape->strip_size_kb)
			return gyre_fail(err, -EINVAL,
					 "raid1 has no strips; leave out strip_size_kb");
		least = 2;
		most = RAID_MAX_MIRRORS;
	} else if (__builtin_popcount(shape->strip_size_kb) != 1) {
		return gyre_fail(err, -EINVAL, "strip_size_kb %u is not a power of two",
				 shape->strip_size_kb);
	}
	if (shape->count < least || shape->count > most)
		return gyre_fail(err, -EINVAL, "base_bdevs has %u names; this %s takes %u to %u",
				 shape->count, raid_level_name(shape->level), least, most);
	return 0;
}

static int check_names(const struct create_args *args, struct gyre_error *err)
{
	const char **names = args->base_bdevs.items;

	if (gyre_bdev_find(args->name, NULL))
		return gyre_fail(err, -EEXIST, "a bdev named \"%s\" already exists", args->name);
	for (size_t i = 0; i < args->base_bdevs.count; i++) {
		if (!*names[i] || !strcmp(names[i], args->name))
			return gyre_fail(err, -EINVAL, "base_bdevs cannot have \"%s\"", names[i]);
		for (size_t earlier = 0; earlier < i; earlier++)
			if (!strcmp(names[i], names[earlier]))
				return gyre_fail(err, -EINVAL, "base_bdevs has \"%s\" twice",
						 names[i]);
	}
	return 0;
}

static int populate(struct raid *raid, const char **names, struct gyre_error *err)
{
	int rc = 0;

	raid_for_each_member(member, raid) {
		unsigned int slot = member_slot(raid, member);

		if (raid->mirror && !strncmp(names[slot], VACANT, strlen(VACANT)))
			raid->mirror->replaced |= slot_bit(slot);
		else if (!(member->name = strdup(names[slot])))
			return gyre_fail_nomem(err);
	}
	/* With none named, it waits for all to be added. */
	if (raid->mirror)
		raid->mirror->recorded = mirror_founders(raid->mirror);
	for (unsigned int slot = 0; !rc && slot < raid->count; slot++)
		if (gyre_bdev_find(names[slot], NULL))
			rc = member_add(raid, names[slot], &raid->members[slot], raid->force, err);
	return rc ? rc : raid_try_start(raid, err);
}

/* SPDK's code for these is the errno, not JSON-RPC's. */
static int reply(struct gyre_call *call, int rc)
{
	if (rc == -EINVAL)
		gyre_call_set_code(call, rc);
	return rc;
}

static int rpc_create(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct create_args *args = arg;
	struct raid_shape shape = { .name = args->name,
				    .uuid = args->uuid,
				    .strip_size_kb = args->strip_size_kb,
				    .count = args->base_bdevs.count,
				    .superblock = args->superblock };
	struct raid *raid;
	int rc;

	raid_forget_deserted();
	if ((rc = parse_level(args->raid_level, &shape.level, err)) ||
	    (rc = check_shape(&shape, err)) || (rc = check_names(args, err)) ||
	    (rc = raid_create(&shape, &raid, err)))
		return reply(call, rc);
	raid->force = args->force;
	rc = populate(raid, args->base_bdevs.items, err);
	if (rc)
		gyre_object_destroy(raid->object, NULL);
	else
		gyre_object_unlock(raid->object);
	return reply(call, rc);
}

GYRE_METHOD(bdev_raid_create, rpc_create, create_params,
	    "Creates a RAID 0, RAID 1 or concat array, which starts when its members exist");

/* Whether a restart that loads what this writer saves finds that member empty. */
static bool returns_empty(const struct raid_member *member, const struct gyre_json_writer *writer)
{
	return gyre_rpc_saves_state(writer) && member->handle &&
	       handle_info(member->handle)->fleeting;
}

/*
 * One with a superblock comes back from its members, if any of them lasts. One that is offline has
 * lost data.
 */
void raid_save(const struct raid *raid, struct gyre_json_writer *writer)
{
	char vacant[RAID_MAX_MEMBERS][sizeof(VACANT) + 10];
	const char *names[RAID_MAX_MEMBERS];
	const struct create_args args = {
		.name = raid_name(raid),
		.uuid = raid->uuid,
		.strip_size_kb = raid->strip_size_kb,
		.raid_level = raid_level_name(raid->level),
		.base_bdevs = { raid->count, names },
		.superblock = raid->superblock,
	};
	uint32_t current = 0;
	bool lasts = false;

	if (raid->mirror)
		current = raid->bdev ? mirror_roles(raid->mirror).in_sync
				     : mirror_founders(raid->mirror);
	for (unsigned int slot = 0; slot < raid->count; slot++)
		if (!raid->mirror || current & slot_bit(slot))
			lasts |= !returns_empty(&raid->members[slot], writer);
	if (raid->established ? !raid->bdev || (raid->superblock && lasts) : raid->examined)
		return;
	for (unsigned int slot = 0; slot < raid->count; slot++) {
		bool emptied =
			raid->established && lasts && returns_empty(&raid->members[slot], writer);
		bool stale = raid->mirror && (emptied || !(current & slot_bit(slot)));

		snprintf(vacant[slot], sizeof(vacant[slot]), VACANT "%u", slot);
		names[slot] = stale || !raid->members[slot].name ? vacant[slot]
								 : raid->members[slot].name;
	}
	gyre_rpc_save_call(writer, "bdev_raid_create", &args);
}

struct delete_args {
	const char *name;
	bool clear_sb;
};

static const struct gyre_param delete_params[] = {
	GYRE_PARAM(struct delete_args, name, "name", "The array", .required = true),
	GYRE_PARAM(struct delete_args, clear_sb, "-c",
		   "Erase the members' superblocks, so that it does not come back"),
	{ 0 },
};

static int rpc_delete(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct delete_args *args = arg;
	struct gyre_object *object;
	int rc;

	raid_forget_deserted();
	object = gyre_object_find(&raid_class, args->name, err);
	rc = object ? raid_delete(gyre_object_owner(object), args->clear_sb, err) : -ENODEV;
	if (rc && rc != -ENODEV)
		gyre_call_set_code(call, GYRE_RPC_INTERNAL_ERROR);
	return rc;
}

GYRE_METHOD(bdev_raid_delete, rpc_delete, delete_params,
	    "Deletes an array, and leaves its members' data as it is");

struct add_args {
	const char *raid_bdev, *base_bdev;
	bool force;
};

static const struct gyre_param add_params[] = {
	GYRE_PARAM(struct add_args, raid_bdev, "raid_bdev", "The array", .required = true),
	GYRE_PARAM(struct add_args, base_bdev, "base_bdev", "The new member", .required = true),
	GYRE_PARAM(struct add_args, force, "-f ?", "Overwrite a superblock or a file system on it"),
	{ 0 },
};

static int rpc_add(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct add_args *args = arg;
	struct raid *raid;
	int rc = raid_lock(args->raid_bdev, &raid, err);

	if (rc)
		return rc;
	if (raid->mirror && raid->bdev)
		mirror_release_dropped(raid);
	rc = member_add(raid, args->base_bdev, NULL, args->force, err);
	if (!rc)
		rc = raid_try_start(raid, err);
	gyre_object_unlock(raid->object);
	return reply(call, rc);
}

GYRE_METHOD(bdev_raid_add_base_bdev, rpc_add, add_params,
	    "Puts a bdev in a free slot of an array; a RAID 1 that is online rebuilds it");

static int rpc_remove(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const char *name = *(const char **)arg;

	for (struct raid *raid = NULL; (raid = raid_next(raid));)
		if (raid_find_member(raid, name))
			return raid_remove_member(raid, name, err);
	return gyre_fail(err, -ENODEV, "no array has a member named \"%s\"", name);
}

GYRE_METHOD(bdev_raid_remove_base_bdev, rpc_remove, gyre_bdev_name_params,
	    "Takes a member out of its array, or by its UUID gives up on one that is missing");

static const struct gyre_param options_params[] = {
	GYRE_PARAM(struct mirror_options, process_window_size_kb, "-w",
		   "KiB that a rebuild or resync holds still and copies at a time",
		   .def = MIRROR_DEFAULT_WINDOW_KB, .min = 1, .max = MAX_WINDOW_KB),
	GYRE_PARAM(struct mirror_options, process_max_bandwidth_mb_sec, "-b",
		   "The most MiB a second that each array copies; 0 for no limit"),
	{ 0 },
};

static int rpc_set_options(struct gyre_call *call, void *args, struct gyre_error *err)
{
	mirror_options = *(const struct mirror_options *)args;
	return 0;
}

GYRE_METHOD(bdev_raid_set_options, rpc_set_options, options_params,
	    "Sets the pace of rebuilds and resyncs", .options_section = "bdev");
