/* Runs a lent core on the fuzzer's thread, without the spinning that only a real peer repays. */
#include "core.h"

#include "reactor/reactor.h"

/* A peer may rightly keep a core busy for ever. */
#define MAX_PASSES 64

struct errand {
	struct gyre_work work;
	void (*fn)(void *arg);
	void *arg;
	bool done;
};

void fuzz_core_start(void)
{
	const struct gyre_reactor_options options = { .size = sizeof(options), .lent = 1 };

	REQUIRE(!gyre_reactors_start(&options, NULL) && !gyre_core_enter(0));
	this_reactor->pollers.crowded_until = GYRE_NEVER;
}

bool fuzz_core_run(void)
{
	for (int pass = 0; pass < MAX_PASSES; pass++) {
		uint64_t busy_ns = this_reactor->busy_ns;

		gyre_core_poll(0);
		if (busy_ns == this_reactor->busy_ns)
			return pass;
	}
	return true;
}

void fuzz_core_wait(void)
{
	if (!fuzz_core_run())
		reactor_sleep(this_reactor, gyre_now() + 200 * GYRE_NS_PER_US);
}

static void errand_return(struct gyre_work *work)
{
	gyre_container_of(work, struct errand, work)->done = true;
}

static void errand_run(struct gyre_work *work)
{
	struct errand *errand = gyre_container_of(work, struct errand, work);

	errand->fn(errand->arg);
	work->fn = errand_return;
	gyre_send(0, work);
}

void fuzz_control(void (*fn)(void *arg), void *arg)
{
	struct errand errand = { .work.fn = errand_run, .fn = fn, .arg = arg };

	gyre_task_start(&errand.work);
	FUZZ_AWAIT(errand.done);
}
