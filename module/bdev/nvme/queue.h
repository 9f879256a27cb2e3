/*
 * What one core has of a group: a lane, with a queue to each controller and a route for each disk.
 * Only that core touches them, but for a queue that is held.
 */
#ifndef BDEV_NVME_QUEUE_H
#define BDEV_NVME_QUEUE_H

#include "bdev_nvme.h"

enum queue_state {
	QUEUE_HELD, /* requests wait for the end of a reset */
	QUEUE_UP,
	QUEUE_PAUSED, /* new requests wait, while the connection ends those that it has */
	QUEUE_FAILED,
};

/* In the scratch of a request that has no command, and of a flush throughout. */
struct __attribute__((may_alias)) attempt {
	struct nvme_route *route;
	uint32_t failures;
	uint32_t flushed; /* the slots that a flush has been to */
	uint16_t detours; /* refusals for the ANA state, which are no failures */
	uint16_t status;  /* of the last failure */
	uint8_t slot;	  /* likewise */
	bool lost;	  /* it is a write that may yet land there */
};

struct command {
	struct gyre_nvme_request request;
	struct gyre_bdev_request *io; /* NULL while it is free */
	struct nvme_queue *queue;
	struct command *next_free;
	uint32_t failures; /* of its request's earlier attempts */
	uint16_t detours;
	uint16_t seen; /* by the last check of the grace; one store clears all three */
	struct gyre_nvme_extension extension;
	uint64_t started; /* if it is counted */
};

struct nvme_queue {
	struct gyre_nvme_qpair *qpair; /* the reactor's while there is a poller */
	struct command *free;
	enum queue_state state;
	bool dropped; /* this core has cut the connection */
	bool flush_deferred;
	bool fast; /* only while it is up and its flush is deferred */
	struct gyre_work flush;
	struct gyre_work_queue parked; /* for a command */
	struct gyre_poller *poller;
	struct gyre_timer *timeout, *grace;
	struct nvme_controller *controller;
	struct nvme_lane *lane;
	bool local;	  /* over PCIe */
	uint32_t counted; /* its commands, but for those that took the short way */
	uint64_t ana_patience;
	uint32_t depth;
	struct command commands[];
};

struct nvme_lane {
	struct nvme_group *group;
	struct nvme_queue *queues[NVME_SLOTS];
	struct gyre_list routes;
	struct gyre_timer *timer; /* for a refresh */
};

struct nvme_route {
	/* For the short way. Where a request needs more thought, it is a queue that is never fast.
	 */
	struct nvme_queue *direct;
	const struct gyre_nvme_ns *ns;
	uint16_t write_op; /* with its flags above it; a read is 0, so a product picks either */

	struct nvme_disk *disk;
	struct nvme_lane *lane;
	struct nvme_policy policy;
	uint8_t choices[NVME_SLOTS]; /* the slots of the best paths that are up, by rank */
	unsigned int count, turn, run;
	unsigned int spare_paths, preferences;
	uint64_t patience;	       /* with no choice: until when one may come */
	uint64_t barrier;	       /* until when a write that has failed may land */
	struct gyre_work_queue parked; /* for a path, or behind a fence */
	_Atomic uint32_t current;      /* for reports */
	struct gyre_list link;
};

static inline struct nvme_path *path_of(const struct command *command)
{
	return gyre_container_of(command->request.ns, struct nvme_path, ns);
}

static inline struct nvme_lane *lane_here(const struct nvme_group *group)
{
	return group->lanes[gyre_core_current()];
}

static inline bool changes_blocks(const struct gyre_bdev_request *io)
{
	return io->op == GYRE_BDEV_WRITE || io->op == GYRE_BDEV_WRITE_ZEROES ||
	       io->op == GYRE_BDEV_UNMAP;
}

static inline void queue_set_state(struct nvme_queue *queue, enum queue_state state)
{
	queue->state = state;
	queue->fast = false;
}

static inline struct attempt *attempt_of(struct gyre_bdev_request *io)
{
	return (struct attempt *)io->scratch;
}

/* io.c */

/* The bdev driver's submit. */
void nvme_route_submit(void *device, void *core, struct gyre_bdev_request *request);

/* Sends a request on a queue that is up, and has a free command. */
void nvme_queue_start(struct nvme_queue *queue, struct nvme_path *path,
		      struct gyre_bdev_request *io);

/* Sets up the I/O path of a queue that is zeroed but for its depth, on its core. */
int nvme_queue_init(struct nvme_queue *queue, struct nvme_controller *controller);

enum gyre_poll_result nvme_queue_poll(void *arg);

/* Drops the connection, and holds the queue until a control task has reset the controller. */
void nvme_queue_ask_for_reset(struct nvme_queue *queue);

/* route.c. The first two are the bdev driver's. */
int nvme_route_init(void *device, void *core, struct gyre_error *err);
void nvme_route_exit(void *device, void *core);
/* Works out where requests go now. */
void nvme_route_choose(struct nvme_route *route);
/* The next slot that this flush has to visit, or -1. */
int nvme_slot_to_flush(const struct attempt *attempt);
/* Starts, parks or fails a request whose attempt is set. */
void nvme_dispatch(struct gyre_bdev_request *io);

/* lane.c */

/* This core's part of nvme_lanes_refresh. */
void nvme_lane_refresh(struct nvme_lane *lane);
void nvme_lane_refresh_by(struct nvme_lane *lane, uint64_t deadline);
/* For a callback: new requests see the change at once, and parked ones in the next pass. */
void nvme_lane_reroute(struct nvme_lane *lane);

#endif
