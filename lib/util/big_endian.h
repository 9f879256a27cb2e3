/* Big-endian numbers of one to eight bytes, at any alignment. */
#ifndef UTIL_BIG_ENDIAN_H
#define UTIL_BIG_ENDIAN_H

#include <endian.h>
#include <stdint.h>
#include <string.h>

static inline uint64_t be_get(const void *from, size_t size)
{
	uint64_t value = 0;

	memcpy(&value, from, size);
	return be64toh(value) >> (64 - 8 * size);
}

static inline void be_put(void *to, size_t size, uint64_t value)
{
	value = htobe64(value << (64 - 8 * size));
	memcpy(to, &value, size);
}

#endif
