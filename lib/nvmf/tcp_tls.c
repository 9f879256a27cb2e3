/*
 * The TLS handshake that a connection to a secure port starts with. The reactor only waits for the
 * socket. Each time that is ready, a handshake task borrows the connection and does the work.
 */
#include "nvmf/security.h"
#include "nvmf/tcp.h"

#include <poll.h>

static void on_return(struct gyre_work *work)
{
	struct tcp_conn *conn = gyre_container_of(work, struct tcp_conn, work);

	conn->borrowed = false;
	if (conn->handshake < 0 || atomic_load(&conn->qpair.closing))
		tcp_conn_shut(conn);
	else if (conn->handshake)
		tcp_tls_await(conn, (short)conn->handshake);
	else
		tcp_conn_serve(conn);
	nvmf_qpair_let_go(&conn->qpair);
}

static void shake_hands(struct gyre_work *work)
{
	struct tcp_conn *conn = gyre_container_of(work, struct tcp_conn, work);
	struct sock_tls **tls = &conn->wire.sender.tls;
	struct gyre_error err;

	if (!*tls)
		*tls = sock_tls_server(conn->wire.fd, nvmf_host_find_psk, &conn->qpair);
	conn->handshake = *tls ? sock_tls_handshake(*tls, &err) : gyre_fail_nomem(&err);
	if (conn->handshake < 0 && conn->handshake != -ECONNRESET)
		tcp_conn_log_end(conn, GYRE_LOG_WARNING, "", err.message);
	work->fn = on_return;
	gyre_send(conn->qpair.core, work);
}

static enum gyre_poll_result on_socket(void *arg)
{
	struct tcp_conn *conn = arg;
	struct pollfd wanted = { .fd = conn->wire.fd, .events = (short)conn->handshake };

	if (poll(&wanted, 1, 0) <= 0)
		return GYRE_POLL_IDLE;
	gyre_poller_destroy(conn->poller);
	conn->poller = NULL;
	conn->borrowed = true;
	nvmf_qpair_hold(&conn->qpair);
	conn->work.fn = shake_hands;
	nvmf_handshake_post(&conn->work);
	return GYRE_POLL_IDLE;
}

void tcp_tls_await(struct tcp_conn *conn, short event)
{
	conn->handshake = event;
	conn->poller = gyre_poller_create(conn->wire.fd, on_socket, conn);
	if (conn->poller)
		gyre_poller_watch(conn->poller, event == POLLIN, event == POLLOUT);
	else
		tcp_conn_shut(conn);
}
