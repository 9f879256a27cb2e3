/* Controllers' sockets and their connections, which DPDK serves on one thread of its own. */
#include "env/memory.h"
#include "vhost/vhost.h"

#define ALLOW_EXPERIMENTAL_API
#include <dirent.h>
#include <gyre/log.h>
#include <rte_version.h>
#include <rte_vhost.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#if RTE_VERSION < RTE_VERSION_NUM(23, 3, 0, 0)
#define rte_vhost_backend_config_change	  rte_vhost_slave_config_change
#define VHOST_USER_PROTOCOL_F_BACKEND_REQ VHOST_USER_PROTOCOL_F_SLAVE_REQ
#endif

#define COMMON_FEATURES                                                           \
	(VHOST_FEATURE(VIRTIO_F_VERSION_1) | VHOST_FEATURE(VIRTIO_F_ANY_LAYOUT) | \
	 VHOST_FEATURE(VIRTIO_RING_F_INDIRECT_DESC) |                             \
	 VHOST_FEATURE(VHOST_USER_F_PROTOCOL_FEATURES))
#define COMMON_PROTOCOL \
	(VHOST_FEATURE(VHOST_USER_PROTOCOL_F_MQ) | VHOST_FEATURE(VHOST_USER_PROTOCOL_F_REPLY_ACK))
#define CONFIG_PROTOCOL                                \
	(VHOST_FEATURE(VHOST_USER_PROTOCOL_F_CONFIG) | \
	 VHOST_FEATURE(VHOST_USER_PROTOCOL_F_BACKEND_REQ))

/* For the rest of a message, or for room for a reply. A front end sends each message whole. */
#define STALL_SECONDS 1

static struct vhost_session *sessions[RTE_MAX_VHOST_DEVICE];

/* A session begins with its first message, so a mere probe of the socket never makes one. */
static struct vhost_session *session_begin(int vid)
{
	struct vhost_controller *found = NULL;
	char path[VHOST_PATH_SIZE] = "";
	struct vhost_session *session;
	struct gyre_error err;

	rte_vhost_get_ifname(vid, path, sizeof(path));
	gyre_list_for_each(struct vhost_controller, controller, &vhost_controllers, link)
		if (controller->listening && !strcmp(controller->path, path))
			found = controller;
	if (!found)
		return NULL;
	if (vhost_session_create(found, &session, &err)) {
		gyre_log_limited(GYRE_LOG_ERROR, "vhost controller %s refuses a connection: %s",
				 found->name, err.message);
		return NULL;
	}
	/* Making it can wait, and the socket may have begun to close meanwhile. */
	session->vid = found->listening ? vid : -1;
	sessions[vid] = found->listening ? session : NULL;
	return sessions[vid];
}

static void leave_callback(struct vhost_controller *controller)
{
	controller->in_callback = false;
	gyre_control_notify();
}

void vhost_log_refusal(const struct vhost_session *session, const struct gyre_error *err)
{
	gyre_log_limited(GYRE_LOG_ERROR, "vhost controller %s: %s", session->controller->name,
			 err->message);
}

static enum rte_vhost_msg_result handle(int vid, void *message, vhost_message_handler *handler)
{
	GYRE_CONTROL_SCOPE;
	struct vhost_session *session = sessions[vid] ?: session_begin(vid);
	struct gyre_error err;
	int result;

	if (!session)
		return RTE_VHOST_MSG_RESULT_ERR;
	session->controller->in_callback = true;
	result = handler(session, message, &err);
	leave_callback(session->controller);
	if (result >= 0)
		return result;
	vhost_log_refusal(session, &err);
	return RTE_VHOST_MSG_RESULT_ERR;
}

static enum rte_vhost_msg_result on_message(int vid, void *message)
{
	return handle(vid, message, vhost_message_before);
}

static enum rte_vhost_msg_result on_message_handled(int vid, void *message)
{
	return handle(vid, message, vhost_message_after);
}

/*
 * DPDK blocks on a connection, so one that stalled would stop every controller, and the exit. It
 * does not say which descriptor that is, so all that have the socket's address get a timeout.
 */
static void limit_stalls(int vid)
{
	const struct timeval limit = { .tv_sec = STALL_SECONDS };
	DIR *descriptors = opendir("/proc/self/fd");
	char path[VHOST_PATH_SIZE] = "";

	if (!descriptors)
		return;
	rte_vhost_get_ifname(vid, path, sizeof(path));
	for (const struct dirent *entry; (entry = readdir(descriptors));) {
		struct sockaddr_un address = { 0 };
		socklen_t size = sizeof(address);
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (getsockname(fd, (struct sockaddr *)&address, &size) ||
		    address.sun_family != AF_UNIX ||
		    strncmp(address.sun_path, path, sizeof(path)) != 0)
			continue;
		setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
		setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
	}
	closedir(descriptors);
}

static int on_connect(int vid)
{
	static const struct rte_vhost_user_extern_ops hooks = { on_message, on_message_handled };

	limit_stalls(vid);
	return rte_vhost_extern_callback_register(vid, &hooks, NULL);
}

static void detach(struct vhost_session *session)
{
	if (session && session->vid >= 0) {
		sessions[session->vid] = NULL;
		session->vid = -1;
	}
}

static void on_disconnect(int vid)
{
	GYRE_CONTROL_SCOPE;
	struct vhost_session *session = sessions[vid];
	struct vhost_controller *controller;
	struct gyre_error err;

	if (!session)
		return;
	controller = session->controller;
	controller->in_callback = true;
	detach(session);
	if (vhost_session_destroy(session, &err))
		gyre_log(GYRE_LOG_ERROR, "a front end has gone, but %s", err.message);
	leave_callback(controller);
}

/*
 * DPDK's thread notices a new socket only when its poll times out, a second later, but a new
 * connection at once. So DPDK is made to connect to the socket, under another spelling of its path.
 */
static void wake_dpdk(const char *path)
{
	static const struct rte_vhost_device_ops none;
	char alias[VHOST_PATH_SIZE];

	if (snprintf(alias, sizeof(alias), "%s/%s", path[0] == '/' ? "" : ".", path) >=
		    (int)sizeof(alias) ||
	    rte_vhost_driver_register(alias, RTE_VHOST_USER_CLIENT | RTE_VHOST_USER_NO_RECONNECT))
		return;
	if (!rte_vhost_driver_callback_register(alias, &none))
		rte_vhost_driver_start(alias);
	rte_vhost_driver_unregister(alias);
}

int vhost_socket_open(struct vhost_controller *controller, struct gyre_error *err)
{
	static const struct rte_vhost_device_ops ops = { .new_connection = on_connect,
							 .destroy_connection = on_disconnect };
	uint64_t protocol = COMMON_PROTOCOL | (controller->kind->fill_config ? CONFIG_PROTOCOL : 0);
	const char *path = controller->path;
	unsigned int token;
	bool failed;

	controller->listening = true;
	token = gyre_blocking_begin();
	failed = !dpdk_start() || rte_vhost_driver_register(path, 0);
	if (!failed &&
	    (rte_vhost_driver_set_features(path, COMMON_FEATURES | controller->features) ||
	     rte_vhost_driver_set_protocol_features(path, protocol) ||
	     rte_vhost_driver_callback_register(path, &ops) || rte_vhost_driver_start(path))) {
		rte_vhost_driver_unregister(path);
		failed = true;
	}
	if (!failed)
		wake_dpdk(path);
	gyre_blocking_end(token);
	controller->listening = !failed;
	return failed ? gyre_fail(err, -EIO, "DPDK cannot serve %s; the log says why", path) : 0;
}

/* DPDK spins while a callback is running, drops the connections, and tells nobody. */
void vhost_socket_close(struct vhost_controller *controller)
{
	unsigned int token;

	if (!controller->listening)
		return;
	controller->listening = false;
	while (controller->in_callback)
		gyre_control_wait(GYRE_NEVER);
	for (unsigned int slot = 0; slot < VHOST_MAX_SESSIONS; slot++)
		detach(controller->sessions[slot]);
	token = gyre_blocking_begin();
	rte_vhost_driver_unregister(controller->path);
	gyre_blocking_end(token);
}

/* Once until it is read again, so that a front end that is stuck cannot fill the channel. */
void vhost_announce_config(struct vhost_controller *controller)
{
	for (unsigned int slot = 0; slot < VHOST_MAX_SESSIONS; slot++) {
		struct vhost_session *session = controller->sessions[slot];

		if (session && session->vid >= 0 && session->hears_of_changes &&
		    !session->change_announced)
			session->change_announced =
				!rte_vhost_backend_config_change(session->vid, false);
	}
}
