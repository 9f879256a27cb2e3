/* NVMe requests within their connection's share. */
#include "nvmf/share.h"

#include <string.h>

#define LINK_OFFSET offsetof(struct nvmf_request, link)

struct nvmf_request *nvmf_request_alloc(struct nvmf_qpair *qpair)
{
	struct nvmf_request *request =
		share_get_request(&qpair->share, qpair->ops->request_size, LINK_OFFSET);

	if (!request)
		return NULL;
	request->qpair = qpair;
	request->data = (struct iovec){ 0 };
	request->memory = SHARE_NONE;
	return request;
}

void nvmf_request_free(struct nvmf_request *request)
{
	nvmf_memory_release(request);
	share_put_request(&request->qpair->share, request, LINK_OFFSET);
}

void nvmf_cache_empty(struct nvmf_qpair *qpair)
{
	share_empty_cache(&qpair->share, LINK_OFFSET);
}

void nvmf_memory_adopt(struct nvmf_request *request, enum share_memory kind, void *memory)
{
	request->data.iov_base = memory;
	request->memory = kind;
	share_adopt(&request->qpair->share, kind, request->data.iov_len);
}

bool nvmf_memory_take(struct nvmf_request *request, enum share_memory kind)
{
	void *memory = share_allocate(kind, request->data.iov_len);

	if (memory)
		nvmf_memory_adopt(request, kind, memory);
	return memory != NULL;
}

bool nvmf_memory_take_now(struct nvmf_request *request, enum share_memory kind)
{
	if (nvmf_share_allows(request))
		return nvmf_memory_take(request, kind) || nvmf_memory_take(request, SHARE_STAGED);
	/* Only a queue's depth bounds staged data, which is too much to give to strangers. */
	return request->qpair->ctrlr && nvmf_memory_take(request, SHARE_STAGED);
}

void nvmf_memory_release(struct nvmf_request *request)
{
	share_release(&request->qpair->share, request->memory, &request->data);
	request->memory = SHARE_NONE;
}

void *nvmf_scratch_alloc(struct nvmf_qpair *qpair, size_t size)
{
	void *memory = share_allocate(SHARE_HEAP, size);

	qpair->share.held += memory ? size : 0;
	return memory;
}

void nvmf_scratch_free(struct nvmf_qpair *qpair, void *memory, size_t size)
{
	qpair->share.held -= size;
	free(memory);
}

static void nudged(struct gyre_work *work)
{
	struct nvmf_qpair *qpair = gyre_container_of(work, struct nvmf_qpair, nudge);

	work->fn = NULL;
	if (!atomic_load(&qpair->closing))
		nvmf_share_admit(qpair);
	nvmf_qpair_let_go(qpair);
}

void nvmf_share_exempt(struct nvmf_request *request, bool exempt)
{
	struct nvmf_qpair *qpair = request->qpair;

	if (request->memory == SHARE_NONE)
		return;
	qpair->share.held += exempt ? -request->data.iov_len : request->data.iov_len;
	/* Not now, since the caller may be within nvmf_share_admit. */
	if (exempt && nvmf_share_has_waiting(qpair) && !qpair->nudge.fn) {
		nvmf_qpair_hold(qpair);
		qpair->nudge.fn = nudged;
		gyre_defer(&qpair->nudge);
	}
}

/* Goes on with a request that has just been given its buffer. */
static void proceed(struct nvmf_request *request, enum share_memory kind, void *buffer)
{
	bool staged = request->memory == SHARE_STAGED;

	if (staged) {
		memcpy(buffer, request->data.iov_base, request->data.iov_len);
		nvmf_memory_release(request);
	}
	nvmf_memory_adopt(request, kind, buffer);
	if (!staged &&
	    gyre_nvme_command_direction(&request->command) == GYRE_NVME_DATA_TO_CONTROLLER)
		request->qpair->ops->fetch(request);
	else
		nvmf_request_execute(request);
}

bool nvmf_request_start(struct nvmf_request *request, enum share_memory kind)
{
	void *buffer = share_allocate(kind, request->data.iov_len);

	if (buffer)
		proceed(request, kind, buffer);
	else if (kind == SHARE_HEAP)
		nvmf_request_fail(request, GYRE_STATUS_INTERNAL_ERROR);
	return buffer || kind == SHARE_HEAP;
}

static struct nvmf_request *request_of(struct gyre_list *link)
{
	return gyre_container_of(link, struct nvmf_request, link);
}

static size_t waiting_size(struct gyre_list *link)
{
	return request_of(link)->data.iov_len;
}

static bool admit_waiting(struct gyre_list *link)
{
	return request_of(link)->qpair->ops->admit(request_of(link));
}

static void grant(struct gyre_list *link, void *buffer)
{
	if (buffer)
		proceed(request_of(link), SHARE_POOL, buffer);
	else
		nvmf_request_fail(request_of(link), GYRE_STATUS_INTERNAL_ERROR);
}

const struct share_ops nvmf_share_ops = { waiting_size, admit_waiting, grant };

bool nvmf_share_abort(struct nvmf_qpair *qpair, uint16_t cid)
{
	gyre_list_for_each(struct nvmf_request, request, &qpair->share.waiting, link) {
		if (request->command.cid == cid) {
			share_withdraw(&qpair->share, &request->link);
			nvmf_request_fail(request, GYRE_STATUS_ABORT_REQUESTED);
			return true;
		}
	}
	return false;
}

void nvmf_share_drop(struct nvmf_qpair *qpair)
{
	gyre_list_for_each_safe(struct nvmf_request, request, &qpair->share.waiting, link) {
		share_withdraw(&qpair->share, &request->link);
		nvmf_request_free(request);
	}
}
