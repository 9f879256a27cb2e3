/* What blob_tool's commands are given. */
#ifndef BLOB_TOOL_H
#define BLOB_TOOL_H

#include <gyre/blob_fs.h>

struct job {
	const char *const *operands; /* those after the device */
	const char *image;	     /* the device's path; NULL if it is a config's bdev */
	bool force;
	struct gyre_blob_store *store;
	struct gyre_fs *fs; /* for the commands that work on files */
};

int show_check(const struct job *job, struct gyre_error *err);
int show_list(const struct job *job, struct gyre_error *err);
int copy_in(const struct job *job, struct gyre_error *err);
int copy_out(const struct job *job, struct gyre_error *err);

#endif
