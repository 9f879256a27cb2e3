/* Reading and writing JSON. Any thread may call these, on a value or writer that it owns. */
#ifndef GYRE_JSON_H
#define GYRE_JSON_H

#include <gyre/util.h>

GYRE_BEGIN_DECLS

struct gyre_json;

enum gyre_json_type {
	GYRE_JSON_NULL,
	GYRE_JSON_BOOL,
	GYRE_JSON_NUMBER,
	GYRE_JSON_STRING,
	GYRE_JSON_ARRAY,
	GYRE_JSON_OBJECT,
};

/* Parses one value. Comments and trailing commas pass. An error starts with "LINE:COLUMN: ". */
int gyre_json_parse(const char *text, size_t size, struct gyre_json **value,
		    struct gyre_error *err);
/* Frees what gyre_json_parse made. Accepts NULL. */
void gyre_json_free(struct gyre_json *value);

/* These accept NULL or a value of another type, and then give NULL, 0 or false. */
enum gyre_json_type gyre_json_get_type(const struct gyre_json *value);
const struct gyre_json *gyre_json_get(const struct gyre_json *object, const char *key);
size_t gyre_json_count(const struct gyre_json *array_or_object);
const struct gyre_json *gyre_json_at(const struct gyre_json *array_or_object, size_t index);
const char *gyre_json_key(const struct gyre_json *member);
const char *gyre_json_as_string(const struct gyre_json *value);
bool gyre_json_as_bool(const struct gyre_json *value);
/* False unless the value is a whole number that fits. */
bool gyre_json_as_uint(const struct gyre_json *value, uint64_t *number);
bool gyre_json_as_int(const struct gyre_json *value, int64_t *number);

/*
 * A writer keeps the order of fields, and replaces bytes that are not UTF-8. Its first failure
 * sticks, and shows only at the end, so no call needs checking. key is NULL outside an object.
 */
struct gyre_json_writer;

void gyre_json_begin_object(struct gyre_json_writer *writer, const char *key);
void gyre_json_begin_array(struct gyre_json_writer *writer, const char *key);
/* Closes the innermost object or array. */
void gyre_json_end(struct gyre_json_writer *writer);

void gyre_json_null(struct gyre_json_writer *writer, const char *key);
void gyre_json_bool(struct gyre_json_writer *writer, const char *key, bool value);
void gyre_json_int(struct gyre_json_writer *writer, const char *key, int64_t value);
void gyre_json_uint(struct gyre_json_writer *writer, const char *key, uint64_t value);
void gyre_json_double(struct gyre_json_writer *writer, const char *key, double value);
/* NULL is written as null. */
void gyre_json_string(struct gyre_json_writer *writer, const char *key, const char *value);
/* Writes a string. */
void gyre_json_printf(struct gyre_json_writer *writer, const char *key, const char *format, ...)
	GYRE_PRINTF(3, 4);
void gyre_json_uuid(struct gyre_json_writer *writer, const char *key, const struct gyre_uuid *uuid);
void gyre_json_value(struct gyre_json_writer *writer, const char *key,
		     const struct gyre_json *value);

/* NULL if there is no memory, which every call accepts as a writer that has failed. */
struct gyre_json_writer *gyre_json_writer_create(void);
/* Frees the writer. Returns its text, for free(), or NULL if it failed or holds no whole value. */
char *gyre_json_writer_finish(struct gyre_json_writer *writer);

GYRE_END_DECLS

#endif
