/*
 * The threads that do what would block a reactor. The pool grows on demand, and no disk may have
 * all of it, so one that hangs does not stop the others. Reactors hand work over without a lock.
 */
#include "disk.h"

#include <gyre/env.h>
#include <semaphore.h>
#include <stdlib.h>

#define MAX_WORKERS	 64
#define WORKERS_PER_DISK 16

struct workers {
	struct gyre_inbox inbox;
	atomic_bool signalled; /* keeps the semaphore from counting past one */
	sem_t wake;

	pthread_mutex_t lock;
	pthread_cond_t relay_ended;
	struct gyre_list ready; /* disks with a backlog and room to run more, in turn */
	unsigned int count, idle;
	bool stopping;
	pthread_t threads[MAX_WORKERS];
};

static void *worker_main(void *arg);

static void wake_one(struct workers *workers)
{
	if (!atomic_exchange(&workers->signalled, true))
		sem_post(&workers->wake);
}

void workers_submit(struct gyre_bdev_request *request, bool relayed)
{
	struct workers *workers = queue_of(request)->workers;

	request->scratch[FILE_RELAYED] = relayed;
	if (gyre_inbox_post(&workers->inbox, &request->work))
		wake_one(workers);
}

/* The rest of this file's helpers need the pool's lock. */

static void offer(struct workers *workers, struct file_disk *disk)
{
	if (disk->backlog.head && disk->running < WORKERS_PER_DISK &&
	    gyre_list_empty(&disk->ready_link))
		gyre_list_append(&workers->ready, &disk->ready_link);
}

static void sort_inbox(struct workers *workers)
{
	struct gyre_work_queue oldest_first = gyre_inbox_take(&workers->inbox);
	struct gyre_bdev_request *request;

	while ((request = gyre_bdev_unpark(&oldest_first))) {
		struct file_disk *disk = queue_of(request)->disk;

		gyre_bdev_park(&disk->backlog, request);
		offer(workers, disk);
	}
}

/* With signals blocked, SIGXFSZ comes back as an error and does not end the process. */
static int add_worker(struct workers *workers)
{
	int error = -gyre_thread_start(&workers->threads[workers->count], worker_main, workers);

	if (!error) {
		workers->count++;
		workers->idle++;
	}
	return error;
}

static bool joins_relay(const struct gyre_work *work, const struct file_queue *queue)
{
	const struct gyre_bdev_request *request =
		gyre_container_of(work, struct gyre_bdev_request, work);

	return request->scratch[FILE_RELAYED] && queue_of(request) == queue;
}

/* NULL once the pool is stopping. A relayed request is put in the batch, with those like it. */
static struct gyre_bdev_request *await_request(struct workers *workers,
					       struct gyre_work_queue *batch)
{
	struct gyre_bdev_request *request;
	struct file_disk *disk;

	for (sort_inbox(workers); gyre_list_empty(&workers->ready); sort_inbox(workers)) {
		if (workers->stopping) {
			wake_one(workers);
			return NULL;
		}
		pthread_mutex_unlock(&workers->lock);
		if (!sem_wait(&workers->wake))
			workers->signalled = false;
		pthread_mutex_lock(&workers->lock);
	}

	disk = gyre_list_first(&workers->ready, struct file_disk, ready_link);
	gyre_list_remove(&disk->ready_link);
	request = gyre_bdev_unpark(&disk->backlog);
	if (request->scratch[FILE_RELAYED]) {
		gyre_bdev_park(batch, request);
		while (disk->backlog.head && joins_relay(disk->backlog.head, queue_of(request)))
			gyre_bdev_park(batch, gyre_bdev_unpark(&disk->backlog));
	}
	disk->running++;
	offer(workers, disk);

	/* Reactors start no threads, so keep one in hand. Failing that, the rest catch up. */
	if (!--workers->idle && workers->count < MAX_WORKERS)
		add_worker(workers);
	if (!gyre_list_empty(&workers->ready))
		wake_one(workers);
	return request;
}

static void report(struct gyre_work *work)
{
	struct gyre_bdev_request *request = gyre_container_of(work, struct gyre_bdev_request, work);

	file_request_end(request, request->scratch[FILE_RESULT]);
}

static void *worker_main(void *arg)
{
	struct workers *workers = arg;
	struct gyre_work_queue batch = { 0 };
	struct gyre_bdev_request *request;

	pthread_setname_np(pthread_self(), "gyre-file");
	pthread_mutex_lock(&workers->lock);
	while ((request = await_request(workers, &batch))) {
		struct file_queue *queue = queue_of(request);
		struct file_disk *disk = queue->disk;
		bool relayed = batch.head;

		pthread_mutex_unlock(&workers->lock);
		if (relayed)
			disk->kind->ring_relay(queue->ring, &batch);
		else
			request->scratch[FILE_RESULT] = file_request_run(disk, request);
		pthread_mutex_lock(&workers->lock);

		disk->running--;
		offer(workers, disk);
		workers->idle++;
		if (relayed) {
			pthread_cond_broadcast(&workers->relay_ended);
		} else {
			request->work.fn = report;
			gyre_send(queue->core, &request->work);
		}
	}
	pthread_mutex_unlock(&workers->lock);
	return NULL;
}

void workers_await_disk(struct workers *workers, const struct file_disk *disk)
{
	unsigned int token = gyre_blocking_begin();

	pthread_mutex_lock(&workers->lock);
	while (disk->running)
		pthread_cond_wait(&workers->relay_ended, &workers->lock);
	pthread_mutex_unlock(&workers->lock);
	gyre_blocking_end(token);
}

/* NULL and errno on failure. */
struct workers *workers_create(void)
{
	struct workers *workers = calloc(1, sizeof(*workers));
	int error;

	if (!workers)
		return NULL;
	sem_init(&workers->wake, 0, 0);
	pthread_mutex_init(&workers->lock, NULL);
	pthread_cond_init(&workers->relay_ended, NULL);
	gyre_list_init(&workers->ready);

	pthread_mutex_lock(&workers->lock);
	error = add_worker(workers);
	pthread_mutex_unlock(&workers->lock);
	if (!error)
		return workers;
	workers_destroy(workers);
	errno = error;
	return NULL;
}

void workers_destroy(struct workers *workers)
{
	pthread_mutex_lock(&workers->lock);
	workers->stopping = true;
	pthread_mutex_unlock(&workers->lock);
	wake_one(workers);
	for (unsigned int i = 0; i < workers->count; i++)
		pthread_join(workers->threads[i], NULL);
	pthread_mutex_destroy(&workers->lock);
	pthread_cond_destroy(&workers->relay_ended);
	sem_destroy(&workers->wake);
	free(workers);
}
