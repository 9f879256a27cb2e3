/* A growing run of bytes, with a NUL after them. */
#ifndef RPC_BYTES_H
#define RPC_BYTES_H

#include <gyre/base.h>

/* It starts as all zeroes. */
struct bytes {
	char *data;
	size_t size, capacity;
};

/* Both are false if there is no memory. */
bool bytes_reserve(struct bytes *bytes, size_t more);
bool bytes_append(struct bytes *bytes, const void *data, size_t size);
/* Appends a whole file, which errors call what. The limit is in whole MiB. It blocks. */
int bytes_read_file(struct bytes *text, const char *what, const char *path, size_t limit,
		    struct gyre_error *err);

#endif
