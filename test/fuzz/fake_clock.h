/* Stands in for gyre_clock, by a linker wrap, so that a timeout costs a run no time. */
#ifndef FUZZ_FAKE_CLOCK_H
#define FUZZ_FAKE_CLOCK_H

#include <gyre/util.h>

void fake_clock_advance(uint64_t ns);

#endif
