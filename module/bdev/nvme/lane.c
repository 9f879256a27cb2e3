/* A group's lane on each core, and how news of its paths reaches the requests there. */
#include "queue.h"

#include <stdlib.h>

static void dispatch_all(struct gyre_work_queue *queue)
{
	struct gyre_work_queue parked = *queue;

	queue->head = NULL;
	while (parked.head)
		nvme_dispatch(gyre_bdev_unpark(&parked));
}

static void choose_all(struct nvme_lane *lane)
{
	gyre_list_for_each(struct nvme_route, route, &lane->routes, link)
		nvme_route_choose(route);
}

void nvme_lane_refresh(struct nvme_lane *lane)
{
	gyre_timer_set(lane->timer, GYRE_NEVER);
	choose_all(lane);
	for (unsigned int slot = 0; slot < NVME_SLOTS; slot++)
		if (lane->queues[slot])
			dispatch_all(&lane->queues[slot]->parked);
	gyre_list_for_each(struct nvme_route, route, &lane->routes, link)
		dispatch_all(&route->parked);
}

void nvme_lane_refresh_by(struct nvme_lane *lane, uint64_t deadline)
{
	if (deadline < gyre_timer_deadline(lane->timer))
		gyre_timer_set(lane->timer, deadline);
}

void nvme_lane_reroute(struct nvme_lane *lane)
{
	choose_all(lane);
	nvme_lane_refresh_by(lane, gyre_now());
}

static void refresh_due(void *lane)
{
	nvme_lane_refresh(lane);
}

static int refresh_on_core(void *group)
{
	nvme_lane_refresh(lane_here(group));
	return 0;
}

void nvme_lanes_refresh(struct nvme_group *group)
{
	gyre_run_on_all(refresh_on_core, group);
}

uint32_t nvme_disk_current_slots(const struct nvme_disk *disk, unsigned int core)
{
	return ((struct nvme_route *)gyre_bdev_core_state(disk->bdev, core))->current;
}

static int destroy_on_core(void *group)
{
	struct nvme_lane *lane = lane_here(group);

	if (lane)
		gyre_timer_destroy(lane->timer);
	free(lane);
	return 0;
}

void nvme_lanes_destroy(struct nvme_group *group)
{
	if (group->lanes)
		gyre_run_on_all(destroy_on_core, group);
	free(group->lanes);
	group->lanes = NULL;
}

static int create_on_core(void *arg)
{
	struct nvme_group *group = arg;
	struct nvme_lane *lane = calloc(1, sizeof(*lane));

	if (!lane)
		return -ENOMEM;
	group->lanes[gyre_core_current()] = lane;
	lane->group = group;
	gyre_list_init(&lane->routes);
	lane->timer = gyre_timer_create(refresh_due, lane);
	return lane->timer ? 0 : -ENOMEM;
}

int nvme_lanes_create(struct nvme_group *group, struct gyre_error *err)
{
	group->lanes = calloc(gyre_core_count(), sizeof(*group->lanes));
	if (group->lanes && !gyre_run_on_all(create_on_core, group))
		return 0;
	nvme_lanes_destroy(group);
	return gyre_fail_nomem(err);
}
