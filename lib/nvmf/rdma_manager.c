/* The manager's thread. Its lock comes before the control lock, which it takes to reach a core. */
#include "nvmf/nvmf.h"
#include "nvmf/rdma.h"

#include <gyre/env.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* So that a flood of new connections cannot keep old ones from ending. */
#define EVENTS_PER_ROUND 16

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_t thread;
static struct rdma_event_channel *channel;
static int epoll = -1, bell = -1;
static atomic_bool stopping;

unsigned int rdma_manager_lock(void)
{
	unsigned int token = gyre_blocking_begin();

	pthread_mutex_lock(&lock);
	return token;
}

void rdma_manager_unlock(unsigned int token)
{
	pthread_mutex_unlock(&lock);
	gyre_blocking_end(token);
}

struct rdma_event_channel *rdma_manager_channel(void)
{
	return channel;
}

void rdma_manager_ring(void)
{
	eventfd_write(bell, 1);
}

/* An id cannot be destroyed until its event is acknowledged, so the handlers get a copy. */
static void handle(struct rdma_cm_event *event)
{
	struct rdma_conn_param param = event->param.conn;
	enum rdma_cm_event_type type = event->event;
	bool request = type == RDMA_CM_EVENT_CONNECT_REQUEST;
	struct rdma_cm_owner *owner = (request ? event->listen_id : event->id)->context;
	struct rdma_cm_id *id = event->id;
	struct rdma_connect_data data = { 0 };

	if (request && param.private_data_len)
		memcpy(&data, param.private_data, GYRE_MIN(sizeof(data), param.private_data_len));
	param.private_data = &data;
	rdma_ack_cm_event(event);
	if (request)
		rdma_accept_request(rdma_listener_port(owner), id, &param);
	else
		owner->event(owner, type);
}

/* Returns when the next round is due. */
static uint64_t run_round(void)
{
	uint64_t now, conns_due, listeners_due;
	struct rdma_cm_event *event;
	eventfd_t rings;

	eventfd_read(bell, &rings);
	for (int i = 0; i < EVENTS_PER_ROUND && !rdma_get_cm_event(channel, &event); i++)
		handle(event);
	now = gyre_clock();
	rdma_events_take();
	conns_due = rdma_conns_tend(now);
	listeners_due = rdma_listeners_tend(now);
	return GYRE_MIN(conns_due, listeners_due);
}

static void *manage(void *arg)
{
	pthread_setname_np(pthread_self(), "gyre-rdma");
	for (;;) {
		struct epoll_event ready;
		uint64_t due, now;

		pthread_mutex_lock(&lock);
		due = run_round();
		pthread_mutex_unlock(&lock);
		if (stopping && !rdma_conns_remain())
			return NULL;
		now = gyre_clock();
		if (due > now)
			epoll_wait(epoll, &ready, 1,
				   due == GYRE_NEVER ? -1
						     : (int)((due - now) / GYRE_NS_PER_MS + 1));
	}
}

static void close_all(void)
{
	rdma_events_watch(-1, -1);
	if (epoll >= 0)
		close(epoll);
	if (bell >= 0)
		close(bell);
	rdma_channel_close(channel);
	epoll = bell = -1;
	channel = NULL;
}

int rdma_manager_start(struct gyre_error *err)
{
	struct epoll_event input = { .events = EPOLLIN };
	int rc = rdma_channel_open(&channel, err);

	if (rc)
		return rc;
	stopping = false;
	epoll = epoll_create1(EPOLL_CLOEXEC);
	bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (epoll < 0 || bell < 0 || epoll_ctl(epoll, EPOLL_CTL_ADD, bell, &input) ||
	    epoll_ctl(epoll, EPOLL_CTL_ADD, channel->fd, &input) ||
	    (errno = -gyre_thread_start(&thread, manage, NULL))) {
		rc = gyre_fail_errno(err, "cannot start the RDMA transport");
		close_all();
		return rc;
	}
	rdma_events_watch(epoll, bell);
	return 0;
}

/* Every connection has been released, so each has at most its drain to finish. */
void rdma_manager_stop(void)
{
	unsigned int token = gyre_blocking_begin();

	stopping = true;
	rdma_manager_ring();
	pthread_join(thread, NULL);
	gyre_blocking_end(token);
	close_all();
	rdma_stats_free();
}
