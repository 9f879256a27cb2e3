/* Keeps an input's RPC calls inside this process. */
#ifndef FUZZ_FENCE_H
#define FUZZ_FENCE_H

#include "harness.h"

/*
 * Starts a reactor. From then on, a method that could reach a path, an address or a device still
 * decodes its parameters, but does nothing; and any attempt to make a socket is a crash.
 */
void fence_raise(void);

/* Destroys all that calls have made. */
void fence_sweep(void);

#endif
