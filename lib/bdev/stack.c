/* What a bdev takes from those below it: format, identity and short cuts; and child requests. */
#include "bdev/core.h"

#include <gyre/bdev_layer.h>
#include <stdlib.h>

/* Submitting and removing recurse through a stack, and examining it reads through it. */
#define MAX_HEIGHT 32

/* Leads from a base to a bdev on top of it. */
struct rung {
	struct gyre_list link;
	struct gyre_bdev *upper;
};

static bool same_format(const struct gyre_bdev_info *a, const struct gyre_bdev_info *b)
{
	return a->block_size == b->block_size && a->dif.md_size == b->dif.md_size &&
	       a->dif.interleaved == b->dif.interleaved && a->dif.type == b->dif.type &&
	       a->dif.pi_format == b->dif.pi_format && a->dif.pi_first == b->dif.pi_first;
}

int gyre_bdev_inherit(struct gyre_bdev_info *info, struct gyre_bdev_handle *const *bases,
		      size_t count, struct gyre_error *err)
{
	const struct gyre_bdev_info *first = &bases[0]->bdev->info;
	struct gyre_bdev_info sum = {
		.size = sizeof(sum),
		.block_size = first->block_size,
		.unmap_zeroes = true,
		.fua = true,
		.ops = BDEV_ALL_OPS & ~GYRE_BDEV_OP_BIT(GYRE_BDEV_UNMAP),
		.dif = first->dif,
		.dif_checks = first->dif_checks,
	};

	if (sized_check(gyre_bdev_info, info, err))
		return -EINVAL;
	for (size_t i = 0; i < count; i++) {
		const struct gyre_bdev_info *base = &bases[i]->bdev->info;

		if (!same_format(first, base))
			return gyre_fail(
				err, -EINVAL,
				"bdev \"%s\" (block_size %u, md_size %u, dif_type %u) differs in format from \"%s\" (%u, %u, %u)",
				base->name, base->block_size, base->dif.md_size, base->dif.type,
				first->name, first->block_size, first->dif.md_size,
				first->dif.type);
		sum.physical_block_size =
			GYRE_MAX(sum.physical_block_size, base->physical_block_size);
		sum.read_only |= !bases[i]->options.write;
		sum.volatile_cache |= base->volatile_cache;
		sum.fleeting |= base->fleeting;
		sum.unmap_zeroes &= base->unmap_zeroes;
		sum.ops |= base->ops & GYRE_BDEV_OP_BIT(GYRE_BDEV_UNMAP);
		sum.dif_checks &= base->dif_checks;
	}
	sized_copy(info, &sum);
	return 0;
}

bool has_transfer_limits(const struct gyre_bdev *bdev)
{
	const struct gyre_bdev_info *info = &bdev->info;

	return info->alignment > 1 || info->max_segments || info->max_transfer || info->boundary ||
	       bdev->driver.reach;
}

int stack_init(struct gyre_bdev *bdev, struct gyre_bdev_handle *const *bases, size_t count,
	       struct gyre_error *err)
{
	unsigned int possible = bdev->info.dif.md_size ? 0 : bdev->driver.shortcuts;

	bdev->bases = calloc(count + 1, sizeof(*bdev->bases));
	bdev->rungs = calloc(count + 1, sizeof(*bdev->rungs));
	gyre_list_init(&bdev->above);
	if (!bdev->bases || !bdev->rungs)
		return gyre_fail_nomem(err);
	for (size_t i = 0; i < count; i++) {
		struct gyre_bdev *base = bases[i]->bdev;

		if (base->height == MAX_HEIGHT)
			return gyre_fail(err, -EINVAL,
					 "bdev \"%s\" is the top of %d layers, which is the limit",
					 base->info.name, MAX_HEIGHT);
		gyre_object_get(base->object);
		bdev->bases[i] = base;
		bdev->rungs[i].upper = bdev;
		gyre_list_append(&base->above, &bdev->rungs[i].link);
		bdev->height = GYRE_MAX(bdev->height, base->height + 1);
		bdev->info.fleeting |= base->info.fleeting;
		possible &= base->possible_shortcuts;
	}

	/* What goes in pieces is not consumed at once, and has one loan only if any will do. */
	if (has_transfer_limits(bdev) && !(possible & GYRE_BDEV_LENDS_IMMUTABLE))
		possible = 0;
	if (has_transfer_limits(bdev) || bdev->height >= TRAIL_LENGTH)
		possible &= ~GYRE_BDEV_CONSUMES_WRITES;
	bdev->possible_shortcuts = possible;
	return 0;
}

void stack_free(struct gyre_bdev *bdev)
{
	for (size_t i = 0; bdev->bases && bdev->bases[i]; i++) {
		gyre_list_remove(&bdev->rungs[i].link);
		gyre_object_put(bdev->bases[i]->object);
	}
	free(bdev->rungs);
	free(bdev->bases);
}

void shortcuts_update(struct gyre_bdev *bdev)
{
	unsigned int shortcuts = bdev->suspensions ? 0 : bdev->possible_shortcuts;

	for (struct gyre_bdev **base = bdev->bases; *base; base++)
		shortcuts &= (*base)->channels[0].shortcuts;
	for (unsigned int core = 0; core < bdev->cores; core++)
		bdev->channels[core].shortcuts = shortcuts;
}

static void shortcuts_spread(struct gyre_bdev *bdev)
{
	unsigned int before = bdev->channels[0].shortcuts;

	shortcuts_update(bdev);
	if (bdev->channels[0].shortcuts == before)
		return;
	gyre_list_for_each(struct rung, rung, &bdev->above, link)
		if (rung->upper->listed)
			shortcuts_spread(rung->upper);
}

void shortcuts_suspend(struct gyre_bdev *bdev, int change)
{
	bdev->suspensions += change;
	if (bdev->possible_shortcuts && bdev->listed)
		shortcuts_spread(bdev);
}

/* Children are kept, so a channel allocates only on reaching a new depth. */
static void *child_alloc(const struct channel *channel)
{
	return alloc_lines(GYRE_MAX(channel->bdev->driver.child_size, sizeof(void *)));
}

bool children_init(struct channel *channel)
{
	return !channel->bdev->driver.child_size || (channel->idle_children = child_alloc(channel));
}

void children_free(struct channel *channel)
{
	for (void **child = channel->idle_children, **next; child; child = next) {
		next = *child;
		free(child);
	}
}

void *gyre_bdev_child_get(struct gyre_bdev *bdev, struct gyre_bdev_request *request)
{
	struct channel *channel = channel_here(bdev);
	void **child = channel->idle_children;

	if (gyre_likely(child))
		channel->idle_children = *child;
	else if (!(child = child_alloc(channel)))
		gyre_bdev_park(&channel->childless, request);
	return child;
}

void gyre_bdev_child_put(struct gyre_bdev *bdev, void *child)
{
	struct channel *channel = channel_here(bdev);

	*(void **)child = channel->idle_children;
	channel->idle_children = child;
	while (gyre_unlikely(channel->childless.head) && channel->idle_children)
		channel->submit(channel->device, channel->state,
				gyre_bdev_unpark(&channel->childless));
}
