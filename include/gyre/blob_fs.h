/*
 * Files for a database, on a blobstore: one flat namespace, and no cache. docs/files.md is the
 * guide.
 *
 * Creating, truncating, renaming and deleting are atomic, and durable when they complete. Data and
 * the size that writes add are durable after a sync.
 */
#ifndef GYRE_BLOB_FS_H
#define GYRE_BLOB_FS_H

#include <gyre/blob.h>

GYRE_BEGIN_DECLS

struct gyre_fs;
struct gyre_file;

#define GYRE_FS_TYPE	 "files" /* to format and load its store with */
#define GYRE_FS_NAME_MAX 255	 /* bytes; a name has at least one, and no slash */

/*
 * The caller keeps the store loaded meanwhile, and leaves its blobs alone. Unmounting gives -EBUSY
 * while a file is open; no request may be in flight. Control calls.
 */
int gyre_fs_mount(struct gyre_blob_store *store, struct gyre_fs **result, struct gyre_error *err);
int gyre_fs_unmount(struct gyre_fs *fs, struct gyre_error *err);

enum gyre_fs_op {
	/* These take name. Opening sets file; each open needs a close. */
	GYRE_FS_OPEN,
	GYRE_FS_CREATE, /* and open; -EEXIST if it is there */
	GYRE_FS_DELETE, /* -EBUSY if it is open */
	GYRE_FS_RENAME, /* to new_name, with a sync. It replaces a file that is not open. */

	/* Puts the names in data, sorted, each ending in a zero, as far as length allows. */
	GYRE_FS_LIST, /* the result is the length that all of them need */

	/*
	 * These take file. Apart from reads, a file's requests start in the order that each core
	 * submits them. Only writes of whole blocks within the file run side by side.
	 */
	GYRE_FS_READ,	  /* the result is the bytes read: fewer at the end of the file */
	GYRE_FS_WRITE,	  /* all or an error; a gap before it reads as zeroes */
	GYRE_FS_APPEND,	  /* the result is the offset that it got */
	GYRE_FS_TRUNCATE, /* to offset; what it gains reads as zeroes */
	GYRE_FS_SYNC,
	GYRE_FS_CLOSE, /* with a sync. It closes even if that fails, unless it gives -ETIMEDOUT. */
};

/* The caller owns this. From submit until done, it and all that it points to are the library's. */
struct gyre_fs_request {
	void (*done)(struct gyre_fs_request *request);
	enum gyre_fs_op op;
	struct gyre_file *file;
	const char *name, *new_name;
	void *data; /* at any alignment, as are offset and length */
	uint64_t offset, length;
	struct gyre_error *err; /* optional */

	uint64_t reserved[2];

	int64_t result; /* -errno; otherwise 0, or as the operation says */

	uint64_t state[40]; /* private, and in no need of clearing */
};

/* done is called exactly once, on this core, and never before this returns. Reactor only. */
void gyre_fs_submit(struct gyre_fs *fs, struct gyre_fs_request *request);

/* With every write that has completed. Any thread that has it open. */
uint64_t gyre_file_size(const struct gyre_file *file);

/* Each runs one request, waits, and returns its result. Control calls. */
int gyre_fs_open(struct gyre_fs *fs, const char *name, struct gyre_file **file,
		 struct gyre_error *err);
int gyre_fs_create(struct gyre_fs *fs, const char *name, struct gyre_file **file,
		   struct gyre_error *err);
int gyre_fs_delete(struct gyre_fs *fs, const char *name, struct gyre_error *err);
int gyre_fs_rename(struct gyre_fs *fs, const char *name, const char *new_name,
		   struct gyre_error *err);
int64_t gyre_fs_list(struct gyre_fs *fs, char *names, size_t size, struct gyre_error *err);
int64_t gyre_file_read(struct gyre_file *file, void *data, size_t size, uint64_t offset,
		       struct gyre_error *err);
int gyre_file_write(struct gyre_file *file, const void *data, size_t size, uint64_t offset,
		    struct gyre_error *err);
int64_t gyre_file_append(struct gyre_file *file, const void *data, size_t size,
			 struct gyre_error *err);
int gyre_file_truncate(struct gyre_file *file, uint64_t size, struct gyre_error *err);
int gyre_file_sync(struct gyre_file *file, struct gyre_error *err);
int gyre_file_close(struct gyre_file *file, struct gyre_error *err);

GYRE_END_DECLS

#endif
