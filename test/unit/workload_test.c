/* The benchmarks' offsets, mixes and latency sampling. Seeds are fixed, so results repeat. */
#include "common/meter.h"
#include "common/workload.h"
#include "unit.h"

#include <math.h>

#define BLOCKS_16_TIB (1ULL << 35)
#define DRAWS	      (1 << 18)

static struct generator make(struct workload workload, uint64_t first_block, uint64_t blocks)
{
	struct generator generator;

	generator_init(&generator, &workload, 512, first_block, blocks);
	generator.random = 1;
	return generator;
}

/* With 255 degrees of freedom, chance leaves 160 to 380 less than once in 100,000 times. */
static bool is_even(const uint32_t bins[256])
{
	double chi_square = 0, expected = DRAWS / 256.0;

	for (int i = 0; i < 256; i++)
		chi_square += (bins[i] - expected) * (bins[i] - expected) / expected;
	return chi_square > 160 && chi_square < 380;
}

TEST(random_offsets_cover_16_tib_evenly)
{
	static const uint64_t sizes[] = { BLOCKS_16_TIB, BLOCKS_16_TIB / 4 * 3 };
	struct workload workload = { .pattern = PATTERN_RANDREAD, .io_size = 512 };

	for (size_t size = 0; size < GYRE_ARRAY_SIZE(sizes); size++) {
		struct generator generator = make(workload, 0, sizes[size]);
		uint32_t coarse[256] = { 0 }, fine[256] = { 0 };
		bool read;

		for (int i = 0; i < DRAWS; i++) {
			uint64_t block = generator_next(&generator, &read);

			if (block >= sizes[size])
				REQUIRE(block < sizes[size]);
			coarse[block / (sizes[size] / 256)]++;
			fine[block % 256]++;
		}
		CHECK(is_even(coarse));
		CHECK(is_even(fine));
	}
}

TEST(no_two_jobs_share_a_stream)
{
	struct workload workload = { .pattern = PATTERN_RANDREAD, .io_size = 512 };
	uint64_t blocks[16][64], repeats = 0;
	const uint64_t *all = &blocks[0][0];
	bool read;

	for (int job = 0; job < 16; job++) {
		struct generator generator;

		generator_init(&generator, &workload, 512, 0, BLOCKS_16_TIB);
		for (int i = 0; i < 64; i++)
			blocks[job][i] = generator_next(&generator, &read);
	}
	for (int a = 0; a < 16 * 64; a++)
		for (int b = 0; b < a; b++)
			repeats += all[a] == all[b];
	CHECK(repeats < 3);
}

TEST(a_mix_has_its_share_of_reads_all_over_the_device)
{
	static const uint32_t percents[] = { 0, 1, 70, 100 };

	for (size_t i = 0; i < GYRE_ARRAY_SIZE(percents); i++) {
		struct workload workload = { PATTERN_RANDRW, 1, 512, percents[i], 0 };
		struct generator generator = make(workload, 0, 2);
		double reads[2] = { 0 }, all[2] = { 0 };
		double slack = percents[i] % 100 ? 0.5 : 0;
		bool read;

		for (int draw = 0; draw < DRAWS; draw++) {
			uint64_t half = generator_next(&generator, &read);

			all[half]++;
			reads[half] += read;
		}
		CHECK(fabs(100 * reads[0] / all[0] - percents[i]) <= slack);
		CHECK(fabs(100 * reads[1] / all[1] - percents[i]) <= slack);
	}
}

TEST(a_sequence_wraps_before_a_partial_slot)
{
	struct workload workload = { .pattern = PATTERN_WRITE, .io_size = 4096 };
	struct generator generator = make(workload, 100, 31);
	bool read;

	for (int i = 0; i < 7; i++) {
		CHECK_EQUAL(generator_next(&generator, &read), 100 + i % 3 * 8);
		CHECK(!read);
	}
}

TEST(zipf_draws_each_rank_by_its_weight)
{
	static const double thetas[] = { 0.2, 0.99, 1, 1.2, 3 };

	for (size_t i = 0; i < GYRE_ARRAY_SIZE(thetas); i++) {
		struct workload workload = { PATTERN_RANDREAD, 1, 512, 0, thetas[i] };
		struct generator generator = make(workload, 0, 20);
		double hits[20] = { 0 }, sum = 0;
		bool read;

		for (int draw = 0; draw < DRAWS; draw++)
			hits[generator_next(&generator, &read)]++;
		for (int rank = 1; rank <= 20; rank++)
			sum += pow(rank, -thetas[i]);
		for (int rank = 1; rank <= 20; rank++) {
			double expected = DRAWS * pow(rank, -thetas[i]) / sum;

			CHECK(fabs(hits[rank - 1] - expected) < 5 * sqrt(expected));
		}
	}
}

TEST(zipf_reaches_the_far_end_of_16_tib)
{
	struct workload workload = { PATTERN_RANDREAD, 1, 512, 0, 0.5 };
	struct generator generator = make(workload, 0, BLOCKS_16_TIB);
	double upper_half = 0;
	bool read;

	for (int draw = 0; draw < DRAWS; draw++)
		upper_half += generator_next(&generator, &read) >= BLOCKS_16_TIB / 2;
	CHECK(fabs(upper_half / DRAWS - (1 - sqrt(0.5))) < 0.005);
}

/* Submits an I/O every interval. In the first tenth of the run, every 64th is slow. */
static struct meter simulate(bool time_all, uint64_t ios, uint64_t interval)
{
	struct meter meter;

	REQUIRE(meter_init(&meter, time_all, NULL) == 0);
	meter.random = 1;
	for (uint64_t i = 0; i < ios; i++) {
		struct meter_stamp stamp;

		meter_submit(&meter, &stamp, (i + 1) * interval);
		if (stamp.weight)
			meter_record(&meter, i < ios / 10 && i % 64 == 0 ? 6500 : 100,
				     stamp.weight);
	}
	return meter;
}

TEST(sampling_favours_neither_the_start_nor_a_place_in_the_queue)
{
	struct meter meter = simulate(false, 20000000, 200);

	CHECK(meter.counts.timed < 20000000 / 32);
	CHECK(meter.counts.weight > 20000000 - 256 && meter.counts.weight <= 20000000);
	CHECK(fabs(meter.counts.sum / (double)meter.counts.weight - 110) < 2);
	CHECK_EQUAL(histogram_percentile(&meter.histogram, 99.8), 100);
	CHECK(histogram_percentile(&meter.histogram, 99.9) >= 6500);
	meter_destroy(&meter);
}

TEST(every_io_is_timed_on_request_or_when_they_are_few)
{
	struct meter asked = simulate(true, 6400, 10), slow = simulate(false, 6400, 20000);

	CHECK_EQUAL(asked.counts.timed, 6400);
	CHECK_EQUAL(asked.counts.sum, 6400 * 110);
	CHECK_EQUAL(slow.counts.timed, 6400);
	meter_destroy(&asked);
	meter_destroy(&slow);
}
