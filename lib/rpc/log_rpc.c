/* The methods that control logging. */
#include "util/log.h"

#include <gyre/log.h>
#include <gyre/rpc.h>

/* From GYRE_LOG_DISABLED upwards. */
static const char *const levels[] = { "DISABLED", "ERROR", "WARNING", "NOTICE",
				      "INFO",	  "DEBUG", NULL };

struct level_args {
	int level;
};

static const struct gyre_param level_params[] = {
	GYRE_PARAM(struct level_args, level, "level", "The least severe that is logged",
		   .required = true, .choices = levels),
	{ 0 },
};

static int set_level(enum gyre_log_sink sink, const struct level_args *args)
{
	gyre_log_set_level(sink, args->level + GYRE_LOG_DISABLED);
	return 0;
}

static int get_level(enum gyre_log_sink sink, struct gyre_call *call)
{
	gyre_json_string(gyre_call_result(call), NULL,
			 levels[log_sink_level(sink) - GYRE_LOG_DISABLED]);
	return 0;
}

static int rpc_set_level(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return set_level(GYRE_LOG_SYSLOG, args);
}

static int rpc_set_print_level(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return set_level(GYRE_LOG_STDERR, args);
}

static int rpc_get_level(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return get_level(GYRE_LOG_SYSLOG, call);
}

static int rpc_get_print_level(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return get_level(GYRE_LOG_STDERR, call);
}

GYRE_METHOD(log_set_level, rpc_set_level, level_params, "Logs to syslog, from this level up",
	    .stage = GYRE_STAGE_OPTIONS);
GYRE_METHOD(log_set_print_level, rpc_set_print_level, level_params,
	    "Sets the level for standard error", .stage = GYRE_STAGE_OPTIONS);
GYRE_METHOD(log_get_level, rpc_get_level, NULL, "Gives the level for syslog",
	    .print = GYRE_PRINT_JSON);
GYRE_METHOD(log_get_print_level, rpc_get_print_level, NULL, "Gives the level for standard error",
	    .print = GYRE_PRINT_JSON);

struct flag_args {
	const char *flag;
};

static const struct gyre_param flag_params[] = {
	GYRE_PARAM(struct flag_args, flag, "flag", "A flag's name, a shell pattern, or all",
		   .required = true),
	{ 0 },
};

static int rpc_set_flag(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return log_set_flag(((struct flag_args *)args)->flag, true, err);
}

static int rpc_clear_flag(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return log_set_flag(((struct flag_args *)args)->flag, false, err);
}

static int rpc_get_flags(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *result = gyre_call_result(call);

	gyre_json_begin_object(result, NULL);
	for (const struct log_flag *flag = log_flags(); flag; flag = flag->next)
		gyre_json_bool(result, flag->name,
			       __atomic_load_n(&flag->enabled, __ATOMIC_RELAXED));
	gyre_json_end(result);
	return 0;
}

GYRE_METHOD(log_set_flag, rpc_set_flag, flag_params, "Turns a component's debug lines on",
	    .stage = GYRE_STAGE_OPTIONS, .error_code = GYRE_RPC_INVALID_PARAMS);
GYRE_METHOD(log_clear_flag, rpc_clear_flag, flag_params, "Turns a component's debug lines off",
	    .stage = GYRE_STAGE_OPTIONS, .error_code = GYRE_RPC_INVALID_PARAMS);
GYRE_METHOD(log_get_flags, rpc_get_flags, NULL, "Lists the debug flags, and which are set",
	    .print = GYRE_PRINT_JSON);

static const struct gyre_param timestamps_params[] = {
	GYRE_TUNING(enabled, "--timestamps ?", true),
	{ 0 },
};

GYRE_METHOD(log_enable_timestamps, NULL, timestamps_params,
	    "Accepted for SPDK's scripts; the format of a log line is fixed",
	    .stage = GYRE_STAGE_OPTIONS);
