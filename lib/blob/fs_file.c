/* What a file needs that must wait: opening, growing, truncating and syncing. */
#include "blob/fs.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct gyre_blob_attr fs_size_attr(uint64_t size, char text[FS_SIZE_TEXT])
{
	return (struct gyre_blob_attr){ "size", text,
					snprintf(text, FS_SIZE_TEXT, "%" PRIu64, size) };
}

int fs_check_status(uint16_t status, struct gyre_error *err)
{
	switch (status & GYRE_STATUS_CODE_MASK) {
	case GYRE_STATUS_SUCCESS:
		return 0;
	case GYRE_STATUS_CAPACITY_EXCEEDED:
		return gyre_fail(err, -ENOSPC, "No space left on device: the store is full");
	case GYRE_STATUS_WRITE_PROTECTED:
		return gyre_fail(err, -EROFS, "the store is read-only");
	default:
		return gyre_fail(err, -EIO, "the store's device failed: %s",
				 gyre_status_text(status));
	}
}

uint64_t gyre_file_size(const struct gyre_file *file)
{
	return file->size;
}

static int execute(struct gyre_file *file, unsigned int op, uint64_t lba, uint64_t blocks,
		   struct gyre_error *err)
{
	const struct iovec iov = { file->edges, file->fs->block_size };
	const struct gyre_bdev_request request = {
		.op = op, .lba = lba, .blocks = blocks, .iov = &iov, .iovcnt = 1
	};

	return fs_check_status(gyre_bdev_execute(file->handle, &request), err);
}

static bool is_writable(const struct gyre_file *file)
{
	return !gyre_bdev_get_info(file->bdev)->read_only;
}

void fs_file_trim(struct gyre_file *file)
{
	const struct gyre_fs *fs = file->fs;
	uint64_t lba =
		GYRE_DIV_UP(file->size, fs->cluster_size) * (fs->cluster_size / fs->block_size);

	if (is_writable(file))
		execute(file, GYRE_BDEV_UNMAP, lba, gyre_bdev_blocks(file->bdev) - lba, NULL);
}

/* After a timeout, what is left stays for another attempt. */
static int detach(struct gyre_file *file, struct gyre_error *err)
{
	int rc = gyre_bdev_close(file->handle, err);

	if (rc)
		return rc;
	file->handle = NULL;
	rc = file->bdev ? gyre_bdev_delete(file->bdev, err) : 0;
	if (rc)
		return rc;
	file->bdev = NULL;
	free(file->edges);
	file->edges = NULL;
	return 0;
}

static int attach(struct gyre_file *file, struct gyre_error *err)
{
	const struct gyre_blob_open_options as_bdev = { .size = sizeof(as_bdev),
							.product = "File" };
	struct gyre_bdev_open_options options = { .size = sizeof(options),
						  .exclusive = true,
						  .user = "the file layer" };
	int rc;

	file->edges = malloc(2 * (size_t)file->fs->block_size);
	rc = file->edges ? gyre_blob_open(file->blob, &as_bdev, &file->bdev, err)
			 : gyre_fail_nomem(err);
	if (!rc) {
		options.write = is_writable(file);
		rc = gyre_bdev_open(gyre_bdev_get_info(file->bdev)->name, &options, &file->handle,
				    err);
	}
	if (rc)
		detach(file, NULL);
	return rc;
}

int fs_file_open(struct gyre_file *file, struct gyre_error *err)
{
	if (!file->opens) {
		int rc = attach(file, err);

		if (rc)
			return rc;
		file->fs->open_files++;
		fs_file_trim(file);
	}
	file->opens++;
	return 0;
}

int fs_file_close(struct gyre_file *file, struct gyre_error *err)
{
	int synced = file->handle ? fs_file_sync(file, err) : 0;

	if (file->opens == 1) {
		int rc = detach(file, err);

		if (rc)
			return rc;
		file->fs->open_files--;
	}
	file->opens--;
	return synced;
}

/* A commit makes the data durable first, so a size never covers bytes that were not written. */
static int commit_size(struct gyre_file *file, uint64_t size, struct gyre_error *err)
{
	char text[FS_SIZE_TEXT];
	const struct gyre_blob_change change = { file->blob, fs_size_attr(size, text) };
	int rc = gyre_blob_store_commit(file->fs->store, &change, 1, err);

	if (!rc)
		file->size = file->committed_size = size;
	return rc;
}

int fs_file_sync(struct gyre_file *file, struct gyre_error *err)
{
	if (file->size != file->committed_size)
		return commit_size(file, file->size, err);
	return is_writable(file) ? execute(file, GYRE_BDEV_FLUSH, 0, 0, err) : 0;
}

static int zero_from_end(struct gyre_file *file, uint64_t until, struct gyre_error *err)
{
	uint32_t block_size = file->fs->block_size, kept = file->size % block_size;
	uint64_t lba = file->size / block_size;

	if (kept) {
		int rc = execute(file, GYRE_BDEV_READ, lba, 1, err);

		if (!rc && !gyre_is_zero(file->edges + kept, block_size - kept)) {
			memset(file->edges + kept, 0, block_size - kept);
			rc = execute(file, GYRE_BDEV_WRITE, lba, 1, err);
		}
		if (rc)
			return rc;
		lba++;
	}
	return execute(file, GYRE_BDEV_UNMAP, lba, GYRE_DIV_UP(until, block_size) - lba, err);
}

int fs_file_prepare(struct gyre_file *file, uint64_t offset, uint64_t end, struct gyre_error *err)
{
	const struct gyre_fs *fs = file->fs;
	uint64_t limit = (uint64_t)GYRE_BLOB_MAX_CLUSTERS * fs->cluster_size;
	int rc = 0;

	if (end > limit || end < offset)
		return gyre_fail(err, -EFBIG, "a file in this store has at most %" PRIu64 " bytes",
				 limit);
	if (end > gyre_bdev_blocks(file->bdev) * fs->block_size)
		rc = gyre_blob_resize(file->blob, GYRE_MIN(2 * end, limit), err);
	return rc || offset <= file->size ? rc : zero_from_end(file, offset, err);
}

int fs_file_truncate(struct gyre_file *file, uint64_t size, struct gyre_error *err)
{
	int rc = fs_file_prepare(file, size, size, err);

	if (!rc)
		rc = commit_size(file, size, err);
	if (!rc)
		fs_file_trim(file);
	return rc;
}
