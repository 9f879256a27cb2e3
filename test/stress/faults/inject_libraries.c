/* Fails what jsoncpp, libmicrohttpd and OpenSSL allocate on the program's behalf. */
#include "inject.h"

#include <dlfcn.h>
#include <errno.h>
#include <gyre/json.h>
#include <link.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

/* The loader calls malloc before the sanitizers are ready. */
#define EARLY __attribute__((no_sanitize("address", "undefined")))

#ifdef __SANITIZE_ADDRESS__
#define NEXT(name) __interceptor_##name
#else
#define NEXT(name) __libc_##name
#endif

void *NEXT(malloc)(size_t size);
void *NEXT(calloc)(size_t count, size_t size);
void *NEXT(realloc)(void *block, size_t size);

/* Libraries load at another address each time, so each counts as one site. */
enum {
	SITE_NEW = 1,
	SITE_JSONCPP,
	SITE_HTTP,
	SITE_OPENSSL
};

static bool started;
static __thread bool parsing;

static bool library_fails(void *caller)
{
	struct dl_find_object found;
	const char *library = _dl_find_object(caller, &found) ? "" : found.dlfo_link_map->l_name;

	if ((strstr(library, "libjsoncpp") &&
	     fault_strikes("jsoncpp's malloc", FAULT_MEMORY, SITE_JSONCPP)) ||
	    (strstr(library, "libmicrohttpd") &&
	     fault_strikes("libmicrohttpd's malloc", FAULT_MEMORY, SITE_HTTP))) {
		errno = ENOMEM;
		return true;
	}
	return false;
}

EARLY void *malloc(size_t size)
{
	return started && library_fails(__builtin_return_address(0)) ? NULL : NEXT(malloc)(size);
}

EARLY void *calloc(size_t nmemb, size_t size)
{
	return started && library_fails(__builtin_return_address(0)) ? NULL
								     : NEXT(calloc)(nmemb, size);
}

/* LeakSanitizer excuses the loader's blocks only when the loader calls it directly. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
	return "leak:_dl_map_object_deps";
}

const char *__lsan_default_options(void);
const char *__lsan_default_options(void)
{
	return "print_suppressions=0";
}

int __real_gyre_json_parse(const char *, size_t, struct gyre_json **, struct gyre_error *);
int __wrap_gyre_json_parse(const char *, size_t, struct gyre_json **, struct gyre_error *);
int __wrap_gyre_json_parse(const char *text, size_t size, struct gyre_json **value,
			   struct gyre_error *err)
{
	int rc;

	parsing = true;
	rc = __real_gyre_json_parse(text, size, value, err);
	parsing = false;
	return rc;
}

void throw_bad_alloc(void) __asm__("_ZSt17__throw_bad_allocv");
void *operator_new(size_t size) __asm__("_Znwm");

/* Only for the parser: Ceph's client is C++ too, and does not survive it. */
void *operator_new(size_t size)
{
	static void *(*_Atomic next)(size_t);

	if (parsing && fault_strikes("operator new", FAULT_MEMORY, SITE_NEW))
		throw_bad_alloc();
	if (!next)
		next = (void *(*)(size_t))dlsym(RTLD_NEXT, "_Znwm");
	return next(size);
}

/* A lasting shortage spares these, since one might be of its set-up, which then crashes. */
static void *openssl_realloc(void *block, size_t size, const char *file, int line)
{
	if (size && fault_strikes("OpenSSL's malloc", FAULT_SYSTEM, SITE_OPENSSL + line))
		return NULL;
	return NEXT(realloc)(block, size);
}

static void *openssl_malloc(size_t size, const char *file, int line)
{
	return size ? openssl_realloc(NULL, size, file, line) : NULL;
}

__attribute__((constructor)) static void start(void)
{
	if (!CRYPTO_set_mem_functions(openssl_malloc, openssl_realloc, NULL))
		abort();
	started = true;
}
