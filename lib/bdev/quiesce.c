/*
 * Quiescing. The I/O path counts a channel's requests but does not list them, so each core first
 * holds every new request until that count has drained, and from then on only those in the range.
 */
#include "bdev/core.h"

#include <gyre/bdev_layer.h>
#include <stdlib.h>

struct pause_hold {
	struct hold hold;
	struct gyre_bdev_pause *pause;
};

struct gyre_bdev_pause {
	struct gyre_bdev *bdev;
	uint64_t first, end;
	atomic_uint cores_left;
	struct pause_hold holds[];
};

bool quiesce_holds(const struct channel *channel, const struct gyre_bdev_request *request)
{
	/* A reset passes, since it may be what ends the earlier requests. */
	if (channel->draining)
		return request->op != GYRE_BDEV_RESET;
	if (!op_has_range(request->op))
		return false;
	gyre_list_for_each(struct hold, hold, &channel->holds, link)
		if (request->cursor < hold->end &&
		    request->cursor + request->blocks > hold->first && request != hold->exempt)
			return true;
	return false;
}

static void release_parked(struct channel *channel)
{
	struct gyre_work_queue parked = channel->quiesced;
	struct gyre_bdev_request *request;

	channel->quiesced.head = NULL;
	while ((request = gyre_bdev_unpark(&parked)))
		channel_readmit(channel, request);
}

static void stop_draining(struct channel *channel)
{
	channel->draining = false;
	channel->active++;
}

void quiesce_drained(struct channel *channel)
{
	gyre_list_for_each(struct hold, hold, &channel->holds, link) {
		if (!hold->drained)
			hold->in_force(hold);
		hold->drained = true;
	}
	stop_draining(channel);
	release_parked(channel);
}

void hold_begin(struct channel *channel, struct hold *hold)
{
	gyre_list_append(&channel->holds, &hold->link);
	channel_choose_path(channel);
	if (!channel->draining) {
		channel->draining = true;
		channel_put(channel);
	}
}

void hold_end(struct channel *channel, struct hold *hold)
{
	bool awaited = false;

	gyre_list_remove(&hold->link);
	gyre_list_for_each(struct hold, other, &channel->holds, link)
		awaited |= !other->drained;
	if (channel->draining && !awaited)
		stop_draining(channel);
	channel_choose_path(channel);
	release_parked(channel);
}

static void paused_on_core(struct hold *hold)
{
	if (!--gyre_container_of(hold, struct pause_hold, hold)->pause->cores_left)
		gyre_control_notify();
}

static int begin_on_core(void *arg)
{
	struct gyre_bdev_pause *pause = arg;
	struct pause_hold *here = &pause->holds[gyre_core_current()];

	*here = (struct pause_hold){
		.hold = { .first = pause->first, .end = pause->end, .in_force = paused_on_core },
		.pause = pause,
	};
	hold_begin(channel_here(pause->bdev), &here->hold);
	return 0;
}

static int end_on_core(void *arg)
{
	struct gyre_bdev_pause *pause = arg;

	hold_end(channel_here(pause->bdev), &pause->holds[gyre_core_current()].hold);
	return 0;
}

int gyre_bdev_quiesce(struct gyre_bdev *bdev, uint64_t lba, uint64_t blocks,
		      struct gyre_bdev_pause **result, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	uint64_t deadline = gyre_clock() + GYRE_DRAIN_TIMEOUT;
	struct gyre_bdev_pause *pause =
		calloc(1, sizeof(*pause) + bdev->cores * sizeof(pause->holds[0]));
	int rc;

	if (!pause)
		return gyre_fail_nomem(err);
	pause->bdev = bdev;
	pause->first = lba;
	pause->end = lba + GYRE_MIN(blocks, UINT64_MAX - lba);
	pause->cores_left = bdev->cores;
	gyre_object_get(bdev->object);
	shortcuts_suspend(bdev, 1);
	gyre_run_on_all(begin_on_core, pause);

	while (pause->cores_left && gyre_control_wait(deadline))
		;
	if (!pause->cores_left) {
		*result = pause;
		return 0;
	}
	rc = gyre_fail(err, -ETIMEDOUT,
		       "bdev \"%s\" still has I/O in flight after %llu s; try again later",
		       bdev->info.name, GYRE_DRAIN_TIMEOUT / GYRE_NS_PER_SEC);
	gyre_bdev_resume(pause);
	return rc;
}

void gyre_bdev_resume(struct gyre_bdev_pause *pause)
{
	GYRE_CONTROL_SCOPE;

	gyre_run_on_all(end_on_core, pause);
	shortcuts_suspend(pause->bdev, -1);
	gyre_object_put(pause->bdev->object);
	free(pause);
}
