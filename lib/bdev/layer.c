/* The life of a layer on one base: it waits for the base, runs on it, and waits again. */
#include "bdev/core.h"

#include <gyre/bdev_layer.h>
#include <gyre/bdev_store.h>
#include <gyre/log.h>
#include <stdio.h>
#include <stdlib.h>

/* Its busy mark comes after its base's, and before its own bdevs'. */
struct layer {
	struct gyre_layer public;
	const struct gyre_layer_type *identity; /* what type is a copy of */
	struct gyre_layer_type type;
	struct gyre_object *object;
	struct gyre_bdev **bdevs; /* each with a reference */
	size_t count;
	bool started;	  /* its stop has yet to be called */
	uint64_t offered; /* the last appearance that it has answered */
	char *failure;	  /* why it did not start on a base that exists */
	struct gyre_list waiting_link;
};

/* Those without a base, so that a new bdev is not shown to every layer that has one. */
static struct gyre_list waiting = GYRE_LIST_INIT(waiting);

const struct gyre_param gyre_layer_params[] = {
	GYRE_PARAM(struct gyre_layer_args, base_bdev_name, "-b",
		   "The bdev below, which need not exist yet", .required = true),
	GYRE_PARAM(struct gyre_layer_args, name, "-p", "The new bdev's name", .required = true),
	GYRE_PARAM(struct gyre_layer_args, uuid, "-u",
		   "Its UUID, in place of one derived from the base's and the name"),
	{ 0 },
};

static struct gyre_layer_args *args_of(const struct layer *layer)
{
	return layer->public.args;
}

static int layer_stop(void *owner, struct gyre_error *err)
{
	struct layer *layer = owner;
	int rc;

	while (layer->count) {
		struct gyre_bdev *bdev = layer->bdevs[layer->count - 1];

		/* The lock fails for one that was deleted by itself. */
		if (!gyre_object_lock(bdev->object, NULL) &&
		    (rc = gyre_object_destroy(bdev->object, err)))
			return rc;
		bdev->layer = NULL;
		if (!--layer->count)
			layer->public.bdev = NULL;
		gyre_object_put(bdev->object);
	}
	if (layer->started && layer->type.stop)
		layer->type.stop(&layer->public);
	layer->started = false;
	rc = gyre_bdev_close(layer->public.base, err);
	if (rc)
		return rc;
	layer->public.base = NULL;
	if (gyre_list_empty(&layer->waiting_link))
		gyre_list_append(&waiting, &layer->waiting_link);
	return 0;
}

static void on_base_event(void *arg, enum gyre_bdev_event event)
{
	struct layer *layer = arg;
	struct gyre_layer *public = &layer->public;
	struct gyre_error err;
	int rc = 0;

	if (event == GYRE_BDEV_REMOVING)
		rc = layer_stop(layer, &err);
	else if (layer->type.resized)
		layer->type.resized(public);
	else if (public->bdev)
		rc = gyre_bdev_resize(public->bdev, gyre_bdev_blocks(public->base->bdev), &err);
	if (rc)
		gyre_log(GYRE_LOG_ERROR, "%s cannot follow its base: %s", args_of(layer)->name,
			 err.message);
}

int gyre_layer_expose(struct gyre_layer *layer, void *device, const struct gyre_bdev_info *info,
		      uint64_t blocks, struct gyre_bdev **result, struct gyre_error *err)
{
	struct layer *whole = gyre_container_of(layer, struct layer, public);
	struct gyre_bdev **bdevs = realloc(whole->bdevs, (whole->count + 1) * sizeof(*bdevs)),
			 *bdev;
	int rc;

	if (!bdevs)
		return gyre_fail_nomem(err);
	whole->bdevs = bdevs;
	rc = gyre_bdev_register_layer(whole->type.driver, device, info, blocks, &layer->base, 1,
				      &bdev, err);
	if (rc)
		return rc;

	/* Nobody can have opened it, since nothing has waited since it was listed. */
	gyre_object_get(bdev->object);
	bdev->layer = whole;
	bdevs[whole->count++] = bdev;
	layer->bdev = bdevs[0];
	if (result)
		*result = bdev;
	return 0;
}

static int layer_start(struct layer *layer, struct gyre_bdev *base, struct gyre_error *err)
{
	struct gyre_layer *public = &layer->public;
	const struct gyre_bdev_open_options options = {
		.size = sizeof(options),
		.write = !base->info.read_only,
		.exclusive = true,
		.owner = layer->object,
		.event = on_base_event,
		.arg = layer,
	};
	struct gyre_bdev_info info = { .size = sizeof(info) };
	int rc = gyre_bdev_open(base->info.name, &options, &public->base, err);

	if (rc)
		return rc;
	gyre_list_remove(&layer->waiting_link);
	gyre_bdev_inherit(&info, &public->base, 1, NULL);
	info.name = args_of(layer)->name;
	info.product = layer->type.product;
	info.uuid = args_of(layer)->uuid;
	layer->started = true;
	if (layer->type.start)
		rc = layer->type.start(public, &info, err);
	else
		rc = gyre_layer_expose(public, public, &info, base->blocks, NULL, err);
	if (rc && !(layer->type.guards_base && layer->offered))
		layer_stop(layer, NULL);
	return rc;
}

static void layer_release(void *owner)
{
	struct layer *layer = owner;

	gyre_list_remove(&layer->waiting_link);
	gyre_args_free(layer->public.args);
	free(layer->bdevs);
	free(layer->failure);
	free(layer);
}

/* A derived UUID is saved too, but not kept: another base of that name holds other data. */
static void layer_save(void *owner, struct gyre_json_writer *writer)
{
	struct layer *layer = owner;
	struct gyre_layer_args *args = args_of(layer);
	struct gyre_uuid given = args->uuid;

	if (layer->public.bdev &&
	    (layer->public.bdev->uuid_by_chance || !gyre_rpc_saves_state(writer)))
		args->uuid = layer->public.bdev->info.uuid;
	if (layer->type.save)
		layer->type.save(&layer->public, writer);
	else
		gyre_rpc_save_call(writer, layer->type.method, args);
	args->uuid = given;
}

static const struct gyre_object_class layer_class = {
	.size = sizeof(layer_class),
	.noun = "layer",
	.destroy = layer_stop,
	.release = layer_release,
	.section = "bdev",
	.save = layer_save,
};

/* The base that the layer waits for, if it can start on it now. */
static struct gyre_bdev *awaited_base(const struct layer *layer)
{
	struct gyre_bdev *base;

	if (layer->public.base || gyre_object_is_dying(layer->object))
		return NULL;
	base = gyre_bdev_find(args_of(layer)->base_bdev_name, NULL);
	return base && !gyre_object_is_dying(base->object) ? base : NULL;
}

int gyre_layer_create(const struct gyre_layer_type *type, const void *all_args,
		      struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	const struct gyre_layer_args *args = all_args;
	struct gyre_bdev *base;
	struct layer *layer;
	int rc = bdev_check_unused(args->name, err);

	if (rc)
		return rc;
	if (sized_check(gyre_layer_type, type, err))
		return -EINVAL;
	if (!strcmp(args->name, args->base_bdev_name))
		return gyre_fail(err, -EINVAL, "\"%s\" cannot be its own base", args->name);
	layer = calloc(1, sizeof(*layer));
	if (!layer)
		return gyre_fail_nomem(err);
	gyre_list_init(&layer->waiting_link);
	layer->identity = type;
	sized_import(&layer->type, sizeof(layer->type), type);
	layer->public.args = gyre_args_copy(type->params, args);
	rc = layer->public.args
		     ? gyre_object_create(&layer_class, args->name, layer, &layer->object, err)
		     : gyre_fail_nomem(err);
	if (rc) {
		layer_release(layer);
		return rc;
	}
	args_of(layer)->name = gyre_object_name(layer->object);
	gyre_list_append(&waiting, &layer->waiting_link);

	base = awaited_base(layer);
	if (!base)
		gyre_log(GYRE_LOG_NOTICE, "%s waits for a bdev named \"%s\"", args->name,
			 args->base_bdev_name);
	rc = base ? layer_start(layer, base, err) : 0;
	/* If a failed start could not be undone, the layer stays, to be deleted later. */
	if (rc && !layer->public.base)
		gyre_object_discard(layer->object);
	else
		gyre_object_unlock(layer->object);
	return rc;
}

int gyre_layer_check_force(const struct gyre_layer_args *args, bool force, struct gyre_error *err)
{
	const struct gyre_bdev *base = gyre_bdev_find(args->base_bdev_name, NULL);

	if (force && (!base || gyre_object_is_dying(base->object)))
		return gyre_fail(err, -ENODEV, "force needs bdev \"%s\" to exist already",
				 args->base_bdev_name);
	return 0;
}

static const char *state_of(const struct layer *layer)
{
	if (!layer->public.base)
		return "waiting";
	return layer->failure ? "failed" : "online";
}

static struct layer *layer_next(const struct layer *previous)
{
	struct gyre_object *next =
		gyre_object_next(&layer_class, previous ? previous->object : NULL);

	return next ? gyre_object_owner(next) : NULL;
}

/* Nobody is there to make the call again. A base that the failed layer guards stays claimed. */
static int start_unattended(struct layer *layer, struct gyre_bdev *base, struct gyre_error *err)
{
	int rc = layer_start(layer, base, err);
	uint64_t deadline = 0;

	while (gyre_store_await_memory(rc, &deadline) && !layer_stop(layer, NULL) &&
	       (base = awaited_base(layer)))
		rc = layer_start(layer, base, err);
	return rc;
}

static void offer(struct layer *layer)
{
	struct gyre_bdev *base;
	struct gyre_error err;

	if (gyre_object_lock(layer->object, NULL))
		return;
	base = awaited_base(layer);
	if (base) {
		int rc = start_unattended(layer, base, &err);

		free(layer->failure);
		layer->failure = rc ? strdup(err.message) : NULL;
		if (rc)
			gyre_log(GYRE_LOG_ERROR, "%s cannot start: %s", args_of(layer)->name,
				 err.message);
	}
	gyre_object_unlock(layer->object);
}

static struct layer *next_to_offer(const struct gyre_bdev *base, uint64_t appearance)
{
	gyre_list_for_each(struct layer, layer, &waiting, waiting_link)
		if (layer->offered < appearance && awaited_base(layer) == base)
			return layer;
	return NULL;
}

static void base_appeared(struct gyre_bdev *base)
{
	static uint64_t appearances;
	uint64_t appearance = ++appearances;

	/* An offer waits, and so the search starts afresh after each. */
	for (struct layer *layer; (layer = next_to_offer(base, appearance));) {
		layer->offered = appearance;
		offer(layer);
	}
}

__attribute__((constructor)) static void watch_for_bases(void)
{
	static const struct gyre_bdev_examiner examiner = { .size = sizeof(examiner),
							    .appeared = base_appeared };

	gyre_bdev_add_examiner(&examiner);
}

struct gyre_layer *gyre_layer_find(const struct gyre_layer_type *type, const char *name,
				   struct gyre_error *err)
{
	struct gyre_bdev *bdev = gyre_bdev_find(name, NULL);
	struct gyre_object *object = bdev && bdev->layer
					     ? bdev->layer->object
					     : gyre_object_find(&layer_class, name, err);
	struct layer *layer = object ? gyre_object_owner(object) : NULL;

	if (layer && layer->identity == type)
		return &layer->public;
	if (layer || bdev)
		gyre_error_set(err, -ENODEV, "\"%s\" is of type %s, not %s", name,
			       layer ? layer->type.driver->name : bdev->driver.name,
			       type->driver->name);
	return NULL;
}

int gyre_layer_delete(const struct gyre_layer_type *type, const char *name, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	struct gyre_layer *found = gyre_layer_find(type, name, err);

	return found ? object_delete(gyre_container_of(found, struct layer, public)->object, err)
		     : -ENODEV;
}

struct gyre_object *layer_object_to_delete(const struct gyre_bdev *bdev)
{
	return bdev->layer && bdev->layer->count == 1 ? bdev->layer->object : bdev->object;
}

void layer_describe(const struct gyre_bdev *bdev, struct gyre_json_writer *writer)
{
	gyre_json_begin_object(writer, bdev->driver.name);
	gyre_args_write(writer, bdev->layer->type.params, bdev->layer->public.args);
	gyre_json_end(writer);
}

static int rpc_get_layers(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *writer = gyre_call_result(call);

	gyre_json_begin_array(writer, NULL);
	for (struct layer *layer = NULL; (layer = layer_next(layer));) {
		gyre_json_begin_object(writer, NULL);
		gyre_json_string(writer, "name", args_of(layer)->name);
		gyre_json_string(writer, "type", layer->type.driver->name);
		gyre_json_string(writer, "base_bdev_name", args_of(layer)->base_bdev_name);
		gyre_json_string(writer, "state", state_of(layer));
		if (layer->failure)
			gyre_json_string(writer, "last_error", layer->failure);
		gyre_json_end(writer);
	}
	gyre_json_end(writer);
	return 0;
}

GYRE_METHOD(bdev_get_layers, rpc_get_layers, NULL,
	    "Lists the layers that have one base, and whether each still waits for it",
	    .print = GYRE_PRINT_JSON);
