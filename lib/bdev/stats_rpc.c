/* The methods that report and reset bdevs' statistics. */
#include "bdev/core.h"

#include <gyre/rpc.h>
#include <stdio.h>
#include <stdlib.h>

struct iostat_args {
	struct gyre_strings names;
	const char *name;
	bool per_channel;
	uint32_t reset_mode;
};

#define RESET_MODES GYRE_CHOICES("all", "maxmin", "error", "none")

static const struct gyre_param iostat_params[] = {
	GYRE_PARAM(struct iostat_args, names, "", "Only these bdevs"),
	GYRE_PARAM(struct iostat_args, name, "-b", "Only this bdev; the older form of names"),
	GYRE_PARAM(struct iostat_args, per_channel, "-c", "Report each core of one bdev apart"),
	GYRE_PARAM(struct iostat_args, reset_mode, "", "Which figures to clear once they are read",
		   .choices = RESET_MODES, .def = STATS_RESET_NONE),
	{ 0 },
};

static void write_op(struct gyre_json_writer *writer, const char *name, const char *bytes_key,
		     const struct gyre_bdev_op_stats *stats)
{
	const struct {
		const char *prefix, *suffix;
		uint64_t value;
	} fields[] = {
		{ "num_", "_ops", stats->ops },
		{ "", "_latency_ticks", stats->total_latency },
		{ "max_", "_latency_ticks", stats->max_latency },
		{ "min_", "_latency_ticks", stats->min_latency },
	};
	char key[32];

	gyre_json_uint(writer, bytes_key, stats->bytes);
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(fields); i++) {
		snprintf(key, sizeof(key), "%s%s%s", fields[i].prefix, name, fields[i].suffix);
		gyre_json_uint(writer, key, fields[i].value);
	}
}

void gyre_bdev_write_stats(struct gyre_json_writer *writer, const struct gyre_bdev_stats *stats)
{
	static const struct gyre_bdev_op_stats none;

	write_op(writer, "read", "bytes_read", &stats->op[GYRE_BDEV_READ]);
	write_op(writer, "write", "bytes_written", &stats->op[GYRE_BDEV_WRITE]);
	write_op(writer, "unmap", "bytes_unmapped", &stats->op[GYRE_BDEV_UNMAP]);
	write_op(writer, "copy", "bytes_copied", &none);
}

static void write_stats(struct gyre_json_writer *writer, struct gyre_bdev *bdev, int core,
			enum stats_reset reset)
{
	struct gyre_bdev_stats stats;

	stats_collect(bdev, core, reset, &stats);
	gyre_json_begin_object(writer, NULL);
	if (core == GYRE_BDEV_ALL_CORES)
		gyre_json_string(writer, "name", bdev->info.name);
	else
		gyre_json_uint(writer, "thread_id", core + 1);
	gyre_bdev_write_stats(writer, &stats);
	gyre_json_begin_object(writer, "io_error");
	if (stats.errors)
		gyre_json_uint(writer, "failed", stats.errors);
	gyre_json_end(writer);
	gyre_json_end(writer);
}

static void write_report(struct gyre_json_writer *writer, const struct iostat_args *args,
			 struct gyre_bdev **bdevs, size_t count)
{
	gyre_json_begin_object(writer, NULL);
	gyre_json_uint(writer, "tick_rate", GYRE_NS_PER_SEC);
	gyre_json_uint(writer, "ticks", gyre_clock());
	if (args->per_channel) {
		gyre_json_string(writer, "name", bdevs[0]->info.name);
		gyre_json_begin_array(writer, "channels");
		for (unsigned int core = 0; core < bdevs[0]->cores; core++)
			write_stats(writer, bdevs[0], core, args->reset_mode);
	} else {
		gyre_json_begin_array(writer, "bdevs");
		for (size_t i = 0; i < count; i++)
			write_stats(writer, bdevs[i], GYRE_BDEV_ALL_CORES, args->reset_mode);
	}
	gyre_json_end(writer);
	gyre_json_end(writer);
}

static size_t count_bdevs(void)
{
	size_t count = 0;

	for (struct gyre_bdev *bdev = gyre_bdev_next(NULL); bdev; bdev = gyre_bdev_next(bdev))
		count++;
	return count;
}

/* Collects from the bdevs that args names, or from all. writer is NULL only to reset them. */
static int collect(struct iostat_args *args, struct gyre_json_writer *writer,
		   struct gyre_error *err)
{
	struct gyre_strings names =
		args->name ? (struct gyre_strings){ 1, &args->name } : args->names;
	size_t count = names.count ? names.count : count_bdevs(), found;
	struct gyre_bdev **bdevs, *bdev = NULL;
	struct gyre_bdev_stats unwanted;

	if (args->name && args->names.count)
		return gyre_fail(err, -EINVAL, "give name or names, not both");
	if (args->per_channel && names.count != 1)
		return gyre_fail(err, -EINVAL,
				 "per_channel needs exactly one bdev in names, not %zu",
				 names.count);
	bdevs = calloc(count + 1, sizeof(*bdevs));
	if (!bdevs)
		return gyre_fail_nomem(err);

	/* Collecting waits for the cores, so first hold them all. */
	for (found = 0; found < count; found++) {
		bdev = names.count ? gyre_bdev_find(names.items[found], err) : gyre_bdev_next(bdev);
		if (!bdev)
			break;
		gyre_object_get(bdev->object);
		bdevs[found] = bdev;
	}
	if (found == count && writer)
		write_report(writer, args, bdevs, count);
	for (size_t i = 0; found == count && !writer && i < count; i++)
		stats_collect(bdevs[i], GYRE_BDEV_ALL_CORES, args->reset_mode, &unwanted);

	for (size_t i = 0; i < found; i++)
		gyre_object_put(bdevs[i]->object);
	free(bdevs);
	return found == count ? 0 : -ENODEV;
}

static int rpc_get_iostat(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return collect(args, gyre_call_result(call), err);
}

GYRE_METHOD(bdev_get_iostat, rpc_get_iostat, iostat_params, "Reports bdevs' I/O statistics",
	    .print = GYRE_PRINT_JSON);

static const struct gyre_param reset_params[] = {
	GYRE_PARAM(struct iostat_args, name, "-b", "Only this bdev"),
	GYRE_PARAM(struct iostat_args, reset_mode, "-m", "Which figures to clear", .name = "mode",
		   .choices = RESET_MODES, .def = STATS_RESET_ALL),
	{ 0 },
};

static int rpc_reset_iostat(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return collect(args, NULL, err);
}

GYRE_METHOD(bdev_reset_iostat, rpc_reset_iostat, reset_params, "Clears bdevs' I/O statistics");
