/*
 * What a store stands on, and whether that is still what it was. What lies under a layer may show
 * the store's root too: one member of a mirror, a device that a write log has yet to be replayed
 * to, or a split's whole disk. So the root notes the layers, and is not written through fewer.
 */
#include "bdev/core.h"
#include "blob/core.h"

#include <gyre/blob_fs.h>
#include <stdio.h>

struct footing {
	uint32_t layers, logs;
};

static struct footing footing_of(const struct gyre_bdev_handle *base)
{
	struct footing footing = { 0 };

	for (const struct gyre_bdev *bdev = gyre_bdev_of(base); bdev; bdev = bdev->bases[0]) {
		if (gyre_blob_of(bdev) || !strcmp(bdev->driver.name, "dedup"))
			break;
		footing.layers += bdev->layer || !strcmp(bdev->driver.name, "raid");
		footing.logs += !strcmp(bdev->driver.name, "wlog");
	}
	return footing;
}

void footing_record(struct root *root, const struct gyre_bdev_handle *base)
{
	/* Files count in bytes, but whoever uses a volume has stored numbers of blocks. */
	if (strcmp(root->type, GYRE_FS_TYPE) != 0)
		root->block_size = gyre_bdev_of(base)->info.block_size;
	root->layers = footing_of(base).layers;
	if (root->layers)
		snprintf(root->top_layer, sizeof(root->top_layer), "%s",
			 gyre_bdev_of(base)->driver.name);
}

int footing_check(const struct root *root, const struct gyre_bdev_handle *base,
		  struct gyre_error *err)
{
	uint32_t block_size = gyre_bdev_of(base)->info.block_size;
	struct footing footing = footing_of(base);

	if (root->block_size && root->block_size != block_size)
		return gyre_fail(
			err, -EINVAL,
			"the blobstore on bdev \"%s\" was made with blocks of %u bytes, and the bdev now has %u; give it its old block size",
			base_name(base), root->block_size, block_size);
	if (base->options.write && footing.layers < root->layers)
		return gyre_fail(
			err, -ENXIO,
			"the blobstore on bdev \"%s\" was made through a %s bdev; create that over it again, or else a passthru bdev in place of each of its %u layers",
			base_name(base), root->top_layer, root->layers);
	if (base->options.write && footing.logs < root->logs)
		return gyre_fail(
			err, -ENXIO,
			"the blobstore on bdev \"%s\" was last in use through a write log, which may hold its newest data; create that over it again",
			base_name(base));
	return 0;
}

/* A write log drains all that it holds before it zeroes anything. This page holds nothing. */
static int drain_logs(const struct gyre_blob_store *store, struct gyre_error *err)
{
	uint16_t status = gyre_bdev_run(store->base, GYRE_BDEV_WRITE_ZEROES, 0,
					(GYRE_STORE_HEAD - PAGE) / store->block_size,
					PAGE / store->block_size, NULL);

	if (status)
		return gyre_fail(err, -EIO, "cannot drain the write log under bdev \"%s\": %s",
				 base_name(store->base), gyre_status_text(status));
	return 0;
}

int footing_mark_logs(struct gyre_blob_store *store, bool in_use, struct gyre_error *err)
{
	struct footing footing = footing_of(store->base);
	struct root root = store->root;

	/* A log that it was made through is among its layers already. */
	root.logs = in_use && footing.layers > root.layers ? footing.logs : 0;
	if (store->read_only || root.logs == store->root.logs)
		return 0;
	return drain_logs(store, err) ?: root_write(store, &root, err) ?: drain_logs(store, err);
}
