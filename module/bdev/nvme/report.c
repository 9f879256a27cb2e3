/* Controllers and disks as JSON, for listings and saved configs. */
#include "bdev_nvme.h"

void nvme_write_trid(struct gyre_json_writer *writer, const char *key,
		     const struct gyre_nvme_trid *trid)
{
	const char *adrfam = gyre_nvme_adrfam_name(trid->adrfam);

	gyre_json_begin_object(writer, key);
	gyre_json_string(writer, "trtype", gyre_nvme_trtype_name(trid->trtype));
	if (adrfam)
		gyre_json_string(writer, "adrfam", adrfam);
	gyre_json_string(writer, "traddr", trid->traddr);
	if (trid->trtype != GYRE_NVME_TRTYPE_PCIE) {
		gyre_json_string(writer, "trsvcid", trid->trsvcid);
		gyre_json_string(writer, "subnqn", trid->subnqn);
	}
	gyre_json_end(writer);
}

static void describe_controller(const struct nvme_controller *controller,
				struct gyre_json_writer *writer)
{
	static const char *const states[] = {
		[NVME_CONTROLLER_RESETTING] = "resetting",
		[NVME_CONTROLLER_ENABLED] = "enabled",
		[NVME_CONTROLLER_DELAYED] = "reconnect_is_delayed",
		[NVME_CONTROLLER_FAILED] = "failed",
		[NVME_CONTROLLER_DISABLED] = "disabled",
	};
	const struct gyre_nvme_trid *trid = &controller->address->trid;

	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "state",
			 controller->closing ? "deleting" : states[controller->state]);
	nvme_write_trid(writer, "trid", trid);
	if (nvme_has_spare_addresses(controller)) {
		gyre_json_begin_array(writer, "alternate_trids");
		gyre_list_for_each(struct nvme_address, address, &controller->addresses, link)
			if (address != controller->address)
				nvme_write_trid(writer, NULL, &address->trid);
		gyre_json_end(writer);
	}
	gyre_json_uint(writer, "cntlid", controller->info.cntlid);
	gyre_json_begin_object(writer, "host");
	gyre_json_string(writer, "nqn", controller->info.trid.hostnqn);
	gyre_json_string(writer, "addr", trid->hostaddr);
	gyre_json_string(writer, "svcid", trid->hostsvcid);
	gyre_json_bool(writer, "no_shn_notification", false);
	gyre_json_end(writer);
	gyre_json_end(writer);
}

void nvme_group_describe(struct nvme_group *group, struct gyre_json_writer *writer)
{
	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "name", group->name);
	gyre_json_begin_array(writer, "ctrlrs");
	nvme_for_each_controller(controller, group) {
		if (controller->attached)
			describe_controller(controller, writer);
	}
	gyre_json_end(writer);
	gyre_json_end(writer);
}

static void save_address(const struct nvme_address *address, struct gyre_json_writer *writer)
{
	struct nvme_attach_args args = *address->args;

	/* Even a default one, which a target's allow list may have come to name. */
	if (!nvme_is_pcie(address->controller) && address->controller->info.trid.hostnqn[0])
		args.hostnqn = address->controller->info.trid.hostnqn;
	args.path.trtype = gyre_nvme_trtype_name(address->trid.trtype);
	args.path.adrfam = gyre_nvme_adrfam_name(address->trid.adrfam);
	args.keys.dhchap_key = gyre_key_name(address->keys.dhchap_key);
	args.keys.dhchap_ctrlr_key = gyre_key_name(address->keys.dhchap_ctrlr_key);
	/* The calls may be made in another order, or after one of them has failed. */
	if (nvme_has_spare_addresses(address->controller))
		args.multipath = NVME_MODE_FAILOVER;
	else if (address->controller->group->highest_rank > 1)
		args.multipath = NVME_MODE_MULTIPATH;
	/* One of several that is down at a restart is to come back as it would have without one. */
	if (gyre_rpc_saves_state(writer) && address->controller->group->highest_rank > 1)
		args.keep_trying = true;
	args.keep_trying &= nvme_may_keep_trying(&args, &address->trid);
	gyre_rpc_save_call(writer, "bdev_nvme_attach_controller", &args);
}

void nvme_group_save(void *owner, struct gyre_json_writer *writer)
{
	struct nvme_group *group = owner;

	nvme_for_each_controller(controller, group) {
		gyre_list_for_each(struct nvme_address, address, &controller->addresses, link)
			if (controller->attached && !address->discovery)
				save_address(address, writer);
	}
}

static void write_ctrlr_data(struct gyre_json_writer *writer,
			     const struct gyre_nvme_ctrlr_info *info)
{
	static const char *const oacs_bits[] = { "security", "format", "firmware", "ns_manage" };

	gyre_json_begin_object(writer, "ctrlr_data");
	gyre_json_uint(writer, "cntlid", info->cntlid);
	gyre_json_printf(writer, "vendor_id", "0x%04x", info->data.vid);
	gyre_json_string(writer, "model_number", info->model);
	gyre_json_string(writer, "serial_number", info->serial);
	gyre_json_string(writer, "firmware_revision", info->firmware);
	gyre_json_string(writer, "subnqn", info->data.subnqn);
	gyre_json_begin_object(writer, "oacs");
	for (size_t bit = 0; bit < GYRE_ARRAY_SIZE(oacs_bits); bit++)
		gyre_json_uint(writer, oacs_bits[bit], info->data.oacs >> bit & 1);
	gyre_json_end(writer);
	gyre_json_bool(writer, "multi_ctrlr", info->data.cmic & GYRE_NVME_CMIC_MULTI_CTRLR);
	gyre_json_bool(writer, "ana_reporting", info->data.cmic & GYRE_NVME_CMIC_ANA);
	gyre_json_end(writer);
}

static void describe_path(const struct nvme_path *path, struct gyre_json_writer *writer)
{
	static const char *const ana_states[] = {
		[GYRE_NVME_ANA_OPTIMIZED] = "optimized",
		[GYRE_NVME_ANA_NON_OPTIMIZED] = "non_optimized",
		[GYRE_NVME_ANA_INACCESSIBLE] = "inaccessible",
		[GYRE_NVME_ANA_PERSISTENT_LOSS] = "persistent_loss",
		[GYRE_NVME_ANA_CHANGE] = "change",
	};
	const struct gyre_nvme_ctrlr_info *info = &path->controller->info;

	gyre_json_begin_object(writer, NULL);
	if (nvme_is_pcie(path->controller))
		gyre_json_string(writer, "pci_address", info->trid.traddr);
	nvme_write_trid(writer, "trid", &info->trid);
	write_ctrlr_data(writer, info);
	gyre_json_begin_object(writer, "vs");
	gyre_json_printf(writer, "nvme_version", "%u.%u", info->version >> 16,
			 info->version >> 8 & 0xff);
	gyre_json_end(writer);
	gyre_json_begin_object(writer, "ns_data");
	gyre_json_uint(writer, "id", path->ns.nsid);
	if (info->data.cmic & GYRE_NVME_CMIC_ANA)
		gyre_json_string(writer, "ana_state", ana_states[path->ana_state]);
	gyre_json_bool(writer, "can_share", path->ns.shared);
	gyre_json_end(writer);
	gyre_json_end(writer);
}

void nvme_disk_describe(void *device, struct gyre_json_writer *writer)
{
	struct nvme_disk *disk = device;
	struct nvme_policy policy = disk->policy;

	gyre_json_begin_array(writer, "nvme");
	nvme_for_each_path(path, disk)
		describe_path(path, writer);
	gyre_json_end(writer);
	gyre_json_string(writer, "mp_policy", NVME_POLICIES[policy.policy]);
	if (policy.policy != NVME_ACTIVE_ACTIVE)
		return;
	gyre_json_string(writer, "selector", NVME_SELECTORS[policy.selector]);
	if (policy.selector == NVME_ROUND_ROBIN)
		gyre_json_uint(writer, "rr_min_io", policy.min_io);
}
