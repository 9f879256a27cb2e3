/* Makes blobs, snapshots and clones, and changes their size and their parents. */
#include "bdev/core.h"
#include "blob/core.h"

#include <inttypes.h>

/* One public call's change, from store_begin to its commit. */
struct change {
	struct gyre_blob_store *store;
	struct batch batch;
	uint64_t growth; /* of a checkpoint */
	struct gyre_blob *subject;
	struct gyre_bdev_pause *pause;
	uint32_t *fresh, fresh_count; /* clusters that it has taken; ENTRY_NEW marks a dirty one */
};

/* Keeps all I/O away from the blob until the change ends. */
static int change_quiesce(struct change *change, struct gyre_blob *blob, struct gyre_error *err)
{
	change->subject = blob;
	blob->changing = true;
	return blob->bdev ? gyre_bdev_quiesce(blob->bdev, 0, UINT64_MAX, &change->pause, err) : 0;
}

/* Unless rc says that the change has failed already. */
static int change_commit(struct change *change, int rc, struct gyre_error *err)
{
	struct gyre_blob_store *store = change->store;

	turn_take(&store->log_turn);
	if (!rc)
		rc = log_check_room(store, change->growth, err);
	if (!rc)
		rc = log_commit(store, &change->batch, NULL, err);
	if (rc) {
		/* Not freed at once: a root that failed may be on the disk all the same. */
		for (uint32_t i = 0; i < change->fresh_count; i++)
			space_retire(store, change->fresh[i] & ~ENTRY_NEW);
		space_reclaim(store);
	}
	turn_end(&store->log_turn);
	return rc;
}

static int change_end(struct change *change, int rc)
{
	if (change->pause)
		gyre_bdev_resume(change->pause);
	if (change->subject)
		change->subject->changing = false;
	batch_free(&change->batch);
	free(change->fresh);
	turn_end(&change->store->call_turn);
	return rc;
}

static int take_fresh(struct change *change, uint32_t count, struct gyre_error *err)
{
	struct gyre_blob_store *store = change->store;
	int rc = stock_collect(store, err);

	if (!rc)
		rc = clusters_check_free(store, count, err);
	if (!rc && !(change->fresh = malloc(count * sizeof(*change->fresh))))
		rc = gyre_fail_nomem(err);
	while (!rc && change->fresh_count < count) {
		bool clean = true;
		uint32_t cluster = cluster_take(store, &clean);

		if (cluster)
			change->fresh[change->fresh_count++] = cluster | (clean ? 0 : ENTRY_NEW);
		else
			rc = gyre_fail(err, -ENOSPC, "writes have taken the last free clusters");
	}
	return rc;
}

/* Takes and zeroes clusters for a blob that is not thin. Other blobs' I/O goes on meanwhile. */
static int change_take_clusters(struct change *change, uint32_t count, struct gyre_error *err)
{
	struct gyre_blob_store *store = change->store;
	int rc;

	turn_take(&store->log_turn);
	rc = take_fresh(change, count, err);
	turn_end(&store->log_turn);
	for (uint32_t first = 0, run; !rc && first < count; first += run) {
		const uint32_t *fresh = &change->fresh[first];

		for (run = 1; first + run < count && fresh[run] == *fresh + run;)
			run++;
		if (*fresh & ENTRY_NEW)
			rc = space_zero(store, *fresh & ~ENTRY_NEW, run, err);
	}
	return rc;
}

static void change_map_clusters(struct change *change, uint32_t id, uint32_t index)
{
	for (uint32_t i = 0; i < change->fresh_count; i++)
		batch_map(&change->batch, id, index + i, change->fresh[i] & ~ENTRY_NEW);
}

static int clusters_for(const struct gyre_blob_store *store, uint64_t bytes, uint32_t *clusters,
			struct gyre_error *err)
{
	uint64_t most = (uint64_t)GYRE_BLOB_MAX_CLUSTERS * store->root.cluster_size;

	if (!bytes || bytes > most)
		return gyre_fail(err, -EINVAL,
				 "a size of %" PRIu64 " bytes is not between 1 and %" PRIu64, bytes,
				 most);
	*clusters = (bytes - 1) / store->root.cluster_size + 1;
	return 0;
}

/* Adds a blob with the attributes in given, and gives its number. */
static int change_add_blob(struct change *change, const struct gyre_blob_options *given,
			   uint32_t clusters, uint32_t flags, uint32_t *id, struct gyre_error *err)
{
	struct gyre_blob_options options = { .size = sizeof(options) };
	struct gyre_blob_store *store = change->store;
	struct gyre_uuid uuid;
	int rc = 0;

	if (sized_check(gyre_blob_options, given, err))
		return -EINVAL;
	sized_copy(&options, given);
	while (store->lowest_free_id < store->id_count && store->by_id[store->lowest_free_id])
		store->lowest_free_id++;
	*id = store->lowest_free_id;
	gyre_uuid_generate(&uuid);
	batch_create(&change->batch, *id, &uuid, clusters, flags);
	change->growth += BLOB_DESCRIPTION;
	for (size_t i = 0; !rc && i < options.attr_count; i++)
		rc = attr_plan(&change->batch, *id, NULL, &options.attrs[i], &change->growth, err);
	return rc ? rc : log_check_room(store, change->growth, err);
}

static int change_end_with_blob(struct change *change, int rc, uint32_t id,
				struct gyre_blob **result, struct gyre_error *err)
{
	rc = change_commit(change, rc, err);
	if (!rc && result)
		*result = change->store->by_id[id];
	return change_end(change, rc);
}

static int check_writable(const struct gyre_blob *blob, struct gyre_error *err)
{
	char uuid[GYRE_UUID_TEXT_SIZE];

	if (!(blob->flags & BLOB_READ_ONLY))
		return 0;
	return gyre_fail(err, -EPERM, "%s is read-only; use a clone of it",
			 gyre_uuid_format(&blob->uuid, uuid));
}

int gyre_blob_create(struct gyre_blob_store *store, const struct gyre_blob_options *options,
		     struct gyre_blob **result, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	struct gyre_blob_options own = { .size = sizeof(own) };
	struct change change = { .store = store };
	uint32_t clusters, id;
	int rc;

	if (sized_check(gyre_blob_options, options, err))
		return -EINVAL;
	sized_copy(&own, options);
	if ((rc = clusters_for(store, own.bytes, &clusters, err)) || (rc = store_begin(store, err)))
		return rc;
	rc = change_add_blob(&change, options, clusters, own.thin ? BLOB_THIN : 0, &id, err);
	if (!rc && !own.thin)
		rc = change_take_clusters(&change, clusters, err);
	change_map_clusters(&change, id, 0);
	return change_end_with_blob(&change, rc, id, result, err);
}

int gyre_blob_snapshot(struct gyre_blob *origin, const struct gyre_blob_options *options,
		       struct gyre_blob **result, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	struct change change = { .store = origin->store };
	int rc = store_begin(change.store, err);
	uint32_t id = 0;

	if (rc)
		return rc;
	rc = check_writable(origin, err);
	if (!rc)
		rc = change_add_blob(&change, options, origin->table->clusters,
				     origin->flags | BLOB_READ_ONLY | BLOB_SNAPSHOT, &id, err);
	if (!rc)
		rc = change_quiesce(&change, origin, err);
	batch_snapshot(&change.batch, origin->id, id);
	return change_end_with_blob(&change, rc, id, result, err);
}

int gyre_blob_clone(struct gyre_blob *parent, const struct gyre_blob_options *options,
		    struct gyre_blob **result, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	struct change change = { .store = parent->store };
	int rc = store_begin(change.store, err);
	char uuid[GYRE_UUID_TEXT_SIZE];
	uint32_t clusters, id = 0;

	if (rc)
		return rc;
	clusters = parent->table->clusters;
	if (parent->flags & BLOB_READ_ONLY)
		rc = change_add_blob(&change, options, clusters, BLOB_THIN, &id, err);
	else
		rc = gyre_fail(err, -EINVAL, "%s is writable; clone a snapshot of it",
			       gyre_uuid_format(&parent->uuid, uuid));
	batch_shape(&change.batch, id, clusters, BLOB_THIN, parent, clusters);
	return change_end_with_blob(&change, rc, id, result, err);
}

int gyre_blob_resize(struct gyre_blob *blob, uint64_t bytes, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	struct change change = { .store = blob->store };
	uint32_t clusters, old;
	int rc;

	if ((rc = clusters_for(change.store, bytes, &clusters, err)) ||
	    (rc = store_begin(change.store, err)))
		return rc;
	old = blob->table->clusters;
	rc = check_writable(blob, err);
	if (rc || clusters == old)
		return change_end(&change, rc);
	if (clusters > old && !(blob->flags & BLOB_THIN))
		rc = change_take_clusters(&change, clusters - old, err);
	if (!rc)
		rc = change_quiesce(&change, blob, err);
	batch_shape(&change.batch, blob->id, clusters, blob->flags, blob->parent,
		    GYRE_MIN(blob->inherited, clusters));
	change_map_clusters(&change, blob->id, old);
	rc = change_commit(&change, rc, err);
	if (!rc && blob->bdev)
		rc = gyre_bdev_resize(blob->bdev, (uint64_t)clusters << change.store->shift, err);
	return change_end(&change, rc);
}

int gyre_blob_set_read_only(struct gyre_blob *blob, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	struct change change = { .store = blob->store };
	int rc = store_begin(change.store, err);

	if (rc)
		return rc;
	rc = change_quiesce(&change, blob, err);
	batch_shape(&change.batch, blob->id, blob->table->clusters, blob->flags | BLOB_READ_ONLY,
		    blob->parent, blob->inherited);
	rc = change_commit(&change, rc, err);
	if (!rc && blob->bdev)
		blob->bdev->info.read_only = true;
	return change_end(&change, rc);
}

/* The turn is given up after each cluster, so that writes do not wait for all of them. */
static int make_own_in_turn(struct gyre_blob *blob, uint32_t index, struct gyre_error *err)
{
	int rc;

	turn_take(&blob->store->log_turn);
	rc = cluster_make_own(blob, index, err);
	turn_end(&blob->store->log_turn);
	return rc;
}

int gyre_blob_inflate(struct gyre_blob *blob, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	struct change change = { .store = blob->store };
	int rc = store_begin(change.store, err);
	uint32_t clusters;

	if (rc)
		return rc;
	clusters = blob->table->clusters;
	rc = clusters_check_free(change.store, clusters - blob->owned, err);
	blob->filling = !rc;
	for (uint32_t index = 0; !rc && index < clusters; index++)
		rc = make_own_in_turn(blob, index, err);
	batch_shape(&change.batch, blob->id, clusters, blob->flags & ~BLOB_THIN, NULL, 0);
	rc = change_commit(&change, rc, err);
	blob->filling = false;
	return change_end(&change, rc);
}

/* What the blob reads from its parent's own table; ENTRY_NONE if it reads something else. */
static uint32_t entry_seen(const struct gyre_blob *blob, uint32_t index)
{
	if (index >= blob->inherited || blob->table->entries[index] != ENTRY_NONE)
		return ENTRY_NONE;
	return blob->parent->table->entries[index];
}

int gyre_blob_decouple(struct gyre_blob *blob, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	struct change change = { .store = blob->store };
	int rc = store_begin(change.store, err);
	char uuid[GYRE_UUID_TEXT_SIZE];
	const struct table *table;
	uint32_t copies = 0;

	if (rc)
		return rc;
	if (!blob->parent)
		return change_end(&change, gyre_fail(err, -EINVAL, "%s has no parent",
						     gyre_uuid_format(&blob->uuid, uuid)));
	table = blob->parent->table;
	table_for_each(index, table, 0) {
		copies += is_cluster(entry_seen(blob, index));
		/* Even one that the blob's own cluster covers now: an unmap may come first. */
		if (index < blob->inherited && table->entries[index] == ENTRY_ZERO)
			change.growth += sizeof(struct map_record);
	}
	if (!(rc = clusters_check_free(change.store, copies, err)))
		rc = log_check_room(change.store, change.growth, err);
	table_for_each(index, table, 0)
		if (!rc && is_cluster(entry_seen(blob, index)))
			rc = make_own_in_turn(blob, index, err);
	batch_mark(&change.batch, RECORD_DETACH, blob->id);
	return change_end(&change, change_commit(&change, rc, err));
}
