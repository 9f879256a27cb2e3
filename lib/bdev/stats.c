/* Gathers the counts that each core keeps for a bdev, and switches timing on and off. */
#include "bdev/core.h"

#include <string.h>

struct collection {
	struct gyre_bdev *bdev;
	enum stats_reset reset;
	struct gyre_bdev_stats *sum;
};

bool track_latency;

/* The lesser of two minima, where 0 is none. */
static uint64_t least(uint64_t a, uint64_t b)
{
	return a && b ? GYRE_MIN(a, b) : a | b;
}

void stats_add_latency(struct channel *channel, unsigned int op, uint64_t ns)
{
	struct op_latency *latency = &channel->latency[op];

	if (channel->latencies)
		latencies_tally(channel->latencies, op, ns);
	spread_tally(channel, op, ns);
	latency->ops++;
	latency->total += ns;
	latency->min = least(latency->min, ns);
	latency->max = GYRE_MAX(latency->max, ns);
}

static int collect_core(void *arg)
{
	const struct collection *collection = arg;
	struct channel *channel = channel_here(collection->bdev);
	enum stats_reset reset = collection->reset;

	collection->sum->errors += channel->errors;
	if (reset == STATS_RESET_ALL || reset == STATS_RESET_ERROR)
		channel->errors = 0;

	for (unsigned int op = 0; op < BDEV_OP_COUNT; op++) {
		struct gyre_bdev_op_stats *sum = &collection->sum->op[op];
		struct op_latency *latency = &channel->latency[op];

		sum->ops += channel->op[op].ops;
		sum->bytes += channel->op[op].blocks * channel->block_size;
		sum->timed_ops += latency->ops;
		sum->total_latency += latency->total;
		sum->min_latency = least(sum->min_latency, latency->min);
		sum->max_latency = GYRE_MAX(sum->max_latency, latency->max);

		if (reset == STATS_RESET_ALL) {
			channel->op[op].ops = channel->op[op].blocks = 0;
			*latency = (struct op_latency){ 0 };
		} else if (reset == STATS_RESET_MAXMIN) {
			latency->min = latency->max = 0;
		}
	}
	return 0;
}

void stats_collect(struct gyre_bdev *bdev, int core, enum stats_reset reset,
		   struct gyre_bdev_stats *stats)
{
	struct collection collection = { bdev, reset, stats };

	*stats = (struct gyre_bdev_stats){ .size = sizeof(*stats) };
	gyre_object_get(bdev->object);
	if (core == GYRE_BDEV_ALL_CORES)
		gyre_run_on_all(collect_core, &collection);
	else
		gyre_run_on(core, collect_core, &collection);
	gyre_object_put(bdev->object);
}

void gyre_bdev_get_stats(struct gyre_bdev *bdev, int core, struct gyre_bdev_stats *stats)
{
	GYRE_CONTROL_SCOPE;
	struct gyre_bdev_stats all;

	stats_collect(bdev, core, STATS_RESET_NONE, &all);
	sized_copy(stats, &all);
}

static int set_core_timing(void *arg)
{
	struct gyre_bdev *bdev = arg;
	struct channel *channel = channel_here(bdev);

	channel->timing = bdev->timing;
	channel_choose_path(channel);
	return 0;
}

void timing_set(struct gyre_bdev *bdev, enum timing_reason reason, bool enabled)
{
	if (enabled == !!(bdev->timing & reason))
		return;
	gyre_object_get(bdev->object);
	if (enabled)
		shortcuts_suspend(bdev, 1);
	bdev->timing ^= reason;
	gyre_run_on_all(set_core_timing, bdev);
	if (!enabled)
		shortcuts_suspend(bdev, -1);
	gyre_object_put(bdev->object);
}

void timing_follow_option(void)
{
	/* Each change waits, and so the search starts afresh. */
	for (struct gyre_bdev *bdev = NULL; (bdev = gyre_bdev_next(bdev));) {
		if (track_latency != !!(bdev->timing & TIMING_FOR_IOSTAT)) {
			timing_set(bdev, TIMING_FOR_IOSTAT, track_latency);
			bdev = NULL;
		}
	}
}

void gyre_bdev_set_timing(struct gyre_bdev *bdev, bool enabled)
{
	GYRE_CONTROL_SCOPE;

	timing_set(bdev, TIMING_FOR_PROGRAM, enabled);
}
