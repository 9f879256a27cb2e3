/* A guest's memory, mapped into this process. */
#ifndef VHOST_MEMORY_H
#define VHOST_MEMORY_H

#include <gyre/base.h>
#include <stdatomic.h>

#define VHOST_MAX_REGIONS 8

struct guest_region {
	uint64_t guest; /* the address that descriptors use */
	uint64_t user;	/* the front end's own, by which it names the rings */
	uint64_t size;
	char *start;
	struct guest_mapping *mapping;
};

struct guest_memory {
	atomic_bool lost; /* a file shrank, and zeroes have taken its place */
	unsigned int count;
	struct guest_region regions[VHOST_MAX_REGIONS];
};

/* Maps a region from a file, which it does not keep, and registers it for DMA. Control lock. */
int guest_memory_add(struct guest_memory *memory, const struct guest_region *place, int fd,
		     uint64_t offset, struct gyre_error *err);
/* No I/O may be using it. Control lock. */
void guest_memory_clear(struct guest_memory *memory);

/* NULL unless it all lies in one region, at that alignment. */
void *guest_memory_of_user(const struct guest_memory *memory, uint64_t address, uint64_t size,
			   size_t alignment);

/* NULL if the guest has no such address. Cuts size to what is contiguous. */
static inline void *guest_memory_at(const struct guest_memory *memory, uint64_t address,
				    uint64_t *size)
{
	for (unsigned int i = 0; i < memory->count; i++) {
		const struct guest_region *region = &memory->regions[i];
		uint64_t offset = address - region->guest;

		if (offset < region->size) {
			*size = GYRE_MIN(*size, region->size - offset);
			return region->start + offset;
		}
	}
	return NULL;
}

#endif
