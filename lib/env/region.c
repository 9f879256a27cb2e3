/* Mappings for DMA memory: hugepages where they are reserved, else transparent ones. */
#include "env/memory.h"

#include <gyre/log.h>
#include <linux/mman.h>
#include <numa.h>
#include <numaif.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

struct gyre_list regions = GYRE_LIST_INIT(regions);
static uint64_t ordinary_bytes;

static size_t round_up(size_t value, size_t step)
{
	return (value + step - 1) & ~(step - 1);
}

/* The kernel would promise more than it has, and kill the process once that was written. */
static bool fits_in_memory(size_t size)
{
	struct sysinfo info;

	return sysinfo(&info) ||
	       ordinary_bytes + size <= ((uint64_t)info.totalram + info.totalswap) * info.mem_unit;
}

static void *map_ordinary(size_t size)
{
	char *raw, *start;

	if (!fits_in_memory(size))
		return MAP_FAILED;
	raw = mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
		   0);
	if (raw == MAP_FAILED)
		return MAP_FAILED;
	start = raw + (-(uintptr_t)raw & (HUGE_PAGE - 1));
	if (start != raw)
		munmap(raw, start - raw);
	munmap(start + size, raw + HUGE_PAGE - start);
	madvise(start, size, MADV_HUGEPAGE);
	ordinary_bytes += size;
	return start;
}

/* A preference only, so that a full node slows the memory down and does not fail it. */
static void prefer_node(const struct region *region, int node)
{
	unsigned long mask;

	if (node < 0 || node >= (int)(8 * sizeof(mask)) || numa_available() < 0)
		return;
	mask = 1UL << node;
	mbind(region->start, region->size, MPOL_PREFERRED, &mask, 8 * sizeof(mask) + 1, 0);
}

struct region *region_map(size_t size, int node, bool try_hugepages)
{
	struct region *region = size <= SIZE_MAX / 2 ? calloc(1, sizeof(*region)) : NULL;
	struct gyre_error err;

	if (!region)
		return NULL;
	if (try_hugepages && size >= HUGE_PAGE) {
		region->size = round_up(size, HUGE_PAGE);
		region->start =
			mmap(NULL, region->size, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | MAP_HUGE_2MB, -1, 0);
		region->hugepages = region->start != MAP_FAILED;
	}
	if (!region->hugepages) {
		region->size = round_up(size, getpagesize());
		region->start = map_ordinary(region->size);
	}
	if (region->start == MAP_FAILED) {
		free(region);
		return NULL;
	}
	prefer_node(region, node);
	gyre_list_append(&regions, &region->link);
	if (!dma_maps_add(region, &err))
		return region;
	gyre_log_limited(GYRE_LOG_ERROR, "cannot add %zu bytes of DMA memory: %s", region->size,
			 err.message);
	region_unmap(region);
	return NULL;
}

int region_borrow(void *start, size_t size, struct gyre_error *err)
{
	struct region *region;
	int rc;

	gyre_list_for_each(struct region, other, &regions, link) {
		if ((uintptr_t)start - (uintptr_t)other->start < other->size ||
		    (uintptr_t)other->start - (uintptr_t)start < size)
			return gyre_fail(err, -EEXIST,
					 "%zu bytes at %p overlap the DMA memory at %p", size,
					 start, other->start);
	}
	region = malloc(sizeof(*region));
	if (!region)
		return gyre_fail_nomem(err);
	*region = (struct region){ .start = start, .size = size, .lent = true };
	rc = dma_maps_add(region, err);
	if (rc)
		free(region);
	else
		gyre_list_append(&regions, &region->link);
	return rc;
}

void region_unmap(struct region *region)
{
	dma_maps_remove(region);
	if (!region->lent) {
		ordinary_bytes -= region->hugepages ? 0 : region->size;
		munmap(region->start, region->size);
	}
	gyre_list_remove(&region->link);
	free(region);
}

static struct region *holder(struct gyre_list *link, const void *address)
{
	struct region *region = gyre_container_of(link, struct region, link);

	return (uintptr_t)address - (uintptr_t)region->start < region->size ? region : NULL;
}

/* From both ends: the heaps are among the oldest, and a shutdown frees the newest first. */
struct region *region_find(const void *address)
{
	struct gyre_list *older = regions.next, *newer = regions.prev;
	struct region *found = NULL;

	for (; !found && older != &regions; older = older->next, newer = newer->prev)
		found = holder(older, address) ?: holder(newer, address);
	return found;
}
