/* What dedup shares, what it does when full, and what it makes of a damaged store. */
#include "conformance.h"
#include "layer_support.h"

#include <gyre/bdev_store.h>
#include <gyre/log.h>
#include <isa-l/crc64.h>
#include <stdlib.h>
#include <string.h>

#define MAP	   (1u << 20)
#define MAP_PAGES  2
#define SPARE	   128
#define ROOM	   16 /* blocks that the small store can hold */
#define SUPERBLOCK 512
#define CREATE	   "{'name': 'D', 'base_bdev_name': 'Disk0', 'size_in_mib': 2"

static struct journal journal;
static struct recording_disk disk;
static struct gyre_bdev_handle *handle;

static int64_t stat_of(const char *key)
{
	return rpc_number("bdev_dedup_get_stats", "D", key);
}

static void set_up(void)
{
	gyre_log_set_level(GYRE_LOG_STDERR, GYRE_LOG_DISABLED);
	journal_init(&journal, NULL, 0, 0);
	recording_disk_init(&disk, &journal, 0,
			    (MAP + (2 * MAP_PAGES + SPARE + ROOM) * PAGE) / RECORDING_BLOCK);
	recording_disk_plug(&disk);
	rpc_require("bdev_dedup_create", CREATE "}");
	handle = bdev_open_for_writing("D");
}

static void unplug(void)
{
	if (handle)
		bdev_finish(handle);
	handle = NULL;
	bdev_remove("Disk0");
}

static void plug(void)
{
	recording_disk_plug(&disk);
	handle = bdev_open_for_writing("D");
}

static void tear_down(void)
{
	if (handle)
		unplug();
	recording_disk_free(&disk);
	journal_free(&journal);
}

TEST(it_conforms)
{
	struct strict_disk strict;

	/* It has little more room than the data needs, so writers wait for commits. */
	unit_start_reactors(2);
	strict_disk_create(
		&strict,
		(struct gyre_bdev_info){ .name = "Strict",
					 .ops = BASIC_OPS | GYRE_BDEV_OP_BIT(GYRE_BDEV_FLUSH),
					 .volatile_cache = true,
					 .alignment = 4 },
		(CONFORMANCE_SIZE + (5u << 19)) / 512);
	rpc_require("bdev_dedup_create",
		    "{'name': 'D', 'base_bdev_name': 'Strict', 'size_in_mib': 16}");
	conform((struct subject){ .name = "D", .victim = "Strict" });
	rpc_require("bdev_dedup_delete", "{'name': 'D'}");
}

TEST(four_copies_take_little_more_space_than_one)
{
	const size_t pages = 4096;
	char *data = malloc(pages * PAGE);
	int64_t one_copy = 0;

	REQUIRE(data);
	for (size_t page = 0; page < pages; page++)
		page_fill(data + page * PAGE, page + 1);
	rpc_require("bdev_malloc_create",
		    "{'name': 'Ram', 'num_blocks': 5120, 'block_size': 4096}");
	rpc_require("bdev_dedup_create",
		    "{'name': 'D', 'base_bdev_name': 'Ram', 'size_in_mib': 64}");
	handle = bdev_open_for_writing("D");
	for (size_t copy = 0; copy < 4; copy++) {
		CHECK_EQUAL(bdev_run(handle, GYRE_BDEV_WRITE, 0, copy * pages, pages, data), 0);
		one_copy = copy ? one_copy : stat_of("used_blocks");
	}
	CHECK_EQUAL(one_copy, pages);
	CHECK(stat_of("used_blocks") + stat_of("metadata_blocks") <= 1.1 * pages);
	bdev_finish(handle);

	rpc_require("bdev_dedup_create", "{'name': 'D', 'base_bdev_name': 'Ram'}");
	handle = bdev_open_for_writing("D");
	CHECK_EQUAL(stat_of("used_blocks"), pages);
	for (size_t copy = 0; copy < 4; copy++)
		CHECK_EQUAL(bdev_run(handle, GYRE_BDEV_COMPARE, 0, copy * pages, pages, data), 0);
	bdev_finish(handle);
	bdev_remove("Ram");
	free(data);
}

TEST(equal_blocks_in_flight_share_one_slot_and_zeroes_take_none)
{
	static uint64_t data[300][PAGE / sizeof(uint64_t)];

	set_up();
	for (size_t page = 0; page < GYRE_ARRAY_SIZE(data); page++)
		page_fill(data[page], page % 3);
	CHECK_EQUAL(bdev_run(handle, GYRE_BDEV_WRITE, 0, 0, 300, data), 0);
	CHECK_EQUAL(bdev_run(handle, GYRE_BDEV_COMPARE, 0, 0, 300, data), 0);
	CHECK_EQUAL(stat_of("used_blocks"), 2);
	CHECK_EQUAL(stat_of("mapped_blocks"), 200);
	CHECK_EQUAL(bdev_run(handle, GYRE_BDEV_UNMAP, 0, 0, 512, NULL), 0);
	CHECK_EQUAL(stat_of("used_blocks"), 0);
	tear_down();
}

/* Data that ends in its own CRC always has the same one. */
static void make_collision(uint64_t *page, uint64_t content)
{
	page_fill(page, content);
	page[PAGE / 8 - 1] = crc64_ecma_refl(0, (unsigned char *)page, PAGE - 8);
}

TEST(blocks_with_one_fingerprint_stay_apart_and_cost_few_reads)
{
	uint64_t data[PAGE / 8];
	unsigned int reads;

	set_up();
	for (uint64_t page = 0; page < ROOM; page++) {
		make_collision(data, page + 1);
		reads = disk.reads;
		CHECK_EQUAL(bdev_run(handle, GYRE_BDEV_WRITE, 0, page, 1, data), 0);
		CHECK_EQUAL(disk.reads - reads, GYRE_MIN(page, 8));
	}
	make_collision(data, ROOM - 3);
	CHECK_EQUAL(bdev_run(handle, GYRE_BDEV_WRITE, 0, 100, 1, data), 0);
	CHECK_EQUAL(stat_of("used_blocks"), ROOM);
	unplug();
	plug();
	for (uint64_t page = 0; page < ROOM; page++) {
		make_collision(data, page + 1);
		CHECK_EQUAL(bdev_run(handle, GYRE_BDEV_COMPARE, 0, page, 1, data), 0);
	}
	tear_down();
}

TEST(a_full_store_refuses_only_what_needs_more_room)
{
	set_up();
	for (uint64_t page = 0; page < ROOM; page++)
		CHECK_EQUAL(page_write(handle, page, page + 1), 0);
	CHECK_EQUAL(stat_of("free_blocks"), 0);
	CHECK_EQUAL(page_write(handle, 100, 99), REFUSED(CAPACITY_EXCEEDED));
	CHECK(page_holds(handle, 100, 0));

	CHECK_EQUAL(page_write(handle, 100, 1), 0);
	CHECK_EQUAL(page_write(handle, 0, 99), REFUSED(CAPACITY_EXCEEDED));
	CHECK(page_holds(handle, 0, 1));
	for (uint64_t content = 1000; content < 1000 + 3 * SPARE; content++)
		CHECK_EQUAL(page_write(handle, 1, content), 0);
	CHECK_EQUAL(bdev_run(handle, GYRE_BDEV_UNMAP, 0, 2, 1, NULL), 0);
	CHECK_EQUAL(page_write(handle, 101, 99), 0);

	unplug();
	plug();
	CHECK(page_holds(handle, 1, 999 + 3 * SPARE) && page_holds(handle, 101, 99));
	for (uint64_t page = 3; page < ROOM; page++)
		CHECK(page_holds(handle, page, page + 1));
	tear_down();
}

struct race {
	struct gyre_bdev_request requests[3];
	struct iovec iov[3];
	uint64_t data[3][PAGE / 8];
	size_t count;
};

static atomic_size_t finished;

static void race_done(struct gyre_bdev_request *request)
{
	finished++;
	gyre_control_notify();
}

static void race_add(struct race *race, unsigned int op, uint64_t page, uint64_t content)
{
	size_t i = race->count++;

	page_fill(race->data[i], content);
	race->iov[i] = (struct iovec){ race->data[i], PAGE };
	race->requests[i] = (struct gyre_bdev_request){ .done = race_done,
							.op = op,
							.lba = page,
							.blocks = 1,
							.iov = &race->iov[i],
							.iovcnt = 1 };
}

static int race_start(void *arg)
{
	struct race *race = arg;

	for (size_t i = 0; i < race->count; i++)
		gyre_bdev_submit(handle, &race->requests[i]);
	return 0;
}

static void race_run(struct race *race)
{
	finished = 0;
	gyre_run_on(0, race_start, race);
	AWAIT(finished == race->count);
	while (race->count)
		CHECK_EQUAL(race->requests[--race->count].status, 0);
}

TEST(a_read_in_flight_takes_no_room_from_a_full_store)
{
	static struct race race;

	set_up();
	for (uint64_t page = 0; page < ROOM; page++)
		CHECK_EQUAL(page_write(handle, page, page + 1), 0);
	race_add(&race, GYRE_BDEV_READ, 0, 0);
	race_add(&race, GYRE_BDEV_WRITE, 0, 98);
	race_run(&race);
	race_add(&race, GYRE_BDEV_READ, 1, 0);
	race_add(&race, GYRE_BDEV_WRITE, 1, 0);
	race_add(&race, GYRE_BDEV_WRITE, 100, 99);
	race_run(&race);
	CHECK(page_holds(handle, 0, 98) && page_holds(handle, 100, 99));
	CHECK_EQUAL(page_write(handle, 101, 97), REFUSED(CAPACITY_EXCEEDED));
	tear_down();
}

TEST(a_failed_flush_is_reported_and_the_next_one_makes_up_for_it)
{
	set_up();
	CHECK_EQUAL(page_write(handle, 0, 1), 0);
	disk.unwritable_below = MAP / RECORDING_BLOCK + 1;
	CHECK_EQUAL(bdev_run(handle, GYRE_BDEV_FLUSH, 0, 0, 0, NULL), GYRE_STATUS_INTERNAL_ERROR);
	CHECK_EQUAL(page_write(handle, 400, 2), 0);
	disk.unwritable_below = 0;
	CHECK_EQUAL(bdev_run(handle, GYRE_BDEV_FLUSH, 0, 0, 0, NULL), 0);

	disk.broken = true;
	CHECK_EQUAL(page_write(handle, 0, 3), GYRE_STATUS_INTERNAL_ERROR);
	CHECK_EQUAL(stat_of("used_blocks"), 2);
	unplug();
	disk.broken = false;
	plug();
	CHECK(page_holds(handle, 0, 1) && page_holds(handle, 400, 2));
	tear_down();
}

/* Leaves a store with two blocks unplugged, and returns a copy of its metadata. */
static char *make_small_store(void)
{
	char *good = malloc(MAP + 2 * MAP_PAGES * PAGE);

	REQUIRE(good);
	set_up();
	REQUIRE(!page_write(handle, 0, 1) && !page_write(handle, 400, 2));
	unplug();
	return memcpy(good, disk.data, MAP + 2 * MAP_PAGES * PAGE);
}

/* Neither examine nor a call loads it, and neither writes. */
static void check_refused(int code, const char *reason)
{
	size_t writes = journal.length;

	recording_disk_plug(&disk);
	CHECK(!bdev_exists("D"));
	CHECK_EQUAL(rpc_try("bdev_dedup_create", CREATE "}"), code);
	CHECK_CONTAINS(rpc_error.message, reason);
	CHECK_EQUAL(journal.length, writes);
	unplug();
}

static void flip_bits(size_t offset, size_t size, size_t spacing, size_t stride, const char *reason)
{
	char *good = make_small_store();

	for (size_t bit = 0; bit < size * 8; bit = bit_after(bit, stride)) {
		char *first = disk.data + offset + bit / 8, *second = first + spacing;

		*first ^= 1 << bit % 8;
		*second ^= 1 << bit % 8;
		check_refused(-EILSEQ, reason);
		*(bit / 8 % 2 ? first : second) ^= 1 << bit % 8;
		plug();
		CHECK(page_holds(handle, 0, 1) && page_holds(handle, 400, 2));
		unplug();
		REQUIRE(*first == good[first - disk.data] && *second == good[second - disk.data]);
		journal_free(&journal);
		journal_init(&journal, NULL, 0, 0);
	}
	free(good);
	tear_down();
}

TEST(a_flipped_bit_in_the_superblock_is_repaired_and_in_both_copies_refused)
{
	flip_bits(0, SUPERBLOCK, GYRE_STORE_SECOND_COPY, 61, "damaged dedup superblock");
}

TEST(a_flipped_bit_in_the_map_is_repaired_and_in_both_copies_refused)
{
	flip_bits(MAP, MAP_PAGES * PAGE, MAP_PAGES * PAGE, 997, "damaged dedup store");
}

TEST(an_unreadable_page_is_rewritten_from_its_copy)
{
	free(make_small_store());
	disk.bad_block = MAP / RECORDING_BLOCK;
	plug();
	CHECK(page_holds(handle, 0, 1));
	CHECK_EQUAL(disk.bad_block, UINT64_MAX);
	tear_down();
}

TEST(a_later_version_is_refused)
{
	free(make_small_store());
	gyre_store_seal(disk.data + GYRE_STORE_SECOND_COPY, SUPERBLOCK, "GYREDDUP", 2);
	check_refused(-EPROTONOSUPPORT, "dedup store of version 2");
	tear_down();
}

TEST(a_map_that_lies_with_a_right_checksum_is_refused)
{
	static const struct {
		size_t entry;
		uint32_t slot;
		const char *reason;
	} lies[] = {
		{ 0, SPARE + ROOM + 1, "past the end" },
		{ 339, 1, "past the end" },
		{ 0, 1, "contradicts" },
	};
	char *good = make_small_store(), *page = disk.data + MAP + PAGE;

	for (size_t i = 0; i < GYRE_ARRAY_SIZE(lies); i++) {
		uint32_t crc;

		memcpy(page, good + MAP + PAGE, PAGE);
		memcpy(page + 16 + 340 * 8 + lies[i].entry * 4, &lies[i].slot, 4);
		crc = gyre_crc32c(0, page + 4, PAGE - 4);
		memcpy(page, &crc, sizeof(crc));
		check_refused(-EILSEQ, lies[i].reason);
	}
	free(good);
	tear_down();
}

TEST(a_power_cut_in_a_forced_format_leaves_the_old_store_whole_or_gone)
{
	size_t from;

	free(make_small_store());
	recording_disk_plug(&disk);
	bdev_remove("D");
	from = journal.length;
	rpc_require("bdev_dedup_create",
		    "{'name': 'New', 'base_bdev_name': 'Disk0', 'size_in_mib': 2, 'force': true}");
	bdev_remove("New");
	unplug();
	for (size_t trial = 16 * from; trial < 16 * journal.length; trial++) {
		struct recording_disk after;
		struct journal next;

		journal_init(&next, &journal, trial / 16, trial);
		recording_disk_init(&after, &next, 0, disk.blocks);
		recording_disk_plug(&after);
		if (bdev_exists("D")) {
			struct gyre_bdev_handle *old = bdev_open_for_writing("D");

			CHECK(page_holds(old, 0, 1) && page_holds(old, 400, 2));
			bdev_finish(old);
		} else if (bdev_exists("New")) {
			bdev_remove("New");
		}
		recording_disk_free(&after);
		journal_free(&next);
	}
	tear_down();
}
