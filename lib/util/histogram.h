/*
 * A log-linear histogram of 64-bit values. Values below 2^granularity have a bucket each, and every
 * later power of two has 2^granularity buckets: the layout that bdev_get_histogram's clients
 * decode. Any thread may use a histogram, but only one at a time.
 */
#ifndef UTIL_HISTOGRAM_H
#define UTIL_HISTOGRAM_H

#include <gyre/base.h>

#define HISTOGRAM_GRANULARITY	  7 /* the usual one: a bucket spans under 0.8% */
#define HISTOGRAM_MAX_GRANULARITY 16

struct histogram {
	uint64_t *counts;
	uint32_t buckets;
	uint32_t granularity;
};

int histogram_init(struct histogram *histogram, unsigned int granularity, struct gyre_error *err);

/* Accepts a histogram that is all zeroes. */
void histogram_destroy(struct histogram *histogram);

void histogram_reset(struct histogram *histogram);

/* Records count occurrences of value. */
static inline void histogram_tally(struct histogram *histogram, uint64_t value, uint64_t count)
{
	uint32_t bits = histogram->granularity;
	uint32_t dropped = 63 - __builtin_clzll(value | 1ULL << bits) - bits;

	histogram->counts[(dropped << bits) + (value >> dropped)] += count;
}

/* Adds from's counts to those of to, which has the same granularity. */
void histogram_merge(struct histogram *to, const struct histogram *from);

uint64_t histogram_total(const struct histogram *histogram);

/* The smallest and the largest value that fall in a bucket. */
uint64_t histogram_low(const struct histogram *histogram, uint32_t bucket);
uint64_t histogram_high(const struct histogram *histogram, uint32_t bucket);

/* The top of the first bucket by which percent of the values are counted; 0 if there are none. */
uint64_t histogram_percentile(const struct histogram *histogram, double percent);

#endif
