/* Memory for what one core writes, so that its neighbours in the heap do not slow another. */
#ifndef UTIL_CACHE_LINE_H
#define UTIL_CACHE_LINE_H

#include <gyre/base.h>
#include <stdlib.h>
#include <string.h>

/* Zeroed memory in cache lines of its own, for free(). */
static inline void *alloc_lines(size_t size)
{
	size_t rounded = (size + GYRE_CACHE_LINE - 1) & ~(size_t)(GYRE_CACHE_LINE - 1);
	void *memory = aligned_alloc(GYRE_CACHE_LINE, rounded);

	return memory ? memset(memory, 0, rounded) : NULL;
}

#endif
