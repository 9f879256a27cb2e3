/* Which clusters are free. None of this is on disk: a load works it out from the blobs' maps. */
#include "bdev/core.h"
#include "blob/core.h"
#include "util/status.h"

#include <gyre/bdev_store.h>
#include <inttypes.h>

#define BITS	     64
#define BIT(cluster) ((uint64_t)1 << (cluster) % BITS)

static size_t words_for(uint32_t clusters)
{
	return ((size_t)clusters + BITS - 1) / BITS;
}

static bool is_set(const uint64_t *bitmap, uint32_t cluster)
{
	return bitmap[cluster / BITS] & BIT(cluster);
}

static bool bitmap_grow(uint64_t **bitmap, size_t old, size_t words, int fill)
{
	uint64_t *larger = realloc(*bitmap, words * sizeof(*larger));

	if (!larger)
		return false;
	memset(larger + old, fill, (words - old) * sizeof(*larger));
	*bitmap = larger;
	return true;
}

/* Clusters count as used until they are added. */
int space_reserve(struct gyre_blob_store *store, uint32_t clusters, struct gyre_error *err)
{
	struct space *space = &store->space;
	size_t old = space->used ? words_for(store->root.clusters) : 0, words = words_for(clusters);

	if (!bitmap_grow(&space->clean, old, words, 0) ||
	    !bitmap_grow(&space->retired, old, words, 0) ||
	    !bitmap_grow(&space->used, old, words, 0xff))
		return gyre_fail_nomem(err);
	return 0;
}

void space_put(struct gyre_blob_store *store, uint32_t cluster, bool clean)
{
	struct space *space = &store->space;

	space->used[cluster / BITS] &= ~BIT(cluster);
	if (clean)
		space->clean[cluster / BITS] |= BIT(cluster);
	space->free_count[clean]++;
}

void space_add(struct gyre_blob_store *store, uint32_t first, uint32_t end, bool clean)
{
	struct space *space = &store->space;

	while (first < end) {
		if (first % BITS || end - first < BITS) {
			space_put(store, first++, clean);
			continue;
		}
		space->used[first / BITS] = 0;
		space->clean[first / BITS] = clean ? UINT64_MAX : 0;
		space->free_count[clean] += BITS;
		first += BITS;
	}
}

bool space_claim(struct gyre_blob_store *store, uint32_t cluster)
{
	struct space *space = &store->space;

	if (cluster >= store->root.clusters || is_set(space->used, cluster))
		return false;
	space->free_count[is_set(space->clean, cluster)]--;
	space->used[cluster / BITS] |= BIT(cluster);
	space->clean[cluster / BITS] &= ~BIT(cluster);
	return true;
}

/* It goes on from where it last was, so that clusters taken together lie together. */
uint32_t space_take(struct gyre_blob_store *store, bool clean)
{
	struct space *space = &store->space;
	uint32_t *word = &space->next_word[clean];

	for (; space->free_count[clean]; *word = (*word + 1) % words_for(store->root.clusters)) {
		uint64_t bits =
			clean ? space->clean[*word] : ~(space->used[*word] | space->clean[*word]);

		if (bits) {
			uint32_t cluster = *word * BITS + __builtin_ctzll(bits);

			space_claim(store, cluster);
			return cluster;
		}
	}
	return 0;
}

void space_retire(struct gyre_blob_store *store, uint32_t cluster)
{
	struct space *space = &store->space;

	if (!store->live) {
		space_put(store, cluster, false);
		return;
	}
	space->retired[cluster / BITS] |= BIT(cluster);
	space->retired_from = space->retired_end ? GYRE_MIN(space->retired_from, cluster) : cluster;
	space->retired_end = GYRE_MAX(space->retired_end, cluster + 1);
}

static int close_old_io(struct gyre_blob_store *store)
{
	int rc = gyre_bdev_close(store->old_io, NULL);

	if (!rc)
		store->old_io = NULL;
	return rc;
}

/* Waits for the requests that were forwarded before now, and holds up no later one. */
static int await_forwarded(struct gyre_blob_store *store)
{
	struct gyre_bdev_handle *fresh;
	int rc = close_old_io(store);

	if (!rc)
		rc = handle_duplicate(store->base, &fresh, NULL);
	if (rc)
		return rc;
	store->old_io = atomic_exchange(&store->io, fresh);
	return close_old_io(store);
}

static uint16_t run_on_clusters(struct gyre_blob_store *store, unsigned int op, uint32_t first,
				uint32_t count)
{
	return gyre_bdev_run(store->base, op, 0, cluster_lba(store, first),
			     (uint64_t)count << store->shift, NULL);
}

bool space_unmap(struct gyre_blob_store *store, uint32_t first, uint32_t count)
{
	return !run_on_clusters(store, GYRE_BDEV_UNMAP, first, count) &&
	       gyre_bdev_get_info(gyre_bdev_of(store->base))->unmap_zeroes;
}

int space_zero(struct gyre_blob_store *store, uint32_t first, uint32_t count,
	       struct gyre_error *err)
{
	uint16_t status = run_on_clusters(store, GYRE_BDEV_WRITE_ZEROES, first, count);

	if (status)
		return gyre_fail(err, status_to_errno(status),
				 "cannot zero block %" PRIu64 " of bdev \"%s\": %s",
				 cluster_lba(store, first), base_name(store->base),
				 gyre_status_text(status));
	return 0;
}

/* What it cannot free now, the next commit does. */
void space_reclaim(struct gyre_blob_store *store)
{
	struct space *space = &store->space;
	uint64_t deadline = 0;
	int rc;

	if (!space->retired_end || store->unsettled)
		return;
	do
		rc = await_forwarded(store);
	while (gyre_store_await_memory(rc, &deadline));
	if (rc)
		return;
	for (uint32_t first = space->retired_from, end; first < space->retired_end;
	     first = end + 1) {
		for (end = first; end < space->retired_end && is_set(space->retired, end); end++)
			space->retired[end / BITS] &= ~BIT(end);
		if (end > first)
			space_add(store, first, end, space_unmap(store, first, end - first));
	}
	space->retired_end = 0;
}

void space_free(struct space *space)
{
	free(space->used);
	free(space->clean);
	free(space->retired);
}
