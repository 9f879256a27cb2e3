/* Blocking I/O for control tasks, on whole blocks with whatever metadata they have. */
#include "util/status.h"

#include <gyre/bdev_store.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define PAGE		4096
#define ABORT_RETRIES	3
#define MEMORY_PATIENCE (2 * GYRE_NS_PER_SEC)
#define MEMORY_PAUSE_US 10000

static const struct gyre_bdev_info *info_of(const struct gyre_bdev_handle *handle)
{
	return gyre_bdev_get_info(gyre_bdev_of(handle));
}

static size_t separate_metadata(const struct gyre_bdev_info *info)
{
	return info->dif.interleaved ? 0 : info->dif.md_size;
}

uint64_t gyre_bdev_blocks_for(const struct gyre_bdev_info *info, uint64_t bytes)
{
	return (bytes + info->dif.data_size - 1) / info->dif.data_size;
}

uint16_t gyre_bdev_run(struct gyre_bdev_handle *handle, unsigned int op, unsigned int flags,
		       uint64_t lba, uint64_t blocks, void *buffer)
{
	const struct gyre_bdev_info *info = info_of(handle);
	const struct iovec iov = { buffer, blocks * info->block_size };
	const struct gyre_bdev_request_ext ext = {
		.size = sizeof(ext),
		.metadata = buffer && separate_metadata(info) ? (char *)buffer + iov.iov_len : NULL,
		.skip_checks = info->dif_checks,
	};
	const struct gyre_bdev_request request = {
		.op = op,
		.flags = flags,
		.lba = lba,
		.blocks = blocks,
		.iov = &iov,
		.iovcnt = !!buffer,
		.ext = buffer && info->dif.md_size ? &ext : NULL,
	};
	unsigned int retries = 0;
	uint16_t status;

	do
		status = gyre_bdev_execute(handle, &request);
	while (gyre_status_is_abort(status) && retries++ < ABORT_RETRIES);
	return status;
}

static int report(const struct gyre_bdev_handle *handle, const char *verb, uint64_t lba,
		  uint16_t status, struct gyre_error *err)
{
	if (!status)
		return 0;
	return gyre_fail(err, status_to_errno(status),
			 "cannot %s block %" PRIu64 " of bdev \"%s\": %s", verb, lba,
			 info_of(handle)->name, gyre_status_text(status));
}

bool gyre_store_await_memory(int rc, uint64_t *deadline)
{
	unsigned int token;

	if (rc != -ENOMEM)
		return false;
	if (!*deadline)
		*deadline = gyre_clock() + MEMORY_PATIENCE;
	if (gyre_clock() >= *deadline)
		return false;
	token = gyre_blocking_begin();
	usleep(MEMORY_PAUSE_US);
	gyre_blocking_end(token);
	return true;
}

static int transfer(struct gyre_bdev_handle *handle, uint64_t lba, const char *from, char *to,
		    size_t size, unsigned int flags, struct gyre_error *err)
{
	const struct gyre_bdev_info *info = info_of(handle);
	size_t count = gyre_bdev_blocks_for(info, size), step = info->dif.data_size;
	uint64_t deadline = 0;
	uint16_t status;
	char *buffer;

	if (!size)
		return 0;
	/* A caller takes a failure for the disk's: a mirror would drop the member. */
	do
		buffer = gyre_dma_alloc(count * (info->block_size + separate_metadata(info)), PAGE,
					GYRE_ANY_NODE);
	while (!buffer && gyre_store_await_memory(-ENOMEM, &deadline));
	if (!buffer)
		return gyre_fail_nomem(err);
	for (size_t i = 0; from && i < count; i++)
		memcpy(buffer + i * info->block_size, from + i * step,
		       GYRE_MIN(step, size - i * step));
	status = gyre_bdev_run(handle, from ? GYRE_BDEV_WRITE : GYRE_BDEV_READ, flags, lba, count,
			       buffer);
	for (size_t i = 0; to && i < count; i++)
		memcpy(to + i * step, buffer + i * info->block_size,
		       GYRE_MIN(step, size - i * step));
	gyre_dma_free(buffer);
	return report(handle, from ? "write" : "read", lba, status, err);
}

int gyre_bdev_read_data(struct gyre_bdev_handle *handle, uint64_t lba, void *data, size_t size,
			struct gyre_error *err)
{
	return transfer(handle, lba, NULL, data, size, 0, err);
}

int gyre_bdev_write_data(struct gyre_bdev_handle *handle, uint64_t lba, const void *data,
			 size_t size, unsigned int flags, struct gyre_error *err)
{
	return transfer(handle, lba, data, NULL, size, flags, err);
}

int gyre_bdev_flush(struct gyre_bdev_handle *handle, struct gyre_error *err)
{
	uint16_t status = gyre_bdev_run(handle, GYRE_BDEV_FLUSH, 0, 0, 0, NULL);

	if (status)
		return gyre_fail(err, status_to_errno(status), "cannot flush bdev \"%s\": %s",
				 info_of(handle)->name, gyre_status_text(status));
	return 0;
}

int gyre_bdev_erase_head(struct gyre_bdev_handle *handle, struct gyre_error *err)
{
	uint64_t blocks = GYRE_MIN(gyre_bdev_blocks_for(info_of(handle), GYRE_STORE_HEAD),
				   gyre_bdev_blocks(gyre_bdev_of(handle)));

	return report(handle, "erase from", 0,
		      gyre_bdev_run(handle, GYRE_BDEV_WRITE_ZEROES, GYRE_BDEV_FUA, 0, blocks, NULL),
		      err);
}
