/* A namespace as a bdev: what it is, how it is recognised, and how it goes. */
#include "queue.h"

#include <gyre/log.h>
#include <stdlib.h>
#include <string.h>

#define SAME(a, b, member) (memcmp(&(a)->member, &(b)->member, sizeof((a)->member)) == 0)

static void mark_cancelled(struct nvme_disk *disk)
{
	if (!atomic_exchange(&disk->cancelled, true))
		disk->group->cancelled_disks++;
}

static void disk_cancel(void *device)
{
	struct nvme_disk *disk = device;

	mark_cancelled(disk);
	nvme_queues_hurry(disk->group);
}

static void disk_free(struct nvme_disk *disk)
{
	for (unsigned int slot = 0; slot < NVME_SLOTS; slot++)
		free(disk->paths[slot]);
	free(disk);
}

static int disk_destroy(void *device, struct gyre_error *err)
{
	struct nvme_disk *disk = device;

	nvme_for_each_controller(controller, disk->group) {
		if (disk->superseded && !controller->closing) {
			controller->scan_wanted = true;
			nvme_controller_wake(controller);
		}
	}
	disk->group->cancelled_disks--;
	gyre_list_remove(&disk->link);
	disk_free(disk);
	return 0;
}

const struct gyre_bdev_driver nvme_disk_driver = {
	.size = sizeof(nvme_disk_driver),
	.name = "nvme",
	.submit = nvme_route_submit,
	.core_size = sizeof(struct nvme_route),
	.core_init = nvme_route_init,
	.core_exit = nvme_route_exit,
	.cancel = disk_cancel,
	.destroy = disk_destroy,
	.describe = nvme_disk_describe,
	.save = nvme_disk_save,
};

/* Even under write_through: FUA covers no unmap, and SPDK's target ignores it for most bdevs. */
static bool has_cache(const struct nvme_controller *controller)
{
	return controller->info.data.vwc & GYRE_NVME_VWC_PRESENT;
}

static struct gyre_uuid choose_uuid(const struct gyre_nvme_ns *ns, const char *name)
{
	struct gyre_uuid own = ns->uuid, derived;
	char text[GYRE_UUID_TEXT_SIZE];

	if (gyre_is_zero(&own, sizeof(own)))
		memcpy(&own, ns->nguid, sizeof(own));
	if (gyre_is_zero(&own, sizeof(own)) && !gyre_is_zero(ns->eui64, sizeof(ns->eui64)))
		gyre_uuid_derive(&own, NULL, ns->eui64, sizeof(ns->eui64));
	if (!gyre_bdev_find(gyre_uuid_format(&own, text), NULL))
		return own;
	/* The namespace is this process's own export, or is attached twice. */
	gyre_uuid_derive(&derived, &own, name, strlen(name));
	return derived;
}

static uint32_t supported_ops(const struct gyre_nvme_ns *ns)
{
	uint32_t ops = GYRE_BDEV_OP_BIT(GYRE_BDEV_READ) | GYRE_BDEV_OP_BIT(GYRE_BDEV_WRITE) |
		       GYRE_BDEV_OP_BIT(GYRE_BDEV_FLUSH) | GYRE_BDEV_OP_BIT(GYRE_BDEV_RESET);

	if (ns->max_blocks[GYRE_NVME_OP_COMPARE])
		ops |= GYRE_BDEV_OP_BIT(GYRE_BDEV_COMPARE);
	if (ns->max_blocks[GYRE_NVME_OP_DEALLOCATE])
		ops |= GYRE_BDEV_OP_BIT(GYRE_BDEV_UNMAP);
	if (ns->max_blocks[GYRE_NVME_OP_WRITE_ZEROES])
		ops |= GYRE_BDEV_OP_BIT(GYRE_BDEV_WRITE_ZEROES);
	return ops;
}

static uint8_t dif_checks(const struct nvme_attach_args *args, const struct gyre_nvme_ns *ns)
{
	if (!ns->pi_type)
		return 0;
	return (args->prchk_guard ? GYRE_DIF_CHECK_GUARD : 0) |
	       (args->prchk_reftag && ns->pi_type != 3 ? GYRE_DIF_CHECK_REF_TAG : 0);
}

int nvme_disk_create(struct nvme_controller *controller, const struct gyre_nvme_ns *ns,
		     const char *name, struct gyre_error *err)
{
	uint32_t data_size = ns->block_size - (ns->separate_metadata ? 0 : ns->metadata_size);
	/* Not unmap_zeroes, whatever DLFEAT says: a controller may ignore a deallocation. */
	struct gyre_bdev_info info = {
		.size = sizeof(info),
		.name = name,
		.product = "NVMe disk",
		.uuid = choose_uuid(ns, name),
		.block_size = ns->block_size,
		.physical_block_size = ns->physical_block_size / ns->block_size * data_size,
		.read_only = ns->read_only,
		.volatile_cache = has_cache(controller),
		.fua = true,
		.ops = supported_ops(ns),
		.max_transfer = UINT32_MAX / ns->block_size,
		.dif = { .md_size = ns->metadata_size,
			 .type = ns->pi_type,
			 .interleaved = data_size != ns->block_size,
			 .pi_first = ns->pi_type && ns->pi_first },
		.dif_checks = dif_checks(controller->address->args, ns),
	};
	struct nvme_disk *disk = calloc(1, sizeof(*disk));
	int rc;

	if (!disk)
		return gyre_fail_nomem(err);
	disk->ns = *ns;
	disk->group = controller->group;
	disk->policy = controller->group->policy;
	memcpy(disk->serial, controller->info.serial, sizeof(disk->serial));
	rc = nvme_path_join(disk, controller, ns, err);
	if (!rc)
		rc = gyre_bdev_register(&nvme_disk_driver, disk, &info, ns->blocks, &disk->bdev,
					err);
	if (rc)
		disk_free(disk);
	else
		gyre_list_append(&controller->group->disks, &disk->link);
	return rc;
}

bool nvme_disk_is(const struct nvme_disk *disk, const struct nvme_controller *controller,
		  const struct gyre_nvme_ns *ns)
{
	/* Users who were told of no cache send no flush. */
	if (has_cache(controller) && !gyre_bdev_get_info(disk->bdev)->volatile_cache)
		return false;
	if (gyre_is_zero(&ns->uuid, sizeof(ns->uuid)) &&
	    gyre_is_zero(ns->nguid, sizeof(ns->nguid)) &&
	    gyre_is_zero(ns->eui64, sizeof(ns->eui64)) &&
	    strcmp(disk->serial, controller->info.serial) != 0)
		return false;
	return SAME(&disk->ns, ns, uuid) && SAME(&disk->ns, ns, nguid) &&
	       SAME(&disk->ns, ns, eui64) && SAME(&disk->ns, ns, block_size) &&
	       SAME(&disk->ns, ns, metadata_size) && SAME(&disk->ns, ns, pi_type) &&
	       SAME(&disk->ns, ns, pi_first);
}

unsigned int nvme_disk_path_count(struct nvme_disk *disk)
{
	unsigned int count = 0;

	nvme_for_each_path(path, disk)
		count++;
	return count;
}

static struct nvme_disk *next_to_reap(struct nvme_group *group)
{
	gyre_list_for_each(struct nvme_disk, disk, &group->disks, link)
		if (disk->gone && !gyre_object_is_dying(gyre_bdev_object(disk->bdev)))
			return disk;
	return NULL;
}

/* A task of its own, since a bdev's users may be waiting for a controller. */
static void reap(struct gyre_work *work)
{
	struct nvme_group *group = gyre_container_of(work, struct nvme_group, reaper);
	struct nvme_disk *disk;
	struct gyre_error err;

	while ((disk = next_to_reap(group)))
		if (gyre_bdev_delete(disk->bdev, &err) && err.code != -ENODEV)
			gyre_log(GYRE_LOG_ERROR, "%s", err.message);
	group->reaping = false;
	gyre_object_put(group->object);
}

void nvme_disk_retire(struct nvme_disk *disk)
{
	struct nvme_group *group = disk->group;

	disk->gone = true;
	if (group->reaping)
		return;
	group->reaping = true;
	group->reaper.fn = reap;
	gyre_object_get(group->object);
	gyre_task_start(&group->reaper);
}

void nvme_disks_mark_cache_lost(struct nvme_controller *controller)
{
	gyre_list_for_each(struct nvme_disk, disk, &controller->group->disks, link) {
		const struct gyre_bdev_info *info = gyre_bdev_get_info(disk->bdev);

		if (info->volatile_cache && !atomic_exchange(&disk->cache_lost, true))
			gyre_log(
				GYRE_LOG_ERROR,
				"%s may have lost cached writes when its drive crashed, so its flushes fail; detach %s, attach it again, and check the data",
				info->name, controller->name);
	}
}

static struct nvme_disk *next_cancelled(struct nvme_group *group)
{
	gyre_list_for_each(struct nvme_disk, disk, &group->disks, link)
		if (disk->cancelled)
			return disk;
	return NULL;
}

int nvme_disks_delete(struct nvme_group *group, const struct nvme_controller *only,
		      struct gyre_error *err)
{
	struct nvme_disk *next;

	while (group->changing)
		gyre_control_wait(GYRE_NEVER);
	/* All at first, since a user of one may be waiting for its requests on another. */
	gyre_list_for_each(struct nvme_disk, disk, &group->disks, link) {
		const struct nvme_path *path = only ? disk->paths[only->slot] : NULL;

		if (!only || (path && path->present && nvme_disk_path_count(disk) == 1))
			mark_cancelled(disk);
	}
	while ((next = next_cancelled(group))) {
		int rc = gyre_bdev_delete(next->bdev, err);

		if (rc && rc != -ENODEV)
			return rc;
	}
	return 0;
}
