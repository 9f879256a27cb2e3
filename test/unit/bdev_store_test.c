/* The check before formatting, and the blocking I/O that it stands on. */
#include "recording_disk.h"

#include <gyre/bdev_store.h>
#include <string.h>

static struct gyre_bdev_handle *make_ram(unsigned int blocks, const char *format)
{
	unit_start_reactors(2);
	rpc_require("bdev_malloc_create", "{'name': 'Ram', 'num_blocks': %u, %s}", blocks, format);
	return bdev_open_for_writing("Ram");
}

static void mark(struct gyre_bdev_handle *handle, size_t offset, const char *bytes)
{
	static char head[GYRE_STORE_HEAD];

	memset(head, 0, sizeof(head));
	memcpy(head + offset, bytes, strlen(bytes) + 1);
	REQUIRE(!gyre_bdev_write_data(handle, 0, head, sizeof(head), 0, NULL));
}

TEST(a_marked_bdev_is_refused_by_name_until_its_head_is_erased)
{
	static const char *const formats[] = {
		"'block_size': 512",
		"'block_size': 4096, 'md_size': 8, 'dif_type': 1",
		"'block_size': 512, 'md_size': 16, 'md_interleave': true, 'dif_type': 1",
	};
	static const struct {
		size_t offset;
		const char *bytes, *what;
	} marks[] = {
		{ 0, "GYREBLOB", "holds a blobstore" },
		{ 0, "GYREDDUQ", "holds a dedup store" },
		{ GYRE_STORE_SECOND_COPY, "GYRERAID", "holds a RAID superblock" },
		{ 0, "GYREWLOG", "holds a write log" },
		{ 0, "SPDKBLOB", "holds an SPDK blobstore" },
		{ 0, "SPDKRAID", "holds an SPDK RAID superblock" },
		{ 4096, "EFI PART", "holds a GUID partition table" },
		{ 65600, "_BHRfS_M", "holds a Btrfs file system" },
	};
	struct gyre_error err;

	for (size_t format = 0; format < GYRE_ARRAY_SIZE(formats); format++) {
		struct gyre_bdev_handle *handle = make_ram(4096, formats[format]);

		for (size_t i = 0; i < GYRE_ARRAY_SIZE(marks); i++) {
			mark(handle, marks[i].offset, marks[i].bytes);
			CHECK_EQUAL(gyre_bdev_check_blank(handle, &err), -EEXIST);
			CHECK_CONTAINS(err.message, marks[i].what);
			CHECK_EQUAL(gyre_bdev_erase_head(handle, NULL), 0);
			CHECK_EQUAL(gyre_bdev_check_blank(handle, NULL), 0);
		}
		bdev_finish(handle);
	}
}

TEST(a_bdev_smaller_than_the_head_is_checked_as_far_as_it_goes)
{
	struct gyre_bdev_handle *handle = make_ram(1, "'block_size': 512");

	CHECK_EQUAL(gyre_bdev_check_blank(handle, NULL), 0);
	CHECK_EQUAL(gyre_bdev_write_data(handle, 0, "XFSB", 4, GYRE_BDEV_FUA, NULL), 0);
	CHECK_EQUAL(gyre_bdev_check_blank(handle, NULL), -EEXIST);
	CHECK_EQUAL(gyre_bdev_erase_head(handle, NULL), 0);
	CHECK_EQUAL(gyre_bdev_check_blank(handle, NULL), 0);
	bdev_finish(handle);
}

TEST(an_unreadable_bdev_is_not_taken_for_blank)
{
	struct gyre_bdev_handle *handle;
	struct strict_disk disk;

	unit_start_reactors(2);
	strict_disk_create(&disk, (struct gyre_bdev_info){ .name = "Disk", .ops = BASIC_OPS },
			   4096);
	handle = bdev_open_for_writing("Disk");
	disk.bad_block = 2;
	CHECK_EQUAL(gyre_bdev_check_blank(handle, NULL), -EIO);
	bdev_finish(handle);
}

/* mkfs need not reach the second copy of a superblock, from which the first would be repaired. */
static void check_superseded(const char *create, const char *delete, const char *params)
{
	static char before[2 * GYRE_STORE_HEAD];
	struct recording_disk disks[2];
	struct journal journal;

	journal_init(&journal, NULL, 0, 0);
	for (unsigned int i = 0; i < 2; i++) {
		recording_disk_init(&disks[i], &journal, i, 8192);
		recording_disk_plug(&disks[i]);
	}
	rpc_require(create, "%s", params);
	bdev_remove("Disk0");
	memset(disks[0].data, 0, 4096);
	memcpy(disks[0].data + 1080, "\x53\xef", 2);
	memcpy(before, disks[0].data, sizeof(before));
	recording_disk_plug(&disks[0]);
	CHECK(!memcmp(before, disks[0].data, sizeof(before)));
	CHECK_EQUAL(rpc_try("bdev_dedup_create", "{'name': 'New', 'base_bdev_name': 'Disk0'}"),
		    -EEXIST);
	CHECK_CONTAINS(rpc_error.message, "ext4");
	rpc_require(delete, "{'name': 'Old'}");
	for (unsigned int i = 0; i < 2; i++)
		recording_disk_free(&disks[i]);
	journal_free(&journal);
}

TEST(a_file_system_over_a_dedup_store_is_left_alone)
{
	check_superseded("bdev_dedup_create", "bdev_dedup_delete",
			 "{'name': 'Old', 'base_bdev_name': 'Disk0'}");
}

TEST(a_file_system_over_a_member_of_a_mirror_is_left_alone)
{
	check_superseded("bdev_raid_create", "bdev_raid_delete",
			 "{'name': 'Old', 'raid_level': 'raid1',"
			 " 'base_bdevs': ['Disk0', 'Disk1'], 'superblock': true}");
}
