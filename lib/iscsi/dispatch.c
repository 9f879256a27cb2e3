/* What each arriving PDU leads to: the command window, pings, and the control side's exchanges. */
#include "iscsi/conn.h"
#include "serve/chore.h"

#include <string.h>

/* Immediate commands, pings and rejections that may be open beside a full window. */
#define EXTRA_TASKS 64
/* What a request may add up to, over all of its PDUs. */
#define TEXT_MAX (64u << 10)

int iscsi_reject_and_end(struct iscsi_conn *conn, enum iscsi_reject_reason reason, const char *why)
{
	iscsi_reject(conn, &conn->wire.pdu, reason);
	iscsi_conn_end(conn, why);
	return 0;
}

static int exchange_post(struct iscsi_conn *conn)
{
	struct iscsi_exchange *exchange = &conn->session.exchange;

	conn->exchanging = true;
	exchange->request = conn->wire.pdu;
	exchange->chore.fn = conn->logged_in ? iscsi_text_answer : iscsi_login_answer;
	chore_post(&exchange->chore);
	return 0;
}

static int exchange_begin(struct iscsi_conn *conn)
{
	struct text *in = &conn->session.exchange.in;
	struct iscsi_wire *wire = &conn->wire;

	if (conn->logged_in && wire->pdu.ttt == ISCSI_NO_TAG) /* it starts afresh */
		text_clear(in);
	if (in->length + wire->length > TEXT_MAX)
		return iscsi_wire_fail(wire, "a request has more than 64 KiB of text");
	wire->sink = (struct iovec){ text_extend(in, wire->length), wire->length };
	conn->then = exchange_post;
	return wire->sink.iov_base ? 0 : -ENOMEM;
}

static void enter_full_feature(struct iscsi_conn *conn)
{
	conn->logged_in = true;
	conn->nexus = conn->session.nexus;
	conn->target = conn->session.target;
	conn->wire.header_digest = conn->params.header_digest;
	conn->wire.data_digest = conn->params.data_digest;
	conn->wire.max_length = conn->params.receive_segment;
	iscsi_watch_login_done(conn);
	iscsi_pace_login_done(conn);
}

void iscsi_exchange_reply(struct iscsi_conn *conn)
{
	const struct iscsi_exchange *exchange = &conn->session.exchange;
	struct iscsi_task *task;

	conn->exchanging = false;
	conn->params = conn->session.params;
	if (exchange->reply.opcode == ISCSI_REJECT) {
		iscsi_reject(conn, &exchange->request, exchange->reply.response);
		return;
	}
	task = iscsi_pdu_create(conn, &exchange->reply, exchange->length);
	if (!task)
		return;
	if (exchange->length)
		memcpy(task->data.iov_base, exchange->out.bytes + exchange->offset,
		       exchange->length);
	if (exchange->outcome == ISCSI_ENTER)
		conn->max_cmd_sn = conn->exp_cmd_sn + conn->params.depth - 1;
	iscsi_task_send(task, 0, exchange->length);
	if (exchange->outcome == ISCSI_ENTER)
		enter_full_feature(conn);
	else if (exchange->outcome == ISCSI_END)
		iscsi_conn_end(conn, NULL);
}

static int login_begin(struct iscsi_conn *conn)
{
	struct iscsi_wire *wire = &conn->wire;

	if ((wire->pdu.opcode & ISCSI_OPCODE_MASK) != ISCSI_LOGIN_REQUEST)
		return iscsi_wire_fail(wire, "another PDU came before login was complete");
	if (conn->exchanging)
		return iscsi_wire_fail(wire, "a login request came before the last one's response");
	conn->exp_cmd_sn = conn->max_cmd_sn = be32toh(wire->pdu.cmd_sn);
	return exchange_begin(conn);
}

static int echo(struct iscsi_conn *conn)
{
	iscsi_task_send(conn->receiving, 0, conn->receiving->data.iov_len);
	return 0;
}

static void nop_begin(struct iscsi_conn *conn)
{
	struct iscsi_wire *wire = &conn->wire;
	const struct iscsi_header reply = { ISCSI_NOP_IN, ISCSI_FINAL, .itt = wire->pdu.itt,
					    .ttt = ISCSI_NO_TAG };

	if (wire->pdu.ttt != ISCSI_NO_TAG)
		conn->pinged = false;
	if (wire->pdu.itt == ISCSI_NO_TAG)
		return;
	conn->receiving =
		iscsi_pdu_create(conn, &reply, GYRE_MIN(wire->length, conn->params.send_segment));
	if (conn->receiving) {
		wire->sink = conn->receiving->data;
		conn->then = echo;
	}
}

/* Whether the PDU is next in line. One outside the window is ignored, as RFC 7143 demands. */
static bool takes_turn(struct iscsi_conn *conn)
{
	const struct iscsi_header *pdu = &conn->wire.pdu;
	uint32_t ahead = be32toh(pdu->cmd_sn) - conn->exp_cmd_sn;

	if (pdu->opcode & ISCSI_IMMEDIATE)
		return true;
	if (gyre_unlikely(ahead >= conn->max_cmd_sn + 1 - conn->exp_cmd_sn))
		return false;
	/* A session has one connection, so what was skipped can never come. */
	if (gyre_unlikely(ahead)) {
		iscsi_reject_and_end(conn, ISCSI_REJECT_PROTOCOL, "a CmdSN was skipped");
		return false;
	}
	conn->exp_cmd_sn++;
	/* Only a command keeps its place. */
	conn->max_cmd_sn += (pdu->opcode & ISCSI_OPCODE_MASK) != ISCSI_COMMAND;
	return true;
}

static int request_begin(struct iscsi_conn *conn, unsigned int opcode, const void *data)
{
	if (gyre_unlikely(!conn->nexus) && (opcode == ISCSI_COMMAND || opcode == ISCSI_TMF_REQUEST))
		return iscsi_reject_and_end(conn, ISCSI_REJECT_PROTOCOL,
					    "a discovery session sent a command");
	if (!takes_turn(conn))
		return 0;
	if (gyre_likely(opcode == ISCSI_COMMAND))
		return iscsi_command_begin(conn, data);
	if (opcode == ISCSI_NOP_OUT)
		nop_begin(conn);
	else if (opcode == ISCSI_TMF_REQUEST)
		iscsi_manage_tasks(conn);
	else if (opcode == ISCSI_LOGOUT_REQUEST)
		iscsi_logout(conn);
	else if (conn->exchanging)
		iscsi_reject(conn, &conn->wire.pdu, ISCSI_REJECT_NO_RESOURCES);
	else
		return exchange_begin(conn);
	return 0;
}

int iscsi_pdu_begin(struct iscsi_wire *wire, const void *data)
{
	struct iscsi_conn *conn = gyre_container_of(wire, struct iscsi_conn, wire);
	unsigned int opcode = wire->pdu.opcode & ISCSI_OPCODE_MASK;

	if (gyre_unlikely(conn->deaf))
		return 0;
	if (gyre_unlikely(conn->share.requests >= conn->params.depth + EXTRA_TASKS))
		return iscsi_wire_fail(wire, "the initiator has too many requests open");
	if (gyre_unlikely(!conn->logged_in))
		return login_begin(conn);
	switch (opcode) {
	case ISCSI_COMMAND:
	case ISCSI_NOP_OUT:
	case ISCSI_TMF_REQUEST:
	case ISCSI_TEXT_REQUEST:
	case ISCSI_LOGOUT_REQUEST:
		return request_begin(conn, opcode, data);
	case ISCSI_DATA_OUT:
		return iscsi_data_out_begin(conn);
	case ISCSI_LOGIN_REQUEST:
		return iscsi_reject_and_end(conn, ISCSI_REJECT_PROTOCOL,
					    "a login request came after login");
	default:
		iscsi_reject(conn, &wire->pdu,
			     opcode == ISCSI_SNACK ? ISCSI_REJECT_PROTOCOL
						   : ISCSI_REJECT_UNSUPPORTED);
		return 0;
	}
}

int iscsi_pdu_end(struct iscsi_wire *wire, bool intact)
{
	struct iscsi_conn *conn = gyre_container_of(wire, struct iscsi_conn, wire);
	int (*then)(struct iscsi_conn *) = conn->then;
	int rc;

	conn->then = NULL;
	if (gyre_unlikely(conn->deaf))
		return 0;
	if (gyre_unlikely(!intact)) {
		/* Only a write can fail by itself; any other PDU leaves a gap in the numbering. */
		if ((wire->pdu.opcode & ISCSI_OPCODE_MASK) != ISCSI_DATA_OUT)
			return iscsi_reject_and_end(conn, ISCSI_REJECT_DATA_DIGEST,
						    "a data digest is wrong");
		iscsi_data_out_damaged(conn);
	}
	rc = then ? then(conn) : 0;
	conn->receiving = NULL;
	return rc;
}
