/*
 * The log of records. A commit appends to both copies, flushes, and then writes the roots. What
 * lies past a root's length was never committed, and is never read; all before it has to match the
 * root's checksum. When a log grows long, a checkpoint of the store starts the other one.
 */
#include "blob/core.h"

#include <gyre/log.h>
#include <inttypes.h>

/* A log may pass twice its checkpoint's size by this, which bounds the time that a load takes. */
#define SLACK (4u << 20)

int64_t log_room(const struct gyre_blob_store *store)
{
	/* Room for a map of every cluster is set aside, so that a first write never lacks it. */
	uint64_t maps = (store->root.clusters + store->zeroed) * sizeof(struct map_record);

	return (int64_t)checkpoint_limit(&store->root) - (int64_t)(store->described + maps);
}

int log_check_room(const struct gyre_blob_store *store, uint64_t bytes, struct gyre_error *err)
{
	if ((int64_t)bytes <= log_room(store))
		return 0;
	return gyre_fail(err, -ENOSPC,
			 "this takes %" PRIu64 " bytes of metadata, and the store has %" PRId64
			 " left; delete something, or use a store that was made with more",
			 bytes, log_room(store));
}

static int write_copy(struct gyre_blob_store *store, const struct root *root, unsigned int copy,
		      uint32_t offset, const struct batch *bytes, struct gyre_error *err)
{
	return gyre_bdev_write_data(store->base,
				    (log_offset(root, copy) + offset) / store->block_size,
				    bytes->bytes, bytes->size, 0, err);
}

static int read_copy(struct gyre_blob_store *store, unsigned int copy, struct batch *log,
		     struct gyre_error *err)
{
	const struct root *root = &store->root;
	int rc;

	log->size = root->log_length;
	log->bytes = malloc(log->size + 1);
	if (!log->bytes)
		return gyre_fail_nomem(err);
	rc = gyre_bdev_read_data(store->base, log_offset(root, copy) / store->block_size,
				 log->bytes, log->size, err);
	if (!rc && gyre_crc32c(0, log->bytes, log->size) != root->log_crc)
		return gyre_fail(
			err, -EUCLEAN,
			"the blobstore on bdev \"%s\" is damaged: neither copy of its log is valid",
			base_name(store->base));
	return rc;
}

static int check_totals(const struct gyre_blob_store *store, struct gyre_error *err)
{
	const char *fault = log_room(store) < 0 ? "more than a checkpoint can hold" : NULL;

	gyre_list_for_each(struct gyre_blob, blob, &store->blobs, link)
		if (!(blob->flags & BLOB_THIN) && blob->owned != blob->table->clusters)
			fault = "a blob that is not thin, and lacks clusters";
	if (!fault)
		return 0;
	return gyre_fail(err, -EUCLEAN, "the blobstore on bdev \"%s\" is damaged: its log has %s",
			 base_name(store->base), fault);
}

int log_load(struct gyre_blob_store *store, struct gyre_error *err)
{
	struct batch logs[COPIES] = { 0 };
	int results[COPIES], rc;
	unsigned int good;

	for (unsigned int copy = 0; copy < COPIES; copy++)
		results[copy] = read_copy(store, copy, &logs[copy], err);
	good = results[0] != 0;
	rc = results[!good] == -ENOMEM ? gyre_fail_nomem(err) : results[good];
	if (!rc) {
		/* Nothing else knows the store yet, and a long log must hold up no other call. */
		unsigned int token = gyre_blocking_begin();

		rc = records_apply(store, &logs[good], err);
		gyre_blocking_end(token);
	}
	if (!rc)
		rc = check_totals(store, err);
	if (!rc && results[!good]) {
		store->damaged_copies++;
		if (!store->read_only)
			rc = write_copy(store, &store->root, !good, 0, &logs[good], err);
	}
	for (unsigned int copy = 0; copy < COPIES; copy++)
		batch_free(&logs[copy]);
	return rc;
}

static bool needs_checkpoint(const struct gyre_blob_store *store, const struct batch *batch)
{
	uint64_t maps = store->root.clusters - clusters_free(store) + store->zeroed;
	uint64_t checkpoint = store->described + maps * sizeof(struct map_record);

	return store->root.log_length + store->pending.size + batch->size >
		       GYRE_MIN(store->root.log_size, 2 * checkpoint + SLACK) ||
	       store->mapped + store->pending.mapped + batch->mapped > mapped_limit(&store->root);
}

/*
 * Writes the pending maps and the batch where no root points yet, and makes root point there.
 * mapped becomes the count for that log.
 */
static int append(struct gyre_blob_store *store, const struct batch *batch, struct root *root,
		  uint64_t *mapped, struct gyre_error *err)
{
	struct batch out = { 0 };
	int rc = 0;

	if (needs_checkpoint(store, batch)) {
		root->log ^= 1;
		root->log_length = root->log_crc = 0;
		batch_checkpoint(&out, store);
		*mapped = out.mapped;
	} else {
		batch_append(&out, store->pending.bytes, store->pending.size);
		*mapped += store->pending.mapped;
	}
	batch_append(&out, batch->bytes, batch->size);
	*mapped += batch->mapped;
	/* So that the next commit rewrites no committed sector. */
	batch_append(&out, gyre_bdev_zeroes(), -out.size % PAGE);

	if (out.failed)
		rc = gyre_fail_nomem(err);
	else if (root->log_length + out.size > root->log_size || *mapped > mapped_limit(root))
		rc = gyre_fail(err, -E2BIG, "a commit of %zu bytes does not fit a log of %u",
			       out.size, root->log_size);
	for (unsigned int copy = 0; !rc && copy < COPIES; copy++)
		rc = write_copy(store, root, copy, root->log_length, &out, err);
	if (!rc) {
		root->log_crc = gyre_crc32c(root->log_crc, out.bytes, out.size);
		root->log_length += out.size;
	}
	batch_free(&out);
	return rc;
}

static int make_durable(struct gyre_blob_store *store, const struct batch *batch,
			const struct root *wanted, struct gyre_error *err)
{
	bool has_records = store->pending.size || batch->size;
	struct root root = wanted ? *wanted : store->root;
	uint64_t mapped = store->mapped;
	/* After a failure, a root on disk may point at what this is about to overwrite. */
	int rc = store->unsettled ? root_write(store, &store->root, err) : 0;

	if (!rc && has_records)
		rc = append(store, batch, &root, &mapped, err);
	/* The records, and the data in the clusters that they map, go before the root. */
	if (!rc)
		rc = gyre_bdev_flush(store->base, err);
	if (rc || (!has_records && !wanted))
		return rc;
	rc = root_write(store, &root, err);
	if (rc)
		root_write(store, &store->root, NULL);
	else
		store->mapped = mapped;
	return rc;
}

int log_commit(struct gyre_blob_store *store, struct batch *batch, const struct root *root,
	       struct gyre_error *err)
{
	int rc = records_prepare(store, batch, err);

	if (!rc)
		rc = stock_collect(store, err);
	if (!rc)
		rc = make_durable(store, batch, root, err);
	if (!rc) {
		records_apply(store, &store->pending, NULL);
		store->pending.size = store->pending.mapped = 0;
		store->dirty = false;
		/* The disk has what memory could not follow, so going on would damage it. */
		if (records_apply(store, batch, err)) {
			gyre_log(GYRE_LOG_ERROR, "a committed change does not apply");
			abort();
		}
		space_reclaim(store);
		stock_refill(store);
	}
	batch_free(batch);
	return rc;
}
