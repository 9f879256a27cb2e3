/* gyre_core_get_info, by value. */
#ifndef REACTOR_CORE_INFO_H
#define REACTOR_CORE_INFO_H

#include <gyre/reactor.h>

static inline struct gyre_core_info core_info(unsigned int core)
{
	struct gyre_core_info info = { .size = sizeof(info) };

	gyre_core_get_info(core, &info);
	return info;
}

#endif
