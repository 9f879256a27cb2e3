/* What the target tells of its work: connections, latency histograms and metrics. */
#include "iscsi/conn.h"
#include "rpc/metrics.h"
#include "serve/latencies.h"

#include <string.h>

/* SPDK's names. A connection is invalid until its login ends, and none is listed as exited. */
enum conn_state {
	INVALID,
	RUNNING,
	EXITING,
	EXITED,
	STATES
};
static const char *const state_names[] = { "invalid", "running", "exiting", "exited" };

struct histogram_args {
	const char *name;
	bool enable;
};

static enum conn_state state_of(const struct iscsi_session *session)
{
	return session->doomed ? EXITING : session->tsih ? RUNNING : INVALID;
}

static void describe(const struct iscsi_session *session, struct gyre_json_writer *writer)
{
	static const char *const stages[] = {
		[ISCSI_STAGE_SECURITY] = "security_negotiation_phase",
		[ISCSI_STAGE_OPERATIONAL] = "operational_negotiation_phase",
		[ISCSI_STAGE_FULL_FEATURE] = "full_feature_phase",
	};
	const char *name = session->target ? session->target->name : "", *colon = strchr(name, ':');
	struct sock_address_text text;

	gyre_json_begin_object(writer, NULL);
	gyre_json_uint(writer, "id", session->id);
	gyre_json_uint(writer, "cid", session->cid);
	gyre_json_int(writer, "tsih", session->tsih ?: -1);
	gyre_json_string(writer, "state", state_names[state_of(session)]);
	gyre_json_string(writer, "login_phase",
			 session->begun ? stages[session->stage] : "not_started");
	sock_address_format(&session->peer, &text);
	gyre_json_string(writer, "initiator_addr", text.host);
	sock_address_format(&session->local, &text);
	gyre_json_string(writer, "target_addr", text.host);
	gyre_json_string(writer, "target_node_name", colon ? colon + 1 : name);
	gyre_json_printf(writer, "thread_name", "iscsi_poll_group_%u",
			 iscsi_conn_of(session)->core);
	gyre_json_string(writer, "initiator_name", session->initiator);
	gyre_json_bool(writer, "header_digest", session->params.header_digest);
	gyre_json_bool(writer, "data_digest", session->params.data_digest);
	gyre_json_string(writer, "chap",
			 session->chap.state == CHAP_MUTUAL    ? "mutual"
			 : session->chap.state == CHAP_ONE_WAY ? "one-way"
							       : "none");
	gyre_json_end(writer);
}

static int rpc_get_connections(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *writer = gyre_call_result(call);

	gyre_json_begin_array(writer, NULL);
	iscsi_for_each_session(session)
		describe(session, writer);
	gyre_json_end(writer);
	return 0;
}

static void count_states(uint64_t counts[STATES])
{
	memset(counts, 0, STATES * sizeof(*counts));
	iscsi_for_each_session(session)
		counts[state_of(session)]++;
}

static int rpc_get_stats(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *writer = gyre_call_result(call);
	uint64_t counts[STATES];

	count_states(counts);
	gyre_json_begin_object(writer, NULL);
	for (int state = 0; state < STATES; state++)
		gyre_json_uint(writer, state_names[state], counts[state]);
	gyre_json_end(writer);
	return 0;
}

void iscsi_histogram_save(const struct iscsi_target *target, struct gyre_json_writer *writer)
{
	if (target->latencies)
		gyre_rpc_save_call(writer, "iscsi_enable_histogram",
				   &(struct histogram_args){ target->name, true });
}

static int rpc_enable_histogram(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct histogram_args *args = arg;
	struct iscsi_target *target = iscsi_target_lock(args->name, err);
	struct core_latencies *latencies = NULL;
	int rc = 0;

	if (!target)
		return -ENODEV;
	if (args->enable && !(latencies = core_latencies_create(HISTOGRAM_GRANULARITY))) {
		rc = gyre_fail_nomem(err);
	} else {
		latencies = atomic_exchange(&target->latencies, latencies);
		gyre_run_on_all(NULL, NULL);
		core_latencies_free(latencies);
	}
	gyre_object_unlock(target->object);
	return rc;
}

static int rpc_get_histogram(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct iscsi_target *target = iscsi_target_lock(((struct histogram_args *)args)->name, err);
	int rc;

	if (!target)
		return -ENODEV;
	if (target->latencies)
		rc = core_latencies_write(target->latencies, 0, 0, gyre_call_result(call), err);
	else
		rc = gyre_fail(err, -EINVAL, "%s keeps no histogram; run iscsi_enable_histogram",
			       target->name);
	gyre_object_unlock(target->object);
	return rc;
}

static void collect_target(struct metrics *out, const struct iscsi_target *target)
{
	static const struct metric sessions = { "gyre_iscsi_sessions",
						"Sessions with a target node" };
	static const struct metric logins = { "gyre_iscsi_logins_total", "Sessions begun" };
	static const struct metric totals[ISCSI_COUNTS] = {
		{ "gyre_iscsi_commands_total", "SCSI commands answered" },
		{ "gyre_iscsi_read_bytes_total", "Data that commands returned" },
		{ "gyre_iscsi_written_bytes_total", "Data that commands took" },
	};
	const char *const *labels = METRIC_LABELS("target", target->name);
	uint64_t counts[ISCSI_COUNTS], open = 0;

	memcpy(counts, target->counts, sizeof(counts));
	iscsi_for_each_session(session) {
		if (session->target != target || !session->nexus)
			continue;
		open++;
		for (int i = 0; i < ISCSI_COUNTS; i++)
			counts[i] += iscsi_conn_of(session)->counts[i];
	}
	metrics_put(out, &sessions, labels, open);
	metrics_put(out, &logins, labels, target->logins);
	for (int i = 0; i < ISCSI_COUNTS; i++)
		metrics_put(out, &totals[i], labels, counts[i]);
}

static void collect(struct metrics *out)
{
	static const struct metric connections = { "gyre_iscsi_connections",
						   "iSCSI connections, with or without a session" };
	static const struct metric refused = { "gyre_iscsi_refused_logins_total",
					       "iSCSI logins that were turned away" };
	uint64_t counts[STATES];

	count_states(counts);
	metrics_put(out, &connections, NULL, counts[INVALID] + counts[RUNNING] + counts[EXITING]);
	metrics_put(out, &refused, NULL, iscsi_refused_logins);
	iscsi_for_each(struct iscsi_target, target, &iscsi_target_class)
		collect_target(out, target);
}
METRICS_SOURCE(collect)

static const struct gyre_param enable_params[] = {
	ISCSI_TARGET_PARAM(struct histogram_args),
	GYRE_PARAM(struct histogram_args, enable, "? --histogram -e --enable !-d !--disable",
		   "Start afresh, or stop", .required = true),
	{ 0 },
};

static const struct gyre_param get_params[] = {
	ISCSI_TARGET_PARAM(struct histogram_args),
	{ 0 },
};

ISCSI_METHOD(iscsi_get_connections, rpc_get_connections, NULL, "Lists the iSCSI connections",
	     .print = GYRE_PRINT_JSON);
ISCSI_METHOD(iscsi_get_stats, rpc_get_stats, NULL, "Counts the iSCSI connections in each state",
	     .print = GYRE_PRINT_JSON);
ISCSI_METHOD(iscsi_enable_histogram, rpc_enable_histogram, enable_params,
	     "Starts or stops keeping a histogram of a target node's latencies");
ISCSI_METHOD(iscsi_get_histogram, rpc_get_histogram, get_params,
	     "Gives a target node's latency histogram, encoded as a bdev's is",
	     .print = GYRE_PRINT_JSON);
