/* Keeping a call's arguments, and writing them back as JSON, through the parameter table. */
#include "params.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

const char *(*param_fleeting_bdev)(const char *uuid);

/* A copy is one allocation. A first pass, with no memory, measures it. */
struct copier {
	char *memory;
	size_t used;
};

/* Returns the copy; while measuring, the original, which is then only read. */
static void *keep(struct copier *copier, const void *data, size_t size)
{
	size_t offset = copier->used;

	copier->used += (size + alignof(max_align_t) - 1) & -alignof(max_align_t);
	if (!copier->memory)
		return (void *)data;
	return size ? memcpy(copier->memory + offset, data, size) : copier->memory;
}

static void keep_string(struct copier *copier, const char **text)
{
	const char *copy = *text ? keep(copier, *text, strlen(*text) + 1) : NULL;

	if (copier->memory)
		*text = copy;
}

static void keep_strings(struct copier *copier, struct gyre_strings *list)
{
	const char **items = keep(copier, list->items, list->count * sizeof(*items));

	for (size_t i = 0; i < list->count; i++)
		keep_string(copier, &items[i]);
	if (copier->memory)
		list->items = items;
}

static void keep_fields(struct copier *copier, const struct gyre_param *table, char *base)
{
	param_for_each(walk, table) {
		const struct gyre_param *param = walk.param;
		void *field = base + walk.offset;

		if (param->type == GYRE_PARAM_STRING) {
			keep_string(copier, field);
		} else if (param->type == GYRE_PARAM_OBJECT) {
			keep_fields(copier, param->fields, field);
		} else if (param->type == GYRE_PARAM_STRINGS) {
			keep_strings(copier, field);
		} else if (param->type == GYRE_PARAM_MAP) {
			keep_strings(copier, &((struct gyre_map *)field)->keys);
			keep_strings(copier, &((struct gyre_map *)field)->values);
		} else if (param->type == GYRE_PARAM_STRUCTS) {
			struct gyre_structs *list = field;
			size_t stride = params_size(param->fields);
			char *items = keep(copier, list->items, list->count * stride);

			for (size_t i = 0; i < list->count; i++)
				keep_fields(copier, param->fields, items + i * stride);
			if (copier->memory)
				list->items = items;
		}
	}
}

void *gyre_args_copy(const struct gyre_param *params, const void *args)
{
	struct copier copier = { 0 };

	keep_fields(&copier, params, keep(&copier, args, params_size(params)));
	copier = (struct copier){ .memory = calloc(1, copier.used + 1) };
	if (copier.memory)
		keep_fields(&copier, params, keep(&copier, args, params_size(params)));
	return copier.memory;
}

void gyre_args_free(void *args)
{
	free(args);
}

/* Whether the field says that its parameter was not given. */
static bool is_absent(const struct gyre_param *param, const void *field)
{
	switch (param->type) {
	case GYRE_PARAM_BOOL:
		return param->own && param_load(param, field) == param_default(param);
	case GYRE_PARAM_UINT:
	case GYRE_PARAM_INT:
		return param_load(param, field) == param_default(param) &&
		       !param_in_bounds(param, param_default(param));
	case GYRE_PARAM_STRING:
		return !*(const char *const *)field;
	case GYRE_PARAM_UUID:
		return gyre_is_zero(field, sizeof(struct gyre_uuid));
	case GYRE_PARAM_STRINGS:
		return !param->required && !((const struct gyre_strings *)field)->count;
	case GYRE_PARAM_STRUCTS:
		return !param->required && !((const struct gyre_structs *)field)->count;
	case GYRE_PARAM_MAP:
		return !param->required && !((const struct gyre_map *)field)->keys.count;
	case GYRE_PARAM_OBJECT:
		param_for_each(walk, param->fields) {
			if (walk.param->required &&
			    is_absent(walk.param, (const char *)field + walk.offset))
				return true;
		}
		return !params_size(param->fields);
	default:
		return true;
	}
}

/* A RAM disk comes back under a new UUID, so the state file must neither give nor use its old. */
static const char *fleeting_name(const struct gyre_json_writer *writer, const char *text)
{
	if (!gyre_rpc_saves_state(writer) || !param_fleeting_bdev ||
	    strlen(text) != GYRE_UUID_TEXT_SIZE - 1)
		return NULL;
	return param_fleeting_bdev(text);
}

static void write_string(struct gyre_json_writer *writer, const char *key, const char *text)
{
	gyre_json_string(writer, key, fleeting_name(writer, text) ?: text);
}

static void write_object(struct gyre_json_writer *writer, const char *key,
			 const struct gyre_param *table, const void *args)
{
	gyre_json_begin_object(writer, key);
	gyre_args_write(writer, table, args);
	gyre_json_end(writer);
}

static void write_field(struct gyre_json_writer *writer, const struct gyre_param *param,
			const void *field)
{
	const struct gyre_strings *strings = field;
	const struct gyre_structs *structs = field;
	const struct gyre_map *map = field;
	const char *key = param_name(param);
	char uuid[GYRE_UUID_TEXT_SIZE];

	switch (param->type) {
	case GYRE_PARAM_BOOL:
		gyre_json_bool(writer, key, *(const bool *)field);
		break;
	case GYRE_PARAM_STRING:
		write_string(writer, key, *(const char *const *)field);
		break;
	case GYRE_PARAM_UUID:
		if (!fleeting_name(writer, gyre_uuid_format(field, uuid)))
			gyre_json_string(writer, key, uuid);
		break;
	case GYRE_PARAM_STRINGS:
		gyre_json_begin_array(writer, key);
		for (size_t i = 0; i < strings->count; i++)
			write_string(writer, NULL, strings->items[i]);
		gyre_json_end(writer);
		break;
	case GYRE_PARAM_STRUCTS:
		gyre_json_begin_array(writer, key);
		for (size_t i = 0; i < structs->count; i++)
			write_object(writer, NULL, param->fields,
				     (char *)structs->items + i * params_size(param->fields));
		gyre_json_end(writer);
		break;
	case GYRE_PARAM_MAP:
		gyre_json_begin_object(writer, key);
		for (size_t i = 0; i < map->keys.count; i++)
			gyre_json_string(writer, map->keys.items[i], map->values.items[i]);
		gyre_json_end(writer);
		break;
	case GYRE_PARAM_OBJECT:
		write_object(writer, key, param->fields, field);
		break;
	default:
		param_write_integer(writer, key, param, param_load(param, field));
	}
}

void gyre_args_write(struct gyre_json_writer *writer, const struct gyre_param *params,
		     const void *args)
{
	param_for_each(walk, params) {
		const void *field = (const char *)args + walk.offset;

		if ((!walk.param->secret || gyre_rpc_saves_state(writer)) &&
		    !is_absent(walk.param, field))
			write_field(writer, walk.param, field);
	}
}
