/* vhost-user-scsi's controller: eight targets, each with a bdev as LUN 0 or with nothing. */
#include "vhost/scsi_io.h"

#include <linux/virtio_scsi.h>
#include <stdio.h>

static void announce(const struct vhost_target *target, enum vhost_target_event event)
{
	const struct vhost_controller *controller = target->controller;

	for (unsigned int slot = 0; slot < VHOST_MAX_SESSIONS; slot++)
		if (controller->sessions[slot])
			vhost_scsi_post(controller->sessions[slot], target - controller->targets,
					event);
}

static void lun_changed(void *arg, unsigned int lun, enum scsi_lun_event event)
{
	announce(arg, event == SCSI_LUN_RESIZED ? VHOST_TARGET_RESIZED : VHOST_TARGET_REMOVED);
}

/* NULL for a target that is empty. */
static const char *bdev_name(const struct vhost_controller *controller, unsigned int target)
{
	const struct scsi_device *device = controller->targets[target].device;
	const struct gyre_bdev *bdev = device ? scsi_lun_bdev(device, 0) : NULL;

	return bdev ? gyre_bdev_get_info(bdev)->name : NULL;
}

static int session_open(struct vhost_session *session, struct gyre_error *err)
{
	const struct vhost_controller *controller = session->controller;
	char initiator[SCSI_NAME_SIZE];
	struct scsi_nexus_options options = { initiator, controller->name, 1 };
	int rc = 0;

	snprintf(initiator, sizeof(initiator), "%s,%u", controller->name, session->slot);
	gyre_list_init(&session->scsi.commands);
	for (unsigned int i = 0; i < VHOST_SCSI_TARGETS && !rc; i++)
		rc = scsi_nexus_create(controller->targets[i].device, &options,
				       &session->scsi.nexuses[i], err);
	return rc;
}

static void session_close(struct vhost_session *session)
{
	for (unsigned int i = 0; i < VHOST_SCSI_TARGETS; i++)
		scsi_nexus_destroy(session->scsi.nexuses[i]);
}

static void describe(const struct vhost_controller *controller, struct gyre_json_writer *writer)
{
	gyre_json_begin_array(writer, "scsi");
	for (unsigned int i = 0; i < VHOST_SCSI_TARGETS; i++) {
		if (!bdev_name(controller, i))
			continue;
		gyre_json_begin_object(writer, NULL);
		gyre_json_uint(writer, "scsi_dev_num", i);
		gyre_json_uint(writer, "id", scsi_device_id(controller->targets[i].device));
		gyre_json_printf(writer, "target_name", "Target %u", i);
		gyre_json_begin_array(writer, "luns");
		gyre_json_begin_object(writer, NULL);
		gyre_json_uint(writer, "id", 0);
		gyre_json_string(writer, "bdev_name", bdev_name(controller, i));
		gyre_json_end(writer);
		gyre_json_end(writer);
		gyre_json_end(writer);
	}
	gyre_json_end(writer);
}

/* The socket comes last, so that a guest that is waiting for it finds all of its disks. */
static void save(void *owner, struct gyre_json_writer *writer)
{
	const struct vhost_controller *controller = owner;
	const char *name = controller->name;

	gyre_rpc_save_call(writer, "vhost_create_scsi_controller",
			   &(struct vhost_scsi_args){ { name, controller->cpumask }, true });
	for (unsigned int i = 0; i < VHOST_SCSI_TARGETS; i++)
		if (bdev_name(controller, i))
			gyre_rpc_save_call(
				writer, "vhost_scsi_controller_add_target",
				&(struct vhost_target_args){ name, i, bdev_name(controller, i) });
	vhost_coalescing_save(controller, writer);
	if (controller->started)
		gyre_rpc_save_call(writer, "vhost_start_scsi_controller",
				   &(struct vhost_controller_args){ .ctrlr = name });
}

static int create_targets(struct vhost_controller *controller, struct gyre_error *err)
{
	int rc = 0;

	for (unsigned int i = 0; i < VHOST_SCSI_TARGETS && !rc; i++) {
		struct vhost_target *target = &controller->targets[i];
		char name[SCSI_NAME_SIZE];

		snprintf(name, sizeof(name), "%s target %u", controller->name, i);
		target->controller = controller;
		rc = scsi_device_create(&(struct scsi_device_options){ name, SCSI_PROTOCOL_SAS,
								       controller->object,
								       lun_changed, target },
					&target->device, err);
	}
	return rc;
}

static int destroy_targets(struct vhost_controller *controller, struct gyre_error *err)
{
	for (unsigned int i = 0; i < VHOST_SCSI_TARGETS; i++) {
		int rc = scsi_device_destroy(controller->targets[i].device, err);

		if (rc)
			return rc;
		controller->targets[i].device = NULL;
	}
	return 0;
}

static const struct vhost_kind scsi_kind = {
	.cls = VHOST_CLASS("vhost_scsi", save),
	.request_size = sizeof(struct scsi_request),
	.one_core = true,
	.serve = vhost_scsi_serve,
	.session_open = session_open,
	.session_close = session_close,
	.describe = describe,
	.close = destroy_targets,
};

int vhost_scsi_create(const struct vhost_scsi_args *args, struct gyre_error *err)
{
	struct vhost_controller *controller;
	int rc = vhost_controller_create(&scsi_kind, &args->common, &controller, err);

	if (rc)
		return rc;
	controller->features =
		VHOST_FEATURE(VIRTIO_SCSI_F_HOTPLUG) | VHOST_FEATURE(VIRTIO_SCSI_F_CHANGE);
	rc = create_targets(controller, err);
	if (!rc && !args->delay)
		rc = vhost_controller_start(controller, err);
	return vhost_controller_commit(controller, rc);
}

/* One that is dying may have lost some of its targets. */
static int lock(const char *name, struct vhost_controller **result, struct gyre_error *err)
{
	int rc = vhost_controller_lock(&scsi_kind, name, result, err);

	if (rc || !gyre_object_is_dying((*result)->object))
		return rc;
	gyre_object_unlock((*result)->object);
	return gyre_fail(err, -ENODEV, "vhost controller \"%s\" is being deleted", name);
}

int vhost_scsi_start(const char *name, struct gyre_error *err)
{
	struct vhost_controller *controller;
	int rc = lock(name, &controller, err);

	if (rc)
		return rc;
	rc = vhost_controller_start(controller, err);
	gyre_object_unlock(controller->object);
	return rc;
}

static int add_target(struct vhost_controller *controller, int wanted, const char *bdev,
		      struct gyre_error *err)
{
	int rc, number = GYRE_MAX(wanted, 0);

	while (wanted < 0 && number < VHOST_SCSI_TARGETS && bdev_name(controller, number))
		number++;
	if (number == VHOST_SCSI_TARGETS)
		return gyre_fail(err, -ENOSPC, "%s has all of its %d targets", controller->name,
				 VHOST_SCSI_TARGETS);
	if (bdev_name(controller, number))
		return gyre_fail(err, -EEXIST, "target %d of %s already exists, with %s", number,
				 controller->name, bdev_name(controller, number));
	rc = scsi_lun_add(controller->targets[number].device, 0, bdev, err);
	if (rc)
		return rc;
	announce(&controller->targets[number], VHOST_TARGET_ADDED);
	return number;
}

int vhost_scsi_add_target(const struct vhost_target_args *args, struct gyre_error *err)
{
	struct vhost_controller *controller;
	int rc = lock(args->ctrlr, &controller, err);

	if (rc)
		return rc;
	rc = add_target(controller, args->scsi_target_num, args->bdev_name, err);
	gyre_object_unlock(controller->object);
	return rc;
}

int vhost_scsi_remove_target(const struct vhost_target_args *args, struct gyre_error *err)
{
	struct vhost_controller *controller;
	struct vhost_target *target;
	int rc = lock(args->ctrlr, &controller, err);

	if (rc)
		return rc;
	target = &controller->targets[args->scsi_target_num];
	rc = scsi_lun_remove(target->device, 0, err);
	if (rc == -ENOENT)
		rc = gyre_fail(err, -ENODEV, "%s has no target %d", controller->name,
			       args->scsi_target_num);
	else
		announce(target, VHOST_TARGET_REMOVED);
	gyre_object_unlock(controller->object);
	return rc;
}
