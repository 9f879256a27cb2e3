/* The file layer against a model in memory, from ordinary threads and from reactors. */
#include "recording_disk.h"

#include <gyre/blob_fs.h>
#include <stdlib.h>
#include <string.h>

#define CLUSTER 4096
#define MODEL	(6 * CLUSTER)

static struct gyre_bdev_handle *base;
static struct gyre_blob_store *store;
static struct gyre_fs *fs;
static struct gyre_error err;

/* Like NVMe/TCP under a data digest, it checks a read where that has landed. */
static void digesting_submit(void *device, void *core, struct gyre_bdev_request *request)
{
	struct gyre_iov_cursor data = { request->iov, 0 };
	char *at = (char *)device + request->cursor * 512;
	uint16_t status = GYRE_STATUS_SUCCESS;

	if (request->op == GYRE_BDEV_WRITE)
		gyre_iov_gather(at, &data, request->blocks * 512);
	else
		gyre_iov_scatter(&data, at, request->blocks * 512);
	for (uint32_t i = 0; i < request->iovcnt; at += request->iov[i++].iov_len)
		if (memcmp(request->iov[i].iov_base, at, request->iov[i].iov_len) != 0)
			status = GYRE_STATUS_TRANSIENT_TRANSPORT_ERROR;
	gyre_bdev_complete(request, status);
}

static void mount_new(void)
{
	static const struct gyre_bdev_driver driver = { .size = sizeof(driver),
							.name = "digesting",
							.submit = digesting_submit };
	static char ram[8192 * 512];
	const struct gyre_bdev_info info = {
		.size = sizeof(info), .name = "Ram", .block_size = 512, .ops = BASIC_OPS
	};
	const struct gyre_blob_store_options options = { .size = sizeof(options),
							 .type = GYRE_FS_TYPE,
							 .cluster_size = CLUSTER };
	const struct gyre_bdev_open_options mine = { sizeof(mine), .write = true,
						     .exclusive = true };
	struct gyre_bdev *bdev;

	unit_start_reactors(2);
	memset(ram, 0, sizeof(ram));
	REQUIRE(!gyre_bdev_register(&driver, ram, &info, sizeof(ram) / 512, &bdev, NULL));
	REQUIRE(!gyre_bdev_open("Ram", &mine, &base, NULL));
	REQUIRE(!gyre_blob_store_format(base, &options, &store, NULL));
	REQUIRE(!gyre_fs_mount(store, &fs, NULL));
}

static void unmount(void)
{
	REQUIRE(!gyre_fs_unmount(fs, NULL) && !gyre_blob_store_unload(store, NULL));
}

static void remount(void)
{
	unmount();
	REQUIRE(!gyre_blob_store_load(base, GYRE_FS_TYPE, &store, NULL));
	REQUIRE(!gyre_fs_mount(store, &fs, NULL));
}

static void finish(void)
{
	unmount();
	bdev_finish(base);
}

static struct gyre_file *create(const char *name, const char *text)
{
	struct gyre_file *file;

	REQUIRE(!gyre_fs_create(fs, name, &file, NULL));
	REQUIRE(!gyre_file_append(file, text, strlen(text), NULL));
	return file;
}

static uint64_t used_clusters(void)
{
	struct gyre_blob_store_info info = { .size = sizeof(info) };
	GYRE_CONTROL_SCOPE;

	gyre_blob_store_get_info(store, &info);
	return info.data_clusters - info.free_clusters;
}

/* Of the newest file. */
static bool committed_size_is(const char *text)
{
	struct gyre_blob *newest = NULL;
	GYRE_CONTROL_SCOPE;

	for (struct gyre_blob *blob = NULL; (blob = gyre_blob_next(store, blob));)
		newest = blob;
	return !strcmp(gyre_blob_get_attr(newest, "size")->value, text);
}

/* Half of these fall on a block's edge. */
static size_t pick_place(uint64_t *random, size_t limit)
{
	size_t place = seeded_pick(random, limit + 1);

	return seeded_pick(random, 2) ? place : place / 512 * 512;
}

TEST(any_writes_appends_and_truncations_read_back_as_the_model_says)
{
	static char model[MODEL], data[MODEL];
	struct gyre_file *file;
	uint64_t random = 1;
	size_t size = 0;

	mount_new();
	file = create("a", "");
	for (unsigned int round = 0; round < 600; round++) {
		unsigned int kind = seeded_pick(&random, 8);
		size_t offset = kind == 1 ? size : pick_place(&random, MODEL);
		size_t length = pick_place(&random, GYRE_MIN(MODEL - offset, 5000));

		for (size_t i = 0; i < length; i++)
			data[i] = (char)(1 + seeded_pick(&random, 255));
		if (!kind) {
			REQUIRE(!gyre_file_truncate(file, size = offset, NULL));
			memset(model + size, 0, MODEL - size);
		} else {
			REQUIRE(kind == 1 ? gyre_file_append(file, data, length, NULL) ==
						    (int64_t)size
					  : !gyre_file_write(file, data, length, offset, NULL));
			memcpy(model + offset, data, length);
			size = length ? GYRE_MAX(size, offset + length) : size;
		}
		if (round % 100 == 99) {
			REQUIRE(!gyre_file_close(file, NULL));
			remount();
			REQUIRE(!gyre_fs_open(fs, "a", &file, NULL));
		}
		offset = round % 2 ? 0 : pick_place(&random, size);
		REQUIRE(gyre_file_size(file) == size);
		REQUIRE(gyre_file_read(file, data, MODEL, offset, NULL) ==
			(int64_t)(size - offset));
		REQUIRE(!memcmp(data, model + offset, size - offset));
	}
	CHECK(!gyre_file_truncate(file, 1, NULL) && used_clusters() <= 1);
	CHECK(!gyre_file_close(file, NULL));
	finish();
}

TEST(names_are_listed_replaced_and_refused)
{
	struct gyre_file *old, *new, *again;
	char names[16] = { 0 }, text[8];

	mount_new();
	old = create("current", "old");
	new = create("next", "newer");
	CHECK_EQUAL(gyre_fs_create(fs, "next", &again, &err), -EEXIST);
	CHECK_EQUAL(gyre_fs_create(fs, "a/b", &again, &err), -EINVAL);
	CHECK_EQUAL(gyre_fs_open(fs, "nxt", &again, &err), -ENOENT);
	CHECK_CONTAINS(err.message, "nxt");
	CHECK(gyre_fs_list(fs, names, 10, NULL) == 13 && !memcmp(names, "current\0\0", 9));
	CHECK(gyre_fs_list(fs, names, 13, NULL) == 13 && !memcmp(names, "current\0next", 13));
	CHECK_EQUAL(gyre_fs_rename(fs, "next", "current", &err), -EBUSY);
	CHECK_EQUAL(gyre_fs_delete(fs, "current", &err), -EBUSY);
	CHECK_EQUAL(gyre_fs_unmount(fs, &err), -EBUSY);
	CHECK(!gyre_fs_rename(fs, "next", "next", NULL) && committed_size_is("5"));
	CHECK(!gyre_file_close(old, NULL) && !gyre_fs_rename(fs, "next", "current", NULL));
	CHECK(!gyre_fs_open(fs, "current", &again, NULL) && !gyre_file_close(new, NULL));
	CHECK(gyre_file_read(again, text, 8, 0, NULL) == 5 && !memcmp(text, "newer", 5));
	CHECK(!gyre_file_close(again, NULL) && used_clusters() == 1);
	remount();
	CHECK(gyre_fs_list(fs, names, 16, NULL) == 8 && !gyre_fs_delete(fs, "current", NULL));
	CHECK(!gyre_fs_list(fs, NULL, 0, NULL) && !used_clusters());
	finish();
}

TEST(a_full_store_fails_the_append_and_a_far_write_grows_the_file)
{
	static char data[15 * CLUSTER];
	struct gyre_file *file;
	uint64_t size = 0;
	int64_t rc;

	mount_new();
	file = create("a", "");
	while ((rc = gyre_file_append(file, data, sizeof(data), &err)) >= 0)
		size += sizeof(data);
	CHECK(rc == -ENOSPC && size && gyre_file_size(file) == size);
	CHECK_EQUAL(used_clusters(), size / CLUSTER);
	CHECK_EQUAL(gyre_file_append(file, data, 1, NULL), size);
	CHECK(!gyre_file_truncate(file, 0, NULL) && !used_clusters());
	CHECK(!gyre_file_write(file, "end", 3, 1ULL << 33, NULL) && used_clusters() == 1);
	CHECK(gyre_file_read(file, data, 9, (1ULL << 33) - 1, NULL) == 4 &&
	      !memcmp(data, "\0end", 4));
	CHECK_EQUAL(gyre_file_write(file, data, 2, UINT64_MAX, &err), -EFBIG);
	CHECK_EQUAL(gyre_file_truncate(file, INT64_MAX, &err), -EFBIG);
	CHECK(!gyre_file_close(file, NULL));
	finish();
}

#define RECORDS 200
static struct record {
	struct gyre_fs_request request;
	int core;
	char data[301];
} records[2 * RECORDS];
static atomic_int started, finished;

static void record_done(struct gyre_fs_request *request)
{
	CHECK_EQUAL(gyre_core_current(), gyre_container_of(request, struct record, request)->core);
	finished++;
	gyre_control_notify();
}

static int append_records(void *file)
{
	for (int i = 0; i < RECORDS && started < 2 * RECORDS; i++, started++) {
		struct record *record = &records[started];

		record->core = gyre_core_current();
		memset(record->data, started % 251 + 1, sizeof(record->data));
		record->request = (struct gyre_fs_request){
			.done = record_done,
			.op = i % 50 == 25 ? GYRE_FS_SYNC : GYRE_FS_APPEND,
			.file = file,
			.data = record->data,
			.length = sizeof(record->data),
		};
		gyre_fs_submit(fs, &record->request);
	}
	return gyre_file_sync(file, NULL) != -EDEADLK;
}

TEST(appends_from_every_core_keep_their_order_and_share_blocks_unharmed)
{
	struct gyre_file *file;
	char data[sizeof(records->data)];
	int64_t last = 0;

	mount_new();
	file = create("log", "x");
	CHECK(!gyre_run_on_all(append_records, file));
	unit_await(&finished, started);
	for (int i = 0; i < started; i++) {
		int64_t offset = records[i].request.result;

		if (records[i].request.op == GYRE_FS_SYNC) {
			CHECK_EQUAL(offset, 0);
			continue;
		}
		CHECK(offset > last || i == RECORDS);
		CHECK_EQUAL(gyre_file_read(file, data, sizeof(data), last = offset, NULL),
			    sizeof(data));
		CHECK(!memcmp(data, records[i].data, sizeof(data)));
	}
	CHECK(!gyre_file_close(file, NULL));
	finish();
}
