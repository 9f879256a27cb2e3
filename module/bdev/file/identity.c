/* Derives a UUID that a file or block device keeps for as long as it keeps its data. */
#include "disk.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

struct mix {
	struct gyre_uuid uuid;
	int error;
};

/* A source that is missing is left out. One that fails only for now would change the identity. */
static bool failed(struct mix *mix, bool failure)
{
	if (failure && (errno == ENOMEM || errno == EMFILE || errno == ENFILE || errno == EIO))
		mix->error = errno;
	return failure;
}

/* Folds a short file's contents into the UUID, and says whether it had any. */
static bool mix_contents(struct mix *mix, const char *path)
{
	struct gyre_uuid base = mix->uuid;
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	char text[1024];
	ssize_t size;

	if (failed(mix, fd < 0))
		return false;
	size = read(fd, text, sizeof(text));
	failed(mix, size < 0);
	close(fd);
	if (size <= 1) /* at most a newline */
		return false;
	gyre_uuid_derive(&mix->uuid, &base, text, size);
	return true;
}

static void mix_numbers(struct mix *mix, uint64_t a, uint64_t b)
{
	const uint64_t numbers[] = { a, b };
	struct gyre_uuid base = mix->uuid;

	gyre_uuid_derive(&mix->uuid, &base, numbers, sizeof(numbers));
}

static bool mix_attribute(struct mix *mix, const struct statx *stx, const char *folder,
			  const char *name)
{
	char path[128];

	snprintf(path, sizeof(path), "/sys/dev/block/%u:%u/%s/%s", stx->stx_rdev_major,
		 stx->stx_rdev_minor, folder, name);
	return mix_contents(mix, path);
}

/* A device's node and number can change at every boot, so prefer what the disk calls itself. */
static void mix_device(struct mix *mix, const struct statx *stx)
{
	static const char *const names[] = {
		"wwid", "device/wwid", "dm/uuid", "md/uuid", "serial", "loop/backing_file",
	};
	const char *disk = mix_attribute(mix, stx, ".", "start") ? ".." : ".";

	for (size_t i = 0; i < GYRE_ARRAY_SIZE(names); i++) {
		if (mix_attribute(mix, stx, disk, names[i])) {
			mix_attribute(mix, stx, disk, "loop/offset");
			return;
		}
	}
	mix_numbers(mix, stx->stx_rdev_major, stx->stx_rdev_minor);
}

static void mix_file(struct mix *mix, const struct file *file)
{
	struct statx stx = { 0 };
	struct statvfs fs;

	if (failed(mix, statx(file->fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &stx)))
		return; /* so it gets a random one */
	if (!mix_contents(mix, "/etc/machine-id"))
		mix_contents(mix, "/proc/sys/kernel/hostname");
	if (file->is_device) {
		mix_device(mix, &stx);
		return;
	}

	if (!failed(mix, fstatvfs(file->fd, &fs)) && fs.f_fsid)
		mix_numbers(mix, fs.f_fsid, 0);
	else
		mix_numbers(mix, stx.stx_dev_major, stx.stx_dev_minor);
	mix_numbers(mix, stx.stx_ino, 0);
	if (stx.stx_mask & STATX_BTIME)
		mix_numbers(mix, stx.stx_btime.tv_sec, stx.stx_btime.tv_nsec);
}

int file_uuid(const struct file *file, const char *path, struct gyre_uuid *uuid,
	      struct gyre_error *err)
{
	struct mix mix = { 0 };

	mix_file(&mix, file);
	if (mix.error)
		return gyre_fail(
			err, -mix.error,
			"cannot work out the identity of %s: %s; try again, or give a uuid", path,
			strerror(mix.error));
	*uuid = mix.uuid;
	return 0;
}
