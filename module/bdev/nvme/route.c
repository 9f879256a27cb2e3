/* Chooses a path for each request, and decides how long one that has none may wait. */
#include "queue.h"

#include <string.h>

/* A target that refuses a request this often, while its log denies it, is not changing state. */
#define MAX_DETOURS 200

static struct nvme_queue never_fast = { .state = QUEUE_HELD };

static void add_choice(struct nvme_route *route, unsigned int slot)
{
	struct nvme_path *_Atomic *paths = route->disk->paths;
	unsigned int at = route->count++;

	for (; at && paths[route->choices[at - 1]]->rank > paths[slot]->rank; at--)
		route->choices[at] = route->choices[at - 1];
	route->choices[at] = slot;
}

static void list_choices(struct nvme_route *route)
{
	unsigned int best = GYRE_NVME_ANA_NON_OPTIMIZED, paths = 0;

	route->count = 0;
	route->patience = 0;
	for (unsigned int slot = 0; slot < NVME_SLOTS; slot++) {
		const struct nvme_queue *queue = route->lane->queues[slot];
		const struct nvme_path *path = queue ? route->disk->paths[slot] : NULL;
		unsigned int state;
		uint64_t patience;

		if (!path || !path->present)
			continue;
		paths++;
		state = path->ana_state;
		if (queue->state == QUEUE_UP && state <= best) {
			if (state < best)
				route->count = 0;
			best = state;
			add_choice(route, slot);
		} else if (queue->state != QUEUE_FAILED) {
			patience = queue->state == QUEUE_UP ? path->patience
							    : queue->controller->patience;
			route->patience = GYRE_MAX(route->patience, patience);
		}
	}
	route->spare_paths = paths ? paths - 1 : 0;
}

static uint64_t find_barrier(struct nvme_disk *disk)
{
	uint64_t barrier = 0;

	for (uint32_t slots = disk->abandoned; slots; slots &= slots - 1) {
		unsigned int slot = __builtin_ctz(slots);
		uint64_t end = disk->group->fences[slot];

		if (end > gyre_now())
			barrier = GYRE_MAX(barrier, end);
		else
			disk->abandoned &= ~(1U << slot);
	}
	return barrier;
}

static void note_writes(struct nvme_disk *disk, unsigned int slot)
{
	if (!(disk->written & 1U << slot))
		disk->written |= 1U << slot;
}

void nvme_route_choose(struct nvme_route *route)
{
	struct nvme_disk *disk = route->disk;
	unsigned int preferences = disk->preferences;
	bool stays = nvme_settings.disable_auto_failback && preferences == route->preferences;
	int last = route->count ? route->choices[route->turn] : -1;
	const uint8_t *kept;
	uint32_t current = 0;
	bool spreads;

	route->policy = disk->policy;
	route->preferences = preferences;
	route->barrier = find_barrier(disk);
	if (route->barrier)
		nvme_lane_refresh_by(route->lane, route->barrier);
	list_choices(route);
	spreads = route->policy.policy == NVME_ACTIVE_ACTIVE && route->count > 1;
	kept = stays || spreads ? memchr(route->choices, last, route->count) : NULL;
	route->turn = kept ? kept - route->choices : 0;
	for (unsigned int i = 0; i < route->count; i++)
		if (spreads || i == route->turn)
			current |= 1U << route->choices[i];
	route->current = current;

	route->direct = &never_fast;
	if (!route->count || spreads || route->barrier || disk->gone || disk->ns.metadata_size ||
	    disk->group->counts)
		return;
	route->direct = route->lane->queues[route->choices[route->turn]];
	route->ns = &disk->paths[route->choices[route->turn]]->ns;
	note_writes(disk, route->choices[route->turn]); /* the short way does not tell */
}

static unsigned int after(const struct nvme_route *route, unsigned int turn)
{
	return turn + 1 < route->count ? turn + 1 : 0;
}

/* Equals take turns. */
static unsigned int least_busy(const struct nvme_route *route)
{
	struct nvme_queue *const *queues = route->lane->queues;
	unsigned int first = after(route, route->turn), best = first;

	for (unsigned int i = after(route, first); i != first; i = after(route, i))
		if (queues[route->choices[i]]->counted < queues[route->choices[best]]->counted)
			best = i;
	return best;
}

static unsigned int pick_slot(struct nvme_route *route, const struct attempt *attempt)
{
	bool spreads = route->policy.policy == NVME_ACTIVE_ACTIVE;

	if (spreads && route->policy.selector == NVME_QUEUE_DEPTH) {
		route->turn = least_busy(route);
	} else if (spreads && route->run++ >= route->policy.min_io) {
		route->turn = after(route, route->turn);
		route->run = 1;
	}
	if (attempt->failures && route->choices[route->turn] == attempt->slot)
		return route->choices[after(route, route->turn)];
	return route->choices[route->turn];
}

/* Paths often die together, and finding that out must not use the retries up. */
static bool is_worn_out(const struct nvme_route *route, const struct attempt *attempt)
{
	int64_t retries = nvme_settings.bdev_retry_count;

	if (attempt->detours > MAX_DETOURS)
		return true;
	return retries >= 0 && attempt->failures > retries + (retries ? route->spare_paths : 0);
}

/* A Flush covers only what its own controller has completed. */
int nvme_slot_to_flush(const struct attempt *attempt)
{
	const struct nvme_route *route = attempt->route;

	for (uint32_t slots = route->disk->written & ~attempt->flushed; slots; slots &= slots - 1) {
		int slot = __builtin_ctz(slots);
		const struct nvme_queue *queue = route->lane->queues[slot];
		const struct nvme_path *path = route->disk->paths[slot];

		if (queue && queue->state == QUEUE_UP && path->present &&
		    nvme_ana_is_accessible(path->ana_state))
			return slot;
	}
	return -1;
}

static void send_on_a_path(struct nvme_route *route, struct gyre_bdev_request *io)
{
	int owed = io->op == GYRE_BDEV_FLUSH ? nvme_slot_to_flush(attempt_of(io)) : -1;
	unsigned int slot = owed < 0 ? pick_slot(route, attempt_of(io)) : (unsigned int)owed;
	struct nvme_queue *queue = route->lane->queues[slot];

	if (changes_blocks(io))
		note_writes(route->disk, slot);
	if (queue->free)
		nvme_queue_start(queue, route->disk->paths[slot], io);
	else
		gyre_bdev_park(&queue->parked, io);
}

/* Its caller may write those blocks again, so all the disk's writes wait in its place. */
static void abandon(struct nvme_route *route, const struct attempt *attempt)
{
	route->disk->abandoned |= 1U << attempt->slot;
	nvme_route_choose(route);
}

static void wait_or_fail(struct nvme_route *route, struct gyre_bdev_request *io, uint64_t patience)
{
	const struct attempt *attempt = attempt_of(io);
	const struct nvme_disk *disk = route->disk;

	if (gyre_now() < patience && !disk->cancelled && !disk->group->closing) {
		gyre_bdev_park(&route->parked, io);
		nvme_lane_refresh_by(route->lane, patience);
		return;
	}
	if (attempt->lost)
		abandon(route, attempt);
	/* One that was never sent is refused, as it would be once the disk had gone. */
	if (disk->cancelled && patience && !attempt->failures)
		gyre_bdev_complete(io, GYRE_STATUS_INVALID_NAMESPACE | GYRE_STATUS_DNR);
	else
		gyre_bdev_complete(io, GYRE_STATUS_HOST_PATH_ERROR);
}

/* Even a write that has no retry left waits for its fence. */
void nvme_dispatch(struct gyre_bdev_request *io)
{
	struct attempt *attempt = attempt_of(io);
	struct nvme_route *route = attempt->route;
	const struct nvme_disk *disk = route->disk;
	uint64_t fence = attempt->lost ? disk->group->fences[attempt->slot] : 0;

	attempt->lost = fence > gyre_now();
	if (changes_blocks(io))
		fence = GYRE_MAX(fence, route->barrier);

	if (disk->gone)
		gyre_bdev_complete(io, GYRE_STATUS_INVALID_NAMESPACE | GYRE_STATUS_DNR);
	else if (!route->count || fence > gyre_now())
		wait_or_fail(route, io, route->count ? fence : route->patience);
	else if (io->op == GYRE_BDEV_RESET)
		gyre_bdev_complete(io, GYRE_STATUS_SUCCESS);
	else if (io->op == GYRE_BDEV_FLUSH && disk->cache_lost)
		gyre_bdev_complete(io, GYRE_STATUS_WRITE_FAULT | GYRE_STATUS_DNR);
	else if (is_worn_out(route, attempt))
		gyre_bdev_complete(io, attempt->status);
	else
		send_on_a_path(route, io);
}

int nvme_route_init(void *device, void *core, struct gyre_error *err)
{
	struct nvme_route *route = core;

	route->disk = device;
	route->lane = lane_here(route->disk->group);
	route->write_op = GYRE_NVME_OP_WRITE |
			  (route->disk->group->write_through ? GYRE_NVME_REQUEST_FUA << 8 : 0);
	gyre_list_append(&route->lane->routes, &route->link);
	nvme_route_choose(route);
	return 0;
}

void nvme_route_exit(void *device, void *core)
{
	gyre_list_remove(&((struct nvme_route *)core)->link);
}
