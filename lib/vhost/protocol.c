/*
 * The vhost-user protocol, through DPDK's library. It owns the sockets, negotiates, and receives
 * the files, on one thread of its own. It starts a device only when every queue is ready, which
 * firmware never gets to, and it trusts the rings. So queues are followed here, message by message.
 */
#include "env/memory.h"
#include "vhost/vhost.h"

#define ALLOW_EXPERIMENTAL_API
#include <gyre/log.h>
#include <rte_version.h>
#include <rte_vhost.h>
#include <stdlib.h>
#include <string.h>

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

enum request {
	GET_FEATURES = 1,
	SET_FEATURES = 2,
	SET_OWNER = 3,
	RESET_OWNER = 4,
	SET_MEM_TABLE = 5,
	SET_VRING_NUM = 8,
	SET_VRING_ADDR = 9,
	SET_VRING_BASE = 10,
	GET_VRING_BASE = 11,
	SET_VRING_KICK = 12,
	SET_VRING_CALL = 13,
	SET_VRING_ERR = 14,
	GET_PROTOCOL_FEATURES = 15,
	SET_PROTOCOL_FEATURES = 16,
	GET_QUEUE_NUM = 17,
	SET_VRING_ENABLE = 18,
	SET_BACKEND_REQ_FD = 21,
	GET_CONFIG = 24,
	SET_CONFIG = 25,
};

struct __attribute__((packed)) message {
	uint32_t request, flags, size;
	union {
		uint64_t u64;
		struct vhost_vring_state state;
		struct vhost_vring_addr addr;
		struct {
			uint32_t count, padding;
			struct {
				uint64_t guest, size, user, offset;
			} regions[VHOST_MAX_REGIONS];
		} memory;
		struct {
			uint32_t offset, size, flags;
			uint8_t data[VHOST_CONFIG_SIZE];
		} config;
	};
};
_Static_assert(offsetof(struct message, u64) == 12, "the header's size");

static struct vhost_session *sessions[RTE_MAX_VHOST_DEVICE];

/* Where the rings are is the guest's choice, so a failure costs the device and not the connection.
 */
static void start_queue(struct vhost_session *session, struct vhost_ring *ring)
{
	unsigned int index = ring - session->rings;
	struct rte_vhost_vring files;
	struct gyre_error err;

	if (ring->queue || !ring->started || ring->disabled ||
	    rte_vhost_get_vhost_vring(session->vid, index, &files))
		return;
	if (vhost_queue_start(session, index, files.kickfd, files.callfd, &err))
		vhost_session_fail(session, "queue %u: %s", index, err.message);
}

static int stop_queue(struct vhost_ring *ring, struct gyre_error *err)
{
	return ring->queue ? vhost_queue_stop(ring->queue, err) : 0;
}

static int map_memory(struct vhost_session *session, struct gyre_error *err)
{
	struct rte_vhost_memory *table;
	int rc = 0;

	if (rte_vhost_get_mem_table(session->vid, &table))
		return gyre_fail_nomem(err);
	for (uint32_t i = 0; i < table->nregions && !rc; i++) {
		const struct rte_vhost_mem_region *from = &table->regions[i];
		struct guest_region place = { .guest = from->guest_phys_addr,
					      .user = from->guest_user_addr,
					      .size = from->size };

		rc = guest_memory_add(&session->memory, &place, from->fd,
				      from->host_user_addr - (uintptr_t)from->mmap_addr, err);
	}
	free(table);
	for (unsigned int index = 0; index < VHOST_MAX_QUEUES && !rc; index++)
		start_queue(session, &session->rings[index]);
	return rc;
}

static int read_config(struct vhost_session *session, struct message *message,
		       struct gyre_error *err)
{
	const struct vhost_controller *controller = session->controller;
	uint32_t offset = message->config.offset, size = message->config.size;
	_Alignas(8) uint8_t config[VHOST_CONFIG_SIZE] = { 0 };

	if (!controller->kind->fill_config || size > sizeof(config) ||
	    offset > sizeof(config) - size || message->size != 12 + size)
		return gyre_fail(err, -EINVAL, "the device has no %u bytes of configuration at %u",
				 size, offset);
	controller->kind->fill_config(controller, config);
	memcpy(message->config.data, config + offset, size);
	session->change_announced = false;
	return 0;
}

/* The ring that a message is about, or NULL. */
static struct vhost_ring *ring_of(struct vhost_session *session, const struct message *message)
{
	bool has_file = message->request >= SET_VRING_KICK && message->request <= SET_VRING_ERR;
	uint32_t index = has_file ? message->u64 & 0xff : message->state.index;

	return index < VHOST_MAX_QUEUES ? &session->rings[index] : NULL;
}

/* Each of these returns -errno or an rte_vhost_msg_result. */

static int before_ring_message(struct vhost_session *session, struct message *message,
			       struct gyre_error *err)
{
	struct vhost_ring *ring = ring_of(session, message);
	int rc;

	if (!ring || message->size < (message->request == SET_VRING_ADDR ? 40 : 8))
		return gyre_fail(err, -EINVAL, "it is too short, or its queue is past %d",
				 VHOST_MAX_QUEUES - 1);
	switch (message->request) {
	case SET_VRING_NUM:
		ring->size = message->state.num;
		return RTE_VHOST_MSG_RESULT_OK;
	case SET_VRING_ADDR:
		ring->descriptors = message->addr.desc_user_addr;
		ring->available = message->addr.avail_user_addr;
		ring->used = message->addr.used_user_addr;
		return RTE_VHOST_MSG_RESULT_OK;
	case SET_VRING_BASE: /* a front end that lost its daemon can only guess; the ring knows */
		ring->base = message->state.num;
		return RTE_VHOST_MSG_RESULT_OK;
	case SET_VRING_ENABLE:
		ring->disabled = !message->state.num;
		start_queue(session, ring);
		return ring->disabled ? stop_queue(ring, err) : RTE_VHOST_MSG_RESULT_OK;
	case GET_VRING_BASE:
		ring->started = ring->disabled = false;
		rc = stop_queue(ring, err);
		if (!session->running)
			session->failed = false;
		rte_vhost_set_vring_base(session->vid, ring - session->rings, ring->base,
					 ring->base);
		return rc ?: RTE_VHOST_MSG_RESULT_NOT_HANDLED;
	default:
		return RTE_VHOST_MSG_RESULT_NOT_HANDLED;
	}
}

static int before_memory_table(struct vhost_session *session, const struct message *message,
			       struct gyre_error *err)
{
	int rc;

	/* DPDK takes that for the address of the rings, and would read them unguarded. */
	for (uint32_t i = 0; i < GYRE_MIN(message->memory.count, VHOST_MAX_REGIONS); i++)
		if (!message->memory.regions[i].user)
			return gyre_fail(err, -EINVAL, "a region of memory is at address 0");
	rc = vhost_session_stop(session, err);
	if (!rc)
		guest_memory_clear(&session->memory);
	return rc ?: RTE_VHOST_MSG_RESULT_NOT_HANDLED;
}

static int before(struct vhost_session *session, struct message *message, struct gyre_error *err)
{
	int rc;

	switch (message->request) {
	case SET_VRING_NUM ... SET_VRING_ERR:
	case SET_VRING_ENABLE:
		return before_ring_message(session, message, err);
	case SET_MEM_TABLE:
		return before_memory_table(session, message, err);
	case RESET_OWNER:
		rc = vhost_session_stop(session, err);
		if (!rc)
			memset(session->rings, 0, sizeof(session->rings));
		return rc;
	case GET_CONFIG:
		return read_config(session, message, err) ?: RTE_VHOST_MSG_RESULT_REPLY;
	case SET_CONFIG: /* nothing in it is writable */
		return RTE_VHOST_MSG_RESULT_OK;
	case GET_FEATURES ... SET_OWNER:
	case GET_PROTOCOL_FEATURES ... GET_QUEUE_NUM:
	case SET_BACKEND_REQ_FD:
		return RTE_VHOST_MSG_RESULT_NOT_HANDLED;
	default:
		return gyre_fail(err, -EOPNOTSUPP, "it belongs to a feature that is not offered");
	}
}

static int after(struct vhost_session *session, struct message *message, struct gyre_error *err)
{
	struct vhost_ring *ring = ring_of(session, message);
	struct rte_vhost_vring files;
	int rc = 0;

	switch (message->request) {
	case SET_FEATURES:
		session->features = message->u64;
		break;
	case SET_MEM_TABLE:
		rc = map_memory(session, err);
		break;
	case SET_VRING_KICK:
		ring->started = true;
		rc = stop_queue(ring, err);
		start_queue(session, ring);
		break;
	case SET_VRING_CALL:
		if (ring->queue &&
		    !rte_vhost_get_vhost_vring(session->vid, ring->queue->index, &files))
			rc = vhost_queue_set_call(ring->queue, files.callfd, err);
		break;
	case SET_BACKEND_REQ_FD:
		session->hears_of_changes = true;
	}
	return rc ?: RTE_VHOST_MSG_RESULT_NOT_HANDLED;
}

static enum rte_vhost_msg_result
handle(int vid, struct message *message,
       int (*step)(struct vhost_session *session, struct message *message, struct gyre_error *err))
{
	GYRE_CONTROL_SCOPE;
	struct vhost_session *session = sessions[vid];
	struct gyre_error err;
	int result = session ? step(session, message, &err) : RTE_VHOST_MSG_RESULT_ERR;

	if (result >= 0 || !session)
		return result;
	gyre_log_limited(GYRE_LOG_ERROR, "vhost controller %s: message %u: %s",
			 session->controller->name, message->request, err.message);
	return RTE_VHOST_MSG_RESULT_ERR;
}

static enum rte_vhost_msg_result on_message(int vid, void *message)
{
	return handle(vid, message, before);
}

static enum rte_vhost_msg_result on_message_handled(int vid, void *message)
{
	return handle(vid, message, after);
}

static int on_connect(int vid)
{
	static const struct rte_vhost_user_extern_ops hooks = { on_message, on_message_handled };
	GYRE_CONTROL_SCOPE;
	struct vhost_controller *found = NULL;
	char path[VHOST_PATH_SIZE] = "";
	struct vhost_session *session;
	struct gyre_error err;

	rte_vhost_get_ifname(vid, path, sizeof(path));
	gyre_list_for_each(struct vhost_controller, controller, &vhost_controllers, link)
		if (controller->listening && !strcmp(controller->path, path))
			found = controller;
	if (!found || rte_vhost_extern_callback_register(vid, &hooks, NULL))
		return -1;
	if (vhost_session_create(found, &session, &err)) {
		gyre_log_limited(GYRE_LOG_ERROR, "vhost controller %s refuses a connection: %s",
				 found->name, err.message);
		return -1;
	}
	session->vid = found->listening ? vid : -1;
	sessions[vid] = found->listening ? session : NULL;
	return 0;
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
	struct gyre_error err;

	detach(session);
	if (session && vhost_session_destroy(session, &err))
		gyre_log(GYRE_LOG_ERROR, "a front end has gone, but %s", err.message);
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
	gyre_blocking_end(token);
	controller->listening = !failed;
	return failed ? gyre_fail(err, -EIO, "DPDK cannot serve %s; the log says why", path) : 0;
}

/* DPDK waits for a callback that is running, drops the connections, and tells nobody. */
void vhost_socket_close(struct vhost_controller *controller)
{
	unsigned int token;

	if (!controller->listening)
		return;
	controller->listening = false;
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
