/* A TCP connection's life: receiving, flushing, watching for a stalled host, and ending. */
#include "nvmf/tcp.h"
#include "util/cache_line.h"

#include <gyre/log.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TURN_BYTES	(384u << 10)
#define LIGHT_BYTES	(32u << 10)
#define LIGHT_NS	(5 * GYRE_NS_PER_MS)
#define LANDING_POLL_NS GYRE_NS_PER_MS

void tcp_conn_log_end(const struct tcp_conn *conn, enum gyre_log_level level, const char *why,
		      const char *detail)
{
	struct sock_address_text peer;

	sock_address_format(&conn->qpair.peer, &peer);
	gyre_log_limited(level, "NVMe/TCP connection from %s port %s ended: %s%s", peer.host,
			 peer.port, why, detail);
}

static bool has_flights(const struct tcp_conn *conn)
{
	return conn->wire.sender.zerocopy.oldest;
}

/* The socket is needed until the kernel has said that it reads no more buffers. */
static void close_once_landed(struct tcp_conn *conn)
{
	sock_zerocopy_reap(&conn->wire.sender.zerocopy, conn->wire.fd);
	if (has_flights(conn)) {
		gyre_timer_set(conn->watchdog, gyre_now() + LANDING_POLL_NS);
		return;
	}
	log_debug(nvmf_log, "queue %u closed after %u zero-copy sends", conn->qpair.qid,
		  conn->wire.sender.zerocopy.next_id);
	gyre_timer_destroy(conn->watchdog);
	close(conn->wire.fd);
	nvmf_qpair_let_go(&conn->qpair);
}

void tcp_conn_shut(struct tcp_conn *conn)
{
	if (conn->closed)
		return;
	conn->closed = true;
	sock_sender_drop(&conn->wire.sender);
	sock_tls_shut(conn->wire.sender.tls);
	sock_tls_free(conn->wire.sender.tls);
	tcp_drop_unexecuted(conn);
	gyre_poller_destroy(conn->poller);
	nvmf_qpair_disconnect(&conn->qpair);
	nvmf_qpair_hold(&conn->qpair);
	sock_zerocopy_reap(&conn->wire.sender.zerocopy, conn->wire.fd);
	if (has_flights(conn))
		sock_abort(conn->wire.fd);
	close_once_landed(conn);
}

static void conn_fail(struct tcp_conn *conn, int error)
{
	if (error == -EPROTO) {
		tcp_conn_log_end(conn, GYRE_LOG_WARNING, "", tcp_fes_text(conn->wire.fes));
		tcp_wire_terminate(&conn->wire, TCP_PDU_C2H_TERM);
	} else if (error == -ECONNABORTED) {
		tcp_conn_log_end(conn, GYRE_LOG_WARNING,
				 "the host reports: ", tcp_fes_text(conn->wire.fes));
	} else if (error != -ECONNRESET && error != -EPIPE) { /* the usual ways to leave */
		tcp_conn_log_end(conn, GYRE_LOG_WARNING, "", strerror(-error));
	}
	tcp_conn_shut(conn);
}

static bool awaits_host(const struct tcp_conn *conn)
{
	return conn->blocked || has_flights(conn) || !gyre_list_empty(&conn->transfers) ||
	       tcp_wire_is_midway(&conn->wire);
}

/* The timer ticks only while the host owes something, so an idle connection has none. */
static void watch_host(struct tcp_conn *conn)
{
	if (conn->watched || !awaits_host(conn))
		return;
	conn->watched = true;
	gyre_timer_set(conn->watchdog, gyre_now() + nvmf_stall_limit(conn->options) / STALL_TICKS);
}

/* Grows whenever the host takes something, which is also when buffers come back. */
static uint64_t send_progress(const struct tcp_conn *conn)
{
	return conn->wire.sender.total + conn->wire.sender.zerocopy.landings;
}

static void watchdog_tick(void *arg)
{
	struct tcp_conn *conn = arg;
	const struct tcp_wire *wire = &conn->wire;
	/* While an R2T is unsent or an answer is arriving, the other two checks apply. */
	bool owes_data = !gyre_list_empty(&conn->transfers) && !conn->blocked &&
			 !(conn->receiving && wire->pdu.common.type == TCP_PDU_H2C_DATA);
	const char *fault = NULL;

	if (conn->closed) {
		close_once_landed(conn);
		return;
	}
	if (has_stalled(&conn->pdu_stall, tcp_wire_is_midway(wire), conn->bytes_received))
		fault = "in the middle of a PDU";
	if (has_stalled(&conn->transfer_stall, owes_data, conn->bytes_transferred))
		fault = "without sending a write's data";
	if (has_stalled(&conn->send_stall, conn->blocked || has_flights(conn), send_progress(conn)))
		fault = "without reading its replies";
	if (fault) {
		tcp_conn_log_end(conn, GYRE_LOG_WARNING, "the host stalled ", fault);
		tcp_conn_shut(conn);
		return;
	}
	conn->watched = false;
	watch_host(conn);
}

/* Long sends are the cheapest, but a light connection on the same core has to wait them out. */
static int send_in_turn(struct tcp_conn *conn)
{
	static __thread struct {
		const struct tcp_conn *conn; /* only compared */
		uint64_t until;
	} light;
	struct sock_sender *sender = &conn->wire.sender;
	uint64_t before = sender->total, now = gyre_now();
	bool shares = now < light.until && light.conn != conn;
	int rc = sock_sender_flush_some(sender, conn->wire.fd, shares ? TURN_BYTES : SIZE_MAX);

	if (!rc && sender->total != before && sender->total - before <= LIGHT_BYTES) {
		light.conn = conn;
		light.until = now + LIGHT_NS;
	}
	return rc;
}

static int conn_send(struct tcp_conn *conn)
{
	int rc = send_in_turn(conn);
	bool blocked = rc == -EAGAIN;

	if (blocked != conn->blocked) {
		conn->blocked = blocked;
		gyre_poller_watch(conn->poller, true, blocked);
	}
	if (blocked)
		return tcp_loans_repay(conn) ? 0 : -ENOMEM;
	return rc;
}

static void conn_flush(struct gyre_work *work)
{
	struct tcp_conn *conn = gyre_container_of(work, struct tcp_conn, work);
	int rc;

	conn->flush_queued = false;
	if (conn->closed) {
		if (conn->released)
			free(conn);
		return;
	}
	rc = conn_send(conn);
	if (rc) {
		conn_fail(conn, rc);
		return;
	}
	if (nvmf_share_has_waiting(&conn->qpair))
		nvmf_share_admit(&conn->qpair);
	watch_host(conn);
}

void tcp_conn_flush_soon(struct tcp_conn *conn)
{
	if (!conn->flush_queued) {
		conn->flush_queued = true;
		gyre_defer_flush(&conn->work);
	}
}

static enum gyre_poll_result conn_poll(void *arg)
{
	struct tcp_conn *conn = arg;
	uint64_t sent = send_progress(conn);
	int rc = conn->blocked ? conn_send(conn) : 0;

	if (has_flights(conn))
		sock_zerocopy_reap(&conn->wire.sender.zerocopy, conn->wire.fd);
	if (!rc)
		rc = tcp_wire_receive(&conn->wire);
	if (rc < 0) {
		conn_fail(conn, rc);
		return GYRE_POLL_IDLE;
	}
	if (sent != send_progress(conn)) /* buffers came back, which others may wait for */
		tcp_conn_flush_soon(conn);
	else if (!rc)
		return GYRE_POLL_IDLE;
	conn->bytes_received += rc;
	watch_host(conn);
	return GYRE_POLL_SERVED;
}

static void tcp_arrive(struct nvmf_qpair *qpair)
{
	struct tcp_conn *conn = tcp_conn_of(qpair);

	conn->watched = false;
	conn->watchdog = gyre_timer_create(watchdog_tick, conn);
	conn->poller = gyre_poller_create(conn->wire.fd, conn_poll, conn);
	if (conn->watchdog && conn->poller)
		watch_host(conn);
	else
		conn_fail(conn, -ENOMEM);
}

/* A half-received PDU can come along, since it holds nothing of the core's. */
static bool tcp_leave(struct nvmf_qpair *qpair)
{
	struct tcp_conn *conn = tcp_conn_of(qpair);

	if (conn->flush_queued || conn->wire.sender.first || has_flights(conn))
		return false;
	gyre_timer_destroy(conn->watchdog);
	gyre_poller_destroy(conn->poller);
	return true;
}

void tcp_conn_serve(struct tcp_conn *conn)
{
	conn->work.fn = conn_flush;
	tcp_arrive(&conn->qpair);
}

static void conn_adopt(struct gyre_work *work)
{
	struct tcp_conn *conn = gyre_container_of(work, struct tcp_conn, work);

	nvmf_qpair_attach(&conn->qpair);
	if (conn->qpair.port->tls)
		tcp_tls_await(conn, POLLIN);
	else
		tcp_conn_serve(conn);
}

struct tcp_conn *tcp_conn_create(struct nvmf_port *port, int fd)
{
	struct tcp_conn *conn = alloc_lines(sizeof(*conn));

	if (!conn)
		return NULL;
	*conn = (struct tcp_conn){
		.qpair = { .ops = &nvmf_tcp_ops, .port = port },
		.options = &port->transport->options,
		.work.fn = conn_adopt,
	};
	tcp_wire_init(&conn->wire, fd, &tcp_target_wire_ops);
	gyre_list_init(&conn->transfers);
	return conn;
}

static void tcp_close(struct nvmf_qpair *qpair)
{
	struct tcp_conn *conn = tcp_conn_of(qpair);

	if (conn->borrowed) /* it is shut on its return */
		return;
	if (!conn->closed)
		sock_sender_flush(&conn->wire.sender, conn->wire.fd);
	tcp_conn_shut(conn);
}

static void tcp_release(struct nvmf_qpair *qpair)
{
	struct tcp_conn *conn = tcp_conn_of(qpair);

	nvmf_cache_empty(qpair);
	conn->released = true;
	if (!conn->flush_queued)
		free(conn);
}

const struct nvmf_transport_ops nvmf_tcp_ops = {
	.name = "TCP",
	.trtype = GYRE_NVME_TRTYPE_TCP,
	.sgls = GYRE_NVME_SGLS_SUPPORTED | GYRE_NVME_SGLS_OFFSET | GYRE_NVME_SGLS_TRANSPORT,
	.msdbd = 1,
	.request_size = sizeof(struct tcp_request),
	.listen = tcp_listen,
	.stop = tcp_stop_listening,
	.admit = tcp_admit,
	.fetch = tcp_fetch,
	.complete = tcp_complete,
	.close = tcp_close,
	.release = tcp_release,
	.leave = tcp_leave,
	.arrive = tcp_arrive,
};
