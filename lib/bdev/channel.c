/* Sets up and takes down a bdev's state on each core: the block layer's, and the device's. */
#include "bdev/core.h"

#include <stdlib.h>
#include <string.h>

struct core_call {
	struct gyre_bdev *bdev;
	struct gyre_error *err;
};

uint64_t device_limit(const struct gyre_bdev_info *info, unsigned int op)
{
	uint64_t limit = 0;

	if (!(info->ops & GYRE_BDEV_OP_BIT(op)))
		return 0;
	if (op_has_data(op))
		limit = info->max_transfer;
	else if (op == GYRE_BDEV_UNMAP)
		limit = info->max_unmap;
	else if (op == GYRE_BDEV_WRITE_ZEROES)
		limit = info->max_write_zeroes;
	return limit ? limit : UINT64_MAX;
}

void channel_choose_path(struct channel *channel)
{
	const struct gyre_bdev_info *info = &channel->bdev->info;
	bool closed = channel->timing || channel->qos || !gyre_list_empty(&channel->holds) ||
		      info->dif.md_size;

	for (unsigned int op = 0; op < BDEV_OP_COUNT; op++)
		channel->op[op].direct = closed ? 0 : device_limit(info, op);
}

static bool channel_init(struct channel *channel, const struct gyre_bdev *bdev)
{
	const struct gyre_bdev_info *info = &bdev->info;

	channel->bdev = bdev;
	channel->submit = bdev->driver.submit;
	channel->device = bdev->device;
	channel->open_blocks = bdev->blocks;
	channel->block_size = info->block_size;
	channel->misaligned = info->alignment - 1;
	channel->boundary = info->boundary;
	if (info->boundary & (info->boundary - 1))
		channel->stretch_bits = UINT64_MAX;
	else
		channel->stretch_bits = -(uint64_t)info->boundary;
	channel->max_segments = info->max_segments ? info->max_segments : UINT32_MAX;
	channel->emulate_fua = info->volatile_cache && !info->fua;
	channel->lends = bdev->possible_shortcuts & GYRE_BDEV_LENDS_READS;
	channel->shortcut_mask = UINT8_MAX;
	channel->active = 1;
	gyre_list_init(&channel->holds);
	channel_choose_path(channel);

	if (bdev->driver.core_size && !(channel->state = alloc_lines(bdev->driver.core_size)))
		return false;
	return pieces_init(channel) && children_init(channel);
}

int channels_create(struct gyre_bdev *bdev, struct gyre_error *err)
{
	unsigned int cores = gyre_core_count();

	if (!cores)
		return gyre_fail(err, -ENXIO, "a bdev needs reactors; call gyre_reactors_start");
	bdev->channels = alloc_lines(cores * sizeof(*bdev->channels));
	if (!bdev->channels)
		return gyre_fail_nomem(err);
	bdev->cores = cores;
	for (unsigned int core = 0; core < cores; core++)
		if (!channel_init(&bdev->channels[core], bdev))
			return gyre_fail_nomem(err);
	return 0;
}

void channels_free(struct gyre_bdev *bdev)
{
	for (unsigned int core = 0; core < bdev->cores; core++) {
		pieces_free(&bdev->channels[core]);
		children_free(&bdev->channels[core]);
		free(bdev->channels[core].spread);
		free(bdev->channels[core].state);
	}
	free(bdev->channels);
}

static int run_core_init(void *arg)
{
	struct core_call *call = arg;
	struct channel *channel = channel_here(call->bdev);

	return call->bdev->driver.core_init(channel->device, channel->state, call->err);
}

static int run_core_exit(void *arg)
{
	struct channel *channel = arg;

	channel->bdev->driver.core_exit(channel->device, channel->state);
	return 0;
}

int channels_start(struct gyre_bdev *bdev, struct gyre_error *err)
{
	struct core_call call = { bdev, err };

	for (; bdev->cores_ready < bdev->cores; bdev->cores_ready++) {
		int rc = 0;

		if (bdev->driver.core_init)
			rc = gyre_run_on(bdev->cores_ready, run_core_init, &call);
		if (rc) {
			channels_stop(bdev);
			return rc;
		}
	}
	return 0;
}

void channels_stop(struct gyre_bdev *bdev)
{
	while (bdev->cores_ready) {
		unsigned int core = --bdev->cores_ready;

		if (bdev->driver.core_exit)
			gyre_run_on(core, run_core_exit, &bdev->channels[core]);
	}
}

void *gyre_bdev_core_state(const struct gyre_bdev *bdev, unsigned int core)
{
	return bdev->channels[core].state;
}
