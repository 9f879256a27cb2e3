/*
 * A module that is built outside Gyre's tree: a bdev that is a window on part of another.
 *
 *	make
 *	nvmf_tgt --module window.so
 *	rpc.py bdev_window_create -b Malloc0 -p Window0 --offset 2048 --num-blocks 4096
 */
#include <gyre/bdev_layer.h>
#include <inttypes.h>

struct window_args {
	struct gyre_layer_args layer;
	uint64_t offset, num_blocks;
};

static void window_submit(void *device, void *core, struct gyre_bdev_request *request)
{
	const struct gyre_layer *layer = (const struct gyre_layer *)device;
	const struct window_args *args = (const struct window_args *)layer->args;

	(void)core;
	gyre_bdev_forward(layer->base, request, args->offset + request->cursor);
}

static int window_start(struct gyre_layer *layer, struct gyre_bdev_info *info,
			struct gyre_error *err)
{
	const struct window_args *args = (const struct window_args *)layer->args;
	uint64_t blocks = gyre_bdev_blocks(gyre_bdev_of(layer->base));

	if (args->offset > blocks || args->num_blocks > blocks - args->offset)
		return gyre_fail(err, -EINVAL,
				 "the window ends past the %" PRIu64 " blocks of \"%s\"", blocks,
				 args->layer.base_bdev_name);
	return gyre_layer_expose(layer, layer, info, args->num_blocks, NULL, err);
}

/* Without this, it would take the base's new size. */
static void window_keep_size(struct gyre_layer *layer)
{
	(void)layer;
}

static const struct gyre_param window_params[] = {
	GYRE_INCLUDE(struct window_args, layer, gyre_layer_params),
	GYRE_PARAM(struct window_args, offset, "", "The window's first block on the base"),
	GYRE_PARAM(struct window_args, num_blocks, "", "Its size", .required = true, .min = 1),
	{},
};

static const struct gyre_bdev_driver window_driver =
	GYRE_INIT(gyre_bdev_driver, .name = "window", .shortcuts = GYRE_BDEV_ALL_SHORTCUTS,
		  .submit = window_submit);

static const struct gyre_layer_type window_type =
	GYRE_INIT(gyre_layer_type, .driver = &window_driver, .product = "Window",
		  .method = "bdev_window_create", .params = window_params, .start = window_start,
		  .resized = window_keep_size);

GYRE_LAYER_CREATE_METHOD(bdev_window_create, window_type, window_params,
			 "Creates a bdev that is a range of another");
GYRE_LAYER_DELETE_METHOD(bdev_window_delete, window_type, "Deletes a window bdev");
