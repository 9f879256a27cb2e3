/* A growing run of bytes, and reading a file into one. */
#include "bytes.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define READ_SIZE 65536

bool bytes_reserve(struct bytes *bytes, size_t more)
{
	size_t capacity = GYRE_MAX(bytes->size + more + 1, 2 * bytes->capacity);
	char *data;

	if (bytes->size + more < bytes->capacity)
		return true;
	data = realloc(bytes->data, capacity);
	if (!data)
		return false;
	bytes->data = data;
	bytes->capacity = capacity;
	return true;
}

bool bytes_append(struct bytes *bytes, const void *data, size_t size)
{
	if (!bytes_reserve(bytes, size))
		return false;
	memcpy(bytes->data + bytes->size, data, size);
	bytes->size += size;
	bytes->data[bytes->size] = '\0';
	return true;
}

int bytes_read_file(struct bytes *text, const char *what, const char *path, size_t limit,
		    struct gyre_error *err)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC), rc = 0;
	ssize_t size = 1;

	if (fd < 0)
		return gyre_fail_errno(err, "cannot open the %s %s", what, path);
	/* It may be a pipe, which has no size to ask for. */
	while (size && !rc) {
		if (text->size > limit)
			rc = gyre_fail(err, -EFBIG, "%s is over the limit of %zu MiB", path,
				       limit >> 20);
		else if (!bytes_reserve(text, READ_SIZE))
			rc = gyre_fail_nomem(err);
		else if ((size = read(fd, text->data + text->size, READ_SIZE)) >= 0)
			text->data[text->size += size] = '\0';
		else if (errno != EINTR)
			rc = gyre_fail_errno(err, "cannot read the %s %s", what, path);
	}
	close(fd);
	return rc;
}
