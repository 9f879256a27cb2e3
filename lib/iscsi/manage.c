/* Task management and logout. Each is answered once what it aborted can write no more. */
#include "iscsi/conn.h"

enum function {
	ABORT_TASK = 1,
	ABORT_TASK_SET = 2,
	CLEAR_TASK_SET = 4,
	LOGICAL_UNIT_RESET = 5,
	TARGET_WARM_RESET = 6,
	TARGET_COLD_RESET = 7,
	TASK_REASSIGN = 8,
};

enum function_response {
	FUNCTION_COMPLETE = 0,
	NO_SUCH_TASK = 1,
	NO_SUCH_LUN = 2,
	NO_REASSIGNMENT = 4,
	FUNCTION_UNSUPPORTED = 5,
	FUNCTION_REJECTED = 255,
};

enum logout_reason {
	CLOSE_SESSION,
	CLOSE_CONNECTION,
	REMOVE_FOR_RECOVERY,
};

enum logout_response {
	LOGGED_OUT,
	NO_SUCH_CID,
	NO_RECOVERY,
};

void iscsi_abort_all(struct iscsi_conn *conn, int lun)
{
	gyre_list_for_each_safe(struct iscsi_task, task, &conn->commands, open)
		if (lun < 0 || task->scsi.lun == lun)
			iscsi_command_abort(task);
}

void iscsi_answers_send(struct iscsi_conn *conn)
{
	if (conn->aborting)
		return;
	gyre_list_for_each_safe(struct iscsi_task, answer, &conn->answers, link) {
		if (answer->state == TASK_EXECUTING)
			return;
		gyre_list_remove(&answer->link);
		if (conn->closed)
			iscsi_task_free(answer);
		else
			iscsi_task_send(answer, 0, 0);
	}
	if (conn->deaf) /* the last answer was to a logout or a cold reset */
		iscsi_conn_end(conn, NULL);
}

static struct iscsi_task *answer_create(struct iscsi_conn *conn, enum iscsi_opcode opcode)
{
	const struct iscsi_header header = { opcode, ISCSI_FINAL, .itt = conn->wire.pdu.itt };
	struct iscsi_task *answer = iscsi_pdu_create(conn, &header, 0);

	if (answer)
		gyre_list_append(&conn->answers, &answer->link);
	return answer;
}

static enum function_response abort_task(struct iscsi_conn *conn, unsigned int lun)
{
	const struct iscsi_header *pdu = &conn->wire.pdu;

	gyre_list_for_each(struct iscsi_task, task, &conn->commands, open) {
		if (task->itt == pdu->referenced_tag && task->scsi.lun == lun) {
			iscsi_command_abort(task);
			return FUNCTION_COMPLETE;
		}
	}
	/* RFC 7143, 11.5.1: a command that was numbered and never sent counts as received. */
	if (be32toh(pdu->ref_cmd_sn) == conn->exp_cmd_sn &&
	    conn->exp_cmd_sn != conn->max_cmd_sn + 1 &&
	    (int32_t)(be32toh(pdu->cmd_sn) - conn->exp_cmd_sn) > 0) {
		conn->exp_cmd_sn++;
		conn->max_cmd_sn++;
		return FUNCTION_COMPLETE;
	}
	return NO_SUCH_TASK;
}

static void reset_done(struct scsi_reset *reset)
{
	struct iscsi_task *answer = gyre_container_of(reset, struct iscsi_task, reset);

	if (reset->result != SCSI_RESET_COMPLETE)
		answer->frame.header.response =
			reset->result == SCSI_RESET_NO_LUN ? NO_SUCH_LUN : FUNCTION_REJECTED;
	answer->state = TASK_IDLE;
	iscsi_answers_send(answer->conn);
}

static enum function_response reset(struct iscsi_task *answer, enum scsi_reset_kind kind,
				    unsigned int lun)
{
	iscsi_abort_all(answer->conn, kind == SCSI_RESET_TARGET ? -1 : (int)lun);
	answer->state = TASK_EXECUTING;
	answer->reset = (struct scsi_reset){ .done = reset_done, .kind = kind, .lun = lun };
	scsi_reset_start(answer->conn->nexus, &answer->reset);
	return FUNCTION_COMPLETE;
}

static enum function_response perform(struct iscsi_task *answer)
{
	struct iscsi_conn *conn = answer->conn;
	unsigned int function = conn->wire.pdu.flags & ISCSI_FUNCTION_MASK;
	unsigned int lun = scsi_lun_decode(conn->wire.pdu.lun);

	if (function >= ABORT_TASK && function <= LOGICAL_UNIT_RESET &&
	    !scsi_lun_exists(conn->nexus, lun))
		return NO_SUCH_LUN;
	switch (function) {
	case ABORT_TASK:
		return abort_task(conn, lun);
	case ABORT_TASK_SET:
		iscsi_abort_all(conn, (int)lun);
		return FUNCTION_COMPLETE;
	case CLEAR_TASK_SET:
		return reset(answer, SCSI_CLEAR_TASK_SET, lun);
	case LOGICAL_UNIT_RESET:
		return reset(answer, SCSI_RESET_LUN, lun);
	case TARGET_COLD_RESET:
		conn->cold_reset = conn->deaf = true;
		return reset(answer, SCSI_RESET_TARGET, lun);
	case TARGET_WARM_RESET:
		return reset(answer, SCSI_RESET_TARGET, lun);
	case TASK_REASSIGN:
		return NO_REASSIGNMENT;
	default:
		return FUNCTION_UNSUPPORTED;
	}
}

void iscsi_manage_tasks(struct iscsi_conn *conn)
{
	struct iscsi_task *answer = answer_create(conn, ISCSI_TMF_RESPONSE);

	if (!answer)
		return;
	answer->frame.header.response = perform(answer);
	iscsi_answers_send(conn);
}

void iscsi_logout(struct iscsi_conn *conn)
{
	const struct iscsi_header *pdu = &conn->wire.pdu;
	unsigned int reason = pdu->flags & ISCSI_FUNCTION_MASK;
	struct iscsi_task *answer;

	if (reason > REMOVE_FOR_RECOVERY) {
		iscsi_reject(conn, pdu, ISCSI_REJECT_INVALID_FIELD);
		return;
	}
	answer = answer_create(conn, ISCSI_LOGOUT_RESPONSE);
	if (!answer)
		return;
	if (reason == REMOVE_FOR_RECOVERY) {
		answer->frame.header.response = NO_RECOVERY;
	} else if (reason == CLOSE_CONNECTION && be16toh(pdu->cid) != conn->session.cid) {
		answer->frame.header.response = NO_SUCH_CID;
	} else {
		conn->deaf = true;
		iscsi_abort_all(conn, -1);
	}
	iscsi_answers_send(conn);
}
