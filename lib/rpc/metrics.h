/*
 * Metrics for Prometheus. A folder contributes with one function, which runs at each scrape:
 *
 *	static const struct metric logins = { "gyre_iscsi_logins_total", "Sessions begun" };
 *
 *	static void collect(struct metrics *out)
 *	{
 *		metrics_put(out, &logins, METRIC_LABELS("target", target->name), target->logins);
 *	}
 *	METRICS_SOURCE(collect)
 */
#ifndef RPC_METRICS_H
#define RPC_METRICS_H

#include <gyre/util.h>

struct metrics;

/*
 * Static. A name that ends in _total is a counter, and any other a gauge or a histogram. One with
 * _seconds in it takes its values in nanoseconds.
 */
struct metric {
	const char *name, *help;
};

/* Names and values in turn. A value is any text. NULL stands for no labels. */
#define METRIC_LABELS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* Adds a sample, in any order, but no two with the same labels. A failure shows at the end. */
void metrics_put(struct metrics *out, const struct metric *metric, const char *const *labels,
		 uint64_t value);

/* Bucket N counts what took up to 2^N microseconds, and the last all that took longer. */
#define METRIC_BUCKETS 25

static inline unsigned int metric_bucket(uint64_t ns)
{
	unsigned int bucket = ns > 1000 ? 64 - __builtin_clzll((ns - 1) / 1000) : 0;

	return GYRE_MIN(bucket, METRIC_BUCKETS - 1);
}

void metrics_put_latencies(struct metrics *out, const struct metric *metric,
			   const char *const *labels, const uint64_t counts[METRIC_BUCKETS],
			   uint64_t total_ns);

/* Fails the scrape, for lack of memory. */
void metrics_fail(struct metrics *out);

struct metrics_source {
	/* Has the control lock, and may wait: gyre_run_on_all reads what the cores count. */
	void (*collect)(struct metrics *out);
	struct metrics_source *next;
};

void metrics_add_source(struct metrics_source *source);

#define METRICS_SOURCE(function)                                               \
	__attribute__((constructor)) static void function##_register(void)     \
	{                                                                      \
		static struct metrics_source source = { .collect = function }; \
                                                                               \
		metrics_add_source(&source);                                   \
	}

/* Whether new bdevs time their requests, for the histograms. Needs the control lock. */
extern bool metrics_want_latency;

/* Every source's samples in the text format, for free(); NULL if there is no memory. Control call.
 */
char *metrics_scrape(void);

#endif
