/*
 * Reactors: the pinned threads that move data. A "core" is a reactor's index, from 0; it is not
 * a CPU number. One pass of a reactor's loop runs its mail, its due timers, its awake pollers,
 * the deferred work, and last the flushes. Nothing that runs on a reactor may block.
 */
#ifndef GYRE_REACTOR_H
#define GYRE_REACTOR_H

#include <gyre/env.h>
#include <gyre/util.h>

GYRE_BEGIN_DECLS

struct gyre_reactor_options {
	size_t size;	  /* sizeof(struct gyre_reactor_options) */
	const char *cpus; /* a mask ("0x3") or a list ("[0,2-5]"); NULL for one CPU */
	bool poll;	  /* never sleep */
	/* Further cores, numbered last, for gyre_core_enter. With cpus NULL there are no others. */
	unsigned int lent;
};

/* Starts one reactor thread per CPU. options may be NULL. Control call. */
int gyre_reactors_start(const struct gyre_reactor_options *options, struct gyre_error *err);

/*
 * Says that the stop is coming: calls and I/O that wait without a deadline, as for a lost target,
 * now fail. Call it before you wait for any, as destroying an RPC server does. Control call.
 */
void gyre_reactors_hurry(void);

/*
 * Destroys every object, newest first, and ends the reactors. If an object will not die, this
 * fails and leaves them running. Control call, but not from a task.
 */
int gyre_reactors_stop(struct gyre_error *err);

/* Fixed while the reactors run, and 0 otherwise. Any thread. */
unsigned int gyre_core_count(void);

/* The caller's core, or -1 if it is no reactor. Any thread. */
int gyre_core_current(void);

/*
 * Makes the calling thread the reactor of a lent core until it leaves, first waiting for any other
 * to leave. In between it may make "reactor only" calls, and must keep polling. A control call
 * there leaves first, and enters again before it returns.
 *
 * Once a core has not been polled for some milliseconds, a thread of the library stands in. So its
 * callbacks can run on that one: touch what they touch only between enter and leave.
 *
 * -EINVAL if the core is not a lent one; -EDEADLK on a reactor, or with the control lock.
 */
int gyre_core_enter(unsigned int core);
/* These three are for the thread that has entered, and not for a callback. */
void gyre_core_leave(void);
/* Runs one pass. If the core is idle, it may then sleep, at most until deadline; 0 never sleeps. */
void gyre_core_poll(uint64_t deadline);
/*
 * For a thread that sleeps in an event loop of its own, as the last call before each sleep. Sleep
 * until the descriptor that this returns is readable, or until *deadline (0 is now, and GYRE_NEVER
 * never); then call gyre_core_poll(0). The descriptor is the same until the reactors stop. Only the
 * first call can fail, with -errno.
 */
int gyre_core_prepare_wait(uint64_t *deadline);

/* gyre_clock() at the start of this pass. Reactor only. */
uint64_t gyre_now(void);

struct gyre_core_info {
	size_t size; /* sizeof(struct gyre_core_info) */
	unsigned int cpu;
	int node;
	int tid;
	bool sleeps; /* false under .poll */
	bool lent;   /* it changes threads; then cpu is only where it started */
	unsigned int pollers, timers;
	uint64_t busy_ns; /* in passes that did work */
	uint64_t idle_ns; /* spinning or asleep */
};

/* Any thread. The counts are those of a moment ago. */
void gyre_core_get_info(unsigned int core, struct gyre_core_info *info);

/* Something to do later. Embed it, set fn, and queue it in at most one place at a time. */
struct gyre_work {
	void (*fn)(struct gyre_work *work);
	struct gyre_work *next;
};

/* A first-in, first-out queue of work for one thread. All zeroes is empty. */
struct gyre_work_queue {
	struct gyre_work *head, *tail;
};

/* The queue's thread only. */
static inline void gyre_work_push(struct gyre_work_queue *queue, struct gyre_work *work)
{
	work->next = NULL;
	if (queue->head)
		queue->tail->next = work;
	else
		queue->head = work;
	queue->tail = work;
}

/* NULL if the queue is empty. The queue's thread only. */
static inline struct gyre_work *gyre_work_pop(struct gyre_work_queue *queue)
{
	struct gyre_work *work = queue->head;

	if (work)
		queue->head = work->next;
	return work;
}

/* A queue that any thread may add to, without a lock. All zeroes is empty. */
struct gyre_inbox {
	struct gyre_work *newest;
};

/* Returns whether it was empty, which is when whoever takes from it needs waking. Any thread. */
static inline bool gyre_inbox_post(struct gyre_inbox *inbox, struct gyre_work *work)
{
	struct gyre_work *newest = __atomic_load_n(&inbox->newest, __ATOMIC_RELAXED);

	do
		work->next = newest;
	while (!__atomic_compare_exchange_n(&inbox->newest, &newest, work, true, __ATOMIC_SEQ_CST,
					    __ATOMIC_RELAXED));
	return !newest;
}

/* Any thread. */
static inline bool gyre_inbox_is_empty(const struct gyre_inbox *inbox)
{
	return !__atomic_load_n(&inbox->newest, __ATOMIC_SEQ_CST);
}

/* All that it holds, oldest first. Any thread. */
static inline struct gyre_work_queue gyre_inbox_take(struct gyre_inbox *inbox)
{
	struct gyre_work *work = __atomic_exchange_n(&inbox->newest, NULL, __ATOMIC_SEQ_CST);
	struct gyre_work_queue all = { NULL, work };

	while (work) {
		struct gyre_work *older = work->next;

		work->next = all.head;
		all.head = work;
		work = older;
	}
	return all;
}

/*
 * Runs work on this reactor once the current callback has returned: in this pass, unless it
 * ends a long chain of deferrals. This is how requests complete. Reactor only.
 */
void gyre_defer(struct gyre_work *work);

/* Runs work at the very end of this pass: the place to send a batch. Reactor only. */
void gyre_defer_flush(struct gyre_work *work);

/*
 * Runs work at the top of a core's loop, waking it. One sender's work arrives in order. Never
 * fails or blocks. Any thread.
 */
void gyre_send(unsigned int core, struct gyre_work *work);

/*
 * A poller is called when its descriptor is ready or it is woken, and then on every pass for as
 * long as it keeps finding work. It must cope with being called when there is none.
 */
struct gyre_poller;

enum gyre_poll_result {
	GYRE_POLL_IDLE,	   /* nothing happened, and the descriptor will tell when something does */
	GYRE_POLL_SERVED,  /* did work, and the descriptor will tell when there is more */
	GYRE_POLL_BUSY,	   /* did work; call again */
	GYRE_POLL_WAITING, /* work is under way that no descriptor announces; call again */
};

typedef enum gyre_poll_result gyre_poll_fn(void *arg);

/*
 * Watches fd for input; with -1, the poller runs only when woken. It starts awake. NULL and errno
 * on failure. A poller belongs to the reactor that made it, and only that one may use it.
 * These four are reactor only.
 */
struct gyre_poller *gyre_poller_create(int fd, gyre_poll_fn *fn, void *arg);
/* Call it before closing the descriptor. Accepts NULL, and a call from the poller itself. */
void gyre_poller_destroy(struct gyre_poller *poller);
void gyre_poller_wake(struct gyre_poller *poller);
/* Chooses what wakes it: the descriptor being readable, writable, either or neither. */
void gyre_poller_watch(struct gyre_poller *poller, bool input, bool output);

/* A one-shot timer. It belongs to the reactor that made it, and only that one may use it. */
struct gyre_timer;

/* NULL if there is no memory. It starts disarmed. These four are reactor only. */
struct gyre_timer *gyre_timer_create(void (*fn)(void *arg), void *arg);
/* Accepts NULL, and a call from the timer itself. */
void gyre_timer_destroy(struct gyre_timer *timer);
/* Replaces the deadline, a gyre_clock() time; GYRE_NEVER disarms. Never fails. */
void gyre_timer_set(struct gyre_timer *timer, uint64_t deadline);
/* GYRE_NEVER while it is disarmed, as it is on entry to its function. */
uint64_t gyre_timer_deadline(const struct gyre_timer *timer);

GYRE_END_DECLS

#endif
