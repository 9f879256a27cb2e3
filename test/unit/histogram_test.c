/* The histogram's bucket layout and percentiles. */
#include "unit.h"
#include "util/histogram.h"

static struct histogram make(unsigned int granularity)
{
	struct histogram histogram;

	REQUIRE(histogram_init(&histogram, granularity, NULL) == 0);
	return histogram;
}

TEST(buckets_lie_where_clients_expect_them)
{
	static const uint64_t places[][2] = {
		{ 0, 0 },
		{ 127, 127 },
		{ 128, 128 },
		{ 255, 255 },
		{ 256, 256 },
		{ 257, 256 },
		{ 511, 383 },
		{ 1024, 512 },
		{ 1ULL << 63, 7296 },
		{ UINT64_MAX, 7423 },
	};
	struct histogram histogram = make(7);

	CHECK_EQUAL(histogram.buckets, 58 * 128);
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(places); i++) {
		histogram_reset(&histogram);
		histogram_tally(&histogram, places[i][0], 3);
		CHECK_EQUAL(histogram.counts[places[i][1]], 3);
	}
	histogram_destroy(&histogram);
}

TEST(buckets_cover_every_value_once)
{
	for (unsigned int granularity = 0; granularity <= 9; granularity += 3) {
		struct histogram histogram = make(granularity);
		uint64_t next = 0, wrong = 0;

		for (uint32_t i = 0; i < histogram.buckets; i++) {
			uint64_t high = histogram_high(&histogram, i);

			wrong += histogram_low(&histogram, i) != next;
			histogram_tally(&histogram, next, 1);
			histogram_tally(&histogram, high, 1);
			wrong += histogram.counts[i] != 2;
			next = high + 1;
		}
		CHECK_EQUAL(wrong, 0);
		CHECK_EQUAL(next, 0);
		histogram_destroy(&histogram);
	}
}

TEST(a_percentile_is_at_most_one_bucket_above_the_truth)
{
	static const double percents[] = { 1, 50, 90, 99, 99.9, 99.99, 100 };
	struct histogram histogram = make(7);

	CHECK_EQUAL(histogram_percentile(&histogram, 50), 0);
	for (uint64_t value = 1; value <= 100000; value++)
		histogram_tally(&histogram, value * 1000, 1);
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(percents); i++) {
		double found = (double)histogram_percentile(&histogram, percents[i]);

		CHECK(found >= percents[i] * 1e6 && found <= percents[i] * 1e6 * (1 + 1.0 / 128));
	}
	histogram_destroy(&histogram);
}

TEST(one_outlier_in_a_thousand_shows_only_above_p999_after_a_merge)
{
	struct histogram fast = make(7), slow = make(7);

	histogram_tally(&fast, 10, 999);
	histogram_tally(&slow, 200, 1);
	histogram_merge(&fast, &slow);
	CHECK_EQUAL(histogram_total(&fast), 1000);
	CHECK_EQUAL(histogram_percentile(&fast, 99.9), 10);
	CHECK_EQUAL(histogram_percentile(&fast, 99.91), 200);
	histogram_destroy(&fast);
	histogram_destroy(&slow);
}

TEST(too_fine_a_granularity_is_refused)
{
	struct histogram histogram;
	struct gyre_error err;

	CHECK_EQUAL(histogram_init(&histogram, 17, &err), -EINVAL);
	CHECK_CONTAINS(err.message, "17 is above the limit of 16");
}
