/* Controllers as the control side sees them: their ids, their members, and dropping those. */
#include "nvmf/access.h"
#include "nvmf/admin.h"
#include "nvmf/subsystem.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare_cntlids(const void *a, const void *b)
{
	return *(const uint16_t *)a - *(const uint16_t *)b;
}

struct nvmf_ctrlr *nvmf_ctrlr_find(const struct nvmf_subsystem *subsystem, uint16_t cntlid)
{
	uint16_t **found = tfind(&cntlid, &subsystem->ctrlrs_by_id, compare_cntlids);

	return found ? gyre_container_of(*found, struct nvmf_ctrlr, cntlid) : NULL;
}

struct nvmf_qpair *nvmf_ctrlr_find_qpair(const struct nvmf_ctrlr *ctrlr, uint16_t qid)
{
	gyre_list_for_each(struct nvmf_qpair, qpair, &ctrlr->qpairs, member.link)
		if (qpair->member.qid == qid)
			return qpair;
	return NULL;
}

/* 0 if none is free. Ids go round, since a host may still remember the last one. */
static uint16_t take_cntlid(struct nvmf_subsystem *subsystem)
{
	unsigned int min = subsystem->options->min_cntlid, max = subsystem->options->max_cntlid;
	unsigned int cntlid = subsystem->last_cntlid;

	for (unsigned int tries = min; tries <= max; tries++) {
		cntlid = cntlid < min || cntlid >= max ? min : cntlid + 1;
		if (!nvmf_ctrlr_find(subsystem, cntlid))
			return subsystem->last_cntlid = cntlid;
	}
	return 0;
}

void nvmf_ctrlr_join(struct nvmf_ctrlr *ctrlr, struct nvmf_qpair *qpair, uint16_t qid)
{
	qpair->member.ctrlr = ctrlr;
	qpair->member.qid = qid;
	gyre_list_append(&ctrlr->qpairs, &qpair->member.link);
	if (qid)
		atomic_fetch_add(&ctrlr->io_qpairs, 1);
	else
		ctrlr->admin = qpair;
}

uint16_t nvmf_ctrlr_create(struct nvmf_subsystem *subsystem, struct nvmf_qpair *admin,
			   const struct gyre_nvme_connect_data *data)
{
	uint16_t cntlid = take_cntlid(subsystem);
	struct nvmf_ctrlr *ctrlr;

	if (!cntlid)
		return GYRE_STATUS_CONNECT_CONTROLLER_BUSY;
	ctrlr = calloc(1, sizeof(*ctrlr) + nvmf_changed_words(subsystem) * sizeof(uint64_t));
	if (!ctrlr)
		return GYRE_STATUS_CONNECT_CONTROLLER_BUSY;

	ctrlr->subsystem = subsystem;
	ctrlr->transport = admin->port->transport;
	ctrlr->cntlid = cntlid;
	memcpy(&ctrlr->hostid, data->hostid, sizeof(ctrlr->hostid));
	memcpy(ctrlr->hostnqn, data->hostnqn, sizeof(ctrlr->hostnqn));
	ctrlr->generation = nvmf_discovery_generation();
	ctrlr->admin = admin;
	if (!nvmf_views_create(ctrlr) ||
	    !tsearch(&ctrlr->cntlid, &subsystem->ctrlrs_by_id, compare_cntlids)) {
		free(ctrlr->views);
		free(ctrlr);
		return GYRE_STATUS_CONNECT_CONTROLLER_BUSY;
	}
	gyre_list_init(&ctrlr->qpairs);
	gyre_list_append(&subsystem->ctrlrs, &ctrlr->link);
	nvmf_ctrlr_join(ctrlr, admin, 0);
	return GYRE_STATUS_SUCCESS;
}

static void add_counts(struct nvmf_io_counts *sum, const struct nvmf_io_counts *counts)
{
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(sum->moved); i++) {
		nvmf_count(&sum->moved[i].commands, counts->moved[i].commands);
		nvmf_count(&sum->moved[i].bytes, counts->moved[i].bytes);
	}
	nvmf_count(&sum->media_errors, counts->media_errors);
}

void nvmf_ctrlr_counts_sum(const struct nvmf_ctrlr *ctrlr, struct nvmf_io_counts *sum)
{
	add_counts(sum, &ctrlr->counts);
	gyre_list_for_each(struct nvmf_qpair, qpair, &ctrlr->qpairs, member.link)
		add_counts(sum, &qpair->counts);
}

void nvmf_counts_sum(const struct nvmf_subsystem *subsystem, struct nvmf_io_counts *sum)
{
	add_counts(sum, &subsystem->counts);
	gyre_list_for_each(struct nvmf_ctrlr, ctrlr, &subsystem->ctrlrs, link)
		gyre_list_for_each(struct nvmf_qpair, qpair, &ctrlr->qpairs, member.link)
			add_counts(sum, &qpair->counts);
}

static void drop_io_queues(const struct nvmf_ctrlr *ctrlr)
{
	gyre_list_for_each(struct nvmf_qpair, qpair, &ctrlr->qpairs, member.link)
		if (qpair->member.qid)
			nvmf_qpair_signal(qpair, NVMF_SIGNAL_DROP);
}

static void resume_if_stopped(struct nvmf_ctrlr *ctrlr)
{
	struct nvmf_request *request = ctrlr->stopping;

	if (!request || atomic_load(&ctrlr->io_qpairs))
		return;
	ctrlr->stopping = NULL;
	nvmf_request_to_core(request, request->qpair->core, request->then);
}

void nvmf_ctrlr_stop_io(struct nvmf_request *request, void (*then)(struct nvmf_request *))
{
	struct nvmf_ctrlr *ctrlr = request->qpair->member.ctrlr;

	request->then = then;
	ctrlr->stopping = request;
	drop_io_queues(ctrlr);
	resume_if_stopped(ctrlr);
}

void nvmf_ctrlr_leave(struct nvmf_qpair *qpair)
{
	struct nvmf_ctrlr *ctrlr = qpair->member.ctrlr;

	gyre_list_remove(&qpair->member.link);
	add_counts(&ctrlr->subsystem->counts, &qpair->counts);
	add_counts(&ctrlr->counts, &qpair->counts);
	if (qpair->member.qid) {
		atomic_fetch_sub(&ctrlr->io_qpairs, 1);
		resume_if_stopped(ctrlr);
	} else {
		ctrlr->admin = NULL;
		drop_io_queues(ctrlr);
	}
	if (gyre_list_empty(&ctrlr->qpairs)) {
		gyre_list_remove(&ctrlr->link);
		tdelete(&ctrlr->cntlid, &ctrlr->subsystem->ctrlrs_by_id, compare_cntlids);
		free(ctrlr->views);
		free(ctrlr);
	}
}

/* Returns how many are still there. An admin queue takes its I/O queues with it. */
static unsigned int drop_members(const struct nvmf_ctrlr *ctrlr, const struct nvmf_port *port)
{
	bool all = !port || !ctrlr->admin || ctrlr->admin->port == port;
	unsigned int count = 0;

	gyre_list_for_each(struct nvmf_qpair, qpair, &ctrlr->qpairs, member.link) {
		if (!all && qpair->port != port)
			continue;
		if (!atomic_load(&qpair->closing))
			nvmf_qpair_signal(qpair, NVMF_SIGNAL_DROP);
		count++;
	}
	return count;
}

int nvmf_ctrlrs_drop(struct nvmf_subsystem *subsystem, const char *hostnqn,
		     const struct nvmf_port *port, uint64_t timeout, struct gyre_error *err)
{
	uint64_t deadline = gyre_clock() + timeout;
	unsigned int left;

	do {
		left = 0;
		gyre_list_for_each(struct nvmf_ctrlr, ctrlr, &subsystem->ctrlrs, link)
			if (!hostnqn || strcmp(ctrlr->hostnqn, hostnqn) == 0)
				left += drop_members(ctrlr, port);
		if (!left)
			return 0;
	} while (chore_wait(deadline));

	return gyre_fail(err, -ETIMEDOUT,
			 "%u connections to %s are closed, but a device still has their I/O", left,
			 subsystem->options->nqn);
}
