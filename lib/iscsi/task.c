/* A task's memory, and sending its PDUs. */
#include "iscsi/conn.h"

#include <string.h>

#define LINK_OFFSET offsetof(struct iscsi_task, link)

struct iscsi_task *iscsi_task_create(struct iscsi_conn *conn)
{
	struct iscsi_task *task = share_get_request(&conn->share, sizeof(*task), LINK_OFFSET);

	if (gyre_unlikely(!task)) {
		iscsi_conn_end(conn, "out of memory");
		return NULL;
	}
	memset(task, 0, offsetof(struct iscsi_task, began));
	task->conn = conn;
	return task;
}

struct iscsi_task *iscsi_pdu_create(struct iscsi_conn *conn, const struct iscsi_header *header,
				    size_t length)
{
	struct iscsi_task *task = iscsi_task_create(conn);
	void *memory;

	if (!task)
		return NULL;
	task->frame.header = *header;
	if (!length)
		return task;
	memory = malloc(length);
	if (!memory) {
		iscsi_task_free(task);
		iscsi_conn_end(conn, "out of memory");
		return NULL;
	}
	task->data.iov_len = length;
	iscsi_task_adopt(task, SHARE_HEAP, memory);
	return task;
}

void iscsi_task_adopt(struct iscsi_task *task, enum share_memory kind, void *memory)
{
	task->data.iov_base = memory;
	task->memory = kind;
	share_adopt(&task->conn->share, kind, task->data.iov_len);
}

void iscsi_task_release(struct iscsi_task *task)
{
	share_release(&task->conn->share, task->memory, &task->data);
	task->memory = SHARE_NONE;
}

void iscsi_task_free(struct iscsi_task *task)
{
	struct share *share = &task->conn->share;

	iscsi_task_release(task);
	share_put_request(share, task, LINK_OFFSET);
}

static void task_sent(struct sock_message *message)
{
	struct iscsi_task *task = gyre_container_of(message, struct iscsi_task, message);

	task->queued = false;
	if (task->state == TASK_IDLE)
		iscsi_task_free(task);
	else if (task->state == TASK_SENDING)
		iscsi_send_data_in(task);
}

static bool takes_stat_sn(const struct iscsi_header *header)
{
	if (header->opcode == ISCSI_DATA_IN)
		return header->flags & ISCSI_HAS_STATUS;
	if (header->opcode == ISCSI_NOP_IN)
		return header->itt != ISCSI_NO_TAG;
	return header->opcode != ISCSI_R2T;
}

void iscsi_task_send(struct iscsi_task *task, uint32_t offset, uint32_t length)
{
	struct iscsi_header *header = &task->frame.header;
	struct iscsi_conn *conn = task->conn;

	if (takes_stat_sn(header))
		header->stat_sn = htobe32(conn->stat_sn++);
	else if (header->opcode != ISCSI_DATA_IN)
		header->stat_sn = htobe32(conn->stat_sn);
	header->exp_cmd_sn = htobe32(conn->exp_cmd_sn);
	header->max_cmd_sn = htobe32(conn->max_cmd_sn);
	task->message.sent = task_sent;
	task->message.iov = &task->data;
	task->message.offset = offset;
	task->message.length = length;
	iscsi_wire_seal(&conn->wire, &task->frame, &task->message);
	task->queued = true;
	sock_sender_queue(&conn->wire.sender, &task->message);
	iscsi_conn_flush_soon(conn);
}

void iscsi_reject(struct iscsi_conn *conn, const struct iscsi_header *pdu,
		  enum iscsi_reject_reason reason)
{
	const struct iscsi_header header = { ISCSI_REJECT, ISCSI_FINAL, reason,
					     .itt = ISCSI_NO_TAG };
	struct iscsi_task *task = iscsi_pdu_create(conn, &header, 0);

	if (!task)
		return;
	task->data = (struct iovec){ memcpy(task->small, pdu, sizeof(*pdu)), sizeof(*pdu) };
	iscsi_task_send(task, 0, sizeof(*pdu));
}

bool iscsi_loans_repay(struct iscsi_conn *conn)
{
	for (struct sock_message *message = conn->wire.sender.first; message && conn->share.loans;
	     message = message->next) {
		struct iscsi_task *task = gyre_container_of(message, struct iscsi_task, message);

		if (task->memory != SHARE_LOAN)
			continue;
		task->memory = share_repay(&conn->share, &task->data);
		if (task->memory == SHARE_NONE)
			return false;
	}
	return true;
}
