/* The methods on volumes. */
#include "lvol.h"

#define MIB	    (1u << 20)
#define MAX_MIB	    (INT64_MAX / MIB)
#define VOLUME_HELP "The volume, as STORE/VOLUME or by its UUID"

/* What any of these methods is given. Each one's table has some of it. */
struct args {
	const char *volume, *new_name, *lvs_name;
	struct gyre_uuid uuid;
	uint64_t size_in_mib, size;
	bool thin_provision;
	const char *clear_method;
};

#define VOLUME(json_name) \
	GYRE_PARAM(struct args, volume, json_name, VOLUME_HELP, .name = json_name, .required = true)
#define NEW_NAME(json_name, help)                                                               \
	GYRE_PARAM(struct args, new_name, json_name, help, .name = json_name, .required = true, \
		   .max = LVOL_NAME_MAX)
#define SIZES                                                                                   \
	GYRE_PARAM(struct args, size_in_mib, "size_in_mib", "Its size, rounded up to clusters", \
		   .max = MAX_MIB),                                                             \
		GYRE_PARAM(struct args, size, "-", "The older way to give that, in bytes")

typedef int action_fn(struct gyre_call *call, const struct args *args, const struct lvs *lvs,
		      struct gyre_blob *blob, struct gyre_error *err);

static int act_on_volume(struct gyre_call *call, const struct args *args, action_fn *action,
			 int code, struct gyre_error *err)
{
	struct gyre_blob *blob;
	struct lvs *lvs;
	int rc = volume_lock(args->volume, &lvs, &blob, err);

	if (rc)
		return rc;
	rc = action(call, args, lvs, blob, err);
	gyre_object_unlock(lvs->object);
	return fail_as(call, code, rc);
}

#define VOLUME_METHOD(method, action, code, table, ...)                                         \
	static int method##_handler(struct gyre_call *call, void *args, struct gyre_error *err) \
	{                                                                                       \
		return act_on_volume(call, args, action, code, err);                            \
	}                                                                                       \
	GYRE_METHOD(method, method##_handler, table, __VA_ARGS__)

static int bytes_of(const struct args *args, uint64_t *bytes, struct gyre_error *err)
{
	if (!args->size_in_mib == !args->size)
		return gyre_fail(err, -EINVAL, "give size_in_mib, of at least 1, or else size");
	*bytes = args->size ? args->size : args->size_in_mib * MIB;
	return 0;
}

/* Makes a volume by a call like gyre_blob_snapshot, or without one anew, and gives its UUID. */
static int make(struct gyre_call *call, const struct args *args, const struct lvs *lvs,
		struct gyre_blob *from, typeof(gyre_blob_snapshot) *derive, struct gyre_error *err)
{
	const struct gyre_blob_attr name = volume_name_attr(args->new_name);
	struct gyre_blob_options options = { .size = sizeof(options),
					     .thin = args->thin_provision,
					     .attrs = &name,
					     .attr_count = 1 };
	struct gyre_blob_info info;
	struct gyre_blob *blob;
	int rc = volume_check_name(lvs, args->new_name, err);

	if (!rc && derive)
		rc = derive(from, &options, &blob, err);
	else if (!rc && !(rc = bytes_of(args, &options.bytes, err)))
		rc = gyre_blob_create(lvs->blobs, &options, &blob, err);
	if (rc)
		return rc;
	rc = volume_open(lvs, blob, err);
	if (rc) {
		volume_delete(lvs, blob, NULL);
		return rc;
	}
	info = volume_info(blob);
	gyre_json_uuid(gyre_call_result(call), NULL, &info.uuid);
	return 0;
}

static const struct gyre_param create_params[] = {
	NEW_NAME("lvol_name", "The volume's name"),
	SIZES,
	GYRE_PARAM(struct args, thin_provision, "-t", "Take clusters only as they are written"),
	GYRE_PARAM(struct args, uuid, "-u", "The store's UUID"),
	GYRE_PARAM(struct args, lvs_name, "-l", "Or its name"),
	GYRE_PARAM(struct args, clear_method, "-c",
		   "Any will do: a freed cluster is unmapped, and zeroed before its next use",
		   .choices = GYRE_CHOICES("none", "unmap", "write_zeroes")),
	{ 0 },
};

static int rpc_create(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct args *args = arg;
	struct lvs *lvs = lvs_find(&args->uuid, args->lvs_name, err);
	int rc;

	if (!lvs || lvs_lock(lvs, err))
		return err->code;
	rc = make(call, args, lvs, NULL, NULL, err);
	gyre_object_unlock(lvs->object);
	return rc == -EEXIST ? rc : fail_as(call, GYRE_RPC_INVALID_PARAMS, rc);
}

GYRE_METHOD(bdev_lvol_create, rpc_create, create_params,
	    "Creates a logical volume, and gives its UUID, which is its bdev's name",
	    .print = GYRE_PRINT_TEXT);

static const struct gyre_param snapshot_params[] = {
	VOLUME("lvol_name"),
	NEW_NAME("snapshot_name", "The snapshot's name"),
	{ 0 },
};

static int snapshot(struct gyre_call *call, const struct args *args, const struct lvs *lvs,
		    struct gyre_blob *blob, struct gyre_error *err)
{
	return make(call, args, lvs, blob, gyre_blob_snapshot, err);
}

VOLUME_METHOD(bdev_lvol_snapshot, snapshot, GYRE_RPC_INVALID_PARAMS, snapshot_params,
	      "Takes a read-only snapshot of a volume, which may be in use",
	      .print = GYRE_PRINT_TEXT);

static const struct gyre_param clone_params[] = {
	VOLUME("snapshot_name"),
	NEW_NAME("clone_name", "The clone's name"),
	{ 0 },
};

static int make_clone(struct gyre_call *call, const struct args *args, const struct lvs *lvs,
		      struct gyre_blob *blob, struct gyre_error *err)
{
	return make(call, args, lvs, blob, gyre_blob_clone, err);
}

VOLUME_METHOD(bdev_lvol_clone, make_clone, GYRE_RPC_INVALID_PARAMS, clone_params,
	      "Creates a thin volume that starts with the data of a snapshot or a read-only volume",
	      .print = GYRE_PRINT_TEXT);

static const struct gyre_param rename_params[] = {
	VOLUME("old_name"),
	NEW_NAME("new_name", "Its new name, without the store's"),
	{ 0 },
};

static int set_name(struct gyre_call *call, const struct args *args, const struct lvs *lvs,
		    struct gyre_blob *blob, struct gyre_error *err)
{
	return volume_rename(lvs, blob, args->new_name, err);
}

VOLUME_METHOD(bdev_lvol_rename, set_name, GYRE_RPC_INVALID_PARAMS, rename_params,
	      "Renames a volume");

static const struct gyre_param resize_params[] = { VOLUME("name"), SIZES, { 0 } };

static int resize(struct gyre_call *call, const struct args *args, const struct lvs *lvs,
		  struct gyre_blob *blob, struct gyre_error *err)
{
	uint64_t bytes;
	int rc = bytes_of(args, &bytes, err);

	return rc ? rc : gyre_blob_resize(blob, bytes, err);
}

VOLUME_METHOD(bdev_lvol_resize, resize, GYRE_RPC_INVALID_PARAMS, resize_params,
	      "Grows a volume, or shrinks it and discards the rest");

static const struct gyre_param volume_params[] = { VOLUME("name"), { 0 } };

static int set_read_only(struct gyre_call *call, const struct args *args, const struct lvs *lvs,
			 struct gyre_blob *blob, struct gyre_error *err)
{
	return gyre_blob_set_read_only(blob, err);
}

VOLUME_METHOD(bdev_lvol_set_read_only, set_read_only, GYRE_RPC_INVALID_PARAMS, volume_params,
	      "Makes a volume read-only, for good");

static int inflate(struct gyre_call *call, const struct args *args, const struct lvs *lvs,
		   struct gyre_blob *blob, struct gyre_error *err)
{
	return gyre_blob_inflate(blob, err);
}

VOLUME_METHOD(bdev_lvol_inflate, inflate, GYRE_RPC_INVALID_PARAMS, volume_params,
	      "Gives a volume all of its clusters, so that it is neither thin nor a clone");

static int decouple(struct gyre_call *call, const struct args *args, const struct lvs *lvs,
		    struct gyre_blob *blob, struct gyre_error *err)
{
	return gyre_blob_decouple(blob, err);
}

VOLUME_METHOD(
	bdev_lvol_decouple_parent, decouple, GYRE_RPC_INVALID_PARAMS, volume_params,
	"Copies what a clone reads from its parent, and makes it a clone of that one's parent");

static int discard(struct gyre_call *call, const struct args *args, const struct lvs *lvs,
		   struct gyre_blob *blob, struct gyre_error *err)
{
	return volume_delete(lvs, blob, err);
}

VOLUME_METHOD(bdev_lvol_delete, discard, GYRE_RPC_INTERNAL_ERROR, volume_params,
	      "Deletes a volume. A snapshot's only clone takes over its clusters");
