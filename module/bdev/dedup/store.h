/* A dedup store as it lies on its base, and its map in memory. docs/formats.md specifies it. */
#ifndef DEDUP_STORE_H
#define DEDUP_STORE_H

#include "slots.h"

#include <gyre/bdev_store.h>

#define DEDUP_MAGIC "GYREDDUP"

#define DEDUP_BLOCK    4096
#define BLOCKS_PER_MIB ((1u << 20) / DEDUP_BLOCK)
#define MAX_SIZE_MIB   (15u << 20) /* so that a count of users fits in 32 bits */
#define MAX_NAME       255
#define PAGE_ENTRIES   340
/* An overwrite needs its new slot before its old one is free, even in a full store. */
#define SPARE_SLOTS 128

struct dedup_superblock {
	char magic[8];
	uint32_t version;
	uint32_t crc; /* of all the other bytes */
	struct gyre_uuid uuid, base_uuid;
	uint32_t size_in_mib;
	uint8_t reserved[204];
	char name[MAX_NAME + 1];
};

struct map_page {
	uint32_t crc; /* of the rest */
	uint32_t number;
	uint64_t reserved;
	uint64_t fingerprints[PAGE_ENTRIES];
	uint32_t slots[PAGE_ENTRIES];
};

struct store {
	struct gyre_bdev_handle *base;
	uint32_t scale; /* blocks of the base in one of ours */
	uint32_t blocks, pages;
	uint32_t *map; /* each block's slot, or 0 for zeroes */
	struct slots slots;
	uint32_t mapped; /* entries that are not 0 */
};

static inline uint64_t page_lba(const struct store *store, unsigned int copy, uint32_t page)
{
	return (GYRE_STORE_HEAD / DEDUP_BLOCK + (uint64_t)copy * store->pages + page) *
	       store->scale;
}

static inline uint64_t slot_lba(const struct store *store, uint32_t slot)
{
	return page_lba(store, 2, slot - 1);
}

static inline const struct gyre_bdev_info *base_info(const struct gyre_bdev_handle *base)
{
	return gyre_bdev_get_info(gyre_bdev_of(base));
}

/* superblock.c */

/* -ENODATA if the bdev has none, -EILSEQ if it is damaged, -EPROTONOSUPPORT if it is too new. */
int dedup_superblock_read(struct gyre_bdev_handle *base, struct dedup_superblock *sb,
			  struct gyre_error *err);
/* Binds sb to this base, and writes those of its copies that differ. */
int dedup_superblock_update(struct gyre_bdev_handle *base, struct dedup_superblock *sb,
			    struct gyre_error *err);

/* store.c */

/* Makes an empty map, and writes nothing. Exit follows in either case. */
int dedup_store_init(struct store *store, struct gyre_bdev_handle *base, uint32_t size_in_mib,
		     struct gyre_error *err);
void dedup_store_exit(struct store *store);
int dedup_store_format(struct store *store, struct dedup_superblock *sb, struct gyre_error *err);
/* Reads the map. Only if all of it is sound does it repair what a crash or rot has spoilt. */
int dedup_store_load(struct store *store, struct dedup_superblock *sb, struct gyre_error *err);
/* What that page of the map is to hold now. */
void dedup_store_encode(const struct store *store, uint32_t number, struct map_page *page);

#endif
