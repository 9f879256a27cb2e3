/*
 * The Connect command. The reactor checks its form, a chore admits the queue to a controller, and
 * the reactor then puts it to use, at once or when it has authenticated.
 *
 * Linux deletes a controller whose Connect fails with Do Not Retry. So only a malformed command
 * gets that bit: a missing subsystem, listener or host may be about to be configured.
 */
#include "nvmf/admin.h"
#include "nvmf/security.h"
#include "nvmf/subsystem.h"
#include "rpc/state.h"
#include "util/utf8.h"

#include <string.h>

/* Where the command's fields lie, for the host to be told which one is wrong. */
#define OFFSET_QID    42
#define OFFSET_SQSIZE 44

/* A host may reuse a queue id before the old connection's end has been seen here. */
#define QID_RETRY_NS (10 * GYRE_NS_PER_MS)
#define QID_RETRIES  20

static uint16_t connect_qid(const struct nvmf_request *request)
{
	return request->command.cdw10 >> 16;
}

static uint32_t connect_depth(const struct nvmf_request *request)
{
	return (request->command.cdw11 & 0xffff) + 1;
}

static uint16_t invalid(struct nvmf_request *request, uint32_t where)
{
	request->completion.result = where;
	return GYRE_STATUS_CONNECT_INVALID_PARAMETERS;
}

static uint16_t turn_away(const struct nvmf_request *request, uint16_t status, const char *why)
{
	const struct gyre_nvme_connect_data *data = request->data.iov_base;
	struct sock_address_text peer;

	sock_address_format(&request->qpair->peer, &peer);
	gyre_log_limited(GYRE_LOG_NOTICE, "host \"%s\" at %s cannot connect queue %u to %s: %s",
			 data->hostnqn, peer.host, connect_qid(request), data->subnqn, why);
	return status;
}

static uint16_t admit_io_queue(struct nvmf_request *request, const struct nvmf_subsystem *subsystem)
{
	const struct gyre_nvme_connect_data *data = request->data.iov_base;
	struct nvmf_ctrlr *ctrlr = nvmf_ctrlr_find(subsystem, data->cntlid);
	const struct nvmf_qpair *holder;

	if (!ctrlr)
		return turn_away(request, invalid(request, GYRE_NVME_CONNECT_IN_DATA(cntlid)),
				 "no such controller");
	if (strcmp(ctrlr->hostnqn, data->hostnqn) != 0)
		return turn_away(request, invalid(request, GYRE_NVME_CONNECT_IN_DATA(hostnqn)),
				 "the controller is another host's");
	if (memcmp(&ctrlr->hostid, data->hostid, sizeof(data->hostid)) != 0)
		return turn_away(request, invalid(request, GYRE_NVME_CONNECT_IN_DATA(hostid)),
				 "the controller has another host identifier");
	/* Not "no such controller", which tells a host that none of its old writes can land. */
	if (!ctrlr->admin || atomic_load(&ctrlr->admin->closing) ||
	    ctrlr->transport != request->qpair->port->transport)
		return turn_away(request, invalid(request, OFFSET_QID),
				 "the controller is closing, or is on another transport");
	if (!atomic_load(&ctrlr->takes_io_queues))
		return turn_away(request, GYRE_STATUS_COMMAND_SEQUENCE_ERROR,
				 "the controller is not enabled");

	holder = nvmf_ctrlr_find_qpair(ctrlr, connect_qid(request));
	if (!holder) {
		nvmf_ctrlr_join(ctrlr, request->qpair, connect_qid(request));
		return GYRE_STATUS_SUCCESS;
	}
	if (atomic_load(&holder->closing) || request->step++ < QID_RETRIES)
		return NVMF_PENDING;
	return turn_away(request, GYRE_STATUS_COMMAND_SEQUENCE_ERROR, "that queue id is in use");
}

static bool has_shown_psk(const struct nvmf_qpair *qpair, const struct nvmf_host *host)
{
	return host && host->serial == qpair->tls_host;
}

static uint16_t admit(struct nvmf_request *request)
{
	const struct gyre_nvme_connect_data *data = request->data.iov_base;
	struct gyre_object *object = gyre_object_find(&nvmf_subsystem_class, data->subnqn, NULL);
	const struct nvmf_qpair *qpair = request->qpair;
	struct nvmf_subsystem *subsystem;
	uint16_t status;

	if (!qpair->port->started)
		return NVMF_PENDING;
	/* A port opens with its first listener, when other subsystems have yet to get theirs. */
	if (state_delays_host(data->subnqn, data->hostnqn))
		return NVMF_PENDING;
	if (!object || gyre_object_is_dying(object))
		return turn_away(request, invalid(request, GYRE_NVME_CONNECT_IN_DATA(subnqn)),
				 "no such subsystem");
	subsystem = gyre_object_owner(object);
	if (!subsystem->discovery && !nvmf_listener_find(subsystem, request->qpair->port))
		return turn_away(request, invalid(request, GYRE_NVME_CONNECT_IN_DATA(subnqn)),
				 "it does not listen there; see nvmf_subsystem_add_listener");
	if (!nvmf_host_allowed(subsystem, data->hostnqn))
		return turn_away(request, GYRE_STATUS_CONNECT_INVALID_HOST,
				 "the host is not allowed; see nvmf_subsystem_add_host");
	if (qpair->port->tls && !has_shown_psk(qpair, nvmf_host_find(subsystem, data->hostnqn)))
		return turn_away(request, GYRE_STATUS_CONNECT_INVALID_HOST,
				 "its TLS key is not that host's for that subsystem");
	if (connect_qid(request) && subsystem->discovery)
		return invalid(request, OFFSET_QID) | GYRE_STATUS_DNR;
	if (connect_qid(request))
		return admit_io_queue(request, subsystem);

	status = nvmf_ctrlr_create(subsystem, request->qpair, data);
	if (status)
		return turn_away(request, status, "no controller id or no memory is free");
	return GYRE_STATUS_SUCCESS;
}

void nvmf_connect_complete(struct nvmf_qpair *qpair)
{
	struct nvmf_ctrlr *ctrlr = qpair->member.ctrlr;
	struct nvmf_core *core = &nvmf_cores[qpair->core];

	qpair->ctrlr = ctrlr;
	qpair->share.limit = CONNECTION_SHARE;
	qpair->qid = qpair->member.qid;
	nvmf_pending_remove(qpair);
	if (qpair->qid) {
		qpair->namespaces = ctrlr->direct;
		qpair->nsid_limit = ctrlr->subsystem->options->max_namespaces;
		gyre_timer_destroy(qpair->timer);
		qpair->timer = NULL;
		core->io_connects++;
	} else {
		nvmf_features_reset(ctrlr);
		nvmf_keep_alive_set(qpair, qpair->connect_kato);
		placement_unpick(qpair->core);
		core->admin_connects++;
	}
	log_debug(nvmf_log, "%s: controller %u of host %s has queue %u on core %u",
		  ctrlr->subsystem->options->nqn, ctrlr->cntlid, ctrlr->hostnqn, qpair->qid,
		  qpair->core);
}

static void put_to_use(struct nvmf_request *request)
{
	struct nvmf_qpair *qpair = request->qpair;

	qpair->depth = connect_depth(request);
	qpair->flow_control = !(request->command.cdw11 >> 16 & GYRE_NVME_CATTR_NO_SQ_FLOW);
	qpair->sq_head = 1;
	qpair->connect_kato = request->command.cdw12;
	if (request->completion.result & GYRE_NVME_CONNECT_ATR)
		nvmf_auth_demand(qpair);
	else
		nvmf_connect_complete(qpair);
}

static void finish(struct nvmf_request *request)
{
	struct nvmf_qpair *qpair = request->qpair;

	if (request->status == NVMF_PENDING) {
		if (!atomic_load(&qpair->closing) && gyre_now() < qpair->connect_deadline) {
			qpair->parked = request;
			gyre_timer_set(qpair->timer, gyre_now() + QID_RETRY_NS);
			return;
		}
		request->status = GYRE_STATUS_CONNECT_CONTROLLER_BUSY;
	}
	qpair->connecting = false;
	if (!request->status)
		put_to_use(request);
	nvmf_request_complete(request, request->status);
}

static uint32_t welcome(const struct nvmf_ctrlr *ctrlr)
{
	const struct nvmf_host *host = nvmf_host_find(ctrlr->subsystem, ctrlr->hostnqn);

	return ctrlr->cntlid | (host && host->keys[NVMF_KEY_HOST] ? GYRE_NVME_CONNECT_ATR : 0);
}

static void admit_chore(struct nvmf_request *request)
{
	request->status = admit(request);
	if (!request->status)
		request->completion.result = welcome(request->qpair->member.ctrlr);
	nvmf_request_to_core(request, request->qpair->core, finish);
}

void nvmf_connect_resume(struct nvmf_qpair *qpair)
{
	struct nvmf_request *request = qpair->parked;

	qpair->parked = NULL;
	gyre_timer_set(qpair->timer, qpair->connect_deadline);
	nvmf_request_to_control(request, admit_chore);
}

static bool is_nqn_text(const char *field)
{
	return memchr(field, 0, GYRE_NVME_NQN_MAX + 1) && utf8_is_valid(field);
}

static uint16_t check_form(struct nvmf_request *request)
{
	const struct nvmf_transport_options *options = &request->qpair->port->transport->options;
	const struct gyre_nvme_connect_data *data = request->data.iov_base;
	uint16_t qid = connect_qid(request);
	uint32_t depth = connect_depth(request);

	if (request->command.cdw10 & 0xffff)
		return GYRE_STATUS_CONNECT_INCOMPATIBLE_FORMAT;
	if (request->data.iov_len != sizeof(*data))
		return GYRE_STATUS_DATA_SGL_LENGTH_INVALID;
	if (!is_nqn_text(data->subnqn))
		return invalid(request, GYRE_NVME_CONNECT_IN_DATA(subnqn));
	/* No more is asked of it, since SPDK's perf sends an empty one. */
	if (!is_nqn_text(data->hostnqn))
		return invalid(request, GYRE_NVME_CONNECT_IN_DATA(hostnqn));
	if (qid > options->max_io_qpairs_per_ctrlr)
		return turn_away(request, invalid(request, OFFSET_QID),
				 "its id is above max_io_qpairs_per_ctrlr");
	if (depth < 2 || depth > (qid ? options->max_queue_depth : options->max_aq_depth))
		return turn_away(request, invalid(request, OFFSET_SQSIZE),
				 "its size is outside 2 to max_queue_depth, or max_aq_depth");
	if (!qid && data->cntlid != GYRE_NVME_CNTLID_DYNAMIC)
		return turn_away(request, invalid(request, GYRE_NVME_CONNECT_IN_DATA(cntlid)),
				 "it asks for a static controller");
	return GYRE_STATUS_SUCCESS;
}

uint16_t nvmf_connect(struct nvmf_request *request)
{
	struct nvmf_qpair *qpair = request->qpair;
	uint16_t status;

	if (qpair->ctrlr || qpair->connecting || qpair->unproven)
		return NVMF_REFUSE(COMMAND_SEQUENCE_ERROR);
	status = check_form(request);
	if (status)
		return status | GYRE_STATUS_DNR;

	qpair->connecting = true;
	request->step = 0;
	nvmf_request_to_control(request, admit_chore);
	return NVMF_PENDING;
}
