/*
 * The RPC server. Each client gets a thread, so its calls keep their order, a slow call or a
 * stalled client holds up nobody else, and the pool of control tasks stays free for hosts.
 */
#include "server.h"
#include "util/sized.h"

#include <gyre/env.h>
#include <gyre/list.h>
#include <gyre/log.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_CLIENTS 1024

struct client {
	struct gyre_list link;
	const struct service *service;
	pthread_t thread;
	int fd;
	bool finished; /* atomic */
};

struct gyre_rpc_server {
	struct endpoint endpoint;
	struct service service;
	bool started;
	pthread_t thread;
	/* Only that thread uses these. */
	struct gyre_list clients;
	unsigned int client_count;
};

static void *client_main(void *arg)
{
	struct client *client = arg;

	connection_serve(client->fd, client->service);
	__atomic_store_n(&client->finished, true, __ATOMIC_RELAXED);
	return NULL;
}

static void join_clients(struct gyre_rpc_server *server, bool all)
{
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a client is unlinked before it is freed */
	gyre_list_for_each_safe(struct client, client, &server->clients, link) {
		if (!all && !__atomic_load_n(&client->finished, __ATOMIC_RELAXED))
			continue;
		pthread_join(client->thread, NULL);
		gyre_list_remove(&client->link);
		server->client_count--;
		free(client);
	}
}

static void refuse(int fd, const char *cause)
{
	char *reply = request_refusal(-EBUSY, cause);

	gyre_log_limited(GYRE_LOG_WARNING, "refused an RPC client: %s", cause);
	if (reply && send(fd, reply, strlen(reply), MSG_NOSIGNAL | MSG_MORE) > 0)
		send(fd, "\n", 1, MSG_NOSIGNAL);
	free(reply);
	close(fd);
}

static void admit(struct gyre_rpc_server *server, int fd)
{
	struct client *client;

	join_clients(server, false);
	if (server->client_count == MAX_CLIENTS) {
		refuse(fd, "the limit of 1,024 RPC connections is reached; close some");
		return;
	}
	client = malloc(sizeof(*client));
	if (client)
		*client = (struct client){ .service = &server->service, .fd = fd };
	if (!client || gyre_thread_start(&client->thread, client_main, client)) {
		refuse(fd, "there is no memory or no thread for another RPC connection");
		free(client);
		return;
	}
	gyre_list_append(&server->clients, &client->link);
	server->client_count++;
}

static void *server_main(void *arg)
{
	struct gyre_rpc_server *server = arg;
	int fd;

	pthread_setname_np(pthread_self(), "gyre-rpc");
	while ((fd = endpoint_accept(&server->endpoint, "RPC", server->service.stop_fd)) >= 0)
		admit(server, fd);
	join_clients(server, true);
	return NULL;
}

/* A misspelt name would leave its method refused, with no sign of why. */
static void check_allowed(const char *list)
{
	while (list && *list) {
		size_t length = strcspn(list, ", ");
		char *name = strndup(list, length);
		struct gyre_error err;

		if (name && length && !method_find(name, NULL, &err))
			gyre_log(GYRE_LOG_WARNING, "--rpcs-allowed: %s", err.message);
		free(name);
		list += length + (list[length] != '\0');
	}
}

int gyre_rpc_server_create(const struct gyre_rpc_server_options *options,
			   struct gyre_rpc_server **server, struct gyre_error *err)
{
	struct gyre_rpc_server *created;
	struct gyre_rpc_server_options own = { .size = sizeof(own) };
	unsigned int token;
	int rc;

	if (sized_check(gyre_rpc_server_options, options, err))
		return -EINVAL;
	created = calloc(1, sizeof(*created));
	if (!created)
		return gyre_fail_nomem(err);
	sized_copy(&own, options);
	gyre_list_init(&created->clients);
	created->endpoint.fd = -1;
	created->service.stop_fd = eventfd(0, EFD_CLOEXEC);

	token = gyre_blocking_begin();
	if (created->service.stop_fd < 0 ||
	    !policy_init(&created->service.policy, own.allowed, own.skip))
		rc = gyre_fail_errno(err, "cannot set up the RPC server");
	else
		rc = endpoint_open(&created->endpoint,
				   own.address ? own.address : GYRE_RPC_DEFAULT_SOCKET, err);
	gyre_blocking_end(token);

	if (rc)
		gyre_rpc_server_destroy(created);
	else
		*server = created;
	return rc;
}

int gyre_rpc_server_start(struct gyre_rpc_server *server, struct gyre_error *err)
{
	int rc;
	GYRE_CONTROL_SCOPE;

	if (server->started)
		return 0;
	check_allowed(server->service.policy.allowed);
	rc = gyre_thread_start(&server->thread, server_main, server);
	if (rc)
		return gyre_fail(err, rc, "cannot start the RPC server: %s", strerror(-rc));
	server->started = true;
	return 0;
}

void gyre_rpc_server_destroy(struct gyre_rpc_server *server)
{
	if (!server)
		return;
	if (server->started) {
		unsigned int token = gyre_blocking_begin();

		policy_stop(&server->service.policy);
		eventfd_write(server->service.stop_fd, 1);
		pthread_join(server->thread, NULL);
		gyre_blocking_end(token);
	}
	endpoint_close(&server->endpoint);
	if (server->service.stop_fd >= 0)
		close(server->service.stop_fd);
	policy_free(&server->service.policy);
	free(server);
}
