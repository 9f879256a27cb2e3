/*
 * Lays a store out, and formats, loads and repairs its map. A commit finishes with the first copy
 * of a page before it touches the second. So the first is never the older, and counts if it is
 * valid.
 */
#include "store.h"

#include <gyre/log.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define CHUNK_PAGES 256

_Static_assert(sizeof(struct map_page) == DEDUP_BLOCK, "the size is part of the format");

enum repair {
	REPAIR_NONE,
	REPAIR_FIRST,
	REPAIR_SECOND
};

int dedup_store_init(struct store *store, struct gyre_bdev_handle *base, uint32_t size_in_mib,
		     struct gyre_error *err)
{
	const struct gyre_bdev_info *info = base_info(base);
	uint64_t room, overhead, most;

	if (info->dif.md_size || DEDUP_BLOCK % info->block_size)
		return gyre_fail(err, -EINVAL,
				 "bdev \"%s\" has block_size %u and md_size %u; dedup needs blocks "
				 "that divide %u, without metadata",
				 info->name, info->block_size, info->dif.md_size, DEDUP_BLOCK);
	store->base = base;
	store->scale = DEDUP_BLOCK / info->block_size;
	store->blocks = size_in_mib * BLOCKS_PER_MIB;
	store->pages = (store->blocks + PAGE_ENTRIES - 1) / PAGE_ENTRIES;
	room = gyre_bdev_blocks(gyre_bdev_of(base)) / store->scale;
	overhead = slot_lba(store, 1) / store->scale;
	if (room <= overhead + SPARE_SLOTS)
		return gyre_fail(err, -ENOSPC,
				 "size_in_mib %u needs a base of at least %" PRIu64
				 " KiB, and bdev \"%s\" has %" PRIu64,
				 size_in_mib, (overhead + SPARE_SLOTS + 1) * DEDUP_BLOCK >> 10,
				 info->name, room * DEDUP_BLOCK >> 10);

	/* Slots beyond these would cost memory, and never be needed. */
	most = GYRE_MIN(2ULL * store->blocks, UINT32_MAX);
	store->map = calloc(store->pages, PAGE_ENTRIES * sizeof(*store->map));
	if (!store->map || !slots_init(&store->slots, GYRE_MIN(room - overhead, most)))
		return gyre_fail_nomem(err);
	return 0;
}

void dedup_store_exit(struct store *store)
{
	slots_exit(&store->slots);
	free(store->map);
}

static uint32_t page_crc(const struct map_page *page)
{
	return gyre_crc32c(0, &page->number, sizeof(*page) - sizeof(page->crc));
}

void dedup_store_encode(const struct store *store, uint32_t number, struct map_page *page)
{
	page->number = number;
	page->reserved = 0;
	memcpy(page->slots, &store->map[(size_t)number * PAGE_ENTRIES], sizeof(page->slots));
	for (unsigned int i = 0; i < PAGE_ENTRIES; i++)
		page->fingerprints[i] = store->slots.table[page->slots[i]].fingerprint;
	page->crc = page_crc(page);
}

static int write_pages(const struct store *store, unsigned int copy, uint32_t first, uint32_t count,
		       struct map_page *buffer, struct gyre_error *err)
{
	for (uint32_t i = 0; i < count; i++)
		dedup_store_encode(store, first + i, &buffer[i]);
	return gyre_bdev_write_data(store->base, page_lba(store, copy, first), buffer,
				    count * sizeof(*buffer), 0, err);
}

int dedup_store_format(struct store *store, struct dedup_superblock *sb, struct gyre_error *err)
{
	struct map_page *buffer = malloc(CHUNK_PAGES * sizeof(*buffer));
	int rc = buffer ? gyre_bdev_erase_head(store->base, err) : gyre_fail_nomem(err);

	for (unsigned int copy = 0; copy < 2; copy++)
		for (uint32_t page = 0; !rc && page < store->pages; page += CHUNK_PAGES)
			rc = write_pages(store, copy, page,
					 GYRE_MIN(CHUNK_PAGES, store->pages - page), buffer, err);
	free(buffer);
	if (!rc)
		rc = gyre_bdev_flush(store->base, err);
	return rc ? rc : dedup_superblock_update(store->base, sb, err);
}

/* A page that cannot be read comes out invalid, which leaves the other copy to count. */
static int read_pages(const struct store *store, unsigned int copy, uint32_t first, uint32_t count,
		      struct map_page *pages, struct gyre_error *err)
{
	int rc = gyre_bdev_read_data(store->base, page_lba(store, copy, first), pages,
				     count * sizeof(*pages), err);

	if (rc != -EIO)
		return rc;
	for (uint32_t i = 0; i < count; i++) {
		rc = gyre_bdev_read_data(store->base, page_lba(store, copy, first + i), &pages[i],
					 sizeof(*pages), err);
		if (rc == -EIO)
			memset(&pages[i], 0, sizeof(*pages));
		else if (rc)
			return rc;
	}
	return 0;
}

static bool is_valid(const struct map_page *page, uint32_t number)
{
	return page->crc == page_crc(page) && page->number == number;
}

static int refuse(const struct store *store, uint32_t number, const char *why,
		  struct gyre_error *err)
{
	return gyre_fail(err, -EILSEQ,
			 "bdev \"%s\" holds a damaged dedup store: page %u of its map %s",
			 base_info(store->base)->name, number, why);
}

static int decode(struct store *store, const struct map_page *page, struct gyre_error *err)
{
	for (unsigned int i = 0; i < PAGE_ENTRIES; i++) {
		size_t block = (size_t)page->number * PAGE_ENTRIES + i;
		uint32_t slot = page->slots[i];

		if (!slot)
			continue;
		if (slot > store->slots.count || block >= store->blocks)
			return refuse(store, page->number, "reaches past the end", err);
		if (!slots_claim(&store->slots, slot, page->fingerprints[i]))
			return refuse(store, page->number, "contradicts an earlier entry", err);
		store->map[block] = slot;
		store->mapped++;
	}
	return 0;
}

static int read_chunk(struct store *store, uint32_t first, struct map_page *buffer,
		      uint8_t *repairs, struct gyre_error *err)
{
	uint32_t count = GYRE_MIN(CHUNK_PAGES, store->pages - first);
	int rc = read_pages(store, 0, first, count, buffer, err);

	if (!rc)
		rc = read_pages(store, 1, first, count, buffer + count, err);
	for (uint32_t i = 0, number = first; !rc && i < count; i++, number++) {
		const struct map_page *page = &buffer[i], *second = &buffer[count + i];

		if (!is_valid(page, number)) {
			if (!is_valid(second, number))
				return refuse(store, number,
					      "is unreadable or wrong in both copies", err);
			page = second;
			repairs[number] = REPAIR_FIRST;
		} else if (memcmp(page, second, sizeof(*page)) != 0) {
			repairs[number] = REPAIR_SECOND;
		}
		rc = decode(store, page, err);
	}
	return rc;
}

static int repair(const struct store *store, const uint8_t *repairs, struct map_page *buffer,
		  struct gyre_error *err)
{
	/* If only the process crashed, what has just been read may not be durable yet. */
	int rc = gyre_bdev_flush(store->base, err);
	uint32_t count = 0;

	for (uint32_t page = 0; !rc && page < store->pages; page++) {
		if (!repairs[page])
			continue;
		rc = write_pages(store, repairs[page] == REPAIR_SECOND, page, 1, buffer, err);
		count++;
	}
	if (rc || !count)
		return rc;
	gyre_log(GYRE_LOG_NOTICE, "repaired %u pages of the dedup map on bdev \"%s\"", count,
		 base_info(store->base)->name);
	return gyre_bdev_flush(store->base, err);
}

int dedup_store_load(struct store *store, struct dedup_superblock *sb, struct gyre_error *err)
{
	struct map_page *buffer = calloc(GYRE_MIN(CHUNK_PAGES, store->pages), 2 * sizeof(*buffer));
	uint8_t *repairs = calloc(store->pages, 1);
	int rc = buffer && repairs ? 0 : gyre_fail_nomem(err);

	for (uint32_t page = 0; !rc && page < store->pages; page += CHUNK_PAGES)
		rc = read_chunk(store, page, buffer, repairs, err);
	if (!rc)
		slots_gather_free(&store->slots);
	if (!rc && !base_info(store->base)->read_only) {
		rc = repair(store, repairs, buffer, err);
		if (!rc)
			rc = dedup_superblock_update(store->base, sb, err);
	}
	free(repairs);
	free(buffer);
	return rc;
}
