/* A volume: its name, its bdev, and its end. */
#include "lvol.h"

#include <gyre/bdev_store.h>
#include <gyre/log.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define NAME_ATTR "name"

struct gyre_blob_info volume_info(const struct gyre_blob *blob)
{
	struct gyre_blob_info info = { .size = sizeof(info) };

	gyre_blob_get_info(blob, &info);
	return info;
}

const char *volume_name(const struct gyre_blob *blob)
{
	const struct gyre_blob_attr *attr = gyre_blob_get_attr(blob, NAME_ATTR);

	return attr ? attr->value : "";
}

/* Until this has happened to some volume, aliases alone tell which names are taken. */
static bool alias_was_lost;

struct gyre_blob_attr volume_name_attr(const char *name)
{
	return (struct gyre_blob_attr){ NAME_ATTR, name, strlen(name) };
}

const char *volume_alias(const char *store, const char *name, char alias[ALIAS_SIZE])
{
	snprintf(alias, ALIAS_SIZE, "%.*s/%.*s", LVOL_NAME_MAX, store, LVOL_NAME_MAX, name);
	return alias;
}

int alias_check_unused(const char *store, const char *name, struct gyre_error *err)
{
	char alias[ALIAS_SIZE];

	if (gyre_bdev_find(volume_alias(store, name, alias), NULL))
		return gyre_fail(err, -EEXIST, "a bdev named \"%s\" already exists", alias);
	return 0;
}

int volume_check_name(const struct lvs *lvs, const char *name, struct gyre_error *err)
{
	const struct gyre_blob_store_info store = lvs_info(lvs);

	for (struct gyre_blob *blob = NULL;
	     alias_was_lost && (blob = gyre_blob_next(lvs->blobs, blob));)
		if (!strcmp(name, volume_name(blob)))
			return gyre_fail(err, -EEXIST, "volume \"%s/%s\" already exists",
					 store.name, name);
	return alias_check_unused(store.name, name, err);
}

static struct gyre_blob *find_closed(const char *name)
{
	char alias[ALIAS_SIZE], uuid[GYRE_UUID_TEXT_SIZE];

	for (const struct lvs *lvs = NULL; (lvs = lvs_next(lvs));) {
		const struct gyre_blob_store_info store = lvs_info(lvs);

		for (struct gyre_blob *blob = NULL; (blob = gyre_blob_next(lvs->blobs, blob));) {
			const struct gyre_blob_info info = volume_info(blob);

			if (!info.bdev &&
			    (!strcmp(name, volume_alias(store.name, volume_name(blob), alias)) ||
			     !strcmp(name, gyre_uuid_format(&info.uuid, uuid))))
				return blob;
		}
	}
	return NULL;
}

static struct gyre_blob *volume_find(const char *name, struct gyre_error *err)
{
	const struct gyre_bdev *bdev = gyre_bdev_find(name, NULL);
	struct gyre_blob *blob = bdev ? gyre_blob_of(bdev) : NULL;

	if (!blob || !lvs_of(blob))
		blob = find_closed(name);
	if (!blob)
		gyre_error_set(err, -ENODEV,
			       "no volume \"%.300s\"; name one as STORE/VOLUME, or by its UUID",
			       name);
	return blob;
}

int volume_lock(const char *name, struct lvs **lvs, struct gyre_blob **blob, struct gyre_error *err)
{
	/* The name may mean another volume by the time that the store is free. */
	while ((*blob = volume_find(name, err))) {
		*lvs = lvs_of(*blob);
		if (lvs_lock(*lvs, NULL))
			continue;
		*blob = volume_find(name, NULL);
		if (*blob && lvs_of(*blob) == *lvs)
			return 0;
		gyre_object_unlock((*lvs)->object);
	}
	return -ENODEV;
}

static void volume_describe(struct gyre_blob *blob, struct gyre_json_writer *writer)
{
	const struct gyre_blob_info info = volume_info(blob);
	const struct lvs *lvs = lvs_of(blob);
	const struct gyre_blob_store_info store = lvs_info(lvs);

	gyre_json_begin_object(writer, "lvol");
	gyre_json_uuid(writer, "lvol_store_uuid", &store.uuid);
	gyre_json_string(writer, "base_bdev", lvs_base_name(lvs));
	gyre_json_bool(writer, "thin_provision", info.thin);
	gyre_json_uint(writer, "num_allocated_clusters", info.owned_clusters);
	gyre_json_bool(writer, "snapshot", info.snapshot);
	gyre_json_bool(writer, "clone", info.parent);
	if (info.parent)
		gyre_json_string(writer, "base_snapshot", volume_name(info.parent));
	if (info.clones) {
		gyre_json_begin_array(writer, "clones");
		for (struct gyre_blob *clone = NULL; (clone = gyre_blob_next_clone(blob, clone));)
			gyre_json_string(writer, NULL, volume_name(clone));
		gyre_json_end(writer);
	}
	gyre_json_bool(writer, "esnap_clone", false);
	gyre_json_end(writer);
}

int volume_open(const struct lvs *lvs, struct gyre_blob *blob, struct gyre_error *err)
{
	static const struct gyre_blob_open_options options = { .size = sizeof(options),
							       .product = "Logical Volume",
							       .describe = volume_describe };
	struct gyre_bdev *bdev = volume_info(blob).bdev;
	int rc = bdev ? 0 : gyre_blob_open(blob, &options, &bdev, err);
	char alias[ALIAS_SIZE];

	if (!rc)
		rc = gyre_bdev_set_alias(
			bdev, volume_alias(lvs_info(lvs).name, volume_name(blob), alias), err);
	alias_was_lost |= rc != 0;
	return rc;
}

static void volume_publish(const struct lvs *lvs, struct gyre_blob *blob, uint64_t *deadline)
{
	struct gyre_error err;
	int rc;

	do
		rc = volume_open(lvs, blob, &err);
	while (gyre_store_await_memory(rc, deadline));
	if (rc)
		gyre_log_limited(GYRE_LOG_ERROR, "volume \"%s/%s\" has no bdev of that name: %s",
				 lvs_info(lvs).name, volume_name(blob), err.message);
}

void volumes_publish(const struct lvs *lvs)
{
	uint64_t deadline = 0;

	for (struct gyre_blob *blob = NULL; (blob = gyre_blob_next(lvs->blobs, blob));)
		volume_publish(lvs, blob, &deadline);
}

int volume_rename(const struct lvs *lvs, struct gyre_blob *blob, const char *name,
		  struct gyre_error *err)
{
	const struct gyre_blob_change change = { blob, volume_name_attr(name) };
	int rc;

	if (!strcmp(name, volume_name(blob)))
		return 0;
	if ((rc = volume_check_name(lvs, name, err)) ||
	    (rc = gyre_blob_store_commit(lvs->blobs, &change, 1, err)))
		return rc;
	volume_publish(lvs, blob, &(uint64_t){ 0 });
	return 0;
}

int volume_delete(const struct lvs *lvs, struct gyre_blob *blob, struct gyre_error *err)
{
	const struct gyre_blob_change change = { .blob = blob };
	const struct gyre_blob_info info = volume_info(blob);
	struct gyre_bdev *bdev;
	uint64_t deadline = 0;
	int rc;

	if (info.clones > 1)
		return gyre_fail(err, -EBUSY,
				 "snapshot \"%s\" has %" PRIu64
				 " clones; first delete, inflate or decouple all but one",
				 volume_name(blob), info.clones);
	/* Its users lose it for good, so first see that the store can commit. */
	rc = gyre_blob_store_commit(lvs->blobs, NULL, 0, err);
	if (rc)
		return rc;
	bdev = volume_info(blob).bdev;
	rc = bdev ? gyre_bdev_delete(bdev, err) : 0;
	alias_was_lost |= rc != 0;
	if (rc && volume_info(blob).bdev)
		return rc;
	do
		rc = gyre_blob_store_commit(lvs->blobs, &change, 1, err);
	while (gyre_store_await_memory(rc, &deadline));
	if (rc)
		volume_publish(lvs, blob, &deadline);
	return rc;
}
