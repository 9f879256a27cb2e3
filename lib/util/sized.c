/* Checking a struct that may have been built with other headers. */
#include "util/sized.h"

/* No struct comes near this, so a larger size is a stray value, and not one to read up to. */
#define PLAUSIBLE_SIZE (64u << 10)

int sized_check_bytes(const char *tag, const void *given, size_t known, struct gyre_error *err)
{
	size_t size = given ? *(const size_t *)given : known;

	if (size < sizeof(size) || size > PLAUSIBLE_SIZE)
		return gyre_fail(err, -EINVAL, "%s.size is not set; initialise it with GYRE_INIT",
				 tag);
	if (size > known && !gyre_is_zero((const char *)given + known, size - known))
		return gyre_fail(err, -EINVAL,
				 "%s sets a member that Gyre %s lacks; use a later library", tag,
				 gyre_version_text());
	return 0;
}
