/* Starts the block layer for the first job, hands out its cores, and stops it when fio exits. */
#include "runtime.h"
#include "common/front_ends.h"
#include "env/cpu.h"

#include <gyre/control.h>
#include <gyre/log.h>
#include <gyre/rpc.h>

/* Not the control lock, which a load drops while it waits. */
static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static bool tried;
static struct gyre_error start_error;
static char *loaded;
static struct gyre_rpc_server *server;

/* Under the control lock. */
static bool taken[MAX_CPUS];
static unsigned int taken_count;

/* How many of this engine's jobs can run at once. Each core costs a queue of every controller. */
static unsigned int count_cores(void)
{
	unsigned int all = 0, group = 0, most = 0;
	bool delayed = false;

	for (unsigned int i = 0; i < thread_number; i++) {
		const struct thread_data *td = tnumber_to_td(i);
		bool ours = td->io_ops == &ioengine;

		group = (td->o.stonewall ? 0 : group) + ours;
		most = GYRE_MAX(most, group);
		all += ours;
		/* A stonewall does not wait for a job that has yet to start. */
		delayed |= td->o.start_delay || td->o.wait_for;
	}
	return delayed ? all : most;
}

static void stop(void)
{
	struct gyre_error err;
	bool in_use;

	gyre_reactors_hurry();
	gyre_rpc_server_destroy(server);
	gyre_control_lock();
	in_use = taken_count;
	gyre_control_unlock();
	/* fio can give up on jobs and exit under them. */
	if (!in_use && gyre_reactors_stop(&err))
		gyre_log(GYRE_LOG_ERROR, "%s", err.message);
}

static int start(const struct thread_data *td, const char *config, struct gyre_error *err)
{
	struct gyre_reactor_options reactors = { .size = sizeof(reactors) };
	struct gyre_config_options options = { .size = sizeof(options), .skip = CONFIG_FRONT_ENDS };
	int rc;

	if (tnumber_to_td(td->thread_number - 1) != td)
		return gyre_fail(err, -EINVAL,
				 "the engine was built with another fio's headers; build it again");
	loaded = realpath(config, NULL) ?: strdup(config);
	if (!loaded)
		return gyre_fail_nomem(err);
	reactors.lent = count_cores();
	rc = gyre_reactors_start(&reactors, err);
	if (rc)
		return rc;
	if (atexit(stop))
		return gyre_fail_nomem(err);
	return gyre_config_load(config, &options, err);
}

static int check_same(const char *config, struct gyre_error *err)
{
	char path[PATH_MAX];

	if (!strcmp(realpath(config, path) ?: config, loaded))
		return 0;
	return gyre_fail(err, -EINVAL,
			 "spdk_json_conf=%s: %s is loaded already, and all jobs share one", config,
			 loaded);
}

static int serve(const char *address, struct gyre_error *err)
{
	struct gyre_rpc_server_options options = { .size = sizeof(options),
						   .address = address,
						   .skip = CONFIG_FRONT_ENDS };

	return gyre_rpc_server_create(&options, &server, err) ?: gyre_rpc_server_start(server, err);
}

int runtime_start(const struct thread_data *td, const char *config, const char *rpc_address,
		  struct gyre_error *err)
{
	int rc;

	pthread_mutex_lock(&start_lock);
	if (!tried && config) {
		tried = true;
		start_error.code = start(td, config, &start_error);
	}
	if (!tried)
		rc = gyre_fail(err, -EINVAL, "add spdk_json_conf=FILE, which describes the bdevs");
	else if (start_error.code)
		rc = gyre_fail(err, start_error.code, "%s", start_error.message);
	else
		rc = config ? check_same(config, err) : 0;
	if (!rc && rpc_address && !server)
		rc = serve(rpc_address, err);
	pthread_mutex_unlock(&start_lock);
	return rc;
}

/* There is a wait only if a job with a stonewall failed its set-up, and took the wall with it. */
unsigned int runtime_take_core(void)
{
	GYRE_CONTROL_SCOPE;
	unsigned int core = 0;

	while (taken_count == gyre_core_count())
		gyre_control_wait(GYRE_NEVER);
	while (taken[core])
		core++;
	taken[core] = true;
	taken_count++;
	return core;
}

void runtime_return_core(unsigned int core)
{
	GYRE_CONTROL_SCOPE;

	taken[core] = false;
	taken_count--;
	gyre_control_notify();
}
