/* Makes and destroys queue pairs. */
#include "nvme/ctrlr.h"
#include "util/cache_line.h"

#include <stdlib.h>
#include <unistd.h>

#define DEFAULT_DEPTH 128
#define PROBE_DEPTH   31
#define QID_RETRY_US  20000

struct gyre_nvme_qpair *nvme_qpair_alloc(struct gyre_nvme_ctrlr *ctrlr, uint16_t qid,
					 uint32_t depth)
{
	struct gyre_nvme_qpair *qpair = alloc_lines(ctrlr->transport->qpair_size);
	struct nvme_slot *slots = alloc_lines(depth * sizeof(*slots));

	if (!qpair || !slots) {
		free(qpair);
		free(slots);
		return NULL;
	}
	for (uint32_t i = 0; i < depth; i++) {
		slots[i].cid = i;
		slots[i].next_free = i + 1 < depth ? &slots[i + 1] : NULL;
	}
	qpair->submit = qpair->short_cut =
		nvme_is_local(ctrlr->transport) ? nvme_submit_slowly : nvme_submit_to_fabric;
	qpair->transport = ctrlr->transport;
	qpair->slots = qpair->free = slots;
	qpair->waiting.tail = &qpair->waiting.head;
	qpair->finished.tail = &qpair->finished.head;
	qpair->depth = depth;
	qpair->timeout = ctrlr->options.connect_timeout;
	qpair->fd = -1;
	qpair->qid = qid;
	qpair->ctrlr = ctrlr;
	return qpair;
}

int nvme_qpair_open(struct gyre_nvme_qpair *qpair, struct gyre_error *err)
{
	struct gyre_error why;
	int rc = qpair->transport->open(qpair, &why);

	if (!rc)
		return 0;
	nvme_qpair_fail(qpair, rc, "%s", why.message);
	return gyre_fail(err, rc, "%s", why.message);
}

void nvme_qpair_free(struct gyre_nvme_qpair *qpair)
{
	free(qpair->slots);
	free(qpair);
}

static int open_next_qid(struct gyre_nvme_ctrlr *ctrlr, uint32_t depth, uint8_t priority,
			 struct gyre_nvme_qpair **qpair, struct gyre_error *err)
{
	uint32_t qid = ctrlr->last_qid;
	struct gyre_nvme_qpair *made;
	int rc;

	do
		qid = qid % ctrlr->info.io_queues + 1;
	while (ctrlr->qid_taken[qid]);
	made = nvme_qpair_alloc(ctrlr, qid, depth);
	if (!made)
		return gyre_fail_nomem(err);
	made->priority = priority;
	ctrlr->last_qid = qid;
	ctrlr->qid_taken[qid] = true;
	ctrlr->io_qpair_count++;

	rc = nvme_qpair_open(made, err);
	if (rc)
		gyre_nvme_qpair_destroy(made);
	else
		*qpair = made;
	return rc;
}

int gyre_nvme_qpair_create(struct gyre_nvme_ctrlr *ctrlr,
			   const struct gyre_nvme_qpair_options *options,
			   struct gyre_nvme_qpair **qpair, struct gyre_error *err)
{
	NVME_CTRLR_SCOPE(ctrlr);
	struct gyre_nvme_qpair_options given = { .size = sizeof(given) };
	uint64_t deadline = gyre_clock() + ctrlr->options.connect_timeout;
	int rc = gyre_nvme_qpair_error(ctrlr->admin, err);
	uint32_t depth;

	if (rc)
		return rc;
	if (ctrlr->io_qpair_count >= ctrlr->info.io_queues)
		return gyre_fail(err, -ENOSPC, "all %u I/O queues that %s grants are in use",
				 ctrlr->info.io_queues, ctrlr->name);
	if (sized_check(gyre_nvme_qpair_options, options, err))
		return -EINVAL;
	sized_copy(&given, options);
	if (given.priority > GYRE_NVME_PRIORITY_URGENT)
		return gyre_fail(err, -EINVAL, "priority %u is not an enum gyre_nvme_priority",
				 given.priority);
	depth = GYRE_MIN(given.depth ? given.depth : DEFAULT_DEPTH, ctrlr->info.max_depth);

	/* A target frees a queue id only some time after its connection has closed. */
	while ((rc = open_next_qid(ctrlr, depth, given.priority, qpair, err)) == -EBUSY &&
	       gyre_clock() < deadline)
		usleep(QID_RETRY_US);
	if (rc)
		return rc;
	(*qpair)->timeout = GYRE_MIN(given.timeout, GYRE_NEVER / 2);
	(*qpair)->aborts = nvme_is_local(ctrlr->transport) && !given.no_abort;
	(*qpair)->next_check = 0;
	return 0;
}

/* A target knows a controller for as long as any of its queues has a command left. */
bool gyre_nvme_ctrlr_is_forgotten(struct gyre_nvme_ctrlr *ctrlr, uint16_t cntlid)
{
	NVME_CTRLR_SCOPE(ctrlr);
	uint16_t own = ctrlr->info.cntlid;
	struct gyre_nvme_qpair *probe;
	int rc;

	if (cntlid == own || nvme_is_local(ctrlr->transport))
		return true;
	probe = nvme_qpair_alloc(ctrlr, 1, GYRE_MIN(PROBE_DEPTH, ctrlr->info.max_depth));
	if (!probe)
		return false;
	ctrlr->info.cntlid = cntlid;
	rc = nvme_qpair_open(probe, NULL);
	ctrlr->info.cntlid = own;
	nvme_qpair_drain(probe);
	ctrlr->transport->close(probe);
	nvme_qpair_free(probe);
	return rc == -ESTALE;
}

static void release(struct gyre_nvme_qpair *qpair)
{
	struct gyre_nvme_ctrlr *ctrlr = qpair->ctrlr;
	NVME_CTRLR_SCOPE(ctrlr);

	if (qpair->transport->quiesce)
		qpair->transport->quiesce(qpair);
	gyre_nvme_qpair_disconnect(qpair);
	nvme_group_remove(qpair);
	qpair->transport->close(qpair);
	ctrlr->qid_taken[qpair->qid] = false;
	ctrlr->io_qpair_count--;
}

void gyre_nvme_qpair_destroy(struct gyre_nvme_qpair *qpair)
{
	if (!qpair)
		return;
	/* At once, since a callback may go on to detach the controller. */
	if (!qpair->doomed) {
		qpair->doomed = true;
		/* A connection need not wait for the controller's lock. */
		if (!qpair->transport->quiesce)
			gyre_nvme_qpair_disconnect(qpair);
		release(qpair);
	}
	if (qpair->polls)
		return;
	nvme_qpair_drain(qpair);
	nvme_qpair_free(qpair);
}
