/* What lies between fio's engine interface and a back end. Each engine is linked with one. */
#ifndef FIO_ENGINE_H
#define FIO_ENGINE_H

#include "fio_api.h"

#include <gyre/list.h>
#include <gyre/reactor.h>

struct geometry {
	uint32_t block_size; /* as it lies in fio's buffers */
	uint64_t blocks;
};

/* One of a job's files. This and the next two each come first in a struct of the back end's. */
struct target {
	struct gyre_list link;
	struct job *job;
	struct geometry geometry;
	char *name;
	bool complained;
};

/* One of fio's io_u. */
struct slot {
	struct gyre_work link; /* in one of the job's queues; it is never run */
	struct io_u *io_u;
	struct target *target;
	enum fio_ddir direction; /* DDIR_SYNC stands for every kind of sync */
	uint64_t lba, blocks;
	struct iovec data;
	int error;
};

struct job {
	struct thread_data *td;
	struct gyre_list targets;
	struct gyre_work_queue pending;	  /* for the back end to submit */
	struct gyre_work_queue finished;  /* the back end's own, until job_collect */
	struct gyre_work_queue ready;	  /* for fio to reap */
	unsigned int unsent, outstanding; /* outstanding: neither ready nor reaped */
	unsigned int ready_count;
	char *slots;
	struct io_u **events;
	void *buffers;
};

struct backend {
	const char *name;
	struct fio_option *options;
	size_t options_size, job_size, target_size, slot_size;
	/* Optional, and before all else. It may be called again, and from any thread. */
	int (*prepare)(struct thread_data *td, struct gyre_error *err);
	/* Before the job has a thread, as a rule. */
	int (*measure)(struct thread_data *td, const char *name, struct geometry *geometry,
		       struct gyre_error *err);
	/* The rest run in the job's thread. open gives the geometry; close follows a failed one. */
	int (*start)(struct job *job, struct gyre_error *err);
	int (*open)(struct target *target, struct gyre_error *err);
	/* Submits what is pending, polls once and calls job_collect. May sleep to deadline. */
	void (*pump)(struct job *job, uint64_t deadline);
	void (*close)(struct target *target);
	void (*stop)(struct job *job);
};

extern const struct backend backend;
/* fio looks this name up in an engine that it loads by path. */
extern struct ioengine_ops ioengine;

static inline struct slot *slot_pop(struct gyre_work_queue *queue)
{
	return (struct slot *)gyre_work_pop(queue);
}

static inline void slot_finish(struct slot *slot, int error)
{
	slot->error = error;
	gyre_work_push(&slot->target->job->finished, &slot->link);
}

/* Finishes it with the errno for an NVMe status. The target's first failure is also logged. */
void slot_fail(struct slot *slot, uint16_t status);
/* Likewise, for a device that is gone. That ends the job whatever continue_on_error says. */
void slot_fail_lost(struct slot *slot, const char *why);

void job_collect(struct job *job);
bool job_writes(const struct thread_data *td);

#endif
