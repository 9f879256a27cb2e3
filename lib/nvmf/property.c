/*
 * A controller's registers, and what writing CC sets off. A write that resets or shuts down
 * completes only when that is done, and so keeps the admin queue alive until then.
 */
#include "nvmf/admin.h"
#include "nvmf/subsystem.h"

#define READY_TIMEOUT (GYRE_DRAIN_TIMEOUT / (500 * GYRE_NS_PER_MS))
#define CAP_CRWMS     (1ULL << 59)

/* In bytes; 0 for an encoding that is reserved. */
static unsigned int property_size(const struct nvmf_request *request)
{
	unsigned int attrib = request->command.cdw10 & 7;

	return attrib <= 1 ? 4 << attrib : 0;
}

static uint64_t capabilities(const struct nvmf_ctrlr *ctrlr)
{
	const struct nvmf_transport_options *options = &ctrlr->transport->options;
	uint64_t cap = GYRE_NVME_CAP_CQR | READY_TIMEOUT << GYRE_NVME_CAP_TO_SHIFT |
		       GYRE_NVME_CAP_CSS_NVM | CAP_CRWMS;

	if (ctrlr->subsystem->discovery)
		return cap | (options->max_aq_depth - 1);
	return cap | GYRE_NVME_CAP_CSS_IOCS | (options->max_queue_depth - 1);
}

uint16_t nvmf_property_get(struct nvmf_request *request)
{
	const struct nvmf_ctrlr *ctrlr = request->qpair->ctrlr;
	uint32_t offset = request->command.cdw11;
	uint64_t value;

	if (property_size(request) != (offset == GYRE_NVME_REG_CAP ? 8 : 4))
		return NVMF_REFUSE(INVALID_FIELD);
	switch (offset) {
	case GYRE_NVME_REG_CAP:
		value = capabilities(ctrlr);
		break;
	case GYRE_NVME_REG_VS:
		value = NVMF_VERSION;
		break;
	case GYRE_NVME_REG_CC:
		value = ctrlr->cc;
		break;
	case GYRE_NVME_REG_CSTS:
		value = ctrlr->csts;
		break;
	case GYRE_NVME_REG_CRTO:
		value = READY_TIMEOUT;
		break;
	default:
		return NVMF_REFUSE(INVALID_FIELD);
	}
	request->completion.result = value;
	return GYRE_STATUS_SUCCESS;
}

static void stop_done(struct nvmf_request *request)
{
	struct nvmf_ctrlr *ctrlr = request->qpair->ctrlr;
	uint32_t shst = ctrlr->csts & GYRE_NVME_CSTS_SHST_MASK;

	if (!(ctrlr->cc & GYRE_NVME_CC_EN)) {
		ctrlr->csts = 0;
		nvmf_features_reset(ctrlr);
		nvmf_events_cancel(ctrlr);
	}
	if (shst == GYRE_NVME_CSTS_SHST_BUSY)
		ctrlr->csts = (ctrlr->csts & ~shst) | GYRE_NVME_CSTS_SHST_DONE;
	if (request->status) {
		gyre_log_limited(GYRE_LOG_ERROR,
				 "%s: the flush for controller %u's shutdown failed: %s",
				 ctrlr->subsystem->options->nqn, ctrlr->cntlid,
				 gyre_status_text(request->status));
		ctrlr->csts |= GYRE_NVME_CSTS_CFS;
	}
	ctrlr->cc_busy = false;
	nvmf_request_complete(request, GYRE_STATUS_SUCCESS);
}

/* The I/O queues have drained, so no write can still land. */
static void io_stopped(struct nvmf_request *request)
{
	request->status = GYRE_STATUS_SUCCESS;
	if ((request->qpair->ctrlr->csts & GYRE_NVME_CSTS_SHST_MASK) == GYRE_NVME_CSTS_SHST_BUSY)
		nvmf_flush_all(request, stop_done);
	else
		stop_done(request);
}

static void stop_io(struct nvmf_request *request)
{
	nvmf_ctrlr_stop_io(request, io_stopped);
}

static bool can_enable(uint32_t cc)
{
	uint32_t css = cc & GYRE_NVME_CC_CSS_MASK, sqes = cc & GYRE_NVME_CC_IOSQES_MASK;
	uint32_t cqes = cc & GYRE_NVME_CC_IOCQES_MASK;

	/* A host that wants no I/O queue may leave the entry sizes at 0. */
	return !(cc & (GYRE_NVME_CC_MPS_MASK | GYRE_NVME_CC_AMS_MASK)) &&
	       (!css || css == GYRE_NVME_CC_CSS_IOCS) &&
	       (!sqes || sqes == GYRE_NVME_CC_IOSQES_64) &&
	       (!cqes || cqes == GYRE_NVME_CC_IOCQES_16);
}

uint16_t nvmf_property_set(struct nvmf_request *request)
{
	struct nvmf_ctrlr *ctrlr = request->qpair->ctrlr;
	uint32_t cc = request->command.cdw12;
	bool enable = cc & ~ctrlr->cc & GYRE_NVME_CC_EN, reset = ~cc & ctrlr->cc & GYRE_NVME_CC_EN;
	bool shut_down =
		(cc & GYRE_NVME_CC_SHN_MASK) && (enable || !(ctrlr->cc & GYRE_NVME_CC_SHN_MASK));

	if (request->command.cdw11 != GYRE_NVME_REG_CC || property_size(request) != 4 ||
	    (cc & GYRE_NVME_CC_SHN_MASK) == GYRE_NVME_CC_SHN_MASK || (enable && !can_enable(cc)))
		return NVMF_REFUSE(INVALID_FIELD);
	if (ctrlr->cc_busy)
		return GYRE_STATUS_COMMAND_SEQUENCE_ERROR;

	ctrlr->cc = cc;
	if (enable) {
		ctrlr->csts = GYRE_NVME_CSTS_RDY;
		atomic_store(&ctrlr->takes_io_queues, !shut_down);
	}
	if (!reset && !shut_down)
		return GYRE_STATUS_SUCCESS;

	if (shut_down)
		ctrlr->csts = (ctrlr->csts & ~GYRE_NVME_CSTS_SHST_MASK) | GYRE_NVME_CSTS_SHST_BUSY;
	/* A Connect that saw the old value is ahead of this chore, which then drops its queue. */
	atomic_store(&ctrlr->takes_io_queues, false);
	ctrlr->cc_busy = true;
	nvmf_request_to_control(request, stop_io);
	return NVMF_PENDING;
}
