/* A bdev's life: registration, look-up, resizing and deletion. */
#include "bdev/core.h"
#include "rpc/metrics.h"

#include <gyre/bdev_layer.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define SECTOR_SIZE    512
#define MAX_BLOCK_SIZE (1u << 20)
#define MAX_ALIGNMENT  4096

static void *zeroes;

const void *gyre_bdev_zeroes(void)
{
	return zeroes;
}

static int check_size(uint64_t blocks, uint32_t block_size, struct gyre_error *err)
{
	uint64_t most = UINT64_MAX / block_size;

	if (!blocks || blocks > most)
		return gyre_fail(err, -EINVAL,
				 "num_blocks %" PRIu64 " is not between 1 and %" PRIu64, blocks,
				 most);
	return 0;
}

static int check_geometry(const struct gyre_bdev_info *info, struct gyre_error *err)
{
	uint32_t data_size = info->dif.data_size;

	if (data_size % SECTOR_SIZE)
		return gyre_fail(err, -EINVAL, "block_size %u is not a multiple of %u", data_size,
				 SECTOR_SIZE);
	if (!data_size || data_size > MAX_BLOCK_SIZE)
		return gyre_fail(err, -EINVAL, "block_size %u is not between %u and %u", data_size,
				 SECTOR_SIZE, MAX_BLOCK_SIZE);
	if (info->physical_block_size % data_size)
		return gyre_fail(err, -EINVAL,
				 "physical_block_size %u is not a multiple of block_size %u",
				 info->physical_block_size, data_size);
	if (info->alignment > MAX_ALIGNMENT || (info->alignment & (info->alignment - 1)) ||
	    info->block_size % info->alignment)
		return gyre_fail(
			err, -EINVAL,
			"alignment %u is not a power of two, up to %u, that divides block_size %u",
			info->alignment, MAX_ALIGNMENT, info->block_size);
	return gyre_dif_check_format(&info->dif, err);
}

/* Refuses promises that the device could not keep, even with the block layer's help. */
static int check_driver(const struct gyre_bdev *bdev, struct gyre_error *err)
{
	const struct gyre_bdev_driver *driver = &bdev->driver;
	const struct gyre_bdev_info *info = &bdev->info;
	uint32_t needed = GYRE_BDEV_OP_BIT(GYRE_BDEV_READ);

	if (!driver->name || !driver->submit || !info->name)
		return gyre_fail(err, -EINVAL,
				 "a bdev needs a name, and a named driver with submit");
	if (!info->read_only)
		needed |= GYRE_BDEV_OP_BIT(GYRE_BDEV_WRITE);
	if (info->volatile_cache)
		needed |= GYRE_BDEV_OP_BIT(GYRE_BDEV_FLUSH);
	if (info->unmap_zeroes && !info->read_only)
		needed |= GYRE_BDEV_OP_BIT(GYRE_BDEV_UNMAP);
	if (needed & ~info->ops)
		return gyre_fail(err, -EINVAL, "the ops of bdev \"%s\" lack 0x%x", info->name,
				 needed & ~info->ops);
	if (driver->shortcuts && !bdev->height && has_transfer_limits(bdev))
		return gyre_fail(err, -EINVAL,
				 "bdev \"%s\" has both short cuts and transfer limits", info->name);
	return 0;
}

static void unpublish(struct gyre_bdev *bdev)
{
	bdev_name_remove(&bdev->by_name);
	bdev_name_remove(&bdev->by_uuid);
	bdev_name_remove(&bdev->by_alias);
}

static void set_open_blocks(struct gyre_bdev *bdev, uint64_t blocks)
{
	for (unsigned int core = 0; core < bdev->cores; core++)
		bdev->channels[core].open_blocks = blocks;
}

static int await_closes(struct gyre_bdev *bdev, struct gyre_error *err)
{
	uint64_t deadline = gyre_clock() + GYRE_DRAIN_TIMEOUT;
	struct gyre_bdev_handle *handle;

	while (!gyre_list_empty(&bdev->handles) && gyre_control_wait(deadline))
		;
	if (gyre_list_empty(&bdev->handles))
		return 0;
	handle = gyre_list_first(&bdev->handles, struct gyre_bdev_handle, link);
	return gyre_fail(
		err, -ETIMEDOUT,
		"bdev \"%s\" is still open by %s; it stays listed as dying, so delete it again later",
		bdev->info.name, handle->user);
}

static int bdev_destroy(void *owner, struct gyre_error *err)
{
	struct gyre_bdev *bdev = owner;
	int rc;

	if (bdev->driver.cancel)
		bdev->driver.cancel(bdev->device);
	qos_remove(bdev);

	/* The gate stays open while they hear, so that a layer can write out what it holds. */
	handles_post(bdev, GYRE_BDEV_REMOVING);
	handles_deliver(bdev, GYRE_BDEV_REMOVING);
	set_open_blocks(bdev, 0);
	rc = await_closes(bdev, err);
	if (rc)
		return rc;

	channels_stop(bdev);
	rc = bdev->driver.destroy ? bdev->driver.destroy(bdev->device, err) : 0;
	if (!rc)
		unpublish(bdev);
	return rc;
}

/* At shutdown those above drain first, so limits, delays and injected waits must end now. */
static void bdev_hurry(void *owner)
{
	struct gyre_bdev *bdev = owner;

	if (bdev->layer && bdev->driver.cancel)
		bdev->driver.cancel(bdev->device);
}

static void bdev_quiesce(void *owner)
{
	qos_remove(owner);
}

static void bdev_release(void *owner)
{
	struct gyre_bdev *bdev = owner;

	latencies_free(bdev->latencies);
	channels_free(bdev);
	stack_free(bdev);
	free(bdev->product);
	free(bdev->alias);
	free(bdev);
}

static void bdev_save(void *owner, struct gyre_json_writer *writer)
{
	struct gyre_bdev *bdev = owner;

	if (bdev->driver.save)
		bdev->driver.save(bdev->device, bdev, writer);
	qos_save(bdev, writer);
	latencies_save(bdev->latencies, writer);
}

static const struct gyre_object_class bdev_class = {
	.size = sizeof(bdev_class),
	.noun = "bdev",
	.destroy = bdev_destroy,
	.hurry = bdev_hurry,
	.quiesce = bdev_quiesce,
	.release = bdev_release,
	.section = "bdev",
	.save = bdev_save,
};

int bdev_check_unused(const char *text, struct gyre_error *err)
{
	const struct gyre_bdev *other = bdev_name_find(text);

	if (!other)
		return 0;
	if (!strcmp(text, other->info.name))
		return gyre_fail(err, -EEXIST, "a bdev named \"%s\" already exists", text);
	return gyre_fail(err, -EEXIST, "\"%s\" already exists as %s of bdev \"%s\"", text,
			 strcmp(text, other->uuid_text) ? "an alias" : "the uuid",
			 other->info.name);
}

/* Everything that can be done before the bdev has its object. */
static int bdev_init(struct gyre_bdev *bdev, struct gyre_error *err)
{
	struct gyre_bdev_info *info = &bdev->info;
	int rc;

	if (!info->ops)
		info->ops = GYRE_BDEV_OP_BIT(GYRE_BDEV_READ) |
			    (info->read_only ? 0 : GYRE_BDEV_OP_BIT(GYRE_BDEV_WRITE));
	rc = check_driver(bdev, err);
	if (rc)
		return rc;
	if (!info->dif.md_size)
		info->dif.interleaved = false;
	if (!info->dif.type)
		info->dif_checks = 0;
	info->dif.data_size = info->block_size - (info->dif.interleaved ? info->dif.md_size : 0);
	if (!info->physical_block_size)
		info->physical_block_size = info->dif.data_size;
	if (!info->alignment)
		info->alignment = 1;
	bdev->uuid_by_chance = gyre_is_zero(&info->uuid, sizeof(info->uuid)) &&
			       (!bdev->height || bdev->bases[0]->uuid_by_chance);
	if (gyre_is_zero(&info->uuid, sizeof(info->uuid)) && bdev->height)
		gyre_uuid_derive(&info->uuid, &bdev->bases[0]->info.uuid, info->name,
				 strlen(info->name));
	if (gyre_is_zero(&info->uuid, sizeof(info->uuid)))
		gyre_uuid_generate(&info->uuid);
	gyre_uuid_format(&info->uuid, bdev->uuid_text);
	gyre_list_init(&bdev->handles);

	if ((rc = check_geometry(info, err)) ||
	    (rc = check_size(bdev->blocks, info->block_size, err)) ||
	    (rc = bdev_check_unused(info->name, err)) ||
	    (rc = bdev_check_unused(bdev->uuid_text, err)))
		return rc;

	if (!zeroes)
		zeroes = gyre_dma_alloc(GYRE_BDEV_BORROW_MAX, MAX_ALIGNMENT, GYRE_ANY_NODE);
	info->product = bdev->product = strdup(info->product ? info->product : bdev->driver.name);
	if (!zeroes || !bdev->product)
		return gyre_fail_nomem(err);
	return channels_create(bdev, err);
}

int gyre_bdev_register(const struct gyre_bdev_driver *driver, void *device,
		       const struct gyre_bdev_info *info, uint64_t blocks,
		       struct gyre_bdev **result, struct gyre_error *err)
{
	return gyre_bdev_register_layer(driver, device, info, blocks, NULL, 0, result, err);
}

int gyre_bdev_register_layer(const struct gyre_bdev_driver *driver, void *device,
			     const struct gyre_bdev_info *info, uint64_t blocks,
			     struct gyre_bdev_handle *const *bases, size_t count,
			     struct gyre_bdev **result, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	struct gyre_bdev *bdev;
	int rc;

	if (sized_check(gyre_bdev_driver, driver, err) || sized_check(gyre_bdev_info, info, err))
		return -EINVAL;
	bdev = calloc(1, sizeof(*bdev));
	if (!bdev)
		return gyre_fail_nomem(err);
	sized_import(&bdev->driver, sizeof(bdev->driver), driver);
	sized_import(&bdev->info, sizeof(bdev->info), info);
	bdev->identity = driver;
	bdev->device = device ?: bdev;
	bdev->blocks = blocks;

	rc = stack_init(bdev, bases, count, err);
	if (!rc)
		rc = bdev_init(bdev, err);
	if (!rc)
		rc = gyre_object_create(&bdev_class, info->name, bdev, &bdev->object, err);
	if (rc) {
		bdev_release(bdev);
		return rc;
	}
	bdev->info.name = gyre_object_name(bdev->object);
	bdev_name_add(&bdev->by_name, bdev->info.name, bdev);
	bdev_name_add(&bdev->by_uuid, bdev->uuid_text, bdev);

	rc = channels_start(bdev, err);
	if (rc) {
		unpublish(bdev);
		gyre_object_discard(bdev->object);
		return rc;
	}
	timing_set(bdev, TIMING_FOR_IOSTAT, track_latency);
	timing_set(bdev, TIMING_FOR_METRICS, metrics_want_latency);
	shortcuts_update(bdev);
	if (result)
		*result = bdev;
	bdev->listed = true;
	gyre_object_unlock(bdev->object);
	examine_soon(bdev);
	return 0;
}

int object_delete(struct gyre_object *object, struct gyre_error *err)
{
	int rc = gyre_object_lock(object, err);

	return rc ? rc : gyre_object_destroy(object, err);
}

int gyre_bdev_delete(struct gyre_bdev *bdev, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);

	return object_delete(layer_object_to_delete(bdev), err);
}

struct gyre_bdev *bdev_lock(const char *name, struct gyre_error *err)
{
	struct gyre_bdev *bdev = gyre_bdev_find(name, err);

	if (!bdev || gyre_object_lock(bdev->object, err))
		return NULL;
	if (!gyre_object_is_dying(bdev->object))
		return bdev;
	gyre_error_set(err, -ENODEV, "bdev \"%s\" is being deleted", name);
	gyre_object_unlock(bdev->object);
	return NULL;
}

struct gyre_bdev *gyre_bdev_find(const char *name, struct gyre_error *err)
{
	struct gyre_bdev *bdev = bdev_name_find(name);
	char text[GYRE_UUID_TEXT_SIZE];
	struct gyre_uuid uuid;

	if (!bdev && !gyre_uuid_parse(name, &uuid, NULL))
		bdev = bdev_name_find(gyre_uuid_format(&uuid, text));
	if (bdev && bdev->listed)
		return bdev;
	if (err)
		gyre_object_find(&bdev_class, name, err); /* for its error, with a hint */
	return NULL;
}

struct gyre_bdev *gyre_bdev_find_of(const struct gyre_bdev_driver *driver, const char *name,
				    struct gyre_error *err)
{
	struct gyre_bdev *bdev = gyre_bdev_find(name, err);

	if (!bdev || bdev->identity == driver)
		return bdev;
	gyre_error_set(err, -ENODEV, "bdev \"%s\" is of type %s, not %s", name, bdev->driver.name,
		       driver->name);
	return NULL;
}

struct gyre_bdev *gyre_bdev_next(const struct gyre_bdev *previous)
{
	struct gyre_object *next =
		gyre_object_next(&bdev_class, previous ? previous->object : NULL);

	return next ? gyre_object_owner(next) : NULL;
}

int gyre_bdev_set_alias(struct gyre_bdev *bdev, const char *alias, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	char *copy = NULL;

	if (alias) {
		int rc;

		if (bdev->alias && !strcmp(alias, bdev->alias))
			return 0;
		rc = bdev_check_unused(alias, err);
		if (rc)
			return rc;
		copy = strdup(alias);
		if (!copy)
			return gyre_fail_nomem(err);
	}
	bdev_name_remove(&bdev->by_alias);
	free(bdev->alias);
	bdev->alias = copy;
	if (copy) {
		bdev_name_add(&bdev->by_alias, copy, bdev);
		examine_soon(bdev);
	}
	gyre_control_notify();
	return 0;
}

static void announce_resize(struct gyre_work *work)
{
	struct gyre_bdev *bdev = gyre_container_of(work, struct gyre_bdev, resize_task);

	handles_deliver(bdev, GYRE_BDEV_RESIZED);
	bdev->resize_task_started = false;
	gyre_object_put(bdev->object);
}

int gyre_bdev_resize(struct gyre_bdev *bdev, uint64_t blocks, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	int rc = check_size(blocks, bdev->info.block_size, err);

	if (rc || blocks == bdev->blocks)
		return rc;

	/* The channels come first, so that whoever sees a larger size can use it. */
	if (bdev->channels[0].open_blocks)
		set_open_blocks(bdev, blocks);
	bdev->blocks = blocks;

	handles_post(bdev, GYRE_BDEV_RESIZED);
	if (!bdev->resize_task_started) {
		bdev->resize_task_started = true;
		bdev->resize_task.fn = announce_resize;
		gyre_object_get(bdev->object);
		gyre_task_start(&bdev->resize_task);
	}
	return gyre_run_on_all(NULL, NULL);
}

struct gyre_object *gyre_bdev_object(const struct gyre_bdev *bdev)
{
	return bdev->object;
}

const struct gyre_bdev_info *gyre_bdev_get_info(const struct gyre_bdev *bdev)
{
	return &bdev->info;
}

uint64_t gyre_bdev_blocks(const struct gyre_bdev *bdev)
{
	return bdev->blocks;
}

void *gyre_bdev_device(const struct gyre_bdev *bdev)
{
	return bdev->device;
}
