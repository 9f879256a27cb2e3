/*
 * A core that the fuzzer's own thread runs, so that an input costs no switch of threads and meets
 * the same order of events each time. Only control tasks run elsewhere.
 */
#ifndef FUZZ_CORE_H
#define FUZZ_CORE_H

#include "harness.h"

#include <gyre/control.h>

/* Makes this thread the only reactor, for good. Control calls still work, but take milliseconds. */
void fuzz_core_start(void);

/* Runs passes until one finds no work, or for long enough. Returns whether any did. */
bool fuzz_core_run(void);

/* Likewise; if there was none, sleeps until there is, or for a moment. */
void fuzz_core_wait(void);

/* Runs the core until the condition holds. If it never does, that is a hang, and a crash. */
#define FUZZ_AWAIT(condition)                                                         \
	for (uint64_t deadline_ = gyre_clock() + 100 * GYRE_NS_PER_SEC; !(condition); \
	     fuzz_core_wait())                                                        \
		if (gyre_clock() > deadline_)                                         \
	unit_abandon(#condition, __FILE__, __LINE__)

/* Runs fn in a control task, and the core meanwhile: the quick way to make control calls. */
void fuzz_control(void (*fn)(void *arg), void *arg);

#endif
