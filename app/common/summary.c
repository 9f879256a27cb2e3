/* Turns jobs' counts into the figures that every form of report shows. */
#include "common/report.h"

const double summary_percents[] = { 1,	10,   25,   50,	   75,	   90,	    95,	      98,
				    99, 99.5, 99.9, 99.99, 99.999, 99.9999, 99.99999, 0 };

struct summary summarize(struct bench_job *const *jobs, size_t count)
{
	struct summary summary = { .counts.min = UINT64_MAX };
	struct meter_counts *all = &summary.counts;

	for (size_t i = 0; i < count; i++) {
		const struct bench_job *job = jobs[i];
		const struct meter_counts *counts = &job->meter.counts;
		double seconds = (double)(job->end - job->start) / GYRE_NS_PER_SEC;

		all->ios += counts->ios;
		all->failed += counts->failed;
		all->timed_out += counts->timed_out;
		all->timed += counts->timed;
		all->weight += counts->weight;
		all->sum += counts->sum;
		all->min = GYRE_MIN(all->min, counts->min);
		all->max = GYRE_MAX(all->max, counts->max);
		if (seconds == 0)
			continue;
		summary.seconds = GYRE_MAX(summary.seconds, seconds);
		summary.iops += (double)counts->ios / seconds;
		summary.mibps += (double)counts->ios / seconds * job->workload.io_size / (1 << 20);
		summary.failures_per_second += (double)counts->failed / seconds;
	}
	if (all->weight) {
		summary.average = all->sum / (double)all->weight / GYRE_NS_PER_US;
		summary.min = (double)all->min / GYRE_NS_PER_US;
		summary.max = (double)all->max / GYRE_NS_PER_US;
	}
	return summary;
}

double summary_percentile(const struct summary *summary, const struct histogram *histogram,
			  double percent)
{
	uint64_t bucket_top = histogram_percentile(histogram, percent);

	return (double)GYRE_MIN(bucket_top, summary->counts.max) / GYRE_NS_PER_US;
}

int summarize_histogram(struct bench_job *const *jobs, size_t count, struct histogram *histogram,
			struct gyre_error *err)
{
	int rc = histogram_init(histogram, HISTOGRAM_GRANULARITY, err);

	for (size_t i = 0; !rc && i < count; i++)
		histogram_merge(histogram, &jobs[i]->meter.histogram);
	return rc;
}
