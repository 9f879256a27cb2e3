/* The registry of methods, calls to them, and remembered options. All need the control lock. */
#ifndef RPC_METHOD_H
#define RPC_METHOD_H

#include "params.h"

#include <gyre/control.h>

#define RPC_PARSE_ERROR	     (-32700)
#define RPC_INVALID_REQUEST  (-32600)
#define RPC_METHOD_NOT_FOUND (-32601)

/* What a caller may reach. Each list has commas, or is NULL for no restriction. */
struct policy {
	const char *allowed; /* methods */
	const char *skip;    /* config sections */
	bool stopping;	     /* atomic: the server takes no more calls */
};

/* For a server's own: copies the lists, and is false if there is no memory. Any thread. */
bool policy_init(struct policy *policy, const char *allowed, const char *skip);
void policy_stop(struct policy *policy);
void policy_free(struct policy *policy);

static inline bool policy_is_stopping(const struct policy *policy)
{
	return policy && __atomic_load_n(&policy->stopping, __ATOMIC_RELAXED);
}

/* Set policy, which may be NULL, and zero the rest. */
struct gyre_call {
	const struct policy *policy;
	bool settles_later; /* the caller sees to method_settle */
	struct decoded decoded;
	struct gyre_json_writer *writer;
	/* The outcome. */
	char *result; /* JSON text, for free() */
	int code;
	char message[320]; /* empty, unless it replaces the error's */
};

/* Whether a list with commas holds the name. list may be NULL. */
bool list_contains(const char *list, const char *name);

/* In order of name. Start from NULL. */
const struct gyre_method *method_next(const struct gyre_method *previous);

bool method_is_allowed(const struct gyre_method *method, const struct policy *policy);

/* By either name; else NULL, and -ENOSYS with a hint in err. policy may be NULL. */
const struct gyre_method *method_find(const char *name, const struct policy *policy,
				      struct gyre_error *err);

/* Checks a call without making it. culprit receives the value at fault, or NULL. */
int method_check(const struct gyre_method *method, const struct gyre_json *params,
		 const struct gyre_json **culprit, struct gyre_error *err);

/* If set, it follows each handler, and waits for what has been set going since the given time. */
extern void (*method_settle)(uint64_t call_began);

/* Returns the handler's -errno. err must not be NULL. */
int method_call(const struct gyre_method *method, const struct gyre_json *params,
		struct gyre_call *call, struct gyre_error *err);

/* Room for this much of a result is found before the call is made. */
#define CALL_RESULT_ROOM 4096

/* The error of a call that succeeded, and whose result cannot be passed on. Returns -ENOMEM. */
int method_lose_result(const struct gyre_method *method, struct gyre_call *call,
		       struct gyre_error *err);

/* The sum of the calls to one options method, for one value of its key. */
struct options {
	const struct gyre_method *method;
	struct gyre_json *params;
	struct options *next;
};

/* Adds params to what is remembered. Pass the sum on to options_commit or options_free. */
int options_prepare(const struct gyre_method *method, const struct gyre_json *params,
		    struct options **sum, struct gyre_error *err);
void options_commit(struct options *sum);
void options_free(struct options *sum);

/* What is remembered, or NULL. key is NULL for a method that has none. */
const struct gyre_json *options_find(const char *method, const char *key);

/* Writes the calls that belong in this section. */
void options_save(struct gyre_json_writer *writer, const char *section);

#endif
