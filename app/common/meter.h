/*
 * One job's counts and latencies. Only the job's thread writes them.
 *
 * Reading the clock can cost more than an I/O, so by default a fast job times a sample. An I/O is
 * chosen when it is submitted, after a random gap, so neither its latency nor its place in the
 * queue affects its chance; it then counts for all the I/Os of that gap.
 */
#ifndef APP_METER_H
#define APP_METER_H

#include "util/histogram.h"

#include <gyre/util.h>

/* Latencies are in nanoseconds. */
struct meter_counts {
	uint64_t ios;	    /* that succeeded; see meter_ios */
	uint64_t failed;    /* I/Os */
	uint64_t timed_out; /* I/Os that the job gave up waiting for */
	uint64_t timed;	    /* I/Os that were timed */
	uint64_t weight;    /* how many they stand for */
	uint64_t min, max;
	double sum; /* of the latencies, by weight */
};

struct meter {
	uint32_t countdown; /* submissions until the next timed one */
	bool time_all;
	struct meter_counts counts;
	struct histogram histogram;
	uint32_t gap, mean_gap;
	uint32_t window_left;
	uint64_t window_start;
	uint64_t random;
};

/* Goes with each I/O from submission to completion. */
struct meter_stamp {
	uint64_t start;
	uint32_t weight; /* 0 if it is not timed */
};

int meter_init(struct meter *meter, bool time_all, struct gyre_error *err);
void meter_destroy(struct meter *meter);

/* Forgets what has been counted, as at the end of a warm-up. */
void meter_reset(struct meter *meter);

/* Ends a gap, and returns its length. */
uint32_t meter_next_gap(struct meter *meter, uint64_t now);

/* now is what meter_complete has just returned, which saves reading the clock again, or 0. */
static inline void meter_submit(struct meter *meter, struct meter_stamp *stamp, uint64_t now)
{
	if (gyre_likely(--meter->countdown)) {
		stamp->weight = 0;
		return;
	}
	stamp->start = now ? now : gyre_clock();
	if (meter->time_all)
		stamp->weight = meter->countdown = 1;
	else
		stamp->weight = meter_next_gap(meter, stamp->start);
}

static inline void meter_record(struct meter *meter, uint64_t latency, uint32_t weight)
{
	struct meter_counts *counts = &meter->counts;

	counts->timed++;
	counts->weight += weight;
	counts->sum += (double)(int64_t)latency * weight;
	counts->min = GYRE_MIN(counts->min, latency);
	counts->max = GYRE_MAX(counts->max, latency);
	histogram_tally(&meter->histogram, latency, weight);
}

/* Counts a successful I/O. Returns the time if it had to read the clock, and otherwise 0. */
static inline uint64_t meter_complete(struct meter *meter, const struct meter_stamp *stamp)
{
	uint64_t now;

	__atomic_store_n(&meter->counts.ios, meter->counts.ios + 1, __ATOMIC_RELAXED);
	if (gyre_likely(!stamp->weight))
		return 0;
	now = gyre_clock();
	meter_record(meter, now - stamp->start, stamp->weight);
	return now;
}

/* The one count that other threads may read while the job runs. */
static inline uint64_t meter_ios(const struct meter *meter)
{
	return __atomic_load_n(&meter->counts.ios, __ATOMIC_RELAXED);
}

#endif
