/* Lists the calls that can fail, fails the chosen one, and counts what the program holds. */
#include "inject.h"

#include <execinfo.h>
#include <fcntl.h>
#include <gyre/util.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define SHORTAGE   (50 * GYRE_NS_PER_MS)
#define MAX_FRAMES 24
#define MAX_CALLS  65536

enum mode {
	MODE_OFF,
	MODE_LIST,
	MODE_ONCE,
	MODE_LASTING, /* after the chosen call, every allocation fails for a while */
};

static struct page {
	_Atomic uint64_t mode;
	/* Threads interleave differently each time, so a call is known by its turn at its site. */
	uint64_t site;
	_Atomic uint64_t turn, struck, listed;
	_Atomic int64_t holdings[HOLDING_COUNT];
	void *frames[MAX_FRAMES];
	struct call {
		uint64_t site, kind;
		char name[48];
	} calls[MAX_CALLS];
} * page;

__thread bool fault_spared;

static void list(const char *name, enum fault_kind kind, uintptr_t site)
{
	uint64_t index = page->listed++;

	if (index >= MAX_CALLS)
		return;
	page->calls[index] = (struct call){ .site = site, .kind = kind };
	strncpy(page->calls[index].name, name, sizeof(page->calls->name) - 1);
}

bool fault_strikes(const char *name, enum fault_kind kind, uintptr_t site)
{
	uint64_t mode = page && !fault_spared ? page->mode : MODE_OFF;

	if (mode == MODE_LIST)
		list(name, kind, site);
	if (mode < MODE_ONCE)
		return false;
	if (page->struck)
		return mode == MODE_LASTING && kind == FAULT_MEMORY &&
		       gyre_clock() < page->struck + SHORTAGE;
	if (site != page->site || page->turn--)
		return false;
	fault_spared = true;
	backtrace(page->frames, MAX_FRAMES);
	fault_spared = false;
	page->struck = gyre_clock();
	return true;
}

void holding_add(enum holding holding, int64_t change)
{
	if (page)
		page->holdings[holding] += change;
}

#ifdef __SANITIZE_ADDRESS__
int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void *, size_t),
					      void (*)(const volatile void *));

static void count_block(const volatile void *block, size_t size)
{
	holding_add(HOLDING_BLOCKS, 1);
}

static void uncount_block(const volatile void *block)
{
	holding_add(HOLDING_BLOCKS, -1);
}
#endif

/* After the program's own constructors, which have nobody to report to. */
int __real_main(int argc, char **argv);
int __wrap_main(int argc, char **argv);
int __wrap_main(int argc, char **argv)
{
	void *frame, *shared = mmap(NULL, sizeof(*page), PROT_READ | PROT_WRITE, MAP_SHARED,
				    open(getenv("GYRE_FAULT_PAGE") ?: "", O_RDWR), 0);

	if (shared == MAP_FAILED)
		abort();
	backtrace(&frame, 1); /* its first call loads a library */
#ifdef __SANITIZE_ADDRESS__
	__sanitizer_install_malloc_and_free_hooks(count_block, uncount_block);
#endif
	page = shared;
	return __real_main(argc, argv);
}

/* A coverage build writes its counts after this, and does not check its allocations. */
__attribute__((destructor)) static void spare_the_exit(void)
{
	fault_spared = true;
}
