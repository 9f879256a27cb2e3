/* Data buffers: who gets one, and who waits. */
#include "serve/share.h"

#include <string.h>

#define PAGE 4096

void share_empty_cache(struct share *share, size_t link_offset)
{
	for (struct gyre_list *link; (link = *share->cache);) {
		void *request = (char *)link - link_offset;

		unpoison(request, link_offset);
		*share->cache = link->next;
		free(request);
	}
}

void *share_allocate(enum share_memory kind, size_t size)
{
	void *memory;

	if (kind == SHARE_POOL)
		return buffer_get(size);
	return posix_memalign(&memory, PAGE, size) ? NULL : memory;
}

void share_release(struct share *share, enum share_memory kind, const struct iovec *data)
{
	if (kind == SHARE_NONE)
		return;
	if (kind == SHARE_POOL)
		buffer_put(data->iov_base, data->iov_len);
	else if (kind == SHARE_LOAN)
		share->loans--;
	else
		free(data->iov_base);
	if (kind != SHARE_STAGED)
		share->held -= data->iov_len;
}

enum share_memory share_repay(struct share *share, struct iovec *data)
{
	enum share_memory kind = SHARE_POOL;
	void *copy = share_allocate(kind, data->iov_len);

	share_release(share, SHARE_LOAN, data);
	/* There is no time to wait for the pool. */
	if (!copy)
		copy = share_allocate(kind = SHARE_HEAP, data->iov_len);
	if (!copy)
		return SHARE_NONE;
	data->iov_base = memcpy(copy, data->iov_base, data->iov_len);
	share_adopt(share, kind, data->iov_len);
	return kind;
}

static struct gyre_list *take_first(struct share *share)
{
	struct gyre_list *link = share->waiting.next;

	gyre_list_remove(link);
	return link;
}

static void buffer_ready(struct buffer_waiter *waiter, void *buffer)
{
	struct share *share = gyre_container_of(waiter, struct share, waiter);

	waiter->size = 0;
	share->ops->grant(take_first(share), buffer);
	share_admit(share);
}

static void stop_waiting(struct share *share)
{
	if (share->waiter.size)
		buffer_cancel(&share->waiter);
	share->waiter.size = 0;
}

void share_admit(struct share *share)
{
	/* It keeps its place in the pool's queue, unless it now holds nothing and may go first. */
	if (share->waiter.size && (share->waiter.urgent || share->held))
		return;
	stop_waiting(share);
	while (share_has_waiting(share)) {
		struct gyre_list *link = take_first(share);
		size_t size = share->ops->size(link);
		bool allowed = share_allows(share, size);

		if (allowed && share->ops->admit(link))
			continue;
		/* Appending to the old first member puts it back in front. */
		gyre_list_append(share->waiting.next, link);
		if (allowed) {
			share->waiter.ready = buffer_ready;
			share->waiter.size = size;
			share->waiter.urgent = !share->held;
			buffer_wait(&share->waiter);
		}
		return;
	}
}

void share_withdraw(struct share *share, struct gyre_list *link)
{
	if (link == share->waiting.next)
		stop_waiting(share);
	gyre_list_remove(link);
}
