/*
 * Moves the log's writes to the base, a batch at a time. Only a block's newest data goes, so the
 * writes of a batch never overlap and need no order.
 */
#include "wlog.h"

#include <gyre/log.h>
#include <inttypes.h>

#define MAX_BATCH 32768 /* sectors */
#define LAZY_NS	  (100 * GYRE_NS_PER_MS)
#define REST_NS	  GYRE_NS_PER_SEC
/* A reset aborts a batch or two. A base that aborts them all has failed. */
#define MAX_ABORTS 16

static void issue(struct wlog *wlog);

/* A full log has at least this much committed, so stalled writers need not ask for a batch. */
static uint64_t batch_size(const struct wlog *wlog)
{
	return GYRE_MIN(wlog->log.sectors / 4, MAX_BATCH);
}

static struct leg *take_leg(struct drain *drain)
{
	drain->in_flight++;
	return gyre_container_of(gyre_bdev_unpark(&drain->idle), struct leg, io);
}

static struct wlog *put_leg(struct gyre_bdev_request *io)
{
	struct wlog *wlog = gyre_container_of(io, struct leg, io)->wlog;

	wlog->drain.in_flight--;
	gyre_bdev_park(&wlog->drain.idle, io);
	return wlog;
}

/* The batch stays in the log, and whoever would wait for the base hears why. */
static void records_failed(struct wlog *wlog, uint16_t status)
{
	struct drain *drain = &wlog->drain;
	bool aborted = gyre_status_is_abort(status) && ++drain->aborts <= MAX_ABORTS;

	drain->phase = DRAIN_RESTING;
	gyre_timer_set(drain->timer, gyre_now() + (aborted ? GYRE_NS_PER_MS : REST_NS));
	if (aborted)
		return;
	gyre_log_limited(GYRE_LOG_ERROR, "cannot drain write log \"%s\" to bdev \"%s\": %s",
			 wlog->log.medium.path, wlog_base_name(wlog), gyre_status_text(status));
	wlog_complete_all(&wlog->stalled, status);
	wlog_complete_all(&drain->group, status);
	wlog_complete_all(&drain->clears, status);
	wlog->last_failure = status;
	wlog->failures++;
	gyre_control_notify();
}

static void flushed(struct gyre_bdev_request *io)
{
	struct wlog *wlog = put_leg(io);
	struct drain *drain = &wlog->drain;

	if (drain->phase == DRAIN_CLEARS) {
		for (struct gyre_bdev_request *clear; (clear = gyre_bdev_unpark(&drain->cleared));)
			wlog_complete(clear, clear->scratch[WLOG_STATUS] ?: io->status);
		drain->phase = DRAIN_IDLE;
	} else if (io->status) {
		records_failed(wlog, io->status);
	} else {
		drain->phase = DRAIN_RETIRING;
		drain->aborts = 0;
	}
	drain_advance(wlog);
}

static void written(struct gyre_bdev_request *io)
{
	struct wlog *wlog = put_leg(io);

	if (io->status)
		wlog->drain.status = io->status;
	else
		wlog->counts.drained_bytes += io->iov->iov_len;
	issue(wlog);
}

static void cleared(struct gyre_bdev_request *io)
{
	struct gyre_bdev_request *parent = gyre_container_of(io, struct leg, io)->parent;
	struct wlog *wlog = put_leg(io);

	parent->scratch[WLOG_STATUS] = io->status;
	gyre_bdev_park(&wlog->drain.cleared, parent);
	issue(wlog);
}

static bool is_newest(const struct wlog *wlog, const struct record *record, uint32_t block)
{
	return index_find(&wlog->index, record->lba + block) ==
	       wlog_sector(wlog, wlog->drain.position, block);
}

/* Writes the next run of blocks, or steps past what needs no writing. */
static void write_run(struct wlog *wlog)
{
	struct drain *drain = &wlog->drain;
	const struct record *record = logfile_record(&wlog->log, drain->position);
	uint32_t blocks = record->bytes / wlog->log.block_size, first = drain->block;

	while (drain->block < blocks && is_newest(wlog, record, drain->block))
		drain->block++;
	if (drain->block > first) {
		struct leg *leg = take_leg(drain);

		leg->io = (struct gyre_bdev_request){ .done = written,
						      .op = GYRE_BDEV_WRITE,
						      .lba = record->lba + first,
						      .blocks = drain->block - first,
						      .iov = &leg->iov,
						      .iovcnt = 1 };
		leg->iov.iov_base =
			logfile_record(&wlog->log, wlog_sector(wlog, drain->position, first));
		leg->iov.iov_len = leg->io.blocks * wlog->log.block_size;
		gyre_bdev_submit(wlog->base, &leg->io);
	}
	if (++drain->block >= blocks) {
		drain->position = logfile_next(&wlog->log, drain->position);
		drain->block = 0;
	}
}

static void issue(struct wlog *wlog)
{
	struct drain *drain = &wlog->drain;
	struct leg *leg;

	while (drain->phase == DRAIN_RECORDS && drain->idle.head && !drain->status &&
	       drain->position < drain->end)
		write_run(wlog);
	while (drain->phase == DRAIN_CLEARS && drain->idle.head && drain->group.head) {
		leg = take_leg(drain);
		leg->parent = gyre_bdev_unpark(&drain->group);
		gyre_bdev_child_submit(wlog->base, &leg->io, leg->parent, leg->parent->cursor,
				       cleared);
	}
	if (drain->in_flight)
		return;
	if (drain->status) {
		records_failed(wlog, drain->status);
		return;
	}
	leg = take_leg(drain);
	leg->io = (struct gyre_bdev_request){ .done = flushed, .op = GYRE_BDEV_FLUSH };
	gyre_bdev_submit(wlog->base, &leg->io);
}

static void begin_batch(struct wlog *wlog, enum drain_phase phase, uint64_t limit)
{
	struct drain *drain = &wlog->drain;

	drain->phase = phase;
	drain->status = GYRE_STATUS_SUCCESS;
	drain->position = wlog->drained;
	drain->block = 0;
	drain->end = GYRE_MIN(limit, wlog->drained + batch_size(wlog));
	issue(wlog);
}

static void retire(struct wlog *wlog)
{
	wlog_index(wlog, wlog->drained, wlog->drain.position, index_drop);
	wlog->drained = wlog->drain.position;
	wlog->drain.phase = DRAIN_IDLE;
	committer_kick(wlog);
	wlog_resume_reads(wlog);
}

static bool group_clears_head(const struct wlog *wlog)
{
	for (struct gyre_work *at = wlog->drain.group.head; at; at = at->next)
		if (gyre_container_of(at, struct gyre_bdev_request, work)->cursor *
			    wlog->log.block_size <
		    WITNESSED_BYTES)
			return true;
	return false;
}

/* The tail stands still, so no commit but the one asked for here changes the witness. */
static bool awaits_forgetting(struct wlog *wlog)
{
	if (!wlog->committer.must_forget && group_clears_head(wlog) && witness_exists(&wlog->log)) {
		wlog->committer.must_forget = true;
		committer_kick(wlog);
	}
	return wlog->committer.must_forget;
}

/* A replay would undo a clear, so the tail mark must be past every earlier write before it runs. */
void drain_advance(struct wlog *wlog)
{
	struct drain *drain = &wlog->drain;

	if (drain->phase == DRAIN_RETIRING && !wlog->mixed_reads)
		retire(wlog);
	if (drain->phase != DRAIN_IDLE)
		return;
	if (wlog->committer.broken) {
		wlog_complete_all(&drain->group, GYRE_STATUS_WRITE_FAULT);
		wlog_complete_all(&drain->clears, GYRE_STATUS_WRITE_FAULT);
	}
	if (!drain->group.head) {
		drain->group = drain->clears;
		drain->clears.head = NULL;
		drain->clear_at = wlog->committed;
	}
	if (drain->group.head) {
		if (wlog->drained < drain->clear_at)
			begin_batch(wlog, DRAIN_RECORDS, drain->clear_at);
		else if (wlog->ring.tail == drain->clear_at && !awaits_forgetting(wlog))
			begin_batch(wlog, DRAIN_CLEARS, drain->clear_at);
	} else if (wlog->drained < drain->urgent ||
		   wlog->committed - wlog->drained >= batch_size(wlog)) {
		begin_batch(wlog, DRAIN_RECORDS, wlog->committed);
	} else if (wlog->drained < wlog->committed &&
		   gyre_timer_deadline(drain->timer) == GYRE_NEVER) {
		gyre_timer_set(drain->timer, gyre_now() + LAZY_NS);
	}
}

static void hurry(void *arg)
{
	struct wlog *wlog = arg;

	if (wlog->drain.phase == DRAIN_RESTING)
		wlog->drain.phase = DRAIN_IDLE;
	wlog->drain.urgent = wlog->committed;
	drain_advance(wlog);
}

int drain_init(void *arg)
{
	struct wlog *wlog = arg;

	wlog_init_legs(wlog, wlog->drain.legs, &wlog->drain.idle);
	wlog->drain.timer = gyre_timer_create(hurry, wlog);
	return wlog->drain.timer ? 0 : -ENOMEM;
}

int drain_start(void *wlog)
{
	drain_advance(wlog);
	return 0;
}

int drain_stop(void *arg)
{
	struct wlog *wlog = arg;

	if (wlog->drain.in_flight || wlog->committer.busy)
		return -EBUSY;
	gyre_timer_destroy(wlog->drain.timer);
	wlog->drain.timer = NULL;
	return 0;
}

struct demand {
	struct wlog *wlog;
	uint64_t position;
	unsigned int failures;
};

static int make_demand(void *arg)
{
	struct demand *demand = arg;

	demand->position = demand->wlog->committed;
	demand->failures = demand->wlog->failures;
	hurry(demand->wlog);
	return 0;
}

int drain_await(struct wlog *wlog, struct gyre_error *err)
{
	struct demand demand = { .wlog = wlog };
	uint64_t tail, deadline = 0, progress = UINT64_MAX;
	bool waits = true;

	gyre_run_on(wlog->home, make_demand, &demand);
	while ((tail = wlog->seen_tail) < demand.position) {
		bool failed = wlog->failures != demand.failures;

		/* A large log may take long over a slow base, so only a standstill counts. */
		if (tail != progress)
			deadline = gyre_clock() + GYRE_DRAIN_TIMEOUT;
		else if (failed || !waits)
			return gyre_fail(
				err, failed ? -EIO : -ETIMEDOUT,
				"write log \"%s\" holds %" PRIu64
				" KiB that bdev \"%s\" has not taken (%s)",
				wlog->log.medium.path, (demand.position - tail) * SECTOR >> 10,
				wlog_base_name(wlog),
				failed ? gyre_status_text(wlog->last_failure) : "no answer");
		progress = tail;
		waits = failed || gyre_control_wait(deadline);
	}
	return 0;
}
