/*
 * Cuts the power at every point of sequences of volume operations, and again during the recovery.
 * It tries every sequence of up to two operations; in the long form, of up to three.
 */
#include "layer_support.h"
#include "power.h"
#include "volume_model.h"

#include <gyre/bdev_store.h>
#include <gyre/log.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST	    24
#define LOG_COMMITS 16 /* that one of this store's logs holds */
#define ROOT_BYTES  172
#define MOST_IMAGES 256

/* A store from which sequences start, so many commits before a checkpoint. */
struct start {
	struct journal journal;
	struct volume_model model;
	bool unmaps;
};

struct step {
	size_t first_entry;
	struct volume_model before, after;
};

static unsigned long sequences, recoveries, second_crashes;

static void start_create(struct start *start, unsigned int commits_left, bool unmaps)
{
	struct recording_disk disk;

	unit_start_reactors(1);
	gyre_log_set_level(GYRE_LOG_STDERR, GYRE_LOG_ERROR);
	journal_init(&start->journal, NULL, 0, 0);
	recording_disk_init(&disk, &start->journal, 0, MODEL_BLOCKS);
	start->unmaps = disk.unmaps = unmaps;
	recording_disk_plug(&disk);
	volumes_start(&start->model, &disk);
	for (unsigned int commits = 3; commits + commits_left < LOG_COMMITS; commits++)
		REQUIRE(volumes_run(&start->model, OP_RENAME, NULL, NULL));
	recording_disk_free(&disk);
	volumes_settle(&start->model);
}

static uint32_t image_sum(const struct recording_disk *disk)
{
	uint32_t sum = gyre_crc32c(0, disk->data + GYRE_STORE_HEAD,
				   disk->blocks * RECORDING_BLOCK - GYRE_STORE_HEAD);

	/* Not the roots' checksums, which would cancel what they cover. */
	for (size_t root = 0; root <= GYRE_STORE_SECOND_COPY; root += GYRE_STORE_SECOND_COPY)
		sum = gyre_crc32c(sum, disk->data + root + 16, ROOT_BYTES);
	return sum;
}

static bool is_new_image(const struct recording_disk *disk, uint32_t *seen, size_t *count)
{
	uint32_t sum = image_sum(disk);

	for (size_t i = 0; i < *count; i++)
		if (seen[i] == sum)
			return false;
	if (*count < MOST_IMAGES)
		seen[(*count)++] = sum;
	return true;
}

/* Returns how much the recovery wrote. */
static size_t recover(struct recording_disk *disk, const struct step *step, bool *sound)
{
	size_t written;

	recording_disk_plug(disk);
	written = disk->journal->length;
	/* If both shapes fit, the operation changed only data, and before allows more of that. */
	if (volumes_have_shape(&step->before))
		*sound &= volumes_have_data(&step->before);
	else
		*sound &= volumes_have_shape(&step->after) && volumes_have_data(&step->after);
	recoveries++;
	return written;
}

/*
 * The disk tears only between sectors, and so never within a root. A flipped bit stands in for
 * that, and shows that the other root is no older than what has been acknowledged.
 */
static void power_on(struct recording_disk *disk, struct journal *journal,
		     const struct journal *past, size_t cut, uint64_t seed, unsigned int bad_root)
{
	journal_init(journal, past, cut, seed);
	recording_disk_init(disk, journal, 0, MODEL_BLOCKS);
	if (bad_root)
		disk->data[(bad_root - 1) * GYRE_STORE_SECOND_COPY + 40] ^= 1;
}

static void power_off(struct recording_disk *disk)
{
	recording_disk_free(disk);
	journal_free(disk->journal);
}

static bool survives(const struct journal *past, const struct step *step, size_t end, uint64_t salt,
		     bool twice)
{
	uint32_t seen[MOST_IMAGES];
	size_t seen_count = 0;
	bool sound = true;

	for (size_t at = step->first_entry; at < end && sound; at++) {
		struct recording_disk disk, second_disk;
		struct journal journal, second;
		size_t written = 0;

		power_on(&disk, &journal, past, at, salt + at, GYRE_MAX((salt + at) % 7, 4) - 4);
		if (is_new_image(&disk, seen, &seen_count))
			written = recover(&disk, step, &sound);
		recording_disk_free(&disk);
		for (size_t cut = 0; twice && cut < written && sound; cut++) {
			power_on(&second_disk, &second, &journal, cut, salt + at + cut, 0);
			if (is_new_image(&second_disk, seen, &seen_count)) {
				recover(&second_disk, step, &sound);
				second_crashes++;
			}
			power_off(&second_disk);
		}
		journal_free(&journal);
		if (!sound)
			printf("at entry %zu, of %zu to %zu, ", at, step->first_entry, end);
	}
	return sound;
}

/* Runs the operations and unloads the store, and then crashes in each from the first_checked on. */
static void try_sequence(const struct start *start, const enum volume_op *ops, size_t count,
			 size_t first_checked, uint64_t *random)
{
	static struct step steps[LONGEST + 2];
	struct volume_model model = start->model;
	struct recording_disk disk;
	struct journal journal;
	bool applies = true;

	power_on(&disk, &journal, &start->journal, start->journal.length, 0, 0);
	disk.unmaps = start->unmaps;
	recording_disk_plug(&disk);
	for (size_t i = 0; i < count && applies; i++) {
		steps[i] = (struct step){ journal.length, model, model };
		applies = volumes_run(&model, ops[i], random, &steps[i].before) || random;
		steps[i].after = model;
	}
	steps[count] = (struct step){ journal.length, model, model };
	recording_disk_free(&disk);
	volumes_settle(&model);
	steps[count + 1] = (struct step){ journal.length, model, model };

	sequences += applies;
	for (size_t i = first_checked; i <= count + 1 && applies; i++) {
		size_t end = i <= count ? steps[i + 1].first_entry : journal.length + 1;
		bool sound = true, thorough = !first_checked;

		/* An unload that only flushes leaves what the step after it does. */
		if (i == count && end == steps[i].first_entry + 1 && ops[count - 1] > OP_FLUSH)
			continue;
		/* What is lost differs between sequences, so the many short ones take one draw. */
		for (uint64_t draw = 0; draw < (thorough ? 3 : 1) && sound; draw++)
			sound = survives(&journal, &steps[i], end, 1000 * sequences + 100 * draw,
					 thorough || !(sequences % 8));
		if (sound)
			continue;
		printf("step %zu of:", i);
		for (size_t j = 0; j < count; j++)
			printf(" %d", ops[j]);
		REQUIRE(!"a sound store after the crash");
	}
	journal_free(&journal);
}

static void report(void)
{
	printf("%lu sequences, %lu recoveries, %lu after a second crash: ", sequences, recoveries,
	       second_crashes);
	CHECK(second_crashes);
	sequences = recoveries = second_crashes = 0;
}

/* Crashes in a sequence's earlier operations are those of its prefixes. */
TEST(every_short_sequence_recovers_from_a_crash_at_every_point)
{
	size_t longest = is_long_form() ? 3 : 2, total = 1;
	static struct start starts[5];

	for (unsigned int i = 0; i < GYRE_ARRAY_SIZE(starts); i++)
		start_create(&starts[i], i, i % 2);
	for (size_t count = 1; count <= longest; count++) {
		total *= OP_COUNT;
		for (size_t number = 0; number < total; number++) {
			enum volume_op ops[3];

			for (size_t i = 0, rest = number; i < count; i++, rest /= OP_COUNT)
				ops[i] = rest % OP_COUNT;
			try_sequence(&starts[number % GYRE_ARRAY_SIZE(starts)], ops, count,
				     count - 1, NULL);
		}
	}
	for (unsigned int i = 0; i < GYRE_ARRAY_SIZE(starts); i++)
		journal_free(&starts[i].journal);
	report();
}

/* The first write leaves nothing to commit, so only the flush of the base keeps the second. */
TEST(a_flush_keeps_writes_to_clusters_that_were_committed_before)
{
	struct start start;

	start_create(&start, LOG_COMMITS, false);
	try_sequence(&start, (enum volume_op[]){ OP_WRITE_FUA, OP_WRITE, OP_FLUSH }, 3, 0, NULL);
	journal_free(&start.journal);
	report();
}

TEST(long_seeded_sequences_recover_from_a_crash_at_every_point)
{
	for (uint64_t seed = 0; seed < (is_long_form() ? 10 : 1); seed++) {
		uint64_t random = seed * 0x9e3779b97f4a7c15;
		enum volume_op ops[LONGEST];
		struct start start;

		/* Half of them are I/O. */
		for (size_t i = 0; i < LONGEST; i++)
			ops[i] = seeded_pick(&random,
					     seeded_pick(&random, 3) ? OP_COUNT : OP_FLUSH + 1);
		start_create(&start, 4, seed % 2);
		try_sequence(&start, ops, LONGEST, 0, &random);
		journal_free(&start.journal);
	}
	report();
}

/* The old store is whole, or gone: its root must not outlast the unmapping of its data. */
TEST(a_crash_while_a_store_is_deleted_leaves_all_of_it_or_nothing)
{
	struct recording_disk disk;
	unsigned int whole = 0, gone = 0;
	struct journal journal, next;
	struct start start;

	start_create(&start, LOG_COMMITS, true);
	power_on(&disk, &journal, &start.journal, start.journal.length, 0, 0);
	disk.unmaps = true;
	recording_disk_plug(&disk);
	rpc_require("bdev_lvol_delete_lvstore", "{'lvs_name': 's0'}");
	recording_disk_free(&disk);
	for (size_t i = 0; i < (journal.length + 1) * 8; i++) {
		power_on(&disk, &next, &journal, i / 8, i, 0);
		recording_disk_plug(&disk);
		if (volumes_have_shape(&start.model)) {
			CHECK(i / 8 < journal.length && volumes_have_data(&start.model));
			whole++;
		} else {
			rpc_require("bdev_lvol_create_lvstore",
				    "{'bdev_name': 'Disk0', 'lvs_name': 's0', 'cluster_sz': 4096}");
			gone++;
		}
		power_off(&disk);
	}
	CHECK(whole && gone);
	journal_free(&journal);
	journal_free(&start.journal);
}

/* The rest put a thin volume, as bdev P, through the trials that the other layers go through. */
static bool thin_start(struct life *life, bool may_format)
{
	recording_disk_plug(&life->disks[0]);
	if (may_format) {
		rpc_require("bdev_lvol_create_lvstore",
			    "{'bdev_name': 'Disk0', 'lvs_name': 's', 'cluster_sz': 4096}");
		rpc_require(
			"bdev_lvol_create",
			"{'lvs_name': 's', 'lvol_name': 'v', 'size': 16384, 'thin_provision': true}");
	}
	return bdev_exists("s/v") &&
	       !rpc_try("bdev_passthru_create", "{'name': 'P', 'base_bdev_name': 's/v'}");
}

static void thin_stop(struct life *life)
{
	if (bdev_exists(POWER_BDEV))
		bdev_remove(POWER_BDEV);
}

static void rot_root(struct life *life, uint64_t *random)
{
	life->disks[0].data[seeded_pick(random, 2) * GYRE_STORE_SECOND_COPY + 40] ^= 1;
}

static void toggle_snapshot(struct life *life)
{
	if (bdev_exists("s/old"))
		rpc_try("bdev_lvol_delete", "{'name': 's/old'}");
	else
		rpc_try("bdev_lvol_snapshot", "{'lvol_name': 's/v', 'snapshot_name': 'old'}");
}

static const struct power_op thin_ops[] = {
	{ POWER_WRITE_FUA, 1, 1, 0 },
	{ POWER_UNMAP, 0, 1, 0 },
	{ .kind = POWER_OWN },
};

static const struct power_subject thin_volume = {
	.disks = 1,
	.disk_blocks = MODEL_BLOCKS,
	.spots = { 0, 1, 3 },
	.ops = thin_ops,
	.op_count = GYRE_ARRAY_SIZE(thin_ops),
	.start = thin_start,
	.stop = thin_stop,
	.rot = rot_root,
	.own = toggle_snapshot,
};

TEST(a_failed_commit_and_then_a_power_cut_lose_nothing)
{
	power_cut_after_a_failure(&thin_volume);
}
