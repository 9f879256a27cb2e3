/* The target as a whole: its transports and their methods, and its start and end. */
#include "nvme/transport.h"
#include "nvmf/subsystem.h"

#include <strings.h>

#define MIN_IO_SIZE 8192

LOG_FLAG(nvmf_log, "nvmf");

struct transport_args {
	const char *trtype;
	struct nvmf_transport_options options;
	uint32_t max_qpairs_per_ctrlr;
};

struct get_args {
	const char *trtype;
};

static struct {
	struct nvmf_transport transport;
	bool created;
} transports[] = {
	{ .transport.ops = &nvmf_tcp_ops },
#ifdef GYRE_WITH_RDMA
	{ .transport.ops = &nvmf_rdma_ops },
#endif
};

static struct gyre_object *target;

static const struct gyre_param option_params[] = {
	GYRE_PARAM(struct nvmf_transport_options, max_queue_depth, "-q",
		   "The most entries in an I/O queue", .def = 128, .min = 2, .max = UINT16_MAX),
	GYRE_PARAM(struct nvmf_transport_options, max_io_qpairs_per_ctrlr, "-m",
		   "The most I/O queues in a controller", .def = 127, .min = 1,
		   .max = UINT16_MAX - 1),
	GYRE_PARAM(struct nvmf_transport_options, in_capsule_data_size, "-c",
		   "The most bytes that a write may send along with its command", .def = 4096,
		   .max = BUFFER_MAX),
	GYRE_PARAM(struct nvmf_transport_options, max_io_size, "-i",
		   "The most bytes that a command moves: a power of two", .def = 128 << 10,
		   .min = MIN_IO_SIZE, .max = BUFFER_MAX),
	GYRE_PARAM(struct nvmf_transport_options, max_aq_depth, "-a",
		   "The most entries in an admin queue", .def = 128, .min = 32, .max = 4096),
	GYRE_PARAM(struct nvmf_transport_options, c2h_success, "!-o !--c2h-success",
		   "Let a read's data stand for its response", .def = true),
	GYRE_PARAM(struct nvmf_transport_options, dif_insert_or_strip, "-f",
		   "Keep metadata from hosts, and make and check its protection information here"),
	GYRE_PARAM(struct nvmf_transport_options, sock_priority, "-y",
		   "The SO_PRIORITY of connections", .max = 16),
	GYRE_PARAM(struct nvmf_transport_options, kas, "",
		   "Keep-alive timeouts are rounded up to this many tenths of a second", .def = 100,
		   .min = 1, .max = UINT16_MAX),
	GYRE_PARAM(
		struct nvmf_transport_options, min_kato, "",
		"The shortest keep-alive timeout, in milliseconds; Connect gets three times this",
		.def = 10000),
	GYRE_PARAM(struct nvmf_transport_options, ack_timeout, "",
		   "How many milliseconds a host may stall in mid-transfer; 0 means 30,000"),
	{ 0 },
};

static const struct gyre_param rdma_params[] = {
	GYRE_PARAM(struct nvmf_rdma_options, max_srq_depth, "-s",
		   "RDMA: how many capsules each core's shared receive queue holds", .def = 4096,
		   .min = 1, .max = 1 << 20),
	GYRE_PARAM(struct nvmf_rdma_options, no_srq, "-r",
		   "RDMA: give each connection a receive queue of its own"),
	GYRE_PARAM(struct nvmf_rdma_options, no_wr_batching, "-w",
		   "RDMA: post in every pass, and never wait for a longer chain"),
	{ 0 },
};

static const struct gyre_param create_params[] = {
	GYRE_PARAM(struct transport_args, trtype, "-t", "The transport: TCP or RDMA",
		   .required = true),
	GYRE_INCLUDE(struct transport_args, options, option_params),
	GYRE_INCLUDE(struct transport_args, options.rdma, rdma_params),
	GYRE_PARAM(struct transport_args, max_qpairs_per_ctrlr, "-p",
		   "Sets max_io_qpairs_per_ctrlr from a count that includes the admin queue",
		   .min = 2, .max = UINT16_MAX),
	NVMF_TGT_NAME("-g"),
	GYRE_TUNING(io_unit_size, "-u", 131072),
	GYRE_TUNING(num_shared_buffers, "-n", 511),
	GYRE_TUNING(buf_cache_size, "-b", 4294967295),
	GYRE_TUNING(iobuf_small_cache_size, "", 4294967295),
	GYRE_TUNING(iobuf_large_cache_size, "", 4294967295),
	GYRE_TUNING(zcopy, "-z", false),
	GYRE_TUNING(num_cqe, "-d", 4096),
	GYRE_TUNING(acceptor_backlog, "-l", 100),
	GYRE_TUNING(abort_timeout_sec, "-x", 1),
	GYRE_TUNING(control_msg_num, "-e", 32),
	GYRE_TUNING(disable_mappable_bar0, "-M", false),
	GYRE_TUNING(disable_adaptive_irq, "-I", false),
	GYRE_TUNING(disable_shadow_doorbells, "-S", false),
	GYRE_TUNING(acceptor_poll_rate, "", 10000),
	GYRE_TUNING(data_wr_pool_size, "", 0),
	GYRE_TUNING(disable_command_passthru, "", false), /* no command is ever passed through */
	GYRE_UNSUPPORTED(masked_oncs, "", []),
	GYRE_UNSUPPORTED(masked_fuses, "", []),
	{ 0 },
};

/*
 * Hosts lose their connections before any namespace goes, so they wait and reconnect. This must not
 * wait for their I/O, which a bdev that has yet to be quiesced may hold.
 */
static void quiesce(void *owner)
{
	nvmf_ports_stop();
	nvmf_qpairs_disconnect(NULL);
}

static int destroy(void *owner, struct gyre_error *err)
{
	int rc = nvmf_qpairs_drop(NULL, gyre_clock() + GYRE_DRAIN_TIMEOUT, err);

	if (rc)
		return rc;
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(transports); i++) {
		if (transports[i].created && transports[i].transport.ops->destroy)
			transports[i].transport.ops->destroy();
		transports[i].created = false;
	}
	return 0;
}

static void release(void *owner)
{
	target = NULL;
}

static void save(void *owner, struct gyre_json_writer *writer)
{
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(transports); i++) {
		const struct nvmf_transport *transport = &transports[i].transport;

		if (transports[i].created)
			gyre_rpc_save_call(
				writer, "nvmf_create_transport",
				&(struct transport_args){ .trtype = transport->ops->name,
							  .options = transport->options });
	}
}

static const struct gyre_object_class target_class = {
	.size = sizeof(target_class),
	.noun = "NVMe-oF target",
	.quiesce = quiesce,
	.destroy = destroy,
	.release = release,
	.section = "nvmf",
	.save = save,
};

int nvmf_target_start(struct gyre_error *err)
{
	int rc;

	if (target)
		return 0;
	if (!gyre_core_count())
		return gyre_fail(err, -EAGAIN,
				 "the NVMe-oF target needs the reactors to be running");
	for (unsigned int core = 0; core < gyre_core_count(); core++)
		gyre_list_init(&nvmf_cores[core].qpairs);

	/* Being older than every subsystem, it is saved first and destroyed last. */
	rc = gyre_object_create(&target_class, "nvmf_tgt", transports, &target, err);
	if (rc)
		return rc;
	gyre_object_unlock(target);
	rc = nvmf_subsystem_create_discovery(err);
	if (rc && !gyre_object_lock(target, NULL))
		gyre_object_discard(target);
	return rc;
}

/* Its index among the transports. */
static int lookup(const char *trtype, struct gyre_error *err)
{
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(transports); i++)
		if (strcasecmp(transports[i].transport.ops->name, trtype) == 0)
			return i;
	if (strcasecmp(trtype, "RDMA") == 0)
		return gyre_fail(err, -ENOTSUP, NVME_RDMA_LEFT_OUT);
	return gyre_fail(err, -EINVAL,
			 "trtype \"%s\" is not a transport of this target; use TCP or RDMA",
			 trtype);
}

struct nvmf_transport *nvmf_transport_find(const char *trtype, struct gyre_error *err)
{
	int i = lookup(trtype, err);

	if (i < 0)
		return NULL;
	if (transports[i].created)
		return &transports[i].transport;
	gyre_error_set(err, -ENODEV, "there is no %s transport yet; call nvmf_create_transport",
		       transports[i].transport.ops->name);
	return NULL;
}

void nvmf_transports_write_stats(unsigned int core, struct gyre_json_writer *writer)
{
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(transports); i++) {
		if (!transports[i].created)
			continue;
		gyre_json_begin_object(writer, NULL);
		gyre_json_string(writer, "trtype", transports[i].transport.ops->name);
		if (transports[i].transport.ops->write_stats)
			transports[i].transport.ops->write_stats(core, writer);
		gyre_json_end(writer);
	}
}

static int rpc_create(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	struct transport_args *args = arg;
	struct nvmf_transport_options *options = &args->options;
	int i = lookup(args->trtype, err), rc;
	const struct nvmf_transport_ops *ops;

	if (i < 0)
		return i;
	if (options->max_io_size & (options->max_io_size - 1))
		return gyre_fail(err, -EINVAL, "max_io_size %u is not a power of two",
				 options->max_io_size);
	if (args->max_qpairs_per_ctrlr && gyre_call_has(call, &options->max_io_qpairs_per_ctrlr))
		return gyre_fail(err, -EINVAL,
				 "give max_io_qpairs_per_ctrlr or max_qpairs_per_ctrlr, not both");
	if (transports[i].created) {
		gyre_call_set_message(call, "Transport type '%s' already exists", args->trtype);
		return gyre_fail(err, -EEXIST,
				 "the %s transport already exists, and cannot be changed",
				 transports[i].transport.ops->name);
	}
	ops = transports[i].transport.ops;
	rc = nvmf_target_start(err);
	if (!rc && ops->create)
		rc = ops->create(err);
	if (rc)
		return rc;

	if (args->max_qpairs_per_ctrlr)
		options->max_io_qpairs_per_ctrlr = args->max_qpairs_per_ctrlr - 1;
	options->in_capsule_data_size =
		GYRE_MIN(options->in_capsule_data_size, options->max_io_size);
	options->in_capsule_data_size =
		GYRE_MAX(options->in_capsule_data_size, ops->min_in_capsule);
	transports[i].transport.options = *options;
	transports[i].created = true;
	return 0;
}

static void write_transport(struct gyre_json_writer *writer, const struct nvmf_transport *transport)
{
	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "trtype", transport->ops->name);
	gyre_args_write(writer, option_params, &transport->options);
	if (transport->ops->trtype == GYRE_NVME_TRTYPE_RDMA)
		gyre_args_write(writer, rdma_params, &transport->options.rdma);
	/* Clients look for these, which can only be at their defaults. */
	gyre_json_uint(writer, "iobuf_small_cache_size", UINT32_MAX);
	gyre_json_uint(writer, "iobuf_large_cache_size", UINT32_MAX);
	gyre_json_bool(writer, "zcopy", false);
	gyre_json_uint(writer, "abort_timeout_sec", 1);
	gyre_json_uint(writer, "data_wr_pool_size", 0);
	gyre_json_bool(writer, "disable_command_passthru", false);
	gyre_json_end(writer);
}

static int rpc_get(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct get_args *args = arg;
	const struct nvmf_transport *only = NULL;
	struct gyre_json_writer *writer;

	if (args->trtype && !(only = nvmf_transport_find(args->trtype, err)))
		return -ENODEV;
	writer = gyre_call_result(call);
	gyre_json_begin_array(writer, NULL);
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(transports); i++)
		if (transports[i].created && (!only || only == &transports[i].transport))
			write_transport(writer, &transports[i].transport);
	gyre_json_end(writer);
	return 0;
}

static const struct gyre_param get_params[] = {
	GYRE_PARAM(struct get_args, trtype, "", "Show only this transport"),
	NVMF_TGT_NAME("-t"),
	{ 0 },
};

GYRE_METHOD(nvmf_create_transport, rpc_create, create_params,
	    "Enables an NVMe-oF transport, and fixes its limits",
	    .error_code = GYRE_RPC_INTERNAL_ERROR);
GYRE_METHOD(nvmf_get_transports, rpc_get, get_params, "Lists the transports and their limits",
	    .print = GYRE_PRINT_JSON);
