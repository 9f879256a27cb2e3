/* What the files of the NVM command set share. All of it is for the queue pair's reactor. */
#ifndef NVMF_IO_H
#define NVMF_IO_H

#include "nvmf/access.h"

#define NVMF_COPY_RANGES       256
#define NVMF_COPY_RANGE_BLOCKS UINT16_MAX
#define NVMF_COPY_BYTES	       (256U << 20)

static inline struct nvmf_request *nvmf_request_of(struct gyre_bdev_request *io)
{
	return gyre_container_of(io, struct nvmf_request, io);
}

static inline uint64_t nvmf_command_lba(const struct gyre_nvme_command *command)
{
	return (uint64_t)command->cdw11 << 32 | command->cdw10;
}

static inline uint64_t nvmf_command_blocks(const struct gyre_nvme_command *command)
{
	return (command->cdw12 & 0xffff) + 1;
}

static inline unsigned int nvmf_command_fua(const struct gyre_nvme_command *command)
{
	return command->cdw12 & GYRE_NVME_RW_FUA ? GYRE_BDEV_FUA : 0;
}

static inline bool nvmf_range_fits(const struct nvmf_ns *ns, uint64_t lba, uint64_t blocks)
{
	uint64_t size = gyre_bdev_blocks(gyre_bdev_of(ns->handle));

	return lba < size && blocks <= size - lba;
}

/* transfer.c: reads, writes and compares that the short way does not take */

/* Checks the command, and makes io ready but for its done. After a success, end follows. */
uint16_t nvmf_transfer_prepare(struct nvmf_request *request, const struct nvmf_ns *ns);
/* Takes io's status, and completes the command. */
void nvmf_transfer_end(struct nvmf_request *request, uint16_t status);
uint16_t nvmf_transfer(struct nvmf_request *request, const struct nvmf_ns *ns);
/* Whether this controller's host knows of the namespace's metadata. */
bool nvmf_shows_metadata(const struct nvmf_ctrlr *ctrlr, const struct nvmf_ns *ns);

/* protection.c */

/* One request's share in protection: what its device checks, and what is left for the target. */
struct nvmf_protection {
	struct gyre_bdev_request_ext ext;
	const struct gyre_bdev_info *info;
	struct gyre_dif_tags tags;
	bool generates; /* PRACT, or a host that knows of no metadata */
};

/* A command's protection fields. */
struct nvmf_prinfo {
	uint8_t prinfo;
	uint64_t ref;
	uint32_t app; /* the tag, and above it the mask */
};

/* For io, which has its op and lba. fields is NULL if the host knows of no metadata. */
uint16_t nvmf_protection_init(struct nvmf_protection *protection, const struct nvmf_ns *ns,
			      const struct gyre_bdev_request *io, const struct nvmf_prinfo *fields);
/* Makes or checks the PI in io's buffers: after a read, and before anything else. */
uint16_t nvmf_protection_apply(const struct nvmf_protection *protection,
			       const struct gyre_bdev_request *io);
/* The size of blocks with their metadata, and where in such a buffer a separate one goes. */
size_t nvmf_buffer_size(const struct gyre_bdev_info *info, uint64_t blocks);
void *nvmf_buffer_metadata(const struct gyre_bdev_info *info, void *buffer, uint64_t blocks);

/* dataless.c and copy.c */

uint16_t nvmf_flush(struct nvmf_request *request, const struct nvmf_ns *ns);
uint16_t nvmf_write_zeroes(struct nvmf_request *request, const struct nvmf_ns *ns);
uint16_t nvmf_dsm(struct nvmf_request *request, const struct nvmf_ns *ns);
uint16_t nvmf_copy(struct nvmf_request *request, const struct nvmf_ns *ns);

/* fused.c */

/* The most blocks in a compare-and-write. */
uint32_t nvmf_fused_blocks(const struct nvmf_ctrlr *ctrlr, const struct nvmf_ns *ns);
uint16_t nvmf_fused_execute(struct nvmf_request *request);
/* A fused command is about to complete. If it never ran, neither will its partner. */
void nvmf_fused_leave(struct nvmf_request *request);

#endif
