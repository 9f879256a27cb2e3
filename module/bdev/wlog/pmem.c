/* Loads libpmem at first use, so that a target without a write log does not pay for it. */
#include "pmem.h"

#include <dlfcn.h>
#include <gyre/log.h>
#include <pthread.h>

#define FALLBACK "so a log in persistent memory is synced like any file"

static struct libpmem pmem;

#ifdef GYRE_WITH_PMEM

#include <libpmem.h>

/* The cast has the compiler check each type against libpmem's header. */
#define FIND(library, name) (pmem.name = (typeof(&pmem_##name))dlsym(library, "pmem_" #name))

static void load(void)
{
	void *library = dlopen("libpmem.so.1", RTLD_NOW | RTLD_LOCAL);

	if (!library || !FIND(library, unmap) || !FIND(library, flush) || !FIND(library, drain) ||
	    !FIND(library, map_file))
		gyre_log(GYRE_LOG_NOTICE, "cannot load libpmem (%s), " FALLBACK, dlerror());
}

#else

static void load(void)
{
	gyre_log(GYRE_LOG_NOTICE, "this program was built without libpmem-dev, " FALLBACK);
}

#endif

const struct libpmem *libpmem_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	return pmem.map_file ? &pmem : NULL;
}
