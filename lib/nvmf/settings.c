/* The methods that set options of the whole target. They may be called at any time. */
#include "nvmf/admin.h"

#include <gyre/nvme.h>
#include <string.h>

#define DEFAULT_MAX_SUBSYSTEMS 4096

atomic_bool nvmf_excluded[MAX_CPUS];
struct nvmf_settings nvmf_settings = { .max_subsystems = DEFAULT_MAX_SUBSYSTEMS };

struct config_args {
	const char *discovery_filter, *poll_groups_mask;
	struct gyre_strings dhchap_digests, dhchap_dhgroups;
};

struct max_args {
	uint32_t max_subsystems;
};

struct crdt_args {
	uint16_t crdt1, crdt2, crdt3;
};

static int parse_filter(const char *text, unsigned int *filter, struct gyre_error *err)
{
	/* In the order of enum nvmf_discovery_filter's bits. */
	static const char *const names[] = { "transport", "address", "svcid" };
	const char *at = text;

	*filter = 0;
	if (strcmp(text, "match_any") == 0)
		return 0;
	do {
		size_t length = strcspn(at, ","), i = 0;

		while (i < GYRE_ARRAY_SIZE(names) &&
		       (strlen(names[i]) != length || strncmp(at, names[i], length) != 0))
			i++;
		if (i == GYRE_ARRAY_SIZE(names))
			return gyre_fail(
				err, -EINVAL,
				"discovery_filter \"%s\" is not match_any, or some of transport,address,svcid",
				text);
		*filter |= 1U << i;
		at += length;
	} while (*at++);
	return 0;
}

static int use_cpus(const char *mask, struct gyre_error *err)
{
	bool chosen[MAX_CPUS] = { false };
	struct cpus cpus;
	int rc = cpus_parse(mask, &cpus, err);

	if (rc)
		return gyre_fail(err, -EINVAL, "poll_groups_mask: %s", err ? err->message : "");
	for (unsigned int i = 0; i < cpus.count; i++) {
		struct gyre_core_info info = { .size = sizeof(info) };
		unsigned int core;

		for (core = 0; core < gyre_core_count(); core++) {
			gyre_core_get_info(core, &info);
			if (info.cpu == cpus.cpu[i])
				break;
		}
		if (core == gyre_core_count())
			return gyre_fail(
				err, -EINVAL,
				"poll_groups_mask %s has CPU %u, which has no reactor; see -m",
				mask, cpus.cpu[i]);
		chosen[core] = true;
	}
	for (unsigned int core = 0; core < gyre_core_count(); core++)
		atomic_store(&nvmf_excluded[core], !chosen[core]);
	return 0;
}

static int rpc_set_config(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct config_args *args = arg;
	uint8_t digests, dhgroups;
	unsigned int filter;
	int rc = parse_filter(args->discovery_filter, &filter, err);

	if (!rc)
		rc = gyre_nvme_dhchap_digests_parse(args->dhchap_digests.items,
						    args->dhchap_digests.count, &digests, err);
	if (!rc)
		rc = gyre_nvme_dhchap_dhgroups_parse(args->dhchap_dhgroups.items,
						     args->dhchap_dhgroups.count, &dhgroups, err);
	if (!rc && args->poll_groups_mask)
		rc = use_cpus(args->poll_groups_mask, err);
	if (rc)
		return rc;
	nvmf_settings.dhchap_digests = digests;
	nvmf_settings.dhchap_dhgroups = dhgroups;
	if (filter != nvmf_settings.discovery_filter) {
		nvmf_settings.discovery_filter = filter;
		nvmf_discovery_changed();
	}
	return 0;
}

static int rpc_set_max(struct gyre_call *call, void *args, struct gyre_error *err)
{
	nvmf_settings.max_subsystems = ((const struct max_args *)args)->max_subsystems;
	return 0;
}

static int rpc_set_crdt(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct crdt_args *args = arg;

	atomic_store(&nvmf_settings.crdt[0], args->crdt1);
	atomic_store(&nvmf_settings.crdt[1], args->crdt2);
	atomic_store(&nvmf_settings.crdt[2], args->crdt3);
	return 0;
}

static const struct gyre_param passthru_params[] = {
	GYRE_UNSUPPORTED(identify_ctrlr, "-", false),
	GYRE_UNSUPPORTED(identify_uuid_list, "-", false),
	GYRE_UNSUPPORTED(get_log_page, "-", false),
	GYRE_UNSUPPORTED(get_set_features, "-", false),
	GYRE_UNSUPPORTED(sanitize, "-", false),
	GYRE_UNSUPPORTED(security_send_recv, "-", false),
	GYRE_UNSUPPORTED(fw_update, "-", false),
	GYRE_UNSUPPORTED(nvme_mi, "-", false),
	GYRE_UNSUPPORTED(vendor_specific, "-", false),
	{ 0 },
};

static const struct gyre_param config_params[] = {
	GYRE_PARAM(
		struct config_args, discovery_filter, "-d",
		"List only ports that match the host's connection in these: transport,address,svcid",
		.def_text = "match_any"),
	GYRE_PARAM(struct config_args, poll_groups_mask, "-m",
		   "The CPUs whose reactors take new connections; by default, all"),
	{ .type = GYRE_PARAM_OBJECT,
	  .field = "admin_cmd_passthru",
	  .cli = "-p --passthru-admin-cmds",
	  .fields = passthru_params },
	GYRE_PARAM(struct config_args, dhchap_digests, "",
		   "The hashes that authentication may use; by default sha256,sha384,sha512",
		   .min = 1),
	GYRE_PARAM(struct config_args, dhchap_dhgroups, "",
		   "Its groups; by default null, and ffdhe2048, 3072, 4096, 6144 and 8192",
		   .min = 1),
	GYRE_UNSUPPORTED(dup_host_policy, "", "allow"),
	{ 0 },
};

static const struct gyre_param max_params[] = {
	GYRE_PARAM(struct max_args, max_subsystems, "-x",
		   "The limit, which the discovery subsystem is outside", .required = true,
		   .def = DEFAULT_MAX_SUBSYSTEMS, .min = 1, .max = 65536),
	{ 0 },
};

static const struct gyre_param crdt_params[] = {
	GYRE_PARAM(struct crdt_args, crdt1, "-t1",
		   "The delay that failed commands ask for, in tenths of a second"),
	GYRE_PARAM(struct crdt_args, crdt2, "-t2", "The second delay that Identify reports"),
	GYRE_PARAM(struct crdt_args, crdt3, "-t3", "The third delay that Identify reports"),
	{ 0 },
};

GYRE_METHOD(nvmf_set_config, rpc_set_config, config_params,
	    "Sets what discovery lists, which cores serve hosts, and how hosts authenticate",
	    .options_section = "nvmf");
GYRE_METHOD(nvmf_set_max_subsystems, rpc_set_max, max_params,
	    "Limits how many subsystems can be created", .options_section = "nvmf");
GYRE_METHOD(nvmf_set_crdt, rpc_set_crdt, crdt_params,
	    "Sets how long hosts wait before they retry a command", .options_section = "nvmf");
