/* Opens a file or block device, and finds its geometry and whether it can take direct I/O. */
#include "disk.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define SECTOR_SIZE 512
/* Enough for direct I/O on any file system that does not say what it needs. */
#define SAFE_ALIGNMENT 4096

static int probe_device(struct file *file, const struct file_args *args, struct gyre_error *err)
{
	unsigned int physical;
	int logical, read_only;

	if (ioctl(file->fd, BLKSSZGET, &logical) || ioctl(file->fd, BLKPBSZGET, &physical) ||
	    ioctl(file->fd, BLKROGET, &read_only))
		return gyre_fail_errno(err, "cannot read the geometry of %s", args->filename);
	if (read_only && !args->readonly)
		return gyre_fail(err, -EROFS, "%s is a read-only device; set readonly",
				 args->filename);
	if (args->block_size % logical)
		return gyre_fail(
			err, -EINVAL,
			"block_size %u is not a multiple of %s's own, %d; leave it out to use that",
			args->block_size, args->filename, logical);

	file->block_size = args->block_size ? args->block_size : (uint32_t)logical;
	file->physical_block_size = physical % file->block_size ? 0 : physical;
	file->alignment = GYRE_MIN(logical, SAFE_ALIGNMENT);
	return 0;
}

/* An alignment of 0 means that direct I/O is not to be had. */
static int probe_file(struct file *file, const struct file_args *args, struct gyre_error *err)
{
	uint32_t least_block = SECTOR_SIZE;

	file->alignment = SAFE_ALIGNMENT;
#ifdef STATX_DIOALIGN
	struct statx stx = { 0 };

	/* A sandbox may refuse the call. A passing failure must not choose the block size. */
	if (statx(file->fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &stx) && errno != ENOSYS &&
	    errno != EPERM)
		return gyre_fail_errno(err, "cannot examine %s", args->filename);
	if (stx.stx_mask & STATX_DIOALIGN) {
		file->alignment = GYRE_MAX(stx.stx_dio_mem_align, stx.stx_dio_offset_align);
		if (file->alignment > SAFE_ALIGNMENT)
			file->alignment = 0;
		else
			least_block = GYRE_MAX(least_block, stx.stx_dio_offset_align);
	}
#endif
	file->block_size = args->block_size ? args->block_size : least_block;
	if (file->alignment && file->block_size % file->alignment)
		file->alignment = 0;
	return 0;
}

static int probe(struct file *file, const struct file_args *args, struct gyre_error *err)
{
	struct stat st;
	int rc = 0;

	if (fstat(file->fd, &st))
		return gyre_fail_errno(err, "cannot examine %s", args->filename);
	file->is_device = S_ISBLK(st.st_mode);
	if (file->is_device)
		rc = probe_device(file, args, err);
	else if (S_ISREG(st.st_mode))
		rc = probe_file(file, args, err);
	else
		rc = gyre_fail(err, -EINVAL,
			       "filename %s is neither a regular file nor a block device",
			       args->filename);
	if (rc)
		return rc;

	/* Either call also takes O_NONBLOCK off again. */
	file->direct = file->alignment && !fcntl(file->fd, F_SETFL, O_DIRECT);
	if (file->direct)
		return 0;
	if ((file->alignment && errno != EINVAL) || fcntl(file->fd, F_SETFL, 0))
		return gyre_fail_errno(err, "cannot set up %s", args->filename);
	file->alignment = 1;
	return 0;
}

int file_open(struct file *file, const struct file_args *args, struct gyre_error *err)
{
	/* O_NONBLOCK, or a FIFO would hold the call for ever. */
	int flags = (args->readonly ? O_RDONLY : O_RDWR) | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
	int rc;

	file->fd = open(args->filename, flags);
	if (file->fd < 0)
		return gyre_fail_errno(err, "cannot open %s for %s", args->filename,
				       args->readonly ? "reading" : "writing");
	/* Only a sign to offline tools that the file is in use. */
	flock(file->fd, LOCK_SH | LOCK_NB);
	pthread_mutex_init(&file->sync_lock, NULL);
	rc = probe(file, args, err);
	if (rc)
		file_close(file);
	return rc;
}

void file_close(struct file *file)
{
	pthread_mutex_destroy(&file->sync_lock);
	close(file->fd);
}

int file_blocks(const struct file *file, const char *path, uint64_t *blocks, struct gyre_error *err)
{
	off_t size = lseek(file->fd, 0, SEEK_END);

	if (size < 0)
		return gyre_fail_errno(err, "cannot find the size of %s", path);
	if (size < file->block_size)
		return gyre_fail(err, -EINVAL,
				 "%s holds %" PRId64
				 " bytes, less than one block of %u; make it larger first",
				 path, (int64_t)size, file->block_size);
	*blocks = size / file->block_size;
	return 0;
}
