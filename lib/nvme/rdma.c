/* The RDMA transport's queue pairs: opening one, posting and polling, and its end. */
#include "nvme/rdma.h"

#include "nvme/ctrlr.h"
#include "rdma/wire.h"
#include "util/cache_line.h"

#include <gyre/env.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#define POLL_MAX 64
#define LINGER	 (100 * GYRE_NS_PER_US)

/* Only before the first command, while the slots are still in order. */
static void limit_depth(struct gyre_nvme_qpair *qpair, uint32_t depth)
{
	qpair->depth = GYRE_MAX(GYRE_MIN(qpair->depth, depth), 1);
	qpair->slots[qpair->depth - 1].next_free = NULL;
}

static int open_ring(struct rdma_host *host, struct gyre_error *err)
{
	const struct rdma_device *device = host->queue.device;
	uint32_t shared = host->qpair.qid ? host->qpair.ctrlr->options.rdma.srq_size : 0;
	struct rdma_ring_shape shape = { host->qpair.depth + 1, sizeof(struct gyre_nvme_completion),
					 0, GYRE_ANY_NODE };
	int rc = shared ? rdma_shared_get(device, shared, &host->ring, err) : 0;

	if (rc || host->ring)
		return rc;
	host->ring = &host->own_ring;
	return rdma_ring_open(host->ring, device, shape, &host->returns, err);
}

static int open_queues(struct rdma_host *host, struct gyre_error *err)
{
	struct gyre_nvme_qpair *qpair = &host->qpair;
	struct rdma_queue *queue = &host->queue;
	const struct ibv_device_attr *limits = &queue->device->limits;
	uint32_t most = GYRE_MIN(limits->max_qp_wr, limits->max_cqe / 2);
	int rc;

	limit_depth(qpair, most - 1);
	queue->ops = &rdma_host_queue_ops;
	queue->capacity = GYRE_MIN(2 * qpair->depth, most); /* a bind and a send for each */
	queue->max_sge = 2;
	queue->max_inline = sizeof(struct gyre_nvme_command);
	host->cq.linger = qpair->qid ? LINGER : 0;
	rc = open_ring(host, err);
	if (!rc)
		rc = rdma_cq_open(&host->cq, queue->device, queue->capacity + qpair->depth + 1,
				  qpair->qid, err);
	if (!rc)
		rc = rdma_queue_open(queue, &host->cq, host->ring, err);
	if (!rc && host->returns.count &&
	    rdma_returns_post(&host->returns, host->ring, queue->id->qp))
		return gyre_fail(err, -EIO, "%s cannot fill a receive queue", queue->device->name);
	return rc;
}

static int open_transfers(struct rdma_host *host, struct gyre_error *err)
{
	const struct rdma_device *device = host->queue.device;
	uint32_t depth = host->qpair.depth;

	host->transfers = alloc_lines(depth * sizeof(*host->transfers));
	host->commands = rdma_device_alloc(device, depth * sizeof(*host->commands), GYRE_ANY_NODE,
					   &host->commands_key);
	if (!host->transfers || !host->commands)
		return gyre_fail_nomem(err);
	host->transfer_count = depth;
	/* A slot that gets no window does without. */
	for (uint32_t i = 0; device->windows && i < depth; i++) {
		struct rdma_transfer *transfer = &host->transfers[i];

		transfer->window = ibv_alloc_mw(device->pd, IBV_MW_TYPE_2);
		if (transfer->window)
			transfer->key = transfer->window->rkey;
	}
	return 0;
}

/* One descriptor stands for completions and for the connection's end. */
static int open_descriptor(struct rdma_host *host, struct gyre_error *err)
{
	struct epoll_event input = { .events = EPOLLIN };
	int fd = epoll_create1(EPOLL_CLOEXEC);

	host->qpair.fd = fd;
	if (fd < 0 || epoll_ctl(fd, EPOLL_CTL_ADD, host->cq.channel->fd, &input) ||
	    epoll_ctl(fd, EPOLL_CTL_ADD, host->channel->fd, &input))
		return gyre_fail_errno(err, "cannot watch an RDMA connection");
	return 0;
}

static int host_open(struct gyre_nvme_qpair *qpair, struct gyre_error *err)
{
	struct rdma_host *host = rdma_host_of(qpair);
	int rc = rdma_host_resolve(host, err);

	if (!rc)
		rc = rdma_device_get(host->queue.id, false, &host->queue.device, err);
	if (!rc)
		rc = open_queues(host, err);
	if (!rc)
		rc = open_descriptor(host, err);
	if (!rc)
		rc = rdma_host_connect(host, err);
	if (rc < 0)
		return rc;
	limit_depth(qpair, rc);
	rc = open_transfers(host, err);
	if (!rc)
		rc = nvme_fabrics_connect(qpair, err);
	if (qpair->qid && host->queue.max_sge > 1)
		host->in_capsule_max = nvme_fabrics_capsule_room(&qpair->ctrlr->info);
	return rc;
}

static int host_configure(struct gyre_nvme_ctrlr *ctrlr, struct gyre_error *err)
{
	ctrlr->info.max_transfer =
		GYRE_MIN(ctrlr->info.max_transfer, RDMA_KEYED_LENGTH_MAX / 2 + 1);
	return 0;
}

static void lose(struct rdma_host *host, const char *why)
{
	nvme_qpair_fail(&host->qpair, -ECONNRESET, "queue %u lost its connection: %s",
			host->qpair.qid, why);
}

static void host_flush(struct gyre_nvme_qpair *qpair)
{
	struct rdma_host *host = rdma_host_of(qpair);
	int rc = 1;

	/* What does not fit now follows a completion. */
	qpair->unsent = false;
	while (rc > 0 && rdma_queue_has_backlog(&host->queue))
		rc = rdma_queue_post(&host->queue);
	if (gyre_unlikely(rc < 0))
		lose(host, "the adapter refused a work request");
}

/* Once the queue pair has failed, this only collects receive buffers. */
static int poll_once(struct rdma_host *host)
{
	struct ibv_wc completions[POLL_MAX];
	int count = rdma_cq_poll(&host->cq, completions, POLL_MAX);

	for (int i = 0; i < count; i++) {
		const struct ibv_wc *completion = &completions[i];
		struct rdma_receive *receive = rdma_receive_of(completion);

		if (gyre_unlikely(completion->status))
			lose(host, ibv_wc_status_str(completion->status));
		else if (gyre_likely(!host->qpair.error.code) && receive)
			rdma_host_take_response(host, receive->head, completion);
		else if (gyre_likely(!host->qpair.error.code))
			rdma_queue_retire(&host->queue, completion);
		if (receive)
			rdma_returns_add(&host->returns, receive);
	}
	return count;
}

/* Before any callback can send a command that needs them. */
static int collect(struct rdma_host *host)
{
	int count, total = 0;

	do {
		count = poll_once(host);
		total += count;
	} while (count == POLL_MAX);
	if (host->returns.count && (host->ring->srq || !host->qpair.error.code) &&
	    rdma_returns_post(&host->returns, host->ring, host->queue.id->qp))
		return -EIO;
	return count < 0 ? count : total;
}

static void hear_connection_manager(struct rdma_host *host)
{
	enum rdma_cm_event_type type;
	struct rdma_cm_event *event;

	if (rdma_get_cm_event(host->channel, &event))
		return;
	type = event->event;
	rdma_ack_cm_event(event);
	lose(host, type == RDMA_CM_EVENT_DISCONNECTED	  ? "the target closed it"
		   : type == RDMA_CM_EVENT_DEVICE_REMOVAL ? "the RDMA device was removed"
							  : rdma_event_str(type));
}

static void host_reap(struct gyre_nvme_qpair *qpair)
{
	struct rdma_host *host = rdma_host_of(qpair);
	int rc = collect(host);

	if (!rc && (rc = rdma_cq_rest(&host->cq, gyre_clock())) > 0) {
		rc = collect(host);
		hear_connection_manager(host);
	}
	if (gyre_unlikely(rc < 0))
		lose(host, "the adapter has failed");
	qpair->unsent = !qpair->error.code && rdma_queue_has_backlog(&host->queue);
}

static void free_window(struct rdma_transfer *transfer)
{
	if (transfer->window)
		ibv_dealloc_mw(transfer->window);
	transfer->window = NULL;
}

/* Destroying the queue pair may discard completions, whose buffers the shared queue would lose. */
static void rescue_shared_buffers(struct rdma_host *host)
{
	uint64_t deadline = gyre_clock() + RDMA_LAST_WQE_TIMEOUT, now;

	/* Another thread may read the event, so the descriptor alone will not do. */
	for (rdma_events_take(); !host->queue.fate.last_wqe && (now = gyre_clock()) < deadline;
	     rdma_events_take())
		sock_wait(host->queue.device->events, POLLIN, now + GYRE_NS_PER_MS);
	collect(host);
}

/* Only its destruction promises that no DMA is under way, although that takes a system call. */
static void host_stop(struct gyre_nvme_qpair *qpair)
{
	struct rdma_host *host = rdma_host_of(qpair);

	if (!host->queue.id || !host->queue.id->qp)
		return;
	rdma_queue_break(&host->queue);
	if (host->ring->srq)
		rescue_shared_buffers(host);
	/* An open window can hold on to its queue pair. */
	for (uint32_t i = 0; i < host->transfer_count; i++)
		if (host->transfers[i].bound)
			free_window(&host->transfers[i]);
	rdma_queue_close(&host->queue);
}

static void host_close(struct gyre_nvme_qpair *qpair)
{
	struct rdma_host *host = rdma_host_of(qpair);

	if (qpair->fd >= 0)
		close(qpair->fd);
	for (uint32_t i = 0; i < host->transfer_count; i++) {
		free_window(&host->transfers[i]);
		rdma_bounce_free(&host->transfers[i].bounce);
	}
	free(host->transfers);
	gyre_dma_free(host->commands);
	if (host->ring && host->ring->srq) {
		if (host->cq.cq)
			collect(host);
		rdma_shared_put(host->ring);
	}
	rdma_ring_close(&host->own_ring);
	rdma_cq_close(&host->cq);
	rdma_device_put(host->queue.device);
	rdma_id_destroy(host->queue.id);
	rdma_channel_close(host->channel);
}

const struct nvme_transport nvme_rdma_transport = {
	.trtype = GYRE_NVME_TRTYPE_RDMA,
	.qpair_size = sizeof(struct rdma_host),
	.open = host_open,
	.close = host_close,
	.read_register = nvme_fabrics_get_property,
	.write_register = nvme_fabrics_set_property,
	.issue = rdma_host_issue,
	.flush = host_flush,
	.reap = host_reap,
	.stop = host_stop,
	.configure = host_configure,
};
