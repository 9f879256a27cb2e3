/* The main thread during a test: it starts the workers, tends the devices, and reports. */
#include "common/app.h"
#include "nvme_perf.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define TICK (100 * GYRE_NS_PER_MS)

void devices_tend(struct gyre_list *devices)
{
	gyre_list_for_each(struct device, device, devices, link) {
		if (!device->lost && device->engine->tend &&
		    device->engine->tend(device, &device->loss))
			__atomic_store_n(&device->lost, true, __ATOMIC_RELEASE);
	}
}

/* Pairs devices with workers in turn, until each of both has a job. */
static int make_jobs(struct gyre_list *devices, struct worker *workers, size_t worker_count,
		     struct report *report, struct gyre_error *err)
{
	struct gyre_list *link = devices->next;

	for (size_t i = 0; i < report->count; i++) {
		struct worker *worker = &workers[i % worker_count];
		int rc = worker_add_job(worker, gyre_container_of(link, struct device, link), err);

		if (rc)
			return rc;
		report->jobs[i] = &worker->jobs->bench;
		link = link->next == devices ? devices->next : link->next;
		devices_tend(devices);
	}
	return 0;
}

static bool join_within_a_tick(pthread_t thread)
{
	struct timespec deadline;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_nsec += TICK;
	deadline.tv_sec += deadline.tv_nsec / GYRE_NS_PER_SEC;
	deadline.tv_nsec %= GYRE_NS_PER_SEC;
	return !pthread_timedjoin_np(thread, NULL, &deadline);
}

static int run_workers(struct gyre_list *devices, struct worker *workers, size_t count,
		       struct report *report, struct gyre_error *err)
{
	uint64_t start = gyre_clock() + bench_ns(workers->settings->warmup);
	struct progress progress = { 0 };
	size_t started = 0;
	int rc = 0;

	printf("Running I/O for %g seconds...\n", report->settings->seconds);
	fflush(stdout);
	while (started < count && !(rc = pthread_create(&workers[started].thread, NULL, worker_run,
							&workers[started])))
		started++;
	if (rc)
		app_request_stop();
	for (size_t i = 0; i < started; i++) {
		while (!join_within_a_tick(workers[i].thread)) {
			devices_tend(devices);
			progress_update(&progress, report, start);
		}
	}
	progress_clear(&progress);
	if (rc)
		return gyre_fail(err, -rc, "cannot start a worker thread: %s", strerror(rc));
	if (workers->settings->overhead)
		overhead_print(report);
	report->interrupted = app_stop_requested();
	return report_finish(report, err);
}

int run_test(const struct settings *settings, const struct cpus *cpus, struct gyre_list *devices,
	     struct gyre_error *err)
{
	struct report report = { .layout = REPORT_NVME_PERF, .settings = &settings->bench };
	struct worker *workers = calloc(cpus->count, sizeof(*workers));
	int rc;

	if (!workers)
		return gyre_fail_nomem(err);
	for (unsigned int i = 0; i < cpus->count; i++)
		workers[i] = (struct worker){ .settings = settings, .cpu = cpus->cpu[i] };
	for (struct gyre_list *link = devices->next; link != devices; link = link->next)
		report.count++;
	report.count = GYRE_MAX(report.count, cpus->count);
	report.jobs = calloc(report.count, sizeof(*report.jobs));

	rc = report.jobs ? make_jobs(devices, workers, cpus->count, &report, err)
			 : gyre_fail_nomem(err);
	if (!rc)
		rc = run_workers(devices, workers, cpus->count, &report, err);

	for (unsigned int i = 0; i < cpus->count; i++)
		worker_destroy(&workers[i]);
	free(report.jobs);
	free(workers);
	return rc;
}
