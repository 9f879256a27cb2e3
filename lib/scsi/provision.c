/* Thin provisioning: UNMAP, WRITE SAME and GET LBA STATUS. */
#include "scsi/core.h"

#define UNMAP_HEADER_SIZE 8
#define UNMAP_RANGE_SIZE  16

#define SAME_NO_DATA 0x01
#define SAME_UNMAP   0x08

static struct gyre_bdev_request unmap_range(const struct scsi_task *task, size_t index)
{
	uint8_t range[UNMAP_RANGE_SIZE];

	scsi_read_data(task, UNMAP_HEADER_SIZE + index * sizeof(range), range, sizeof(range));
	return (struct gyre_bdev_request){ .op = GYRE_BDEV_UNMAP,
					   .lba = be_get(range, 8),
					   .blocks = be_get(range + 8, 4) };
}

/* A guest can change its list meanwhile, but the block layer checks each range again. */
static void unmap_next(struct scsi_task *task, struct scsi_lun *lun)
{
	struct gyre_bdev_request request = unmap_range(task, task->next++);

	scsi_submit(task, lun, &request, task->next < task->end ? unmap_next : NULL);
}

uint32_t scsi_unmap(struct scsi_task *task, struct scsi_lun *lun)
{
	uint8_t header[UNMAP_HEADER_SIZE];
	uint64_t total = 0;

	if (!task->wanted)
		return SCSI_GOOD;
	if (task->length < sizeof(header))
		return SENSE_PARAMETER_LIST_LENGTH;
	scsi_read_data(task, 0, header, sizeof(header));
	task->next = 0;
	task->end =
		GYRE_MIN(be_get(header + 2, 2), task->length - sizeof(header)) / UNMAP_RANGE_SIZE;
	if (!task->end)
		return SCSI_GOOD;
	if (task->end > SCSI_MAX_UNMAP_RANGES)
		return SENSE_INVALID_PARAMETER;
	for (size_t i = 0; i < task->end; i++) {
		struct gyre_bdev_request range = unmap_range(task, i);

		if (scsi_check_range(lun, range.lba, range.blocks))
			return SENSE_LBA_OUT_OF_RANGE;
		total += range.blocks;
	}
	if (total > SCSI_MAX_UNMAP)
		return SENSE_INVALID_PARAMETER;
	unmap_next(task, lun);
	return SCSI_PENDING;
}

uint32_t scsi_prepare_write_same(struct scsi_task *task, const struct scsi_lun *lun)
{
	uint64_t size = gyre_bdev_blocks(lun->bdev);
	struct gyre_bdev_request *io = &task->io;

	if ((task->cdb[1] & SAME_UNMAP) && !scsi_lun_is_thin(lun))
		return INVALID_FIELD(1);
	if (scsi_prepare_range(task, lun) || io->lba >= size)
		return SENSE_LBA_OUT_OF_RANGE;
	/* The block limits page has WSNZ: a count of 0 does not mean "up to the end". */
	if (!io->blocks || io->blocks > SCSI_MAX_WRITE_SAME)
		return scsi_refuse_count(task);
	return scsi_prepare_exact(task, task->cdb[1] & SAME_NO_DATA ? 0 : lun->block_size);
}

static bool data_is_zero(const struct scsi_task *task)
{
	struct gyre_iov_cursor data = { task->iov, 0 };

	for (size_t left = task->length; left;) {
		struct iovec piece = gyre_iov_next(&data, left);

		if (!gyre_is_zero(piece.iov_base, piece.iov_len))
			return false;
		left -= piece.iov_len;
	}
	return true;
}

/* The blocks must read back as the pattern, so they are unmapped only where that gives zeroes. */
uint32_t scsi_write_same(struct scsi_task *task, struct scsi_lun *lun)
{
	bool unmap = (task->cdb[1] & SAME_UNMAP) && lun->info->unmap_zeroes;

	if (!data_is_zero(task))
		return scsi_sweep(task, GYRE_BDEV_WRITE);
	return scsi_submit(
		task, lun,
		&(struct gyre_bdev_request){ .op = unmap ? GYRE_BDEV_UNMAP : GYRE_BDEV_WRITE_ZEROES,
					     .lba = task->io.lba,
					     .blocks = task->io.blocks },
		NULL);
}

/* A bdev does not tell which blocks it has allocated, so all are "mapped or unknown". */
uint32_t scsi_get_lba_status(struct scsi_task *task, struct scsi_lun *lun)
{
	uint64_t lba = be_get(task->cdb + 2, 8), size = gyre_bdev_blocks(lun->bdev);
	uint8_t data[24] = { 0 };

	if (lba >= size)
		return SENSE_LBA_OUT_OF_RANGE;
	be_put(data, 4, sizeof(data) - 4);
	be_put(data + 8, 8, lba);
	be_put(data + 16, 4, GYRE_MIN(size - lba, UINT32_MAX));
	return scsi_reply(task, data, sizeof(data));
}
