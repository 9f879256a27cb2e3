/*
 * Lent cores. Whoever holds a core's turn is its reactor: a thread of the application, or else the
 * core's stand-in. That one is no pooled task, since every task might be waiting for this core. It
 * holds the turn for one pass at a time, so entering never has to wait for it to wake.
 */
#include "reactor/reactor.h"
#include "util/timespec.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* How often the stand-in looks whether the application still polls. Leaving then costs no wake. */
#define LOOK_INTERVAL_MS 5

/* How many blocking calls this thread is inside, and the core that it left for the first. */
static __thread unsigned int suspensions;
static __thread struct reactor *suspended;

static void enter(struct reactor *reactor)
{
	struct loan *loan = &reactor->loan;

	if (gyre_unlikely(pthread_mutex_trylock(&loan->turn))) {
		/* A mutex is not fair, so a busy stand-in has to be told to give way. */
		loan->waiting++;
		pthread_mutex_lock(&loan->turn);
		loan->waiting--;
	}
	if (gyre_unlikely(loan->watched)) {
		/* What the stand-in waits for is about to go out of date. */
		loan->watched = false;
		reactor->asleep = false;
		reactor->pollers.next_epoll = 0;
		eventfd_write(loan->recall_fd, 1);
	}
	loan->between_passes = true;
	reactor->now = gyre_clock();
	this_reactor = reactor;
}

int gyre_core_enter(unsigned int core)
{
	if (core >= gyre_core_count() || !reactors[core]->lent)
		return -EINVAL;
	if (this_reactor || suspensions)
		return -EDEADLK;
	enter(reactors[core]);
	return 0;
}

void gyre_core_leave(void)
{
	struct loan *loan = &this_reactor->loan;

	this_reactor = NULL;
	loan->between_passes = false;
	pthread_mutex_unlock(&loan->turn);
}

static int open_wait_fd(const struct reactor *reactor)
{
	struct epoll_event event = { .events = EPOLLIN };
	int fd = epoll_create1(EPOLL_CLOEXEC), rc;

	if (fd >= 0 && !epoll_ctl(fd, EPOLL_CTL_ADD, reactor->wake_fd, &event) &&
	    !epoll_ctl(fd, EPOLL_CTL_ADD, reactor->pollers.epoll_fd, &event))
		return fd;
	rc = -errno;
	if (fd >= 0)
		close(fd);
	return rc;
}

int gyre_core_prepare_wait(uint64_t *deadline)
{
	struct reactor *reactor = this_reactor;
	struct loan *loan = &reactor->loan;

	*deadline = 0;
	if (loan->wait_fd < 0)
		loan->wait_fd = open_wait_fd(reactor);
	if (loan->wait_fd < 0 || reactor->poll || !reactor_is_idle(reactor))
		return loan->wait_fd;
	loan->armed = true;
	reactor->asleep = true;
	if (gyre_inbox_is_empty(&reactor->mail))
		*deadline = reactor->timers.earliest;
	return loan->wait_fd;
}

static void end_wait(struct reactor *reactor)
{
	eventfd_t count;

	reactor->loan.armed = false;
	reactor->asleep = false;
	eventfd_read(reactor->wake_fd, &count);
	reactor->pollers.next_epoll = 0;
}

void gyre_core_poll(uint64_t deadline)
{
	struct reactor *reactor = this_reactor;
	struct loan *loan = &reactor->loan;
	unsigned int polls = atomic_load_explicit(&loan->polls, memory_order_relaxed);

	atomic_store_explicit(&loan->polls, polls + 1, memory_order_relaxed);
	if (gyre_unlikely(loan->armed))
		end_wait(reactor);
	loan->between_passes = false;
	reactor->now = gyre_clock();
	if (reactor_step(reactor) && !reactor->poll)
		reactor_sleep(reactor, deadline);
	loan->between_passes = true;
}

void loan_suspend(void)
{
	if (!suspensions++ && this_reactor) {
		suspended = this_reactor;
		gyre_core_leave();
	}
}

void loan_resume(void)
{
	if (--suspensions || !suspended)
		return;
	/* The call may have been the one that stops the reactors. */
	if (gyre_core_count())
		enter(suspended);
	suspended = NULL;
}

/* Gives up the turn, and sleeps until the core has work or the application is back. */
static void leave_and_watch(struct reactor *reactor)
{
	struct pollfd fds[] = { { .fd = reactor->wake_fd, .events = POLLIN },
				{ .fd = reactor->loan.recall_fd, .events = POLLIN },
				{ .fd = reactor->pollers.epoll_fd, .events = POLLIN } };
	uint64_t deadline = GYRE_MAX(reactor->timers.earliest, reactor->now);
	struct timespec timeout = timespec_from_ns(deadline - reactor->now);
	eventfd_t count;
	bool has_mail;

	/* Only with the turn, or this could take a wake from the application's own sleep. */
	eventfd_read(reactor->wake_fd, &count);
	eventfd_read(reactor->loan.recall_fd, &count);
	reactor->pollers.next_epoll = 0;
	reactor->loan.watched = true;
	reactor->asleep = true;
	has_mail = !gyre_inbox_is_empty(&reactor->mail);
	pthread_mutex_unlock(&reactor->loan.turn);
	if (!has_mail)
		ppoll(fds, GYRE_ARRAY_SIZE(fds), deadline == GYRE_NEVER ? NULL : &timeout, NULL);
}

/* An application that has the turn and does not poll is asleep, so this sleeps until it leaves. */
static bool try_turn(struct loan *loan)
{
	if (!pthread_mutex_trylock(&loan->turn))
		return true;
	pthread_mutex_lock(&loan->turn);
	pthread_mutex_unlock(&loan->turn);
	return false;
}

void stand_in_run(struct reactor *reactor)
{
	struct loan *loan = &reactor->loan;
	unsigned int seen = 0;

	for (bool stopping = false; !stopping;) {
		unsigned int polls = atomic_load_explicit(&loan->polls, memory_order_relaxed);
		bool idle;

		if (polls != seen || loan->waiting || !try_turn(loan)) {
			seen = polls;
			poll(NULL, 0, LOOK_INTERVAL_MS);
			continue;
		}
		reactor->now = gyre_clock();
		idle = !reactor->stopping && reactor_step(reactor);
		stopping = reactor->stopping;
		if (idle)
			leave_and_watch(reactor);
		else
			pthread_mutex_unlock(&loan->turn);
	}
}
