/* The list of connections: their arrival, the cap on those that have no target, and their end. */
#include "iscsi/conn.h"
#include "serve/chore.h"

#include <string.h>

/* Connections that are logging in or discovering, which anyone who reaches a portal can open. */
#define MAX_STRANGERS 256
#define BUCKETS	      1024

LOG_FLAG(iscsi_log, "iscsi")

struct gyre_list iscsi_sessions = GYRE_LIST_INIT(iscsi_sessions);
uint64_t iscsi_refused_logins;
uint32_t iscsi_attached_sessions;

static struct gyre_list strangers = GYRE_LIST_INIT(strangers);
static bool tsih_is_taken[UINT16_MAX + 1];

void iscsi_session_doom(struct iscsi_session *session)
{
	if (!session->doomed)
		iscsi_conn_signal(iscsi_conn_of(session), ISCSI_SIGNAL_CLOSE);
	session->doomed = true;
}

static struct gyre_list *bucket_of(const struct iscsi_session *session)
{
	static struct gyre_list buckets[BUCKETS];
	uint32_t hash = gyre_crc32c(0, session->isid, sizeof(session->isid));
	struct gyre_list *bucket;

	hash = gyre_crc32c(hash, session->initiator, strlen(session->initiator));
	hash = gyre_crc32c(hash, session->target->name, strlen(session->target->name));
	bucket = &buckets[hash % BUCKETS];
	if (!bucket->next)
		gyre_list_init(bucket);
	return bucket;
}

void iscsi_session_attach(struct iscsi_session *session)
{
	gyre_list_remove(&session->kin_link);
	gyre_list_append(bucket_of(session), &session->kin_link);
	iscsi_attached_sessions++;
}

bool iscsi_session_end_twins(const struct iscsi_session *session)
{
	struct gyre_list *bucket = bucket_of(session);
	bool found = false;

	gyre_list_for_each(struct iscsi_session, other, bucket, kin_link) {
		if (other->target == session->target && other->group == session->group &&
		    !strcmp(other->initiator, session->initiator) &&
		    !memcmp(other->isid, session->isid, sizeof(other->isid))) {
			iscsi_session_doom(other);
			found = true;
		}
	}
	return found;
}

/* There are fewer sessions than numbers, so this ends. */
void iscsi_session_give_tsih(struct iscsi_session *session)
{
	static uint16_t last;

	while (!++last || tsih_is_taken[last])
		;
	tsih_is_taken[last] = true;
	session->tsih = last;
}

/* The oldest goes, so that those who hold connections open cannot keep a newcomer out. */
static void make_room(void)
{
	struct iscsi_session *oldest = NULL;
	char peer[ISCSI_ADDRESS_SIZE];
	size_t count = 0;

	gyre_list_for_each(struct iscsi_session, session, &strangers, kin_link) {
		if (!session->doomed && !count++)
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
	gyre_list_append(&strangers, &session->kin_link);
	iscsi_conn_signal(conn, ISCSI_SIGNAL_START);
}

static void end_sessions_of(const struct iscsi_target *target)
{
	iscsi_for_each_session(session) {
		if (session->target == target && session->nexus)
			iscsi_session_doom(session);
	}
}

static void resume_logins_to(const struct iscsi_target *target)
{
	gyre_list_for_each_safe(struct iscsi_session, session, &strangers, kin_link) {
		if (session->target == target && session->parked)
			iscsi_login_resume(session);
	}
}

void iscsi_session_depart(struct gyre_work *chore)
{
	struct iscsi_session *session = gyre_container_of(chore, struct iscsi_session, chore);
	struct iscsi_conn *conn = iscsi_conn_of(session);

	log_debug(iscsi_log, "connection %u of \"%s\" has ended", session->id, session->initiator);
	gyre_list_remove(&session->link);
	gyre_list_remove(&session->kin_link);
	tsih_is_taken[session->tsih] = false;
	if (session->nexus) {
		iscsi_attached_sessions--;
		scsi_nexus_destroy(session->nexus);
		for (int i = 0; i < ISCSI_COUNTS; i++)
			session->target->counts[i] += conn->counts[i];
		if (conn->cold_reset)
			end_sessions_of(session->target);
		resume_logins_to(session->target);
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
