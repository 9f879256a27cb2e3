/* Replaces a file's contents atomically and durably. */
#include "util/file.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

static bool write_all(int fd, const char *data, size_t size)
{
	while (size) {
		ssize_t written = write(fd, data, size);

		if (written < 0 && errno != EINTR)
			return false;
		data += GYRE_MAX(written, 0);
		size -= GYRE_MAX(written, 0);
	}
	return true;
}

static int write_draft(const char *draft, const struct iovec *parts, size_t count,
		       struct gyre_error *err)
{
	bool written = true;
	int fd, rc = 0;

	/* One that a crash left may have been opened, or linked to, by anyone since. */
	unlink(draft);
	fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return gyre_fail_errno(err, "cannot create %s", draft);
	for (size_t i = 0; written && i < count; i++)
		written = write_all(fd, parts[i].iov_base, parts[i].iov_len);
	if (!written || fsync(fd))
		rc = gyre_fail_errno(err, "cannot write %s", draft);
	close(fd);
	return rc;
}

int file_replace(const char *path, const struct iovec *parts, size_t count, struct gyre_error *err)
{
	char draft[PATH_MAX], parent[PATH_MAX];
	int folder, rc;

	if (snprintf(draft, sizeof(draft), "%s.new", path) >= PATH_MAX)
		return gyre_fail(err, -ENAMETOOLONG, "the path %.64s... is too long", path);
	snprintf(parent, sizeof(parent), "%s", path);
	folder = open(dirname(parent), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (folder < 0)
		return gyre_fail_errno(err, "cannot open the folder of %s", path);
	rc = write_draft(draft, parts, count, err);
	if (!rc && (rename(draft, path) || fsync(folder)))
		rc = gyre_fail_errno(err, "cannot replace %s", path);
	if (rc)
		unlink(draft);
	close(folder);
	return rc;
}
