/*
 * The control plane: blocking code on ordinary threads, under one lock that reactors never take.
 * A "control call" may be made from any thread but a reactor. It takes the lock itself, and
 * drops it, however deeply held, whenever it waits. So across a wait, hold a reference to what
 * you use, and keep busy what you change.
 */
#ifndef GYRE_CONTROL_H
#define GYRE_CONTROL_H

#include <gyre/reactor.h>

GYRE_BEGIN_DECLS

/* The lock nests. Any thread but a reactor: taking it in a callback is a bug, and aborts. */
void gyre_control_lock(void);
void gyre_control_unlock(void);

/* For the next. Needs the control lock. */
static inline void gyre_control_scope_end(const int *scope)
{
	(void)scope;
	gyre_control_unlock();
}

/* Holds the lock until the end of the enclosing block. */
#define GYRE_CONTROL_SCOPE                                                               \
	__attribute__((cleanup(gyre_control_scope_end), unused)) const int gyre_scope_ = \
		(gyre_control_lock(), 0)

/* -EDEADLK in a reactor's callback, where nothing may block; otherwise 0. Any thread. */
int gyre_control_check(struct gyre_error *err);

/* GYRE_CONTROL_SCOPE for a function that can fail: in a callback it returns -EDEADLK. */
#define GYRE_CONTROL_CALL(err)       \
	if (gyre_control_check(err)) \
		return -EDEADLK;     \
	GYRE_CONTROL_SCOPE

/* Put these around anything else that can block. Any thread: harmless without the lock. */
unsigned int gyre_blocking_begin(void);
void gyre_blocking_end(unsigned int token);

/*
 * Waits for a change: while (!condition && gyre_control_wait(deadline)). False once the deadline
 * has passed. Needs the control lock. The condition may be an atomic that a reactor writes before
 * it notifies; no notice since this thread took the lock is missed.
 */
bool gyre_control_wait(uint64_t deadline);

/* Makes every waiter check its condition again. Any thread, reactors too. */
void gyre_control_notify(void);

/*
 * Runs work on a pooled thread, with the lock held. Never fails or blocks. Any thread. The pool
 * has at most GYRE_MAX_TASKS threads, so do not let a peer start tasks that wait on each other.
 */
#define GYRE_MAX_TASKS 128
void gyre_task_start(struct gyre_work *work);

/*
 * Runs fn at the top of one core's loop, or of each in turn, and waits. These are control calls.
 * The second stops at the first result that is not 0, and returns it. With fn NULL it only waits
 * for every core to pass its loop top, after which none can see an unpublished table.
 */
int gyre_run_on(unsigned int core, int (*fn)(void *arg), void *arg);
int gyre_run_on_all(int (*fn)(void *arg), void *arg);

/* How long a teardown waits for I/O before it reports that the object is still dying. */
#define GYRE_DRAIN_TIMEOUT (30 * GYRE_NS_PER_SEC)

GYRE_END_DECLS

#endif
