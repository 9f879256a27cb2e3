/*
 * An input is a config file; or after STATE_MARK the calls of a state file, which get a header with
 * their checksum; or after @ a text for one of the small parsers. What Gyre saves, it must load.
 */
#include "fence.h"
#include "growth.h"
#include "invent.h"
#include "small_text.h"

#include "rpc/config.h"
#include "rpc/program.h"

#include <fcntl.h>
#include <gyre/object.h>
#include <gyre/rpc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define STATE_MARK   "{\"method\""
#define STATE_HEADER "{\"gyre_state\""

static int config_fd;
static char config_path[32], *state_path;

/* No run needs its files after a power cut, and waiting for the disk would take most of its time.
 */
int fsync(int fd)
{
	return 0;
}

static int load_config(const void *text, size_t size, struct gyre_error *err)
{
	REQUIRE(!ftruncate(config_fd, 0) && pwrite(config_fd, text, size, 0) == (ssize_t)size);
	return gyre_config_load(config_path, NULL, err);
}

static char *save_config(void)
{
	struct gyre_json_writer *writer = gyre_json_writer_create();
	char *text;

	config_save(writer);
	REQUIRE((text = gyre_json_writer_finish(writer)));
	return text;
}

static bool has_objects(void)
{
	GYRE_CONTROL_SCOPE;

	return gyre_object_next(NULL, NULL);
}

/* In any order, since a load makes the calls for options first. */
static void check_same_calls(const char *saved, const char *again)
{
	const struct gyre_json *sections, *calls;
	struct gyre_json *config;

	REQUIRE(strlen(again) == strlen(saved));
	REQUIRE(!gyre_json_parse(saved, strlen(saved), &config, NULL));
	sections = gyre_json_get(config, "subsystems");
	for (size_t i = 0; i < gyre_json_count(sections); i++) {
		calls = gyre_json_get(gyre_json_at(sections, i), "config");
		for (size_t j = 0; j < gyre_json_count(calls); j++) {
			struct gyre_json_writer *writer = gyre_json_writer_create();
			char *call;

			gyre_json_value(writer, NULL, gyre_json_at(calls, j));
			REQUIRE((call = gyre_json_writer_finish(writer)));
			CHECK_CONTAINS(again, call);
			free(call);
		}
	}
	gyre_json_free(config);
}

static void check_config(struct fuzz_input input)
{
	struct gyre_error err;
	char *saved, *again;

	if (load_config(input.data, input.size, &err))
		CHECK_CONTAINS(err.message, config_path);
	if (!has_objects())
		return;
	saved = save_config();
	fence_sweep();
	if (load_config(saved, strlen(saved), &err))
		unit_abandon(err.message, __FILE__, __LINE__);
	again = save_config();
	if (strcmp(again, saved) != 0)
		check_same_calls(saved, again);
	fence_sweep();
	free(saved);
	free(again);
}

/* One life of a daemon. Returns whether it took the file. */
static bool follow_state(void)
{
	struct gyre_error err;
	bool exists;

	if (state_open(state_path, &exists, &err)) {
		CHECK_CONTAINS(err.message, "is refused, and left as it is");
		return false;
	}
	REQUIRE(exists && !state_start(NULL));
	REQUIRE(!gyre_rpc_call("state_get_status", NULL, NULL, NULL));
	state_close();
	fence_sweep();
	return true;
}

static void check_state(struct fuzz_input input, bool add_header)
{
	int fd;

	unlink(state_path); /* a file system may flush a file that is written over */
	fd = open(state_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	if (add_header)
		dprintf(fd, STATE_HEADER ":1,\"crc32c\":%u}\n",
			gyre_crc32c(0, input.data, input.size));
	REQUIRE(write(fd, input.data, input.size) == (ssize_t)input.size && !close(fd));
	if (follow_state())
		REQUIRE(follow_state());
}

static bool starts_with(struct fuzz_input input, const char *text)
{
	return input.size >= strlen(text) && !memcmp(input.data, text, strlen(text));
}

static void run(struct fuzz_input input)
{
	if (starts_with(input, "@")) {
		char *text = strndup((const char *)input.data + 1, input.size - 1);

		small_text_check(text);
		free(text);
	} else if (starts_with(input, STATE_MARK) || starts_with(input, STATE_HEADER)) {
		check_state(input, starts_with(input, STATE_MARK));
	} else {
		check_config(input);
	}
}

void fuzz_start(void)
{
	config_fd = memfd_create("config", MFD_CLOEXEC);
	snprintf(config_path, sizeof(config_path), "/proc/self/fd/%d", config_fd);
	state_path = strdup(fuzz_path("state"));
	fence_raise();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_run_without_growth(run, data, size);
	return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned int seed)
{
	if (memchr(data, '{', size))
		return invent_mutation(data, size, max_size, seed);
	return LLVMFuzzerMutate(data, size, max_size);
}
