/* Short ways to use a blobstore in a test. */
#include "blob_support.h"

#include <string.h>

struct gyre_bdev_handle *base_open(const char *name, bool write)
{
	const struct gyre_bdev_open_options options = { .size = sizeof(options),
							.write = write,
							.exclusive = true };
	struct gyre_bdev_handle *handle;

	REQUIRE(!gyre_bdev_open(name, &options, &handle, NULL));
	return handle;
}

struct gyre_blob_store *test_store_format(struct gyre_bdev_handle *base, uint32_t cluster_size)
{
	const struct gyre_blob_store_options options = { .size = sizeof(options),
							 .type = "test",
							 .cluster_size = cluster_size };
	struct gyre_blob_store *store;

	REQUIRE(!gyre_blob_store_format(base, &options, &store, NULL));
	return store;
}

struct gyre_blob_store_info test_store_info(const struct gyre_blob_store *store)
{
	struct gyre_blob_store_info info = { .size = sizeof(info) };
	GYRE_CONTROL_SCOPE;

	gyre_blob_store_get_info(store, &info);
	return info;
}

struct gyre_blob *test_store_fill_metadata(struct gyre_blob_store *store)
{
	static const char value[GYRE_BLOB_ATTR_VALUE_MAX];
	struct gyre_blob_attr attr = { "large", value, sizeof(value) };
	const struct gyre_blob_options options = { .size = sizeof(options),
						   .bytes = 1 << 20,
						   .thin = true,
						   .attrs = &attr,
						   .attr_count = 1 };
	struct gyre_blob *blob = NULL;
	struct gyre_error err;

	for (; attr.size; attr.size /= 4)
		while (!gyre_blob_create(store, &options, &blob, &err))
			;
	CHECK_EQUAL(err.code, -ENOSPC);
	CHECK_CONTAINS(err.message, "bytes of metadata");
	return blob;
}

struct gyre_blob *blob_make(struct gyre_blob_store *store, const char *name, uint64_t bytes,
			    bool thin)
{
	const struct gyre_blob_attr attr = { "name", name, strlen(name) };
	const struct gyre_blob_options options = { .size = sizeof(options),
						   .bytes = bytes,
						   .thin = thin,
						   .attrs = &attr,
						   .attr_count = 1 };
	struct gyre_blob *blob;

	REQUIRE(!gyre_blob_create(store, &options, &blob, NULL));
	return blob;
}

struct gyre_blob_info blob_info(const struct gyre_blob *blob)
{
	struct gyre_blob_info info = { .size = sizeof(info) };
	GYRE_CONTROL_SCOPE;

	gyre_blob_get_info(blob, &info);
	return info;
}

struct gyre_bdev_handle *blob_attach(struct gyre_blob *blob, const char *name)
{
	const struct gyre_blob_open_options options = { .size = sizeof(options), .name = name };
	GYRE_CONTROL_SCOPE;

	REQUIRE(!gyre_blob_open(blob, &options, NULL, NULL));
	return base_open(name, !blob_info(blob).read_only);
}
