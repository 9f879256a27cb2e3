/* The recording disk, and the replay of its journal up to a power cut. */
#include "recording_disk.h"
#include "bdev/examine.h"

#include <gyre/bdev_layer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define MAX_ENTRIES (1u << 16)

struct journal_entry {
	unsigned int disk;
	bool flush, fua;
	uint64_t lba, blocks;
	char *data; /* NULL for zeroes */
};

unsigned int seeded_pick(uint64_t *state, unsigned int limit)
{
	*state = *state * 6364136223846793005U + 1442695040888963407U;
	return (*state >> 33) % limit;
}

bool is_long_form(void)
{
	const char *value = getenv("GYRE_LONG");

	return value && *value;
}

void journal_init(struct journal *journal, const struct journal *before, size_t cut, uint64_t seed)
{
	*journal = (struct journal){ .lock = PTHREAD_MUTEX_INITIALIZER,
				     .entries = malloc(MAX_ENTRIES * sizeof(*journal->entries)),
				     .dies_at = SIZE_MAX,
				     .before = before,
				     .cut = cut,
				     .seed = seed };
	REQUIRE(journal->entries);
}

void journal_free(struct journal *journal)
{
	for (size_t i = 0; i < journal->length; i++)
		free(journal->entries[i].data);
	free(journal->entries);
}

size_t journal_note(struct journal *journal)
{
	size_t place;

	pthread_mutex_lock(&journal->lock);
	place = journal->length;
	REQUIRE(place < MAX_ENTRIES);
	journal->entries[place] = (struct journal_entry){ 0 };
	journal->length++;
	pthread_mutex_unlock(&journal->lock);
	return place;
}

static void apply(const struct journal_entry *entry, uint64_t block, char *image)
{
	char *to = image + (entry->lba + block) * RECORDING_BLOCK;

	if (entry->data)
		memcpy(to, entry->data + block * RECORDING_BLOCK, RECORDING_BLOCK);
	else if (!gyre_is_zero(to, RECORDING_BLOCK)) /* which leaves untouched pages unallocated */
		memset(to, 0, RECORDING_BLOCK);
}

/* Makes the image what the disk held when the life that this journal records began. */
static void replay(const struct journal *journal, unsigned int disk, char *image)
{
	const struct journal *past = journal->before;
	uint64_t random = journal->seed * 0x9e3779b97f4a7c15 + disk;
	size_t flushed = 0;

	if (!past)
		return;
	replay(past, disk, image);
	for (size_t i = 0; i < journal->cut; i++)
		if (past->entries[i].disk == disk && past->entries[i].flush)
			flushed = i;
	for (size_t i = 0; i <= journal->cut && i < past->length; i++) {
		const struct journal_entry *entry = &past->entries[i];
		enum {
			LOST,
			TORN,
			WHOLE
		} fate = seeded_pick(&random, 3);

		if (entry->disk != disk)
			continue;
		if (i < flushed || (entry->fua && i < journal->cut))
			fate = WHOLE;
		for (uint64_t block = 0; fate != LOST && block < entry->blocks; block++)
			if (fate == WHOLE || seeded_pick(&random, 2))
				apply(entry, block, image);
	}
}

static void record(struct recording_disk *disk, const struct gyre_bdev_request *request, bool fua)
{
	struct journal_entry entry = { .disk = disk->number,
				       .flush = request->op == GYRE_BDEV_FLUSH,
				       .fua = fua,
				       .lba = request->cursor };
	struct gyre_iov_cursor data = { request->iov, 0 };
	struct journal *journal = disk->journal;

	entry.blocks = entry.flush ? 0 : request->blocks;
	if (request->op == GYRE_BDEV_WRITE) {
		entry.data = malloc(request->blocks * RECORDING_BLOCK);
		REQUIRE(entry.data);
		gyre_iov_gather(entry.data, &data, request->blocks * RECORDING_BLOCK);
	}
	if (disk->bad_block - entry.lba < entry.blocks)
		disk->bad_block = UINT64_MAX;
	pthread_mutex_lock(&journal->lock);
	for (uint64_t block = 0; block < entry.blocks; block++)
		apply(&entry, block, disk->data);
	REQUIRE(journal->length < MAX_ENTRIES);
	journal->entries[journal->length] = entry;
	journal->length++;
	pthread_mutex_unlock(&journal->lock);
}

/* A write that fails reaches the cache, from which a power cut may or may not take it. */
static uint16_t change(struct recording_disk *disk, const struct gyre_bdev_request *request)
{
	struct journal *journal = disk->journal;
	bool fails = journal->length >= journal->fails_at && journal->failures_left > 0;

	journal->failures_left -= fails;
	if (!fails || request->op != GYRE_BDEV_FLUSH)
		record(disk, request, !fails && (request->flags & GYRE_BDEV_FUA));
	return fails ? GYRE_STATUS_WRITE_FAULT : GYRE_STATUS_SUCCESS;
}

static void recording_submit(void *device, void *core, struct gyre_bdev_request *request)
{
	struct gyre_iov_cursor data = { request->iov, 0 };
	struct recording_disk *disk = device;
	uint16_t status = GYRE_STATUS_SUCCESS;

	disk->reads += request->op == GYRE_BDEV_READ;
	if (disk->broken || disk->journal->length >= disk->journal->dies_at ||
	    (request->op == GYRE_BDEV_WRITE && request->cursor < disk->unwritable_below))
		status = GYRE_STATUS_INTERNAL_ERROR;
	else if (request->op != GYRE_BDEV_READ)
		status = change(disk, request);
	else if (disk->bad_block - request->cursor < request->blocks)
		status = GYRE_STATUS_UNRECOVERED_READ_ERROR;
	else
		gyre_iov_scatter(&data, disk->data + request->cursor * RECORDING_BLOCK,
				 request->blocks * RECORDING_BLOCK);
	gyre_bdev_complete(request, status);
}

void recording_disk_init(struct recording_disk *disk, struct journal *journal, unsigned int number,
			 uint64_t blocks)
{
	/* A crash test makes thousands of small ones, and would spend its time in page faults. */
	int populate = blocks * RECORDING_BLOCK <= 1536 << 10 ? MAP_POPULATE : 0;

	*disk = (struct recording_disk){
		.journal = journal,
		.number = number,
		.data = mmap(NULL, blocks * RECORDING_BLOCK, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | populate, -1, 0),
		.blocks = blocks,
		.bad_block = UINT64_MAX,
	};
	REQUIRE(disk->data != MAP_FAILED);
	snprintf(disk->name, sizeof(disk->name), "Disk%u", number);
	replay(journal, number, disk->data);
}

void recording_disk_plug(struct recording_disk *disk)
{
	static const struct gyre_bdev_driver driver = { .size = sizeof(driver),
							.name = "recording",
							.submit = recording_submit };
	struct gyre_bdev_info info = {
		.size = sizeof(info),
		.name = disk->name,
		.block_size = RECORDING_BLOCK,
		.volatile_cache = true,
		.fua = true,
		.ops = BASIC_OPS | GYRE_BDEV_OP_BIT(GYRE_BDEV_FLUSH) |
		       GYRE_BDEV_OP_BIT(GYRE_BDEV_WRITE_ZEROES),
	};

	if (disk->unmaps)
		info.ops |= GYRE_BDEV_OP_BIT(GYRE_BDEV_UNMAP);
	info.unmap_zeroes = disk->unmaps;
	unit_start_reactors(2);
	gyre_uuid_derive(&info.uuid, NULL, disk->name, strlen(disk->name));
	REQUIRE(!gyre_bdev_register(&driver, disk, &info, disk->blocks, NULL, NULL));
	bdev_wait_for_examine();
}

void recording_disk_free(struct recording_disk *disk)
{
	GYRE_CONTROL_SCOPE;

	if (gyre_bdev_find(disk->name, NULL))
		bdev_remove(disk->name);
	munmap(disk->data, disk->blocks * RECORDING_BLOCK);
}
