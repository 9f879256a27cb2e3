/* Makes, holds, connects and releases a controller's queues, each on its own core. */
#include "queue.h"

#include <gyre/log.h>
#include <stdlib.h>

/* How long a command may hold up a deletion or the exit: between one and two of these. */
#define GRACE (2 * GYRE_NS_PER_SEC)

#define FABRIC_DEPTH 128
#define PCIE_DEPTH   256

/* Only dropping the connection takes a command back from a target that has stopped. */
static void check_grace(void *arg)
{
	struct nvme_queue *queue = arg;
	const struct nvme_group *group = queue->lane->group;
	bool stuck = false;

	for (struct command *command = queue->commands; command < queue->commands + queue->depth;
	     command++) {
		if (!command->io)
			continue;
		if (group->closing || path_of(command)->disk->cancelled || queue->parked.head)
			stuck |= command->seen;
		command->seen = true;
	}
	if (stuck)
		nvme_queue_ask_for_reset(queue);
	if (group->closing || group->cancelled_disks)
		gyre_timer_set(queue->grace, gyre_now() + GRACE);
}

static struct nvme_queue *this_queue(void *controller)
{
	return ((struct nvme_controller *)controller)->queues[gyre_core_current()];
}

static int hurry_on_core(void *group)
{
	struct nvme_lane *lane = lane_here(group);

	for (unsigned int slot = 0; slot < NVME_SLOTS; slot++)
		if (lane->queues[slot] &&
		    gyre_timer_deadline(lane->queues[slot]->grace) == GYRE_NEVER)
			check_grace(lane->queues[slot]);
	nvme_lane_refresh(lane);
	return 0;
}

void nvme_queues_hurry(struct nvme_group *group)
{
	gyre_run_on_all(hurry_on_core, group);
}

static int hold_on_core(void *controller)
{
	struct nvme_queue *queue = this_queue(controller);

	queue_set_state(queue, QUEUE_HELD);
	nvme_lane_refresh(queue->lane);
	if (!queue->poller)
		return 0;
	gyre_nvme_qpair_disconnect(queue->qpair);
	gyre_nvme_qpair_poll(queue->qpair, gyre_now());
	gyre_poller_destroy(queue->poller);
	queue->poller = NULL;
	return 0;
}

void nvme_queues_hold(struct nvme_controller *controller)
{
	gyre_run_on_all(hold_on_core, controller);
	for (unsigned int core = 0; core < gyre_core_count(); core++) {
		struct gyre_nvme_qpair *qpair = controller->queues[core]->qpair;
		struct gyre_error why;
		unsigned int token;

		if (!qpair)
			continue;
		if (gyre_nvme_qpair_error(qpair, &why) && why.code != -ESHUTDOWN &&
		    !controller->closing)
			gyre_log_limited(GYRE_LOG_WARNING, "%s: %s", controller->name, why.message);
		controller->queues[core]->qpair = NULL;
		token = gyre_blocking_begin();
		gyre_nvme_qpair_destroy(qpair);
		gyre_blocking_end(token);
	}
}

static int pause_on_core(void *controller)
{
	struct nvme_queue *queue = this_queue(controller);

	if (queue->state == QUEUE_UP)
		queue_set_state(queue, QUEUE_PAUSED);
	nvme_lane_refresh(queue->lane);
	return 0;
}

static int is_busy_on_core(void *controller)
{
	struct nvme_queue *queue = this_queue(controller);

	for (uint32_t i = 0; i < queue->depth; i++)
		if (queue->commands[i].io)
			return -EBUSY;
	return 0;
}

bool nvme_queues_pause(struct nvme_controller *controller, uint64_t deadline)
{
	gyre_run_on_all(pause_on_core, controller);
	while (gyre_run_on_all(is_busy_on_core, controller)) {
		uint64_t next_look = gyre_clock() + GYRE_NS_PER_MS;

		if (next_look > deadline)
			return false;
		while (gyre_control_wait(next_look))
			;
	}
	return true;
}

static int resume_on_core(void *controller)
{
	struct nvme_queue *queue = this_queue(controller);

	if (queue->state == QUEUE_PAUSED)
		queue_set_state(queue, QUEUE_UP);
	nvme_lane_refresh(queue->lane);
	return 0;
}

void nvme_queues_resume(struct nvme_controller *controller)
{
	gyre_run_on_all(resume_on_core, controller);
}

int nvme_queues_connect(struct nvme_controller *controller, struct gyre_error *err)
{
	struct gyre_nvme_qpair_options options = {
		.size = sizeof(options),
		.depth = controller->queues[0]->depth,
		.no_abort = nvme_settings.action_on_timeout != NVME_ON_TIMEOUT_ABORT,
	};
	int rc = 0;

	if (controller->info.io_queues < gyre_core_count())
		return gyre_fail(
			err, -ENOSPC,
			"%s grants %u I/O queues, and each of %u cores needs one; use fewer cores",
			controller->name, controller->info.io_queues, gyre_core_count());
	if (nvme_settings.action_on_timeout != NVME_ON_TIMEOUT_NONE)
		options.timeout = nvme_settings.timeout_us * GYRE_NS_PER_US;
	for (unsigned int core = 0; !rc && core < gyre_core_count(); core++)
		rc = UNLOCKED(gyre_nvme_qpair_create(controller->handle, &options,
						     &controller->queues[core]->qpair, err));
	return rc;
}

static int release_on_core(void *controller)
{
	struct nvme_queue *queue = this_queue(controller);
	struct gyre_nvme_wait wait;

	if (queue->qpair) {
		gyre_nvme_qpair_get_wait(queue->qpair, &wait);
		queue->poller = gyre_poller_create(wait.fd, nvme_queue_poll, queue);
		if (!queue->poller)
			return -errno;
		queue->dropped = false;
		queue->ana_patience = nvme_ana_patience(controller);
	}
	queue_set_state(queue, queue->qpair ? QUEUE_UP : QUEUE_FAILED);
	nvme_lane_refresh(queue->lane);
	return 0;
}

int nvme_queues_release(struct nvme_controller *controller, struct gyre_error *err)
{
	int rc = gyre_run_on_all(release_on_core, controller);

	return rc ? gyre_fail(err, rc, "a core cannot watch its connection") : 0;
}

static int destroy_on_core(void *arg)
{
	struct nvme_queue *queue = this_queue(arg);

	if (!queue)
		return 0;
	if (queue->lane)
		queue->lane->queues[queue->controller->slot] = NULL;
	gyre_timer_destroy(queue->timeout);
	gyre_timer_destroy(queue->grace);
	free(queue);
	return 0;
}

/* They are down, and the pass that held them has run any flush that was left. */
void nvme_queues_destroy(struct nvme_controller *controller)
{
	if (controller->queues)
		gyre_run_on_all(destroy_on_core, controller);
	free(controller->queues);
	controller->queues = NULL;
}

static int create_on_core(void *arg)
{
	struct nvme_controller *controller = arg;
	uint32_t depth = nvme_is_pcie(controller) ? PCIE_DEPTH : FABRIC_DEPTH;
	struct nvme_queue *queue = calloc(1, sizeof(*queue) + depth * sizeof(queue->commands[0]));

	if (!queue)
		return -ENOMEM;
	queue->depth = depth;
	controller->queues[gyre_core_current()] = queue;
	queue->grace = gyre_timer_create(check_grace, queue);
	if (!queue->grace || nvme_queue_init(queue, controller))
		return -ENOMEM;
	queue->lane->queues[controller->slot] = queue;
	return 0;
}

int nvme_queues_create(struct nvme_controller *controller, struct gyre_error *err)
{
	controller->queues = calloc(gyre_core_count(), sizeof(*controller->queues));
	if (controller->queues && !gyre_run_on_all(create_on_core, controller))
		return 0;
	nvme_queues_destroy(controller);
	return gyre_fail_nomem(err);
}
