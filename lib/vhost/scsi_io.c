/* The three kinds of queue of virtio-scsi: commands, task management and events. */
#include "vhost/scsi_io.h"

#include <linux/virtio_scsi.h>
#include <string.h>

/* How long a front end may take between starting one queue and the next. */
#define SETTLE_NS (2 * GYRE_NS_PER_SEC)

enum {
	CONTROL_QUEUE,
	EVENT_QUEUE
};

static struct scsi_request *request_of(struct vhost_request *base)
{
	return gyre_container_of(base, struct scsi_request, base);
}

/* A target is there while it has its disk, which is LUN 0. */
static struct scsi_nexus *find_target(const struct vhost_session *session, const uint8_t address[8],
				      unsigned int *lun)
{
	uint8_t wire[8] = { address[2], address[3], address[4], address[5] };

	*lun = scsi_lun_decode(wire);
	if (address[0] != 1 || address[1] >= VHOST_SCSI_TARGETS ||
	    !scsi_lun_exists(session->scsi.nexuses[address[1]], 0))
		return NULL;
	return session->scsi.nexuses[address[1]];
}

static void answer(struct scsi_request *request, const void *reply, size_t size, uint32_t written)
{
	vhost_span_write(&request->reply, reply, size);
	vhost_request_complete(&request->base, written);
}

/* Takes the header, and sets aside the room for the reply. */
static bool open_request(struct scsi_request *request, void *header, size_t size, size_t reply_size)
{
	struct vhost_request *base = &request->base;

	if (base->readable.bytes < size || base->writable.bytes < reply_size) {
		vhost_request_reject(base);
		return false;
	}
	vhost_span_consume(&base->readable, header, size);
	request->reply = vhost_span_split(&base->writable, reply_size);
	return true;
}

/* The guest frees a command once it hears of its abort, so the command's reply must come first. */
static void answer_managers(struct vhost_session *session)
{
	struct gyre_work *work;

	while (!session->scsi.doomed && (work = gyre_work_pop(&session->scsi.managers))) {
		struct scsi_request *request =
			gyre_container_of(work, struct scsi_request, base.work);

		answer(request, &request->response, 1, 1);
	}
}

static void refuse_command(struct scsi_request *request, uint8_t response)
{
	struct virtio_scsi_cmd_resp reply = {
		.resid = request->base.readable.bytes + request->base.writable.bytes,
		.response = response,
	};

	answer(request, &reply, sizeof(reply), sizeof(reply));
}

static void command_done(struct scsi_task *task)
{
	struct scsi_request *request = gyre_container_of(task, struct scsi_request, task);
	struct vhost_session *session = request->base.queue->session;
	uint32_t moved = task->status ? 0 : GYRE_MIN(task->wanted, task->expected);
	struct virtio_scsi_cmd_resp reply;

	reply.sense_len =
		task->status == SCSI_CHECK_CONDITION ? scsi_task_sense(task, reply.sense) : 0;
	reply.resid = task->expected - moved;
	reply.status_qualifier = 0;
	reply.status = task->status;
	reply.response = VIRTIO_SCSI_S_OK;
	if (task->status == SCSI_TASK_ABORTED)
		reply.response = request->response;
	else if (!task->status && task->wanted > task->expected)
		reply.response = VIRTIO_SCSI_S_OVERRUN;
	gyre_list_remove(&request->link);
	session->scsi.doomed -= request->doomed;
	answer(request, &reply, offsetof(struct virtio_scsi_cmd_resp, sense) + reply.sense_len,
	       sizeof(reply) + (task->direction == SCSI_DATA_IN ? moved : 0));
	if (gyre_unlikely(session->scsi.managers.head))
		answer_managers(session);
}

static void start_command(struct vhost_request *base)
{
	struct scsi_request *request = request_of(base);
	struct vhost_session *session = base->queue->session;
	struct scsi_task *task = &request->task;
	struct virtio_scsi_cmd_req header;
	struct vhost_span *data;
	struct scsi_nexus *nexus;
	unsigned int lun;

	if (!open_request(request, &header, sizeof(header), sizeof(struct virtio_scsi_cmd_resp)))
		return;
	nexus = find_target(session, header.lun, &lun);
	if (!nexus || (base->readable.bytes && base->writable.bytes)) {
		refuse_command(request, nexus ? VIRTIO_SCSI_S_FAILURE : VIRTIO_SCSI_S_BAD_TARGET);
		return;
	}
	data = base->readable.bytes ? &base->readable : &base->writable;
	memcpy(task->cdb, header.cdb, sizeof(task->cdb));
	task->lun = lun;
	task->expected = data->bytes;
	task->direction = base->readable.bytes ? SCSI_DATA_OUT : SCSI_DATA_IN;
	scsi_task_prepare(nexus, task);
	if (task->length > data->bytes) {
		refuse_command(request, VIRTIO_SCSI_S_OVERRUN);
		return;
	}
	vhost_span_truncate(data, task->length);
	task->iov = data->iov;
	task->iovcnt = data->count;
	task->done = command_done;
	request->tag = header.tag;
	request->target = header.lun[1];
	request->response = VIRTIO_SCSI_S_RESET;
	request->doomed = false;
	gyre_list_append(&session->scsi.commands, &request->link);
	scsi_task_execute(task);
}

static bool concerns(const struct virtio_scsi_ctrl_tmf_req *function, unsigned int lun,
		     const struct scsi_request *command)
{
	bool by_tag = function->subtype == VIRTIO_SCSI_T_TMF_ABORT_TASK ||
		      function->subtype == VIRTIO_SCSI_T_TMF_QUERY_TASK;

	return command->target == function->lun[1] && (!by_tag || command->tag == function->tag) &&
	       (command->task.lun == lun || function->subtype == VIRTIO_SCSI_T_TMF_I_T_NEXUS_RESET);
}

/* Returns whether there were any. */
static bool visit_commands(struct vhost_session *session,
			   const struct virtio_scsi_ctrl_tmf_req *function, unsigned int lun,
			   bool abort)
{
	bool found = false;

	gyre_list_for_each(struct scsi_request, command, &session->scsi.commands, link) {
		if (!concerns(function, lun, command))
			continue;
		found = true;
		if (!abort || command->doomed)
			continue;
		command->doomed = true;
		session->scsi.doomed++;
		if (function->subtype <= VIRTIO_SCSI_T_TMF_CLEAR_TASK_SET)
			command->response = VIRTIO_SCSI_S_ABORTED;
		scsi_task_abort(&command->task);
	}
	return found;
}

static void answer_when_quiet(struct scsi_request *request, uint8_t response)
{
	struct vhost_session *session = request->base.queue->session;

	request->response = response;
	gyre_work_push(&session->scsi.managers, &request->base.work);
	answer_managers(session);
}

static void reset_done(struct scsi_reset *reset)
{
	static const uint8_t responses[] = {
		[SCSI_RESET_COMPLETE] = VIRTIO_SCSI_S_OK,
		[SCSI_RESET_NO_LUN] = VIRTIO_SCSI_S_INCORRECT_LUN,
		[SCSI_RESET_FAILED] = VIRTIO_SCSI_S_FAILURE,
	};

	answer_when_quiet(gyre_container_of(reset, struct scsi_request, reset),
			  responses[reset->result]);
}

/* A command that is still in its ring has been sent, as far as the guest knows. */
static void take_waiting_commands(struct vhost_session *session)
{
	gyre_list_for_each(struct vhost_queue, queue, &session->queues, link) {
		struct vhost_request *request;

		for (unsigned int i = 0; queue->index > EVENT_QUEUE && i < queue->ring.size &&
					 (request = vhost_queue_take(queue));
		     i++)
			start_command(request);
	}
}

static void manage(struct scsi_request *request, const struct virtio_scsi_ctrl_tmf_req *function)
{
	static const enum scsi_reset_kind resets[] = {
		[VIRTIO_SCSI_T_TMF_CLEAR_TASK_SET] = SCSI_CLEAR_TASK_SET,
		[VIRTIO_SCSI_T_TMF_I_T_NEXUS_RESET] = SCSI_RESET_NEXUS,
		[VIRTIO_SCSI_T_TMF_LOGICAL_UNIT_RESET] = SCSI_RESET_LUN,
	};
	struct vhost_session *session = request->base.queue->session;
	unsigned int lun;
	struct scsi_nexus *nexus = find_target(session, function->lun, &lun);
	uint8_t response = VIRTIO_SCSI_S_OK;

	take_waiting_commands(session);
	switch (function->subtype) {
	case VIRTIO_SCSI_T_TMF_QUERY_TASK:
	case VIRTIO_SCSI_T_TMF_QUERY_TASK_SET:
		if (visit_commands(session, function, lun, false))
			response = VIRTIO_SCSI_S_FUNCTION_SUCCEEDED;
		response = nexus ? response : VIRTIO_SCSI_S_BAD_TARGET;
		answer(request, &response, 1, 1);
		return;
	case VIRTIO_SCSI_T_TMF_CLEAR_TASK_SET:
	case VIRTIO_SCSI_T_TMF_I_T_NEXUS_RESET:
	case VIRTIO_SCSI_T_TMF_LOGICAL_UNIT_RESET:
		visit_commands(session, function, lun, true);
		if (!nexus)
			break;
		request->reset.done = reset_done;
		request->reset.lun = lun;
		request->reset.kind = resets[function->subtype];
		scsi_reset_start(nexus, &request->reset);
		return;
	case VIRTIO_SCSI_T_TMF_ABORT_TASK:
	case VIRTIO_SCSI_T_TMF_ABORT_TASK_SET:
		visit_commands(session, function, lun, true);
		break;
	default:
		response = VIRTIO_SCSI_S_FUNCTION_REJECTED;
	}
	answer_when_quiet(request, nexus ? response : VIRTIO_SCSI_S_BAD_TARGET);
}

static void start_control(struct vhost_request *base)
{
	struct scsi_request *request = request_of(base);
	struct virtio_scsi_ctrl_an_resp nothing_to_notify = { 0 };
	struct virtio_scsi_ctrl_tmf_req function = { .type = VIRTIO_SCSI_T_TMF };

	if (base->readable.bytes >= sizeof(function.type))
		gyre_iov_gather(&function, &(struct gyre_iov_cursor){ base->readable.iov, 0 },
				sizeof(function.type));
	if (function.type == VIRTIO_SCSI_T_TMF) {
		if (open_request(request, &function, sizeof(function), 1))
			manage(request, &function);
	} else if (open_request(request, &function, sizeof(struct virtio_scsi_ctrl_an_req),
				sizeof(nothing_to_notify))) {
		if (function.type > VIRTIO_SCSI_T_AN_SUBSCRIBE)
			nothing_to_notify.response = VIRTIO_SCSI_S_FAILURE;
		answer(request, &nothing_to_notify, sizeof(nothing_to_notify),
		       sizeof(nothing_to_notify));
	}
}

/* An event waits for as long as the guest has no buffer for it, so none is ever missed. */
static bool deliver_event(struct vhost_queue *queue)
{
	static const struct virtio_scsi_event kinds[] = {
		[VHOST_TARGET_REMOVED] = { .event = VIRTIO_SCSI_T_TRANSPORT_RESET,
					   .reason = VIRTIO_SCSI_EVT_RESET_REMOVED },
		[VHOST_TARGET_ADDED] = { .event = VIRTIO_SCSI_T_TRANSPORT_RESET,
					 .reason = VIRTIO_SCSI_EVT_RESET_RESCAN },
		/* The sense code for new capacity data, and its qualifier. */
		[VHOST_TARGET_RESIZED] = { .event = VIRTIO_SCSI_T_PARAM_CHANGE,
					   .reason = 0x2a | 0x09 << 8 },
	};
	uint32_t pending = queue->session->scsi.events;
	struct vhost_request *base = pending ? vhost_queue_take(queue) : NULL;
	struct virtio_scsi_event event;
	unsigned int bit;

	if (!base || !open_request(request_of(base), NULL, 0, sizeof(event)))
		return false;
	bit = __builtin_ctz(pending);
	queue->session->scsi.events &= ~(1u << bit);
	event = kinds[bit / VHOST_SCSI_TARGETS];
	event.lun[0] = 1;
	event.lun[1] = bit % VHOST_SCSI_TARGETS;
	answer(request_of(base), &event, sizeof(event), sizeof(event));
	return true;
}

/*
 * After a restart the control queue starts first, and an abort would miss a write in a queue that
 * is yet to come. If the front end does not show which is the last, this waits for a pause.
 */
static bool serve_control(struct vhost_queue *control)
{
	uint64_t latest = 0;

	gyre_list_for_each(struct vhost_queue, queue, &control->session->queues, link)
		if (queue->index > EVENT_QUEUE)
			latest = GYRE_MAX(latest, queue->began);
	if (control->session->settled || (latest && gyre_now() >= latest + SETTLE_NS))
		return vhost_queue_serve(control, start_control);
	gyre_timer_set(control->retry, (latest ?: gyre_now()) + SETTLE_NS);
	return false;
}

bool vhost_scsi_serve(struct vhost_queue *queue)
{
	if (gyre_likely(queue->index > EVENT_QUEUE))
		return vhost_queue_serve(queue, start_command);
	return queue->index == EVENT_QUEUE ? deliver_event(queue) : serve_control(queue);
}

void vhost_scsi_post(struct vhost_session *session, unsigned int target,
		     enum vhost_target_event event)
{
	unsigned int feature =
		event == VHOST_TARGET_RESIZED ? VIRTIO_SCSI_F_CHANGE : VIRTIO_SCSI_F_HOTPLUG;

	if (!vhost_session_has(session, feature))
		return;
	session->scsi.events |= 1u << (event * VHOST_SCSI_TARGETS + target);
	if (session->rings[EVENT_QUEUE].queue)
		vhost_queue_wake(session->rings[EVENT_QUEUE].queue);
}
