/* Structs as a program built with an earlier or a later release's headers would hand them over. */
#include "bdev_support.h"

#include <gyre/bdev_layer.h>
#include <gyre/blob.h>
#include <gyre/nvme.h>
#include <stdio.h>
#include <string.h>

static struct gyre_error err;

/* The struct as it was before it had that member. What lies behind is no pointer and no default. */
#define OLDER(tag, first_missing, ...)                                   \
	((struct tag *)resized(&(struct tag)GYRE_INIT(tag, __VA_ARGS__), \
			       offsetof(struct tag, first_missing),      \
			       offsetof(struct tag, first_missing), 0xa5))
/* The struct with one more member, all of whose bytes have that value. */
#define NEWER(tag, value, ...)                                                               \
	((struct tag *)resized(&(struct tag)GYRE_INIT(tag, __VA_ARGS__), sizeof(struct tag), \
			       sizeof(struct tag) + 8, value))

#define ROOM 8192

static void *resized(const void *whole, size_t kept, size_t size, uint8_t behind)
{
	static uint64_t places[64][ROOM / 8];
	static size_t used;
	void *place = places[used++];

	REQUIRE(used < GYRE_ARRAY_SIZE(places));
	memset(place, behind, ROOM);
	memcpy(place, whole, kept);
	*(size_t *)place = size;
	return place;
}

static bool is_untouched_behind(const void *older)
{
	const uint8_t *bytes = older;

	for (size_t i = *(const size_t *)older; i < ROOM; i++) {
		if (bytes[i] != 0xa5)
			return false;
	}
	return true;
}

static struct gyre_bdev_request_ext seen_ext;

static void note_ext(void *device, void *core, struct gyre_bdev_request *request)
{
	if (request->ext && request->op == GYRE_BDEV_WRITE) /* the examiners read meanwhile */
		seen_ext = *request->ext;
	gyre_bdev_complete(request, GYRE_STATUS_SUCCESS);
}

static void forward(void *device, void *core, struct gyre_bdev_request *request)
{
	gyre_bdev_forward(((struct gyre_layer *)device)->base, request, request->cursor);
}

static const struct gyre_bdev_driver driver =
	GYRE_INIT(gyre_bdev_driver, .name = "noting", .submit = note_ext);

TEST(the_library_is_the_release_of_its_headers)
{
	char text[32];

	snprintf(text, sizeof(text), "%d.%d.%d", GYRE_VERSION_MAJOR, GYRE_VERSION_MINOR,
		 GYRE_VERSION_PATCH);
	CHECK(!strcmp(gyre_version_text(), text));
	CHECK_EQUAL(gyre_version(), GYRE_VERSION);
	CHECK(GYRE_VERSION_OF(1, 10, 0) > GYRE_VERSION_OF(1, 9, 999));
}

TEST(older_reactor_options_get_no_lent_cores_and_older_info_is_not_overrun)
{
	struct gyre_core_info *info = OLDER(gyre_core_info, tid, .cpu = UINT32_MAX);

	REQUIRE(!gyre_reactors_start(OLDER(gyre_reactor_options, poll), NULL));
	CHECK_EQUAL(gyre_core_count(), 1);
	gyre_core_get_info(0, info);
	CHECK(info->cpu != UINT32_MAX && is_untouched_behind(info));
}

TEST(an_older_device_layer_and_opener_work_without_the_members_that_they_lack)
{
	const struct gyre_bdev_driver *layer_driver =
		OLDER(gyre_bdev_driver, core_size, .name = "older", .submit = forward);
	const struct gyre_layer_type *type =
		OLDER(gyre_layer_type, start, .driver = layer_driver, .params = gyre_layer_params);
	const struct gyre_layer_args args = { .name = "Layer", .base_bdev_name = "Old" };
	struct gyre_bdev_stats *stats = OLDER(gyre_bdev_stats, op, .errors = 7);
	struct gyre_bdev_info *inherited = OLDER(gyre_bdev_info, read_only);
	struct gyre_bdev_handle *handle;
	char block[512] = { 0 };

	unit_start_reactors(1);
	gyre_bdev_add_examiner(OLDER(gyre_bdev_examiner, appeared));
	REQUIRE(!gyre_bdev_register(
		OLDER(gyre_bdev_driver, core_size, .name = "older", .submit = note_ext), NULL,
		OLDER(gyre_bdev_info, read_only, .name = "Old", .block_size = 512), 8, NULL, NULL));
	REQUIRE(!gyre_layer_create(type, &args, NULL));
	REQUIRE(!gyre_bdev_open("Layer", OLDER(gyre_bdev_open_options, user, .write = true),
				&handle, NULL));
	CHECK_EQUAL(bdev_run(handle, GYRE_BDEV_WRITE, 0, 1, 1, block), 0);

	gyre_bdev_get_stats(gyre_bdev_of(handle), GYRE_BDEV_ALL_CORES, stats);
	CHECK(!stats->errors && is_untouched_behind(stats));
	REQUIRE(!gyre_bdev_inherit(inherited, &handle, 1, NULL));
	CHECK(inherited->block_size == 512 && is_untouched_behind(inherited));
	bdev_finish(handle);
	bdev_remove("Old");
}

TEST(an_older_object_class_is_neither_saved_nor_released)
{
	const struct gyre_object_class *cls = OLDER(gyre_object_class, destroy, .noun = "relic");
	struct gyre_object *object;
	GYRE_CONTROL_SCOPE;

	REQUIRE(!gyre_object_create(cls, "Relic", NULL, &object, NULL));
	gyre_object_unlock(object);
	CHECK(gyre_object_find(cls, "Relic", NULL) == object);
	CHECK_EQUAL(gyre_rpc_call("framework_save_config", NULL, NULL, NULL), 0);
	REQUIRE(!gyre_object_lock(object, NULL));
	CHECK_EQUAL(gyre_object_destroy(object, NULL), 0);
}

TEST(a_device_gets_a_whole_extension_whichever_the_caller_has)
{
	const struct gyre_bdev_info info =
		GYRE_INIT(gyre_bdev_info, .name = "Md", .block_size = 512, .dif.md_size = 8);
	char block[512] = { 0 }, metadata[8];
	const struct iovec iov = { block, sizeof(block) };
	struct gyre_bdev_request write = {
		.op = GYRE_BDEV_WRITE, .blocks = 1, .iov = &iov, .iovcnt = 1
	};
	struct gyre_bdev_handle *handle;

	unit_start_reactors(1);
	REQUIRE(!gyre_bdev_register(&driver, NULL, &info, 8, NULL, NULL));
	handle = bdev_open_for_writing("Md");

	write.ext = OLDER(gyre_bdev_request_ext, app_mask, .metadata = metadata, .app_tag = 7);
	CHECK_EQUAL(gyre_bdev_execute(handle, &write), 0);
	CHECK(seen_ext.size == sizeof(seen_ext) && seen_ext.metadata == metadata);
	CHECK(seen_ext.app_tag == 7 && !seen_ext.app_mask && !seen_ext.skip_checks);

	write.ext = NEWER(gyre_bdev_request_ext, 0, .metadata = metadata, .app_tag = 8);
	CHECK(!gyre_bdev_execute(handle, &write) && seen_ext.app_tag == 8);
	write.ext = NEWER(gyre_bdev_request_ext, 1, .metadata = metadata);
	CHECK_EQUAL(gyre_bdev_execute(handle, &write), REFUSED(INVALID_FIELD));
	write.ext = &(struct gyre_bdev_request_ext){ .metadata = metadata };
	CHECK_EQUAL(gyre_bdev_execute(handle, &write), REFUSED(INVALID_FIELD));
	bdev_finish(handle);
}

/* The call names the struct as given, which is first without a size, and then a later release's. */
#define CHECK_REFUSES(tag, call)                                               \
	do {                                                                   \
		const struct tag *given = &(struct tag){ 0 };                  \
                                                                               \
		CHECK_EQUAL(call, -EINVAL);                                    \
		CHECK_CONTAINS(err.message, #tag ".size is not set");          \
		given = NEWER(tag, 1);                                         \
		CHECK_EQUAL(call, -EINVAL);                                    \
		CHECK_CONTAINS(err.message, #tag " sets a member that Gyre "); \
	} while (0)

TEST(no_call_ignores_a_struct_without_a_size_or_a_member_that_it_does_not_know)
{
	const struct gyre_bdev_info info =
		GYRE_INIT(gyre_bdev_info, .name = "X", .block_size = 512);
	const struct gyre_nvme_trid trid = { .trtype = GYRE_NVME_TRTYPE_TCP,
					     .traddr = "127.0.0.1" };
	const struct gyre_layer_args args = { .name = "Layer", .base_bdev_name = "Ram" };
	struct gyre_bdev_handle *handle;
	struct gyre_blob_store *store;
	struct gyre_blob *blob;
	GYRE_CONTROL_SCOPE;

	unit_start_reactors(1);
	rpc_require("bdev_malloc_create",
		    "{'name': 'Ram', 'num_blocks': 4096, 'block_size': 4096}");
	REQUIRE(!gyre_bdev_open("Ram",
				NEWER(gyre_bdev_open_options, 0, .write = true, .exclusive = true),
				&handle, NULL));
	CHECK_REFUSES(gyre_env_options, gyre_env_init(given, &err));
	CHECK_REFUSES(gyre_reactor_options, gyre_reactors_start(given, &err));
	CHECK_REFUSES(gyre_object_class, gyre_object_create(given, "X", NULL, NULL, &err));
	CHECK_REFUSES(gyre_rpc_server_options, gyre_rpc_server_create(given, NULL, &err));
	CHECK_REFUSES(gyre_config_options, gyre_config_load("/dev/null", given, &err));
	CHECK_REFUSES(gyre_bdev_driver, gyre_bdev_register(given, NULL, &info, 8, NULL, &err));
	CHECK_REFUSES(gyre_bdev_info, gyre_bdev_register(&driver, NULL, given, 8, NULL, &err));
	CHECK_REFUSES(gyre_bdev_open_options, gyre_bdev_open("Ram", given, NULL, &err));
	CHECK_REFUSES(gyre_layer_type, gyre_layer_create(given, &args, &err));
	CHECK_REFUSES(gyre_nvme_ctrlr_options, gyre_nvme_ctrlr_attach(&trid, given, NULL, &err));
	CHECK_REFUSES(gyre_nvme_ctrlr_options, gyre_nvme_discover(&trid, given, NULL, NULL, &err));
	CHECK_REFUSES(gyre_blob_store_options, gyre_blob_store_format(handle, given, NULL, &err));

	REQUIRE(!gyre_blob_store_format(handle, OLDER(gyre_blob_store_options, name, .type = "t"),
					&store, NULL));
	REQUIRE(!gyre_blob_create(store, OLDER(gyre_blob_options, thin, .bytes = 1), &blob, NULL));
	CHECK_REFUSES(gyre_blob_options, gyre_blob_create(store, given, NULL, &err));
	CHECK_REFUSES(gyre_blob_options, gyre_blob_snapshot(blob, given, NULL, &err));
	CHECK_REFUSES(gyre_blob_open_options, gyre_blob_open(blob, given, NULL, &err));
	REQUIRE(!gyre_blob_store_unload(store, NULL));
	bdev_finish(handle);
}
