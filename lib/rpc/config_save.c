/* Config sections, and writing the calls that recreate each of them. */
#include "config.h"
#include "reactor/object.h"

#include <gyre/object.h>
#include <string.h>

/* In dependency order. A module may add others, which follow in order of name. */
static const struct {
	const char *name;
	const char *depends_on[3];
} sections[] = {
	{ "keyring", { NULL } },
	{ "iobuf", { NULL } },
	{ "sock", { NULL } },
	{ "accel", { "iobuf" } },
	{ "bdev", { "accel", "sock", "keyring" } },
	{ "scheduler", { NULL } },
	{ "nvmf", { "bdev" } },
	{ "vhost_blk", { "bdev" } },
	{ "vhost_scsi", { "bdev" } },
};

unsigned int section_rank(const char *name)
{
	unsigned int rank = 0;

	while (rank < GYRE_ARRAY_SIZE(sections) && strcmp(sections[rank].name, name))
		rank++;
	return rank;
}

/* Lowers *best to name, if that is a module's section that comes after previous. */
static void consider(const char *name, const char *previous, const char **best)
{
	if (name && section_rank(name) == GYRE_ARRAY_SIZE(sections) && strcmp(name, previous) > 0 &&
	    (!*best || strcmp(name, *best) < 0))
		*best = name;
}

/* Start from NULL. */
static const char *section_next(const char *previous)
{
	unsigned int rank = previous ? section_rank(previous) + 1 : 0;
	const struct gyre_method *method = NULL;
	const struct gyre_object *object = NULL;
	const char *best = NULL;

	if (rank < GYRE_ARRAY_SIZE(sections))
		return sections[rank].name;
	if (rank == GYRE_ARRAY_SIZE(sections))
		previous = "";
	while ((method = method_next(method)))
		consider(method->options_section, previous, &best);
	while ((object = gyre_object_next(NULL, object)))
		consider(object_get_class(object)->section, previous, &best);
	return best;
}

static void section_save_calls(struct gyre_json_writer *writer, const char *section)
{
	const struct gyre_object *object = NULL;

	options_save(writer, section);
	while ((object = gyre_object_next(NULL, object))) {
		const struct gyre_object_class *cls = object_get_class(object);

		if (cls->save && cls->section && !strcmp(cls->section, section) &&
		    !gyre_object_is_dying(object))
			cls->save(gyre_object_owner(object), writer);
	}
}

static void section_save(struct gyre_json_writer *writer, const char *key, const char *section)
{
	gyre_json_begin_array(writer, key);
	section_save_calls(writer, section);
	gyre_json_end(writer);
}

void config_save_calls(struct gyre_json_writer *writer)
{
	for (const char *name = NULL; (name = section_next(name));)
		section_save_calls(writer, name);
}

void gyre_rpc_save_call(struct gyre_json_writer *writer, const char *method, const void *args)
{
	const struct gyre_method *found = method_find(method, NULL, NULL);

	if (!found) {
		json_writer_fail(writer);
		return;
	}
	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "method", found->name);
	gyre_json_begin_object(writer, "params");
	gyre_args_write(writer, found->params, args);
	gyre_json_end(writer);
	gyre_json_end(writer);
}

void config_save(struct gyre_json_writer *writer)
{
	GYRE_CONTROL_SCOPE;

	gyre_json_begin_object(writer, NULL);
	gyre_json_begin_array(writer, "subsystems");
	for (const char *name = NULL; (name = section_next(name));) {
		gyre_json_begin_object(writer, NULL);
		gyre_json_string(writer, "subsystem", name);
		section_save(writer, "config", name);
		gyre_json_end(writer);
	}
	gyre_json_end(writer);
	gyre_json_end(writer);
}

static int rpc_save(struct gyre_call *call, void *args, struct gyre_error *err)
{
	config_save(gyre_call_result(call));
	return 0;
}

GYRE_METHOD(framework_save_config, rpc_save, NULL,
	    "Gives the whole config as it is at one instant; save_config uses it",
	    .read_only = true, .print = GYRE_PRINT_JSON);

static int rpc_get_subsystems(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *result = gyre_call_result(call);

	gyre_json_begin_array(result, NULL);
	for (const char *name = NULL; (name = section_next(name));) {
		unsigned int rank = section_rank(name);

		gyre_json_begin_object(result, NULL);
		gyre_json_string(result, "subsystem", name);
		gyre_json_begin_array(result, "depends_on");
		if (rank == GYRE_ARRAY_SIZE(sections)) {
			gyre_json_string(result, NULL, "bdev");
		} else {
			const char *const *others = sections[rank].depends_on;

			for (size_t i = 0; i < GYRE_ARRAY_SIZE(sections->depends_on) && others[i];
			     i++)
				gyre_json_string(result, NULL, others[i]);
		}
		gyre_json_end(result);
		gyre_json_end(result);
	}
	gyre_json_end(result);
	return 0;
}

GYRE_METHOD(framework_get_subsystems, rpc_get_subsystems, NULL,
	    "Lists the config sections, in dependency order", .old_name = "get_subsystems",
	    .print = GYRE_PRINT_JSON);

struct config_args {
	const char *name;
	bool with_batches;
};

static const struct gyre_param config_params[] = {
	GYRE_PARAM(struct config_args, name, "name", "The section", .required = true),
	GYRE_PARAM(struct config_args, with_batches,
		   "? =", "Allow batches in the list; Gyre never writes any"),
	{ 0 },
};

static int rpc_get_config(struct gyre_call *call, void *args, struct gyre_error *err)
{
	const struct config_args *wanted = args;
	struct gyre_suggestion suggestion = { .wrong = wanted->name };

	for (const char *name = NULL; (name = section_next(name));) {
		if (!strcmp(name, wanted->name)) {
			section_save(gyre_call_result(call), NULL, name);
			return 0;
		}
		gyre_suggest(&suggestion, name);
	}
	return gyre_fail(err, -EINVAL, "there is no section \"%s\"%s", wanted->name,
			 suggestion.text);
}

GYRE_METHOD(framework_get_config, rpc_get_config, config_params,
	    "Lists the calls that recreate one config section", .old_name = "get_subsystem_config",
	    .print = GYRE_PRINT_JSON);
