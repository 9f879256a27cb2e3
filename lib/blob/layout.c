/* Plans a new store's root: its labels, and how the base is divided. */
#include "bdev/core.h"
#include "blob/core.h"

#include <inttypes.h>

#define DEFAULT_CLUSTER_SIZE (4u << 20)
/* A log has this much for each cluster, but no more than its share of a small one. */
#define LOG_PER_CLUSTER 1024
#define LOG_SHARE	256
/* Where that share allows it, enough for some 30,000 blobs. */
#define AMPLE_LOG_SIZE (4u << 20)

uint64_t base_bytes(const struct gyre_bdev_handle *base)
{
	return gyre_bdev_blocks(gyre_bdev_of(base)) * gyre_bdev_of(base)->info.block_size;
}

int label_set(char *label, size_t most, const char *what, const char *text, struct gyre_error *err)
{
	size_t size = text ? strlen(text) : 0;

	if (size > most)
		return gyre_fail(err, -EINVAL, "the %s \"%.300s\" has %zu bytes, and may have %zu",
				 what, text, size, most);
	memset(label, 0, most + 1);
	memcpy(label, text ? text : "", size);
	return 0;
}

static int plan_layout(struct root *root, const struct gyre_bdev_handle *base, uint32_t percent,
		       struct gyre_error *err)
{
	uint64_t cluster_size = root->cluster_size, bytes = base_bytes(base);
	uint64_t clusters = bytes / cluster_size;
	uint64_t log_size =
		GYRE_MIN(GYRE_MAX(clusters * LOG_PER_CLUSTER, AMPLE_LOG_SIZE), bytes / LOG_SHARE);

	log_size = GYRE_MIN(log_size, MAX_LOG_SIZE) * percent / 100;
	/* Half of what a checkpoint may take is more than a map of every cluster. */
	log_size = GYRE_MAX(log_size, clusters * sizeof(struct map_record) * 8 / 3);
	root->log_size = GYRE_MIN(GYRE_MAX(log_size, MIN_LOG_SIZE), MAX_LOG_SIZE) / PAGE * PAGE;
	/* The logs get the rest of their last cluster. */
	log_size = (first_data_cluster(root) * cluster_size - GYRE_STORE_HEAD) / 2 / COPIES;
	root->log_size = GYRE_MIN(log_size, MAX_LOG_SIZE) / PAGE * PAGE;

	if (clusters <= first_data_cluster(root))
		return gyre_fail(err, -ENOSPC,
				 "bdev \"%s\" has %" PRIu64
				 " bytes, and a store with clusters of %" PRIu64 " needs %" PRIu64
				 "; use a larger bdev%s",
				 base_name(base), bytes, cluster_size,
				 (first_data_cluster(root) + 1) * cluster_size,
				 cluster_size > MIN_CLUSTER_SIZE ? ", or smaller clusters" : "");
	if (clusters > MAX_LOG_SIZE / 2 / sizeof(struct map_record))
		return gyre_fail(err, -EINVAL,
				 "bdev \"%s\" has %" PRIu64 " clusters of %" PRIu64
				 " bytes, and a new store may have %zu; use larger clusters",
				 base_name(base), clusters, cluster_size,
				 MAX_LOG_SIZE / 2 / sizeof(struct map_record));
	root->clusters = clusters;
	return 0;
}

int root_plan(struct root *root, const struct gyre_bdev_handle *base,
	      const struct gyre_blob_store_options *options, struct gyre_error *err)
{
	uint32_t size = options->cluster_size ? options->cluster_size : DEFAULT_CLUSTER_SIZE;
	int rc;

	if (size < MIN_CLUSTER_SIZE || size > MAX_CLUSTER_SIZE || (size & (size - 1)))
		return gyre_fail(err, -EINVAL,
				 "a cluster size of %u is not a power of two between %u and %u",
				 size, MIN_CLUSTER_SIZE, MAX_CLUSTER_SIZE);
	*root = (struct root){ .cluster_size = size };
	gyre_uuid_generate(&root->uuid);
	if ((rc = label_set(root->type, GYRE_BLOB_TYPE_MAX, "type", options->type, err)) ||
	    (rc = label_set(root->name, GYRE_BLOB_STORE_NAME_MAX, "name", options->name, err)))
		return rc;
	footing_record(root, base);
	return plan_layout(root, base, options->metadata_percent ? options->metadata_percent : 100,
			   err);
}
