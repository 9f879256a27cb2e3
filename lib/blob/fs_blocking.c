/* The file layer for ordinary threads: each call runs one request, and waits for it. */
#include "blob/fs.h"

#include <semaphore.h>

struct waiter {
	struct gyre_fs_request request;
	struct gyre_fs *fs;
	struct gyre_work work;
	sem_t finished;
};

static void wake(struct gyre_fs_request *request)
{
	sem_post(&gyre_container_of(request, struct waiter, request)->finished);
}

static void submit(struct gyre_work *work)
{
	struct waiter *waiter = gyre_container_of(work, struct waiter, work);

	gyre_fs_submit(waiter->fs, &waiter->request);
}

static int64_t run(struct waiter *waiter)
{
	GYRE_CONTROL_CALL(waiter->request.err);
	unsigned int token = gyre_blocking_begin();

	waiter->request.done = wake;
	waiter->work.fn = submit;
	sem_init(&waiter->finished, 0, 0);
	gyre_send(waiter->fs->home, &waiter->work);
	while (sem_wait(&waiter->finished))
		continue;
	sem_destroy(&waiter->finished);
	gyre_blocking_end(token);
	return waiter->request.result;
}

#define RUN(file_system, ...) \
	run(&(struct waiter){ .fs = (file_system), .request = { .err = err, __VA_ARGS__ } })

static int open_by(enum gyre_fs_op op, struct gyre_fs *fs, const char *name,
		   struct gyre_file **file, struct gyre_error *err)
{
	struct waiter waiter = { .fs = fs, .request = { .op = op, .name = name, .err = err } };
	int rc = (int)run(&waiter);

	if (!rc)
		*file = waiter.request.file;
	return rc;
}

int gyre_fs_open(struct gyre_fs *fs, const char *name, struct gyre_file **file,
		 struct gyre_error *err)
{
	return open_by(GYRE_FS_OPEN, fs, name, file, err);
}

int gyre_fs_create(struct gyre_fs *fs, const char *name, struct gyre_file **file,
		   struct gyre_error *err)
{
	return open_by(GYRE_FS_CREATE, fs, name, file, err);
}

int gyre_fs_delete(struct gyre_fs *fs, const char *name, struct gyre_error *err)
{
	return (int)RUN(fs, .op = GYRE_FS_DELETE, .name = name);
}

int gyre_fs_rename(struct gyre_fs *fs, const char *name, const char *new_name,
		   struct gyre_error *err)
{
	return (int)RUN(fs, .op = GYRE_FS_RENAME, .name = name, .new_name = new_name);
}

int64_t gyre_fs_list(struct gyre_fs *fs, char *names, size_t size, struct gyre_error *err)
{
	return RUN(fs, .op = GYRE_FS_LIST, .data = names, .length = size);
}

int64_t gyre_file_read(struct gyre_file *file, void *data, size_t size, uint64_t offset,
		       struct gyre_error *err)
{
	return RUN(file->fs, .op = GYRE_FS_READ, .file = file, .data = data, .length = size,
		   .offset = offset);
}

int gyre_file_write(struct gyre_file *file, const void *data, size_t size, uint64_t offset,
		    struct gyre_error *err)
{
	return (int)RUN(file->fs, .op = GYRE_FS_WRITE, .file = file, .data = (void *)data,
			.length = size, .offset = offset);
}

int64_t gyre_file_append(struct gyre_file *file, const void *data, size_t size,
			 struct gyre_error *err)
{
	return RUN(file->fs, .op = GYRE_FS_APPEND, .file = file, .data = (void *)data,
		   .length = size);
}

int gyre_file_truncate(struct gyre_file *file, uint64_t size, struct gyre_error *err)
{
	return (int)RUN(file->fs, .op = GYRE_FS_TRUNCATE, .file = file, .offset = size);
}

int gyre_file_sync(struct gyre_file *file, struct gyre_error *err)
{
	return (int)RUN(file->fs, .op = GYRE_FS_SYNC, .file = file);
}

int gyre_file_close(struct gyre_file *file, struct gyre_error *err)
{
	return (int)RUN(file->fs, .op = GYRE_FS_CLOSE, .file = file);
}
