/*
 * Turns a chain of descriptors into I/O vectors. The guest can rewrite a descriptor at any time, so
 * each is read once, and only that copy is checked and used.
 */
#include "vhost/vhost.h"

#include <linux/virtio_ring.h>
#include <string.h>

struct walk {
	const struct guest_memory *memory;
	const volatile char *table;
	uint32_t table_size; /* in descriptors */
	struct iovec *next, *end;
	uint64_t bytes;
};

/* An indirect table may be at any alignment. */
static struct vring_desc read_descriptor(const struct walk *walk, uint16_t index)
{
	typedef uint64_t __attribute__((aligned(1), may_alias)) word;
	const volatile word *from = (const volatile word *)walk->table + 2 * (size_t)index;
	uint64_t words[2] = { from[0], from[1] };
	struct vring_desc descriptor;

	memcpy(&descriptor, words, sizeof(descriptor));
	return descriptor;
}

static const char *add_buffer(struct walk *walk, struct vhost_span *span, uint64_t address,
			      uint32_t length)
{
	walk->bytes += length;
	if (walk->bytes > UINT32_MAX)
		return "has 4 GiB or more";
	span->bytes += length;
	while (length) {
		uint64_t size = length;
		void *start = guest_memory_at(walk->memory, address, &size);

		if (!start)
			return "points outside the guest's memory";
		if (walk->next == walk->end)
			return "has too many pieces";
		*walk->next++ = (struct iovec){ start, size };
		span->count++;
		address += size;
		length -= size;
	}
	return NULL;
}

static const char *enter_table(struct walk *walk, const struct vring_desc *descriptor)
{
	uint64_t size = descriptor->len;

	if ((descriptor->flags & VRING_DESC_F_NEXT) || !size || size % sizeof(*descriptor))
		return "has a malformed indirect descriptor";
	walk->table = guest_memory_at(walk->memory, descriptor->addr, &size);
	walk->table_size = size / sizeof(*descriptor);
	if (!walk->table || size != descriptor->len)
		return "has an indirect table outside the guest's memory";
	return NULL;
}

const char *vhost_chain_read(struct vhost_request *request, struct iovec *iov)
{
	const struct virtqueue *ring = &request->queue->ring;
	/* The last element is kept for vhost_span_split. */
	struct walk walk = { &request->queue->session->memory,
			     (const volatile char *)ring->descriptors,
			     ring->size,
			     iov,
			     iov + ring->max_chain + VHOST_SPARE_IOVS - 1,
			     0 };
	bool indirect = false, writing = false;
	uint16_t index = request->head;

	request->readable = request->writable = (struct vhost_span){ .iov = iov };
	for (uint32_t count = 0; count < ring->max_chain + indirect; count++) {
		struct vring_desc descriptor;
		const char *fault;

		if (index >= walk.table_size)
			return "leads past the end of its table";
		descriptor = read_descriptor(&walk, index);
		if (descriptor.flags & VRING_DESC_F_INDIRECT) {
			fault = indirect ? "has an indirect table within another"
					 : enter_table(&walk, &descriptor);
			if (fault)
				return fault;
			indirect = true;
			index = 0;
			continue;
		}
		if (writing && !(descriptor.flags & VRING_DESC_F_WRITE))
			return "has a readable buffer after a writable one";
		writing = descriptor.flags & VRING_DESC_F_WRITE;
		fault = add_buffer(&walk, writing ? &request->writable : &request->readable,
				   descriptor.addr, descriptor.len);
		request->writable.iov = iov + request->readable.count;
		if (fault || !(descriptor.flags & VRING_DESC_F_NEXT))
			return fault;
		index = descriptor.next;
	}
	return "loops, or is too long";
}

void vhost_span_consume(struct vhost_span *span, void *to, uint32_t size)
{
	gyre_iov_gather(to, &(struct gyre_iov_cursor){ span->iov, 0 }, size);
	span->bytes -= size;
	for (; span->count && size >= span->iov->iov_len; span->count--)
		size -= (span->iov++)->iov_len;
	if (size) {
		span->iov->iov_base = (char *)span->iov->iov_base + size;
		span->iov->iov_len -= size;
	}
}

void vhost_span_truncate(struct vhost_span *span, uint32_t size)
{
	while (span->bytes > size) {
		struct iovec *last = &span->iov[span->count - 1];
		uint32_t cut = GYRE_MIN(span->bytes - size, last->iov_len);

		span->bytes -= cut;
		last->iov_len -= cut;
		span->count -= !last->iov_len;
	}
}

struct vhost_span vhost_span_split(struct vhost_span *span, uint32_t size)
{
	struct vhost_span front = { span->iov, 0, size };

	span->bytes -= size;
	for (; span->count && size >= span->iov->iov_len; span->count--, front.count++)
		size -= (span->iov++)->iov_len;
	if (size) {
		struct iovec shared = *span->iov;

		memmove(span->iov + 1, span->iov, span->count * sizeof(shared));
		(span->iov++)->iov_len = size;
		*span->iov =
			(struct iovec){ (char *)shared.iov_base + size, shared.iov_len - size };
		front.count++;
	}
	return front;
}

void vhost_span_write(const struct vhost_span *span, const void *from, uint32_t size)
{
	gyre_iov_scatter(&(struct gyre_iov_cursor){ span->iov, 0 }, from, size);
}
