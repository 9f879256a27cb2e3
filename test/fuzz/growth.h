/* Finds what grows from run to run, which LeakSanitizer misses while a list still points at it. */
#ifndef FUZZ_GROWTH_H
#define FUZZ_GROWTH_H

#include "harness.h"

/*
 * Runs an input, and fails if that leaves more heap, descriptors or pool buffers taken. A cache may
 * grow at first, so the input is repeated until a run adds nothing.
 */
void fuzz_run_without_growth(void (*run)(struct fuzz_input input), const uint8_t *data,
			     size_t size);

#endif
