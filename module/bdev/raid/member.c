/* Takes bdevs into an array, as newcomers or by their superblocks, and lets them go. */
#include "mirror.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A bdev that the array has claimed, and has yet to give a place. */
struct candidate {
	struct gyre_bdev_handle *handle;
	const struct gyre_bdev_info *info;
	int found; /* what superblock_read gave */
	struct gyre_error why;
	struct superblock sb;
	unsigned int spare_copy;
};

void member_assign_id(struct raid_member *member)
{
	struct gyre_uuid random;

	gyre_uuid_generate(&random);
	memcpy(&member->id, random.bytes, sizeof(member->id)); /* its version bits are not 0 */
}

bool member_is_named(const struct raid_member *member, const char *name)
{
	const struct gyre_bdev *bdev = gyre_bdev_find(name, NULL);
	struct gyre_uuid uuid;

	if (member->handle)
		return bdev == gyre_bdev_of(member->handle);
	if (member->name &&
	    (!strcmp(member->name, name) || (bdev && bdev == gyre_bdev_find(member->name, NULL))))
		return true;
	if (bdev)
		uuid = gyre_bdev_get_info(bdev)->uuid;
	else if (gyre_uuid_parse(name, &uuid, NULL))
		return false;
	return !gyre_is_zero(&uuid, sizeof(uuid)) && !memcmp(&uuid, &member->uuid, sizeof(uuid));
}

int member_release(struct raid *raid, struct raid_member *member, struct gyre_error *err)
{
	int rc;

	if (!member->handle)
		return 0;
	if (raid->mirror) {
		/* Whoever saw it in use has then finished with the handle, or has submitted. */
		commit_lock(raid->mirror);
		commit_unlock(raid->mirror);
		gyre_run_on_all(NULL, NULL);
	}
	rc = gyre_bdev_close(member->handle, err);
	if (rc)
		return rc;
	member->handle = NULL;
	if (raid->established) {
		free(member->name);
		member->name = NULL;
	}
	return 0;
}

/* The array goes on without it if it can, and otherwise goes offline. */
static int member_lose(struct raid *raid, struct raid_member *member, const char *why,
		       struct gyre_error *err)
{
	uint32_t bit = raid->mirror ? slot_bit(member_slot(raid, member)) : 0;
	int rc = 0;

	if (bit && raid->bdev && !raid->shutting_down &&
	    mirror_drop(raid->mirror, bit, UINT32_MAX, why)) {
		mirror_commit(raid->mirror, 0, 0, NULL); /* after a failure, writes try again */
	} else {
		if (raid->bdev && !raid->shutting_down)
			gyre_log(GYRE_LOG_WARNING,
				 "RAID \"%s\" goes offline without bdev \"%s\": %s",
				 raid_name(raid), member->name, why);
		rc = raid_stop(raid, err);
	}
	return rc ? rc : member_release(raid, member, err);
}

static bool is_too_small(const struct raid *raid, const struct gyre_bdev_handle *handle,
			 const struct raid_member *place)
{
	return layout_capacity(raid, handle) < (raid->established ? place->blocks : 1);
}

/* The bdev's mark keeps it from being deleted while this waits. NULL if it is offline. */
static struct gyre_object *hold_online(struct raid *raid)
{
	struct gyre_object *object = raid->bdev ? gyre_bdev_object(raid->bdev) : NULL;

	return object && !gyre_object_lock(object, NULL) ? object : NULL;
}

static void member_event(void *arg, enum gyre_bdev_event event)
{
	struct raid *raid = arg;
	struct gyre_object *held;

	raid_for_each_member(member, raid) {
		struct gyre_error err;
		const char *why = NULL;

		if (!member->handle)
			continue;
		if (gyre_object_is_dying(gyre_bdev_object(gyre_bdev_of(member->handle))))
			why = "it is being deleted";
		else if (is_too_small(raid, member->handle, member))
			why = "it has shrunk";
		if (why && member_lose(raid, member, why, &err))
			gyre_log(GYRE_LOG_ERROR, "RAID \"%s\": %s", raid_name(raid), err.message);
	}
	if (event == GYRE_BDEV_RESIZED && (held = hold_online(raid))) {
		if (!gyre_object_is_dying(held))
			raid_grow(raid);
		gyre_object_unlock(held);
	}
}

static int check_format(struct raid *raid, const struct candidate *candidate,
			struct gyre_error *err)
{
	struct gyre_bdev_info common = { .size = sizeof(common) };

	raid_for_each_member(member, raid) {
		struct gyre_bdev_handle *pair[] = { member->handle, candidate->handle };

		if (member->handle)
			return gyre_bdev_inherit(&common, pair, 2, err);
	}
	return layout_set_format(raid, candidate->handle, err);
}

static int check_loop(const struct raid *raid, const struct gyre_bdev *bdev, struct gyre_error *err)
{
	if (!raid->bdev || !mirror_carries(raid, bdev))
		return 0;
	return gyre_fail(err, -EINVAL,
			 "RAID \"%s\" cannot be a member of itself, and bdev \"%s\" %s",
			 raid_name(raid), gyre_bdev_get_info(bdev)->name,
			 bdev == raid->bdev ? "is it" : "stands on it");
}

static int candidate_open(struct raid *raid, const char *name, struct candidate *candidate,
			  struct gyre_error *err)
{
	const struct gyre_bdev_open_options options = {
		.size = sizeof(options),
		.write = true,
		.exclusive = true,
		.owner = raid->object,
		.event = member_event,
		.arg = raid,
	};
	const struct gyre_bdev *bdev = gyre_bdev_find(name, NULL);
	int rc;

	candidate->handle = NULL;
	if (gyre_object_is_dying(raid->object))
		return gyre_fail(err, -ENODEV, "RAID \"%s\" is being deleted", raid_name(raid));
	if ((bdev && (rc = check_loop(raid, bdev, err))) ||
	    (rc = gyre_bdev_open(name, &options, &candidate->handle, err)))
		return rc;
	candidate->info = handle_info(candidate->handle);
	candidate->spare_copy = 0;
	candidate->found = superblock_read(candidate->handle, &candidate->sb,
					   &candidate->spare_copy, &candidate->why);
	return check_format(raid, candidate, err);
}

static int check_size(const struct raid *raid, const struct candidate *candidate,
		      const struct raid_member *place, struct gyre_error *err)
{
	if (!is_too_small(raid, candidate->handle, place))
		return 0;
	return gyre_fail(
		err, -EINVAL, "bdev \"%s\" has %" PRIu64 " blocks, and RAID \"%s\" needs %" PRIu64,
		candidate->info->name, gyre_bdev_blocks(gyre_bdev_of(candidate->handle)),
		raid_name(raid),
		raid->data_offset +
			(raid->established ? place->blocks : (uint64_t)1 << raid->strip_shift));
}

/* The array takes the handle over, whatever the result. */
static int seat(struct raid *raid, struct candidate *candidate, struct raid_member *place,
		bool is_new, struct gyre_error *err)
{
	/* Again, since another mirror may have taken this one while the candidate was read. */
	int rc = check_loop(raid, gyre_bdev_of(candidate->handle), err);
	struct gyre_object *held;
	char *name;

	if (rc)
		return rc;
	name = strdup(candidate->info->name);
	if (!name)
		return gyre_fail_nomem(err);
	free(place->name);
	place->name = name;
	place->handle = candidate->handle;
	place->uuid = candidate->info->uuid;
	place->spare_copy = candidate->spare_copy;
	place->sequence = is_new ? 0 : candidate->sb.sequence;
	place->in_sync = is_new ? 0 : candidate->sb.in_sync;
	candidate->handle = NULL;
	held = hold_online(raid);
	if (!held)
		return 0;
	if (is_new) {
		member_assign_id(place);
		rc = raid->superblock ? gyre_bdev_erase_head(place->handle, err) : 0;
	}
	if (!rc)
		rc = mirror_join(raid, place, err);
	if (rc)
		member_release(raid, place, NULL);
	gyre_object_unlock(held);
	return rc;
}

static bool is_of_array(const struct raid *raid, const struct candidate *candidate)
{
	return raid->superblock && !candidate->found &&
	       !memcmp(&candidate->sb.uuid, &raid->uuid, sizeof(raid->uuid));
}

static bool has_same_shape(const struct raid *raid, const struct superblock *sb)
{
	if (sb->level != raid->level || sb->count != raid->count ||
	    sb->strip_size_kb != raid->strip_size_kb)
		return false;
	for (unsigned int slot = 0; slot < sb->count; slot++)
		if (sb->members[slot].blocks & ((1ULL << raid->strip_shift) - 1))
			return false;
	return true;
}

/* Believes a newer superblock than any so far, and lets go of members that it does not know. */
static int adopt(struct raid *raid, const struct superblock *sb, struct gyre_error *err)
{
	raid_for_each_member(member, raid) {
		unsigned int slot = member_slot(raid, member);
		bool keep = member->handle && member->id == sb->members[slot].id &&
			    layout_capacity(raid, member->handle) >= sb->members[slot].blocks;
		int rc = keep ? 0 : member_release(raid, member, err);

		if (rc)
			return rc;
		if (!keep)
			member->uuid = sb->members[slot].uuid;
		member->id = sb->members[slot].id;
		member->blocks = sb->members[slot].blocks;
	}
	raid->established = true;
	raid->sequence = sb->sequence;
	raid->settled = sb->settled;
	if (raid->mirror)
		mirror_adopt(raid->mirror, sb);
	return 0;
}

/* -ESTALE if another bdev has had its place since, and it holds nothing that the array lacks. */
static int take_back(struct raid *raid, struct candidate *candidate, struct gyre_error *err)
{
	const struct superblock *sb = &candidate->sb;
	struct raid_member *place;
	int rc;

	if (sb->block_size != raid->block_size)
		return gyre_fail(
			err, -EINVAL,
			"RAID \"%s\" was made with blocks of %u bytes, and bdev \"%s\" now "
			"has %u; give it its old block size",
			raid_name(raid), sb->block_size, candidate->info->name, raid->block_size);
	if (!has_same_shape(raid, sb))
		return gyre_fail(err, -EINVAL,
				 "the superblock of bdev \"%s\" gives RAID \"%s\" another level, "
				 "strip size or number of members",
				 candidate->info->name, raid_name(raid));
	place = &raid->members[sb->slot];
	if (raid->bdev && raid->mirror &&
	    mirror_has_diverged(raid, sb->slot, sb->sequence, sb->in_sync))
		return gyre_fail(err, -EEXIST,
				 "bdev \"%s\" may hold writes that RAID \"%s\" lacks; add it with "
				 "force to overwrite them",
				 candidate->info->name, raid_name(raid));
	if (!raid->bdev && (!raid->established || sb->sequence > raid->sequence) &&
	    (rc = adopt(raid, sb, err)))
		return rc;
	if (place->handle || place->id != sb->members[sb->slot].id)
		return gyre_fail(err, -ESTALE, "bdev \"%s\" has been replaced in RAID \"%s\"",
				 candidate->info->name, raid_name(raid));
	rc = check_size(raid, candidate, place, err);
	return rc ? rc : seat(raid, candidate, place, false, err);
}

/* Without a superblock an array writes nothing of its own, and finds its data on its members. */
static int check_unused(const struct raid *raid, const struct candidate *candidate,
			struct gyre_error *err)
{
	const struct superblock *sb = &candidate->sb;
	struct gyre_error why = candidate->why;

	if (candidate->found == -ENODATA)
		return raid->superblock ? gyre_bdev_check_blank(candidate->handle, err) : 0;
	if (!candidate->found) {
		if (is_of_array(raid, candidate) ||
		    (!raid->superblock && memcmp(&sb->members[sb->slot].uuid,
						 &candidate->info->uuid, sizeof(sb->uuid)) != 0))
			return 0;
		gyre_error_set(&why, -EEXIST, "bdev \"%s\" holds the superblock of RAID \"%s\"",
			       candidate->info->name, sb->name);
	}
	if (why.code == -EIO || why.code == -ENOMEM)
		return gyre_fail(err, why.code, "%s", why.message);
	return gyre_fail(err, -EEXIST, "%s; give force to overwrite it", why.message);
}

/* The place that waits for this bdev, or else one that waits for none. */
static struct raid_member *find_place(struct raid *raid, const char *name)
{
	struct raid_member *vacant = NULL;

	raid_for_each_member(member, raid) {
		if (member->handle)
			continue;
		if (member_is_named(member, name))
			return member;
		if (!vacant && (!member->name || raid->established ||
				!gyre_is_zero(&member->uuid, sizeof(member->uuid))))
			vacant = member;
	}
	return vacant;
}

static int take_new(struct raid *raid, struct candidate *candidate, struct raid_member *place,
		    bool force, struct gyre_error *err)
{
	const char *name = candidate->info->name;
	int rc;

	if (raid->established && !raid->bdev)
		return gyre_fail(err, -EINVAL,
				 "RAID \"%s\" is %s, and bdev \"%s\" does not hold its superblock",
				 raid_name(raid), raid_state_name(raid), name);
	if (!place || place->handle)
		place = find_place(raid, name);
	if (!place)
		return gyre_fail(err, -EINVAL,
				 "all %u slots of RAID \"%s\" are taken; remove a member first",
				 raid->count, raid_name(raid));
	rc = check_size(raid, candidate, place, err);
	if (!rc && !force)
		rc = check_unused(raid, candidate, err);
	if (rc)
		return rc;
	if (raid->mirror && !raid->established)
		raid->mirror->recorded |= slot_bit(member_slot(raid, place));
	return seat(raid, candidate, place, true, err);
}

int member_add(struct raid *raid, const char *name, struct raid_member *place, bool force,
	       struct gyre_error *err)
{
	struct candidate candidate;
	int rc = candidate_open(raid, name, &candidate, err);
	bool is_new = !rc;

	if (!rc && !force && is_of_array(raid, &candidate)) {
		rc = take_back(raid, &candidate, err);
		is_new = rc == -ESTALE && raid->bdev;
	}
	if (is_new)
		rc = take_new(raid, &candidate, place, force, err);
	gyre_bdev_close(candidate.handle, NULL);
	return rc;
}

int member_return(struct raid *raid, const char *name, struct gyre_error *err)
{
	struct candidate candidate;
	int rc = candidate_open(raid, name, &candidate, err);

	if (!rc && is_of_array(raid, &candidate))
		rc = take_back(raid, &candidate, err);
	gyre_bdev_close(candidate.handle, NULL);
	return rc;
}

static int refuse_last(const struct raid *raid, struct gyre_error *err)
{
	return gyre_fail(err, -EBUSY,
			 "that is the last member of RAID \"%s\" with all of its data; "
			 "use bdev_raid_delete",
			 raid_name(raid));
}

/* The operator's word that the members which are here are the ones to go on with. */
static int give_up_on(struct raid *raid, const struct raid_member *member, struct gyre_error *err)
{
	uint32_t others = raid->mirror->recorded & ~slot_bit(member_slot(raid, member));

	if (!others)
		return refuse_last(raid, err);
	raid->mirror->recorded = others;
	return raid_try_start(raid, err);
}

int member_remove(struct raid *raid, struct raid_member *member, struct gyre_error *err)
{
	struct mirror *mirror = raid->mirror;
	int rc;

	if (mirror && raid->superblock && raid->established && !raid->bdev && !member->handle)
		return give_up_on(raid, member, err);
	if (mirror && raid->bdev &&
	    !mirror_drop(mirror, slot_bit(member_slot(raid, member)), UINT32_MAX, "it was removed"))
		return refuse_last(raid, err);
	rc = member_lose(raid, member, "it was removed", err);
	if (!rc && !raid->established) {
		free(member->name);
		*member = (struct raid_member){ 0 };
		if (mirror)
			mirror->replaced |= slot_bit(member_slot(raid, member));
	}
	return rc;
}
