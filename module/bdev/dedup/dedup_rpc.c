/* The dedup layer's methods. */
#include "layer.h"

#include <string.h>

const struct gyre_param dedup_params[] = {
	GYRE_PARAM(struct dedup_args, layer.base_bdev_name, "-b",
		   "The bdev that holds the store, which need not exist yet",
		   .name = "base_bdev_name", .required = true),
	GYRE_PARAM(struct dedup_args, layer.name, "-p", "The new bdev's name", .name = "name",
		   .required = true, .max = MAX_NAME),
	GYRE_PARAM(struct dedup_args, size_in_mib, "-s",
		   "Its size, which may exceed the base's; by default the store's, or the base's",
		   .min = 1, .max = MAX_SIZE_MIB),
	GYRE_PARAM(struct dedup_args, layer.uuid, "-u", "Its UUID, in place of a random one",
		   .name = "uuid"),
	GYRE_PARAM(struct dedup_args, force, "-f ?", "Format the base, whatever it holds"),
	GYRE_PARAM(struct dedup_args, must_exist, "?",
		   "Only load the store; never format the base"),
	{ 0 },
};

/* A config file makes the base first, and so examine has brought the store up before the call. */
static bool adopt_examined(const struct dedup_args *args)
{
	struct gyre_layer *layer = gyre_layer_find(&dedup_type, args->layer.name, NULL);
	struct dedup_args *found = layer ? layer->args : NULL;
	const struct gyre_uuid *uuid = &args->layer.uuid;

	if (!found || !found->examined || !layer->bdev || args->force ||
	    gyre_bdev_find(args->layer.base_bdev_name, NULL) != gyre_bdev_of(layer->base) ||
	    (args->size_in_mib && args->size_in_mib != found->size_in_mib) ||
	    (!gyre_is_zero(uuid, sizeof(*uuid)) &&
	     memcmp(uuid, &gyre_bdev_get_info(layer->bdev)->uuid, sizeof(*uuid)) != 0))
		return false;
	found->examined = false;
	return true;
}

static int rpc_create(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct dedup_args *args = arg;
	int rc = gyre_layer_check_force(&args->layer, args->force, err);

	if (!rc && !adopt_examined(args))
		rc = gyre_layer_create(&dedup_type, args, err);
	if (!rc)
		gyre_json_string(gyre_call_result(call), NULL, args->layer.name);
	return rc;
}

GYRE_METHOD(bdev_dedup_create, rpc_create, dedup_params,
	    "Creates a bdev that stores each distinct block once, or loads the one on the base",
	    .print = GYRE_PRINT_TEXT);

GYRE_LAYER_DELETE_METHOD(bdev_dedup_delete, dedup_type,
			 "Flushes and deletes a dedup bdev, and leaves its store on the base");

struct report {
	const struct dedup *dedup;
	struct dedup_counts counts;
	uint32_t mapped, used;
};

static int take_report(void *arg)
{
	struct report *report = arg;

	report->counts = report->dedup->counts;
	report->mapped = report->dedup->store.mapped;
	report->used = report->dedup->store.slots.used;
	return 0;
}

static void write_report(const struct report *report, const char *name,
			 struct gyre_json_writer *writer)
{
	const struct store *store = &report->dedup->store;
	uint32_t capacity = dedup_capacity(report->dedup);

	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "name", name);
	gyre_json_uint(writer, "block_size", DEDUP_BLOCK);
	gyre_json_uint(writer, "num_blocks", store->blocks);
	gyre_json_uint(writer, "mapped_blocks", report->mapped);
	gyre_json_uint(writer, "used_blocks", report->used);
	gyre_json_uint(writer, "free_blocks", capacity - GYRE_MIN(report->used, capacity));
	gyre_json_uint(writer, "metadata_blocks", slot_lba(store, 1) / store->scale);
	gyre_json_uint(writer, "stored_writes", report->counts.stored_blocks);
	gyre_json_uint(writer, "shared_writes", report->counts.shared_blocks);
	gyre_json_uint(writer, "zero_writes", report->counts.zero_blocks);
	gyre_json_uint(writer, "refused_writes", report->counts.refusals);
	gyre_json_uint(writer, "collisions", report->counts.collisions);
	gyre_json_uint(writer, "commits", report->counts.commits);
	gyre_json_end(writer);
}

static int rpc_get_stats(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_bdev *bdev = gyre_bdev_find_of(dedup_type.driver, *(const char **)args, err);
	struct gyre_bdev_handle *handle;
	struct report report;

	if (!bdev || gyre_bdev_open(*(const char **)args, NULL, &handle, err))
		return -ENODEV;
	report.dedup = gyre_bdev_device(bdev);
	gyre_run_on(report.dedup->home, take_report, &report);
	write_report(&report, gyre_bdev_get_info(bdev)->name, gyre_call_result(call));
	return gyre_bdev_close(handle, err);
}

GYRE_METHOD(bdev_dedup_get_stats, rpc_get_stats, gyre_bdev_name_params,
	    "Tells how much space a dedup bdev uses and saves", .print = GYRE_PRINT_JSON);
