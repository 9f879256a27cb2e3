/* Writes a random method's call, with values at the edges of what its table allows. */
#include "invent.h"

#include "rpc/method.h"

#include <stdlib.h>
#include <string.h>

#define CALL_START "{\"method\""

struct inventor {
	struct gyre_json_writer *writer;
	unsigned int seed;
};

static unsigned int below(struct inventor *inventor, unsigned int limit)
{
	return rand_r(&inventor->seed) % limit;
}

#define PICK(inventor, array) (array)[below(inventor, GYRE_ARRAY_SIZE(array))]

static void put_choice(struct inventor *inventor, const char *key, const char *const *choices)
{
	unsigned int count = 1;

	while (choices[count])
		count++;
	gyre_json_string(inventor->writer, key, choices[below(inventor, count)]);
}

static void put_integer(struct inventor *inventor, const char *key, const struct gyre_param *param)
{
	int64_t min;
	uint64_t max;

	param_bounds(param, &min, &max);
	const uint64_t values[] = { min, min, min + 1, max, max + 1, param->def, 1, 512, 4096 };

	param_write_integer(inventor->writer, key, param, PICK(inventor, values));
}

/* There are few names, so that one call finds what another has made. */
static void put_text(struct inventor *inventor, const char *key, const struct gyre_param *param)
{
	static const char *const texts[] = {
		"a",
		"a",
		"a",
		"b",
		"nqn.2016-06.io.example:a",
		"ANY",
		"!a",
		"\xc3\xa9\"",
		"",
		"posix",
		"192.0.2.0/24",
		"[2001:db8::]/32",
	};

	if (param->choices)
		put_choice(inventor, key, param->choices);
	else
		gyre_json_string(inventor->writer, key,
				 strstr(param->field, "nqn") ? texts[4] : PICK(inventor, texts));
}

static void put_object(struct inventor *inventor, const char *key, const struct gyre_param *table);

static void put_list(struct inventor *inventor, const char *key, const struct gyre_param *param)
{
	gyre_json_begin_array(inventor->writer, key);
	for (unsigned int count = below(inventor, 3); count; count--) {
		if (param->type == GYRE_PARAM_STRINGS)
			put_text(inventor, NULL, param);
		else
			put_object(inventor, NULL, param->fields);
	}
	gyre_json_end(inventor->writer);
}

static void put_value(struct inventor *inventor, const char *key, const struct gyre_param *param)
{
	switch (param->type) {
	case GYRE_PARAM_BOOL:
		gyre_json_bool(inventor->writer, key, below(inventor, 2));
		break;
	case GYRE_PARAM_UINT:
	case GYRE_PARAM_INT:
		put_integer(inventor, key, param);
		break;
	case GYRE_PARAM_STRING:
		put_text(inventor, key, param);
		break;
	case GYRE_PARAM_UUID:
		gyre_json_uuid(inventor->writer, key,
			       &(struct gyre_uuid){ { below(inventor, 3) } });
		break;
	case GYRE_PARAM_STRINGS:
	case GYRE_PARAM_STRUCTS:
		put_list(inventor, key, param);
		break;
	case GYRE_PARAM_MAP:
		json_write_text(inventor->writer, key, "{\"a\":\"b\",\"c\":\"\"}");
		break;
	case GYRE_PARAM_OBJECT:
		put_object(inventor, key, param->fields);
		break;
	default:
		json_write_text(inventor->writer, key, param->def_text);
	}
}

static void put_object(struct inventor *inventor, const char *key, const struct gyre_param *table)
{
	unsigned int odds = 2 + below(inventor, 6);

	gyre_json_begin_object(inventor->writer, key);
	param_for_each(walk, table) {
		const struct gyre_param *param = walk.param;
		bool old = param->old_name && !below(inventor, 4);

		if (param->required || !below(inventor, odds))
			put_value(inventor, old ? param->old_name : param_name(param), param);
	}
	gyre_json_end(inventor->writer);
}

/* Half of the time, one that the fence lets run. */
static const struct gyre_method *pick_method(struct inventor *inventor)
{
	const struct gyre_method *chosen = NULL;
	bool any = below(inventor, 2);
	unsigned int count = 0;

	for (const struct gyre_method *method = NULL; (method = method_next(method));)
		if ((any || (method->handler && !method->read_only)) && !below(inventor, ++count))
			chosen = method;
	return chosen;
}

static char *invent_call(struct inventor *inventor)
{
	const struct gyre_method *method = pick_method(inventor);

	inventor->writer = gyre_json_writer_create();
	gyre_json_begin_object(inventor->writer, NULL);
	gyre_json_string(inventor->writer, "method", method->name);
	put_object(inventor, "params", method->params);
	if (below(inventor, 8))
		gyre_json_uint(inventor->writer, "id", below(inventor, 10));
	gyre_json_end(inventor->writer);
	return gyre_json_writer_finish(inventor->writer);
}

static const uint8_t *find_last_call(const uint8_t *data, size_t size)
{
	const uint8_t *last = NULL, *at = data;

	while ((at = memmem(at, data + size - at, CALL_START, strlen(CALL_START))))
		last = at++;
	return last;
}

size_t invent_mutation(uint8_t *data, size_t size, size_t max_size, unsigned int seed)
{
	struct inventor inventor = { .seed = seed };
	const uint8_t *last;
	size_t place, length;
	char *call;

	if (below(&inventor, 4))
		return LLVMFuzzerMutate(data, size, max_size);
	last = find_last_call(data, size);
	place = last ? last - data : 0;
	size = last ? size : 0;
	call = invent_call(&inventor);
	REQUIRE(call);
	length = strlen(call) + 1;
	if (size + length <= max_size) {
		/* In a list calls have commas between them, and elsewhere a line each. */
		call[length - 1] = place && strchr("[,", data[place - 1]) ? ',' : '\n';
		memmove(data + place + length, data + place, size - place);
		memcpy(data + place, call, length);
		size += length;
	}
	free(call);
	return size;
}
