/* A reactor's loop: mail, deferred work and sleep. */
#include "reactor/reactor.h"
#include "util/timespec.h"

#include <poll.h>
#include <sys/eventfd.h>

/* A completion that submits again defers again, so a pass must stop somewhere. */
#define DEFER_ROUNDS 4

__thread struct reactor *this_reactor;

int gyre_core_current(void)
{
	return this_reactor ? (int)this_reactor->core : -1;
}

uint64_t gyre_now(void)
{
	return this_reactor->now;
}

void gyre_defer(struct gyre_work *work)
{
	gyre_work_push(&this_reactor->deferred, work);
}

void gyre_defer_flush(struct gyre_work *work)
{
	gyre_work_push(&this_reactor->flushes, work);
}

void gyre_send(unsigned int core, struct gyre_work *work)
{
	struct reactor *reactor = reactors[core];

	gyre_inbox_post(&reactor->mail, work);
	/* The sleeper sets the flag and then reads the mail, so one of us sees the other. */
	if (reactor->asleep && atomic_exchange(&reactor->asleep, false))
		eventfd_write(reactor->wake_fd, 1);
}

static void run_chain(struct gyre_work *work)
{
	while (work) {
		struct gyre_work *next = work->next;

		work->fn(work);
		work = next;
	}
}

static bool run_mail(struct reactor *reactor)
{
	if (gyre_inbox_is_empty(&reactor->mail))
		return false;
	run_chain(gyre_inbox_take(&reactor->mail).head);
	return true;
}

/* Runs what is queued now, and leaves what that adds. */
static bool run_queue(struct gyre_work_queue *queue)
{
	struct gyre_work *first = queue->head;

	queue->head = NULL;
	run_chain(first);
	return first != NULL;
}

static bool run_pass(struct reactor *reactor)
{
	bool worked = run_mail(reactor);

	worked |= timers_run(&reactor->timers, reactor->now);
	worked |= pollers_run(&reactor->pollers, reactor->now);
	for (int round = 0; round < DEFER_ROUNDS && run_queue(&reactor->deferred); round++)
		worked = true;
	return run_queue(&reactor->flushes) || worked;
}

/* In ppoll, not epoll_wait, whose timeout is too coarse for timers. */
void reactor_sleep(struct reactor *reactor, uint64_t until)
{
	struct pollfd fds[] = { { .fd = reactor->wake_fd, .events = POLLIN },
				{ .fd = reactor->pollers.epoll_fd, .events = POLLIN } };
	uint64_t deadline = GYRE_MIN(until, reactor->timers.earliest);
	struct timespec timeout = timespec_from_ns(deadline - reactor->now);
	eventfd_t count;

	if (deadline <= reactor->now)
		return;
	reactor->asleep = true;
	if (gyre_inbox_is_empty(&reactor->mail))
		ppoll(fds, GYRE_ARRAY_SIZE(fds), deadline == GYRE_NEVER ? NULL : &timeout, NULL);
	reactor->asleep = false;
	if (fds[0].revents)
		eventfd_read(reactor->wake_fd, &count);
	reactor->pollers.next_epoll = 0;
	reactor->now = gyre_clock();
}

bool reactor_is_idle(const struct reactor *reactor)
{
	return reactor->now - reactor->last_work > SPIN_NS &&
	       gyre_list_empty(&reactor->pollers.awake) && !reactor->deferred.head &&
	       !reactor->flushes.head;
}

bool reactor_step(struct reactor *reactor)
{
	uint64_t began = reactor->now, busy_ns;
	bool worked = run_pass(reactor);

	reactor->now = gyre_clock();
	if (!worked)
		return reactor_is_idle(reactor);
	reactor->last_work = reactor->now;
	/* Other busy pollers linger, which keeps the core awake, unless they are too many. */
	if (gyre_unlikely(reactor->lull) && reactor->now >= reactor->pollers.crowded_until)
		reactor->last_work = 0;
	reactor->lull = false;
	busy_ns = atomic_load_explicit(&reactor->busy_ns, memory_order_relaxed);
	atomic_store_explicit(&reactor->busy_ns, busy_ns + reactor->now - began,
			      memory_order_relaxed);
	return false;
}

/* Flattened, so that sharing the pass with lent cores costs this loop no call. */
__attribute__((flatten)) void reactor_run(struct reactor *reactor)
{
	reactor->now = gyre_clock();
	while (!reactor->stopping) {
		if (reactor_step(reactor) && !reactor->poll)
			reactor_sleep(reactor, GYRE_NEVER);
	}
}
