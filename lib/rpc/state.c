/* Keeps the state file level with the running configuration. */
#include "state.h"
#include "config.h"
#include "metrics.h"
#include "reactor/reactor.h"
#include "rpc/program.h"

#include <gyre/log.h>
#include <stdlib.h>
#include <string.h>

static struct {
	enum {
		STATE_OFF,
		STATE_OPEN,
		STATE_RESTORING,
		STATE_FOLLOWING,
	} phase;
	struct state_file file;
	char *durable; /* the calls that the file holds, or that a save meant it to; or NULL */
	bool saving, closed;
	bool comparable; /* durable is from after the restore, and so spelt as a snapshot is */
	uint64_t changes, saved_changes; /* how many have asked for a save, and have had one */
	struct gyre_error failure;	 /* of the last save */
	uint64_t writes, failures;
	unsigned int callers; /* that may be changing something */
	unsigned int savers;  /* that are in a save, or wait for their turn */
	uint64_t deaths;      /* objects_died at the last snapshot */
} state;

static __thread unsigned int nesting;

static char *snapshot(void)
{
	struct gyre_json_writer *writer = json_writer_create_state();
	struct bytes calls = { 0 };

	config_save_calls(writer);
	calls.data = json_writer_finish_state(writer);
	if (!calls.data)
		return NULL;
	calls.size = strlen(calls.data);
	calls.capacity = calls.size + 1;
	state.deaths = objects_died;
	/* These come last, so that what is running wins a name or an NSID at the next start too. */
	if (pending_save(&calls))
		return calls.data;
	free(calls.data);
	return NULL;
}

/* While no call is under way, whatever has gone since the last save was not asked to. */
bool state_notice_losses(void)
{
	uint64_t deaths = state.deaths;
	char *calls;
	bool kept;

	if (!state.comparable || state.callers || state.deaths == objects_died)
		return true;
	calls = snapshot();
	kept = calls && state_keep_lost(state.durable, calls);
	free(calls);
	if (!kept)
		state.deaths = deaths;
	return kept;
}

static int write_snapshot(struct gyre_error *err)
{
	unsigned int token;
	char *calls;
	bool changed;
	int rc;

	/* A mirror asks for a save just as devices go, and more may go while it waits. */
	if (!state_notice_losses())
		return gyre_fail_nomem(err);
	calls = snapshot();
	changed = !calls || !state.durable || strcmp(calls, state.durable) != 0;
	/* Beside the older calls, what has just been deleted would look lost, and come back. */
	free(state.durable);
	state.durable = calls;
	state.comparable = calls && state.phase == STATE_FOLLOWING;
	if (!calls)
		return gyre_fail_nomem(err);
	if (!changed && !state.failure.code)
		return 0;
	token = gyre_blocking_begin();
	rc = state_file_write(&state.file, calls, err);
	gyre_blocking_end(token);
	state.writes += !rc;
	return rc;
}

static int save_now(struct gyre_error *err)
{
	uint64_t covered = state.changes;
	struct gyre_error cause = { 0 };

	state.saving = true;
	if (write_snapshot(&cause)) {
		state.failures++;
		gyre_log_limited(GYRE_LOG_ERROR, "the state is not saved: %s", cause.message);
	} else {
		state.saved_changes = covered;
		if (state.failure.code)
			gyre_log(GYRE_LOG_NOTICE, "the state is saved again");
	}
	state.failure = cause;
	state.saving = false;
	return cause.code ? gyre_fail(err, cause.code, "%s", cause.message) : 0;
}

/* Those who come while a save is under way share the next one. */
static int save(struct gyre_error *err)
{
	uint64_t change = ++state.changes;
	int rc;

	state.savers++;
	while (state.saving && state.saved_changes < change)
		gyre_control_wait(GYRE_NEVER);
	rc = state.saved_changes < change ? save_now(err) : 0;
	state.savers--;
	gyre_control_notify();
	return rc;
}

int gyre_rpc_sync_state(struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);

	if (state.closed)
		return gyre_fail(err, -ESHUTDOWN, "the state has been saved for the last time");
	/* A restore already writes, as a log drains. Calls that are still to come are pending. */
	return state.phase == STATE_RESTORING || state.phase == STATE_FOLLOWING ? save(err) : 0;
}

void state_change_begin(void)
{
	state_notice_losses();
	nesting++;
	state.callers++;
}

int state_change_end(struct gyre_error *err)
{
	struct gyre_error cause;
	int rc = --nesting || state.phase != STATE_FOLLOWING ? 0 : save(&cause);

	state.callers--;
	if (!rc)
		return 0;
	return gyre_fail(
		err, -EIO,
		"the change is in effect, but a restart may lose it: %s; mend that, and call state_retry",
		cause.message);
}

bool state_change_is_nested(void)
{
	return nesting > 1;
}

const char *state_path(void)
{
	return state.phase == STATE_FOLLOWING ? state.file.path : NULL;
}

bool state_is_restoring(void)
{
	return state.phase == STATE_RESTORING;
}

const char *state_save_failure(void)
{
	return state.failure.code ? state.failure.message : NULL;
}

int state_open(const char *path, bool *exists, struct gyre_error *err)
{
	struct gyre_error cause;
	unsigned int token;
	int rc;
	GYRE_CONTROL_CALL(err);

	if (state.phase != STATE_OFF)
		return gyre_fail(err, -EBUSY, "this process has a state file already");
	state.phase = STATE_OPEN;
	state.closed = false;
	token = gyre_blocking_begin();
	rc = state_file_open(&state.file, path, &cause)
		     ?: state_file_read(&state.file, &state.durable, &cause);
	gyre_blocking_end(token);
	if (!rc && state.durable)
		rc = pending_parse(state.file.path, state.durable, &cause);
	if (rc) {
		state_close();
		return gyre_fail(err, rc, "%s", cause.message);
	}
	*exists = state.durable;
	return 0;
}

int state_start(struct gyre_error *err)
{
	bool is_new;
	int rc;
	GYRE_CONTROL_CALL(err);

	if (state.phase != STATE_OPEN)
		return gyre_fail(err, -EINVAL, "call state_open first, and this only once");
	is_new = !state.durable;
	state.phase = STATE_RESTORING;
	pending_replay();
	state.phase = STATE_FOLLOWING;
	rc = save(err);
	/* A full disk must not keep a target that has its state from serving. */
	if (!rc || !is_new)
		return 0;
	state.phase = STATE_OPEN;
	state.comparable = false;
	return rc;
}

void state_close(void)
{
	GYRE_CONTROL_SCOPE;

	if (state.phase == STATE_OFF)
		return;
	/* For what has changed by itself since the last call. */
	if (state.phase == STATE_FOLLOWING)
		save(NULL);
	state.closed = state.phase == STATE_FOLLOWING;
	while (state.savers)
		gyre_control_wait(GYRE_NEVER);
	pending_clear();
	state_file_close(&state.file);
	free(state.durable);
	state.durable = NULL;
	state.comparable = false;
	state.failure.code = 0;
	state.phase = STATE_OFF;
}

static void collect(struct metrics *out)
{
	static const struct metric saved = { "gyre_state_saved",
					     "1 if the state file holds every change, else 0" };
	static const struct metric pending = { "gyre_state_pending_calls",
					       "Calls in the state file that have not succeeded" };
	static const struct metric writes = { "gyre_state_writes_total",
					      "Times that the state file was replaced" };
	static const struct metric failures = { "gyre_state_write_failures_total",
						"Times that it could not be" };

	if (state.phase != STATE_FOLLOWING)
		return;
	state_notice_losses();
	metrics_put(out, &saved, NULL, !state.failure.code);
	metrics_put(out, &pending, NULL, pending_count());
	metrics_put(out, &writes, NULL, state.writes);
	metrics_put(out, &failures, NULL, state.failures);
}
METRICS_SOURCE(collect)
