/* Requests and their data buffers: who gets one, and who waits. */
#include "nvmf/share.h"
#include "util/poison.h"

#include <stdlib.h>
#include <string.h>

/* A host that stalls ties up no more than this, or one command's data if that is larger. */
#define CONNECTION_SHARE ((size_t)8 << 20)
/* One that anyone could have opened gets enough for Connect and authentication. */
#define STRANGER_SHARE ((size_t)16 << 10)
#define PAGE	       4096

static struct nvmf_request *cache_pop(struct gyre_list **cache)
{
	struct nvmf_request *request = gyre_container_of(*cache, struct nvmf_request, link);

	unpoison(request, offsetof(struct nvmf_request, link));
	*cache = request->link.next;
	return request;
}

struct nvmf_request *nvmf_request_alloc(struct nvmf_qpair *qpair)
{
	struct gyre_list **cache = qpair->share.cache;
	struct nvmf_request *request =
		gyre_likely(*cache)
			? cache_pop(cache)
			: aligned_alloc(GYRE_CACHE_LINE,
					(qpair->ops->request_size + GYRE_CACHE_LINE - 1) &
						-GYRE_CACHE_LINE);

	if (!request)
		return NULL;
	request->qpair = qpair;
	request->data = (struct iovec){ 0 };
	request->memory = NVMF_MEMORY_NONE;
	qpair->share.requests++;
	return request;
}

void nvmf_request_free(struct nvmf_request *request)
{
	struct gyre_list **cache = request->qpair->share.cache;

	nvmf_memory_release(request);
	request->qpair->share.requests--;
	request->link.next = *cache;
	*cache = &request->link;
	poison(request, offsetof(struct nvmf_request, link));
}

void nvmf_cache_empty(struct nvmf_qpair *qpair)
{
	struct gyre_list **cache = qpair->share.cache;

	while (*cache)
		free(cache_pop(cache));
}

bool nvmf_share_allows(const struct nvmf_request *request)
{
	const struct nvmf_share *share = &request->qpair->share;
	size_t limit = gyre_likely(request->qpair->ctrlr) ? CONNECTION_SHARE : STRANGER_SHARE;

	return !share->paused && (!share->held || share->held + request->data.iov_len <= limit);
}

void nvmf_memory_adopt(struct nvmf_request *request, enum nvmf_memory kind, void *memory)
{
	struct nvmf_share *share = &request->qpair->share;

	request->data.iov_base = memory;
	request->memory = kind;
	share->loans += kind == NVMF_MEMORY_LOAN;
	/* Staged data waits for the share, so it cannot count against it. */
	if (kind != NVMF_MEMORY_STAGED)
		share->held += request->data.iov_len;
}

static void *allocate(enum nvmf_memory kind, size_t length)
{
	void *memory;

	if (kind == NVMF_MEMORY_POOL)
		return gyre_buffer_get(length);
	return posix_memalign(&memory, PAGE, length) ? NULL : memory;
}

bool nvmf_memory_take(struct nvmf_request *request, enum nvmf_memory kind)
{
	void *memory = allocate(kind, request->data.iov_len);

	if (memory)
		nvmf_memory_adopt(request, kind, memory);
	return memory != NULL;
}

bool nvmf_memory_take_now(struct nvmf_request *request, enum nvmf_memory kind)
{
	return (nvmf_share_allows(request) && nvmf_memory_take(request, kind)) ||
	       nvmf_memory_take(request, NVMF_MEMORY_STAGED);
}

void nvmf_memory_release(struct nvmf_request *request)
{
	struct nvmf_share *share = &request->qpair->share;
	const struct iovec *data = &request->data;

	if (request->memory == NVMF_MEMORY_NONE)
		return;
	if (request->memory == NVMF_MEMORY_POOL)
		gyre_buffer_put(data->iov_base, data->iov_len);
	else if (request->memory == NVMF_MEMORY_LOAN)
		share->loans--;
	else
		free(data->iov_base);
	if (request->memory != NVMF_MEMORY_STAGED)
		share->held -= data->iov_len;
	request->memory = NVMF_MEMORY_NONE;
}

/* Goes on with a request that has just been given its buffer. */
static void proceed(struct nvmf_request *request, enum nvmf_memory kind, void *buffer)
{
	bool staged = request->memory == NVMF_MEMORY_STAGED;

	if (staged) {
		memcpy(buffer, request->data.iov_base, request->data.iov_len);
		nvmf_memory_release(request);
	}
	nvmf_memory_adopt(request, kind, buffer);
	if (!staged && nvmf_command_direction(&request->command) == NVMF_DATA_IN)
		request->qpair->ops->fetch(request);
	else
		nvmf_request_execute(request);
}

bool nvmf_request_start(struct nvmf_request *request, enum nvmf_memory kind)
{
	void *buffer = allocate(kind, request->data.iov_len);

	if (buffer)
		proceed(request, kind, buffer);
	else if (kind == NVMF_MEMORY_HEAP)
		nvmf_request_fail(request, GYRE_STATUS_INTERNAL_ERROR);
	return buffer || kind == NVMF_MEMORY_HEAP;
}

static struct nvmf_request *take_first_waiting(struct nvmf_share *share)
{
	struct nvmf_request *request = gyre_list_first(&share->waiting, struct nvmf_request, link);

	gyre_list_remove(&request->link);
	return request;
}

static void buffer_ready(struct gyre_buffer_waiter *waiter, void *buffer)
{
	struct nvmf_qpair *qpair = gyre_container_of(waiter, struct nvmf_qpair, share.waiter);
	struct nvmf_request *request = take_first_waiting(&qpair->share);

	waiter->size = 0;
	if (buffer)
		proceed(request, NVMF_MEMORY_POOL, buffer);
	else
		nvmf_request_fail(request, GYRE_STATUS_INTERNAL_ERROR);
	nvmf_share_admit(qpair);
}

static void stop_waiting(struct nvmf_share *share)
{
	if (share->waiter.size)
		gyre_buffer_cancel(&share->waiter);
	share->waiter.size = 0;
}

void nvmf_share_admit(struct nvmf_qpair *qpair)
{
	struct nvmf_share *share = &qpair->share;

	/* It keeps its place in the pool's queue, unless it now holds nothing and may go first. */
	if (share->waiter.size && (share->waiter.urgent || share->held))
		return;
	stop_waiting(share);
	while (nvmf_share_has_waiting(qpair)) {
		struct nvmf_request *request = take_first_waiting(share);
		bool allowed = nvmf_share_allows(request);

		if (allowed && qpair->ops->admit(request))
			continue;
		/* Appending to the old first member puts it back in front. */
		gyre_list_append(share->waiting.next, &request->link);
		if (allowed) {
			share->waiter.ready = buffer_ready;
			share->waiter.size = request->data.iov_len;
			share->waiter.urgent = !share->held;
			gyre_buffer_wait(&share->waiter);
		}
		return;
	}
}

bool nvmf_share_abort(struct nvmf_qpair *qpair, uint16_t cid)
{
	gyre_list_for_each(struct nvmf_request, request, &qpair->share.waiting, link) {
		if (request->command.cid == cid) {
			stop_waiting(&qpair->share);
			gyre_list_remove(&request->link);
			nvmf_request_fail(request, GYRE_STATUS_ABORT_REQUESTED);
			return true;
		}
	}
	return false;
}

void nvmf_share_drop(struct nvmf_qpair *qpair)
{
	stop_waiting(&qpair->share);
	while (nvmf_share_has_waiting(qpair))
		nvmf_request_free(take_first_waiting(&qpair->share));
}
