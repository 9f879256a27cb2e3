/* Starts a fuzzer, and cuts its inputs into pieces. */
#include "harness.h"

#include <ftw.h>
#include <gyre/log.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);

static char folder[] = "/tmp/gyre-fuzz-XXXXXX";

void unit_record(bool passed, const char *message, const char *file, int line)
{
	if (!passed)
		unit_abandon(message, file, line);
}

static int remove_entry(const char *path, const struct stat *stat, int type, struct FTW *place)
{
	return remove(path);
}

static void remove_folder(void)
{
	nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	REQUIRE(mkdtemp(folder) && !atexit(remove_folder));
	if (!getenv("GYRE_FUZZ_LOG"))
		gyre_log_set_level(GYRE_LOG_STDERR, GYRE_LOG_DISABLED);
	fuzz_start();
	return 0;
}

const char *fuzz_path(const char *name)
{
	static char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	return path;
}

size_t fuzz_take(struct fuzz_input *input, void *out, size_t size)
{
	size_t taken = GYRE_MIN(size, input->size);

	memcpy(out, input->data, taken);
	memset((char *)out + taken, 0, size - taken);
	input->data += taken;
	input->size -= taken;
	return taken;
}

uint64_t fuzz_number(struct fuzz_input *input, size_t bytes)
{
	uint64_t number = 0;

	fuzz_take(input, &number, bytes);
	return number;
}
