/*
 * The log's format: a ring of records, and marks that say which of them count. docs/formats.md
 * specifies it. A position counts sectors of the ring, and in memory it only grows.
 */
#ifndef WLOG_LOG_H
#define WLOG_LOG_H

#include "medium.h"

#include <gyre/bdev.h>

#define SECTOR		512
#define MAX_RECORD	(128u << 10) /* bytes of data */
#define MAX_LOG_MIB	(128u << 10) /* so that a mark's position fits in 32 bits */
#define RING_OFFSET	8192
#define COPY_SPACING	(RING_OFFSET / 2) /* between the two pages before the ring */
#define WITNESSED_BYTES (128u << 10)	  /* at the start of the base */
#define MARKED_LAPS	16		  /* positions are stored modulo this many laps */

/* The start of a record's first sector. Its data fills the following ones, and never wraps. */
struct record {
	uint32_t crc; /* of the rest of this, and the data */
	uint32_t position;
	uint64_t lba;
	uint32_t bytes; /* 0 for padding up to the end of the ring */
	uint32_t reserved;
};

struct log {
	struct medium medium;
	uint32_t sectors; /* in the ring */
	uint32_t block_size;
};

/* The records from tail up to head. */
struct span {
	uint64_t tail, head;
};

struct log_options {
	const char *path;
	uint32_t size_mib; /* 0 for what it has, or a default */
	bool force, must_exist, replace_foreign, replay_anyway;
};

static inline struct record *logfile_record(const struct log *log, uint64_t position)
{
	return (struct record *)(log->medium.image + RING_OFFSET +
				 position % log->sectors * SECTOR);
}

/* The position after a record's. */
static inline uint64_t logfile_next(const struct log *log, uint64_t position)
{
	uint32_t bytes = logfile_record(log, position)->bytes;

	return position + (bytes ? 1 + bytes / SECTOR : log->sectors - position % log->sectors);
}

/* log.c */

/* Adds a record to the image and moves the head, or is false if there is no room. */
bool logfile_append(const struct log *log, struct span *span, uint64_t lba, const void *data,
		    uint32_t bytes);
/* Makes the records since from durable, and then marks that span. 0 or -errno. It may block. */
int logfile_commit(const struct log *log, uint64_t from, struct span span);
/* Finds the marked span and checks its records. NULL, or what is damaged. */
const char *logfile_scan(const struct log *log, struct span *span);

/* witness.c: the first two block, and give 0 or -errno. */

/* Before the tail mark moves past these records. */
int witness_note(const struct log *log, struct span passed);
/* Before the base's head changes in a way that is not logged. */
int witness_forget(const struct log *log);
bool witness_exists(const struct log *log);
/* -ESTALE if something other than this log has written to the base. */
int witness_check(const struct log *log, struct span span, struct gyre_bdev_handle *base,
		  struct gyre_error *err);

/* log_open.c */

/*
 * Loads or formats the log of a base, and gives the span to replay. It writes nothing to a log that
 * it refuses. On success medium_close follows. For a thread that has dropped the control lock.
 */
int logfile_open(struct log *log, const struct log_options *options, struct gyre_bdev_handle *base,
		 struct span *span, struct gyre_error *err);

#endif
