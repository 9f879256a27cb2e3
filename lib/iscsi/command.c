/* A command's way to the disk: its buffer, its immediate, unsolicited and solicited data. */
#include "iscsi/conn.h"

#include <string.h>

#define SENSE_NO_MEMORY	     SCSI_SENSE(0x0b, 0x55, 0x03)
#define SENSE_DAMAGED	     SCSI_SENSE(0x0b, 0x47, 0x05)
#define SENSE_WRONG_AMOUNT   SCSI_SENSE(0x0b, 0x0c, 0x0d)
#define SENSE_INVALID_HEADER SCSI_SENSE(0x05, 0x0e, 0x03)

static void command_done(struct scsi_task *scsi)
{
	struct iscsi_task *task = gyre_container_of(scsi, struct iscsi_task, scsi);
	struct iscsi_conn *conn = task->conn;

	if (gyre_likely(!task->aborted)) {
		iscsi_command_reply(task);
		return;
	}
	iscsi_command_settle(task);
	iscsi_task_free(task);
	conn->aborting--;
	iscsi_answers_send(conn);
	iscsi_conn_flush_soon(conn);
}

/* With iov NULL, a read borrows. */
static void execute(struct iscsi_task *task, const struct iovec *iov)
{
	task->state = TASK_EXECUTING;
	task->scsi.iov = iov;
	task->scsi.iovcnt = iov != NULL;
	task->scsi.done = command_done;
	scsi_task_execute(&task->scsi);
}

static void fail(struct iscsi_task *task, uint32_t sense)
{
	scsi_task_fail(&task->scsi, sense);
	iscsi_command_reply(task);
}

static void await_data(struct iscsi_task *task, uint32_t ttt, uint32_t end)
{
	task->state = TASK_RECEIVING;
	task->ttt = ttt;
	task->burst_end = end;
	task->pdus_in = 0;
	gyre_list_append(&task->conn->transfers, &task->link);
}

static void send_r2t(struct iscsi_task *task)
{
	struct iscsi_conn *conn = task->conn;
	uint32_t length = GYRE_MIN(task->scsi.length - task->moved, conn->params.max_burst);

	await_data(task, htobe32(conn->next_ttt++ & INT32_MAX), task->moved + length);
	task->frame.header = (struct iscsi_header){
		ISCSI_R2T,
		ISCSI_FINAL,
		.itt = task->itt,
		.ttt = task->ttt,
		.data_sn = htobe32(task->pdus_out++),
		.offset = htobe32(task->moved),
		.desired = htobe32(length),
	};
	scsi_lun_encode(task->frame.header.lun, task->scsi.lun);
	iscsi_task_send(task, 0, 0);
}

/* Goes on with a command that has its buffer, or needs none. */
static void proceed(struct iscsi_task *task)
{
	if (task->scsi.direction == SCSI_DATA_OUT && task->moved < task->scsi.length)
		send_r2t(task);
	else
		execute(task, &task->data);
}

static struct iscsi_task *task_of(struct gyre_list *link)
{
	return gyre_container_of(link, struct iscsi_task, link);
}

static void grant(struct gyre_list *link, void *buffer)
{
	struct iscsi_task *task = task_of(link);

	if (!buffer) {
		fail(task, SENSE_NO_MEMORY);
		return;
	}
	if (task->memory == SHARE_STAGED) {
		memcpy(buffer, task->data.iov_base, GYRE_MIN(task->moved, task->scsi.length));
		iscsi_task_release(task);
	}
	iscsi_task_adopt(task, SHARE_POOL, buffer);
	proceed(task);
}

static bool admit(struct gyre_list *link)
{
	struct iscsi_task *task = task_of(link);
	const struct iscsi_conn *conn = task->conn;
	void *buffer;

	/* Memory that can change would break a digest. Behind a full socket it is copied anyway. */
	if (task->scsi.direction == SCSI_DATA_IN && !conn->wire.data_digest && !conn->blocked &&
	    (scsi_task_shortcuts(&task->scsi) & GYRE_BDEV_LENDS_READS)) {
		iscsi_task_adopt(task, SHARE_LOAN, NULL);
		execute(task, NULL);
		return true;
	}
	buffer = buffer_get(task->data.iov_len);
	if (buffer)
		grant(link, buffer);
	return buffer != NULL;
}

static size_t buffer_size(struct gyre_list *link)
{
	return task_of(link)->data.iov_len;
}

const struct share_ops iscsi_share_ops = { buffer_size, admit, grant };

static bool may_have_buffer(const struct iscsi_task *task)
{
	const struct share *share = &task->conn->share;

	return !share_has_waiting(share) && share_allows(share, task->data.iov_len);
}

/* For a command that no data is on the way to. */
static void start(struct iscsi_task *task)
{
	if (gyre_unlikely(task->fault)) {
		fail(task, task->fault);
	} else if (!task->scsi.length || task->memory == SHARE_POOL) {
		proceed(task);
	} else if (!may_have_buffer(task) || !admit(&task->link)) {
		task->state = TASK_WAITING;
		gyre_list_append(&task->conn->share.waiting, &task->link);
		iscsi_conn_flush_soon(task->conn);
	}
}

static int burst_done(struct iscsi_conn *conn)
{
	struct iscsi_task *task = conn->receiving;

	gyre_list_remove(&task->link);
	if (task->ttt != ISCSI_NO_TAG && task->moved < task->burst_end)
		task->fault = task->fault ?: SENSE_WRONG_AMOUNT;
	start(task);
	return 0;
}

/* Directs the PDU's data to its place. What the command has no use for is dropped. */
static void receive(struct iscsi_task *task, bool last)
{
	struct iscsi_conn *conn = task->conn;
	uint32_t length = conn->wire.length;

	conn->receiving = task;
	conn->then = last ? burst_done : NULL;
	if (task->fault)
		return;
	if (task->moved < task->scsi.length)
		conn->wire.sink =
			(struct iovec){ (char *)task->data.iov_base + task->moved,
					GYRE_MIN(length, task->scsi.length - task->moved) };
	task->moved += length;
	conn->bytes_transferred += length;
}

/* Later PDUs lie behind this data, so it is taken off the wire whatever the pool has. */
static void receive_unasked(struct iscsi_task *task, uint32_t end, bool last)
{
	uint32_t length = task->scsi.length;
	void *memory;

	await_data(task, ISCSI_NO_TAG, end);
	if (length) {
		if (may_have_buffer(task) && (memory = buffer_get(length)))
			iscsi_task_adopt(task, SHARE_POOL, memory);
		else if ((memory = malloc(GYRE_MIN(length, end))))
			iscsi_task_adopt(task, SHARE_STAGED, memory);
		else
			task->fault = SENSE_NO_MEMORY;
	}
	receive(task, last);
}

static struct iscsi_task *command_create(struct iscsi_conn *conn)
{
	const struct iscsi_header *pdu = &conn->wire.pdu;
	struct iscsi_task *task = iscsi_task_create(conn);
	struct scsi_task *scsi;

	if (!task)
		return NULL;
	task->itt = pdu->itt;
	task->windowed = !(pdu->opcode & ISCSI_IMMEDIATE);
	task->began = gyre_now();
	gyre_list_append(&conn->commands, &task->open);
	if ((pdu->flags & ISCSI_READ) && (pdu->flags & ISCSI_WRITE))
		task->fault = SENSE_INVALID_HEADER;

	scsi = &task->scsi;
	memcpy(scsi->cdb, pdu->cdb, sizeof(scsi->cdb));
	scsi->lun = scsi_lun_decode(pdu->lun);
	scsi->direction = pdu->flags & ISCSI_WRITE  ? SCSI_DATA_OUT
			  : pdu->flags & ISCSI_READ ? SCSI_DATA_IN
						    : SCSI_NO_DATA;
	scsi->expected = scsi->direction == SCSI_NO_DATA ? 0 : be32toh(pdu->expected);
	scsi_task_prepare(conn->nexus, scsi);
	task->data.iov_len = scsi->length;
	return task;
}

int iscsi_command_begin(struct iscsi_conn *conn, const void *data)
{
	const struct iscsi_header *pdu = &conn->wire.pdu;
	const struct iscsi_params *params = &conn->params;
	uint32_t length = conn->wire.length, unasked = 0;
	struct iscsi_task *task;
	unsigned int shortcuts;
	bool more;

	if (pdu->flags & ISCSI_WRITE)
		unasked = GYRE_MIN(be32toh(pdu->expected), params->first_burst);
	more = !(pdu->flags & ISCSI_FINAL) && length < unasked;
	if (length > (params->immediate_data ? unasked : 0) || (more && params->initial_r2t))
		return iscsi_reject_and_end(conn, ISCSI_REJECT_PROTOCOL,
					    "a command brought data that was not agreed");
	task = command_create(conn);
	if (!task)
		return 0;

	shortcuts = task->fault || more ? 0 : scsi_task_shortcuts(&task->scsi);
	if (task->scsi.direction == SCSI_DATA_IN && (shortcuts & GYRE_BDEV_LENDS_IMMUTABLE)) {
		execute(task, NULL);
	} else if (!length && !more) {
		start(task);
	} else if (data && length >= task->scsi.length && (shortcuts & GYRE_BDEV_CONSUMES_WRITES)) {
		task->data.iov_base = (void *)data;
		execute(task, &task->data);
	} else {
		receive_unasked(task, more ? unasked : length, !more);
	}
	return 0;
}

/* Initiators send data in the order that it was asked for, so the search ends at once. */
static struct iscsi_task *find_transfer(struct iscsi_conn *conn, uint32_t itt)
{
	gyre_list_for_each(struct iscsi_task, task, &conn->transfers, link)
		if (task->itt == itt)
			return task;
	return NULL;
}

int iscsi_data_out_begin(struct iscsi_conn *conn)
{
	const struct iscsi_header *pdu = &conn->wire.pdu;
	struct iscsi_task *task = find_transfer(conn, pdu->itt);

	if (!task) /* its command was aborted, or lay outside the window */
		return 0;
	/* Data that comes before its R2T has left is a guess. */
	if (pdu->ttt != task->ttt || task->queued)
		return iscsi_reject_and_end(conn, ISCSI_REJECT_INVALID_FIELD,
					    "a Data-Out has a transfer tag that was not given");
	/* RFC 7143, 7.9: a gap means that a PDU was lost to a digest error. */
	if (be32toh(pdu->data_sn) != task->pdus_in++ || be32toh(pdu->offset) != task->moved)
		task->fault = task->fault ?: SENSE_DAMAGED;
	else if (conn->wire.length > task->burst_end - task->moved)
		task->fault = task->fault ?: SENSE_WRONG_AMOUNT;
	receive(task, pdu->flags & ISCSI_FINAL);
	return 0;
}

void iscsi_data_out_damaged(struct iscsi_conn *conn)
{
	iscsi_reject(conn, &conn->wire.pdu, ISCSI_REJECT_DATA_DIGEST);
	if (conn->receiving)
		conn->receiving->fault = SENSE_DAMAGED;
}

void iscsi_command_abort(struct iscsi_task *task)
{
	struct iscsi_conn *conn = task->conn;

	if (task->state == TASK_EXECUTING) {
		gyre_list_remove(&task->open);
		task->aborted = true;
		conn->aborting++;
		scsi_task_abort(&task->scsi);
		return;
	}
	if (task->state == TASK_WAITING)
		share_withdraw(&conn->share, &task->link);
	else if (task->state == TASK_RECEIVING)
		gyre_list_remove(&task->link);
	iscsi_command_settle(task);
	if (!task->queued)
		iscsi_task_free(task);
	iscsi_conn_flush_soon(conn); /* for those that wait behind it */
}
