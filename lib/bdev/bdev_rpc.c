/* The methods that list bdevs and set the block layer's options. */
#include "bdev/core.h"

#include <gyre/rpc.h>
#include <string.h>

const struct gyre_param gyre_bdev_name_params[] = {
	GYRE_PARAM(struct name_args, name, "name", "The bdev's name, alias or UUID",
		   .required = true),
	{ 0 },
};

static void write_io_types(struct gyre_json_writer *writer, const struct gyre_bdev_info *info)
{
	static const char *const always[] = { "read", "flush", "reset", "compare" };
	static const char *const never[] = {
		"nvme_admin",	 "nvme_io",
		"nvme_io_md",	 "zcopy",
		"get_zone_info", "zone_management",
		"zone_append",	 "abort",
		"seek_hole",	 "seek_data",
		"copy",		 "nvme_iov_md",
		"nvme_nssr",	 "write_uncorrectable",
	};

	gyre_json_begin_object(writer, "supported_io_types");
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(always); i++)
		gyre_json_bool(writer, always[i], true);
	gyre_json_bool(writer, "write", !info->read_only);
	gyre_json_bool(writer, "compare_and_write", !info->read_only);
	gyre_json_bool(writer, "write_zeroes", !info->read_only);
	gyre_json_bool(writer, "unmap", !info->read_only && device_limit(info, GYRE_BDEV_UNMAP));
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(never); i++)
		gyre_json_bool(writer, never[i], false);
	gyre_json_end(writer);
}

/* In SPDK's replies, 0 means that the bdev has no such preference. */
static void write_hints(struct gyre_json_writer *writer)
{
	static const char *const preferences[] = {
		"preferred_write_alignment", "preferred_write_granularity", "optimal_write_size",
		"preferred_unmap_alignment", "preferred_unmap_granularity",
	};

	for (size_t i = 0; i < GYRE_ARRAY_SIZE(preferences); i++)
		gyre_json_uint(writer, preferences[i], 0);
	gyre_json_int(writer, "numa_id", GYRE_ANY_NODE);
	/* Every bdev takes data in the host's own memory, and nowhere else. */
	gyre_json_begin_array(writer, "memory_domains");
	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "dma_device_type", "DMA");
	gyre_json_end(writer);
	gyre_json_end(writer);
}

static void write_bdev(struct gyre_json_writer *writer, const struct gyre_bdev *bdev)
{
	const struct gyre_bdev_info *info = &bdev->info;
	bool claimed = gyre_bdev_is_claimed(bdev);

	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "name", info->name);
	gyre_json_begin_array(writer, "aliases");
	if (strcmp(bdev->uuid_text, info->name) != 0)
		gyre_json_string(writer, NULL, bdev->uuid_text);
	if (bdev->alias)
		gyre_json_string(writer, NULL, bdev->alias);
	gyre_json_end(writer);
	gyre_json_string(writer, "product_name", info->product);
	gyre_json_uint(writer, "block_size", info->block_size);
	gyre_json_uint(writer, "physical_block_size", info->physical_block_size);
	gyre_json_uint(writer, "num_blocks", bdev->blocks);
	gyre_json_string(writer, "uuid", bdev->uuid_text);
	format_describe(info, writer);
	write_hints(writer);
	qos_describe(bdev, writer);
	gyre_json_bool(writer, "claimed", claimed);
	if (claimed)
		gyre_json_string(writer, "claim_type", "exclusive_write");
	gyre_json_bool(writer, "zoned", false);
	gyre_json_bool(writer, "volatile_cache", info->volatile_cache);
	gyre_json_bool(writer, "dying", gyre_object_is_dying(bdev->object));
	write_io_types(writer, info);
	gyre_json_begin_object(writer, "driver_specific");
	if (bdev->driver.describe)
		bdev->driver.describe(bdev->device, writer);
	else if (bdev->layer)
		layer_describe(bdev, writer);
	gyre_json_end(writer);
	gyre_json_end(writer);
}

struct get_bdevs_args {
	const char *name;
	uint64_t timeout;
};

static const struct gyre_param get_bdevs_params[] = {
	GYRE_PARAM(struct get_bdevs_args, name, "-b",
		   "Only the bdev with this name, alias or UUID"),
	GYRE_PARAM(struct get_bdevs_args, timeout, "-t --timeout-ms",
		   "How many milliseconds to wait for that bdev to appear", .max = UINT32_MAX),
	{ 0 },
};

static int rpc_get_bdevs(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct get_bdevs_args *args = arg;
	uint64_t deadline = gyre_clock() + args->timeout * GYRE_NS_PER_MS;
	struct gyre_json_writer *writer = gyre_call_result(call);
	struct gyre_bdev *bdev;

	if (!args->name) {
		gyre_json_begin_array(writer, NULL);
		for (bdev = gyre_bdev_next(NULL); bdev; bdev = gyre_bdev_next(bdev))
			write_bdev(writer, bdev);
		gyre_json_end(writer);
		return 0;
	}

	while (args->timeout && !gyre_bdev_find(args->name, NULL) &&
	       !gyre_call_is_abandoned(call) && gyre_control_wait(deadline))
		;
	bdev = gyre_bdev_find(args->name, err);
	if (!bdev)
		return -ENODEV;
	gyre_json_begin_array(writer, NULL);
	write_bdev(writer, bdev);
	gyre_json_end(writer);
	return 0;
}

GYRE_METHOD(bdev_get_bdevs, rpc_get_bdevs, get_bdevs_params, "Describes every bdev, or one",
	    .old_name = "get_bdevs", .print = GYRE_PRINT_JSON);

struct options_args {
	bool bdev_auto_examine, track_latency;
};

static const struct gyre_param options_params[] = {
	GYRE_TUNING(bdev_io_pool_size, "-p", 65535),
	GYRE_TUNING(bdev_io_cache_size, "-c", 256),
	GYRE_PARAM(struct options_args, bdev_auto_examine, "? --auto-examine",
		   "Let layers look for their metadata on each new bdev", .def = true),
	GYRE_PARAM(struct options_args, track_latency, "?",
		   "Time every request on every bdev, for bdev_get_iostat's latencies"),
	GYRE_TUNING(iobuf_small_cache_size, "", 128),
	GYRE_TUNING(iobuf_large_cache_size, "", 16),
	{ 0 },
};

static int rpc_set_options(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct options_args *args = arg;

	auto_examine = args->bdev_auto_examine;
	track_latency = args->track_latency;
	timing_follow_option();
	return 0;
}

GYRE_METHOD(bdev_set_options, rpc_set_options, options_params, "Sets the block layer's options",
	    .options_section = "bdev");
