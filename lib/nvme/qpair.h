/* A queue pair's transport-neutral part: its slots, and the requests on their way through them. */
#ifndef NVME_QPAIR_H
#define NVME_QPAIR_H

#include "nvme/transport.h"

#include <gyre/list.h>

/* A command id is a slot's index under a count of its uses, which exposes a stale completion. */
#define NVME_CID_INDEX_MASK 0xfff
#define NVME_CID_GENERATION 0x1000
#define NVME_DEPTH_MAX	    4095 /* so that no id is 0xffff, which means none */

struct nvme_slot {
	struct gyre_nvme_request *request; /* NULL while it is free */
	struct nvme_slot *next_free;
	uint64_t since; /* when a timeout check first saw the command, or 0 */
	union {
		uint16_t cid;
		uint32_t wide_cid; /* the same number */
	};
	bool aborted; /* valid once since is set */
};

struct nvme_request_queue {
	struct gyre_nvme_request *head, **tail;
};

struct gyre_nvme_qpair {
	/* submit is short_cut unless it is stalled. A transport's open may set both. */
	void (*submit)(struct gyre_nvme_qpair *qpair, struct gyre_nvme_request *request);
	void (*short_cut)(struct gyre_nvme_qpair *qpair, struct gyre_nvme_request *request);
	const struct nvme_transport *transport;
	struct nvme_slot *slots, *free;
	struct nvme_request_queue waiting;  /* for a slot */
	struct nvme_request_queue finished; /* for their callbacks */
	uint32_t depth, outstanding;
	uint64_t timeout, next_check;
	int fd;	     /* the transport's; -1 if it has none */
	bool unsent; /* the transport sets it as it issues */

	bool stalled; /* the first that waits needs more than a slot */
	bool aborts;  /* a late command is aborted before the queue pair gives up */
	uint8_t priority;
	bool doomed; /* destroyed by a callback */
	unsigned int polls;
	uint16_t qid;
	struct gyre_nvme_ctrlr *ctrlr;
	uint64_t paused_since; /* when a check first saw paused, or 0 */
	bool paused;	       /* its controller is activating firmware; health sets it */
	const struct gyre_nvme_request *untimed; /* one that may stay open for ever */

	/* The group's. */
	struct gyre_nvme_group *group;
	struct gyre_list link;
	uint32_t watched; /* epoll events */
	bool ready;

	struct gyre_error error; /* its code is 0 until the queue pair fails */
};

static inline void nvme_request_push(struct nvme_request_queue *queue,
				     struct gyre_nvme_request *request)
{
	request->next = NULL;
	*queue->tail = request;
	queue->tail = &request->next;
}

/* A request holds one count for each command, and one while part of it waits. */
static inline void nvme_request_put(struct gyre_nvme_qpair *qpair,
				    struct gyre_nvme_request *request, uint16_t status)
{
	/* Of a fused pair, the command that failed says why. */
	if (gyre_unlikely(status) &&
	    (!request->status ||
	     (request->status & GYRE_STATUS_CODE_MASK) == GYRE_STATUS_ABORTED_FAILED_FUSED))
		request->status = status;
	if (gyre_likely(--request->pieces == 0))
		nvme_request_push(&qpair->finished, request);
}

/* Starts a command in the first free slot, and returns its id. */
static inline uint16_t nvme_slot_take(struct gyre_nvme_qpair *qpair,
				      struct gyre_nvme_request *request)
{
	struct nvme_slot *slot = qpair->free;

	qpair->free = slot->next_free;
	qpair->outstanding++;
	slot->request = request;
	slot->since = 0;
	return slot->cid += NVME_CID_GENERATION;
}

/* NULL unless a command with that id is outstanding. */
static inline struct nvme_slot *nvme_slot_find(const struct gyre_nvme_qpair *qpair, uint16_t cid)
{
	unsigned int index = cid & NVME_CID_INDEX_MASK;

	if (index >= qpair->depth || !qpair->slots[index].request || qpair->slots[index].cid != cid)
		return NULL;
	return &qpair->slots[index];
}

/* Ends a command. Callbacks run later, so that none runs in the middle of a transport's work. */
static inline void nvme_slot_finish(struct gyre_nvme_qpair *qpair, struct nvme_slot *slot,
				    uint16_t status, uint64_t result)
{
	struct gyre_nvme_request *request = slot->request;

	slot->request = NULL;
	slot->next_free = qpair->free;
	qpair->free = slot;
	qpair->outstanding--;
	request->result = result;
	nvme_request_put(qpair, request, status);
}

/* Whether a poll has something to do, whatever the descriptor says. */
static inline bool nvme_qpair_has_work(const struct gyre_nvme_qpair *qpair)
{
	return qpair->finished.head || (qpair->waiting.head && qpair->free && !qpair->stalled);
}

/* Each can be a queue pair's submit. The first takes any request on any transport. */
void nvme_submit_slowly(struct gyre_nvme_qpair *qpair, struct gyre_nvme_request *request);
void nvme_submit_to_fabric(struct gyre_nvme_qpair *qpair, struct gyre_nvme_request *request);

void nvme_qpair_issue_waiting(struct gyre_nvme_qpair *qpair);

/* Takes the first request off the waiting list; its commands may still be outstanding. */
void nvme_qpair_stop_waiting(struct gyre_nvme_qpair *qpair, uint16_t status);

/* A queue pair that is not open yet, or NULL. */
struct gyre_nvme_qpair *nvme_qpair_alloc(struct gyre_nvme_ctrlr *ctrlr, uint16_t qid,
					 uint32_t depth);

/* If it cannot be opened, the queue pair has failed. */
int nvme_qpair_open(struct gyre_nvme_qpair *qpair, struct gyre_error *err);

/* gyre_nvme_qpair_poll, for a caller that flushes later. */
unsigned int nvme_qpair_poll_unflushed(struct gyre_nvme_qpair *qpair, uint64_t now);

/* Disconnects, and runs callbacks until no request is left. */
void nvme_qpair_drain(struct gyre_nvme_qpair *qpair);

/* It must be drained and closed. */
void nvme_qpair_free(struct gyre_nvme_qpair *qpair);

/* Stops the transport and ends every request. The first reason stays. */
void nvme_qpair_fail(struct gyre_nvme_qpair *qpair, int code, const char *format, ...)
	GYRE_PRINTF(3, 4);

/* Looks for late commands and a dead device, and sets next_check. */
void nvme_qpair_check(struct gyre_nvme_qpair *qpair, uint64_t now);

/* If the device is gone or broken, the queue pair fails too. */
int nvme_qpair_check_health(struct gyre_nvme_qpair *qpair, struct gyre_error *err);

/* When it has to be polled, whatever its descriptor says. */
uint64_t nvme_qpair_deadline(const struct gyre_nvme_qpair *qpair);

void nvme_group_remove(struct gyre_nvme_qpair *qpair);

#endif
