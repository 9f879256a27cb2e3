/* The methods describe themselves, for rpc.py, the reference page and other clients. */
#include "method.h"
#include "rpc/program.h"

#include <string.h>

static void write_params(struct gyre_json_writer *writer, const char *key,
			 const struct gyre_param *table);

static void write_if_set(struct gyre_json_writer *writer, const char *key, const char *text)
{
	if (text && *text)
		gyre_json_string(writer, key, text);
}

/* A parameter with no field has the type of its default. */
static void write_unused(struct gyre_json_writer *writer, const struct gyre_param *param)
{
	static const char *const types[] = { "any", "bool", "integer", "string", "strings", "any" };
	struct gyre_json *def;

	if (gyre_json_parse(param->def_text, strlen(param->def_text), &def, NULL)) {
		json_writer_fail(writer);
		return;
	}
	gyre_json_string(writer, "type", types[def->type]);
	gyre_json_string(writer, "kind",
			 param->type == GYRE_PARAM_TUNING ? "tuning" : "unsupported");
	gyre_json_value(writer, "default", def);
	gyre_json_free(def);
}

static void write_default(struct gyre_json_writer *writer, const struct gyre_param *param)
{
	if (param->type == GYRE_PARAM_BOOL)
		gyre_json_bool(writer, "default", param->def);
	else if (param->type == GYRE_PARAM_STRING)
		write_if_set(writer, "default", param->def_text);
	else if ((param->type == GYRE_PARAM_UINT || param->type == GYRE_PARAM_INT) &&
		 param_in_bounds(param, param_default(param)))
		param_write_integer(writer, "default", param, param_default(param));
}

static void write_working(struct gyre_json_writer *writer, const struct gyre_param *param)
{
	static const char *const types[] = {
		[GYRE_PARAM_BOOL] = "bool",	  [GYRE_PARAM_UINT] = "integer",
		[GYRE_PARAM_INT] = "integer",	  [GYRE_PARAM_STRING] = "string",
		[GYRE_PARAM_UUID] = "uuid",	  [GYRE_PARAM_STRINGS] = "strings",
		[GYRE_PARAM_STRUCTS] = "objects", [GYRE_PARAM_OBJECT] = "object",
		[GYRE_PARAM_MAP] = "map",
	};
	bool is_enum = param->choices && param->type != GYRE_PARAM_STRINGS;

	gyre_json_string(writer, "type", is_enum ? "string" : types[param->type]);
	if (param->required)
		gyre_json_bool(writer, "required", true);
	else
		write_default(writer, param);
	if (param->min)
		gyre_json_int(writer, "min", param->min);
	if (param->max)
		gyre_json_uint(writer, "max", param->max);
	if (param->choices) {
		gyre_json_begin_array(writer, "choices");
		for (size_t i = 0; param->choices[i]; i++)
			gyre_json_string(writer, NULL, param->choices[i]);
		gyre_json_end(writer);
	}
	if (param->secret)
		gyre_json_bool(writer, "secret", true);
	if (param->fields)
		write_params(writer, "fields", param->fields);
}

static void write_params(struct gyre_json_writer *writer, const char *key,
			 const struct gyre_param *table)
{
	gyre_json_begin_array(writer, key);
	param_for_each(walk, table) {
		const struct gyre_param *param = walk.param;

		gyre_json_begin_object(writer, NULL);
		gyre_json_string(writer, "name", param_name(param));
		write_if_set(writer, "old_name", param->old_name);
		write_if_set(writer, "cli", param->cli);
		write_if_set(writer, "help", param->help);
		if (param->type == GYRE_PARAM_TUNING || param->type == GYRE_PARAM_UNSUPPORTED)
			write_unused(writer, param);
		else
			write_working(writer, param);
		gyre_json_end(writer);
	}
	gyre_json_end(writer);
}

void rpc_write_schema(struct gyre_json_writer *writer)
{
	static const char *const prints[] = { "nothing", "json", "text" };
	const struct gyre_method *method = NULL;
	GYRE_CONTROL_SCOPE;

	gyre_json_begin_array(writer, NULL);
	while ((method = method_next(method))) {
		gyre_json_begin_object(writer, NULL);
		gyre_json_string(writer, "name", method->name);
		write_if_set(writer, "old_name", method->old_name);
		gyre_json_string(writer, "help", method->help);
		gyre_json_string(writer, "print", prints[method->print]);
		write_params(writer, "params", method->params);
		gyre_json_end(writer);
	}
	gyre_json_end(writer);
}

static int rpc_schema(struct gyre_call *call, void *args, struct gyre_error *err)
{
	rpc_write_schema(gyre_call_result(call));
	return 0;
}

GYRE_METHOD(rpc_get_schema, rpc_schema, NULL, "Describes every method and its parameters",
	    .print = GYRE_PRINT_JSON);

struct methods_args {
	bool current, include_aliases;
};

static const struct gyre_param methods_params[] = {
	GYRE_PARAM(struct methods_args, current, "-c",
		   "List only those that can be called now, which in Gyre is all of them"),
	GYRE_PARAM(struct methods_args, include_aliases, "-i", "List the older names too"),
	{ 0 },
};

static int rpc_methods(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *result = gyre_call_result(call);
	const struct methods_args *wanted = args;
	const struct gyre_method *method = NULL;

	gyre_json_begin_array(result, NULL);
	while ((method = method_next(method))) {
		if (!method_is_allowed(method, call->policy))
			continue;
		gyre_json_string(result, NULL, method->name);
		if (wanted->include_aliases)
			write_if_set(result, NULL, method->old_name);
	}
	gyre_json_end(result);
	return 0;
}

GYRE_METHOD(rpc_get_methods, rpc_methods, methods_params, "Lists the methods that may be called",
	    .old_name = "get_rpc_methods", .print = GYRE_PRINT_JSON);
