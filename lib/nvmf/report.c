/* The methods that report on subsystems, connections and cores. */
#include "nvmf/access.h"
#include "nvmf/admin.h"
#include "nvmf/subsystem.h"

#define POLL_GROUP_NAME "nvmf_tgt_poll_group_%03u"

struct nqn_args {
	const char *nqn;
};

typedef void write_fn(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer);

static void write_array(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer,
			const char *key, write_fn *write_items)
{
	gyre_json_begin_array(writer, key);
	write_items(subsystem, writer);
	gyre_json_end(writer);
}

static void write_addresses(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer)
{
	gyre_list_for_each(struct nvmf_listener, listener, &subsystem->listeners, link)
		nvmf_address_write(writer, NULL, listener->port, &listener->port->address);
}

static void write_subsystem(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer)
{
	const struct nvmf_subsystem_options *options = subsystem->options;

	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "nqn", options->nqn);
	gyre_json_string(writer, "subtype", subsystem->discovery ? "Discovery" : "NVMe");
	write_array(subsystem, writer, "listen_addresses", write_addresses);
	gyre_json_bool(writer, "allow_any_host", options->allow_any_host);
	write_array(subsystem, writer, "hosts", nvmf_hosts_write);
	if (!subsystem->discovery) {
		gyre_json_string(writer, "serial_number", options->serial_number);
		gyre_json_string(writer, "model_number", options->model_number);
		gyre_json_uint(writer, "max_namespaces", options->max_namespaces);
		gyre_json_bool(writer, "ana_reporting", options->ana_reporting);
		gyre_json_bool(writer, "passthrough", false);
		gyre_json_uint(writer, "min_cntlid", options->min_cntlid);
		gyre_json_uint(writer, "max_cntlid", options->max_cntlid);
		gyre_json_uint(writer, "dmrsl", options->dmrsl);
		gyre_json_uint(writer, "wzsl", options->wzsl);
		write_array(subsystem, writer, "namespaces", nvmf_namespaces_write);
	}
	if (gyre_object_is_dying(subsystem->object))
		gyre_json_bool(writer, "dying", true);
	gyre_json_end(writer);
}

static void write_listeners(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer)
{
	gyre_list_for_each(struct nvmf_listener, listener, &subsystem->listeners, link) {
		gyre_json_begin_object(writer, NULL);
		nvmf_address_write(writer, "address", listener->port, &listener->port->address);
		nvmf_ana_write(subsystem, listener, writer);
		gyre_json_end(writer);
	}
}

static void write_ctrlrs(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer)
{
	gyre_list_for_each(struct nvmf_ctrlr, ctrlr, &subsystem->ctrlrs, link) {
		gyre_json_begin_object(writer, NULL);
		gyre_json_uint(writer, "cntlid", ctrlr->cntlid);
		gyre_json_string(writer, "cntrltype", subsystem->discovery ? "discovery" : "io");
		gyre_json_string(writer, "hostnqn", ctrlr->hostnqn);
		gyre_json_uuid(writer, "hostid", &ctrlr->hostid);
		/* SPDK counts the admin queue here too. */
		gyre_json_uint(writer, "num_io_qpairs",
			       atomic_load(&ctrlr->io_qpairs) + !!ctrlr->admin);
		gyre_json_end(writer);
	}
}

static void write_qpair(const struct nvmf_qpair *qpair, struct gyre_json_writer *writer)
{
	gyre_json_begin_object(writer, NULL);
	gyre_json_uint(writer, "cntlid", qpair->member.ctrlr->cntlid);
	gyre_json_uint(writer, "qid", qpair->member.qid);
	gyre_json_string(writer, "state",
			 atomic_load(&qpair->closing) ? "deactivating" : "enabled");
	gyre_json_printf(writer, "thread", POLL_GROUP_NAME, qpair->core);
	gyre_json_string(writer, "hostnqn", qpair->member.ctrlr->hostnqn);
	nvmf_address_write(writer, "listen_address", qpair->port, &qpair->port->address);
	nvmf_address_write(writer, "peer_address", qpair->port, &qpair->peer);
	nvmf_auth_write(qpair, writer);
	gyre_json_end(writer);
}

static void write_qpairs(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer)
{
	gyre_list_for_each(struct nvmf_ctrlr, ctrlr, &subsystem->ctrlrs, link)
		gyre_list_for_each(struct nvmf_qpair, qpair, &ctrlr->qpairs, member.link)
			write_qpair(qpair, writer);
}

static int report(struct gyre_call *call, const struct nqn_args *args, write_fn *write_items,
		  struct gyre_error *err)
{
	struct nvmf_subsystem *subsystem;
	int rc = nvmf_subsystem_find(args->nqn, &subsystem, err);

	if (!rc)
		write_array(subsystem, gyre_call_result(call), NULL, write_items);
	return rc;
}

static int rpc_get_subsystems(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct nqn_args *args = arg;
	const struct gyre_object *object = NULL;
	struct gyre_json_writer *writer;
	int rc;

	if (args->nqn)
		return report(call, args, write_subsystem, err);
	rc = nvmf_target_start(err);
	if (rc)
		return rc;
	writer = gyre_call_result(call);
	gyre_json_begin_array(writer, NULL);
	while ((object = gyre_object_next(&nvmf_subsystem_class, object)))
		write_subsystem(gyre_object_owner(object), writer);
	gyre_json_end(writer);
	return 0;
}

static int rpc_get_listeners(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return report(call, args, write_listeners, err);
}

static int rpc_get_controllers(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return report(call, args, write_ctrlrs, err);
}

static int rpc_get_qpairs(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return report(call, args, write_qpairs, err);
}

struct core_stats {
	uint64_t admin_connects, io_connects, admin, io, unconnected, executing, completed;
};

static int gather_stats(void *arg)
{
	const struct nvmf_core *core = &nvmf_cores[gyre_core_current()];
	struct core_stats *stats = arg;

	stats->admin_connects = core->admin_connects;
	stats->io_connects = core->io_connects;
	stats->completed = core->completed;
	gyre_list_for_each(struct nvmf_qpair, qpair, &core->qpairs, core_link) {
		if (!qpair->ctrlr) {
			stats->unconnected++;
		} else if (!qpair->qid) {
			stats->admin++;
		} else {
			stats->io++;
			stats->executing += qpair->holds - !atomic_load(&qpair->closing);
			stats->completed += qpair->completed;
		}
	}
	return 0;
}

static int rpc_get_stats(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *writer;
	int rc = nvmf_target_start(err);

	if (rc)
		return rc;
	writer = gyre_call_result(call);
	gyre_json_begin_object(writer, NULL);
	gyre_json_uint(writer, "tick_rate", GYRE_NS_PER_SEC);
	gyre_json_begin_array(writer, "poll_groups");
	for (unsigned int core = 0; core < gyre_core_count(); core++) {
		struct core_stats stats = { 0 };

		gyre_run_on(core, gather_stats, &stats);
		gyre_json_begin_object(writer, NULL);
		gyre_json_printf(writer, "name", POLL_GROUP_NAME, core);
		gyre_json_uint(writer, "admin_qpairs", stats.admin_connects);
		gyre_json_uint(writer, "io_qpairs", stats.io_connects);
		gyre_json_uint(writer, "current_admin_qpairs", stats.admin);
		gyre_json_uint(writer, "current_io_qpairs", stats.io);
		gyre_json_uint(writer, "current_unassociated_qpairs", stats.unconnected);
		gyre_json_uint(writer, "pending_bdev_io", stats.executing);
		gyre_json_uint(writer, "completed_nvme_io", stats.completed);
		gyre_json_begin_array(writer, "transports");
		nvmf_transports_write_stats(core, writer);
		gyre_json_end(writer);
		gyre_json_end(writer);
	}
	gyre_json_end(writer);
	gyre_json_end(writer);
	return 0;
}

static const struct gyre_param subsystems_params[] = {
	GYRE_PARAM(struct nqn_args, nqn, "nqn", "Show only this subsystem"),
	NVMF_TGT_NAME("-t"),
	{ 0 },
};

static const struct gyre_param nqn_params[] = {
	NVMF_NQN_PARAM(struct nqn_args),
	NVMF_TGT_NAME("-t"),
	{ 0 },
};

static const struct gyre_param stats_params[] = {
	NVMF_TGT_NAME("-t"),
	{ 0 },
};

GYRE_METHOD(nvmf_get_subsystems, rpc_get_subsystems, subsystems_params,
	    "Lists the subsystems, with their listeners, hosts and namespaces",
	    .old_name = "get_nvmf_subsystems", .print = GYRE_PRINT_JSON);
GYRE_METHOD(nvmf_subsystem_get_listeners, rpc_get_listeners, nqn_params,
	    "Lists the addresses at which a subsystem listens", .print = GYRE_PRINT_JSON,
	    .error_code = GYRE_RPC_INVALID_PARAMS);
GYRE_METHOD(nvmf_subsystem_get_controllers, rpc_get_controllers, nqn_params,
	    "Lists a subsystem's controllers and their hosts", .print = GYRE_PRINT_JSON,
	    .error_code = GYRE_RPC_INVALID_PARAMS);
GYRE_METHOD(nvmf_subsystem_get_qpairs, rpc_get_qpairs, nqn_params,
	    "Lists a subsystem's connections", .print = GYRE_PRINT_JSON,
	    .error_code = GYRE_RPC_INVALID_PARAMS);
GYRE_METHOD(nvmf_get_stats, rpc_get_stats, stats_params,
	    "Counts each core's connections and commands", .print = GYRE_PRINT_JSON);
