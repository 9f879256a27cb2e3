/* --overhead: how long the software takes to submit one I/O, and to find it complete. */
#include "common/app.h"
#include "nvme_perf.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CALIBRATIONS 1000

/* In nanoseconds, with one reading of the clock in each. */
struct overhead {
	struct histogram submit, complete;
	bool finished; /* the I/O that is being timed */
};

int overhead_init(struct job *job, struct gyre_error *err)
{
	int rc;

	job->overhead = calloc(1, sizeof(*job->overhead));
	if (!job->overhead)
		return gyre_fail_nomem(err);
	rc = histogram_init(&job->overhead->submit, HISTOGRAM_GRANULARITY, err);
	return rc ? rc : histogram_init(&job->overhead->complete, HISTOGRAM_GRANULARITY, err);
}

void overhead_destroy(struct overhead *overhead)
{
	if (!overhead)
		return;
	histogram_destroy(&overhead->submit);
	histogram_destroy(&overhead->complete);
	free(overhead);
}

void overhead_complete(struct io *io, const char *failure)
{
	io->job->overhead->finished = true;
	if (failure)
		bench_job_fail_io(&io->job->bench, io->read ? "read" : "write", io->block, failure);
}

/* Polls that find nothing are the device's time, and do not count. */
static void time_one(struct job *job, bool counts)
{
	const struct engine *engine = job->device->engine;
	struct overhead *overhead = job->overhead;
	struct io *io = (struct io *)job->ios;
	uint64_t start, sent, polled, end;

	io->block = generator_next(&job->bench.generator, &io->read);
	overhead->finished = false;
	meter_submit(&job->bench.meter, &io->stamp, 0);
	start = gyre_clock();
	engine->submit(io);
	engine->flush(job);
	end = sent = gyre_clock();
	do {
		if (end - sent > bench_patience()) {
			bench_job_fail_stuck(&job->bench, 1, end - sent);
			return;
		}
		polled = gyre_clock();
		if (engine->poll)
			engine->poll(job);
		else
			gyre_nvme_group_poll(job->worker->group, polled);
		end = gyre_clock();
	} while (!overhead->finished);
	if (!counts || job->bench.error.code)
		return;
	meter_complete(&job->bench.meter, &io->stamp);
	histogram_tally(&overhead->submit, sent - start, 1);
	histogram_tally(&overhead->complete, end - polled, 1);
}

/* The jobs take turns, so that the machine's moods fall on all of them alike. */
static void run_for(struct worker *worker, double seconds, bool counts)
{
	uint64_t start = gyre_clock(), now = start;
	bool busy = true;

	while (busy && now - start < bench_ns(seconds) && !app_stop_requested()) {
		busy = false;
		for (struct job *job = worker->jobs; job; job = job->next) {
			if (job->bench.error.code)
				continue;
			time_one(job, counts);
			job->bench.start = start;
			job->bench.end = now = gyre_clock();
			busy = true;
		}
	}
}

void overhead_run(struct worker *worker)
{
	run_for(worker, worker->settings->warmup, false);
	run_for(worker, worker->settings->bench.seconds, true);
}

static uint64_t clock_cost(void)
{
	uint64_t least = UINT64_MAX;

	for (int i = 0; i < CALIBRATIONS; i++) {
		uint64_t start = gyre_clock(), cost = gyre_clock() - start;

		least = GYRE_MIN(least, cost);
	}
	return least;
}

static void print_figures(const struct histogram *histogram, uint64_t clock)
{
	static const double percents[] = { 50, 99 };

	for (size_t i = 0; i < GYRE_ARRAY_SIZE(percents); i++) {
		uint64_t ns = histogram_percentile(histogram, percents[i]);

		printf(" %12llu", (unsigned long long)(ns - GYRE_MIN(ns, clock)));
	}
}

void overhead_print(const struct report *report)
{
	uint64_t clock = clock_cost();
	int width = strlen("Device");

	for (size_t i = 0; i < report->count; i++)
		width = GYRE_MAX(width, (int)strlen(report->jobs[i]->name));
	printf("Software time per I/O in ns, less the %llu that reading the clock takes\n",
	       (unsigned long long)clock);
	printf("%-*s   %12s %12s %12s %12s\n", width, "Device", "submit 50%", "submit 99%",
	       "complete 50%", "complete 99%");
	for (size_t i = 0; i < report->count; i++) {
		const struct job *job = gyre_container_of(report->jobs[i], struct job, bench);

		printf("%-*s :", width, job->bench.name);
		print_figures(&job->overhead->submit, clock);
		print_figures(&job->overhead->complete, clock);
		putchar('\n');
	}
}
