/* What the block layer does for layers: quiescing, short cuts, examining, pieces and faults. */
#include "bdev_support.h"

#include <gyre/bdev_layer.h>
#include <stdio.h>
#include <string.h>

struct io {
	struct gyre_bdev_request request;
	struct gyre_bdev_handle *handle;
	struct iovec iov;
	char data[512];
	atomic_bool done;
};

static void io_done(struct gyre_bdev_request *request)
{
	gyre_container_of(request, struct io, request)->done = true;
	gyre_control_notify();
}

static int io_submit(void *arg)
{
	struct io *io = arg;

	gyre_bdev_submit(io->handle, &io->request);
	return 0;
}

/* Starts a one-block request on the last core, and lets the cores do what they can with it. */
static void io_start(struct io *io, struct gyre_bdev_handle *handle, unsigned int op, uint64_t lba)
{
	*io = (struct io){
		.request = { .done = io_done,
			     .op = op,
			     .lba = lba,
			     .blocks = 1,
			     .iov = &io->iov,
			     .iovcnt = 1 },
		.handle = handle,
		.iov = { io->data, sizeof(io->data) },
	};
	gyre_run_on(gyre_core_count() - 1, io_submit, io);
	gyre_run_on_all(NULL, NULL);
}

static struct gyre_bdev *find(const char *name)
{
	GYRE_CONTROL_SCOPE;

	return gyre_bdev_find(name, NULL);
}

static void add_passthru(const char *name, const char *base)
{
	rpc_require("bdev_passthru_create", "{'name': '%s', 'base_bdev_name': '%s'}", name, base);
}

static void add_ram(const char *name, const char *more)
{
	rpc_require("bdev_malloc_create", "{'name': '%s', 'num_blocks': 64, 'block_size': 512, %s}",
		    name, more);
}

static void delete_everything(struct gyre_bdev_handle *handle)
{
	REQUIRE(!gyre_bdev_close(handle, NULL) && !gyre_reactors_stop(NULL));
}

struct quiescer {
	struct gyre_work work;
	struct gyre_bdev *bdev;
	struct gyre_bdev_pause *pause;
	atomic_bool started;
};

static void quiesce_in_task(struct gyre_work *work)
{
	struct quiescer *quiescer = gyre_container_of(work, struct quiescer, work);

	quiescer->started = true;
	gyre_control_notify();
	CHECK(!gyre_bdev_quiesce(quiescer->bdev, 40, 2, &quiescer->pause, NULL));
	gyre_control_notify();
}

TEST(quiescing_a_middle_layer_waits_for_what_passed_through_it_and_holds_only_its_range)
{
	struct quiescer quiescer = { .work.fn = quiesce_in_task };
	struct io earlier, inside, outside;
	struct gyre_bdev_handle *top;
	struct strict_disk disk;

	strict_disk_create(&disk, (struct gyre_bdev_info){ .name = "Disk", .ops = BASIC_OPS }, 64);
	add_passthru("Middle", "Disk");
	rpc_require("bdev_split_create", "{'base_bdev': 'Middle', 'split_count': 2}");
	top = bdev_open_for_writing("Middlep1");
	disk.hold = true;
	io_start(&earlier, top, GYRE_BDEV_WRITE, 8);

	quiescer.bdev = find("Middle");
	gyre_task_start(&quiescer.work);
	AWAIT(quiescer.started);
	gyre_run_on_all(NULL, NULL);
	io_start(&inside, top, GYRE_BDEV_WRITE, 9);
	io_start(&outside, top, GYRE_BDEV_WRITE, 10);
	AWAIT(!quiescer.pause);

	strict_disk_release(&disk, gyre_core_count() - 1);
	AWAIT(quiescer.pause && earlier.done && outside.done);
	CHECK(!inside.done);
	CHECK_EQUAL(disk.seen[GYRE_BDEV_WRITE], 2);
	gyre_bdev_resume(quiescer.pause);
	AWAIT(inside.done);
	CHECK_EQUAL(inside.request.status, 0);
	delete_everything(top);
}

static int get_shortcuts(void *handle)
{
	return (int)gyre_bdev_shortcuts(handle);
}

TEST(a_layer_offers_its_bases_short_cuts_while_nothing_below_holds_requests_back)
{
	struct gyre_bdev_handle *top;

	rpc_require("bdev_null_create", "{'name': 'Null', 'num_blocks': 64, 'block_size': 512}");
	add_passthru("Middle", "Null");
	add_passthru("Top", "Middle");
	top = bdev_open_for_writing("Top");
	CHECK_EQUAL(gyre_run_on(0, get_shortcuts, top), GYRE_BDEV_ALL_SHORTCUTS);
	rpc_require("bdev_set_qos_limit", "{'name': 'Null', 'w_mbytes_per_sec': 1}");
	CHECK_EQUAL(gyre_run_on(0, get_shortcuts, top), 0);
	rpc_require("bdev_set_qos_limit", "{'name': 'Null', 'w_mbytes_per_sec': 0}");
	CHECK_EQUAL(gyre_run_on(0, get_shortcuts, top), GYRE_BDEV_ALL_SHORTCUTS);
	delete_everything(top);
}

static char examined[64];

static int note_name(struct gyre_bdev *bdev, struct gyre_error *err)
{
	if (bdev == find("A") || bdev == find("B") || bdev == find("C") || bdev == find("D"))
		snprintf(strchr(examined, '\0'), 2, "%s", gyre_bdev_get_info(bdev)->name);
	return 0;
}

TEST(a_bdev_is_examined_if_it_is_unclaimed_and_either_all_are_or_it_was_named)
{
	static const struct gyre_bdev_examiner examiner = { .size = sizeof(examiner),
							    .examine = note_name };

	gyre_bdev_add_examiner(&examiner);
	add_passthru("B", "A");
	add_ram("A", "");
	CHECK(!strcmp(examined, "B"));
	rpc_require("bdev_set_options", "{'bdev_auto_examine': false}");
	rpc_require("bdev_examine", "{'name': 'D'}");
	add_ram("C", "");
	add_ram("D", "");
	CHECK(!strcmp(examined, "BD"));
	rpc_require("bdev_examine", "{'name': 'C'}");
	CHECK(!strcmp(examined, "BDC"));
	rpc_require("bdev_set_options", "{'bdev_auto_examine': true}");
	delete_everything(NULL);
}

/* A RAM disk that takes nothing across block 5, and no buffer of its caller's. */
static struct {
	struct gyre_bdev *bdev;
	char data[8 * 512], callers[8 * 512];
} fussy;

static uint64_t fussy_reach(void *device, uint64_t lba)
{
	return (lba < 5 ? 5 : 8) - lba;
}

static void fussy_submit(void *device, void *core, struct gyre_bdev_request *request)
{
	struct gyre_iov_cursor data = { request->iov, 0 };

	if (request->blocks > fussy_reach(device, request->cursor)) {
		gyre_bdev_divide(fussy.bdev, request);
	} else {
		if (request->op == GYRE_BDEV_WRITE) /* examiners read it meanwhile */
			gyre_iov_gather(fussy.data + request->cursor * 512, &data,
					request->blocks * 512);
		gyre_bdev_complete(request, GYRE_STATUS_SUCCESS);
	}
}

TEST(a_device_can_have_a_request_divided)
{
	static const struct gyre_bdev_driver driver = { .size = sizeof(driver),
							.name = "fussy",
							.submit = fussy_submit,
							.reach = fussy_reach };
	const struct gyre_bdev_info info = {
		.size = sizeof(info), .name = "Fussy", .block_size = 512, .ops = BASIC_OPS
	};
	struct gyre_bdev_handle *handle;

	unit_start_reactors(2);
	REQUIRE(!gyre_bdev_register(&driver, NULL, &info, 8, &fussy.bdev, NULL));
	handle = bdev_open_for_writing("Fussy");
	for (size_t i = 0; i < sizeof(fussy.callers); i++)
		fussy.callers[i] = (char)(i % 251);
	CHECK_EQUAL(bdev_run(handle, GYRE_BDEV_WRITE, 0, 0, 8, fussy.callers), 0);
	CHECK(!memcmp(fussy.data, fussy.callers, sizeof(fussy.data)));
	delete_everything(handle);
}

static void inject(const char *fault)
{
	rpc_require("bdev_error_inject_error", "{'name': 'EE_Ram', %s}", fault);
}

TEST(a_split_stores_its_bases_reference_tags_and_leaves_the_writers_alone)
{
	struct gyre_bdev_handle *part, *base;
	uint8_t block[520] = { 1 }, written[520];
	const struct iovec iov = { block, sizeof(block) };

	add_ram("Ram", "'md_size': 8, 'md_interleave': true, 'dif_type': 1");
	rpc_require("bdev_error_create", "{'base_name': 'Ram'}");
	rpc_require("bdev_split_create", "{'base_bdev': 'EE_Ram', 'split_count': 2}");
	part = bdev_open_for_writing("EE_Ramp1");
	REQUIRE(!gyre_bdev_open("Ram", NULL, &base, NULL));
	gyre_dif_generate(&gyre_bdev_get_info(gyre_bdev_of(part))->dif,
			  &(struct gyre_dif_blocks){ &iov, NULL, 1 },
			  &(struct gyre_dif_tags){ .ref = 3 });
	memcpy(written, block, sizeof(block));

	CHECK_EQUAL(bdev_run(part, GYRE_BDEV_WRITE, 0, 4, 1, block),
		    GYRE_STATUS_REFERENCE_TAG_ERROR);
	inject("'io_type': 'write', 'error_type': 'corrupt_data', 'corrupt_offset': 9, 'corrupt_value': 1");
	CHECK_EQUAL(bdev_run(part, GYRE_BDEV_WRITE, 0, 3, 1, block), GYRE_STATUS_GUARD_CHECK_ERROR);
	CHECK_EQUAL(bdev_run(part, GYRE_BDEV_WRITE, 0, 3, 1, block), 0);
	CHECK(!memcmp(block, written, sizeof(block)));
	CHECK_EQUAL(bdev_run(base, GYRE_BDEV_READ, 0, 35, 1, block), 0);
	CHECK_EQUAL(block[519], 35);
	CHECK_EQUAL(bdev_run(part, GYRE_BDEV_READ, 0, 3, 1, block), 0);
	CHECK(!memcmp(block, written, sizeof(block)));
	REQUIRE(!gyre_bdev_close(base, NULL));
	delete_everything(part);
}

TEST(an_error_bdev_fails_corrupts_and_holds_just_the_requests_that_it_is_told_to)
{
	struct gyre_bdev_handle *disk;
	struct io io, second;
	char block[512] = { 0 };

	add_ram("Ram", "");
	rpc_require("bdev_error_create", "{'base_name': 'Ram'}");
	disk = bdev_open_for_writing("EE_Ram");
	inject("'io_type': 'read', 'error_type': 'nvme_failure', 'nvme_sct': 2, 'nvme_sc': 129, 'num': 2");
	CHECK_EQUAL(bdev_run(disk, GYRE_BDEV_WRITE, 0, 0, 1, block), 0);
	for (int i = 0; i < 3; i++)
		CHECK_EQUAL(bdev_run(disk, GYRE_BDEV_READ, 0, 0, 1, block),
			    i < 2 ? GYRE_STATUS_UNRECOVERED_READ_ERROR : 0);

	inject("'io_type': 'all', 'error_type': 'corrupt_data', 'corrupt_offset': 511, 'corrupt_value': 6");
	CHECK_EQUAL(bdev_run(disk, GYRE_BDEV_WRITE, 0, 0, 1, block), 0);
	CHECK(gyre_is_zero(block, 512));
	CHECK(!bdev_run(disk, GYRE_BDEV_READ, 0, 1, 1, block) && block[511] == 6);
	CHECK(!bdev_run(disk, GYRE_BDEV_READ, 0, 1, 1, block) && block[511] == 0);
	CHECK(!bdev_run(disk, GYRE_BDEV_READ, 0, 0, 1, block) && block[511] == 6);

	inject("'io_type': 'all', 'error_type': 'failure', 'num': 9, 'queue_depth': 1");
	CHECK_EQUAL(bdev_run(disk, GYRE_BDEV_FLUSH, 0, 0, 0, NULL), 0);
	inject("'io_type': 'all', 'error_type': 'failure', 'num': 9");
	CHECK_EQUAL(bdev_run(disk, GYRE_BDEV_FLUSH, 0, 0, 0, NULL), GYRE_STATUS_INTERNAL_ERROR);
	inject("'io_type': 'clear', 'error_type': 'failure'");
	CHECK_EQUAL(bdev_run(disk, GYRE_BDEV_FLUSH, 0, 0, 0, NULL), 0);

	inject("'io_type': 'write', 'error_type': 'pending', 'num': 2");
	io_start(&io, disk, GYRE_BDEV_WRITE, 0);
	CHECK(!io.done);
	rpc_require("bdev_error_resume_pending", "{'name': 'EE_Ram'}");
	io_start(&second, disk, GYRE_BDEV_WRITE, 0);
	CHECK_EQUAL(bdev_run(disk, GYRE_BDEV_RESET, 0, 0, 0, NULL), 0);
	AWAIT(io.done && second.done);
	CHECK_EQUAL(io.request.status, 0);
	CHECK_EQUAL(second.request.status, GYRE_STATUS_ABORT_REQUESTED);
	delete_everything(disk);
}

TEST(a_delay_bdev_holds_a_request_for_its_latency_or_until_that_is_lowered)
{
	struct gyre_bdev_handle *disk;
	uint64_t began;
	struct io io;

	add_ram("Ram", "");
	rpc_require(
		"bdev_delay_create",
		"{'name': 'Slow', 'base_bdev_name': 'Ram', 'avg_read_latency': 20000, 'p99_read_latency': 20000,"
		" 'avg_write_latency': 1000000000, 'p99_write_latency': 1000000000}");
	disk = bdev_open_for_writing("Slow");
	io_start(&io, disk, GYRE_BDEV_WRITE, 0);
	began = gyre_clock();
	CHECK_EQUAL(bdev_run(disk, GYRE_BDEV_READ, 0, 0, 1, (char[512]){ 0 }), 0);
	CHECK(gyre_clock() - began >= 20 * GYRE_NS_PER_MS && !io.done);
	for (int i = 0; i < 2; i++)
		rpc_require(
			"bdev_delay_update_latency",
			"{'delay_bdev_name': 'Slow', 'latency_type': '%s_write', 'latency_us': 1}",
			i ? "avg" : "p99");
	AWAIT(io.done);
	delete_everything(disk);
}

TEST(a_rate_limit_lets_no_request_start_early_and_spares_the_other_direction)
{
	static char data[1 << 20];
	struct iovec iov[256];
	const struct gyre_bdev_request huge = {
		.op = GYRE_BDEV_WRITE, .blocks = 256 << 11, .iov = iov, .iovcnt = 256
	};
	struct gyre_bdev_handle *disk;
	uint64_t began = gyre_clock();
	struct io io;

	rpc_require("bdev_null_create",
		    "{'name': 'Null', 'num_blocks': 1000000, 'block_size': 512}");
	disk = bdev_open_for_writing("Null");
	rpc_require("bdev_set_qos_limit", "{'name': 'Null', 'rw_ios_per_sec': 100}");
	for (int i = 0; i < 11; i++)
		CHECK_EQUAL(bdev_run(disk, GYRE_BDEV_READ, 0, 0, 1, data), 0);
	CHECK(gyre_clock() - began >= 100 * GYRE_NS_PER_MS);

	/* This one write uses up the next 256 seconds. */
	rpc_require("bdev_set_qos_limit",
		    "{'name': 'Null', 'rw_ios_per_sec': 0, 'w_mbytes_per_sec': 1}");
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(iov); i++)
		iov[i] = (struct iovec){ data, sizeof(data) };
	CHECK_EQUAL(gyre_bdev_execute(disk, &huge), 0);
	io_start(&io, disk, GYRE_BDEV_WRITE, 0);
	CHECK_EQUAL(bdev_run(disk, GYRE_BDEV_READ, 0, 0, 2048, data), 0);
	CHECK(!io.done);
	rpc_require("bdev_set_qos_limit", "{'name': 'Null', 'w_mbytes_per_sec': 0}");
	AWAIT(io.done);
	delete_everything(disk);
}
