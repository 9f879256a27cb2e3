/* A task's way through the emulation: decoding, the gate, and its end. */
#include "scsi/core.h"

static uint32_t decode(struct scsi_task *task, const struct scsi_lun *lun)
{
	uint32_t result = scsi_command_find(task, lun);
	const struct scsi_command *command = task->command;

	if (gyre_unlikely(result))
		return result;
	/* A buffer for data out has no room for data in: that is an overflow, like any other. */
	if (gyre_unlikely(task->direction == SCSI_NO_DATA ||
			  (task->direction == SCSI_DATA_OUT && command->direction == SCSI_DATA_IN)))
		task->expected = 0;
	if (gyre_likely(command->prepare)) {
		result = command->prepare(task, lun);
	} else if (command->length_size) {
		task->wanted = be_get(task->cdb + command->length_at, command->length_size);
		task->length = GYRE_MIN(GYRE_MIN(task->wanted, task->expected), SCSI_MAX_REPLY);
	}
	if (gyre_unlikely(task->direction != command->direction) && !result && task->wanted &&
	    task->expected)
		return SENSE_INVALID_TRANSFER;
	return result;
}

void scsi_task_prepare(struct scsi_nexus *nexus, struct scsi_task *task)
{
	task->nexus = nexus;
	task->aborted = false;
	task->wanted = task->length = 0;
	/* Before the logical unit, which a new one replaces only after the epoch has moved on. */
	task->epoch = scsi_gate(task) & GATE_EPOCH;
	task->result = decode(task, scsi_lun_find(nexus->device, task->lun));
	if (gyre_unlikely(task->result))
		task->length = 0;
}

unsigned int scsi_task_shortcuts(const struct scsi_task *task)
{
	const struct scsi_lun *lun = scsi_lun_find(task->nexus->device, task->lun);

	if (!(task->command->flags & COMMAND_TRANSFER) || !task->length || !lun)
		return 0;
	return gyre_bdev_shortcuts(lun->handle);
}

void scsi_forget_luns_changed(struct scsi_nexus *nexus)
{
	for (unsigned int id = 0; id < SCSI_MAX_LUNS; id++)
		if (nexus->gates[id] & ATTENTION_LUNS_CHANGED)
			nexus->gates[id] &= ~ATTENTION_LUNS_CHANGED;
}

uint32_t scsi_take_attention(const struct scsi_task *task)
{
	static const uint16_t codes[] = { 0x2900, 0x2902, 0x2903, 0x2907, 0x3f0e,
					  0x2a09, 0x2a01, 0x2a03, 0x2a04, 0x2a05 };
	_Atomic uint32_t *gate = &task->nexus->gates[task->lun];
	uint32_t pending = *gate & GATE_ATTENTIONS, first = pending & -pending;

	_Static_assert(GATE_ATTENTIONS == (1 << GYRE_ARRAY_SIZE(codes)) - 1, "a code for each");
	if (!first)
		return 0;
	*gate &= ~first;
	if (first == ATTENTION_LUNS_CHANGED)
		scsi_forget_luns_changed(task->nexus);
	return SCSI_SENSE(6, 0, 0) | codes[__builtin_ctz(first)];
}

struct scsi_lun *scsi_resume(const struct scsi_task *task, uint32_t *result)
{
	struct scsi_lun *lun = scsi_lun_find(task->nexus->device, task->lun);

	if (!lun) {
		*result = SENSE_NO_LUN;
		return NULL;
	}
	if ((scsi_gate(task) & GATE_EPOCH) != task->epoch) {
		*result = SCSI_TASK_ABORTED;
		return NULL;
	}
	return lun;
}

/* Why a task may not run, in the order of precedence that SAM gives; or 0. */
static uint32_t check(const struct scsi_task *task, const struct scsi_lun *lun)
{
	uint32_t gate = scsi_gate(task), stops = gate & task->command->stopped_by, attention;

	if (!lun)
		return task->command->flags & COMMAND_ANY_LUN ? task->result : SENSE_NO_LUN;
	if ((gate & GATE_EPOCH) != task->epoch)
		return SCSI_TASK_ABORTED;
	if ((stops & GATE_ATTENTIONS) && (attention = scsi_take_attention(task)))
		return attention;
	if (stops & GATE_CONFLICTS)
		return SCSI_RESERVATION_CONFLICT;
	return task->result ?: stops & GATE_PROTECTED ? SENSE_WRITE_PROTECTED : 0;
}

/* Out of line, so that reads and writes do not pay for its registers. */
__attribute__((noinline)) static void execute_other(struct scsi_task *task, struct scsi_lun *lun)
{
	uint32_t result = check(task, lun);

	task->scratch = (struct iovec){ 0 };
	task->information = SCSI_NO_INFORMATION;
	if (!result && (task->command->flags & COMMAND_CONTROL)) {
		scsi_execute_in_control(task);
		return;
	}
	result = result ?: task->command->execute(task, lun);
	if (result != SCSI_PENDING)
		scsi_finish(task, result);
}

void scsi_task_execute(struct scsi_task *task)
{
	struct scsi_lun *lun = scsi_lun_find(task->nexus->device, task->lun);
	const struct scsi_command *command = task->command;

	if (gyre_likely((command->flags & COMMAND_TRANSFER) && lun && !task->result &&
			(scsi_gate(task) & (command->stopped_by | GATE_EPOCH)) == task->epoch))
		scsi_transfer(task, lun);
	else
		execute_other(task, lun);
}

void scsi_task_abort(struct scsi_task *task)
{
	task->aborted = true;
}

void scsi_set_result(struct scsi_task *task, uint32_t result)
{
	task->result = result;
	task->status = result > UINT8_MAX ? SCSI_CHECK_CONDITION : result;
	task->descriptor_sense = scsi_gate(task) & GATE_DESCRIPTOR_SENSE;
	if (result && task->command->direction != SCSI_DATA_OUT)
		task->wanted = 0;
}

void scsi_task_fail(struct scsi_task *task, uint32_t sense)
{
	task->information = SCSI_NO_INFORMATION;
	scsi_set_result(task, sense);
}

static void call_done(struct gyre_work *work)
{
	struct scsi_task *task = gyre_container_of(work, struct scsi_task, io.work);

	task->done(task);
}

void scsi_finish(struct scsi_task *task, uint32_t result)
{
	if (task->scratch.iov_len)
		scsi_scratch_put(task);
	scsi_set_result(task, result);
	task->io.work.fn = call_done;
	gyre_defer(&task->io.work);
}

uint32_t scsi_reply(struct scsi_task *task, const void *data, size_t size)
{
	task->wanted = GYRE_MIN(task->wanted, size);
	gyre_iov_scatter(&(struct gyre_iov_cursor){ task->iov, 0 }, data,
			 GYRE_MIN(task->wanted, task->length));
	return SCSI_GOOD;
}

void scsi_read_data(const struct scsi_task *task, size_t offset, void *to, size_t size)
{
	gyre_iov_gather(to, &(struct gyre_iov_cursor){ task->iov, offset }, size);
}
