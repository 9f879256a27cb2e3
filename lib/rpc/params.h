/* Parameter tables: walking them, and decoding JSON through them. */
#ifndef RPC_PARAMS_H
#define RPC_PARAMS_H

#include "json_internal.h"

#include <gyre/rpc.h>

#define PARAM_MAX_INCLUDES 8

/* A position in a table and in those that it includes. */
struct param_walk {
	const struct gyre_param *param;
	size_t offset; /* of param's field, from the start of the outermost struct */
	unsigned int depth;
	struct {
		const struct gyre_param *next;
		size_t base;
	} levels[PARAM_MAX_INCLUDES];
};

bool param_walk_next(struct param_walk *walk);

/* Declares walk. table may be NULL. */
#define param_for_each(walk, table) \
	for (struct param_walk walk = { .levels[0].next = (table) }; param_walk_next(&walk);)

const char *param_name(const struct gyre_param *param);

/* The size of the struct that the table fills. */
size_t params_size(const struct gyre_param *table);

/* The object's value for this parameter, under either name. A null counts as none. */
const struct gyre_json *param_find_value(const struct gyre_param *param,
					 const struct gyre_json *object);

/* Integers travel as 64 bits, sign-extended if the field is signed. */
uint64_t param_load(const struct gyre_param *param, const void *field);
void param_store(const struct gyre_param *param, void *field, uint64_t value);
uint64_t param_default(const struct gyre_param *param);
void param_bounds(const struct gyre_param *param, int64_t *min, uint64_t *max);
bool param_in_bounds(const struct gyre_param *param, uint64_t value);

/* Writes an integer, or the name that it has among the choices. */
void param_write_integer(struct gyre_json_writer *writer, const char *key,
			 const struct gyre_param *param, uint64_t value);

/* Set by the block layer: the name of the fleeting bdev that has this UUID, or NULL. */
extern const char *(*param_fleeting_bdev)(const char *uuid);

/* A method's decoded arguments. Their strings point into the JSON value. Starts as all zeroes. */
struct decoded {
	void *args;
	size_t size;
	bool *given;			 /* by the field's offset */
	const struct gyre_json *culprit; /* after a failure: the value at fault, if there is one */
	struct allocation *allocations;
};

/* params may be NULL. With notices, logs each tuning parameter that is off its default. */
int params_decode(const struct gyre_method *method, const struct gyre_json *params, bool notices,
		  struct decoded *decoded, struct gyre_error *err);
/* Needed after a failure too. */
void decoded_free(struct decoded *decoded);

#endif
