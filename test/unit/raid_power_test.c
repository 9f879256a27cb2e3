/* Cuts a mirror's power at every point of a history, and again during the recovery. */
#include "layer_support.h"
#include "power.h"
#include "raid_support.h"

#include <gyre/bdev_store.h>
#include <gyre/log.h>
#include <stdio.h>
#include <string.h>

/* Writes go to a few spots, so that they overwrite each other. One spans two regions. */
#define SPOT_BLOCKS 4
static const uint64_t spots[] = { 0, 700, REGION_BLOCKS - 2, REGION_BLOCKS + 9, ARRAY_BLOCKS - 4 };
#define SPOTS GYRE_ARRAY_SIZE(spots)

typedef uint32_t spot_data[SPOT_BLOCKS][RECORDING_BLOCK / sizeof(uint32_t)];

/* Write number n fills its blocks with n + 1. Times are lengths of the journal. */
struct history {
	struct rig rig;
	unsigned int members, count;
	uint64_t random;
	size_t created;
	struct {
		unsigned int spot;
		size_t began, durable;
	} writes[256];
};

static void flush(struct history *history)
{
	REQUIRE(!array_run(GYRE_BDEV_FLUSH, 0, 0, 0, NULL));
	for (unsigned int i = 0; i < history->count; i++)
		history->writes[i].durable =
			GYRE_MIN(history->writes[i].durable, history->rig.journal.length);
}

static void write_spot(struct history *history, unsigned int spot, bool fua)
{
	unsigned int n = history->count++;
	spot_data data;

	for (size_t i = 0; i < sizeof(data) / sizeof(uint32_t); i++)
		data[i / GYRE_ARRAY_SIZE(data[0])][i % GYRE_ARRAY_SIZE(data[0])] = n + 1;
	history->writes[n].spot = spot;
	history->writes[n].began = history->rig.journal.length;
	REQUIRE(!array_run(GYRE_BDEV_WRITE, fua ? GYRE_BDEV_FUA : 0, spots[spot], SPOT_BLOCKS,
			   data));
	history->writes[n].durable = fua ? history->rig.journal.length : SIZE_MAX;
}

/* It ends with a write that is not durable. */
static void write_some(struct history *history)
{
	write_spot(history, seeded_pick(&history->random, SPOTS), false);
	if (seeded_pick(&history->random, 2))
		flush(history);
	write_spot(history, seeded_pick(&history->random, SPOTS), true);
	write_spot(history, seeded_pick(&history->random, SPOTS), false);
}

static void restart(struct history *history)
{
	rig_unplug(&history->rig);
	for (unsigned int i = 0; i < history->members; i++)
		recording_disk_plug(&history->rig.disks[i]);
}

/* A member fails and is rebuilt, and then the one that it was rebuilt from fails. */
static void live(struct history *history)
{
	unsigned int first = seeded_pick(&history->random, history->members);
	struct recording_disk *disks = history->rig.disks;

	rig_init(&history->rig, NULL, 0, 0);
	rig_create_mirror(&history->rig, history->members);
	history->created = history->rig.journal.length;
	write_some(history);
	restart(history);
	write_some(history);

	disks[first].broken = true;
	for (unsigned int spot = 0; spot < SPOTS; spot++)
		write_spot(history, spot, true);
	restart(history);
	array_await_members(history->members - 1);
	disks[first].broken = false;
	rpc_require("bdev_raid_add_base_bdev", "{'raid_bdev': 'R', 'base_bdev': 'Disk%u'}", first);
	array_await_members(history->members);
	write_spot(history, 0, false);

	disks[(first + 1) % history->members].broken = true;
	write_some(history);
	flush(history);
	rig_unplug(&history->rig);
}

/* Each block is from the last durable write to it, or from a later one. */
static void check_spot(const struct history *history, size_t cut, unsigned int spot, spot_data data)
{
	uint32_t oldest = 0;

	for (unsigned int n = 0; n < history->count; n++)
		if (history->writes[n].spot == spot && history->writes[n].durable <= cut)
			oldest = n + 1;
	for (unsigned int block = 0; block < SPOT_BLOCKS; block++) {
		uint32_t found = data[block][0];

		if (found >= oldest && (!found || (history->writes[found - 1].spot == spot &&
						   history->writes[found - 1].began <= cut)))
			continue;
		printf("cut %zu: spot %u has write %u, and write %u was durable\n", cut, spot,
		       found, oldest);
		CHECK(!"a durable write survives");
	}
}

static void read_spots(spot_data *data)
{
	struct gyre_bdev_handle *handle = bdev_open_for_writing("R");

	for (unsigned int spot = 0; spot < SPOTS; spot++)
		REQUIRE(!bdev_run(handle, GYRE_BDEV_READ, 0, spots[spot], SPOT_BLOCKS, data[spot]));
	REQUIRE(!gyre_bdev_close(handle, NULL));
}

/* The disks appear one by one. Whatever is first served must be right, and must stay. */
static void recover(struct history *history, size_t cut, struct rig *rig)
{
	unsigned int start = seeded_pick(&history->random, history->members);
	spot_data served[SPOTS];
	bool online = false;

	for (unsigned int i = 0; i < history->members; i++) {
		recording_disk_plug(&rig->disks[(start + i) % history->members]);
		if (online || !(online = array_is_online()))
			continue;
		read_spots(served);
		for (unsigned int spot = 0; spot < SPOTS; spot++)
			check_spot(history, cut, spot, served[spot]);
	}
	REQUIRE(online);
	array_await_members(history->members);
	rig_unplug(rig);
	for (unsigned int disk = 0; disk < history->members; disk++) {
		for (unsigned int spot = 0; spot < SPOTS; spot++) {
			if (!memcmp(rig_block(rig, disk, spots[spot]), served[spot],
				    sizeof(served[0])))
				continue;
			printf("cut %zu: disk %u differs at spot %u\n", cut, disk, spot);
			CHECK(!"the members agree");
		}
	}
}

static void cut_everywhere(unsigned int members, uint64_t seed, unsigned int stride)
{
	struct history history = { .members = members, .random = seed };

	gyre_log_set_level(GYRE_LOG_STDERR, GYRE_LOG_ERROR);
	live(&history);
	for (size_t cut = history.created; cut <= history.rig.journal.length; cut += stride) {
		struct rig first, second;

		rig_init(&first, &history.rig.journal, cut, seed + cut);
		recover(&history, cut, &first);
		if (is_long_form() || !seeded_pick(&history.random, 3)) {
			rig_init(&second, &first.journal,
				 seeded_pick(&history.random, first.journal.length), seed - cut);
			recover(&history, cut, &second);
			rig_free(&second);
		}
		rig_free(&first);
	}
	rig_free(&history.rig);
}

TEST(two_members_survive_a_power_cut_at_any_point)
{
	for (uint64_t seed = 0; seed < power_seeds(); seed++)
		cut_everywhere(2, seed, 1);
}

TEST(three_members_survive_a_power_cut)
{
	for (uint64_t seed = 0; seed < power_seeds(); seed++)
		cut_everywhere(3, seed, is_long_form() ? 1 : 5);
}

/* The rest put a small mirror through the sequences that the other layers go through. */
#define SMALL_BLOCKS 64

static bool small_start(struct life *life, bool may_format)
{
	recording_disk_plug(&life->disks[0]);
	recording_disk_plug(&life->disks[1]);
	if (may_format)
		rpc_require("bdev_raid_create",
			    "{'name': 'P', 'raid_level': 'raid1', 'superblock': true,"
			    " 'base_bdevs': ['Disk0', 'Disk1']}");
	if (!bdev_exists(POWER_BDEV))
		return false;
	array_await_members(2);
	return true;
}

static void small_stop(struct life *life)
{
	if (array_number("num_base_bdevs") >= 0)
		rpc_require("bdev_raid_delete", "{'name': 'P'}");
}

static void rot_superblocks(struct life *life, uint64_t *random)
{
	for (unsigned int disk = 0; disk < 2; disk++)
		life->disks[disk].data[seeded_pick(random, 2) * GYRE_STORE_SECOND_COPY +
				       seeded_pick(random, 4096)] ^= 1 << seeded_pick(random, 8);
}

static void compare_members(struct life *life, unsigned int filled)
{
	CHECK(!memcmp(life->disks[0].data + DATA_OFFSET * RECORDING_BLOCK,
		      life->disks[1].data + DATA_OFFSET * RECORDING_BLOCK,
		      SMALL_BLOCKS * RECORDING_BLOCK));
}

static const struct power_op small_ops[] = {
	{ POWER_WRITE, 0, 2, 0 }, { POWER_WRITE_FUA, 0, 1, 0 }, { POWER_ZEROES, 0, 1, 0 },
	{ .kind = POWER_FLUSH },  { .kind = POWER_RESTART },
};

static const struct power_subject small_mirror = {
	.disks = 2,
	.disk_blocks = DATA_OFFSET + SMALL_BLOCKS,
	.spots = { 0, 1, 5 },
	.ops = small_ops,
	.op_count = GYRE_ARRAY_SIZE(small_ops),
	.start = small_start,
	.stop = small_stop,
	.rot = rot_superblocks,
	.audit = compare_members,
};

TEST(every_short_sequence_survives_a_power_cut_at_any_point)
{
	power_cut_every_sequence(&small_mirror);
}

TEST(a_crash_of_the_process_and_then_a_power_cut_lose_nothing)
{
	power_cut_after_a_crash(&small_mirror);
}

TEST(a_failed_write_and_then_a_power_cut_lose_nothing)
{
	power_cut_after_a_failure(&small_mirror);
}
