/* The results as JSON: the reply of perform_tests, and the file of --output-json. */
#include "common/report.h"
#include "env/cpu.h"

#include <stdio.h>
#include <stdlib.h>

/* histogram may be NULL. */
static void write_figures(struct gyre_json_writer *writer, const struct summary *summary,
			  const struct histogram *histogram)
{
	gyre_json_double(writer, "runtime", summary->seconds);
	gyre_json_double(writer, "iops", summary->iops);
	gyre_json_double(writer, "mibps", summary->mibps);
	gyre_json_uint(writer, "io_completed", summary->counts.ios);
	gyre_json_uint(writer, "io_timed", summary->counts.timed);
	gyre_json_uint(writer, "io_failed", summary->counts.failed);
	gyre_json_uint(writer, "io_timeout", summary->counts.timed_out);
	gyre_json_double(writer, "avg_latency_us", summary->average);
	gyre_json_double(writer, "min_latency_us", summary->min);
	gyre_json_double(writer, "max_latency_us", summary->max);
	if (!histogram)
		return;
	gyre_json_begin_object(writer, "latency_percentiles_us");
	for (const double *percent = summary_percents; *percent > 0; percent++) {
		char key[16];

		snprintf(key, sizeof(key), "%.7g", *percent);
		gyre_json_double(writer, key, summary_percentile(summary, histogram, *percent));
	}
	gyre_json_end(writer);
}

static void write_job(struct gyre_json_writer *writer, struct bench_job *job, bool interrupted)
{
	const struct workload *workload = &job->workload;
	const char *status = interrupted ? "terminated" : "finished";
	struct summary summary = summarize(&job, 1);

	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "job", job->name);
	gyre_json_printf(writer, "core_mask", "0x%x%.*d", 1u << job->cpu % 4, (int)job->cpu / 4, 0);
	gyre_json_string(writer, "workload", pattern_name(workload->pattern));
	if (pattern_is_mixed(workload->pattern))
		gyre_json_uint(writer, "percentage", workload_read_percent(workload));
	gyre_json_string(writer, "status", job->error.code ? "failed" : status);
	if (job->error.code)
		gyre_json_string(writer, "error", job->error.message);
	if (pattern_verifies(workload->pattern)) {
		gyre_json_begin_object(writer, "verify_range");
		gyre_json_uint(writer, "start", job->first_block);
		gyre_json_uint(writer, "length", job->generator.slots * job->generator.io_blocks);
		gyre_json_end(writer);
	}
	gyre_json_uint(writer, "queue_depth", workload->depth);
	gyre_json_uint(writer, "io_size", workload->io_size);
	write_figures(writer, &summary, &job->meter.histogram);
	gyre_json_end(writer);
}

static unsigned int count_cpus(const struct report *report)
{
	bool seen[MAX_CPUS] = { false };
	unsigned int count = 0;

	for (size_t i = 0; i < report->count; i++) {
		count += !seen[report->jobs[i]->cpu];
		seen[report->jobs[i]->cpu] = true;
	}
	return count;
}

void report_write_json(const struct report *report, struct gyre_json_writer *writer)
{
	struct summary total = summarize(report->jobs, report->count);
	struct histogram histogram = { 0 };
	int rc = summarize_histogram(report->jobs, report->count, &histogram, NULL);

	gyre_json_begin_object(writer, NULL);
	gyre_json_begin_array(writer, "results");
	for (size_t i = 0; i < report->count; i++)
		write_job(writer, report->jobs[i], report->interrupted);
	gyre_json_end(writer);
	gyre_json_uint(writer, "core_count", count_cpus(report));
	gyre_json_begin_object(writer, "total");
	write_figures(writer, &total, rc ? NULL : &histogram);
	gyre_json_end(writer);
	gyre_json_end(writer);
	histogram_destroy(&histogram);
}

int report_save_json(const struct report *report, const char *path, struct gyre_error *err)
{
	struct gyre_json_writer *writer = gyre_json_writer_create();
	char *text;
	FILE *file;
	bool written;
	int rc = 0;

	report_write_json(report, writer);
	text = gyre_json_writer_finish(writer);
	if (!text)
		return gyre_fail_nomem(err);
	file = fopen(path, "we");
	written = file && fprintf(file, "%s\n", text) > 0;
	if (!file || fclose(file) || !written)
		rc = gyre_fail_errno(err, "--output-json: cannot write %s", path);
	free(text);
	return rc;
}
