/* A command's way over RDMA: its capsule, its descriptors, its data and its response. */
#include "nvmf/rdma.h"

#include <string.h>

#define IN_CAPSULE	(GYRE_NVME_SGL_DATA | GYRE_NVME_SGL_OFFSET)
#define LIST_IN_CAPSULE (GYRE_NVME_SGL_LAST_SEGMENT | GYRE_NVME_SGL_OFFSET)
#define INVALIDATING	(GYRE_NVME_SGL_KEYED_DATA | GYRE_NVME_SGL_INVALIDATE)
#define PAGE		4096

static struct rdma_request *request_of(struct nvmf_request *base)
{
	return gyre_container_of(base, struct rdma_request, base);
}

static void add_job(struct rdma_conn *conn, struct rdma_request *request, unsigned int count,
		    uint32_t bytes)
{
	request->moved = 0;
	rdma_queue_add(&conn->queue, &request->job, count, request->fetching);
	conn->unposted += GYRE_MAX(bytes / PAGE, 1);
	rdma_conn_flush_soon(conn);
}

static void build_transfer(struct rdma_queue *queue, struct rdma_request *request,
			   const struct rdma_keyed *descriptor, struct ibv_send_wr *wr)
{
	const char *start = (const char *)request->base.data.iov_base + request->moved;
	const struct ibv_mr *mr =
		rdma_device_find(queue->device, &queue->hint, start, descriptor->length);

	request->moved += descriptor->length;
	wr->opcode = request->fetching ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
	wr->num_sge = 1;
	/* A device that lent what is not DMA memory costs the connection, and no more. */
	wr->sg_list[0] =
		(struct ibv_sge){ (uintptr_t)start, descriptor->length, mr ? mr->lkey : 0 };
	wr->wr.rdma.remote_addr = descriptor->address;
	wr->wr.rdma.rkey = descriptor->key;
}

static void build_response(struct rdma_conn *conn, const struct rdma_request *request,
			   struct ibv_send_wr *wr)
{
	const struct gyre_nvme_completion *response = &request->base.completion;

	if (gyre_unlikely(conn->responses)) {
		conn->next_response = (conn->next_response + 1) % conn->queue.capacity;
		response =
			memcpy(&conn->responses[conn->next_response], response, sizeof(*response));
	} else {
		wr->send_flags = IBV_SEND_INLINE;
	}
	wr->opcode = IBV_WR_SEND;
	wr->num_sge = 1;
	wr->sg_list[0] =
		(struct ibv_sge){ (uintptr_t)response, sizeof(*response), conn->responses_key };
	for (unsigned int i = 0; i < request->descriptor_count; i++) {
		if (request->descriptors[i].type == INVALIDATING &&
		    conn->queue.device->invalidates) {
			wr->opcode = IBV_WR_SEND_WITH_INV;
			wr->invalidate_rkey = request->descriptors[i].key;
		}
	}
}

static void job_build(struct rdma_queue *queue, struct rdma_job *job, unsigned int index,
		      struct ibv_send_wr *wr)
{
	struct rdma_request *request = gyre_container_of(job, struct rdma_request, job);

	if (request->fetching || index + 1 < job->count)
		build_transfer(queue, request, &request->descriptors[index], wr);
	else
		build_response(gyre_container_of(queue, struct rdma_conn, queue), request, wr);
}

static void job_done(struct rdma_queue *queue, struct rdma_job *job)
{
	struct rdma_request *request = gyre_container_of(job, struct rdma_request, job);

	if (request->fetching)
		nvmf_request_execute(&request->base);
	else
		nvmf_request_free(&request->base);
}

const struct rdma_queue_ops rdma_target_queue_ops = { .build = job_build, .done = job_done };

void rdma_command_fetch(struct nvmf_request *base)
{
	struct rdma_request *request = request_of(base);

	request->fetching = true;
	add_job(rdma_conn_of(base->qpair), request, request->descriptor_count, base->data.iov_len);
}

void rdma_command_complete(struct nvmf_request *base)
{
	struct rdma_request *request = request_of(base);
	struct rdma_conn *conn = rdma_conn_of(base->qpair);

	/* Before the response, which entitles the host to send another. */
	if (request->capsule) {
		conn->inlet->spare++;
		rdma_conn_return(conn, request->capsule);
	}
	request->fetching = false;
	if (gyre_unlikely(rdma_conn_is_closed(conn))) {
		nvmf_request_free(base);
	} else if (!(base->completion.status >> 1) &&
		   gyre_nvme_command_direction(&base->command) == GYRE_NVME_DATA_TO_HOST) {
		add_job(conn, request, request->descriptor_count + 1, base->data.iov_len);
	} else {
		nvmf_memory_release(base);
		add_job(conn, request, 1, 0);
	}
}

/* The adapter reaches only the pool. A connection that holds nothing goes first there. */
bool rdma_command_admit(struct nvmf_request *base)
{
	return nvmf_request_start(base, SHARE_POOL);
}

static uint16_t take_descriptors(struct rdma_request *request, const void *list, unsigned int count,
				 uint32_t max_io_size)
{
	uint32_t length = 0;

	for (unsigned int i = 0; i < count; i++) {
		struct rdma_keyed *descriptor = &request->descriptors[request->descriptor_count];

		*descriptor = ((const struct rdma_keyed *)list)[i];
		if (descriptor->type != GYRE_NVME_SGL_KEYED_DATA &&
		    descriptor->type != INVALIDATING)
			return GYRE_STATUS_SGL_TYPE_INVALID;
		/* To some adapters, a length of 0 means 2 GiB. */
		request->descriptor_count += descriptor->length != 0;
		length += descriptor->length;
	}
	if (length > max_io_size)
		return GYRE_STATUS_INVALID_FIELD;
	request->base.data.iov_len = length;
	return GYRE_STATUS_SUCCESS;
}

/* Finds where the command's data is. That in the capsule, of size bytes, goes in base.data. */
static uint16_t parse_sgl(const struct rdma_conn *conn, struct rdma_request *request, char *capsule,
			  uint32_t size)
{
	unsigned int direction = gyre_nvme_command_direction(&request->base.command);
	const struct gyre_nvme_sgl *sgl = &request->base.command.sgl;
	uint32_t count = sgl->length / sizeof(struct rdma_keyed);

	if (direction == GYRE_NVME_DATA_NONE || !sgl->length)
		return GYRE_STATUS_SUCCESS;
	if (direction == GYRE_NVME_DATA_MASK) /* both ways */
		return GYRE_STATUS_INVALID_OPCODE;
	if (sgl->type != LIST_IN_CAPSULE &&
	    (sgl->type != IN_CAPSULE || direction != GYRE_NVME_DATA_TO_CONTROLLER))
		return take_descriptors(request, sgl, 1, conn->options->max_io_size);
	if (sgl->address > size)
		return GYRE_STATUS_SGL_OFFSET_INVALID;
	if (sgl->length > size - sgl->address)
		return GYRE_STATUS_DATA_SGL_LENGTH_INVALID;
	if (sgl->type == IN_CAPSULE) {
		request->base.data = (struct iovec){ capsule + sgl->address, sgl->length };
		return GYRE_STATUS_SUCCESS;
	}
	if (sgl->length % sizeof(struct rdma_keyed))
		return GYRE_STATUS_SGL_SEGMENT_INVALID;
	if (count > RDMA_DESCRIPTORS_MAX)
		return GYRE_STATUS_SGL_COUNT_INVALID;
	return take_descriptors(request, capsule + sgl->address, count, conn->options->max_io_size);
}

static void wait_for_buffer(struct rdma_conn *conn, struct nvmf_request *base)
{
	nvmf_request_wait(base);
	rdma_conn_flush_soon(conn);
}

/* The bdev works on the capsule itself, unless so many do that commands would find no room. */
static void start_in_capsule(struct rdma_conn *conn, struct rdma_request *request,
			     struct rdma_receive *capsule)
{
	struct nvmf_request *base = &request->base;
	const void *data = base->data.iov_base;
	bool taken;

	if (gyre_likely(conn->inlet->spare && data == capsule->data)) {
		conn->inlet->spare--;
		request->capsule = capsule;
		nvmf_request_execute(base);
		return;
	}
	taken = nvmf_memory_take_now(base, SHARE_POOL);
	if (taken)
		memcpy(base->data.iov_base, data, base->data.iov_len);
	rdma_conn_return(conn, capsule);
	if (!taken)
		nvmf_request_fail(base, GYRE_STATUS_INTERNAL_ERROR);
	else if (base->memory == SHARE_STAGED)
		wait_for_buffer(conn, base);
	else
		nvmf_request_execute(base);
}

static void start(struct rdma_conn *conn, struct nvmf_request *base)
{
	if (!base->data.iov_len)
		nvmf_request_execute(base);
	else if (nvmf_request_read_in_place(base, true))
		return;
	else if (nvmf_share_has_waiting(&conn->qpair) || !nvmf_share_allows(base) ||
		 !rdma_command_admit(base))
		wait_for_buffer(conn, base);
}

const char *rdma_command_arrive(struct rdma_conn *conn, struct rdma_receive *capsule,
				uint32_t length)
{
	struct rdma_request *request;
	struct nvmf_request *base;
	uint16_t status;

	if (length < sizeof(base->command))
		return "a capsule is shorter than a command";
	/* A request whose response is posted lives on until the adapter reports that. */
	if (nvmf_qpair_is_overrun(&conn->qpair, conn->queue.capacity))
		return "the host has overrun its queue";
	base = nvmf_request_alloc(&conn->qpair);
	if (!base)
		return "out of memory";
	request = request_of(base);
	request->capsule = NULL;
	request->descriptor_count = 0;
	memcpy(&base->command, capsule->head, sizeof(base->command));
	nvmf_request_arrive(base);

	status = parse_sgl(conn, request, capsule->data, length - sizeof(base->command));
	if (base->data.iov_base) {
		start_in_capsule(conn, request, capsule);
		return NULL;
	}
	rdma_conn_return(conn, capsule);
	if (gyre_unlikely(status))
		nvmf_request_fail(base, status | GYRE_STATUS_DNR);
	else
		start(conn, base);
	return NULL;
}
