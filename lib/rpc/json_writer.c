/* The streaming JSON writer. */
#include "json_internal.h"
#include "util/utf8.h"

#include <gyre/rpc.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct gyre_json_writer {
	struct bytes text;
	bool failed;
	bool for_state;
	bool has_value; /* at the current level */
	unsigned int depth;
	char closers[JSON_MAX_DEPTH];
};

static void put(struct gyre_json_writer *writer, const char *data, size_t size)
{
	if (!writer->failed && !bytes_append(&writer->text, data, size))
		writer->failed = true;
}

/* How many bytes of ASCII, from the start, need no escape. */
static size_t plain_length(const char *text)
{
	const uint8_t *at = (const uint8_t *)text;

	while (*at >= ' ' && *at < 0x80 && *at != '"' && *at != '\\')
		at++;
	return at - (const uint8_t *)text;
}

static void put_string(struct gyre_json_writer *writer, const char *text)
{
	put(writer, "\"", 1);
	while (*text) {
		size_t length = plain_length(text) ?: utf8_length(text);
		char escape[8];

		if (!length)
			put(writer, "\\ufffd", 6);
		else if (*text == '"' || *text == '\\')
			put(writer, *text == '"' ? "\\\"" : "\\\\", 2);
		else if ((uint8_t)*text < ' ')
			put(writer, escape,
			    snprintf(escape, sizeof(escape), "\\u%04x", (uint8_t)*text));
		else
			put(writer, text, length);
		text += GYRE_MAX(length, 1);
	}
	put(writer, "\"", 1);
}

/* Writes what comes before a value. False if the writer has failed. */
static bool start_value(struct gyre_json_writer *writer, const char *key)
{
	bool in_object;

	if (!writer)
		return false;
	in_object = writer->depth && writer->closers[writer->depth - 1] == '}';
	if (in_object != (key != NULL) ||
	    (!writer->depth && writer->has_value && !writer->for_state))
		writer->failed = true;
	if (writer->has_value)
		put(writer, writer->depth ? "," : "\n", 1);
	if (key) {
		put_string(writer, key);
		put(writer, ":", 1);
	}
	writer->has_value = true;
	return !writer->failed;
}

static void begin(struct gyre_json_writer *writer, const char *key, const char brackets[2])
{
	if (!start_value(writer, key))
		return;
	if (writer->depth == JSON_MAX_DEPTH) {
		writer->failed = true;
		return;
	}
	put(writer, brackets, 1);
	writer->closers[writer->depth++] = brackets[1];
	writer->has_value = false;
}

void gyre_json_begin_object(struct gyre_json_writer *writer, const char *key)
{
	begin(writer, key, "{}");
}

void gyre_json_begin_array(struct gyre_json_writer *writer, const char *key)
{
	begin(writer, key, "[]");
}

void gyre_json_end(struct gyre_json_writer *writer)
{
	if (!writer || !writer->depth) {
		json_writer_fail(writer);
		return;
	}
	put(writer, &writer->closers[--writer->depth], 1);
	writer->has_value = true;
}

void json_write_text(struct gyre_json_writer *writer, const char *key, const char *text)
{
	if (start_value(writer, key))
		put(writer, text, strlen(text));
}

void gyre_json_null(struct gyre_json_writer *writer, const char *key)
{
	json_write_text(writer, key, "null");
}

void gyre_json_bool(struct gyre_json_writer *writer, const char *key, bool value)
{
	json_write_text(writer, key, value ? "true" : "false");
}

void gyre_json_int(struct gyre_json_writer *writer, const char *key, int64_t value)
{
	char text[24];

	snprintf(text, sizeof(text), "%" PRId64, value);
	json_write_text(writer, key, text);
}

void gyre_json_uint(struct gyre_json_writer *writer, const char *key, uint64_t value)
{
	char text[24];

	snprintf(text, sizeof(text), "%" PRIu64, value);
	json_write_text(writer, key, text);
}

void gyre_json_double(struct gyre_json_writer *writer, const char *key, double value)
{
	char text[32], *comma;

	snprintf(text, sizeof(text), "%.15g", value);
	/* The application may have set a locale with a decimal comma. */
	comma = strchr(text, ',');
	if (comma)
		*comma = '.';
	json_write_text(writer, key, isfinite(value) ? text : "null");
}

void gyre_json_string(struct gyre_json_writer *writer, const char *key, const char *value)
{
	if (!value)
		gyre_json_null(writer, key);
	else if (start_value(writer, key))
		put_string(writer, value);
}

void gyre_json_printf(struct gyre_json_writer *writer, const char *key, const char *format, ...)
{
	va_list args;
	char *text;
	int size;

	va_start(args, format);
	size = vasprintf(&text, format, args);
	va_end(args);
	if (size < 0) {
		json_writer_fail(writer);
		return;
	}
	gyre_json_string(writer, key, text);
	free(text);
}

void gyre_json_uuid(struct gyre_json_writer *writer, const char *key, const struct gyre_uuid *uuid)
{
	char text[GYRE_UUID_TEXT_SIZE];

	gyre_json_string(writer, key, gyre_uuid_format(uuid, text));
}

void gyre_json_value(struct gyre_json_writer *writer, const char *key,
		     const struct gyre_json *value)
{
	if (!value || value->type == GYRE_JSON_NULL) {
		gyre_json_null(writer, key);
	} else if (value->type == GYRE_JSON_BOOL) {
		gyre_json_bool(writer, key, value->magnitude);
	} else if (value->type == GYRE_JSON_NUMBER) {
		json_write_text(writer, key, value->text);
	} else if (value->type == GYRE_JSON_STRING) {
		gyre_json_string(writer, key, value->text);
	} else {
		begin(writer, key, value->type == GYRE_JSON_ARRAY ? "[]" : "{}");
		for (uint32_t i = 0; i < value->count; i++)
			gyre_json_value(writer, value->items[i].key, &value->items[i]);
		gyre_json_end(writer);
	}
}

struct gyre_json_writer *gyre_json_writer_create(void)
{
	return calloc(1, sizeof(struct gyre_json_writer));
}

struct gyre_json_writer *json_writer_create_state(void)
{
	struct gyre_json_writer *writer = gyre_json_writer_create();

	if (writer)
		writer->for_state = true;
	return writer;
}

char *json_writer_finish_state(struct gyre_json_writer *writer)
{
	if (writer)
		put(writer, "\n", writer->has_value);
	return gyre_json_writer_finish(writer);
}

bool gyre_rpc_saves_state(const struct gyre_json_writer *writer)
{
	return writer && writer->for_state;
}

bool json_writer_reserve(struct gyre_json_writer *writer, size_t size)
{
	return writer && !writer->failed && bytes_reserve(&writer->text, size);
}

void json_writer_fail(struct gyre_json_writer *writer)
{
	if (writer)
		writer->failed = true;
}

bool json_writer_is_empty(const struct gyre_json_writer *writer)
{
	return writer && !writer->text.size;
}

char *gyre_json_writer_finish(struct gyre_json_writer *writer)
{
	char *text;

	if (!writer)
		return NULL;
	text = writer->text.data;
	if (writer->failed || writer->depth) {
		free(text);
		text = NULL;
	}
	free(writer);
	return text;
}

int json_writer_parse(struct gyre_json_writer *writer, struct gyre_json **value,
		      struct gyre_error *err)
{
	char *text = gyre_json_writer_finish(writer);
	int rc = text ? gyre_json_parse(text, strlen(text), value, err) : gyre_fail_nomem(err);

	free(text);
	return rc;
}
