/*
 * Applies records to the store in memory: after their commit, and again at each load. A load trusts
 * none of them. Each function gives NULL, or what is wrong with its record.
 */
#include "blob/core.h"

static const char no_memory[] = "";

static struct gyre_blob *blob_by_id(const struct gyre_blob_store *store, uint32_t id)
{
	return id < store->id_count ? store->by_id[id] : NULL;
}

static bool ids_reserve(struct gyre_blob_store *store, uint32_t id)
{
	uint32_t count = 2 * id + 16;
	struct gyre_blob **by_id;

	if (id < store->id_count)
		return true;
	by_id = realloc(store->by_id, count * sizeof(*by_id));
	if (!by_id)
		return false;
	memset(by_id + store->id_count, 0, (count - store->id_count) * sizeof(*by_id));
	store->by_id = by_id;
	store->id_count = count;
	return true;
}

static void *memory_for(struct batch *batch, size_t size)
{
	return batch->first_spare ? batch_take_spare(batch) : calloc(1, size);
}

static bool is_shape(uint32_t clusters, uint32_t flags)
{
	return clusters && clusters <= GYRE_BLOB_MAX_CLUSTERS && !(flags & ~BLOB_ALL_FLAGS);
}

static struct table *table_create(struct batch *batch, uint32_t clusters)
{
	struct table *table = memory_for(batch, table_size(clusters));

	if (table)
		table->clusters = clusters;
	return table;
}

static void entry_set(struct gyre_blob *blob, uint32_t index, uint32_t entry)
{
	uint32_t old;

	do
		old = blob->table->entries[index];
	while (old != entry && !entry_replace(blob, index, old, entry));
	if (is_cluster(old) && (old & ~ENTRY_NEW) != entry)
		space_retire(blob->store, old & ~ENTRY_NEW);
}

static const char *apply_create(struct gyre_blob_store *store, struct batch *batch,
				const struct create_record *record)
{
	uint32_t id = record->head.blob;
	struct gyre_blob *blob;

	if (!id || id > store->root.log_size / BLOB_DESCRIPTION || blob_by_id(store, id))
		return "creates a blob whose number is taken or out of range";
	if (!is_shape(record->clusters, record->flags))
		return "has an impossible size or flags";
	blob = ids_reserve(store, id) ? memory_for(batch, sizeof(*blob)) : NULL;
	if (!blob || !(blob->table = table_create(batch, record->clusters))) {
		free(blob);
		return no_memory;
	}
	blob->store = store;
	blob->id = id;
	blob->uuid = record->uuid;
	blob->flags = record->flags;
	gyre_list_init(&blob->clones);
	gyre_list_init(&blob->sibling);
	gyre_list_append(&store->blobs, &blob->link);
	store->by_id[id] = blob;
	store->blob_count++;
	store->described += BLOB_DESCRIPTION;
	return NULL;
}

static bool descends_from(const struct gyre_blob *blob, const struct gyre_blob *ancestor)
{
	while (blob && blob != ancestor && ancestor->clone_count)
		blob = blob->parent;
	return blob == ancestor;
}

static bool resizes(const struct gyre_blob *blob, const struct shape_record *record)
{
	return blob && blob->table->clusters != record->clusters;
}

static const char *apply_shape(struct gyre_blob *blob, struct batch *batch,
			       const struct shape_record *record)
{
	struct gyre_blob *parent = blob_by_id(blob->store, record->parent);

	if (!is_shape(record->clusters, record->flags))
		return "has an impossible size or flags";
	if ((blob->flags & BLOB_READ_ONLY) &&
	    (resizes(blob, record) || !(record->flags & BLOB_READ_ONLY)))
		return "changes a read-only blob";
	if (record->parent &&
	    (!parent || !(parent->flags & BLOB_READ_ONLY) || descends_from(parent, blob)))
		return "names an impossible parent";
	if (record->inherited > GYRE_MIN(record->clusters, parent ? parent->table->clusters : 0))
		return "inherits more clusters than there are";

	if (resizes(blob, record)) {
		struct table *old = blob->table, *table = table_create(batch, record->clusters);

		if (!table)
			return no_memory;
		table_for_each(index, old, record->clusters)
			entry_set(blob, index, ENTRY_NONE);
		table_copy(table, old);
		blob->table = table;
		free(old);
	}
	blob->flags = record->flags;
	blob_set_parent(blob, parent, record->inherited);
	return NULL;
}

static const char *apply_map(struct gyre_blob *blob, const struct map_record *record)
{
	struct gyre_blob_store *store = blob->store;
	uint32_t step = is_cluster(record->entry);

	if ((uint64_t)record->index + record->count > blob->table->clusters)
		return "maps past the end of its blob";
	if (!store->live && (store->mapped += record->count) > mapped_limit(&store->root))
		return "maps more than one log may";
	for (uint32_t i = 0; i < record->count; i++) {
		uint32_t index = record->index + i, entry = record->entry + i * step;

		/* A checkpoint may already hold what the next commit maps. */
		if (step && !store->live && blob->table->entries[index] != entry &&
		    !space_claim(store, entry))
			return "maps a cluster that has an owner, or is not one for data";
		entry_set(blob, index, entry);
	}
	return NULL;
}

struct attr **attr_find(const struct gyre_blob *blob, const char *name, size_t name_size)
{
	struct attr **link = (struct attr **)&blob->attrs;

	while (*link &&
	       (strncmp((*link)->bytes, name, name_size) != 0 || (*link)->bytes[name_size]))
		link = &(*link)->next;
	return link;
}

static size_t attr_memory(const struct attr_record *record)
{
	return sizeof(struct attr) + record->name_size + record->value_size + 2;
}

static void attr_remove(struct gyre_blob *blob, struct attr **link)
{
	struct attr *attr = *link;

	blob->store->described -= attr_record_size(strlen(attr->bytes), attr->public.size);
	*link = attr->next;
	free(attr);
}

static const char *apply_attr(struct gyre_blob *blob, struct batch *batch,
			      const struct attr_record *record)
{
	bool removes = record->value_size == ATTR_REMOVED;
	size_t name_size = record->name_size, size = removes ? 0 : record->value_size;
	struct attr **link, *attr;

	if (!name_size || name_size > GYRE_BLOB_ATTR_NAME_MAX || size > GYRE_BLOB_ATTR_VALUE_MAX ||
	    record->head.size != attr_record_size(name_size, size) ||
	    memchr(record->bytes, 0, name_size))
		return "is not an attribute";
	link = attr_find(blob, record->bytes, name_size);
	if (*link)
		attr_remove(blob, link);
	if (removes)
		return NULL;

	attr = memory_for(batch, attr_memory(record));
	if (!attr)
		return no_memory;
	attr->public.name = memcpy(attr->bytes, record->bytes, name_size);
	attr->public.value = memcpy(attr->bytes + name_size + 1, record->bytes + name_size, size);
	attr->public.size = size;
	attr->next = *link;
	*link = attr;
	blob->store->described += record->head.size;
	return NULL;
}

static const char *apply_snapshot(struct gyre_blob *origin, const struct snapshot_record *record)
{
	struct gyre_blob *snapshot = blob_by_id(origin->store, record->snapshot);

	if (!snapshot || (origin->flags & BLOB_READ_ONLY) || !(snapshot->flags & BLOB_READ_ONLY) ||
	    snapshot->parent || snapshot->clone_count ||
	    snapshot->table->clusters != origin->table->clusters ||
	    table_next(snapshot->table, 0) < snapshot->table->clusters)
		return "is not a snapshot into an empty blob of the origin's size";
	blob_hand_over(origin, snapshot);
	return NULL;
}

static const char *apply_detach(struct gyre_blob *blob)
{
	const struct gyre_blob *parent = blob->parent;

	if (!parent)
		return "detaches a blob that has no parent";
	table_for_each(index, parent->table, 0)
		if (index < blob->inherited && is_cluster(parent->table->entries[index]) &&
		    blob->table->entries[index] == ENTRY_NONE)
			return "detaches a blob from clusters that it reads";
	blob_skip_parent(blob);
	return NULL;
}

void blob_free(struct gyre_blob *blob)
{
	while (blob->attrs)
		attr_remove(blob, &blob->attrs);
	free(blob->table);
	free(blob);
}

static const char *apply_delete(struct gyre_blob *blob)
{
	struct gyre_blob_store *store = blob->store;
	struct gyre_blob *heir = gyre_blob_next_clone(blob, NULL);

	if (blob->clone_count > 1)
		return "deletes a blob that has several clones";
	if (heir)
		blob_skip_parent(heir);
	blob_set_parent(blob, NULL, 0);
	table_for_each(index, blob->table, 0) {
		uint32_t entry = blob->table->entries[index];

		if (!is_cluster(entry) || !heir || index >= heir->table->clusters ||
		    heir->table->entries[index] != entry)
			entry_set(blob, index, ENTRY_NONE);
	}
	gyre_list_remove(&blob->link);
	store->by_id[blob->id] = NULL;
	store->lowest_free_id = GYRE_MIN(store->lowest_free_id, blob->id);
	store->blob_count--;
	store->described -= BLOB_DESCRIPTION;
	blob_free(blob);
	return NULL;
}

/* These pass over a whole table. A commit has at most one, and no two commits share a page. */
static bool is_costly(const struct gyre_blob *blob, const struct record *head)
{
	return head->type == RECORD_SNAPSHOT || head->type == RECORD_DETACH ||
	       (head->type == RECORD_SHAPE && resizes(blob, (const struct shape_record *)head));
}

static const char *apply(struct gyre_blob_store *store, struct batch *batch, size_t at)
{
	static const uint16_t sizes[] = {
		[RECORD_CREATE] = sizeof(struct create_record),
		[RECORD_SHAPE] = sizeof(struct shape_record),
		[RECORD_MAP] = sizeof(struct map_record),
		[RECORD_ATTR] = sizeof(struct attr_record),
		[RECORD_SNAPSHOT] = sizeof(struct snapshot_record),
		[RECORD_DETACH] = sizeof(struct record),
		[RECORD_DELETE] = sizeof(struct record),
	};
	const void *record = batch->bytes + at;
	const struct record *head = record;
	size_t left = batch->size - at;
	struct gyre_blob *blob;

	if (left < sizeof(*head) || head->type >= GYRE_ARRAY_SIZE(sizes) || head->size > left ||
	    head->size < sizes[head->type] ||
	    (head->size > sizes[head->type] && head->type != RECORD_ATTR))
		return "has an unknown type or the wrong size";
	if (head->type == RECORD_CREATE)
		return apply_create(store, batch, record);
	blob = blob_by_id(store, head->blob);
	if (!blob)
		return "is for a blob that does not exist";
	if (is_costly(blob, head)) {
		if (at < batch->next_costly)
			return "is the second in its page to resize, snapshot or detach";
		batch->next_costly = (at / PAGE + 1) * PAGE;
	}
	switch (head->type) {
	case RECORD_SHAPE:
		return apply_shape(blob, batch, record);
	case RECORD_MAP:
		return apply_map(blob, record);
	case RECORD_ATTR:
		return apply_attr(blob, batch, record);
	case RECORD_SNAPSHOT:
		return apply_snapshot(blob, record);
	case RECORD_DETACH:
		return apply_detach(blob);
	default:
		return apply_delete(blob);
	}
}

int records_apply(struct gyre_blob_store *store, struct batch *batch, struct gyre_error *err)
{
	for (size_t at = 0; at < batch->size;) {
		const char *bytes = batch->bytes + at, *fault;

		if (*(const uint16_t *)bytes == RECORD_PADDING) {
			at = (at / PAGE + 1) * PAGE;
			continue;
		}
		fault = apply(store, batch, at);
		/* Before memory runs out. A store that has grown once had more room. */
		if (!fault && !store->live && log_room(store) < -(int64_t)store->root.log_size)
			fault = "makes far more than a checkpoint can hold";
		if (fault == no_memory)
			return gyre_fail_nomem(err);
		if (fault)
			return gyre_fail(
				err, -EUCLEAN,
				"the blobstore on bdev \"%s\" is damaged: the record at byte %zu of its log %s",
				base_name(store->base), at, fault);
		at += ((const struct record *)bytes)->size;
	}
	return 0;
}

/* Until it is used, a spare's first bytes link it to the next. */
static bool add_spare(struct batch *batch, size_t size)
{
	void *spare = calloc(1, size);

	if (!spare)
		return false;
	*(batch->first_spare ? (void **)batch->last_spare : &batch->first_spare) = spare;
	batch->last_spare = spare;
	return true;
}

/* In the order in which applying the record calls memory_for. */
static bool prepare(struct gyre_blob_store *store, struct batch *batch, const void *record)
{
	const struct record *head = record;
	const struct create_record *create = record;
	const struct shape_record *shape = record;
	const struct attr_record *attr = record;

	if (head->type == RECORD_CREATE)
		return ids_reserve(store, head->blob) &&
		       add_spare(batch, sizeof(struct gyre_blob)) &&
		       add_spare(batch, table_size(create->clusters));
	if (head->type == RECORD_SHAPE && resizes(blob_by_id(store, head->blob), shape))
		return add_spare(batch, table_size(shape->clusters));
	if (head->type == RECORD_ATTR && attr->value_size != ATTR_REMOVED)
		return add_spare(batch, attr_memory(attr));
	return true;
}

int records_prepare(struct gyre_blob_store *store, struct batch *batch, struct gyre_error *err)
{
	for (size_t at = 0; at < batch->size && !batch->failed;
	     at += ((const struct record *)(batch->bytes + at))->size)
		batch->failed = !prepare(store, batch, batch->bytes + at);
	return batch->failed ? gyre_fail_nomem(err) : 0;
}
