/* What the JSON files share with the rest of lib/rpc: the tree and the scanner. */
#ifndef RPC_JSON_INTERNAL_H
#define RPC_JSON_INTERNAL_H

#include "bytes.h"

#include <gyre/json.h>

GYRE_BEGIN_DECLS

#define JSON_MAX_SIZE  (16u << 20)
#define JSON_MAX_DEPTH 64

/* A parsed value takes far more memory than its text, so their number has a limit of its own. */
#define JSON_MAX_VALUES (1u << 20)

struct gyre_json {
	enum gyre_json_type type;
	uint32_t line, column; /* of a member's key, or else of the value */
	uint32_t count;
	struct gyre_json *items;
	char *key;
	char *text;	    /* a string, or a number as it was written */
	uint64_t magnitude; /* of a whole number or a bool */
	bool whole, negative;
};

/* "a string", "a list" and so on, for messages. */
const char *json_type_name(enum gyre_json_type type);

/* Follows the nesting of a text that arrives in pieces. It starts as all zeroes. */
struct json_scanner {
	enum {
		SCAN_PLAIN,
		SCAN_STRING,
		SCAN_ESCAPE,
		SCAN_SLASH,
		SCAN_LINE_COMMENT,
		SCAN_BLOCK_COMMENT,
		SCAN_BLOCK_STAR,
	} state;
	uint32_t depth, values;
};

/*
 * Takes the byte that follows the last one in the same buffer, and blanks it if it is part of a
 * comment. Returns NULL, or what is wrong.
 */
const char *json_scan(struct json_scanner *scanner, char *byte);

/* Writes a value that is already JSON text. */
void json_write_text(struct gyre_json_writer *writer, const char *key, const char *text);
/* For the state file: it takes any number of values, and puts each on a line. */
struct gyre_json_writer *json_writer_create_state(void);
char *json_writer_finish_state(struct gyre_json_writer *writer);
/* Makes room for that much more text. False if there is no memory; the writer can go on. */
bool json_writer_reserve(struct gyre_json_writer *writer, size_t size);
void json_writer_fail(struct gyre_json_writer *writer);
bool json_writer_is_empty(const struct gyre_json_writer *writer);
/* Frees the writer, and parses what it holds. */
int json_writer_parse(struct gyre_json_writer *writer, struct gyre_json **value,
		      struct gyre_error *err);

GYRE_END_DECLS

#endif
