/* What happens when a drain runs out of time, on a clock that spares the tests the wait. */
#include "bdev_support.h"

#include <gyre/bdev_layer.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static __thread time_t leaps; /* while it is not 0, each reading is past the last one's deadlines */

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int clock_gettime(clockid_t clock, struct timespec *now)
{
	int rc = (int)syscall(SYS_clock_gettime, clock, now);

	if (leaps)
		now->tv_sec += leaps++ * (time_t)(GYRE_DRAIN_TIMEOUT / GYRE_NS_PER_SEC);
	return rc;
}

static struct strict_disk disk;
static struct gyre_bdev_handle *handle;
static atomic_bool read_done;

static void note_done(struct gyre_bdev_request *request)
{
	CHECK_EQUAL(request->status, 0);
	read_done = true;
	gyre_control_notify();
}

static int submit_read(void *arg)
{
	static char data[512];
	static const struct iovec iov = { data, sizeof(data) };
	static struct gyre_bdev_request request = {
		.done = note_done, .blocks = 1, .iov = &iov, .iovcnt = 1
	};

	gyre_bdev_submit(handle, &request);
	return 0;
}

static void close_on_removal(void *arg, enum gyre_bdev_event event)
{
	if (event == GYRE_BDEV_REMOVING && !gyre_bdev_close(handle, NULL))
		handle = NULL;
}

/* Opens a layer, and leaves a read of it stuck in the disk below. */
static void get_stuck(void)
{
	const struct gyre_bdev_open_options options = { .size = sizeof(options),
							.event = close_on_removal };

	strict_disk_create(&disk, (struct gyre_bdev_info){ .name = "Disk", .ops = BASIC_OPS }, 8);
	rpc_require("bdev_passthru_create", "{'name': 'Top', 'base_bdev_name': 'Disk'}");
	REQUIRE(!gyre_bdev_open("Top", &options, &handle, NULL));
	read_done = false;
	disk.hold = true;
	gyre_run_on(0, submit_read, NULL);
}

static void get_free(void)
{
	CHECK(!read_done);
	strict_disk_release(&disk, 0);
	AWAIT(read_done);
}

static void delete_twice(const char *name)
{
	GYRE_CONTROL_SCOPE;

	get_stuck();
	leaps = 1;
	CHECK_EQUAL(gyre_bdev_delete(gyre_bdev_find(name, NULL), NULL), -ETIMEDOUT);
	leaps = 0;
	CHECK(handle && gyre_bdev_find("Top", NULL) && !disk.destroyed);
	get_free();
	bdev_remove(name);
	CHECK(!handle && !gyre_bdev_find("Top", NULL));
}

TEST(a_layer_whose_deletion_timed_out_goes_once_its_io_has_ended)
{
	delete_twice("Top");
	bdev_remove("Disk");
}

TEST(a_base_whose_deletion_timed_out_goes_once_its_io_has_ended)
{
	delete_twice("Disk");
	CHECK(disk.destroyed);
	rpc_require("bdev_passthru_delete", "{'name': 'Top'}");
}

TEST(a_quiesce_that_timed_out_holds_nothing_back_and_can_be_tried_again)
{
	struct gyre_bdev_pause *pause;
	char data[512];

	get_stuck();
	leaps = 1;
	CHECK_EQUAL(gyre_bdev_quiesce(gyre_bdev_of(handle), 0, 8, &pause, NULL), -ETIMEDOUT);
	leaps = 0;
	get_free();
	CHECK_EQUAL(bdev_run(handle, GYRE_BDEV_READ, 0, 0, 1, data), 0);
	REQUIRE(!gyre_bdev_quiesce(gyre_bdev_of(handle), 0, 8, &pause, NULL));
	gyre_bdev_resume(pause);
	bdev_remove("Top");
	bdev_remove("Disk");
}

static bool has_members(int count)
{
	struct gyre_json *arrays;
	int64_t found = -1;

	REQUIRE(!gyre_rpc_call("bdev_raid_get_bdevs", "{\"category\": \"all\"}", &arrays, NULL));
	gyre_json_as_int(gyre_json_get(gyre_json_at(arrays, 0), "num_base_bdevs_discovered"),
			 &found);
	gyre_json_free(arrays);
	return found == count;
}

TEST(the_removal_of_a_member_that_hangs_times_out_and_ends_once_the_member_answers)
{
	const struct gyre_bdev_info info = { .name = "Disk", .ops = BASIC_OPS };

	strict_disk_create(&disk, info, 8192);
	rpc_require("bdev_malloc_create", "{'name': 'Ram', 'num_blocks': 8192, 'block_size': 512}");
	rpc_require("bdev_malloc_create",
		    "{'name': 'Third', 'num_blocks': 8192, 'block_size': 512}");
	rpc_require("bdev_raid_create", "{'name': 'R', 'raid_level': 'raid1', 'superblock': true, "
					"'base_bdevs': ['Disk', 'Ram', 'Third']}");
	disk.hold = true;
	/* The first leaves a superblock stuck on its way to the disk. */
	leaps = 1;
	CHECK_EQUAL(rpc_try("bdev_raid_remove_base_bdev", "{'name': 'Third'}"), -ETIMEDOUT);
	CHECK_CONTAINS(rpc_error.message, "the removal goes on");
	CHECK_EQUAL(rpc_try("bdev_raid_remove_base_bdev", "{'name': 'Disk'}"), -ETIMEDOUT);
	CHECK_EQUAL(rpc_try("bdev_raid_delete", "{'name': 'R'}"), -ETIMEDOUT);
	CHECK_CONTAINS(rpc_error.message, "an earlier removal");
	leaps = 0;
	strict_disk_release(&disk, 0);
	{
		GYRE_CONTROL_SCOPE;

		AWAIT(!gyre_bdev_is_claimed(disk.bdev));
	}
	CHECK(has_members(1));
	rpc_require("bdev_raid_delete", "{'name': 'R'}");
	bdev_remove("Disk");
	bdev_remove("Ram");
	bdev_remove("Third");
}
