/* A store of volumes: made on a bdev or found there by examine, and gone with it. */
#include "lvol.h"

#include <gyre/log.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* With those that are being made, loaded or unloaded. */
static struct gyre_list stores = GYRE_LIST_INIT(stores);

static int lvs_destroy(void *owner, struct gyre_error *err)
{
	struct lvs *lvs = owner;
	int rc = lvs->blobs ? gyre_blob_store_unload(lvs->blobs, err) : 0;

	if (rc)
		return rc;
	lvs->blobs = NULL;
	rc = gyre_bdev_close(lvs->base, err);
	if (!rc)
		gyre_list_remove(&lvs->link);
	return rc;
}

/* It saves nothing: examine finds it again, and making it again would be refused. */
static const struct gyre_object_class lvs_class = {
	.size = sizeof(lvs_class),
	.noun = "volume store",
	.destroy = lvs_destroy,
	.release = free,
};

struct lvs *lvs_next(const struct lvs *previous)
{
	for (struct gyre_list *at = previous ? previous->link.next : stores.next; at != &stores;
	     at = at->next) {
		struct lvs *lvs = gyre_container_of(at, struct lvs, link);

		if (lvs->blobs)
			return lvs;
	}
	return NULL;
}

struct gyre_blob_store_info lvs_info(const struct lvs *lvs)
{
	struct gyre_blob_store_info info = { .size = sizeof(info) };

	gyre_blob_store_get_info(lvs->blobs, &info);
	return info;
}

const char *lvs_base_name(const struct lvs *lvs)
{
	return strchr(gyre_object_name(lvs->object), ':') + 1;
}

struct lvs *lvs_of(const struct gyre_blob *blob)
{
	const struct gyre_blob_store *blobs = volume_info(blob).store;
	struct lvs *lvs = lvs_next(NULL);

	while (lvs && lvs->blobs != blobs)
		lvs = lvs_next(lvs);
	return lvs;
}

struct lvs *lvs_find(const struct gyre_uuid *uuid, const char *name, struct gyre_error *err)
{
	bool by_uuid = uuid && !gyre_is_zero(uuid, sizeof(*uuid));
	struct gyre_suggestion hint = { .wrong = name };
	char text[GYRE_UUID_TEXT_SIZE];

	if (by_uuid == !!name) {
		gyre_error_set(err, -EINVAL, "give either the store's UUID or lvs_name");
		return NULL;
	}
	for (struct lvs *lvs = NULL; (lvs = lvs_next(lvs));) {
		struct gyre_blob_store_info info = lvs_info(lvs);

		if (name ? !strcmp(name, info.name) : !memcmp(uuid, &info.uuid, sizeof(*uuid)))
			return lvs;
		if (name)
			gyre_suggest(&hint, info.name);
	}
	gyre_error_set(err, -ENODEV, "no volume store \"%.300s\"%s",
		       name ? name : gyre_uuid_format(uuid, text), hint.text);
	return NULL;
}

int lvs_lock(struct lvs *lvs, struct gyre_error *err)
{
	int rc = gyre_object_lock(lvs->object, err);

	if (rc || lvs->blobs)
		return rc;
	rc = gyre_fail(err, -ENODEV, "the volume store on bdev \"%s\" is being unloaded",
		       lvs_base_name(lvs));
	gyre_object_unlock(lvs->object);
	return rc;
}

static int check_name_unused(const char *name, struct gyre_error *err)
{
	gyre_list_for_each(struct lvs, lvs, &stores, link)
		if ((lvs->wanted_name && !strcmp(name, lvs->wanted_name)) ||
		    (lvs->blobs && !strcmp(name, lvs_info(lvs).name)))
			return gyre_fail(
				err, -EEXIST,
				"a volume store named \"%s\" already exists, on bdev \"%s\"", name,
				lvs_base_name(lvs));
	return 0;
}

static void on_base_event(void *arg, enum gyre_bdev_event event)
{
	struct lvs *lvs = arg;
	struct gyre_error err;

	if (event != GYRE_BDEV_REMOVING)
		return;
	if (lvs_destroy(lvs, &err)) {
		gyre_log(GYRE_LOG_ERROR, "cannot unload the volume store on bdev \"%s\": %s",
			 lvs_base_name(lvs), err.message);
		return;
	}
	/* The event ends by unlocking the object, so it is forgotten afterwards. */
	lvs->base = NULL;
	gyre_object_get(lvs->object);
	gyre_task_start(&lvs->farewell);
}

static void forget(struct gyre_work *work)
{
	struct gyre_object *object = gyre_container_of(work, struct lvs, farewell)->object;

	if (!gyre_object_lock(object, NULL))
		gyre_object_discard(object);
	gyre_object_put(object);
}

/* Claims the base for a new store object, which is busy. */
static int lvs_begin(const struct gyre_bdev *base, bool write, struct lvs **result,
		     struct gyre_error *err)
{
	/* In the name, since a base can come back before its last store is forgotten. */
	static unsigned long serial;
	const char *base_name = gyre_bdev_get_info(base)->name;
	struct lvs *lvs = calloc(1, sizeof(*lvs));
	struct gyre_bdev_open_options options = { .size = sizeof(options),
						  .write = write,
						  .exclusive = true,
						  .user = "a volume store",
						  .event = on_base_event,
						  .arg = lvs };
	char *name;
	int rc;

	if (!lvs || asprintf(&name, "%lu:%s", ++serial, base_name) < 0) {
		free(lvs);
		return gyre_fail_nomem(err);
	}
	rc = gyre_object_create(&lvs_class, name, lvs, &lvs->object, err);
	free(name);
	if (rc) {
		free(lvs);
		return rc;
	}
	options.owner = lvs->object;
	rc = gyre_bdev_open(base_name, &options, &lvs->base, err);
	if (rc) {
		gyre_object_discard(lvs->object);
		return rc;
	}
	lvs->farewell.fn = forget;
	gyre_list_append(&stores, &lvs->link);
	*result = lvs;
	return 0;
}

static int lvs_finish(struct lvs *lvs, int rc)
{
	lvs->wanted_name = NULL;
	if (rc)
		gyre_object_destroy(lvs->object, NULL);
	else
		gyre_object_unlock(lvs->object);
	return rc;
}

int lvs_create(const char *base_name, const struct gyre_blob_store_options *options,
	       struct gyre_uuid *uuid, struct gyre_error *err)
{
	const struct gyre_bdev *base = gyre_bdev_find(base_name, err);
	struct lvs *lvs;
	int rc;

	if (!base)
		return -ENODEV;
	if ((rc = check_name_unused(options->name, err)) || (rc = lvs_begin(base, true, &lvs, err)))
		return rc;
	lvs->wanted_name = options->name;
	rc = gyre_blob_store_format(lvs->base, options, &lvs->blobs, err);
	if (!rc)
		*uuid = lvs_info(lvs).uuid;
	return lvs_finish(lvs, rc);
}

static int check_is_new(const struct gyre_blob_store *blobs, struct gyre_error *err)
{
	struct gyre_blob_store_info info = { .size = sizeof(info) };
	const struct lvs *twin;

	gyre_blob_store_get_info(blobs, &info);
	twin = lvs_find(&info.uuid, NULL, NULL);
	if (twin)
		return gyre_fail(err, -EEXIST, "it is a copy of the one on bdev \"%s\"",
				 lvs_base_name(twin));
	return check_name_unused(info.name, err);
}

static int lvs_load(const struct gyre_bdev *base, struct gyre_error *err)
{
	struct gyre_blob_store *blobs;
	struct lvs *lvs;
	int rc = lvs_begin(base, !gyre_bdev_get_info(base)->read_only, &lvs, err);

	if (rc)
		return rc;
	rc = gyre_blob_store_load(lvs->base, LVOL_TYPE, &blobs, err);
	if (rc)
		return lvs_finish(lvs, rc);
	rc = check_is_new(blobs, err);
	if (rc) {
		gyre_blob_store_unload(blobs, NULL);
		return lvs_finish(lvs, rc);
	}
	lvs->blobs = blobs;
	volumes_publish(lvs);
	return lvs_finish(lvs, 0);
}

static int lvs_examine(struct gyre_bdev *bdev, struct gyre_error *err)
{
	const char *name = gyre_bdev_get_info(bdev)->name;
	struct gyre_bdev_handle *handle;
	int rc;

	/* Through a shared handle, so that looking keeps nobody from opening the bdev. */
	rc = gyre_bdev_open(name, NULL, &handle, err);
	if (rc)
		return rc == -ENODEV ? 0 : rc;
	rc = gyre_blob_store_probe(handle, LVOL_TYPE, err);
	gyre_bdev_close(handle, NULL);
	if (rc == -ENODATA || rc == -EMEDIUMTYPE || rc == -EIO)
		return 0;
	if (!rc)
		rc = lvs_load(bdev, err);
	if (!rc || rc == -ENOMEM)
		return rc;
	/* At each start, one under a layer is seen before the layer is made. */
	gyre_log(rc == -ENXIO ? GYRE_LOG_NOTICE : GYRE_LOG_ERROR,
		 "the volume store on bdev \"%s\" is left alone: %s", name, err->message);
	return 0;
}

__attribute__((constructor)) static void add_examiner(void)
{
	static const struct gyre_bdev_examiner examiner = { .size = sizeof(examiner),
							    .examine = lvs_examine,
							    .magic = GYRE_BLOB_MAGIC };

	gyre_bdev_add_examiner(&examiner);
}

int lvs_rename(struct lvs *lvs, const char *name, struct gyre_error *err)
{
	int rc;

	if (!strcmp(name, lvs_info(lvs).name))
		return 0;
	rc = check_name_unused(name, err);
	for (struct gyre_blob *blob = NULL; !rc && (blob = gyre_blob_next(lvs->blobs, blob));)
		rc = alias_check_unused(name, volume_name(blob), err);
	if (rc)
		return rc;
	lvs->wanted_name = name;
	rc = gyre_blob_store_rename(lvs->blobs, name, err);
	lvs->wanted_name = NULL;
	if (!rc)
		volumes_publish(lvs);
	return rc;
}

int lvs_erase(struct lvs *lvs, struct gyre_error *err)
{
	int rc = gyre_blob_store_erase(lvs->blobs, err);

	if (rc) {
		volumes_publish(lvs);
		gyre_object_unlock(lvs->object);
		return rc;
	}
	lvs->blobs = NULL;
	return gyre_object_destroy(lvs->object, err);
}
