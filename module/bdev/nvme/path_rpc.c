/* The methods that steer a disk's requests among its paths, and report where they go. */
#include "bdev_nvme.h"

static struct nvme_disk *find_disk(const char *name, struct gyre_error *err)
{
	struct gyre_bdev *bdev = gyre_bdev_find_of(&nvme_disk_driver, name, err);

	if (bdev && gyre_object_is_dying(gyre_bdev_object(bdev))) {
		gyre_error_set(err, -ENODEV, "bdev \"%s\" is being deleted", name);
		return NULL;
	}
	return bdev ? gyre_bdev_device(bdev) : NULL;
}

/* The lanes outlast the disk's deletion by a trip round the cores, which comes after this one. */
static int publish(struct nvme_disk *disk)
{
	struct gyre_object *object = disk->group->object;

	gyre_object_get(object);
	nvme_lanes_refresh(disk->group);
	gyre_object_put(object);
	return 0;
}

struct policy_args {
	const char *name;
	uint16_t policy, selector;
	uint32_t rr_min_io;
};

#define POLICY(...) GYRE_PARAM(struct policy_args, __VA_ARGS__)

static const struct gyre_param policy_params[] = {
	POLICY(name, "-b", "The bdev's name", .required = true),
	POLICY(policy, "-p", "Whether it uses one of its best paths, or all of them",
	       .required = true, .choices = NVME_POLICIES),
	POLICY(selector, "-s", "How active_active shares requests out", .choices = NVME_SELECTORS),
	POLICY(rr_min_io, "-r", "How many requests round_robin sends one way before it turns",
	       .def = 1, .min = 1),
	{ 0 },
};

static int rpc_set_policy(struct gyre_call *call, void *given, struct gyre_error *err)
{
	const struct policy_args *args = given;
	struct nvme_disk *disk = find_disk(args->name, err);

	if (!disk)
		return -ENODEV;
	if (args->policy != NVME_ACTIVE_ACTIVE && args->selector != NVME_ROUND_ROBIN)
		return nvme_keep_errno(
			call, gyre_fail(err, -EINVAL, "a selector needs the policy active_active"));
	disk->policy = (struct nvme_policy){ args->policy, args->selector, args->rr_min_io };
	disk->has_own_policy = true;
	return publish(disk);
}

GYRE_METHOD(bdev_nvme_set_multipath_policy, rpc_set_policy, policy_params,
	    "Sets how an NVMe bdev chooses among its paths");

void nvme_disk_save(void *device, const struct gyre_bdev *bdev, struct gyre_json_writer *writer)
{
	const struct nvme_disk *disk = device;
	struct nvme_policy policy = disk->policy;
	struct policy_args args = { gyre_bdev_get_info(bdev)->name, policy.policy, policy.selector,
				    policy.min_io };

	if (disk->has_own_policy)
		gyre_rpc_save_call(writer, "bdev_nvme_set_multipath_policy", &args);
}

struct path_args {
	const char *name;
	uint16_t cntlid;
};

static const struct gyre_param preferred_params[] = {
	GYRE_PARAM(struct path_args, name, "-b", "The bdev's name", .required = true),
	GYRE_PARAM(struct path_args, cntlid, "-c", "The path's controller id", .required = true),
	{ 0 },
};

static int rpc_set_preferred(struct gyre_call *call, void *given, struct gyre_error *err)
{
	const struct path_args *args = given;
	struct nvme_disk *disk = find_disk(args->name, err);

	if (!disk)
		return -ENODEV;
	nvme_for_each_path(path, disk) {
		if (path->controller->info.cntlid != args->cntlid)
			continue;
		path->rank = --disk->group->lowest_rank;
		disk->preferences++;
		return publish(disk);
	}
	return gyre_fail(
		err, -ENODEV,
		"bdev \"%s\" has no path with cntlid %u; bdev_nvme_get_io_paths lists them",
		args->name, args->cntlid);
}

GYRE_METHOD(bdev_nvme_set_preferred_path, rpc_set_preferred, preferred_params,
	    "Puts one of an NVMe bdev's paths before its equals");

static void write_io_path(struct gyre_json_writer *writer, const struct nvme_path *path,
			  unsigned int core)
{
	const struct nvme_controller *controller = path->controller;
	const struct gyre_nvme_trid *trid = &controller->address->trid;

	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "bdev_name", gyre_bdev_get_info(path->disk->bdev)->name);
	gyre_json_uint(writer, "cntlid", controller->info.cntlid);
	gyre_json_bool(writer, "current",
		       nvme_disk_current_slots(path->disk, core) >> controller->slot & 1);
	gyre_json_bool(writer, "connected", controller->state == NVME_CONTROLLER_ENABLED);
	gyre_json_bool(writer, "accessible", nvme_ana_is_accessible(path->ana_state));
	nvme_write_trid(writer, "transport", trid);
	gyre_json_end(writer);
}

static void write_core(struct gyre_json_writer *writer, const struct nvme_disk *only,
		       unsigned int core)
{
	struct gyre_core_info info = { .size = sizeof(info) };
	struct gyre_object *object = NULL;

	gyre_core_get_info(core, &info);
	gyre_json_begin_object(writer, NULL);
	gyre_json_printf(writer, "thread", "reactor_%u", info.cpu);
	gyre_json_begin_array(writer, "io_paths");
	while ((object = gyre_object_next(&nvme_group_class, object))) {
		struct nvme_group *group = gyre_object_owner(object);

		gyre_list_for_each(struct nvme_disk, disk, &group->disks, link) {
			if (only && disk != only)
				continue;
			nvme_for_each_path(path, disk)
				write_io_path(writer, path, core);
		}
	}
	gyre_json_end(writer);
	gyre_json_end(writer);
}

static int rpc_get_io_paths(struct gyre_call *call, void *given, struct gyre_error *err)
{
	const struct path_args *args = given;
	const struct nvme_disk *only = args->name ? find_disk(args->name, err) : NULL;
	struct gyre_json_writer *writer;

	if (args->name && !only)
		return -ENODEV;
	writer = gyre_call_result(call);
	gyre_json_begin_object(writer, NULL);
	gyre_json_begin_array(writer, "poll_groups");
	for (unsigned int core = 0; core < gyre_core_count(); core++)
		write_core(writer, only, core);
	gyre_json_end(writer);
	gyre_json_end(writer);
	return 0;
}

static const struct gyre_param io_paths_params[] = {
	GYRE_PARAM(struct path_args, name, "-n", "Only this bdev's"),
	{ 0 },
};

GYRE_METHOD(bdev_nvme_get_io_paths, rpc_get_io_paths, io_paths_params,
	    "Lists each core's paths to the NVMe bdevs, and which are in use",
	    .print = GYRE_PRINT_JSON);

static void sum_counts(const struct nvme_path *path, unsigned int op,
		       struct gyre_bdev_op_stats *sum)
{
	for (unsigned int core = 0; core < gyre_core_count(); core++) {
		const struct nvme_path_counts *counts = &path->counts[core][op];
		uint64_t least = counts->min_latency, most = counts->max_latency;

		if (counts->ops && (!sum->ops || least < sum->min_latency))
			sum->min_latency = least;
		sum->max_latency = GYRE_MAX(sum->max_latency, most);
		sum->ops += counts->ops;
		sum->bytes += counts->bytes;
		sum->total_latency += counts->latency;
	}
}

static int rpc_get_path_iostat(struct gyre_call *call, void *given, struct gyre_error *err)
{
	const struct path_args *args = given;
	struct gyre_json_writer *writer;
	struct nvme_disk *disk;

	if (!nvme_settings.io_path_stat)
		return gyre_fail(
			err, -EPERM,
			"paths are not counted; set io_path_stat with bdev_nvme_set_options first");
	disk = find_disk(args->name, err);
	if (!disk)
		return -ENODEV;
	writer = gyre_call_result(call);
	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "name", args->name);
	gyre_json_begin_array(writer, "stats");
	nvme_for_each_path(path, disk) {
		struct gyre_bdev_stats stats = { .size = sizeof(stats) };

		for (unsigned int op = 0; disk->group->counts && op <= GYRE_BDEV_UNMAP; op++)
			sum_counts(path, op, &stats.op[op]);
		gyre_json_begin_object(writer, NULL);
		nvme_write_trid(writer, "trid", &path->controller->address->trid);
		gyre_json_begin_object(writer, "stat");
		gyre_bdev_write_stats(writer, &stats);
		gyre_json_end(writer);
		gyre_json_end(writer);
	}
	gyre_json_end(writer);
	gyre_json_end(writer);
	return 0;
}

static const struct gyre_param iostat_params[] = {
	GYRE_PARAM(struct path_args, name, "-b", "The bdev's name", .required = true),
	{ 0 },
};

GYRE_METHOD(bdev_nvme_get_path_iostat, rpc_get_path_iostat, iostat_params,
	    "Reports the requests that have succeeded on each of an NVMe bdev's paths",
	    .print = GYRE_PRINT_JSON);
