/* A connection's deadlines: for login, for pings, for a logout, and for whatever else is owed. */
#include "iscsi/conn.h"

/* For a login, and for a logout that was asked for; or nop_timeout, if that is less. */
#define PATIENCE_SEC 30u

#define ASYNC_LOGOUT_REQUEST 1

static uint32_t patience(const struct iscsi_conn *conn)
{
	return GYRE_MIN(conn->timeout, PATIENCE_SEC);
}

static void set_timer(struct iscsi_conn *conn, uint32_t seconds)
{
	gyre_timer_set(conn->timer, seconds ? gyre_now() + seconds * GYRE_NS_PER_SEC : GYRE_NEVER);
}

static bool owes_bytes(const struct iscsi_conn *conn)
{
	return conn->pinged || iscsi_wire_is_midway(&conn->wire);
}

void iscsi_watch(struct iscsi_conn *conn)
{
	if (conn->watched ||
	    !(conn->blocked || owes_bytes(conn) || !gyre_list_empty(&conn->transfers)))
		return;
	conn->watched = true;
	gyre_timer_set(conn->watchdog, gyre_now() + conn->timeout * GYRE_NS_PER_SEC / STALL_TICKS);
}

static void watchdog_tick(void *arg)
{
	struct iscsi_conn *conn = arg;
	/* While an R2T is unsent or data is arriving, the other two checks apply. */
	bool owes_data = !gyre_list_empty(&conn->transfers) && !conn->blocked && !conn->receiving;

	if (has_stalled(&conn->send_stall, conn->blocked, conn->wire.sender.total))
		iscsi_conn_end(conn, "the initiator stalled without reading its replies");
	if (has_stalled(&conn->pdu_stall, owes_bytes(conn), conn->bytes_received))
		iscsi_conn_end(conn, iscsi_wire_is_midway(&conn->wire)
					     ? "the initiator stalled in the middle of a PDU"
					     : "the initiator did not answer a ping");
	if (has_stalled(&conn->transfer_stall, owes_data, conn->bytes_transferred))
		iscsi_conn_end(conn, "the initiator stalled without sending a write's data");
	conn->watched = false;
	iscsi_watch(conn);
}

static void send_unasked(struct iscsi_conn *conn, const struct iscsi_header *header)
{
	struct iscsi_task *task = iscsi_pdu_create(conn, header, 0);

	if (task)
		iscsi_task_send(task, 0, 0);
}

static void ping_if_quiet(struct iscsi_conn *conn)
{
	/* Any tag will do, since there is one ping at a time. */
	static const struct iscsi_header ping = { ISCSI_NOP_IN, ISCSI_FINAL, .itt = ISCSI_NO_TAG };

	if (conn->bytes_received == conn->bytes_at_ping_check && !conn->pinged) {
		conn->pinged = true;
		send_unasked(conn, &ping);
	}
	conn->bytes_at_ping_check = conn->bytes_received;
	set_timer(conn, conn->ping_interval);
}

static void timer_expired(void *arg)
{
	struct iscsi_conn *conn = arg;

	if (!conn->logged_in)
		iscsi_conn_end(conn, "the initiator did not finish its login");
	else if (conn->asked_to_leave)
		iscsi_conn_end(conn, "the initiator did not log out when asked");
	else
		ping_if_quiet(conn);
}

bool iscsi_watch_start(struct iscsi_conn *conn)
{
	conn->watchdog = gyre_timer_create(watchdog_tick, conn);
	conn->timer = gyre_timer_create(timer_expired, conn);
	if (!conn->watchdog || !conn->timer)
		return false;
	set_timer(conn, patience(conn));
	return true;
}

void iscsi_watch_stop(struct iscsi_conn *conn)
{
	gyre_timer_destroy(conn->watchdog);
	gyre_timer_destroy(conn->timer);
}

void iscsi_watch_login_done(struct iscsi_conn *conn)
{
	conn->bytes_at_ping_check = conn->bytes_received;
	/* A discovery session takes no pings. */
	set_timer(conn, conn->nexus ? conn->ping_interval : 0);
}

void iscsi_ask_to_leave(struct iscsi_conn *conn)
{
	const struct iscsi_header request = {
		ISCSI_ASYNC_MESSAGE,
		ISCSI_FINAL,
		.itt = ISCSI_NO_TAG,
		.async_event = ASYNC_LOGOUT_REQUEST,
		.logout_seconds = htobe32(patience(conn)),
	};

	if (conn->asked_to_leave)
		return;
	conn->asked_to_leave = true;
	send_unasked(conn, &request);
	set_timer(conn, patience(conn));
}
