/* The superblock that each member holds. docs/formats.md specifies it. */
#ifndef RAID_SUPERBLOCK_H
#define RAID_SUPERBLOCK_H

#include "raid.h"

#define RAID_MAGIC "GYRERAID"

#define SUPERBLOCK_MAX_MEMBERS 64
#define SUPERBLOCK_REGIONS     1024
#define SUPERBLOCK_AREA	       GYRE_STORE_HEAD /* bytes before a member's data */

struct superblock {
	char magic[8];
	uint32_t version;
	uint32_t crc; /* of all the other bytes */
	struct gyre_uuid uuid;
	char name[RAID_NAME_SIZE];
	uint64_t sequence; /* grows with every update */
	uint64_t settled;  /* an earlier one that reached every member in sync */
	uint64_t in_sync;  /* by slot */
	uint32_t block_size, strip_size_kb;
	uint8_t level, count, slot, region_shift;
	uint8_t reserved1[124];
	uint8_t dirty[SUPERBLOCK_REGIONS / 8];
	uint8_t reserved2[128];
	struct {
		struct gyre_uuid uuid;
		uint64_t id, blocks;
	} members[SUPERBLOCK_MAX_MEMBERS];
	uint8_t reserved3[1536];
};

/*
 * The newer valid copy, and in spare_copy the other. -ENODATA if the bdev has no superblock,
 * -EILSEQ if it is damaged, -EPROTONOSUPPORT if it is of a later version.
 */
int superblock_read(struct gyre_bdev_handle *handle, struct superblock *sb,
		    unsigned int *spare_copy, struct gyre_error *err);

/* Describes the array as of a new sequence number, with every member in sync and nothing dirty. */
void superblock_next(struct raid *raid, struct superblock *sb);
/* Makes both of a member's copies sb, with its slot. */
int superblock_write(struct raid *raid, struct raid_member *member, struct superblock *sb,
		     struct gyre_error *err);

#endif
