/* Damages a store's metadata, and has its disk fail: it is repaired or refused, never followed. */
#include "blob/format.h"
#include "blob_support.h"
#include "recording_disk.h"

#include <gyre/log.h>
#include <stdlib.h>
#include <string.h>

#define DISK_BYTES (1472u << 10)
#define BLOCKS	   (PAGE / RECORDING_BLOCK) /* in a cluster */

static struct journal journal;
static struct recording_disk disk;
static struct gyre_bdev_handle *base;
static char image[DISK_BYTES];
static uint32_t description;

static struct root *root_at(unsigned int copy)
{
	return (struct root *)(disk.data + (size_t)copy * GYRE_STORE_SECOND_COPY);
}

static char *log_at(unsigned int copy)
{
	return disk.data + log_offset(root_at(0), copy);
}

static void seal(struct root *root)
{
	root->crc = gyre_crc32c(gyre_crc32c(0, root, 12), &root->uuid, PAGE - 16);
}

/* A checksum of all that the store says of itself. */
static uint32_t describe(const struct gyre_blob_store *store)
{
	const struct gyre_blob_store_info whole = test_store_info(store);
	uint32_t sum = gyre_crc32c(whole.free_clusters, whole.name, sizeof(whole.name));
	GYRE_CONTROL_SCOPE;

	for (struct gyre_blob *blob = NULL; (blob = gyre_blob_next(store, blob));) {
		const struct gyre_blob_info info = blob_info(blob);
		const uint64_t facts[] = { info.bytes, info.owned_clusters, info.clones, info.thin,
					   info.read_only };

		sum = gyre_crc32c(gyre_crc32c(sum, facts, sizeof(facts)), &info.uuid, 16);
		for (const struct gyre_blob_attr *at = NULL; (at = gyre_blob_next_attr(blob, at));)
			sum = gyre_crc32c(sum, at->value, at->size);
	}
	return sum;
}

static struct gyre_blob_store *load(void)
{
	struct gyre_blob_store *store;

	REQUIRE(!gyre_blob_store_load(base, "test", &store, NULL));
	return store;
}

/* A store whose log has every kind of record, and whose newest commit changes an attribute. */
static void begin(void)
{
	struct gyre_blob *blob, *old, *new;
	struct gyre_bdev_handle *handle;
	struct gyre_blob_store *store;
	char data[2 * PAGE] = "data";

	unit_start_reactors(1);
	gyre_log_set_level(GYRE_LOG_STDERR, GYRE_LOG_DISABLED);
	journal_init(&journal, NULL, 0, 0);
	recording_disk_init(&disk, &journal, 0, DISK_BYTES / RECORDING_BLOCK);
	recording_disk_plug(&disk);
	base = base_open(disk.name, true);
	store = test_store_format(base, PAGE);
	blob_make(store, "thick", 3 * PAGE, false);
	blob = blob_make(store, "thin", 4 * PAGE, true);
	handle = blob_attach(blob, "Blob");
	REQUIRE(!bdev_run(handle, GYRE_BDEV_WRITE, 0, 0, 2 * BLOCKS, data));
	REQUIRE(!gyre_blob_snapshot(blob, NULL, &old, NULL));
	REQUIRE(!bdev_run(handle, GYRE_BDEV_UNMAP, 0, 0, BLOCKS, NULL));
	REQUIRE(!gyre_blob_snapshot(blob, NULL, &new, NULL));
	REQUIRE(!gyre_blob_decouple(blob, NULL) && !gyre_blob_resize(blob, 6 * PAGE, NULL));
	bdev_finish(handle);
	REQUIRE(!gyre_blob_store_commit(
		store,
		(struct gyre_blob_change[]){ { .blob = new }, { blob, { "newest", "1", 1 } } }, 2,
		NULL));
	description = describe(store);
	REQUIRE(!gyre_blob_store_unload(store, NULL));
	memcpy(image, disk.data, DISK_BYTES);
}

static void end(void)
{
	REQUIRE(!gyre_bdev_close(base, NULL));
	recording_disk_free(&disk);
	journal_free(&journal);
}

static void check_loads_whole(unsigned int damaged_copies)
{
	struct gyre_blob_store *store = load();

	CHECK_EQUAL(describe(store), description);
	CHECK_EQUAL(test_store_info(store).damaged_copies, damaged_copies);
	REQUIRE(!gyre_blob_store_unload(store, NULL));
}

static void check_refused(int code, const char *why)
{
	size_t length = journal.length;
	struct gyre_blob_store *store;
	struct gyre_error err = { 0 };

	REQUIRE(gyre_blob_store_load(base, "test", &store, &err) == code);
	CHECK_CONTAINS(err.message, why);
	CHECK_EQUAL(journal.length, length);
}

/* A bit of every byte at the start of a page, where the fields and records are, and of some more.
 */
static void flip_each(char *first, char *second, size_t size)
{
	for (size_t at = 0; at < size; at += at % PAGE < 172 ? 1 : 163) {
		char *copies[] = { first + at, second + at }, bit = 1 << at % 8;

		/* Had the first not been repaired, the second would be refused. */
		*copies[at % 2] ^= bit;
		check_loads_whole(1);
		*copies[!(at % 2)] ^= bit;
		check_loads_whole(1);

		*copies[0] ^= bit;
		*copies[1] ^= bit;
		check_refused(-EUCLEAN, "is damaged");
		*copies[0] ^= bit;
		*copies[1] ^= bit;
	}
}

TEST(a_flipped_bit_in_one_copy_is_repaired_and_in_both_refused)
{
	begin();
	flip_each((char *)root_at(0), (char *)root_at(1), PAGE);
	flip_each(log_at(0), log_at(1), root_at(0)->log_length);
	check_loads_whole(0);
	end();
}

TEST(an_unreadable_copy_is_repaired)
{
	begin();
	for (unsigned int copy = 0; copy < 2 * COPIES; copy++) {
		const char *at = copy < COPIES ? (char *)root_at(copy) : log_at(copy - COPIES);

		disk.bad_block = (at - disk.data) / RECORDING_BLOCK;
		check_loads_whole(1);
		CHECK(disk.bad_block == UINT64_MAX);
	}
	end();
}

TEST(what_lies_past_the_committed_length_is_not_damage)
{
	begin();
	for (unsigned int copy = 0; copy < COPIES; copy++)
		memset(log_at(copy) + root_at(0)->log_length, 0x5a, PAGE);
	check_loads_whole(0);
	end();
}

TEST(a_read_only_load_reports_damage_and_writes_nothing)
{
	struct gyre_blob_store *store;
	size_t length;

	begin();
	REQUIRE(!gyre_bdev_close(base, NULL));
	base = base_open(disk.name, false);
	root_at(0)->name[0] ^= 1;
	log_at(1)[9] ^= 1;
	length = journal.length;
	check_loads_whole(2);
	store = load();
	CHECK_EQUAL(gyre_blob_store_rename(store, "other", NULL), -EROFS);
	CHECK_EQUAL(gyre_blob_store_erase(store, NULL), -EROFS);
	REQUIRE(!gyre_blob_store_unload(store, NULL));
	CHECK_EQUAL(journal.length, length);
	end();
}

TEST(a_newer_foreign_or_overwritten_store_is_refused_by_name)
{
	struct gyre_blob_store *store;

	begin();
	CHECK_EQUAL(gyre_blob_store_load(base, "lvol", &store, NULL), -EMEDIUMTYPE);
	root_at(1)->version = 2;
	seal(root_at(1));
	check_refused(-EPROTONOSUPPORT, "version 2");

	memcpy(disk.data, image, DISK_BYTES);
	memcpy(root_at(0), "XFSB....", 8);
	check_refused(-EUCLEAN, "something else written over its start");
	memset(root_at(0), 0, PAGE);
	check_loads_whole(1);

	REQUIRE(!gyre_bdev_resize(gyre_bdev_of(base), disk.blocks - 1, NULL));
	check_refused(-EUCLEAN, "the bdev has only");
	end();
}

static void seal_log(void)
{
	memcpy(log_at(1), log_at(0), root_at(0)->log_length);
	root_at(0)->log_crc = gyre_crc32c(0, log_at(0), root_at(0)->log_length);
	seal(root_at(0));
	*root_at(1) = *root_at(0);
}

static void check_record_refused(const void *record, const char *why)
{
	memcpy(disk.data, image, DISK_BYTES);
	memcpy(log_at(0) + root_at(0)->log_length, record, ((const struct record *)record)->size);
	root_at(0)->log_length += PAGE;
	seal_log();
	check_refused(-EUCLEAN, why);
}

/* Blob 1 is the thick one, 2 the thin one, and 3 its parent. */
TEST(records_with_right_checksums_are_still_checked)
{
	uint32_t first;

	begin();
	first = first_data_cluster(root_at(0));
	check_record_refused(&(struct map_record){ { RECORD_MAP, 20, 2 }, 5, 1, first },
			     "an owner");
	check_record_refused(&(struct map_record){ { RECORD_MAP, 20, 2 }, 5, 1, 1 }, "for data");
	check_record_refused(&(struct map_record){ { RECORD_MAP, 20, 2 }, 6, 1, 0 },
			     "past the end");
	check_record_refused(&(struct map_record){ { RECORD_MAP, 20, 1 }, 0, 1, 0 }, "not thin");
	check_record_refused(&(struct shape_record){ { RECORD_SHAPE, 24, 3 }, 4, 7, 3, 4 },
			     "parent");
	check_record_refused(&(struct shape_record){ { RECORD_SHAPE, 24, 2 }, 6, 1, 3, 5 },
			     "inherits");
	check_record_refused(&(struct record){ RECORD_DETACH, 8, 2 }, "clusters that it reads");
	check_record_refused(&(struct record){ RECORD_DELETE, 8, 9 }, "does not exist");
	check_record_refused(&(struct record){ 99, 8, 1 }, "unknown type");
	end();
}

/* Each record would have the load touch more memory, without bound. */
TEST(a_log_whose_maps_set_more_entries_than_it_has_bytes_is_refused)
{
	struct shape_record *shape;
	struct map_record *maps;

	begin();
	shape = (struct shape_record *)(log_at(0) + root_at(0)->log_length);
	maps = (struct map_record *)(shape + 1);
	*shape = (struct shape_record){ { RECORD_SHAPE, 24, 2 }, 1 << 20, BLOB_THIN, 0, 0 };
	for (uint32_t i = 0; i < 200; i++)
		maps[i] = (struct map_record){ { RECORD_MAP, 20, 2 }, i * 3000, 3000, ENTRY_NONE };
	root_at(0)->log_length += PAGE;
	seal_log();
	check_refused(-EUCLEAN, "maps more than");
	end();
}

TEST(a_log_that_resizes_more_often_than_commits_could_is_refused)
{
	struct shape_record *shapes;

	begin();
	shapes = (struct shape_record *)(log_at(0) + root_at(0)->log_length);
	for (uint32_t i = 0; i < 2; i++)
		shapes[i] =
			(struct shape_record){ { RECORD_SHAPE, 24, 2 }, 7 + i, BLOB_THIN, 0, 0 };
	root_at(0)->log_length += PAGE;
	seal_log();
	check_refused(-EUCLEAN, "the second in its page");
	end();
}

/* Each clone of such a blob could take a copy of its entries, at 8 bytes of log a copy. */
TEST(a_log_is_refused_at_the_record_that_takes_too_much_memory)
{
	struct shape_record *shape;

	begin();
	shape = (struct shape_record *)(log_at(0) + root_at(0)->log_length);
	*shape = (struct shape_record){ { RECORD_SHAPE, 24, 2 }, 1 << 20, BLOB_THIN, 0, 0 };
	*(struct map_record *)(shape + 1) =
		(struct map_record){ { RECORD_MAP, 20, 2 }, 0, 10000, ENTRY_ZERO };
	root_at(0)->log_length += PAGE;
	seal_log();
	check_refused(-EUCLEAN, "far more than a checkpoint");
	end();
}

TEST(clusters_far_apart_in_a_huge_blob_survive_a_resize_and_a_load)
{
	const uint64_t places[] = { 0, (1 << 20) - 1, 3 << 20, (5 << 20) - 1 };
	struct gyre_bdev_handle *handle;
	struct gyre_blob_store *store;
	struct gyre_blob *blob;
	uint64_t data[PAGE / 8];

	begin();
	store = load();
	blob = blob_make(store, "huge", (5ULL << 20) * PAGE, true);
	handle = blob_attach(blob, "Blob");
	for (unsigned int op = GYRE_BDEV_WRITE; op <= GYRE_BDEV_COMPARE; op++) {
		for (size_t i = 0; i < GYRE_ARRAY_SIZE(places); i++) {
			memset(data, (int)i + 1, sizeof(data));
			CHECK_EQUAL(bdev_run(handle, op, 0, places[i] * BLOCKS, BLOCKS, data), 0);
		}
		REQUIRE(!gyre_blob_resize(blob, (6ULL << 20) * PAGE, NULL));
	}
	bdev_finish(handle);
	description = describe(store);
	REQUIRE(!gyre_blob_store_unload(store, NULL));
	check_loads_whole(0);
	end();
}

TEST(no_change_to_a_record_upsets_the_load)
{
	unsigned int results[2] = { 0 };
	uint64_t random = 1;

	begin();
	for (unsigned int round = 0; round < 1500; round++) {
		size_t at = seeded_pick(&random, root_at(0)->log_length / PAGE) * (size_t)PAGE +
			    seeded_pick(&random, 80);
		char *byte = log_at(0) + at, old = *byte;
		struct gyre_blob_store *store;
		int rc;

		*byte = (char)seeded_pick(&random, round % 2 ? 8 : 256);
		seal_log();
		rc = gyre_blob_store_load(base, NULL, &store, NULL);
		REQUIRE(rc ? rc == -EUCLEAN : !gyre_blob_store_unload(store, NULL));
		results[!rc]++;
		*byte = old;
	}
	CHECK(results[0] > 100 && results[1] > 100);
	end();
}

TEST(a_commit_that_the_disk_fails_changes_nothing_and_the_store_goes_on)
{
	const struct gyre_blob_options options = { .size = sizeof(options), .bytes = PAGE };
	struct gyre_bdev_handle *handle;
	struct gyre_blob_store *store;
	char data[PAGE] = "data";

	begin();
	store = load();
	handle = blob_attach(blob_make(store, "more", PAGE, true), "Blob");
	REQUIRE(!bdev_run(handle, GYRE_BDEV_WRITE, 0, 0, BLOCKS, data));
	description = describe(store);

	/* Everything fails; then only the first root; then both roots. */
	for (unsigned int fault = 0; fault < 3; fault++) {
		disk.broken = !fault;
		disk.unwritable_below = fault == 1 ? 1 : GYRE_STORE_HEAD / RECORDING_BLOCK;
		CHECK_EQUAL(gyre_blob_create(store, &options, NULL, NULL), -EIO);
		CHECK_EQUAL(gyre_blob_store_rename(store, "other", NULL), -EIO);
		CHECK(bdev_run(handle, GYRE_BDEV_FLUSH, 0, 0, 0, NULL));
		disk.broken = false;
		disk.unwritable_below = 0;
		CHECK_EQUAL(bdev_run(handle, GYRE_BDEV_FLUSH, 0, 0, 0, NULL), 0);
		CHECK_EQUAL(describe(store), description);
	}
	bdev_finish(handle);
	REQUIRE(!gyre_blob_store_unload(store, NULL));
	check_loads_whole(0);
	end();
}
