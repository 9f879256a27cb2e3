/*
 * The NVMe host driver. It is passive: it has no thread, and works only inside these calls.
 *
 * A "controller call" may come from any thread but a reactor. It takes the controller's own lock,
 * and one that takes err may block, up to the controller's timeout for each exchange. A "queue
 * call" takes no lock and never blocks; one thread at a time uses a queue pair and its group.
 *
 * Over PCIe, the device reaches DMA memory (gyre/env.h) itself. Any other buffer works too, but is
 * copied, a little at a time.
 */
#ifndef GYRE_NVME_H
#define GYRE_NVME_H

#include <gyre/nvme_spec.h>
#include <gyre/util.h>

GYRE_BEGIN_DECLS

struct gyre_nvme_ctrlr;
struct gyre_nvme_qpair;
struct gyre_nvme_group;

/* Where a controller is. Fields that were not given are 0 or empty. */
struct gyre_nvme_trid {
	uint16_t trtype;		    /* an enum gyre_nvme_trtype */
	uint8_t adrfam;			    /* an enum gyre_nvme_adrfam */
	uint32_t nsid;			    /* for the application: the driver does not use it */
	char traddr[257];		    /* for PCIe, such as 0000:01:00.0 */
	char trsvcid[33];		    /* empty: 4420 */
	char subnqn[GYRE_NVME_NQN_MAX + 1]; /* empty: the discovery subsystem */
	char hostnqn[GYRE_NVME_NQN_MAX + 1];
	char hostaddr[257], hostsvcid[33]; /* the address to connect from */
	bool referral; /* from a discovery log: it is another discovery service */
	uint8_t reserved[63];
};
#define GYRE_NVME_TRID_TEXT_SIZE 1152

/*
 * Parses "trtype:TCP adrfam:IPv4 traddr:192.0.2.1 trsvcid:4420 subnqn:NQN ns:1 hostnqn:NQN", in
 * any order, with ':' or '='. Only trtype is required. Any thread.
 */
int gyre_nvme_trid_parse(const char *text, struct gyre_nvme_trid *trid, struct gyre_error *err);

/* Sets one field, by its key above. Any thread. */
int gyre_nvme_trid_set(struct gyre_nvme_trid *trid, const char *key, const char *value,
		       struct gyre_error *err);

/* Returns text, which gyre_nvme_trid_parse accepts. Any thread. */
const char *gyre_nvme_trid_format(const struct gyre_nvme_trid *trid,
				  char text[GYRE_NVME_TRID_TEXT_SIZE]);

/* "TCP", "IPv4" and so on; NULL for a value with no name. Any thread. */
const char *gyre_nvme_trtype_name(unsigned int trtype);
const char *gyre_nvme_adrfam_name(unsigned int adrfam);

/* Requests */

/* A namespace as gyre_nvme_ns_identify found it. The caller owns it; the driver keeps no copy. */
struct gyre_nvme_ns {
	size_t size; /* sizeof(struct gyre_nvme_ns) */
	uint32_t nsid;
	uint32_t block_size; /* in a buffer, so with any interleaved metadata */
	/* The most that one command covers, by enum gyre_nvme_op; 0 if the controller lacks it. */
	uint32_t max_blocks[12];
	uint64_t blocks;
	uint32_t stripe_blocks; /* no transfer crosses a multiple of this power of two; or 0 */
	uint32_t metadata_size;
	bool separate_metadata; /* in a buffer of its own, rather than after each block's data */
	uint8_t pi_type;	/* of protection information: 1 to 3, or 0 for none */
	bool pi_first;		/* it is the metadata's first 8 bytes, rather than its last */
	uint32_t physical_block_size;
	uint32_t optimal_boundary; /* in blocks, or 0 */
	bool read_only, shared;
	bool deallocated_reads_zeroes;
	/* Each is all zeroes if the namespace has none. */
	struct gyre_uuid uuid;
	uint8_t nguid[16], eui64[8];

	uint64_t short_cut_blocks, stripe_bits; /* private */
	uint64_t reserved[6];
};

enum gyre_nvme_op {
	GYRE_NVME_OP_READ,
	GYRE_NVME_OP_WRITE,
	GYRE_NVME_OP_COMPARE,
	GYRE_NVME_OP_WRITE_ZEROES,
	GYRE_NVME_OP_DEALLOCATE,
	GYRE_NVME_OP_COPY,		/* to lba, from the extension's source_lba */
	GYRE_NVME_OP_COMPARE_AND_WRITE, /* fused, and never split; the extension has the new data */
	GYRE_NVME_OP_FLUSH,		/* ignores lba and count */
	GYRE_NVME_OP_RAW,		/* any command: the driver fills in its id and pointers */
};

enum gyre_nvme_request_flag {
	GYRE_NVME_REQUEST_FUA = 1,
	GYRE_NVME_REQUEST_MAY_DEALLOCATE = 2, /* for write zeroes */
};

/* The bits of a command's PRINFO. */
enum gyre_nvme_protection {
	GYRE_NVME_PRCHK_REFERENCE = 1,
	GYRE_NVME_PRCHK_APPLICATION = 2,
	GYRE_NVME_PRCHK_GUARD = 4,
	/* The controller generates it. Metadata that holds nothing else is then in no buffer. */
	GYRE_NVME_PRACT = 8,
};

/* A request's rarer arguments, and the place for new ones. Clear what you do not use. */
struct gyre_nvme_extension {
	/* Separate metadata, of all the blocks. Without one that is due, the request is refused. */
	void *metadata;
	uint32_t metadata_length; /* for GYRE_NVME_OP_RAW only, in bytes */

	uint8_t protection; /* enum gyre_nvme_protection; ignored where pi_type is 0 */
	uint16_t application_tag, application_mask;
	uint32_t reference_tag; /* of the first block, for types 2 and 3; type 1 uses the LBA */

	/* For a copy. */
	uint32_t source_reference_tag;
	uint64_t source_lba;

	/* What a compare-and-write stores, if the blocks equal the request's own data. */
	const struct iovec *write_iov;
	void *write_metadata;

	uint64_t reserved[2];
};

/* The caller owns it, and keeps it and all that it points to unchanged until done is called. */
struct gyre_nvme_request {
	void (*done)(struct gyre_nvme_request *request);
	union {
		const struct gyre_nvme_ns *ns;
		const struct gyre_nvme_command *command; /* for GYRE_NVME_OP_RAW */
	};
	const struct iovec *iov; /* as many elements as the data needs */
	uint64_t lba;
	uint64_t count; /* blocks; for GYRE_NVME_OP_RAW, bytes. Data is under 4 GiB */
	const struct gyre_nvme_extension *extension; /* or NULL */
	uint8_t op, flags;

	uint16_t status; /* for done: an enum gyre_status */
	uint32_t pieces; /* private */
	uint64_t result; /* for done: the completion's first two dwords */

	uint64_t issued;		/* private */
	struct gyre_nvme_request *next; /* private */
};

/*
 * What to sleep on before the next poll. A PCIe queue pair has no descriptor: its deadline is now
 * while commands are outstanding, and never while none is.
 */
struct gyre_nvme_wait {
	int fd;		   /* wake when it is readable; -1 if there is none */
	bool output;	   /* and when it is writable */
	uint64_t deadline; /* and at this gyre_clock() time: 0 is now, GYRE_NEVER is never */
	uint64_t reserved[2];
};

/* Controllers */

enum gyre_nvme_data_pointer {
	GYRE_NVME_POINTER_AUTO, /* SGLs where the controller has them and they are shorter */
	GYRE_NVME_POINTER_PRP,
	GYRE_NVME_POINTER_SGL, /* for I/O commands, since admin commands always use PRPs */
};

struct gyre_nvme_rdma_options {
	uint32_t srq_size; /* I/O queues on a device share a receive queue of this size; 0: none */
	uint32_t tos;	   /* the IP type of service, up to 255 */
	uint8_t retry_count; /* how often the adapter sends a packet again, up to 7; 7 */
	uint8_t ack_timeout; /* it waits 4.096 us times 2 to this power, up to 31; the route's */
};

/* For fabrics. Each key is text in its interchange format, or NULL or empty; attach copies it. */
struct gyre_nvme_security_options {
	const char *psk;	      /* "NVMeTLSkey-1:...": TLS 1.3, for TCP only */
	const char *dhchap_key;	      /* "DHHC-1:...": proves this host to a target that asks */
	const char *dhchap_ctrlr_key; /* likewise, and the target must prove that it has this one */
	uint8_t dhchap_digests, dhchap_dhgroups; /* what to offer, from the next two; 0 is all */
};

/* Turn names, such as "sha384" and "ffdhe2048" or "null", into those sets. Any thread. */
int gyre_nvme_dhchap_digests_parse(const char *const *names, size_t count, uint8_t *digests,
				   struct gyre_error *err);
int gyre_nvme_dhchap_dhgroups_parse(const char *const *names, size_t count, uint8_t *dhgroups,
				    struct gyre_error *err);

/* 0 chooses each default. */
struct gyre_nvme_ctrlr_options {
	size_t size;		  /* sizeof(struct gyre_nvme_ctrlr_options) */
	uint64_t timeout;	  /* in ns, for an admin command; 10 s */
	uint64_t connect_timeout; /* for each step of opening a queue; the same */
	uint32_t keep_alive_ms;	  /* 10,000 */
	uint32_t io_queues;	  /* how many to ask for; 1,024 */
	uint32_t events;	  /* the GYRE_NVME_OAES_ notices to ask for; none */
	bool no_keep_alive;
	bool header_digest, data_digest;
	/* It and the trid's hostnqn derive from each other; with neither, one a process. */
	struct gyre_uuid hostid;

	/* For PCIe. Attaching fails with -ENOTSUP if the controller lacks what these ask for. */
	uint8_t data_pointer; /* an enum gyre_nvme_data_pointer */
	bool sq_in_cmb;	      /* I/O submission queues lie in the controller's memory */
	bool no_shadow_doorbells;
	bool no_iommu; /* accept VFIO's no-IOMMU mode, where a device can write to any memory */
	bool weighted_round_robin;
	uint16_t high_weight, medium_weight, low_weight; /* commands a round, up to 256; 16, 4, 1 */

	struct gyre_nvme_rdma_options rdma;
	struct gyre_nvme_security_options security; /* a failed proof gives -EKEYREJECTED */

	/* Or NULL. Once another thread sets it, a silent target gets 2 s for each exchange. */
	const bool *hurry;
};

struct gyre_nvme_ctrlr_info {
	size_t size;		    /* sizeof(struct gyre_nvme_ctrlr_info) */
	struct gyre_nvme_trid trid; /* with the defaults filled in */
	uint64_t cap;
	uint32_t version;
	uint32_t io_queues;    /* how many were granted */
	uint32_t max_depth;    /* of an I/O queue */
	uint32_t max_transfer; /* bytes in one command */
	uint16_t cntlid;
	char model[41], serial[21], firmware[9]; /* printable, without padding */
	struct gyre_nvme_ctrlr_data data;
	int node; /* its NUMA node, which is the place for its buffers, or -1 */
	bool shadow_doorbells;
	/* PCIe: resets that followed a fatal status or its own reset, which can empty its cache. */
	uint32_t crashes;
};

/* An NVMe controller on the PCI bus. */
struct gyre_nvme_pci_device {
	char address[20];
	char driver[32]; /* the kernel driver that is bound to it, or empty */
	bool available;	 /* that is vfio-pci */
	uint16_t vendor_id, device_id;
	int node; /* or -1 */
	uint8_t reserved[32];
};

/* Lists them by address, and opens none. The caller frees *found. Any thread but a reactor. */
int gyre_nvme_probe(struct gyre_nvme_pci_device **found, size_t *count, struct gyre_error *err);

/*
 * Lists the NVM subsystems that the discovery service at trid offers over trid's transport. The
 * caller frees *found. options may be NULL. For PCIe, it lists the available controllers, or only
 * the one at traddr. Blocks; any thread but a reactor.
 */
int gyre_nvme_discover(const struct gyre_nvme_trid *trid,
		       const struct gyre_nvme_ctrlr_options *options, struct gyre_nvme_trid **found,
		       size_t *count, struct gyre_error *err);

/*
 * Likewise, but asks a discovery controller that is attached, and lists its referrals too. This is
 * the read that GYRE_NVME_EVENT_DISCOVERY_CHANGED calls for. Controller call.
 */
int gyre_nvme_ctrlr_discover(struct gyre_nvme_ctrlr *ctrlr, struct gyre_nvme_trid **found,
			     size_t *count, struct gyre_error *err);

/* Connects, enables and identifies. options may be NULL. Blocks; any thread but a reactor. */
int gyre_nvme_ctrlr_attach(const struct gyre_nvme_trid *trid,
			   const struct gyre_nvme_ctrlr_options *options,
			   struct gyre_nvme_ctrlr **ctrlr, struct gyre_error *err);

/*
 * Shuts the controller down and frees it. A silent target gets 2 s. A local drive, which is first
 * restarted if it had failed, gets 10 to 60 s to save its cache. Destroy its queue pairs first.
 * Accepts NULL. The last controller call, and not from an admin request's done.
 */
void gyre_nvme_ctrlr_detach(struct gyre_nvme_ctrlr *ctrlr);

/*
 * Shuts it down likewise, and connects afresh; after a failure it may be called again. -EBUSY while
 * it has queue pairs, or from an admin request's done. Identify its namespaces again afterwards.
 * Controller call.
 */
int gyre_nvme_ctrlr_reset(struct gyre_nvme_ctrlr *ctrlr, struct gyre_error *err);

/*
 * Replaces the DH-HMAC-CHAP keys, for queues that open later, and authenticates the admin queue
 * again with them, unless the controller is lost. After a failure the old keys stay, but the target
 * may drop the controller. Controller call.
 */
int gyre_nvme_ctrlr_set_keys(struct gyre_nvme_ctrlr *ctrlr, const char *dhchap_key,
			     const char *dhchap_ctrlr_key, struct gyre_error *err);

/* Controller call. */
void gyre_nvme_ctrlr_get_info(struct gyre_nvme_ctrlr *ctrlr, struct gyre_nvme_ctrlr_info *info);

/*
 * Sends keep-alives and completes admin requests, without blocking. Call it as wait says, or
 * simply twice a second. It fails once the controller is lost, until a reset. wait may be NULL,
 * and holds until the next controller call. -ENODEV means that the device was pulled out, or that
 * the kernel wants it back and waits: no reset helps, so destroy its queue pairs and detach it.
 * Controller call.
 */
int gyre_nvme_ctrlr_poll(struct gyre_nvme_ctrlr *ctrlr, struct gyre_nvme_wait *wait,
			 struct gyre_error *err);

/*
 * After a poll: the asynchronous event that has arrived, or -EAGAIN. The next of its type comes
 * once its log page is read, which this does for GYRE_NVME_EVENT_NS_CHANGED. Controller call.
 */
int gyre_nvme_ctrlr_take_event(struct gyre_nvme_ctrlr *ctrlr, uint32_t *event,
			       struct gyre_error *err);

/* Queues a GYRE_NVME_OP_RAW admin request. A later controller call runs done. Controller call. */
void gyre_nvme_ctrlr_submit(struct gyre_nvme_ctrlr *ctrlr, struct gyre_nvme_request *request);

/*
 * Runs an admin command, such as Get or Set Features, and waits. -EREMOTEIO if the controller
 * refuses it. completion, which may be NULL, receives its result and status. Controller call.
 */
int gyre_nvme_ctrlr_execute(struct gyre_nvme_ctrlr *ctrlr, const struct gyre_nvme_command *command,
			    void *data, uint32_t length, struct gyre_nvme_completion *completion,
			    struct gyre_error *err);

/* data has GYRE_NVME_IDENTIFY_SIZE bytes. Controller call. */
int gyre_nvme_ctrlr_identify(struct gyre_nvme_ctrlr *ctrlr, enum gyre_nvme_cns cns, uint32_t nsid,
			     void *data, struct gyre_error *err);

/* Reads a log page from its start; length is a multiple of 4. Controller call. */
int gyre_nvme_ctrlr_get_log(struct gyre_nvme_ctrlr *ctrlr, enum gyre_nvme_log log, uint32_t nsid,
			    void *data, uint32_t length, struct gyre_error *err);

/* The active NSIDs, ascending. The caller frees *nsids. Controller call. */
int gyre_nvme_ctrlr_list_ns(struct gyre_nvme_ctrlr *ctrlr, uint32_t **nsids, size_t *count,
			    struct gyre_error *err);

/*
 * Reads the ANA log, and gives each of nsids, which ascend, its enum gyre_nvme_ana_state. One that
 * the log leaves out, as it does all on a controller without ANA, keeps its entry. Controller call.
 */
int gyre_nvme_ctrlr_get_ana(struct gyre_nvme_ctrlr *ctrlr, const uint32_t *nsids, size_t count,
			    uint8_t *states, struct gyre_error *err);

/*
 * Whether the target says that this host's earlier controller of that id, at this address, no
 * longer exists; then none of its commands can still take effect. Blocks. Controller call.
 */
bool gyre_nvme_ctrlr_is_forgotten(struct gyre_nvme_ctrlr *ctrlr, uint16_t cntlid);

/*
 * Fills ns, whose size the caller has set. -ENODEV if the namespace is not active, and -ENOTSUP if
 * the driver cannot use its format. Controller call.
 */
int gyre_nvme_ns_identify(struct gyre_nvme_ctrlr *ctrlr, uint32_t nsid, struct gyre_nvme_ns *ns,
			  struct gyre_error *err);

/* I/O queue pairs */

/* It counts under weighted round robin only. */
enum gyre_nvme_priority {
	GYRE_NVME_PRIORITY_MEDIUM,
	GYRE_NVME_PRIORITY_LOW,
	GYRE_NVME_PRIORITY_HIGH,
	GYRE_NVME_PRIORITY_URGENT,
};

struct gyre_nvme_qpair_options {
	size_t size;	  /* sizeof(struct gyre_nvme_qpair_options) */
	uint32_t depth;	  /* commands at once, cut to max_depth; 0 gives 128 */
	uint64_t timeout; /* in ns: a command that takes longer fails the queue pair; 0 is none */
	/*
	 * Over PCIe a late command is first aborted, which ends it with
	 * GYRE_STATUS_ABORT_REQUESTED, and gets one more timeout. This skips that step.
	 */
	bool no_abort;
	uint8_t priority; /* an enum gyre_nvme_priority */
};

/* options may be NULL. Controller call. */
int gyre_nvme_qpair_create(struct gyre_nvme_ctrlr *ctrlr,
			   const struct gyre_nvme_qpair_options *options,
			   struct gyre_nvme_qpair **qpair, struct gyre_error *err);

/*
 * Disconnects, runs done for every request that is left, and frees it. From one of its own
 * callbacks, the last two wait until the callback returns. Accepts NULL. A controller call, by the
 * thread that now has the queue pair.
 */
void gyre_nvme_qpair_destroy(struct gyre_nvme_qpair *qpair);

/*
 * Only queues, and cannot fail: a request waits while the queue is full, and is split where one
 * command cannot cover it. done runs exactly once, in a later poll. Queue call.
 */
void gyre_nvme_submit(struct gyre_nvme_qpair *qpair, struct gyre_nvme_request *request);

/* Sends what was submitted. Every poll ends with this. Queue call. */
void gyre_nvme_qpair_flush(struct gyre_nvme_qpair *qpair);

/*
 * Runs done for finished requests, and returns how many. A callback may make any call.
 * now is a recent gyre_clock(), for timeouts. Queue call.
 */
unsigned int gyre_nvme_qpair_poll(struct gyre_nvme_qpair *qpair, uint64_t now);

/* The descriptor is the same for the queue pair's life, or -1 once it has failed. Queue call. */
void gyre_nvme_qpair_get_wait(struct gyre_nvme_qpair *qpair, struct gyre_nvme_wait *wait);

/*
 * 0, or why the queue pair has failed. That is for good: its requests, present and future,
 * complete with GYRE_STATUS_HOST_PATH_ERROR, whether or not they took effect. Queue call.
 */
int gyre_nvme_qpair_error(const struct gyre_nvme_qpair *qpair, struct gyre_error *err);

/*
 * Makes it fail now. The next poll completes its requests. A PCIe queue pair that fails with
 * commands outstanding can stop their DMA only by stopping the controller, whose other queue pairs
 * then fail too, until a reset; gyre_nvme_qpair_destroy alone spares them. Queue call.
 */
void gyre_nvme_qpair_disconnect(struct gyre_nvme_qpair *qpair);

/* Poll groups: many queue pairs, of any controllers, polled as one. */

/* Queue call. */
int gyre_nvme_group_create(struct gyre_nvme_group **group, struct gyre_error *err);

/* Its queue pairs live on. Accepts NULL, and a call from a callback. Queue call. */
void gyre_nvme_group_destroy(struct gyre_nvme_group *group);

/* Moves the queue pair from any other group. It leaves when either is destroyed. Queue call. */
void gyre_nvme_group_add(struct gyre_nvme_group *group, struct gyre_nvme_qpair *qpair);

/* Polls and flushes the members that have work, and counts the completions. Queue call. */
unsigned int gyre_nvme_group_poll(struct gyre_nvme_group *group, uint64_t now);

/* Queue call. */
void gyre_nvme_group_get_wait(struct gyre_nvme_group *group, struct gyre_nvme_wait *wait);

GYRE_END_DECLS

#endif
