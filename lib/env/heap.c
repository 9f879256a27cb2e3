/* Small DMA allocations: one DPDK heap per NUMA node, grown in doubling regions. */
#include "env/memory.h"

#include <gyre/log.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_malloc.h>
#include <sched.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define NODES_MAX	16
#define GROWTH_MAX	((size_t)1 << 30)
#define EAL_DESCRIPTORS 8

static struct heap {
	char name[16];
	int socket; /* DPDK finds an external heap by this id alone */
	size_t size;
} heaps[NODES_MAX + 1];

static void *eal_init(void *result)
{
	/*
	 * Gyre maps the memory and drives the devices itself, so the EAL needs no privilege. Its
	 * own heap holds only what the vhost library keeps for each connection.
	 */
	static char lcores[32];
	static char *argv[] = { "gyre",		  "--no-pci", "--no-huge", "--no-shconf",
				"--no-telemetry", "-m",	      "8",	   "--log-level=*:error",
				lcores,		  NULL };

	snprintf(lcores, sizeof(lcores), "--lcores=0@%d", sched_getcpu());
	*(int *)result = rte_eal_init(GYRE_ARRAY_SIZE(argv) - 1, argv) < 0 ? -rte_errno : 0;
	return NULL;
}

/* Without them the EAL aborts, or fails in a way that cannot be tried again. */
static bool has_descriptors(void)
{
	int fds[EAL_DESCRIPTORS], count = 0;

	while (count < EAL_DESCRIPTORS && (fds[count] = eventfd(0, EFD_CLOEXEC)) >= 0)
		count++;
	for (int i = 0; i < count; i++)
		close(fds[i]);
	if (count < EAL_DESCRIPTORS)
		gyre_log_limited(GYRE_LOG_ERROR, "too few descriptors are free to start DPDK");
	return count == EAL_DESCRIPTORS;
}

/* On a thread of its own, since the EAL pins its caller. */
static bool eal_start(void)
{
	static bool tried;
	static int result;
	pthread_t thread;

	if (!tried) {
		if (!has_descriptors() || gyre_thread_start(&thread, eal_init, &result))
			return false;
		pthread_join(thread, NULL);
		tried = true;
		if (result == -EALREADY) /* the application's own */
			result = 0;
		if (result)
			gyre_log(GYRE_LOG_ERROR, "DPDK did not start: %s", rte_strerror(-result));
	}
	return !result;
}

bool dpdk_start(void)
{
	bool started;

	pthread_mutex_lock(&memory_lock);
	started = eal_start();
	pthread_mutex_unlock(&memory_lock);
	return started;
}

static struct heap *heap_of(int node)
{
	int index = node >= 0 && node < NODES_MAX ? node : NODES_MAX;
	struct heap *heap = &heaps[index];

	if (!heap->socket) {
		snprintf(heap->name, sizeof(heap->name), "gyre%d", index);
		if (!eal_start() || rte_malloc_heap_create(heap->name))
			return NULL;
		heap->socket = rte_malloc_heap_get_socket(heap->name);
	}
	return heap;
}

/* Doubling keeps the count of regions under DPDK's limit of 127. */
static bool heap_grow(struct heap *heap, int node, bool try_hugepages)
{
	size_t size = heap->size ? GYRE_MIN(heap->size, GROWTH_MAX) : HUGE_PAGE;
	struct region *region = region_map(size, node, try_hugepages);

	if (!region)
		return false;
	if (rte_malloc_heap_memory_add(heap->name, region->start, size, NULL, size / HUGE_PAGE,
				       HUGE_PAGE)) {
		region_unmap(region);
		return false;
	}
	region->in_heap = true;
	heap->size += size;
	return true;
}

void *heap_alloc(size_t size, size_t align, int node, bool try_hugepages)
{
	struct heap *heap = heap_of(node);
	void *memory;

	if (!heap)
		return NULL;
	memory = rte_zmalloc_socket(NULL, size, align, heap->socket);
	if (!memory && heap_grow(heap, node, try_hugepages))
		memory = rte_zmalloc_socket(NULL, size, align, heap->socket);
	return memory;
}

void heap_free(void *memory)
{
	rte_free(memory);
}
