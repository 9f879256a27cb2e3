/* A bdev's latency histogram, and its methods. */
#include "bdev/core.h"
#include "serve/latencies.h"

#include <stdlib.h>

/* Above this the reply would be several MiB. */
#define MAX_GRANULARITY 12
#define EVERY_OP	BDEV_OP_COUNT

struct enable_args {
	const char *name;
	bool enable;
	uint32_t opc;
	uint8_t granularity;
	uint64_t min_nsec, max_nsec;
};

struct latencies {
	struct enable_args args;
	struct core_latencies *cores;
};

void latencies_tally(struct latencies *latencies, unsigned int op, uint64_t ns)
{
	if (latencies->args.opc == EVERY_OP || latencies->args.opc == op)
		core_latencies_tally(latencies->cores, ns);
}

void latencies_free(struct latencies *latencies)
{
	if (latencies)
		core_latencies_free(latencies->cores);
	free(latencies);
}

void latencies_save(const struct latencies *latencies, struct gyre_json_writer *writer)
{
	if (latencies)
		gyre_rpc_save_call(writer, "bdev_enable_histogram", &latencies->args);
}

static struct latencies *latencies_create(struct gyre_bdev *bdev, const struct enable_args *args)
{
	struct latencies *made = malloc(sizeof(*made));

	if (!made)
		return NULL;
	made->args = *args;
	made->args.name = bdev->info.name;
	made->cores = core_latencies_create(args->granularity);
	if (made->cores)
		return made;
	latencies_free(made);
	return NULL;
}

static int publish_on_core(void *arg)
{
	struct gyre_bdev *bdev = arg;

	channel_here(bdev)->latencies = bdev->latencies;
	return 0;
}

static const struct gyre_param enable_params[] = {
	GYRE_PARAM(struct enable_args, name, "name", "The bdev", .required = true),
	GYRE_PARAM(struct enable_args, enable, "? --histogram -e --enable !-d !--disable",
		   "Start afresh, or stop", .required = true),
	GYRE_PARAM(struct enable_args, opc, "-o", "Count only this operation", .def = EVERY_OP,
		   .choices = GYRE_CHOICES("read", "write", "compare", "unmap", "write_zeroes",
					   "flush", "reset", "all")),
	GYRE_PARAM(struct enable_args, granularity, "", "Each power of two has 2^this buckets",
		   .def = HISTOGRAM_GRANULARITY, .min = 1, .max = MAX_GRANULARITY),
	GYRE_PARAM(struct enable_args, min_nsec, "", "Shorter latencies share the first bucket"),
	GYRE_PARAM(struct enable_args, max_nsec, "",
		   "Longer latencies share the last bucket; 0 for no limit"),
	{ 0 },
};

static int rpc_enable(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct enable_args *args = arg;
	struct latencies *old, *made = NULL;
	struct gyre_bdev *bdev;

	if (args->max_nsec && args->min_nsec >= args->max_nsec)
		return gyre_fail(err, -EINVAL, "min_nsec must be less than max_nsec");
	bdev = bdev_lock(args->name, err);
	if (!bdev)
		return -ENODEV;
	if (args->enable && !(made = latencies_create(bdev, args))) {
		gyre_object_unlock(bdev->object);
		return gyre_fail_nomem(err);
	}
	old = bdev->latencies;
	bdev->latencies = made;
	gyre_run_on_all(publish_on_core, bdev);
	timing_set(bdev, TIMING_FOR_HISTOGRAM, args->enable);
	latencies_free(old);
	gyre_object_unlock(bdev->object);
	return 0;
}

GYRE_METHOD(bdev_enable_histogram, rpc_enable, enable_params,
	    "Starts or stops keeping a histogram of a bdev's latencies",
	    .old_name = "enable_bdev_histogram");

static int rpc_get(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	struct gyre_bdev *bdev = bdev_lock(((struct name_args *)arg)->name, err);
	int rc;

	if (!bdev)
		return -ENODEV;
	if (bdev->latencies) {
		rc = core_latencies_write(bdev->latencies->cores, bdev->latencies->args.min_nsec,
					  bdev->latencies->args.max_nsec, gyre_call_result(call),
					  err);
	} else {
		gyre_call_set_code(call, GYRE_RPC_INTERNAL_ERROR);
		rc = gyre_fail(err, -EINVAL,
			       "bdev \"%s\" keeps no histogram; run bdev_enable_histogram",
			       bdev->info.name);
	}
	gyre_object_unlock(bdev->object);
	return rc;
}

GYRE_METHOD(bdev_get_histogram, rpc_get, gyre_bdev_name_params,
	    "Gives a bdev's latency histogram: 64-bit little-endian counts, in base64",
	    .old_name = "get_bdev_histogram", .print = GYRE_PRINT_JSON);
