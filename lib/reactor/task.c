/*
 * The pools of threads behind control tasks. In each, one thread, the leader, waits for a task and
 * then for the control lock, and only then hands the lead on. So a pool grows when tasks wait, not
 * when they merely queue.
 */
#include "reactor/task.h"
#include "reactor/reactor.h"
#include "util/timespec.h"

#include <gyre/env.h>
#include <gyre/log.h>
#include <string.h>

#define RETIRE_NS (10 * GYRE_NS_PER_SEC)

/* Two, so that chores go on while a large region of buffers is being pinned. */
#define MAX_BRIEF_TASKS 2

struct task_pool {
	pthread_mutex_t lock; /* never held across a wait or a task */
	pthread_cond_t task_queued, lead_vacant;
	struct gyre_work_queue queue;
	unsigned int threads, running, max_threads;
	bool has_leader;
};

#define TASK_POOL(max)                                                                      \
	{                                                                                   \
		.lock = PTHREAD_MUTEX_INITIALIZER, .task_queued = PTHREAD_COND_INITIALIZER, \
		.lead_vacant = PTHREAD_COND_INITIALIZER, .max_threads = (max)               \
	}

static struct task_pool ordinary = TASK_POOL(GYRE_MAX_TASKS), brief = TASK_POOL(MAX_BRIEF_TASKS);

static void *worker_main(void *arg);

/* Keeps a thread that is not running a task. Called with pool->lock, and drops it. */
static int keep_spare_and_unlock(struct task_pool *pool)
{
	bool wanted = pool->threads == pool->running && pool->threads < pool->max_threads;
	int rc;

	pool->threads += wanted;
	pthread_mutex_unlock(&pool->lock);
	rc = wanted ? gyre_thread_start(NULL, worker_main, pool) : 0;
	if (rc) {
		pthread_mutex_lock(&pool->lock);
		pool->threads--;
		pthread_mutex_unlock(&pool->lock);
	}
	return rc;
}

/* Returns the next task, with the control lock held; or NULL if this thread should end. */
static struct gyre_work *take_task(struct task_pool *pool)
{
	struct timespec retire = timespec_from_ns(gyre_clock() + RETIRE_NS);
	struct gyre_work *work;

	pthread_mutex_lock(&pool->lock);
	while (pool->has_leader) {
		if (pthread_cond_clockwait(&pool->lead_vacant, &pool->lock, CLOCK_MONOTONIC,
					   &retire) &&
		    pool->has_leader) {
			pool->threads--;
			pthread_mutex_unlock(&pool->lock);
			return NULL;
		}
	}
	pool->has_leader = true;
	while (!pool->queue.head)
		pthread_cond_wait(&pool->task_queued, &pool->lock);
	pthread_mutex_unlock(&pool->lock);

	gyre_control_lock();
	pthread_mutex_lock(&pool->lock);
	work = gyre_work_pop(&pool->queue);
	pool->running++;
	pool->has_leader = false;
	pthread_cond_signal(&pool->lead_vacant);
	if (keep_spare_and_unlock(pool))
		gyre_log_limited(GYRE_LOG_WARNING, "cannot start another thread; tasks will queue");
	return work;
}

static void *worker_main(void *arg)
{
	struct task_pool *pool = arg;

	pthread_setname_np(pthread_self(), "gyre_task");
	for (struct gyre_work *work; (work = take_task(pool));) {
		bool last;

		work->fn(work);
		pthread_mutex_lock(&pool->lock);
		last = !--pool->running && !pool->queue.head;
		pthread_mutex_unlock(&pool->lock);
		gyre_control_unlock();
		if (last)
			gyre_control_notify();
	}
	return NULL;
}

static int pool_prepare(struct task_pool *pool, struct gyre_error *err)
{
	int rc;

	pthread_mutex_lock(&pool->lock);
	rc = keep_spare_and_unlock(pool);
	return rc ? gyre_fail(err, rc, "cannot start a control thread: %s", strerror(-rc)) : 0;
}

int tasks_prepare(struct gyre_error *err)
{
	return pool_prepare(&ordinary, err) ?: pool_prepare(&brief, err);
}

static void pool_start(struct task_pool *pool, struct gyre_work *work)
{
	struct gyre_error err;
	bool has_threads;

	pthread_mutex_lock(&pool->lock);
	gyre_work_push(&pool->queue, work);
	has_threads = pool->threads;
	pthread_mutex_unlock(&pool->lock);
	pthread_cond_signal(&pool->task_queued);
	if (!has_threads && pool_prepare(pool, &err))
		gyre_log(GYRE_LOG_ERROR, "%s", err.message);
}

void gyre_task_start(struct gyre_work *work)
{
	pool_start(&ordinary, work);
}

void task_start_brief(struct gyre_work *work)
{
	pool_start(&brief, work);
}

static bool pool_is_idle(struct task_pool *pool)
{
	bool idle;

	pthread_mutex_lock(&pool->lock);
	idle = !pool->running && !pool->queue.head;
	pthread_mutex_unlock(&pool->lock);
	return idle;
}

static bool all_are_idle(void)
{
	return pool_is_idle(&ordinary) && pool_is_idle(&brief);
}

int tasks_drain(struct gyre_error *err)
{
	uint64_t deadline = gyre_clock() + GYRE_DRAIN_TIMEOUT;

	/* The trip round the cores delivers the tasks' last mail, which may start more of them. */
	do {
		while (!all_are_idle()) {
			if (!gyre_control_wait(deadline))
				return gyre_fail(err, -ETIMEDOUT,
						 "a control task is still running");
		}
		gyre_run_on_all(NULL, NULL);
	} while (!all_are_idle());
	return 0;
}
