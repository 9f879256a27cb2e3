/* The functions of libpmem that a log uses. */
#ifndef WLOG_PMEM_H
#define WLOG_PMEM_H

#include <gyre/base.h>

struct libpmem {
	void *(*map_file)(const char *path, size_t size, int flags, unsigned int mode,
			  size_t *mapped, int *is_pmem);
	int (*unmap)(void *image, size_t size);
	void (*flush)(const void *data, size_t size);
	void (*drain)(void);
};

/* NULL if this build or this machine lacks it. Any thread but a reactor. */
const struct libpmem *libpmem_load(void);

#endif
