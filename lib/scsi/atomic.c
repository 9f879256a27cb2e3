/* COMPARE AND WRITE and ORWRITE, which the block layer makes atomic against all other I/O. */
#include "scsi/core.h"

uint32_t scsi_compare_limit(const struct scsi_lun *lun)
{
	return GYRE_MIN(SCSI_SCRATCH_SIZE / lun->block_size, UINT8_MAX);
}

/* The scratch buffer holds what the blocks should be, and then what they will be. */
static void split_scratch(struct scsi_task *task)
{
	size_t half = task->scratch.iov_len / 2;

	task->parts[0] = (struct iovec){ task->scratch.iov_base, half };
	task->parts[1] = (struct iovec){ (char *)task->scratch.iov_base + half, half };
}

static void read_blocks(struct scsi_task *task, struct scsi_lun *lun, const struct iovec *into,
			scsi_step *then)
{
	scsi_submit(task, lun,
		    &(struct gyre_bdev_request){ .op = GYRE_BDEV_READ,
						 .lba = task->io.lba,
						 .blocks = task->io.blocks,
						 .iov = into,
						 .iovcnt = 1 },
		    then);
}

uint32_t scsi_prepare_compare_write(struct scsi_task *task, const struct scsi_lun *lun)
{
	if (task->cdb[13] > scsi_compare_limit(lun))
		return INVALID_FIELD(13);
	return scsi_prepare_range(task, lun)
		       ?: scsi_prepare_exact(task, 2 * task->io.blocks * lun->block_size);
}

/* If another write has made the blocks match since, there is no offset to give. */
static void report_difference(struct scsi_task *task, struct scsi_lun *lun)
{
	const uint8_t *expected = task->parts[0].iov_base, *found = task->parts[1].iov_base;
	size_t offset = 0;

	while (offset < task->parts[0].iov_len && expected[offset] == found[offset])
		offset++;
	if (offset < task->parts[0].iov_len)
		task->information = offset;
	scsi_finish(task, SENSE_MISCOMPARE);
}

static void find_difference(struct scsi_task *task, struct scsi_lun *lun)
{
	read_blocks(task, lun, &task->parts[1], report_difference);
}

static void compare_write_begin(struct scsi_task *task, struct scsi_lun *lun)
{
	split_scratch(task);
	scsi_read_data(task, 0, task->scratch.iov_base, task->length);
	scsi_submit_pair(task, lun, find_difference);
}

uint32_t scsi_compare_write(struct scsi_task *task, struct scsi_lun *lun)
{
	return task->length ? scsi_with_scratch(task, task->length, compare_write_begin)
			    : SCSI_GOOD;
}

static scsi_step or_begin;

static void or_merge(struct scsi_task *task, struct scsi_lun *lun)
{
	const uint64_t *old = task->parts[0].iov_base;
	uint64_t *merged = task->parts[1].iov_base;

	scsi_read_data(task, 0, merged, task->length);
	for (size_t i = 0; i < task->length / sizeof(*old); i++)
		merged[i] |= old[i];
	scsi_submit_pair(task, lun, or_begin); /* again, if another write has come in between */
}

static void or_begin(struct scsi_task *task, struct scsi_lun *lun)
{
	split_scratch(task);
	read_blocks(task, lun, &task->parts[0], or_merge);
}

uint32_t scsi_or_write(struct scsi_task *task, struct scsi_lun *lun)
{
	return task->length ? scsi_with_scratch(task, 2 * task->length, or_begin) : SCSI_GOOD;
}
