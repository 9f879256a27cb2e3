/* bdevperf: measures or verifies bdevs, from the command line or when perform_tests asks. */
#include "bdevperf.h"
#include "common/app.h"
#include "common/front_ends.h"

#include <gyre/control.h>
#include <stdio.h>
#include <unistd.h>

static struct settings flags;
static bool wait_for_tests;

/* Both under the control lock. */
static bool testing;
static struct gyre_error failure; /* of the last test that ran and failed */

static int parse_pattern(const char *text, void *variable, struct gyre_error *err)
{
	return pattern_parse(text, PATTERN_WRITE_ZEROES, &((struct workload *)variable)->pattern,
			     err);
}

static const struct app_option options[] = {
	APP_OPTION("-w --io-pattern", "PATTERN", &bench_settings.workload,
		   "read, write, randread, randwrite, rw, randrw, verify, reset, unmap, flush or "
		   "write_zeroes",
		   .parse = parse_pattern),
	APP_OPTION("-T", "BDEV", &flags.target, "test only this bdev, not every unclaimed one"),
	APP_OPTION("-C", NULL, &flags.every_core, "give every core a part of each bdev"),
	APP_OPTION("-j", "FILE", &flags.job_file, "take the jobs from this file"),
	APP_OPTION("-l", NULL, &bench_settings.detail,
		   "time every I/O and list percentiles; -ll adds the histogram"),
	APP_OPTION("-S", "SECONDS", &flags.period, "print the results so far this often",
		   .max = WORKLOAD_MAX_SECONDS),
	APP_OPTION("-f", NULL, &flags.keep_going, "go on after an I/O fails"),
	APP_OPTION("-Z", NULL, &flags.zero_copy,
		   "read without copying where the bdev lends memory"),
	APP_OPTION("-z", NULL, &wait_for_tests, "run a test for each perform_tests call"),
	{ 0 },
};

static const struct app_command command = {
	.name = "bdevperf",
	.summary = "Measures or verifies block devices. Patterns that write destroy their data.",
	.epilog = "Example:\n  bdevperf --json bdevs.json -q 128 -o 4k -w randread -t 10",
	.tables = { bench_options, options, app_options },
};

struct test_args {
	uint32_t time_in_sec, queue_depth, rw_percentage;
	const char *workload_type, *io_size;
};

static const struct gyre_param test_params[] = {
	GYRE_PARAM(struct test_args, queue_depth, "-q", "In place of -q", .min = 1,
		   .max = WORKLOAD_MAX_DEPTH),
	GYRE_PARAM(struct test_args, io_size, "-o", "In place of -o"),
	GYRE_PARAM(struct test_args, workload_type, "-w", "In place of -w"),
	GYRE_PARAM(struct test_args, time_in_sec, "-t", "In place of -t", .min = 1,
		   .max = WORKLOAD_MAX_SECONDS),
	GYRE_PARAM(struct test_args, rw_percentage, "-M", "In place of -M", .max = 100),
	{ 0 },
};

static int apply_args(struct bench_settings *bench, const struct gyre_call *call,
		      const struct test_args *args, struct gyre_error *err)
{
	struct workload *workload = &bench->workload;

	if (args->time_in_sec)
		bench->seconds = args->time_in_sec;
	if (args->queue_depth)
		workload->depth = args->queue_depth;
	if (gyre_call_has(call, &args->rw_percentage))
		workload->read_percent = args->rw_percentage;
	if (args->io_size && io_size_parse(args->io_size, &workload->io_size, err))
		return gyre_fail(err, -EINVAL, "io_size: %s", err->message);
	if (args->workload_type && parse_pattern(args->workload_type, workload, err))
		return gyre_fail(err, -EINVAL, "workload_type: %s", err->message);
	return 0;
}

static int rpc_perform_tests(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct settings settings = flags;
	struct report report;
	int rc;

	if (!wait_for_tests)
		return gyre_fail(err, -EPERM, "bdevperf was started without -z");
	if (testing)
		return gyre_fail(err, -EINPROGRESS, "a test is running already");
	rc = apply_args(&settings.bench, call, args, err);
	if (rc)
		return rc;

	testing = true;
	rc = plan_jobs(&settings, &report, err);
	if (!rc && (rc = run_jobs(&settings, &report, gyre_call_result(call), err)))
		failure = *err;
	testing = false;
	gyre_control_notify();
	return rc;
}

GYRE_METHOD(perform_tests, rpc_perform_tests, test_params,
	    "Runs a test in a bdevperf that was started with -z, and returns its results",
	    .print = GYRE_PRINT_JSON);

static int serve_tests(struct gyre_error *err)
{
	GYRE_CONTROL_SCOPE;

	while (testing || !app_stop_requested())
		gyre_control_wait(GYRE_NEVER);
	*err = failure;
	return failure.code;
}

static int test_once(struct gyre_error *err)
{
	GYRE_CONTROL_SCOPE;
	struct report report;
	int rc = plan_jobs(&flags, &report, err);

	return rc ? rc : run_jobs(&flags, &report, NULL, err);
}

int main(int argc, char **argv)
{
	struct gyre_error err;
	int rc = 0;

	app_parse(&command, argc, argv);
	flags.bench = bench_settings;
	if (!wait_for_tests && !flags.job_file)
		rc = bench_check_complete(&flags.bench.workload, flags.bench.seconds, &err);
	if (rc || bench_check_settings(&flags.bench, &err))
		app_usage_error("%s", err.message);

	app_settings.rpc_optional = !wait_for_tests;
	app_settings.skip_sections = CONFIG_FRONT_ENDS;
	rc = app_start(&err);
	if (!rc)
		rc = wait_for_tests ? serve_tests(&err) : test_once(&err);
	else if (wait_for_tests && app_start_was_stopped(rc))
		rc = 0;
	if (run_left_io_behind()) {
		/* An orderly exit would only wait for the same I/O again. */
		fprintf(stderr, "bdevperf: %s\n", err.message);
		_exit(1);
	}
	return app_finish(rc, &err);
}
