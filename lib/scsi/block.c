/* Reading, writing, verifying and flushing a range of blocks. */
#include "scsi/core.h"

/* What VERIFY compares the blocks with. */
enum byte_check {
	CHECK_NOTHING,
	CHECK_DATA,
	CHECK_RESERVED,
	CHECK_ONE_BLOCK
};

static enum byte_check byte_check(const struct scsi_task *task)
{
	return task->cdb[1] >> 1 & 3;
}

uint32_t scsi_check_range(const struct scsi_lun *lun, uint64_t lba, uint64_t blocks)
{
	uint64_t size = gyre_bdev_blocks(lun->bdev);

	return lba > size || blocks > size - lba ? SENSE_LBA_OUT_OF_RANGE : 0;
}

uint32_t scsi_prepare_range(struct scsi_task *task, const struct scsi_lun *lun)
{
	struct gyre_bdev_request *io = &task->io;
	const uint8_t *cdb = task->cdb;

	io->flags = cdb[1] & SCSI_FUA ? GYRE_BDEV_FUA : 0;
	switch (scsi_cdb_size(cdb[0])) {
	case 6:
		io->lba = be_get(cdb + 1, 3);
		io->blocks = cdb[4] ?: 256;
		io->flags = 0;
		break;
	case 10:
		io->lba = be_get(cdb + 2, 4);
		io->blocks = be_get(cdb + 7, 2);
		break;
	case 12:
		io->lba = be_get(cdb + 2, 4);
		io->blocks = be_get(cdb + 6, 4);
		break;
	default:
		io->lba = be_get(cdb + 2, 8);
		io->blocks = be_get(cdb + 10, 4);
	}
	return scsi_check_range(lun, io->lba, io->blocks);
}

uint32_t scsi_refuse_count(const struct scsi_task *task)
{
	unsigned int size = scsi_cdb_size(task->cdb[0]);

	return INVALID_FIELD(size == 6 ? 4 : size == 10 ? 7 : size - 6);
}

static uint32_t prepare_limited_range(struct scsi_task *task, const struct scsi_lun *lun)
{
	uint32_t result = scsi_prepare_range(task, lun);

	if (!result && task->io.blocks * lun->block_size > SCSI_MAX_TRANSFER)
		return scsi_refuse_count(task);
	return result;
}

uint32_t scsi_prepare_transfer(struct scsi_task *task, const struct scsi_lun *lun)
{
	uint32_t result = prepare_limited_range(task, lun);

	if (gyre_unlikely(result))
		return result;
	task->wanted = task->length = task->io.blocks * lun->block_size;
	if (gyre_likely(task->length <= task->expected))
		return 0;

	/* An overflow. A read gets a buffer for all of it, unless nothing is to be sent. */
	if (task->command->direction == SCSI_DATA_IN && task->expected)
		return 0;
	task->length = task->expected;
	task->io.blocks = task->length / lun->block_size;
	return task->length % lun->block_size ? SENSE_INVALID_TRANSFER : 0;
}

static void transfer_done(struct gyre_bdev_request *io)
{
	struct scsi_task *task = gyre_container_of(io, struct scsi_task, io);

	task->status = SCSI_GOOD;
	if (gyre_unlikely(io->status))
		scsi_task_fail(task, scsi_io_result(io));
	task->done(task);
}

uint32_t scsi_transfer(struct scsi_task *task, struct scsi_lun *lun)
{
	struct gyre_bdev_request *io = &task->io;

	io->done = transfer_done;
	io->iov = task->iov;
	io->iovcnt = task->length && task->iov ? task->iovcnt : 0;
	io->ext = NULL;
	io->op = GYRE_BDEV_WRITE;
	if (task->command->direction == SCSI_DATA_IN) {
		/* Every bdev reads what was last written, so FUA has nothing to add. */
		io->op = GYRE_BDEV_READ;
		io->flags = task->length && !task->iov ? GYRE_BDEV_BORROW : 0;
	}
	gyre_bdev_submit(lun->handle, &task->io);
	return SCSI_PENDING;
}

/* Submits the task's range with the initiator's data. */
static uint32_t submit_data(struct scsi_task *task, struct scsi_lun *lun, enum gyre_bdev_op op,
			    scsi_step *then)
{
	return scsi_submit(
		task, lun,
		&(struct gyre_bdev_request){ .op = op,
					     .flags = op == GYRE_BDEV_WRITE ? GYRE_BDEV_FUA : 0,
					     .lba = task->io.lba,
					     .blocks = task->io.blocks,
					     .iov = task->iov,
					     .iovcnt = task->length ? task->iovcnt : 0 },
		then);
}

uint32_t scsi_prepare_exact(struct scsi_task *task, uint32_t bytes)
{
	task->wanted = task->length = bytes;
	return task->expected == bytes ? 0 : SENSE_INVALID_FIELD;
}

uint32_t scsi_prepare_verify(struct scsi_task *task, const struct scsi_lun *lun)
{
	switch (byte_check(task)) {
	case CHECK_NOTHING:
		return prepare_limited_range(task, lun);
	case CHECK_DATA:
		return scsi_prepare_transfer(task, lun);
	case CHECK_ONE_BLOCK:
		return prepare_limited_range(task, lun)
			       ?: scsi_prepare_exact(task, task->io.blocks ? lun->block_size : 0);
	default:
		return INVALID_FIELD(1);
	}
}

uint32_t scsi_verify(struct scsi_task *task, struct scsi_lun *lun)
{
	if (!task->io.blocks)
		return SCSI_GOOD;
	if (byte_check(task) == CHECK_DATA)
		return submit_data(task, lun, GYRE_BDEV_COMPARE, NULL);
	return scsi_sweep(task, byte_check(task) ? GYRE_BDEV_COMPARE : GYRE_BDEV_READ);
}

static void verify_written(struct scsi_task *task, struct scsi_lun *lun)
{
	uint32_t result = scsi_verify(task, lun);

	if (result != SCSI_PENDING)
		scsi_finish(task, result);
}

uint32_t scsi_write_verify(struct scsi_task *task, struct scsi_lun *lun)
{
	return submit_data(task, lun, GYRE_BDEV_WRITE, verify_written);
}

uint32_t scsi_synchronize_cache(struct scsi_task *task, struct scsi_lun *lun)
{
	if (lun->info->read_only)
		return SCSI_GOOD;
	return scsi_submit(task, lun, &(struct gyre_bdev_request){ .op = GYRE_BDEV_FLUSH }, NULL);
}

/* There is no motor and no medium to eject. All that a stop does is flush. */
uint32_t scsi_start_stop(struct scsi_task *task, struct scsi_lun *lun)
{
	enum {
		START = 0x01,
		NO_FLUSH = 0x04,
		POWER_CONDITION = 0xf0
	};

	if ((task->cdb[4] & (START | POWER_CONDITION)) == START)
		return SCSI_GOOD;
	if (scsi_gate(task) & GATE_NO_WRITE)
		return SCSI_RESERVATION_CONFLICT;
	return task->cdb[4] & NO_FLUSH ? SCSI_GOOD : scsi_synchronize_cache(task, lun);
}
