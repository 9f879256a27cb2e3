/* Target nodes as objects: making, finding, saving and destroying them, and their LUNs. */
#include "iscsi/session.h"
#include "serve/latencies.h"
#include "util/utf8.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_TARGETS 4096
#define ALIAS_MAX   255
#define ANY_LUN	    (-1)

struct lun_args {
	const char *bdev_name;
	int32_t lun_id;
};

struct target_args {
	const char *name, *alias_name;
	struct gyre_structs luns, pg_ig_maps;
	uint32_t queue_depth;
	struct iscsi_auth auth;
	bool header_digest, data_digest;
	struct lun_args lun; /* for iscsi_target_node_add_lun */
};

static const struct gyre_param lun_params[] = {
	GYRE_PARAM(struct lun_args, bdev_name, "bdev_name", "The bdev, which it claims",
		   .required = true),
	GYRE_PARAM(struct lun_args, lun_id, "-i", "Its LUN; by default the lowest that is free",
		   .def = ANY_LUN, .min = ANY_LUN, .max = SCSI_MAX_LUNS - 1),
	{ 0 },
};

static const struct gyre_param create_params[] = {
	ISCSI_TARGET_PARAM(struct target_args),
	GYRE_PARAM(struct target_args, alias_name, "alias_name", "A name for people",
		   .def_text = "", .max = ALIAS_MAX),
	GYRE_PARAM(struct target_args, luns, "luns :", "Its disks, each as BDEV:LUN",
		   .required = true, .fields = lun_params, .max = SCSI_MAX_LUNS),
	ISCSI_MAPS_PARAM(struct target_args),
	GYRE_PARAM(struct target_args, queue_depth, "queue_depth",
		   "The commands that a session may have open, up to max_queue_depth",
		   .required = true, .min = 1, .max = INT32_MAX),
	GYRE_INCLUDE(struct target_args, auth, iscsi_auth_params),
	GYRE_PARAM(struct target_args, header_digest, "-H", "Insist on header digests"),
	GYRE_PARAM(struct target_args, data_digest, "-D", "Insist on data digests"),
	{ 0 },
};

struct name {
	char text[ISCSI_NAME_MAX + 1];
};

/* Names are compared without regard to case. One that is too long becomes empty. */
static struct name key_of(const char *name)
{
	struct name key = { "" };

	for (size_t i = 0, length = strlen(name); i < length && length <= ISCSI_NAME_MAX; i++)
		key.text[i] = (char)tolower((unsigned char)name[i]);
	return key;
}

bool iscsi_name_is_full(const char *name)
{
	return !strncasecmp(name, "iqn.", 4) || !strncasecmp(name, "eui.", 4) ||
	       !strncasecmp(name, "naa.", 4);
}

static int complete_name(const char *given, struct name *name, struct gyre_error *err)
{
	bool is_full = iscsi_name_is_full(given);
	int length = snprintf(name->text, sizeof(name->text), "%s%s%s",
			      is_full ? "" : iscsi_options()->node_base, is_full ? "" : ":", given);

	if (length > ISCSI_NAME_MAX)
		return gyre_fail(err, -EINVAL, "name has %d bytes with node_base, and may have %d",
				 length, ISCSI_NAME_MAX);
	for (const char *at = name->text; *at; at++)
		if (isascii(*at) && !isalnum(*at) && !strchr("-.:_", *at))
			return gyre_fail(
				err, -EINVAL,
				"name \"%s\" may have only letters, digits and any of -.:_",
				name->text);
	return utf8_is_valid(name->text) ? 0 : gyre_fail(err, -EINVAL, "name is not valid UTF-8");
}

struct iscsi_target *iscsi_target_find(const char *name, struct gyre_error *err)
{
	const struct gyre_object *object =
		gyre_object_find(&iscsi_target_class, key_of(name).text, err);

	if (object && !gyre_object_is_dying(object))
		return gyre_object_owner(object);
	if (object)
		gyre_error_set(err, -ENODEV, "%s is dying; delete it again", name);
	return NULL;
}

struct iscsi_target *iscsi_target_named(const char *name, struct gyre_error *err)
{
	struct name full;

	return complete_name(name, &full, err) ? NULL : iscsi_target_find(full.text, err);
}

struct iscsi_target *iscsi_target_lock(const char *name, struct gyre_error *err)
{
	struct iscsi_target *target = iscsi_target_named(name, err);

	if (!target || gyre_object_lock(target->object, err))
		return NULL;
	if (!gyre_object_is_dying(target->object))
		return target;
	gyre_object_unlock(target->object);
	return iscsi_target_named(name, err); /* says so */
}

static bool belongs_to(const struct iscsi_session *session, const void *target)
{
	return session->target == target;
}

static unsigned int target_count;

static int destroy(void *owner, struct gyre_error *err)
{
	struct iscsi_target *target = owner;

	return iscsi_sessions_end(belongs_to, target, err)
		       ?: scsi_device_destroy(target->device, err);
}

static void release(void *owner)
{
	struct iscsi_target *target = owner;

	target_count--;
	iscsi_redirects_free(target);
	core_latencies_free(target->latencies);
	free(target->alias);
	free(target);
}

static struct target_args args_of(struct iscsi_target *target, struct lun_args luns[SCSI_MAX_LUNS])
{
	size_t count = 0;

	for (int lun = 0; lun < SCSI_MAX_LUNS; lun++) {
		const struct gyre_bdev *bdev = scsi_lun_bdev(target->device, lun);

		if (bdev)
			luns[count++] = (struct lun_args){ gyre_bdev_get_info(bdev)->name, lun };
	}
	return (struct target_args){
		.name = target->name,
		.alias_name = target->alias,
		.luns = { count, luns },
		.pg_ig_maps = { target->map_count, target->maps },
		.queue_depth = target->queue_depth,
		.auth = target->auth,
		.header_digest = target->header_digest,
		.data_digest = target->data_digest,
	};
}

static void save(void *owner, struct gyre_json_writer *writer)
{
	struct lun_args luns[SCSI_MAX_LUNS];
	struct target_args args = args_of(owner, luns);
	/* At a restart, a disk that is missing must not keep the others away. */
	size_t apart = gyre_rpc_saves_state(writer) ? args.luns.count : 0;

	args.luns.count -= apart;
	gyre_rpc_save_call(writer, "iscsi_create_target_node", &args);
	for (size_t i = 0; i < apart; i++) {
		args.lun = luns[i];
		gyre_rpc_save_call(writer, "iscsi_target_node_add_lun", &args);
	}
	iscsi_redirects_save(owner, writer);
	iscsi_histogram_save(owner, writer);
}

const struct gyre_object_class iscsi_target_class = {
	.size = sizeof(iscsi_target_class),
	.noun = "target node",
	.destroy = destroy,
	.release = release,
	.section = "iscsi",
	.save = save,
};

static int add_lun(struct iscsi_target *target, const struct lun_args *lun, struct gyre_error *err)
{
	int rc = scsi_lun_add(target->device, lun->lun_id, lun->bdev_name, err);

	return GYRE_MIN(rc, 0);
}

static int furnish(struct iscsi_target *target, const struct target_args *args,
		   struct gyre_error *err)
{
	const struct scsi_device_options options = { target->name, SCSI_PROTOCOL_ISCSI,
						     .owner = target->object };
	const struct lun_args *luns = args->luns.items;
	int rc = scsi_device_create(&options, &target->device, err);

	for (size_t i = 0; i < args->luns.count && !rc; i++)
		rc = add_lun(target, &luns[i], err);
	/* Last, because a group that is deleted meanwhile does not see this target. */
	return rc ?: iscsi_maps_add(target, &args->pg_ig_maps, err);
}

static int check_room(struct gyre_error *err)
{
	if (target_count < MAX_TARGETS)
		return 0;
	return gyre_fail(err, -ENOSPC, "there are %d target nodes, which is the limit",
			 MAX_TARGETS);
}

static int rpc_create(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct target_args *args = arg;
	struct iscsi_target *target;
	struct name name;
	int rc = complete_name(args->name, &name, err);

	if (!rc)
		rc = iscsi_auth_check(&args->auth, err) ?: check_room(err);
	if (rc)
		return rc;
	target = malloc(sizeof(*target));
	if (!target)
		return gyre_fail_nomem(err);
	*target = (struct iscsi_target){
		.alias = strdup(args->alias_name),
		.queue_depth = args->queue_depth,
		.auth = args->auth,
		.header_digest = args->header_digest,
		.data_digest = args->data_digest,
	};
	target_count++;
	memcpy(target->name, name.text, sizeof(name.text));
	gyre_list_init(&target->redirects);
	rc = target->alias ? gyre_object_create(&iscsi_target_class, key_of(name.text).text, target,
						&target->object, err)
			   : gyre_fail_nomem(err);
	if (rc) {
		release(target);
		return rc;
	}
	rc = furnish(target, args, err);
	if (rc) {
		scsi_device_destroy(target->device, NULL); /* it has had no I/O to wait for */
		gyre_object_discard(target->object);
		return rc;
	}
	if (args->queue_depth > iscsi_options()->max_queue_depth)
		gyre_log(
			GYRE_LOG_NOTICE,
			"%s: queue_depth %u is capped at %u; raise max_queue_depth with iscsi_set_options",
			target->name, args->queue_depth, iscsi_options()->max_queue_depth);
	gyre_object_unlock(target->object);
	return 0;
}

static int rpc_delete(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_object *object;
	struct name name;
	int rc = complete_name(((struct target_args *)args)->name, &name, err);

	if (rc)
		return rc;
	object = gyre_object_find(&iscsi_target_class, key_of(name.text).text, err);
	if (!object)
		return -ENODEV;
	return gyre_object_lock(object, err) ?: gyre_object_destroy(object, err);
}

static int rpc_add_lun(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct target_args *args = arg;
	struct iscsi_target *target = iscsi_target_lock(args->name, err);
	int rc;

	if (!target)
		return -ENODEV;
	rc = add_lun(target, &args->lun, err);
	gyre_object_unlock(target->object);
	return rc;
}

static int rpc_set_auth(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct target_args *args = arg;
	struct iscsi_target *target = iscsi_target_named(args->name, err);
	int rc = target ? iscsi_auth_check(&args->auth, err) : -ENODEV;

	if (!rc)
		target->auth = args->auth;
	return rc;
}

static int rpc_get(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	struct gyre_json_writer *writer = gyre_call_result(call);
	struct lun_args luns[SCSI_MAX_LUNS];

	gyre_json_begin_array(writer, NULL);
	iscsi_for_each(struct iscsi_target, target, &iscsi_target_class) {
		struct target_args args = args_of(target, luns);

		gyre_json_begin_object(writer, NULL);
		gyre_args_write(writer, create_params, &args);
		gyre_json_end(writer);
	}
	gyre_json_end(writer);
	return 0;
}

static const struct gyre_param delete_params[] = {
	ISCSI_TARGET_PARAM(struct target_args),
	{ 0 },
};

static const struct gyre_param add_lun_params[] = {
	ISCSI_TARGET_PARAM(struct target_args),
	GYRE_INCLUDE(struct target_args, lun, lun_params),
	{ 0 },
};

static const struct gyre_param auth_params[] = {
	ISCSI_TARGET_PARAM(struct target_args),
	GYRE_INCLUDE(struct target_args, auth, iscsi_auth_params),
	{ 0 },
};

ISCSI_METHOD(iscsi_create_target_node, rpc_create, create_params,
	     "Creates an iSCSI target, with its disks and those whom it admits");
ISCSI_METHOD(iscsi_delete_target_node, rpc_delete, delete_params,
	     "Ends a target node's sessions, closes its bdevs and deletes it");
ISCSI_METHOD(iscsi_target_node_add_lun, rpc_add_lun, add_lun_params,
	     "Adds a disk to a target node, and tells its initiators");
ISCSI_METHOD(iscsi_target_node_set_auth, rpc_set_auth, auth_params,
	     "Sets the authentication that later logins to a target node need");
ISCSI_METHOD(iscsi_get_target_nodes, rpc_get, NULL, "Lists the target nodes",
	     .print = GYRE_PRINT_JSON);
