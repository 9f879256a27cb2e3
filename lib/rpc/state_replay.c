/* The state file's calls: each is pending until it has succeeded, or the operator has dropped it.
 */
#include "config.h"
#include "lines.h"
#include "reactor/reactor.h"
#include "state.h"

#include <gyre/log.h>
#include <gyre/object.h>
#include <stdlib.h>
#include <string.h>

#define MAX_REPORTS 100

struct pending {
	struct gyre_list link;
	uint32_t id;
	char *line;
	struct gyre_json *call;
	const char *method_name;
	const struct gyre_method *method; /* NULL if this program lacks it */
	const struct gyre_json *params;
	int code; /* of the last attempt in this replay; 0 before the first */
	char *error;
	/* With a reference: what its first parameter named, when it failed. They go together. */
	struct gyre_object *subject;
	struct pending *next_rival;
};

static struct gyre_list calls = GYRE_LIST_INIT(calls);
static uint32_t last_id;
static bool replaying;
static const struct pending *attempted; /* the call that the replay is making */

static void forget(struct pending *pending)
{
	gyre_list_remove(&pending->link);
	if (pending->subject)
		gyre_object_put(pending->subject);
	gyre_json_free(pending->call);
	free(pending->line);
	free(pending->error);
	free(pending);
}

void pending_clear(void)
{
	gyre_list_for_each_safe(struct pending, pending, &calls, link)
		forget(pending);
}

static struct pending *add(const char *line, size_t size, struct gyre_error *err)
{
	struct pending *pending = calloc(1, sizeof(*pending));
	int rc = -ENOMEM;

	if (pending) {
		gyre_list_append(&calls, &pending->link);
		pending->line = strndup(line, size);
		/* The parser's own message could quote a secret. */
		rc = pending->line ? gyre_json_parse(line, size, &pending->call, NULL) : -ENOMEM;
		pending->method_name = gyre_json_as_string(gyre_json_get(pending->call, "method"));
	}
	if (!rc && pending->method_name) {
		pending->id = ++last_id;
		pending->method = method_find(pending->method_name, NULL, NULL);
		pending->params = gyre_json_get(pending->call, "params");
		return pending;
	}
	if (pending)
		forget(pending);
	if (rc == -ENOMEM)
		gyre_error_set(err, rc, "out of memory");
	else
		gyre_error_set(err, -EILSEQ, "it is not a JSON object with a \"method\"");
	return NULL;
}

int pending_parse(const char *path, const char *text, struct gyre_error *err)
{
	for (uint32_t number = 2; *text; number++) {
		size_t size = strcspn(text, "\n");

		if (strspn(text, " \t\r") < size && !add(text, size, err))
			return gyre_fail(
				err, err->code,
				"the state file %s is refused, and left as it is: line %u: %s",
				path, number, err->message);
		text += size + (text[size] != '\0');
	}
	return 0;
}

static bool mentions(const struct gyre_json *value, const char *name)
{
	const char *text = gyre_json_as_string(value);

	for (size_t i = 0; i < gyre_json_count(value); i++)
		if (mentions(gyre_json_at(value, i), name))
			return true;
	return text && !strcmp(text, name);
}

static bool mentions_an_object(const struct gyre_json *value)
{
	const char *text = gyre_json_as_string(value);

	for (size_t i = 0; i < gyre_json_count(value); i++)
		if (mentions_an_object(gyre_json_at(value, i)))
			return true;
	return text && object_find_any(text);
}

/*
 * Waits for examine before the next call, or with NULL before whatever follows. A run of devices
 * that stand on nothing does not wait, so that thousands are examined side by side.
 */
static void settle_before(const struct pending *next)
{
	static const struct gyre_method *last_method;
	static uint64_t settled;

	if (method_settle &&
	    (!next || next->method != last_method || mentions_an_object(next->params))) {
		method_settle(settled);
		settled = gyre_clock();
	}
	last_method = next ? next->method : NULL;
}

static const char *name_of(const struct pending *pending)
{
	return gyre_json_as_string(gyre_json_get(pending->params, "name"));
}

/* Such as two paths of one controller, of which neither needs the other. */
static bool is_sibling(const struct pending *pending, const struct pending *rival)
{
	return pending->method == rival->method && name_of(pending) &&
	       !strcmp(name_of(pending), name_of(rival));
}

/*
 * A rival is a failed call whose name something else has taken since. What was made for its device
 * must not be put on that other one, least of all under the same identity.
 */
static int attempt(const struct pending *pending, const struct pending *rivals,
		   struct gyre_error *err)
{
	struct gyre_call call = { .settles_later = true };
	int rc;

	if (!pending->method) {
		method_find(pending->method_name, NULL, err);
		return -ENOSYS;
	}
	for (const struct pending *rival = rivals; rival; rival = rival->next_rival)
		if (mentions(pending->params, name_of(rival)) && !is_sibling(pending, rival))
			return gyre_fail(err, -ENODEV, "%s: it needs the \"%s\" of pending call %u",
					 pending->method_name, name_of(rival), rival->id);
	settle_before(pending);
	attempted = pending;
	rc = method_call(pending->method, pending->params, &call, err);
	attempted = NULL;
	free(call.result);
	return rc;
}

bool state_delays_host(const char *subnqn, const char *hostnqn)
{
	return state_is_restoring() &&
	       !(attempted && config_is_attach(attempted->method) &&
		 mentions(attempted->params, subnqn) && mentions(attempted->params, hostnqn));
}

static void note_failure(struct pending *pending, int code, const struct gyre_error *err)
{
	const char *first = gyre_json_as_string(gyre_json_at(pending->params, 0));

	pending->code = code;
	free(pending->error);
	pending->error = strdup(err->message);
	if (!pending->subject && first && (pending->subject = object_find_any(first)))
		gyre_object_get(pending->subject);
}

bool pending_add_lost(const char *line)
{
	struct gyre_error err;
	struct pending *pending = add(line, strlen(line), &err);

	if (!pending && err.code == -ENOMEM)
		return false;
	if (!pending) {
		gyre_log(GYRE_LOG_ERROR, "a lost device leaves the state file: %s", err.message);
		return true;
	}
	gyre_error_set(&err, -ENODEV, "%s: its device went while the program ran",
		       pending->method_name);
	note_failure(pending, err.code, &err);
	gyre_log_limited(GYRE_LOG_WARNING, "kept as pending call %u: %s", pending->id, err.message);
	return true;
}

/* Returns whether a call lacked something that another may have brought. */
static bool run_pass(enum gyre_stage stage)
{
	struct pending *rivals = NULL;
	bool lacking = false, progress = false;
	struct gyre_error err;

	gyre_list_for_each_safe(struct pending, pending, &calls, link) {
		int rc = pending->code;

		if ((pending->method ? pending->method->stage : GYRE_STAGE_OBJECTS) != stage)
			continue;
		if (!rc || rc == -ENODEV || rc == -ENOENT) {
			rc = attempt(pending, rivals, &err);
			if (!rc) {
				forget(pending);
				progress = true;
				continue;
			}
			note_failure(pending, rc, &err);
		}
		lacking |= rc == -ENODEV || rc == -ENOENT;
		if (name_of(pending) && object_find_any(name_of(pending))) {
			pending->next_rival = rivals;
			rivals = pending;
		}
	}
	settle_before(NULL);
	return lacking && progress;
}

/* Makes a listener's call early. The attaches that wait for it are then tried again. */
static void open_early(struct pending *listener)
{
	struct gyre_error err;
	int rc = attempt(listener, NULL, &err);

	if (rc) {
		note_failure(listener, rc, &err);
		return;
	}
	gyre_list_for_each(struct pending, pending, &calls, link)
		if (config_is_attach(pending->method) &&
		    config_listens_for(listener->method, listener->params, pending->params))
			pending->code = 0;
	forget(listener);
}

/* Returns whether an attach waited for a listener of the file's own. */
static bool open_awaited_listener(void)
{
	gyre_list_for_each(struct pending, attach, &calls, link) {
		if (!config_is_attach(attach->method))
			continue;
		gyre_list_for_each(struct pending, other, &calls, link) {
			if (!other->code &&
			    config_listens_for(other->method, other->params, attach->params)) {
				open_early(other);
				return true;
			}
		}
	}
	return false;
}

static const char *error_of(const struct pending *pending)
{
	return pending->error ? pending->error : "out of memory";
}

static void report(void)
{
	size_t count = 0;

	gyre_list_for_each(struct pending, pending, &calls, link)
		if (count++ < MAX_REPORTS)
			gyre_log(GYRE_LOG_ERROR, "not restored, and kept as pending call %u: %s",
				 pending->id, error_of(pending));
	if (count)
		gyre_log(GYRE_LOG_WARNING,
			 "pending calls: %zu; see state_get_status, state_retry and state_drop",
			 count);
}

/* A replay waits in its calls, and the list must not change under it. */
static void await_replay(void)
{
	while (replaying)
		gyre_control_wait(GYRE_NEVER);
}

static bool is_orphan(const struct pending *pending)
{
	return pending->subject && gyre_object_is_dying(pending->subject);
}

static void forget_orphans(void)
{
	gyre_list_for_each_safe(struct pending, pending, &calls, link) {
		if (!is_orphan(pending))
			continue;
		gyre_log(GYRE_LOG_NOTICE, "pending call %u, to %s, is dropped with \"%s\"",
			 pending->id, pending->method_name, gyre_object_name(pending->subject));
		forget(pending);
	}
}

void pending_replay(void)
{
	static const enum gyre_stage stages[] = { GYRE_STAGE_OPTIONS, GYRE_STAGE_OBJECTS,
						  GYRE_STAGE_LISTENERS };

	await_replay();
	forget_orphans();
	replaying = true;
	gyre_list_for_each(struct pending, pending, &calls, link)
		pending->code = 0;
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(stages); i++)
		while (run_pass(stages[i]) ||
		       (stages[i] == GYRE_STAGE_OBJECTS && open_awaited_listener()))
			;
	report();
	replaying = false;
	gyre_control_notify();
}

size_t pending_count(void)
{
	size_t count = 0;

	gyre_list_for_each(struct pending, pending, &calls, link)
		count++;
	return count;
}

static bool matches(const struct pending *pending, const char *method, const char *first,
		    const char *second)
{
	return !strcmp(pending->method_name, method) && mentions(pending->params, first) &&
	       mentions(pending->params, second);
}

bool pending_has(const char *method, const char *first, const char *second)
{
	gyre_list_for_each(struct pending, pending, &calls, link)
		if (matches(pending, method, first, second))
			return true;
	return false;
}

bool pending_cancel(const char *method, const char *first, const char *second)
{
	bool found = false;

	/* A replay's own call would wait for that replay to end. */
	if (replaying && (state_is_restoring() || state_change_is_nested()))
		return false;
	await_replay();
	gyre_list_for_each_safe(struct pending, pending, &calls, link) {
		if (matches(pending, method, first, second)) {
			forget(pending);
			found = true;
		}
	}
	return found;
}

bool pending_save(struct bytes *text)
{
	struct lines running;
	bool done;

	if (!replaying)
		forget_orphans();
	if (gyre_list_empty(&calls))
		return true;
	done = lines_init(&running, text->data);
	gyre_list_for_each_safe(struct pending, pending, &calls, link) {
		if (!done || is_orphan(pending))
			continue;
		/* Otherwise it has come back by itself, or been made again by hand. */
		if (!lines_have(&running, pending->line))
			done = bytes_append(text, pending->line, strlen(pending->line)) &&
			       bytes_append(text, "\n", 1);
		else if (!replaying)
			forget(pending);
	}
	lines_free(&running);
	return done;
}

bool pending_describe(struct gyre_json_writer *writer)
{
	gyre_list_for_each(struct pending, pending, &calls, link) {
		struct decoded decoded = { 0 };
		struct gyre_error unwanted;
		int rc = -ENOSYS;

		gyre_json_begin_object(writer, NULL);
		gyre_json_uint(writer, "id", pending->id);
		gyre_json_string(writer, "method", pending->method_name);
		/* Only a method's table tells which parameters are secret. */
		if (pending->method)
			rc = params_decode(pending->method, pending->params, false, &decoded,
					   &unwanted);
		if (!rc) {
			gyre_json_begin_object(writer, "params");
			gyre_args_write(writer, pending->method->params, decoded.args);
			gyre_json_end(writer);
		}
		decoded_free(&decoded);
		if (rc == -ENOMEM)
			return false;
		gyre_json_string(writer, "error", error_of(pending));
		gyre_json_end(writer);
	}
	return true;
}

size_t pending_drop(uint32_t id, const char *name)
{
	size_t count = 0;

	await_replay();
	gyre_list_for_each_safe(struct pending, pending, &calls, link) {
		if (id ? pending->id == id : mentions(pending->params, name)) {
			forget(pending);
			count++;
		}
	}
	return count;
}
