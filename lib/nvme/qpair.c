/* Polls a queue pair: its requests complete here, or fail with it, on any transport. */
#include "nvme/qpair.h"

#include <stdarg.h>
#include <stdio.h>

void nvme_qpair_fail(struct gyre_nvme_qpair *qpair, int code, const char *format, ...)
{
	va_list args;

	if (qpair->error.code)
		return;
	qpair->error.code = code;
	va_start(args, format);
	vsnprintf(qpair->error.message, sizeof(qpair->error.message), format, args);
	va_end(args);

	qpair->transport->stop(qpair);
	qpair->unsent = false;
	for (struct nvme_slot *slot = qpair->slots; qpair->outstanding; slot++)
		if (slot->request)
			nvme_slot_finish(qpair, slot, GYRE_STATUS_HOST_PATH_ERROR, 0);
	while (qpair->waiting.head)
		nvme_qpair_stop_waiting(qpair, GYRE_STATUS_HOST_PATH_ERROR);
	qpair->free = NULL;
}

void gyre_nvme_qpair_disconnect(struct gyre_nvme_qpair *qpair)
{
	nvme_qpair_fail(qpair, -ESHUTDOWN, "queue %u was disconnected", qpair->qid);
}

int gyre_nvme_qpair_error(const struct gyre_nvme_qpair *qpair, struct gyre_error *err)
{
	if (gyre_likely(!qpair->error.code))
		return 0;
	return gyre_fail(err, qpair->error.code, "%s", qpair->error.message);
}

/* What the callbacks themselves finish waits for the next poll, so that this one ends. */
static unsigned int run_callbacks(struct gyre_nvme_qpair *qpair)
{
	struct gyre_nvme_request *request = qpair->finished.head, *next;
	unsigned int count = 0;

	qpair->finished = (struct nvme_request_queue){ .tail = &qpair->finished.head };
	qpair->polls++;
	for (; request; request = next, count++) {
		next = request->next;
		request->done(request);
	}
	qpair->polls--;
	return count;
}

void nvme_qpair_drain(struct gyre_nvme_qpair *qpair)
{
	gyre_nvme_qpair_disconnect(qpair);
	while (qpair->finished.head)
		run_callbacks(qpair);
}

void gyre_nvme_qpair_flush(struct gyre_nvme_qpair *qpair)
{
	if (qpair->unsent)
		qpair->transport->flush(qpair);
}

static inline __attribute__((always_inline)) unsigned int poll_qpair(struct gyre_nvme_qpair *qpair,
								     uint64_t now, bool flush)
{
	unsigned int count;

	if (gyre_likely(!qpair->error.code))
		qpair->transport->reap(qpair);
	if (gyre_unlikely(now >= qpair->next_check))
		nvme_qpair_check(qpair, now);
	if (qpair->waiting.head)
		nvme_qpair_issue_waiting(qpair);
	count = run_callbacks(qpair);
	if (gyre_unlikely(qpair->doomed))
		gyre_nvme_qpair_destroy(qpair);
	else if (flush)
		gyre_nvme_qpair_flush(qpair);
	return count;
}

unsigned int gyre_nvme_qpair_poll(struct gyre_nvme_qpair *qpair, uint64_t now)
{
	return poll_qpair(qpair, now, true);
}

unsigned int nvme_qpair_poll_unflushed(struct gyre_nvme_qpair *qpair, uint64_t now)
{
	return poll_qpair(qpair, now, false);
}

void gyre_nvme_qpair_get_wait(struct gyre_nvme_qpair *qpair, struct gyre_nvme_wait *wait)
{
	wait->fd = qpair->error.code ? -1 : qpair->fd;
	wait->output = qpair->unsent;
	wait->deadline = nvme_qpair_has_work(qpair) ? 0 : nvme_qpair_deadline(qpair);
}
