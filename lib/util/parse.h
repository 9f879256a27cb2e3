/* Numbers and sizes as people type them. Any thread. */
#ifndef UTIL_PARSE_H
#define UTIL_PARSE_H

#include <gyre/base.h>

/* Parses "4096", "4k", "64M", "1.5GiB" or "0x1000". Suffixes are powers of 1,024. */
int parse_size(const char *text, uint64_t *bytes, struct gyre_error *err);

/* Parses a whole number, decimal or 0x hexadecimal, that lies between min and max. */
int parse_uint(const char *text, uint64_t min, uint64_t max, uint64_t *value,
	       struct gyre_error *err);

#endif
