/* Per-core latency histograms, and writing their sum. */
#include "serve/latencies.h"

#include <endian.h>
#include <gyre/control.h>
#include <stdlib.h>

struct core_latencies *core_latencies_create(unsigned int granularity)
{
	unsigned int count = gyre_core_count();
	struct core_latencies *made = calloc(1, sizeof(*made) + count * sizeof(made->cores[0]));
	int rc;

	if (!made)
		return NULL;
	made->count = count;
	rc = histogram_init(&made->sum, granularity, NULL);
	for (unsigned int core = 0; core < count && !rc; core++)
		rc = histogram_init(&made->cores[core], granularity, NULL);
	if (!rc)
		return made;
	core_latencies_free(made);
	return NULL;
}

void core_latencies_free(struct core_latencies *latencies)
{
	if (!latencies)
		return;
	histogram_destroy(&latencies->sum);
	for (unsigned int core = 0; core < latencies->count; core++)
		histogram_destroy(&latencies->cores[core]);
	free(latencies);
}

static int add_core(void *arg)
{
	struct core_latencies *latencies = arg;

	histogram_merge(&latencies->sum, &latencies->cores[gyre_core_current()]);
	return 0;
}

/* A range is a run of 2^granularity buckets: the values below that many, then each power of two. */
static uint32_t range_of(uint64_t value, unsigned int granularity)
{
	return value >> granularity ? 64 - __builtin_clzll(value) - granularity : 0;
}

int core_latencies_write(struct core_latencies *latencies, uint64_t min_ns, uint64_t max_ns,
			 struct gyre_json_writer *writer, struct gyre_error *err)
{
	uint32_t granularity = latencies->sum.granularity;
	uint32_t min_range = range_of(min_ns, granularity);
	uint32_t max_range = range_of(max_ns - 1, granularity);
	uint32_t first = min_range << granularity;
	uint32_t last = ((max_range + 1) << granularity) - 1;
	uint64_t *counts = latencies->sum.counts;
	char *text;

	histogram_reset(&latencies->sum);
	gyre_run_on_all(add_core, latencies);
	for (uint32_t i = 0; i < latencies->sum.buckets; i++)
		if (i < first || i > last)
			counts[i < first ? first : last] += counts[i];
	for (uint32_t i = first; i <= last; i++)
		counts[i] = htole64(counts[i]);
	text = gyre_base64_encode(counts + first, (last - first + 1) * sizeof(*counts), false);
	if (!text)
		return gyre_fail_nomem(err);

	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "histogram", text);
	gyre_json_uint(writer, "granularity", granularity);
	gyre_json_uint(writer, "bucket_shift", granularity); /* its older name */
	gyre_json_uint(writer, "min_range", min_range);
	gyre_json_uint(writer, "max_range", max_range);
	gyre_json_uint(writer, "tsc_rate", GYRE_NS_PER_SEC);
	gyre_json_end(writer);
	free(text);
	return 0;
}
