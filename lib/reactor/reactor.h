/* A reactor's state, shared by the files of this folder. */
#ifndef REACTOR_REACTOR_H
#define REACTOR_REACTOR_H

#include "env/cpu.h"

#include <gyre/control.h>
#include <gyre/list.h>
#include <pthread.h>
#include <stdatomic.h>

/* How long a reactor, and a poller that found work, keep spinning: a slow network's round trip. */
#define SPIN_NS (300 * GYRE_NS_PER_US)

struct poller_set {
	int epoll_fd;
	struct gyre_list awake;
	struct gyre_poller *running; /* cleared if it destroys itself */
	unsigned int lingering;
	uint64_t crowded_until;
	uint64_t next_epoll;
	_Atomic unsigned int count;
};

struct timer_heap {
	struct gyre_timer **armed; /* has room for every timer */
	unsigned int used, room;
	uint64_t earliest;
	_Atomic unsigned int count;
};

/* What a lent core has besides. */
struct loan {
	pthread_mutex_t turn; /* held by the thread that is the reactor */
	bool between_passes;  /* the application's own code is running, not a callback */
	bool watched;	      /* the stand-in sleeps until there is work, or until recall_fd */
	bool armed;	      /* the application may be asleep on wait_fd */
	int recall_fd;
	int wait_fd; /* made on demand, since an epoll set within another taxes each wake */
	_Atomic unsigned int polls,
		waiting; /* of the application: its passes, and threads at turn */
};

struct reactor {
	/* Written by other threads, so on a line of their own. */
	_Alignas(GYRE_CACHE_LINE) struct gyre_inbox mail;
	atomic_bool asleep;
	int wake_fd;

	_Alignas(GYRE_CACHE_LINE) uint64_t now;
	struct gyre_work_queue deferred, flushes;
	struct poller_set pollers;
	struct timer_heap timers;
	struct pool *pool;
	uint64_t last_work;
	_Atomic uint64_t busy_ns;
	bool poll, stopping, lent;
	bool lull; /* this pass's work is no reason to spin */

	unsigned int core, cpu;
	int node, tid;
	uint64_t started;
	pthread_t thread; /* for a lent core, the stand-in */
	struct loan loan;
};

/* The calling thread's reactor, or NULL. */
extern __thread struct reactor *this_reactor;
extern struct reactor *reactors[MAX_CPUS];

/* Says that no more work will follow this pass's before a timer does. Reactor only. */
static inline void reactor_expect_lull(void)
{
	this_reactor->lull = true;
}

void reactor_run(struct reactor *reactor);
/* Runs one pass, from reactor->now, and moves that on. Returns whether it is time to sleep. */
bool reactor_step(struct reactor *reactor);
/* Whether it has spun long enough, and only a descriptor, a timer or mail can bring more work. */
bool reactor_is_idle(const struct reactor *reactor);
/* Returns when there is work, and by until at the latest. */
void reactor_sleep(struct reactor *reactor, uint64_t until);

/* Runs a lent core whenever the application does not, until it stops. */
void stand_in_run(struct reactor *reactor);
/* These go around whatever blocks, and nest: a lent thread leaves its core in between. */
void loan_suspend(void);
void loan_resume(void);

/* Each returns whether it found work. */
bool pollers_run(struct poller_set *set, uint64_t now);
bool timers_run(struct timer_heap *heap, uint64_t now);

/* NULL if there is no memory. */
struct pool *buffer_pool_create(struct reactor *reactor);
void buffer_pool_free(struct pool *pool);

/* Makes sure of a thread that takes tasks, so that no reactor has to start one. */
int tasks_prepare(struct gyre_error *err);
/* These need the control lock. */
int tasks_drain(struct gyre_error *err);
int objects_destroy_all(struct gyre_error *err);
/* Grows when an object begins to die, and again when it has. */
extern uint64_t objects_died;
/* A live object of that name, in whatever class; or NULL. */
struct gyre_object *object_find_any(const char *name);

#endif
