/* Opens blobs, and tells what a store holds. */
#include "bdev/core.h"
#include "blob/core.h"

int gyre_blob_open(struct gyre_blob *blob, const struct gyre_blob_open_options *options,
		   struct gyre_bdev **result, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	const struct gyre_blob_store *store = blob->store;
	uint32_t physical = gyre_bdev_get_info(gyre_bdev_of(store->base))->physical_block_size;
	struct gyre_blob_open_options own = { .size = sizeof(own) };
	struct gyre_bdev_info info = {
		.size = sizeof(info),
		.uuid = blob->uuid,
		.block_size = store->block_size,
		.physical_block_size = store->root.cluster_size % physical ? 0 : physical,
		.read_only = store->read_only || (blob->flags & BLOB_READ_ONLY),
		.volatile_cache = true,
		.unmap_zeroes = true,
		.fua = true,
		/* A reset of the base would abort other blobs' requests. */
		.ops = BDEV_ALL_OPS & ~GYRE_BDEV_OP_BIT(GYRE_BDEV_RESET),
		.boundary = 1U << store->shift,
	};
	char uuid[GYRE_UUID_TEXT_SIZE];
	int rc;

	gyre_uuid_format(&blob->uuid, uuid);
	if (blob->bdev || blob->changing)
		return gyre_fail(err, -EBUSY, "blob %s is %s", uuid,
				 blob->bdev ? "open already" : "being changed");
	if (sized_check(gyre_blob_open_options, options, err))
		return -EINVAL;
	sized_copy(&own, options);
	info.name = own.name ? own.name : uuid;
	info.product = own.product;
	blob->describe = own.describe;
	rc = gyre_bdev_register_layer(&blob_driver, blob, &info,
				      (uint64_t)blob->table->clusters << store->shift, &store->base,
				      1, &blob->bdev, err);
	if (!rc && result)
		*result = blob->bdev;
	return rc;
}

struct gyre_blob *gyre_blob_of(const struct gyre_bdev *bdev)
{
	return bdev->identity == &blob_driver ? bdev->device : NULL;
}

void gyre_blob_get_info(const struct gyre_blob *blob, struct gyre_blob_info *info)
{
	const struct gyre_blob_info whole = {
		.size = sizeof(whole),
		.uuid = blob->uuid,
		.store = blob->store,
		.parent = blob->parent,
		.bdev = blob->bdev,
		.bytes = (uint64_t)blob->table->clusters * blob->store->root.cluster_size,
		.owned_clusters = blob->owned,
		.clones = blob->clone_count,
		.thin = blob->flags & BLOB_THIN,
		.read_only = blob->flags & BLOB_READ_ONLY,
		.snapshot = (blob->flags & BLOB_SNAPSHOT) || blob->clone_count,
	};

	sized_copy(info, &whole);
}

void gyre_blob_store_get_info(const struct gyre_blob_store *store,
			      struct gyre_blob_store_info *info)
{
	const struct root *root = &store->root;
	struct gyre_blob_store_info whole = {
		.size = sizeof(whole),
		.uuid = root->uuid,
		.block_size = store->block_size,
		.cluster_size = root->cluster_size,
		.data_clusters = root->clusters - first_data_cluster(root),
		.free_clusters = clusters_free(store),
		.max_bytes = (root->clusters + log_room(store) / sizeof(struct map_record)) *
			     root->cluster_size,
		.blobs = store->blob_count,
		.damaged_copies = store->damaged_copies,
	};

	memcpy(whole.type, root->type, sizeof(whole.type));
	memcpy(whole.name, root->name, sizeof(whole.name));
	sized_copy(info, &whole);
}

struct gyre_blob *gyre_blob_next(const struct gyre_blob_store *store,
				 const struct gyre_blob *previous)
{
	struct gyre_list *next = previous ? previous->link.next : store->blobs.next;

	return next == &store->blobs ? NULL : gyre_container_of(next, struct gyre_blob, link);
}

struct gyre_blob *gyre_blob_next_clone(const struct gyre_blob *parent,
				       const struct gyre_blob *previous)
{
	struct gyre_list *next = previous ? previous->sibling.next : parent->clones.next;

	return next == &parent->clones ? NULL : gyre_container_of(next, struct gyre_blob, sibling);
}
