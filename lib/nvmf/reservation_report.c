/* What hosts learn of reservations: the report, the notification log, and their two features. */
#include "nvmf/access.h"
#include "nvmf/admin.h"
#include "nvmf/reservation.h"

#include <string.h>

#define MASK_BITS 0xe

void nvmf_reservation_notify(struct nvmf_ctrlr *ctrlr, uint32_t nsid,
			     enum reservation_notice notice)
{
	struct nvmf_notices *notices = &ctrlr->notices;
	const struct nvmf_view *view = &ctrlr->views[nsid - 1];
	unsigned int count = notices->count;

	if (!notice || !view->ns || (view->muted & 1 << notice))
		return;
	notices->serial++;
	/* In a full log the newest entry takes the number, which shows the host its loss. */
	if (count == NVMF_MAX_NOTICES) {
		notices->entries[count - 1].serial = notices->serial;
		return;
	}
	notices->entries[count] = (struct nvmf_notice){ notices->serial, nsid, notice };
	notices->count++;
	nvmf_events_wake(ctrlr);
}

static void log_written(struct nvmf_request *request)
{
	nvmf_events_log_read(request, NVMF_EVENT_RESERVATION);
	nvmf_request_complete(request, GYRE_STATUS_SUCCESS);
}

static void write_log(struct nvmf_request *request)
{
	struct nvmf_notices *notices = &request->qpair->member.ctrlr->notices;
	const struct nvmf_notice *oldest = notices->entries;

	if (notices->count) {
		const struct gyre_nvme_reservation_log log = {
			.count = oldest->serial,
			.type = oldest->type,
			.available = --notices->count,
			.nsid = oldest->nsid,
		};

		nvmf_log_put(request, 0, &log, sizeof(log));
		memmove(notices->entries, oldest + 1, log.available * sizeof(*oldest));
	}
	nvmf_request_to_core(request, request->qpair->core, log_written);
}

uint16_t nvmf_reservation_log(struct nvmf_request *request)
{
	nvmf_request_to_control(request, write_log);
	return NVMF_PENDING;
}

/* Any of the host's controllers stands for it. */
static uint16_t cntlid_of(const struct nvmf_subsystem *subsystem, const struct gyre_uuid *hostid)
{
	gyre_list_for_each(struct nvmf_ctrlr, ctrlr, &subsystem->ctrlrs, link)
		if (memcmp(&ctrlr->hostid, hostid, sizeof(*hostid)) == 0)
			return ctrlr->cntlid;
	return GYRE_NVME_CNTLID_DYNAMIC;
}

static void put_report(struct nvmf_request *request, const struct nvmf_ns *ns)
{
	const struct reservation *state = ns->reservation;
	const struct gyre_nvme_reservation_data header = {
		.gen = state->generation,
		.rtype = state->type,
		.regctl = { state->count & 0xff, state->count >> 8 },
		.ptpls = state->persists,
	};
	struct gyre_iov_cursor to = { &request->data, 0 };
	size_t room = GYRE_MIN(request->data.iov_len, ((size_t)request->command.cdw10 + 1) * 4);

	gyre_iov_scatter(&to, &header, GYRE_MIN(room, sizeof(header)));
	for (unsigned int i = 0; i < state->count && to.offset < room; i++) {
		const struct registrant *registrant = &state->registrants[i];
		struct gyre_nvme_registrant_data entry = {
			.cntlid = cntlid_of(ns->subsystem, &registrant->hostid),
			.rcsts = reservation_is_held_by(state, &registrant->hostid),
			.rkey = registrant->key,
		};

		memcpy(entry.hostid, &registrant->hostid, sizeof(entry.hostid));
		gyre_iov_scatter(&to, &entry, GYRE_MIN(room - to.offset, sizeof(entry)));
	}
}

static void write_report(struct nvmf_request *request)
{
	struct nvmf_ns *ns;
	uint16_t status = nvmf_access(request, 0, &ns);

	if (!status && ns->reservation)
		put_report(request, ns);
	nvmf_request_return(request, status);
}

uint16_t nvmf_reservation_report(struct nvmf_request *request)
{
	/* The short form has no room for a fabrics host's identifier. */
	if (!(request->command.cdw11 & GYRE_NVME_EXTENDED_ID))
		return NVMF_REFUSE(HOST_ID_INCONSISTENT);
	if (request->data.iov_len / 4 <= request->command.cdw10)
		return NVMF_REFUSE(DATA_SGL_LENGTH_INVALID);
	memset(request->data.iov_base, 0, request->data.iov_len);
	nvmf_request_to_control(request, write_report);
	return NVMF_PENDING;
}

static void get_feature(struct nvmf_request *request)
{
	struct nvmf_ns *ns;
	uint16_t status = nvmf_access(request, 0, &ns);

	if (!status && (request->command.cdw10 & 0xff) == GYRE_NVME_FEATURE_RESERVATION_MASK)
		request->completion.result = request->qpair->ctrlr->views[ns->nsid - 1].muted;
	else if (!status)
		request->completion.result = ns->reservation && ns->reservation->persists;
	nvmf_request_return(request, status);
}

uint16_t nvmf_reservation_feature_get(struct nvmf_request *request)
{
	if (request->command.nsid == GYRE_NVME_NSID_ALL)
		return NVMF_REFUSE(INVALID_FIELD);
	nvmf_request_to_control(request, get_feature);
	return NVMF_PENDING;
}

uint16_t nvmf_reservation_set_mask(struct nvmf_request *request)
{
	const struct nvmf_ctrlr *ctrlr = request->qpair->ctrlr;
	uint32_t nsid = request->command.nsid, mask = request->command.cdw11 & MASK_BITS;

	if (nsid == GYRE_NVME_NSID_ALL) {
		nvmf_views_mute(ctrlr, mask);
		return GYRE_STATUS_SUCCESS;
	}
	if (!nvmf_ns_seen(ctrlr, nsid))
		return NVMF_REFUSE(INVALID_NAMESPACE);
	ctrlr->views[nsid - 1].muted = mask;
	return GYRE_STATUS_SUCCESS;
}
