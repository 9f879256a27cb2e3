/*
 * Asynchronous events. Notices are not queued: one is due whenever the host has yet to read some
 * change, so none can be lost between a notice and the read of its log.
 */
#include "nvmf/access.h"
#include "nvmf/admin.h"

static bool namespaces_changed(const struct nvmf_ctrlr *ctrlr)
{
	for (size_t i = 0; i < nvmf_changed_words(ctrlr->subsystem); i++)
		if (atomic_load(&ctrlr->changed[i]))
			return true;
	return false;
}

static bool ana_changed(const struct nvmf_ctrlr *ctrlr)
{
	return ctrlr->ana_unread;
}

static bool discovery_changed(const struct nvmf_ctrlr *ctrlr)
{
	return ctrlr->generation != nvmf_discovery_generation();
}

static bool reservation_changed(const struct nvmf_ctrlr *ctrlr)
{
	return ctrlr->notices.count;
}

static const struct {
	bool (*is_due)(const struct nvmf_ctrlr *ctrlr);
	uint32_t enabled_by; /* in the feature; 0 for always */
	uint32_t result;
} events[] = {
	[NVMF_EVENT_NAMESPACES] = { namespaces_changed, GYRE_NVME_OAES_NS_ATTRIBUTES,
				    GYRE_NVME_EVENT_NS_CHANGED },
	[NVMF_EVENT_ANA] = { ana_changed, GYRE_NVME_OAES_ANA, GYRE_NVME_EVENT_ANA_CHANGED },
	[NVMF_EVENT_DISCOVERY] = { discovery_changed, GYRE_NVME_OAES_DISCOVERY,
				   GYRE_NVME_EVENT_DISCOVERY_CHANGED },
	[NVMF_EVENT_RESERVATION] = { reservation_changed, 0, GYRE_NVME_EVENT_RESERVATION_LOG },
};

uint32_t nvmf_events_supported(const struct nvmf_ctrlr *ctrlr)
{
	if (ctrlr->subsystem->discovery)
		return GYRE_NVME_OAES_DISCOVERY;
	return GYRE_NVME_OAES_NS_ATTRIBUTES |
	       (ctrlr->subsystem->options->ana_reporting ? GYRE_NVME_OAES_ANA : 0);
}

static void complete_aer(struct nvmf_ctrlr *ctrlr, unsigned int index, uint16_t status,
			 uint32_t notice)
{
	struct nvmf_request *request = ctrlr->aers[index];

	ctrlr->aer_count--;
	for (; index < ctrlr->aer_count; index++)
		ctrlr->aers[index] = ctrlr->aers[index + 1];
	request->completion.result = notice;
	nvmf_request_complete(request, status);
}

void nvmf_events_deliver(struct nvmf_ctrlr *ctrlr)
{
	uint32_t enabled = ctrlr->features[GYRE_NVME_FEATURE_ASYNC_EVENTS];

	for (size_t i = 0; i < GYRE_ARRAY_SIZE(events) && ctrlr->aer_count; i++) {
		if ((ctrlr->masked_events & 1 << i) || (events[i].enabled_by & ~enabled) ||
		    !events[i].is_due(ctrlr))
			continue;
		ctrlr->masked_events |= 1 << i;
		complete_aer(ctrlr, 0, GYRE_STATUS_SUCCESS, events[i].result);
	}
}

void nvmf_events_log_read(const struct nvmf_request *request, enum nvmf_event event)
{
	struct nvmf_ctrlr *ctrlr = request->qpair->ctrlr;

	if (nvmf_log_retains(request))
		return;
	ctrlr->masked_events &= ~(1 << event);
	nvmf_events_deliver(ctrlr);
}

uint16_t nvmf_event_request(struct nvmf_request *request)
{
	struct nvmf_ctrlr *ctrlr = request->qpair->ctrlr;

	if (ctrlr->aer_count == NVMF_MAX_AERS)
		return NVMF_REFUSE(ASYNC_EVENT_LIMIT_EXCEEDED);
	ctrlr->aers[ctrlr->aer_count++] = request;
	nvmf_events_deliver(ctrlr);
	return NVMF_PENDING;
}

bool nvmf_event_abort(struct nvmf_ctrlr *ctrlr, uint16_t cid)
{
	for (unsigned int i = 0; i < ctrlr->aer_count; i++) {
		if (ctrlr->aers[i]->command.cid == cid) {
			complete_aer(ctrlr, i, GYRE_STATUS_ABORT_REQUESTED, 0);
			return true;
		}
	}
	return false;
}

void nvmf_events_cancel(struct nvmf_ctrlr *ctrlr)
{
	ctrlr->masked_events = 0;
	while (ctrlr->aer_count)
		complete_aer(ctrlr, 0, GYRE_STATUS_ABORTED_SQ_DELETION, 0);
}

void nvmf_events_wake(const struct nvmf_ctrlr *ctrlr)
{
	if (ctrlr->admin)
		nvmf_qpair_signal(ctrlr->admin, NVMF_SIGNAL_EVENT);
}

void nvmf_event_ns_changed(struct nvmf_ctrlr *ctrlr, uint32_t nsid)
{
	/* With another change unread, a notice is due already: let the reactor sleep. */
	if (!atomic_fetch_or(&ctrlr->changed[(nsid - 1) / 64], 1ULL << (nsid - 1) % 64))
		nvmf_events_wake(ctrlr);
}

void nvmf_events_raise(struct nvmf_subsystem *subsystem, uint32_t nsid)
{
	gyre_list_for_each(struct nvmf_ctrlr, ctrlr, &subsystem->ctrlrs, link) {
		if (!nsid)
			nvmf_events_wake(ctrlr);
		else if (nvmf_ns_seen(ctrlr, nsid))
			nvmf_event_ns_changed(ctrlr, nsid);
	}
}
