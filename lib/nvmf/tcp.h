/*
 * The target's TCP transport. A connection lives on one reactor. A request passes through at most
 * these places, in this order: waiting for a buffer, awaiting its data, executing, being sent.
 */
#ifndef NVMF_TCP_H
#define NVMF_TCP_H

#include "nvme/tcp_wire.h"
#include "nvmf/share.h"
#include "serve/stall.h"

struct tcp_request {
	struct nvmf_request base;
	struct sock_message message;
	uint32_t received; /* of the data that an R2T asked for */
	uint16_t ttag;
	bool damaged; /* a data digest was wrong */
	/* What follows a read's data, or else the whole reply. */
	struct {
		uint32_t unused, data_digest;
		struct tcp_response response;
		uint32_t header_digest;
	} tail;
	union tcp_pdu head;
};

struct tcp_conn {
	struct nvmf_qpair qpair;
	const struct nvmf_transport_options *options;
	struct tcp_wire wire;
	struct gyre_poller *poller;
	struct gyre_work work; /* first the hand-over to its core, then every flush */
	uint32_t unreported;   /* completions since the host last heard the queue's head */
	uint16_t next_ttag;
	bool established; /* ICReq has been answered */
	bool flush_queued;
	bool blocked; /* the socket is full */
	bool closed, released;
	bool borrowed; /* by a handshake task, along with the socket, work and the next field */
	int handshake; /* what sock_tls_handshake said last */

	struct tcp_request *receiving; /* whose payload is arriving */
	struct gyre_list transfers;    /* those with an R2T, oldest first */

	struct gyre_timer *watchdog;
	bool watched;
	uint64_t bytes_received, bytes_transferred;
	struct stall pdu_stall, transfer_stall, send_stall;
};

static inline struct tcp_conn *tcp_conn_of(struct nvmf_qpair *qpair)
{
	return gyre_container_of(qpair, struct tcp_conn, qpair);
}

static inline struct tcp_request *tcp_request_of(struct nvmf_request *base)
{
	return gyre_container_of(base, struct tcp_request, base);
}

/* tcp_listener.c */
int tcp_listen(struct nvmf_port *port, struct gyre_error *err);
void tcp_stop_listening(struct nvmf_port *port);

/* tcp_conn.c */

/* NULL if there is no memory. Sending its work to a core starts it there. */
struct tcp_conn *tcp_conn_create(struct nvmf_port *port, int fd);
/* Starts to take PDUs. */
void tcp_conn_serve(struct tcp_conn *conn);
void tcp_conn_flush_soon(struct tcp_conn *conn);
/* Gives back all but the executing requests. The core then closes and releases the queue pair. */
void tcp_conn_shut(struct tcp_conn *conn);
void tcp_conn_log_end(const struct tcp_conn *conn, enum gyre_log_level level, const char *why,
		      const char *detail);

/* tcp_tls.c: goes on with the handshake after this poll(2) event, and in the end serves or shuts */
void tcp_tls_await(struct tcp_conn *conn, short event);

/* tcp_command.c */
extern const struct tcp_wire_ops tcp_target_wire_ops;
void tcp_complete(struct nvmf_request *base);
bool tcp_admit(struct nvmf_request *base);
void tcp_fetch(struct nvmf_request *base);
/* Frees the requests that are neither executing nor being sent. */
void tcp_drop_unexecuted(struct tcp_conn *conn);

/* tcp_memory.c */
struct tcp_request *tcp_request_alloc(struct tcp_conn *conn);
void tcp_request_free(struct tcp_request *request);
/* Replaces the loans that are still unsent with copies. False if there is no memory. */
bool tcp_loans_repay(struct tcp_conn *conn);

#endif
