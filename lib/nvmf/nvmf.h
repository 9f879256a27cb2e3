/*
 * The target's core: its structures, and who owns them. The other headers each name their files:
 *
 *	transport.h	what a transport and the core owe each other; tcp.h and rdma.h are the two
 *	share.h		a request's memory
 *	admin.h		admin and fabrics commands, and events
 *	io.h		I/O commands; reservation.h has those for reservations
 *	access.h	which namespaces a controller may use: visibility and ANA
 *	security.h	TLS, authentication and keys
 *	subsystem.h	the control side: the target, subsystems, ports and controllers
 *
 * - Subsystems, namespaces, hosts, listeners and the lists of controllers belong to the control
 *   side, and change under its lock. A reactor sees only what never changes, and a controller's
 *   views of the namespaces.
 * - A queue pair belongs to its reactor. The control side may only signal it, and only while it is
 *   a member of a controller.
 * - An executing request keeps its queue pair alive, wherever it travels. So work that needs the
 *   control side rides on a request, as a chore. A chore never waits.
 * - Every queue pair ends the same way: disconnect, close, drain, leave its controller (a chore),
 *   release. A controller is freed when its last member leaves, and a subsystem only once it has
 *   no controller. So a queue pair can always reach both, and takes no reference.
 * - A namespace is unpublished, every core passes its loop top, and then its bdev drains. A reactor
 *   keeps no pointer to one: each step of a command looks it up again.
 */
#ifndef NVMF_NVMF_H
#define NVMF_NVMF_H

#include "nvmf/transport.h"
#include "serve/chore.h"

#include <gyre/log.h>
#include <gyre/rpc.h>

#define NVMF_VERSION	   GYRE_NVME_VERSION(2, 0, 0)
#define NVMF_PAGE_SIZE	   4096U
#define NVMF_MAX_AERS	   4
#define NVMF_MAX_NOTICES   32
#define NVMF_FEATURE_SLOTS (GYRE_NVME_FEATURE_ASYNC_EVENTS + 1)

/* A command that is wrong as it stands. */
#define NVMF_REFUSE(status) (GYRE_STATUS_##status | GYRE_STATUS_DNR)
/* From a handler, in place of a status: it will complete the request itself. */
#define NVMF_PENDING 0xffff

/* SPDK can hold several targets, and every method can name one. */
#define NVMF_TGT_NAME(cli)   GYRE_UNSUPPORTED(tgt_name, cli, "nvmf_tgt")
#define NVMF_NQN_PARAM(args) GYRE_PARAM(args, nqn, "nqn", "The subsystem's NQN", .required = true)

enum nvmf_discovery_filter {
	NVMF_FILTER_TRANSPORT = 1 << 0,
	NVMF_FILTER_ADDRESS = 1 << 1,
	NVMF_FILTER_SVCID = 1 << 2,
};

struct nvmf_settings {
	uint32_t max_subsystems;
	unsigned int discovery_filter;
	_Atomic uint16_t crdt[3];
	uint8_t dhchap_digests, dhchap_dhgroups; /* as in struct dhchap */
};

extern struct nvmf_settings nvmf_settings;

struct nvmf_core {
	/* The reactor's. */
	_Alignas(GYRE_CACHE_LINE) struct gyre_list qpairs;
	struct gyre_list pending;
	unsigned int pending_count;
	struct gyre_list *free_requests[GYRE_NVME_TRTYPE_TCP + 1]; /* by transport */
	uint64_t admin_connects, io_connects;
	uint64_t completed; /* by I/O queues that are gone */
};

extern struct nvmf_core nvmf_cores[MAX_CPUS];

struct nvmf_subsystem_options {
	const char *nqn, *serial_number, *model_number;
	bool allow_any_host, ana_reporting, any_name;
	uint32_t max_namespaces;
	uint16_t min_cntlid, max_cntlid;
	uint32_t dmrsl;
	uint8_t wzsl;
	int64_t max_discard_size_kib, max_write_zeroes_size_kib; /* older forms of those two */
};

struct nvmf_subsystem {
	struct gyre_object *object;
	struct nvmf_subsystem_options *options; /* only allow_any_host changes */
	bool discovery;
	struct gyre_list hosts, listeners, ctrlrs;
	void *hosts_by_nqn, *ctrlrs_by_id; /* tsearch trees, of pointers to those fields */
	struct gyre_list draining;	   /* unpublished namespaces whose bdev is not closed yet */
	uint16_t last_cntlid;
	uint32_t nsids_taken;		      /* no NSID up to this one is free */
	struct nvmf_io_counts counts;	      /* of queue pairs that are gone */
	struct nvmf_ns *_Atomic namespaces[]; /* by NSID - 1 */
};

/* An identifier that no two namespaces may share. */
struct nvmf_ns_id {
	uint8_t type; /* enum gyre_nvme_nidt */
	uint8_t size; /* 0 if the namespace has none of this type */
	struct gyre_uuid value;
	const struct nvmf_ns *ns;
};

struct nvmf_ns {
	struct gyre_bdev_handle *handle;
	unsigned int block_shift;
	uint32_t nsid;
	uint64_t epoch; /* no command that arrived before this is meant for it */
	const struct gyre_bdev_info *info;
	struct nvmf_subsystem *subsystem;
	union {
		struct {
			struct nvmf_ns_id eui64, nguid, uuid;
		};
		struct nvmf_ns_id ids[3];
	};
	bool no_auto_visible, hide_metadata;
	char *ptpl_file;

	/* The control side's. */
	struct gyre_list link; /* while it drains */
	struct gyre_strings viewers;
	uint32_t anagrpid;
	struct reservation *reservation; /* NULL until it is first needed */
	unsigned int turns_wanted;
	bool turn_taken;
};

struct nvmf_listener {
	struct gyre_list link;
	struct nvmf_port *port;
	struct nvmf_ana *ana; /* NULL without ana_reporting */
};

/* A controller's Reservation Notification log, oldest first. */
struct nvmf_notices {
	uint64_t serial;
	atomic_uint count;
	struct nvmf_notice {
		uint64_t serial;
		uint32_t nsid;
		uint8_t type;
	} entries[NVMF_MAX_NOTICES];
};

struct nvmf_ctrlr {
	/* These never change. */
	struct nvmf_subsystem *subsystem;
	const struct nvmf_transport *transport;
	uint16_t cntlid;
	struct gyre_uuid hostid;
	char hostnqn[GYRE_NVME_NQN_MAX + 1];
	struct nvmf_view *views; /* both by NSID - 1; see access.h */
	struct nvmf_ns *_Atomic *direct;

	/* The control side's. */
	struct gyre_list link, qpairs;
	struct nvmf_qpair *admin;      /* NULL once it has left, and the rest are on their way */
	struct nvmf_request *stopping; /* a write of CC that waits for the I/O queues to go */
	struct nvmf_io_counts counts;  /* of queue pairs that are gone */
	uint64_t ana_changes;
	struct nvmf_notices notices; /* the admin queue reads its count */

	/* The admin queue's. */
	uint32_t cc, csts;
	bool cc_busy;
	uint32_t kato; /* in milliseconds; 0 for none */
	uint32_t features[NVMF_FEATURE_SLOTS];
	uint32_t under_temperature;
	struct nvmf_request *aers[NVMF_MAX_AERS];
	unsigned int aer_count;
	uint8_t masked_events; /* a bit for each, from its notice until its log is read */
	uint64_t generation;   /* of the discovery log, when the host last read it */

	/* Shared. */
	atomic_bool takes_io_queues, retry_delays, ana_unread;
	atomic_uint io_qpairs;
	_Atomic uint64_t changed[]; /* a bit for each NSID - 1 */
};

/* NULL unless the namespace is active. On a reactor, it is good until the top of the loop. */
static inline struct nvmf_ns *nvmf_ns_find(const struct nvmf_subsystem *subsystem, uint32_t nsid)
{
	if (nsid - 1 >= subsystem->options->max_namespaces)
		return NULL;
	return atomic_load_explicit(&subsystem->namespaces[nsid - 1], memory_order_acquire);
}

static inline size_t nvmf_changed_words(const struct nvmf_subsystem *subsystem)
{
	return (subsystem->options->max_namespaces + 63) / 64;
}

static inline void nvmf_count(_Atomic uint64_t *counter, uint64_t amount)
{
	atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
			      memory_order_relaxed);
}

static inline void nvmf_count_moved(struct nvmf_qpair *qpair, bool written, size_t bytes)
{
	nvmf_count(&qpair->counts.moved[written].commands, 1);
	nvmf_count(&qpair->counts.moved[written].bytes, bytes);
}

/* chore.c */

/* Carry an executing request elsewhere, and call then with it. */
void nvmf_request_to_control(struct nvmf_request *request, void (*then)(struct nvmf_request *));
void nvmf_request_to_core(struct nvmf_request *request, unsigned int core,
			  void (*then)(struct nvmf_request *));
/* Carries it home, and completes it. Any thread. */
void nvmf_request_return(struct nvmf_request *request, uint16_t status);

/* qpair.c */

enum nvmf_signal {
	NVMF_SIGNAL_DROP = 1 << 0,
	NVMF_SIGNAL_EVENT = 1 << 1,
	NVMF_SIGNAL_RELEASE = 1 << 2,
	NVMF_SIGNAL_ARRIVE = 1 << 3, /* from its former core */
};

/* The control side's one way to reach a member of a controller. */
void nvmf_qpair_signal(struct nvmf_qpair *qpair, enum nvmf_signal signal);
/* Ties it to all that is its core's own, when it is new and after a move. */
void nvmf_qpair_join_core(struct nvmf_qpair *qpair);
/* For whoever lets go of the last hold. */
void nvmf_qpair_retire(struct nvmf_qpair *qpair);
/* Drops the connections of a port that has stopped, or with NULL all. Control call. */
void nvmf_qpairs_disconnect(const struct nvmf_port *port);
/* Likewise, and waits until they are gone. */
int nvmf_qpairs_drop(const struct nvmf_port *port, uint64_t deadline, struct gyre_error *err);

/* move.c: on the queue pair's reactor */

bool nvmf_qpair_can_move(const struct nvmf_qpair *qpair);
/* Starts to move it. If its commands do not finish soon, it stays. */
void nvmf_qpair_move(struct nvmf_qpair *qpair, unsigned int core);
void nvmf_qpair_arrive(struct nvmf_qpair *qpair);

/* io.c, dataless.c and fused.c */

void nvmf_request_complete(struct nvmf_request *request, uint16_t status);
/* Flushes every namespace, and calls then with the first failure in request->status. */
void nvmf_flush_all(struct nvmf_request *request, void (*then)(struct nvmf_request *));
void nvmf_io_effects(uint32_t effects[256]);
/* Completes the fused commands that wait for partners, which a closed transport has dropped. */
void nvmf_fused_cancel(struct nvmf_qpair *qpair);

#endif
