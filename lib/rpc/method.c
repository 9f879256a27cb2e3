/* The registry of methods. */
#include "method.h"
#include "util/sized.h"

#include <gyre/log.h>
#include <stdlib.h>
#include <string.h>

struct entry {
	/* A copy, so that a module built against a shorter struct has zeroes for the rest. */
	struct gyre_method method;
	struct entry *next;
};

static struct entry *entries;

bool list_contains(const char *list, const char *name)
{
	while (list && *list) {
		size_t length = strcspn(list, ", ");

		if (length && length == strlen(name) && !strncmp(list, name, length))
			return true;
		list += length + (list[length] != '\0');
	}
	return false;
}

bool policy_init(struct policy *policy, const char *allowed, const char *skip)
{
	*policy = (struct policy){ .allowed = allowed ? strdup(allowed) : NULL,
				   .skip = skip ? strdup(skip) : NULL };
	return !allowed == !policy->allowed && !skip == !policy->skip;
}

void policy_stop(struct policy *policy)
{
	__atomic_store_n(&policy->stopping, true, __ATOMIC_RELAXED);
	gyre_control_notify();
}

void policy_free(struct policy *policy)
{
	free((char *)policy->allowed);
	free((char *)policy->skip);
}

static const struct gyre_method *lookup(const char *name)
{
	for (const struct entry *entry = entries; entry; entry = entry->next) {
		const struct gyre_method *method = &entry->method;

		if (!strcmp(name, method->name) ||
		    (method->old_name && !strcmp(name, method->old_name)))
			return method;
	}
	return NULL;
}

void gyre_method_register(const struct gyre_method *method)
{
	struct entry **link = &entries, *entry = NULL;
	struct gyre_error err;
	GYRE_CONTROL_SCOPE;

	if (!sized_check(gyre_method, method, &err)) {
		if (lookup(method->name))
			gyre_error_set(&err, -EEXIST, "the name is taken");
		else if (!(entry = calloc(1, sizeof(*entry))))
			gyre_error_set(&err, -ENOMEM, "out of memory");
	}
	if (!entry) {
		gyre_log(GYRE_LOG_ERROR, "cannot add the method %s: %s", method->name, err.message);
		return;
	}
	sized_import(&entry->method, sizeof(entry->method), method);
	if (entry->method.options_section && entry->method.stage == GYRE_STAGE_OBJECTS)
		entry->method.stage = GYRE_STAGE_OPTIONS;
	entry->method.read_only |= strstr(method->name, "_get_") != NULL;

	while (*link && strcmp((*link)->method.name, method->name) < 0)
		link = &(*link)->next;
	entry->next = *link;
	*link = entry;
}

const struct gyre_method *method_next(const struct gyre_method *previous)
{
	struct entry *entry =
		previous ? gyre_container_of(previous, struct entry, method)->next : entries;

	return entry ? &entry->method : NULL;
}

bool method_is_allowed(const struct gyre_method *method, const struct policy *policy)
{
	return !policy || !policy->allowed || list_contains(policy->allowed, method->name) ||
	       (method->old_name && list_contains(policy->allowed, method->old_name));
}

const struct gyre_method *method_find(const char *name, const struct policy *policy,
				      struct gyre_error *err)
{
	const struct gyre_method *method = lookup(name);
	struct gyre_suggestion suggestion = { .wrong = name };

	if (method && method_is_allowed(method, policy))
		return method;
	if (method) {
		gyre_error_set(err, -ENOSYS, "%s is not among this program's --rpcs-allowed", name);
		return NULL;
	}
	while (err && (method = method_next(method))) {
		if (method_is_allowed(method, policy))
			gyre_suggest(&suggestion, method->name);
	}
	gyre_error_set(err, -ENOSYS, "there is no method \"%.100s\"%s", name, suggestion.text);
	return NULL;
}
