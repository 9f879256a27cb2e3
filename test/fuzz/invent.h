/* Makes up calls from the methods' own tables, so that no dictionary has to follow them. */
#ifndef FUZZ_INVENT_H
#define FUZZ_INVENT_H

#include "harness.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned int seed);

/*
 * A mutation. Mostly it is libFuzzer's own; otherwise it puts a call, nearly always a valid one,
 * before the last that the text has, or makes that the whole text if it has none.
 */
size_t invent_mutation(uint8_t *data, size_t size, size_t max_size, unsigned int seed);

#endif
