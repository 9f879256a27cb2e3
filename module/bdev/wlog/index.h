/* Which sector of the ring has the newest data of each block that the base may still lack. */
#ifndef WLOG_INDEX_H
#define WLOG_INDEX_H

#include <gyre/base.h>

/* A chained hash table. Sector 0 is never data, and so stands for none. */
struct block_index {
	struct index_entry {
		uint64_t lba;
		uint32_t next;
	} * entries; /* one for each block's worth of the ring, so it never runs out */
	uint32_t *chains;
	uint32_t count, block_sectors;
};

/* False if there is no memory. Exit follows in either case. */
bool index_init(struct block_index *index, uint32_t sectors, uint32_t block_sectors);
void index_exit(struct block_index *index);

uint32_t index_find(const struct block_index *index, uint64_t lba);
void index_set(struct block_index *index, uint64_t lba, uint32_t sector);
/* Forgets the block, unless newer data has replaced that sector's. */
void index_drop(struct block_index *index, uint64_t lba, uint32_t sector);

#endif
