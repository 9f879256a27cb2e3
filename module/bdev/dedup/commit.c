/*
 * Makes changes of the map durable. Three rules keep a crash harmless: data is durable before a
 * page names it; a page's two copies are never written at once; and a slot is not used again while
 * either copy may still name it.
 */
#include "dedup.h"

#include <gyre/log.h>
#include <stdlib.h>

#define ROUND_PAGES 256
#define LAZY_NS	    (5 * GYRE_NS_PER_SEC) /* how long a change waits if nobody flushes */

enum step {
	FLUSH_DATA,
	WRITE_FIRST,
	FLUSH_FIRST,
	WRITE_SECOND,
	FLUSH_SECOND,
	STEPS
};

static void run_step(struct dedup *dedup);

static void arm_timer(struct commit *commit)
{
	if (commit->timer && gyre_timer_deadline(commit->timer) == GYRE_NEVER)
		gyre_timer_set(commit->timer, gyre_now() + LAZY_NS);
}

void commit_remap(struct dedup *dedup, uint32_t block, uint32_t slot)
{
	struct commit *commit = &dedup->commit;
	struct store *store = &dedup->store;
	uint32_t old = store->map[block], page = block / PAGE_ENTRIES;

	store->map[block] = slot;
	store->mapped += !!slot - !!old;
	if (old)
		slots_put(&store->slots, old);
	if (old == slot || commit->is_dirty[page])
		return;
	commit->is_dirty[page] = true;
	commit->dirty[(commit->first_dirty + commit->dirty_count++) % store->pages] = page;
	arm_timer(commit);
}

static void complete_all(struct gyre_work_queue *flushes, uint16_t status)
{
	for (struct gyre_bdev_request *flush; (flush = gyre_bdev_unpark(flushes));)
		dedup_complete(flush, status);
}

/* After a failure the commit stays open, since one copy of its pages may be the only good one. */
static void finish(struct dedup *dedup)
{
	struct commit *commit = &dedup->commit;

	if (commit->status) {
		gyre_log_limited(GYRE_LOG_ERROR, "cannot update the dedup map on bdev \"%s\": %s",
				 base_info(dedup->store.base)->name,
				 gyre_status_text(commit->status));
		complete_all(&commit->waiting, commit->status);
		commit->wanted = false;
		arm_timer(commit);
	} else {
		commit->open = false;
		slots_recycle(&dedup->store.slots);
	}
	complete_all(&commit->covered, commit->status);
	dedup_feed_starved(dedup, commit->status);
	if (commit->wanted) {
		gyre_defer(&commit->start);
		return;
	}
	commit->busy = false;
	if (!commit->timer)
		gyre_control_notify();
}

/* The pages are encoded before the first flush, so that it covers all the data that they name. */
static void next_round(struct dedup *dedup)
{
	struct commit *commit = &dedup->commit;

	if (!commit->pages_left) {
		finish(dedup);
		return;
	}
	commit->count = GYRE_MIN(commit->pages_left, commit->most);
	commit->pages_left -= commit->count;
	commit->dirty_count -= commit->count;
	for (unsigned int i = 0; i < commit->count; i++) {
		uint32_t page = commit->dirty[commit->first_dirty];

		commit->first_dirty = (commit->first_dirty + 1) % dedup->store.pages;
		commit->is_dirty[page] = false;
		dedup_store_encode(&dedup->store, page, &commit->pages[i]);
	}
	commit->step = FLUSH_DATA;
	run_step(dedup);
}

static void step_done(struct gyre_bdev_request *io)
{
	struct dedup *dedup = gyre_container_of(io, struct page_write, io)->dedup;
	struct commit *commit = &dedup->commit;

	if (io->status)
		commit->status = io->status;
	if (--commit->in_flight)
		return;
	if (commit->status) {
		/* A flush that failed may have dropped the pages. */
		commit->step -= commit->step == FLUSH_FIRST || commit->step == FLUSH_SECOND;
		finish(dedup);
	} else if (++commit->step < STEPS) {
		run_step(dedup);
	} else {
		next_round(dedup);
	}
}

static void run_step(struct dedup *dedup)
{
	struct commit *commit = &dedup->commit;
	bool writes = commit->step == WRITE_FIRST || commit->step == WRITE_SECOND;

	commit->in_flight = writes ? commit->count : 1;
	for (unsigned int i = 0; i < commit->in_flight; i++) {
		struct gyre_bdev_request *io = &commit->writes[i].io;

		io->op = writes ? GYRE_BDEV_WRITE : GYRE_BDEV_FLUSH;
		io->lba = page_lba(&dedup->store, commit->step == WRITE_SECOND,
				   commit->pages[i].number);
		gyre_bdev_submit(dedup->store.base, io);
	}
}

static void start(struct gyre_work *work)
{
	struct dedup *dedup = gyre_container_of(work, struct dedup, commit.start);
	struct commit *commit = &dedup->commit;

	commit->status = GYRE_STATUS_SUCCESS;
	if (commit->open) {
		run_step(dedup);
		return;
	}
	commit->open = true;
	commit->wanted = false;
	commit->covered = commit->waiting;
	commit->waiting.head = NULL;
	commit->pages_left = commit->dirty_count;
	dedup->counts.commits += !!commit->pages_left;
	if (commit->timer)
		gyre_timer_set(commit->timer, GYRE_NEVER);
	slots_cool(&dedup->store.slots);
	next_round(dedup);
}

void commit_soon(struct dedup *dedup, struct gyre_bdev_request *flush)
{
	struct commit *commit = &dedup->commit;

	if (flush)
		gyre_bdev_park(&commit->waiting, flush);
	commit->wanted = true;
	if (commit->busy)
		return;
	commit->busy = true;
	gyre_defer(&commit->start);
}

static void on_timer(void *dedup)
{
	commit_soon(dedup, NULL);
}

static int create_timer(void *arg)
{
	struct dedup *dedup = arg;

	dedup->commit.timer = gyre_timer_create(on_timer, dedup);
	return !dedup->commit.timer;
}

int commit_init(struct dedup *dedup, struct gyre_error *err)
{
	struct commit *commit = &dedup->commit;
	uint32_t pages = dedup->store.pages;

	commit->start.fn = start;
	commit->most = GYRE_MIN(pages, ROUND_PAGES);
	commit->dirty = calloc(pages, sizeof(*commit->dirty));
	commit->is_dirty = calloc(pages, sizeof(*commit->is_dirty));
	commit->writes = calloc(commit->most, sizeof(*commit->writes));
	commit->pages =
		gyre_dma_alloc(commit->most * sizeof(*commit->pages), DEDUP_BLOCK, GYRE_ANY_NODE);
	if (!commit->dirty || !commit->is_dirty || !commit->writes || !commit->pages ||
	    gyre_run_on(dedup->home, create_timer, dedup))
		return gyre_fail_nomem(err);
	for (unsigned int i = 0; i < commit->most; i++)
		commit->writes[i] = (struct page_write){
			.io = { .done = step_done,
				.blocks = dedup->store.scale,
				.iov = &commit->writes[i].iov,
				.iovcnt = 1 },
			.iov = { &commit->pages[i], DEDUP_BLOCK },
			.dedup = dedup,
		};
	return 0;
}

static int destroy_timer(void *arg)
{
	struct commit *commit = arg;

	gyre_timer_destroy(commit->timer);
	commit->timer = NULL;
	return 0;
}

static int commit_last(void *arg)
{
	struct dedup *dedup = arg;

	commit_soon(dedup, NULL);
	return destroy_timer(&dedup->commit);
}

int commit_stop(struct dedup *dedup, struct gyre_error *err)
{
	uint64_t deadline = gyre_clock() + GYRE_DRAIN_TIMEOUT;

	gyre_run_on(dedup->home, commit_last, dedup);
	while (dedup->commit.busy && gyre_control_wait(deadline))
		;
	if (dedup->commit.busy)
		return gyre_fail(
			err, -ETIMEDOUT,
			"the dedup map is still being written to bdev \"%s\"; try again later",
			base_info(dedup->store.base)->name);
	return 0;
}

/* The visit also waits for the callback that ended the last commit to return. */
void commit_exit(struct dedup *dedup)
{
	struct commit *commit = &dedup->commit;

	gyre_run_on(dedup->home, destroy_timer, commit);
	gyre_dma_free(commit->pages);
	free(commit->writes);
	free(commit->is_dirty);
	free(commit->dirty);
}
