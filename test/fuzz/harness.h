/* What every fuzzer needs. unit.h's checks work here too, and a failed one is a crash. */
#ifndef FUZZ_HARNESS_H
#define FUZZ_HARNESS_H

#include "unit.h"

/* Each fuzzer defines both. The first runs once, with the log off unless GYRE_FUZZ_LOG is set. */
void fuzz_start(void);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The path of a file in a scratch folder that goes at exit. The next call overwrites it. */
const char *fuzz_path(const char *name);

/* An input, read from the front. Past its end it gives zeroes. */
struct fuzz_input {
	const uint8_t *data;
	size_t size;
};

/* Fills all of out, and returns how many bytes came from the input. */
size_t fuzz_take(struct fuzz_input *input, void *out, size_t size);
/* A little-endian number of up to 8 bytes. */
uint64_t fuzz_number(struct fuzz_input *input, size_t bytes);

#endif
