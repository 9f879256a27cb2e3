/*
 * A split virtqueue, and the record that lets its requests survive this process.
 *
 * The entries of the used ring past its index belong to the device, and there are always enough for
 * the requests in flight. So they hold those requests' heads, and the ring's last field, which only
 * EVENT_IDX would use, holds how many have been taken. A restarted daemon reads both and runs the
 * requests again. This asks nothing of the front end: QEMU's own in-flight region is discarded by
 * vhost-user-scsi before 8.2.
 */
#include "vhost/vhost.h"

#include <linux/virtio_ring.h>
#include <stdlib.h>

static volatile uint16_t *taken_mark(const struct virtqueue *ring)
{
	return (volatile uint16_t *)&ring->used->ring[ring->size];
}

static uint16_t slot_of(const struct virtqueue *ring, uint16_t position)
{
	return position & (ring->size - 1);
}

static struct vhost_request *request_of(const struct virtqueue *ring, uint16_t head)
{
	return (struct vhost_request *)(ring->requests + head * ring->request_size);
}

int virtqueue_init(struct vhost_queue *queue, const struct vhost_ring *layout,
		   struct gyre_error *err)
{
	const struct guest_memory *memory = &queue->session->memory;
	struct virtqueue *ring = &queue->ring;
	size_t size = layout->size;

	if (!size || size > VHOST_MAX_QUEUE_SIZE || (size & (size - 1)))
		return gyre_fail(err, -EINVAL, "its size, %zu, is not a power of two up to %d",
				 size, VHOST_MAX_QUEUE_SIZE);
	ring->descriptors =
		guest_memory_of_user(memory, layout->descriptors, 16 * size, VRING_DESC_ALIGN_SIZE);
	ring->available = guest_memory_of_user(memory, layout->available, 4 + 2 * size,
					       VRING_AVAIL_ALIGN_SIZE);
	ring->used =
		guest_memory_of_user(memory, layout->used, 6 + 8 * size, VRING_USED_ALIGN_SIZE);
	if (!ring->descriptors || !ring->available || !ring->used)
		return gyre_fail(err, -EFAULT,
				 "its rings are misaligned, or outside the memory that is shared");
	ring->size = size;
	ring->max_chain = GYRE_MAX(size, VHOST_MIN_CHAIN);
	ring->request_size = queue->session->controller->kind->request_size;
	/* Room for the worst case, of which only what is used becomes resident. */
	ring->heads = calloc(size, sizeof(*ring->heads));
	ring->requests = calloc(size, ring->request_size);
	ring->iovs = malloc(size * (ring->max_chain + VHOST_SPARE_IOVS) * sizeof(*ring->iovs));
	return ring->heads && ring->requests && ring->iovs ? 0 : gyre_fail_nomem(err);
}

void virtqueue_free(struct virtqueue *ring)
{
	free(ring->heads);
	free(ring->requests);
	free(ring->iovs);
}

/* Reads the request that begins at head, and gives it the next slot. */
static struct vhost_request *claim(struct vhost_queue *queue, uint32_t head)
{
	struct virtqueue *ring = &queue->ring;
	const char *fault = "is past the end of the table";
	struct vhost_request *request = NULL;

	if (head < ring->size) {
		request = request_of(ring, head);
		request->queue = queue;
		request->head = head;
		fault = request->taken
				? "is offered again while it is in use"
				: vhost_chain_read(request,
						   ring->iovs + (size_t)head * (ring->max_chain +
										VHOST_SPARE_IOVS));
	}
	if (fault) {
		vhost_session_fail(queue->session, "queue %u: the chain at descriptor %u %s",
				   queue->index, head, fault);
		return NULL;
	}
	request->taken = true;
	request->slot = slot_of(ring, ring->next_available++);
	ring->heads[request->slot] = head;
	return request;
}

void virtqueue_recover(struct vhost_queue *queue)
{
	struct virtqueue *ring = &queue->ring;
	uint16_t used = ring->used->idx, count = *taken_mark(ring) - used;
	volatile struct vring_used_elem *first = &ring->used->ring[slot_of(ring, used)];

	ring->next_used = ring->next_available = used;
	if (count > ring->size || count > (uint16_t)(ring->available->idx - used))
		count = 0; /* no record of ours */

	/* A head that is there twice is an exchange that virtqueue_push did not finish. */
	for (uint16_t i = 1; i < count; i++)
		if (ring->used->ring[slot_of(ring, used + i)].id == first->id)
			first->id = first->len;
	*taken_mark(ring) = used + count;
	for (uint16_t i = 0; i < count; i++) {
		struct vhost_request *request =
			claim(queue, ring->used->ring[slot_of(ring, used + i)].id);

		if (!request)
			break;
		gyre_work_push(&ring->recovered, &request->work);
	}
	ring->known_available = ring->next_available;
}

struct vhost_request *virtqueue_pop(struct vhost_queue *queue)
{
	struct virtqueue *ring = &queue->ring;
	struct vhost_request *request;

	if (gyre_unlikely(ring->recovered.head))
		return gyre_container_of(gyre_work_pop(&ring->recovered), struct vhost_request,
					 work);
	if (ring->next_available == ring->known_available) {
		uint16_t available = __atomic_load_n(&ring->available->idx, __ATOMIC_SEQ_CST);

		if (available == ring->next_available)
			return NULL;
		if ((uint16_t)(available - ring->next_available) > ring->size) {
			vhost_session_fail(queue->session,
					   "queue %u: the available index has jumped from %u to %u",
					   queue->index, ring->next_available, available);
			return NULL;
		}
		ring->known_available = available;
	}
	request = claim(queue, ring->available->ring[slot_of(ring, ring->next_available)]);
	if (request) {
		ring->used->ring[request->slot].id = request->head;
		*taken_mark(ring) = ring->next_available;
	}
	return request;
}

/* The process may be killed between any two of these stores, which volatile keeps in order. */
void virtqueue_push(struct virtqueue *ring, struct vhost_request *request, uint32_t written)
{
	uint16_t slot = slot_of(ring, ring->next_used);
	volatile struct vring_used_elem *entry = &ring->used->ring[slot];

	/* It has overtaken the request in the first slot, so the two change places. */
	if (request->slot != slot) {
		struct vhost_request *overtaken = request_of(ring, ring->heads[slot]);

		overtaken->slot = request->slot;
		ring->heads[overtaken->slot] = overtaken->head;
		entry->len = request->head;
		ring->used->ring[overtaken->slot].id = overtaken->head;
	}
	entry->id = request->head;
	entry->len = written;
	request->taken = false;
	__atomic_store_n(&ring->used->idx, ++ring->next_used, __ATOMIC_RELEASE);
}

/* Either the guest sees the flag, or the next look at the ring sees its request. */
void virtqueue_want_kicks(struct virtqueue *ring, bool wanted)
{
	__atomic_store_n(&ring->used->flags, wanted ? 0 : VRING_USED_F_NO_NOTIFY, __ATOMIC_SEQ_CST);
}

/* The index is stored again for its order: either the guest sees it, or this sees it asleep. */
bool virtqueue_wants_interrupt(const struct virtqueue *ring)
{
	__atomic_store_n(&ring->used->idx, ring->next_used, __ATOMIC_SEQ_CST);
	return !(__atomic_load_n(&ring->available->flags, __ATOMIC_SEQ_CST) &
		 VRING_AVAIL_F_NO_INTERRUPT);
}
