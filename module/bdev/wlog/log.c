/*
 * Records and marks. A record counts only once the head mark covers it, and that is written after
 * the record is durable. So whatever a crash tears lies past the head, and anything wrong before
 * the head is damage. A mark is one atomic word, kept twice: a crash leaves each copy old or new,
 * and either will do.
 */
#include "log.h"

#include <string.h>

enum mark {
	MARK_HEAD,
	MARK_TAIL
};

static uint64_t period(const struct log *log)
{
	return (uint64_t)MARKED_LAPS * log->sectors;
}

static uint32_t record_crc(const struct record *record)
{
	uint32_t crc = gyre_crc32c(0, &record->position, sizeof(*record) - sizeof(record->crc));

	return gyre_crc32c(crc, (const char *)record + SECTOR, record->bytes);
}

static void put_record(const struct log *log, uint64_t *head, uint64_t lba, const void *data,
		       uint32_t bytes)
{
	struct record *record = logfile_record(log, *head);

	*record = (struct record){ .position = *head % period(log), .lba = lba, .bytes = bytes };
	memcpy((char *)record + SECTOR, data, bytes);
	record->crc = record_crc(record);
	*head = logfile_next(log, *head);
}

bool logfile_append(const struct log *log, struct span *span, uint64_t lba, const void *data,
		    uint32_t bytes)
{
	uint32_t sectors = 1 + bytes / SECTOR, to_end = log->sectors - span->head % log->sectors;
	uint32_t padding = sectors > to_end ? to_end : 0;

	if (span->head + padding + sectors - span->tail > log->sectors)
		return false;
	if (padding)
		put_record(log, &span->head, 0, data, 0);
	put_record(log, &span->head, lba, data, bytes);
	return true;
}

static size_t mark_offset(unsigned int copy, enum mark mark)
{
	return copy * COPY_SPACING + SECTOR + mark * sizeof(uint64_t);
}

static uint64_t *mark_word(const struct log *log, unsigned int copy, enum mark mark)
{
	return (uint64_t *)(log->medium.image + mark_offset(copy, mark));
}

static uint64_t encode_mark(enum mark mark, uint32_t position)
{
	const uint32_t covered[] = { position, mark };

	return position | (uint64_t)gyre_crc32c(0, covered, sizeof(covered)) << 32;
}

static int write_records(const struct log *log, uint64_t from, uint64_t to)
{
	int rc = 0;

	while (!rc && from < to) {
		uint64_t at = from % log->sectors, count = GYRE_MIN(to - from, log->sectors - at);

		rc = medium_write_out(&log->medium, RING_OFFSET + at * SECTOR, count * SECTOR);
		from += count;
	}
	return rc ? rc : medium_sync(&log->medium);
}

int logfile_commit(const struct log *log, uint64_t from, struct span span)
{
	uint64_t head = encode_mark(MARK_HEAD, span.head % period(log));
	uint64_t tail = encode_mark(MARK_TAIL, span.tail % period(log));
	int rc = from < span.head ? write_records(log, from, span.head) : 0;

	for (unsigned int copy = 0; !rc && copy < 2; copy++) {
		__atomic_store_n(mark_word(log, copy, MARK_HEAD), head, __ATOMIC_RELEASE);
		__atomic_store_n(mark_word(log, copy, MARK_TAIL), tail, __ATOMIC_RELEASE);
		rc = medium_write_out(&log->medium, mark_offset(copy, MARK_HEAD), 2 * sizeof(head));
	}
	return rc ? rc : medium_sync(&log->medium);
}

static uint64_t distance(const struct log *log, uint64_t from, uint64_t to)
{
	return (to + period(log) - from) % period(log);
}

/* The later of the valid copies, which a single commit leaves at most a lap apart. */
static bool read_mark(const struct log *log, enum mark mark, uint64_t *position)
{
	bool found = false;

	for (unsigned int copy = 0; copy < 2; copy++) {
		uint64_t word = *mark_word(log, copy, mark), value = (uint32_t)word;

		if (word != encode_mark(mark, value) || value >= period(log))
			continue;
		if (!found || distance(log, *position, value) <= log->sectors)
			*position = value;
		else if (distance(log, value, *position) > log->sectors)
			return false;
		found = true;
	}
	return found;
}

static bool is_valid(const struct log *log, uint64_t position)
{
	const struct record *record = logfile_record(log, position);

	return record->position == position % period(log) && record->bytes <= MAX_RECORD &&
	       !(record->bytes % log->block_size) &&
	       position % log->sectors + record->bytes / SECTOR < log->sectors &&
	       record->crc == record_crc(record);
}

const char *logfile_scan(const struct log *log, struct span *span)
{
	uint64_t position;

	if (!read_mark(log, MARK_HEAD, &span->head))
		return "its head mark";
	if (!read_mark(log, MARK_TAIL, &span->tail))
		return "its tail mark";
	span->head = span->tail + distance(log, span->tail, span->head);
	if (span->head - span->tail > log->sectors)
		return "its marks";
	for (position = span->tail; position < span->head; position = logfile_next(log, position))
		if (!is_valid(log, position))
			return "a record of an acknowledged write";
	return position == span->head ? NULL : "its last record";
}
