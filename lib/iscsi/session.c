/* The list of connections: their arrival, the cap on those that have no target, and their end. */
#include "iscsi/conn.h"
#include "serve/chore.h"

/* Connections that are logging in or discovering, which anyone who reaches a portal can open. */
#define MAX_STRANGERS 256

LOG_FLAG(iscsi_log, "iscsi")

struct gyre_list iscsi_sessions = GYRE_LIST_INIT(iscsi_sessions);
uint64_t iscsi_refused_logins;

void iscsi_session_doom(struct iscsi_session *session)
{
	if (!session->doomed)
		iscsi_conn_signal(iscsi_conn_of(session), ISCSI_SIGNAL_CLOSE);
	session->doomed = true;
}

/* The oldest goes, so that those who hold connections open cannot keep a newcomer out. */
static void make_room(void)
{
	struct iscsi_session *oldest = NULL;
	char peer[ISCSI_ADDRESS_SIZE];
	size_t count = 0;

	iscsi_for_each_session(session) {
		if (!session->nexus && !session->doomed && !count++)
			oldest = session;
	}
	if (count < MAX_STRANGERS)
		return;
	gyre_log_limited(GYRE_LOG_WARNING,
			 "iSCSI connection from %s ended: it is the oldest of %d without a target",
			 iscsi_address_format(&oldest->peer, peer), MAX_STRANGERS);
	iscsi_session_doom(oldest);
}

void iscsi_session_arrive(struct gyre_work *chore)
{
	static uint32_t next_id;
	struct iscsi_session *session = gyre_container_of(chore, struct iscsi_session, chore);
	struct iscsi_conn *conn = iscsi_conn_of(session);

	make_room();
	session->id = next_id++ & INT32_MAX;
	iscsi_params_init(&session->params);
	conn->timeout = iscsi_options()->nop_timeout;
	conn->ping_interval = iscsi_options()->nop_in_interval;
	gyre_list_append(&iscsi_sessions, &session->link);
	iscsi_conn_signal(conn, ISCSI_SIGNAL_START);
}

void iscsi_session_depart(struct gyre_work *chore)
{
	struct iscsi_session *session = gyre_container_of(chore, struct iscsi_session, chore);
	struct iscsi_conn *conn = iscsi_conn_of(session);

	log_debug(iscsi_log, "connection %u of \"%s\" has ended", session->id, session->initiator);
	gyre_list_remove(&session->link);
	if (session->nexus) {
		scsi_nexus_destroy(session->nexus);
		for (int i = 0; i < ISCSI_COUNTS; i++)
			session->target->counts[i] += conn->counts[i];
		iscsi_for_each_session(other) {
			if (other->target != session->target)
				continue;
			if (conn->cold_reset && other->nexus)
				iscsi_session_doom(other);
			else if (other->parked)
				iscsi_login_resume(other);
		}
	}
	iscsi_conn_put(conn);
}

int iscsi_sessions_end(iscsi_session_filter *matches, const void *arg, struct gyre_error *err)
{
	uint64_t deadline = gyre_clock() + GYRE_DRAIN_TIMEOUT;
	unsigned int left;

	chore_wait(0); /* for arrivals that are under way */
	do {
		left = 0;
		iscsi_for_each_session(session) {
			if (matches(session, arg)) {
				iscsi_session_doom(session);
				left++;
			}
		}
	} while (left && chore_wait(deadline));
	if (left)
		return gyre_fail(err, -ETIMEDOUT,
				 "%u connections are closed, but a device still has their I/O",
				 left);
	return 0;
}
