/* The control lock, waiting under it, and calls into the reactors. */
#include "reactor/reactor.h"
#include "util/futex.h"

#include <gyre/log.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint32_t notices, waiters;
static __thread unsigned int depth;
static __thread uint32_t notices_seen;

int gyre_control_check(struct gyre_error *err)
{
	if (!this_reactor || this_reactor->loan.between_passes)
		return 0;
	return gyre_fail(err, -EDEADLK,
			 "a control call was made in a reactor's callback; use gyre_task_start");
}

void gyre_control_lock(void)
{
	struct gyre_error err;

	if (gyre_control_check(&err)) {
		gyre_log(GYRE_LOG_ERROR, "%s", err.message);
		abort();
	}
	loan_suspend();
	if (depth++)
		return;
	pthread_mutex_lock(&lock);
	notices_seen = notices;
}

void gyre_control_unlock(void)
{
	if (!--depth)
		pthread_mutex_unlock(&lock);
	loan_resume();
}

unsigned int gyre_blocking_begin(void)
{
	unsigned int token = depth;

	if (token)
		pthread_mutex_unlock(&lock);
	depth = 0;
	return token;
}

/* notices_seen stays, so that a condition read before the blocking misses no notice either. */
void gyre_blocking_end(unsigned int token)
{
	if (token)
		pthread_mutex_lock(&lock);
	depth = token;
}

bool gyre_control_wait(uint64_t deadline)
{
	uint32_t seen = notices_seen;
	unsigned int token;

	if (gyre_clock() >= deadline)
		return false;
	token = gyre_blocking_begin();
	waiters++;
	futex_wait(&notices, seen, deadline);
	waiters--;
	gyre_blocking_end(token);
	notices_seen = notices;
	return true;
}

void gyre_control_notify(void)
{
	notices++;
	if (waiters)
		futex_wake_all(&notices);
}

struct call {
	struct gyre_work work;
	int (*fn)(void *arg);
	void *arg;
	int result;
	unsigned int core, last_core;
	_Atomic uint32_t done;
};

/* The call hops from core to core, so its caller wakes only once. */
static void call_run(struct gyre_work *work)
{
	struct call *call = gyre_container_of(work, struct call, work);

	call->result = call->fn ? call->fn(call->arg) : 0;
	if (!call->result && call->core < call->last_core) {
		gyre_send(++call->core, work);
		return;
	}
	call->done = 1;
	futex_wake_all(&call->done);
}

static int run_on_cores(unsigned int first, unsigned int last, int (*fn)(void *arg), void *arg)
{
	struct call call = {
		.work.fn = call_run, .fn = fn, .arg = arg, .core = first, .last_core = last
	};
	unsigned int token;

	if (gyre_control_check(NULL))
		return -EDEADLK;
	loan_suspend();
	gyre_send(first, &call.work);
	token = gyre_blocking_begin();
	while (!call.done)
		futex_wait(&call.done, 0, GYRE_NEVER);
	gyre_blocking_end(token);
	loan_resume();
	return call.result;
}

int gyre_run_on(unsigned int core, int (*fn)(void *arg), void *arg)
{
	return run_on_cores(core, core, fn, arg);
}

int gyre_run_on_all(int (*fn)(void *arg), void *arg)
{
	unsigned int count = gyre_core_count();

	return count ? run_on_cores(0, count - 1, fn, arg) : 0;
}
