/*
 * vhost-user. A controller is a socket with a disk, or SCSI targets, behind it. A session is one
 * front end's connection, with its guest's memory and queues. Each queue belongs to one core.
 */
#ifndef VHOST_VHOST_H
#define VHOST_VHOST_H

#include "env/cpu.h"
#include "scsi/scsi.h"
#include "vhost/memory.h"

#include <gyre/rpc.h>
#include <sys/un.h>

#define VHOST_MAX_SESSIONS   16 /* of a controller */
#define VHOST_MAX_QUEUES     128
#define VHOST_MAX_QUEUE_SIZE 1024
#define VHOST_MIN_CHAIN	     128 /* descriptors that a request may have, even in a smaller queue */
#define VHOST_SCSI_TARGETS   8
#define VHOST_CONFIG_SIZE    256
#define VHOST_PATH_SIZE	     sizeof(((struct sockaddr_un *)0)->sun_path)
#define VHOST_BLK_TRANSPORT  "vhost_user_blk"

#define VHOST_FEATURE(bit) (1ull << (bit))

struct vhost_controller;
struct vhost_queue;
struct vhost_request;
struct vhost_session;

/* What differs between virtio-blk and virtio-scsi. */
struct vhost_kind {
	struct gyre_object_class cls;
	size_t request_size;
	bool one_core; /* a session's queues reach into each other */

	/* On a queue's core: takes and starts requests, and says whether it found any. */
	bool (*serve)(struct vhost_queue *queue);

	/* The rest have the control lock. These are optional. */
	void (*fill_config)(const struct vhost_controller *controller, void *config);
	int (*session_open)(struct vhost_session *session, struct gyre_error *err);
	void (*session_close)(struct vhost_session *session); /* even if opening failed */

	void (*describe)(const struct vhost_controller *controller,
			 struct gyre_json_writer *writer);
	/* Lets go of the bdevs, once no session is left. After a failure it is called again. */
	int (*close)(struct vhost_controller *controller, struct gyre_error *err);
};

struct vhost_counts {
	_Atomic uint64_t requests, interrupts;
};

struct vhost_controller {
	struct gyre_object *object;
	const struct vhost_kind *kind;
	const char *name;
	char path[VHOST_PATH_SIZE];
	char *cpumask;			/* as it was given, or NULL */
	atomic_bool excluded[MAX_CPUS]; /* by core: not in the cpumask */
	uint64_t features;		/* those of its kind of device */
	bool listed, started, listening;
	bool in_callback; /* DPDK's thread is waiting on its behalf */
	struct gyre_list link;
	struct vhost_session *sessions[VHOST_MAX_SESSIONS];
	struct vhost_counts retired; /* of queues that have stopped */
	_Atomic uint64_t failures;
	_Atomic uint32_t delay_base_us, iops_threshold;

	union {
		struct {
			struct gyre_bdev_handle *_Atomic handle; /* NULL once the bdev goes */
			struct gyre_bdev_handle *closing;
			bool readonly;
		} blk;
		struct vhost_target {
			struct vhost_controller *controller;
			struct scsi_device *device;
		} targets[VHOST_SCSI_TARGETS];
	};
};

/* A queue as the front end has described it. */
struct vhost_ring {
	uint32_t size;
	uint64_t descriptors, available, used; /* the front end's addresses */
	uint16_t base;			       /* where its indices stood when it stopped */
	bool started, disabled;
	struct vhost_queue *queue; /* while it is served */
};

struct vhost_session {
	struct vhost_controller *controller;
	unsigned int slot;
	int vid; /* DPDK's number for it, or -1 once the connection has gone */
	bool hears_of_changes, change_announced;
	_Atomic uint64_t features;
	atomic_bool settled; /* the front end has started every queue that it is going to */
	atomic_bool failed;  /* until the guest resets the device */
	struct guest_memory memory;
	unsigned int running, core; /* with one_core, where those queues are */
	struct gyre_list queues; /* with one_core, that core's list of those that take requests */
	struct vhost_ring rings[VHOST_MAX_QUEUES];

	struct {
		struct scsi_nexus *nexuses[VHOST_SCSI_TARGETS];
		_Atomic uint32_t events; /* that the guest has yet to be given */
		/* These are the core's. */
		struct gyre_list commands;
		struct gyre_work_queue managers;
		unsigned int doomed;
	} scsi;
};

/* Part of a request's buffers. */
struct vhost_span {
	struct iovec *iov;
	uint32_t count, bytes;
};

/* The first member of a kind's own request. */
struct vhost_request {
	struct vhost_queue *queue;
	struct vhost_span readable, writable;
	struct gyre_work work;
	uint16_t head, slot; /* its first descriptor, and where the used ring records it */
	bool taken;
};

/* What ring.c knows of a running queue. */
struct virtqueue {
	const volatile struct vring_desc *descriptors;
	const volatile struct vring_avail *available;
	volatile struct vring_used *used;
	uint16_t size, next_available, next_used, known_available;
	uint32_t max_chain;
	uint16_t *heads; /* by slot: our copy of the used ring's record */
	char *requests;	 /* by head */
	size_t request_size;
	struct iovec *iovs;
	struct gyre_work_queue recovered;
};

struct vhost_queue {
	struct vhost_session *session;
	struct virtqueue ring;
	_Atomic uint32_t in_flight;
	struct vhost_counts counts;
	unsigned int index, core;
	struct gyre_list link;
	int kick, call;
	struct gyre_poller *poller; /* NULL once it is stopping */
	struct gyre_timer *timer;   /* for an interrupt that is held back */
	struct gyre_timer *retry;   /* has it served again; NULL once it is stopping */
	struct gyre_work flush;
	bool spinning, flush_queued;
	uint64_t began, last_work, window_start, window_requests, delay;
};

/* controller.c. All with the control lock. */
struct vhost_controller_args {
	const char *ctrlr, *cpumask;
};
/* It is busy on return. The caller finishes with vhost_controller_commit. */
int vhost_controller_create(const struct vhost_kind *kind, const struct vhost_controller_args *args,
			    struct vhost_controller **result, struct gyre_error *err);
/* Unlocks it, or discards it if rc is a failure. Returns rc. */
int vhost_controller_commit(struct vhost_controller *controller, int rc);
/* kind may be NULL, for either. name may be the socket's path. */
struct vhost_controller *vhost_controller_find(const struct vhost_kind *kind, const char *name,
					       struct gyre_error *err);
int vhost_controller_lock(const struct vhost_kind *kind, const char *name,
			  struct vhost_controller **result, struct gyre_error *err);
int vhost_controller_start(struct vhost_controller *controller, struct gyre_error *err);
int vhost_controller_delete(const char *name, struct gyre_error *err);
int vhost_controller_destroy(void *owner, struct gyre_error *err);
void vhost_controller_quiesce(void *owner);
void vhost_controller_release(void *owner);
extern struct gyre_list vhost_controllers;

#define VHOST_CLASS(section_name, save_function)                                          \
	{                                                                                 \
		.size = sizeof(struct gyre_object_class), .noun = "vhost controller",     \
		.destroy = vhost_controller_destroy, .quiesce = vhost_controller_quiesce, \
		.release = vhost_controller_release, .section = (section_name),           \
		.save = (save_function)                                                   \
	}

/* report.c */
void vhost_controller_describe(const struct vhost_controller *controller,
			       struct gyre_json_writer *writer);
void vhost_coalescing_save(const struct vhost_controller *controller,
			   struct gyre_json_writer *writer);

/* message.c. These have the control lock, and return -errno or an rte_vhost_msg_result. */
struct vhost_message;
typedef int vhost_message_handler(struct vhost_session *session, struct vhost_message *message,
				  struct gyre_error *err);
vhost_message_handler vhost_message_before, vhost_message_after;

/* socket.c. With the control lock; the first two wait. */
int vhost_socket_open(struct vhost_controller *controller, struct gyre_error *err);
void vhost_socket_close(struct vhost_controller *controller);
void vhost_announce_config(struct vhost_controller *controller);
void vhost_log_refusal(const struct vhost_session *session, const struct gyre_error *err);

/* session.c. With the control lock, and by one thread at a time for a session. */
int vhost_session_create(struct vhost_controller *controller, struct vhost_session **result,
			 struct gyre_error *err);
/* These wait for I/O, and may time out. */
int vhost_session_destroy(struct vhost_session *session, struct gyre_error *err);
int vhost_session_stop(struct vhost_session *session, struct gyre_error *err);
/* Stops all of its queues from taking requests. Any thread that keeps it alive. */
void vhost_session_fail(struct vhost_session *session, const char *format, ...) GYRE_PRINTF(2, 3);

static inline bool vhost_session_has(const struct vhost_session *session, unsigned int feature)
{
	return atomic_load_explicit(&session->features, memory_order_relaxed) &
	       VHOST_FEATURE(feature);
}

/* queue.c. Control calls, which copy the descriptors. A call of -1 is a guest that polls. */
int vhost_queue_start(struct vhost_session *session, unsigned int index, int kick, int call,
		      struct gyre_error *err);
int vhost_queue_set_call(struct vhost_queue *queue, int call, struct gyre_error *err);
/* Takes no more requests. */
void vhost_queue_halt(struct vhost_queue *queue);
/* Halts it, waits for its requests, and frees it. */
int vhost_queue_stop(struct vhost_queue *queue, struct gyre_error *err);
/* Has it served as if the guest had kicked it. Never waits. */
void vhost_queue_wake(const struct vhost_queue *queue);

/* On the queue's core. Each request that is taken must be completed, now or later. */
struct vhost_request *vhost_queue_take(struct vhost_queue *queue);
bool vhost_queue_serve(struct vhost_queue *queue, void (*start)(struct vhost_request *request));
void vhost_request_complete(struct vhost_request *request, uint32_t written);
/* For one that has no room for its header or its answer: fails the device. */
void vhost_request_reject(struct vhost_request *request);

/* ring.c. A guest's mistake fails the session. */
int virtqueue_init(struct vhost_queue *queue, const struct vhost_ring *layout,
		   struct gyre_error *err);
void virtqueue_free(struct virtqueue *ring);
void virtqueue_recover(struct vhost_queue *queue);
struct vhost_request *virtqueue_pop(struct vhost_queue *queue);
void virtqueue_push(struct virtqueue *ring, struct vhost_request *request, uint32_t written);
void virtqueue_want_kicks(struct virtqueue *ring, bool wanted);
bool virtqueue_wants_interrupt(const struct virtqueue *ring);

/* chain.c. A span must have the bytes that it is asked for. */
#define VHOST_SPARE_IOVS (VHOST_MAX_REGIONS + 1)
/* Fills the request's spans from its descriptors, or says what is wrong with them. */
const char *vhost_chain_read(struct vhost_request *request, struct iovec *iov);
/* Copies its first bytes out, and drops them. */
void vhost_span_consume(struct vhost_span *span, void *to, uint32_t size);
void vhost_span_truncate(struct vhost_span *span, uint32_t size);
/* Moves its first bytes to a span of their own. Only once for a request, and only writable. */
struct vhost_span vhost_span_split(struct vhost_span *span, uint32_t size);
void vhost_span_write(const struct vhost_span *span, const void *from, uint32_t size);

/* blk.c and scsi.c: the two kinds of controller. Control calls. */
struct vhost_blk_args {
	struct vhost_controller_args common;
	const char *dev_name, *transport;
	bool readonly;
};

struct vhost_scsi_args {
	struct vhost_controller_args common;
	bool delay;
};

struct vhost_target_args {
	const char *ctrlr;
	int32_t scsi_target_num;
	const char *bdev_name;
};

struct vhost_coalescing_args {
	const char *ctrlr;
	uint32_t delay_base_us, iops_threshold;
};

int vhost_blk_create(const struct vhost_blk_args *args, struct gyre_error *err);
int vhost_scsi_create(const struct vhost_scsi_args *args, struct gyre_error *err);
int vhost_scsi_start(const char *name, struct gyre_error *err);
/* Returns the target's number. */
int vhost_scsi_add_target(const struct vhost_target_args *args, struct gyre_error *err);
int vhost_scsi_remove_target(const struct vhost_target_args *args, struct gyre_error *err);

/* vhost_rpc.c: empty, or ending in a slash. */
extern char vhost_socket_dir[VHOST_PATH_SIZE];

#endif
