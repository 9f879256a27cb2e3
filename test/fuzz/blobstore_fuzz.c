/* Edits a store of volumes or of files. What loads must be usable, and then load again whole. */
#include "blob_edit.h"
#include "blob_support.h"

#include <gyre/blob_fs.h>
#include <stdio.h>
#include <string.h>

#define CLUSTER	  4096
#define DISK_SIZE (GYRE_STORE_HEAD + (512 << 10))
#define MAX_USES  10
#define MAX_KEPT  8

static struct image of_volumes, of_files;

/* The volumes that have a bdev. */
struct volumes {
	unsigned int count;
	char names[MAX_KEPT][GYRE_UUID_TEXT_SIZE];
};

static void list_volumes(struct volumes *volumes)
{
	volumes->count = 0;
	for (struct gyre_bdev *bdev = NULL;
	     volumes->count < MAX_KEPT && (bdev = image_next_bdev(bdev));)
		snprintf(volumes->names[volumes->count++], GYRE_UUID_TEXT_SIZE, "%s",
			 gyre_bdev_get_info(bdev)->name);
}

static void use_volume(struct fuzz_input *input)
{
	static const char *const plain[] = { "bdev_lvol_delete", "bdev_lvol_inflate",
					     "bdev_lvol_decouple_parent",
					     "bdev_lvol_set_read_only" };
	unsigned int action = fuzz_number(input, 1) % 12, number = fuzz_number(input, 1);
	struct volumes volumes;
	const char *name;

	list_volumes(&volumes);
	name = volumes.count ? volumes.names[number % volumes.count] : NULL;
	if (!name || action == 4)
		rpc_try("bdev_lvol_create",
			"{'lvs_name': 's', 'lvol_name': 'v%u', 'size': %u, 'thin_provision': %s}",
			number, 8 * CLUSTER, number % 2 ? "true" : "false");
	else if (action < GYRE_ARRAY_SIZE(plain))
		rpc_try(plain[action], "{'name': '%s'}", name);
	else if (action == 5)
		rpc_try("bdev_lvol_snapshot", "{'lvol_name': '%s', 'snapshot_name': 'v%u'}", name,
			number);
	else if (action == 6)
		rpc_try("bdev_lvol_clone", "{'snapshot_name': '%s', 'clone_name': 'v%u'}", name,
			number);
	else if (action == 7)
		rpc_try("bdev_lvol_resize", "{'name': '%s', 'size': %u}", name, number * 512);
	else
		image_use(gyre_bdev_find(name, NULL), input);
}

static void try_volumes(struct fuzz_input *input)
{
	uint32_t digests[MAX_KEPT];
	struct volumes volumes;

	REQUIRE(!rpc_try("bdev_get_bdevs", "{}") && !rpc_try("bdev_lvol_get_lvols", "{}"));
	for (unsigned int uses = 0; input->size && uses < MAX_USES; uses++)
		use_volume(input);
	list_volumes(&volumes);
	for (unsigned int i = 0; i < volumes.count; i++)
		digests[i] = image_digest(gyre_bdev_find(volumes.names[i], NULL));
	bdev_remove("Disk");
	image_plug(&of_volumes);
	REQUIRE(image_is_claimed(&of_volumes));
	for (unsigned int i = 0; i < volumes.count; i++) {
		const struct gyre_bdev *bdev = gyre_bdev_find(volumes.names[i], NULL);

		REQUIRE(bdev && image_digest(bdev) == digests[i]);
	}
}

static void use_file(struct gyre_fs *fs, struct fuzz_input *input)
{
	unsigned int action = fuzz_number(input, 1), offset = fuzz_number(input, 2);
	const char name[] = { 'a' + action / 4 % 4, 0 }, other[] = { 'a' + offset % 4, 0 };
	char data[700], back[sizeof(data)];
	struct gyre_file *file;

	if (action % 4 == 0) {
		gyre_fs_delete(fs, name, NULL);
	} else if (action % 4 == 1) {
		gyre_fs_rename(fs, name, other, NULL);
	} else if (!gyre_fs_open(fs, name, &file, NULL) || !gyre_fs_create(fs, name, &file, NULL)) {
		memset(data, action, sizeof(data));
		if (action % 4 == 2)
			gyre_file_truncate(file, offset, NULL);
		else if (!gyre_file_write(file, data, sizeof(data), offset, NULL))
			CHECK(gyre_file_read(file, back, sizeof(back), offset, NULL) ==
				      sizeof(back) &&
			      !memcmp(data, back, sizeof(data)));
		REQUIRE(!gyre_file_close(file, NULL));
	}
}

static uint32_t digest_files(struct gyre_fs *fs)
{
	static char names[2 * CLUSTER], data[4 * CLUSTER];
	int64_t length = gyre_fs_list(fs, names, sizeof(names), NULL), got;
	uint32_t digest = gyre_crc32c(0, names, length);
	struct gyre_file *file;

	for (const char *name = names; name < names + length; name += strlen(name) + 1) {
		REQUIRE(!gyre_fs_open(fs, name, &file, NULL));
		REQUIRE((got = gyre_file_read(file, data, sizeof(data), 0, NULL)) >= 0);
		digest = gyre_crc32c(digest + gyre_file_size(file), data, got);
		REQUIRE(!gyre_file_close(file, NULL));
	}
	return digest;
}

/* False if the store or its files are refused. */
static bool visit_files(struct fuzz_input *input, uint32_t *digest)
{
	struct gyre_bdev_handle *base = base_open("Disk", true);
	struct gyre_blob_store *store;
	struct gyre_fs *fs = NULL;

	if (gyre_blob_store_load(base, GYRE_FS_TYPE, &store, NULL)) {
		CHECK_EQUAL(of_files.written, 0);
	} else {
		uint64_t repaired = of_files.written;

		if (!gyre_fs_mount(store, &fs, NULL)) {
			for (unsigned int uses = 0; input->size && uses < MAX_USES; uses++)
				use_file(fs, input);
			*digest = digest_files(fs);
			REQUIRE(!gyre_fs_unmount(fs, NULL));
		}
		REQUIRE(!gyre_blob_store_unload(store, NULL));
		CHECK(fs || of_files.written == repaired);
	}
	REQUIRE(!gyre_bdev_close(base, NULL));
	return fs;
}

static void make_volumes(void)
{
	/* A thin and a thick volume, a snapshot of a snapshot, and a clone, with writes between. */
	static const uint8_t history[] = { 4, 1, 4, 2, 8,  0, 12, 0,  20, 5, 4, 8, 0, 24, 9,
					   3, 5, 6, 6, 10, 8, 4,  36, 3,  9, 8, 4, 2, 16, 7 };
	struct fuzz_input input = { history, sizeof(history) };
	struct volumes volumes;

	image_plug(&of_volumes);
	rpc_require("bdev_lvol_create_lvstore",
		    "{'bdev_name': 'Disk', 'lvs_name': 's', 'cluster_sz': %u}", CLUSTER);
	while (input.size)
		use_volume(&input);
	list_volumes(&volumes);
	CHECK_EQUAL(volumes.count, 5);
}

static void make_files(void)
{
	static const uint8_t history[] = { 3, 0, 0, 3, 0, 20, 7, 100, 0 };
	const struct gyre_blob_store_options options =
		GYRE_INIT(gyre_blob_store_options, .type = GYRE_FS_TYPE, .cluster_size = CLUSTER);
	struct gyre_bdev_handle *base;
	struct gyre_blob_store *store;

	image_plug(&of_files);
	base = base_open("Disk", true);
	REQUIRE(!gyre_blob_store_format(base, &options, &store, NULL));
	REQUIRE(!gyre_blob_store_unload(store, NULL) && !gyre_bdev_close(base, NULL));
	REQUIRE(visit_files(&(struct fuzz_input){ history, sizeof(history) }, &(uint32_t){ 0 }));
}

static void make(void *unused)
{
	image_init(&of_volumes, "Disk", DISK_SIZE);
	make_volumes();
	bdev_remove("Disk");
	image_keep(&of_volumes);

	image_init(&of_files, "Disk", DISK_SIZE);
	make_files();
	bdev_remove("Disk");
	image_keep(&of_files);
}

void fuzz_start(void)
{
	images_start(make);
}

static void run(struct fuzz_input *input)
{
	struct image *image = fuzz_number(input, 1) % 4 == 3 ? &of_files : &of_volumes;
	uint32_t before = 0, after = 0;

	image_restore(image, input);
	blob_edit(image, input);
	image_plug(image);
	if (image == &of_volumes && image_is_claimed(image))
		try_volumes(input);
	else if (image == &of_volumes)
		image_refused(!image->written);
	else if (!image_is_claimed(image) && visit_files(input, &before))
		CHECK(visit_files(&(struct fuzz_input){ 0 }, &after) && after == before);
	bdev_remove("Disk");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	return images_run(run, data, size);
}
