/* The methods that show the state file, and retry or drop its pending calls. */
#include "state.h"

static int rpc_get_status(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *result = gyre_call_result(call);

	state_notice_losses();
	gyre_json_begin_object(result, NULL);
	gyre_json_string(result, "file", state_path());
	gyre_json_bool(result, "saved", state_path() && !state_save_failure());
	if (state_save_failure())
		gyre_json_string(result, "error", state_save_failure());
	gyre_json_begin_array(result, "pending");
	if (!pending_describe(result))
		return gyre_fail_nomem(err);
	gyre_json_end(result);
	gyre_json_end(result);
	return 0;
}

GYRE_METHOD(state_get_status, rpc_get_status, NULL,
	    "Tells whether the state file is up to date, and lists its pending calls",
	    .print = GYRE_PRINT_JSON);

static int check_following(struct gyre_error *err)
{
	/* From a replay, it would wait for that replay to end. */
	if (state_change_is_nested())
		return gyre_fail(err, -EINVAL, "a config or a state file cannot make this call");
	if (state_path())
		return 0;
	return gyre_fail(err, -EINVAL, "no state is being kept; start the program with --state");
}

static int rpc_retry(struct gyre_call *call, void *args, struct gyre_error *err)
{
	if (check_following(err))
		return -EINVAL;
	pending_replay();
	gyre_json_uint(gyre_call_result(call), NULL, pending_count());
	return 0;
}

GYRE_METHOD(state_retry, rpc_retry, NULL,
	    "Makes the pending calls again, saves the state, and gives how many are left",
	    .print = GYRE_PRINT_JSON);

struct drop_args {
	const char *name;
	uint32_t id;
};

static const struct gyre_param drop_params[] = {
	GYRE_PARAM(struct drop_args, name, "name",
		   "Drop each call that has this value in it: a bdev's name, an NQN, an address"),
	GYRE_PARAM(struct drop_args, id, "-i",
		   "Drop only this call, as state_get_status numbers it", .min = 1),
	{ 0 },
};

static int rpc_drop(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct drop_args *args = arg;
	size_t count;

	if (!args->name == !args->id)
		return gyre_fail(err, -EINVAL, "give either name or id");
	if (check_following(err))
		return -EINVAL;
	count = pending_drop(args->id, args->name);
	if (!count && args->name)
		return gyre_fail(err, -ENOENT, "no pending call has \"%s\" in it", args->name);
	if (!count)
		return gyre_fail(err, -ENOENT, "no pending call has id %u", args->id);
	gyre_json_uint(gyre_call_result(call), NULL, count);
	return 0;
}

GYRE_METHOD(state_drop, rpc_drop, drop_params,
	    "Takes pending calls out of the state file, and gives how many",
	    .print = GYRE_PRINT_JSON);
