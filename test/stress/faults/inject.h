/* What the injector's files share. A test steers them through the page that injector.py maps. */
#ifndef FAULTS_INJECT_H
#define FAULTS_INJECT_H

#include <stdbool.h>
#include <stdint.h>

enum fault_kind {
	FAULT_SYSTEM,
	FAULT_MEMORY,
};

/* The program is not position-independent, so this names a call site in every run. */
#define CALLER ((uintptr_t)__builtin_return_address(0))

/* Whether this call is to fail. */
bool fault_strikes(const char *name, enum fault_kind kind, uintptr_t site);

/* While this is set, the thread's calls neither count nor fail. */
extern __thread bool fault_spared;

enum holding {
	HOLDING_BLOCKS,
	HOLDING_DMA_BLOCKS,
	HOLDING_MAPPED_BYTES,
	HOLDING_COUNT,
};

void holding_add(enum holding holding, int64_t change);

#endif
