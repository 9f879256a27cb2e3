/*
 * A connection on its reactor. A command passes through these states, in order, and may skip any:
 * receiving the data that comes unasked, waiting for a buffer, receiving the rest, executing, and
 * being sent.
 */
#ifndef ISCSI_CONN_H
#define ISCSI_CONN_H

#include "iscsi/session.h"
#include "iscsi/wire.h"
#include "serve/share.h"
#include "serve/stall.h"

enum task_state {
	TASK_IDLE,
	TASK_RECEIVING,
	TASK_WAITING,
	TASK_EXECUTING,
	TASK_SENDING, /* with more Data-In to follow what is queued */
};

/* A command, or any other PDU that is to be sent. */
struct iscsi_task {
	struct iscsi_conn *conn;
	struct gyre_list open; /* in conn->commands, until its status is queued */
	struct iovec data;
	uint8_t memory; /* enum share_memory */
	uint8_t state;	/* enum task_state */
	bool queued;	/* the sender has its message */
	bool aborted;
	bool windowed;	   /* it holds a place in the command window */
	uint32_t itt, ttt; /* as on the wire */
	uint32_t moved, burst_end;
	uint32_t pdus_in, pdus_out; /* the next DataSN each way; R2Ts count as the latter */
	uint32_t fault;		    /* a SCSI_SENSE, if the transport has failed it */
	uint64_t began;
	struct sock_message message;
	struct iscsi_frame frame;
	union {
		struct scsi_task scsi;
		struct scsi_reset reset;
	};
	uint8_t small[sizeof(struct iscsi_header)]; /* sense data, or a rejected header */
	struct gyre_list link;			    /* in at most one line */
};

enum iscsi_signal {
	ISCSI_SIGNAL_START = 1 << 0,
	ISCSI_SIGNAL_REPLY = 1 << 1, /* the exchange has one */
	ISCSI_SIGNAL_LOGOUT = 1 << 2,
	ISCSI_SIGNAL_CLOSE = 1 << 3,
};

struct iscsi_pace {
	struct gyre_timer *timer;
	bool resting;
	uint32_t cmd_sn; /* ExpCmdSN at the time since, if that is not 0 */
	uint64_t since, ns_per_command, round_trip;
};

struct iscsi_conn {
	struct share share;
	struct iscsi_params params;
	uint32_t stat_sn, exp_cmd_sn, max_cmd_sn, next_ttt;
	struct scsi_nexus *nexus; /* NULL during login, and for discovery */
	struct iscsi_target *target;
	struct gyre_list commands;
	struct gyre_list transfers; /* the commands that await data */
	struct gyre_list answers;   /* to task management and logout, while aborting is not 0 */
	uint32_t aborting;	    /* commands that were aborted, and still execute */
	_Atomic uint64_t counts[ISCSI_COUNTS]; /* any thread may read them */

	/* What to do once the data of the PDU being received is in, and for which task. */
	int (*then)(struct iscsi_conn *conn);
	struct iscsi_task *receiving;

	struct gyre_poller *poller;
	struct gyre_work flush;
	bool flush_queued;
	bool blocked;	 /* the socket is full */
	bool logged_in;	 /* in the full feature phase */
	bool exchanging; /* the control side has the exchange */
	bool deaf;	 /* further PDUs are ignored */
	bool ending;	 /* it closes after the next flush */
	bool closed;
	bool cold_reset; /* it takes the target's other sessions with it */

	struct gyre_timer *watchdog; /* ticks while the initiator owes something */
	struct gyre_timer *timer;    /* for the end of login, the next ping, or a logout */
	bool watched, pinged, asked_to_leave;
	uint32_t timeout, ping_interval; /* seconds */
	uint64_t bytes_received, bytes_at_ping_check, bytes_transferred;
	struct stall pdu_stall, transfer_stall, send_stall;

	struct iscsi_pace pace;
	struct iscsi_wire wire;

	/* Shared with the control side. */
	unsigned int core;
	atomic_uint signals, references;
	struct gyre_work mail;
	struct iscsi_session session;
};

static inline struct iscsi_conn *iscsi_conn_of(const struct iscsi_session *session)
{
	return gyre_container_of(session, struct iscsi_conn, session);
}

/* conn.c */

/* An acceptor_fn, whose argument is the portal group. */
int iscsi_conn_accept(void *arg, int fd, const union sock_address *local,
		      const union sock_address *peer);
/* These two are for the control side, which has one reference until the session departs. */
void iscsi_conn_signal(struct iscsi_conn *conn, enum iscsi_signal signal);
void iscsi_conn_put(struct iscsi_conn *conn);
/* Closes it after one last try to send. why is logged, unless it is NULL. */
void iscsi_conn_end(struct iscsi_conn *conn, const char *why);

static inline void iscsi_conn_flush_soon(struct iscsi_conn *conn)
{
	if (!conn->flush_queued) {
		conn->flush_queued = true;
		gyre_defer_flush(&conn->flush);
	}
}

/* watch.c */

/* False if there is no memory. Stop it in any case. */
bool iscsi_watch_start(struct iscsi_conn *conn);
void iscsi_watch_stop(struct iscsi_conn *conn);
/* Call it when the initiator may have come to owe something. */
void iscsi_watch(struct iscsi_conn *conn);
void iscsi_watch_login_done(struct iscsi_conn *conn);
void iscsi_ask_to_leave(struct iscsi_conn *conn);

/* pace.c */

/* False if there is no memory. */
bool iscsi_pace_start(struct iscsi_conn *conn);
void iscsi_pace_login_done(struct iscsi_conn *conn);
/* After PDUs have come: starts a rest if that costs nothing. stat_sn is from before they did. */
bool iscsi_pace_rest(struct iscsi_conn *conn, uint32_t stat_sn);

/* task.c */

/* If there is no memory, it gives NULL and ends the connection. So does the next. */
struct iscsi_task *iscsi_task_create(struct iscsi_conn *conn);
/* For a PDU with this header, and heap memory for length bytes of data. */
struct iscsi_task *iscsi_pdu_create(struct iscsi_conn *conn, const struct iscsi_header *header,
				    size_t length);
void iscsi_task_free(struct iscsi_task *task);
void iscsi_task_adopt(struct iscsi_task *task, enum share_memory kind, void *memory);
void iscsi_task_release(struct iscsi_task *task);
/* Numbers the task's header, and queues it with this part of its data. */
void iscsi_task_send(struct iscsi_task *task, uint32_t offset, uint32_t length);
void iscsi_reject(struct iscsi_conn *conn, const struct iscsi_header *pdu,
		  enum iscsi_reject_reason reason);
/* Replaces the loans that are still unsent with copies. False if there is no memory. */
bool iscsi_loans_repay(struct iscsi_conn *conn);

/* dispatch.c */

/* Rejects the PDU being received, and ends the connection. Returns 0. */
int iscsi_reject_and_end(struct iscsi_conn *conn, enum iscsi_reject_reason reason, const char *why);
void iscsi_exchange_reply(struct iscsi_conn *conn);

/* command.c */

extern const struct share_ops iscsi_share_ops;
int iscsi_command_begin(struct iscsi_conn *conn, const void *data);
int iscsi_data_out_begin(struct iscsi_conn *conn);
/* The Data-Out being received had a wrong digest. */
void iscsi_data_out_damaged(struct iscsi_conn *conn);
/* It gets no response. One that is executing counts in conn->aborting until it is done. */
void iscsi_command_abort(struct iscsi_task *task);

/* reply.c */

/* Takes it off the open commands, and gives its place in the window back. */
void iscsi_command_settle(struct iscsi_task *task);
void iscsi_command_reply(struct iscsi_task *task);
void iscsi_send_data_in(struct iscsi_task *task);

/* manage.c */

void iscsi_manage_tasks(struct iscsi_conn *conn);
void iscsi_logout(struct iscsi_conn *conn);
/* Sends the answers that wait for nothing any more; on a closed connection, frees them. */
void iscsi_answers_send(struct iscsi_conn *conn);
/* Aborts the commands of one LUN, or with -1 of all. */
void iscsi_abort_all(struct iscsi_conn *conn, int lun);

#endif
