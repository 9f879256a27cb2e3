/*
 * Commands of several steps. A task keeps no pointer to its logical unit between them: each step
 * looks it up again, and so ends the task if the unit has gone or been reset.
 */
#include "scsi/core.h"

#define SCRATCH_PER_NEXUS (2u << 20) /* and one more task's worth */

static void go_on(struct scsi_task *task)
{
	uint32_t result = SCSI_TASK_ABORTED;
	struct scsi_lun *lun = task->aborted ? NULL : scsi_resume(task, &result);

	if (lun)
		task->then(task, lun);
	else
		scsi_finish(task, result);
}

static void step_done(struct gyre_bdev_request *io)
{
	struct scsi_task *task = gyre_container_of(io, struct scsi_task, io);

	if (task->then && !io->status)
		go_on(task);
	else
		scsi_finish(task, scsi_io_result(io));
}

uint32_t scsi_submit(struct scsi_task *task, struct scsi_lun *lun,
		     const struct gyre_bdev_request *request, scsi_step *then)
{
	task->io = *request;
	task->io.done = step_done;
	task->then = then;
	gyre_bdev_submit(lun->handle, &task->io);
	return SCSI_PENDING;
}

static void pair_done(struct gyre_bdev_request *io)
{
	struct scsi_task *task = gyre_container_of(io, struct scsi_task, io);

	if (scsi_io_result(io) == SENSE_MISCOMPARE)
		go_on(task);
	else
		scsi_finish(task, scsi_io_result(io));
}

void scsi_submit_pair(struct scsi_task *task, struct scsi_lun *lun, scsi_step *on_miscompare)
{
	task->io.op = GYRE_BDEV_WRITE;
	task->io.flags = task->cdb[1] & SCSI_FUA ? GYRE_BDEV_FUA : 0;
	task->io.iov = &task->parts[1];
	task->io.iovcnt = 1;
	task->io.ext = NULL;
	task->io.done = pair_done;
	task->compare = task->io;
	task->compare.op = GYRE_BDEV_COMPARE;
	task->compare.iov = &task->parts[0];
	task->then = on_miscompare;
	gyre_bdev_compare_and_write(lun->handle, &task->compare, &task->io);
}

static void scratch_ready(struct buffer_waiter *waiter, void *buffer)
{
	struct scsi_task *task = gyre_container_of(waiter, struct scsi_task, waiter);

	task->scratch.iov_base = buffer;
	if (buffer)
		go_on(task);
	else
		scsi_finish(task, SCSI_BUSY);
}

static void scratch_get(struct gyre_work *work)
{
	struct scsi_task *task = gyre_container_of(work, struct scsi_task, io.work);
	void *buffer = buffer_get(task->scratch.iov_len);

	/* Urgent, or tasks that hold the whole pool as their data could wait for each other. */
	task->waiter = (struct buffer_waiter){ .ready = scratch_ready,
					       .size = task->scratch.iov_len,
					       .urgent = true };
	if (buffer)
		scratch_ready(&task->waiter, buffer);
	else
		buffer_wait(&task->waiter);
}

/* The pool's limit does not bind an urgent wait, so a nexus has one of its own. */
static void scratch_admit(struct scsi_nexus *nexus)
{
	while (nexus->scratch_waiters.head && nexus->scratch_bytes < SCRATCH_PER_NEXUS) {
		struct gyre_work *work = gyre_work_pop(&nexus->scratch_waiters);

		nexus->scratch_bytes +=
			gyre_container_of(work, struct scsi_task, io.work)->scratch.iov_len;
		gyre_defer(work);
	}
}

uint32_t scsi_with_scratch(struct scsi_task *task, size_t size, scsi_step *then)
{
	task->then = then;
	task->scratch.iov_len = size;
	task->io.work.fn = scratch_get;
	gyre_work_push(&task->nexus->scratch_waiters, &task->io.work);
	scratch_admit(task->nexus);
	return SCSI_PENDING;
}

void scsi_scratch_put(struct scsi_task *task)
{
	if (task->scratch.iov_base)
		buffer_put(task->scratch.iov_base, task->scratch.iov_len);
	task->nexus->scratch_bytes -= task->scratch.iov_len;
	scratch_admit(task->nexus);
}

static void sweep_next(struct scsi_task *task, struct scsi_lun *lun)
{
	uint64_t lba = task->next;
	uint64_t blocks = GYRE_MIN(task->end - lba, task->scratch.iov_len / lun->block_size);

	task->next += blocks;
	task->parts[0] = (struct iovec){ task->scratch.iov_base, blocks * lun->block_size };
	scsi_submit(task, lun,
		    &(struct gyre_bdev_request){ .op = task->io.op,
						 .lba = lba,
						 .blocks = blocks,
						 .iov = task->parts,
						 .iovcnt = 1 },
		    task->next < task->end ? sweep_next : NULL);
}

static void sweep_begin(struct scsi_task *task, struct scsi_lun *lun)
{
	size_t size = lun->block_size, count = task->scratch.iov_len / size;
	char *blocks = task->scratch.iov_base;

	if (task->io.op != GYRE_BDEV_READ) {
		scsi_read_data(task, 0, blocks, size);
		for (size_t i = 1; i < GYRE_MIN(count, task->end - task->next); i++)
			memcpy(blocks + i * size, blocks, size);
	}
	sweep_next(task, lun);
}

uint32_t scsi_sweep(struct scsi_task *task, enum gyre_bdev_op op)
{
	task->next = task->io.lba;
	task->end = task->io.lba + task->io.blocks;
	task->io.op = op;
	return scsi_with_scratch(task, SCSI_SCRATCH_SIZE, sweep_begin);
}
