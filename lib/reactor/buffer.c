/*
 * A core's buffer pool: one last-in, first-out list per power of two. A control task adds
 * doubling regions while waiters park, and a region is handed out in order, so that what is never
 * needed never becomes resident. The limit binds what is taken as well as what is added, or deep
 * queues would absorb each region that was added for an urgent waiter.
 */
#include "reactor/buffer.h"
#include "reactor/reactor.h"
#include "reactor/task.h"
#include "util/poison.h"

#include <stdlib.h>

#define SMALLEST_SHIFT	       12
#define CLASSES		       13
#define REGION_MIN	       ((size_t)256 << 10)
#define REGION_MAX	       ((size_t)256 << 20)
#define DEFAULT_LIMIT_PER_CORE ((uint64_t)256 << 20)

_Static_assert(1U << (SMALLEST_SHIFT + CLASSES - 1) == BUFFER_MAX, "a class for every size");

struct size_class {
	void *free; /* each holds the next one's address */
	char *fresh, *fresh_end;
	size_t allocated;
	unsigned int waiting;
	bool no_memory;		     /* a growth has failed since the waiting began */
	struct gyre_list waiters[2]; /* by urgency; set up while waiting is not 0 */
};

struct pool_region {
	struct pool_region *next;
	void *start;
	size_t size;
};

struct pool {
	_Alignas(GYRE_CACHE_LINE) struct size_class classes[CLASSES];
	uint64_t allocated, in_use, limit;
	unsigned int waiting;
	struct pool_region *regions;
	struct gyre_work serve;
	bool serve_queued;
	/* One growth at a time. The task owns these while it is under way. */
	struct gyre_work grow;
	struct size_class *growing;
	struct pool_region *grown;
	size_t grow_size;
	struct reactor *reactor;
};

static _Atomic uint64_t total_limit = UINT64_MAX; /* not set */

static unsigned int class_of(size_t size)
{
	return 63 - __builtin_clzll((size - 1) >> (SMALLEST_SHIFT - 1) | 1);
}

static size_t class_size(const struct size_class *bin)
{
	struct pool *pool = this_reactor->pool;

	return (size_t)1 << (SMALLEST_SHIFT + (bin - pool->classes));
}

static void *class_take(struct size_class *bin, size_t size)
{
	struct pool *pool = this_reactor->pool;
	void *buffer = bin->free;

	if (buffer) {
		unpoison(buffer, sizeof(void *));
		bin->free = *(void **)buffer;
	} else if (bin->fresh != bin->fresh_end) {
		buffer = bin->fresh;
		bin->fresh += class_size(bin);
	} else {
		return NULL;
	}
	unpoison(buffer, size);
	pool->in_use += class_size(bin);
	return buffer;
}

static uint64_t limit_per_core(void)
{
	uint64_t total = total_limit;

	return total == UINT64_MAX ? DEFAULT_LIMIT_PER_CORE
				   : GYRE_MAX(total / gyre_core_count(), REGION_MIN);
}

static bool has_urgent(const struct size_class *bin)
{
	return !gyre_list_empty(&bin->waiters[true]);
}

static bool has_one_to_serve(const struct pool *pool, const struct size_class *bin)
{
	return bin->waiting && (has_urgent(bin) || pool->in_use < pool->limit);
}

/* Whether its waiters have nothing to hope for but a growth. */
static bool must_grow(const struct size_class *bin)
{
	return !bin->allocated || has_urgent(bin);
}

/* How much the class may grow by: 0 if its waiters must do with what comes back. */
static size_t growth_of(const struct size_class *bin)
{
	struct pool *pool = this_reactor->pool;
	size_t least = GYRE_MAX(class_size(bin), REGION_MIN), size = least;

	if (bin->no_memory || pool->allocated + least > pool->limit)
		return must_grow(bin) ? least : 0;
	while (2 * size <= GYRE_MIN(bin->allocated, REGION_MAX) &&
	       pool->allocated + 2 * size <= pool->limit)
		size *= 2;
	return size;
}

static struct buffer_waiter *first_waiter(struct size_class *bin)
{
	return gyre_list_first(&bin->waiters[has_urgent(bin)], struct buffer_waiter, link);
}

static void answer(struct buffer_waiter *waiter, void *buffer)
{
	buffer_cancel(waiter);
	waiter->ready(waiter, buffer);
}

static void serve_soon(void)
{
	struct pool *pool = this_reactor->pool;

	if (!pool->serve_queued)
		gyre_defer(&pool->serve);
	pool->serve_queued = true;
}

static void grow_finish(struct gyre_work *work)
{
	struct pool *pool = this_reactor->pool;
	struct size_class *bin = pool->growing;
	struct pool_region *region = pool->grown;

	pool->growing = NULL;
	if (region) {
		region->next = pool->regions;
		pool->regions = region;
		bin->fresh = region->start;
		bin->fresh_end = bin->fresh + region->size;
		bin->allocated += region->size;
		pool->allocated += region->size;
		poison(region->start, region->size);
	} else if (!bin->no_memory) {
		bin->no_memory = true;
	} else if (bin->waiting && !bin->free && must_grow(bin)) {
		/* Not even the least was to be had. One waiter goes, so that the retries end. */
		answer(first_waiter(bin), NULL);
	}
	serve_soon();
}

static void grow_task(struct gyre_work *work)
{
	struct pool *owner = gyre_container_of(work, struct pool, grow);
	struct pool_region *region = malloc(sizeof(*region));
	unsigned int token = gyre_blocking_begin();

	if (region) {
		region->size = owner->grow_size;
		region->start =
			gyre_dma_alloc(region->size, 1 << SMALLEST_SHIFT, owner->reactor->node);
		if (!region->start) {
			free(region);
			region = NULL;
		}
	}
	gyre_blocking_end(token);
	owner->grown = region;
	work->fn = grow_finish;
	gyre_send(owner->reactor->core, work);
}

static void serve_waiters(struct gyre_work *work)
{
	struct pool *pool = this_reactor->pool;

	pool->serve_queued = false;
	pool->limit = limit_per_core();
	for (struct size_class *bin = pool->classes; bin < pool->classes + CLASSES; bin++) {
		while (has_one_to_serve(pool, bin)) {
			struct buffer_waiter *waiter = first_waiter(bin);
			void *buffer = class_take(bin, waiter->size);

			if (!buffer)
				break;
			answer(waiter, buffer);
		}
		if (!has_one_to_serve(pool, bin) || pool->growing)
			continue;
		pool->grow_size = growth_of(bin);
		if (pool->grow_size) {
			pool->growing = bin;
			pool->grow.fn = grow_task;
			task_start_brief(&pool->grow);
		}
	}
}

void *buffer_get(size_t size)
{
	struct pool *pool = this_reactor->pool;
	struct size_class *bin = &pool->classes[class_of(size)];

	return gyre_unlikely(bin->waiting || pool->in_use >= pool->limit) ? NULL
									  : class_take(bin, size);
}

void buffer_put(void *buffer, size_t size)
{
	struct pool *pool = this_reactor->pool;
	struct size_class *bin = &pool->classes[class_of(size)];

	unpoison(buffer, sizeof(void *));
	*(void **)buffer = bin->free;
	bin->free = buffer;
	poison(buffer, class_size(bin));
	pool->in_use -= class_size(bin);
	if (gyre_unlikely(pool->waiting))
		serve_soon();
}

void buffer_wait(struct buffer_waiter *waiter)
{
	struct pool *pool = this_reactor->pool;
	struct size_class *bin = &pool->classes[class_of(waiter->size)];

	pool->waiting++;
	if (!bin->waiting++) {
		bin->no_memory = false;
		gyre_list_init(&bin->waiters[false]);
		gyre_list_init(&bin->waiters[true]);
	}
	gyre_list_append(&bin->waiters[waiter->urgent], &waiter->link);
	serve_soon();
}

void buffer_cancel(struct buffer_waiter *waiter)
{
	struct pool *pool = this_reactor->pool;

	gyre_list_remove(&waiter->link);
	pool->classes[class_of(waiter->size)].waiting--;
	pool->waiting--;
}

void buffers_set_limit(uint64_t bytes)
{
	total_limit = GYRE_MIN(bytes, UINT64_MAX - 1);
}

void buffers_get_usage(uint64_t *allocated, uint64_t *in_use)
{
	struct pool *pool = this_reactor->pool;

	*allocated = pool->allocated;
	*in_use = pool->in_use;
}

struct pool *buffer_pool_create(struct reactor *reactor)
{
	struct pool *pool = aligned_alloc(_Alignof(struct pool), sizeof(*pool));

	if (pool)
		*pool = (struct pool){ .serve.fn = serve_waiters, .reactor = reactor };
	return pool;
}

void buffer_pool_free(struct pool *pool)
{
	while (pool && pool->regions) {
		struct pool_region *region = pool->regions;

		pool->regions = region->next;
		unpoison(region->start, region->size);
		gyre_dma_free(region->start);
		free(region);
	}
	free(pool);
}
