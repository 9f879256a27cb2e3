/* A job's data path. Each completion starts the next I/O, so there is no poller and no free list.
 */
#include "interleave.h"

#include <gyre/log.h>
#include <stdlib.h>

struct io {
	struct gyre_bdev_request request;
	struct job *job;
	struct meter_stamp stamp;
	struct iovec buffer[2]; /* for writing, for reading */
} __attribute__((aligned(GYRE_CACHE_LINE)));

static struct io *io_of(struct gyre_bdev_request *request)
{
	return gyre_container_of(request, struct io, request);
}

static enum job_state job_state(const struct job *job)
{
	return __atomic_load_n(&job->state, __ATOMIC_RELAXED);
}

/* The job may be freed as soon as its last I/O has done this. */
static void release(struct job *job)
{
	if (!__atomic_sub_fetch(&job->busy, 1, __ATOMIC_RELEASE))
		gyre_control_notify();
}

static void leave_measurement(struct job *job)
{
	if (!--job->measured)
		job->bench.end = gyre_clock();
}

static void note_failure(struct job *job, const struct gyre_bdev_request *request)
{
	static const char *const names[] = {
		[GYRE_BDEV_READ] = "read",   [GYRE_BDEV_WRITE] = "write",
		[GYRE_BDEV_UNMAP] = "unmap", [GYRE_BDEV_WRITE_ZEROES] = "write_zeroes",
		[GYRE_BDEV_FLUSH] = "flush", [GYRE_BDEV_RESET] = "reset",
	};

	bench_job_fail_io(&job->bench, names[request->op], request->lba,
			  gyre_status_text(request->status));
	if (!job->keep_going)
		job_stop(job, JOB_ABORTING);
}

static inline __attribute__((always_inline)) void plain_submit(struct job *job, struct io *io,
							       uint64_t now, bool interleaved)
{
	struct gyre_bdev_request *request = &io->request;
	bool read, borrow;

	request->lba = generator_next(&job->bench.generator, &read);
	borrow = read && gyre_bdev_shortcuts(job->handle) & job->borrow_if;
	request->op = read ? GYRE_BDEV_READ : job->write_op;
	request->flags = borrow ? GYRE_BDEV_BORROW : 0;
	request->iov = borrow ? NULL : &io->buffer[read];
	request->iovcnt = !borrow;
	if (interleaved)
		interleave_protect(job, request);
	meter_submit(&job->bench.meter, &io->stamp, now);
	gyre_bdev_submit(job->handle, request);
}

/* For all but the common case: a failure, a stop, or interleaved metadata. */
static __attribute__((noinline, cold)) void plain_done_any(struct gyre_bdev_request *request)
{
	struct io *io = io_of(request);
	struct job *job = io->job;

	if (job_state(job) == JOB_ABANDONED)
		return;
	if (io->request.status)
		note_failure(job, &io->request);
	else
		meter_complete(&job->bench.meter, &io->stamp);
	if (job_state(job) == JOB_RUNNING) {
		plain_submit(job, io, 0, job->interleaved);
		return;
	}
	leave_measurement(job);
	release(job);
}

static void plain_done(struct gyre_bdev_request *request)
{
	struct io *io = io_of(request);
	struct job *job = io->job;

	if (gyre_unlikely(request->status | job_state(job)))
		plain_done_any(request);
	else
		plain_submit(job, io, meter_complete(&job->bench.meter, &io->stamp), false);
}

/* Without metadata. */
static void *verified_data(const struct job *job, const struct verify_lane *lane)
{
	return bench_job_buffer(&job->bench, lane->index, true).iov_base;
}

static void verify_submit(struct job *job, struct io *io, const struct verify_lane *lane)
{
	void *data = verified_data(job, lane);

	io->request.lba = verify_prepare(lane, data);
	io->request.op = lane->step == VERIFY_WRITE ? GYRE_BDEV_WRITE : GYRE_BDEV_READ;
	if (job->interleaved) {
		interleave_spread(job, io->request.iov->iov_base, data);
		interleave_protect(job, &io->request);
	}
	gyre_bdev_submit(job->handle, &io->request);
}

static bool aborted_by_reset(const struct job *job, uint16_t status)
{
	status &= GYRE_STATUS_CODE_MASK;
	return job->bench.workload.pattern == PATTERN_RESET &&
	       (status == GYRE_STATUS_ABORT_REQUESTED ||
		status == GYRE_STATUS_ABORTED_SQ_DELETION || status == GYRE_STATUS_HOST_ABORTED);
}

/* Takes a step that the device completed. A whole cycle counts as one I/O. */
static void verify_advance(struct job *job, struct io *io, struct verify_lane *lane)
{
	bool ends_cycle = lane->step == VERIFY_READ_BACK;
	struct meter *meter = &job->bench.meter;
	void *data = verified_data(job, lane);
	struct gyre_error err;
	uint64_t now = 0;

	if (job->interleaved && lane->step != VERIFY_WRITE)
		interleave_gather(job, data, io->request.iov->iov_base);
	__atomic_store_n(&job->steps, job->steps + 1, __ATOMIC_RELAXED);
	if (verify_complete(lane, data, &err)) {
		meter->counts.failed++;
		if (job->bench.error.code && job->keep_going)
			gyre_log_limited(GYRE_LOG_ERROR, "%s: %s", job->name, err.message);
		bench_job_fail(&job->bench, err.code, "%s", err.message);
		if (!job->keep_going)
			job_stop(job, JOB_ABORTING);
	} else if (ends_cycle) {
		now = meter_complete(meter, &io->stamp);
	}
	if (!ends_cycle)
		return;
	if (job_state(job) == JOB_RUNNING) {
		meter_submit(meter, &io->stamp, now);
	} else {
		verify_wind_up(lane);
		leave_measurement(job);
	}
}

/* A step that failed is tried again, because only then does the lane know what its slot holds. */
static void verify_done(struct gyre_bdev_request *request)
{
	struct io *io = io_of(request);
	struct job *job = io->job;
	struct verify_lane *lane = &job->lanes[io - job->ios];
	enum job_state last_to_go_on = JOB_FINISHING;

	if (job_state(job) == JOB_ABANDONED)
		return;
	if (!request->status) {
		verify_advance(job, io, lane);
	} else if (!aborted_by_reset(job, request->status)) {
		note_failure(job, request);
		last_to_go_on = JOB_RUNNING;
	}
	if (lane->step != VERIFY_DONE && job_state(job) <= last_to_go_on) {
		verify_submit(job, io, lane);
		return;
	}
	if (lane->step < VERIFY_READ_FINAL)
		leave_measurement(job);
	release(job);
}

static void reset_done(struct gyre_bdev_request *request)
{
	struct job *job = gyre_container_of(request, struct job, reset);

	if (job_state(job) == JOB_ABANDONED)
		return;
	if (request->status)
		note_failure(job, request);
	job->resetting = false;
	release(job);
}

int io_start_reset(void *arg)
{
	struct job *job = arg;

	if (job->resetting || job_state(job) != JOB_RUNNING)
		return 0;
	job->resetting = true;
	job->reset = (struct gyre_bdev_request){ .done = reset_done, .op = GYRE_BDEV_RESET };
	__atomic_add_fetch(&job->busy, 1, __ATOMIC_RELAXED);
	gyre_bdev_submit(job->handle, &job->reset);
	return 0;
}

int io_start_all(void *arg)
{
	struct job *job = arg;
	uint32_t depth = job->bench.workload.depth;

	job->measured = depth;
	__atomic_store_n(&job->busy, depth, __ATOMIC_RELAXED);
	job->bench.start = gyre_clock();
	for (uint32_t i = 0; i < depth; i++) {
		if (job->lanes) {
			meter_submit(&job->bench.meter, &job->ios[i].stamp, 0);
			verify_submit(job, &job->ios[i], &job->lanes[i]);
		} else {
			plain_submit(job, &job->ios[i], 0, job->interleaved);
		}
	}
	return 0;
}

int io_create_all(struct job *job, uint64_t seed, struct gyre_error *err)
{
	const struct bench_job *bench = &job->bench;
	bool verifies = pattern_verifies(bench->workload.pattern);
	uint32_t depth = bench->workload.depth;
	int rc = interleave_alloc(job, err);

	if (rc)
		return rc;
	job->ios =
		aligned_alloc(JOB_ALIGNMENT, GYRE_DIV_UP(depth * sizeof(*job->ios), JOB_ALIGNMENT) *
						     JOB_ALIGNMENT);
	if (verifies)
		job->lanes = calloc(depth, sizeof(*job->lanes));
	if (!job->ios || (verifies && !job->lanes))
		return gyre_fail_nomem(err);

	job->range = (struct verify_range){
		.seed = seed,
		.first_block = bench->first_block,
		.slots = bench->generator.slots,
		.block_size = bench->block_size,
		.io_blocks = bench->generator.io_blocks,
		.lanes = depth,
	};
	for (uint32_t i = 0; i < depth; i++) {
		struct io *io = &job->ios[i];

		*io = (struct io){
			.request.done = verifies ? verify_done : plain_done,
			.request.blocks = bench->generator.io_blocks,
			.request.iov = &io->buffer[true],
			.request.iovcnt = 1,
			.job = job,
			.buffer = { bench_job_buffer(bench, i, false),
				    bench_job_buffer(bench, i, true) },
		};
		if (job->interleaved) {
			io->buffer[false] = interleave_buffer(job, i, false);
			io->buffer[true] = interleave_buffer(job, i, true);
			if (!verifies)
				io->request.done = plain_done_any;
		}
		if (verifies)
			verify_lane_init(&job->lanes[i], &job->range, i);
	}
	return 0;
}
