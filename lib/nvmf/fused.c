/*
 * Fused compare-and-write. Two commands are a pair if they arrive one after the other, but their
 * data can come in any order. So they are paired on arrival, and whichever is ready first waits.
 */
#include "nvmf/io.h"
#include "nvmf/share.h"

#define MAX_BYTES (128U << 10)

static unsigned int fuse_of(const struct nvmf_request *request)
{
	return request->command.flags & GYRE_NVME_FUSE_MASK;
}

uint32_t nvmf_fused_blocks(const struct nvmf_ctrlr *ctrlr, const struct nvmf_ns *ns)
{
	size_t bytes = GYRE_MIN(ctrlr->transport->options.max_io_size, MAX_BYTES);

	return GYRE_MAX(bytes / nvmf_buffer_size(ns->info, 1), 1);
}

static void park(struct nvmf_request *request)
{
	gyre_list_append(&request->qpair->fusion.parked, &request->line);
	nvmf_share_exempt(request, true);
}

static bool is_parked(const struct nvmf_request *request)
{
	return !gyre_list_empty(&request->line);
}

static void unpark(struct nvmf_request *request)
{
	gyre_list_remove(&request->line);
	nvmf_share_exempt(request, false);
}

/* Fails a command that will get no partner: now, or else when it is executed. */
static void abandon(struct nvmf_request *request, uint16_t status)
{
	request->partner = NULL;
	request->status = status;
	if (!is_parked(request))
		return;
	unpark(request);
	nvmf_request_complete(request, status);
}

void nvmf_fused_arrive(struct nvmf_request *request)
{
	struct nvmf_fusion *fusion = &request->qpair->fusion;
	struct nvmf_request *first = fusion->first;
	bool follows_first = fusion->open;

	fusion->open = 0;
	fusion->first = request->partner = NULL;
	request->status = GYRE_STATUS_SUCCESS;
	gyre_list_init(&request->line);

	if (!request->qpair->qid || fuse_of(request) == GYRE_NVME_FUSE_MASK) {
		request->status = NVMF_REFUSE(INVALID_FIELD);
	} else if (fuse_of(request) == GYRE_NVME_FUSE_FIRST) {
		fusion->open = GYRE_NVME_FUSE_FIRST;
		fusion->first = request;
	} else if (fuse_of(request) == GYRE_NVME_FUSE_SECOND) {
		request->partner = first;
		if (first)
			first->partner = request;
		else if (follows_first)
			request->status = GYRE_STATUS_ABORTED_FAILED_FUSED;
		else
			request->status = NVMF_REFUSE(ABORTED_MISSING_FUSED);
	}
	if (first && !first->partner)
		abandon(first, NVMF_REFUSE(ABORTED_MISSING_FUSED));
}

void nvmf_fused_leave(struct nvmf_request *request)
{
	struct nvmf_fusion *fusion = &request->qpair->fusion;

	if (fusion->first == request)
		fusion->first = NULL;
	if (request->partner)
		abandon(request->partner, GYRE_STATUS_ABORTED_FAILED_FUSED);
}

void nvmf_fused_cancel(struct nvmf_qpair *qpair)
{
	struct gyre_list *parked = &qpair->fusion.parked;

	while (!gyre_list_empty(parked))
		abandon(gyre_list_first(parked, struct nvmf_request, line),
			GYRE_STATUS_ABORTED_SQ_DELETION);
}

static uint16_t check_pair(const struct nvmf_request *compare, const struct nvmf_request *write,
			   struct nvmf_ns **ns)
{
	const struct gyre_nvme_command *first = &compare->command, *second = &write->command;
	uint16_t status;

	if (first->opcode != GYRE_NVME_IO_COMPARE || second->opcode != GYRE_NVME_IO_WRITE ||
	    first->nsid != second->nsid || nvmf_command_lba(first) != nvmf_command_lba(second) ||
	    nvmf_command_blocks(first) != nvmf_command_blocks(second))
		return NVMF_REFUSE(INVALID_FIELD);
	status = nvmf_access(compare, NVMF_MAY_READ | NVMF_MAY_WRITE, ns);
	if (!status && nvmf_command_blocks(first) > nvmf_fused_blocks(compare->qpair->ctrlr, *ns))
		return NVMF_REFUSE(ATOMIC_WRITE_UNIT_EXCEEDED);
	return status;
}

static uint16_t failed_with(uint16_t partners)
{
	return GYRE_STATUS_ABORTED_FAILED_FUSED | (partners & GYRE_STATUS_DNR);
}

static void pair_done(struct gyre_bdev_request *io)
{
	struct nvmf_request *write = nvmf_request_of(io), *compare = write->partner;
	uint16_t compared = compare->io.status;

	write->partner = NULL;
	nvmf_transfer_end(compare, compared);
	nvmf_transfer_end(write, compared ? failed_with(compared) : io->status);
}

static void run(struct nvmf_request *compare, struct nvmf_request *write)
{
	struct nvmf_ns *ns;
	uint16_t status = check_pair(compare, write, &ns);

	compare->partner = write->partner = NULL;
	if (status) {
		nvmf_request_complete(compare, status);
		nvmf_request_complete(write, status);
	} else if ((status = nvmf_transfer_prepare(compare, ns))) {
		nvmf_request_complete(compare, status);
		nvmf_request_complete(write, failed_with(status));
	} else if ((status = nvmf_transfer_prepare(write, ns))) {
		nvmf_transfer_end(compare, failed_with(status));
		nvmf_request_complete(write, status);
	} else {
		write->partner = compare;
		write->io.done = pair_done;
		gyre_bdev_compare_and_write(ns->handle, &compare->io, &write->io);
	}
}

uint16_t nvmf_fused_execute(struct nvmf_request *request)
{
	struct nvmf_request *partner = request->partner;

	if (request->status)
		return request->status;
	if (!partner || !is_parked(partner)) {
		park(request);
		return NVMF_PENDING;
	}
	unpark(partner);
	if (fuse_of(request) == GYRE_NVME_FUSE_FIRST)
		run(request, partner);
	else
		run(partner, request);
	return NVMF_PENDING;
}
