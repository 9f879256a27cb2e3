/* A group's life, and the addresses and controllers that join and leave it. */
#include "bdev_nvme.h"

#include <stdlib.h>
#include <string.h>

struct nvme_group *nvme_group_find(const char *name, struct gyre_error *err)
{
	struct gyre_object *object = gyre_object_find(&nvme_group_class, name, err);

	return object ? gyre_object_owner(object) : NULL;
}

struct nvme_address *nvme_group_find_address(struct nvme_group *group,
					     const struct gyre_nvme_trid *trid)
{
	nvme_for_each_controller(controller, group) {
		gyre_list_for_each(struct nvme_address, address, &controller->addresses, link)
			if (nvme_trid_equal(&address->trid, trid))
				return address;
	}
	return NULL;
}

static void group_hurry(void *owner)
{
	struct nvme_group *group = owner;

	group->closing = true;
	nvme_for_each_controller(controller, group)
		controller->closing = true;
	/* With no disk it has no request, and may have no lanes yet. */
	if (!gyre_list_empty(&group->disks))
		nvme_queues_hurry(group);
}

static int group_destroy(void *owner, struct gyre_error *err)
{
	struct nvme_group *group = owner;
	int rc;

	group_hurry(group);
	rc = nvme_disks_delete(group, NULL, err);
	if (rc)
		return rc;
	nvme_for_each_controller(controller, group)
		nvme_controller_remove(controller);
	nvme_lanes_destroy(group);
	return 0;
}

const struct gyre_object_class nvme_group_class = {
	.size = sizeof(nvme_group_class),
	.noun = "controller",
	.destroy = group_destroy,
	.hurry = group_hurry,
	.release = free,
	.section = "bdev",
	.save = nvme_group_save,
};

/* Takes the address. */
static int group_create(struct nvme_address *address, struct nvme_controller **result,
			struct gyre_error *err)
{
	struct nvme_group *group = calloc(1, sizeof(*group));
	int rc = group ? gyre_object_create(&nvme_group_class, address->args->name, group,
					    &group->object, err)
		       : gyre_fail_nomem(err);

	if (rc) {
		free(group);
		nvme_address_free(address);
		return rc;
	}
	group->name = gyre_object_name(group->object);
	group->policy = address->args->multipath_opts;
	group->counts = nvme_settings.io_path_stat;
	/* A target that has lost its cache looks like a lost connection; a local drive tells. */
	group->write_through =
		!address->args->write_back && address->trid.trtype != GYRE_NVME_TRTYPE_PCIE;
	gyre_list_init(&group->disks);
	rc = nvme_lanes_create(group, err);
	if (rc)
		nvme_address_free(address);
	else
		rc = nvme_controller_create(group, address, result, err);
	if (rc)
		gyre_object_destroy(group->object, NULL);
	else
		gyre_object_unlock(group->object);
	return rc;
}

/* Also gives the address what all of a group's have alike. */
static int check_newcomer(struct nvme_group *group, struct nvme_address *address,
			  struct gyre_error *err)
{
	struct nvme_attach_args *args = address->args;
	struct gyre_nvme_trid *trid = &address->trid;
	const struct nvme_controller *first = NULL;
	const struct gyre_nvme_trid *known;
	unsigned int count = 0;

	nvme_for_each_controller(controller, group)
		first = count++ ? first : controller;
	if (group->closing || !first)
		return gyre_fail(err, -EEXIST, "controller \"%s\" is still being detached",
				 group->name);
	known = &first->info.trid;
	if (args->multipath == NVME_MODE_DISABLE)
		return gyre_fail(
			err, -EALREADY,
			"a controller named \"%s\" already exists, and multipath is disable",
			group->name);
	if (strcmp(known->subnqn, trid->subnqn) != 0)
		return gyre_fail(err, -EINVAL, "a controller named \"%s\" already exists, for %s",
				 group->name, known->subnqn[0] ? known->subnqn : "a PCIe drive");
	if (nvme_group_find_address(group, trid))
		return gyre_fail(err, -EALREADY,
				 "a controller named \"%s\" already exists with that path",
				 group->name);
	if (trid->hostnqn[0] && strcmp(known->hostnqn, trid->hostnqn) != 0)
		return gyre_fail(err, -EINVAL,
				 "a controller named \"%s\" already exists, with hostnqn %s",
				 group->name, known->hostnqn);
	if (memcmp(&args->multipath_opts, &group->policy, sizeof(group->policy)) != 0)
		return gyre_fail(
			err, -EINVAL,
			"controller \"%s\" has other multipath_opts; leave them out, or see bdev_nvme_set_multipath_policy",
			group->name);
	if (args->write_back && group->write_through)
		return gyre_fail(
			err, -EINVAL,
			"controller \"%s\" was attached without write_back; give it for the first path",
			group->name);
	if (args->multipath == NVME_MODE_FAILOVER ? count > 1 : nvme_has_spare_addresses(first))
		return gyre_fail(
			err, -EINVAL,
			"the paths of controller \"%s\" are for %s; give that as multipath",
			group->name, count > 1 ? "multipath" : "failover");
	if (args->multipath == NVME_MODE_FAILOVER && nvme_is_pcie(first))
		return gyre_fail(err, -ENOTSUP,
				 "failover needs a fabric; over PCIe, use multipath");
	memcpy(trid->hostnqn, known->hostnqn, sizeof(trid->hostnqn));
	args->write_back = first->address->args->write_back;
	args->prchk_guard = first->address->args->prchk_guard;
	args->prchk_reftag = first->address->args->prchk_reftag;
	return 0;
}

/* It is tried now, so that a mistake does not stay hidden until the day it is needed. */
static int add_spare_address(struct nvme_group *group, struct nvme_address *address,
			     struct gyre_error *err)
{
	struct gyre_nvme_ctrlr *handle;
	int rc = nvme_address_connect(address, &group->closing, &handle, err);

	if (rc)
		return rc;
	nvme_disconnect(&handle);
	nvme_for_each_controller(controller, group) {
		address->controller = controller;
		gyre_list_append(&controller->addresses, &address->link);
	}
	return 0;
}

int nvme_attach(const struct nvme_attach_args *args, const struct gyre_nvme_trid *trid,
		struct nvme_discovery *discovery, struct nvme_controller **result,
		struct gyre_error *err)
{
	struct nvme_address *address;
	struct nvme_group *group;
	int rc = nvme_address_create(args, trid, &address, err);

	if (rc)
		return rc;
	address->discovery = discovery;
	group = nvme_group_find(args->name, NULL);
	if (!group || gyre_object_lock(group->object, NULL))
		return group_create(address, result, err);

	*result = NULL;
	rc = check_newcomer(group, address, err);
	if (!rc && args->multipath == NVME_MODE_FAILOVER)
		rc = add_spare_address(group, address, err);
	if (rc)
		nvme_address_free(address);
	else if (args->multipath == NVME_MODE_MULTIPATH)
		rc = nvme_controller_create(group, address, result, err);
	gyre_object_unlock(group->object);
	return rc;
}

static struct nvme_address *first_to_stay(struct nvme_controller *controller,
					  nvme_match_fn *matches, const void *arg)
{
	gyre_list_for_each(struct nvme_address, address, &controller->addresses, link)
		if (!matches(address, arg))
			return address;
	return NULL;
}

/* Marks the controllers that will go, which ends their attempts to connect. */
static void survey(struct nvme_group *group, nvme_match_fn *matches, const void *arg, bool *any,
		   bool *all)
{
	*any = false;
	*all = true;
	nvme_for_each_controller(controller, group) {
		gyre_list_for_each(struct nvme_address, address, &controller->addresses, link)
			*any |= matches(address, arg);
		if (first_to_stay(controller, matches, arg))
			*all = false;
		else
			controller->closing = true;
	}
}

/* A later address may get the same memory, and must not be asked about this one's fence. */
static void forget_address(struct nvme_controller *controller, struct nvme_address *address)
{
	if (controller->connected == address)
		controller->connected = NULL;
	if (controller->fence.address == address)
		controller->fence.address = NULL;
	nvme_address_free(address);
}

static void remove_addresses(struct nvme_controller *controller, nvme_match_fn *matches,
			     const void *arg)
{
	bool moves;

	nvme_controller_take(controller, NULL);
	moves = matches(controller->address, arg);
	if (moves)
		controller->address = first_to_stay(controller, matches, arg);
	gyre_list_for_each_safe(struct nvme_address, address, &controller->addresses, link)
		if (matches(address, arg))
			forget_address(controller, address);
	if (moves && controller->state != NVME_CONTROLLER_DISABLED)
		nvme_controller_reset(controller, NULL);
	nvme_controller_give(controller);
}

int nvme_detach(struct nvme_group *group, nvme_match_fn *matches, const void *arg,
		struct gyre_error *err)
{
	bool any, all;
	int rc;

	survey(group, matches, arg, &any, &all);
	rc = any || all ? gyre_object_lock(group->object, err) : 0;
	if (rc)
		return rc;
	if (!any && !all)
		return gyre_fail(
			err, -ENXIO,
			"controller \"%s\" has no such path; bdev_nvme_get_controllers lists them",
			group->name);
	survey(group, matches, arg, &any, &all);
	if (all)
		return gyre_object_destroy(group->object, err);

	nvme_for_each_controller(controller, group) {
		if (first_to_stay(controller, matches, arg)) {
			if (nvme_has_spare_addresses(controller))
				remove_addresses(controller, matches, arg);
			continue;
		}
		rc = nvme_disks_delete(group, controller, err);
		if (rc)
			break;
		nvme_controller_remove(controller);
	}
	gyre_object_unlock(group->object);
	return rc;
}
