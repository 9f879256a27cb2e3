/* Lets core 0 sleep on an idle admin queue, or until a deadline, so that no thread has to. */
#include "bdev_nvme.h"

#include <poll.h>

#define SHORTAGE_PAUSE (10 * GYRE_NS_PER_MS)

struct start {
	struct nvme_watch *watch;
	const struct gyre_nvme_wait *wait;
};

static int stop_on_core(void *arg)
{
	struct nvme_watch *watch = arg;

	gyre_poller_destroy(watch->poller);
	gyre_timer_destroy(watch->timer);
	watch->poller = NULL;
	watch->timer = NULL;
	return 0;
}

static void fire(void *arg)
{
	struct nvme_watch *watch = arg;

	stop_on_core(watch);
	watch->wake(watch->arg);
}

static enum gyre_poll_result check_descriptor(void *arg)
{
	const struct gyre_nvme_wait *wait = &((struct nvme_watch *)arg)->wait;
	struct pollfd watched = { wait->fd, POLLIN | (wait->output ? POLLOUT : 0), 0 };

	if (poll(&watched, 1, 0) > 0)
		fire(arg);
	return GYRE_POLL_IDLE;
}

static int start_on_core(void *arg)
{
	const struct start *start = arg;
	struct nvme_watch *watch = start->watch;

	stop_on_core(watch);
	watch->wait = *start->wait;
	watch->timer = gyre_timer_create(fire, watch);
	watch->poller = gyre_poller_create(watch->wait.fd, check_descriptor, watch);
	if (!watch->timer || !watch->poller) {
		stop_on_core(watch);
		return -ENOMEM;
	}
	gyre_timer_set(watch->timer, watch->wait.deadline);
	gyre_poller_watch(watch->poller, true, watch->wait.output);
	return 0;
}

int nvme_watch_start(struct nvme_watch *watch, const struct gyre_nvme_wait *wait)
{
	return gyre_run_on(0, start_on_core, &(struct start){ watch, wait });
}

int nvme_watch_until(struct nvme_watch *watch, uint64_t deadline)
{
	int rc =
		nvme_watch_start(watch, &(struct gyre_nvme_wait){ .fd = -1, .deadline = deadline });
	uint64_t soon = gyre_clock() + SHORTAGE_PAUSE;

	/* With no memory for a timer its owner is woken early, rather than never. */
	if (rc && deadline != GYRE_NEVER) {
		while (gyre_control_wait(soon))
			;
		watch->wake(watch->arg);
	}
	return rc;
}

void nvme_watch_stop(struct nvme_watch *watch)
{
	gyre_run_on(0, stop_on_core, watch);
}
