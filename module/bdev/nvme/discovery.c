/* A discovery's life: it attaches what its services list, and detaches what they list no more. */
#include "discovery.h"

#include <gyre/log.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_PAUSE   GYRE_NS_PER_SEC
#define LONGEST_PAUSE (16 * GYRE_NS_PER_SEC)
/* In place of a subsystem whose number is part of some other controller's name. */
#define SKIPPED	  "-"
#define NAME_SIZE (NVME_NAME_MAX + 1)

struct nvme_attach_args nvme_discovery_attach_args(const struct nvme_discovery *discovery)
{
	return (struct nvme_attach_args){
		.multipath = NVME_MODE_MULTIPATH,
		.num_io_queues = NVME_DEFAULT_IO_QUEUES,
		.reconnect = discovery->args->reconnect,
		.keys = discovery->args->keys,
		.write_back = discovery->args->write_back,
		.multipath_opts = nvme_settings.multipath_opts,
	};
}

static struct nvme_group *group_at(const struct nvme_discovery *discovery, size_t number,
				   char name[NAME_SIZE])
{
	snprintf(name, NAME_SIZE, "%s%zu", discovery->args->name, number);
	return nvme_group_find(name, NULL);
}

static int add_subnqn(struct nvme_discovery *discovery, const char *subnqn, struct gyre_error *err)
{
	size_t count = discovery->subnqn_count;
	char **grown;

	if (count >= NVME_DISCOVERY_MAX_SUBSYSTEMS)
		return gyre_fail(err, -ENOSPC, "it has numbered %zu subsystems, which is the limit",
				 count);
	grown = realloc(discovery->subnqns, (count + 1) * sizeof(*grown));
	if (!grown)
		return gyre_fail_nomem(err);
	discovery->subnqns = grown;
	grown[count] = strdup(subnqn);
	if (!grown[count])
		return gyre_fail_nomem(err);
	discovery->subnqn_count++;
	return 0;
}

/* Returns the subsystem's number. */
static int number_of(struct nvme_discovery *discovery, const char *subnqn, struct gyre_error *err)
{
	char name[NAME_SIZE];
	int rc = 0;

	for (size_t i = 0; i < discovery->subnqn_count; i++)
		if (strcmp(discovery->subnqns[i], subnqn) == 0)
			return (int)i;
	while (!rc && group_at(discovery, discovery->subnqn_count, name))
		rc = add_subnqn(discovery, SKIPPED, err);
	if (!rc)
		rc = add_subnqn(discovery, subnqn, err);
	return rc ? rc : (int)discovery->subnqn_count - 1;
}

static int attach(struct nvme_discovery *discovery, const struct gyre_nvme_trid *trid,
		  struct gyre_error *err)
{
	struct nvme_attach_args args = nvme_discovery_attach_args(discovery);
	int number = number_of(discovery, trid->subnqn, err);
	struct nvme_controller *controller;
	struct nvme_address *address;
	struct nvme_group *group;
	char name[NAME_SIZE];

	if (number < 0)
		return number;
	group = group_at(discovery, number, name);
	address = group ? nvme_group_find_address(group, trid) : NULL;
	if (!address) {
		args.name = name;
		if (group)
			args.multipath_opts = group->policy;
		return nvme_attach(&args, trid, discovery, &controller, err);
	}
	controller = address->controller;
	if (controller->closing)
		return gyre_fail(err, -EAGAIN, "its last controller is still being detached");
	if (controller->state == NVME_CONTROLLER_FAILED) {
		controller->reset_wanted = true;
		nvme_controller_wake(controller);
	}
	return 0;
}

static bool is_stale(const struct nvme_address *address, const void *arg)
{
	const struct nvme_discovery *discovery = arg;

	if (address->discovery != discovery)
		return false;
	gyre_list_for_each(struct nvme_service, service, &discovery->services, link) {
		for (size_t i = 0; i < service->count; i++)
			if (nvme_trid_equal(&service->entries[i], &address->trid))
				return false;
	}
	return true;
}

static int detach_stale(struct nvme_discovery *discovery, struct gyre_error *err)
{
	int result = 0;

	for (size_t i = 0; i < discovery->subnqn_count; i++) {
		char name[NAME_SIZE];
		struct nvme_group *group = group_at(discovery, i, name);
		struct gyre_error why;
		int rc = group ? nvme_detach(group, is_stale, discovery, &why) : 0;

		if (rc && rc != -ENXIO && rc != -ENODEV)
			result = gyre_fail(err, rc, "%s", why.message);
	}
	return result;
}

/* New paths come first, so that a subsystem that moves keeps its bdevs. */
static bool reconcile(struct nvme_discovery *discovery)
{
	const char *name = discovery->args->name;
	struct gyre_error err;
	bool complete = true;

	gyre_list_for_each(struct nvme_service, service, &discovery->services, link) {
		for (size_t i = 0; i < service->count && !discovery->stopping; i++) {
			const struct gyre_nvme_trid *entry = &service->entries[i];

			if (entry->referral || !attach(discovery, entry, &err))
				continue;
			gyre_log_limited(GYRE_LOG_WARNING,
					 "discovery \"%s\" cannot attach %s yet: %s", name,
					 entry->subnqn, err.message);
			complete = false;
		}
	}
	if (!detach_stale(discovery, &err))
		return complete;
	gyre_log_limited(GYRE_LOG_ERROR, "discovery \"%s\": %s", name, err.message);
	return false;
}

static void make_round(struct nvme_discovery *discovery)
{
	if (nvme_services_attend(discovery)) {
		discovery->next_retry = 0;
		discovery->retry_pause = FIRST_PAUSE;
	}
	if (gyre_clock() >= discovery->next_retry) {
		discovery->next_retry = GYRE_NEVER;
		discovery->settled = reconcile(discovery);
		if (!discovery->settled) {
			discovery->next_retry = gyre_clock() + discovery->retry_pause;
			discovery->retry_pause =
				GYRE_MIN(2 * discovery->retry_pause, LONGEST_PAUSE);
		}
	}
	nvme_watch_until(&discovery->retry, discovery->next_retry);
	discovery->tried = true;
	gyre_control_notify();
}

static void run_task(struct gyre_work *work)
{
	struct nvme_discovery *discovery = gyre_container_of(work, struct nvme_discovery, task);

	discovery->task_started = false;
	discovery->again = true;
	if (!discovery->running) {
		discovery->running = true;
		while (discovery->again && !discovery->stopping) {
			discovery->again = false;
			make_round(discovery);
		}
		discovery->running = false;
	}
	gyre_control_notify();
}

void nvme_discovery_wake(void *arg)
{
	struct nvme_discovery *discovery = arg;

	if (!atomic_exchange(&discovery->task_started, true))
		gyre_task_start(&discovery->task);
}

void nvme_discovery_retry(struct nvme_discovery *discovery)
{
	if (!discovery || discovery->stopping)
		return;
	discovery->next_retry = GYRE_MIN(discovery->next_retry, gyre_clock() + FIRST_PAUSE);
	nvme_discovery_wake(discovery);
}

static void discovery_quiesce(void *owner)
{
	struct nvme_discovery *discovery = owner;

	discovery->stopping = true;
	gyre_control_notify();
	gyre_list_for_each(struct nvme_controller, controller, &nvme_controllers, link)
		if (!controller->attached && controller->address->discovery == discovery)
			controller->closing = true;
}

static void await_task(const struct nvme_discovery *discovery)
{
	while (discovery->running || discovery->task_started)
		gyre_control_wait(GYRE_NEVER);
}

static int discovery_destroy(void *owner, struct gyre_error *err)
{
	struct nvme_discovery *discovery = owner;

	discovery_quiesce(discovery);
	await_task(discovery);
	nvme_watch_stop(&discovery->retry);
	gyre_list_for_each_safe(struct nvme_service, service, &discovery->services, link)
		nvme_service_remove(service);
	await_task(discovery); /* a watch may have fired as it was stopped */
	return detach_stale(discovery, err);
}

static void discovery_release(void *owner)
{
	struct nvme_discovery *discovery = owner;

	for (size_t i = 0; i < discovery->subnqn_count; i++)
		free(discovery->subnqns[i]);
	free(discovery->subnqns);
	gyre_args_free(discovery->args);
	free(discovery);
}

const struct gyre_object_class nvme_discovery_class = {
	.size = sizeof(nvme_discovery_class),
	.noun = "discovery",
	.destroy = discovery_destroy,
	.quiesce = discovery_quiesce,
	.release = discovery_release,
	.section = "bdev",
	.save = nvme_discovery_save,
};

int nvme_discovery_start(struct nvme_discovery_args *args, const struct gyre_nvme_trid *trid,
			 struct nvme_discovery **result, struct gyre_error *err)
{
	struct nvme_discovery *discovery = calloc(1, sizeof(*discovery));
	int rc = 0;

	if (!discovery) {
		gyre_args_free(args);
		return gyre_fail_nomem(err);
	}
	discovery->args = args;
	discovery->trid = *trid;
	discovery->task.fn = run_task;
	discovery->retry = (struct nvme_watch){ .wake = nvme_discovery_wake, .arg = discovery };
	discovery->next_retry = GYRE_NEVER;
	gyre_list_init(&discovery->services);
	for (size_t i = 0; !rc && i < args->subnqns.count; i++)
		rc = add_subnqn(discovery, args->subnqns.items[i], err);
	if (!rc)
		rc = gyre_object_create(&nvme_discovery_class, args->name, discovery,
					&discovery->object, err);
	if (rc) {
		discovery_release(discovery);
		return rc;
	}
	rc = nvme_service_add(discovery, trid, err);
	if (rc) {
		gyre_object_discard(discovery->object);
		return rc;
	}
	nvme_discovery_wake(discovery);
	gyre_object_get(discovery->object);
	gyre_object_unlock(discovery->object);
	*result = discovery;
	return 0;
}
