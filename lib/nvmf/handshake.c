/*
 * Where the maths of TLS and DH-HMAC-CHAP handshakes runs. A few tasks serve them all, so that a
 * crowd of strangers can take neither the task pool, nor the control lock, nor a reactor's time.
 */
#include "nvmf/security.h"

#include <pthread.h>

#define WORKERS 4

struct worker {
	struct gyre_work task;
	bool busy;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* never held across work */
static struct gyre_work_queue queue;
static struct worker workers[WORKERS];

static struct gyre_work *take_or_retire(struct worker *worker)
{
	struct gyre_work *work;

	pthread_mutex_lock(&lock);
	work = gyre_work_pop(&queue);
	worker->busy = work;
	pthread_mutex_unlock(&lock);
	return work;
}

static void serve(struct gyre_work *task)
{
	struct worker *worker = gyre_container_of(task, struct worker, task);
	unsigned int token = gyre_blocking_begin();

	for (struct gyre_work *work; (work = take_or_retire(worker));)
		work->fn(work);
	gyre_blocking_end(token);
}

void nvmf_handshake_post(struct gyre_work *work)
{
	struct worker *idle = NULL;

	pthread_mutex_lock(&lock);
	gyre_work_push(&queue, work);
	for (size_t i = 0; i < WORKERS && !idle; i++)
		if (!workers[i].busy)
			idle = &workers[i];
	if (idle)
		*idle = (struct worker){ .task.fn = serve, .busy = true };
	pthread_mutex_unlock(&lock);
	if (idle)
		gyre_task_start(&idle->task);
}
