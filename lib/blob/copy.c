/* Copy on write: gives a blob a cluster of its own, which holds what it read there before. */
#include "blob/core.h"
#include "util/status.h"

#include <gyre/env.h>
#include <inttypes.h>

#define COPY_SIZE (1u << 20)

static int cluster_copy(struct gyre_blob_store *store, uint32_t from, uint32_t to,
			struct gyre_error *err)
{
	uint64_t step = GYRE_MIN(store->root.cluster_size, COPY_SIZE) / store->block_size;
	struct iovec iov = { .iov_len = step * store->block_size };
	struct gyre_bdev_request request = { .blocks = step, .iov = &iov, .iovcnt = 1 };
	uint16_t status = GYRE_STATUS_SUCCESS;

	if (!store->copy_buffer)
		store->copy_buffer = gyre_dma_alloc(iov.iov_len, PAGE, GYRE_ANY_NODE);
	iov.iov_base = store->copy_buffer;
	if (!iov.iov_base)
		return gyre_fail_nomem(err);
	/* Not gyre_bdev_run: a base with PI has to check it, and make it anew. */
	for (uint64_t half = 0; !status && half / 2 * step < 1U << store->shift; half++) {
		request.op = half % 2 ? GYRE_BDEV_WRITE : GYRE_BDEV_READ;
		request.lba = cluster_lba(store, half % 2 ? to : from) + half / 2 * step;
		status = gyre_bdev_execute(store->base, &request);
	}
	if (status)
		return gyre_fail(err, status_to_errno(status),
				 "cannot copy a cluster at block %" PRIu64 " of bdev \"%s\": %s",
				 request.lba, base_name(store->base), gyre_status_text(status));
	return 0;
}

int cluster_make_own(struct gyre_blob *blob, uint32_t index, struct gyre_error *err)
{
	struct gyre_blob_store *store = blob->store;
	uint32_t old = blob->table->entries[index], source, cluster;
	bool clean;
	int rc = 0;

	if (is_cluster(old))
		return 0;
	source = old == ENTRY_NONE ? entry_inherited(blob, index) : ENTRY_NONE;
	clean = !source;
	cluster = cluster_take(store, &clean);
	if (!cluster) {
		/* Reactors may have taken the last for this very index, or two for one index. */
		rc = stock_collect(store, err);
		if (rc || is_cluster(blob->table->entries[index]))
			return rc;
		cluster = cluster_take(store, &clean);
	}
	if (!cluster)
		return gyre_fail(err, -ENOSPC, "the store has no free cluster");

	if (!batch_reserve(&store->pending, sizeof(struct map_record)))
		rc = gyre_fail_nomem(err);
	else if (source)
		rc = cluster_copy(store, source, cluster, err);
	else if (!clean)
		rc = space_zero(store, cluster, 1, err);
	if (rc) {
		space_put(store, cluster, false);
		return rc;
	}
	store->dirty = true;
	if (entry_replace(blob, index, old, cluster | ENTRY_NEW))
		batch_map(&store->pending, blob->id, index, cluster);
	else
		space_put(store, cluster, !source);
	return 0;
}
