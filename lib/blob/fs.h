/*
 * The file layer's insides. A file is a thin blob with the attributes "name" and "size". What the
 * blob holds past that size is never trusted, since a crash can leave unsynced writes there.
 *
 * Reads run on their own core. All else is put in order on the file system's home core, which has
 * a control task do what must wait, one request at a time.
 */
#ifndef BLOB_FS_H
#define BLOB_FS_H

#include <gyre/blob_fs.h>
#include <stdatomic.h>

struct gyre_fs {
	struct gyre_blob_store *store;
	uint32_t block_size, cluster_size;
	unsigned int home;

	void *names; /* a search tree of struct fs_entry */
	unsigned int open_files;

	/* The home core's. */
	struct gyre_work_queue errands;
	bool errand_runs;
};

struct gyre_file {
	struct gyre_fs *fs;
	struct gyre_blob *blob;
	_Atomic uint64_t size;
	uint64_t committed_size;

	unsigned int opens;
	struct gyre_bdev *bdev;
	struct gyre_bdev_handle *handle;
	char *edges; /* two blocks: a write's first and last */

	/* The home core's. */
	struct gyre_work_queue waiting;
	unsigned int running;
	bool alone; /* the one that runs allows no other */
};

/* A request's private part. */
struct fs_call {
	struct gyre_work work;
	struct gyre_fs *fs;
	struct gyre_bdev_request io;
	struct iovec iov[3];
	char *discard; /* for the parts of a read's first and last blocks that it does not want */
	uint64_t offset;
	unsigned int core, step;
} __attribute__((may_alias));
_Static_assert(sizeof(struct fs_call) <= sizeof(((struct gyre_fs_request *)0)->state), "room");

static inline struct fs_call *fs_call_of(struct gyre_fs_request *request)
{
	return (struct fs_call *)request->state;
}

static inline bool fs_op_writes(enum gyre_fs_op op)
{
	return op == GYRE_FS_WRITE || op == GYRE_FS_APPEND;
}

/* fs_names.c and fs_file.c: for the errand's task. */
int64_t fs_names_run(struct gyre_fs *fs, struct gyre_fs_request *request);
int fs_file_open(struct gyre_file *file, struct gyre_error *err);
int fs_file_close(struct gyre_file *file, struct gyre_error *err);
int fs_file_sync(struct gyre_file *file, struct gyre_error *err);
int fs_file_truncate(struct gyre_file *file, uint64_t size, struct gyre_error *err);
/* Gives back the clusters past the end. If that fails, the next open does it. */
void fs_file_trim(struct gyre_file *file);
/* Makes room for bytes from offset to end, with zeroes between the file's end and them. */
int fs_file_prepare(struct gyre_file *file, uint64_t offset, uint64_t end, struct gyre_error *err);

#define FS_SIZE_TEXT 24
struct gyre_blob_attr fs_size_attr(uint64_t size, char text[FS_SIZE_TEXT]);
/* 0, or the error that a blob's status means for a file. */
int fs_check_status(uint16_t status, struct gyre_error *err);

#endif
