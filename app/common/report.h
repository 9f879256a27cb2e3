/* A run's results, for people and for scripts. Except for progress, the jobs must be at rest. */
#ifndef APP_REPORT_H
#define APP_REPORT_H

#include "common/bench.h"

/* Scripts read these tables, so their labels and columns are SPDK's. */
enum report_layout {
	REPORT_NVME_PERF,
	REPORT_BDEVPERF
};

struct report {
	enum report_layout layout;
	const struct bench_settings *settings;
	struct bench_job **jobs;
	size_t count;
	bool interrupted;
};

/* Prints the latencies and the table, writes any JSON file, and fails if a job did. */
int report_finish(const struct report *report, struct gyre_error *err);

/* The table alone, which needs no histogram. */
void report_print_table(const struct report *report);

void report_write_json(const struct report *report, struct gyre_json_writer *writer);
int report_save_json(const struct report *report, const char *path, struct gyre_error *err);

/* One job's figures, or all jobs'. Latencies are in microseconds. */
struct summary {
	struct meter_counts counts;
	double seconds, iops, mibps, failures_per_second;
	double average, min, max;
};

struct summary summarize(struct bench_job *const *jobs, size_t count);

/* In microseconds, and never beyond the extremes that were seen. */
double summary_percentile(const struct summary *summary, const struct histogram *histogram,
			  double percent);

/* Makes a histogram of all these jobs' latencies. */
int summarize_histogram(struct bench_job *const *jobs, size_t count, struct histogram *histogram,
			struct gyre_error *err);

/* The percentiles that are listed in full, and then 0. */
extern const double summary_percents[];

/* A line that shows the current rate, if standard output is a terminal. Start from zeroes. */
struct progress {
	uint64_t time, ios, bytes;
	bool shown;
};

/* Redraws it when that is due. The jobs may be running, and measure from start. */
void progress_update(struct progress *progress, const struct report *report, uint64_t start);
void progress_clear(struct progress *progress);

#endif
