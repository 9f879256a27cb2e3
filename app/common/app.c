/* The flags, the start and the end of a program that has reactors and an RPC server. */
#include "app.h"
#include "env/cpu.h"
#include "env/pci_filter.h"
#include "rpc/program.h"
#include "service.h"
#include "util/log.h"
#include "util/parse.h"

#include <dlfcn.h>
#include <gyre/control.h>
#include <gyre/log.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct app_settings app_settings;

static struct gyre_rpc_server *server;
static bool no_server;
static _Atomic bool serving;
static bool initialized; /* under the control lock */

static int set_log_flags(const char *text, void *variable, struct gyre_error *err)
{
	char *list = strdup(text), *rest = list, *flag;
	int rc = list ? 0 : gyre_fail_nomem(err);

	while (!rc && (flag = strtok_r(rest, ",", &rest)))
		rc = log_set_flag(flag, true, err);
	free(list);
	return rc;
}

static int silence_notices(const char *text, void *variable, struct gyre_error *err)
{
	gyre_log_set_level(GYRE_LOG_STDERR, GYRE_LOG_WARNING);
	return 0;
}

static int dump_schema(const char *text, void *variable, struct gyre_error *err)
{
	struct gyre_json_writer *writer = gyre_json_writer_create();
	char *schema;

	rpc_write_schema(writer);
	schema = gyre_json_writer_finish(writer);
	if (!schema)
		return gyre_fail(err, -EINVAL, "out of memory, or a table's default is not JSON");
	puts(schema);
	free(schema);
	exit(0);
}

/* Its constructors register its methods. It is never unloaded. */
static int load_module(const char *text, void *variable, struct gyre_error *err)
{
	/* By its full path, since dlopen would search the system's folders for a bare name. */
	char *path = realpath(text, NULL);
	void *module;

	if (!path)
		return gyre_fail_errno(err, "cannot find %s", text);
	module = dlopen(path, RTLD_NOW | RTLD_NODELETE);
	free(path);
	return module ? 0 : gyre_fail(err, -EINVAL, "%s", dlerror());
}

static int check_size(const char *text, void *variable, struct gyre_error *err)
{
	uint64_t bytes;

	return parse_size(text, &bytes, err);
}

static int allow_device(const char *text, void *variable, struct gyre_error *err)
{
	return pci_set_allowed(text, true, err);
}

static int block_device(const char *text, void *variable, struct gyre_error *err)
{
	return pci_set_allowed(text, false, err);
}

static int block_all_devices(const char *text, void *variable, struct gyre_error *err)
{
	return pci_set_allowed(NULL, false, err);
}

#define OWN_MEMORY "no effect: Gyre maps its own memory"

static uint32_t main_cpu = UINT32_MAX;

const struct app_option app_options[] = {
	APP_OPTION("-m --cpumask", "CPUS", &app_settings.cpus,
		   "run a reactor on each CPU of a mask (0x3) or a list ([0,2-5]); default: one"),
	APP_OPTION("-c --json --config", "FILE", &app_settings.config, "load this config file"),
	APP_OPTION("-r --rpc-socket", "ADDRESS", &app_settings.rpc_address,
		   "serve RPC on this path or HOST:PORT; default: " GYRE_RPC_DEFAULT_SOCKET),
	APP_OPTION("--rpcs-allowed", "LIST", &app_settings.rpcs_allowed,
		   "let clients call only these methods, separated by commas"),
	APP_OPTION("--module", "FILE.so", NULL,
		   "load a module that was built outside the tree; repeatable",
		   .parse = load_module),
	APP_OPTION("--no-rpc-server", NULL, &no_server, "serve no RPC"),
	APP_OPTION("--wait-for-rpc", NULL, &app_settings.wait_for_rpc,
		   "count as started only after framework_start_init"),
	APP_OPTION("--poll", NULL, &app_settings.poll, "keep the reactors spinning while idle"),
	APP_OPTION("--no-huge", NULL, &app_settings.no_hugepages,
		   "use ordinary memory even where hugepages are reserved"),
	APP_OPTION("-L --logflag", "FLAG", NULL, "print a component's debug lines; or all",
		   .parse = set_log_flags),
	APP_OPTION("--silence-noticelog", NULL, NULL, "print only warnings and errors",
		   .parse = silence_notices),
	APP_OPTION("--dump-schema", NULL, NULL, "describe every RPC method in JSON, and exit",
		   .parse = dump_schema),
	APP_OPTION("-p --main-core", "CPU", &main_cpu,
		   "must be one of -m's; without -m, the reactor's CPU", .max = MAX_CPUS - 1),
	APP_OPTION("-s --mem-size", "MIB", NULL, "no effect: memory grows on demand",
		   .parse = check_size),
	APP_OPTION("-A --pci-allowed", "ADDRESS", NULL, "use only this PCI device; may be repeated",
		   .parse = allow_device),
	APP_OPTION("-B --pci-blocked", "ADDRESS", NULL, "never use this one; likewise",
		   .parse = block_device),
	APP_OPTION("-u --no-pci", NULL, NULL, "use no PCI device", .parse = block_all_devices),
	APP_OPTION("-i --shm-id", "ID", NULL, "no effect: processes share no memory"),
	APP_OPTION("-g --single-file-segments", NULL, NULL, OWN_MEMORY),
	APP_OPTION("-n --mem-channels", "N", NULL, OWN_MEMORY),
	APP_OPTION("-R --huge-unlink", NULL, NULL, OWN_MEMORY),
	APP_OPTION("--huge-dir", "DIR", NULL, OWN_MEMORY),
	APP_OPTION("--iova-mode", "MODE", NULL, OWN_MEMORY),
	APP_OPTION("--base-virtaddr", "ADDRESS", NULL, OWN_MEMORY),
	APP_OPTION("--msg-mempool-size", "N", NULL, "no effect: messages need no pool"),
	APP_OPTION("--interrupt-mode", NULL, NULL, "no effect: idle reactors sleep anyway"),
	APP_OPTION("--disable-cpumask-locks", NULL, NULL, "no effect: Gyre locks no CPU"),
	APP_OPTION("-v --version", NULL, NULL, "show the version", .parse = app_show_version),
	{ 0 },
};

static int rpc_start_init(struct gyre_call *call, void *args, struct gyre_error *err)
{
	initialized = true;
	gyre_control_notify();
	return 0;
}

static int wait_for_init(struct gyre_error *err)
{
	GYRE_CONTROL_SCOPE;

	while (!initialized && !app_stop_requested())
		gyre_control_wait(GYRE_NEVER);
	return initialized ? 0 : gyre_fail(err, -EINTR, "stopped before framework_start_init");
}

static int rpc_wait_init(struct gyre_call *call, void *args, struct gyre_error *err)
{
	/* A config file's own call would wait for a client that is not served yet. */
	return serving ? wait_for_init(err) : 0;
}

GYRE_METHOD(framework_start_init, rpc_start_init, NULL,
	    "Ends the wait of --wait-for-rpc; every method works before it too",
	    .old_name = "start_subsystem_init");
GYRE_METHOD(framework_wait_init, rpc_wait_init, NULL, "Returns once the program has started",
	    .old_name = "wait_subsystem_init");

static int take_rpc_socket(struct gyre_error *err)
{
	struct gyre_rpc_server_options options = {
		.size = sizeof(options),
		.address = app_settings.rpc_address,
		.allowed = app_settings.rpcs_allowed,
		.skip = app_settings.skip_sections,
	};
	int rc;

	if (no_server && app_settings.wait_for_rpc)
		app_usage_error("--wait-for-rpc needs the server that --no-rpc-server turns off");
	if (no_server)
		return 0;
	rc = gyre_rpc_server_create(&options, &server, err);
	if (!rc || !app_settings.rpc_optional || options.address || app_settings.wait_for_rpc)
		return rc;
	gyre_log(GYRE_LOG_NOTICE, "running without RPC: %s", err->message);
	return 0;
}

static int start_reactors(struct gyre_error *err)
{
	struct gyre_reactor_options options = { .size = sizeof(options),
						.cpus = app_settings.cpus,
						.poll = app_settings.poll };
	struct cpus cpus;
	unsigned int at = 0;
	char list[16];
	int rc;

	if (main_cpu != UINT32_MAX && !options.cpus) {
		snprintf(list, sizeof(list), "[%u]", main_cpu);
		options.cpus = list;
	}
	rc = cpus_parse(options.cpus, &cpus, err);
	if (rc)
		return gyre_fail(err, rc, "%s: %s", app_settings.cpus ? "-m" : "-p", err->message);
	while (at < cpus.count && cpus.cpu[at] != main_cpu)
		at++;
	if (main_cpu != UINT32_MAX && at == cpus.count)
		return gyre_fail(err, -EINVAL, "-p: CPU %u is not in -m %s", main_cpu,
				 options.cpus);
	return gyre_reactors_start(&options, err);
}

int app_start(struct gyre_error *err)
{
	struct gyre_env_options env = { sizeof(env), app_settings.no_hugepages };
	struct gyre_config_options config = { sizeof(config), app_settings.skip_sections };
	int rc = app_process_init(err);
	bool has_state = false;

	initialized = !app_settings.wait_for_rpc;
	if (!rc)
		rc = service_prepare(&has_state, err);
	if (!rc)
		rc = take_rpc_socket(err);
	if (!rc)
		rc = gyre_env_init(&env, err);
	if (!rc)
		rc = start_reactors(err);
	if (!rc && !has_state && app_settings.config)
		rc = gyre_config_load(app_settings.config, &config, err);
	if (!rc && !has_state && app_settings.configure)
		rc = app_settings.configure(err);
	if (!rc)
		rc = service_start(err);
	serving = true;
	if (!rc && server)
		rc = gyre_rpc_server_start(server, err);
	/* Before --wait-for-rpc's wait, since the unit's next command may be what ends that. */
	if (!rc)
		service_notify("READY=1");
	return rc ? rc : wait_for_init(err);
}

bool app_start_was_stopped(int rc)
{
	return rc == -EINTR && app_stop_requested();
}

int app_finish(int rc, const struct gyre_error *err)
{
	struct gyre_error stop_err;
	bool failed = rc;

	if (failed)
		fprintf(stderr, "%s: %s\n", app_name(), err->message);
	app_request_stop();
	service_notify("STOPPING=1");
	gyre_reactors_hurry();
	gyre_rpc_server_destroy(server);
	server = NULL;
	service_stop();
	if (gyre_core_count() && gyre_reactors_stop(&stop_err)) {
		fprintf(stderr, "%s: %s\n", app_name(), stop_err.message);
		failed = true;
	}
	return failed;
}
