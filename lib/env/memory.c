/* The public face of DMA memory. */
#include "env/memory.h"
#include "util/sized.h"

#include <unistd.h>

#define OWN_REGION_MIN ((size_t)256 << 10)

pthread_mutex_t memory_lock = PTHREAD_MUTEX_INITIALIZER;
static bool try_hugepages = true;

int gyre_env_init(const struct gyre_env_options *options, struct gyre_error *err)
{
	struct gyre_env_options chosen = { .size = sizeof(chosen) };

	if (sized_check(gyre_env_options, options, err))
		return -EINVAL;
	sized_copy(&chosen, options);
	pthread_mutex_lock(&memory_lock);
	try_hugepages = !chosen.no_hugepages;
	pthread_mutex_unlock(&memory_lock);
	return 0;
}

void *gyre_dma_alloc(size_t size, size_t align, int node)
{
	void *memory;

	if (!size || align > HUGE_PAGE || (align & (align - 1)))
		return NULL;
	pthread_mutex_lock(&memory_lock);
	if (size >= OWN_REGION_MIN || align >= OWN_REGION_MIN) {
		struct region *region = region_map(size, node, try_hugepages);

		memory = region ? region->start : NULL;
	} else {
		memory = heap_alloc(size, GYRE_MAX(align, GYRE_CACHE_LINE), node, try_hugepages);
	}
	pthread_mutex_unlock(&memory_lock);
	return memory;
}

void gyre_dma_free(void *memory)
{
	struct region *region;

	if (!memory)
		return;
	pthread_mutex_lock(&memory_lock);
	region = region_find(memory);
	if (region->in_heap)
		heap_free(memory);
	else
		region_unmap(region);
	pthread_mutex_unlock(&memory_lock);
}

int gyre_dma_register(void *memory, size_t size, struct gyre_error *err)
{
	size_t page = getpagesize();
	int rc;

	if (!size || ((uintptr_t)memory | size) % page)
		return gyre_fail(err, -EINVAL, "%zu bytes at %p are not whole pages of %zu", size,
				 memory, page);
	pthread_mutex_lock(&memory_lock);
	rc = region_borrow(memory, size, err);
	pthread_mutex_unlock(&memory_lock);
	return rc;
}

void gyre_dma_unregister(void *memory)
{
	struct region *region;

	pthread_mutex_lock(&memory_lock);
	region = region_find(memory);
	if (region && region->lent)
		region_unmap(region);
	pthread_mutex_unlock(&memory_lock);
}
