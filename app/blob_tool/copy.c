/* Copies a file into a store, or out of one. Either appears whole or not at all. */
#include "common/app.h"
#include "tool.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PARTIAL ".blob_tool.partial"

static char chunk[1 << 20];

static int refuse_existing(const char *name, struct gyre_error *err)
{
	return gyre_fail(err, -EEXIST, "\"%s\" already exists; --force replaces it", name);
}

static int check_stop(struct gyre_error *err)
{
	return app_stop_requested() ? gyre_fail(err, -ECANCELED, "interrupted") : 0;
}

static int fill(struct gyre_file *to, FILE *from, const char *path, struct gyre_error *err)
{
	for (size_t size; (size = fread(chunk, 1, sizeof(chunk), from));) {
		int64_t rc = check_stop(err) ?: gyre_file_append(to, chunk, size, err);

		if (rc < 0)
			return (int)rc;
	}
	return ferror(from) ? gyre_fail_errno(err, "cannot read %s", path) : 0;
}

/* Before the copy, which may be long. */
static int check_new_name(const struct job *job, const char *name, struct gyre_error *err)
{
	struct gyre_file *file;
	int rc;

	if (!strcmp(name, PARTIAL))
		return gyre_fail(err, -EINVAL, "\"%s\" is the name of an unfinished copy", name);
	rc = gyre_fs_open(job->fs, name, &file, err);
	if (rc)
		return rc == -ENOENT ? 0 : rc;
	rc = gyre_file_close(file, err);
	return rc || job->force ? rc : refuse_existing(name, err);
}

int copy_in(const struct job *job, struct gyre_error *err)
{
	const char *path = job->operands[0], *name = job->operands[1];
	struct gyre_file *file;
	FILE *from;
	int rc = check_new_name(job, name, err);

	if (rc)
		return rc;
	from = fopen(path, "re");
	if (!from)
		return gyre_fail_errno(err, "cannot open %s", path);
	/* An earlier run may have been killed. */
	gyre_fs_delete(job->fs, PARTIAL, NULL);
	rc = gyre_fs_create(job->fs, PARTIAL, &file, err);
	if (!rc) {
		rc = fill(file, from, path, err);
		rc = gyre_file_close(file, rc ? NULL : err) ?: rc;
		rc = rc ?: gyre_fs_rename(job->fs, PARTIAL, name, err);
		if (rc)
			gyre_fs_delete(job->fs, PARTIAL, NULL);
	}
	fclose(from);
	return rc;
}

static int empty_into(int to, struct gyre_file *from, const char *path, struct gyre_error *err)
{
	for (uint64_t offset = 0;;) {
		int64_t size =
			check_stop(err) ?: gyre_file_read(from, chunk, sizeof(chunk), offset, err);

		if (size < 0)
			return (int)size;
		if (size ? (size = write(to, chunk, size)) < 0 : fsync(to))
			return gyre_fail_errno(err, "cannot write %s", path);
		if (!size)
			return 0;
		offset += size;
	}
}

/* The store's copy may be deleted next. A folder that cannot be read cannot be synced. */
static int sync_folder_of(char *path, struct gyre_error *err)
{
	const char *folder = dirname(path);
	int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC), rc;

	if (fd < 0)
		return 0;
	rc = fsync(fd) ? gyre_fail_errno(err, "cannot sync %s", folder) : 0;
	close(fd);
	return rc;
}

static int save_as(const char *path, struct gyre_file *file, struct gyre_error *err)
{
	char partial[PATH_MAX + 8];
	int to, rc;

	snprintf(partial, sizeof(partial), "%s.XXXXXX", path);
	to = mkstemp(partial);
	if (to < 0)
		return gyre_fail_errno(err, "cannot create %s", path);
	rc = empty_into(to, file, path, err);
	close(to);
	if (!rc && rename(partial, path))
		rc = gyre_fail_errno(err, "cannot create %s", path);
	if (rc)
		unlink(partial);
	return rc ?: sync_folder_of(partial, err);
}

static bool is_image(const struct job *job, const struct stat *file)
{
	struct stat image;

	return job->image && !stat(job->image, &image) && image.st_dev == file->st_dev &&
	       image.st_ino == file->st_ino;
}

int copy_out(const struct job *job, struct gyre_error *err)
{
	const char *name = job->operands[0], *path = job->operands[1];
	struct gyre_file *file;
	struct stat there;
	bool exists = !lstat(path, &there);
	int rc;

	if (exists && !S_ISREG(there.st_mode))
		return gyre_fail(err, -EINVAL, "%s is not an ordinary file", path);
	if (exists && is_image(job, &there))
		return gyre_fail(err, -EINVAL, "%s is the store itself", path);
	if (exists && !job->force)
		return refuse_existing(path, err);
	rc = gyre_fs_open(job->fs, name, &file, err);
	if (rc)
		return rc;
	rc = save_as(path, file, err);
	return gyre_file_close(file, rc ? NULL : err) ?: rc;
}
