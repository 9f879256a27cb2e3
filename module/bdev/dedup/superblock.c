/* The two copies of the superblock. Each is one sector, and the first valid one counts. */
#include "store.h"

#include <string.h>

#define VERSION 1

_Static_assert(sizeof(struct dedup_superblock) == 512, "the size is part of the format");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");

static uint64_t copy_lba(const struct gyre_bdev_handle *base, unsigned int copy)
{
	return copy * gyre_bdev_blocks_for(base_info(base), GYRE_STORE_SECOND_COPY);
}

static int read_copy(struct gyre_bdev_handle *base, unsigned int copy, struct dedup_superblock *sb,
		     struct gyre_error *err)
{
	const char *name = base_info(base)->name;
	int rc = gyre_bdev_read_data(base, copy_lba(base, copy), sb, sizeof(*sb), err);

	if (rc)
		return rc;
	rc = gyre_store_check(sb, sizeof(*sb), DEDUP_MAGIC, VERSION);
	if (rc == -EPROTONOSUPPORT)
		return gyre_fail(err, rc,
				 "bdev \"%s\" holds a dedup store of version %u, and this program "
				 "knows only version %u",
				 name, sb->version, VERSION);
	if (!rc && (!sb->name[0] || sb->name[MAX_NAME] || !sb->size_in_mib ||
		    sb->size_in_mib > MAX_SIZE_MIB || gyre_is_zero(&sb->uuid, sizeof(sb->uuid))))
		rc = -EILSEQ;
	if (rc == -EILSEQ)
		return gyre_fail(err, rc, "bdev \"%s\" holds a damaged dedup superblock", name);
	return rc;
}

int dedup_superblock_read(struct gyre_bdev_handle *base, struct dedup_superblock *sb,
			  struct gyre_error *err)
{
	struct dedup_superblock other;
	int first, second;

	if (gyre_bdev_blocks(gyre_bdev_of(base)) <= copy_lba(base, 1))
		return -ENODATA;
	first = read_copy(base, 0, sb, err);
	if (first == -EPROTONOSUPPORT)
		return first;
	second = read_copy(base, 1, &other, err);
	if (second == -EPROTONOSUPPORT)
		return second;
	if (first == -ENODATA && !second)
		second = gyre_store_check_second_copy(base, err);
	if (first && !second)
		*sb = other;
	if (!first || !second)
		return 0;
	return second == -ENODATA ? first : second;
}

int dedup_superblock_update(struct gyre_bdev_handle *base, struct dedup_superblock *sb,
			    struct gyre_error *err)
{
	struct dedup_superblock found;
	/* A valid copy is not touched while it is the only one. */
	unsigned int first = !read_copy(base, 0, &found, NULL);
	int rc = 0;

	sb->base_uuid = base_info(base)->uuid;
	gyre_store_seal(sb, sizeof(*sb), DEDUP_MAGIC, VERSION);
	for (unsigned int i = 0; i < 2 && !rc; i++)
		if (read_copy(base, first ^ i, &found, NULL) ||
		    memcmp(&found, sb, sizeof(*sb)) != 0)
			rc = gyre_bdev_write_data(base, copy_lba(base, first ^ i), sb, sizeof(*sb),
						  GYRE_BDEV_FUA, err);
	return rc;
}
