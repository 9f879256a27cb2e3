/* The part of a request that one command covers: that command, and where its data lies. */
#ifndef NVME_PIECE_H
#define NVME_PIECE_H

#include "nvme/spec.h"

#include <gyre/nvme.h>

#define NVME_PI_SIZE 8

struct nvme_piece {
	struct gyre_nvme_request *request;
	uint64_t first; /* in blocks from the request's start */
	uint32_t blocks;
	uint16_t cid;
	bool second; /* the write of a compare-and-write */
};

/* The data of a deallocation or a copy, which a transport keeps for each command. */
struct nvme_ranges {
	union {
		struct gyre_nvme_dsm_range dsm;
		struct gyre_nvme_copy_range copy;
	};
	struct iovec iov;
};

struct nvme_data {
	const struct iovec *iov;
	uint32_t offset, length;
};

static inline bool nvme_request_moves_blocks(const struct gyre_nvme_request *request)
{
	return request->op <= GYRE_NVME_OP_COMPARE || request->op == GYRE_NVME_OP_COMPARE_AND_WRITE;
}

/* For a request that moves blocks: each one's bytes in its data, and in its separate metadata. */
uint32_t nvme_request_block_size(const struct gyre_nvme_request *request);
uint32_t nvme_request_metadata_size(const struct gyre_nvme_request *request);

struct nvme_data nvme_piece_data_slowly(const struct nvme_piece *piece, struct nvme_ranges *ranges);
void nvme_command_fill_slowly(struct gyre_nvme_command *command, const struct nvme_piece *piece);

static inline bool nvme_request_is_plain(const struct gyre_nvme_request *request)
{
	return request->op <= GYRE_NVME_OP_WRITE && !request->extension;
}

/* What the command moves, which may be nothing, or may be ranges as this has filled it. */
static inline struct nvme_data nvme_piece_data(const struct nvme_piece *piece,
					       struct nvme_ranges *ranges)
{
	const struct gyre_nvme_request *request = piece->request;

	if (gyre_unlikely(!nvme_request_is_plain(request)))
		return nvme_piece_data_slowly(piece, ranges);
	return (struct nvme_data){ request->iov, piece->first * request->ns->block_size,
				   piece->blocks * request->ns->block_size };
}

/* The separate metadata that it moves, which is usually none. */
struct iovec nvme_piece_metadata(const struct nvme_piece *piece);

/* Writes all of the command but its data and metadata pointers, which it clears. */
static inline void nvme_command_fill(struct gyre_nvme_command *command,
				     const struct nvme_piece *piece)
{
	const struct gyre_nvme_request *request = piece->request;
	uint64_t lba = request->lba + piece->first;

	if (gyre_unlikely(!nvme_request_is_plain(request))) {
		nvme_command_fill_slowly(command, piece);
		return;
	}
	*command = (struct gyre_nvme_command){
		.opcode = request->op == GYRE_NVME_OP_READ ? GYRE_NVME_IO_READ : GYRE_NVME_IO_WRITE,
		.cid = piece->cid,
		.nsid = request->ns->nsid,
		.cdw10 = (uint32_t)lba,
		.cdw11 = lba >> 32,
		.cdw12 = (piece->blocks - 1) |
			 (request->flags & GYRE_NVME_REQUEST_FUA ? GYRE_NVME_RW_FUA : 0),
	};
}

#endif
