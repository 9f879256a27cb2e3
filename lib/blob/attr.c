/* Attributes, and the commit that changes them and deletes blobs. */
#include "blob/core.h"

const struct gyre_blob_attr *gyre_blob_get_attr(const struct gyre_blob *blob, const char *name)
{
	const struct attr *attr = *attr_find(blob, name, strlen(name));

	return attr ? &attr->public : NULL;
}

const struct gyre_blob_attr *gyre_blob_next_attr(const struct gyre_blob *blob,
						 const struct gyre_blob_attr *previous)
{
	const struct attr *attr =
		previous ? gyre_container_of(previous, struct attr, public)->next : blob->attrs;

	return attr ? &attr->public : NULL;
}

int attr_plan(struct batch *batch, uint32_t id, const struct gyre_blob *blob,
	      const struct gyre_blob_attr *attr, uint64_t *growth, struct gyre_error *err)
{
	size_t name_size = attr->name ? strlen(attr->name) : 0;
	const struct gyre_blob_attr *old;
	size_t before, after;

	if (!name_size || name_size > GYRE_BLOB_ATTR_NAME_MAX)
		return gyre_fail(err, -EINVAL,
				 "an attribute's name has %zu bytes, and must have 1 to %u",
				 name_size, GYRE_BLOB_ATTR_NAME_MAX);
	if (attr->value && attr->size > GYRE_BLOB_ATTR_VALUE_MAX)
		return gyre_fail(err, -EINVAL, "attribute \"%s\" has %zu bytes, and may have %u",
				 attr->name, attr->size, GYRE_BLOB_ATTR_VALUE_MAX);
	old = blob ? gyre_blob_get_attr(blob, attr->name) : NULL;
	before = old ? attr_record_size(name_size, old->size) : 0;
	after = attr->value ? attr_record_size(name_size, attr->size) : 0;
	*growth += after - GYRE_MIN(before, after);
	batch_attr(batch, id, attr);
	return 0;
}

static int plan_delete(struct batch *batch, struct gyre_blob *blob, struct gyre_error *err)
{
	char uuid[GYRE_UUID_TEXT_SIZE];

	gyre_uuid_format(&blob->uuid, uuid);
	if (blob->bdev)
		return gyre_fail(err, -EBUSY, "blob %s is open; first delete its bdev", uuid);
	if (blob->clone_count > 1)
		return gyre_fail(err, -EBUSY, "blob %s has %u clones, and may have only one", uuid,
				 blob->clone_count);
	blob->changing = true;
	batch_mark(batch, RECORD_DELETE, blob->id);
	return 0;
}

static int plan_changes(const struct gyre_blob_store *store, struct batch *batch,
			const struct gyre_blob_change *changes, size_t count,
			struct gyre_error *err)
{
	uint32_t most = store->root.log_size - checkpoint_limit(&store->root);
	uint64_t growth = 0;
	int rc = 0;

	for (size_t i = 0; !rc && i < count; i++) {
		struct gyre_blob *blob = changes[i].blob;

		if (blob->store != store || blob->changing)
			rc = gyre_fail(err, -EINVAL, "change %zu is to a blob that %s", i,
				       blob->store != store ? "another store has"
							    : "an earlier one deletes");
		else if (changes[i].attr.name)
			rc = attr_plan(batch, blob->id, blob, &changes[i].attr, &growth, err);
		else
			rc = plan_delete(batch, blob, err);
	}
	if (!rc && batch->size > most)
		return gyre_fail(err, -E2BIG,
				 "the changes take %zu bytes, and one commit may take %u",
				 batch->size, most);
	return rc ? rc : log_check_room(store, growth, err);
}

int gyre_blob_store_commit(struct gyre_blob_store *store, const struct gyre_blob_change *changes,
			   size_t count, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	struct batch batch = { 0 };
	int rc = store_begin(store, err);

	if (rc)
		return rc;
	turn_take(&store->log_turn);
	rc = plan_changes(store, &batch, changes, count, err);
	if (!rc)
		rc = log_commit(store, &batch, NULL, err);
	for (size_t i = 0; rc && i < count; i++)
		if (changes[i].blob->store == store)
			changes[i].blob->changing = false;
	batch_free(&batch);
	turn_end(&store->log_turn);
	turn_end(&store->call_turn);
	return rc;
}
