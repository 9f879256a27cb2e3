/* The I/O path: a bdev request becomes a command, and is sent again if the transport lost it. */
#include "queue.h"

#include <string.h>

static void counted_command_done(struct gyre_nvme_request *request);

/* Gives the request a free command, which is complete for a plain read or write. */
static inline struct command *take_command(struct nvme_queue *queue, const struct gyre_nvme_ns *ns,
					   struct gyre_bdev_request *io, uint16_t op)
{
	struct command *command = queue->free;

	_Static_assert((int)GYRE_BDEV_READ == GYRE_NVME_OP_READ &&
			       (int)GYRE_BDEV_WRITE == GYRE_NVME_OP_WRITE,
		       "these two need no translation");
	_Static_assert(offsetof(struct gyre_nvme_request, flags) ==
			       offsetof(struct gyre_nvme_request, op) + 1,
		       "one store sets the operation and the flags");
	memcpy((char *)&command->request + offsetof(struct gyre_nvme_request, op), &op, sizeof(op));
	command->request.ns = ns;
	command->request.iov = io->iov;
	command->request.lba = io->cursor;
	command->request.count = io->blocks;
	command->request.extension = NULL;
	command->io = io;
	command->failures = 0;
	command->detours = 0;
	command->seen = false;
	queue->free = command->next_free;
	return command;
}

static void add_metadata(struct command *command)
{
	const struct gyre_bdev_request *io = command->io;
	uint8_t protection = 0;
	struct gyre_dif_tags tags =
		gyre_bdev_dif_tags(gyre_bdev_get_info(path_of(command)->disk->bdev), io);

	if (io->op == GYRE_BDEV_WRITE_ZEROES)
		protection = GYRE_NVME_PRACT;
	else if (io->op != GYRE_BDEV_COMPARE) /* where data that differs is no guard error */
		protection = tags.checks;
	command->request.extension = &command->extension;
	command->extension = (struct gyre_nvme_extension){
		.metadata = io->ext ? io->ext->metadata : NULL,
		.protection = protection,
		.application_tag = tags.app,
		.application_mask = tags.app_mask,
		.reference_tag = tags.ref,
	};
}

static void arrange_flush(struct nvme_queue *queue)
{
	queue->fast = true;
	if (!queue->flush_deferred) {
		queue->flush_deferred = true;
		gyre_defer_flush(&queue->flush);
	}
}

void nvme_queue_start(struct nvme_queue *queue, struct nvme_path *path,
		      struct gyre_bdev_request *io)
{
	static const uint8_t ops[] = {
		[GYRE_BDEV_READ] = GYRE_NVME_OP_READ,
		[GYRE_BDEV_WRITE] = GYRE_NVME_OP_WRITE,
		[GYRE_BDEV_COMPARE] = GYRE_NVME_OP_COMPARE,
		[GYRE_BDEV_UNMAP] = GYRE_NVME_OP_DEALLOCATE,
		[GYRE_BDEV_WRITE_ZEROES] = GYRE_NVME_OP_WRITE_ZEROES,
		[GYRE_BDEV_FLUSH] = GYRE_NVME_OP_FLUSH,
	};
	struct command *command = take_command(queue, &path->ns, io, ops[io->op]);
	struct gyre_nvme_request *request = &command->request;

	command->failures = attempt_of(io)->failures;
	command->detours = attempt_of(io)->detours;
	command->started = gyre_now();
	request->done = counted_command_done;
	queue->counted++;
	if ((io->flags & GYRE_BDEV_FUA || queue->lane->group->write_through) &&
	    (io->op == GYRE_BDEV_WRITE || io->op == GYRE_BDEV_WRITE_ZEROES))
		request->flags = GYRE_NVME_REQUEST_FUA;
	if (io->op == GYRE_BDEV_WRITE_ZEROES && path->ns.deallocated_reads_zeroes)
		request->flags |= GYRE_NVME_REQUEST_MAY_DEALLOCATE;
	if (path->ns.metadata_size && io->op != GYRE_BDEV_UNMAP && io->op != GYRE_BDEV_FLUSH)
		add_metadata(command);
	gyre_nvme_submit(queue->qpair, request);
	arrange_flush(queue);
}

static void hold_for_reset(struct nvme_queue *queue, bool disconnect)
{
	if (queue->poller && disconnect && !queue->dropped) {
		queue->dropped = true;
		gyre_nvme_qpair_disconnect(queue->qpair);
		gyre_poller_watch(queue->poller, false, false);
		gyre_poller_wake(queue->poller);
	}
	if (queue->state == QUEUE_HELD)
		return;
	queue_set_state(queue, QUEUE_HELD);
	nvme_lane_reroute(queue->lane);
	queue->controller->reset_wanted = true;
	nvme_controller_wake(queue->controller);
}

void nvme_queue_ask_for_reset(struct nvme_queue *queue)
{
	hold_for_reset(queue, true);
}

static __attribute__((noinline)) void submit_any(struct nvme_route *route,
						 struct gyre_bdev_request *io)
{
	struct nvme_queue *queue = route->direct;

	if (queue->state == QUEUE_UP && queue->free && io->op <= GYRE_BDEV_WRITE && !io->flags) {
		arrange_flush(queue);
		gyre_nvme_submit(
			queue->qpair,
			&take_command(queue, route->ns, io, io->op * route->write_op)->request);
		return;
	}
	*attempt_of(io) = (struct attempt){ .route = route };
	for (unsigned int slot = 0; io->op == GYRE_BDEV_RESET && slot < NVME_SLOTS; slot++) {
		const struct nvme_path *path = route->disk->paths[slot];

		if (path && path->present && route->lane->queues[slot])
			hold_for_reset(route->lane->queues[slot], false);
	}
	nvme_dispatch(io);
}

/* The first request of a pass goes by submit_any, which arranges the flush for those that follow.
 */
void nvme_route_submit(void *device, void *core, struct gyre_bdev_request *request)
{
	struct nvme_route *route = core;
	struct nvme_queue *queue = route->direct;
	uint16_t op = request->op | request->flags << 8; /* so that one test covers both */

	if (gyre_likely(queue->fast && queue->free && op <= GYRE_BDEV_WRITE))
		gyre_nvme_submit(
			queue->qpair,
			&take_command(queue, route->ns, request, op * route->write_op)->request);
	else
		submit_any(route, request);
}

/* Whether the way to the device failed, and not the device. */
static bool is_transient(uint16_t status)
{
	return status == GYRE_STATUS_HOST_PATH_ERROR || status == GYRE_STATUS_INTERNAL_PATH_ERROR ||
	       status == GYRE_STATUS_TRANSIENT_TRANSPORT_ERROR ||
	       status == GYRE_STATUS_COMMAND_INTERRUPTED ||
	       status == GYRE_STATUS_ABORTED_SQ_DELETION;
}

/* The enum gyre_nvme_ana_state that a status tells of, or 0. */
static uint8_t ana_state_of(uint16_t status)
{
	switch (status & GYRE_STATUS_CODE_MASK) {
	case GYRE_STATUS_ANA_PERSISTENT_LOSS:
		return GYRE_NVME_ANA_PERSISTENT_LOSS;
	case GYRE_STATUS_ANA_INACCESSIBLE:
		return GYRE_NVME_ANA_INACCESSIBLE;
	case GYRE_STATUS_ANA_TRANSITION:
		return GYRE_NVME_ANA_CHANGE;
	default:
		return 0;
	}
}

static void try_again(struct command *command, struct gyre_bdev_request *io, uint16_t status)
{
	struct nvme_queue *queue = command->queue;
	struct nvme_controller *controller = queue->controller;
	struct nvme_path *path = path_of(command);
	struct attempt *attempt = attempt_of(io);
	uint8_t state = ana_state_of(status);

	*attempt = (struct attempt){
		.route = gyre_bdev_core_state(path->disk->bdev, gyre_core_current()),
		.failures = command->failures + !state,
		.flushed = io->op == GYRE_BDEV_FLUSH ? attempt->flushed : 0,
		.detours = command->detours + !!state,
		.status = state ? GYRE_STATUS_HOST_PATH_ERROR : status,
		.slot = controller->slot,
	};
	if (gyre_nvme_qpair_error(queue->qpair, NULL)) {
		attempt->lost = changes_blocks(io) && !queue->local;
		if (attempt->lost)
			controller->group->fences[controller->slot] = GYRE_NEVER;
		nvme_queue_ask_for_reset(queue);
	} else if (state) {
		/* The log has the last word, since the path may be back already. */
		nvme_path_set_ana(path, GYRE_NVME_ANA_CHANGE, gyre_now() + queue->ana_patience);
		nvme_route_choose(attempt->route);
		controller->ana_wanted = true;
		nvme_controller_wake(controller);
	}
	nvme_dispatch(io);
}

/* A path that says that it cannot reach the device is left out, like one that is down. */
static bool flush_goes_on(const struct command *command, struct gyre_bdev_request *io)
{
	uint16_t status = command->request.status;

	if (!status || status == GYRE_STATUS_HOST_PATH_ERROR ||
	    status == GYRE_STATUS_INTERNAL_PATH_ERROR)
		attempt_of(io)->flushed |= 1U << command->queue->controller->slot;
	return !status && nvme_slot_to_flush(attempt_of(io)) >= 0;
}

static __attribute__((noinline)) void finish_any(struct command *command,
						 struct gyre_bdev_request *io)
{
	struct nvme_queue *queue = command->queue;
	uint16_t status = command->request.status;

	if (status == GYRE_STATUS_COMPARE_FAILURE) /* not every controller says that it is final */
		status |= GYRE_STATUS_DNR;
	/* The status is that of the first piece to fail, and others may have been lost. */
	if (status && !queue->local && changes_blocks(io) &&
	    gyre_nvme_qpair_error(queue->qpair, NULL))
		status = GYRE_STATUS_HOST_PATH_ERROR;
	if (io->op == GYRE_BDEV_FLUSH && flush_goes_on(command, io))
		nvme_dispatch(io);
	else if (is_transient(status) || ana_state_of(status))
		try_again(command, io, status);
	else
		gyre_bdev_complete(io, status);
	while (queue->parked.head && queue->free && queue->state == QUEUE_UP)
		nvme_dispatch(gyre_bdev_unpark(&queue->parked));
}

/* Frees it, and returns its request. */
static inline struct gyre_bdev_request *put_command(struct nvme_queue *queue,
						    struct command *command)
{
	struct gyre_bdev_request *io = command->io;

	command->io = NULL;
	command->next_free = queue->free;
	queue->free = command;
	return io;
}

static void command_done(struct gyre_nvme_request *request)
{
	struct command *command = gyre_container_of(request, struct command, request);
	struct nvme_queue *queue = command->queue;
	struct gyre_bdev_request *io = put_command(queue, command);

	if (gyre_likely(!request->status && !queue->parked.head))
		gyre_bdev_complete(io, GYRE_STATUS_SUCCESS);
	else
		finish_any(command, io);
}

static void add(_Atomic uint64_t *counter, uint64_t amount)
{
	atomic_store_explicit(counter, *counter + amount, memory_order_relaxed);
}

static void count(const struct command *command)
{
	const struct gyre_bdev_request *io = command->io;
	struct nvme_path *path = path_of(command);
	struct nvme_path_counts *counts = &path->counts[gyre_core_current()][io->op];
	uint64_t latency = gyre_now() - command->started;

	if (!counts->ops || latency < counts->min_latency)
		counts->min_latency = latency;
	if (latency > counts->max_latency)
		counts->max_latency = latency;
	add(&counts->ops, 1);
	add(&counts->bytes, io->blocks * path->ns.block_size);
	add(&counts->latency, latency);
}

/* For a command that took the long way, so that the short one pays for none of this. */
static void counted_command_done(struct gyre_nvme_request *request)
{
	struct command *command = gyre_container_of(request, struct command, request);

	request->done = command_done;
	command->queue->counted--;
	if (command->queue->lane->group->counts && !request->status &&
	    command->io->op <= GYRE_BDEV_UNMAP)
		count(command);
	if (command->io->op == GYRE_BDEV_FLUSH)
		finish_any(command, put_command(command->queue, command));
	else
		command_done(request);
}

/* Arranges the next call of the poller. */
static void settle(struct nvme_queue *queue)
{
	struct gyre_nvme_wait wait;

	gyre_nvme_qpair_get_wait(queue->qpair, &wait);
	if (gyre_unlikely(gyre_nvme_qpair_error(queue->qpair, NULL)))
		nvme_queue_ask_for_reset(queue);
	else
		gyre_poller_watch(queue->poller, true, wait.output);
	if (!wait.deadline)
		gyre_poller_wake(queue->poller);
	else if (wait.deadline < gyre_timer_deadline(queue->timeout))
		gyre_timer_set(queue->timeout, wait.deadline);
}

enum gyre_poll_result nvme_queue_poll(void *arg)
{
	struct nvme_queue *queue = arg;
	unsigned int completions = gyre_nvme_qpair_poll(queue->qpair, gyre_now());

	settle(queue);
	return completions ? GYRE_POLL_SERVED : GYRE_POLL_IDLE;
}

static void queue_flush(struct gyre_work *work)
{
	struct nvme_queue *queue = gyre_container_of(work, struct nvme_queue, flush);

	queue->flush_deferred = queue->fast = false;
	if (!queue->poller)
		return;
	gyre_nvme_qpair_flush(queue->qpair);
	settle(queue);
}

static void timeout_due(void *arg)
{
	struct nvme_queue *queue = arg;

	if (queue->poller)
		gyre_poller_wake(queue->poller);
}

int nvme_queue_init(struct nvme_queue *queue, struct nvme_controller *controller)
{
	queue->controller = controller;
	queue->lane = lane_here(controller->group);
	queue->local = nvme_is_pcie(controller);
	queue->flush.fn = queue_flush;
	for (size_t i = queue->depth; i--;) {
		queue->commands[i] = (struct command){ .request.done = command_done,
						       .queue = queue,
						       .next_free = queue->free };
		queue->free = &queue->commands[i];
	}
	queue->timeout = gyre_timer_create(timeout_due, queue);
	return queue->timeout ? 0 : -ENOMEM;
}
