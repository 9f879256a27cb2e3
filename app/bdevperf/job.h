/* One workload on one bdev, from one reactor. Unless stated, these need the control lock. */
#ifndef BDEVPERF_JOB_H
#define BDEVPERF_JOB_H

#include "bdevperf.h"
#include "common/verify.h"

#include <gyre/bdev.h>

enum job_state {
	JOB_RUNNING,
	JOB_FINISHING, /* starts nothing new, but verification makes its final reading */
	JOB_ABORTING,  /* only waits for what is in flight */
	JOB_ABANDONED, /* ignores even that */
};

/* A page, where prefetching stops, so that it never reaches another core's job. */
#define JOB_ALIGNMENT 4096

struct job {
	struct gyre_bdev_handle *handle; /* NULL once closed */
	struct io *ios;
	uint32_t state;	    /* enum job_state, which only rises; atomic */
	uint32_t borrow_if; /* the short cut under which reads borrow, or 0 */
	uint8_t write_op;   /* what every I/O but a read is */
	uint32_t busy;	    /* I/Os that will complete again, and the reset; atomic */
	uint32_t measured;  /* those of them that count towards the results */
	uint64_t steps;	    /* of verification; atomic */
	struct bench_job bench;

	unsigned int core;
	bool keep_going;
	bool removed; /* under the control lock */
	struct gyre_dif_format format;
	char *interleaved; /* the buffers, if the format's metadata is; else NULL */
	struct verify_range range;
	struct verify_lane *lanes;
	struct gyre_bdev_request reset;
	bool resetting;
	char name[BDEV_NAME_SIZE];
} __attribute__((aligned(JOB_ALIGNMENT)));

static inline struct job *job_of(struct bench_job *bench)
{
	return gyre_container_of(bench, struct job, bench);
}

/* The spec's range lies within the bdev, and its length is not 0. */
int job_create(const struct settings *settings, const struct spec *spec, unsigned int core,
	       struct job **result, struct gyre_error *err);

/* The job has ended, or never started. */
void job_destroy(struct job *job);

void job_start(struct job *job);

/* Any thread. */
void job_stop(struct job *job, enum job_state state);

/* Resets the device, unless the job is stopping or its last reset is still under way. */
void job_reset_device(struct job *job);

/* Whether it has ended, which is announced by gyre_control_notify. If so, closes the bdev. */
bool job_reap(struct job *job);

/* A number that changes whenever an I/O completes. */
uint64_t job_activity(const struct job *job);

/* Fails a job whose I/O does not complete. After this it can never be destroyed. */
void job_abandon(struct job *job, uint64_t waited);

/* The figures of a job that may be running. The copy's pointers must not be followed. */
void job_snapshot(struct job *job, struct bench_job *copy);

/* What job.c needs from io.c. The last two take the job, on its reactor. */
int io_create_all(struct job *job, uint64_t seed, struct gyre_error *err);
int io_start_all(void *arg);
int io_start_reset(void *arg);

#endif
