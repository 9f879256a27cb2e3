/* A running dedup bdev. Once it is exposed, only its home core touches its state. */
#ifndef DEDUP_H
#define DEDUP_H

#include "store.h"

#include <gyre/bdev_layer.h>
#include <stdatomic.h>

#define WORKERS SPARE_SLOTS

/* A request's scratch. */
enum {
	DEDUP_DEVICE,
	DEDUP_ORIGIN,
	DEDUP_BLOCKS_LEFT,
	DEDUP_STATUS
};

/* Stores one block of a request, or fetches a run of them. It is a user of its slots. */
struct worker {
	struct gyre_bdev_request io; /* it is parked by this */
	struct iovec iov;
	struct dedup *dedup;
	struct gyre_bdev_request *request;
	char *data;   /* its part of the request's */
	char *buffer; /* for the block that it compares with, or stores */
	uint64_t fingerprint;
	uint32_t block, count, slot;
	unsigned int tries;
	bool replaces;			  /* the slot that it fills will free another */
	struct gyre_work_queue followers; /* have the same fingerprint, and wait for the fill */
};

struct page_write {
	struct gyre_bdev_request io;
	struct iovec iov;
	struct dedup *dedup;
};

struct commit {
	/* The pages that differ from the base's, oldest first, in a ring. */
	uint32_t *dirty, first_dirty, dirty_count;
	bool *is_dirty;
	struct gyre_timer *timer;

	struct gyre_work start;
	bool wanted;
	bool open;	  /* one has begun, and has not succeeded yet */
	atomic_bool busy; /* it is being worked on */
	uint16_t status;  /* of the last step */
	struct gyre_work_queue covered,
		waiting; /* flushes: for the open commit, and for the next */
	uint32_t pages_left;

	/* A round takes some of the pages through all the steps. */
	struct map_page *pages;
	struct page_write *writes;
	unsigned int most, count, step, in_flight;
};

struct dedup_counts {
	uint64_t zero_blocks, shared_blocks, stored_blocks; /* what became of the blocks written */
	uint64_t collisions, refusals, commits;
};

struct dedup {
	struct store store;
	unsigned int home;
	struct dedup_counts counts;

	struct gyre_work_queue requests; /* that are not all handed out to workers yet */
	uint64_t handed_out;		 /* blocks of the first of them */
	struct gyre_work_queue idle, starved;
	struct gyre_work_queue doubtful; /* found the store full while transfers held slots */
	unsigned int replacing, transfers;
	char *buffers;
	uint32_t filling[WORKERS]; /* the slot that each is writing, or 0 */
	struct worker workers[WORKERS];

	struct commit commit;
};

static inline void dedup_complete(struct gyre_bdev_request *request, uint16_t status)
{
	gyre_bdev_complete_on(request->scratch[DEDUP_ORIGIN], request, status);
}

/* How many slots new data may take. */
static inline uint32_t dedup_capacity(const struct dedup *dedup)
{
	return dedup->store.slots.count - SPARE_SLOTS;
}

/* io.c */
bool dedup_io_init(struct dedup *dedup);
void dedup_submit(void *device, void *core, struct gyre_bdev_request *request);
/* A commit has ended: the workers that had no slot try again, or fail with it. */
void dedup_feed_starved(struct dedup *dedup, uint16_t status);

/* commit.c */
/* These three are control calls. Exit follows init in either case. */
int commit_init(struct dedup *dedup, struct gyre_error *err);
/* Commits what is left. It fails only with -ETIMEDOUT, and must then be called again. */
int commit_stop(struct dedup *dedup, struct gyre_error *err);
void commit_exit(struct dedup *dedup);
/* Gives a block another slot, whose user the caller hands over. */
void commit_remap(struct dedup *dedup, uint32_t block, uint32_t slot);
/* Makes all that has happened durable, and then completes flush, which may be NULL. */
void commit_soon(struct dedup *dedup, struct gyre_bdev_request *flush);

#endif
