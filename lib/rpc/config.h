/* Config files: the readers of each form add calls to a plan, which is then run. */
#ifndef RPC_CONFIG_H
#define RPC_CONFIG_H

#include "method.h"

/* A section's place in dependency order. Those that Gyre does not know share the last. */
unsigned int section_rank(const char *name);

/* Writes every section's calls, one after another. */
void config_save_calls(struct gyre_json_writer *writer);

/* own_export.c: whether a call opens the listener that an attach with these parameters needs. */
bool config_listens_for(const struct gyre_method *method, const struct gyre_json *params,
			const struct gyre_json *attach);
/* Both accept a NULL method. */
bool config_is_attach(const struct gyre_method *method);

struct step {
	const struct gyre_method *method;
	const struct gyre_json *params;
	struct gyre_json *owned; /* params, if the file's own tree does not hold them */
	uint32_t line, column;
	unsigned int rank;
	bool done;
};

struct plan {
	const char *file;
	const struct policy *policy;
	bool by_rpc;
	struct gyre_json *document;
	struct step *steps;
	size_t count, capacity;
};

/* Puts "FILE:LINE:COLUMN: " before the message, and returns -EINVAL. */
int plan_fail(const struct plan *plan, uint32_t line, uint32_t column, struct gyre_error *err,
	      const char *format, ...) GYRE_PRINTF(5, 6);

/* Checks a call to the named method and adds it. Takes step.owned, whatever the result. */
int plan_add(struct plan *plan, const char *method, struct step step, struct gyre_error *err);

/* These take UTF-8 with no byte-order mark. The second needs a NUL at the end, and changes text. */
int config_read_json(struct plan *plan, const char *text, size_t size, struct gyre_error *err);
int config_read_ini(struct plan *plan, char *text, struct gyre_error *err);
bool config_is_ini(const char *text);

/* Reads a file, and converts it from UTF-16 if need be. Free text->data whatever the result. */
int config_read_file(const char *path, struct bytes *text, struct gyre_error *err);

/* Writes the config file that recreates what exists now. Control call. */
void config_save(struct gyre_json_writer *writer);

#endif
