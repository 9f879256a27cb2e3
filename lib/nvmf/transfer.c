/*
 * Reads, writes and compares with every check made. On the wire a block's metadata follows its
 * data, or is absent. Where the bdev has it otherwise, the blocks go through a second buffer.
 */
#include "nvmf/io.h"
#include "nvmf/share.h"

#include <string.h>

/* What a command on a bdev with metadata needs. io.ext leads to it. */
struct staging {
	struct nvmf_protection protection;
	uint32_t wire_md; /* bytes after each block's data */
	struct iovec iov;
	size_t size; /* of the second buffer, which lies before this structure */
};

static struct staging *staging_of(const struct nvmf_request *request)
{
	return gyre_container_of(request->io.ext, struct staging, protection.ext);
}

bool nvmf_shows_metadata(const struct nvmf_ctrlr *ctrlr, const struct nvmf_ns *ns)
{
	return ns->info->dif.md_size && !ns->hide_metadata &&
	       !ctrlr->transport->options.dif_insert_or_strip;
}

/* Moves the blocks between the host's buffer and the device's. */
static void convert(const struct nvmf_request *request, bool to_device)
{
	const struct staging *staging = staging_of(request);
	const struct gyre_bdev_info *info = staging->protection.info;
	size_t data_size = info->dif.data_size, md_size = info->dif.md_size;
	char *wire = request->data.iov_base, *data = staging->iov.iov_base;

	for (uint64_t i = 0; staging->size && i < request->io.blocks; i++) {
		char *separate = staging->protection.ext.metadata;
		char *md = separate ? separate + i * md_size : data + data_size;

		if (to_device) {
			memcpy(data, wire, data_size);
			memset(mempcpy(md, wire + data_size, staging->wire_md), 0,
			       md_size - staging->wire_md);
		} else {
			memcpy(mempcpy(wire, data, data_size), md, staging->wire_md);
		}
		wire += data_size + staging->wire_md;
		data += info->block_size;
	}
}

static void unstage(struct nvmf_request *request)
{
	const struct staging *staging = staging_of(request);

	nvmf_scratch_free(request->qpair, (char *)staging - staging->size,
			  staging->size + sizeof(*staging));
}

static uint16_t stage(struct nvmf_request *request, const struct nvmf_protection *protection,
		      uint32_t wire_md)
{
	const struct gyre_bdev_info *info = protection->info;
	struct gyre_bdev_request *io = &request->io;
	bool in_place = wire_md && info->dif.interleaved;
	size_t size = in_place ? 0 : (nvmf_buffer_size(info, io->blocks) + 7) & ~(size_t)7;
	char *buffer = nvmf_scratch_alloc(request->qpair, size + sizeof(struct staging));
	struct staging *staging;
	uint16_t status;

	if (!buffer)
		return GYRE_STATUS_INTERNAL_ERROR;
	staging = (struct staging *)(buffer + size);
	*staging = (struct staging){ *protection, wire_md, request->data, size };
	if (!in_place) {
		staging->iov = (struct iovec){ buffer, io->blocks * info->block_size };
		staging->protection.ext.metadata = nvmf_buffer_metadata(info, buffer, io->blocks);
	}
	io->iov = &staging->iov;
	io->ext = &staging->protection.ext;
	if (io->op == GYRE_BDEV_READ)
		return GYRE_STATUS_SUCCESS;

	convert(request, true);
	status = nvmf_protection_apply(&staging->protection, io);
	if (status)
		unstage(request);
	return status;
}

static uint16_t prepare_with_metadata(struct nvmf_request *request, const struct nvmf_ns *ns)
{
	const struct gyre_nvme_command *command = &request->command;
	const struct gyre_dif_format *format = &ns->info->dif;
	const struct nvmf_prinfo fields = {
		.prinfo = command->cdw12 >> GYRE_NVME_RW_PRINFO_SHIFT & 0xf,
		.ref = (uint64_t)command->cdw3 << 32 | command->cdw14,
		.app = command->cdw15,
	};
	bool shown = nvmf_shows_metadata(request->qpair->ctrlr, ns);
	uint32_t wire_md = shown ? format->md_size : 0;
	struct nvmf_protection protection;
	uint16_t status =
		nvmf_protection_init(&protection, ns, &request->io, shown ? &fields : NULL);

	if (status)
		return status;
	/* Under PRACT, metadata that is nothing but PI stays off the wire. */
	if (protection.generates && format->md_size == gyre_dif_pi_size(format))
		wire_md = 0;
	if (request->data.iov_len != request->io.blocks * (format->data_size + wire_md))
		return NVMF_REFUSE(DATA_SGL_LENGTH_INVALID);
	return stage(request, &protection, wire_md);
}

uint16_t nvmf_transfer_prepare(struct nvmf_request *request, const struct nvmf_ns *ns)
{
	static const uint8_t ops[] = {
		[GYRE_NVME_IO_READ] = GYRE_BDEV_READ,
		[GYRE_NVME_IO_WRITE] = GYRE_BDEV_WRITE,
		[GYRE_NVME_IO_COMPARE] = GYRE_BDEV_COMPARE,
	};
	const struct gyre_nvme_command *command = &request->command;
	uint64_t bytes = nvmf_command_blocks(command) << ns->block_shift;

	if (bytes > request->qpair->ctrlr->transport->options.max_io_size)
		return NVMF_REFUSE(INVALID_FIELD);
	request->io = (struct gyre_bdev_request){
		.op = ops[command->opcode],
		.flags = nvmf_command_fua(command),
		.lba = nvmf_command_lba(command),
		.blocks = nvmf_command_blocks(command),
		.iov = &request->data,
		.iovcnt = 1,
	};
	if (ns->info->dif.md_size)
		return prepare_with_metadata(request, ns);
	return request->data.iov_len == bytes ? GYRE_STATUS_SUCCESS
					      : NVMF_REFUSE(DATA_SGL_LENGTH_INVALID);
}

void nvmf_transfer_end(struct nvmf_request *request, uint16_t status)
{
	const struct gyre_bdev_request *io = &request->io;

	if (io->ext && !status && io->op == GYRE_BDEV_READ) {
		status = nvmf_protection_apply(&staging_of(request)->protection, io);
		convert(request, false);
	}
	if (io->ext)
		unstage(request);
	if (!status)
		nvmf_count_moved(request->qpair, io->op == GYRE_BDEV_WRITE, request->data.iov_len);
	nvmf_request_complete(request, status);
}

static void transfer_done(struct gyre_bdev_request *io)
{
	nvmf_transfer_end(nvmf_request_of(io), io->status);
}

uint16_t nvmf_transfer(struct nvmf_request *request, const struct nvmf_ns *ns)
{
	uint16_t status = nvmf_transfer_prepare(request, ns);

	if (status)
		return status;
	request->io.done = transfer_done;
	gyre_bdev_submit(ns->handle, &request->io);
	return NVMF_PENDING;
}
