/*
 * What leaves the reactor: resets, and commands that change what nexuses share. A device does these
 * chores one at a time, so its initiators can keep only one control task waiting.
 */
#include "scsi/core.h"

static void chore_run(struct scsi_device *device, struct gyre_work *work,
		      void (*fn)(struct gyre_work *work))
{
	work->fn = fn;
	gyre_work_push(&device->chores, work);
	if (device->serving_chores)
		return;
	/* A chore's nexus keeps the device while it waits, and the lock does in between. */
	device->serving_chores = true;
	while ((work = gyre_work_pop(&device->chores)))
		work->fn(work);
	device->serving_chores = false;
}

static struct scsi_task *task_of(struct gyre_work *work)
{
	return gyre_container_of(work, struct scsi_task, io.work);
}

static void command_return(struct gyre_work *work)
{
	scsi_finish(task_of(work), task_of(work)->result);
}

static void command_run(struct gyre_work *work)
{
	struct scsi_task *task = task_of(work);
	struct scsi_lun *lun = scsi_resume(task, &task->result);

	/* The gate may have closed while the command queued. */
	if (lun && (scsi_gate(task) & task->command->stopped_by & GATE_CONFLICTS))
		task->result = SCSI_RESERVATION_CONFLICT;
	else if (lun)
		task->result = task->command->execute(task, lun);
	work->fn = command_return;
	gyre_send(task->core, work);
}

static void command_arrive(struct gyre_work *work)
{
	chore_run(task_of(work)->nexus->device, work, command_run);
}

void scsi_execute_in_control(struct scsi_task *task)
{
	task->core = gyre_core_current();
	task->io.work.fn = command_arrive;
	gyre_task_start(&task->io.work);
}

static struct scsi_reset *reset_of(struct gyre_work *work)
{
	return gyre_container_of(work, struct scsi_reset, work);
}

/* Persistent reservations stay. */
static void lun_reset(struct scsi_lun *lun, const struct scsi_reset *reset)
{
	gyre_list_for_each(struct scsi_nexus, nexus, &lun->device->nexuses, link)
		scsi_gate_abort_tasks(lun, nexus);
	/* The control mode page has TAS, so the aborted tasks' status is their only notice. */
	if (reset->kind == SCSI_CLEAR_TASK_SET)
		return;
	scsi_gates_raise(
		lun, reset->kind == SCSI_RESET_LUN ? ATTENTION_LUN_RESET : ATTENTION_TARGET_RESET,
		NULL);
	lun->modes = 0;
	lun->reservations.reserver = NULL;
	scsi_gates_update(lun);
}

/* As if the initiator had gone and come back. */
static void nexus_reset(struct scsi_lun *lun, struct scsi_nexus *nexus)
{
	scsi_gate_abort_tasks(lun, nexus);
	nexus->gates[lun->id] |= ATTENTION_NEXUS_RESET;
	scsi_reserve_end(lun, nexus);
}

static void reset_return(struct gyre_work *work)
{
	reset_of(work)->done(reset_of(work));
}

static void reset_run(struct gyre_work *work)
{
	struct scsi_reset *reset = reset_of(work);
	struct scsi_device *device = reset->nexus->device;
	bool all = reset->kind == SCSI_RESET_TARGET || reset->kind == SCSI_RESET_NEXUS;
	unsigned int first = all ? 0 : reset->lun, end = all ? SCSI_MAX_LUNS : first + 1;

	reset->result = SCSI_RESET_COMPLETE;
	if (!all && !scsi_lun_exists(reset->nexus, first)) {
		reset->result = SCSI_RESET_NO_LUN;
		end = first;
	}
	for (unsigned int id = first; id < end; id++) {
		if (device->luns[id] && reset->kind == SCSI_RESET_NEXUS)
			nexus_reset(device->luns[id], reset->nexus);
		else if (device->luns[id])
			lun_reset(device->luns[id], reset);
	}
	for (unsigned int id = first; id < end && !reset->result; id++)
		if (device->luns[id] && !scsi_lun_drain(device->luns[id]))
			reset->result = SCSI_RESET_FAILED;
	work->fn = reset_return;
	gyre_send(reset->core, work);
}

static void reset_arrive(struct gyre_work *work)
{
	chore_run(reset_of(work)->nexus->device, work, reset_run);
}

void scsi_reset_start(struct scsi_nexus *nexus, struct scsi_reset *reset)
{
	reset->nexus = nexus;
	reset->core = gyre_core_current();
	reset->work.fn = reset_arrive;
	gyre_task_start(&reset->work);
}
