/* The checks and waits that unit programs and fuzzers share. */
#include "unit.h"

#include <gyre/control.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void unit_check_equal(long long actual, long long expected, const char *text, const char *file,
		      int line)
{
	char message[512] = "";

	if (actual != expected)
		snprintf(message, sizeof(message), "%s is %lld, not %lld", text, actual, expected);
	unit_record(actual == expected, message, file, line);
}

void unit_check_contains(const char *text, const char *part, const char *file, int line)
{
	char message[2048];

	snprintf(message, sizeof(message), "\"%s\" lacks \"%s\"", text, part);
	unit_record(strstr(text, part) != NULL, message, file, line);
}

void unit_abandon(const char *text, const char *file, int line)
{
	fprintf(stderr, "%s:%d: cannot go on without: %s\n", file, line, text);
	abort();
}

void unit_start_reactors(unsigned int most)
{
	char list[256] = "[";
	struct gyre_reactor_options options = { .size = sizeof(options), .cpus = list };
	struct gyre_error err;
	size_t used = 1;
	cpu_set_t allowed;

	if (gyre_core_count())
		return;
	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (int cpu = 0; cpu < CPU_SETSIZE && most && used < sizeof(list) - 8; cpu++) {
		if (CPU_ISSET(cpu, &allowed)) {
			used += snprintf(list + used, sizeof(list) - used, "%d,", cpu);
			most--;
		}
	}
	list[used - 1] = ']';
	if (gyre_reactors_start(&options, &err))
		unit_abandon(err.message, __FILE__, __LINE__);
}

void unit_await(const atomic_int *counter, int count)
{
	GYRE_CONTROL_SCOPE;
	uint64_t deadline = gyre_clock() + 60 * GYRE_NS_PER_SEC;

	while (*counter < count) {
		if (!gyre_control_wait(deadline))
			unit_abandon("the awaited count", __FILE__, __LINE__);
	}
}
