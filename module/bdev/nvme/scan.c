/* Makes a controller's paths match its namespaces, and follows their ANA states. */
#include "bdev_nvme.h"

#include <gyre/log.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_ANATT 10 /* in seconds */

/* The usable namespaces, by ascending NSID. */
struct survey {
	struct gyre_nvme_ns *ns;
	uint32_t *nsids;
	uint8_t *ana_states;
	size_t count;
};

uint64_t nvme_ana_patience(const struct nvme_controller *controller)
{
	uint8_t seconds = controller->info.data.anatt;

	return (seconds ? seconds : DEFAULT_ANATT) * GYRE_NS_PER_SEC;
}

void nvme_path_set_ana(struct nvme_path *path, uint8_t state, uint64_t patience)
{
	if (state == GYRE_NVME_ANA_PERSISTENT_LOSS)
		path->patience = 0;
	else if (nvme_ana_is_accessible(path->ana_state))
		path->patience = patience;
	path->ana_state = state;
}

static int compare_nsids(const void *a, const void *b)
{
	uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;

	return (first > second) - (first < second);
}

/* Its index in the last scan, or -1. */
static ssize_t index_of(const struct nvme_controller *controller, uint32_t nsid)
{
	const uint32_t *found = bsearch(&nsid, controller->nsids, controller->ns_count,
					sizeof(nsid), compare_nsids);

	return found ? found - controller->nsids : -1;
}

static void publish_ana(struct nvme_controller *controller)
{
	uint64_t now = gyre_clock();

	gyre_list_for_each(struct nvme_disk, disk, &controller->group->disks, link) {
		struct nvme_path *path = disk->paths[controller->slot];
		ssize_t index = path && path->present ? index_of(controller, disk->ns.nsid) : -1;

		if (index >= 0)
			nvme_path_set_ana(path, controller->ana_states[index],
					  now + nvme_ana_patience(controller));
	}
	controller->ana_read = now;
	nvme_lanes_refresh(controller->group);
}

int nvme_paths_read_ana(struct nvme_controller *controller, struct gyre_error *err)
{
	int rc;

	controller->ana_wanted = false;
	rc = UNLOCKED(gyre_nvme_ctrlr_get_ana(controller->handle, controller->nsids,
					      controller->ns_count, controller->ana_states, err));
	if (!rc)
		publish_ana(controller);
	return rc;
}

/* Runs without the control lock. The caller frees the survey's arrays, whatever the result. */
static int take_survey(const struct nvme_controller *controller, struct survey *survey,
		       struct gyre_error *err)
{
	size_t count;
	int rc = gyre_nvme_ctrlr_list_ns(controller->handle, &survey->nsids, &count, err);

	if (rc)
		return rc;
	survey->ns = calloc(count + 1, sizeof(*survey->ns));
	survey->ana_states = malloc(count + 1);
	if (!survey->ns || !survey->ana_states)
		return gyre_fail_nomem(err);
	for (size_t i = 0; i < count; i++) {
		struct gyre_nvme_ns *ns = &survey->ns[survey->count];
		struct gyre_error why;

		ns->size = sizeof(*ns);
		rc = gyre_nvme_ns_identify(controller->handle, survey->nsids[i], ns, &why);
		if (!rc)
			survey->nsids[survey->count++] = ns->nsid;
		else if (rc == -ENOTSUP)
			gyre_log_limited(GYRE_LOG_WARNING, "%s: %s, so it gets no bdev",
					 controller->name, why.message);
		else if (rc != -ENODEV)
			return gyre_fail(err, rc, "namespace %u: %s", survey->nsids[i],
					 why.message);
	}
	memset(survey->ana_states, GYRE_NVME_ANA_OPTIMIZED, count);
	return gyre_nvme_ctrlr_get_ana(controller->handle, survey->nsids, survey->count,
				       survey->ana_states, err);
}

static void leave(struct nvme_path *path)
{
	path->present = false;
	if (!path->disk->gone && !nvme_disk_path_count(path->disk))
		nvme_disk_retire(path->disk);
}

static void leave_missing(struct nvme_controller *controller, const struct gyre_nvme_ns *found)
{
	gyre_list_for_each(struct nvme_disk, disk, &controller->group->disks, link) {
		struct nvme_path *path = disk->paths[controller->slot];
		ssize_t index = index_of(controller, disk->ns.nsid);

		if (!path || !path->present ||
		    (index >= 0 && nvme_disk_is(disk, controller, &found[index])))
			continue;
		leave(path);
		if (disk->gone)
			gyre_log_limited(GYRE_LOG_NOTICE,
					 "removing %s, whose namespace has gone or is another now",
					 gyre_bdev_get_info(disk->bdev)->name);
	}
}

void nvme_paths_drop(struct nvme_controller *controller)
{
	gyre_list_for_each(struct nvme_disk, disk, &controller->group->disks, link) {
		struct nvme_path *path = disk->paths[controller->slot];

		if (!path)
			continue;
		leave(path);
		path->controller = NULL;
	}
}

int nvme_path_join(struct nvme_disk *disk, struct nvme_controller *controller,
		   const struct gyre_nvme_ns *ns, struct gyre_error *err)
{
	struct nvme_path *path = disk->paths[controller->slot];
	size_t counts = disk->group->counts ? gyre_core_count() * sizeof(path->counts[0]) : 0;

	if (!path) {
		path = calloc(1, sizeof(*path) + counts);
		if (!path)
			return gyre_fail_nomem(err);
		path->disk = disk;
	}
	if (!path->controller || controller->state != NVME_CONTROLLER_ENABLED) {
		path->ns = *ns;
		path->ana_state = GYRE_NVME_ANA_OPTIMIZED; /* so that the wait for it starts anew */
	}
	if (!path->controller) {
		memset(path->counts, 0, counts);
		path->rank = controller->rank;
		path->controller = controller;
	}
	nvme_path_set_ana(path, controller->ana_states[index_of(controller, ns->nsid)],
			  gyre_clock() + nvme_ana_patience(controller));
	path->present = true;
	disk->paths[controller->slot] = path;
	return 0;
}

static int follow(struct nvme_controller *controller, const struct gyre_nvme_ns *ns,
		  struct gyre_error *err)
{
	char name[NVME_NAME_MAX + sizeof("n4294967295")];
	struct gyre_bdev *bdev;
	struct nvme_disk *disk;
	struct nvme_path *path;
	int rc;

	snprintf(name, sizeof(name), "%sn%u", controller->name, ns->nsid);
	bdev = gyre_bdev_find_of(&nvme_disk_driver, name, NULL);
	disk = bdev ? gyre_bdev_device(bdev) : NULL;
	if (!disk || disk->group != controller->group)
		return nvme_disk_create(controller, ns, name, err);
	if (disk->gone || disk->cancelled) {
		disk->superseded = true;
		return 0;
	}
	path = disk->paths[controller->slot];
	if (!(path && path->present) && !(ns->shared && nvme_disk_is(disk, controller, ns))) {
		disk->superseded = true;
		return gyre_fail(
			err, -EINVAL,
			"namespace %u on this path is not the one that %s has, or is not shared",
			ns->nsid, name);
	}
	rc = nvme_path_join(disk, controller, ns, err);
	return rc ? rc : gyre_bdev_resize(bdev, ns->blocks, err);
}

static int apply(struct nvme_controller *controller, const struct gyre_nvme_ns *found,
		 struct gyre_error *err)
{
	struct nvme_group *group = controller->group;
	struct gyre_error why;
	int rc = 0;

	while (group->changing)
		gyre_control_wait(GYRE_NEVER);
	group->changing = true;
	/* Examine reads a new disk at once, even if an outage's queues are still held. */
	controller->patience = GYRE_MAX(controller->patience, gyre_clock() + GYRE_DRAIN_TIMEOUT);
	leave_missing(controller, found);
	nvme_lanes_refresh(group);
	for (size_t i = 0; !rc && !controller->closing && i < controller->ns_count; i++) {
		if (!follow(controller, &found[i], &why))
			continue;
		if (controller->attached)
			gyre_log_limited(GYRE_LOG_ERROR, "%s: %s", controller->name, why.message);
		else
			rc = gyre_fail(err, why.code, "%s", why.message);
	}
	group->changing = false;
	gyre_control_notify();
	publish_ana(controller);
	return rc;
}

int nvme_paths_scan(struct nvme_controller *controller, struct gyre_error *err)
{
	struct survey survey = { 0 };
	int rc;

	controller->scan_wanted = false;
	controller->ana_wanted = false;
	rc = UNLOCKED(take_survey(controller, &survey, err));
	if (rc) {
		free(survey.nsids);
		free(survey.ana_states);
	} else {
		free(controller->nsids);
		free(controller->ana_states);
		controller->nsids = survey.nsids;
		controller->ana_states = survey.ana_states;
		controller->ns_count = survey.count;
		rc = apply(controller, survey.ns, err);
	}
	free(survey.ns);
	return rc;
}
