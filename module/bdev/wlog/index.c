/* The index of the blocks in the log. */
#include "index.h"

#include <stdlib.h>

bool index_init(struct block_index *index, uint32_t sectors, uint32_t block_sectors)
{
	index->block_sectors = block_sectors;
	index->count = sectors / block_sectors + 1;
	index->entries = calloc(index->count, sizeof(*index->entries));
	index->chains = calloc(index->count, sizeof(*index->chains));
	return index->entries && index->chains;
}

void index_exit(struct block_index *index)
{
	free(index->entries);
	free(index->chains);
}

static struct index_entry *entry_of(const struct block_index *index, uint32_t sector)
{
	return &index->entries[sector / index->block_sectors];
}

/* The link that holds the block's sector, or else the one that ends its chain. */
static uint32_t *link_of(const struct block_index *index, uint64_t lba)
{
	uint32_t *link = &index->chains[(lba * 0x9e3779b97f4a7c15 >> 32) * index->count >> 32];

	while (*link && entry_of(index, *link)->lba != lba)
		link = &entry_of(index, *link)->next;
	return link;
}

uint32_t index_find(const struct block_index *index, uint64_t lba)
{
	return *link_of(index, lba);
}

void index_set(struct block_index *index, uint64_t lba, uint32_t sector)
{
	uint32_t *link = link_of(index, lba);

	*entry_of(index, sector) =
		(struct index_entry){ .lba = lba,
				      .next = *link ? entry_of(index, *link)->next : 0 };
	*link = sector;
}

void index_drop(struct block_index *index, uint64_t lba, uint32_t sector)
{
	uint32_t *link = link_of(index, lba);

	if (*link == sector)
		*link = entry_of(index, sector)->next;
}
