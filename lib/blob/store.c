/* A store's life: formatting, loading, renaming, growing, and its end. */
#include "bdev/core.h"
#include "blob/core.h"

#include <gyre/env.h>
#include <gyre/log.h>
#include <inttypes.h>

static int check_base(const struct gyre_bdev_handle *base, struct gyre_error *err)
{
	const struct gyre_bdev_info *info = gyre_bdev_get_info(gyre_bdev_of(base));

	if (PAGE % info->block_size)
		return gyre_fail(
			err, -EINVAL,
			"bdev \"%s\" has blocks of %u bytes; a blobstore needs 512, 1024, 2048 or 4096, without interleaved metadata",
			info->name, info->block_size);
	return 0;
}

static void store_free(struct gyre_blob_store *store)
{
	gyre_list_for_each_safe(struct gyre_blob, blob, &store->blobs, link)
		blob_free(blob);
	batch_free(&store->pending);
	space_free(&store->space);
	gyre_dma_free(store->copy_buffer);
	free(store->by_id);
	free(store);
}

static int store_create(struct gyre_bdev_handle *base, const struct root *root,
			struct gyre_blob_store **result, struct gyre_error *err)
{
	struct gyre_blob_store *store = calloc(1, sizeof(*store));
	struct gyre_bdev_handle *io;
	int rc;

	if (!store)
		return gyre_fail_nomem(err);
	store->base = base;
	store->root = *root;
	store->block_size = gyre_bdev_of(base)->info.block_size;
	store->shift = __builtin_ctz(root->cluster_size / store->block_size);
	store->read_only = !base->options.write;
	store->lowest_free_id = 1;
	gyre_list_init(&store->blobs);
	if ((rc = space_reserve(store, root->clusters, err)) ||
	    (rc = handle_duplicate(base, &io, err))) {
		store_free(store);
		return rc;
	}
	store->io = io;
	*result = store;
	return 0;
}

/* Ends formatting or loading. */
static int store_start(struct gyre_blob_store *store, int rc, struct gyre_blob_store **result)
{
	if (rc) {
		gyre_bdev_close(store->io, NULL);
		store_free(store);
		return rc;
	}
	store->live = true;
	stock_refill(store);
	*result = store;
	return 0;
}

int gyre_blob_store_format(struct gyre_bdev_handle *base,
			   const struct gyre_blob_store_options *options,
			   struct gyre_blob_store **result, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	struct gyre_blob_store_options own = { .size = sizeof(own) };
	struct gyre_blob_store *store;
	struct root root;
	uint32_t first;
	int rc;

	if (sized_check(gyre_blob_store_options, options, err))
		return -EINVAL;
	sized_copy(&own, options);
	if (!base->options.write)
		return gyre_fail(err, -EROFS, "bdev \"%s\" is not open for writing",
				 base_name(base));
	if ((rc = check_base(base, err)) || (rc = root_plan(&root, base, &own, err)) ||
	    (!own.force && (rc = gyre_bdev_check_blank(base, err))) ||
	    (rc = store_create(base, &root, &store, err)))
		return rc;

	first = first_data_cluster(&root);
	rc = gyre_bdev_erase_head(base, err);
	if (!rc) {
		space_add(store, first, root.clusters,
			  !own.skip_unmap && space_unmap(store, first, root.clusters - first));
		rc = root_write(store, &root, err);
	}
	return store_start(store, rc, result);
}

int gyre_blob_store_probe(struct gyre_bdev_handle *base, const char *type, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	unsigned int damaged;
	struct root root;
	int stale_copy;

	return root_read(base, type, &root, &stale_copy, &damaged, err);
}

int gyre_blob_store_load(struct gyre_bdev_handle *base, const char *type,
			 struct gyre_blob_store **result, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	struct gyre_blob_store *store;
	unsigned int damaged;
	struct root root;
	int stale_copy, rc;

	if ((rc = root_read(base, type, &root, &stale_copy, &damaged, err)) ||
	    (rc = check_base(base, err)) || (rc = footing_check(&root, base, err)) ||
	    (rc = store_create(base, &root, &store, err)))
		return rc;

	store->damaged_copies = damaged;
	space_add(store, first_data_cluster(&root), root.clusters, false);
	rc = log_load(store, err);
	if (!rc && stale_copy >= 0 && !store->read_only) {
		store->doubtful_root = stale_copy;
		rc = root_write(store, &root, err);
	}
	if (!rc)
		rc = footing_mark_logs(store, true, err);
	if (!rc && store->damaged_copies && !store->read_only)
		gyre_log(
			GYRE_LOG_WARNING,
			"the blobstore on bdev \"%s\" had a damaged copy of its metadata, which is repaired",
			base_name(base));
	return store_start(store, rc, result);
}

int store_begin(struct gyre_blob_store *store, struct gyre_error *err)
{
	if (store->read_only)
		return gyre_fail(err, -EROFS, "the blobstore on bdev \"%s\" is loaded read-only",
				 base_name(store->base));
	turn_take(&store->call_turn);
	return 0;
}

int gyre_blob_store_rename(struct gyre_blob_store *store, const char *name, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	int rc = store_begin(store, err);
	struct root root;

	if (rc)
		return rc;
	turn_take(&store->log_turn);
	root = store->root;
	rc = label_set(root.name, GYRE_BLOB_STORE_NAME_MAX, "name", name, err);
	if (!rc)
		rc = log_commit(store, &(struct batch){ 0 }, &root, err);
	turn_end(&store->log_turn);
	turn_end(&store->call_turn);
	return rc;
}

static int grow(struct gyre_blob_store *store, struct gyre_error *err)
{
	struct root root = store->root;
	uint64_t clusters = base_bytes(store->base) / root.cluster_size, old = root.clusters;
	uint64_t most = old + log_room(store) / sizeof(struct map_record);
	int rc;

	if (clusters <= old)
		return 0;
	if (clusters > most)
		return gyre_fail(err, -ENOSPC,
				 "bdev \"%s\" has %" PRIu64
				 " bytes, and the store's metadata has room for %" PRIu64,
				 base_name(store->base), base_bytes(store->base),
				 most * root.cluster_size);
	root.clusters = clusters;
	if ((rc = space_reserve(store, clusters, err)) ||
	    (rc = log_commit(store, &(struct batch){ 0 }, &root, err)))
		return rc;
	space_add(store, old, clusters, false);
	return 0;
}

int gyre_blob_store_grow(struct gyre_blob_store *store, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	int rc = store_begin(store, err);

	if (rc)
		return rc;
	turn_take(&store->log_turn);
	rc = grow(store, err);
	turn_end(&store->log_turn);
	turn_end(&store->call_turn);
	return rc;
}

/* After this nothing else runs in the store, so it takes no turn. */
static int close_blobs(struct gyre_blob_store *store, struct gyre_error *err)
{
	for (struct gyre_list *at = store->blobs.prev; at != &store->blobs; at = at->prev) {
		struct gyre_blob *blob = gyre_container_of(at, struct gyre_blob, link);
		int rc = blob->bdev ? gyre_bdev_delete(blob->bdev, err) : 0;

		if (rc && blob->bdev)
			return rc;
	}
	worker_stop(store);
	return 0;
}

/* With every blob closed, nothing is in flight on the handles. */
static int store_end(struct gyre_blob_store *store)
{
	gyre_bdev_close(store->old_io, NULL);
	gyre_bdev_close(store->io, NULL);
	store_free(store);
	return 0;
}

int gyre_blob_store_unload(struct gyre_blob_store *store, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	struct gyre_error failure;
	int rc = close_blobs(store, err);

	if (rc)
		return rc;
	if (!store->read_only && log_commit(store, &(struct batch){ 0 }, NULL, &failure))
		gyre_log(
			GYRE_LOG_ERROR,
			"the blobstore on bdev \"%s\" may lose the writes since its last flush: %s",
			base_name(store->base), failure.message);
	else if (footing_mark_logs(store, false, &failure))
		gyre_log(GYRE_LOG_ERROR, "%s; use its blobstore only through that log",
			 failure.message);
	return store_end(store);
}

int gyre_blob_store_erase(struct gyre_blob_store *store, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	uint32_t first = first_data_cluster(&store->root);
	int rc = store_begin(store, err);

	if (rc)
		return rc;
	turn_end(&store->call_turn);
	rc = close_blobs(store, err);
	if (rc)
		return rc;
	rc = gyre_bdev_erase_head(store->base, err);
	if (rc) {
		root_write(store, &store->root, NULL);
		return rc;
	}
	space_unmap(store, first, store->root.clusters - first);
	return store_end(store);
}
