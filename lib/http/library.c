/* Loads libmicrohttpd at first use: with GnuTLS behind it, it would weigh on every program. */
#include "http/internal.h"

#include <dlfcn.h>

struct mhd_library mhd;

#define SYMBOL(function) { "MHD_" #function, (void **)&mhd.function },

int mhd_load(struct gyre_error *err)
{
	static const struct {
		const char *name;
		void **pointer;
	} symbols[] = { MHD_FUNCTIONS(SYMBOL) };
	static void *library;

	if (library)
		return 0;
	library = dlopen("libmicrohttpd.so.12", RTLD_NOW | RTLD_LOCAL);
	for (size_t i = 0; library && i < GYRE_ARRAY_SIZE(symbols); i++)
		if (!(*symbols[i].pointer = dlsym(library, symbols[i].name)))
			library = NULL;
	if (!library)
		return gyre_fail(err, -ELIBACC, "cannot serve HTTP (%s); install libmicrohttpd12",
				 dlerror());
	return 0;
}
