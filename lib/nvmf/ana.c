/*
 * Asymmetric Namespace Access: each listener has a state for each group of namespaces. A
 * controller has the states of the listener that its admin queue came through.
 */
#include "nvmf/access.h"
#include "nvmf/subsystem.h"

#include <stdlib.h>
#include <string.h>

struct group_args {
	uint32_t ana_group;
	uint8_t ana_state;
};

struct nvmf_ana {
	uint8_t usual;
	size_t count;
	struct group_args *exceptions; /* the groups that differ from usual */
	uint8_t states[];	       /* by group - 1 */
};

struct state_args {
	const char *nqn;
	struct nvmf_address_args listen_address;
	uint8_t ana_state;
	uint32_t anagrpid;
};

struct move_args {
	const char *nqn;
	uint32_t nsid, anagrpid;
};

static const char *const state_names[] = { "optimized", "non_optimized", "inaccessible", NULL };

static const struct gyre_param group_params[] = {
	GYRE_PARAM(struct group_args, ana_group, "", "The group's id", .required = true),
	GYRE_PARAM(struct group_args, ana_state, "", "Its state", .required = true,
		   .choices = state_names),
	{ 0 },
};

const struct gyre_param nvmf_ana_params[] = {
	GYRE_PARAM(struct nvmf_ana_args, ana_state, "-n", "The state that its ANA groups start in",
		   .choices = state_names),
	GYRE_PARAM(struct nvmf_ana_args, ana_states, "-", "The groups that start in another state",
		   .fields = group_params),
	{ 0 },
};

static int check_reporting(const struct nvmf_subsystem *subsystem, struct gyre_error *err)
{
	if (subsystem->options->ana_reporting)
		return 0;
	return gyre_fail(err, -EINVAL, "%s has no ANA states; create it with ana_reporting",
			 subsystem->options->nqn);
}

int nvmf_ana_group_check(const struct nvmf_subsystem *subsystem, uint32_t anagrpid,
			 struct gyre_error *err)
{
	if (anagrpid - 1 < nvmf_ana_groups(subsystem))
		return 0;
	return gyre_fail(err, -EINVAL, "anagrpid %u is outside the groups of %s, 1 to %u", anagrpid,
			 subsystem->options->nqn, nvmf_ana_groups(subsystem));
}

/* One block, with room for every group to be an exception, so that no change can fail. */
static struct nvmf_ana *ana_alloc(uint32_t groups)
{
	size_t offset = (sizeof(struct nvmf_ana) + groups + 7) & ~(size_t)7;
	struct nvmf_ana *ana = malloc(offset + groups * sizeof(struct group_args));

	if (ana)
		ana->exceptions = (struct group_args *)((char *)ana + offset);
	return ana;
}

/* Group 0 stands for all. */
static void ana_set(struct nvmf_ana *ana, uint32_t groups, uint32_t group, uint8_t state)
{
	if (group) {
		ana->states[group - 1] = state;
		return;
	}
	ana->usual = state;
	memset(ana->states, state, groups);
}

static void list_exceptions(struct nvmf_ana *ana, uint32_t groups)
{
	ana->count = 0;
	for (uint32_t i = 0; i < groups; i++)
		if (ana->states[i] != ana->usual)
			ana->exceptions[ana->count++] =
				(struct group_args){ i + 1, ana->states[i] };
}

int nvmf_ana_create(const struct nvmf_subsystem *subsystem, struct nvmf_listener *listener,
		    const struct nvmf_ana_args *args, struct gyre_error *err)
{
	const struct group_args *items = args->ana_states.items;
	uint32_t groups = nvmf_ana_groups(subsystem);

	listener->ana = NULL;
	if (!subsystem->options->ana_reporting)
		return args->ana_state || args->ana_states.count ? check_reporting(subsystem, err)
								 : 0;
	for (size_t i = 0; i < args->ana_states.count; i++)
		if (nvmf_ana_group_check(subsystem, items[i].ana_group, err))
			return -EINVAL;
	listener->ana = ana_alloc(groups);
	if (!listener->ana)
		return gyre_fail_nomem(err);
	ana_set(listener->ana, groups, 0, args->ana_state);
	for (size_t i = 0; i < args->ana_states.count; i++)
		ana_set(listener->ana, groups, items[i].ana_group, items[i].ana_state);
	list_exceptions(listener->ana, groups);
	return 0;
}

struct nvmf_ana_args nvmf_ana_args(const struct nvmf_listener *listener)
{
	const struct nvmf_ana *ana = listener->ana;

	if (!ana)
		return (struct nvmf_ana_args){ 0 };
	return (struct nvmf_ana_args){ ana->usual, { ana->count, ana->exceptions } };
}

void nvmf_ana_write(const struct nvmf_subsystem *subsystem, const struct nvmf_listener *listener,
		    struct gyre_json_writer *writer)
{
	if (!listener->ana)
		return;
	gyre_json_begin_array(writer, "ana_states");
	for (uint32_t i = 0; i < nvmf_ana_groups(subsystem); i++) {
		gyre_json_begin_object(writer, NULL);
		gyre_args_write(writer, group_params,
				&(struct group_args){ i + 1, listener->ana->states[i] });
		gyre_json_end(writer);
	}
	gyre_json_end(writer);
}

/* NULL if the controller is on its way out. */
static const struct nvmf_listener *listener_of(const struct nvmf_ctrlr *ctrlr)
{
	return ctrlr->admin ? nvmf_listener_find(ctrlr->subsystem, ctrlr->admin->port) : NULL;
}

enum nvmf_ana_state nvmf_ana_state(const struct nvmf_ctrlr *ctrlr, uint32_t anagrpid)
{
	const struct nvmf_listener *listener;

	if (!ctrlr->subsystem->options->ana_reporting)
		return NVMF_ANA_OPTIMIZED;
	listener = listener_of(ctrlr);
	return listener ? listener->ana->states[anagrpid - 1] : NVMF_ANA_INACCESSIBLE;
}

static bool is_in_group(const struct nvmf_ns *ns, uint32_t group)
{
	return ns && (!group || ns->anagrpid == group);
}

/* Once a path is reported inaccessible, no write that came by it may still land. */
static int announce(struct nvmf_subsystem *subsystem, const struct state_args *args,
		    struct gyre_error *err)
{
	uint32_t last = subsystem->options->max_namespaces;
	int rc = 0;

	for (uint32_t nsid = 1; nsid <= last; nsid++)
		if (is_in_group(nvmf_ns_find(subsystem, nsid), args->anagrpid))
			nvmf_views_update(subsystem, nsid);
	if (args->ana_state != NVMF_ANA_INACCESSIBLE)
		return 0;
	for (uint32_t nsid = 1; !rc && nsid <= last; nsid++)
		if (is_in_group(nvmf_ns_find(subsystem, nsid), args->anagrpid))
			rc = nvmf_ns_drain(nvmf_ns_find(subsystem, nsid), err);
	return rc;
}

static int set_state(struct nvmf_subsystem *subsystem, const struct state_args *args,
		     const union sock_address *address, struct gyre_error *err)
{
	const struct nvmf_address_args *where = &args->listen_address;
	const struct nvmf_transport *transport = nvmf_transport_find(where->trtype, err);
	struct nvmf_listener *listener;

	if (!transport)
		return -ENODEV;
	if (check_reporting(subsystem, err) ||
	    (args->anagrpid && nvmf_ana_group_check(subsystem, args->anagrpid, err)))
		return -EINVAL;
	listener = nvmf_listener_find(subsystem, nvmf_port_find(transport, address));
	if (!listener)
		return gyre_fail(err, -ENOENT, "%s has no listener on %s port %s", args->nqn,
				 where->traddr, where->trsvcid);
	ana_set(listener->ana, nvmf_ana_groups(subsystem), args->anagrpid, args->ana_state);
	list_exceptions(listener->ana, nvmf_ana_groups(subsystem));
	return announce(subsystem, args, err);
}

static int rpc_set_state(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct state_args *args = arg;
	struct nvmf_subsystem *subsystem;
	union sock_address address;
	int rc = nvmf_address_resolve(&args->listen_address, &address, err);

	if (!rc)
		rc = nvmf_subsystem_lock(args->nqn, &subsystem, err);
	if (rc)
		return rc;
	rc = set_state(subsystem, args, &address, err);
	gyre_object_unlock(subsystem->object);
	return rc;
}

static int rpc_set_group(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct move_args *args = arg;
	struct nvmf_ns *ns;
	int rc = nvmf_ns_lock(args->nqn, args->nsid, &ns, err);

	if (rc)
		return rc;
	rc = nvmf_ana_group_check(ns->subsystem, args->anagrpid, err);
	if (!rc) {
		ns->anagrpid = args->anagrpid;
		nvmf_views_update(ns->subsystem, ns->nsid);
		rc = nvmf_ns_drain(ns, err);
	}
	gyre_object_unlock(ns->subsystem->object);
	return rc;
}

static const struct gyre_param state_params[] = {
	NVMF_NQN_PARAM(struct state_args),
	GYRE_PARAM(struct state_args, listen_address, "", "The listener's address",
		   .required = true, .fields = nvmf_address_params),
	GYRE_PARAM(struct state_args, ana_state, "-n", "The new state", .required = true,
		   .choices = state_names),
	GYRE_PARAM(struct state_args, anagrpid, "-g", "The group; 0 for all"),
	NVMF_TGT_NAME("-p"),
	{ 0 },
};

static const struct gyre_param move_params[] = {
	NVMF_NQN_PARAM(struct move_args),
	GYRE_PARAM(struct move_args, nsid, "nsid", "The namespace's id", .required = true),
	GYRE_PARAM(struct move_args, anagrpid, "anagrpid", "Its new group", .required = true),
	NVMF_TGT_NAME("-t"),
	{ 0 },
};

GYRE_METHOD(nvmf_subsystem_listener_set_ana_state, rpc_set_state, state_params,
	    "Sets how good a path a listener is to a subsystem's namespaces",
	    .stage = GYRE_STAGE_LISTENERS, .error_code = GYRE_RPC_INVALID_PARAMS);
GYRE_METHOD(nvmf_subsystem_set_ns_ana_group, rpc_set_group, move_params,
	    "Moves a namespace to another ANA group", .error_code = GYRE_RPC_INVALID_PARAMS);
