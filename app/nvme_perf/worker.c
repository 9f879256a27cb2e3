/* A pinned thread that polls its jobs. Each completion starts the next I/O. */
#include "common/app.h"
#include "nvme_perf.h"

#include <sched.h>
#include <stdlib.h>

/* After this long without a completion, a target that shares the CPU gets its turn. */
#define YIELD_AFTER (50 * GYRE_NS_PER_US)

static struct io *job_io(const struct job *job, uint32_t index)
{
	return (struct io *)(job->ios + index * job->device->engine->io_size);
}

static void io_submit_next(struct job *job, struct io *io, uint64_t now)
{
	io->block = generator_next(&job->bench.generator, &io->read);
	meter_submit(&job->bench.meter, &io->stamp, now);
	job->device->engine->submit(io);
}

void io_complete(struct io *io, const char *failure)
{
	struct job *job = io->job;
	uint64_t now = 0;

	if (gyre_unlikely(!job->in_flight)) {
		if (job->overhead)
			overhead_complete(io, failure);
		return;
	}
	if (gyre_unlikely(failure)) {
		bench_job_fail_io(&job->bench, io->read ? "read" : "write", io->block, failure);
		job->stopping = true;
	} else {
		now = meter_complete(&job->bench.meter, &io->stamp);
	}
	if (gyre_likely(!job->stopping))
		io_submit_next(job, io, now);
	else if (!--job->in_flight)
		job->bench.end = gyre_clock();
}

static void job_start(struct job *job)
{
	job->in_flight = job->bench.workload.depth;
	job->bench.start = gyre_clock();
	for (uint32_t i = 0; i < job->in_flight; i++)
		io_submit_next(job, job_io(job, i), 0);
}

/* quiet is how long the worker has seen no completion. Returns whether the job goes on. */
static bool job_check(struct job *job, uint64_t quiet)
{
	if (!job->in_flight)
		return false;
	if (__atomic_load_n(&job->device->lost, __ATOMIC_ACQUIRE)) {
		bench_job_fail(&job->bench, -ENODEV, "the device is lost: %s",
			       job->device->loss.message);
		job->bench.meter.counts.failed += job->in_flight;
	} else if (job->stopping && quiet > bench_patience()) {
		bench_job_fail_stuck(&job->bench, job->in_flight, quiet);
	} else {
		return true;
	}
	job->in_flight = 0;
	job->bench.end = gyre_clock();
	return false;
}

static unsigned int worker_poll(struct worker *worker, uint64_t now)
{
	unsigned int completed = gyre_nvme_group_poll(worker->group, now);

	for (struct job *job = worker->jobs; job; job = job->next)
		if (job->in_flight && job->device->engine->poll)
			completed += job->device->engine->poll(job);
	return completed;
}

/* Polls until the deadline or a signal, or if that is GYRE_NEVER, until the jobs have ended. */
static void worker_poll_until(struct worker *worker, uint64_t deadline)
{
	uint64_t now = gyre_clock(), last_completion = now;
	bool busy = true;

	while (busy && now < deadline && (deadline == GYRE_NEVER || !app_stop_requested())) {
		if (worker_poll(worker, now))
			last_completion = now;
		else if (now - last_completion > YIELD_AFTER)
			sched_yield();
		busy = false;
		for (struct job *job = worker->jobs; job; job = job->next)
			busy |= job_check(job, now - last_completion);
		now = gyre_clock();
	}
}

static void worker_warm_up(struct worker *worker)
{
	worker_poll_until(worker, gyre_clock() + bench_ns(worker->settings->warmup));
	for (struct job *job = worker->jobs; job && !app_stop_requested(); job = job->next) {
		if (!job->in_flight)
			continue;
		meter_reset(&job->bench.meter);
		job->bench.start = gyre_clock();
	}
}

void *worker_run(void *arg)
{
	struct worker *worker = arg;
	struct gyre_error err;

	if (cpu_pin(worker->cpu, &err)) {
		for (struct job *job = worker->jobs; job; job = job->next)
			bench_job_fail(&job->bench, err.code, "%s", err.message);
		return NULL;
	}
	if (worker->settings->overhead) {
		overhead_run(worker);
		return NULL;
	}
	for (struct job *job = worker->jobs; job; job = job->next)
		job_start(job);
	if (worker->settings->warmup > 0)
		worker_warm_up(worker);
	worker_poll_until(worker, gyre_clock() + bench_ns(worker->settings->bench.seconds));
	for (struct job *job = worker->jobs; job; job = job->next)
		job->stopping = true;
	worker_poll_until(worker, GYRE_NEVER);
	return NULL;
}

int worker_add_job(struct worker *worker, struct device *device, struct gyre_error *err)
{
	const struct bench_settings *settings = &worker->settings->bench;
	struct job *job = aligned_alloc(_Alignof(struct job), sizeof(*job));
	int rc;

	if (!job)
		return gyre_fail_nomem(err);
	*job = (struct job){
		.bench = { .workload = settings->workload,
			   .name = device->name,
			   .cpu = worker->cpu,
			   .block_size = device->block_size,
			   .blocks = device->blocks },
		.device = device,
		.worker = worker,
		.ios = calloc(settings->workload.depth, device->engine->io_size),
		.next = worker->jobs,
	};
	worker->jobs = job;
	rc = job->ios ? bench_job_init(&job->bench, settings->detail, err) : gyre_fail_nomem(err);
	if (!rc && worker->settings->overhead)
		rc = overhead_init(job, err);
	if (!rc && !worker->group)
		rc = gyre_nvme_group_create(&worker->group, err);
	if (rc)
		return rc;

	for (uint32_t i = 0; i < settings->workload.depth; i++)
		*job_io(job, i) = (struct io){
			.job = job,
			.buffer = { bench_job_buffer(&job->bench, i, false),
				    bench_job_buffer(&job->bench, i, true) },
		};
	return device->engine->open(job, err);
}

void worker_destroy(struct worker *worker)
{
	for (struct job *job; (job = worker->jobs);) {
		worker->jobs = job->next;
		if (job->channel)
			job->device->engine->close(job);
		overhead_destroy(job->overhead);
		bench_job_destroy(&job->bench);
		free(job->ios);
		free(job);
	}
	gyre_nvme_group_destroy(worker->group);
}
