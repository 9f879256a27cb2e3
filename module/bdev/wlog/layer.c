/* A write log's life: opened and replayed, saved, and drained when it stops. */
#include "layer.h"

#include <gyre/log.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* A broken log has drained without moving its tail mark, so a replay would repeat old writes. */
static void mark_what_drained(const struct wlog *wlog)
{
	if (logfile_commit(&wlog->log, wlog->ring.head, wlog->ring))
		gyre_log(
			GYRE_LOG_ERROR,
			"write log \"%s\" cannot be marked as drained; remove it before bdev \"%s\" "
			"is written by itself",
			wlog->log.medium.path, wlog_base_name(wlog));
}

static void close_log(struct wlog *wlog)
{
	unsigned int token = gyre_blocking_begin();

	committer_stop(wlog);
	if (wlog->committer.broken && wlog->ring.tail == wlog->ring.head)
		mark_what_drained(wlog);
	medium_close(&wlog->log.medium);
	gyre_blocking_end(token);
	index_exit(&wlog->index);
	free(wlog);
}

/* A base that fails does not keep it alive: the log has the writes for the next start. */
static int wlog_destroy(void *device, struct gyre_error *err)
{
	struct wlog *wlog = device;
	struct gyre_error why;
	int rc = drain_await(wlog, &why);
	uint64_t deadline = gyre_clock() + GYRE_DRAIN_TIMEOUT;

	while (gyre_run_on(wlog->home, drain_stop, wlog)) {
		if (rc == -ETIMEDOUT || gyre_clock() > deadline)
			return gyre_fail(
				err, -ETIMEDOUT,
				"write log \"%s\" still has I/O in flight; try again later",
				wlog->log.medium.path);
		gyre_control_wait(gyre_clock() + GYRE_NS_PER_MS);
	}
	if (rc)
		gyre_log(GYRE_LOG_ERROR, "%s; use that bdev only through this log", why.message);
	close_log(wlog);
	return 0;
}

static const struct gyre_bdev_driver wlog_driver = {
	.size = sizeof(wlog_driver),
	.name = "wlog",
	.submit = wlog_submit,
	.destroy = wlog_destroy,
};

static int check_base(const struct gyre_bdev_info *info, struct gyre_error *err)
{
	if (info->read_only)
		return gyre_fail(err, -EROFS, "bdev \"%s\" is read-only", info->name);
	if (info->dif.md_size || info->block_size > MAX_RECORD)
		return gyre_fail(err, -EINVAL,
				 "bdev \"%s\" has block_size %u and md_size %u; a write log needs "
				 "blocks of at most %u bytes, without metadata",
				 info->name, info->block_size, info->dif.md_size, MAX_RECORD);
	return 0;
}

/* Replay is only this: the index learns of the records, and they drain like any others. */
static int replay(struct wlog *wlog, struct gyre_error *err)
{
	if (!index_init(&wlog->index, wlog->log.sectors, wlog->log.block_size / SECTOR))
		return gyre_fail_nomem(err);
	wlog->seen_tail = wlog->drained = wlog->ring.tail;
	wlog->committed = wlog->ring.head;
	wlog->counts.replayed_writes = wlog_index(wlog, wlog->drained, wlog->committed, index_set);
	if (wlog->counts.replayed_writes)
		gyre_log(GYRE_LOG_NOTICE, "write log \"%s\" replays %" PRIu64 " writes",
			 wlog->log.medium.path, wlog->counts.replayed_writes);
	return 0;
}

static int run(struct wlog *wlog, struct gyre_layer *layer, struct gyre_bdev_info *info,
	       struct gyre_error *err)
{
	int rc;

	wlog_init_legs(wlog, wlog->legs, &wlog->idle);
	if ((rc = replay(wlog, err)) || (rc = committer_start(wlog, err)))
		return rc;
	if (gyre_run_on(wlog->home, drain_init, wlog))
		return gyre_fail_nomem(err);
	info->ops &= ~(GYRE_BDEV_OP_BIT(GYRE_BDEV_COMPARE) | GYRE_BDEV_OP_BIT(GYRE_BDEV_FLUSH));
	info->volatile_cache = false;
	info->max_segments = 1;
	info->max_transfer = MAX_RECORD / wlog->log.block_size;
	rc = gyre_layer_expose(layer, wlog, info, gyre_bdev_blocks(gyre_bdev_of(wlog->base)), NULL,
			       err);
	/* Only now, so that a failure finds nothing under way. */
	gyre_run_on(wlog->home, rc ? drain_stop : drain_start, wlog);
	return rc;
}

static int wlog_start(struct gyre_layer *layer, struct gyre_bdev_info *info, struct gyre_error *err)
{
	struct wlog_args *args = layer->args;
	int rc = check_base(gyre_bdev_get_info(gyre_bdev_of(layer->base)), err);
	struct wlog *wlog = rc ? NULL : calloc(1, sizeof(*wlog));
	const struct log_options options = args->log;
	unsigned int token;

	args->log.force = args->log.replay_anyway = false;
	if (!wlog)
		return rc ? rc : gyre_fail_nomem(err);
	wlog->base = layer->base;
	wlog->home = gyre_bdev_choose_home();
	token = gyre_blocking_begin();
	rc = logfile_open(&wlog->log, &options, layer->base, &wlog->ring, err);
	gyre_blocking_end(token);
	if (rc) {
		free(wlog);
		return rc;
	}
	if (wlog->log.medium.kind == MEDIUM_TMPFS)
		gyre_log(
			GYRE_LOG_NOTICE,
			"write log \"%s\" is on tmpfs: it survives a crash of this program, but not "
			"of the machine",
			options.path);

	/* From now on a missing log may mean lost writes, unless the base forgets them too. */
	args->log.size_mib = wlog->log.medium.size >> 20;
	args->log.must_exist = !info->fleeting;
	args->log.replace_foreign = false;
	rc = run(wlog, layer, info, err);
	if (rc && wlog->log.medium.created) {
		unlink(options.path);
		args->log.must_exist = options.must_exist;
	}
	if (rc)
		close_log(wlog);
	return rc;
}

/* A restart brings a RAM disk back empty and with a new UUID, and its old log is then of no use. */
static void wlog_save(const struct gyre_layer *layer, struct gyre_json_writer *writer)
{
	struct wlog_args args = *(const struct wlog_args *)layer->args;

	args.log.replay_anyway = false;
	if (layer->bdev) {
		bool fleeting = gyre_bdev_get_info(layer->bdev)->fleeting;

		args.log.must_exist = !fleeting;
		args.log.replace_foreign = fleeting && gyre_rpc_saves_state(writer);
	}
	gyre_rpc_save_call(writer, wlog_type.method, &args);
}

const struct gyre_layer_type wlog_type = {
	.size = sizeof(wlog_type),
	.driver = &wlog_driver,
	.product = "write log",
	.method = "bdev_wlog_create",
	.params = wlog_params,
	.start = wlog_start,
	.save = wlog_save,
	.guards_base = true,
};
