/* The write log's methods. */
#include "layer.h"

const struct gyre_param wlog_params[] = {
	GYRE_PARAM(struct wlog_args, layer.base_bdev_name, "-b",
		   "The bdev that the log drains to, which need not exist yet",
		   .name = "base_bdev_name", .required = true),
	GYRE_PARAM(struct wlog_args, layer.name, "-p", "The new bdev's name", .name = "name",
		   .required = true),
	GYRE_PARAM(struct wlog_args, log.path, "-l", "The log's file, which is made if need be",
		   .name = "log_path", .required = true),
	GYRE_PARAM(struct wlog_args, log.size_mib, "-s",
		   "The log's size; by default what it has, or 64", .name = "log_size_mib",
		   .min = 1, .max = MAX_LOG_MIB),
	GYRE_PARAM(struct wlog_args, layer.uuid, "-u", "Its UUID, in place of a derived one",
		   .name = "uuid"),
	GYRE_PARAM(struct wlog_args, log.force, "-f ?",
		   "Start an empty log, and discard whatever the file holds", .name = "force"),
	GYRE_PARAM(struct wlog_args, log.must_exist, "?", "Only load the log; never make one",
		   .name = "must_exist"),
	GYRE_PARAM(struct wlog_args, log.replace_foreign, "?",
		   "Discard the log if it belongs to another device", .name = "replace_foreign"),
	GYRE_PARAM(struct wlog_args, log.replay_anyway, "?",
		   "Replay the log even if the base has been written without it",
		   .name = "replay_anyway"),
	{ 0 },
};

static int rpc_create(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct wlog_args *args = arg;
	int rc = gyre_layer_check_force(&args->layer, args->log.force, err);

	if (!rc)
		rc = gyre_layer_create(&wlog_type, args, err);
	if (!rc)
		gyre_json_string(gyre_call_result(call), NULL, args->layer.name);
	return rc;
}

/* A config file makes it first, so that it claims its base before examine sees stale data. */
GYRE_METHOD(bdev_wlog_create, rpc_create, wlog_params,
	    "Creates a bdev whose writes complete in a fast log, and drain to the base later",
	    .print = GYRE_PRINT_TEXT, .stage = GYRE_STAGE_OPTIONS);

/* The handle keeps it alive across waits. */
static struct wlog *wlog_open(const char *name, struct gyre_bdev_handle **handle,
			      struct gyre_error *err)
{
	struct gyre_bdev *bdev = gyre_bdev_find_of(wlog_type.driver, name, err);

	return bdev && !gyre_bdev_open(name, NULL, handle, err) ? gyre_bdev_device(bdev) : NULL;
}

struct delete_args {
	const char *name;
	bool force;
};

static const struct gyre_param delete_params[] = {
	GYRE_PARAM(struct delete_args, name, "name", "The write log's bdev", .required = true),
	GYRE_PARAM(struct delete_args, force, "-f ?",
		   "Delete it even if the base fails, and leave the writes in the log"),
	{ 0 },
};

static int rpc_delete(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct delete_args *args = arg;
	struct gyre_bdev_handle *handle = NULL;
	struct wlog *wlog = args->force ? NULL : wlog_open(args->name, &handle, NULL);
	struct gyre_error why;
	int rc = wlog ? drain_await(wlog, &why) : 0;

	gyre_bdev_close(handle, NULL);
	if (rc)
		return gyre_fail(err, rc, "%s; mend that, or give force to leave them in the log",
				 why.message);
	return gyre_layer_delete(&wlog_type, args->name, err);
}

GYRE_METHOD(bdev_wlog_delete, rpc_delete, delete_params,
	    "Drains a write log to its base, and deletes its bdev; the empty log stays");

struct report {
	const struct wlog *wlog;
	struct wlog_counts counts;
	uint64_t used;
	bool broken;
};

static int take_report(void *arg)
{
	struct report *report = arg;
	const struct wlog *wlog = report->wlog;

	report->counts = wlog->counts;
	report->used = wlog->ring.head - wlog->ring.tail;
	report->broken = wlog->committer.broken;
	return 0;
}

static void write_report(const struct report *report, const char *name,
			 struct gyre_json_writer *writer)
{
	static const char *const media[] = {
		[MEDIUM_FILE] = "file", [MEDIUM_PMEM] = "pmem", [MEDIUM_TMPFS] = "tmpfs"
	};
	const struct log *log = &report->wlog->log;

	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "name", name);
	gyre_json_string(writer, "medium", media[log->medium.kind]);
	gyre_json_bool(writer, "log_failed", report->broken);
	gyre_json_uint(writer, "capacity_bytes", (uint64_t)log->sectors * SECTOR);
	gyre_json_uint(writer, "used_bytes", report->used * SECTOR);
	gyre_json_uint(writer, "logged_writes", report->counts.logged_writes);
	gyre_json_uint(writer, "logged_bytes", report->counts.logged_bytes);
	gyre_json_uint(writer, "drained_bytes", report->counts.drained_bytes);
	gyre_json_uint(writer, "replayed_writes", report->counts.replayed_writes);
	gyre_json_uint(writer, "stalled_writes", report->counts.stalls);
	gyre_json_uint(writer, "reads_from_log", report->counts.log_reads);
	gyre_json_uint(writer, "commits", report->counts.commits);
	gyre_json_uint(writer, "drain_errors", report->wlog->failures);
	gyre_json_end(writer);
}

static int rpc_get_stats(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_bdev_handle *handle;
	struct report report = { .wlog = wlog_open(*(const char **)args, &handle, err) };

	if (!report.wlog)
		return -ENODEV;
	gyre_run_on(report.wlog->home, take_report, &report);
	write_report(&report, gyre_bdev_get_info(gyre_bdev_of(handle))->name,
		     gyre_call_result(call));
	return gyre_bdev_close(handle, err);
}

GYRE_METHOD(bdev_wlog_get_stats, rpc_get_stats, gyre_bdev_name_params,
	    "Tells how full a write log is, and what has passed through it",
	    .print = GYRE_PRINT_JSON);
