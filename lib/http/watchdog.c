/* Gives each HTTP connection a deadline, and ends it there. */
#include "http/internal.h"
#include "util/timespec.h"

#include <gyre/env.h>
#include <stdlib.h>
#include <sys/socket.h>

#define MAX_CONNECTIONS 128
/* How long a client has to take its answer, once the server is stopping. */
#define LINGER GYRE_NS_PER_SEC

/* Returns when to look again, and whether an answer is under way. */
static uint64_t patrol(struct watchdog *watchdog, bool *answering)
{
	uint64_t now = gyre_clock(), next = GYRE_NEVER;

	*answering = false;
	gyre_list_for_each(struct http_client, client, &watchdog->clients, link) {
		if (watchdog->stopping && client->deadline != GYRE_NEVER)
			client->deadline = GYRE_MIN(client->deadline, now + LINGER);
		if (client->deadline <= now) {
			shutdown(client->fd, SHUT_RDWR);
			continue;
		}
		next = GYRE_MIN(next, client->deadline);
		*answering |= client->answering;
	}
	return next;
}

static void *watchdog_main(void *arg)
{
	struct watchdog *watchdog = arg;

	pthread_setname_np(pthread_self(), "gyre-http");
	pthread_mutex_lock(&watchdog->lock);
	for (;;) {
		bool answering;
		struct timespec next = timespec_from_ns(patrol(watchdog, &answering));

		if (watchdog->stopping && !answering)
			break;
		pthread_cond_clockwait(&watchdog->changed, &watchdog->lock, CLOCK_MONOTONIC, &next);
	}
	pthread_mutex_unlock(&watchdog->lock);
	return NULL;
}

static void unlock_changed(struct watchdog *watchdog)
{
	pthread_cond_signal(&watchdog->changed);
	pthread_mutex_unlock(&watchdog->lock);
}

int watchdog_start(struct watchdog *watchdog)
{
	*watchdog = (struct watchdog){ .lock = PTHREAD_MUTEX_INITIALIZER,
				       .changed = PTHREAD_COND_INITIALIZER,
				       .clients = GYRE_LIST_INIT(watchdog->clients) };
	return gyre_thread_start(&watchdog->thread, watchdog_main, watchdog);
}

void watchdog_stop(struct watchdog *watchdog)
{
	pthread_mutex_lock(&watchdog->lock);
	watchdog->stopping = true;
	unlock_changed(watchdog);
	pthread_join(watchdog->thread, NULL);
}

struct http_client *watchdog_admit(struct watchdog *watchdog, int fd)
{
	struct http_client *client =
		watchdog->count < MAX_CONNECTIONS ? malloc(sizeof(*client)) : NULL;

	if (!client) {
		shutdown(fd, SHUT_RDWR);
		return NULL;
	}
	*client = (struct http_client){ .fd = fd, .deadline = gyre_clock() + HTTP_HEADER_TIME };
	pthread_mutex_lock(&watchdog->lock);
	gyre_list_append(&watchdog->clients, &client->link);
	watchdog->count++;
	unlock_changed(watchdog);
	return client;
}

void watchdog_release(struct watchdog *watchdog, struct http_client *client)
{
	pthread_mutex_lock(&watchdog->lock);
	gyre_list_remove(&client->link);
	watchdog->count--;
	unlock_changed(watchdog);
	free(client->body.data);
	free(client);
}

void watchdog_allow(struct watchdog *watchdog, struct http_client *client, uint64_t time,
		    bool answering)
{
	pthread_mutex_lock(&watchdog->lock);
	client->deadline = time == GYRE_NEVER ? GYRE_NEVER : gyre_clock() + time;
	client->answering = answering;
	unlock_changed(watchdog);
}
