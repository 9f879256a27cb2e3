/* The state file on disk: one owner, a header that vouches for the rest, and atomic replacement. */
#include "state.h"
#include "util/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define VERSION	   1
#define MAX_SIZE   (256u << 20)
#define MAX_HEADER 4096

/* Two names for one file must lead to one lock, and a save must not replace a link. */
static int resolve(struct state_file *file, const char *path, struct gyre_error *err)
{
	const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
	char copy[PATH_MAX], folder[PATH_MAX];
	struct stat status;

	if (!*name || snprintf(copy, sizeof(copy), "%s", path) >= (int)sizeof(copy))
		return gyre_fail(err, -EINVAL, "\"%.200s\" cannot name the state file", path);
	if (!lstat(path, &status)) {
		file->path = realpath(path, NULL);
		if (!file->path || stat(file->path, &status))
			return gyre_fail_errno(err, "cannot follow the state file's path %s", path);
		if (!S_ISREG(status.st_mode))
			return gyre_fail(err, -EINVAL, "the state file %s is not a regular file",
					 path);
		return 0;
	}
	if (errno != ENOENT || !realpath(dirname(copy), folder))
		return gyre_fail_errno(err, "cannot reach the folder of the state file %s", path);
	if (asprintf(&file->path, "%s/%s", folder[1] ? folder : "", name) >= 0)
		return 0;
	file->path = NULL;
	return gyre_fail_nomem(err);
}

int state_file_open(struct state_file *file, const char *path, struct gyre_error *err)
{
	/* A name that is cut short here is too long for open as well. */
	char lock[PATH_MAX + 1];
	int rc;

	*file = (struct state_file){ .lock_fd = -1 };
	rc = resolve(file, path, err);
	if (rc)
		return rc;
	/* Each save gives the state a new inode, so the lock is on a file of its own. */
	snprintf(lock, sizeof(lock), "%s.lock", file->path);
	file->lock_fd = open(lock, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (file->lock_fd >= 0 && !flock(file->lock_fd, LOCK_EX | LOCK_NB))
		return 0;
	if (errno == EWOULDBLOCK)
		return gyre_fail(
			err, -EBUSY,
			"the state file %s is in use by another process; stop that, or choose another file",
			path);
	return gyre_fail_errno(err, "cannot lock %s.lock", file->path);
}

void state_file_close(struct state_file *file)
{
	if (file->lock_fd >= 0)
		close(file->lock_fd);
	free(file->path);
	*file = (struct state_file){ .lock_fd = -1 };
}

static int check_header(const struct gyre_json *header, const char *calls, size_t size,
			struct gyre_error *err)
{
	const struct gyre_json *checksum = gyre_json_get(header, "crc32c");
	uint64_t version, crc;

	if (!gyre_json_as_uint(gyre_json_get(header, "gyre_state"), &version) || !version)
		return gyre_fail(err, -EILSEQ, "it does not start with a state file's header");
	if (version > VERSION)
		return gyre_fail(err, -EPROTONOSUPPORT,
				 "it has format version %" PRIu64
				 ", and this Gyre reads only up to %d; use a newer Gyre",
				 version, VERSION);
	/* Whoever edits the file by hand vouches for it. */
	if (checksum && checksum->type == GYRE_JSON_NULL && strlen(calls) == size)
		return 0;
	if (!gyre_json_as_uint(checksum, &crc) || crc != gyre_crc32c(0, calls, size) ||
	    strlen(calls) != size)
		return gyre_fail(err, -EILSEQ,
				 "it is damaged or cut short: its checksum is not its header's");
	return 0;
}

/* Leaves only the calls in text. */
static int take_header(struct bytes *text, struct gyre_error *err)
{
	char *end = memchr(text->data, '\n', GYRE_MIN(text->size, MAX_HEADER));
	struct gyre_json *header = NULL;
	int rc;

	if (end && gyre_json_parse(text->data, end - text->data, &header, NULL) == -ENOMEM)
		return gyre_fail_nomem(err);
	if (end) {
		text->size -= end + 1 - text->data;
		memmove(text->data, end + 1, text->size + 1);
	}
	rc = check_header(header, text->data, text->size, err);
	gyre_json_free(header);
	return rc;
}

int state_file_read(const struct state_file *file, char **calls, struct gyre_error *err)
{
	struct bytes text = { 0 };
	int rc = bytes_read_file(&text, "state file", file->path, MAX_SIZE, err);

	if (!rc && (rc = take_header(&text, err)))
		gyre_error_set(err, rc, "the state file %s is refused, and left as it is: %s",
			       file->path, err->message);
	if (rc)
		free(text.data);
	*calls = rc ? NULL : text.data;
	return rc == -ENOENT ? 0 : rc;
}

int state_file_write(const struct state_file *file, const char *calls, struct gyre_error *err)
{
	char header[64];
	size_t size = strlen(calls);
	size_t length = snprintf(header, sizeof(header), "{\"gyre_state\":%d,\"crc32c\":%u}\n",
				 VERSION, gyre_crc32c(0, calls, size));
	const struct iovec parts[] = { { header, length }, { (char *)calls, size } };

	if (length + size > MAX_SIZE)
		return gyre_fail(err, -EFBIG, "%s would be over the limit of %u MiB", file->path,
				 MAX_SIZE >> 20);
	return file_replace(file->path, parts, GYRE_ARRAY_SIZE(parts), err);
}
