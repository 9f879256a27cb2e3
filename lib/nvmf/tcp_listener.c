/* Listening for NVMe/TCP connections, and handing each to a core. */
#include "nvmf/tcp.h"
#include "serve/acceptor.h"

#include <unistd.h>

struct tcp_listener {
	struct nvmf_port *port;
	struct acceptor *acceptor;
	struct sock_options options;
};

static int accept_one(void *arg, int fd, const union sock_address *local,
		      const union sock_address *peer)
{
	struct tcp_listener *listener = arg;
	const struct sock_options *options = &listener->options;
	struct tcp_conn *conn = tcp_conn_create(listener->port, fd);

	if (!conn)
		return -ENOMEM;
	conn->qpair.local = *local;
	conn->qpair.peer = *peer;
	if (conn->options->sock_priority) /* not inherited; the listener has shown that it works */
		sock_set_priority(fd, (int)conn->options->sock_priority);
	/* On loopback the kernel would copy all the same, only later. */
	if (options->zerocopy_threshold && !listener->port->tls && !sock_is_loopback(local, peer))
		sock_zerocopy_enable(&conn->wire.sender.zerocopy, fd, options->zerocopy_threshold);
	gyre_send(placement_pick_by_id(nvmf_excluded, options->placement,
				       sock_placement_id(fd, options->placement),
				       sock_nics_node(&listener->port->nics, local)),
		  &conn->work);
	return 0;
}

int tcp_listen(struct nvmf_port *port, struct gyre_error *err)
{
	int priority = (int)port->transport->options.sock_priority;
	int fd = sock_listen(&port->address, err), rc = 0;
	struct tcp_listener *listener = NULL;

	if (fd < 0)
		return fd;
	if (sock_set_priority(fd, priority))
		rc = gyre_fail_errno(err, "cannot set sock_priority %d", priority);
	else if (!(listener = malloc(sizeof(*listener))))
		rc = gyre_fail_nomem(err);
	if (rc) {
		close(fd);
		return rc;
	}
	*listener = (struct tcp_listener){ .port = port, .options = sock_options_get() };
	rc = acceptor_create(fd, sock_address_port(&port->address), accept_one, listener,
			     &listener->acceptor, err);
	if (rc) {
		free(listener);
		return rc;
	}
	port->listener = listener;
	acceptor_start(listener->acceptor);
	return 0;
}

void tcp_stop_listening(struct nvmf_port *port)
{
	struct tcp_listener *listener = port->listener;

	acceptor_destroy(listener->acceptor);
	free(listener);
	port->listener = NULL;
}
