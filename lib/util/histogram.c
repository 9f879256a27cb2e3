/* The histogram's life cycle and queries. Its tally is inline, in the header. */
#include "util/histogram.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

int histogram_init(struct histogram *histogram, unsigned int granularity, struct gyre_error *err)
{
	uint32_t buckets;
	uint64_t *counts;

	if (granularity > HISTOGRAM_MAX_GRANULARITY)
		return gyre_fail(err, -EINVAL, "granularity %u is above the limit of %u",
				 granularity, HISTOGRAM_MAX_GRANULARITY);

	buckets = (65 - granularity) << granularity;
	counts = calloc(buckets, sizeof(*counts));
	if (!counts)
		return gyre_fail_nomem(err);
	*histogram = (struct histogram){ counts, buckets, granularity };
	return 0;
}

void histogram_destroy(struct histogram *histogram)
{
	free(histogram->counts);
	*histogram = (struct histogram){ 0 };
}

void histogram_reset(struct histogram *histogram)
{
	memset(histogram->counts, 0, histogram->buckets * sizeof(*histogram->counts));
}

void histogram_merge(struct histogram *to, const struct histogram *from)
{
	assert(to->granularity == from->granularity);
	for (uint32_t i = 0; i < to->buckets; i++)
		to->counts[i] += from->counts[i];
}

uint64_t histogram_total(const struct histogram *histogram)
{
	uint64_t total = 0;

	for (uint32_t i = 0; i < histogram->buckets; i++)
		total += histogram->counts[i];
	return total;
}

/* How many low bits of a value the bucket does not tell apart. */
static uint32_t dropped_bits(const struct histogram *histogram, uint32_t bucket)
{
	uint32_t range = bucket >> histogram->granularity;

	return range ? range - 1 : 0;
}

uint64_t histogram_low(const struct histogram *histogram, uint32_t bucket)
{
	uint32_t dropped = dropped_bits(histogram, bucket);

	return (uint64_t)(bucket - (dropped << histogram->granularity)) << dropped;
}

uint64_t histogram_high(const struct histogram *histogram, uint32_t bucket)
{
	uint64_t width = 1ULL << dropped_bits(histogram, bucket);

	return histogram_low(histogram, bucket) + (width - 1);
}

uint64_t histogram_percentile(const struct histogram *histogram, double percent)
{
	/* The last factor absorbs rounding, so that 99.9% of 1,000 values is 999 of them. */
	double wanted = (double)histogram_total(histogram) * percent / 100 * (1 - 1e-14);
	uint64_t seen = 0, value = 0;

	for (uint32_t i = 0; i < histogram->buckets; i++) {
		if (!histogram->counts[i])
			continue;
		seen += histogram->counts[i];
		value = histogram_high(histogram, i);
		if ((double)seen >= wanted)
			break;
	}
	return value;
}
