/* A command's way back: its data, its status and its sense. */
#include "iscsi/conn.h"
#include "serve/latencies.h"

_Static_assert(2 + SCSI_SENSE_SIZE <= sizeof(((struct iscsi_task *)0)->small), "room for sense");

void iscsi_command_settle(struct iscsi_task *task)
{
	gyre_list_remove(&task->open);
	task->conn->max_cmd_sn += task->windowed;
	task->state = TASK_IDLE;
}

static void add_status(struct iscsi_task *task)
{
	struct iscsi_header *header = &task->frame.header;
	const struct scsi_task *scsi = &task->scsi;

	header->status = scsi->status;
	if (scsi->wanted < scsi->expected) {
		header->flags |= ISCSI_UNDERFLOW;
		header->residual = htobe32(scsi->expected - scsi->wanted);
	} else if (scsi->wanted > scsi->expected) {
		header->flags |= ISCSI_OVERFLOW;
		header->residual = htobe32(scsi->wanted - scsi->expected);
	}
	iscsi_command_settle(task);
}

static uint32_t data_length(const struct scsi_task *scsi)
{
	return scsi->status == SCSI_GOOD ? GYRE_MIN(scsi->wanted, scsi->expected) : 0;
}

/* One PDU at a time, so that a long read takes turns with the replies behind it. */
void iscsi_send_data_in(struct iscsi_task *task)
{
	const struct iscsi_params *params = &task->conn->params;
	uint32_t offset = task->moved, total = data_length(&task->scsi), length;

	if (offset == task->burst_end)
		task->burst_end = offset + GYRE_MIN(total - offset, params->max_burst);
	length = GYRE_MIN(task->burst_end - offset, params->send_segment);
	task->moved += length;
	task->state = TASK_SENDING;
	task->frame.header = (struct iscsi_header){
		ISCSI_DATA_IN,
		task->moved == task->burst_end ? ISCSI_FINAL : 0,
		.itt = task->itt,
		.ttt = ISCSI_NO_TAG,
		.data_sn = htobe32(task->pdus_out++),
		.offset = htobe32(offset),
	};
	if (task->moved == total) {
		task->frame.header.flags |= ISCSI_HAS_STATUS;
		add_status(task);
	}
	iscsi_task_send(task, offset, length);
}

static void send_response(struct iscsi_task *task)
{
	size_t length = 0;

	iscsi_task_release(task);
	if (task->scsi.status == SCSI_CHECK_CONDITION) {
		task->small[0] = 0;
		task->small[1] = scsi_task_sense(&task->scsi, task->small + 2);
		length = 2 + task->small[1];
	}
	task->data = (struct iovec){ task->small, length };
	task->frame.header = (struct iscsi_header){ ISCSI_RESPONSE, ISCSI_FINAL, .itt = task->itt,
						    .data_sn = htobe32(task->pdus_out) };
	add_status(task);
	iscsi_task_send(task, 0, length);
}

/* There is one writer, so this needs no atomic addition. */
static void count(struct iscsi_conn *conn, enum iscsi_count which, uint64_t amount)
{
	amount += atomic_load_explicit(&conn->counts[which], memory_order_relaxed);
	atomic_store_explicit(&conn->counts[which], amount, memory_order_relaxed);
}

void iscsi_command_reply(struct iscsi_task *task)
{
	struct iscsi_conn *conn = task->conn;
	struct core_latencies *latencies = atomic_load(&conn->target->latencies);
	const struct scsi_task *scsi = &task->scsi;
	bool reads = scsi->direction == SCSI_DATA_IN;
	uint32_t length = data_length(scsi);

	count(conn, ISCSI_COUNT_COMMANDS, 1);
	count(conn, reads ? ISCSI_COUNT_BYTES_READ : ISCSI_COUNT_BYTES_WRITTEN, length);
	if (gyre_unlikely(latencies))
		core_latencies_tally(latencies, gyre_clock() - task->began);
	if (!reads || !length) {
		send_response(task);
		return;
	}
	if (!scsi->iov)
		task->data.iov_base = (void *)scsi->io.loan;
	iscsi_send_data_in(task);
}
