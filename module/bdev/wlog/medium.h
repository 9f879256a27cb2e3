/* The file that holds a log, and an image of it that a reactor can touch without waiting. */
#ifndef WLOG_MEDIUM_H
#define WLOG_MEDIUM_H

#include <gyre/base.h>

enum medium_kind {
	MEDIUM_FILE,  /* the image is a copy, and syncing blocks */
	MEDIUM_PMEM,  /* the image is the file, and syncing flushes the CPU's caches */
	MEDIUM_TMPFS, /* the image is the file, and there is nothing to sync to */
};

struct libpmem;

struct medium {
	const char *path;
	enum medium_kind kind;
	const struct libpmem *pmem;
	int fd;
	bool created;
	char *image;
	size_t size;
};

/* These three can block, and so are for a thread that has dropped the control lock. */

/* Opens and locks the file, and finds its size. Close follows in either case. */
int medium_open(struct medium *medium, const char *path, bool may_create, struct gyre_error *err);
/* Makes the image. With a size, it first makes the file that many durable zeroes. */
int medium_load(struct medium *medium, size_t size, struct gyre_error *err);
void medium_close(struct medium *medium);

/* A change of the image is durable after both of these, and may be earlier. 0 or -errno. */
int medium_write_out(const struct medium *medium, size_t offset, size_t size);
int medium_sync(const struct medium *medium);

#endif
