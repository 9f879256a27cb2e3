/* Sleeping on a word, and waking those who do. */
#ifndef UTIL_FUTEX_H
#define UTIL_FUTEX_H

#include <stdatomic.h>
#include <stdint.h>

/* Sleeps while *word is expected, until the deadline at most. It may return early. */
void futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t deadline);
void futex_wake_all(_Atomic uint32_t *word);

#endif
