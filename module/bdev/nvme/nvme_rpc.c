/* The methods that attach, list and detach controllers. */
#include "bdev_nvme.h"

#include <string.h>

#define PATH(...) GYRE_PARAM(struct nvme_path_args, __VA_ARGS__)
#define PATH_PARAMS(needed)                                                             \
	PATH(trtype, "-t", "The transport: PCIe, TCP or RDMA", .required = (needed)),   \
		PATH(traddr, "-a", "The PCI or network address", .required = (needed)), \
		PATH(adrfam, "-f", "The address's family: IPv4 or IPv6"),               \
		PATH(trsvcid, "-s", "The target's port"),                               \
		PATH(subnqn, "-n", "The subsystem's NQN"),                              \
		PATH(hostaddr, "-i", "The address to connect from"),                    \
		PATH(hostsvcid, "-c", "The port that the admin queue connects from")

static const struct gyre_param attach_path_params[] = { PATH_PARAMS(true), { 0 } };
static const struct gyre_param detach_path_params[] = { PATH_PARAMS(false), { 0 } };

#define ATTACH(...) GYRE_PARAM(struct nvme_attach_args, __VA_ARGS__)

const struct gyre_param nvme_attach_params[] = {
	ATTACH(name, "-b", "The controller's name; its bdevs add n1, n2 and so on",
	       .required = true, .max = NVME_NAME_MAX),
	GYRE_INCLUDE(struct nvme_attach_args, path, attach_path_params),
	ATTACH(hostnqn, "-q", "This host's NQN; by default, one made for the process"),
	ATTACH(hdgst, "-e", "Protect headers with a digest"),
	ATTACH(ddgst, "-d", "Protect data with a digest"),
	ATTACH(prchk_reftag, "-r", "Have the controller check each block's reference tag"),
	ATTACH(prchk_guard, "-g", "Have the controller check each block's guard"),
	ATTACH(pcie_options, "", "Any of: prp or sgl, sq_in_cmb, no_shadow_doorbells, no_iommu"),
	ATTACH(fabrics_connect_timeout_us, "--fabrics-timeout",
	       "How long each step of connecting may take; 0 is as bdev_nvme_set_options says",
	       .max = NVME_TIMEOUT_MAX),
	ATTACH(num_io_queues, "", "How many I/O queues to ask for; each core needs one",
	       .def = NVME_DEFAULT_IO_QUEUES, .min = 1, .max = UINT16_MAX + 1),
	ATTACH(multipath, "-x",
	       "If the name exists: refuse, keep this path as a spare, or use it too",
	       .choices = GYRE_CHOICES("disable", "failover", "multipath"),
	       .def = NVME_MODE_MULTIPATH),
	GYRE_INCLUDE(struct nvme_attach_args, reconnect, nvme_reconnect_params),
	ATTACH(write_back, "?", NVME_WRITE_BACK_HELP, .own = true),
	ATTACH(keep_trying, "?",
	       "If the first connection fails, succeed and reconnect as after a loss", .own = true),
	GYRE_INCLUDE(struct nvme_attach_args, keys, nvme_key_params),
	ATTACH(multipath_opts, "", "How its bdevs choose among paths",
	       .fields = nvme_policy_params),
	GYRE_TUNING(priority, "-p", "0"),
	GYRE_TUNING(max_bdevs, "-m", 128),
	GYRE_UNSUPPORTED(allow_unrecognized_csi, "-U", false),
	{ 0 },
};

/* Also gives the address its usual spelling. */
static int check_pci_address(struct gyre_nvme_trid *trid, struct gyre_error *err)
{
	const struct nvme_controller *other;
	char address[GYRE_PCI_ADDRESS_SIZE];
	int rc = gyre_pci_parse(trid->traddr, address, err);

	if (rc)
		return rc;
	memcpy(trid->traddr, address, sizeof(address));
	other = nvme_controller_at(address);
	if (other)
		return gyre_fail(err, -EALREADY, "a controller for %s already exists, named \"%s\"",
				 address, other->name);
	return gyre_pci_check_allowed(address, err);
}

static int check_attach(const struct gyre_call *call, struct nvme_attach_args *args,
			struct gyre_nvme_trid *trid, struct gyre_error *err)
{
	const struct nvme_group *group = nvme_group_find(args->name, NULL);
	int rc = nvme_path_apply(&args->path, args->hostnqn, trid, err);

	nvme_policy_complete(call, &args->multipath_opts,
			     group ? &group->policy : &nvme_settings.multipath_opts);
	if (!rc)
		rc = nvme_reconnect_complete(call, &args->reconnect, err);
	if (rc)
		return rc;
	if (args->keep_trying && !nvme_may_keep_trying(args, trid))
		return gyre_fail(
			err, -EINVAL,
			"keep_trying needs a fabric, a reconnect_delay_sec, and a multipath other than failover");
	if (trid->trtype == GYRE_NVME_TRTYPE_PCIE)
		return check_pci_address(trid, err);
	if (!trid->subnqn[0] || strcmp(trid->subnqn, GYRE_NVME_DISCOVERY_NQN) == 0)
		return gyre_fail(err, -EINVAL, "subnqn must name the subsystem to attach");
	return 0;
}

/* Clients know one code for a target that cannot be reached or says no. */
static int attach_code(int rc, const struct gyre_nvme_trid *trid)
{
	bool local = rc == -EEXIST || rc == -EALREADY || rc == -ENOMEM || rc == -EINVAL ||
		     rc == -ENOTSUP || rc == -ENOKEY || trid->trtype == GYRE_NVME_TRTYPE_PCIE;

	return local ? rc : -EIO;
}

static void write_disk_names(struct gyre_json_writer *writer,
			     const struct nvme_controller *controller)
{
	gyre_list_for_each(struct nvme_disk, disk, &controller->group->disks, link) {
		const struct nvme_path *path = disk->paths[controller->slot];

		if (path && path->present)
			gyre_json_string(writer, NULL, gyre_bdev_get_info(disk->bdev)->name);
	}
}

static int rpc_attach(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct nvme_controller *controller;
	struct gyre_nvme_trid trid = { 0 };
	struct gyre_json_writer *writer;
	int rc = check_attach(call, args, &trid, err);

	if (rc)
		return nvme_keep_errno(call, rc);
	rc = nvme_attach(args, &trid, NULL, &controller, err);
	if (rc)
		return nvme_keep_errno(call, attach_code(rc, &trid));

	if (trid.trtype == GYRE_NVME_TRTYPE_PCIE)
		nvme_hotplug_exempt(trid.traddr, false);
	writer = gyre_call_result(call);
	gyre_json_begin_array(writer, NULL);
	if (controller)
		write_disk_names(writer, controller);
	gyre_json_end(writer);
	return 0;
}

GYRE_METHOD(
	bdev_nvme_attach_controller, rpc_attach, nvme_attach_params,
	"Connects to an NVMe controller, and makes a bdev of each namespace or adds a path to it",
	.old_name = "construct_nvme_bdev", .print = GYRE_PRINT_TEXT);

struct detach_args {
	const char *name;
	struct nvme_path_args path;
};

static const struct gyre_param detach_params[] = {
	GYRE_PARAM(struct detach_args, name, "name", "The controller's name", .required = true),
	GYRE_INCLUDE(struct detach_args, path, detach_path_params),
	{ 0 },
};

/* It goes by the fields that were given. An address says by itself which family it has. */
static bool matches(const struct nvme_address *address, const void *path)
{
	struct gyre_nvme_trid trid = address->trid;

	nvme_path_apply(path, NULL, &trid, NULL);
	return nvme_trid_equal(&trid, &address->trid);
}

static int rpc_detach(struct gyre_call *call, void *given, struct gyre_error *err)
{
	const struct detach_args *args = given;
	struct nvme_group *group = nvme_group_find(args->name, err);
	int rc;

	if (!group)
		return -ENODEV;
	rc = nvme_path_apply(&args->path, NULL, &(struct gyre_nvme_trid){ 0 }, err);
	if (rc)
		return nvme_keep_errno(call, rc);
	nvme_for_each_controller(controller, group) {
		if (nvme_is_pcie(controller) && controller->handle &&
		    matches(controller->address, &args->path))
			nvme_hotplug_exempt(controller->info.trid.traddr, true);
	}
	return nvme_detach(group, matches, &args->path, err);
}

GYRE_METHOD(bdev_nvme_detach_controller, rpc_detach, detach_params,
	    "Disconnects the paths that match, or all, and deletes the bdevs that have no other");

struct get_args {
	const char *name;
};

static const struct gyre_param get_params[] = {
	GYRE_PARAM(struct get_args, name, "-n", "Only this controller"),
	{ 0 },
};

static int rpc_get_controllers(struct gyre_call *call, void *given, struct gyre_error *err)
{
	const struct get_args *args = given;
	struct gyre_object *only = NULL, *object = NULL;
	struct gyre_json_writer *writer;

	if (args->name && !(only = gyre_object_find(&nvme_group_class, args->name, err))) {
		gyre_call_set_message(call, "Controller %s does not exist", args->name);
		return nvme_keep_errno(call, -EINVAL);
	}
	writer = gyre_call_result(call);
	gyre_json_begin_array(writer, NULL);
	while ((object = gyre_object_next(&nvme_group_class, object)))
		if (!only || object == only)
			nvme_group_describe(gyre_object_owner(object), writer);
	gyre_json_end(writer);
	return 0;
}

GYRE_METHOD(bdev_nvme_get_controllers, rpc_get_controllers, get_params,
	    "Lists the attached NVMe controllers", .print = GYRE_PRINT_JSON);
