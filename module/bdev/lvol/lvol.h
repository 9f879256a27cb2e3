/*
 * Logical volumes. A store is a blobstore of type "lvol", and a volume is a blob with a "name"
 * attribute, open as a bdev whose alias is STORE/NAME. All of this needs the control lock.
 */
#ifndef LVOL_H
#define LVOL_H

#include <gyre/bdev_layer.h>
#include <gyre/blob.h>
#include <gyre/list.h>

#define LVOL_TYPE     "lvol"
#define LVOL_NAME_MAX GYRE_BLOB_STORE_NAME_MAX
#define ALIAS_SIZE    (2 * LVOL_NAME_MAX + 2)

/* Whoever changes it or one of its volumes has it busy. */
struct lvs {
	struct gyre_object *object; /* named SERIAL:BASE */
	struct gyre_list link;
	struct gyre_work farewell;
	struct gyre_bdev_handle *base;
	struct gyre_blob_store *blobs; /* NULL once it is unloaded */
	const char *wanted_name;       /* which is as good as taken */
};

/* store.c */
struct lvs *lvs_next(const struct lvs *previous);
struct gyre_blob_store_info lvs_info(const struct lvs *lvs);
const char *lvs_base_name(const struct lvs *lvs);
struct lvs *lvs_of(const struct gyre_blob *blob);
/* By one of the two; else NULL, with -EINVAL or -ENODEV in err. */
struct lvs *lvs_find(const struct gyre_uuid *uuid, const char *name, struct gyre_error *err);
int lvs_lock(struct lvs *lvs, struct gyre_error *err);
int lvs_create(const char *base, const struct gyre_blob_store_options *options,
	       struct gyre_uuid *uuid, struct gyre_error *err);
/* These need it busy. The second unlocks it. */
int lvs_rename(struct lvs *lvs, const char *name, struct gyre_error *err);
int lvs_erase(struct lvs *lvs, struct gyre_error *err);

/* volume.c */
struct gyre_blob_info volume_info(const struct gyre_blob *blob);
const char *volume_name(const struct gyre_blob *blob);
const char *volume_alias(const char *store, const char *name, char alias[ALIAS_SIZE]);
struct gyre_blob_attr volume_name_attr(const char *name);
int alias_check_unused(const char *store, const char *name, struct gyre_error *err);
/* Finds a volume by alias or UUID, and makes its store busy. */
int volume_lock(const char *name, struct lvs **lvs, struct gyre_blob **blob,
		struct gyre_error *err);
/* These need the store busy. */
int volume_check_name(const struct lvs *lvs, const char *name, struct gyre_error *err);
int volume_open(const struct lvs *lvs, struct gyre_blob *blob, struct gyre_error *err);
/* Opens those that are closed, and gives all their aliases. It logs what fails. */
void volumes_publish(const struct lvs *lvs);
int volume_rename(const struct lvs *lvs, struct gyre_blob *blob, const char *name,
		  struct gyre_error *err);
int volume_delete(const struct lvs *lvs, struct gyre_blob *blob, struct gyre_error *err);

/* For handlers: SPDK gives code for whatever fails once the store or volume has been found. */
static inline int fail_as(struct gyre_call *call, int code, int rc)
{
	if (rc)
		gyre_call_set_code(call, code);
	return rc;
}

#endif
