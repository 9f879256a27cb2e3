/* The results as text. The latencies come first, so that the total is the last line. */
#include "common/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void print_rule(int width)
{
	while (width--)
		putchar('=');
	putchar('\n');
}

static void print_percentiles(struct bench_job *job)
{
	struct summary summary = summarize(&job, 1);

	printf("Summary latency data for %s from core %u:\n", job->name, job->cpu);
	print_rule(56);
	for (const double *percent = summary_percents; *percent > 0; percent++)
		printf("%9.5f%% : %9.3fus\n", *percent,
		       summary_percentile(&summary, &job->meter.histogram, *percent));
	putchar('\n');
}

static void print_histogram(const struct bench_job *job)
{
	const struct histogram *histogram = &job->meter.histogram;
	uint64_t total = histogram_total(histogram), seen = 0;

	printf("Latency histogram for %s from core %u:\n", job->name, job->cpu);
	print_rule(56);
	printf("%18s %14s %11s\n", "Range in us", "Cumulative", "IO count");
	for (uint32_t i = 0; i < histogram->buckets; i++) {
		if (!histogram->counts[i])
			continue;
		seen += histogram->counts[i];
		printf("%9.3f - %9.3f: %9.4f%%  (%9" PRIu64 ")\n",
		       (double)histogram_low(histogram, i) / GYRE_NS_PER_US,
		       (double)(histogram_high(histogram, i) + 1) / GYRE_NS_PER_US,
		       100 * (double)seen / (double)total, histogram->counts[i]);
	}
	putchar('\n');
}

static int print_latencies(const struct report *report, struct gyre_error *err)
{
	static const double percents[] = { 50, 90, 99, 99.9, 99.99 };
	struct summary total = summarize(report->jobs, report->count);
	struct histogram histogram;
	int rc;

	if (!total.counts.timed)
		return 0;
	for (size_t i = 0; i < report->count && report->settings->detail >= 1; i++)
		print_percentiles(report->jobs[i]);
	for (size_t i = 0; i < report->count && report->settings->detail >= 2; i++)
		print_histogram(report->jobs[i]);

	rc = summarize_histogram(report->jobs, report->count, &histogram, err);
	if (rc)
		return rc;
	printf("Latency percentiles in us:");
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(percents); i++)
		printf("  p%g %.2f", percents[i],
		       summary_percentile(&total, &histogram, percents[i]));
	if (report->settings->detail)
		printf("\nEvery I/O was timed.\n");
	else
		printf("\nLatency is sampled at random: %" PRIu64 " of %" PRIu64
		       " I/Os were timed (%s times every one).\n",
		       total.counts.timed, total.counts.ios,
		       report->layout == REPORT_BDEVPERF ? "-l" : "-L");
	histogram_destroy(&histogram);
	return 0;
}

static int name_width(const struct report *report, int least)
{
	for (size_t i = 0; i < report->count; i++)
		least = GYRE_MAX(least, (int)strlen(report->jobs[i]->name));
	return least;
}

static void print_nvme_figures(struct summary row)
{
	printf(": %10.2f %10.2f %10.2f %10.2f %10.2f\n", row.iops, row.mibps, row.average, row.min,
	       row.max);
}

static void print_nvme_table(const struct report *report)
{
	int width = name_width(report, 6);

	print_rule(56);
	printf("%*s\n", width + 60, "Latency(us)");
	printf("%-*s: %10s %10s %10s %10s %10s\n", width + 13, "Device Information", "IOPS",
	       "MiB/s", "Average", "min", "max");
	for (size_t i = 0; i < report->count; i++) {
		printf("%-*s from core %2u", width, report->jobs[i]->name, report->jobs[i]->cpu);
		print_nvme_figures(summarize(&report->jobs[i], 1));
	}
	print_rule(56);
	printf("%-*s", width + 13, "Total");
	print_nvme_figures(summarize(report->jobs, report->count));
}

static void print_bdev_job(const struct bench_job *job)
{
	const struct workload *workload = &job->workload;

	/* The mask is one digit followed by zeroes, however many CPUs there are. */
	printf("Job: %s (Core Mask 0x%x%.*d, workload: %s, ", job->name, 1u << job->cpu % 4,
	       (int)job->cpu / 4, 0, pattern_name(workload->pattern));
	if (pattern_is_mixed(workload->pattern))
		printf("percentage: %u, ", workload_read_percent(workload));
	printf("depth: %u, IO size: %u)\n", workload->depth, workload->io_size);
	if (pattern_verifies(workload->pattern))
		printf("\t Verification LBA range: start 0x%" PRIx64 " length 0x%" PRIx64 "\n",
		       job->first_block, job->generator.slots * job->generator.io_blocks);
}

static void print_bdev_figures(struct summary row)
{
	double timeouts = row.seconds > 0 ? (double)row.counts.timed_out / row.seconds : 0;

	printf(" %10.2f %10.2f %10.2f %8.2f %10.2f %10.2f %10.2f\n", row.iops, row.mibps,
	       row.failures_per_second, timeouts, row.average, row.min, row.max);
}

static void print_bdev_table(const struct report *report)
{
	int width = name_width(report, 20);

	printf("%*s\n", width + 87, "Latency(us)");
	printf(" %-*s: %10s %10s %10s %10s %8s %10s %10s %10s\n", width + 8, "Device Information",
	       "runtime(s)", "IOPS", "MiB/s", "Fail/s", "TO/s", "Average", "min", "max");
	for (size_t i = 0; i < report->count; i++) {
		struct summary row = summarize(&report->jobs[i], 1);

		print_bdev_job(report->jobs[i]);
		printf("\t %-*s: %10.2f", width, report->jobs[i]->name, row.seconds);
		print_bdev_figures(row);
	}
	putchar(' ');
	print_rule(width + 95);
	printf(" %-*s: %10s", width + 8, "Total", "");
	print_bdev_figures(summarize(report->jobs, report->count));
}

void report_print_table(const struct report *report)
{
	if (report->layout == REPORT_BDEVPERF)
		print_bdev_table(report);
	else
		print_nvme_table(report);
	fflush(stdout);
}

static int check_jobs(const struct report *report, struct gyre_error *err)
{
	const struct gyre_error *first = NULL;
	size_t failed = 0;

	for (size_t i = 0; i < report->count; i++)
		if (report->jobs[i]->error.code && !failed++)
			first = &report->jobs[i]->error;
	if (!first)
		return 0;
	return gyre_fail(err, first->code, "%zu of %zu jobs failed; %s", failed, report->count,
			 first->message);
}

int report_finish(const struct report *report, struct gyre_error *err)
{
	int rc;

	if (report->interrupted)
		printf("Interrupted after %.2f seconds; these are the results so far.\n",
		       summarize(report->jobs, report->count).seconds);
	rc = print_latencies(report, err);
	report_print_table(report);
	if (!rc && report->settings->json_path)
		rc = report_save_json(report, report->settings->json_path, err);
	return rc ? rc : check_jobs(report, err);
}
