/* Copying, clearing and comparing memory, flat or in vectors. */
#include "util/iov.h"

#include <gyre/util.h>
#include <string.h>

bool gyre_is_zero(const void *data, size_t size)
{
	const char *bytes = data;

	return !size || (!bytes[0] && !memcmp(bytes, bytes + 1, size - 1));
}

void gyre_iov_scatter(struct gyre_iov_cursor *to, const void *from, size_t size)
{
	for (size_t done = 0; done < size;) {
		struct iovec piece = gyre_iov_next(to, size - done);

		memcpy(piece.iov_base, (const char *)from + done, piece.iov_len);
		done += piece.iov_len;
	}
}

void gyre_iov_gather(void *to, struct gyre_iov_cursor *from, size_t size)
{
	for (size_t done = 0; done < size;) {
		struct iovec piece = gyre_iov_next(from, size - done);

		memcpy((char *)to + done, piece.iov_base, piece.iov_len);
		done += piece.iov_len;
	}
}

void gyre_iov_zero(struct gyre_iov_cursor *to, size_t size)
{
	while (size) {
		struct iovec piece = gyre_iov_next(to, size);

		memset(piece.iov_base, 0, piece.iov_len);
		size -= piece.iov_len;
	}
}

bool gyre_iov_equal(struct gyre_iov_cursor *cursor, const void *data, size_t size)
{
	bool equal = true;

	for (size_t done = 0; done < size;) {
		struct iovec piece = gyre_iov_next(cursor, size - done);

		equal = equal && !memcmp(piece.iov_base, (const char *)data + done, piece.iov_len);
		done += piece.iov_len;
	}
	return equal;
}

size_t iov_length(const struct iovec *iov, size_t count)
{
	size_t length = 0;

	while (count--)
		length += iov[count].iov_len;
	return length;
}
