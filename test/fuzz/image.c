/* The disk, the edits, and the requests that the fuzzers of on-disk formats share. */
#include "image.h"

#include "bdev/core.h"
#include "bdev/examine.h"
#include "growth.h"

#include <sanitizer/allocator_interface.h>
#include <stdlib.h>
#include <string.h>

#define PAGE	  4096
#define MAX_EDITS 8
#define REACH	  (32u << 10) /* at each end of a bdev */
/* How many times its device's size a load may move, and keep in memory. */
#define MOVED_TIMES 4
#define HEAP_TIMES  8

struct trial {
	void (*run)(struct fuzz_input *input);
	struct fuzz_input input;
};

static struct trial trial;

void images_start(void (*make)(void *unused))
{
	fuzz_core_start();
	fuzz_control(make, NULL);
}

static void run_in_task(void *unused)
{
	trial.run(&trial.input);
}

static void run_trial(struct fuzz_input input)
{
	trial.input = input;
	fuzz_control(run_in_task, NULL);
}

static bool is_edited;

int images_run(void (*run)(struct fuzz_input *input), const uint8_t *data, size_t size)
{
	trial.run = run;
	is_edited = size;
	fuzz_run_without_growth(run_trial, data, size);
	return 0;
}

void image_init(struct image *image, const char *name, size_t size)
{
	*image = (struct image){ .name = name,
				 .data = calloc(1, size),
				 .kept = calloc(1, size),
				 .touched = calloc(1, size / PAGE),
				 .size = size,
				 .length = size,
				 .block_size = 512 };
	REQUIRE(image->data && image->kept && image->touched);
}

void image_keep(struct image *image)
{
	memcpy(image->kept, image->data, image->size);
}

void image_restore(struct image *image, struct fuzz_input *input)
{
	unsigned int change = fuzz_number(input, 1);

	for (bool *mark; (mark = memchr(image->touched, true, image->size / PAGE)); *mark = false)
		memcpy(image->data + (mark - image->touched) * PAGE,
		       image->kept + (mark - image->touched) * PAGE, PAGE);
	image->block_size = change >= 0xf8 ? 512 << change % 8 : 512;
	image->length = image->size;
	if (change / 8 == 0x1e)
		image->length -= fuzz_number(input, 2) * 512 % image->size;
}

void *image_at(struct image *image, size_t offset, size_t size)
{
	REQUIRE(offset <= image->size && size <= image->size - offset);
	memset(image->touched + offset / PAGE, true,
	       GYRE_DIV_UP(offset + size, PAGE) - offset / PAGE);
	return image->data + offset;
}

void image_seal(struct image *image, size_t size, struct fuzz_input *input)
{
	char *first = image_at(image, 0, size), magic[8];
	unsigned int fate = fuzz_number(input, 1);

	memcpy(magic, first, sizeof(magic));
	if (fate != 0xff)
		gyre_store_seal(first, size, magic, ((uint32_t *)first)[2]);
	if (fate < 0xf0)
		memcpy(image_at(image, GYRE_STORE_SECOND_COPY, size), first, size);
	if (fate == 0xef)
		memset(first, 0, size);
}

static void image_submit(void *device, void *core, struct gyre_bdev_request *request)
{
	struct gyre_iov_cursor data = { request->iov, 0 };
	struct image *image = device;
	size_t offset = request->cursor * image->block_size;
	size_t size = request->blocks * image->block_size;

	REQUIRE(offset <= image->length && size <= image->length - offset);
	if (request->op != GYRE_BDEV_READ && image->unwritable) {
		gyre_bdev_complete(request, GYRE_STATUS_WRITE_FAULT);
		return;
	}
	if (request->op == GYRE_BDEV_READ)
		gyre_iov_scatter(&data, image->data + offset, size);
	else if (request->op == GYRE_BDEV_WRITE)
		gyre_iov_gather(image_at(image, offset, size), &data, size);
	else
		memset(image_at(image, offset, size), 0, size);
	image->written += request->op == GYRE_BDEV_READ ? 0 : size;
	image->moved += size;
	gyre_bdev_complete(request, GYRE_STATUS_SUCCESS);
}

void image_plug(struct image *image)
{
	static const struct gyre_bdev_driver driver =
		GYRE_INIT(gyre_bdev_driver, .name = "image", .submit = image_submit);
	struct gyre_bdev_info info =
		GYRE_INIT(gyre_bdev_info, .name = image->name, .block_size = image->block_size,
			  .ops = BASIC_OPS | GYRE_BDEV_OP_BIT(GYRE_BDEV_WRITE_ZEROES));
	size_t heap = __sanitizer_get_current_allocated_bytes();

	image->written = image->moved = 0;
	image->length = GYRE_MAX(image->length, image->block_size);
	gyre_uuid_derive(&info.uuid, NULL, image->name, strlen(image->name));
	REQUIRE(!gyre_bdev_register(&driver, image, &info, image->length / image->block_size, NULL,
				    NULL));
	bdev_wait_for_examine();
	REQUIRE(image->moved <= MOVED_TIMES * image->size);
	REQUIRE(__sanitizer_get_current_allocated_bytes() <= heap + HEAP_TIMES * image->size);
}

bool image_is_claimed(const struct image *image)
{
	return gyre_bdev_is_claimed(gyre_bdev_find(image->name, NULL));
}

void image_refused(bool unchanged)
{
	CHECK(is_edited);
	CHECK(unchanged);
}

void image_edit(const struct image_field *fields, size_t count, struct fuzz_input *input)
{
	for (unsigned int edits = fuzz_number(input, 1) % MAX_EDITS; edits; edits--) {
		const struct image_field *field = &fields[fuzz_number(input, 1) % count];
		size_t offset = fuzz_number(input, 1) % field->size;
		size_t size = 1u << fuzz_number(input, 1) % 4;

		offset -= offset % size;
		fuzz_take(input, field->bytes + offset, GYRE_MIN(size, field->size - offset));
	}
}

void image_spare_sequence(uint64_t *sequence)
{
	if (*sequence <= INT64_MAX)
		*sequence = GYRE_MIN(*sequence, INT64_MAX - UINT16_MAX);
}

struct gyre_bdev *image_next_bdev(const struct gyre_bdev *previous)
{
	struct gyre_bdev *bdev = gyre_bdev_next(previous);

	while (bdev && !strcmp(bdev->driver.name, "image"))
		bdev = gyre_bdev_next(bdev);
	return bdev;
}

static struct gyre_bdev_handle *open_bdev(const struct gyre_bdev *bdev, bool write)
{
	const struct gyre_bdev_open_options options =
		GYRE_INIT(gyre_bdev_open_options, .write = write);
	struct gyre_bdev_handle *handle;

	REQUIRE(!gyre_bdev_open(bdev->info.name, &options, &handle, NULL));
	return handle;
}

static uint64_t reach_of(const struct gyre_bdev *bdev)
{
	return GYRE_MIN(gyre_bdev_blocks_for(&bdev->info, REACH), gyre_bdev_blocks(bdev));
}

void image_use(const struct gyre_bdev *bdev, struct fuzz_input *input)
{
	static const uint8_t ops[] = { GYRE_BDEV_WRITE, GYRE_BDEV_WRITE_ZEROES, GYRE_BDEV_UNMAP };
	unsigned int choice = fuzz_number(input, 1), op = ops[choice % GYRE_ARRAY_SIZE(ops)];
	uint64_t reach = reach_of(bdev), lba = fuzz_number(input, 1) % reach;
	uint64_t blocks = 1 + fuzz_number(input, 1) % (reach - lba);
	size_t size = blocks * bdev->info.block_size;
	struct gyre_bdev_handle *handle = open_bdev(bdev, !bdev->info.read_only);
	char *data = malloc(size);
	uint16_t status;

	if (choice & 0x80)
		lba += gyre_bdev_blocks(bdev) - reach;
	memset(data, op == GYRE_BDEV_WRITE ? choice / 4 : 0, size);
	status = bdev_run(handle, op, 0, lba, blocks, op == GYRE_BDEV_WRITE ? data : NULL);
	if (!status && op != GYRE_BDEV_UNMAP)
		CHECK_EQUAL(bdev_run(handle, GYRE_BDEV_COMPARE, 0, lba, blocks, data), 0);
	else if (op != GYRE_BDEV_UNMAP && !bdev->info.read_only)
		CHECK_EQUAL(status, REFUSED(CAPACITY_EXCEEDED));
	free(data);
	REQUIRE(!gyre_bdev_close(handle, NULL));
}

uint32_t image_digest(const struct gyre_bdev *bdev)
{
	uint64_t blocks = gyre_bdev_blocks(bdev), reach = reach_of(bdev);
	struct gyre_bdev_handle *handle = open_bdev(bdev, false);
	uint32_t digest = gyre_crc32c(0, &blocks, sizeof(blocks));
	size_t size = reach * bdev->info.block_size;
	char *data = malloc(size);

	for (unsigned int end = 0; end < (blocks > reach ? 2 : 1); end++) {
		REQUIRE(!bdev_run(handle, GYRE_BDEV_READ, 0, end * (blocks - reach), reach, data));
		digest = gyre_crc32c(digest, data, size);
	}
	free(data);
	REQUIRE(!gyre_bdev_close(handle, NULL));
	return digest;
}
