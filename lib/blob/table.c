/* A blob's table, which says for each index where its data is. */
#include "blob/core.h"

static atomic_bool *marks_of(const struct table *table)
{
	return (atomic_bool *)&table->entries[table->clusters];
}

static atomic_bool *stretch_mark(const struct table *table, uint32_t index)
{
	return &marks_of(table)[table->clusters / CHUNK + 1 + index / STRETCH];
}

static bool chunk_is_used(const struct table *table, uint32_t index)
{
	return index < table->clusters && marks_of(table)[index / CHUNK];
}

static void chunk_mark_used(struct table *table, uint32_t index)
{
	if (chunk_is_used(table, index))
		return;
	*stretch_mark(table, index) = true;
	marks_of(table)[index / CHUNK] = true;
}

static uint32_t next_chunk(uint32_t index)
{
	return (index / CHUNK + 1) * CHUNK;
}

size_t table_size(uint32_t clusters)
{
	return sizeof(struct table) + clusters * sizeof(uint32_t) + clusters / CHUNK + 1 +
	       clusters / STRETCH + 1;
}

bool entry_replace(struct gyre_blob *blob, uint32_t index, uint32_t old, uint32_t entry)
{
	struct table *table = blob->table;

	chunk_mark_used(table, index);
	if (!atomic_compare_exchange_strong(&table->entries[index], &old, entry))
		return false;
	if (is_cluster(entry) != is_cluster(old))
		blob->owned += is_cluster(entry) ? 1 : -1;
	if ((entry == ENTRY_ZERO) != (old == ENTRY_ZERO))
		blob->store->zeroed += entry == ENTRY_ZERO ? 1 : -1;
	return true;
}

uint32_t entry_inherited(const struct gyre_blob *blob, uint32_t index)
{
	while (index < blob->inherited && (blob = blob->parent)) {
		uint32_t entry = blob->table->entries[index];

		if (entry != ENTRY_NONE)
			return entry == ENTRY_ZERO ? ENTRY_NONE : entry;
	}
	return ENTRY_NONE;
}

uint32_t table_next(const struct table *table, uint32_t index)
{
	while (index < table->clusters) {
		if (!*stretch_mark(table, index))
			index = (index / STRETCH + 1) * STRETCH;
		else if (!chunk_is_used(table, index))
			index = next_chunk(index);
		else if (table->entries[index] == ENTRY_NONE)
			index++;
		else
			return index;
	}
	return table->clusters;
}

uint32_t chain_next(const struct gyre_blob *blob, uint32_t index, uint32_t end)
{
	for (; index < end; index = next_chunk(index))
		for (const struct gyre_blob *at = blob; at; at = at->parent)
			if (chunk_is_used(at->table, index))
				return index;
	return end;
}

void table_copy(struct table *to, const struct table *from)
{
	table_for_each(index, from, 0) {
		chunk_mark_used(to, index);
		to->entries[index] = from->entries[index];
	}
}
