/* Changes whose clone a blob is, while reactors may be following its chain of parents. */
#include "blob/core.h"

static void await_lookups(const struct gyre_blob *blob)
{
	if (blob->store->live && blob->parent)
		gyre_run_on_all(NULL, NULL);
}

/*
 * A look-up reads the entry, then inherited, then the parent. Each step here is safe only with all
 * of the earlier ones, so no look-up may span two.
 */
void blob_set_parent(struct gyre_blob *blob, struct gyre_blob *parent, uint32_t inherited)
{
	struct gyre_blob *old = blob->parent;

	if (old == parent && blob->inherited == inherited)
		return;
	await_lookups(blob);
	blob->inherited = inherited;
	await_lookups(blob);

	if (old)
		old->clone_count--;
	gyre_list_remove(&blob->sibling);
	if (parent) {
		parent->clone_count++;
		gyre_list_append(&parent->clones, &blob->sibling);
	}
	blob->parent = parent;
	if (old && blob->store->live)
		gyre_run_on_all(NULL, NULL);
}

/* The snapshot is new, and the origin is quiesced. */
void blob_hand_over(struct gyre_blob *origin, struct gyre_blob *snapshot)
{
	struct table *empty = snapshot->table;

	snapshot->table = origin->table;
	origin->table = empty;
	snapshot->owned = atomic_exchange(&origin->owned, 0);
	origin->flags |= BLOB_THIN;
	blob_set_parent(snapshot, origin->parent, origin->inherited);
	blob_set_parent(origin, snapshot, empty->clusters);
}

/* The blob takes those of its parent's entries that it sees, and then its parent's parent. */
void blob_skip_parent(struct gyre_blob *blob)
{
	const struct gyre_blob *parent = blob->parent;

	table_for_each(index, parent->table, 0) {
		uint32_t entry = parent->table->entries[index];

		if (index < blob->inherited && (is_cluster(entry) || parent->parent))
			entry_replace(blob, index, ENTRY_NONE, entry);
	}
	blob_set_parent(blob, parent->parent, GYRE_MIN(blob->inherited, parent->inherited));
}
