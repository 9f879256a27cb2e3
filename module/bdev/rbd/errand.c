/* Runs what Ceph may never return from on a thread of its own, so that the caller can give up. */
#include "ceph.h"

#include <gyre/env.h>
#include <stdlib.h>

#define PATIENCE_SECONDS 15

struct errand {
	errand_fn *fn;
	void *arg;
	pthread_t thread;
	int rc;
	struct gyre_error err;

	/* Under the control lock. An abandoned errand calls release, if set, and frees itself. */
	bool done, abandoned;
	errand_fn *release;
};

static void *errand_main(void *arg)
{
	struct errand *errand = arg;
	bool abandoned;

	pthread_setname_np(pthread_self(), "gyre-ceph");
	errand->rc = errand->fn(errand->arg, &errand->err);

	gyre_control_lock();
	errand->done = true;
	abandoned = errand->abandoned;
	gyre_control_notify();
	gyre_control_unlock();

	if (abandoned) {
		if (errand->release)
			errand->release(errand->arg, NULL);
		free(errand);
	}
	return NULL;
}

static bool ends_by(const struct errand *errand, uint64_t deadline)
{
	while (!errand->done && gyre_control_wait(deadline))
		;
	return errand->done;
}

/* Its thread has left the control lock for good, so joining takes no time. */
static void errand_free(struct errand **slot)
{
	pthread_join((*slot)->thread, NULL);
	free(*slot);
	*slot = NULL;
}

static int give_up(struct gyre_error *err)
{
	return gyre_fail(err, -ETIMEDOUT,
			 "Ceph has not answered in %d seconds; try again when the cluster does",
			 PATIENCE_SECONDS);
}

static struct errand *errand_start(errand_fn *fn, void *arg)
{
	struct errand *errand = calloc(1, sizeof(*errand));
	int error;

	if (!errand)
		return NULL;
	errand->fn = fn;
	errand->arg = arg;
	error = -gyre_thread_start(&errand->thread, errand_main, errand);
	if (!error)
		return errand;
	free(errand);
	errno = error;
	return NULL;
}

int errand_run(struct errand **slot, errand_fn *fn, void *arg, struct gyre_error *err)
{
	uint64_t deadline = gyre_clock() + PATIENCE_SECONDS * GYRE_NS_PER_SEC;
	int rc;

	if (*slot) {
		if (!ends_by(*slot, deadline))
			return give_up(err);
		errand_free(slot);
	}
	*slot = errand_start(fn, arg);
	if (!*slot)
		return gyre_fail_errno(err, "cannot start a thread to call Ceph");
	if (!ends_by(*slot, deadline))
		return give_up(err);
	rc = (*slot)->rc;
	if (rc && err)
		*err = (*slot)->err;
	errand_free(slot);
	return rc;
}

static void abandon(struct errand *errand, errand_fn *release)
{
	errand->abandoned = true;
	errand->release = release;
	pthread_detach(errand->thread);
}

void errand_release(struct errand *earlier, errand_fn *release, void *arg)
{
	struct errand *errand;

	if (earlier && !earlier->done) {
		abandon(earlier, release);
		return;
	}
	if (earlier)
		errand_free(&earlier);

	errand = errand_start(release, arg);
	if (!errand) {
		unsigned int token = gyre_blocking_begin();

		release(arg, NULL);
		gyre_blocking_end(token);
	} else if (ends_by(errand, gyre_clock() + PATIENCE_SECONDS * GYRE_NS_PER_SEC)) {
		errand_free(&errand);
	} else {
		abandon(errand, NULL);
	}
}
