/*
 * vhost-user's messages. DPDK negotiates and receives the files, but it starts a device only when
 * every queue is ready, which firmware never gets to, and it trusts the rings. So each queue is
 * followed here, before and after DPDK's turn.
 */
#include "vhost/vhost.h"

#include <rte_vhost.h>
#include <stdlib.h>
#include <string.h>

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

struct __attribute__((packed)) vhost_message {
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
_Static_assert(offsetof(struct vhost_message, u64) == 12, "the header's size");

/*
 * Where the rings are is the guest's choice, so a fault there costs the device and not the
 * connection. A shortage here fails the message, or the guest would wait for ever.
 */
static int start_queue(struct vhost_session *session, struct vhost_ring *ring,
		       struct gyre_error *err)
{
	unsigned int index = ring - session->rings;
	struct rte_vhost_vring files;
	int rc;

	if (ring->queue || !ring->started || ring->disabled ||
	    rte_vhost_get_vhost_vring(session->vid, index, &files))
		return 0;
	rc = vhost_queue_start(session, index, files.kickfd, files.callfd, err);
	if (rc == -ENOMEM || rc == -EMFILE || rc == -ENOSPC)
		return gyre_fail(err, rc, "queue %u: %s", index, err->message);
	if (rc)
		vhost_session_fail(session, "queue %u: %s", index, err->message);
	return 0;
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
	/* The first comes last, since SCSI's task management there must see all the others. */
	for (unsigned int index = VHOST_MAX_QUEUES; index-- && !rc;)
		rc = start_queue(session, &session->rings[index], err);
	return rc;
}

static int read_config(struct vhost_session *session, struct vhost_message *message,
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
static struct vhost_ring *ring_of(struct vhost_session *session,
				  const struct vhost_message *message)
{
	bool has_file = message->request >= SET_VRING_KICK && message->request <= SET_VRING_ERR;
	uint32_t index = has_file ? message->u64 & 0xff : message->state.index;

	return index < VHOST_MAX_QUEUES ? &session->rings[index] : NULL;
}

/* QEMU starts all queues and then enables them. To do both queue by queue tells nothing. */
static void note_enabling(struct vhost_session *session, const struct vhost_ring *ring)
{
	if (ring != session->rings || !ring->queue || session->running < 2)
		return;
	session->settled = true;
	vhost_queue_wake(ring->queue);
}

static int before_ring_message(struct vhost_session *session, struct vhost_message *message,
			       struct gyre_error *err)
{
	struct vhost_ring *ring = ring_of(session, message);
	int rc;

	if (!ring || message->size < (message->request == SET_VRING_ADDR ? 40 : 8))
		return gyre_fail(err, -EINVAL, "message %u is too short, or its queue is past %d",
				 message->request, VHOST_MAX_QUEUES - 1);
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
		if (ring->disabled)
			return stop_queue(ring, err);
		note_enabling(session, ring);
		return start_queue(session, ring, err) ?: RTE_VHOST_MSG_RESULT_OK;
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

static int give_up_memory(struct vhost_session *session, const struct vhost_message *message,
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
	return rc;
}

/* Only DPDK can close a message's files, so a table that is refused is made one that it refuses. */
static int before_memory_table(struct vhost_session *session, struct vhost_message *message,
			       struct gyre_error *err)
{
	if (give_up_memory(session, message, err)) {
		vhost_log_refusal(session, err);
		message->memory.count = UINT32_MAX;
	}
	return RTE_VHOST_MSG_RESULT_NOT_HANDLED;
}

int vhost_message_before(struct vhost_session *session, struct vhost_message *message,
			 struct gyre_error *err)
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
		if (rc)
			return rc;
		memset(session->rings, 0, sizeof(session->rings));
		session->failed = false;
		return RTE_VHOST_MSG_RESULT_OK;
	case GET_CONFIG:
		return read_config(session, message, err) ?: RTE_VHOST_MSG_RESULT_REPLY;
	case SET_CONFIG: /* nothing in it is writable */
		return RTE_VHOST_MSG_RESULT_OK;
	case GET_FEATURES ... SET_OWNER:
	case GET_PROTOCOL_FEATURES ... GET_QUEUE_NUM:
	case SET_BACKEND_REQ_FD:
		return RTE_VHOST_MSG_RESULT_NOT_HANDLED;
	default:
		return gyre_fail(err, -EOPNOTSUPP,
				 "message %u belongs to a feature that is not offered",
				 message->request);
	}
}

int vhost_message_after(struct vhost_session *session, struct vhost_message *message,
			struct gyre_error *err)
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
		session->settled = false;
		ring->started = true;
		rc = stop_queue(ring, err) ?: start_queue(session, ring, err);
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
