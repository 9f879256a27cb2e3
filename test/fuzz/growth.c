/* Compares what the process holds before and after a run. */
#include "growth.h"

#include "reactor/buffer.h"
#include <fcntl.h>
#include <gyre/reactor.h>
#include <sanitizer/allocator_interface.h>
#include <stdio.h>
#include <unistd.h>

#define MAX_RUNS 40

struct holdings {
	uint64_t heap, buffers;
	int lowest_free_fd;
};

static struct holdings take_stock(void)
{
	struct holdings now = { .heap = __sanitizer_get_current_allocated_bytes(),
				.lowest_free_fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0) };
	uint64_t pool;

	close(now.lowest_free_fd);
	if (gyre_core_current() >= 0)
		buffers_get_usage(&pool, &now.buffers);
	return now;
}

void fuzz_run_without_growth(void (*run)(struct fuzz_input input), const uint8_t *data, size_t size)
{
	struct holdings before = take_stock(), after;
	char message[200];

	for (int runs = 1;; runs++, before = after) {
		run((struct fuzz_input){ data, size });
		after = take_stock();
		if (after.heap <= before.heap && after.buffers <= before.buffers &&
		    after.lowest_free_fd <= before.lowest_free_fd)
			return;
		if (runs == MAX_RUNS)
			break;
	}
	snprintf(message, sizeof(message),
		 "an end to growth: each run keeps %lld bytes, %lld of buffers and %d descriptors",
		 (long long)(after.heap - before.heap), (long long)(after.buffers - before.buffers),
		 after.lowest_free_fd - before.lowest_free_fd);
	unit_abandon(message, __FILE__, __LINE__);
}
