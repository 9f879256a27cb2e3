/* The flags that both benchmarks take, and setting up a job. */
#include "common/bench.h"
#include "util/parse.h"

#include "common/app.h"

#include <gyre/control.h>
#include <gyre/log.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

struct bench_settings bench_settings = { .workload.read_percent = WORKLOAD_NO_MIX };

static int parse_mix(const char *text, void *variable, struct gyre_error *err)
{
	uint64_t percent;
	int rc = parse_uint(text, 0, 100, &percent, err);

	if (!rc)
		((struct workload *)variable)->read_percent = percent;
	return rc;
}

const struct app_option bench_options[] = {
	APP_OPTION("-q --io-depth", "N", &bench_settings.workload.depth,
		   "I/Os that each job keeps in flight", .min = 1, .max = WORKLOAD_MAX_DEPTH),
	APP_OPTION("-o --io-size", "SIZE", &bench_settings.workload.io_size,
		   "bytes per I/O, such as 4096 or 128k", .is_size = true, .min = 1,
		   .max = WORKLOAD_MAX_IO_SIZE),
	APP_OPTION("-t --time", "SECONDS", &bench_settings.seconds,
		   "how long to measure; may be a fraction", .max = WORKLOAD_MAX_SECONDS),
	APP_OPTION("-M --rwmixread", "PERCENT", &bench_settings.workload,
		   "share of reads under rw and randrw (default: 50)", .parse = parse_mix),
	APP_OPTION("-F --zipf", "THETA", &bench_settings.workload.zipf_theta,
		   "skew random offsets by Zipf's law; try 1.2", .max = WORKLOAD_MAX_THETA),
	APP_OPTION("--output-json", "FILE", &bench_settings.json_path,
		   "also write the results to this file"),
	{ 0 },
};

int bench_check_settings(const struct bench_settings *settings, struct gyre_error *err)
{
	const struct workload *workload = &settings->workload;
	FILE *file;

	if (workload->pattern && !pattern_is_mixed(workload->pattern) &&
	    workload->read_percent != WORKLOAD_NO_MIX)
		gyre_log(GYRE_LOG_NOTICE, "-M has no effect on -w %s, only on rw and randrw",
			 pattern_name(workload->pattern));
	if (!settings->json_path)
		return 0;
	file = fopen(settings->json_path, "ae");
	if (!file)
		return gyre_fail_errno(err, "--output-json: cannot write %s", settings->json_path);
	fclose(file);
	return 0;
}

int bench_check_complete(const struct workload *workload, double seconds, struct gyre_error *err)
{
	if (!workload->depth)
		return gyre_fail(err, -EINVAL, "the queue depth is missing; try -q 32");
	if (!workload->io_size)
		return gyre_fail(err, -EINVAL, "the I/O size is missing; try -o 4096");
	if (!workload->pattern)
		return gyre_fail(err, -EINVAL, "the pattern is missing; try -w randread");
	if (!bench_ns(seconds))
		return gyre_fail(err, -EINVAL, "the time is missing or 0; try -t 10");
	return 0;
}

uint64_t bench_patience(void)
{
	return app_stop_requested() ? 2 * GYRE_NS_PER_SEC : GYRE_DRAIN_TIMEOUT;
}

#define PAGE 4096

size_t bench_whole_pages(size_t size)
{
	return GYRE_DIV_UP(size, PAGE) * PAGE;
}

void *bench_job_alloc(const struct bench_job *job, size_t size)
{
	return gyre_dma_alloc(size, PAGE, gyre_cpu_node(job->cpu));
}

static size_t buffer_stride(const struct bench_job *job)
{
	return bench_whole_pages(job->workload.io_size);
}

static int buffers_alloc(struct bench_job *job, char **buffers, struct gyre_error *err)
{
	size_t size = buffer_stride(job) * job->workload.depth;

	*buffers = bench_job_alloc(job, size);
	if (!*buffers)
		return gyre_fail(
			err, -ENOMEM,
			"no memory for %zu MiB of buffers (-q %u times -o %u); lower either",
			size >> 20, job->workload.depth, job->workload.io_size);
	return 0;
}

int bench_job_init(struct bench_job *job, bool time_all, struct gyre_error *err)
{
	const struct workload *workload = &job->workload;
	uint32_t reads = workload_read_percent(workload);
	int rc = workload_check_device(workload, job->name, job->block_size, job->blocks, err);

	if (rc)
		return rc;
	generator_init(&job->generator, workload, job->block_size, job->first_block, job->blocks);
	rc = meter_init(&job->meter, time_all, err);
	if (!rc && (reads > 0 || pattern_verifies(workload->pattern)))
		rc = buffers_alloc(job, &job->read_buffers, err);
	if (!rc && reads < 100 && workload->pattern <= PATTERN_RANDRW) {
		rc = buffers_alloc(job, &job->write_buffers, err);
		if (!rc)
			random_fill(&job->generator.random, job->write_buffers,
				    buffer_stride(job) * workload->depth);
	}
	return rc;
}

void bench_job_destroy(struct bench_job *job)
{
	meter_destroy(&job->meter);
	gyre_dma_free(job->read_buffers);
	gyre_dma_free(job->write_buffers);
}

struct iovec bench_job_buffer(const struct bench_job *job, uint32_t index, bool read)
{
	char *buffers = read ? job->read_buffers : job->write_buffers;

	if (!buffers)
		return (struct iovec){ 0 };
	return (struct iovec){ buffers + index * buffer_stride(job), job->workload.io_size };
}

void bench_job_fail(struct bench_job *job, int code, const char *format, ...)
{
	char text[sizeof(job->error.message)];
	va_list args;

	if (job->error.code)
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	gyre_error_set(&job->error, code, "%s: %s", job->name, text);
	gyre_log(GYRE_LOG_ERROR, "%s", job->error.message);
}

void bench_job_fail_io(struct bench_job *job, const char *operation, uint64_t block,
		       const char *reason)
{
	job->meter.counts.failed++;
	bench_job_fail(job, -EIO, "%s at block %" PRIu64 " failed: %s", operation, block, reason);
}

void bench_job_fail_stuck(struct bench_job *job, uint32_t stuck, uint64_t waited)
{
	job->meter.counts.timed_out = stuck;
	bench_job_fail(job, -ETIMEDOUT, "%u I/Os are stuck: none has completed for %u seconds",
		       stuck, (unsigned int)(waited / GYRE_NS_PER_SEC));
}
