/* A clock that moves only when it is read or told to. */
#include "fake_clock.h"

#include <stdatomic.h>

uint64_t __wrap_gyre_clock(void);

/* Years ahead of the real one, so that no wait in the kernel finds its deadline past. */
static _Atomic uint64_t now = 1ULL << 59;

uint64_t __wrap_gyre_clock(void)
{
	return atomic_fetch_add(&now, GYRE_NS_PER_US);
}

void fake_clock_advance(uint64_t ns)
{
	now += ns;
}
