/* The commands that move no blocks: Flush, Write Zeroes and Dataset Management. */
#include "nvmf/io.h"

/* Submits an operation that has no data. */
static uint16_t submit(struct nvmf_request *request, const struct nvmf_ns *ns,
		       struct gyre_bdev_request io)
{
	request->io = io;
	gyre_bdev_submit(ns->handle, &request->io);
	return NVMF_PENDING;
}

static void io_done(struct gyre_bdev_request *io)
{
	nvmf_request_complete(nvmf_request_of(io), io->status);
}

uint16_t nvmf_flush(struct nvmf_request *request, const struct nvmf_ns *ns)
{
	if (ns->info->read_only)
		return GYRE_STATUS_SUCCESS;
	return submit(request, ns,
		      (struct gyre_bdev_request){ .done = io_done, .op = GYRE_BDEV_FLUSH });
}

/* step is the last NSID that was looked at. A failure does not spare the other namespaces. */
static void flush_next(struct gyre_bdev_request *io)
{
	struct nvmf_request *request = nvmf_request_of(io);
	const struct nvmf_ctrlr *ctrlr = request->qpair->ctrlr;

	/* One that was removed meanwhile is no longer the command's concern. */
	if (!request->status && nvmf_ns_seen(ctrlr, request->step))
		request->status = io->status;
	while (request->step < ctrlr->subsystem->options->max_namespaces) {
		const struct nvmf_ns *ns = nvmf_ns_seen(ctrlr, ++request->step);

		if (ns && !ns->info->read_only) {
			submit(request, ns,
			       (struct gyre_bdev_request){ .done = flush_next,
							   .op = GYRE_BDEV_FLUSH });
			return;
		}
	}
	request->then(request);
}

void nvmf_flush_all(struct nvmf_request *request, void (*then)(struct nvmf_request *))
{
	request->then = then;
	request->step = 0;
	request->status = GYRE_STATUS_SUCCESS;
	flush_next(&request->io);
}

uint16_t nvmf_write_zeroes(struct nvmf_request *request, const struct nvmf_ns *ns)
{
	const struct gyre_nvme_command *command = &request->command;
	unsigned int wzsl = ns->subsystem->options->wzsl;

	if (wzsl && nvmf_command_blocks(command) << ns->block_shift > (uint64_t)NVMF_PAGE_SIZE
									      << wzsl)
		return NVMF_REFUSE(INVALID_FIELD);
	return submit(request, ns,
		      (struct gyre_bdev_request){ .done = io_done,
						  .op = GYRE_BDEV_WRITE_ZEROES,
						  .flags = nvmf_command_fua(command),
						  .lba = nvmf_command_lba(command),
						  .blocks = nvmf_command_blocks(command) });
}

static unsigned int range_count(const struct nvmf_request *request)
{
	return (request->command.cdw10 & 0xff) + 1;
}

/* step is the next range. They go one at a time, so the command needs no memory of its own. */
static void deallocate_next(struct gyre_bdev_request *io)
{
	struct nvmf_request *request = nvmf_request_of(io);
	const struct gyre_nvme_dsm_range *range = request->data.iov_base;
	struct nvmf_ns *ns;
	uint16_t status;
	uint32_t dmrsl;

	if (io->status || request->step == range_count(request)) {
		nvmf_request_complete(request, io->status);
		return;
	}
	status = nvmf_access(request, NVMF_MAY_WRITE, &ns);
	if (status) {
		nvmf_request_complete(request, status);
		return;
	}
	range += request->step++;
	dmrsl = ns->subsystem->options->dmrsl;
	submit(request, ns,
	       (struct gyre_bdev_request){ .done = deallocate_next,
					   .op = GYRE_BDEV_UNMAP,
					   .lba = range->length ? range->lba : 0,
					   .blocks =
						   GYRE_MIN(range->length, dmrsl ?: UINT32_MAX) });
}

uint16_t nvmf_dsm(struct nvmf_request *request, const struct nvmf_ns *ns)
{
	const struct gyre_nvme_dsm_range *ranges = request->data.iov_base;

	/* Some hosts send a whole page, however few the ranges. */
	if (request->data.iov_len < range_count(request) * sizeof(*ranges))
		return NVMF_REFUSE(DATA_SGL_LENGTH_INVALID);
	if (!(request->command.cdw11 & GYRE_NVME_DSM_DEALLOCATE))
		return GYRE_STATUS_SUCCESS; /* only hints */
	for (unsigned int i = 0; i < range_count(request); i++)
		if (ranges[i].length && !nvmf_range_fits(ns, ranges[i].lba, ranges[i].length))
			return NVMF_REFUSE(LBA_OUT_OF_RANGE);

	request->step = 0;
	request->io.status = GYRE_STATUS_SUCCESS;
	deallocate_next(&request->io);
	return NVMF_PENDING;
}
