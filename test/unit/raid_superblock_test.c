/* Superblocks that have rotted, that lie, or that come from a later version. */
#include "raid_support.h"

#include <gyre/log.h>
#include <stdlib.h>
#include <string.h>

#define SIZE	4096
#define SPACING (256 << 10)

static struct rig rig;
static char good[SIZE];

/* Leaves Disk0 as the only member in sync, so that it alone brings the array up. */
static char *prepare(void)
{
	gyre_log_set_level(GYRE_LOG_STDERR, GYRE_LOG_DISABLED);
	rig_init(&rig, NULL, 0, 0);
	rig_create_mirror(&rig, 2);
	bdev_remove("Disk1");
	rig_unplug(&rig);
	memcpy(good, rig.disks[0].data, SIZE);
	return rig.disks[0].data;
}

static void seal(char *sb)
{
	uint32_t crc = gyre_crc32c(gyre_crc32c(0, sb, 12), sb + 16, SIZE - 16);

	memcpy(sb + 12, &crc, sizeof(crc));
}

static void restore(char *disk)
{
	memcpy(disk, good, SIZE);
	memcpy(disk + SPACING, good, SIZE);
}

/* Examining it makes no array, creating one over it fails with this reason, and neither writes. */
static void check_refused(const char *reason)
{
	size_t writes = rig.journal.length;
	struct gyre_error err;

	recording_disk_plug(&rig.disks[0]);
	CHECK_EQUAL(array_number("num_base_bdevs"), -1);
	CHECK_EQUAL(
		gyre_rpc_call("bdev_raid_create",
			      "{\"name\": \"R\", \"raid_level\": \"raid1\", \"superblock\": true,"
			      " \"base_bdevs\": [\"Disk0\", \"Disk1\"]}",
			      NULL, &err),
		-EEXIST);
	CHECK_CONTAINS(err.message, reason);
	CHECK_EQUAL(rig.journal.length, writes);
	rig_unplug(&rig);
}

/* A bit in each field and some in the padding; in the long form, every bit. */
static unsigned int next_bit(unsigned int bit)
{
	return bit + (is_long_form() ? 1 : bit < 132 * 8 ? 23 : bit < 576 * 8 ? 125 : 1999);
}

TEST(a_flipped_bit_in_one_copy_is_repaired)
{
	char *disk = prepare();

	for (unsigned int bit = 0; bit < SIZE * 8; bit = next_bit(bit)) {
		restore(disk);
		disk[(bit + bit / 8) % 2 * SPACING + bit / 8] ^= 1 << bit % 8;
		recording_disk_plug(&rig.disks[0]);
		CHECK(array_is_online());
		rig_unplug(&rig);
		CHECK(!memcmp(disk, disk + SPACING, SIZE));
		/* All but the checksum and the sequence numbers. */
		CHECK(!memcmp(disk + 16, good + 16, 80) &&
		      !memcmp(disk + 112, good + 112, SIZE - 112));
		journal_free(&rig.journal);
		journal_init(&rig.journal, NULL, 0, 0);
	}
	rig_free(&rig);
}

TEST(a_flipped_bit_in_both_copies_is_refused)
{
	char *disk = prepare();

	for (unsigned int bit = 0; bit < SIZE * 8; bit = next_bit(bit)) {
		restore(disk);
		disk[bit / 8] ^= 1 << bit % 8;
		disk[SPACING + bit / 8] ^= 1 << bit % 8;
		check_refused("bdev \"Disk0\" holds a damaged RAID superblock");
	}
	rig_free(&rig);
}

TEST(a_later_version_in_either_copy_is_refused)
{
	char *disk = prepare();

	for (char *copy = disk; copy <= disk + SPACING; copy += SPACING) {
		restore(disk);
		copy[8] = 2;
		seal(copy);
		check_refused("superblock of version 2");
	}
	rig_free(&rig);
}

TEST(nonsense_with_a_right_checksum_is_refused)
{
	static const struct {
		unsigned int offset, size;
		char value;
	} lies[] = {
		{ 8, 4, 0 },	 /* version */
		{ 16, 16, 0 },	 /* uuid */
		{ 32, 64, 'x' }, /* a name without an end */
		{ 96, 8, -1 },	 /* sequence */
		{ 104, 8, 1 },	 /* settled */
		{ 112, 8, 0 },	 /* nobody in sync */
		{ 112, 1, 5 },	 /* a third of two */
		{ 120, 4, 0 },	 /* block size */
		{ 124, 1, 4 },	 /* a strip */
		{ 128, 1, 3 },	 /* level */
		{ 129, 1, 0 },	 /* count */
		{ 129, 1, -1 },	 /* count */
		{ 130, 1, 2 },	 /* slot */
		{ 131, 1, 64 },	 /* region size */
		{ 528, 8, 0 },	 /* id */
		{ 536, 8, -1 },	 /* blocks */
	};
	char *disk = prepare();

	for (size_t i = 0; i < GYRE_ARRAY_SIZE(lies); i++) {
		restore(disk);
		memset(disk + lies[i].offset, lies[i].value, lies[i].size);
		seal(disk);
		memcpy(disk + SPACING, disk, SIZE);
		check_refused("damaged");
	}
	rig_free(&rig);
}

TEST(a_member_that_is_smaller_than_its_superblock_says_is_not_served)
{
	prepare();
	rig.disks[0].blocks--;
	recording_disk_plug(&rig.disks[0]);
	CHECK(!array_is_online());
	rig.disks[0].blocks++;
	rig_free(&rig);
}
