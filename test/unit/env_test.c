/* Core masks and DMA memory. */
#include "env/cpu.h"
#include "unit.h"

#include "env/dma_map.h"

#include <gyre/env.h>
#include <gyre/util.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

TEST(a_mask_and_a_list_name_the_same_cpu)
{
	struct cpus first, cpus;
	char text[300];
	int used;

	REQUIRE(!cpus_parse(NULL, &first, NULL) && first.count == 1);
	snprintf(text, sizeof(text), "[ %u-%u, %u]", first.cpu[0], first.cpu[0], first.cpu[0]);
	CHECK_EQUAL(cpus_parse(text, &cpus, NULL), 0);
	CHECK(cpus.count == 1 && cpus.cpu[0] == first.cpu[0]);

	used = snprintf(text, sizeof(text), "0x0%x", 1U << first.cpu[0] % 4);
	memset(text + used, '0', first.cpu[0] / 4);
	text[used + first.cpu[0] / 4] = '\0';
	CHECK_EQUAL(cpus_parse(text, &cpus, NULL), 0);
	CHECK(cpus.count == 1 && cpus.cpu[0] == first.cpu[0]);
}

TEST(a_bad_mask_is_refused_with_its_cause)
{
	static const char *const malformed[] = { "",	 "0x",	  "0xg", "0,1",	 "[]",
						 "[0,]", "[1-0]", "[0",	 "[0]x", "[1024]" };
	struct gyre_error err;
	struct cpus cpus;

	for (size_t i = 0; i < GYRE_ARRAY_SIZE(malformed); i++) {
		CHECK_EQUAL(cpus_parse(malformed[i], &cpus, &err), -EINVAL);
		CHECK_CONTAINS(err.message, "neither hexadecimal");
	}
	CHECK_EQUAL(cpus_parse("0", &cpus, &err), -EINVAL);
	CHECK_CONTAINS(err.message, "names no CPU");
	CHECK_EQUAL(cpus_parse("[1023]", &cpus, &err), -EINVAL);
	CHECK_CONTAINS(err.message, "names CPU 1023");
}

TEST(small_allocations_are_aligned_zeroed_and_apart_as_the_heap_grows)
{
	const size_t size = 100000;
	cpu_set_t before, after;
	uint8_t *blocks[100];

	sched_getaffinity(0, sizeof(before), &before);
	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < GYRE_ARRAY_SIZE(blocks); i++) {
			blocks[i] = gyre_dma_alloc(size, 4096, i % 2 ? GYRE_ANY_NODE : 0);
			REQUIRE(blocks[i]);
			CHECK((uintptr_t)blocks[i] % 4096 == 0 && gyre_is_zero(blocks[i], size));
			memset(blocks[i], (int)i + 1, size);
		}
		for (size_t i = 0; i < GYRE_ARRAY_SIZE(blocks); i++) {
			CHECK(blocks[i][0] == i + 1 && blocks[i][size - 1] == i + 1);
			gyre_dma_free(blocks[i]);
		}
	}
	sched_getaffinity(0, sizeof(after), &after);
	CHECK(CPU_EQUAL(&before, &after));
}

TEST(a_large_allocation_is_not_resident_until_touched)
{
	const size_t size = 64 << 20;
	char *memory = gyre_dma_alloc(size, 0, GYRE_ANY_NODE);
	unsigned char resident;

	REQUIRE(memory);
	memory[0] = 1;
	CHECK(!mincore(memory, 1, &resident) && (resident & 1));
	CHECK(!mincore(memory + size / 2, 1, &resident) && !(resident & 1));
	gyre_dma_free(memory);
}

TEST(more_than_the_machine_has_is_refused)
{
	CHECK(!gyre_dma_alloc((size_t)1 << 46, 0, GYRE_ANY_NODE));
	CHECK(!gyre_dma_alloc(SIZE_MAX, 0, GYRE_ANY_NODE));
	CHECK(!gyre_dma_alloc(64, 3, GYRE_ANY_NODE));
}

struct counting_map {
	struct dma_map map;
	int regions, room;
};

static int count_add(struct dma_map *map, struct dma_span *span, bool hugepages,
		     struct gyre_error *err)
{
	struct counting_map *counting = gyre_container_of(map, struct counting_map, map);

	if (counting->regions == counting->room)
		return gyre_fail(err, -ENOMEM, "the device is full");
	counting->regions++;
	span->value = ~(uintptr_t)span->start;
	return 0;
}

static void count_remove(struct dma_map *map, const struct dma_span *span)
{
	CHECK(span->value == ~(uintptr_t)span->start);
	gyre_container_of(map, struct counting_map, map)->regions--;
}

TEST(a_map_follows_regions_and_a_refusal_changes_nothing)
{
	struct counting_map first = { { .add = count_add, .remove = count_remove }, 0, 100 },
			    second = first;
	const size_t size = 1 << 20;
	char *before = gyre_dma_alloc(size, 0, GYRE_ANY_NODE), *after;
	char *own = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct dma_hint hint = { 0 };
	struct gyre_error err;

	REQUIRE(before && own != MAP_FAILED && !dma_map_open(&first.map, NULL));
	after = gyre_dma_alloc(size, 0, GYRE_ANY_NODE);
	CHECK(dma_map_find(&first.map, &hint, before + 1, size - 1) &&
	      hint.span.value == ~(uintptr_t)before);
	CHECK(!dma_map_find(&first.map, &hint, before + 1, size));
	CHECK(dma_map_find(&first.map, &hint, after, 1) && hint.span.start == after);
	gyre_dma_free(after);
	CHECK(!dma_map_find(&first.map, &hint, after, 1));

	CHECK_EQUAL(gyre_dma_register(own + 1, size, NULL), -EINVAL);
	CHECK_EQUAL(gyre_dma_register(before, size, NULL), -EEXIST);
	CHECK_EQUAL(gyre_dma_register(own, size, NULL), 0);
	CHECK(dma_map_find(&first.map, &hint, own, size));
	second.room = first.regions - 1;
	CHECK_EQUAL(dma_map_open(&second.map, NULL), -ENOMEM);
	CHECK_EQUAL(second.regions, 0);
	gyre_dma_unregister(own);

	REQUIRE(!dma_map_open(&second.map, NULL));
	CHECK_EQUAL(gyre_dma_register(own, size, &err), -ENOMEM);
	CHECK_CONTAINS(err.message, "the device is full");
	CHECK(!dma_map_find(&first.map, &hint, own, 1) && first.regions == second.regions);
	dma_map_close(&first.map);
	dma_map_close(&second.map);
	CHECK(!first.regions && !second.regions);
	gyre_dma_free(before);
	munmap(own, size);
}
