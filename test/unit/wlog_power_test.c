/*
 * Cuts a write log's power at every point, and again during the recovery. This program stands in
 * for the system calls that write and sync the log, so that its unsynced words are lost or kept
 * singly.
 */
#include "layer_support.h"
#include "power.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#define LOG_PATH   "power.log"
#define LOG_SIZE   (1u << 20)
#define WORD	   8
#define MAX_STORES 1024
#define FILLER	   256 /* blocks: the largest record */

/* The log's file through one life. */
struct medium {
	struct journal *journal;
	char *at_birth;
	bool listed; /* its folder has been synced */
	size_t count;
	struct store {
		size_t place, offset, size;
		char *data; /* NULL for a sync */
	} stores[MAX_STORES];
};

static struct medium *_Atomic current;

static bool record(const void *data, size_t size, size_t offset)
{
	struct medium *medium = current;
	struct store store = { .offset = offset, .size = size };

	if (medium->journal->length >= medium->journal->dies_at) {
		errno = EIO;
		return false;
	}
	store.data = data ? malloc(size) : NULL;
	REQUIRE(medium->count < MAX_STORES && (store.data || !data));
	if (data)
		memcpy(store.data, data, size);
	store.place = journal_note(medium->journal);
	medium->stores[medium->count++] = store;
	return true;
}

ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
	return record(buf, n, offset) ? syscall(SYS_pwrite64, fd, buf, n, offset) : -1;
}

int fdatasync(int fildes)
{
	return record(NULL, 0, 0) ? 0 : -1;
}

int fsync(int fd)
{
	struct stat status;

	REQUIRE(!fstat(fd, &status));
	current->listed |= S_ISDIR(status.st_mode);
	return 0;
}

/* Wherever the test runs, the log is not on tmpfs. */
int fstatfs(int fildes, struct statfs *buf)
{
	*buf = (struct statfs){ 0 };
	return 0;
}

static void replay(const struct medium *past, size_t cut, uint64_t random, char *image)
{
	size_t synced = 0;

	for (size_t i = 0; i < past->count && past->stores[i].place < cut; i++)
		if (!past->stores[i].data)
			synced = i;
	for (size_t i = 0; i < past->count && past->stores[i].place <= cut; i++) {
		const struct store *store = &past->stores[i];
		unsigned int halves = i < synced ? 2 : seeded_pick(&random, 3);

		if (!store->data)
			continue;
		if (halves == 2)
			memcpy(image + store->offset, store->data, store->size);
		for (size_t at = 0; halves == 1 && at < store->size; at += WORD)
			if (seeded_pick(&random, 2))
				memcpy(image + store->offset + at, store->data + at, WORD);
	}
}

/* Gives the file what the life was born with. */
static void lay_down(const struct medium *medium)
{
	int fd = open(LOG_PATH, O_WRONLY | O_CREAT, 0600);

	REQUIRE(fd >= 0 && write(fd, medium->at_birth, LOG_SIZE) == LOG_SIZE && !close(fd));
}

static void born(struct life *life)
{
	const struct medium *past = life->before ? life->before->medium : NULL;
	struct medium *medium = calloc(1, sizeof(*medium));

	REQUIRE(medium && (medium->at_birth = calloc(1, LOG_SIZE)));
	medium->journal = &life->journal;
	current = life->medium = medium;
	if (!past || !past->listed) {
		unlink(LOG_PATH);
		return;
	}
	medium->listed = true;
	memcpy(medium->at_birth, past->at_birth, LOG_SIZE);
	replay(past, life->journal.cut, life->journal.seed, medium->at_birth);
	lay_down(medium);
}

static void buried(struct life *life)
{
	struct medium *medium = life->medium;

	for (size_t i = 0; i < medium->count; i++)
		free(medium->stores[i].data);
	free(medium->at_birth);
	free(medium);
	if (!life->before)
		unlink(LOG_PATH);
}

/* One copy of the head mark, and one of the tail mark. */
static void rot(struct life *life, uint64_t *random)
{
	struct medium *medium = life->medium;

	for (size_t mark = 0; mark < 2; mark++)
		medium->at_birth[seeded_pick(random, 2) * PAGE + 512 + mark * WORD +
				 seeded_pick(random, WORD)] ^= 1 << seeded_pick(random, 8);
	lay_down(medium);
}

static void write_filler(struct life *life)
{
	static char data[FILLER * RECORDING_BLOCK] = "filler";
	struct gyre_bdev_handle *handle = bdev_open_for_writing(POWER_BDEV);

	REQUIRE(!bdev_run(handle, GYRE_BDEV_WRITE, 0, FILLER, FILLER, data));
	REQUIRE(!gyre_bdev_close(handle, NULL));
}

static int create(bool may_format)
{
	return rpc_try("bdev_wlog_create",
		       "{'name': 'P', 'base_bdev_name': 'Disk0', 'log_path': '" LOG_PATH "',"
		       " 'log_size_mib': 1, 'must_exist': %s}",
		       may_format ? "false" : "true");
}

static bool start(struct life *life, bool may_format)
{
	recording_disk_plug(&life->disks[0]);
	if (create(may_format))
		return false;
	/* The next filler wraps, and the one after it starts a batch of the drain. */
	for (unsigned int i = 0; may_format && i < 7; i++)
		write_filler(life);
	return true;
}

static void stop(struct life *life)
{
	if (bdev_exists(POWER_BDEV))
		rpc_require("bdev_wlog_delete", "{'name': 'P', 'force': true}");
}

static const struct power_op ops[] = {
	{ POWER_WRITE, 0, 1, 0 }, { POWER_WRITE, 0, 2, 0 },  { POWER_ZEROES, 0, 1, 0 },
	{ .kind = POWER_OWN },	  { .kind = POWER_RESTART },
};

static const struct power_subject wlog = {
	.disks = 1,
	.disk_blocks = 2 * FILLER,
	.spots = { 0, 1, 9 },
	.ops = ops,
	.op_count = GYRE_ARRAY_SIZE(ops),
	.start = start,
	.stop = stop,
	.rot = rot,
	.own = write_filler,
	.born = born,
	.buried = buried,
};

TEST(every_short_sequence_survives_a_power_cut_at_any_point)
{
	power_cut_every_sequence(&wlog);
}

TEST(long_histories_survive_a_power_cut_at_any_point)
{
	power_cut_seeded_histories(&wlog);
}

TEST(a_crash_of_the_process_and_then_a_power_cut_lose_nothing)
{
	power_cut_after_a_crash(&wlog);
}

TEST(a_failed_drain_and_then_a_power_cut_lose_nothing)
{
	power_cut_after_a_failure(&wlog);
}

TEST(deleting_a_log_that_has_failed_leaves_nothing_to_replay)
{
	static struct journal of_log;
	static struct medium medium = { .journal = &of_log };
	struct recording_disk disk;
	struct gyre_bdev_handle *handle;
	struct journal of_base;

	journal_init(&of_log, NULL, 0, 0);
	journal_init(&of_base, NULL, 0, 0);
	current = &medium;
	recording_disk_init(&disk, &of_base, 0, 16);
	recording_disk_plug(&disk);
	REQUIRE(!create(true));
	handle = bdev_open_for_writing(POWER_BDEV);
	disk.broken = true;
	CHECK_EQUAL(page_write(handle, 0, 1), 0);
	of_log.dies_at = 0;
	CHECK_EQUAL(page_write(handle, 1, 2), GYRE_STATUS_WRITE_FAULT);
	of_log.dies_at = SIZE_MAX;
	disk.broken = false;
	bdev_finish(handle);

	page_fill(disk.data, 9);
	REQUIRE(!create(false));
	handle = bdev_open_for_writing(POWER_BDEV);
	CHECK(page_holds(handle, 0, 9));
	bdev_finish(handle);
	recording_disk_free(&disk);
	journal_free(&of_base);
	journal_free(&of_log);
	unlink(LOG_PATH);
}
