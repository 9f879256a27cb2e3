/* A dedup bdev's life: found by examine or made by a call, loaded or formatted, and stopped. */
#include "layer.h"

#include <gyre/log.h>
#include <stdlib.h>
#include <string.h>

/* These bound what one request does to a pass of the home core. */
#define MAX_TRANSFER 256
#define MAX_CLEARED  16384

static void dedup_free(struct dedup *dedup)
{
	commit_exit(dedup);
	gyre_dma_free(dedup->buffers);
	dedup_store_exit(&dedup->store);
	free(dedup);
}

static int dedup_destroy(void *device, struct gyre_error *err)
{
	int rc = commit_stop(device, err);

	if (!rc)
		dedup_free(device);
	return rc;
}

static const struct gyre_bdev_driver dedup_driver = {
	.size = sizeof(dedup_driver),
	.name = "dedup",
	.submit = dedup_submit,
	.destroy = dedup_destroy,
};

static int check_match(const struct dedup_args *args, const struct dedup_superblock *sb,
		       struct gyre_error *err)
{
	const struct gyre_uuid *uuid = &args->layer.uuid;
	char text[GYRE_UUID_TEXT_SIZE];

	if (!strcmp(sb->name, args->layer.name) &&
	    (!args->size_in_mib || args->size_in_mib == sb->size_in_mib) &&
	    (gyre_is_zero(uuid, sizeof(*uuid)) || !memcmp(uuid, &sb->uuid, sizeof(*uuid))))
		return 0;
	return gyre_fail(
		err, -EEXIST,
		"bdev \"%s\" holds the dedup store \"%s\", with size_in_mib %u and uuid %s; "
		"give those to load it, or force to overwrite it",
		args->layer.base_bdev_name, sb->name, sb->size_in_mib,
		gyre_uuid_format(&sb->uuid, text));
}

/* Describes the store to be made, if one may be. */
static int plan_store(const struct gyre_layer *layer, struct dedup_superblock *sb,
		      struct gyre_error *err)
{
	const struct gyre_bdev_info *base = base_info(layer->base);
	uint64_t base_mib = gyre_bdev_blocks(gyre_bdev_of(layer->base)) * base->block_size >> 20;
	const struct dedup_args *args = layer->args;

	if (!args->force && args->must_exist)
		return gyre_fail(
			err, -ENODATA,
			"bdev \"%s\" does not hold the dedup store \"%s\"; to start with an "
			"empty one, create it without must_exist",
			base->name, args->layer.name);
	if (base->read_only)
		return gyre_fail(err, -EROFS, "bdev \"%s\" is read-only", base->name);
	*sb = (struct dedup_superblock){ .uuid = args->layer.uuid,
					 .size_in_mib = args->size_in_mib };
	if (!sb->size_in_mib)
		sb->size_in_mib = GYRE_MAX(GYRE_MIN(base_mib, MAX_SIZE_MIB), 1);
	if (gyre_is_zero(&sb->uuid, sizeof(sb->uuid)))
		gyre_uuid_generate(&sb->uuid);
	memcpy(sb->name, args->layer.name, strlen(args->layer.name));
	return args->force ? 0 : gyre_bdev_check_blank(layer->base, err);
}

/* Registering the bdev would refuse this only once the base had been written. */
static int check_uuid_unused(const struct dedup_superblock *sb, struct gyre_error *err)
{
	char text[GYRE_UUID_TEXT_SIZE];

	if (gyre_bdev_find(gyre_uuid_format(&sb->uuid, text), NULL))
		return gyre_fail(err, -EEXIST, "a bdev with uuid %s already exists", text);
	return 0;
}

static int open_store(struct gyre_layer *layer, struct dedup *dedup, struct dedup_superblock *sb,
		      bool *formats, struct gyre_error *err)
{
	const struct dedup_args *args = layer->args;
	int rc = args->force ? -ENODATA : dedup_superblock_read(layer->base, sb, err);
	bool is_new = rc == -ENODATA;

	if (is_new)
		rc = plan_store(layer, sb, err);
	else if (!rc)
		rc = check_match(args, sb, err);
	if (rc || (rc = check_uuid_unused(sb, err)) ||
	    (rc = dedup_store_init(&dedup->store, layer->base, sb->size_in_mib, err)) ||
	    (rc = commit_init(dedup, err)))
		return rc;
	if (!dedup_io_init(dedup))
		return gyre_fail_nomem(err);
	*formats = is_new;
	return is_new ? dedup_store_format(&dedup->store, sb, err)
		      : dedup_store_load(&dedup->store, sb, err);
}

static int dedup_start(struct gyre_layer *layer, struct gyre_bdev_info *info,
		       struct gyre_error *err)
{
	struct dedup *dedup = calloc(1, sizeof(*dedup));
	struct dedup_args *args = layer->args;
	struct dedup_superblock sb;
	bool formats = false;
	int rc;

	if (!dedup)
		return gyre_fail_nomem(err);
	dedup->home = gyre_bdev_choose_home();
	rc = open_store(layer, dedup, &sb, &formats, err);
	args->force = false;
	if (!rc) {
		info->uuid = sb.uuid;
		info->block_size = info->physical_block_size = DEDUP_BLOCK;
		info->ops = ~GYRE_BDEV_OP_BIT(GYRE_BDEV_COMPARE) &
			    (info->ops | GYRE_BDEV_OP_BIT(GYRE_BDEV_UNMAP));
		info->volatile_cache = info->unmap_zeroes = true;
		info->fua = false;
		info->max_segments = 1;
		info->max_transfer = MAX_TRANSFER;
		info->max_unmap = info->max_write_zeroes = MAX_CLEARED;
		rc = gyre_layer_expose(layer, dedup, info, dedup->store.blocks, NULL, err);
	}
	if (rc) {
		/* Or examine would later bring up what this call says it did not make. */
		if (formats)
			gyre_bdev_erase_head(layer->base, NULL);
		dedup_free(dedup);
		return rc;
	}

	/* What is saved from now on loads this store, and formats nothing but a RAM disk. */
	args->size_in_mib = sb.size_in_mib;
	args->must_exist = !base_info(layer->base)->fleeting;
	return 0;
}

/* A mirror below may have gained or lost its last member that lasts. */
static void dedup_save(const struct gyre_layer *layer, struct gyre_json_writer *writer)
{
	struct dedup_args args = *(const struct dedup_args *)layer->args;

	if (layer->bdev)
		args.must_exist = !gyre_bdev_get_info(layer->bdev)->fleeting;
	/* As examine spells it, or a save in the middle of a restore would hold this call twice. */
	if (layer->bdev && args.must_exist && gyre_rpc_saves_state(writer)) {
		args.layer.base_bdev_name = base_info(layer->base)->name;
		args.layer.uuid = (struct gyre_uuid){ 0 };
	}
	gyre_rpc_save_call(writer, dedup_type.method, &args);
}

/* The store keeps its size, and takes up a base's new room when it is next loaded. */
static void dedup_resized(struct gyre_layer *layer)
{
	const struct dedup_args *args = layer->args;

	gyre_log(GYRE_LOG_NOTICE, "%s will use the new size of bdev \"%s\" when it is next loaded",
		 args->layer.name, args->layer.base_bdev_name);
}

const struct gyre_layer_type dedup_type = {
	.size = sizeof(dedup_type),
	.driver = &dedup_driver,
	.product = "dedup",
	.method = "bdev_dedup_create",
	.params = dedup_params,
	.start = dedup_start,
	.save = dedup_save,
	.resized = dedup_resized,
};

static int dedup_examine(struct gyre_bdev *bdev, struct gyre_error *err)
{
	const struct gyre_bdev_info *info = gyre_bdev_get_info(bdev);
	struct dedup_superblock sb;
	const struct dedup_args args = {
		.layer = { .name = sb.name, .base_bdev_name = info->name },
		.must_exist = true,
		.examined = true,
	};
	struct gyre_bdev_handle *handle;
	int rc;

	rc = gyre_bdev_open(info->name, NULL, &handle, err);
	if (rc)
		return rc == -ENODEV ? 0 : rc;
	rc = dedup_superblock_read(handle, &sb, err);
	gyre_bdev_close(handle, NULL);
	if (rc == -ENODATA || rc == -EIO)
		return 0;
	/* What lies under or over its base shows the superblock too. */
	if (!rc && memcmp(&sb.base_uuid, &info->uuid, sizeof(info->uuid)) != 0) {
		gyre_log(GYRE_LOG_NOTICE,
			 "bdev \"%s\" shows the dedup store \"%s\" of a bdev with another UUID; "
			 "if it has moved there, load it with bdev_dedup_create",
			 info->name, sb.name);
		return 0;
	}
	return rc ?: gyre_layer_create(&dedup_type, &args, err);
}

__attribute__((constructor)) static void add_examiner(void)
{
	static const struct gyre_bdev_examiner examiner = { .size = sizeof(examiner),
							    .examine = dedup_examine,
							    .magic = DEDUP_MAGIC };

	gyre_bdev_add_examiner(&examiner);
}
