/* Decides which jobs a test has: on which bdevs, over which ranges, and on which cores. */
#include "env/cpu.h"
#include "job.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct plan {
	const struct settings *settings;
	struct report *report;
	uint64_t seed;
	unsigned int load[MAX_CPUS]; /* jobs, by core */
};

int specs_add(struct specs *specs, const struct spec *spec, struct gyre_error *err)
{
	struct spec *items = reallocarray(specs->items, specs->count + 1, sizeof(*items));

	if (!items)
		return gyre_fail_nomem(err);
	specs->items = items;
	items[specs->count++] = *spec;
	return 0;
}

static int specs_add_bdev(const struct settings *settings, const struct gyre_bdev *bdev,
			  struct specs *specs, struct gyre_error *err)
{
	struct spec spec = { .workload = settings->bench.workload };

	snprintf(spec.bdev, sizeof(spec.bdev), "%s", gyre_bdev_get_info(bdev)->name);
	return specs_add(specs, &spec, err);
}

static int specs_from_flags(const struct settings *settings, struct specs *specs,
			    struct gyre_error *err)
{
	struct gyre_bdev *bdev = NULL;
	int rc = 0;

	if (settings->target) {
		bdev = gyre_bdev_find(settings->target, err);
		if (!bdev)
			return gyre_fail(err, -ENODEV, "-T: %s", err->message);
		return specs_add_bdev(settings, bdev, specs, err);
	}
	while (!rc && (bdev = gyre_bdev_next(bdev)))
		if (!gyre_bdev_is_claimed(bdev))
			rc = specs_add_bdev(settings, bdev, specs, err);
	if (!rc && !specs->count)
		return gyre_fail(err, -ENODEV,
				 "there is no unclaimed bdev to test; create one with --json FILE");
	return rc;
}

/* Otherwise one job would report the other's writes as corruption. */
static int check_overlap(const struct report *report, const struct job *job, struct gyre_error *err)
{
	const struct bench_job *a = &job->bench;

	for (size_t i = 0; i < report->count; i++) {
		struct bench_job *b = report->jobs[i];
		bool clash = (pattern_verifies(a->workload.pattern) ||
			      pattern_verifies(b->workload.pattern)) &&
			     workload_read_percent(&a->workload) < 100 &&
			     workload_read_percent(&b->workload) < 100;

		if (clash && b != a &&
		    gyre_bdev_of(job_of(b)->handle) == gyre_bdev_of(job->handle) &&
		    a->first_block < b->first_block + b->blocks &&
		    b->first_block < a->first_block + a->blocks)
			return gyre_fail(err, -EINVAL,
					 "two jobs write block %" PRIu64 " of %s, and one verifies "
					 "it; part them with offset and length",
					 GYRE_MAX(a->first_block, b->first_block), a->name);
	}
	return 0;
}

static int plan_job(struct plan *plan, const struct spec *spec, unsigned int core,
		    struct gyre_error *err)
{
	struct report *report = plan->report;
	struct bench_job **jobs = reallocarray(report->jobs, report->count + 1, sizeof(*jobs));
	struct job *job;
	int rc;

	if (!jobs)
		return gyre_fail_nomem(err);
	report->jobs = jobs;
	rc = job_create(plan->settings, spec, core, &job, err);
	if (rc)
		return rc;
	jobs[report->count++] = &job->bench;
	plan->load[core]++;
	return check_overlap(report, job, err);
}

/* Each core gets its own part of the range, so that -C can verify. */
static int plan_every_core(struct plan *plan, const struct spec *spec, uint32_t block_size,
			   const unsigned int *cores, unsigned int count, struct gyre_error *err)
{
	uint32_t io_blocks = GYRE_MAX(spec->workload.io_size / block_size, 1);
	uint64_t slots = spec->length / io_blocks;
	struct spec part = *spec;
	int rc = 0;

	if (slots < count)
		return gyre_fail(err, -EINVAL,
				 "-C: %s holds %" PRIu64 " I/Os of %u bytes, too few for %u cores",
				 spec->bdev, slots, spec->workload.io_size, count);
	for (unsigned int i = 0; !rc && i < count; i++) {
		part.length = (slots / count + (i < slots % count)) * io_blocks;
		rc = plan_job(plan, &part, cores[i], err);
		part.offset += part.length;
	}
	return rc;
}

static int plan_spec(struct plan *plan, struct spec *spec, struct gyre_error *err)
{
	struct gyre_bdev *bdev = gyre_bdev_find(spec->bdev, err);
	unsigned int cores[MAX_CPUS], count = 0, idlest = 0;
	uint64_t blocks;

	if (!bdev)
		return -ENODEV;
	/* One for each bdev, so that a job knows a stray write of its neighbour for what it is. */
	spec->seed = random_mix(plan->seed ^ (uintptr_t)bdev);
	blocks = gyre_bdev_blocks(bdev);
	if (spec->offset > blocks || spec->length > blocks - spec->offset)
		return gyre_fail(err, -EINVAL,
				 "offset %" PRIu64 " and length %" PRIu64 " reach past the %" PRIu64
				 " blocks of %s; both count blocks",
				 spec->offset, spec->length, blocks, spec->bdev);
	if (!spec->length)
		spec->length = blocks - spec->offset;

	for (unsigned int core = 0; core < gyre_core_count(); core++) {
		struct gyre_core_info info = { .size = sizeof(info) };

		gyre_core_get_info(core, &info);
		if (CPU_COUNT(&spec->cpus) && !CPU_ISSET(info.cpu, &spec->cpus))
			continue;
		if (!count || plan->load[core] < plan->load[idlest])
			idlest = core;
		cores[count++] = core;
	}
	if (!count)
		return gyre_fail(err, -EINVAL, "cpumask names no CPU that has a reactor; widen -m");
	if (!plan->settings->every_core)
		return plan_job(plan, spec, idlest, err);
	return plan_every_core(plan, spec, gyre_bdev_get_info(bdev)->dif.data_size, cores, count,
			       err);
}

int plan_jobs(const struct settings *settings, struct report *report, struct gyre_error *err)
{
	struct plan plan = { .settings = settings, .report = report, .seed = random_seed() };
	struct specs specs = { 0 };
	int rc = settings->job_file ? job_file_read(settings, &specs, err)
				    : specs_from_flags(settings, &specs, err);

	*report = (struct report){ .layout = REPORT_BDEVPERF, .settings = &settings->bench };
	for (size_t i = 0; !rc && i < specs.count; i++) {
		struct spec *spec = &specs.items[i];

		rc = bench_check_complete(&spec->workload, settings->bench.seconds, err);
		if (!rc)
			rc = plan_spec(&plan, spec, err);
		if (rc && spec->origin[0])
			gyre_error_set(err, rc, "%s: %s", spec->origin, err->message);
	}
	free(specs.items);
	if (rc)
		plan_destroy(report);
	return rc;
}

void plan_destroy(struct report *report)
{
	for (size_t i = 0; i < report->count; i++)
		job_destroy(job_of(report->jobs[i]));
	free(report->jobs);
}
