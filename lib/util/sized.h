/*
 * Public structs that start with their size, whose owner may have been built with other headers.
 * The library checks one that it is given, and then works on a whole copy.
 */
#ifndef UTIL_SIZED_H
#define UTIL_SIZED_H

#include <gyre/util.h>
#include <string.h>

/* -EINVAL if the size was never set, or a later release's member is in use. given may be NULL. */
#define sized_check(tag, given, err) sized_check_bytes(#tag, given, sizeof(struct tag), err)
int sized_check_bytes(const char *tag, const void *given, size_t known, struct gyre_error *err);

/* Copies the members that both have. The rest of to stays, its size too. from may be NULL. */
static inline void sized_copy(void *to, const void *from)
{
	size_t size = from ? GYRE_MIN(*(size_t *)to, *(const size_t *)from) : 0;

	if (size > sizeof(size))
		memcpy((size_t *)to + 1, (const size_t *)from + 1, size - sizeof(size));
}

/* Makes a whole struct of this size from a caller's, with zeroes for what that one lacks. */
static inline void sized_import(void *to, size_t size, const void *from)
{
	memset(to, 0, size);
	*(size_t *)to = size;
	sized_copy(to, from);
}

#endif
