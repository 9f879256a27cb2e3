/* A controller's life: it joins a group, is owned by one control task at a time, and leaves. */
#include "bdev_nvme.h"

#include <gyre/log.h>
#include <stdlib.h>
#include <string.h>

struct gyre_list nvme_controllers = GYRE_LIST_INIT(nvme_controllers);

struct nvme_controller *nvme_controller_at(const char *address)
{
	gyre_list_for_each(struct nvme_controller, controller, &nvme_controllers, link)
		if (nvme_is_pcie(controller) && strcmp(controller->info.trid.traddr, address) == 0)
			return controller;
	return NULL;
}

static void put(struct nvme_controller *controller)
{
	if (--controller->references)
		return;
	gyre_object_put(controller->group->object);
	free(controller->nsids);
	free(controller->ana_states);
	free(controller);
}

static void claim(struct nvme_controller *controller)
{
	while (controller->taken)
		gyre_control_wait(GYRE_NEVER);
	controller->taken = true;
}

static void unclaim(struct nvme_controller *controller)
{
	controller->taken = false;
	gyre_control_notify();
}

void nvme_controller_give(struct nvme_controller *controller)
{
	unclaim(controller);
	put(controller);
}

int nvme_controller_take(struct nvme_controller *controller, struct gyre_error *err)
{
	controller->references++;
	claim(controller);
	if (!controller->removed)
		return 0;
	gyre_error_set(err, -ENODEV, "controller \"%s\" has been detached", controller->name);
	nvme_controller_give(controller);
	return -ENODEV;
}

static bool belongs_to(const struct nvme_address *address, const void *controller)
{
	return address->controller == controller;
}

static void run_task(struct gyre_work *work)
{
	struct nvme_controller *controller = gyre_container_of(work, struct nvme_controller, task);
	struct gyre_error err;
	bool stays;

	claim(controller);
	if (controller->removed) {
		nvme_controller_give(controller); /* with the reference that its removal left */
		return;
	}
	controller->references++;
	controller->task_started = false;
	stays = nvme_controller_attend(controller);
	unclaim(controller);
	if (!stays && nvme_detach(controller->group, belongs_to, controller, &err) &&
	    err.code != -ENODEV && err.code != -ENXIO)
		gyre_log(GYRE_LOG_ERROR, "%s", err.message);
	put(controller);
}

void nvme_controller_wake(void *arg)
{
	struct nvme_controller *controller = arg;

	if (!atomic_exchange(&controller->task_started, true))
		gyre_task_start(&controller->task);
}

/* The caller has claimed it. */
static void tear_down(struct nvme_controller *controller)
{
	controller->closing = true;
	if (controller->queues)
		nvme_controller_disable(controller);
	nvme_disconnect(&controller->handle);
	nvme_paths_drop(controller);
	nvme_queues_destroy(controller);

	gyre_list_remove(&controller->link);
	controller->group->controllers[controller->slot] = NULL;
	gyre_list_for_each_safe(struct nvme_address, address, &controller->addresses, link)
		nvme_address_free(address);
	controller->removed = true;
	unclaim(controller);
	/* The group's reference goes to a task that is pending, since a reactor can take none. */
	if (!controller->task_started)
		put(controller);
}

void nvme_controller_remove(struct nvme_controller *controller)
{
	claim(controller);
	tear_down(controller);
}

/* A mistyped address can lead to another target that merely has the same NQN. */
int nvme_controller_meet(struct nvme_controller *controller, struct gyre_error *err)
{
	struct gyre_nvme_ctrlr_info *info = &controller->info;

	gyre_nvme_ctrlr_get_info(controller->handle, info);
	nvme_for_each_controller(other, controller->group) {
		if (!other->met)
			continue;
		if (!(info->data.cmic & other->info.data.cmic & GYRE_NVME_CMIC_MULTI_CTRLR) ||
		    strcmp(info->data.subnqn, other->info.data.subnqn) != 0)
			return gyre_fail(
				err, -EINVAL,
				"that is not a further controller of the subsystem behind \"%s\"; give it another name",
				controller->name);
		if (other->state == NVME_CONTROLLER_ENABLED && info->cntlid == other->info.cntlid)
			return gyre_fail(
				err, -EINVAL,
				"\"%s\" has a path with cntlid %u already; give each target its own min_cntlid and max_cntlid",
				controller->name, info->cntlid);
	}
	controller->met = true;
	return 0;
}

static int connect_first(struct nvme_controller *controller, struct gyre_error *err)
{
	struct gyre_error why;
	int rc = nvme_queues_create(controller, err);

	if (rc)
		return rc;
	rc = nvme_address_connect(controller->address, &controller->closing, &controller->handle,
				  &why);
	if (!rc)
		return nvme_controller_bring_up(controller, err);
	if (!controller->address->args->keep_trying || controller->closing)
		return gyre_fail(err, rc, "%s", why.message);
	nvme_controller_try_later(controller, &why);
	return 0;
}

/* A slot's fence outlives its controller. */
static unsigned int free_slot(const struct nvme_group *group)
{
	unsigned int slot = 0;

	while (slot < NVME_SLOTS &&
	       (group->controllers[slot] || group->fences[slot] > gyre_clock()))
		slot++;
	return slot;
}

int nvme_controller_create(struct nvme_group *group, struct nvme_address *address,
			   struct nvme_controller **result, struct gyre_error *err)
{
	unsigned int slot = free_slot(group);
	struct nvme_controller *controller =
		slot < NVME_SLOTS ? calloc(1, sizeof(*controller)) : NULL;
	int rc;

	if (!controller) {
		nvme_address_free(address);
		if (slot < NVME_SLOTS)
			return gyre_fail_nomem(err);
		return gyre_fail(err, -ENOSPC, "controller \"%s\" has %u paths, which is the limit",
				 group->name, NVME_SLOTS);
	}
	gyre_object_get(group->object);
	controller->group = group;
	controller->name = group->name;
	controller->slot = slot;
	controller->rank = ++group->highest_rank;
	controller->references = 1;
	controller->task.fn = run_task;
	controller->watch = (struct nvme_watch){ .wake = nvme_controller_wake, .arg = controller };
	controller->info.size = sizeof(controller->info);
	controller->info.trid = address->trid;
	controller->address = address;
	address->controller = controller;
	gyre_list_init(&controller->addresses);
	gyre_list_append(&controller->addresses, &address->link);
	gyre_list_append(&nvme_controllers, &controller->link);
	group->controllers[slot] = controller;

	claim(controller);
	rc = connect_first(controller, err);
	if (rc) {
		tear_down(controller);
		return rc;
	}
	controller->attached = true;
	*result = controller;
	unclaim(controller);
	return 0;
}
