/* Keeps each controller's views of the namespaces, and judges commands by them. */
#include "nvmf/access.h"
#include "nvmf/admin.h"
#include "nvmf/reservation.h"

#include <stdlib.h>

#define ALL_RIGHTS (NVMF_MAY_READ | NVMF_MAY_WRITE)

uint16_t nvmf_access(const struct nvmf_request *request, unsigned int rights, struct nvmf_ns **ns)
{
	const struct nvmf_qpair *qpair = request->qpair;
	const struct nvmf_view *view;

	*ns = nvmf_ns_seen(qpair->ctrlr, request->command.nsid);
	/* The host will repeat it elsewhere and move on, so a later step would undo its work. */
	if (atomic_load(&qpair->closing))
		return GYRE_STATUS_ABORTED_SQ_DELETION;
	if (!*ns || (*ns)->epoch > request->epoch)
		return NVMF_REFUSE(INVALID_NAMESPACE);
	view = &qpair->ctrlr->views[request->command.nsid - 1];
	if (view->fence > request->epoch)
		return NVMF_REFUSE(ABORTED_PREEMPTED);
	if (view->ana_state == NVMF_ANA_INACCESSIBLE)
		return GYRE_STATUS_ANA_INACCESSIBLE;
	return rights & ~view->rights ? NVMF_REFUSE(RESERVATION_CONFLICT) : GYRE_STATUS_SUCCESS;
}

void nvmf_views_mute(const struct nvmf_ctrlr *ctrlr, uint8_t mask)
{
	for (uint32_t i = 0; i < ctrlr->subsystem->options->max_namespaces; i++)
		if (ctrlr->views[i].ns)
			ctrlr->views[i].muted = mask;
}

/* ns is NULL for one that the controller does not have. */
static void fill(struct nvmf_ctrlr *ctrlr, uint32_t nsid, struct nvmf_ns *ns)
{
	struct nvmf_view *view = &ctrlr->views[nsid - 1];
	bool direct = false;

	if (ns) {
		view->anagrpid = ns->anagrpid;
		view->ana_state = nvmf_ana_state(ctrlr, ns->anagrpid);
		view->rights = reservation_rights(ns->reservation, &ctrlr->hostid);
		direct = view->ana_state != NVMF_ANA_INACCESSIBLE && view->rights == ALL_RIGHTS &&
			 !view->fence && !ns->info->dif.md_size;
	}
	view->ns = ns;
	ctrlr->direct[nsid - 1] = direct ? ns : NULL;
}

static struct nvmf_ns *find_visible(const struct nvmf_ctrlr *ctrlr, uint32_t nsid)
{
	struct nvmf_ns *ns = nvmf_ns_find(ctrlr->subsystem, nsid);

	return ns && nvmf_ns_is_visible(ns, ctrlr->hostnqn) ? ns : NULL;
}

bool nvmf_views_create(struct nvmf_ctrlr *ctrlr)
{
	uint32_t count = ctrlr->subsystem->options->max_namespaces;

	ctrlr->views = calloc(count + 1, sizeof(*ctrlr->views) + sizeof(*ctrlr->direct));
	if (!ctrlr->views)
		return false;
	ctrlr->direct = (void *)(ctrlr->views + count);
	for (uint32_t nsid = 1; nsid <= count; nsid++) {
		struct nvmf_ns *ns = find_visible(ctrlr, nsid);

		if (ns)
			fill(ctrlr, nsid, ns);
	}
	return true;
}

void nvmf_view_update(struct nvmf_ctrlr *ctrlr, uint32_t nsid)
{
	struct nvmf_view *view = &ctrlr->views[nsid - 1];
	struct nvmf_ns *ns = find_visible(ctrlr, nsid), *former = view->ns;
	uint32_t anagrpid = view->anagrpid;
	uint8_t ana_state = view->ana_state;

	if (ns && !former)
		view->muted = 0;
	/* A fence outlasts a spell of being hidden, and ends only with its namespace. */
	if (ns && view->fence < ns->epoch)
		view->fence = 0;
	fill(ctrlr, nsid, ns);
	if (ns != former || anagrpid != view->anagrpid)
		nvmf_event_ns_changed(ctrlr, nsid);
	/* A namespace that comes or goes changes the ANA log too, but its own notice says so. */
	if (ns != former) {
		ctrlr->ana_changes++;
	} else if (anagrpid != view->anagrpid || ana_state != view->ana_state) {
		ctrlr->ana_changes++;
		if (!atomic_exchange(&ctrlr->ana_unread, true))
			nvmf_events_wake(ctrlr);
	}
}

void nvmf_views_update(const struct nvmf_subsystem *subsystem, uint32_t nsid)
{
	gyre_list_for_each(struct nvmf_ctrlr, ctrlr, &subsystem->ctrlrs, link)
		nvmf_view_update(ctrlr, nsid);
}

int nvmf_ns_drain(struct nvmf_ns *ns, struct gyre_error *err)
{
	int rc;

	if (gyre_list_empty(&ns->subsystem->ctrlrs))
		return 0;
	nvmf_ns_turn_begin(ns);
	rc = gyre_bdev_drain(ns->handle, err);
	nvmf_ns_turn_end(ns);
	return rc;
}
