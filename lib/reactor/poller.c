/*
 * Which pollers run in a pass. A handful that found work lately linger: they are called without
 * asking epoll, which saves a system call and its latency. With more than that, epoll is cheaper.
 */
#include "reactor/reactor.h"

#include <stdlib.h>
#include <sys/epoll.h>

#define LINGERING_MAX 4
#define CROWDED_NS    GYRE_NS_PER_MS
/* How long a sleeping poller may go unnoticed while others linger. */
#define EPOLL_INTERVAL_NS (20 * GYRE_NS_PER_US)
/* After this many finds, a lingerer leaves epoll, whose callback taxes every packet's sender. */
#define FINDS_TO_LEAVE_EPOLL 32
#define EVENTS_MAX	     64

struct gyre_poller {
	struct gyre_list link; /* in the awake list */
	gyre_poll_fn *fn;
	void *arg;
	int fd;
	uint32_t wanted, registered; /* epoll events */
	uint32_t finds;
	uint64_t last_find;
	bool lingering;
};

static bool poller_register(struct poller_set *set, struct gyre_poller *poller, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = poller };
	int op = !events ? EPOLL_CTL_DEL : poller->registered ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;

	if (poller->fd < 0 || events == poller->registered)
		return true;
	if (epoll_ctl(set->epoll_fd, op, poller->fd, &event))
		return false;
	poller->registered = events;
	return true;
}

static void poller_stop_lingering(struct poller_set *set, struct gyre_poller *poller)
{
	set->lingering -= poller->lingering;
	poller->lingering = false;
	poller->finds = 0;
}

struct gyre_poller *gyre_poller_create(int fd, gyre_poll_fn *fn, void *arg)
{
	struct poller_set *set = &this_reactor->pollers;
	struct gyre_poller *poller = malloc(sizeof(*poller));

	if (!poller)
		return NULL;
	*poller = (struct gyre_poller){ .fn = fn, .arg = arg, .fd = fd, .wanted = EPOLLIN };
	if (!poller_register(set, poller, poller->wanted)) {
		free(poller);
		return NULL;
	}
	gyre_list_append(&set->awake, &poller->link);
	set->count++;
	return poller;
}

void gyre_poller_destroy(struct gyre_poller *poller)
{
	struct poller_set *set;

	if (!poller)
		return;
	set = &this_reactor->pollers;
	if (set->running == poller)
		set->running = NULL;
	poller_stop_lingering(set, poller);
	poller_register(set, poller, 0);
	gyre_list_remove(&poller->link);
	set->count--;
	free(poller);
}

void gyre_poller_wake(struct gyre_poller *poller)
{
	if (gyre_list_empty(&poller->link))
		gyre_list_append(&this_reactor->pollers.awake, &poller->link);
}

void gyre_poller_watch(struct gyre_poller *poller, bool input, bool output)
{
	uint32_t wanted = (input ? EPOLLIN : 0) | (output ? EPOLLOUT : 0);

	/* epoll hears of it when the poller next goes to sleep. */
	if (poller->wanted != wanted) {
		poller->wanted = wanted;
		gyre_poller_wake(poller);
	}
}

static void wake_ready(struct poller_set *set)
{
	struct epoll_event events[EVENTS_MAX];
	int count = epoll_wait(set->epoll_fd, events, EVENTS_MAX, 0);

	for (int i = 0; i < count; i++)
		gyre_poller_wake(events[i].data.ptr);
}

static void note_find(struct poller_set *set, struct gyre_poller *poller, uint64_t now)
{
	poller->last_find = now;
	if (poller->lingering) {
		if (++poller->finds == FINDS_TO_LEAVE_EPOLL)
			poller_register(set, poller, 0);
	} else if (poller->fd >= 0 && now >= set->crowded_until) {
		if (set->lingering == LINGERING_MAX) {
			set->crowded_until = now + CROWDED_NS;
		} else {
			set->lingering++;
			poller->lingering = true;
		}
	}
}

static bool stays_awake(struct poller_set *set, struct gyre_poller *poller,
			enum gyre_poll_result result, uint64_t now)
{
	if (poller->lingering &&
	    (!poller->wanted || now < set->crowded_until || now - poller->last_find > SPIN_NS))
		poller_stop_lingering(set, poller);
	if (poller->lingering || result == GYRE_POLL_BUSY || result == GYRE_POLL_WAITING)
		return true;
	/* If epoll will not have it, polling is slower to idle but still correct. */
	return !poller_register(set, poller, poller->wanted);
}

bool pollers_run(struct poller_set *set, uint64_t now)
{
	struct gyre_list end;
	bool worked = false;

	if (set->count && (!set->lingering || now >= set->next_epoll)) {
		wake_ready(set);
		set->next_epoll = now + EPOLL_INTERVAL_NS;
	}
	/* Those that are woken from here on go behind this mark, and wait for the next pass. */
	gyre_list_append(&set->awake, &end);
	while (set->awake.next != &end) {
		struct gyre_poller *poller = gyre_list_first(&set->awake, struct gyre_poller, link);
		enum gyre_poll_result result;
		bool found;

		gyre_list_remove(&poller->link);
		set->running = poller;
		result = poller->fn(poller->arg);
		found = result == GYRE_POLL_SERVED || result == GYRE_POLL_BUSY;
		worked |= found;
		if (!set->running)
			continue;
		if (found)
			note_find(set, poller, now);
		if (stays_awake(set, poller, result, now))
			gyre_poller_wake(poller);
	}
	gyre_list_remove(&end);
	set->running = NULL;
	return worked;
}
