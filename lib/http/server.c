/* The HTTP server's life, and its limits on connections. */
#include "http/internal.h"
#include "rpc/metrics.h"

#include <gyre/env.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_PER_ADDRESS 64u
#define HEADER_MEMORY	((size_t)32 << 10)

static void on_connection(void *arg, struct MHD_Connection *connection, void **client,
			  enum MHD_ConnectionNotificationCode event)
{
	struct http_server *server = arg;

	if (event == MHD_CONNECTION_NOTIFY_STARTED)
		*client = watchdog_admit(
			&server->watchdog,
			mhd.get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)
				->connect_fd);
	else if (*client)
		watchdog_release(&server->watchdog, *client);
}

/* The library's own accepting would spin while there is no descriptor. */
static void *acceptor_main(void *arg)
{
	struct http_server *server = arg;
	int fd;

	pthread_setname_np(pthread_self(), "gyre-http");
	while ((fd = endpoint_accept(&server->endpoint, "HTTP", server->stop_fd)) >= 0) {
		struct sockaddr_storage peer;
		socklen_t size = sizeof(peer);

		if (getpeername(fd, (struct sockaddr *)&peer, &size))
			close(fd);
		else /* if it fails, it closes fd */
			mhd.add_connection(server->daemon, fd, (struct sockaddr *)&peer, size);
	}
	return NULL;
}

static int set_up(struct http_server *server, const struct http_options *options,
		  struct gyre_error *err)
{
	unsigned int token;
	int rc;

	if (!options->address)
		return gyre_fail(err, -EINVAL, "the HTTP server needs an address");
	server->address = strdup(options->address);
	if (!server->address || !policy_init(&server->policy, options->allowed, options->skip))
		return gyre_fail_nomem(err);
	server->stop_fd = eventfd(0, EFD_CLOEXEC);
	if (server->stop_fd < 0)
		return gyre_fail_errno(err, "cannot set up the HTTP server");
	token = gyre_blocking_begin();
	rc = options->credentials ? credentials_load(&server->logins, options->credentials, err)
				  : 0;
	if (!rc)
		rc = endpoint_bind_port(&server->endpoint, "HTTP", options->address, err);
	gyre_blocking_end(token);
	return rc ?: mhd_load(err);
}

int http_server_create(const struct http_options *options, struct http_server **server,
		       struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	struct http_server *created = calloc(1, sizeof(*created));
	int rc;

	if (!created)
		return gyre_fail_nomem(err);
	created->endpoint.fd = created->stop_fd = -1;
	rc = set_up(created, options, err);
	if (rc) {
		http_server_destroy(created);
		return rc;
	}
	metrics_want_latency |= options->latency;
	*server = created;
	return 0;
}

int http_server_start(struct http_server *server, struct gyre_error *err)
{
	int rc;
	GYRE_CONTROL_CALL(err);

	if (server->daemon)
		return 0;
	if (listen(server->endpoint.fd, SOMAXCONN))
		return gyre_fail_errno(err, "cannot serve HTTP on %s", server->address);
	rc = watchdog_start(&server->watchdog);
	if (rc)
		return gyre_fail(err, rc, "cannot start the HTTP server: %s", strerror(-rc));
	/* clang-format off */
	server->daemon = mhd.start_daemon(
		MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
			MHD_USE_NO_LISTEN_SOCKET,
		0, NULL, NULL, http_serve, server,
		MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
		/* The watchdog counts them: past a limit of its own, the library would deadlock. */
		MHD_OPTION_CONNECTION_LIMIT, (unsigned int)INT_MAX,
		MHD_OPTION_PER_IP_CONNECTION_LIMIT, MAX_PER_ADDRESS,
		MHD_OPTION_CONNECTION_MEMORY_LIMIT, HEADER_MEMORY,
		MHD_OPTION_END);
	/* clang-format on */
	if (server->daemon && !gyre_thread_start(&server->acceptor, acceptor_main, server))
		return 0;
	if (server->daemon)
		mhd.stop_daemon(server->daemon);
	server->daemon = NULL;
	watchdog_stop(&server->watchdog);
	return gyre_fail(err, -ENOMEM,
			 "there is no memory, thread or descriptor to serve HTTP on %s",
			 server->address);
}

void http_server_destroy(struct http_server *server)
{
	if (!server)
		return;
	if (server->daemon) {
		unsigned int token = gyre_blocking_begin();

		policy_stop(&server->policy);
		eventfd_write(server->stop_fd, 1);
		pthread_join(server->acceptor, NULL);
		watchdog_stop(&server->watchdog);
		mhd.stop_daemon(server->daemon);
		gyre_blocking_end(token);
	}
	endpoint_close(&server->endpoint);
	if (server->stop_fd >= 0)
		close(server->stop_fd);
	policy_free(&server->policy);
	free(server->logins.data);
	free(server->address);
	free(server);
}
