/* Subsystems as objects: making, finding, saving and destroying them. */
#include "nvmf/subsystem.h"
#include "util/utf8.h"

#include <stdlib.h>
#include <string.h>

#define DEFAULT_NAMESPACES 32
#define MAX_NAMESPACES	   65536
/* Hosts name their disks by these, so they are the ones that existing set-ups have. */
#define DEFAULT_SERIAL "00000000000000000000"
#define DEFAULT_MODEL  "SPDK bdev Controller"
#define MAX_WZSL       40
#define NOT_GIVEN      (-1)

struct delete_args {
	const char *nqn;
};

static const struct gyre_param create_params[] = {
	NVMF_NQN_PARAM(struct nvmf_subsystem_options),
	GYRE_PARAM(struct nvmf_subsystem_options, allow_any_host, "-a",
		   "Admit hosts that are not on the allow list"),
	GYRE_PARAM(struct nvmf_subsystem_options, serial_number, "-s",
		   "The serial number that hosts see", .def_text = DEFAULT_SERIAL, .max = 20),
	GYRE_PARAM(struct nvmf_subsystem_options, model_number, "-d",
		   "The model number that hosts see", .def_text = DEFAULT_MODEL, .max = 40),
	GYRE_PARAM(struct nvmf_subsystem_options, max_namespaces, "-m",
		   "The highest NSID; 0 means the default", .def = DEFAULT_NAMESPACES,
		   .max = MAX_NAMESPACES),
	GYRE_PARAM(struct nvmf_subsystem_options, ana_reporting, "-r",
		   "Tell hosts how good a path each listener is"),
	GYRE_PARAM(struct nvmf_subsystem_options, any_name, "?",
		   "Take a name that does not start with nqn., as Linux's target does",
		   .own = true),
	GYRE_PARAM(struct nvmf_subsystem_options, min_cntlid, "-i",
		   "The lowest controller id to give out", .def = 1, .min = 1,
		   .max = GYRE_NVME_CNTLID_MAX),
	GYRE_PARAM(struct nvmf_subsystem_options, max_cntlid, "-I",
		   "The highest controller id to give out", .def = GYRE_NVME_CNTLID_MAX, .min = 1,
		   .max = GYRE_NVME_CNTLID_MAX),
	GYRE_PARAM(struct nvmf_subsystem_options, dmrsl, "",
		   "The most blocks that one range deallocates; 0 for no limit", .def = 1 << 21),
	GYRE_PARAM(struct nvmf_subsystem_options, wzsl, "",
		   "Write Zeroes covers at most 4 KiB times 2 to this power; 0 for no limit",
		   .def = 12, .max = MAX_WZSL),
	GYRE_PARAM(struct nvmf_subsystem_options, max_discard_size_kib, "--max-discard-size",
		   "Sets dmrsl from a size in KiB, counting blocks of 512 bytes", .def = NOT_GIVEN,
		   .max = INT32_MAX),
	GYRE_PARAM(struct nvmf_subsystem_options, max_write_zeroes_size_kib,
		   "--max-write-zeroes-size", "Sets wzsl from a size in KiB", .def = NOT_GIVEN,
		   .max = 4LL << MAX_WZSL),
	NVMF_TGT_NAME("-t"),
	GYRE_UNSUPPORTED(passthrough, "-p", false),
	GYRE_UNSUPPORTED(enable_nssr, "-n", false),
	{ 0 },
};

/* The discovery subsystem does not count. */
static uint32_t subsystem_count;

static int destroy(void *owner, struct gyre_error *err)
{
	struct nvmf_subsystem *subsystem = owner;
	/* Connections go before namespaces, so that hosts reconnect and keep their disks. */
	int rc = nvmf_ctrlrs_drop(subsystem, NULL, NULL, GYRE_DRAIN_TIMEOUT, err);

	if (!rc)
		rc = nvmf_listeners_remove(subsystem, err);
	if (!rc)
		rc = nvmf_namespaces_remove(subsystem, err);
	if (!rc && !subsystem->discovery)
		subsystem_count--;
	return rc;
}

static void release(void *owner)
{
	struct nvmf_subsystem *subsystem = owner;

	nvmf_hosts_free(subsystem);
	gyre_args_free(subsystem->options);
	free(subsystem);
}

static void save(void *owner, struct gyre_json_writer *writer)
{
	const struct nvmf_subsystem *subsystem = owner;

	if (!subsystem->discovery)
		gyre_rpc_save_call(writer, "nvmf_create_subsystem", subsystem->options);
	nvmf_hosts_save(subsystem, writer);
	nvmf_namespaces_save(subsystem, writer);
	nvmf_listeners_save(subsystem, writer);
}

const struct gyre_object_class nvmf_subsystem_class = {
	.size = sizeof(nvmf_subsystem_class),
	.noun = "subsystem",
	.destroy = destroy,
	.release = release,
	.section = "nvmf",
	.save = save,
};

static int create(const struct nvmf_subsystem_options *options, struct gyre_error *err)
{
	struct nvmf_subsystem *subsystem = calloc(
		1, sizeof(*subsystem) + options->max_namespaces * sizeof(subsystem->namespaces[0]));
	int rc;

	if (!subsystem)
		return gyre_fail_nomem(err);
	gyre_list_init(&subsystem->hosts);
	gyre_list_init(&subsystem->listeners);
	gyre_list_init(&subsystem->ctrlrs);
	gyre_list_init(&subsystem->draining);
	subsystem->discovery = strcmp(options->nqn, GYRE_NVME_DISCOVERY_NQN) == 0;
	subsystem->options = gyre_args_copy(create_params, options);
	if (subsystem->options)
		rc = gyre_object_create(&nvmf_subsystem_class, options->nqn, subsystem,
					&subsystem->object, err);
	else
		rc = gyre_fail_nomem(err);
	if (rc) {
		release(subsystem);
		return rc;
	}
	subsystem_count += !subsystem->discovery;
	gyre_object_unlock(subsystem->object);
	return 0;
}

int nvmf_subsystem_create_discovery(struct gyre_error *err)
{
	static const struct nvmf_subsystem_options options = {
		.nqn = GYRE_NVME_DISCOVERY_NQN,
		.serial_number = DEFAULT_SERIAL,
		.model_number = "Gyre discovery controller",
		.allow_any_host = true,
		.min_cntlid = 1,
		.max_cntlid = GYRE_NVME_CNTLID_MAX,
	};

	return create(&options, err);
}

int nvmf_subsystem_find(const char *nqn, struct nvmf_subsystem **subsystem, struct gyre_error *err)
{
	const struct gyre_object *object;
	int rc = nvmf_target_start(err);

	if (rc)
		return rc;
	if (strcmp(nqn, "discovery") == 0)
		nqn = GYRE_NVME_DISCOVERY_NQN;
	object = gyre_object_find(&nvmf_subsystem_class, nqn, err);
	if (!object)
		return -ENODEV;
	*subsystem = gyre_object_owner(object);
	return 0;
}

int nvmf_subsystem_lock(const char *nqn, struct nvmf_subsystem **subsystem, struct gyre_error *err)
{
	int rc = nvmf_subsystem_find(nqn, subsystem, err);

	if (!rc)
		rc = gyre_object_lock((*subsystem)->object, err);
	if (rc || !gyre_object_is_dying((*subsystem)->object))
		return rc;
	gyre_object_unlock((*subsystem)->object);
	return gyre_fail(err, -EBUSY, "%s is dying; delete it again", nqn);
}

static int check_name(const char *parameter, const char *nqn, struct gyre_error *err)
{
	if (strlen(nqn) > GYRE_NVME_NQN_MAX)
		return gyre_fail(err, -EINVAL, "%s has %zu bytes, and an NQN at most %d", parameter,
				 strlen(nqn), GYRE_NVME_NQN_MAX);
	if (!utf8_is_valid(nqn))
		return gyre_fail(err, -EINVAL, "%s is not valid UTF-8", parameter);
	return 0;
}

int nvmf_nqn_check(const char *parameter, const char *nqn, struct gyre_error *err)
{
	int rc = check_name(parameter, nqn, err);

	if (rc)
		return rc;
	if (strncmp(nqn, "nqn.", 4) != 0)
		return gyre_fail(
			err, -EINVAL,
			"%s \"%s\" does not start with \"nqn.\", as in nqn.2016-06.com.example:disk1",
			parameter, nqn);
	return 0;
}

static int check_ascii(const char *parameter, const char *text, struct gyre_error *err)
{
	for (const char *at = text; *at; at++)
		if (*at < ' ' || *at > '~')
			return gyre_fail(err, -EINVAL, "%s \"%s\" is not printable ASCII",
					 parameter, text);
	return 0;
}

static int convert_older_limits(const struct gyre_call *call,
				struct nvmf_subsystem_options *options, struct gyre_error *err)
{
	int64_t discard = options->max_discard_size_kib,
		zeroes = options->max_write_zeroes_size_kib;

	if (discard != NOT_GIVEN && gyre_call_has(call, &options->dmrsl))
		return gyre_fail(err, -EINVAL, "give dmrsl or max_discard_size_kib, not both");
	if (zeroes != NOT_GIVEN && gyre_call_has(call, &options->wzsl))
		return gyre_fail(err, -EINVAL, "give wzsl or max_write_zeroes_size_kib, not both");
	if (zeroes > 0 && (zeroes < 8 || (zeroes & (zeroes - 1))))
		return gyre_fail(
			err, -EINVAL,
			"max_write_zeroes_size_kib %lld is not a power of two of 8 or more",
			(long long)zeroes);

	if (discard != NOT_GIVEN)
		options->dmrsl = discard * 2;
	if (zeroes != NOT_GIVEN)
		options->wzsl = zeroes ? __builtin_ctzll(zeroes / 4) : 0;
	options->max_discard_size_kib = options->max_write_zeroes_size_kib = NOT_GIVEN;
	return 0;
}

static int rpc_create(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct nvmf_subsystem_options *options = args;
	int rc = check_ascii("serial_number", options->serial_number, err);

	if (!rc)
		rc = check_ascii("model_number", options->model_number, err);
	if (!rc)
		rc = convert_older_limits(call, options, err);
	if (rc)
		return rc;
	if (options->min_cntlid > options->max_cntlid)
		return gyre_fail(err, -EINVAL, "min_cntlid %u is above max_cntlid %u",
				 options->min_cntlid, options->max_cntlid);
	if (!options->max_namespaces)
		options->max_namespaces = DEFAULT_NAMESPACES;

	gyre_call_set_code(call, GYRE_RPC_INTERNAL_ERROR);
	rc = (options->any_name ? check_name : nvmf_nqn_check)("nqn", options->nqn, err)
		     ?: nvmf_target_start(err);
	if (rc)
		return rc;
	if (subsystem_count >= nvmf_settings.max_subsystems)
		return gyre_fail(
			err, -ENOSPC,
			"the limit of %u subsystems is reached; raise it with nvmf_set_max_subsystems",
			nvmf_settings.max_subsystems);
	return create(options, err);
}

static int rpc_delete(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct delete_args *args = arg;
	struct nvmf_subsystem *subsystem;
	int rc = nvmf_subsystem_find(args->nqn, &subsystem, err);

	if (rc)
		return rc;
	if (subsystem->discovery)
		return gyre_fail(err, -EINVAL, "the discovery subsystem cannot be deleted");
	rc = gyre_object_lock(subsystem->object, err);
	if (rc)
		return rc;
	gyre_call_set_code(call, GYRE_RPC_INTERNAL_ERROR);
	return gyre_object_destroy(subsystem->object, err);
}

static const struct gyre_param delete_params[] = {
	NVMF_NQN_PARAM(struct delete_args),
	NVMF_TGT_NAME("-t"),
	{ 0 },
};

GYRE_METHOD(nvmf_create_subsystem, rpc_create, create_params,
	    "Creates an NVMe-oF subsystem, with no namespace and no listener",
	    .old_name = "nvmf_subsystem_create");
GYRE_METHOD(nvmf_delete_subsystem, rpc_delete, delete_params,
	    "Drops a subsystem's connections, closes its bdevs and deletes it",
	    .error_code = GYRE_RPC_INVALID_PARAMS);
