/* One call to a method: decode, run the handler, and turn its outcome into a result or an error. */
#include "program.h"
#include "state.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void (*method_settle)(uint64_t call_began);

static bool all_abandoned; /* atomic */

struct gyre_json_writer *gyre_call_result(struct gyre_call *call)
{
	return call->writer;
}

bool gyre_call_has(const struct gyre_call *call, const void *member)
{
	uintptr_t offset = (uintptr_t)member - (uintptr_t)call->decoded.args;

	return offset < call->decoded.size && call->decoded.given[offset];
}

bool gyre_call_is_abandoned(const struct gyre_call *call)
{
	return __atomic_load_n(&all_abandoned, __ATOMIC_RELAXED) ||
	       policy_is_stopping(call->policy);
}

void rpc_abandon_calls(void)
{
	__atomic_store_n(&all_abandoned, true, __ATOMIC_RELAXED);
	gyre_control_notify();
}

void gyre_call_set_code(struct gyre_call *call, int code)
{
	call->code = code;
}

void gyre_call_set_message(struct gyre_call *call, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(call->message, sizeof(call->message), format, args);
	va_end(args);
}

static int decode(const struct gyre_method *method, const struct gyre_json *params, bool notices,
		  struct decoded *decoded, struct gyre_error *err)
{
	if (method->missing_package)
		return gyre_fail(
			err, -ENOTSUP,
			"%s is not in this build; install %s, then run ./configure and make",
			method->name, method->missing_package);
	return params_decode(method, params, notices, decoded, err);
}

int method_check(const struct gyre_method *method, const struct gyre_json *params,
		 const struct gyre_json **culprit, struct gyre_error *err)
{
	struct decoded decoded = { 0 };
	int rc = decode(method, params, false, &decoded, err);

	*culprit = decoded.culprit;
	decoded_free(&decoded);
	return rc;
}

static int run_handler(const struct gyre_method *method, struct gyre_call *call,
		       struct gyre_error *err)
{
	const char *phrase;
	int rc;

	err->message[0] = '\0';
	rc = method->handler ? method->handler(call, call->decoded.args, err) : 0;
	if (rc >= 0)
		return 0;
	if (!call->code)
		call->code = method->error_code;

	/* Clients search the message for the errno's phrase. */
	phrase = strerror(-rc);
	if (!err->message[0])
		return gyre_fail(err, rc, "%s: %s", method->name, phrase);
	if (rc == -EINVAL || strstr(err->message, phrase))
		return gyre_fail(err, rc, "%s: %s", method->name, err->message);
	return gyre_fail(err, rc, "%s: %.900s (%s)", method->name, err->message, phrase);
}

static int run_with_options(const struct gyre_method *method, const struct gyre_json *params,
			    struct gyre_call *call, struct gyre_error *err)
{
	struct options *sum;
	int rc = options_prepare(method, params, &sum, err);

	if (rc)
		return rc;
	rc = params_decode(method, sum->params, false, &call->decoded, err);
	if (!rc)
		rc = run_handler(method, call, err);
	if (rc)
		options_free(sum);
	else
		options_commit(sum);
	return rc;
}

int method_lose_result(const struct gyre_method *method, struct gyre_call *call,
		       struct gyre_error *err)
{
	call->code = GYRE_RPC_INTERNAL_ERROR;
	call->message[0] = '\0';
	return gyre_fail(err, -ENOMEM, "%s: %sits result could not be written", method->name,
			 method->read_only ? "" : "the change is in effect, but ");
}

int method_call(const struct gyre_method *method, const struct gyre_json *params,
		struct gyre_call *call, struct gyre_error *err)
{
	uint64_t began = gyre_clock();
	int rc;

	/* The save that follows would forget a lost device. */
	if (!method->read_only && !state_notice_losses())
		return call->code = gyre_fail_nomem(err);
	if (!method->read_only)
		state_change_begin();
	call->writer = gyre_json_writer_create();
	rc = json_writer_reserve(call->writer, CALL_RESULT_ROOM)
		     ? decode(method, params, true, &call->decoded, err)
		     : gyre_fail_nomem(err);
	if (!rc)
		rc = method->options_section ? run_with_options(method, params, call, err)
					     : run_handler(method, call, err);
	decoded_free(&call->decoded);
	if (method_settle && !call->settles_later)
		method_settle(began);
	/* After a failure too: part of a config may have loaded, or an object begun to die. */
	if (!method->read_only && state_change_end(rc ? NULL : err) && !rc) {
		call->code = GYRE_RPC_INTERNAL_ERROR;
		call->message[0] = '\0';
		rc = gyre_fail(err, -EIO, "%s: %s", method->name, err->message);
	}

	if (json_writer_is_empty(call->writer))
		gyre_json_bool(call->writer, NULL, true);
	call->result = gyre_json_writer_finish(call->writer);
	if (!rc && !call->result)
		rc = method_lose_result(method, call, err);
	if (!call->code)
		call->code = rc == -EINVAL ? GYRE_RPC_INVALID_PARAMS : rc;
	return rc;
}

int gyre_rpc_call(const char *method, const char *params, struct gyre_json **result,
		  struct gyre_error *err)
{
	const struct gyre_method *found;
	struct gyre_json *parsed = NULL;
	struct gyre_call call = { 0 };
	struct gyre_error unwanted;
	int rc;
	GYRE_CONTROL_CALL(err);

	if (!err)
		err = &unwanted;
	found = method_find(method, NULL, err);
	if (!found)
		return -ENOSYS;
	rc = params ? gyre_json_parse(params, strlen(params), &parsed, err) : 0;
	if (!rc)
		rc = method_call(found, parsed, &call, err);
	if (!rc && result && (rc = gyre_json_parse(call.result, strlen(call.result), result, err)))
		rc = rc == -ENOMEM ? method_lose_result(found, &call, err) : rc;
	free(call.result);
	gyre_json_free(parsed);
	return rc;
}
