/* Loads a config: checks every call first, then makes them in an order that works. */
#include "config.h"
#include "state.h"
#include "util/sized.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_LINES_NAMED 12

int plan_fail(const struct plan *plan, uint32_t line, uint32_t column, struct gyre_error *err,
	      const char *format, ...)
{
	char cause[sizeof(err->message)];
	va_list args;

	va_start(args, format);
	vsnprintf(cause, sizeof(cause), format, args);
	va_end(args);
	return gyre_fail(err, -EINVAL, "%s:%u:%u: %s", plan->file, line, column, cause);
}

static int plan_grow(struct plan *plan, struct gyre_error *err)
{
	size_t capacity = 2 * plan->capacity + 16;
	struct step *steps = reallocarray(plan->steps, capacity, sizeof(*steps));

	if (!steps)
		return gyre_fail_nomem(err);
	plan->steps = steps;
	plan->capacity = capacity;
	return 0;
}

static int rpc_load(struct gyre_call *call, void *args, struct gyre_error *err);

int plan_add(struct plan *plan, const char *method, struct step step, struct gyre_error *err)
{
	const struct gyre_json *culprit = NULL;
	int rc;

	step.method = method_find(method, plan->policy, err);
	if (!step.method)
		rc = -ENOSYS;
	else if (step.method->handler == rpc_load)
		rc = gyre_fail(err, -EINVAL, "a config cannot load another");
	else
		rc = method_check(step.method, step.params, &culprit, err);
	if (!rc && plan->count == plan->capacity)
		rc = plan_grow(plan, err);
	if (!rc) {
		plan->steps[plan->count++] = step;
		return 0;
	}

	if (culprit && !step.owned)
		return plan_fail(plan, culprit->line, culprit->column, err, "%s", err->message);
	gyre_json_free(step.owned);
	plan_fail(plan, step.line, step.column, err, "%s", err->message);
	return err->code = rc == -ENOMEM ? rc : -EINVAL;
}

static int compare_steps(const void *left, const void *right)
{
	static const int order[] = {
		[GYRE_STAGE_OPTIONS] = 0, [GYRE_STAGE_OBJECTS] = 1, [GYRE_STAGE_LISTENERS] = 2
	};
	const struct step *a = *(struct step *const *)left, *b = *(struct step *const *)right;

	if (a->method->stage != b->method->stage)
		return order[a->method->stage] - order[b->method->stage];
	if (a->rank != b->rank)
		return a->rank < b->rank ? -1 : 1;
	return a < b ? -1 : 1;
}

static int step_run(struct plan *plan, struct step *step, struct gyre_error *err)
{
	struct gyre_call call = { .policy = plan->policy };
	int rc = method_call(step->method, step->params, &call, err);

	free(call.result);
	step->done = !rc;
	/* A client's load goes on, so that a state file does not keep half of it. */
	if (!plan->by_rpc && gyre_call_is_abandoned(&call))
		rc = gyre_fail(err, -EINTR, "the program is stopping");
	if (rc)
		plan_fail(plan, step->line, step->column, err, "%s", err->message);
	return err->code = rc;
}

/* The plan's own listener that this step waits for, or NULL. */
static struct step *awaited_listener(const struct plan *plan, const struct step *step)
{
	if (step->done || !config_is_attach(step->method))
		return NULL;
	for (struct step *other = plan->steps; other < plan->steps + plan->count; other++)
		if (!other->done && config_listens_for(other->method, other->params, step->params))
			return other;
	return NULL;
}

/*
 * Tries each step that is not done, and returns how many succeeded. missing receives the error of
 * the first that lacks something. With in_order, no call overtakes a waiting call to the same
 * method, because order chooses names and namespace numbers.
 */
static int run_pass(struct plan *plan, struct step **steps, size_t count, bool in_order,
		    struct gyre_error *missing, struct gyre_error *err)
{
	const struct gyre_method *waiting[64];
	size_t waiting_count = 0;
	int progress = 0;

	missing->code = 0;
	for (size_t i = 0; i < count; i++) {
		size_t at = 0;
		int rc;

		while (at < waiting_count && waiting[at] != steps[i]->method)
			at++;
		if (steps[i]->done || at < waiting_count)
			continue;
		rc = step_run(plan, steps[i], err);
		if (rc == -EINTR ||
		    (rc && rc != -ENODEV && rc != -ENOENT && !awaited_listener(plan, steps[i])))
			return rc;
		progress += !rc;
		if (rc && !missing->code)
			*missing = *err;
		if (rc && in_order && waiting_count < GYRE_ARRAY_SIZE(waiting))
			waiting[waiting_count++] = steps[i]->method;
	}
	return progress;
}

static int run_stage(struct plan *plan, struct step **steps, size_t count, struct gyre_error *err)
{
	struct gyre_error missing;
	bool in_order = true;

	for (;;) {
		int progress = run_pass(plan, steps, count, in_order, &missing, err);

		if (progress < 0)
			return progress;
		if (!missing.code)
			return 0;
		if (!progress && !in_order) {
			struct step *listener = NULL;

			for (size_t i = 0; i < count && !listener; i++)
				listener = awaited_listener(plan, steps[i]);
			if (!listener)
				return gyre_fail(err, missing.code, "%s", missing.message);
			if (step_run(plan, listener, err))
				return err->code;
		}
		/* A layer may stand before another of its own kind that is its base. */
		in_order = progress;
	}
}

static int plan_run(struct plan *plan, struct gyre_error *err)
{
	struct step **steps = calloc(plan->count + 1, sizeof(*steps));
	int rc = 0;

	if (!steps)
		return gyre_fail_nomem(err);
	for (size_t i = 0; i < plan->count; i++)
		steps[i] = &plan->steps[i];
	qsort(steps, plan->count, sizeof(*steps), compare_steps);

	for (size_t first = 0, end = 0; first < plan->count && !rc; first = end) {
		while (end < plan->count &&
		       steps[end]->method->stage == steps[first]->method->stage)
			end++;
		rc = run_stage(plan, steps + first, end - first, err);
	}
	free(steps);
	return rc;
}

/*
 * They are not undone: a call may have formatted a disk, or deleted what was there before, and
 * other clients may have built on what it made.
 */
static void report_kept(const struct plan *plan, struct gyre_error *err)
{
	char lines[160] = "";
	size_t kept = 0;

	for (size_t i = 0; i < plan->count; i++) {
		const struct step *step = &plan->steps[i];
		size_t used = strlen(lines);

		if (!step->done || step->method->read_only)
			continue;
		if (++kept <= MAX_LINES_NAMED)
			snprintf(lines + used, sizeof(lines) - used, "%s%u", used ? ", " : "",
				 step->line);
	}
	if (kept)
		gyre_error_set(err, err->code,
			       "%.700s; calls that stay in effect: %zu of %zu, at line%s %s%s",
			       err->message, kept, plan->count, kept > 1 ? "s" : "", lines,
			       kept > MAX_LINES_NAMED ? " and others" : "");
}

/* text ends with a NUL, and is changed. */
static int load_text(const char *file, char *text, size_t size, const struct policy *policy,
		     bool by_rpc, struct gyre_error *err)
{
	struct plan plan = { .file = file, .policy = policy, .by_rpc = by_rpc };
	int rc;

	if (!strncmp(text, "\xef\xbb\xbf", 3)) {
		text += 3;
		size -= 3;
	}
	if (strlen(text) == size && config_is_ini(text))
		rc = config_read_ini(&plan, text, err);
	else
		rc = config_read_json(&plan, text, size, err);
	if (!rc)
		rc = plan_run(&plan, err);
	/* A program whose first config fails does not go on. */
	if (rc && by_rpc)
		report_kept(&plan, err);

	for (size_t i = 0; i < plan.count; i++)
		gyre_json_free(plan.steps[i].owned);
	free(plan.steps);
	gyre_json_free(plan.document);
	return rc;
}

int gyre_config_load(const char *path, const struct gyre_config_options *options,
		     struct gyre_error *err)
{
	struct gyre_config_options own = { .size = sizeof(own) };
	struct gyre_error unwanted;
	struct bytes text = { 0 };
	int rc;
	GYRE_CONTROL_CALL(err);

	if (!err)
		err = &unwanted;
	if (sized_check(gyre_config_options, options, err))
		return -EINVAL;
	sized_copy(&own, options);
	state_change_begin();
	rc = config_read_file(path, &text, err);
	if (!rc)
		rc = load_text(path, text.data, text.size, &(struct policy){ .skip = own.skip },
			       false, err);
	free(text.data);
	return state_change_end(rc ? NULL : err) && !rc ? -EIO : rc;
}

struct load_args {
	const char *text, *name;
};

static const struct gyre_param load_params[] = {
	GYRE_PARAM(struct load_args, text, "text", "The file's contents, JSON or INI",
		   .required = true),
	GYRE_PARAM(struct load_args, name, "", "What errors call the file", .def_text = "config",
		   .max = 400),
	{ 0 },
};

static int rpc_load(struct gyre_call *call, void *args, struct gyre_error *err)
{
	static const struct policy unrestricted;
	const struct load_args *load = args;
	char *text = strdup(load->text);
	int rc;

	if (!text)
		return gyre_fail_nomem(err);
	rc = load_text(load->name, text, strlen(text), call->policy ? call->policy : &unrestricted,
		       true, err);
	free(text);
	return rc;
}

GYRE_METHOD(framework_load_config, rpc_load, load_params,
	    "Checks and applies a whole config, as -c does; load_config uses it");
