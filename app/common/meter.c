/* A meter's life cycle, and the choice of which I/Os to time. */
#include "common/meter.h"

#include "common/random.h"

/* The gap adapts to keep 25,000 to 100,000 samples a second: under 1% of a core. */
#define WINDOW_SAMPLES	256
#define WINDOW_SHORTEST (WINDOW_SAMPLES * GYRE_NS_PER_SEC / 100000)
#define WINDOW_LONGEST	(WINDOW_SAMPLES * GYRE_NS_PER_SEC / 25000)
#define MAX_MEAN_GAP	1024

int meter_init(struct meter *meter, bool time_all, struct gyre_error *err)
{
	*meter = (struct meter){
		.countdown = 1,
		.time_all = time_all,
		.counts.min = UINT64_MAX,
		.gap = 1,
		.mean_gap = 1,
		.window_left = WINDOW_SAMPLES,
		.random = random_seed(),
	};
	return histogram_init(&meter->histogram, HISTOGRAM_GRANULARITY, err);
}

void meter_destroy(struct meter *meter)
{
	histogram_destroy(&meter->histogram);
}

void meter_reset(struct meter *meter)
{
	struct meter_counts *counts = &meter->counts;

	__atomic_store_n(&counts->ios, 0, __ATOMIC_RELAXED);
	counts->timed = counts->weight = counts->max = 0;
	counts->min = UINT64_MAX;
	counts->sum = 0;
	histogram_reset(&meter->histogram);
}

uint32_t meter_next_gap(struct meter *meter, uint64_t now)
{
	uint32_t ended = meter->gap;

	if (!--meter->window_left) {
		uint64_t window = now - meter->window_start;

		if (window < WINDOW_SHORTEST && meter->mean_gap < MAX_MEAN_GAP)
			meter->mean_gap *= 2;
		for (; window > WINDOW_LONGEST && meter->mean_gap > 1; window /= 2)
			meter->mean_gap /= 2;
		meter->window_start = now;
		meter->window_left = WINDOW_SAMPLES;
	}
	meter->gap = 1 + random_below(random_next(&meter->random), 2 * meter->mean_gap - 1);
	meter->countdown = meter->gap;
	return ended;
}
