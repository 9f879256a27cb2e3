/* Attaches controllers, each with a thread that keeps it alive while its jobs sleep or wait. */
#include "controller.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct controller *controllers;

static bool wait_for_exit(struct controller *controller)
{
	uint64_t deadline = gyre_clock() + CONTROLLER_TEND_NS;
	struct timespec until = { .tv_sec = (time_t)(deadline / GYRE_NS_PER_SEC),
				  .tv_nsec = (long)(deadline % GYRE_NS_PER_SEC) };

	return !sem_clockwait(&controller->exiting, CLOCK_MONOTONIC, &until);
}

/* A lost one is let go as soon as its jobs have, since the kernel may be waiting for the device. */
static void *keep(void *arg)
{
	struct controller *controller = arg;

	while (!(controller->lost && !controller->users) && !wait_for_exit(controller)) {
		if (!controller->lost &&
		    gyre_nvme_ctrlr_poll(controller->ctrlr, NULL, &controller->why))
			controller->lost = true;
	}
	gyre_nvme_ctrlr_detach(controller->ctrlr);
	return NULL;
}

static void detach_all(void)
{
	pthread_mutex_lock(&lock);
	while (controllers) {
		struct controller *controller = controllers;

		controllers = controller->next;
		/* fio can give up on jobs and exit under them. */
		if (controller->users)
			continue;
		sem_post(&controller->exiting);
		pthread_join(controller->keeper, NULL);
		free(controller);
	}
	pthread_mutex_unlock(&lock);
}

/* This also gives a PCIe address its one spelling. */
static int resolve(struct gyre_nvme_trid *trid, const struct gyre_nvme_ctrlr_options *options,
		   struct gyre_error *err)
{
	bool pcie = trid->trtype == GYRE_NVME_TRTYPE_PCIE;
	struct gyre_nvme_trid *found = NULL;
	size_t count = 0;
	int rc;

	if (!pcie && trid->subnqn[0] && strcmp(trid->subnqn, GYRE_NVME_DISCOVERY_NQN) != 0)
		return 0;
	rc = gyre_nvme_discover(trid, options, &found, &count, err);
	if (!rc && count == 1)
		*trid = found[0];
	else if (!rc && !(pcie && trid->traddr[0])) /* attaching says what is wrong with that one */
		rc = gyre_fail(err, count ? -EINVAL : -ENODEV,
			       "found %zu %s; name one with %s=", count,
			       pcie ? "controllers" : "subsystems", pcie ? "traddr" : "subnqn");
	free(found);
	return rc;
}

static struct controller *take_existing(const char *key)
{
	for (struct controller *known = controllers; known; known = known->next) {
		if (strcmp(known->key, key) != 0)
			continue;
		/* In the order opposite to the keeper's, so that one of us sees the other. */
		known->users++;
		if (!known->lost)
			return known;
		known->users--;
	}
	return NULL;
}

static int attach(const struct gyre_nvme_trid *trid, const struct gyre_nvme_ctrlr_options *options,
		  const char *key, struct controller **result, struct gyre_error *err)
{
	struct controller *controller = calloc(1, sizeof(*controller));
	int rc;

	if (!controller || (!controllers && atexit(detach_all))) {
		free(controller);
		return gyre_fail_nomem(err);
	}
	snprintf(controller->key, sizeof(controller->key), "%s", key);
	controller->users = 1;
	sem_init(&controller->exiting, 0, 0);
	rc = gyre_nvme_ctrlr_attach(trid, options, &controller->ctrlr, err);
	if (!rc && pthread_create(&controller->keeper, NULL, keep, controller)) {
		gyre_nvme_ctrlr_detach(controller->ctrlr);
		rc = gyre_fail(err, -EAGAIN, "cannot start a thread for the controller");
	}
	if (rc) {
		free(controller);
		return rc;
	}
	controller->next = controllers;
	*result = controllers = controller;
	return 0;
}

int controller_get(const struct gyre_nvme_trid *trid, const struct gyre_nvme_ctrlr_options *options,
		   struct controller **result, struct gyre_error *err)
{
	char text[GYRE_NVME_TRID_TEXT_SIZE], key[sizeof((*result)->key)];
	struct gyre_nvme_trid where = *trid;
	int rc = resolve(&where, options, err);

	if (rc)
		return rc;
	where.nsid = 0;
	snprintf(key, sizeof(key), "%s %d%d", gyre_nvme_trid_format(&where, text),
		 options->header_digest, options->data_digest);
	pthread_mutex_lock(&lock);
	*result = take_existing(key);
	if (!*result)
		rc = attach(&where, options, key, result, err);
	pthread_mutex_unlock(&lock);
	return rc;
}

void controller_put(struct controller *controller)
{
	if (controller)
		controller->users--;
}
