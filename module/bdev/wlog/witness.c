/*
 * Notices a base that was written by itself while its log held writes. The log keeps a checksum of
 * what it last drained to each sector of the base's head, where file systems and stores keep what
 * they update first. A checksum is durable before the tail passes its record, and until then the
 * sector may hold anything.
 */
#include "log.h"

#include <gyre/bdev_store.h>
#include <gyre/control.h>
#include <stdlib.h>
#include <string.h>

#define SECTORS	   (WITNESSED_BYTES / SECTOR)
#define TABLE_SIZE (SECTORS * sizeof(uint32_t))
#define UNKNOWN	   0

static size_t table_offset(unsigned int copy)
{
	return copy * COPY_SPACING + 2 * SECTOR;
}

static uint32_t *table_of(const struct log *log, unsigned int copy)
{
	return (uint32_t *)(log->medium.image + table_offset(copy));
}

static int write_tables(const struct log *log)
{
	int rc = 0;

	for (unsigned int copy = 0; !rc && copy < 2; copy++)
		rc = medium_write_out(&log->medium, table_offset(copy), TABLE_SIZE);
	return rc ? rc : medium_sync(&log->medium);
}

/* How many of a record's sectors are witnessed, and in first the base's sector where they start. */
static uint32_t overlap(const struct log *log, const struct record *record, uint64_t *first)
{
	*first = record->lba * (log->block_size / SECTOR);
	return *first < SECTORS ? GYRE_MIN(record->bytes / SECTOR, SECTORS - *first) : 0;
}

int witness_note(const struct log *log, struct span passed)
{
	bool changed = false;

	for (uint64_t at = passed.tail, first; at < passed.head; at = logfile_next(log, at)) {
		for (uint32_t i = overlap(log, logfile_record(log, at), &first); i; i--) {
			table_of(log, 0)[first + i - 1] = table_of(log, 1)[first + i - 1] =
				gyre_crc32c(0, logfile_record(log, at + i), SECTOR);
			changed = true;
		}
	}
	return changed ? write_tables(log) : 0;
}

bool witness_exists(const struct log *log)
{
	return !gyre_is_zero(table_of(log, 0), TABLE_SIZE) ||
	       !gyre_is_zero(table_of(log, 1), TABLE_SIZE);
}

int witness_forget(const struct log *log)
{
	for (unsigned int copy = 0; copy < 2; copy++)
		memset(table_of(log, copy), UNKNOWN, TABLE_SIZE);
	return write_tables(log);
}

/* Marks the sectors whose data the log knows, and returns the number after the last. */
static uint32_t find_known(const struct log *log, struct span span, bool *known)
{
	uint32_t end = SECTORS;

	for (uint32_t i = 0; i < SECTORS; i++)
		known[i] = table_of(log, 0)[i] != UNKNOWN && table_of(log, 1)[i] != UNKNOWN;
	for (uint64_t at = span.tail, first; at < span.head; at = logfile_next(log, at))
		for (uint32_t i = overlap(log, logfile_record(log, at), &first); i; i--)
			known[first + i - 1] = false;
	while (end && !known[end - 1])
		end--;
	return end;
}

/* What lies past the end of a base that has shrunk comes out as zeroes. */
static int read_head(struct gyre_bdev_handle *base, uint32_t block_size, char *head, size_t size,
		     struct gyre_error *err)
{
	GYRE_CONTROL_SCOPE;

	size = GYRE_MIN(size, gyre_bdev_blocks(gyre_bdev_of(base)) * block_size);
	return gyre_bdev_read_data(base, 0, head, size, err);
}

int witness_check(const struct log *log, struct span span, struct gyre_bdev_handle *base,
		  struct gyre_error *err)
{
	bool known[SECTORS];
	size_t count = find_known(log, span, known);
	char *head;
	int rc;

	if (!count)
		return 0;
	head = calloc(count, SECTOR);
	rc = head ? read_head(base, log->block_size, head, count * SECTOR, err)
		  : gyre_fail_nomem(err);
	for (size_t i = 0; !rc && i < count; i++) {
		uint32_t crc = gyre_crc32c(0, head + i * SECTOR, SECTOR);

		if (known[i] && crc != table_of(log, 0)[i] && crc != table_of(log, 1)[i])
			rc = gyre_fail(
				err, -ESTALE,
				"bdev \"%s\" has changed at byte %zu since write log \"%s\" was in front of it; "
				"give force to discard the log's writes, or replay_anyway to put them over the newer data",
				gyre_bdev_get_info(gyre_bdev_of(base))->name, i * SECTOR,
				log->medium.path);
	}
	free(head);
	return rc;
}
