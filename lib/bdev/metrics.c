/* Each bdev's counts and latencies, as metrics. */
#include "rpc/metrics.h"
#include "bdev/core.h"

#include <stdlib.h>

struct spread {
	struct {
		uint64_t counts[METRIC_BUCKETS], total_ns;
	} op[BDEV_OP_COUNT];
};

struct sample {
	struct gyre_bdev *bdev;
	uint64_t errors, ops[BDEV_OP_COUNT], bytes[BDEV_OP_COUNT];
	struct spread spread;
};

/* Enough to spare most round trips to the cores, and few enough to hold none of them up. */
struct batch {
	size_t count;
	struct sample samples[64];
};

static const struct metric size = { "gyre_bdev_size_bytes", "Its capacity" };
static const struct metric ops = { "gyre_bdev_ops_total", "Requests submitted" };
static const struct metric bytes = { "gyre_bdev_bytes_total", "Bytes that they covered" };
static const struct metric errors = { "gyre_bdev_errors_total", "Requests that failed" };
static const struct metric latency = { "gyre_bdev_latency_seconds",
				       "From a request's submission to its completion" };

static const char *const op_names[BDEV_OP_COUNT] = {
	[GYRE_BDEV_READ] = "read",
	[GYRE_BDEV_WRITE] = "write",
	[GYRE_BDEV_COMPARE] = "compare",
	[GYRE_BDEV_UNMAP] = "unmap",
	[GYRE_BDEV_WRITE_ZEROES] = "write_zeroes",
	[GYRE_BDEV_FLUSH] = "flush",
	[GYRE_BDEV_RESET] = "reset",
};

void spread_tally(struct channel *channel, unsigned int op, uint64_t ns)
{
	if (!channel->spread && !(channel->spread = alloc_lines(sizeof(*channel->spread))))
		return;
	channel->spread->op[op].counts[metric_bucket(ns)]++;
	channel->spread->op[op].total_ns += ns;
}

static int add_core(void *arg)
{
	struct batch *batch = arg;

	for (struct sample *sum = batch->samples; sum < batch->samples + batch->count; sum++) {
		const struct channel *channel = channel_here(sum->bdev);

		sum->errors += channel->errors;
		for (unsigned int op = 0; op < BDEV_OP_COUNT; op++) {
			sum->ops[op] += channel->op[op].ops;
			sum->bytes[op] += channel->op[op].blocks * channel->block_size;
			if (!channel->spread)
				continue;
			sum->spread.op[op].total_ns += channel->spread->op[op].total_ns;
			for (unsigned int i = 0; i < METRIC_BUCKETS; i++)
				sum->spread.op[op].counts[i] += channel->spread->op[op].counts[i];
		}
	}
	return 0;
}

/* Thousands of idle bdevs would make megabytes of zeroes, so most series begin with their use. */
static void put_sample(struct metrics *out, const struct sample *sample)
{
	const struct gyre_bdev_info *info = &sample->bdev->info;

	metrics_put(out, &size, METRIC_LABELS("bdev", info->name),
		    sample->bdev->blocks * info->block_size);
	metrics_put(out, &errors, METRIC_LABELS("bdev", info->name), sample->errors);
	for (unsigned int op = 0; op < BDEV_OP_COUNT; op++) {
		const char *const *labels = METRIC_LABELS("bdev", info->name, "op", op_names[op]);
		const uint64_t *counts = sample->spread.op[op].counts;

		if (op > GYRE_BDEV_WRITE && !sample->ops[op])
			continue;
		metrics_put(out, &ops, labels, sample->ops[op]);
		if (op_has_range(op))
			metrics_put(out, &bytes, labels, sample->bytes[op]);
		if (!gyre_is_zero(counts, sizeof(sample->spread.op[op].counts)))
			metrics_put_latencies(out, &latency, labels, counts,
					      sample->spread.op[op].total_ns);
	}
}

/* Every bdev, with a reference to each, since the list may change while the cores are asked. */
static struct gyre_bdev **bdevs_hold(size_t *count)
{
	struct gyre_bdev **bdevs, *bdev = NULL;

	for (*count = 0; (bdev = gyre_bdev_next(bdev));)
		++*count;
	bdevs = calloc(*count + 1, sizeof(*bdevs));
	for (size_t i = 0; bdevs && i < *count; i++) {
		bdevs[i] = bdev = gyre_bdev_next(bdev);
		gyre_object_get(bdev->object);
	}
	return bdevs;
}

static void collect(struct metrics *out)
{
	size_t count;
	struct gyre_bdev **bdevs = bdevs_hold(&count);
	struct batch *batch = malloc(sizeof(*batch));

	if (!bdevs || !batch)
		metrics_fail(out);
	for (size_t first = 0; bdevs && batch && first < count; first += batch->count) {
		batch->count = GYRE_MIN(count - first, GYRE_ARRAY_SIZE(batch->samples));
		for (size_t i = 0; i < batch->count; i++)
			batch->samples[i] = (struct sample){ .bdev = bdevs[first + i] };
		gyre_run_on_all(add_core, batch);
		for (size_t i = 0; i < batch->count; i++)
			put_sample(out, &batch->samples[i]);
	}
	for (size_t i = 0; bdevs && i < count; i++)
		gyre_object_put(bdevs[i]->object);
	free(bdevs);
	free(batch);
}
METRICS_SOURCE(collect)
