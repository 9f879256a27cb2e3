/* The methods that describe the process and its reactors. */
#include "env/cpu.h"
#include "method.h"
#include "reactor/buffer.h"
#include "reactor/core_info.h"
#include "util/parse.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Clients choose which parameters to send by these numbers, so they are SPDK's and not Gyre's. */
#define INTERFACE_MAJOR 26
#define INTERFACE_MINOR 5

static int rpc_get_version(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *result = gyre_call_result(call);

	gyre_json_begin_object(result, NULL);
	gyre_json_printf(result, "version", "SPDK v%d.%02d compatible, Gyre %s", INTERFACE_MAJOR,
			 INTERFACE_MINOR, gyre_version_text());
	gyre_json_begin_object(result, "fields");
	gyre_json_uint(result, "major", INTERFACE_MAJOR);
	gyre_json_uint(result, "minor", INTERFACE_MINOR);
	gyre_json_uint(result, "patch", 0);
	gyre_json_string(result, "suffix", "");
	gyre_json_string(result, "commit", "");
	gyre_json_string(result, "gyre", gyre_version_text());
	gyre_json_end(result);
	gyre_json_end(result);
	return 0;
}

GYRE_METHOD(spdk_get_version, rpc_get_version, NULL,
	    "Gives Gyre's version, and that of the SPDK interface that it follows",
	    .old_name = "get_spdk_version", .print = GYRE_PRINT_JSON);

struct kill_args {
	const char *sig_name;
};

static const struct gyre_param kill_params[] = {
	GYRE_PARAM(
		struct kill_args, sig_name, "sig_name",
		"SIGINT or SIGTERM to stop cleanly; SIGQUIT, SIGHUP, SIGKILL or SIGUSR1; or a number",
		.required = true),
	{ 0 },
};

static int rpc_kill(struct gyre_call *call, void *args, struct gyre_error *err)
{
	static const struct {
		const char *name;
		unsigned int number;
	} signals[] = { { "SIGINT", SIGINT }, { "SIGTERM", SIGTERM }, { "SIGQUIT", SIGQUIT },
			{ "SIGHUP", SIGHUP }, { "SIGKILL", SIGKILL }, { "SIGUSR1", SIGUSR1 } };
	const char *name = ((struct kill_args *)args)->sig_name;
	uint64_t number;

	if (parse_uint(name, 0, NSIG, &number, NULL))
		number = 0;
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(signals); i++) {
		if (number != signals[i].number && strcasecmp(name, signals[i].name) &&
		    strcasecmp(name, signals[i].name + strlen("SIG")))
			continue;
		if (kill(getpid(), (int)signals[i].number))
			return gyre_fail_errno(err, "cannot send %s", signals[i].name);
		return 0;
	}
	return gyre_fail(
		err, -EINVAL,
		"sig_name \"%s\" is not SIGINT, SIGTERM, SIGQUIT, SIGHUP, SIGKILL or SIGUSR1",
		name);
}

GYRE_METHOD(spdk_kill_instance, rpc_kill, kill_params, "Sends the program a signal",
	    .old_name = "kill_instance", .read_only = true);

/* Clients know of threads that run on reactors. Here each reactor is its own single thread. */
static void write_thread(struct gyre_json_writer *result, unsigned int core, unsigned int cpu)
{
	char mask[MAX_CPUS / 4 + 1] = "";

	memset(mask, '0', cpu / 4 + 1);
	mask[0] = "1248"[cpu % 4];
	gyre_json_printf(result, "name", "reactor_%u", cpu);
	gyre_json_uint(result, "id", core + 1);
	gyre_json_string(result, "cpumask", mask);
}

/* The kernel's account of the whole CPU, in its own clock ticks. */
static void write_cpu_times(struct gyre_json_writer *result, unsigned int cpu)
{
	enum {
		USER,
		NICE,
		SYSTEM,
		IDLE,
		IOWAIT,
		IRQ,
		SOFTIRQ,
		COLUMNS
	};
	FILE *stat = fopen("/proc/stat", "re");
	uint64_t times[COLUMNS] = { 0 };
	char line[256], label[16];
	int length = snprintf(label, sizeof(label), "cpu%u ", cpu);

	while (stat && fgets(line, sizeof(line), stat) && !strncmp(line, "cpu", 3)) {
		char *at = line + length;

		for (int i = 0; i < COLUMNS && !strncmp(line, label, length); i++)
			times[i] = strtoull(at, &at, 10);
	}
	if (stat)
		fclose(stat);
	gyre_json_uint(result, "irq", times[IRQ] + times[SOFTIRQ]);
	gyre_json_uint(result, "sys", times[SYSTEM]);
	gyre_json_uint(result, "usr", times[USER]);
}

static int rpc_get_reactors(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *result = gyre_call_result(call);

	gyre_json_begin_object(result, NULL);
	gyre_json_uint(result, "tick_rate", GYRE_NS_PER_SEC);
	gyre_json_int(result, "pid", getpid());
	gyre_json_begin_array(result, "reactors");
	for (unsigned int core = 0; core < gyre_core_count(); core++) {
		struct gyre_core_info info = core_info(core);

		gyre_json_begin_object(result, NULL);
		gyre_json_uint(result, "lcore", info.cpu);
		gyre_json_int(result, "numa_id", info.node);
		gyre_json_int(result, "tid", info.tid);
		gyre_json_uint(result, "busy", info.busy_ns);
		gyre_json_uint(result, "idle", info.idle_ns);
		gyre_json_bool(result, "in_interrupt", info.sleeps);
		write_cpu_times(result, info.cpu);
		gyre_json_begin_array(result, "lw_threads");
		gyre_json_begin_object(result, NULL);
		write_thread(result, core, info.cpu);
		gyre_json_uint(result, "elapsed", info.busy_ns + info.idle_ns);
		gyre_json_end(result);
		gyre_json_end(result);
		gyre_json_end(result);
	}
	gyre_json_end(result);
	gyre_json_end(result);
	return 0;
}

GYRE_METHOD(framework_get_reactors, rpc_get_reactors, NULL,
	    "Lists the reactors, with their busy and idle nanoseconds", .print = GYRE_PRINT_JSON);

struct pool_usage {
	uint64_t allocated, in_use;
};

static int read_pool_usage(void *arg)
{
	struct pool_usage *usage = arg;

	buffers_get_usage(&usage->allocated, &usage->in_use);
	return 0;
}

static int rpc_thread_stats(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *result = gyre_call_result(call);

	gyre_json_begin_object(result, NULL);
	gyre_json_uint(result, "tick_rate", GYRE_NS_PER_SEC);
	gyre_json_begin_array(result, "threads");
	for (unsigned int core = 0; core < gyre_core_count(); core++) {
		struct gyre_core_info info = core_info(core);
		struct pool_usage pool;

		gyre_run_on(core, read_pool_usage, &pool);
		gyre_json_begin_object(result, NULL);
		write_thread(result, core, info.cpu);
		gyre_json_uint(result, "busy", info.busy_ns);
		gyre_json_uint(result, "idle", info.idle_ns);
		gyre_json_uint(result, "active_pollers_count", info.pollers);
		gyre_json_uint(result, "timed_pollers_count", info.timers);
		gyre_json_uint(result, "paused_pollers_count", 0);
		gyre_json_uint(result, "buffer_bytes", pool.allocated);
		gyre_json_uint(result, "buffer_bytes_in_use", pool.in_use);
		gyre_json_end(result);
	}
	gyre_json_end(result);
	gyre_json_end(result);
	return 0;
}

GYRE_METHOD(thread_get_stats, rpc_thread_stats, NULL,
	    "Gives each reactor's busy and idle nanoseconds, pollers and timers",
	    .print = GYRE_PRINT_JSON);

static int rpc_get_governor(struct gyre_call *call, void *args, struct gyre_error *err)
{
	gyre_json_begin_object(gyre_call_result(call), NULL);
	gyre_json_end(gyre_call_result(call));
	return 0;
}

GYRE_METHOD(framework_get_governor, rpc_get_governor, NULL,
	    "Gives an empty object, because Gyre leaves CPU frequency to the kernel",
	    .print = GYRE_PRINT_JSON);
