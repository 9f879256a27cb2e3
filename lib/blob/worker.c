/*
 * The store's one control task. It does for requests what a reactor cannot: copying a cluster,
 * giving clusters back, and committing. It runs only while there is such work.
 */
#include "blob/core.h"

#include <gyre/log.h>

/* New clusters are committed this soon even without a flush. */
#define COMMIT_DELAY (100 * GYRE_NS_PER_MS)

/* What a round of unmaps may take: bytes of records, entries set, and entries seen per request. */
#define ROUND_BYTES   (MIN_LOG_SIZE / 8)
#define ROUND_MAPPED  (MIN_LOG_SIZE / 2)
#define ROUND_ENTRIES (1u << 16)

struct round {
	struct batch releases;
	uint64_t zeroed;
	struct gyre_work_queue waiting; /* for the commit */
	bool wants_stock;
};

static uint16_t status_of(int rc)
{
	if (rc == -ENOSPC)
		return GYRE_STATUS_CAPACITY_EXCEEDED | GYRE_STATUS_DNR;
	return rc ? GYRE_STATUS_INTERNAL_ERROR : GYRE_STATUS_SUCCESS;
}

static void send_back(struct gyre_bdev_request *request, int rc)
{
	if (rc)
		errand_of(request)->status = status_of(rc);
	gyre_send(errand_of(request)->core, &request->work);
}

static bool has_room(const struct round *round)
{
	return round->releases.size < ROUND_BYTES && round->releases.mapped < ROUND_MAPPED;
}

/* Plans to give back the request's next whole clusters, and moves it past them. */
static int plan_release(struct round *round, struct gyre_bdev_request *request,
			struct gyre_error *err)
{
	struct errand *errand = errand_of(request);
	const struct gyre_blob *blob = errand->blob;
	const struct gyre_blob_store *store = blob->store;
	uint32_t end = (request->cursor + request->blocks) >> store->shift;
	uint32_t index = chain_next(blob, errand->at >> store->shift, end), seen = 0;

	if (!releases_clusters(blob))
		return 0;
	for (; index < end && has_room(round) && seen++ < ROUND_ENTRIES;
	     index = chain_next(blob, index + 1, end)) {
		uint32_t entry = blob->table->entries[index];
		bool hides = entry != ENTRY_ZERO && entry_inherited(blob, index);
		int rc = hides ? log_check_room(store, ++round->zeroed * sizeof(struct map_record),
						err)
			       : 0;

		if (rc)
			return rc;
		if (hides || is_cluster(entry))
			batch_map(&round->releases, blob->id, index,
				  hides ? ENTRY_ZERO : ENTRY_NONE);
	}
	errand->at = (uint64_t)index << store->shift;
	return 0;
}

static void serve(struct round *round, struct gyre_bdev_request *request)
{
	const struct errand *errand = errand_of(request);
	struct gyre_blob *blob = errand->blob;
	bool waits = errand->need == NEED_COMMIT;
	struct gyre_error err;
	int rc = 0;

	if (errand->need == NEED_CLUSTER) {
		uint32_t index = errand->at >> blob->store->shift;

		round->wants_stock |= !entry_inherited(blob, index);
		rc = cluster_make_own(blob, index, &err);
		waits = request->flags & GYRE_BDEV_FUA;
	} else if (errand->need == NEED_RELEASE) {
		rc = plan_release(round, request, &err);
		waits = round->releases.size || round->releases.failed;
	}
	if (rc)
		gyre_log_limited(GYRE_LOG_ERROR, "a write to bdev \"%s\" fails: %s",
				 gyre_bdev_get_info(blob->bdev)->name, err.message);
	errand_of(request)->status = status_of(rc);
	/* Even after a failure, since the blob must stay as it is until its records apply. */
	if (waits)
		gyre_bdev_park(&round->waiting, request);
	else
		send_back(request, 0);
}

static int run_round(struct gyre_blob_store *store, bool commit_is_due)
{
	struct gyre_work_queue asked = gyre_inbox_take(&store->asked);
	struct round round = { .wants_stock = store->stock.taken != store->stock.collected };
	struct gyre_bdev_request *request;
	struct gyre_error err;
	int rc = stock_collect(store, &err);

	stock_refill(store);
	while ((request = gyre_bdev_unpark(&asked)))
		serve(&round, request);
	if (round.releases.size || round.releases.failed ||
	    ((round.waiting.head || commit_is_due) && needs_commit(store)))
		rc = log_commit(store, &round.releases, NULL, &err);
	if (rc)
		gyre_log_limited(GYRE_LOG_ERROR, "the blobstore on bdev \"%s\" cannot commit: %s",
				 base_name(store->base), err.message);
	while ((request = gyre_bdev_unpark(&round.waiting)))
		send_back(request, rc);
	if (round.wants_stock)
		stock_zero_ahead(store);
	return rc;
}

/* After a failure it does not try again by itself: the next flush does, and hears the result. */
static bool has_commit_to_make(const struct gyre_blob_store *store, int last_result)
{
	return !last_result && !store->stopping && needs_commit(store);
}

static void worker_run(struct gyre_work *work)
{
	struct gyre_blob_store *store = gyre_container_of(work, struct gyre_blob_store, worker);
	uint64_t due = gyre_clock() + COMMIT_DELAY;
	int rc;

	do {
		bool is_due = gyre_clock() >= due;

		store->called = false;
		turn_take(&store->log_turn);
		rc = run_round(store, is_due);
		turn_end(&store->log_turn);
		if (is_due || !needs_commit(store))
			due = gyre_clock() + COMMIT_DELAY;
		while (!store->called && has_commit_to_make(store, rc) && gyre_control_wait(due))
			;
		store->running = false;
	} while ((store->called || has_commit_to_make(store, rc)) &&
		 !atomic_exchange(&store->running, true));
	if (store->stopping)
		gyre_control_notify();
}

void worker_call(struct gyre_blob_store *store)
{
	if (atomic_exchange(&store->called, true))
		return;
	if (atomic_exchange(&store->running, true)) {
		gyre_control_notify();
		return;
	}
	store->worker.fn = worker_run;
	gyre_task_start(&store->worker);
}

void worker_ask(struct gyre_blob *blob, struct gyre_bdev_request *request, enum need need,
		void (*resume)(struct gyre_work *work))
{
	struct gyre_blob_store *store = blob->store;
	struct errand *errand = errand_of(request);
	struct gyre_work *work = &request->work;

	errand->blob = blob;
	errand->core = gyre_core_current();
	errand->need = need;
	work->fn = resume;
	gyre_inbox_post(&store->asked, work);
	worker_call(store);
}

/* No blob is open, so nothing calls it again. */
void worker_stop(struct gyre_blob_store *store)
{
	store->stopping = true;
	gyre_control_notify();
	while (store->running)
		gyre_control_wait(GYRE_NEVER);
	store->stopping = false;
}
