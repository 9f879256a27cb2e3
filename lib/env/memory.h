/* DMA memory is made of regions. A large allocation is one; small ones share them, in heaps. */
#ifndef ENV_MEMORY_H
#define ENV_MEMORY_H

#include <gyre/env.h>
#include <gyre/list.h>
#include <pthread.h>

#define HUGE_PAGE ((size_t)2 << 20)

struct region {
	struct gyre_list link;
	void *start; /* aligned to HUGE_PAGE, unless it is lent */
	size_t size;
	bool hugepages;
	bool in_heap;
	bool lent; /* the application's own memory */
};

extern pthread_mutex_t memory_lock;

/* Starts DPDK, unless it has started, for its other libraries. False if it cannot. */
bool dpdk_start(void);

/* All of the rest needs memory_lock. */
extern struct gyre_list regions;

struct region *region_map(size_t size, int node, bool try_hugepages);
int region_borrow(void *start, size_t size, struct gyre_error *err);
void region_unmap(struct region *region);
struct region *region_find(const void *address);

void *heap_alloc(size_t size, size_t align, int node, bool try_hugepages);
void heap_free(void *memory);

/* Shows a region to every open dma_map, or to none. */
int dma_maps_add(const struct region *region, struct gyre_error *err);
void dma_maps_remove(const struct region *region);

#endif
