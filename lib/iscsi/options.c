/* The options for all of iSCSI, which are an object so that they are saved as one call. */
#include "iscsi/iscsi.h"

#include <string.h>

#define DEFAULT_NODE_BASE "iqn.2016-06.io.spdk"
#define MAX_SESSIONS	  32768

enum {
	DEFAULT_NOP_TIMEOUT = 60,
	DEFAULT_NOP_INTERVAL = 30,
	DEFAULT_SESSIONS = 128,
	DEFAULT_DEPTH = 64,
	DEFAULT_TIME2WAIT = 2,
	DEFAULT_FIRST_BURST = 8192,
};

static const struct iscsi_options defaults = {
	.node_base = DEFAULT_NODE_BASE,
	.nop_timeout = DEFAULT_NOP_TIMEOUT,
	.nop_in_interval = DEFAULT_NOP_INTERVAL,
	.max_sessions = DEFAULT_SESSIONS,
	.max_queue_depth = DEFAULT_DEPTH,
	.default_time2wait = DEFAULT_TIME2WAIT,
	.first_burst_length = DEFAULT_FIRST_BURST,
	.immediate_data = true,
};

static const struct gyre_param set_params[] = {
	GYRE_PARAM(struct iscsi_options, node_base, "-b",
		   "What goes before a target node's name that lacks iqn., eui. or naa.",
		   .def_text = DEFAULT_NODE_BASE, .min = 1, .max = ISCSI_NAME_MAX - 2),
	GYRE_PARAM(struct iscsi_options, nop_timeout, "-o",
		   "The seconds that an initiator may stall, or leave a ping unanswered",
		   .def = DEFAULT_NOP_TIMEOUT, .min = 1, .max = 86400),
	GYRE_PARAM(struct iscsi_options, nop_in_interval, "-n",
		   "The seconds of silence before a ping; 0 for no pings",
		   .def = DEFAULT_NOP_INTERVAL, .max = 86400),
	GYRE_INCLUDE(struct iscsi_options, auth, iscsi_auth_params),
	GYRE_PARAM(struct iscsi_options, max_sessions, "-a",
		   "The most sessions with target nodes at a time", .def = DEFAULT_SESSIONS,
		   .min = 1, .max = MAX_SESSIONS),
	GYRE_PARAM(struct iscsi_options, max_queue_depth, "-q",
		   "Caps each target node's queue_depth", .def = DEFAULT_DEPTH, .min = 1,
		   .max = ISCSI_MAX_DEPTH),
	GYRE_PARAM(struct iscsi_options, default_time2wait, "-w",
		   "The seconds that an initiator waits before it reconnects",
		   .def = DEFAULT_TIME2WAIT, .max = 3600),
	GYRE_PARAM(struct iscsi_options, first_burst_length, "-s",
		   "The bytes of a write that may come unasked; above 1 MiB counts as that",
		   .def = DEFAULT_FIRST_BURST, .min = 512, .max = 0xffffff),
	GYRE_PARAM(struct iscsi_options, immediate_data, "-i ?", "Let a command carry its data",
		   .def = true),
	GYRE_PARAM(struct iscsi_options, allow_duplicated_isid, "-p ?",
		   "A login with a session's ISID does not replace that session"),
	GYRE_UNSUPPORTED(auth_file, "-f", ""),
	GYRE_UNSUPPORTED(error_recovery_level, "-l", 0),
	GYRE_TUNING(max_connections_per_session, "-c", 2),
	GYRE_TUNING(default_time2retain, "-v", 20),
	GYRE_TUNING(max_large_datain_per_connection, "-x", 64),
	GYRE_TUNING(max_r2t_per_connection, "-k", 4),
	GYRE_TUNING(pdu_pool_size, "-u", 36864),
	GYRE_TUNING(immediate_data_pool_size, "-j", 16384),
	GYRE_TUNING(data_out_pool_size, "-z", 2048),
	{ 0 },
};

static struct iscsi_options *chosen; /* while the object exists */

const struct iscsi_options *iscsi_options(void)
{
	return chosen ?: &defaults;
}

static void release(void *owner)
{
	gyre_args_free(chosen);
	chosen = NULL;
}

static void save(void *owner, struct gyre_json_writer *writer)
{
	gyre_rpc_save_call(writer, "iscsi_set_options", chosen);
}

static const struct gyre_object_class options_class = {
	.size = sizeof(options_class),
	.noun = "set of options",
	.release = release,
	.section = "iscsi",
	.save = save,
};

static int set(const struct iscsi_options *options, struct gyre_error *err)
{
	int rc = iscsi_auth_check(&options->auth, err);
	struct iscsi_options *copy;
	struct gyre_object *object;

	if (rc)
		return rc;
	/* Or a node's saved name would get the base again at each restart. */
	if (!iscsi_name_is_full(options->node_base))
		return gyre_fail(err, -EINVAL, "node_base must begin with iqn., eui. or naa.");
	copy = gyre_args_copy(set_params, options);
	if (!copy)
		return gyre_fail_nomem(err);
	if (!chosen) {
		rc = gyre_object_create(&options_class, "iscsi", NULL, &object, err);
		if (rc) {
			gyre_args_free(copy);
			return rc;
		}
		gyre_object_unlock(object);
	}
	gyre_args_free(chosen);
	chosen = copy;
	return 0;
}

static void take_given(const struct gyre_call *call, const struct gyre_param *param, char *to,
		       const char *from)
{
	for (; param->type; param++) {
		if (param->type == GYRE_PARAM_INCLUDE)
			take_given(call, param->fields, to + param->offset, from + param->offset);
		else if (param->width && gyre_call_has(call, from + param->offset))
			memcpy(to + param->offset, from + param->offset, param->width);
	}
}

static int rpc_set(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct iscsi_options options = *iscsi_options();

	take_given(call, set_params, (char *)&options, args);
	return set(&options, err);
}

static int rpc_set_discovery_auth(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct iscsi_options options = *iscsi_options();

	options.auth = *(struct iscsi_auth *)args;
	return set(&options, err);
}

static int rpc_get(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *writer = gyre_call_result(call);

	gyre_json_begin_object(writer, NULL);
	gyre_args_write(writer, set_params, iscsi_options());
	gyre_json_uint(writer, "max_connections_per_session", 1);
	gyre_json_uint(writer, "default_time2retain", 0);
	gyre_json_uint(writer, "error_recovery_level", 0);
	gyre_json_end(writer);
	return 0;
}

ISCSI_METHOD(
	iscsi_set_options, rpc_set, set_params,
	"Changes the iSCSI options that are given, for later logins; the CHAP ones are discovery's",
	.stage = GYRE_STAGE_OPTIONS);
ISCSI_METHOD(iscsi_set_discovery_auth, rpc_set_discovery_auth, iscsi_auth_params,
	     "Sets the authentication that discovery needs");
ISCSI_METHOD(iscsi_get_options, rpc_get, NULL, "Gives the iSCSI options", .print = GYRE_PRINT_JSON);
