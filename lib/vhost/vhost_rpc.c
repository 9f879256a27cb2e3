/* The vhost methods. In a build without DPDK's vhost library, they only say what is missing. */
#include "vhost/socket_dir.h"
#include "vhost/vhost.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

char vhost_socket_dir[VHOST_PATH_SIZE];

int vhost_set_socket_dir(const char *path, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	size_t length = strlen(path);
	struct stat file;

	if (stat(path, &file))
		return gyre_fail_errno(err, "cannot put sockets in %s", path);
	if (!S_ISDIR(file.st_mode))
		return gyre_fail(err, -ENOTDIR, "%s is not a directory", path);
	length -= path[length - 1] == '/';
	if (length + 2 >= sizeof(vhost_socket_dir))
		return gyre_fail(err, -EINVAL, "%s leaves no room in a socket's path, of %zu bytes",
				 path, sizeof(vhost_socket_dir) - 1);
	memcpy(vhost_socket_dir, path, length);
	memcpy(vhost_socket_dir + length, "/", 2);
	return 0;
}

#define CTRLR_PARAM(args) \
	GYRE_PARAM(args, ctrlr, "ctrlr", "The controller's name, or its socket", .required = true)

static const struct gyre_param common_params[] = {
	GYRE_PARAM(struct vhost_controller_args, ctrlr, "ctrlr",
		   "The controller's name, and its socket's in the directory that -S gives",
		   .required = true),
	GYRE_PARAM(struct vhost_controller_args, cpumask, "",
		   "The CPUs that may serve its queues, as a mask or [list]; by default, all"),
	{ 0 },
};

static const struct gyre_param blk_params[] = {
	GYRE_INCLUDE(struct vhost_blk_args, common, common_params),
	GYRE_PARAM(struct vhost_blk_args, dev_name, "dev_name", "The bdev to serve",
		   .required = true),
	GYRE_PARAM(struct vhost_blk_args, transport, "", "The only transport there is",
		   .choices = GYRE_CHOICES(VHOST_BLK_TRANSPORT)),
	GYRE_PARAM(struct vhost_blk_args, readonly, "-r", "Refuse writes"),
	GYRE_TUNING(packed_ring, "-p", false),
	{ 0 },
};

static const struct gyre_param scsi_params[] = {
	GYRE_INCLUDE(struct vhost_scsi_args, common, common_params),
	GYRE_PARAM(struct vhost_scsi_args, delay, "",
		   "Make no socket until vhost_start_scsi_controller"),
	{ 0 },
};

static const struct gyre_param ctrlr_params[] = {
	CTRLR_PARAM(struct vhost_controller_args),
	{ 0 },
};

static const struct gyre_param add_params[] = {
	CTRLR_PARAM(struct vhost_target_args),
	GYRE_PARAM(struct vhost_target_args, scsi_target_num, "scsi_target_num",
		   "The target's number; -1 takes the lowest that is free", .required = true,
		   .min = -1, .max = VHOST_SCSI_TARGETS - 1),
	GYRE_PARAM(struct vhost_target_args, bdev_name, "bdev_name", "The bdev to be its LUN 0",
		   .required = true),
	{ 0 },
};

static const struct gyre_param remove_params[] = {
	CTRLR_PARAM(struct vhost_target_args),
	GYRE_PARAM(struct vhost_target_args, scsi_target_num, "scsi_target_num",
		   "The target's number", .required = true, .max = VHOST_SCSI_TARGETS - 1),
	{ 0 },
};

static const struct gyre_param coalescing_params[] = {
	CTRLR_PARAM(struct vhost_coalescing_args),
	GYRE_PARAM(struct vhost_coalescing_args, delay_base_us, "delay_base_us",
		   "How long an interrupt is held back at twice the threshold; 0 turns it off",
		   .required = true),
	GYRE_PARAM(struct vhost_coalescing_args, iops_threshold, "iops_threshold",
		   "The requests a second, on one queue, above which interrupts are held back",
		   .required = true, .min = 1),
	{ 0 },
};

struct name_args {
	const char *name;
};

static const struct gyre_param get_params[] = {
	GYRE_PARAM(struct name_args, name, "-n", "Only this controller"),
	{ 0 },
};

static const struct gyre_param get_transports_params[] = {
	GYRE_PARAM(struct name_args, name, "", "Only this transport",
		   .choices = GYRE_CHOICES(VHOST_BLK_TRANSPORT)),
	{ 0 },
};

static const struct gyre_param create_transport_params[] = {
	GYRE_PARAM(struct name_args, name, "name", "The transport", .required = true,
		   .choices = GYRE_CHOICES(VHOST_BLK_TRANSPORT)),
	{ 0 },
};

#ifdef GYRE_WITH_VHOST

static int rpc_create_blk(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return vhost_blk_create(args, err);
}

static int rpc_create_scsi(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return vhost_scsi_create(args, err);
}

static int rpc_start_scsi(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return vhost_scsi_start(((const struct vhost_controller_args *)args)->ctrlr, err);
}

static int rpc_add_target(struct gyre_call *call, void *args, struct gyre_error *err)
{
	int number = vhost_scsi_add_target(args, err);

	if (number < 0)
		return number;
	gyre_json_int(gyre_call_result(call), NULL, number);
	return 0;
}

static int rpc_remove_target(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return vhost_scsi_remove_target(args, err);
}

static int rpc_delete(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return vhost_controller_delete(((const struct vhost_controller_args *)args)->ctrlr, err);
}

static int rpc_set_coalescing(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct vhost_coalescing_args *args = arg;
	struct vhost_controller *controller = vhost_controller_find(NULL, args->ctrlr, err);

	if (!controller)
		return -ENODEV;
	controller->iops_threshold = args->iops_threshold;
	controller->delay_base_us = args->delay_base_us;
	return 0;
}

static int rpc_get(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const char *name = ((const struct name_args *)arg)->name;
	const struct vhost_controller *only = name ? vhost_controller_find(NULL, name, err) : NULL;
	struct gyre_json_writer *writer = gyre_call_result(call);

	if (name && !only) {
		gyre_call_set_code(call, GYRE_RPC_INTERNAL_ERROR);
		return -ENODEV;
	}
	gyre_json_begin_array(writer, NULL);
	gyre_list_for_each(struct vhost_controller, controller, &vhost_controllers, link)
		if (controller->listed && (!only || controller == only))
			vhost_controller_describe(controller, writer);
	gyre_json_end(writer);
	return 0;
}

static int rpc_get_transports(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *writer = gyre_call_result(call);

	gyre_json_begin_array(writer, NULL);
	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "name", VHOST_BLK_TRANSPORT);
	gyre_json_end(writer);
	gyre_json_end(writer);
	return 0;
}

#define VHOST_METHOD(method, handler, table, help, ...)                                  \
	GYRE_METHOD(method, handler, table, help, .error_code = GYRE_RPC_INVALID_PARAMS, \
		    __VA_ARGS__)
#else
#define VHOST_METHOD(method, handler, table, help, ...) \
	GYRE_METHOD(method, NULL, table, help, .missing_package = "libdpdk-dev", __VA_ARGS__)
#endif

VHOST_METHOD(vhost_create_blk_controller, rpc_create_blk, blk_params,
	     "Serves a bdev to virtual machines as vhost-user-blk", .stage = GYRE_STAGE_LISTENERS);
VHOST_METHOD(vhost_create_scsi_controller, rpc_create_scsi, scsi_params,
	     "Creates a vhost-user-scsi controller, with no targets");
VHOST_METHOD(vhost_start_scsi_controller, rpc_start_scsi, ctrlr_params,
	     "Makes the socket of a SCSI controller that was created with delay",
	     .stage = GYRE_STAGE_LISTENERS);
VHOST_METHOD(vhost_scsi_controller_add_target, rpc_add_target, add_params,
	     "Adds a bdev to a SCSI controller as a target, and returns its number",
	     .print = GYRE_PRINT_JSON);
VHOST_METHOD(vhost_scsi_controller_remove_target, rpc_remove_target, remove_params,
	     "Takes a target from a SCSI controller, once its I/O has ended");
VHOST_METHOD(vhost_controller_set_coalescing, rpc_set_coalescing, coalescing_params,
	     "Has a busy queue interrupt its guest less often", .stage = GYRE_STAGE_LISTENERS);
VHOST_METHOD(vhost_get_controllers, rpc_get, get_params,
	     "Lists the vhost controllers and their connections", .print = GYRE_PRINT_JSON);
VHOST_METHOD(vhost_delete_controller, rpc_delete, ctrlr_params,
	     "Deletes a vhost controller that no virtual machine is connected to");
VHOST_METHOD(virtio_blk_get_transports, rpc_get_transports, get_transports_params,
	     "Lists the transports of vhost block controllers", .print = GYRE_PRINT_JSON);
VHOST_METHOD(virtio_blk_create_transport, NULL, create_transport_params,
	     "Does nothing: the one transport of vhost block controllers always exists");
