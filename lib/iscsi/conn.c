/* A connection's life: arriving on its core, receiving, flushing and ending. */
#include "iscsi/conn.h"
#include "env/cpu.h"
#include "serve/chore.h"
#include "serve/placement.h"

#include <string.h>
#include <unistd.h>

static struct {
	_Alignas(GYRE_CACHE_LINE) struct gyre_list *top;
} free_tasks[MAX_CPUS];

void iscsi_conn_end(struct iscsi_conn *conn, const char *why)
{
	char peer[ISCSI_ADDRESS_SIZE];

	if (why && !conn->ending)
		gyre_log_limited(GYRE_LOG_WARNING, "iSCSI connection from %s ended: %s",
				 iscsi_address_format(&conn->session.peer, peer), why);
	conn->ending = conn->deaf = true;
	iscsi_conn_flush_soon(conn);
}

static void conn_fail(struct iscsi_conn *conn, int error)
{
	if (error == -ECONNRESET || error == -EPIPE) /* the usual ways to leave */
		iscsi_conn_end(conn, NULL);
	else
		iscsi_conn_end(conn, error == -EPROTO ? conn->wire.fault : strerror(-error));
}

/* Gives back all but the tasks that are executing. */
static void conn_close(struct iscsi_conn *conn)
{
	conn->closed = true;
	conn->flush_queued = true; /* conn_flush, the caller, sees to what follows */
	if (conn->receiving && conn->receiving->state == TASK_IDLE)
		iscsi_task_free(conn->receiving);
	iscsi_abort_all(conn, -1);
	iscsi_answers_send(conn);
	sock_sender_drop(&conn->wire.sender);
	iscsi_watch_stop(conn);
	gyre_timer_destroy(conn->pace.timer);
	gyre_poller_destroy(conn->poller);
	sock_discard_input(conn->wire.fd);
	close(conn->wire.fd);
	conn->flush_queued = false;
}

static void conn_retire(struct iscsi_conn *conn)
{
	share_empty_cache(&conn->share, offsetof(struct iscsi_task, link));
	placement_unpick(conn->core);
	conn->session.chore.fn = iscsi_session_depart;
	chore_post(&conn->session.chore);
}

static void conn_send(struct iscsi_conn *conn)
{
	int rc = sock_sender_flush(&conn->wire.sender, conn->wire.fd);
	bool blocked = rc == -EAGAIN;

	if (blocked != conn->blocked && conn->poller) {
		conn->blocked = blocked;
		gyre_poller_watch(conn->poller, true, blocked);
	}
	if (blocked)
		rc = iscsi_loans_repay(conn) ? 0 : -ENOMEM;
	if (rc)
		conn_fail(conn, rc);
}

/* A connection closes only here, where none of its other functions is on the stack. */
static void conn_flush(struct gyre_work *work)
{
	struct iscsi_conn *conn = gyre_container_of(work, struct iscsi_conn, flush);

	if (!conn->closed)
		conn_send(conn);
	conn->flush_queued = false;
	if (gyre_unlikely(conn->ending)) {
		if (!conn->closed)
			conn_close(conn);
		if (!conn->share.requests)
			conn_retire(conn);
		return;
	}
	if (share_has_waiting(&conn->share))
		share_admit(&conn->share);
	iscsi_watch(conn);
}

static enum gyre_poll_result conn_poll(void *arg)
{
	struct iscsi_conn *conn = arg;
	uint64_t sent = conn->wire.sender.total;
	uint32_t stat_sn = conn->stat_sn;
	int rc;

	if (conn->blocked && !conn->ending)
		conn_send(conn);
	rc = conn->ending || conn->pace.resting ? 0 : iscsi_wire_receive(&conn->wire);
	if (rc < 0) {
		conn_fail(conn, rc);
		return GYRE_POLL_IDLE;
	}
	if (sent != conn->wire.sender.total) /* buffers came back, which others may wait for */
		iscsi_conn_flush_soon(conn);
	else if (!rc)
		return GYRE_POLL_IDLE;
	conn->bytes_received += rc;
	iscsi_watch(conn);
	return rc && iscsi_pace_rest(conn, stat_sn) ? GYRE_POLL_IDLE : GYRE_POLL_SERVED;
}

static void conn_start(struct iscsi_conn *conn)
{
	conn->poller = gyre_poller_create(conn->wire.fd, conn_poll, conn);
	if (!conn->poller || !iscsi_watch_start(conn) || !iscsi_pace_start(conn))
		conn_fail(conn, -ENOMEM);
}

void iscsi_conn_put(struct iscsi_conn *conn)
{
	if (atomic_fetch_sub(&conn->references, 1) != 1)
		return;
	text_clear(&conn->session.exchange.in);
	text_clear(&conn->session.exchange.out);
	free(conn);
}

static void take_signals(struct gyre_work *work)
{
	struct iscsi_conn *conn = gyre_container_of(work, struct iscsi_conn, mail);
	unsigned int signals = atomic_exchange(&conn->signals, 0);

	if (signals & ISCSI_SIGNAL_START)
		conn_start(conn);
	if ((signals & ISCSI_SIGNAL_REPLY) && !conn->ending)
		iscsi_exchange_reply(conn);
	if ((signals & ISCSI_SIGNAL_LOGOUT) && !conn->ending)
		iscsi_ask_to_leave(conn);
	if ((signals & ISCSI_SIGNAL_CLOSE) && !conn->ending)
		iscsi_conn_end(conn, NULL);
	iscsi_conn_put(conn);
}

void iscsi_conn_signal(struct iscsi_conn *conn, enum iscsi_signal signal)
{
	if (atomic_fetch_or(&conn->signals, signal))
		return;
	atomic_fetch_add(&conn->references, 1);
	gyre_send(conn->core, &conn->mail);
}

int iscsi_conn_accept(void *arg, int fd, const union sock_address *local,
		      const union sock_address *peer)
{
	struct iscsi_portal_group *group = arg;
	enum sock_placement placement = group->sock_options.placement;
	/* On lines of its own, since the next one may go to another core. */
	struct iscsi_conn *conn = aligned_alloc(
		GYRE_CACHE_LINE, (sizeof(*conn) + GYRE_CACHE_LINE - 1) & -GYRE_CACHE_LINE);

	if (!conn)
		return -ENOMEM;
	*conn = (struct iscsi_conn){
		.share = { .limit = CONNECTION_SHARE, .ops = &iscsi_share_ops },
		.flush.fn = conn_flush,
		.core = placement_pick_by_id(NULL, placement, sock_placement_id(fd, placement),
					     sock_nics_node(&group->nics, local)),
		.references = 1,
		.mail.fn = take_signals,
		.session = { *local, *peer, group, .chore.fn = iscsi_session_arrive },
	};
	conn->share.cache = &free_tasks[conn->core].top;
	gyre_list_init(&conn->share.waiting);
	gyre_list_init(&conn->commands);
	gyre_list_init(&conn->transfers);
	gyre_list_init(&conn->answers);
	iscsi_wire_init(&conn->wire, fd);
	chore_post(&conn->session.chore);
	return 0;
}
