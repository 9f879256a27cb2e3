/* What the benchmark programs have in common: their flags, and the part of a job that is reported.
 */
#ifndef APP_BENCH_H
#define APP_BENCH_H

#include "common/meter.h"
#include "common/options.h"
#include "common/workload.h"

#include <gyre/env.h>

struct bench_settings {
	struct workload workload;
	double seconds;
	uint32_t detail; /* 1 times every I/O, and 2 also prints the histograms */
	const char *json_path;
};

extern struct bench_settings bench_settings;

/* -q -o -M -t -F --output-json. The programs differ in -w and in the flag for detail. */
extern const struct app_option bench_options[];

/* Checks what has been given, and that the JSON file can be written, before any work is done. */
int bench_check_settings(const struct bench_settings *settings, struct gyre_error *err);

/* Names the first of -q, -o, -w and -t that is missing. */
int bench_check_complete(const struct workload *workload, double seconds, struct gyre_error *err);

static inline uint64_t bench_ns(double seconds)
{
	return (uint64_t)(seconds * GYRE_NS_PER_SEC);
}

/* How long the I/O of a stopped job may make no progress before the job is given up. */
uint64_t bench_patience(void);

/* One workload on one range of one device, from one CPU. Each program embeds it. */
struct bench_job {
	struct generator generator;
	struct meter meter;
	struct workload workload;
	const char *name; /* the device's */
	unsigned int cpu;
	uint32_t block_size;
	uint64_t first_block, blocks;
	uint64_t start, end;
	char *read_buffers, *write_buffers;
	struct gyre_error error; /* the first, if code is not 0 */
};

/* Checks the workload against the range, and sets up all else from the fields in between. */
int bench_job_init(struct bench_job *job, bool time_all, struct gyre_error *err);

/* Accepts a job whose set-up failed or never ran. */
void bench_job_destroy(struct bench_job *job);

/* Each I/O in flight has its own two buffers, so no read spoils the data of a later write. */
struct iovec bench_job_buffer(const struct bench_job *job, uint32_t index, bool read);

/* Keeps the job's first error and logs it, after the device's name. */
void bench_job_fail(struct bench_job *job, int code, const char *format, ...) GYRE_PRINTF(3, 4);

/* Likewise for an I/O that the device failed, which it also counts. */
void bench_job_fail_io(struct bench_job *job, const char *operation, uint64_t block,
		       const char *reason);

/* Likewise for I/Os that it has stopped waiting for. */
void bench_job_fail_stuck(struct bench_job *job, uint32_t stuck, uint64_t waited);

/* Each buffer starts on a page, as direct I/O and PRPs like. gyre_dma_free frees the memory. */
size_t bench_whole_pages(size_t size);
void *bench_job_alloc(const struct bench_job *job, size_t size);

#endif
