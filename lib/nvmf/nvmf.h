/*
 * The target's core: its structures, and who owns them.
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
	struct gyre_list draining; /* unpublished namespaces whose bdev is not closed yet */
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

/* Takes a command and returns its status, or NVMF_PENDING. */
typedef uint16_t nvmf_handler(struct nvmf_request *request);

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

/* admin.c: every command but those of a connected I/O queue */

uint16_t nvmf_admin_execute(struct nvmf_request *request);
void nvmf_admin_effects(uint32_t effects[256]);
/* Rounds the timeout up to what the transport offers, and starts it. */
void nvmf_keep_alive_set(struct nvmf_qpair *admin, uint32_t kato);

/* connect.c */

uint16_t nvmf_connect(struct nvmf_request *request);
void nvmf_connect_resume(struct nvmf_qpair *qpair);

/* auth.c */

uint16_t nvmf_auth_execute(struct nvmf_request *request);
/* Adds to a connection's entry in a reply. With the control lock. */
void nvmf_auth_write(const struct nvmf_qpair *qpair, struct gyre_json_writer *writer);

/* property.c, identify.c, feature.c and log_page.c */

uint16_t nvmf_property_get(struct nvmf_request *request);
uint16_t nvmf_property_set(struct nvmf_request *request);
uint16_t nvmf_identify(struct nvmf_request *request);
/* Fills a field of ASCII text, which has spaces in place of a terminator. */
void nvmf_pad(char *field, size_t size, const char *text);
uint16_t nvmf_features_get(struct nvmf_request *request);
uint16_t nvmf_features_set(struct nvmf_request *request);
void nvmf_features_reset(struct nvmf_ctrlr *ctrlr);
bool nvmf_feature_supported(const struct nvmf_ctrlr *ctrlr, unsigned int fid);
uint16_t nvmf_log_page(struct nvmf_request *request);
/* Gives the host as much as it asked for of this piece, which lies at position in the log. */
void nvmf_log_put(struct nvmf_request *request, uint64_t position, const void *piece, size_t size);
bool nvmf_log_wants(const struct nvmf_request *request, uint64_t position, size_t size);

static inline bool nvmf_log_retains(const struct nvmf_request *request)
{
	return request->command.cdw10 & GYRE_NVME_LOG_RETAIN_EVENT;
}

/* event.c: on the admin queue's reactor, but for the last three, which need the control lock */

enum nvmf_event {
	NVMF_EVENT_NAMESPACES,
	NVMF_EVENT_ANA,
	NVMF_EVENT_DISCOVERY,
	NVMF_EVENT_RESERVATION,
};

uint16_t nvmf_event_request(struct nvmf_request *request);
/* Sends a notice if one is due. Call it after anything that could make it so. */
void nvmf_events_deliver(struct nvmf_ctrlr *ctrlr);
/* The request has read the event's log page. Unless it retains the event, another may follow. */
void nvmf_events_log_read(const struct nvmf_request *request, enum nvmf_event event);
bool nvmf_event_abort(struct nvmf_ctrlr *ctrlr, uint16_t cid);
void nvmf_events_cancel(struct nvmf_ctrlr *ctrlr);
uint32_t nvmf_events_supported(const struct nvmf_ctrlr *ctrlr);
/* Has the admin queue look whether a notice is due. */
void nvmf_events_wake(const struct nvmf_ctrlr *ctrlr);
void nvmf_event_ns_changed(struct nvmf_ctrlr *ctrlr, uint32_t nsid);
/* Tells the subsystem's hosts of a change to that namespace, or with 0 to the discovery log. */
void nvmf_events_raise(struct nvmf_subsystem *subsystem, uint32_t nsid);

/* discovery.c */

uint16_t nvmf_discovery_log(struct nvmf_request *request);
uint64_t nvmf_discovery_generation(void);

/* Everything from here on needs the control lock, unless it says otherwise. */

void nvmf_discovery_changed(void);

/* ctrlr.c */

/* Makes a controller with that admin queue, or returns the status for its Connect. */
uint16_t nvmf_ctrlr_create(struct nvmf_subsystem *subsystem, struct nvmf_qpair *admin,
			   const struct gyre_nvme_connect_data *data);
struct nvmf_ctrlr *nvmf_ctrlr_find(const struct nvmf_subsystem *subsystem, uint16_t cntlid);
struct nvmf_qpair *nvmf_ctrlr_find_qpair(const struct nvmf_ctrlr *ctrlr, uint16_t qid);
void nvmf_ctrlr_join(struct nvmf_ctrlr *ctrlr, struct nvmf_qpair *qpair, uint16_t qid);
void nvmf_ctrlr_leave(struct nvmf_qpair *qpair);
/* Drops the I/O queues. Once they are gone, calls then on the admin queue's reactor. */
void nvmf_ctrlr_stop_io(struct nvmf_request *request, void (*then)(struct nvmf_request *));
/* Drops the connections of that host through that port (NULL: any), and waits. */
int nvmf_ctrlrs_drop(struct nvmf_subsystem *subsystem, const char *hostnqn,
		     const struct nvmf_port *port, uint64_t timeout, struct gyre_error *err);
void nvmf_ctrlr_counts_sum(const struct nvmf_ctrlr *ctrlr, struct nvmf_io_counts *sum);
void nvmf_counts_sum(const struct nvmf_subsystem *subsystem, struct nvmf_io_counts *sum);

/* target.c */

/* The target and its discovery subsystem come into being with the first method that needs them. */
int nvmf_target_start(struct gyre_error *err);
struct nvmf_transport *nvmf_transport_find(const char *trtype, struct gyre_error *err);
/* Writes an object for each transport, with its trtype and its counts on that core. */
void nvmf_transports_write_stats(unsigned int core, struct gyre_json_writer *writer);

/* subsystem.c */

extern const struct gyre_object_class nvmf_subsystem_class;

int nvmf_nqn_check(const char *parameter, const char *nqn, struct gyre_error *err);
int nvmf_subsystem_create_discovery(struct gyre_error *err);
/* Good until the caller waits. A method may call the discovery subsystem just "discovery". */
int nvmf_subsystem_find(const char *nqn, struct nvmf_subsystem **subsystem, struct gyre_error *err);
/* Finds one that is not dying, and makes it busy. */
int nvmf_subsystem_lock(const char *nqn, struct nvmf_subsystem **subsystem, struct gyre_error *err);

/*
 * host.c, listener.c and ns.c. For each, write gives the members of an array in a reply, and save
 * the calls of a config. Changes need the subsystem busy.
 */

bool nvmf_host_allowed(const struct nvmf_subsystem *subsystem, const char *hostnqn);
/* False if the port would ask it for a TLS key, and it has none. */
bool nvmf_host_suits_port(const struct nvmf_subsystem *subsystem, const char *hostnqn,
			  const struct nvmf_port *port);
void nvmf_hosts_free(struct nvmf_subsystem *subsystem);
void nvmf_hosts_write(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer);
void nvmf_hosts_save(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer);

struct nvmf_listener *nvmf_listener_find(const struct nvmf_subsystem *subsystem,
					 const struct nvmf_port *port);
int nvmf_listeners_remove(struct nvmf_subsystem *subsystem, struct gyre_error *err);
void nvmf_listeners_save(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer);
void nvmf_address_write(struct gyre_json_writer *writer, const char *key,
			const struct nvmf_port *port, const union sock_address *address);

int nvmf_namespaces_remove(struct nvmf_subsystem *subsystem, struct gyre_error *err);
void nvmf_namespaces_write(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer);
void nvmf_namespaces_save(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer);

/* ns_id.c */

#define NVMF_NS_ID_TEXT_SIZE (2 * sizeof(struct gyre_uuid) + 1)

/* The texts are hexadecimal. What is NULL or zero gets its default. */
int nvmf_ns_ids_choose(struct nvmf_ns *ns, const struct gyre_uuid *uuid, const char *nguid,
		       const char *eui64, struct gyre_error *err);
/* Unregister follows, even after a failure. */
int nvmf_ns_ids_register(struct nvmf_ns *ns, struct gyre_error *err);
void nvmf_ns_ids_unregister(const struct nvmf_ns *ns);
bool nvmf_ns_uuid_is_used(const struct gyre_uuid *uuid);
/* NULL if the namespace has no such identifier. */
const char *nvmf_ns_id_format(const struct nvmf_ns_id *id, char text[NVMF_NS_ID_TEXT_SIZE]);

/* port.c */

struct nvmf_port *nvmf_port_find(const struct nvmf_transport *transport,
				 const union sock_address *address);
/* Shares the port at that address, or starts to listen there. */
int nvmf_port_open(struct nvmf_transport *transport, const union sock_address *address, bool tls,
		   struct nvmf_port **port, struct gyre_error *err);
/* The last user's close stops it and drops its connections. It is closed even if they linger. */
int nvmf_port_close(struct nvmf_port *port, uint64_t deadline, struct gyre_error *err);
void nvmf_ports_stop(void);
/* Any thread. */
void nvmf_port_put(struct nvmf_port *port);

#endif
