/* JSON-RPC 2.0: requests, notifications and batches, and the replies to them. */
#include "server.h"
#include "util/log.h"

#include <gyre/log.h>
#include <stdlib.h>
#include <string.h>

static LOG_FLAG(rpc_log, "rpc");

/* A short result, or an error with both of its texts wholly in escapes. */
#define REPLY_ROOM (3 * CALL_RESULT_ROOM)

static struct gyre_json_writer *reply_begin(const struct gyre_json *id)
{
	struct gyre_json_writer *writer = gyre_json_writer_create();

	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "jsonrpc", "2.0");
	gyre_json_value(writer, "id", id);
	return writer;
}

static char *reply_end(struct gyre_json_writer *writer)
{
	gyre_json_end(writer);
	return gyre_json_writer_finish(writer);
}

static char *error_reply(struct gyre_json_writer *writer, int code, const char *message,
			 const char *data)
{
	gyre_json_begin_object(writer, "error");
	gyre_json_int(writer, "code", code);
	gyre_json_string(writer, "message", message);
	if (data)
		gyre_json_string(writer, "data", data);
	gyre_json_end(writer);
	return reply_end(writer);
}

char *request_refusal(int code, const char *message)
{
	return error_reply(reply_begin(NULL), code, message, NULL);
}

static bool id_is_valid(const struct gyre_json *id)
{
	enum gyre_json_type type = gyre_json_get_type(id);

	return type == GYRE_JSON_NULL || type == GYRE_JSON_NUMBER || type == GYRE_JSON_STRING;
}

/* Returns what is wrong with the request's form, or NULL. */
static const char *request_check(const struct gyre_json *request)
{
	const struct gyre_json *version = gyre_json_get(request, "jsonrpc");

	if (request->type != GYRE_JSON_OBJECT)
		return "a request must be an object, or a list of one or more";
	if (version && (version->type != GYRE_JSON_STRING || strcmp(version->text, "2.0")))
		return "\"jsonrpc\" must be \"2.0\"";
	if (!gyre_json_as_string(gyre_json_get(request, "method")))
		return "a request needs a \"method\" that is a string";
	if (!id_is_valid(gyre_json_get(request, "id")))
		return "\"id\" must be a number or a string";
	/* A misspelt "params" must not turn into a call with the defaults. */
	for (uint32_t i = 0; i < request->count; i++) {
		if (!list_contains("jsonrpc,id,method,params", request->items[i].key))
			return "a request can hold only \"jsonrpc\", \"id\", \"method\" and \"params\"";
	}
	return NULL;
}

/* Makes a well-formed request's call, and returns the reply. */
static char *request_call(const struct gyre_json *request, const struct policy *policy)
{
	const char *name = gyre_json_as_string(gyre_json_get(request, "method"));
	const struct gyre_json *id = gyre_json_get(request, "id");
	struct gyre_json_writer *writer = reply_begin(id);
	struct gyre_call call = { .policy = policy };
	const struct gyre_method *method;
	struct gyre_error err;
	char *reply;
	int rc;

	/* No change is made that its client could not be told of. */
	if (!json_writer_reserve(writer, REPLY_ROOM))
		return error_reply(writer, -ENOMEM, "out of memory", NULL);
	gyre_control_lock();
	method = method_find(name, policy, &err);
	rc = method ? method_call(method, gyre_json_get(request, "params"), &call, &err) : -ENOSYS;
	gyre_control_unlock();
	if (!rc && !json_writer_reserve(writer, strlen(call.result) + sizeof(",\"result\":}")))
		rc = method_lose_result(method, &call, &err);

	log_debug(rpc_log, "rpc %.100s: %s", name, rc ? err.message : "done");
	if (rc && !id)
		gyre_log_limited(GYRE_LOG_WARNING, "a notification failed: %s", err.message);

	if (!method) {
		reply = error_reply(writer, RPC_METHOD_NOT_FOUND, "Method not found", err.message);
	} else if (rc && call.message[0]) {
		reply = error_reply(writer, call.code, call.message, err.message);
	} else if (rc) {
		/* spdk-csi learns from these words that a subsystem does not exist. */
		if (call.code == GYRE_RPC_INVALID_PARAMS && rc != -EINVAL)
			gyre_error_set(&err, rc, "Invalid parameters: %s", err.message);
		reply = error_reply(writer, call.code, err.message, NULL);
	} else {
		json_write_text(writer, "result", call.result);
		reply = reply_end(writer);
	}
	free(call.result);
	return reply;
}

/* Sends prefix and the reply. False for a notification, which gets neither. */
static bool request_answer(struct replies *replies, const struct policy *policy,
			   const struct gyre_json *request, const char *prefix)
{
	const struct gyre_json *id = gyre_json_get(request, "id");
	const char *fault = request_check(request);
	char *reply = fault ? error_reply(reply_begin(id_is_valid(id) ? id : NULL),
					  RPC_INVALID_REQUEST, "Invalid request", fault)
			    : request_call(request, policy);

	if (fault || id) {
		replies->send(replies, prefix);
		replies->send(replies, reply);
	}
	free(reply);
	return fault || id;
}

void request_serve(struct replies *replies, const struct policy *policy, const char *text,
		   size_t size)
{
	struct gyre_json *request;
	struct gyre_error err;
	bool replied = false;

	if (gyre_json_parse(text, size, &request, &err)) {
		char *reply = err.code == -ENOMEM ? request_refusal(-ENOMEM, err.message)
						  : error_reply(reply_begin(NULL), RPC_PARSE_ERROR,
								"Parse error", err.message);

		replies->send(replies, reply);
		replies->send(replies, "\n");
		free(reply);
		return;
	}

	if (request->type == GYRE_JSON_ARRAY && request->count) {
		for (uint32_t i = 0; i < request->count && !policy_is_stopping(policy); i++) {
			replied |= request_answer(replies, policy, &request->items[i],
						  replied ? "," : "[");
		}
		if (replied)
			replies->send(replies, "]\n");
	} else if (request_answer(replies, policy, request, "")) {
		replies->send(replies, "\n");
	}
	gyre_json_free(request);
}
