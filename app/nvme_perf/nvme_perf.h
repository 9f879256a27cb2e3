/* nvme_perf's parts: engines reach devices, and pinned worker threads run jobs on them. */
#ifndef NVME_PERF_H
#define NVME_PERF_H

#include "common/report.h"
#include "env/cpu.h"

#include <gyre/list.h>
#include <gyre/nvme.h>
#include <pthread.h>

struct settings {
	struct bench_settings bench;
	double warmup;
	uint32_t queues;    /* for each job */
	uint8_t protection; /* enum gyre_nvme_protection */
	bool uring, overhead;
};

/* A namespace, a kernel device or a file. Its engine embeds it. */
struct device {
	const struct engine *engine;
	struct gyre_list link;
	char name[560];
	uint32_t block_size; /* without metadata */
	uint64_t blocks;
	bool lost; /* atomic; set by the main thread, after loss */
	struct gyre_error loss;
};

/* Engines embed this at the start of their own. */
struct io {
	struct job *job;
	struct meter_stamp stamp;
	uint64_t block;
	bool read;
	struct iovec buffer[2]; /* for writing, for reading */
};

struct job {
	struct bench_job bench;
	struct device *device;
	struct worker *worker;
	void *channel; /* the engine's */
	char *ios;
	uint32_t in_flight; /* 0 once the job has ended or been given up */
	bool stopping;
	struct overhead *overhead; /* under --overhead, which leaves in_flight at 0 */
	struct job *next;	   /* of the worker */
} __attribute__((aligned(GYRE_CACHE_LINE)));

struct worker {
	const struct settings *settings;
	unsigned int cpu;
	struct job *jobs;
	struct gyre_nvme_group *group;
	pthread_t thread;
};

/* submit, flush and poll run on the job's worker, and the rest on the main thread. */
struct engine {
	size_t io_size; /* of its structure around struct io */
	/* Sets job->channel, for close to free even if this fails. */
	int (*open)(struct job *job, struct gyre_error *err);
	/* Ends any I/O that is left. */
	void (*close)(struct job *job);
	void (*submit)(struct io *io);
	/* Sends what was submitted, as every poll does too. */
	void (*flush)(struct job *job);
	/* Returns how many completed. NULL if the worker's poll group does it. */
	unsigned int (*poll)(struct job *job);
	/* Optional: upkeep, several times a second. Fails once the device is lost. */
	int (*tend)(struct device *device, struct gyre_error *err);
	void (*destroy)(struct device *device);
};

/* Each appends what one argument names to the devices. */
int engine_nvme_add(const struct gyre_nvme_trid *trid, struct gyre_list *devices,
		    struct gyre_error *err);
int kernel_add(const struct settings *settings, const char *path, struct gyre_list *devices,
	       struct gyre_error *err);

struct kernel_device {
	struct device device;
	int fd;
};

static inline struct kernel_device *kernel_device_of(struct device *device)
{
	return gyre_container_of(device, struct kernel_device, device);
}

/* The engines for those, each all zeroes in a build without its library, and what they share. */
extern const struct engine aio_engine, uring_engine;
bool uring_is_usable(void);
void kernel_complete(struct io *io, long result);
void kernel_destroy(struct device *device);

/* overhead.c */
int overhead_init(struct job *job, struct gyre_error *err);
void overhead_destroy(struct overhead *overhead);
void overhead_complete(struct io *io, const char *failure);
void overhead_run(struct worker *worker);
void overhead_print(const struct report *report);

/* For engines. failure is NULL, or says why the I/O failed. */
void io_complete(struct io *io, const char *failure);

/* The worker has the job from then on, even if this fails. */
int worker_add_job(struct worker *worker, struct device *device, struct gyre_error *err);

/* The function of a worker's thread. It returns when all its jobs have ended. */
void *worker_run(void *arg);

/* Accepts a worker that is all zeroes. */
void worker_destroy(struct worker *worker);

/* Spreads the devices over the CPUs, runs the test, and prints its results. */
int run_test(const struct settings *settings, const struct cpus *cpus, struct gyre_list *devices,
	     struct gyre_error *err);

/* Keeps the devices alive, and marks those that are lost. */
void devices_tend(struct gyre_list *devices);

#endif
