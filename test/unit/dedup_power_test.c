/* Cuts a dedup store's power at every point, and again during the recovery. */
#include "layer_support.h"
#include "power.h"

#define MAP	  (1u << 20)
#define MAP_PAGES 2

static bool start(struct life *life, bool may_format)
{
	recording_disk_plug(&life->disks[0]);
	if (may_format)
		rpc_require("bdev_dedup_create",
			    "{'name': 'P', 'base_bdev_name': 'Disk0', 'size_in_mib': 2}");
	return bdev_exists(POWER_BDEV);
}

static void stop(struct life *life)
{
	if (bdev_exists(POWER_BDEV))
		rpc_require("bdev_dedup_delete", "{'name': 'P'}");
}

/* The first copy is the one that counts, so this brings out any second one that is stale. */
static void rot(struct life *life, uint64_t *random)
{
	for (unsigned int page = 0; page < MAP_PAGES; page++)
		life->disks[0].data[MAP + page * PAGE + seeded_pick(random, PAGE)] ^=
			1 << seeded_pick(random, 8);
}

static void audit(struct life *life, unsigned int filled)
{
	CHECK_EQUAL(rpc_number("bdev_dedup_get_stats", POWER_BDEV, "mapped_blocks"), filled);
	CHECK(rpc_number("bdev_dedup_get_stats", POWER_BDEV, "used_blocks") <= filled);
}

static const struct power_op ops[] = {
	{ POWER_WRITE, 0, 1, 0 },     /* frees a slot, unless that is shared */
	{ POWER_WRITE, 2, 1, 1 },     /* shares one with the other page, or brings it back */
	{ POWER_WRITE_FUA, 0, 2, 0 }, /* shares one that is still being filled */
	{ POWER_WRITE_FUA, 2, 1, 0 }, { POWER_UNMAP, 0, 1, 0 },
	{ .kind = POWER_FLUSH },      { .kind = POWER_RESTART },
};

static const struct power_subject dedup = {
	.disks = 1,
	.disk_blocks = (MAP + (2 * MAP_PAGES + 128 + 8) * PAGE) / RECORDING_BLOCK,
	.spots = { 0, 1, 500 },
	.ops = ops,
	.op_count = GYRE_ARRAY_SIZE(ops),
	.cut_formatting = true,
	.start = start,
	.stop = stop,
	.rot = rot,
	.audit = audit,
};

TEST(every_short_sequence_survives_a_power_cut_at_any_point)
{
	power_cut_every_sequence(&dedup);
}

TEST(long_histories_survive_a_power_cut_at_any_point)
{
	power_cut_seeded_histories(&dedup);
}

TEST(a_crash_of_the_process_and_then_a_power_cut_lose_nothing)
{
	power_cut_after_a_crash(&dedup);
}

TEST(a_failed_commit_and_then_a_power_cut_lose_nothing)
{
	power_cut_after_a_failure(&dedup);
}
