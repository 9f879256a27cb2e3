/* The two copies of the root. Both are written, one after the other, before a commit returns. */
#include "blob/core.h"

#include <inttypes.h>

enum verdict {
	ABSENT,
	UNREADABLE,
	DAMAGED,
	NEWER,
	VALID,
};

static uint64_t root_lba(const struct gyre_bdev_handle *base, unsigned int copy)
{
	return gyre_bdev_blocks_for(gyre_bdev_get_info(gyre_bdev_of(base)),
				    (uint64_t)copy * GYRE_STORE_SECOND_COPY);
}

#define ENDS_IN_ZERO(text) (!(text)[sizeof(text) - 1])

static bool is_in_range(const struct root *root)
{
	uint32_t cluster_size = root->cluster_size, log_size = root->log_size;

	return cluster_size >= MIN_CLUSTER_SIZE && cluster_size <= MAX_CLUSTER_SIZE &&
	       !(cluster_size & (cluster_size - 1)) && log_size >= MIN_LOG_SIZE &&
	       log_size <= MAX_LOG_SIZE && !(log_size % PAGE) && root->log <= 1 &&
	       root->log_length <= log_size && !(root->log_length % PAGE) &&
	       root->clusters > first_data_cluster(root) &&
	       root->clusters <= checkpoint_limit(root) / sizeof(struct map_record) &&
	       root->sequence < INT64_MAX && ENDS_IN_ZERO(root->type) && ENDS_IN_ZERO(root->name) &&
	       ENDS_IN_ZERO(root->top_layer);
}

static enum verdict read_copy(struct gyre_bdev_handle *base, unsigned int copy, struct root *root,
			      struct gyre_error *err)
{
	int rc;

	if (gyre_bdev_read_data(base, root_lba(base, copy), root, sizeof(*root), err))
		return UNREADABLE;
	rc = gyre_store_check(root, sizeof(*root), GYRE_BLOB_MAGIC, ROOT_VERSION);
	if (rc == -ENODATA)
		return ABSENT;
	if (rc == -EPROTONOSUPPORT)
		return NEWER;
	return !rc && is_in_range(root) ? VALID : DAMAGED;
}

/* Why neither copy will do. */
static int refuse(const char *name, const enum verdict *verdicts, struct gyre_error *err)
{
	enum verdict best = GYRE_MAX(verdicts[0], verdicts[1]);

	if (best == UNREADABLE)
		return -EIO;
	if (best == ABSENT)
		return gyre_fail(err, -ENODATA, "bdev \"%s\" holds no blobstore", name);
	return gyre_fail(
		err, -EUCLEAN,
		"the blobstore on bdev \"%s\" is damaged: neither copy of its root is valid", name);
}

int root_read(struct gyre_bdev_handle *base, const char *type, struct root *root, int *stale_copy,
	      unsigned int *damaged, struct gyre_error *err)
{
	const struct gyre_bdev *bdev = gyre_bdev_of(base);
	uint64_t bytes = gyre_bdev_blocks(bdev) * gyre_bdev_get_info(bdev)->dif.data_size;
	enum verdict verdicts[COPIES] = { ABSENT, ABSENT };
	const char *name = base_name(base);
	struct root copies[COPIES];
	unsigned int best;

	for (unsigned int copy = 0; copy < COPIES && bytes > GYRE_STORE_HEAD; copy++) {
		verdicts[copy] = read_copy(base, copy, &copies[copy], err);
		if (verdicts[copy] == NEWER)
			return gyre_fail(
				err, -EPROTONOSUPPORT,
				"the blobstore on bdev \"%s\" has format version %u, which is newer than this Gyre's %u",
				name, copies[copy].version, ROOT_VERSION);
	}
	best = verdicts[0] != VALID ||
	       (verdicts[1] == VALID && copies[1].sequence > copies[0].sequence);
	if (verdicts[best] != VALID)
		return refuse(name, verdicts, err);
	/* A repair would write into what has since been put there. */
	if (verdicts[0] == ABSENT && !gyre_is_zero(&copies[0], PAGE))
		return gyre_fail(
			err, -EUCLEAN,
			"the blobstore on bdev \"%s\" has something else written over its start; if that is only damage, zero its first %u bytes",
			name, PAGE);

	*root = copies[best];
	if (type && strcmp(type, root->type) != 0)
		return gyre_fail(err, -EMEDIUMTYPE,
				 "the blobstore on bdev \"%s\" is of type \"%s\", not \"%s\"", name,
				 root->type, type);
	if ((uint64_t)root->clusters * root->cluster_size > bytes)
		return gyre_fail(err, -EUCLEAN,
				 "the blobstore on bdev \"%s\" takes %" PRIu64
				 " bytes, and the bdev has only %" PRIu64,
				 name, (uint64_t)root->clusters * root->cluster_size, bytes);
	*damaged = verdicts[!best] != VALID;
	*stale_copy = *damaged || memcmp(&copies[0], &copies[1], PAGE) != 0 ? (int)!best : -1;
	return 0;
}

/* The copy that may be bad goes first, so that the other is never at risk while it is. */
int root_write(struct gyre_blob_store *store, const struct root *root, struct gyre_error *err)
{
	struct root written = *root;

	/* A failed attempt may have reached the disk, so its number is used up too. */
	written.sequence = ++store->root.sequence;
	gyre_store_seal(&written, sizeof(written), GYRE_BLOB_MAGIC, ROOT_VERSION);
	for (unsigned int i = 0; i < COPIES; i++) {
		int rc = gyre_bdev_write_data(store->base,
					      root_lba(store->base, store->doubtful_root), &written,
					      sizeof(written), GYRE_BDEV_FUA, err);

		if (rc) {
			store->unsettled = true;
			return rc;
		}
		store->doubtful_root ^= 1;
	}
	store->root = written;
	store->unsettled = false;
	return 0;
}
