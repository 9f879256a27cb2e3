/* Small tools that modules and programs share. Any thread may call any of them. */
#ifndef GYRE_UTIL_H
#define GYRE_UTIL_H

#include <gyre/base.h>
#include <sys/uio.h>

GYRE_BEGIN_DECLS

#define GYRE_NS_PER_US	1000ULL
#define GYRE_NS_PER_MS	1000000ULL
#define GYRE_NS_PER_SEC 1000000000ULL
#define GYRE_NEVER	UINT64_MAX

/* The monotonic clock in nanoseconds. All of Gyre's times, deadlines and "ticks" are in it. */
uint64_t gyre_clock(void);

/* Finds the likeliest misspelling: set .wrong, offer each name, then append .text to the error. */
struct gyre_suggestion {
	const char *wrong;
	size_t distance;
	char text[288]; /* empty, or: ; did you mean "NAME"? */
};
void gyre_suggest(struct gyre_suggestion *suggestion, const char *candidate);

/* Whether every byte is zero. */
bool gyre_is_zero(const void *data, size_t size);

struct gyre_uuid {
	uint8_t bytes[16];
};
#define GYRE_UUID_TEXT_SIZE 37

void gyre_uuid_generate(struct gyre_uuid *uuid);
/* The same base and name always give the same UUID (version 5). base may be NULL. */
void gyre_uuid_derive(struct gyre_uuid *uuid, const struct gyre_uuid *base, const void *name,
		      size_t size);
/* Accepts 32 hexadecimal digits in either case, with or without the usual hyphens. */
int gyre_uuid_parse(const char *text, struct gyre_uuid *uuid, struct gyre_error *err);
/* Returns text. */
const char *gyre_uuid_format(const struct gyre_uuid *uuid, char text[GYRE_UUID_TEXT_SIZE]);

/* Returns padded text, for free(), or NULL if there is no memory. */
char *gyre_base64_encode(const void *data, size_t size, bool url_safe);
/* Takes either alphabet, padded or not, or gives -EINVAL. data has room for strlen(text) bytes. */
int gyre_base64_decode(const char *text, void *data, size_t *size);

/* The CRC32C of what came before (crc; 0 at the start) followed by data. */
uint32_t gyre_crc32c(uint32_t crc, const void *data, size_t size);

/* A position in an I/O vector. The caller never moves it past the vector's end. */
struct gyre_iov_cursor {
	const struct iovec *iov;
	size_t offset; /* from the start of *iov; may lie in a later element */
};

/* Returns the next contiguous piece, of between 1 and limit bytes, and moves past it. */
static inline struct iovec gyre_iov_next(struct gyre_iov_cursor *cursor, size_t limit)
{
	struct iovec piece;

	while (cursor->offset >= cursor->iov->iov_len)
		cursor->offset -= (cursor->iov++)->iov_len;
	piece.iov_base = (char *)cursor->iov->iov_base + cursor->offset;
	piece.iov_len = GYRE_MIN(limit, cursor->iov->iov_len - cursor->offset);
	cursor->offset += piece.iov_len;
	return piece;
}

/* Each of these covers size bytes at the cursor, and moves it. */
void gyre_iov_scatter(struct gyre_iov_cursor *to, const void *from, size_t size);
void gyre_iov_gather(void *to, struct gyre_iov_cursor *from, size_t size);
void gyre_iov_zero(struct gyre_iov_cursor *to, size_t size);
bool gyre_iov_equal(struct gyre_iov_cursor *cursor, const void *data, size_t size);

GYRE_END_DECLS

#endif
