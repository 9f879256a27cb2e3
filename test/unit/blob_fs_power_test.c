/* Cuts the power under the file layer at every point, and again during the recovery. */
#include "power.h"

#include <gyre/blob_fs.h>
#include <gyre/log.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CLUSTER	    4096
#define DISK_BLOCKS 3072
#define FILE_MAX    (4 * CLUSTER)
#define STATES	    64
#define HISTORY	    20

static const char *const names[] = { "a", "b" };

enum op {
	APPEND,
	OVERWRITE,
	SYNC,
	SHRINK,
	GROW,
	MAKE_B,
	RENAME_B_TO_A,
	DELETE_A,
	OPS
};

/* The two names' files after one step, which ended at this length of the journal. */
static struct state {
	size_t at;
	struct model {
		unsigned int id; /* 0 if there is none */
		size_t size, durable_size;
		unsigned int synced; /* the last state whose data is durable */
		char data[FILE_MAX];
	} files[2];
} states[STATES], *now;

struct mount {
	struct journal journal;
	struct recording_disk disk;
	struct gyre_bdev_handle *base;
	struct gyre_blob_store *store;
	struct gyre_fs *fs;
	struct gyre_file *files[2];
};

static void power_on(struct mount *mount, const struct mount *before, size_t cut, uint64_t seed)
{
	const struct gyre_bdev_open_options mine = { sizeof(mine), .write = true,
						     .exclusive = true };
	const struct gyre_blob_store_options options = { .size = sizeof(options),
							 .type = GYRE_FS_TYPE,
							 .cluster_size = CLUSTER };

	*mount = (struct mount){ 0 };
	journal_init(&mount->journal, before ? &before->journal : NULL, cut, seed);
	recording_disk_init(&mount->disk, &mount->journal, 0, DISK_BLOCKS);
	recording_disk_plug(&mount->disk);
	REQUIRE(!gyre_bdev_open(mount->disk.name, &mine, &mount->base, NULL));
	REQUIRE(before ? !gyre_blob_store_load(mount->base, GYRE_FS_TYPE, &mount->store, NULL)
		       : !gyre_blob_store_format(mount->base, &options, &mount->store, NULL));
	REQUIRE(!gyre_fs_mount(mount->store, &mount->fs, NULL));
}

static void close_file(struct mount *mount, unsigned int n)
{
	REQUIRE(!mount->files[n] || !gyre_file_close(mount->files[n], NULL));
	mount->files[n] = NULL;
}

/* The journal stays, for the cuts. */
static void power_off(struct mount *mount)
{
	close_file(mount, 0);
	close_file(mount, 1);
	REQUIRE(!gyre_fs_unmount(mount->fs, NULL) && !gyre_blob_store_unload(mount->store, NULL));
	REQUIRE(!gyre_bdev_close(mount->base, NULL));
	recording_disk_free(&mount->disk);
}

/* Call this after each step, and then change the model to match. */
static struct model *next_state(const struct mount *mount, unsigned int n)
{
	REQUIRE(now + 1 < states + STATES);
	now[1] = now[0];
	(++now)->at = mount->journal.length;
	return &now->files[n];
}

static void model_sync(struct model *file)
{
	file->durable_size = file->size;
	file->synced = now - states;
}

static void create(struct mount *mount, unsigned int n)
{
	if (mount->files[n])
		return;
	REQUIRE(!gyre_fs_create(mount->fs, names[n], &mount->files[n], NULL));
	*next_state(mount, n) = (struct model){ 0 };
	now->files[n].id = now->files[n].synced = now - states;
}

static void write_at(struct mount *mount, unsigned int n, size_t offset, size_t length)
{
	struct model *file;
	char data[FILE_MAX];

	length = GYRE_MIN(length, FILE_MAX - offset);
	for (size_t i = 0; i < length; i++)
		data[i] = (char)((now - states) * 3 + i % 3 + 1);
	REQUIRE(!gyre_file_write(mount->files[n], data, length, offset, NULL));
	file = next_state(mount, n);
	memcpy(file->data + offset, data, length);
	file->size = GYRE_MAX(file->size, offset + length);
}

static void truncate_a(struct mount *mount, size_t size)
{
	struct model *file;

	REQUIRE(!gyre_file_truncate(mount->files[0], size, NULL));
	file = next_state(mount, 0);
	memset(file->data + size, 0, FILE_MAX - size);
	file->size = size;
	model_sync(file);
}

static void perform(struct mount *mount, enum op op)
{
	size_t size = now->files[0].size;

	create(mount, op == MAKE_B || op == RENAME_B_TO_A);
	if (op == APPEND) {
		write_at(mount, 0, size, 3333);
	} else if (op == OVERWRITE) {
		write_at(mount, 0, 700, 4000);
	} else if (op == SYNC) {
		REQUIRE(!gyre_file_sync(mount->files[0], NULL));
		model_sync(next_state(mount, 0));
	} else if (op == SHRINK || op == GROW) {
		truncate_a(mount, op == SHRINK ? size / 3 : GYRE_MIN(size + 4500, FILE_MAX));
	} else if (op == MAKE_B) {
		write_at(mount, 1, 100, 4500);
	} else {
		close_file(mount, 0);
		model_sync(next_state(mount, 0));
		REQUIRE(op == DELETE_A ? !gyre_fs_delete(mount->fs, "a", NULL)
				       : !gyre_fs_rename(mount->fs, "b", "a", NULL));
		*next_state(mount, 0) = (struct model){ 0 };
		if (op == DELETE_A)
			return;
		now->files[0] = now->files[1];
		now->files[1] = (struct model){ 0 };
		model_sync(&now->files[0]);
		mount->files[0] = mount->files[1];
		mount->files[1] = NULL;
	}
}

/* Each byte is as it was at the last sync, or at some time from then until latest. */
static bool is_as_in(struct gyre_file *file, const struct model *model, const struct state *latest)
{
	char data[FILE_MAX];

	if (!file || !model->id)
		return !file && !model->id;
	if (gyre_file_read(file, data, FILE_MAX, 0, NULL) != (int64_t)model->durable_size)
		return false;
	for (size_t i = 0; i < model->durable_size; i++) {
		bool seen = false;

		for (const struct state *at = states + model->synced; !seen && at <= latest; at++)
			for (const struct model *then = at->files; then < at->files + 2; then++)
				seen |= then->id == model->id && i < then->size &&
					then->data[i] == data[i];
		if (!seen)
			return false;
	}
	return true;
}

/* No cluster is kept past a file's end, and nothing that lay there shows when it grows. */
static void audit(struct mount *mount)
{
	struct gyre_blob_store_info info = { .size = sizeof(info) };
	uint64_t clusters = 0;
	char data[FILE_MAX];

	gyre_control_lock();
	gyre_blob_store_get_info(mount->store, &info);
	gyre_control_unlock();
	for (struct gyre_file **file = mount->files; file < mount->files + 2; file++) {
		uint64_t size = *file ? gyre_file_size(*file) : 0;

		if (!*file)
			continue;
		clusters += GYRE_DIV_UP(size, CLUSTER);
		REQUIRE(!gyre_file_write(*file, "", 1, size + FILE_MAX, NULL));
		REQUIRE(gyre_file_read(*file, data, FILE_MAX, size, NULL) == FILE_MAX);
		REQUIRE(gyre_is_zero(data, FILE_MAX));
	}
	REQUIRE(info.data_clusters - info.free_clusters <= clusters);
}

/* The step that was under way at the first cut has happened, or has not. */
static void check(struct mount *mount, size_t first_cut)
{
	const struct state *done = states, *latest;
	bool matches = false;

	while (done < now && done[1].at <= first_cut)
		done++;
	for (latest = done; latest < now && latest->at <= first_cut;)
		latest++;
	for (unsigned int n = 0; n < 2; n++)
		gyre_fs_open(mount->fs, names[n], &mount->files[n], NULL);
	for (const struct state *state = done; state <= latest; state++)
		matches |= is_as_in(mount->files[0], &state->files[0], latest) &&
			   is_as_in(mount->files[1], &state->files[1], latest);
	if (!matches)
		printf("\ncut %zu, after step %td: ", first_cut, done - states);
	REQUIRE(matches);
}

static void cut_twice(const struct mount *first, size_t cut, uint64_t *random)
{
	struct mount second, third;
	size_t recovered, again;

	power_on(&second, first, cut, seeded_pick(random, INT32_MAX));
	check(&second, cut);
	recovered = second.journal.length;
	audit(&second);
	power_off(&second);
	again = seeded_pick(random, recovered + 1);
	power_on(&third, &second, again, seeded_pick(random, INT32_MAX));
	check(&third, cut);
	power_off(&third);
	journal_free(&third.journal);
	journal_free(&second.journal);
}

/* The digits of plan are the operations. Shorter plans have had the cuts before cut_from. */
static void run_plan(uint64_t plan, unsigned int length, unsigned int cut_from)
{
	uint64_t random = plan * 64 + length;
	struct mount mount;
	size_t from = 0, end;

	gyre_log_set_level(GYRE_LOG_STDERR, GYRE_LOG_DISABLED);
	power_on(&mount, NULL, 0, 0);
	*(now = states) = (struct state){ 0 };
	perform(&mount, OVERWRITE);
	perform(&mount, SYNC);
	for (unsigned int i = 0; i < length; i++, plan /= OPS) {
		from = i == cut_from ? mount.journal.length : from;
		perform(&mount, plan % OPS);
	}
	end = mount.journal.length;
	/* Closing is a step too, and its first write may be the one that is cut. */
	for (unsigned int n = 0; n < 2; n++) {
		close_file(&mount, n);
		model_sync(next_state(&mount, n));
	}
	power_off(&mount);
	for (size_t cut = from; cut <= end; cut++)
		cut_twice(&mount, cut, &random);
	journal_free(&mount.journal);
}

TEST(every_short_sequence_survives_a_power_cut_at_any_point)
{
	uint64_t plans = OPS;

	for (unsigned int length = 1; length <= (power_seeds() > 1 ? 3 : 2); length++, plans *= OPS)
		for (uint64_t plan = 0; plan < plans; plan++)
			run_plan(plan, length, length - 1);
}

TEST(long_histories_survive_a_power_cut_at_any_point)
{
	for (uint64_t seed = 1; seed <= power_seeds(); seed++)
		run_plan(seed * 0x9e3779b97f4a7c15, HISTORY, 0);
}
