/*
 * Waiting for a handle's requests. Lanes count requests but do not list them, so to tell the
 * earlier ones from the later, a drain has the later ones counted elsewhere: on a relief lane.
 */
#include "bdev/core.h"
#include "env/cpu.h"

#include <stdlib.h>

struct drain {
	struct gyre_bdev_handle *handle;
	struct gyre_bdev_lane *reliefs[MAX_CPUS];
};

/* Out of line, so that what is left of lane_put goes inline. */
__attribute__((noinline)) void lane_emptied(struct gyre_bdev_lane *lane)
{
	struct gyre_bdev_lane *relieved = lane->relieved;

	if (relieved) {
		free(lane);
		lane = relieved;
		if (--lane->refs)
			return;
	}
	lane->drained = true; /* a closer may free the lane from here on */
	gyre_control_notify();
}

int lanes_await(const struct gyre_bdev_handle *handle, struct gyre_error *err)
{
	uint64_t deadline = gyre_clock() + GYRE_DRAIN_TIMEOUT;

	for (unsigned int core = 0; core < handle->bdev->cores; core++)
		while (!handle->lanes[core].drained)
			if (!gyre_control_wait(deadline) && !handle->lanes[core].drained)
				return gyre_fail(
					err, -ETIMEDOUT,
					"bdev \"%s\" still has I/O in flight after %llu s; try again later",
					handle->bdev->info.name,
					GYRE_DRAIN_TIMEOUT / GYRE_NS_PER_SEC);
	return 0;
}

static int relieve(void *arg)
{
	const struct drain *drain = arg;
	struct gyre_bdev_lane *lane = &drain->handle->lanes[gyre_core_current()];

	lane->relief = drain->reliefs[gyre_core_current()];
	*lane->relief = (struct gyre_bdev_lane){
		.channel = lane->channel,
		.refs = 1,
		.ops = lane->ops,
		.relieved = lane,
	};
	lane->ops = 0;
	lane_put(lane);
	return 0;
}

static int restore(void *handle)
{
	struct gyre_bdev_lane *lane =
		&((struct gyre_bdev_handle *)handle)->lanes[gyre_core_current()];
	struct gyre_bdev_lane *relief = lane->relief;

	lane->relief = NULL;
	lane->ops = relief->ops;
	lane->refs += 2; /* its own, and the relief's */
	lane->drained = false;
	lane_put(relief);
	return 0;
}

static int has_requests(void *handle)
{
	return ((struct gyre_bdev_handle *)handle)->lanes[gyre_core_current()].refs > 1;
}

/* With no memory for reliefs: a lane that is idle for a moment has no earlier request either. */
static int await_lulls(struct gyre_bdev_handle *handle, struct gyre_error *err)
{
	uint64_t deadline = gyre_clock() + GYRE_DRAIN_TIMEOUT;

	for (unsigned int core = 0; core < handle->bdev->cores; core++) {
		while (gyre_run_on(core, has_requests, handle)) {
			if (gyre_clock() >= deadline)
				return gyre_fail_nomem(err);
			gyre_control_wait(gyre_clock() + GYRE_NS_PER_MS);
		}
	}
	return 0;
}

int gyre_bdev_drain(struct gyre_bdev_handle *handle, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	struct drain drain = { .handle = handle };
	int rc;

	for (unsigned int core = 0; core < handle->bdev->cores; core++) {
		drain.reliefs[core] = alloc_lines(sizeof(*drain.reliefs[core]));
		if (drain.reliefs[core])
			continue;
		while (core--)
			free(drain.reliefs[core]);
		return await_lulls(handle, err);
	}
	gyre_run_on_all(relieve, &drain);
	rc = lanes_await(handle, err);
	gyre_run_on_all(restore, handle);
	return rc;
}
