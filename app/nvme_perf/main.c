/* nvme_perf: measures NVMe namespaces, and kernel devices or files beside them. */
#include "common/app.h"
#include "common/nvme_find.h"
#include "protection.h"

#include <stdio.h>
#include <stdlib.h>

static struct settings flags = { .queues = 1 };
static struct gyre_env_options env = { .size = sizeof(env) };
static struct gyre_strings addresses, paths;
static const char *cpu_mask;

static int parse_pattern(const char *text, void *variable, struct gyre_error *err)
{
	return pattern_parse(text, PATTERN_RANDRW, &((struct workload *)variable)->pattern, err);
}

static const struct app_option options[] = {
	APP_OPTION("-w --io-pattern", "PATTERN", &bench_settings.workload,
		   "read, write, randread, randwrite, rw or randrw", .parse = parse_pattern),
	APP_OPTION("-r --transport", "ADDRESS", &addresses,
		   "what to test; may be repeated. Without subnqn, all that discovery lists"),
	APP_OPTION("-c --core-mask", "CPUS", &cpu_mask,
		   "CPUs to use, as 0x3 or [0,2-5] (default: the first)"),
	APP_OPTION("-a --warmup-time", "SECONDS", &flags.warmup, "run this long before measuring",
		   .max = WORKLOAD_MAX_SECONDS),
	APP_OPTION("-P --num-qpairs", "N", &flags.queues,
		   "queue pairs over which each job spreads its I/Os", .min = 1, .max = UINT16_MAX),
	APP_OPTION("-L --enable-sw-latency-tracking", NULL, &bench_settings.detail,
		   "time every I/O and list percentiles; -LL adds the histogram"),
	APP_OPTION("-H --enable-tcp-hdgst", NULL, &nvme_options.header_digest,
		   "ask for NVMe/TCP header digests"),
	APP_OPTION("-I --enable-tcp-ddgst", NULL, &nvme_options.data_digest,
		   "ask for NVMe/TCP data digests"),
	APP_OPTION("--rdma-srq-size", "N", &nvme_options.rdma.srq_size,
		   "RDMA: share a receive queue of this size"),
	APP_OPTION("--transport-tos", "N", &nvme_options.rdma.tos, "RDMA: the IP type of service",
		   .max = UINT8_MAX),
	APP_OPTION("-k --keepalive", "MS", &nvme_options.keep_alive_ms,
		   "keep-alive timeout; 0 turns it off"),
	APP_OPTION("--no-huge", NULL, &env.no_hugepages, "leave reserved hugepages alone"),
	APP_OPTION("-s --hugemem-size", "MB", NULL, "no effect: memory grows as needed"),
	APP_OPTION("-e --metadata", "FORMAT", &flags.protection,
		   "protection information, as PRACT=0,PRCHK=GUARD|REFTAG|APPTAG",
		   .parse = protection_parse),
	APP_OPTION("-R --enable-uring", NULL, &flags.uring, "use io_uring for files, not libaio"),
	APP_OPTION("--overhead", NULL, &flags.overhead,
		   "time the software's part of submission and of completion, at depth 1"),
	{ 0 },
};

static const struct app_command command = {
	.name = "nvme_perf",
	.summary =
		"Measures NVMe namespaces, block devices and files. Writing destroys their data.",
	.epilog = "With neither -r nor a file, it tests every drive that is bound to VFIO.\n\n"
		  "Example:\n  nvme_perf -q 128 -o 4k -w randread -t 10 "
		  "-r 'trtype:TCP traddr:127.0.0.1 trsvcid:4420'",
	.tables = { bench_options, options, nvme_pcie_options, nvme_key_options },
	.operands = &paths,
	.operands_name = "[DEVICE|FILE...]",
};

static void parse_address(const char *text, struct gyre_nvme_trid *trid)
{
	struct gyre_error err;

	if (gyre_nvme_trid_parse(text, trid, &err))
		app_usage_error("-r: %s", err.message);
}

static void default_for_overhead(struct bench_settings *bench)
{
	if (bench->workload.depth > 1)
		app_usage_error("--overhead times one I/O at a time; leave out -q");
	bench->workload.depth = 1;
	if (!bench->workload.io_size)
		bench->workload.io_size = 4096;
	if (!bench->workload.pattern)
		bench->workload.pattern = PATTERN_RANDREAD;
}

static void check_flags(struct cpus *cpus)
{
	struct gyre_nvme_trid trid;
	struct gyre_error err;

	if (flags.overhead)
		default_for_overhead(&flags.bench);
	if (bench_check_complete(&flags.bench.workload, flags.bench.seconds, &err))
		app_usage_error("%s", err.message);
	if (cpus_parse(cpu_mask, cpus, &err))
		app_usage_error("-c: %s", err.message);
	for (size_t i = 0; i < addresses.count; i++)
		parse_address(addresses.items[i], &trid);
	if (bench_check_settings(&flags.bench, &err))
		app_usage_error("%s", err.message);
}

static int add_devices(struct gyre_list *devices, struct gyre_error *err)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < paths.count; i++)
		rc = kernel_add(&flags, paths.items[i], devices, err);
	for (size_t i = 0; !rc && i < addresses.count; i++) {
		struct gyre_nvme_trid trid;

		parse_address(addresses.items[i], &trid);
		rc = engine_nvme_add(&trid, devices, err);
	}
	if (!rc && gyre_list_empty(devices))
		return gyre_fail(err, -ENODEV, "found no namespace to test");
	return rc;
}

int main(int argc, char **argv)
{
	static const char *all_pcie = NVME_ALL_PCIE;
	struct gyre_list devices = GYRE_LIST_INIT(devices);
	struct cpus cpus;
	struct gyre_error err;
	int rc;

	nvme_options.keep_alive_ms = 10000;
	app_parse(&command, argc, argv);
	nvme_keys_apply();
	flags.bench = bench_settings;
	if (!addresses.count && !paths.count)
		addresses = (struct gyre_strings){ 1, &all_pcie };
	nvme_options.no_keep_alive = !nvme_options.keep_alive_ms;
	check_flags(&cpus);

	rc = app_process_init(&err);
	if (!rc)
		rc = gyre_env_init(&env, &err);
	if (!rc)
		rc = add_devices(&devices, &err);
	if (!rc)
		rc = run_test(&flags, &cpus, &devices, &err);
	if (rc)
		fprintf(stderr, "nvme_perf: %s\n", err.message);
	gyre_list_for_each_safe(struct device, device, &devices, link)
		device->engine->destroy(device);
	return rc ? EXIT_FAILURE : EXIT_SUCCESS;
}
