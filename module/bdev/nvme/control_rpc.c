/* The methods that act on attached controllers: reset, disable, enable, and new keys. */
#include "bdev_nvme.h"

#include <string.h>

struct select_args {
	const char *name;
	uint16_t cntlid;
};

typedef int action_fn(struct nvme_controller *controller, void *arg, struct gyre_error *err);

/* One after another, so that the others serve meanwhile. It reports the last failure. */
static int for_each_selected(const char *name, uint16_t cntlid, action_fn *action, void *arg,
			     struct gyre_error *err)
{
	struct nvme_group *group = nvme_group_find(name, err);
	bool found = false;
	int result = 0;

	if (!group)
		return -ENODEV;
	gyre_object_get(group->object);
	nvme_for_each_controller(controller, group) {
		struct gyre_error why;

		if (!controller->attached || (cntlid && cntlid != controller->info.cntlid) ||
		    nvme_controller_take(controller, NULL))
			continue;
		found |= !controller->closing;
		if (!controller->closing && action(controller, arg, &why))
			result = gyre_fail(err, why.code, "%s", why.message);
		nvme_controller_give(controller);
	}
	gyre_object_put(group->object);
	if (!found && cntlid)
		return gyre_fail(err, -ENODEV, "controller \"%s\" has no path with cntlid %u", name,
				 cntlid);
	return found ? result : gyre_fail(err, -ENXIO, "controller \"%s\" is being detached", name);
}

int nvme_controller_take_enabled(const char *name, struct nvme_controller **result,
				 struct gyre_error *err)
{
	struct nvme_group *group = nvme_group_find(name, err);
	struct nvme_controller *best = NULL;

	if (!group)
		return -ENODEV;
	nvme_for_each_controller(controller, group) {
		if (!best || (best->state != NVME_CONTROLLER_ENABLED &&
			      controller->state <= NVME_CONTROLLER_ENABLED))
			best = controller;
	}
	if (best && !nvme_controller_take(best, NULL)) {
		*result = best;
		if (best->state == NVME_CONTROLLER_ENABLED && !best->closing)
			return 0;
		nvme_controller_give(best);
	}
	return gyre_fail(err, -ENXIO, "controller \"%s\" is not connected, or is being detached",
			 name);
}

static int reconnect(struct nvme_controller *controller, struct gyre_error *err)
{
	return nvme_controller_reset(controller, err) ? (err->code = -EIO) : 0;
}

static int reset(struct nvme_controller *controller, void *arg, struct gyre_error *err)
{
	const struct select_args *args = arg;

	if (controller->state != NVME_CONTROLLER_DISABLED)
		return reconnect(controller, err);
	return gyre_fail(
		err, -EALREADY,
		"controller \"%s\" with cntlid %u is disabled; use bdev_nvme_enable_controller",
		args->name, controller->info.cntlid);
}

static int enable(struct nvme_controller *controller, void *arg, struct gyre_error *err)
{
	return controller->state == NVME_CONTROLLER_DISABLED ? reconnect(controller, err) : 0;
}

static int disable(struct nvme_controller *controller, void *arg, struct gyre_error *err)
{
	nvme_controller_disable(controller);
	nvme_controller_wake(controller); /* a drive is still watched */
	return 0;
}

static const struct gyre_param select_params[] = {
	GYRE_PARAM(struct select_args, name, "name", "The controller's name", .required = true),
	GYRE_PARAM(struct select_args, cntlid, "-c", "Only the path with this id; 0 is all"),
	{ 0 },
};

#define SELECT_METHOD(method, action, help)                                                  \
	static int rpc_##action(struct gyre_call *call, void *given, struct gyre_error *err) \
	{                                                                                    \
		struct select_args *args = given;                                            \
                                                                                             \
		return for_each_selected(args->name, args->cntlid, action, args, err);       \
	}                                                                                    \
	GYRE_METHOD(method, rpc_##action, select_params, help)

SELECT_METHOD(bdev_nvme_reset_controller, reset,
	      "Resets a controller, or connects to it again; its requests wait or go another way");
SELECT_METHOD(bdev_nvme_enable_controller, enable, "Connects a disabled controller again");
SELECT_METHOD(bdev_nvme_disable_controller, disable,
	      "Disconnects a controller, and keeps it; its requests go another way, or fail");

struct keys_args {
	const char *name;
	struct nvme_key_args keys;
};

static int authenticate(struct nvme_controller *controller, const struct nvme_keys *keys,
			struct gyre_error *err)
{
	char text[2][GYRE_KEY_SIZE];
	int rc = gyre_key_read(keys->dhchap_key, text[0], err);

	if (!rc)
		rc = gyre_key_read(keys->dhchap_ctrlr_key, text[1], err);
	if (!rc && controller->handle) {
		rc = UNLOCKED(gyre_nvme_ctrlr_set_keys(controller->handle, text[0], text[1], err));
		nvme_controller_wake(controller); /* that may have reaped an event */
	}
	explicit_bzero(text, sizeof(text));
	return rc;
}

static int set_keys(struct nvme_controller *controller, void *arg, struct gyre_error *err)
{
	struct nvme_keys keys;
	int rc;

	if (nvme_is_pcie(controller))
		return gyre_fail(err, -ENOTSUP, "controller \"%s\" is on PCIe, which has no keys",
				 controller->name);
	rc = nvme_keys_get(arg, &keys, err);
	if (!rc)
		rc = authenticate(controller, &keys, err);
	nvme_keys_put(&keys);
	gyre_list_for_each(struct nvme_address, address, &controller->addresses, link) {
		if (rc || (rc = nvme_keys_get(arg, &keys, err)))
			break;
		keys.psk = address->keys.psk;
		address->keys.psk = NULL;
		nvme_keys_put(&address->keys);
		address->keys = keys;
	}
	return rc;
}

static int rpc_set_keys(struct gyre_call *call, void *given, struct gyre_error *err)
{
	struct keys_args *args = given;

	return nvme_keep_errno(call, for_each_selected(args->name, 0, set_keys, &args->keys, err));
}

static const struct gyre_param keys_params[] = {
	GYRE_PARAM(struct keys_args, name, "name", "The controller's name", .required = true),
	GYRE_INCLUDE(struct keys_args, keys, nvme_dhchap_params),
	{ 0 },
};

GYRE_METHOD(bdev_nvme_set_keys, rpc_set_keys, keys_params,
	    "Replaces a controller's DH-HMAC-CHAP keys, and authenticates again with them");
