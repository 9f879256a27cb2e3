/* What every program does to its process: signals, the limit on open files, and the stop request.
 */
#include "app.h"
#include "rpc/program.h"

#include <gyre/control.h>
#include <gyre/log.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* A terminal or timeout(1) can deliver one request as two signals, so an early repeat is no order.
 */
#define FORCE_DELAY (2 * GYRE_NS_PER_SEC)

static sigset_t stop_signals;
static bool stop_requested;

void app_request_stop(void)
{
	__atomic_store_n(&stop_requested, true, __ATOMIC_RELAXED);
	rpc_abandon_calls(); /* which also wakes app_wait_for_stop */
}

bool app_stop_requested(void)
{
	return __atomic_load_n(&stop_requested, __ATOMIC_RELAXED);
}

bool app_wait_for_stop(uint64_t deadline)
{
	GYRE_CONTROL_SCOPE;

	while (!app_stop_requested() && gyre_control_wait(deadline))
		;
	return app_stop_requested();
}

/* A thread in place of a handler, so that no system call elsewhere is interrupted. */
static void *watch_signals(void *arg)
{
	uint64_t patient_until;
	int number;

	pthread_setname_np(pthread_self(), "gyre-signals");
	sigwait(&stop_signals, &number);
	patient_until = gyre_clock() + FORCE_DELAY;
	app_request_stop();

	do
		sigwait(&stop_signals, &number);
	while (gyre_clock() < patient_until);
	gyre_log(GYRE_LOG_WARNING, "a second signal: exiting without waiting for I/O");
	_exit(128 + number);
}

int app_process_init(struct gyre_error *err)
{
	struct rlimit files;
	pthread_t thread;
	int error;

	if (sigismember(&stop_signals, SIGTERM))
		return 0;
	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);

	sigaddset(&stop_signals, SIGINT);
	sigaddset(&stop_signals, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &stop_signals, NULL);
	error = pthread_create(&thread, NULL, watch_signals, NULL);
	if (error)
		return gyre_fail(err, -error, "cannot start a thread: %s", strerror(error));
	pthread_detach(thread);
	return 0;
}
