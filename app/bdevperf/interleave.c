/* Lays a job's data out between its bdev's metadata. */
#include "interleave.h"

#include <string.h>

static size_t block_size(const struct job *job)
{
	return (size_t)job->format.data_size + job->format.md_size;
}

static size_t buffer_size(const struct job *job)
{
	return job->bench.generator.io_blocks * block_size(job);
}

static size_t stride(const struct job *job)
{
	return bench_whole_pages(buffer_size(job));
}

int interleave_alloc(struct job *job, struct gyre_error *err)
{
	const struct bench_job *bench = &job->bench;

	if (!job->format.interleaved || (!bench->read_buffers && !bench->write_buffers))
		return 0;
	job->interleaved = bench_job_alloc(bench, 2 * stride(job) * bench->workload.depth);
	if (!job->interleaved)
		return gyre_fail_nomem(err);
	for (uint32_t i = 0; bench->write_buffers && i < bench->workload.depth; i++)
		interleave_spread(job, interleave_buffer(job, i, false).iov_base,
				  bench_job_buffer(bench, i, false).iov_base);
	return 0;
}

struct iovec interleave_buffer(const struct job *job, uint32_t index, bool read)
{
	return (struct iovec){ job->interleaved + (2 * (size_t)index + read) * stride(job),
			       buffer_size(job) };
}

void interleave_spread(const struct job *job, void *blocks, const void *data)
{
	size_t size = job->format.data_size;

	for (size_t i = 0; i < job->bench.generator.io_blocks; i++)
		memcpy((char *)blocks + i * block_size(job), (const char *)data + i * size, size);
}

void interleave_gather(const struct job *job, void *data, const void *blocks)
{
	size_t size = job->format.data_size;

	for (size_t i = 0; i < job->bench.generator.io_blocks; i++)
		memcpy((char *)data + i * size, (const char *)blocks + i * block_size(job), size);
}

void interleave_protect(const struct job *job, const struct gyre_bdev_request *request)
{
	const struct gyre_dif_blocks blocks = { request->iov, NULL, request->blocks };

	if (request->op == GYRE_BDEV_WRITE)
		gyre_dif_generate(&job->format, &blocks,
				  &(struct gyre_dif_tags){ .ref = request->lba });
}
