/*
 * Protection information between a host and a bdev. Each check that the host asks for is made
 * once: by the device if it makes that one, and otherwise here.
 */
#include "nvmf/io.h"

#define PRINFO_CHECKS 7
#define PRINFO_ACT    8

/* The width of the reference tag, by format. */
static uint64_t ref_mask(const struct gyre_dif_format *format)
{
	if (format->pi_format == GYRE_DIF_GUARD_16)
		return UINT32_MAX;
	return format->pi_format == GYRE_DIF_GUARD_64 ? (1ULL << 48) - 1 : UINT64_MAX;
}

uint16_t nvmf_protection_init(struct nvmf_protection *protection, const struct nvmf_ns *ns,
			      const struct gyre_bdev_request *io, const struct nvmf_prinfo *fields)
{
	const struct nvmf_prinfo hidden = {
		.prinfo = PRINFO_ACT | GYRE_DIF_CHECK_GUARD | GYRE_DIF_CHECK_REF_TAG,
		.ref = io->lba,
	};
	const struct gyre_dif_format *format = &ns->info->dif;
	const struct nvmf_prinfo *given = fields ? fields : &hidden;
	unsigned int wanted = format->type ? given->prinfo & PRINFO_CHECKS : 0;
	unsigned int by_device = wanted & ns->info->dif_checks;
	bool generates = format->type && (given->prinfo & PRINFO_ACT);

	/* A device expects the block's own number, which only type 1 insists on. */
	if ((given->ref ^ io->lba) & ref_mask(format)) {
		if (format->type == 1 && (wanted & GYRE_DIF_CHECK_REF_TAG))
			return NVMF_REFUSE(INVALID_PROTECTION);
		by_device &= ~GYRE_DIF_CHECK_REF_TAG;
	}
	if (fields && generates && io->op == GYRE_BDEV_COMPARE)
		return NVMF_REFUSE(INVALID_PROTECTION);

	*protection = (struct nvmf_protection){
		.ext = { .size = sizeof(protection->ext),
			 .app_tag = given->app,
			 .app_mask = given->app >> 16,
			 .skip_checks = PRINFO_CHECKS & ~by_device },
		.info = ns->info,
		/* In a compare the device checks what it holds, and not what the host sent. */
		.tags = { .ref = given->ref & ref_mask(format),
			  .app = given->app,
			  .app_mask = given->app >> 16,
			  .checks = io->op == GYRE_BDEV_COMPARE ? wanted : wanted & ~by_device },
		.generates = generates,
	};
	return GYRE_STATUS_SUCCESS;
}

uint16_t nvmf_protection_apply(const struct nvmf_protection *protection,
			       const struct gyre_bdev_request *io)
{
	const struct gyre_dif_blocks blocks = { io->iov, protection->ext.metadata, io->blocks };
	const struct gyre_dif_format *format = &protection->info->dif;

	if (protection->generates && io->op != GYRE_BDEV_READ)
		gyre_dif_generate(format, &blocks, &protection->tags);
	else if (protection->tags.checks)
		return gyre_dif_verify(format, &blocks, &protection->tags);
	return GYRE_STATUS_SUCCESS;
}

size_t nvmf_buffer_size(const struct gyre_bdev_info *info, uint64_t blocks)
{
	return blocks * (info->dif.data_size + info->dif.md_size);
}

void *nvmf_buffer_metadata(const struct gyre_bdev_info *info, void *buffer, uint64_t blocks)
{
	return info->dif.interleaved ? NULL : (char *)buffer + blocks * info->block_size;
}
