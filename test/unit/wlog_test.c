/* The write log over a base that is slow or fails, and what it makes of a damaged log. */
#include "conformance.h"
#include "layer_support.h"

#include <fcntl.h>
#include <gyre/bdev_store.h>
#include <gyre/log.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LOG_SIZE (1u << 20)
#define RING	 8192
#define RECORD	 (512 + PAGE)

static struct journal journal;
static struct recording_disk disk;
static struct gyre_bdev_handle *handle;
static char path[64], image[LOG_SIZE];

static int64_t stat_of(const char *key)
{
	return rpc_number("bdev_wlog_get_stats", "W", key);
}

static int create(const char *base)
{
	return rpc_try("bdev_wlog_create",
		       "{'name': 'W', 'base_bdev_name': '%s', 'log_path': '%s', 'log_size_mib': 1}",
		       base, path);
}

static void start(void)
{
	REQUIRE(!create("Disk0"));
	handle = bdev_open_for_writing("W");
}

static void choose_path(const char *folder)
{
	gyre_log_set_level(GYRE_LOG_STDERR, GYRE_LOG_DISABLED);
	snprintf(path, sizeof(path), "%s/gyre-test-%d.log", folder, getpid());
}

static void set_up(void)
{
	choose_path("/dev/shm");
	journal_init(&journal, NULL, 0, 0);
	recording_disk_init(&disk, &journal, 0, 8192);
	recording_disk_plug(&disk);
	start();
}

static void tear_down(void)
{
	recording_disk_free(&disk);
	journal_free(&journal);
	unlink(path);
}

static void conform_in(const char *folder, uint32_t block_size)
{
	const uint32_t ops = GYRE_BDEV_OP_BIT(GYRE_BDEV_FLUSH) | GYRE_BDEV_OP_BIT(GYRE_BDEV_UNMAP);
	struct strict_disk strict;

	choose_path(folder);
	unit_start_reactors(2);
	strict_disk_create(&strict,
			   (struct gyre_bdev_info){ .name = "Strict",
						    .block_size = block_size,
						    .ops = BASIC_OPS | ops,
						    .volatile_cache = true,
						    .unmap_zeroes = block_size == 512,
						    .alignment = 512 },
			   CONFORMANCE_SIZE / block_size);
	REQUIRE(!create("Strict"));
	conform((struct subject){ .name = "W", .victim = "Strict", .brief = true });
	rpc_require("bdev_wlog_delete", "{'name': 'W'}");
	unlink(path);
}

TEST(it_conforms_on_tmpfs)
{
	conform_in("/dev/shm", 512);
}

TEST(it_conforms_in_a_file)
{
	conform_in(".", 4096);
}

static bool base_holds(uint64_t page, uint64_t content)
{
	uint64_t data[PAGE / 8];

	page_fill(data, content);
	return !memcmp(disk.data + page * PAGE, data, PAGE);
}

TEST(reads_mix_the_log_with_the_base_and_deleting_drains)
{
	uint64_t data[3][PAGE / 8];

	set_up();
	page_fill(disk.data + PAGE, 7);
	disk.unwritable_below = UINT64_MAX;
	CHECK(!page_write(handle, 0, 1) && !page_write(handle, 2, 2) && !page_write(handle, 0, 3));
	page_fill(data[0], 3);
	page_fill(data[1], 7);
	page_fill(data[2], 2);
	CHECK_EQUAL(bdev_run(handle, GYRE_BDEV_COMPARE, 0, 0, 24, data), 0);
	CHECK(base_holds(0, 0));

	REQUIRE(!gyre_bdev_close(handle, NULL));
	CHECK_EQUAL(rpc_try("bdev_wlog_delete", "{'name': 'W'}"), -EIO);
	CHECK_CONTAINS(rpc_error.message, "that bdev \"Disk0\" has not taken");
	disk.unwritable_below = 0;
	CHECK_EQUAL(rpc_try("bdev_wlog_delete", "{'name': 'W'}"), 0);
	CHECK(!memcmp(disk.data, data, sizeof(data)));

	/* The base may now be used by itself, since nothing is replayed over it. */
	page_fill(disk.data, 9);
	start();
	CHECK(page_holds(handle, 0, 9));
	bdev_finish(handle);
	tear_down();
}

TEST(a_full_log_slows_writers)
{
	static char data[3 * LOG_SIZE] = "more than the log holds";

	choose_path("/dev/shm");
	rpc_require("bdev_malloc_create", "{'name': 'Ram', 'num_blocks': 8192, 'block_size': 512}");
	rpc_require(
		"bdev_delay_create",
		"{'name': 'Slow', 'base_bdev_name': 'Ram', 'avg_read_latency': 0,"
		" 'p99_read_latency': 0, 'avg_write_latency': 1000, 'p99_write_latency': 1000}");
	REQUIRE(!create("Slow"));
	handle = bdev_open_for_writing("W");
	CHECK_EQUAL(bdev_run(handle, GYRE_BDEV_WRITE, 0, 0, sizeof(data) / 512, data), 0);
	CHECK(stat_of("stalled_writes") > 0);
	CHECK_EQUAL(bdev_run(handle, GYRE_BDEV_COMPARE, 0, 0, sizeof(data) / 512, data), 0);
	bdev_finish(handle);
	bdev_remove("Slow");
	bdev_remove("Ram");
	unlink(path);
}

TEST(a_full_log_over_a_failing_base_fails_writes_and_loses_none)
{
	uint64_t pages = 0;

	set_up();
	disk.broken = true;
	while (!page_write(handle, pages, pages + 1))
		pages++;
	CHECK_EQUAL(pages, (LOG_SIZE - RING) / RECORD);
	bdev_finish(handle);
	disk.broken = false;
	start();
	CHECK_EQUAL(stat_of("replayed_writes"), pages);
	bdev_finish(handle);
	for (uint64_t page = 0; page <= pages; page++)
		CHECK(base_holds(page, page < pages ? page + 1 : 0));
	tear_down();
}

static void read_file(char *to)
{
	int fd = open(path, O_RDONLY);

	REQUIRE(read(fd, to, LOG_SIZE) == LOG_SIZE && !close(fd));
}

static void write_file(void)
{
	int fd = open(path, O_WRONLY);

	REQUIRE(write(fd, image, LOG_SIZE) == LOG_SIZE && !close(fd));
}

/* The image gets a log with two writes that the base lacks, and goes on lacking. */
static void make_undrained_log(void)
{
	set_up();
	disk.broken = true;
	REQUIRE(!page_write(handle, 0, 1) && !page_write(handle, 1, 2));
	bdev_finish(handle);
	read_file(image);
}

static void check_refused(int code, const char *reason)
{
	static char after[LOG_SIZE];

	write_file();
	REQUIRE(create("Disk0") == code);
	CHECK_CONTAINS(rpc_error.message, reason);
	read_file(after);
	CHECK(!memcmp(after, image, LOG_SIZE));
}

static void flip(size_t bit)
{
	image[bit / 8] ^= 1 << bit % 8;
}

TEST(a_flipped_bit_in_a_superblock_or_a_mark_is_repaired_and_in_both_copies_refused)
{
	static char good[LOG_SIZE], after[LOG_SIZE];

	make_undrained_log();
	memcpy(good, image, LOG_SIZE);
	for (size_t bit = 0; bit < (512 + 16) * 8; bit = bit_after(bit, bit < 4000 ? 97 : 5)) {
		flip(bit);
		flip(bit + PAGE * 8);
		check_refused(-EILSEQ, "has damage in its");
		flip(bit + bit / 8 % 2 * PAGE * 8);
		write_file();
		start();
		CHECK(page_holds(handle, 0, 1) && page_holds(handle, 1, 2));
		bdev_finish(handle);
		read_file(after);
		CHECK(!memcmp(after, good, LOG_SIZE));
		memcpy(image, good, LOG_SIZE);
	}
	tear_down();
}

TEST(a_flipped_bit_in_any_record_is_refused_and_past_the_head_is_nothing)
{
	make_undrained_log();
	for (size_t record = RING; record < RING + 2 * RECORD; record += RECORD) {
		for (size_t bit = 0; bit < RECORD * 8;
		     bit = bit_after(bit, bit < 24 * 8 ? 7 : 2999)) {
			if (bit >= 24 * 8 && bit < 512 * 8)
				continue; /* the rest of the first sector means nothing */
			flip(record * 8 + bit);
			check_refused(-EILSEQ, "a record of an acknowledged write");
			flip(record * 8 + bit);
		}
	}
	memcpy(image + RING + 2 * RECORD, image + RING, RECORD / 2);
	write_file();
	start();
	CHECK_EQUAL(stat_of("replayed_writes"), 2);
	bdev_finish(handle);
	tear_down();
}

TEST(a_later_version_is_refused)
{
	make_undrained_log();
	gyre_store_seal(image + PAGE, 512, "GYREWLOG", 2);
	check_refused(-EPROTONOSUPPORT, "write log of version 2");
	tear_down();
}

TEST(a_log_with_writes_past_the_end_of_a_shrunken_base_is_refused)
{
	make_undrained_log();
	bdev_remove("Disk0");
	disk.blocks = 15;
	recording_disk_plug(&disk);
	check_refused(-ERANGE, "has a write at block 8");
	disk.blocks = 8192;
	tear_down();
}
