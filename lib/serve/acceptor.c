/* Accepting TCP connections on the first core. */
#include "serve/acceptor.h"

#include <gyre/control.h>
#include <gyre/log.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define ACCEPTING_CORE	 0
#define ACCEPTS_PER_PASS 8
#define BACK_OFF_NS	 (100 * GYRE_NS_PER_MS)
/* Descriptors that no host can take: for RPC, HTTP and the files that the operator needs. */
#define RESERVE_MAX 256

struct acceptor {
	acceptor_fn *fn;
	void *arg;
	int fd;
	uint16_t port;
	bool started;
	struct gyre_poller *poller;
	struct gyre_timer *back_off;
	struct gyre_work start;
};

static void resume(void *arg)
{
	struct acceptor *acceptor = arg;

	gyre_poller_watch(acceptor->poller, true, false);
}

static void start_accepting(struct gyre_work *work)
{
	struct acceptor *acceptor = gyre_container_of(work, struct acceptor, start);

	acceptor->started = true;
	resume(acceptor);
}

/* The connection stays in the backlog and the socket readable, so trying on would spin. */
static void back_off(struct acceptor *acceptor, int error)
{
	gyre_log_limited(GYRE_LOG_WARNING, "cannot accept a connection on port %u: %s",
			 acceptor->port, strerror(error));
	gyre_poller_watch(acceptor->poller, false, false);
	gyre_timer_set(acceptor->back_off, gyre_now() + BACK_OFF_NS);
}

/* A new descriptor is the lowest that is free, so a high one means that few are left. */
static bool is_reserved(const struct acceptor *acceptor, int fd)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) ||
	    (rlim_t)fd < files.rlim_cur - GYRE_MIN(files.rlim_cur / 4, RESERVE_MAX))
		return false;
	gyre_log_limited(
		GYRE_LOG_WARNING,
		"refused a connection on port %u: the limit of %llu open files is near; raise ulimit -n or LimitNOFILE",
		acceptor->port, (unsigned long long)files.rlim_cur);
	return true;
}

static int accept_one(struct acceptor *acceptor)
{
	union sock_address local, peer;
	int fd = sock_accept(acceptor->fd, &local, &peer), rc;

	if (fd < 0)
		return fd;
	if (is_reserved(acceptor, fd)) {
		close(fd);
		return 0;
	}
	rc = acceptor->fn(acceptor->arg, fd, &local, &peer);
	if (rc)
		close(fd);
	return rc;
}

static enum gyre_poll_result accept_some(void *arg)
{
	struct acceptor *acceptor = arg;

	if (!acceptor->started || gyre_timer_deadline(acceptor->back_off) != GYRE_NEVER)
		return GYRE_POLL_IDLE;
	for (int i = 0; i < ACCEPTS_PER_PASS; i++) {
		int rc = accept_one(acceptor);

		if (rc && rc != -EAGAIN && rc != -ECONNABORTED)
			back_off(acceptor, -rc);
		if (rc)
			break;
	}
	/* Never "served": connections are too rare to be worth polling for. */
	return GYRE_POLL_IDLE;
}

static int detach(void *arg)
{
	struct acceptor *acceptor = arg;

	gyre_poller_destroy(acceptor->poller);
	gyre_timer_destroy(acceptor->back_off);
	return 0;
}

static int attach(void *arg)
{
	struct acceptor *acceptor = arg;

	acceptor->back_off = gyre_timer_create(resume, acceptor);
	acceptor->poller = gyre_poller_create(acceptor->fd, accept_some, acceptor);
	if (acceptor->back_off && acceptor->poller) {
		gyre_poller_watch(acceptor->poller, false, false);
		return 0;
	}
	detach(acceptor);
	return -ENOMEM;
}

int acceptor_create(int fd, uint16_t port, acceptor_fn *fn, void *arg, struct acceptor **result,
		    struct gyre_error *err)
{
	struct acceptor *acceptor = malloc(sizeof(*acceptor));

	if (acceptor)
		*acceptor = (struct acceptor){ .fn = fn, .arg = arg, .fd = fd, .port = port };
	if (!acceptor || gyre_run_on(ACCEPTING_CORE, attach, acceptor)) {
		close(fd);
		free(acceptor);
		return gyre_fail_nomem(err);
	}
	*result = acceptor;
	return 0;
}

void acceptor_start(struct acceptor *acceptor)
{
	acceptor->start.fn = start_accepting;
	gyre_send(ACCEPTING_CORE, &acceptor->start);
}

void acceptor_destroy(struct acceptor *acceptor)
{
	gyre_run_on(ACCEPTING_CORE, detach, acceptor);
	close(acceptor->fd);
	free(acceptor);
	gyre_run_on_all(NULL, NULL); /* behind the last hand-overs */
}
