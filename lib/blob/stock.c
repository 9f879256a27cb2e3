/*
 * A ring of clean clusters, from which a first write takes one on its own core, without waiting.
 * Control tasks fill it, and collect from the slots that were taken the maps for the next commit.
 */
#include "blob/core.h"

#include <inttypes.h>

/* How much is zeroed ahead of the writes, when no cluster is known to be clean. */
#define AHEAD_BYTES    (32u << 20)
#define AHEAD_CLUSTERS 16

static struct slot *slot_take(struct stock *stock, uint64_t *number)
{
	*number = stock->taken;
	do {
		if (*number == stock->filled)
			return NULL;
	} while (!atomic_compare_exchange_weak(&stock->taken, number, *number + 1));
	return &stock->slots[*number % STOCK_SLOTS];
}

bool stock_give(struct gyre_blob *blob, uint32_t index, uint32_t old)
{
	struct gyre_blob_store *store = blob->store;
	uint64_t number;
	struct slot *slot = slot_take(&store->stock, &number);

	if (!slot)
		return false;
	slot->index = index;
	slot->blob = entry_replace(blob, index, old, slot->cluster | ENTRY_NEW) ? blob : NULL;
	if (!store->running || !(number % (STOCK_SLOTS / 4)) ||
	    store->stock.filled - number <= AHEAD_CLUSTERS / 2)
		worker_call(store);
	return true;
}

static uint32_t stock_recall(struct stock *stock)
{
	uint64_t number;
	struct slot *slot = slot_take(stock, &number);
	uint32_t cluster = slot ? slot->cluster : 0;

	if (slot)
		*slot = (struct slot){ 0 };
	return cluster;
}

uint32_t cluster_take(struct gyre_blob_store *store, bool *clean)
{
	for (int attempt = 0; attempt < 2; attempt++, *clean = !*clean) {
		uint32_t cluster = space_take(store, *clean);

		if (!cluster && *clean)
			cluster = stock_recall(&store->stock);
		if (cluster)
			return cluster;
	}
	return 0;
}

static uint64_t in_stock(const struct stock *stock)
{
	return stock->filled - stock->taken;
}

uint64_t clusters_free(const struct gyre_blob_store *store)
{
	return store->space.free_count[false] + store->space.free_count[true] +
	       store->space.being_zeroed + in_stock(&store->stock);
}

int clusters_check_free(const struct gyre_blob_store *store, uint64_t count, struct gyre_error *err)
{
	uint64_t available = clusters_free(store);

	if (count <= available)
		return 0;
	return gyre_fail(err, -ENOSPC,
			 "this takes %" PRIu64 " clusters of %u bytes, and the store has %" PRIu64
			 " free; delete or unmap something, or grow the store",
			 count, store->root.cluster_size, available);
}

int stock_collect(struct gyre_blob_store *store, struct gyre_error *err)
{
	struct stock *stock = &store->stock;
	uint64_t end = stock->taken;

	if (end == stock->collected)
		return 0;
	/* A reactor fills in its slot in the same pass as it takes it. */
	gyre_run_on_all(NULL, NULL);
	if (!batch_reserve(&store->pending, (end - stock->collected) * sizeof(struct map_record)))
		return gyre_fail_nomem(err);
	for (uint64_t number = stock->collected; number < end; number++) {
		const struct slot *slot = &stock->slots[number % STOCK_SLOTS];

		if (!slot->blob) {
			if (slot->cluster)
				space_put(store, slot->cluster, true);
			continue;
		}
		/* An unmap that raced with the write may have retired it already. */
		if (slot->blob->table->entries[slot->index] != (slot->cluster | ENTRY_NEW))
			continue;
		batch_map(&store->pending, slot->blob->id, slot->index, slot->cluster);
		store->dirty = true;
	}
	stock->collected = end;
	return 0;
}

void stock_refill(struct gyre_blob_store *store)
{
	struct stock *stock = &store->stock;
	uint64_t filled = stock->filled;
	uint32_t cluster;

	while (filled - stock->collected < STOCK_SLOTS && (cluster = space_take(store, true)))
		stock->slots[filled++ % STOCK_SLOTS].cluster = cluster;
	stock->filled = filled;
}

/* It stops as soon as a request waits. */
void stock_zero_ahead(struct gyre_blob_store *store)
{
	uint32_t wanted = GYRE_MIN(AHEAD_BYTES / store->root.cluster_size, AHEAD_CLUSTERS), cluster;
	bool clean = true;

	while (clean && gyre_inbox_is_empty(&store->asked) && !store->stopping &&
	       in_stock(&store->stock) + store->space.free_count[true] < wanted &&
	       (cluster = space_take(store, false))) {
		store->space.being_zeroed = true;
		clean = !space_zero(store, cluster, 1, NULL);
		store->space.being_zeroed = false;
		space_put(store, cluster, clean);
		stock_refill(store);
	}
}
