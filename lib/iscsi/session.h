/*
 * A connection as the control side sees it; a session has exactly one. Its login and text requests
 * are answered here, by chores, which never wait. All of this needs the control lock.
 */
#ifndef ISCSI_SESSION_H
#define ISCSI_SESSION_H

#include "iscsi/iscsi.h"
#include "iscsi/text.h"

#define CHAP_DIGEST_MAX 32

/* What was negotiated, as far as it matters afterwards. */
struct iscsi_params {
	uint32_t header_digest, data_digest, initial_r2t, immediate_data; /* 0 or 1 */
	uint32_t send_segment, receive_segment, max_burst, first_burst;
	uint32_t depth;
};

enum iscsi_outcome {
	ISCSI_GO_ON,
	ISCSI_ENTER, /* the full feature phase starts after this reply */
	ISCSI_END,   /* the connection ends after this reply */
};

/* One request and its reply. The reactor has it, except from its chore to ISCSI_SIGNAL_REPLY. */
struct iscsi_exchange {
	struct gyre_work chore;
	struct iscsi_header request, reply; /* a Reject needs only its opcode and reason */
	struct text in, out;		    /* either may span several PDUs */
	size_t offset, length;		    /* the part of out that this reply has */
	enum iscsi_outcome outcome;
};

enum chap_state {
	CHAP_UNUSED,
	CHAP_AWAITS_ALGORITHM,
	CHAP_AWAITS_RESPONSE,
	CHAP_ONE_WAY,
	CHAP_MUTUAL,
};

struct chap {
	enum chap_state state;
	unsigned int algorithm;
	uint8_t id, challenge[CHAP_DIGEST_MAX];
};

struct iscsi_session {
	/* These never change. The group outlives the session. */
	union sock_address local, peer;
	struct iscsi_portal_group *group;

	struct gyre_list link;
	struct gyre_list kin_link; /* among the strangers; with a nexus, in its name's bucket */
	struct gyre_work chore;	   /* its arrival, and later its departure */
	uint32_t id;
	bool begun;  /* a login request has come */
	bool doomed; /* it has been told to end */
	bool parked; /* its last login response waits for the end of the session that it replaces */
	enum iscsi_stage stage;

	char initiator[ISCSI_NAME_MAX + 1]; /* empty until the first request is whole */
	uint8_t isid[6];
	uint16_t tsih, cid;
	struct iscsi_target *target; /* NULL for discovery. It outlives the session. */
	struct scsi_nexus *nexus;

	struct chap chap;
	uint32_t settled; /* a bit for each key that has been negotiated */
	struct iscsi_params params;
	struct iscsi_exchange exchange;
};

/* session.c */

extern struct gyre_list iscsi_sessions; /* oldest first */
extern uint64_t iscsi_refused_logins;

#define iscsi_for_each_session(session) \
	gyre_list_for_each(struct iscsi_session, session, &iscsi_sessions, link)

/* The two uses of a session's chore. */
void iscsi_session_arrive(struct gyre_work *chore);
void iscsi_session_depart(struct gyre_work *chore);

void iscsi_session_doom(struct iscsi_session *session);
/* Counts a session that has got its nexus. */
void iscsi_session_attach(struct iscsi_session *session);
extern uint32_t iscsi_attached_sessions;
/* Ends the sessions that this one replaces, and says whether any is still there. */
bool iscsi_session_end_twins(const struct iscsi_session *session);
void iscsi_session_give_tsih(struct iscsi_session *session);

typedef bool iscsi_session_filter(const struct iscsi_session *session, const void *arg);
/* Ends the sessions that match, and waits for their I/O. */
int iscsi_sessions_end(iscsi_session_filter *matches, const void *arg, struct gyre_error *err);

/* login.c */

void iscsi_login_answer(struct gyre_work *chore);
/* Tries again to finish the login of a session that is parked. */
void iscsi_login_resume(struct iscsi_session *session);

/* negotiate.c */

void iscsi_params_init(struct iscsi_params *params);
/* Answers the keys. Returns NULL, or what was wrong with them. */
const char *iscsi_negotiate(struct iscsi_session *session, const struct text_pairs *pairs,
			    struct text *out);

/* chap.c */

/* Takes and answers the security keys. Returns NULL, or why the initiator is turned away. */
const char *chap_step(struct chap *chap, const struct iscsi_auth *auth, struct text_pairs *pairs,
		      struct text *out);
bool chap_is_midway(const struct chap *chap);
bool chap_satisfies(const struct chap *chap, const struct iscsi_auth *auth);

/* discovery.c */

void iscsi_text_answer(struct gyre_work *chore);

#endif
