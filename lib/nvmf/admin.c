/* Picks the handler of an admin or fabrics command, and serves Keep Alive and Abort. */
#include "nvmf/admin.h"
#include "nvmf/share.h"
#include "nvmf/subsystem.h"

#include <string.h>

/* How long a discovery controller without keep-alives may sit unused. */
#define DISCOVERY_IDLE_MS 120000
#define KAS_UNIT_MS	  100
#define NOT_ABORTED	  1

static void restart_timer(struct nvmf_qpair *admin)
{
	const struct nvmf_ctrlr *ctrlr = admin->ctrlr;
	uint64_t ms = ctrlr->kato;

	if (!ms && ctrlr->subsystem->discovery)
		ms = DISCOVERY_IDLE_MS;
	if (admin->timer)
		gyre_timer_set(admin->timer, ms ? gyre_now() + ms * GYRE_NS_PER_MS : GYRE_NEVER);
}

void nvmf_keep_alive_set(struct nvmf_qpair *admin, uint32_t kato)
{
	const struct nvmf_transport_options *options = &admin->ctrlr->transport->options;
	uint64_t unit = options->kas * KAS_UNIT_MS;
	uint64_t ms = (GYRE_MAX(kato, options->min_kato) + unit - 1) / unit * unit;

	admin->ctrlr->kato = kato ? GYRE_MIN(ms, UINT32_MAX) : 0;
	restart_timer(admin);
}

static uint16_t keep_alive(struct nvmf_request *request)
{
	restart_timer(request->qpair);
	return GYRE_STATUS_SUCCESS;
}

/* The victim's queue may have gone since the control side saw it, so look for it afresh. */
static void abort_on_core(struct nvmf_request *request)
{
	struct nvmf_ctrlr *ctrlr = request->qpair->ctrlr;
	uint16_t qid = request->command.cdw10, cid = request->command.cdw10 >> 16;
	bool aborted = false;

	gyre_list_for_each(struct nvmf_qpair, qpair, &nvmf_cores[gyre_core_current()].qpairs,
			   core_link) {
		if (qpair->ctrlr != ctrlr || qpair->qid != qid || atomic_load(&qpair->closing))
			continue;
		aborted = (!qid && nvmf_event_abort(ctrlr, cid)) || nvmf_share_abort(qpair, cid);
		break;
	}
	request->completion.result = aborted ? 0 : NOT_ABORTED;
	nvmf_request_return(request, GYRE_STATUS_SUCCESS);
}

static void abort_route(struct nvmf_request *request)
{
	const struct nvmf_qpair *victim = nvmf_ctrlr_find_qpair(request->qpair->member.ctrlr,
								request->command.cdw10 & 0xffff);

	if (victim)
		nvmf_request_to_core(request, victim->core, abort_on_core);
	else
		nvmf_request_return(request, NVMF_REFUSE(INVALID_FIELD));
}

/* What has reached a device is left to finish. */
static uint16_t abort_command(struct nvmf_request *request)
{
	nvmf_request_to_control(request, abort_route);
	return NVMF_PENDING;
}

static nvmf_handler *admin_handler(unsigned int opcode)
{
	switch (opcode) {
	case GYRE_NVME_ADMIN_GET_LOG_PAGE:
		return nvmf_log_page;
	case GYRE_NVME_ADMIN_IDENTIFY:
		return nvmf_identify;
	case GYRE_NVME_ADMIN_ABORT:
		return abort_command;
	case GYRE_NVME_ADMIN_SET_FEATURES:
		return nvmf_features_set;
	case GYRE_NVME_ADMIN_GET_FEATURES:
		return nvmf_features_get;
	case GYRE_NVME_ADMIN_ASYNC_EVENT:
		return nvmf_event_request;
	case GYRE_NVME_ADMIN_KEEP_ALIVE:
		return keep_alive;
	default:
		return NULL;
	}
}

void nvmf_admin_effects(uint32_t effects[256])
{
	for (unsigned int opcode = 0; opcode < 256; opcode++)
		if (admin_handler(opcode))
			effects[opcode] = GYRE_NVME_EFFECT_SUPPORTED;
}

/* For a queue that is not open to commands yet. */
static uint16_t too_early(const struct nvmf_qpair *qpair)
{
	return qpair->unproven ? GYRE_STATUS_AUTHENTICATION_REQUIRED
			       : GYRE_STATUS_COMMAND_SEQUENCE_ERROR;
}

static uint16_t fabrics_execute(struct nvmf_request *request)
{
	uint8_t type = request->command.nsid;

	if (type == GYRE_NVME_FABRICS_CONNECT)
		return nvmf_connect(request);
	if (type == GYRE_NVME_FABRICS_AUTH_SEND || type == GYRE_NVME_FABRICS_AUTH_RECEIVE)
		return nvmf_auth_execute(request);
	if (!request->qpair->ctrlr)
		return too_early(request->qpair);
	if (!request->qpair->qid && type == GYRE_NVME_FABRICS_PROPERTY_GET)
		return nvmf_property_get(request);
	if (!request->qpair->qid && type == GYRE_NVME_FABRICS_PROPERTY_SET)
		return nvmf_property_set(request);
	return NVMF_REFUSE(INVALID_OPCODE);
}

uint16_t nvmf_admin_execute(struct nvmf_request *request)
{
	const struct nvmf_ctrlr *ctrlr = request->qpair->ctrlr;
	uint8_t opcode = request->command.opcode;
	nvmf_handler *handler = admin_handler(opcode);

	if (opcode == GYRE_NVME_FABRICS)
		return fabrics_execute(request);
	if (!ctrlr)
		return too_early(request->qpair);
	/* A host's keep-alives go on through a reset. */
	if (!(ctrlr->csts & GYRE_NVME_CSTS_RDY) && opcode != GYRE_NVME_ADMIN_KEEP_ALIVE)
		return GYRE_STATUS_COMMAND_SEQUENCE_ERROR;
	if (!handler)
		return NVMF_REFUSE(INVALID_OPCODE);

	if (!ctrlr->kato)
		restart_timer(request->qpair);
	/* Whatever a handler leaves unwritten must not show the buffer's last use. */
	if (request->data.iov_len &&
	    gyre_nvme_command_direction(&request->command) == GYRE_NVME_DATA_TO_HOST)
		memset(request->data.iov_base, 0, request->data.iov_len);
	return handler(request);
}
