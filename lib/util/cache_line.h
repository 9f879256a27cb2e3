/* Memory for what one core writes, so that its neighbours in the heap do not slow another. */
#ifndef UTIL_CACHE_LINE_H
#define UTIL_CACHE_LINE_H

#include <gyre/base.h>
#include <stdlib.h>
#include <string.h>

/* CPUs prefetch a line's neighbour, so two cores contend for a pair as for one line. */
#define LINE_PAIR ((size_t)2 * GYRE_CACHE_LINE)

/* Zeroed memory in cache lines of its own, for free(). */
static inline void *alloc_lines(size_t size)
{
	size_t rounded = GYRE_DIV_UP(size, LINE_PAIR) * LINE_PAIR;
	void *memory = aligned_alloc(LINE_PAIR, rounded);

	return memory ? memset(memory, 0, rounded) : NULL;
}

#endif
