/*
 * A running write log. Once it is exposed, only its home core touches its state. A write passes
 * four positions, which never overtake each other:
 *
 *	ring.tail <= drained <= committed <= ring.head
 *
 * It is in the image; then durable, acknowledged and in the index; then durable on the base and out
 * of the index; and at last the tail mark has passed it, and its room is free.
 */
#ifndef WLOG_H
#define WLOG_H

#include "index.h"
#include "log.h"

#include <gyre/bdev_layer.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#define LEGS 64 /* for reads, and as many for draining */

/* A request's scratch. */
enum {
	WLOG_DEVICE,
	WLOG_ORIGIN,
	WLOG_STATUS
};

/* A request to the base. */
struct leg {
	struct gyre_bdev_request io;
	struct iovec iov;
	struct wlog *wlog;
	struct gyre_bdev_request *parent;
};

/* One commit at a time makes the appended writes durable, and moves the tail. */
struct committer {
	struct gyre_work run, done;
	bool busy;
	uint64_t from;
	struct span span, passed;  /* what the marks will cover, and what the tail leaves */
	bool must_forget, forgets; /* the witness: some commit, and this one */
	int result;
	bool broken; /* for good: nobody knows what a failed sync kept */
	struct gyre_work_queue appended, covered; /* writes: for the next commit, and in this one */

	/* For a medium that blocks. */
	pthread_t thread;
	sem_t wake;
	bool has_thread, stopping;
};

enum drain_phase {
	DRAIN_IDLE,
	DRAIN_RECORDS,
	DRAIN_CLEARS,
	DRAIN_RETIRING, /* waits for the reads that mix the base's data with the log's */
	DRAIN_RESTING,	/* after a failure */
};

/* One batch at a time goes to the base, and is then flushed. */
struct drain {
	enum drain_phase phase;
	uint64_t position, end; /* of the batch's next record, and the one after its last */
	uint32_t block;		/* in that record */
	unsigned int in_flight;
	uint16_t status;
	unsigned int aborts; /* of batches, in a row */
	uint64_t urgent;     /* what lies before this does not wait for a batch to fill */
	struct gyre_timer *timer;

	/* Unmaps and write-zeroes are not logged: a group runs once the tail is at clear_at. */
	struct gyre_work_queue clears, group, cleared;
	uint64_t clear_at;

	struct gyre_work_queue idle;
	struct leg legs[LEGS];
};

struct wlog_counts {
	uint64_t logged_writes, logged_bytes, drained_bytes, replayed_writes;
	uint64_t commits, stalls, log_reads;
};

struct wlog {
	struct gyre_bdev_handle *base;
	unsigned int home;
	struct log log;
	struct block_index index;
	struct span ring;
	uint64_t committed, drained;
	struct wlog_counts counts;

	struct gyre_work_queue stalled; /* writes that wait for room */
	struct gyre_work_queue reads, idle;
	unsigned int mixed_reads;
	struct leg legs[LEGS];

	struct committer committer;
	struct drain drain;

	/* For control threads, which are notified of each change. */
	_Atomic uint64_t seen_tail;
	atomic_uint failures;
	_Atomic uint16_t last_failure;
};

static inline void wlog_complete(struct gyre_bdev_request *request, uint16_t status)
{
	gyre_bdev_complete_on(request->scratch[WLOG_ORIGIN], request, status);
}

static inline const char *wlog_base_name(const struct wlog *wlog)
{
	return gyre_bdev_get_info(gyre_bdev_of(wlog->base))->name;
}

/* The sector of the ring where a block of a record begins. */
static inline uint32_t wlog_sector(const struct wlog *wlog, uint64_t position, uint32_t block)
{
	return position % wlog->log.sectors + 1 + block * wlog->index.block_sectors;
}

/* io.c */
void wlog_init_legs(struct wlog *wlog, struct leg *legs, struct gyre_work_queue *idle);
void wlog_submit(void *device, void *core, struct gyre_bdev_request *request);
/* These go on with the requests that waited. */
void wlog_resume_reads(struct wlog *wlog);
void wlog_resume_writes(struct wlog *wlog);
void wlog_complete_all(struct gyre_work_queue *requests, uint16_t status);
/* Applies index_set or index_drop to each block of these records, and counts those with data. */
uint64_t wlog_index(struct wlog *wlog, uint64_t from, uint64_t to,
		    void (*apply)(struct block_index *index, uint64_t lba, uint32_t sector));

/* committer.c. The first two are control calls. */
int committer_start(struct wlog *wlog, struct gyre_error *err);
void committer_stop(struct wlog *wlog);
/* Starts a commit, if there is a need and none is under way. */
void committer_kick(struct wlog *wlog);

/* drain.c */
/* For gyre_run_on, with the wlog. The last fails while anything is under way. */
int drain_init(void *arg);
int drain_start(void *wlog);
int drain_stop(void *arg);
/* Does whatever has become possible. */
void drain_advance(struct wlog *wlog);
/* Waits until the base has all that was acknowledged so far. -EIO or -ETIMEDOUT. Control call. */
int drain_await(struct wlog *wlog, struct gyre_error *err);

#endif
