/*
 * What lies between the target's core and a transport. The transport owns the wire, the memory
 * of queue pairs and requests, and the data buffers; the core owns what commands mean.
 */
#ifndef NVMF_TRANSPORT_H
#define NVMF_TRANSPORT_H

#include "env/cpu.h"
#include "nvme/spec.h"
#include "serve/placement.h"
#include "serve/share.h"
#include "util/log.h"

#include <gyre/bdev.h>
#include <gyre/list.h>
#include <gyre/log.h>
#include <gyre/reactor.h>
#include <stdatomic.h>

struct gyre_json_writer;
struct nvmf_auth;
struct nvmf_ctrlr;
struct nvmf_ns;
struct nvmf_qpair;
struct nvmf_request;

extern struct log_flag nvmf_log;

struct nvmf_rdma_options {
	uint32_t max_srq_depth;
	bool no_srq, no_wr_batching;
};

/* Fixed once the transport is made. */
struct nvmf_transport_options {
	uint32_t max_queue_depth, max_aq_depth;
	uint32_t max_io_qpairs_per_ctrlr;
	uint32_t in_capsule_data_size, max_io_size;
	uint32_t kas, min_kato;
	uint32_t sock_priority;
	uint32_t ack_timeout; /* in milliseconds; 0 for the transport's default */
	bool c2h_success, dif_insert_or_strip;
	struct nvmf_rdma_options rdma;
};

/* How long a host may stall in mid-transfer, in nanoseconds. */
static inline uint64_t nvmf_stall_limit(const struct nvmf_transport_options *options)
{
	return (options->ack_timeout ? options->ack_timeout : 30000) * GYRE_NS_PER_MS;
}

struct nvmf_transport {
	const struct nvmf_transport_ops *ops;
	struct nvmf_transport_options options;
};

/*
 * An address being listened on; subsystems share it. The core allocates it, and frees it only
 * when it has stopped and its last queue pair is gone.
 */
struct nvmf_port {
	struct nvmf_transport *transport;
	union sock_address address;
	struct sock_nics nics;
	bool tls;	/* every connection starts with a TLS handshake */
	void *listener; /* the transport's */

	/* The core's own. */
	struct gyre_list link;
	unsigned int users;	/* subsystems that listen here */
	atomic_uint references; /* one for all of those, and one for each queue pair */
	uint16_t id;
	bool started; /* until then its first subsystem may not have it yet */
	atomic_bool stopped;
};

struct nvmf_transport_ops {
	const char *name; /* "TCP" */
	uint8_t trtype;	  /* as in the discovery log */
	uint32_t sgls;	  /* for Identify Controller */
	uint8_t msdbd;
	uint8_t tsas[3];	 /* the start of that field in the discovery log */
	uint32_t min_in_capsule; /* bytes that a capsule needs for descriptors */
	size_t request_size;	 /* of the transport's request, which starts with the core's */

	/* Optional control calls. destroy follows the release of the last queue pair. */
	int (*create)(struct gyre_error *err);
	void (*destroy)(void);
	/* Adds members to a core's entry for the transport in nvmf_get_stats. */
	void (*write_stats)(unsigned int core, struct gyre_json_writer *writer);

	/* Control calls. listen fills in a port number of 0. */
	int (*listen)(struct nvmf_port *port, struct gyre_error *err);
	/* When it returns, every queue pair that the port accepted has been attached. */
	void (*stop)(struct nvmf_port *port);

	/* The rest run on the queue pair's reactor. */

	/* Starts a request that its share allows, or returns false for want of a buffer. */
	bool (*admit)(struct nvmf_request *request);
	/* Brings the host's data into the request's new buffer, and then executes it. */
	void (*fetch)(struct nvmf_request *request);
	/* Sends the response, and the data of a successful read, and takes the request back. */
	void (*complete)(struct nvmf_request *request);
	/*
	 * Ends the connection, having tried once to send what is queued, and drops the requests
	 * that are not executing. It executes no more. Those that are executing still come to
	 * complete. Called once, from the loop: never from inside the transport's own calls.
	 */
	void (*close)(struct nvmf_qpair *qpair);
	/* Follows close, from the loop, once every executed request has been completed. */
	void (*release)(struct nvmf_qpair *qpair);

	/* Optional. Lets go of this reactor, or says that it cannot yet; arrive follows on another.
	 */
	bool (*leave)(struct nvmf_qpair *qpair);
	void (*arrive)(struct nvmf_qpair *qpair);
};

extern const struct nvmf_transport_ops nvmf_tcp_ops, nvmf_rdma_ops;

/* What the SMART log reports. Each has one writer, so counting needs no atomic addition. */
struct nvmf_io_counts {
	struct {
		_Atomic uint64_t commands, bytes;
	} moved[2]; /* read, then written */
	_Atomic uint64_t media_errors;
};

/* A queue's fused commands; see fused.c. */
struct nvmf_fusion {
	uint8_t open;		    /* GYRE_NVME_FUSE_FIRST if the last to arrive was a first */
	struct nvmf_request *first; /* that one, unless it has failed */
	struct gyre_list parked;    /* those that are ready, and wait for their partners */
};

struct nvmf_qpair {
	/* The transport zeroes the structure and sets these, before it attaches. */
	const struct nvmf_transport_ops *ops;
	struct nvmf_port *port;
	union sock_address local, peer;

	/* The core sets these, on the reactor, as Connect or authentication completes. */
	struct nvmf_ctrlr *ctrlr;
	uint16_t qid;
	uint32_t depth; /* SQSIZE + 1; until Connect, a small allowance */
	bool flow_control;

	/* The core's own. First what the I/O path uses. */
	uint32_t sq_head;
	uint32_t holds;	     /* one for each executing request, and one until close */
	uint32_t nsid_limit; /* 0 unless it is a connected I/O queue */
	struct nvmf_ns *_Atomic *namespaces;
	uint64_t completed;
	struct nvmf_io_counts counts;
	struct share share;
	struct nvmf_fusion fusion;

	atomic_uint core;
	struct gyre_list core_link;
	struct gyre_timer *timer; /* for Connect, and then for Keep Alive or a move */
	uint64_t connect_deadline;
	bool connecting;
	struct nvmf_request *parked; /* a Connect that waits for its queue id to come free */
	atomic_bool closing;
	struct gyre_work teardown;
	struct gyre_work nudge; /* to its share; queued while fn is set */
	atomic_uint signals;
	struct gyre_work mail; /* queued while there are signals */

	/* See security.h. */
	struct gyre_list pending_link;
	uint64_t tls_host;     /* the serial of the host entry whose key it has shown, or 0 */
	uint32_t connect_kato; /* as Connect asked */
	bool unproven;	       /* it has connected, and has yet to authenticate */
	struct nvmf_auth *auth;
	struct {
		const char *_Atomic state; /* NULL if it never authenticates */
		_Atomic uint8_t hash, group;
	} proof;

	/* For the scheduler. */
	uint64_t work_seen, work_lately;
	unsigned int destination;
	uint64_t move_deadline;

	/* Its place in a controller, as the control side sees it. */
	struct {
		struct nvmf_ctrlr *ctrlr;
		struct gyre_list link;
		uint16_t qid;
	} member;
};

struct nvmf_request {
	struct gyre_bdev_request io;
	struct gyre_nvme_command command;
	/* The core fills all of it before it completes the request, the status in wire form. */
	struct gyre_nvme_completion completion;
	struct nvmf_qpair *qpair;
	/*
	 * The transport sets iov_len to the length that the command's SGL gives, at most
	 * max_io_size, and iov_base to a page-aligned buffer. For a command that returns data, the
	 * buffer's contents are stale, and all iov_len bytes are sent on success.
	 */
	struct iovec data;

	/* The core's own. A read or a write uses only the first. */
	uint64_t epoch; /* nvmf_ns_epoch when it arrived */
	struct gyre_work work;
	void (*then)(struct nvmf_request *request);
	struct gyre_list line; /* while it waits for its fused partner, or for its turn */
	union {
		struct nvmf_request *partner;
		struct nvmf_ns *turn;
	};
	uint32_t step;
	uint16_t status;

	uint8_t memory;	       /* an enum share_memory */
	struct gyre_list link; /* while it waits or is cached; at other times the transport's */
};

/* The cores that poll_groups_mask leaves out. Attach a queue pair where it was picked, or unpick.
 */
extern atomic_bool nvmf_excluded[MAX_CPUS];

/*
 * The rest is for the queue pair's reactor. A transport attaches each new queue pair, and from
 * then on it ends only through close and release. The core drops one that does not connect in time.
 */
void nvmf_qpair_attach(struct nvmf_qpair *qpair);

/* Has close called soon. Either side may call it, from anywhere, any number of times. */
void nvmf_qpair_disconnect(struct nvmf_qpair *qpair);

/* Puts release off, for as long as the kernel or a device may still read a buffer. */
static inline void nvmf_qpair_hold(struct nvmf_qpair *qpair)
{
	qpair->holds++;
}

void nvmf_qpair_let_go(struct nvmf_qpair *qpair);

/* Moves on when a namespace is added, and when a host's commands are preempted. */
extern _Atomic uint64_t nvmf_ns_epoch;

void nvmf_fused_arrive(struct nvmf_request *request);

/*
 * Call this on receiving a command. While it waits for a buffer or for its data, its NSID may pass
 * to another disk, which it must not reach.
 */
static inline void nvmf_request_arrive(struct nvmf_request *request)
{
	request->epoch = atomic_load_explicit(&nvmf_ns_epoch, memory_order_relaxed);
	if (gyre_unlikely((request->command.flags | request->qpair->fusion.open) &
			  GYRE_NVME_FUSE_MASK))
		nvmf_fused_arrive(request);
}

/* Hands over a command whose data is ready. complete follows once, perhaps before this returns. */
void nvmf_request_execute(struct nvmf_request *request);

/* Likewise, for a command that the transport found fault with: completes it with that status. */
void nvmf_request_fail(struct nvmf_request *request, uint16_t status);

/*
 * Short cuts that need no buffer. Each either executes the command or returns false, having done
 * nothing. For the first, data.iov_base is received data that is gone once the call returns.
 */
bool nvmf_request_write_in_place(struct nvmf_request *request);

/*
 * On success data.iov_base will point at the device's own memory, good until the end of the
 * pass in which complete is called. With immutable, only memory that never changes will do.
 */
bool nvmf_request_read_in_place(struct nvmf_request *request, bool immutable);

#endif
