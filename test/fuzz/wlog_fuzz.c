/* Edits an undrained write log. What it serves must reach the base, and refusals write nothing. */
#include "../../module/bdev/wlog/log.h"
#include "image.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define LOG_SIZE    (1u << 20)
#define MAX_USES    6
#define MAX_RECORDS 16

static struct image disk;
static struct log file = { .sectors = (LOG_SIZE - RING_OFFSET) / SECTOR, .block_size = SECTOR };
static char kept[LOG_SIZE], offered[LOG_SIZE];
static struct image_field fields[4 + MAX_RECORDS];
static size_t field_count;
static char path[64] = "/dev/shm/gyre-fuzz-XXXXXX";

static int create(void)
{
	return rpc_try("bdev_wlog_create",
		       "{'name': 'W', 'base_bdev_name': 'Disk', 'log_path': '%s',"
		       " 'must_exist': %s, 'log_size_mib': 1}",
		       path, field_count ? "true" : "false");
}

static void write_records(uint8_t count, uint8_t blocks)
{
	for (uint8_t i = 0; i < count; i++)
		image_use(image_next_bdev(NULL),
			  &(struct fuzz_input){ (uint8_t[]){ 12 * (i % 20 + 1), i % 4, blocks - 1 },
						3 });
}

static void find_fields(void)
{
	char *image = file.medium.image;
	struct span span;

	fields[field_count++] = (struct image_field){ image, 48 };
	fields[field_count++] = (struct image_field){ image + SECTOR, 16 };
	fields[field_count++] = (struct image_field){ image + 2 * SECTOR, 256 };
	fields[field_count++] = (struct image_field){ disk.data, 256 };
	REQUIRE(!logfile_scan(&file, &span));
	REQUIRE(span.tail < file.sectors && span.head > file.sectors);
	for (uint64_t at = span.tail; at < span.head; at = logfile_next(&file, at))
		fields[field_count++] = (struct image_field){ (char *)logfile_record(&file, at),
							      sizeof(struct record) };
}

/* The records that stay in the log wrap around its end. */
static void make(void *unused)
{
	file.medium.fd = mkstemp(path);
	REQUIRE(!ftruncate(file.medium.fd, LOG_SIZE));
	file.medium.image =
		mmap(NULL, LOG_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file.medium.fd, 0);
	image_init(&disk, "Disk", 256 << 10);
	image_plug(&disk);
	REQUIRE(!create());
	/* So that not even a crash leaves the file behind. */
	REQUIRE(!unlink(path));
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file.medium.fd);
	write_records(33, 60);
	bdev_remove("W");
	REQUIRE(!create());
	write_records(1, 8);
	image_use(image_next_bdev(NULL), &(struct fuzz_input){ (uint8_t[]){ 130, 0, 0 }, 3 });
	disk.unwritable = true;
	for (uint8_t i = 0; i < 5; i++)
		image_use(image_next_bdev(NULL),
			  &(struct fuzz_input){ (uint8_t[]){ 24 + 3 * i, 2 + i, 2 }, 3 });
	bdev_remove("W");
	bdev_remove("Disk");
	disk.unwritable = false;
	image_keep(&disk);
	memcpy(kept, file.medium.image, LOG_SIZE);
	find_fields();
}

void fuzz_start(void)
{
	images_start(make);
}

static void seal_records(uint64_t position)
{
	for (unsigned int i = 0; i < MAX_RECORDS; i++, position = logfile_next(&file, position)) {
		struct record *record = logfile_record(&file, position);
		uint32_t crc = gyre_crc32c(0, &record->position, sizeof(*record) - sizeof(crc));

		if (record->bytes > (file.sectors - position % file.sectors - 1) * SECTOR)
			return;
		record->crc = gyre_crc32c(crc, (char *)record + SECTOR, record->bytes);
	}
}

static void spoil(struct fuzz_input *input)
{
	char *image = file.medium.image, magic[8];
	uint32_t *marks = (uint32_t *)(image + SECTOR);
	unsigned int fate;

	memcpy(image, kept, LOG_SIZE);
	image_at(&disk, 0, SECTOR);
	image_edit(fields, field_count, input);
	fate = fuzz_number(input, 1);
	memcpy(magic, image, sizeof(magic));
	if (fate < 0xfc) {
		gyre_store_seal(image, SECTOR, magic, ((uint32_t *)image)[2]);
		for (uint32_t mark = 0; mark < 2; mark++)
			marks[2 * mark + 1] =
				gyre_crc32c(0, (uint32_t[]){ marks[2 * mark], mark }, 8);
		seal_records(marks[2]);
	}
	if (fate % 4 != 3)
		memcpy(image + COPY_SPACING, image, COPY_SPACING);
	memcpy(offered, image, LOG_SIZE);
}

static void run(struct fuzz_input *input)
{
	image_restore(&disk, input);
	spoil(input);
	image_plug(&disk);
	if (create()) {
		image_refused(!disk.written && !memcmp(offered, file.medium.image, LOG_SIZE));
	} else {
		uint32_t digest;

		for (unsigned int uses = 0; input->size && uses < MAX_USES; uses++)
			image_use(image_next_bdev(NULL), input);
		digest = image_digest(image_next_bdev(NULL));
		rpc_require("bdev_wlog_delete", "{'name': 'W'}");
		CHECK_EQUAL(image_digest(gyre_bdev_find("Disk", NULL)), digest);
		REQUIRE(!create());
		CHECK_EQUAL(image_digest(image_next_bdev(NULL)), digest);
		bdev_remove("W");
	}
	bdev_remove("Disk");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	return images_run(run, data, size);
}
