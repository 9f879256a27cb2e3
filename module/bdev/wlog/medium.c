/* Opens, maps and syncs a log's file, in the way that suits what it lies on. */
#include "medium.h"

#include "pmem.h"

#include <fcntl.h>
#include <libgen.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define OPEN_FLAGS (O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK)

int medium_open(struct medium *medium, const char *path, bool may_create, struct gyre_error *err)
{
	struct stat status;

	*medium = (struct medium){ .path = path, .fd = open(path, OPEN_FLAGS) };
	if (medium->fd < 0 && errno == ENOENT && may_create) {
		medium->fd = open(path, OPEN_FLAGS | O_CREAT | O_EXCL, 0600);
		medium->created = medium->fd >= 0;
	}
	if (medium->fd < 0 || fstat(medium->fd, &status))
		return gyre_fail_errno(err, "cannot open log_path \"%s\"", path);
	if (!S_ISREG(status.st_mode))
		return gyre_fail(err, -EINVAL, "log_path \"%s\" is not a regular file", path);
	if (flock(medium->fd, LOCK_EX | LOCK_NB)) {
		if (errno != EWOULDBLOCK)
			return gyre_fail_errno(err, "cannot lock log_path \"%s\"", path);
		medium->created = false;
		return gyre_fail(err, -EBUSY, "log_path \"%s\" is in use by another write log",
				 path);
	}
	medium->size = status.st_size;
	return 0;
}

static int sync_folder(const char *path)
{
	char *copy = realpath(path, NULL);
	int fd = copy ? open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
	int rc = fd < 0 || fsync(fd) ? -errno : 0;

	if (fd >= 0)
		close(fd);
	free(copy);
	return rc;
}

/* All the space is taken now, so that no later write can lack it. A copied log has holes too. */
static int take_space(const struct medium *medium)
{
	return -posix_fallocate(medium->fd, 0, medium->size);
}

static int empty_file(struct medium *medium, size_t size)
{
	int rc;

	medium->size = size;
	rc = ftruncate(medium->fd, 0) ? -errno : take_space(medium);
	if (!rc && fsync(medium->fd))
		rc = -errno;
	return rc ? rc : sync_folder(medium->path);
}

static int transfer(const struct medium *medium, size_t offset, size_t size, bool write)
{
	while (size) {
		ssize_t done = write ? pwrite(medium->fd, medium->image + offset, size, offset)
				     : pread(medium->fd, medium->image + offset, size, offset);

		if (done < 0 && errno == EINTR)
			continue;
		if (done <= 0)
			return done ? -errno : -EIO;
		offset += done;
		size -= done;
	}
	return 0;
}

static bool map_pmem(struct medium *medium)
{
	const struct libpmem *pmem = libpmem_load();
	size_t mapped = 0;
	int is_pmem = 0;
	void *image = pmem ? pmem->map_file(medium->path, 0, 0, 0, &mapped, &is_pmem) : NULL;

	if (!image)
		return false;
	if (!is_pmem || mapped != medium->size) {
		pmem->unmap(image, mapped);
		return false;
	}
	medium->pmem = pmem;
	medium->image = image;
	return true;
}

static int map(struct medium *medium)
{
	struct statfs system;
	bool shared;

	if (map_pmem(medium)) {
		medium->kind = MEDIUM_PMEM;
		/* Or each page's first store waits for the file system. Old kernels lack it. */
		madvise(medium->image, medium->size, MADV_POPULATE_WRITE);
		return 0;
	}
	if (fstatfs(medium->fd, &system))
		return -errno;
	shared = system.f_type == TMPFS_MAGIC;
	medium->kind = shared ? MEDIUM_TMPFS : MEDIUM_FILE;
	medium->image = mmap(NULL, medium->size, PROT_READ | PROT_WRITE,
			     MAP_POPULATE | (shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS),
			     shared ? medium->fd : -1, 0);
	if (medium->image != MAP_FAILED)
		return 0;
	medium->image = NULL;
	return -errno;
}

int medium_load(struct medium *medium, size_t size, struct gyre_error *err)
{
	int rc = size ? empty_file(medium, size) : take_space(medium);

	if (!rc)
		rc = map(medium);
	/* Space that has been written once syncs without a change of the file's metadata. */
	if (!rc && medium->kind == MEDIUM_FILE)
		rc = transfer(medium, 0, medium->size, size);
	if (rc)
		return gyre_fail(err, rc, "cannot set up %zu MiB in log_path \"%s\": %s",
				 medium->size >> 20, medium->path, strerror(-rc));
	return 0;
}

void medium_close(struct medium *medium)
{
	if (medium->pmem)
		medium->pmem->unmap(medium->image, medium->size);
	else if (medium->image)
		munmap(medium->image, medium->size);
	if (medium->fd >= 0)
		close(medium->fd);
}

int medium_write_out(const struct medium *medium, size_t offset, size_t size)
{
	if (medium->kind == MEDIUM_PMEM)
		medium->pmem->flush(medium->image + offset, size);
	return medium->kind == MEDIUM_FILE ? transfer(medium, offset, size, true) : 0;
}

int medium_sync(const struct medium *medium)
{
	if (medium->kind == MEDIUM_PMEM)
		medium->pmem->drain();
	return medium->kind == MEDIUM_FILE && fdatasync(medium->fd) ? -errno : 0;
}
