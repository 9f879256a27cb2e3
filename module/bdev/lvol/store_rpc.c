/* The methods on stores of volumes. */
#include "lvol.h"

enum clear_method {
	CLEAR_NONE,
	CLEAR_UNMAP,
	CLEAR_WRITE_ZEROES,
};

struct create_args {
	const char *bdev_name, *lvs_name;
	uint32_t cluster_sz, clear_method, num_md_pages_per_cluster_ratio;
	bool force;
};

static const struct gyre_param create_params[] = {
	GYRE_PARAM(struct create_args, bdev_name, "bdev_name", "The bdev to format",
		   .required = true),
	GYRE_PARAM(struct create_args, lvs_name, "lvs_name", "The store's name", .required = true,
		   .max = LVOL_NAME_MAX),
	GYRE_PARAM(struct create_args, cluster_sz, "-c",
		   "The unit of allocation in bytes, a power of two; 0 for 4 MiB"),
	GYRE_PARAM(struct create_args, clear_method, "",
		   "With none, the bdev is not unmapped first. Volumes never show its old data",
		   .choices = GYRE_CHOICES("none", "unmap", "write_zeroes"), .def = CLEAR_UNMAP),
	GYRE_PARAM(struct create_args, num_md_pages_per_cluster_ratio,
		   "-m --md-pages-per-cluster-ratio",
		   "The room for volumes and for growth, in percent of the usual; 0 for 100"),
	GYRE_TUNING(md_page_size, "-s", 0),
	GYRE_PARAM(struct create_args, force, "? -f",
		   "Overwrite a store or a file system that the bdev holds"),
	{ 0 },
};

static int rpc_create(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct create_args *args = arg;
	const struct gyre_blob_store_options options = {
		.size = sizeof(options),
		.type = LVOL_TYPE,
		.name = args->lvs_name,
		.cluster_size = args->cluster_sz,
		.metadata_percent = args->num_md_pages_per_cluster_ratio,
		.force = args->force,
		.skip_unmap = args->clear_method == CLEAR_NONE,
	};
	struct gyre_uuid uuid;
	int rc = lvs_create(args->bdev_name, &options, &uuid, err);

	if (!rc)
		gyre_json_uuid(gyre_call_result(call), NULL, &uuid);
	return rc;
}

GYRE_METHOD(bdev_lvol_create_lvstore, rpc_create, create_params,
	    "Formats a bdev as a store of logical volumes, and gives the store's UUID",
	    .print = GYRE_PRINT_TEXT);

struct store_args {
	struct gyre_uuid uuid;
	const char *lvs_name;
};

static const struct gyre_param store_params[] = {
	GYRE_PARAM(struct store_args, uuid, "-u", "The store's UUID"),
	GYRE_PARAM(struct store_args, lvs_name, "-l", "Or its name"),
	{ 0 },
};

static int rpc_delete(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct store_args *args = arg;
	struct lvs *lvs = lvs_find(&args->uuid, args->lvs_name, err);

	if (!lvs || lvs_lock(lvs, err))
		return err->code;
	return fail_as(call, GYRE_RPC_INVALID_PARAMS, lvs_erase(lvs, err));
}

GYRE_METHOD(bdev_lvol_delete_lvstore, rpc_delete, store_params,
	    "Erases a store, with all of its volumes");

static int rpc_grow(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct store_args *args = arg;
	struct lvs *lvs = lvs_find(&args->uuid, args->lvs_name, err);
	int rc;

	if (!lvs || lvs_lock(lvs, err))
		return err->code;
	rc = gyre_blob_store_grow(lvs->blobs, err);
	gyre_object_unlock(lvs->object);
	return fail_as(call, GYRE_RPC_INVALID_PARAMS, rc);
}

GYRE_METHOD(bdev_lvol_grow_lvstore, rpc_grow, store_params,
	    "Gives a store the space that its bdev has grown by", .print = GYRE_PRINT_JSON);

struct rename_args {
	const char *old_name, *new_name;
};

static const struct gyre_param rename_params[] = {
	GYRE_PARAM(struct rename_args, old_name, "old_name", "The store's name", .required = true),
	GYRE_PARAM(struct rename_args, new_name, "new_name", "Its new one", .required = true,
		   .max = LVOL_NAME_MAX),
	{ 0 },
};

static int rpc_rename(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct rename_args *args = arg;
	struct lvs *lvs = lvs_find(NULL, args->old_name, err);
	int rc;

	if (!lvs || lvs_lock(lvs, err))
		return -ENOENT;
	rc = lvs_rename(lvs, args->new_name, err);
	gyre_object_unlock(lvs->object);
	return fail_as(call, GYRE_RPC_INVALID_PARAMS, rc);
}

GYRE_METHOD(bdev_lvol_rename_lvstore, rpc_rename, rename_params,
	    "Renames a store, and with it the aliases of its volumes");

static void list_store(struct gyre_json_writer *writer, const struct lvs *lvs)
{
	const struct gyre_blob_store_info info = lvs_info(lvs);

	gyre_json_begin_object(writer, NULL);
	gyre_json_uuid(writer, "uuid", &info.uuid);
	gyre_json_string(writer, "name", info.name);
	gyre_json_string(writer, "base_bdev", lvs_base_name(lvs));
	gyre_json_uint(writer, "total_data_clusters", info.data_clusters);
	gyre_json_uint(writer, "free_clusters", info.free_clusters);
	gyre_json_uint(writer, "block_size", info.block_size);
	gyre_json_uint(writer, "cluster_size", info.cluster_size);
	gyre_json_uint(writer, "max_growable_size", info.max_bytes);
	gyre_json_end(writer);
}

static void list_volumes(struct gyre_json_writer *writer, const struct lvs *lvs)
{
	const struct gyre_blob_store_info store = lvs_info(lvs);
	char alias[ALIAS_SIZE];

	for (struct gyre_blob *blob = NULL; (blob = gyre_blob_next(lvs->blobs, blob));) {
		const struct gyre_blob_info info = volume_info(blob);

		gyre_json_begin_object(writer, NULL);
		gyre_json_string(writer, "alias",
				 volume_alias(store.name, volume_name(blob), alias));
		gyre_json_uuid(writer, "uuid", &info.uuid);
		gyre_json_string(writer, "name", volume_name(blob));
		gyre_json_bool(writer, "is_thin_provisioned", info.thin);
		gyre_json_bool(writer, "is_snapshot", info.snapshot);
		gyre_json_bool(writer, "is_clone", info.parent);
		gyre_json_bool(writer, "is_esnap_clone", false);
		gyre_json_bool(writer, "is_degraded", !info.bdev);
		gyre_json_uint(writer, "num_allocated_clusters", info.owned_clusters);
		gyre_json_begin_object(writer, "lvs");
		gyre_json_string(writer, "name", store.name);
		gyre_json_uuid(writer, "uuid", &store.uuid);
		gyre_json_end(writer);
		gyre_json_end(writer);
	}
}

/* Lists the store that args names, or every one. */
static int list(struct gyre_call *call, const struct store_args *args,
		void (*write)(struct gyre_json_writer *writer, const struct lvs *lvs),
		struct gyre_error *err)
{
	struct gyre_json_writer *writer = gyre_call_result(call);
	const struct lvs *only = NULL;

	if ((args->lvs_name || gyre_call_has(call, &args->uuid)) &&
	    !(only = lvs_find(&args->uuid, args->lvs_name, err)))
		return err->code;
	gyre_json_begin_array(writer, NULL);
	for (const struct lvs *lvs = NULL; (lvs = lvs_next(lvs));)
		if (!only || lvs == only)
			write(writer, lvs);
	gyre_json_end(writer);
	return 0;
}

static int rpc_get_stores(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return list(call, args, list_store, err);
}

GYRE_METHOD(bdev_lvol_get_lvstores, rpc_get_stores, store_params,
	    "Lists the stores of logical volumes, or one", .print = GYRE_PRINT_JSON);

static const struct gyre_param get_volumes_params[] = {
	GYRE_PARAM(struct store_args, uuid, "-u --lvs-uuid", "Only this store's, by UUID",
		   .name = "lvs_uuid"),
	GYRE_PARAM(struct store_args, lvs_name, "-l", "Or by name"),
	{ 0 },
};

static int rpc_get_volumes(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return list(call, args, list_volumes, err);
}

GYRE_METHOD(bdev_lvol_get_lvols, rpc_get_volumes, get_volumes_params, "Lists the logical volumes",
	    .print = GYRE_PRINT_JSON);
