/* Decides whether a file is this base's log, may become it, or must be left alone. */
#include "log.h"

#include <gyre/bdev_store.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define MAGIC	    "GYREWLOG"
#define VERSION	    1
#define DEFAULT_MIB 64
#define MIB	    (1u << 20)
#define CURE	    "give force to overwrite it"

/* It never changes, and starts each of the two pages before the ring. */
struct log_superblock {
	char magic[8];
	uint32_t version;
	uint32_t crc; /* of all the other bytes */
	struct gyre_uuid base_uuid;
	uint32_t block_size, size_mib;
	uint8_t reserved[472];
};

_Static_assert(sizeof(struct log_superblock) == SECTOR, "the size is part of the format");
_Static_assert(sizeof(struct record) == 24, "so is this");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");

static size_t copy_offset(unsigned int copy)
{
	return copy * COPY_SPACING;
}

/* -ENODATA if the file has none. The file is not loaded yet, since it may be anything. */
static int read_superblock(const struct medium *medium, struct log_superblock *sb,
			   struct gyre_error *err)
{
	int rc = -ENODATA;

	for (unsigned int copy = 0; copy < 2; copy++) {
		struct log_superblock found = { 0 };
		int verdict;

		if (pread(medium->fd, &found, sizeof(found), copy_offset(copy)) < 0)
			return gyre_fail_errno(err, "cannot read log_path \"%s\"", medium->path);
		verdict = gyre_store_check(&found, sizeof(found), MAGIC, VERSION);
		if (verdict == -EPROTONOSUPPORT)
			return gyre_fail(
				err, verdict,
				"\"%s\" is a write log of version %u, and this program knows "
				"only version %u",
				medium->path, found.version, VERSION);
		if (rc && verdict != -ENODATA) {
			rc = verdict;
			*sb = found;
		}
	}
	if (rc == -EILSEQ || (!rc && (!sb->size_mib || sb->size_mib > MAX_LOG_MIB)))
		return gyre_fail(err, -EILSEQ,
				 "write log \"%s\" has damage in its superblock; " CURE,
				 medium->path);
	return rc;
}

static int check_blank(const struct medium *medium, struct gyre_error *err)
{
	char buffer[32 << 10];
	ssize_t got;

	for (off_t at = 0; (got = pread(medium->fd, buffer, sizeof(buffer), at)); at += got) {
		if (got < 0)
			return gyre_fail_errno(err, "cannot read log_path \"%s\"", medium->path);
		if (!gyre_is_zero(buffer, got))
			return gyre_fail(
				err, -EEXIST,
				"log_path \"%s\" holds something that is no write log; " CURE,
				medium->path);
	}
	return 0;
}

/* -ENODATA if the file may be formatted. */
static int judge(const struct medium *medium, const struct log_options *options,
		 const struct gyre_bdev_info *base, struct log_superblock *sb,
		 struct gyre_error *err)
{
	int rc = read_superblock(medium, sb, err);
	char text[GYRE_UUID_TEXT_SIZE];

	if (rc == -ENODATA && options->must_exist)
		return gyre_fail(err, -EILSEQ, "log_path \"%s\" is no write log any more; " CURE,
				 medium->path);
	if (rc == -ENODATA)
		return check_blank(medium, err) ?: -ENODATA;
	if (rc)
		return rc;
	if (memcmp(&sb->base_uuid, &base->uuid, sizeof(base->uuid)) != 0)
		return options->replace_foreign
			       ? -ENODATA
			       : gyre_fail(
					 err, -EEXIST,
					 "write log \"%s\" belongs to another device, with uuid %s, "
					 "not to bdev \"%s\"; " CURE,
					 medium->path, gyre_uuid_format(&sb->base_uuid, text),
					 base->name);
	if (sb->block_size != base->block_size)
		return gyre_fail(
			err, -EEXIST,
			"write log \"%s\" is for blocks of %u bytes, and bdev \"%s\" now has %u; "
			"give the bdev its old block size, or " CURE,
			medium->path, sb->block_size, base->name, base->block_size);
	if (options->size_mib && options->size_mib != sb->size_mib)
		return gyre_fail(
			err, -EEXIST,
			"write log \"%s\" has log_size_mib %u, not %u; load it as it is and "
			"delete it, which drains it, and then give force",
			medium->path, sb->size_mib, options->size_mib);
	if (medium->size != (size_t)sb->size_mib * MIB)
		return gyre_fail(err, -EILSEQ,
				 "write log \"%s\" has damage in its length: %zu bytes, not %u MiB",
				 medium->path, medium->size, sb->size_mib);
	return 0;
}

static int check_records(const struct log *log, const struct gyre_bdev *base, struct span *span,
			 struct gyre_error *err)
{
	const struct gyre_bdev_info *info = gyre_bdev_get_info(base);
	const char *damage = logfile_scan(log, span);
	uint64_t blocks = gyre_bdev_blocks(base);

	if (damage)
		return gyre_fail(
			err, -EILSEQ,
			"write log \"%s\" has damage in %s; give force to discard its writes",
			log->medium.path, damage);
	for (uint64_t at = span->tail; at < span->head; at = logfile_next(log, at)) {
		const struct record *record = logfile_record(log, at);

		if (record->lba > blocks || record->bytes / info->block_size > blocks - record->lba)
			return gyre_fail(err, -ERANGE,
					 "write log \"%s\" has a write at block %" PRIu64
					 ", and bdev \"%s\" has only %" PRIu64,
					 log->medium.path, record->lba, info->name, blocks);
	}
	return 0;
}

/*
 * This repairs whichever copies are damaged or behind. And if only the process crashed, the marks
 * that were read may not be durable yet.
 */
static int write_front(const struct log *log, const struct log_superblock *sb, struct span span,
		       bool keeps_witness, struct gyre_error *err)
{
	int rc = keeps_witness || !witness_exists(log) ? 0 : witness_forget(log);

	for (unsigned int copy = 0; !rc && copy < 2; copy++) {
		memcpy(log->medium.image + copy_offset(copy), sb, sizeof(*sb));
		rc = medium_write_out(&log->medium, copy_offset(copy), sizeof(*sb));
	}
	if (!rc)
		rc = logfile_commit(log, span.head, span);
	if (rc)
		return gyre_fail(err, rc, "cannot write log_path \"%s\": %s", log->medium.path,
				 strerror(-rc));
	return 0;
}

static int load(struct log *log, const struct log_options *options, struct gyre_bdev_handle *base,
		struct span *span, struct gyre_error *err)
{
	const struct gyre_bdev_info *info = gyre_bdev_get_info(gyre_bdev_of(base));
	struct log_superblock sb;
	int rc = options->force ? -ENODATA : judge(&log->medium, options, info, &sb, err);
	bool is_new = rc == -ENODATA, checks_base;

	if (is_new) {
		sb = (struct log_superblock){ .base_uuid = info->uuid,
					      .block_size = info->block_size,
					      .size_mib = options->size_mib ?: DEFAULT_MIB };
		gyre_store_seal(&sb, sizeof(sb), MAGIC, VERSION);
	} else if (rc) {
		return rc;
	}
	rc = medium_load(&log->medium, is_new ? (size_t)sb.size_mib * MIB : 0, err);
	log->sectors = (log->medium.size - RING_OFFSET) / SECTOR;
	log->block_size = info->block_size;
	*span = (struct span){ 0 };
	if (!rc && !is_new)
		rc = check_records(log, gyre_bdev_of(base), span, err);
	/* With nothing to replay, the base may rightly have been used by itself. */
	checks_base = span->tail < span->head && !options->replay_anyway && !info->fleeting;
	if (!rc && checks_base)
		rc = witness_check(log, *span, base, err);
	return rc ? rc : write_front(log, &sb, *span, checks_base, err);
}

int logfile_open(struct log *log, const struct log_options *options, struct gyre_bdev_handle *base,
		 struct span *span, struct gyre_error *err)
{
	int rc = medium_open(&log->medium, options->path, options->force || !options->must_exist,
			     err);

	if (rc == -ENOENT && options->must_exist && !options->force)
		rc = gyre_fail(
			err, rc,
			"write log \"%s\" is missing, and bdev \"%s\" may lack writes that it "
			"held; to go on without them, create it without must_exist",
			options->path, gyre_bdev_get_info(gyre_bdev_of(base))->name);
	if (!rc)
		rc = load(log, options, base, span, err);
	if (!rc)
		return 0;
	if (log->medium.created)
		unlink(options->path);
	medium_close(&log->medium);
	return rc;
}
