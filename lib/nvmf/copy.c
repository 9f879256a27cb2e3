/* The Copy command: it reads a piece of a source range, writes it, and goes on to the next. */
#include "nvmf/io.h"
#include "nvmf/share.h"

#define PIECE_BYTES (128U << 10)
#define FORMAT_MASK 0xf00 /* cdw12 */

/* It lies at the end of its buffer. */
struct copy {
	struct gyre_bdev_request io;
	struct nvmf_request *request;
	struct nvmf_protection protection;
	struct iovec iov;
	size_t buffer_size;
	uint32_t piece_blocks;
	uint32_t range, range_done; /* the one under way, and its blocks that are written */
	uint64_t done;		    /* all blocks that are written */
};

static void read_piece(struct copy *copy);

static unsigned int range_count(const struct nvmf_request *request)
{
	return (request->command.cdw12 & 0xff) + 1;
}

static const struct gyre_nvme_copy_range *range_at(const struct nvmf_request *request,
						   unsigned int index)
{
	return (const struct gyre_nvme_copy_range *)request->data.iov_base + index;
}

static void finish(struct copy *copy, uint16_t status)
{
	struct nvmf_request *request = copy->request;

	if (status)
		request->completion.result = copy->range; /* the first that is not wholly copied */
	nvmf_scratch_free(request->qpair, copy->iov.iov_base, copy->buffer_size + sizeof(*copy));
	nvmf_request_complete(request, status);
}

static uint16_t protect(struct copy *copy, const struct nvmf_ns *ns, struct nvmf_prinfo fields,
			uint64_t offset)
{
	bool shown = nvmf_shows_metadata(copy->request->qpair->ctrlr, ns);
	struct gyre_bdev_request *io = &copy->io;
	uint16_t status;

	fields.ref += ns->info->dif.type == 3 ? 0 : offset;
	status = nvmf_protection_init(&copy->protection, ns, io, shown ? &fields : NULL);
	copy->protection.ext.metadata =
		nvmf_buffer_metadata(ns->info, copy->iov.iov_base, io->blocks);
	io->ext = &copy->protection.ext;
	if (!status && io->op == GYRE_BDEV_WRITE)
		status = nvmf_protection_apply(&copy->protection, io);
	return status;
}

/* The host may have lost the namespace since the last step. offset is what the tag counts on by. */
static void submit(struct copy *copy, struct nvmf_prinfo fields, uint64_t offset)
{
	struct nvmf_ns *ns;
	uint16_t status = nvmf_access(copy->request, NVMF_MAY_READ | NVMF_MAY_WRITE, &ns);

	if (!status && ns->info->dif.md_size)
		status = protect(copy, ns, fields, offset);
	if (status) {
		finish(copy, status);
		return;
	}
	copy->iov.iov_len = copy->io.blocks * ns->info->block_size;
	gyre_bdev_submit(ns->handle, &copy->io);
}

static void piece_written(struct gyre_bdev_request *io)
{
	struct copy *copy = gyre_container_of(io, struct copy, io);

	if (io->status) {
		finish(copy, io->status);
		return;
	}
	copy->done += io->blocks;
	copy->range_done += io->blocks;
	if (copy->range_done > range_at(copy->request, copy->range)->nlb) {
		copy->range++;
		copy->range_done = 0;
	}
	if (copy->range == range_count(copy->request))
		finish(copy, GYRE_STATUS_SUCCESS);
	else
		read_piece(copy);
}

static void write_piece(struct gyre_bdev_request *io)
{
	struct copy *copy = gyre_container_of(io, struct copy, io);
	const struct gyre_nvme_command *command = &copy->request->command;
	const struct nvmf_prinfo fields = { command->cdw12 >> GYRE_NVME_RW_PRINFO_SHIFT & 0xf,
					    command->cdw14, command->cdw15 };
	uint16_t status = io->status;

	if (!status && io->ext)
		status = nvmf_protection_apply(&copy->protection, io);
	if (status) {
		finish(copy, status);
		return;
	}
	io->done = piece_written;
	io->op = GYRE_BDEV_WRITE;
	io->flags = nvmf_command_fua(command);
	io->lba = nvmf_command_lba(command) + copy->done;
	submit(copy, fields, copy->done);
}

static void read_piece(struct copy *copy)
{
	const struct gyre_nvme_copy_range *range = range_at(copy->request, copy->range);
	const struct nvmf_prinfo fields = {
		copy->request->command.cdw12 >> GYRE_NVME_COPY_PRINFO_SHIFT & 0xf, range->eilbrt,
		range->elbat | (uint32_t)range->elbatm << 16
	};

	copy->io = (struct gyre_bdev_request){
		.done = write_piece,
		.op = GYRE_BDEV_READ,
		.lba = range->slba + copy->range_done,
		.blocks = GYRE_MIN(range->nlb + 1 - copy->range_done, copy->piece_blocks),
		.iov = &copy->iov,
		.iovcnt = 1,
	};
	submit(copy, fields, copy->range_done);
}

/* Finds every fault before the first block is written, and counts the blocks. */
static uint16_t check(const struct nvmf_request *request, const struct nvmf_ns *ns, uint64_t *total)
{
	uint64_t to = nvmf_command_lba(&request->command);

	/* Format 0 has no room for the tags of the wider protection formats. */
	if ((request->command.cdw12 & FORMAT_MASK) ||
	    (nvmf_shows_metadata(request->qpair->ctrlr, ns) &&
	     gyre_dif_pi_size(&ns->info->dif) > 8))
		return NVMF_REFUSE(INVALID_FIELD);
	if (request->data.iov_len < range_count(request) * sizeof(struct gyre_nvme_copy_range))
		return NVMF_REFUSE(DATA_SGL_LENGTH_INVALID);
	for (unsigned int i = 0; i < range_count(request); i++) {
		const struct gyre_nvme_copy_range *range = range_at(request, i);

		*total += range->nlb + 1;
		if (range->nlb >= NVMF_COPY_RANGE_BLOCKS ||
		    *total > NVMF_COPY_BYTES >> ns->block_shift)
			return NVMF_REFUSE(COMMAND_SIZE_LIMIT_EXCEEDED);
		if (!nvmf_range_fits(ns, range->slba, range->nlb + 1))
			return NVMF_REFUSE(LBA_OUT_OF_RANGE);
	}
	if (!nvmf_range_fits(ns, to, *total))
		return NVMF_REFUSE(LBA_OUT_OF_RANGE);
	for (unsigned int i = 0; i < range_count(request); i++) {
		const struct gyre_nvme_copy_range *range = range_at(request, i);

		if (range->slba < to + *total && to <= range->slba + range->nlb)
			return NVMF_REFUSE(OVERLAPPING_RANGE);
	}
	return GYRE_STATUS_SUCCESS;
}

uint16_t nvmf_copy(struct nvmf_request *request, const struct nvmf_ns *ns)
{
	uint64_t total = 0, blocks = GYRE_MAX(PIECE_BYTES >> ns->block_shift, 1);
	uint16_t status = check(request, ns, &total);
	struct copy *copy;
	char *buffer;
	size_t size;

	if (status)
		return status;
	blocks = GYRE_MIN(blocks, total);
	size = (nvmf_buffer_size(ns->info, blocks) + 7) & ~(size_t)7;
	buffer = nvmf_scratch_alloc(request->qpair, size + sizeof(*copy));
	if (!buffer)
		return GYRE_STATUS_INTERNAL_ERROR;
	copy = (struct copy *)(buffer + size);
	*copy = (struct copy){
		.request = request,
		.iov.iov_base = buffer,
		.buffer_size = size,
		.piece_blocks = blocks,
	};
	read_piece(copy);
	return NVMF_PENDING;
}
