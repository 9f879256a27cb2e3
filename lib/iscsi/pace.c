/*
 * Resting while the initiator is the slower end. ExpStatSN tells how many replies it has yet to
 * read, and a new reply would only queue behind those. So for as long as they will keep it busy,
 * the socket is left alone and the core may sleep; the commands then come in one batch.
 */
#include "iscsi/conn.h"
#include "reactor/reactor.h"

#include <linux/tcp.h>

#define MIN_BACKLOG 4
/* The commands over which the initiator's speed is measured. */
#define SAMPLE	    8
#define MAX_REST_NS (200 * GYRE_NS_PER_US)
/* How late a sleeping core may wake. */
#define LATENESS_NS (50 * GYRE_NS_PER_US)

static void rest_over(void *arg)
{
	struct iscsi_conn *conn = arg;

	conn->pace.resting = false;
	gyre_poller_watch(conn->poller, true, conn->blocked);
	gyre_poller_wake(conn->poller);
}

bool iscsi_pace_start(struct iscsi_conn *conn)
{
	conn->pace.timer = gyre_timer_create(rest_over, conn);
	return conn->pace.timer;
}

void iscsi_pace_login_done(struct iscsi_conn *conn)
{
	struct tcp_info info = { .tcpi_min_rtt = UINT32_MAX };
	socklen_t size = sizeof(info);

	/* If this fails, the round trip seems so long that there is never a rest. */
	getsockopt(conn->wire.fd, IPPROTO_TCP, TCP_INFO, &info, &size);
	conn->pace.round_trip = info.tcpi_min_rtt * GYRE_NS_PER_US;
}

/* Without a backlog the initiator may have waited, so then a sample can only show it faster. */
static void measure_speed(struct iscsi_conn *conn, bool has_backlog)
{
	struct iscsi_pace *pace = &conn->pace;
	uint32_t commands = conn->exp_cmd_sn - pace->cmd_sn;

	if (pace->since && commands >= SAMPLE) {
		uint64_t each = (gyre_now() - pace->since) / commands;

		if (has_backlog || each < pace->ns_per_command)
			pace->ns_per_command = each;
	}
	if (!has_backlog || !pace->since || commands >= SAMPLE) {
		pace->since = has_backlog ? gyre_now() : 0;
		pace->cmd_sn = conn->exp_cmd_sn;
	}
}

bool iscsi_pace_rest(struct iscsi_conn *conn, uint32_t stat_sn)
{
	struct iscsi_pace *pace = &conn->pace;
	uint32_t backlog = stat_sn - be32toh(conn->wire.pdu.exp_stat_sn);
	bool has_backlog = backlog >= MIN_BACKLOG && backlog <= conn->params.depth;
	/* Replies that are still in the network keep nobody busy. */
	uint64_t busy, margin = pace->round_trip + LATENESS_NS;

	if (!conn->nexus || !conn->wire.drained || iscsi_wire_is_midway(&conn->wire) ||
	    !gyre_list_empty(&conn->transfers))
		return false;
	measure_speed(conn, has_backlog);
	busy = backlog * pace->ns_per_command;
	if (!has_backlog || busy <= margin)
		return false;
	pace->resting = true;
	gyre_poller_watch(conn->poller, false, conn->blocked);
	gyre_timer_set(pace->timer, gyre_now() + GYRE_MIN(busy - margin, MAX_REST_NS));
	reactor_expect_lull();
	return true;
}
