/* The histories, the cuts, and the model of what each sector may hold after one. */
#include "power.h"

#include <gyre/log.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORDS	     (RECORDING_BLOCK / sizeof(uint32_t))
#define SPOT_SECTORS (POWER_SPOT / RECORDING_BLOCK)
#define SECTORS	     (POWER_SPOTS * SPOT_SECTORS)
#define MAX_VERSIONS 48
#define HISTORY_OPS  24
#define NEVER	     UINT32_MAX

/* Times are lengths of the life's journal. */
struct model {
	uint32_t formatted;
	struct versions {
		unsigned int count;
		struct version {
			uint32_t content, began, durable;
			bool failed;
		} items[MAX_VERSIONS];
	} sectors[SECTORS];
};

struct run {
	const struct power_subject *subject;
	struct life life;
	struct model model;
	struct gyre_bdev_handle *handle;
	uint64_t random;
};

static uint32_t last_content = 1000;
static char story[256]; /* what led to this trial */

uint64_t power_seeds(void)
{
	return is_long_form() ? 2 : 1;
}

static void fail(const char *what)
{
	printf("\nafter%s: ", story);
	unit_abandon(what, __FILE__, __LINE__);
}

static void fill_sector(uint32_t *words, uint32_t content, unsigned int sector)
{
	for (uint32_t i = 0; i < WORDS; i++)
		words[i] = i ? content * (i + sector % SPOT_SECTORS * WORDS) : content;
}

static void add_version(struct versions *versions, struct version version)
{
	REQUIRE(versions->count < MAX_VERSIONS);
	versions->items[versions->count++] = version;
}

/* What is left is the last version that was durable, and the later ones that had begun. */
static void model_cut(struct model *model, const struct model *before, size_t cut)
{
	model->formatted = before->formatted <= cut ? 0 : NEVER;
	for (unsigned int sector = 0; sector < SECTORS; sector++) {
		const struct versions *all = &before->sectors[sector];
		struct versions *left = &model->sectors[sector];

		for (const struct version *at = all->items; at < all->items + all->count; at++) {
			if (at->durable <= cut)
				left->count = 0;
			if (at->began <= cut)
				add_version(left,
					    (struct version){ .content = at->content,
							      .durable = left->count ? NEVER : 0,
							      .failed = true });
		}
	}
}

static uint16_t run_on_spots(struct run *run, unsigned int op, unsigned int flags,
			     unsigned int spot, unsigned int spots, void *data)
{
	uint32_t scale = POWER_SPOT / gyre_bdev_get_info(gyre_bdev_of(run->handle))->block_size;

	return bdev_run(run->handle, op, flags, run->subject->spots[spot] * scale,
			(uint64_t)spots * scale, data);
}

static bool may_hold(const struct versions *versions, uint32_t content)
{
	for (unsigned int i = versions->count; i--;) {
		if (versions->items[i].content == content)
			return true;
		if (versions->items[i].durable != NEVER)
			break;
	}
	return false;
}

/* What a recovery serves must be allowed, and from then on must stay. */
static void observe(struct run *run)
{
	uint32_t data[SECTORS][WORDS], expected[WORDS], now = run->life.journal.length;
	unsigned int filled = 0;

	for (unsigned int spot = 0; spot < POWER_SPOTS; spot++) {
		REQUIRE(!run_on_spots(run, GYRE_BDEV_READ, 0, spot, 1, data[spot * SPOT_SECTORS]));
		filled += !gyre_is_zero(data[spot * SPOT_SECTORS], POWER_SPOT);
	}
	for (unsigned int sector = 0; sector < SECTORS; sector++) {
		fill_sector(expected, data[sector][0], sector);
		if (memcmp(expected, data[sector], sizeof(expected)) != 0)
			fail("a sector holds what was written");
		if (!may_hold(&run->model.sectors[sector], data[sector][0]))
			fail("a durable write survives");
		add_version(&run->model.sectors[sector],
			    (struct version){ data[sector][0], .began = now, .durable = now });
	}
	if (run->subject->audit)
		run->subject->audit(&run->life, filled);
}

static bool is_dead(const struct run *run)
{
	return run->life.journal.length >= run->life.journal.dies_at;
}

static bool may_fail(const struct run *run)
{
	return is_dead(run) || run->life.journal.fails_at;
}

static bool start(struct run *run)
{
	if (!run->subject->start(&run->life, run->model.formatted == NEVER))
		return false;
	run->model.formatted = GYRE_MIN(run->model.formatted, run->life.journal.length);
	run->handle = bdev_open_for_writing(POWER_BDEV);
	return true;
}

static void recover(struct run *run)
{
	if (!start(run))
		fail("it recovers");
	observe(run);
}

static void stop(struct run *run)
{
	GYRE_CONTROL_SCOPE;

	REQUIRE(!gyre_bdev_close(run->handle, NULL));
	run->handle = NULL;
	run->subject->stop(&run->life);
	for (unsigned int i = 0; i < run->subject->disks; i++)
		if (gyre_bdev_find(run->life.disks[i].name, NULL))
			bdev_remove(run->life.disks[i].name);
}

static void all_is_durable(struct run *run)
{
	for (struct versions *all = run->model.sectors; all < run->model.sectors + SECTORS; all++)
		for (struct version *at = all->items; at < all->items + all->count; at++)
			if (!at->failed)
				at->durable = GYRE_MIN(at->durable, run->life.journal.length);
}

static void change(struct run *run, const struct power_op *op)
{
	static const uint8_t bdev_ops[] = { [POWER_WRITE] = GYRE_BDEV_WRITE,
					    [POWER_WRITE_FUA] = GYRE_BDEV_WRITE,
					    [POWER_UNMAP] = GYRE_BDEV_UNMAP,
					    [POWER_ZEROES] = GYRE_BDEV_WRITE_ZEROES };
	bool writes = bdev_ops[op->kind] == GYRE_BDEV_WRITE, fua = op->kind == POWER_WRITE_FUA;
	struct version version = { .began = run->life.journal.length, .durable = NEVER };
	unsigned int sectors = op->spots * SPOT_SECTORS;
	uint32_t data[SECTORS][WORDS];

	if (writes)
		version.content = op->content ?: ++last_content;
	for (unsigned int i = 0; i < sectors; i++)
		fill_sector(data[i], version.content, i);
	version.failed = run_on_spots(run, bdev_ops[op->kind], fua ? GYRE_BDEV_FUA : 0, op->spot,
				      op->spots, writes ? data : NULL);
	REQUIRE(!version.failed || may_fail(run));
	if (!version.failed &&
	    (fua || !gyre_bdev_get_info(gyre_bdev_of(run->handle))->volatile_cache))
		version.durable = run->life.journal.length;
	for (unsigned int i = 0; i < sectors; i++)
		add_version(&run->model.sectors[op->spot * SPOT_SECTORS + i], version);
}

static void perform(struct run *run, const struct power_op *op)
{
	if (op->kind == POWER_RESTART) {
		stop(run);
		all_is_durable(run);
		recover(run);
	} else if (op->kind == POWER_OWN) {
		run->subject->own(&run->life);
	} else if (op->kind != POWER_FLUSH) {
		change(run, op);
	} else if (!bdev_run(run->handle, GYRE_BDEV_FLUSH, 0, 0, 0, NULL)) {
		all_is_durable(run);
	} else {
		REQUIRE(may_fail(run));
	}
}

/* The life that follows a cut in before, or the first one. */
static struct run *run_create(const struct power_subject *subject, const struct run *before,
			      size_t cut, uint64_t seed)
{
	struct run *run = calloc(1, sizeof(*run));

	REQUIRE(run);
	run->subject = subject;
	run->random = seed;
	run->life.before = before ? &before->life : NULL;
	journal_init(&run->life.journal, before ? &before->life.journal : NULL, cut, seed);
	for (unsigned int i = 0; i < subject->disks; i++)
		recording_disk_init(&run->life.disks[i], &run->life.journal, i,
				    subject->disk_blocks);
	if (subject->born)
		subject->born(&run->life);
	run->model.formatted = NEVER;
	if (before)
		model_cut(&run->model, &before->model, cut);
	for (unsigned int sector = 0; !before && sector < SECTORS; sector++)
		add_version(&run->model.sectors[sector], (struct version){ 0 });
	return run;
}

static void run_destroy(struct run *run)
{
	if (run->subject->buried)
		run->subject->buried(&run->life);
	for (unsigned int i = 0; i < run->subject->disks; i++)
		recording_disk_free(&run->life.disks[i]);
	journal_free(&run->life.journal);
	free(run);
}

static struct run *run_after(struct run *before, size_t cut)
{
	return run_create(before->subject, before, cut, seeded_pick(&before->random, INT32_MAX));
}

/* With rot, the store may be refused. What is served must be right all the same. */
static void last_cut(struct run *before, size_t cut, bool rot)
{
	struct run *run = run_after(before, cut);

	rot &= !run->model.formatted;
	if (rot)
		run->subject->rot(&run->life, &run->random);
	if (start(run))
		observe(run);
	else if (!rot)
		fail("it recovers");
	stop(run);
	run_destroy(run);
}

/* Writes that would take up any space that the recovery has wrongly found free. */
static void go_on(struct run *run)
{
	perform(run, &(struct power_op){ POWER_WRITE, 1, 1, 0 });
	perform(run, &(struct power_op){ POWER_WRITE_FUA, 2, 1, 0 });
}

static void cut_twice(struct run *before, size_t cut)
{
	struct run *run = run_after(before, cut);
	size_t recovered;

	recover(run);
	recovered = run->life.journal.length;
	go_on(run);
	stop(run);
	for (size_t again = 0; is_long_form() && again < recovered; again++)
		last_cut(run, again, false);
	last_cut(run, seeded_pick(&run->random, recovered + 1), false);
	last_cut(run,
		 recovered +
			 seeded_pick(&run->random, 2) *
				 seeded_pick(&run->random, run->life.journal.length - recovered),
		 true);
	run_destroy(run);
}

/* Stops and destroys a run, and in between cuts it at every point from that one to now. */
static void cut_everywhere(struct run *run, size_t from)
{
	size_t end = run->life.journal.length, told = strlen(story);

	stop(run);
	for (size_t cut = from; cut <= end; cut++) {
		snprintf(story + told, sizeof(story) - told, ", cut %zu of %zu", cut, end);
		cut_twice(run, cut);
		last_cut(run, cut, true);
	}
	run_destroy(run);
}

/* Two of its spots have data, which is content 1 and content 2. */
static struct run *run_prepare(const struct power_subject *subject, uint64_t seed)
{
	struct run *run;

	gyre_log_set_level(GYRE_LOG_STDERR, GYRE_LOG_DISABLED);
	unit_start_reactors(1);
	run = run_create(subject, NULL, 0, seed);
	recover(run);
	perform(run, &(struct power_op){ POWER_WRITE, 0, 1, 1 });
	perform(run, &(struct power_op){ POWER_WRITE, 2, 1, 2 });
	perform(run, &(struct power_op){ .kind = POWER_FLUSH });
	return run;
}

/* The shorter sequences have had the cuts before its last operation. */
static void cut_sequence(const struct power_subject *subject, unsigned int length, uint64_t number)
{
	struct run *run = run_prepare(subject, number * 4 + length);
	size_t from = subject->cut_formatting ? 0 : run->model.formatted;
	char *end = story + sprintf(story, " operations");

	for (unsigned int i = 0; i < length; i++, number /= subject->op_count) {
		end += sprintf(end, " %u", (unsigned int)(number % subject->op_count));
		from = run->life.journal.length;
		perform(run, &subject->ops[number % subject->op_count]);
	}
	cut_everywhere(run, from);
}

void power_cut_every_sequence(const struct power_subject *subject)
{
	uint64_t count = 1;

	/* Nothing else cuts the formatting, so that gets several seeds. */
	for (uint64_t seed = 0; seed < (subject->cut_formatting ? 6 : 1); seed++)
		cut_sequence(subject, 0, seed);
	for (unsigned int length = 1; length <= (is_long_form() ? 3 : 2); length++) {
		count *= subject->op_count;
		for (uint64_t number = 0; number < count; number++)
			cut_sequence(subject, length, number);
	}
}

void power_cut_seeded_histories(const struct power_subject *subject)
{
	for (uint64_t seed = 0; seed < power_seeds(); seed++) {
		struct run *run = run_prepare(subject, seed);
		size_t from = run->life.journal.length;

		sprintf(story, " history %u", (unsigned int)seed);
		for (unsigned int i = 0; i < HISTORY_OPS; i++)
			perform(run, &subject->ops[seeded_pick(&run->random, subject->op_count)]);
		cut_everywhere(run, from);
	}
}

/* False once the process lives to the end. Few fates show a missing flush, so many are tried. */
static bool crash_and_cut(const struct power_subject *subject, size_t entries)
{
	struct run *run = run_prepare(subject, entries);
	size_t from, end;
	bool died;

	sprintf(story, " a crash %zu entries into a write", entries);
	run->life.journal.dies_at = run->life.journal.length + entries;
	perform(run, &(struct power_op){ POWER_WRITE, 0, 1, 0 });
	perform(run, &(struct power_op){ POWER_WRITE_FUA, 2, 1, 0 });
	died = is_dead(run);
	stop(run);
	run->life.journal.dies_at = SIZE_MAX;
	from = run->life.journal.length;
	/* What it serves may lie in a cache, until a flush. */
	REQUIRE(start(run) && !bdev_run(run->handle, GYRE_BDEV_FLUSH, 0, 0, 0, NULL));
	observe(run);
	end = run->life.journal.length;
	stop(run);
	for (size_t cut = from; cut <= end; cut++)
		for (unsigned int fate = 0; fate < 4 * power_seeds(); fate++)
			last_cut(run, cut, fate % 4 == 3);
	run_destroy(run);
	return died;
}

void power_cut_after_a_crash(const struct power_subject *subject)
{
	for (size_t entries = 0; crash_and_cut(subject, entries); entries++)
		;
}

/* False once the operation ends before that point. */
static bool fail_and_cut(const struct power_subject *subject, const struct power_op *op,
			 size_t entries, int failures)
{
	struct run *run = run_prepare(subject, entries + 100 * failures);
	struct journal *journal = &run->life.journal;
	size_t from, end;
	bool failed;

	sprintf(story, " %d failures, %zu entries into operation %td", failures, entries,
		op - subject->ops);
	perform(run, &(struct power_op){ POWER_WRITE, 2, 1, 0 });
	journal->fails_at = from = journal->length + entries;
	journal->failures_left = failures;
	perform(run, op);
	failed = journal->failures_left < failures;
	/* The next commit differs from the one that failed, and must cover what that did not. */
	if (failed) {
		perform(run, &(struct power_op){ POWER_WRITE, 1, 1, 0 });
		perform(run, &(struct power_op){ .kind = POWER_FLUSH });
		perform(run, &(struct power_op){ POWER_WRITE_FUA, 0, 1, 0 });
	}
	end = journal->length;
	stop(run);
	for (size_t cut = from; failed && cut <= end; cut++)
		for (unsigned int fate = 0; fate < (is_long_form() ? 4 : 1); fate++)
			last_cut(run, cut, fate == 3);
	run_destroy(run);
	return failed;
}

/* The later failures meet the attempt to undo the first. */
void power_cut_after_a_failure(const struct power_subject *subject)
{
	int most = is_long_form() ? 3 : 1, trials = 0;

	for (const struct power_op *op = subject->ops; op < subject->ops + subject->op_count; op++)
		for (int failures = 1; op->kind != POWER_RESTART && failures <= most; failures += 2)
			for (size_t at = 0; fail_and_cut(subject, op, at, failures); at++)
				trials++;
	CHECK(trials);
}
