/* Compare-and-write, and draining a handle. */
#include "bdev_support.h"

#include <string.h>

#define ROUNDS 100

struct io {
	struct gyre_bdev_request compare, write;
	struct gyre_bdev_handle *handle;
	struct iovec iov[2];
	uint64_t expected[64], data[64];
	unsigned int wins;
	atomic_bool done;
};

static void io_done(struct gyre_bdev_request *write)
{
	gyre_container_of(write, struct io, write)->done = true;
	gyre_control_notify();
}

static void io_init(struct io *io, struct gyre_bdev_handle *handle, uint64_t lba, uint64_t expected,
		    uint64_t value)
{
	*io = (struct io){
		.compare = { .op = GYRE_BDEV_COMPARE, .lba = lba, .blocks = 1, .iovcnt = 1 },
		.write = { .op = GYRE_BDEV_WRITE, .lba = lba, .blocks = 1, .iovcnt = 1 },
		.handle = handle,
		.iov = { { io->expected, 512 }, { io->data, 512 } },
		.expected = { expected },
		.data = { value },
	};
	io->compare.iov = &io->iov[0];
	io->write.iov = &io->iov[1];
	io->write.done = io_done;
}

static int exchange(void *arg)
{
	struct io *io = arg;

	gyre_bdev_compare_and_write(io->handle, &io->compare, &io->write);
	return 0;
}

static int write_plainly(void *arg)
{
	struct io *io = arg;

	gyre_bdev_submit(io->handle, &io->write);
	return 0;
}

/* Gives mail the time to cross between the cores as often as a pair needs. */
static void settle(void)
{
	for (int hop = 0; hop < 8; hop++)
		gyre_run_on_all(NULL, NULL);
}

static uint64_t stored(struct gyre_bdev_handle *handle, uint64_t lba)
{
	uint64_t block[64];

	CHECK_EQUAL(bdev_run(handle, GYRE_BDEV_READ, 0, lba, 1, block), 0);
	return block[0];
}

static struct gyre_bdev_handle *open_disk(struct strict_disk *disk)
{
	strict_disk_create(disk, (struct gyre_bdev_info){ .name = "Disk", .ops = BASIC_OPS }, 64);
	return bdev_open_for_writing("Disk");
}

static void count_up(struct gyre_bdev_request *write)
{
	struct io *io = gyre_container_of(write, struct io, write);

	CHECK_EQUAL(write->status, io->compare.status);
	if (!write->status && ++io->wins == ROUNDS) {
		io_done(write);
		return;
	}
	/* After a win or a loss alike, the counter is past what was expected. */
	io->expected[0]++;
	io->data[0]++;
	exchange(io);
}

TEST(a_counter_that_all_cores_raise_loses_no_step)
{
	struct strict_disk disk;
	struct gyre_bdev_handle *handle = open_disk(&disk);
	struct io ios[4];

	for (unsigned int i = 0; i < GYRE_ARRAY_SIZE(ios); i++) {
		io_init(&ios[i], handle, 7, 0, 1);
		ios[i].write.done = count_up;
		gyre_run_on(i % gyre_core_count(), exchange, &ios[i]);
	}
	for (unsigned int i = 0; i < GYRE_ARRAY_SIZE(ios); i++)
		AWAIT(ios[i].done);
	CHECK_EQUAL(stored(handle, 7), GYRE_ARRAY_SIZE(ios) * ROUNDS);
	bdev_finish(handle);
}

TEST(a_pair_waits_for_an_earlier_write_on_another_core_and_sees_it)
{
	struct strict_disk disk;
	struct gyre_bdev_handle *handle = open_disk(&disk);
	unsigned int last = gyre_core_count() - 1;
	struct io plain, pair;

	disk.hold = true;
	io_init(&plain, handle, 3, 0, 5);
	gyre_run_on(last, write_plainly, &plain);
	io_init(&pair, handle, 3, 0, 9);
	gyre_run_on(0, exchange, &pair);
	settle();
	CHECK_EQUAL(disk.seen[GYRE_BDEV_READ], 0);

	strict_disk_release(&disk, last);
	AWAIT(pair.done);
	CHECK_EQUAL(pair.write.status, REFUSED(COMPARE_FAILURE));
	CHECK_EQUAL(stored(handle, 3), 5);
	bdev_finish(handle);
}

TEST(a_write_that_comes_during_the_compare_lands_after_the_pair)
{
	struct strict_disk disk;
	struct gyre_bdev_handle *handle = open_disk(&disk);
	struct io plain, pair;

	disk.hold = true;
	io_init(&pair, handle, 3, 0, 9);
	gyre_run_on(0, exchange, &pair);
	while (!disk.seen[GYRE_BDEV_READ])
		settle();
	io_init(&plain, handle, 3, 0, 5);
	gyre_run_on(gyre_core_count() - 1, write_plainly, &plain);
	settle();
	CHECK_EQUAL(disk.seen[GYRE_BDEV_WRITE], 0);

	strict_disk_release(&disk, 0);
	AWAIT(pair.done && plain.done);
	CHECK_EQUAL(pair.write.status, 0);
	CHECK_EQUAL(stored(handle, 3), 5);
	bdev_finish(handle);
}

TEST(a_pair_must_cover_the_same_blocks_within_the_bdev)
{
	struct strict_disk disk;
	struct gyre_bdev_handle *handle = open_disk(&disk);
	struct io apart, beyond;

	io_init(&apart, handle, 3, 0, 9);
	apart.write.lba++;
	io_init(&beyond, handle, 64, 0, 9);
	gyre_run_on(0, exchange, &apart);
	gyre_run_on(0, exchange, &beyond);
	AWAIT(apart.done && beyond.done);
	CHECK_EQUAL(apart.write.status, REFUSED(INVALID_FIELD));
	CHECK_EQUAL(beyond.write.status, REFUSED(LBA_OUT_OF_RANGE));
	CHECK_EQUAL(disk.seen[GYRE_BDEV_WRITE], 0);
	bdev_finish(handle);
}

struct drainer {
	struct gyre_work work;
	struct gyre_bdev_handle *handle;
	atomic_bool started, done;
};

static void drain_in_task(struct gyre_work *work)
{
	struct drainer *drainer = gyre_container_of(work, struct drainer, work);

	drainer->started = true;
	gyre_control_notify();
	CHECK_EQUAL(gyre_bdev_drain(drainer->handle, NULL), 0);
	drainer->done = true;
	gyre_control_notify();
}

TEST(a_drain_waits_for_earlier_requests_and_holds_no_later_one_up)
{
	struct strict_disk disk;
	struct drainer drainer = { .work.fn = drain_in_task, .handle = open_disk(&disk) };
	unsigned int last = gyre_core_count() - 1;
	struct io earlier, later;

	disk.hold = true;
	io_init(&earlier, drainer.handle, 1, 0, 1);
	gyre_run_on(last, write_plainly, &earlier);
	gyre_task_start(&drainer.work);
	AWAIT(drainer.started);
	settle();
	io_init(&later, drainer.handle, 2, 0, 2);
	gyre_run_on(last, write_plainly, &later);
	settle();
	CHECK_EQUAL(disk.seen[GYRE_BDEV_WRITE], 2);
	CHECK(!drainer.done);

	strict_disk_release(&disk, last);
	AWAIT(drainer.done && later.done);
	CHECK(earlier.done && !later.write.status);
	CHECK_EQUAL(stored(drainer.handle, 2), 2);
	bdev_finish(drainer.handle);
}
