/* A histogram of latencies on each core, and their sum in the encoding that SPDK's clients read. */
#ifndef SERVE_LATENCIES_H
#define SERVE_LATENCIES_H

#include "util/histogram.h"

#include <gyre/json.h>
#include <gyre/reactor.h>

struct core_latencies {
	unsigned int count;
	struct histogram sum, cores[];
};

/* NULL if there is no memory. */
struct core_latencies *core_latencies_create(unsigned int granularity);
/* Accepts NULL. */
void core_latencies_free(struct core_latencies *latencies);

/* Reactor only. */
static inline void core_latencies_tally(struct core_latencies *latencies, uint64_t ns)
{
	histogram_tally(&latencies->cores[gyre_core_current()], ns, 1);
}

/* What lies outside the bounds shares the first or last bucket; a max of 0 is none. Waits. */
int core_latencies_write(struct core_latencies *latencies, uint64_t min_ns, uint64_t max_ns,
			 struct gyre_json_writer *writer, struct gyre_error *err);

#endif
