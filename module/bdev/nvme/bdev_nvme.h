/*
 * The nvme bdev. What a user names is a group: a subsystem's controllers, and a disk for each of
 * its namespaces. A controller has a queue for each core, and one or more addresses, of which it
 * uses one at a time. A path is a disk as one controller reaches it.
 *
 * Controllers and addresses come and go only while the group's object is busy. Whoever has taken a
 * controller, which comes second, owns its driver handle; when nobody has, core 0 watches it.
 */
#ifndef BDEV_NVME_H
#define BDEV_NVME_H

#include "args.h"

#include <gyre/bdev_module.h>
#include <gyre/list.h>
#include <stdatomic.h>

/* Evaluates a driver call that can block, without the control lock. */
#define UNLOCKED(call)                                       \
	__extension__({                                      \
		unsigned int token_ = gyre_blocking_begin(); \
		int rc_ = (call);                            \
		gyre_blocking_end(token_);                   \
		rc_;                                         \
	})

/* A group's controllers. Each has a slot, which indexes its paths, its queues and its fence. */
#define NVME_SLOTS 32

struct nvme_discovery;

/* Core 0's, once it is started. */
struct nvme_watch {
	void (*wake)(void *arg);
	void *arg;
	struct gyre_nvme_wait wait;
	struct gyre_poller *poller;
	struct gyre_timer *timer;
};

struct nvme_address {
	struct gyre_list link;
	struct nvme_controller *controller;
	struct nvme_attach_args *args;
	struct gyre_nvme_trid trid;
	struct nvme_keys keys;
	struct nvme_discovery *discovery; /* that attached it, or NULL */
};

enum nvme_controller_state {
	NVME_CONTROLLER_RESETTING,
	NVME_CONTROLLER_ENABLED,
	NVME_CONTROLLER_DELAYED, /* between two attempts to reconnect */
	NVME_CONTROLLER_FAILED,
	NVME_CONTROLLER_DISABLED,
};

/* What a controller knows of the writes that it has lost. Times are gyre_clock()'s. */
struct nvme_fence {
	uint64_t end, earlier_end;
	const struct nvme_address *address; /* where to ask about cntlid, or NULL */
	uint16_t cntlid;
	uint64_t began, next_question;
};

/* The control lock covers these structures, but for their atomics. */
struct nvme_controller {
	struct nvme_group *group;
	const char *name; /* the group's */
	unsigned int slot, references;
	int64_t rank;	       /* lower is preferred */
	struct gyre_list link; /* in nvme_controllers, until it is removed or unplugged */
	bool taken, attached, removed;
	bool met; /* it has been connected, and found to belong to the group */

	struct gyre_list addresses;
	struct nvme_address *address;	      /* the one in use, or the next to be tried */
	const struct nvme_address *connected; /* where handle leads, or NULL */
	struct gyre_nvme_ctrlr *handle;	      /* over a fabric, only while it is connected */
	struct nvme_queue **queues;	      /* by core */

	enum nvme_controller_state state;
	atomic_bool closing;	   /* it reconnects no more, and gets no new disk */
	_Atomic uint64_t patience; /* until when requests wait while it is down */
	uint64_t last_attempt, next_attempt, loss_deadline;
	struct nvme_fence fence;

	/* The namespaces of its last scan, ascending, and their ANA states. */
	uint32_t *nsids;
	uint8_t *ana_states;
	size_t ns_count;
	uint64_t ana_read;
	bool scan_wanted;

	struct gyre_work task;
	atomic_bool task_started, reset_wanted, ana_wanted;
	struct nvme_watch watch;

	struct gyre_nvme_ctrlr_info info;
};

struct nvme_group {
	struct gyre_object *object;
	const char *name;
	struct nvme_policy policy; /* of a new disk */
	struct nvme_controller *controllers[NVME_SLOTS];
	int64_t lowest_rank, highest_rank;
	struct nvme_lane **lanes; /* by core */
	atomic_bool closing;	  /* no request waits any more */
	bool counts;		  /* io_path_stat */
	bool write_through;	  /* every write has FUA */

	/* Until when a lost write can land. GYRE_NEVER from its loss until that is worked out. */
	_Atomic uint64_t fences[NVME_SLOTS];

	struct gyre_list disks;
	bool changing; /* a controller is matching the disks to its namespaces */
	atomic_uint cancelled_disks;
	struct gyre_work reaper;
	bool reaping;
};

/* One core writes them. */
struct nvme_path_counts {
	_Atomic uint64_t ops, bytes, latency, max_latency, min_latency;
};

/* It lasts as long as its disk, and serves each controller that has its slot. */
struct nvme_path {
	struct gyre_nvme_ns ns; /* changes only while the queues are held */
	struct nvme_disk *disk;
	atomic_bool present;	   /* the controller has this very namespace */
	_Atomic uint8_t ana_state; /* an enum gyre_nvme_ana_state */
	_Atomic uint64_t patience; /* until when requests wait while it is inaccessible */
	_Atomic int64_t rank;
	struct nvme_controller *controller;		       /* or NULL; not for reactors */
	struct nvme_path_counts counts[][GYRE_BDEV_UNMAP + 1]; /* by core, if the group counts */
};

struct nvme_disk {
	atomic_bool gone;	    /* no controller has its namespace */
	atomic_bool cancelled;	    /* its deletion has begun */
	atomic_bool cache_lost;	    /* its drive has crashed since it was made */
	_Atomic uint32_t abandoned; /* slots on which a write has failed that may yet land */
	_Atomic uint32_t written;   /* slots whose controllers may have cached its writes */
	_Atomic struct nvme_policy policy;
	atomic_uint preferences; /* how often a path has been preferred */
	struct nvme_path *_Atomic paths[NVME_SLOTS];
	struct gyre_nvme_ns ns; /* as it was first seen, which is its identity */

	struct nvme_group *group;
	struct gyre_bdev *bdev;
	bool superseded; /* another namespace wants its name */
	bool has_own_policy;
	struct gyre_list link;
	char serial[sizeof(((struct gyre_nvme_ctrlr_info *)0)->serial)];
};

/* These declare controller and path. The body may wait, if it keeps the group or the disk. */
#define nvme_for_each_controller(controller, group)                                         \
	for (struct nvme_controller * controller, **controller##_at = (group)->controllers; \
	     controller##_at < (group)->controllers + NVME_SLOTS; controller##_at++)        \
		if ((controller = *controller##_at))
#define nvme_for_each_path(path, disk)                                     \
	for (struct nvme_path * path, *_Atomic *path##_at = (disk)->paths; \
	     path##_at < (disk)->paths + NVME_SLOTS; path##_at++)          \
		if ((path = *path##_at) && path->present)

static inline bool nvme_is_pcie(const struct nvme_controller *controller)
{
	return controller->info.trid.trtype == GYRE_NVME_TRTYPE_PCIE;
}

static inline bool nvme_has_spare_addresses(const struct nvme_controller *controller)
{
	return controller->addresses.next != controller->addresses.prev;
}

static inline bool nvme_may_keep_trying(const struct nvme_attach_args *args,
					const struct gyre_nvme_trid *trid)
{
	return trid->trtype != GYRE_NVME_TRTYPE_PCIE && args->reconnect.reconnect_delay_sec &&
	       args->multipath != NVME_MODE_FAILOVER;
}

static inline bool nvme_ana_is_accessible(unsigned int state)
{
	return state <= GYRE_NVME_ANA_NON_OPTIMIZED;
}

/* Everything below needs the control lock, unless it says otherwise. */

/* group.c */
extern const struct gyre_object_class nvme_group_class;

struct nvme_group *nvme_group_find(const char *name, struct gyre_error *err);
/* The group's address that leads the same way, or NULL. */
struct nvme_address *nvme_group_find_address(struct nvme_group *group,
					     const struct gyre_nvme_trid *trid);
/* result is the new controller, until the caller next waits; or NULL for a spare address. */
int nvme_attach(const struct nvme_attach_args *args, const struct gyre_nvme_trid *trid,
		struct nvme_discovery *discovery, struct nvme_controller **result,
		struct gyre_error *err);

/* Removes the addresses that match, and what has no other. -ENXIO if none does. */
typedef bool nvme_match_fn(const struct nvme_address *address, const void *arg);
int nvme_detach(struct nvme_group *group, nvme_match_fn *matches, const void *arg,
		struct gyre_error *err);

/* address.c */
int nvme_address_create(const struct nvme_attach_args *args, const struct gyre_nvme_trid *trid,
			struct nvme_address **result, struct gyre_error *err);
void nvme_address_free(struct nvme_address *address);
/* Whether they lead the same way to the same subsystem. */
bool nvme_trid_equal(const struct gyre_nvme_trid *a, const struct gyre_nvme_trid *b);
/* Attaches the driver. It gives up soon once *hurry is set. */
int nvme_address_connect(const struct nvme_address *address, const atomic_bool *hurry,
			 struct gyre_nvme_ctrlr **handle, struct gyre_error *err);
void nvme_disconnect(struct gyre_nvme_ctrlr **handle);

/* controller.c */
extern struct gyre_list nvme_controllers; /* with those that are not attached yet */

/* The one that has this PCI address, or NULL. */
struct nvme_controller *nvme_controller_at(const char *address);

/* These two need the group busy. The first takes the address, whatever its result. */
int nvme_controller_create(struct nvme_group *group, struct nvme_address *address,
			   struct nvme_controller **result, struct gyre_error *err);
void nvme_controller_remove(struct nvme_controller *controller);

/* For one that is connected for the first time: refuses it if it does not belong. */
int nvme_controller_meet(struct nvme_controller *controller, struct gyre_error *err);

/* Waits until nobody else has it. -ENODEV if it was removed meanwhile. */
int nvme_controller_take(struct nvme_controller *controller, struct gyre_error *err);
void nvme_controller_give(struct nvme_controller *controller);
/* Has a control task attend to a controller. Any thread. */
void nvme_controller_wake(void *arg);

/* recovery.c. The caller has taken the controller. */

/* Puts a controller that is connected into service. */
int nvme_controller_bring_up(struct nvme_controller *controller, struct gyre_error *err);
/* Treats a first connection that has failed as one that was lost. */
void nvme_controller_try_later(struct nvme_controller *controller, const struct gyre_error *why);
/* Gives its commands some time to end, and disconnects. Requests go elsewhere, or fail. */
void nvme_controller_disable(struct nvme_controller *controller);
/* Also enables it. */
int nvme_controller_reset(struct nvme_controller *controller, struct gyre_error *err);
/* Does what is due. False if the controller is to be removed. */
bool nvme_controller_attend(struct nvme_controller *controller);

/* fence.c. The caller has taken the controller. */

/* After each disconnection: works out how long the writes that it lost can still land. */
void nvme_fence_begin(struct nvme_controller *controller);
/* While it is connected: tries to end that sooner. Returns when to try again. */
uint64_t nvme_fence_shorten(struct nvme_controller *controller);

/* control_rpc.c. Takes one of the group's controllers that can run commands. */
int nvme_controller_take_enabled(const char *name, struct nvme_controller **result,
				 struct gyre_error *err);

/* options.c. The caller has taken the controller. */
void nvme_set_arbitration(struct nvme_controller *controller);

/* hotplug.c. Whether hot plug leaves this address alone until its device has gone. */
void nvme_hotplug_exempt(const char *address, bool exempt);

/* discovery.c. A controller that it attached has failed, or is going. Accepts NULL. */
void nvme_discovery_retry(struct nvme_discovery *discovery);

/* watch.c. These restart and stop it. Once wait is met, wake is called once, on core 0. */
int nvme_watch_start(struct nvme_watch *watch, const struct gyre_nvme_wait *wait);
int nvme_watch_until(struct nvme_watch *watch, uint64_t deadline);
void nvme_watch_stop(struct nvme_watch *watch);

/* scan.c. The caller has taken the controller. */

/* Makes its paths match its namespaces. On the first scan, a disk that cannot be made fails it. */
int nvme_paths_scan(struct nvme_controller *controller, struct gyre_error *err);
int nvme_paths_read_ana(struct nvme_controller *controller, struct gyre_error *err);
/* Adds or updates the path to a namespace of its last scan. */
int nvme_path_join(struct nvme_disk *disk, struct nvme_controller *controller,
		   const struct gyre_nvme_ns *ns, struct gyre_error *err);
/* Removes them all, and with them the disks that have no other. */
void nvme_paths_drop(struct nvme_controller *controller);
/* Requests wait for an inaccessible path until patience, counted from the first news. Any thread.
 */
void nvme_path_set_ana(struct nvme_path *path, uint8_t state, uint64_t patience);
/* For how long that is, on this controller. */
uint64_t nvme_ana_patience(const struct nvme_controller *controller);

/* disk.c */
extern const struct gyre_bdev_driver nvme_disk_driver;

int nvme_disk_create(struct nvme_controller *controller, const struct gyre_nvme_ns *ns,
		     const char *name, struct gyre_error *err);
bool nvme_disk_is(const struct nvme_disk *disk, const struct nvme_controller *controller,
		  const struct gyre_nvme_ns *ns);
unsigned int nvme_disk_path_count(struct nvme_disk *disk);
/* Its requests fail from now on, and it is deleted soon. */
void nvme_disk_retire(struct nvme_disk *disk);
/* The flushes of its disks fail from now on, if they have a volatile cache. */
void nvme_disks_mark_cache_lost(struct nvme_controller *controller);
/* Deletes the disks that only this controller reaches; with NULL, all. */
int nvme_disks_delete(struct nvme_group *group, const struct nvme_controller *only,
		      struct gyre_error *err);

/* lane.c */
int nvme_lanes_create(struct nvme_group *group, struct gyre_error *err);
void nvme_lanes_destroy(struct nvme_group *group);
/* Has each core choose its paths afresh, and start or fail what need wait no longer. */
void nvme_lanes_refresh(struct nvme_group *group);
/* A bit for each slot that this core's requests for the disk go to now. */
uint32_t nvme_disk_current_slots(const struct nvme_disk *disk, unsigned int core);

/* queue.c. The caller has taken the controller. Queues start held. */
int nvme_queues_create(struct nvme_controller *controller, struct gyre_error *err);
void nvme_queues_destroy(struct nvme_controller *controller);
/* Drops the connections. Their requests, and new ones, go elsewhere or wait. */
void nvme_queues_hold(struct nvme_controller *controller);
/* Likewise for new ones alone. False if the others have not all ended by the deadline. */
bool nvme_queues_pause(struct nvme_controller *controller, uint64_t deadline);
void nvme_queues_resume(struct nvme_controller *controller);
/* Gives each held queue a connection. */
int nvme_queues_connect(struct nvme_controller *controller, struct gyre_error *err);
/* Requests go on, over the connection; nothing waits any more for a queue that has none. */
int nvme_queues_release(struct nvme_controller *controller, struct gyre_error *err);
/* Sees that the requests of cancelled disks, or of a closing group, end soon. Needs only the
 * control lock. */
void nvme_queues_hurry(struct nvme_group *group);

/* report.c */
void nvme_write_trid(struct gyre_json_writer *writer, const char *key,
		     const struct gyre_nvme_trid *trid);
void nvme_group_describe(struct nvme_group *group, struct gyre_json_writer *writer);
void nvme_group_save(void *owner, struct gyre_json_writer *writer);
void nvme_disk_describe(void *device, struct gyre_json_writer *writer);

/* path_rpc.c */
void nvme_disk_save(void *device, const struct gyre_bdev *bdev, struct gyre_json_writer *writer);

#endif
