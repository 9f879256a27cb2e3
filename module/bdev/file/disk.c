/* The life of an aio or uring bdev: creation, description, rescan and deletion. */
#include "disk.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define MAX_TRANSFER (16u << 20)
#define MAX_CLEAR    (1u << 30)

static void disk_free(struct file_disk *disk)
{
	unsigned int token;

	file_engine_put(disk);
	token = gyre_blocking_begin();
	file_close(&disk->file);
	gyre_blocking_end(token);
	gyre_args_free(disk->args);
	free(disk);
}

static int disk_destroy(void *device, struct gyre_error *err)
{
	struct file_disk *disk = device;

	if (!disk->args->readonly && !disk->loss_reported) {
		unsigned int token = gyre_blocking_begin();
		int rc = file_sync(&disk->file);

		gyre_blocking_end(token);
		disk->loss_reported = rc;
		if (rc)
			return gyre_fail(
				err, rc,
				"writes to %s may be lost, since a flush failed: %s; delete bdev \"%s\" again to let it go",
				disk->args->filename, strerror(-rc), disk->args->name);
	}
	disk_free(disk);
	return 0;
}

static void disk_describe(void *device, struct gyre_json_writer *writer)
{
	const struct file_disk *disk = device;

	gyre_json_begin_object(writer, disk->kind->driver.name);
	gyre_json_string(writer, "filename", disk->args->filename);
	gyre_json_bool(writer, "block_size_override", disk->args->block_size);
	gyre_json_bool(writer, "readonly", disk->args->readonly);
	gyre_json_bool(writer, "fallocate", disk->args->fallocate);
	gyre_json_bool(writer, "nowait", disk->args->nowait);
	gyre_json_bool(writer, "direct", disk->file.direct);
	gyre_json_end(writer);
}

/* The block size is saved even if it was detected, since the data's layout depends on it. */
static void disk_save(void *device, const struct gyre_bdev *bdev, struct gyre_json_writer *writer)
{
	const struct file_disk *disk = device;
	struct file_args args = *disk->args;

	args.uuid = gyre_bdev_get_info(bdev)->uuid;
	args.block_size = gyre_bdev_get_info(bdev)->block_size;
	gyre_rpc_save_call(writer, disk->kind->method, &args);
}

/* Each kind has a copy, under its own name. */
static const struct gyre_bdev_driver file_driver = {
	.size = sizeof(file_driver),
	.submit = file_submit,
	.core_size = sizeof(struct file_queue),
	.core_init = file_core_init,
	.core_exit = file_core_exit,
	.destroy = disk_destroy,
	.describe = disk_describe,
	.save = disk_save,
};

static int disk_register(struct file_disk *disk, struct gyre_error *err)
{
	const struct file_args *args = disk->args;
	const struct file *file = &disk->file;
	bool derive_uuid = gyre_is_zero(&args->uuid, sizeof(args->uuid));
	struct gyre_bdev_info info = {
		.size = sizeof(info),
		.name = args->name,
		.product = disk->kind->product,
		.uuid = args->uuid,
		.block_size = file->block_size,
		.physical_block_size = file->physical_block_size,
		.read_only = args->readonly,
		.volatile_cache = !args->readonly,
		.unmap_zeroes = args->fallocate && !file->is_device,
		.fua = true,
		.ops = GYRE_BDEV_OP_BIT(GYRE_BDEV_READ),
		.alignment = file->alignment,
		.max_segments = IOV_MAX,
		.max_transfer = MAX_TRANSFER / file->block_size,
		.max_unmap = MAX_CLEAR / file->block_size,
		.max_write_zeroes = MAX_CLEAR / file->block_size,
	};
	unsigned int token = gyre_blocking_begin();
	char text[GYRE_UUID_TEXT_SIZE];
	struct gyre_bdev *twin;
	uint64_t blocks;
	int rc;

	rc = file_blocks(file, args->filename, &blocks, err);
	if (!rc && derive_uuid)
		rc = file_uuid(file, args->filename, &info.uuid, err);
	gyre_blocking_end(token);
	if (rc || (rc = file_engine_get(disk, err)))
		return rc;

	twin = derive_uuid ? gyre_bdev_find(gyre_uuid_format(&info.uuid, text), NULL) : NULL;
	if (twin)
		return gyre_fail(err, -EEXIST,
				 "%s already exists as bdev \"%s\"; to open it twice, give a uuid",
				 args->filename, gyre_bdev_get_info(twin)->name);

	if (!args->readonly)
		info.ops |= GYRE_BDEV_OP_BIT(GYRE_BDEV_WRITE) | GYRE_BDEV_OP_BIT(GYRE_BDEV_FLUSH);
	if (!args->readonly && args->fallocate)
		info.ops |= GYRE_BDEV_OP_BIT(GYRE_BDEV_UNMAP) |
			    GYRE_BDEV_OP_BIT(GYRE_BDEV_WRITE_ZEROES);
	disk->use_ring = file->direct;
	gyre_list_init(&disk->ready_link);
	return gyre_bdev_register(&disk->kind->driver, disk, &info, blocks, NULL, err);
}

int file_disk_create(struct file_kind *kind, const struct file_args *args, struct gyre_call *call,
		     struct gyre_error *err)
{
	struct file_disk *disk = calloc(1, sizeof(*disk));
	unsigned int token;
	int rc;

	if (!disk)
		return gyre_fail_nomem(err);
	token = gyre_blocking_begin();
	rc = file_open(&disk->file, args, err);
	gyre_blocking_end(token);
	if (rc) {
		free(disk);
		return rc;
	}

	if (!kind->driver.size) {
		const char *name = kind->driver.name;

		kind->driver = file_driver;
		kind->driver.name = name;
	}
	disk->kind = kind;
	disk->args = gyre_args_copy(kind->params, args);
	rc = disk->args ? disk_register(disk, err) : gyre_fail_nomem(err);
	if (rc)
		disk_free(disk);
	else
		gyre_json_string(gyre_call_result(call), NULL, args->name);
	return rc;
}

int file_disk_rescan(const struct file_kind *kind, const char *name, struct gyre_error *err)
{
	struct gyre_bdev *bdev = gyre_bdev_find_of(&kind->driver, name, err);
	struct gyre_object *object;
	struct file_disk *disk;
	unsigned int token;
	uint64_t blocks;
	int rc;

	if (!bdev)
		return -ENODEV;
	object = gyre_bdev_object(bdev);
	rc = gyre_object_lock(object, err);
	if (rc)
		return rc;
	disk = gyre_bdev_device(bdev);
	token = gyre_blocking_begin();
	rc = file_blocks(&disk->file, disk->args->filename, &blocks, err);
	gyre_blocking_end(token);
	if (!rc)
		rc = gyre_bdev_resize(bdev, blocks, err);
	gyre_object_unlock(object);
	return rc;
}
