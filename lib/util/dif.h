/* What the block layer needs of protection information beyond <gyre/dif.h>. */
#ifndef UTIL_DIF_H
#define UTIL_DIF_H

#include <gyre/dif.h>

/* Adds to - from to the reference tags of types 1 and 2, so one that was wrong stays wrong. */
void dif_remap(const struct gyre_dif_format *format, const struct gyre_dif_blocks *blocks,
	       uint64_t from, uint64_t to);

#endif
