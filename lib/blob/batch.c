/* Writes records: those of one change, or all that describe a store. */
#include "blob/core.h"

#define HEAD(kind, record, id)                                       \
	{                                                            \
		.type = (kind), .size = sizeof(record), .blob = (id) \
	}

bool batch_reserve(struct batch *batch, size_t size)
{
	size_t capacity = GYRE_MAX(2 * (batch->size + size), PAGE);
	char *bytes;

	if (batch->size + size <= batch->capacity)
		return true;
	bytes = realloc(batch->bytes, capacity);
	if (!bytes)
		return false;
	batch->bytes = bytes;
	batch->capacity = capacity;
	return true;
}

void batch_append(struct batch *batch, const void *bytes, size_t size)
{
	batch->failed |= !batch_reserve(batch, size);
	if (batch->failed || !size)
		return;
	memcpy(batch->bytes + batch->size, bytes, size);
	batch->size += size;
}

static void add_record(struct batch *batch, const void *record, size_t size)
{
	batch->last = batch->size;
	batch_append(batch, record, size);
}

void batch_create(struct batch *batch, uint32_t id, const struct gyre_uuid *uuid, uint32_t clusters,
		  uint32_t flags)
{
	const struct create_record record = { HEAD(RECORD_CREATE, record, id), *uuid, clusters,
					      flags };

	add_record(batch, &record, sizeof(record));
}

void batch_shape(struct batch *batch, uint32_t id, uint32_t clusters, uint32_t flags,
		 const struct gyre_blob *parent, uint32_t inherited)
{
	const struct shape_record record = { HEAD(RECORD_SHAPE, record, id), clusters, flags,
					     parent ? parent->id : 0, inherited };

	add_record(batch, &record, sizeof(record));
}

/* Whether the last record is a map that this entry continues; if so, it now has it. */
static bool extend_map(struct batch *batch, uint32_t id, uint32_t index, uint32_t entry)
{
	struct map_record *last;

	if (batch->failed || !batch->size)
		return false;
	last = (struct map_record *)(batch->bytes + batch->last);
	if (last->head.type != RECORD_MAP || last->head.blob != id ||
	    last->index + last->count != index ||
	    last->entry + (is_cluster(last->entry) ? last->count : 0) != entry)
		return false;
	last->count++;
	return true;
}

void batch_map(struct batch *batch, uint32_t id, uint32_t index, uint32_t entry)
{
	const struct map_record record = { HEAD(RECORD_MAP, record, id), index, 1, entry };

	batch->mapped++;
	if (!extend_map(batch, id, index, entry))
		add_record(batch, &record, sizeof(record));
}

void batch_attr(struct batch *batch, uint32_t id, const struct gyre_blob_attr *attr)
{
	size_t name_size = strlen(attr->name), value_size = attr->value ? attr->size : 0;
	const struct attr_record record = {
		.head = { RECORD_ATTR, attr_record_size(name_size, value_size), id },
		.name_size = name_size,
		.value_size = attr->value ? value_size : ATTR_REMOVED,
	};

	add_record(batch, &record, sizeof(record));
	batch_append(batch, attr->name, name_size);
	batch_append(batch, attr->value, value_size);
	batch_append(batch, gyre_bdev_zeroes(), -(name_size + value_size) % 4);
}

void batch_snapshot(struct batch *batch, uint32_t origin, uint32_t snapshot)
{
	const struct snapshot_record record = { HEAD(RECORD_SNAPSHOT, record, origin), snapshot };

	add_record(batch, &record, sizeof(record));
}

void batch_mark(struct batch *batch, enum record_type type, uint32_t id)
{
	const struct record record = HEAD(type, record, id);

	add_record(batch, &record, sizeof(record));
}

void batch_checkpoint(struct batch *batch, const struct gyre_blob_store *store)
{
	gyre_list_for_each(struct gyre_blob, blob, &store->blobs, link) {
		const struct table *table = blob->table;

		batch_create(batch, blob->id, &blob->uuid, table->clusters, blob->flags);
		for (const struct attr *attr = blob->attrs; attr; attr = attr->next)
			batch_attr(batch, blob->id, &attr->public);
		table_for_each(index, table, 0) {
			uint32_t entry = table->entries[index];

			batch_map(batch, blob->id, index,
				  is_cluster(entry) ? entry & ~ENTRY_NEW : entry);
		}
	}
	/* Last, since a snapshot is younger than the blob whose parent it is. */
	gyre_list_for_each(struct gyre_blob, blob, &store->blobs, link)
		if (blob->parent)
			batch_shape(batch, blob->id, blob->table->clusters, blob->flags,
				    blob->parent, blob->inherited);
}

void *batch_take_spare(struct batch *batch)
{
	void **spare = batch->first_spare;

	batch->first_spare = *spare;
	*spare = NULL;
	return spare;
}

void batch_free(struct batch *batch)
{
	while (batch->first_spare)
		free(batch_take_spare(batch));
	free(batch->bytes);
	*batch = (struct batch){ 0 };
}
