/* A queue on its core: polling while busy, sleeping on the kick, interrupts, start and stop. */
#include "serve/placement.h"
#include "vhost/vhost.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define BATCH	     32
#define SPIN_NS	     (300 * GYRE_NS_PER_US)
#define WINDOW_NS    (10 * GYRE_NS_PER_MS) /* over which coalescing measures the rate */
#define MAX_DELAY_NS WINDOW_NS

/* Only the queue's core writes these, so they need no locked instruction. */
#define COUNT(counter, step)                                                                   \
	atomic_store_explicit(&(counter),                                                      \
			      atomic_load_explicit(&(counter), memory_order_relaxed) + (step), \
			      memory_order_release)

static void interrupt(void *arg)
{
	struct vhost_queue *queue = arg;

	if (queue->call >= 0 && virtqueue_wants_interrupt(&queue->ring)) {
		eventfd_write(queue->call, 1);
		COUNT(queue->counts.interrupts, 1);
	}
}

/* The delay grows with how far the rate of requests is above the threshold. */
static uint64_t interrupt_delay(struct vhost_queue *queue)
{
	const struct vhost_controller *controller = queue->session->controller;
	uint64_t base = controller->delay_base_us * GYRE_NS_PER_US, threshold, elapsed, rate;

	if (!base)
		return 0;
	elapsed = gyre_now() - queue->window_start;
	if (elapsed < WINDOW_NS)
		return queue->delay;
	threshold = GYRE_MAX(controller->iops_threshold, 1);
	rate = (queue->counts.requests - queue->window_requests) * GYRE_NS_PER_SEC / elapsed;
	queue->window_start = gyre_now();
	queue->window_requests = queue->counts.requests;
	queue->delay = rate <= threshold ? 0
					 : GYRE_MIN((double)base * (rate - threshold) / threshold,
						    MAX_DELAY_NS);
	return queue->delay;
}

static void flush(struct gyre_work *work)
{
	struct vhost_queue *queue = gyre_container_of(work, struct vhost_queue, flush);
	uint64_t delay = interrupt_delay(queue);

	queue->flush_queued = false;
	if (!delay)
		interrupt(queue);
	else if (gyre_timer_deadline(queue->timer) == GYRE_NEVER)
		gyre_timer_set(queue->timer, gyre_now() + delay);
}

static bool memory_is_lost(struct vhost_session *session)
{
	if (gyre_likely(!session->memory.lost))
		return false;
	vhost_session_fail(session, "its memory is lost");
	return true;
}

struct vhost_request *vhost_queue_take(struct vhost_queue *queue)
{
	struct vhost_request *request = queue->session->failed ? NULL : virtqueue_pop(queue);

	if (memory_is_lost(queue->session) || !request)
		return NULL;
	COUNT(queue->in_flight, 1);
	return request;
}

bool vhost_queue_serve(struct vhost_queue *queue, void (*start)(struct vhost_request *request))
{
	struct vhost_request *request;
	unsigned int count = 0;

	for (; count < BATCH && (request = vhost_queue_take(queue)); count++)
		start(request);
	return count;
}

static void retire(struct vhost_queue *queue)
{
	COUNT(queue->in_flight, -1);
	if (gyre_unlikely(!queue->poller))
		gyre_control_notify();
}

void vhost_request_complete(struct vhost_request *request, uint32_t written)
{
	struct vhost_queue *queue = request->queue;

	/* A write from memory that has gone may have stored zeroes, so it is never acknowledged. */
	if (!memory_is_lost(queue->session))
		virtqueue_push(&queue->ring, request, written);
	COUNT(queue->counts.requests, 1);
	queue->last_work = gyre_now();
	if (!queue->flush_queued) {
		queue->flush_queued = true;
		gyre_defer_flush(&queue->flush);
	}
	retire(queue);
}

void vhost_request_reject(struct vhost_request *request)
{
	vhost_session_fail(
		request->queue->session,
		"queue %u: the request at descriptor %u has no room for its header or its reply",
		request->queue->index, request->head);
	retire(request->queue);
}

static void clear_kick(struct vhost_queue *queue)
{
	eventfd_t count;

	errno = 0;
	if (!eventfd_read(queue->kick, &count) || errno == EAGAIN)
		return;
	vhost_session_fail(queue->session, "queue %u: its kick is not an eventfd", queue->index);
	gyre_poller_watch(queue->poller, false, false);
}

static enum gyre_poll_result queue_poll(void *arg)
{
	struct vhost_queue *queue = arg;
	bool (*serve)(struct vhost_queue *) = queue->session->controller->kind->serve;

	if (!queue->spinning || !serve(queue)) {
		if (queue->spinning && gyre_now() - queue->last_work < SPIN_NS)
			return GYRE_POLL_WAITING;
		if (queue->spinning)
			virtqueue_want_kicks(&queue->ring, true);
		clear_kick(queue);
		queue->spinning = serve(queue);
		if (!queue->spinning)
			return GYRE_POLL_IDLE;
		virtqueue_want_kicks(&queue->ring, false);
	}
	queue->last_work = gyre_now();
	return GYRE_POLL_BUSY;
}

static void retry(void *arg)
{
	gyre_poller_wake(((struct vhost_queue *)arg)->poller);
}

static int begin_on_core(void *arg)
{
	struct vhost_queue *queue = arg;

	queue->timer = gyre_timer_create(interrupt, queue);
	queue->retry = gyre_timer_create(retry, queue);
	if (queue->timer && queue->retry)
		queue->poller = gyre_poller_create(queue->kick, queue_poll, queue);
	if (!queue->poller) {
		int rc = queue->timer && queue->retry ? -errno : -ENOMEM;

		gyre_timer_destroy(queue->timer);
		gyre_timer_destroy(queue->retry);
		return rc;
	}
	queue->began = gyre_clock();
	gyre_list_init(&queue->link);
	if (queue->session->controller->kind->one_core)
		gyre_list_append(&queue->session->queues, &queue->link);
	/* A daemon that was killed may have left kicks off, and an interrupt unsent. */
	virtqueue_recover(queue);
	virtqueue_want_kicks(&queue->ring, true);
	if (queue->ring.next_used || queue->ring.recovered.head)
		interrupt(queue);
	return 0;
}

/* A reactor must never block on it, whatever the front end has sent. */
static int copy_descriptor(int fd, int *copy, struct gyre_error *err)
{
	*copy = -1;
	if (fd < 0)
		return 0;
	if (fcntl(fd, F_SETFL, O_NONBLOCK) || (*copy = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
		return gyre_fail_errno(err, "cannot keep its eventfd");
	return 0;
}

static void queue_free(struct vhost_queue *queue)
{
	if (queue->kick >= 0)
		close(queue->kick);
	if (queue->call >= 0)
		close(queue->call);
	virtqueue_free(&queue->ring);
	placement_unpick(queue->core);
	free(queue);
}

static unsigned int choose_core(const struct vhost_session *session)
{
	if (session->controller->kind->one_core && session->running)
		return placement_pin(session->core);
	return placement_pick(session->controller->excluded, GYRE_ANY_NODE);
}

int vhost_queue_start(struct vhost_session *session, unsigned int index, int kick, int call,
		      struct gyre_error *err)
{
	struct vhost_queue *queue = malloc(sizeof(*queue));
	int rc;

	if (!queue)
		return gyre_fail_nomem(err);
	*queue = (struct vhost_queue){ .session = session,
				       .index = index,
				       .core = choose_core(session),
				       .kick = -1,
				       .call = -1,
				       .flush.fn = flush };
	rc = kick < 0 ? gyre_fail(err, -EINVAL, "it has no eventfd for kicks")
		      : virtqueue_init(queue, &session->rings[index], err);
	rc = rc ?: copy_descriptor(kick, &queue->kick, err);
	rc = rc ?: copy_descriptor(call, &queue->call, err);
	if (!rc && (rc = gyre_run_on(queue->core, begin_on_core, queue)))
		gyre_fail(err, rc, "cannot watch for its kicks: %s", strerror(-rc));
	if (rc) {
		queue_free(queue);
		return rc;
	}
	session->core = queue->core;
	session->running++;
	session->rings[index].queue = queue;
	vhost_queue_wake(queue); /* for any event that came during the wait */
	return 0;
}

void vhost_queue_wake(const struct vhost_queue *queue)
{
	eventfd_write(queue->kick, 1);
}

struct call_change {
	struct vhost_queue *queue;
	int call;
};

static int change_call_on_core(void *arg)
{
	struct call_change *change = arg;
	struct vhost_queue *queue = change->queue;

	if (queue->call >= 0)
		close(queue->call);
	queue->call = change->call;
	if (queue->counts.requests || queue->ring.next_used)
		interrupt(queue); /* the last may have gone to the old one */
	return 0;
}

int vhost_queue_set_call(struct vhost_queue *queue, int call, struct gyre_error *err)
{
	struct call_change change = { .queue = queue };

	return copy_descriptor(call, &change.call, err)
		       ?: gyre_run_on(queue->core, change_call_on_core, &change);
}

static int halt_on_core(void *arg)
{
	struct vhost_queue *queue = arg;

	gyre_poller_destroy(queue->poller);
	gyre_timer_destroy(queue->retry);
	queue->poller = NULL;
	queue->retry = NULL;
	gyre_list_remove(&queue->link);
	return 0;
}

void vhost_queue_halt(struct vhost_queue *queue)
{
	gyre_run_on(queue->core, halt_on_core, queue);
}

/* At the top of the loop, so after the flush of the last completion. */
static int end_on_core(void *arg)
{
	struct vhost_queue *queue = arg;

	if (gyre_timer_deadline(queue->timer) != GYRE_NEVER)
		interrupt(queue);
	gyre_timer_destroy(queue->timer);
	virtqueue_want_kicks(&queue->ring, true);
	return 0;
}

int vhost_queue_stop(struct vhost_queue *queue, struct gyre_error *err)
{
	uint64_t deadline = gyre_clock() + GYRE_DRAIN_TIMEOUT;
	struct vhost_session *session = queue->session;
	struct vhost_counts *retired = &session->controller->retired;

	vhost_queue_halt(queue);
	while (queue->in_flight)
		if (!gyre_control_wait(deadline))
			return gyre_fail(
				err, -ETIMEDOUT,
				"queue %u of %s still has I/O in flight after %llu s; try again later",
				queue->index, session->controller->name,
				GYRE_DRAIN_TIMEOUT / GYRE_NS_PER_SEC);
	gyre_run_on(queue->core, end_on_core, queue);
	retired->requests += queue->counts.requests;
	retired->interrupts += queue->counts.interrupts;
	session->running--;
	session->rings[queue->index].queue = NULL;
	session->rings[queue->index].base = queue->ring.next_used;
	queue_free(queue);
	return 0;
}
