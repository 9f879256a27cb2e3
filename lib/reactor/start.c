/* Starting and stopping the reactors, and what can be asked about them. */
#include "reactor/reactor.h"
#include "util/sized.h"

#include <gyre/env.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Never freed, nor their wake_fd closed: a sender touches both after its work may have run. */
struct reactor *reactors[MAX_CPUS];
static _Atomic unsigned int core_count;
static bool changing;

unsigned int gyre_core_count(void)
{
	return atomic_load_explicit(&core_count, memory_order_acquire);
}

void gyre_core_get_info(unsigned int core, struct gyre_core_info *info)
{
	const struct reactor *reactor = reactors[core];
	uint64_t busy_ns = reactor->busy_ns;
	struct gyre_core_info all = {
		.size = sizeof(all),
		.cpu = reactor->cpu,
		.node = reactor->node,
		.tid = reactor->tid,
		.sleeps = !reactor->poll,
		.lent = reactor->lent,
		.pollers = reactor->pollers.count,
		.timers = reactor->timers.count,
		.busy_ns = busy_ns,
		.idle_ns = gyre_clock() - reactor->started - busy_ns,
	};

	sized_copy(info, &all);
}

static void *reactor_main(void *arg)
{
	struct reactor *reactor = arg;

	this_reactor = reactor;
	if (reactor->lent)
		stand_in_run(reactor);
	else
		reactor_run(reactor);
	return NULL;
}

static int settle(void *err)
{
	char name[16];

	if (this_reactor->lent)
		snprintf(name, sizeof(name), "stand_in_%u", this_reactor->core);
	else
		snprintf(name, sizeof(name), "reactor_%u", this_reactor->cpu);
	pthread_setname_np(pthread_self(), name);
	this_reactor->tid = gettid();
	return this_reactor->lent ? 0 : cpu_pin(this_reactor->cpu, err);
}

static int ask_to_stop(void *unused)
{
	this_reactor->stopping = true;
	return 0;
}

static void reactor_release(struct reactor *reactor)
{
	buffer_pool_free(reactor->pool);
	free(reactor->timers.armed);
	if (reactor->pollers.epoll_fd >= 0)
		close(reactor->pollers.epoll_fd);
	if (reactor->loan.recall_fd >= 0)
		close(reactor->loan.recall_fd);
	if (reactor->loan.wait_fd >= 0)
		close(reactor->loan.wait_fd);
}

static void reactor_stop(struct reactor *reactor)
{
	unsigned int token;

	gyre_run_on(reactor->core, ask_to_stop, NULL);
	token = gyre_blocking_begin();
	pthread_join(reactor->thread, NULL);
	gyre_blocking_end(token);
	reactor_release(reactor);
}

static int reactor_reserve(unsigned int core, struct gyre_error *err)
{
	struct reactor *reactor;

	if (reactors[core])
		return 0;
	reactor = aligned_alloc(_Alignof(struct reactor), sizeof(*reactor));
	if (!reactor)
		return gyre_fail_nomem(err);
	memset(reactor, 0, sizeof(*reactor));
	reactor->core = core;
	reactor->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (reactor->wake_fd < 0) {
		free(reactor);
		return gyre_fail_errno(err, "cannot make a reactor's eventfd");
	}
	reactors[core] = reactor;
	return 0;
}

/* Whether or not it fails, reactor_release undoes it. */
static int reactor_equip(struct reactor *reactor, struct gyre_error *err)
{
	reactor->stopping = false;
	reactor->started = gyre_clock();
	reactor->busy_ns = 0;
	reactor->deferred = reactor->flushes = (struct gyre_work_queue){ 0 };
	reactor->timers = (struct timer_heap){ .earliest = GYRE_NEVER };
	reactor->loan =
		(struct loan){ .turn = PTHREAD_MUTEX_INITIALIZER, .recall_fd = -1, .wait_fd = -1 };
	reactor->pool = buffer_pool_create(reactor);
	reactor->pollers = (struct poller_set){ .epoll_fd = epoll_create1(EPOLL_CLOEXEC) };
	if (reactor->pollers.epoll_fd < 0)
		return gyre_fail_errno(err, "cannot make a reactor's epoll set");
	gyre_list_init(&reactor->pollers.awake);
	if (reactor->lent) {
		reactor->loan.recall_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
		if (reactor->loan.recall_fd < 0)
			return gyre_fail_errno(err, "cannot make a lent core's eventfd");
	}
	return reactor->pool ? 0 : gyre_fail_nomem(err);
}

/* The cores that come after the last of cpus are lent. */
static int reactor_start(unsigned int core, const struct cpus *cpus, bool poll,
			 struct gyre_error *err)
{
	struct reactor *reactor;
	int rc = reactor_reserve(core, err);

	if (rc)
		return rc;
	reactor = reactors[core];
	reactor->lent = core >= cpus->count;
	reactor->cpu = reactor->lent ? (unsigned int)sched_getcpu() : cpus->cpu[core];
	reactor->node = gyre_cpu_node(reactor->cpu);
	reactor->poll = poll;
	rc = reactor_equip(reactor, err);
	if (!rc) {
		rc = gyre_thread_start(&reactor->thread, reactor_main, reactor);
		if (rc)
			gyre_error_set(err, rc, "cannot start a reactor on CPU %u: %s",
				       reactor->cpu, strerror(-rc));
	}
	if (rc) {
		reactor_release(reactor);
		return rc;
	}
	rc = gyre_run_on(core, settle, err);
	if (rc)
		reactor_stop(reactor);
	return rc;
}

int gyre_reactors_start(const struct gyre_reactor_options *options, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	struct gyre_reactor_options chosen = { .size = sizeof(chosen) };
	struct cpus cpus = { 0 };
	unsigned int started = 0;
	int rc = 0;

	if (sized_check(gyre_reactor_options, options, err))
		return -EINVAL;
	if (core_count || changing)
		return gyre_fail(err, -EALREADY, "the reactors are running already");
	sized_copy(&chosen, options);
	if (chosen.cpus || !chosen.lent)
		rc = cpus_parse(chosen.cpus, &cpus, err);
	if (!rc && chosen.lent > MAX_CPUS - cpus.count)
		rc = gyre_fail(err, -EINVAL, "%u pinned and %u lent cores are more than %u",
			       cpus.count, chosen.lent, MAX_CPUS);
	if (!rc)
		rc = tasks_prepare(err);
	if (rc)
		return rc;

	changing = true;
	while (!rc && started < cpus.count + chosen.lent) {
		rc = reactor_start(started, &cpus, chosen.poll, err);
		started += !rc;
	}
	while (rc && started)
		reactor_stop(reactors[--started]);
	core_count = started;
	changing = false;
	return rc;
}

int gyre_reactors_stop(struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	int rc;

	if (changing)
		return gyre_fail(err, -EBUSY, "the reactors are starting or stopping already");
	changing = true;
	gyre_reactors_hurry();
	rc = objects_destroy_all(err);
	if (!rc)
		rc = tasks_drain(err);
	if (!rc) {
		for (unsigned int count = atomic_exchange(&core_count, 0); count; count--)
			reactor_stop(reactors[count - 1]);
	}
	changing = false;
	return rc;
}
