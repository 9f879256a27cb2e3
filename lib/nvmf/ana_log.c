/* The ANA log. A chore writes it, so that no change falls into the middle of it. */
#include "nvmf/access.h"
#include "nvmf/admin.h"

#include <stdlib.h>

#define GROUPS_ONLY (1U << 8) /* cdw10 */

/* The log has only the groups that hold a namespace, each with its NSIDs in order. */
struct group {
	uint32_t count;
	uint32_t next; /* where its next NSID goes in the log */
};

static void put_groups(struct nvmf_request *request, const struct nvmf_ctrlr *ctrlr,
		       struct group *groups)
{
	struct gyre_nvme_ana_header header = { .chgcnt = ctrlr->ana_changes };
	uint32_t position = sizeof(header);

	for (uint32_t id = 1; id <= nvmf_ana_groups(ctrlr->subsystem); id++) {
		struct gyre_nvme_ana_group descriptor = { .grpid = id, .chgcnt = header.chgcnt };

		if (!groups[id].count)
			continue;
		descriptor.state = GYRE_NVME_ANA_OPTIMIZED + nvmf_ana_state(ctrlr, id);
		if (!(request->command.cdw10 & GROUPS_ONLY))
			descriptor.nnsids = groups[id].count;
		nvmf_log_put(request, position, &descriptor, sizeof(descriptor));
		groups[id].next = position + sizeof(descriptor);
		position = groups[id].next + descriptor.nnsids * sizeof(uint32_t);
		header.ngrps++;
	}
	nvmf_log_put(request, 0, &header, sizeof(header));
}

static void log_written(struct nvmf_request *request)
{
	nvmf_events_log_read(request, NVMF_EVENT_ANA);
	nvmf_request_complete(request, GYRE_STATUS_SUCCESS);
}

static void write_log(struct nvmf_request *request)
{
	struct nvmf_ctrlr *ctrlr = request->qpair->member.ctrlr;
	uint32_t last = ctrlr->subsystem->options->max_namespaces;
	struct group *groups = calloc(nvmf_ana_groups(ctrlr->subsystem) + 1, sizeof(*groups));

	if (!groups) {
		nvmf_request_return(request, GYRE_STATUS_INTERNAL_ERROR);
		return;
	}
	for (uint32_t i = 0; i < last; i++)
		if (ctrlr->views[i].ns)
			groups[ctrlr->views[i].anagrpid].count++;
	put_groups(request, ctrlr, groups);
	for (uint32_t nsid = 1; !(request->command.cdw10 & GROUPS_ONLY) && nsid <= last; nsid++) {
		struct group *group = &groups[ctrlr->views[nsid - 1].anagrpid];

		if (!ctrlr->views[nsid - 1].ns)
			continue;
		nvmf_log_put(request, group->next, &nsid, sizeof(nsid));
		group->next += sizeof(nsid);
	}
	free(groups);
	if (!nvmf_log_retains(request))
		ctrlr->ana_unread = false;
	nvmf_request_to_core(request, request->qpair->core, log_written);
}

uint16_t nvmf_ana_log(struct nvmf_request *request)
{
	nvmf_request_to_control(request, write_log);
	return NVMF_PENDING;
}
