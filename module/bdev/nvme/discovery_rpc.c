/* The methods that start, list and stop discoveries. */
#include "discovery.h"

/* How long a saved discovery holds up the calls that follow it, which may need its bdevs. */
#define FIRST_ROUND (10 * GYRE_NS_PER_SEC)
/* Room for a subsystem's number. */
#define PREFIX_MAX (NVME_NAME_MAX - 4)

#define ARG(...)  GYRE_PARAM(struct nvme_discovery_args, __VA_ARGS__)
#define PATH(...) GYRE_PARAM(struct nvme_path_args, __VA_ARGS__)

static const struct gyre_param service_params[] = {
	PATH(trtype, "-t", "The transport: TCP or RDMA", .required = true),
	PATH(traddr, "-a", "The discovery service's address", .required = true),
	PATH(adrfam, "-f", "The address's family: IPv4 or IPv6"),
	PATH(trsvcid, "-s", "Its port", .def_text = "4420"),
	PATH(hostaddr, "", "The address to connect from"),
	{ 0 },
};

static const struct gyre_param start_params[] = {
	ARG(name, "-b", "Its name; its controllers add 0, 1 and so on", .required = true,
	    .max = PREFIX_MAX),
	GYRE_INCLUDE(struct nvme_discovery_args, path, service_params),
	ARG(hostnqn, "-q", "This host's NQN; by default, one made for the process"),
	ARG(wait_for_attach, "-w", "Return only once all that the service lists is attached"),
	ARG(attach_timeout_ms, "-T", "Likewise, but stop and fail after this long; 0 is never",
	    .max = NVME_TIMEOUT_MAX / 1000),
	GYRE_INCLUDE(struct nvme_discovery_args, reconnect, nvme_reconnect_params),
	GYRE_INCLUDE(struct nvme_discovery_args, keys, nvme_key_params),
	ARG(write_back, "?", NVME_WRITE_BACK_HELP, .own = true),
	ARG(subnqns, "",
	    "The subsystems that get the numbers 0, 1 and so on; a saved config has it",
	    .max = NVME_DISCOVERY_MAX_SUBSYSTEMS),
	{ 0 },
};

void nvme_discovery_save(void *owner, struct gyre_json_writer *writer)
{
	const struct nvme_discovery *discovery = owner;
	struct nvme_discovery_args args = *discovery->args;

	if (discovery->trid.hostnqn[0])
		args.hostnqn = discovery->trid.hostnqn;
	args.subnqns =
		(struct gyre_strings){ discovery->subnqn_count, (const char **)discovery->subnqns };
	/* A service that is down must not keep the program from starting. */
	args.wait_for_attach = false;
	args.attach_timeout_ms = 0;
	gyre_rpc_save_call(writer, "bdev_nvme_start_discovery", &args);
}

static int check_start(const struct gyre_call *call, struct nvme_discovery_args *args,
		       struct gyre_nvme_trid *trid, struct gyre_error *err)
{
	struct gyre_object *object = NULL;
	int rc = nvme_path_apply(&args->path, args->hostnqn, trid, err);

	if (rc)
		return rc;
	if (trid->trtype != GYRE_NVME_TRTYPE_TCP && trid->trtype != GYRE_NVME_TRTYPE_RDMA)
		return gyre_fail(err, -EINVAL,
				 "trtype %s has no discovery service; use TCP or RDMA",
				 args->path.trtype);
	while ((object = gyre_object_next(&nvme_discovery_class, object))) {
		const struct nvme_discovery *other = gyre_object_owner(object);

		if (nvme_trid_equal(&other->trid, trid))
			return gyre_fail(err, -EEXIST,
					 "a discovery of that service already exists, named \"%s\"",
					 other->args->name);
	}
	return nvme_reconnect_complete(call, &args->reconnect, err);
}

static int stop(struct gyre_object *object, struct gyre_error *err)
{
	int rc = gyre_object_lock(object, err);

	return rc ? rc : gyre_object_destroy(object, err);
}

static int await_attach(const struct gyre_call *call, struct nvme_discovery *discovery,
			struct gyre_error *err)
{
	const struct nvme_discovery_args *args = discovery->args;
	bool strict = args->wait_for_attach || args->attach_timeout_ms;
	const bool *enough = strict ? &discovery->settled : &discovery->tried;
	uint64_t deadline = GYRE_NEVER;

	if (args->attach_timeout_ms)
		deadline = gyre_clock() + args->attach_timeout_ms * GYRE_NS_PER_MS;
	else if (!strict)
		deadline = args->subnqns.count ? gyre_clock() + FIRST_ROUND : 0;
	while (!*enough && !discovery->stopping && !gyre_call_is_abandoned(call) &&
	       gyre_control_wait(deadline))
		;
	if (*enough || !strict)
		return 0;
	stop(discovery->object, NULL);
	if (gyre_clock() < deadline)
		return gyre_fail(err, -ECANCELED, "discovery \"%s\" was stopped", args->name);
	return gyre_fail(
		err, -ETIMEDOUT,
		"discovery \"%s\" did not attach everything within attach_timeout_ms %llu; the log says why",
		args->name, (unsigned long long)args->attach_timeout_ms);
}

static int rpc_start(struct gyre_call *call, void *given, struct gyre_error *err)
{
	struct gyre_nvme_trid trid = { .subnqn = GYRE_NVME_DISCOVERY_NQN };
	struct nvme_discovery *discovery;
	struct nvme_discovery_args *args;
	int rc = check_start(call, given, &trid, err);

	if (rc)
		return nvme_keep_errno(call, rc);
	args = gyre_args_copy(start_params, given);
	if (!args)
		return gyre_fail_nomem(err);
	rc = nvme_discovery_start(args, &trid, &discovery, err);
	if (rc)
		return nvme_keep_errno(call, rc);
	rc = await_attach(call, discovery, err);
	gyre_object_put(discovery->object);
	return rc;
}

GYRE_METHOD(bdev_nvme_start_discovery, rpc_start, start_params,
	    "Attaches the subsystems that a discovery service lists, and follows its changes");

struct stop_args {
	const char *name;
};

static int rpc_stop(struct gyre_call *call, void *given, struct gyre_error *err)
{
	const struct stop_args *args = given;
	struct gyre_object *object = gyre_object_find(&nvme_discovery_class, args->name, err);

	return object ? stop(object, err) : -ENOENT;
}

static const struct gyre_param stop_params[] = {
	GYRE_PARAM(struct stop_args, name, "-b", "The discovery's name", .required = true),
	{ 0 },
};

GYRE_METHOD(bdev_nvme_stop_discovery, rpc_stop, stop_params,
	    "Stops a discovery, and detaches what it has attached");

static void describe(const struct nvme_discovery *discovery, struct gyre_json_writer *writer)
{
	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "name", discovery->args->name);
	nvme_write_trid(writer, "trid", &discovery->trid);
	gyre_json_begin_array(writer, "referrals");
	gyre_list_for_each(struct nvme_service, service, &discovery->services, link) {
		if (!service->address->trid.referral)
			continue;
		gyre_json_begin_object(writer, NULL);
		nvme_write_trid(writer, "trid", &service->address->trid);
		gyre_json_end(writer);
	}
	gyre_json_end(writer);
	gyre_json_end(writer);
}

static int rpc_get_info(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *writer = gyre_call_result(call);
	struct gyre_object *object = NULL;

	gyre_json_begin_array(writer, NULL);
	while ((object = gyre_object_next(&nvme_discovery_class, object)))
		describe(gyre_object_owner(object), writer);
	gyre_json_end(writer);
	return 0;
}

GYRE_METHOD(bdev_nvme_get_discovery_info, rpc_get_info, NULL,
	    "Lists the discoveries, and the referrals that they follow", .print = GYRE_PRINT_JSON);
