/*
 * Maps a guest's memory. The mappings are apart from DPDK's, which go with the connection, because
 * I/O can outlast that. Touching a file that has shrunk raises SIGBUS, which is caught here.
 */
#include "vhost/memory.h"

#include <gyre/control.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* The signal handler walks these without a lock, so they are reused and never freed. */
struct guest_mapping {
	struct guest_mapping *next;
	atomic_uint version; /* odd while it is in use */
	char *_Atomic start;
	_Atomic size_t size;
	struct guest_memory *_Atomic memory;
};

static struct guest_mapping *_Atomic mappings;
static struct sigaction earlier_action;

static bool replace_with_zeroes(struct guest_mapping *mapping, const void *address)
{
	unsigned int version = mapping->version;
	char *start = mapping->start;
	size_t size = mapping->size;

	if (!(version & 1) || version != mapping->version ||
	    (uintptr_t)address - (uintptr_t)start >= size)
		return false;
	mapping->memory->lost = true;
	return mmap(start, size, PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED;
}

static void on_bus_error(int signal, siginfo_t *info, void *context)
{
	bool is_fault = info->si_code > 0;
	int saved = errno;

	for (struct guest_mapping *mapping = mappings; is_fault && mapping;
	     mapping = mapping->next) {
		if (replace_with_zeroes(mapping, info->si_addr)) {
			errno = saved;
			return;
		}
	}
	if (earlier_action.sa_flags & SA_SIGINFO) {
		earlier_action.sa_sigaction(signal, info, context);
		return;
	}
	sigaction(SIGBUS, &earlier_action, NULL);
	raise(SIGBUS);
}

static struct guest_mapping *mapping_find_unused(void)
{
	struct sigaction action = { .sa_sigaction = on_bus_error,
				    .sa_flags = SA_SIGINFO | SA_ONSTACK };
	struct guest_mapping *mapping = mappings;

	while (mapping && (mapping->version & 1))
		mapping = mapping->next;
	if (mapping || !(mapping = calloc(1, sizeof(*mapping))))
		return mapping;
	if (!mappings)
		sigaction(SIGBUS, &action, &earlier_action);
	mapping->next = mappings;
	mappings = mapping;
	return mapping;
}

int guest_memory_add(struct guest_memory *memory, const struct guest_region *place, int fd,
		     uint64_t offset, struct gyre_error *err)
{
	struct guest_mapping *mapping = mapping_find_unused();
	size_t skip, size;
	struct stat file;
	unsigned int token;
	char *start;
	int rc;

	if (!mapping)
		return gyre_fail_nomem(err);
	if (fstat(fd, &file))
		return gyre_fail_errno(err, "cannot examine a memory file");
	if (memory->count == VHOST_MAX_REGIONS)
		return gyre_fail(err, -E2BIG, "the guest has more than %d regions of memory",
				 VHOST_MAX_REGIONS);

	/* A file's blocks are its pages, huge or not. */
	skip = offset % file.st_blksize;
	size = (skip + place->size + file.st_blksize - 1) / file.st_blksize * file.st_blksize;
	start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset - skip);
	if (start == MAP_FAILED)
		return gyre_fail_errno(err, "cannot map %zu bytes of the guest's memory", size);
	madvise(start, size, MADV_DONTDUMP);

	/* Where there are devices this pins every page, which can take seconds. */
	mapping->memory = memory;
	mapping->start = start;
	mapping->size = size;
	mapping->version++;
	token = gyre_blocking_begin();
	rc = gyre_dma_register(start, size, err);
	gyre_blocking_end(token);
	if (rc) {
		mapping->version++;
		munmap(start, size);
		return rc;
	}
	memory->regions[memory->count++] =
		(struct guest_region){ place->guest, place->user, place->size, start + skip,
				       mapping };
	return 0;
}

void guest_memory_clear(struct guest_memory *memory)
{
	while (memory->count) {
		struct guest_mapping *mapping = memory->regions[--memory->count].mapping;

		gyre_dma_unregister(mapping->start);
		mapping->version++;
		munmap(mapping->start, mapping->size);
	}
	memory->lost = false;
}

void *guest_memory_of_user(const struct guest_memory *memory, uint64_t address, uint64_t size,
			   size_t alignment)
{
	for (unsigned int i = 0; i < memory->count; i++) {
		const struct guest_region *region = &memory->regions[i];
		uint64_t offset = address - region->user;

		if (offset < region->size && size <= region->size - offset &&
		    (uintptr_t)(region->start + offset) % alignment == 0)
			return region->start + offset;
	}
	return NULL;
}
