/*
 * Runs the commands that change a reservation. They wait for a file and for a device, so they run
 * in tasks: one at a time for each namespace, and so few in all that hosts cannot fill the pool.
 */
#include "nvmf/access.h"
#include "nvmf/reservation.h"

#include <stdlib.h>
#include <string.h>

#define MAX_RUNNING 16

static struct gyre_list waiting = GYRE_LIST_INIT(waiting);
static unsigned int running;

static void start_waiting(void);

void nvmf_ns_turn_begin(struct nvmf_ns *ns)
{
	ns->turns_wanted++;
	while (ns->turn_taken)
		gyre_control_wait(GYRE_NEVER);
	ns->turns_wanted--;
	ns->turn_taken = true;
}

void nvmf_ns_turn_end(struct nvmf_ns *ns)
{
	ns->turn_taken = false;
	gyre_control_notify();
	start_waiting();
}

static size_t data_size(const struct nvmf_request *request)
{
	return (request->command.opcode == GYRE_NVME_IO_RESERVATION_RELEASE ? 1 : 2) *
	       sizeof(uint64_t);
}

static uint16_t apply(const struct nvmf_request *request, struct reservation *state,
		      struct reservation_change *change)
{
	uint64_t keys[2] = { 0 };

	if (!request->qpair->qid) {
		state->persists = request->command.cdw11 & 1;
		return GYRE_STATUS_SUCCESS;
	}
	memcpy(keys, request->data.iov_base, data_size(request));
	change->opcode = request->command.opcode;
	change->cdw10 = request->command.cdw10;
	change->key = keys[0];
	change->other_key = keys[1];
	return reservation_apply(state, change);
}

static uint16_t persist(const struct nvmf_ns *ns, const struct reservation *state)
{
	const struct reservation *former = ns->reservation;
	struct gyre_error err;

	if (!state->persists && !(former && former->persists))
		return GYRE_STATUS_SUCCESS;
	if (!ns->ptpl_file)
		return NVMF_REFUSE(INVALID_FIELD);
	if (!reservation_store(ns, state, &err))
		return GYRE_STATUS_SUCCESS;
	gyre_log_limited(GYRE_LOG_ERROR, "namespace %u of %s keeps its reservation as it was: %s",
			 ns->nsid, ns->subsystem->options->nqn, err.message);
	return GYRE_STATUS_INTERNAL_ERROR;
}

/* Puts the new state in force, and tells the other hosts. */
static void publish(struct nvmf_ns *ns, struct reservation *state,
		    const struct reservation_change *change)
{
	struct reservation *former = ns->reservation;

	ns->reservation = state;
	gyre_list_for_each(struct nvmf_ctrlr, ctrlr, &ns->subsystem->ctrlrs, link) {
		bool concerned = reservation_find(former, &ctrlr->hostid) &&
				 memcmp(&ctrlr->hostid, change->hostid, sizeof(ctrlr->hostid)) != 0;
		bool removed = concerned && !reservation_find(state, &ctrlr->hostid);

		if (removed && change->aborts)
			ctrlr->views[ns->nsid - 1].fence = ++nvmf_ns_epoch;
		nvmf_view_update(ctrlr, ns->nsid);
		if (concerned)
			nvmf_reservation_notify(ctrlr, ns->nsid,
						removed ? change->to_removed
							: change->to_remaining);
	}
	free(former);
}

static uint16_t execute(const struct nvmf_request *request, struct nvmf_ns *ns)
{
	struct reservation_change change = { .hostid = &request->qpair->ctrlr->hostid };
	struct reservation *state = calloc(1, sizeof(*state));
	struct gyre_error err;
	uint16_t status;

	if (!state)
		return GYRE_STATUS_INTERNAL_ERROR;
	if (ns->reservation)
		*state = *ns->reservation;
	status = apply(request, state, &change) ?: persist(ns, state);
	if (status) {
		free(state);
		return status;
	}
	publish(ns, state, &change);
	if (!change.aborts || !gyre_bdev_drain(ns->handle, &err))
		return GYRE_STATUS_SUCCESS;
	gyre_log_limited(GYRE_LOG_ERROR, "namespace %u of %s: a preempted write may yet land: %s",
			 ns->nsid, ns->subsystem->options->nqn, err.message);
	return NVMF_REFUSE(INTERNAL_ERROR);
}

static void run(struct gyre_work *work)
{
	struct nvmf_request *request = gyre_container_of(work, struct nvmf_request, work);
	struct nvmf_ns *ns = request->turn;
	uint16_t status = execute(request, ns);

	running--;
	nvmf_ns_turn_end(ns);
	nvmf_request_return(request, status);
}

/* Starts the request, or refuses it, unless it has to wait. */
static void try_to_start(struct nvmf_request *request)
{
	struct nvmf_ns *ns;
	uint16_t status = nvmf_access(request, 0, &ns);

	if (!status && (running == MAX_RUNNING || ns->turn_taken || ns->turns_wanted))
		return;
	gyre_list_remove(&request->line);
	if (status) {
		nvmf_request_return(request, status);
		return;
	}
	running++;
	ns->turn_taken = true;
	request->turn = ns;
	request->work.fn = run;
	gyre_task_start(&request->work);
}

static void start_waiting(void)
{
	gyre_list_for_each_safe(struct nvmf_request, request, &waiting, line)
		try_to_start(request);
}

static void join_line(struct nvmf_request *request)
{
	gyre_list_append(&waiting, &request->line);
	try_to_start(request);
}

uint16_t nvmf_reservation_change(struct nvmf_request *request)
{
	const struct gyre_uuid *hostid = &request->qpair->ctrlr->hostid;

	if (request->data.iov_len < data_size(request))
		return NVMF_REFUSE(DATA_SGL_LENGTH_INVALID);
	/* All hosts that gave no identifier would pass for one. */
	if (gyre_is_zero(hostid, sizeof(*hostid)))
		return NVMF_REFUSE(HOST_ID_NOT_INITIALIZED);
	nvmf_request_to_control(request, join_line);
	return NVMF_PENDING;
}

uint16_t nvmf_reservation_set_persistence(struct nvmf_request *request)
{
	if (request->command.nsid == GYRE_NVME_NSID_ALL)
		return NVMF_REFUSE(INVALID_FIELD);
	nvmf_request_to_control(request, join_line);
	return NVMF_PENDING;
}
