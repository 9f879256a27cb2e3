/* The release that the library was built as. */
#include <gyre/base.h>

#define QUOTED(number) #number
#define TEXT(number)   QUOTED(number)

unsigned int gyre_version(void)
{
	return GYRE_VERSION;
}

const char *gyre_version_text(void)
{
	return TEXT(GYRE_VERSION_MAJOR) "." TEXT(GYRE_VERSION_MINOR) "." TEXT(GYRE_VERSION_PATCH);
}
