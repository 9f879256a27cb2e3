/* CPU masks, pinning and NUMA nodes. */
#include "env/cpu.h"

#include <ctype.h>
#include <gyre/env.h>
#include <gyre/util.h>
#include <numa.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

static bool parse_mask(const char *text, cpu_set_t *set)
{
	size_t digits;

	if (!strncasecmp(text, "0x", 2))
		text += 2;
	digits = strlen(text);
	for (size_t i = 0; i < digits; i++) {
		char digit[2] = { text[digits - 1 - i], '\0' };
		unsigned long bits = strtoul(digit, NULL, 16);

		if (!isxdigit((unsigned char)digit[0]) || (bits && i >= MAX_CPUS / 4))
			return false;
		for (size_t bit = 0; bit < 4; bit++) {
			if (bits >> bit & 1)
				CPU_SET(i * 4 + bit, set);
		}
	}
	return digits > 0;
}

/* Reads a CPU number and the blanks around it. */
static bool parse_cpu(const char **text, unsigned long *cpu)
{
	char *end;

	*text += strspn(*text, " ");
	if (!isdigit((unsigned char)**text))
		return false;
	*cpu = strtoul(*text, &end, 10);
	*text = end + strspn(end, " ");
	return *cpu < MAX_CPUS;
}

static bool parse_list(const char *text, cpu_set_t *set)
{
	do {
		unsigned long first, last;

		text++; /* the bracket, or a comma */
		if (!parse_cpu(&text, &first))
			return false;
		last = first;
		if (*text == '-') {
			text++;
			if (!parse_cpu(&text, &last) || last < first)
				return false;
		}
		while (first <= last)
			CPU_SET(first++, set);
	} while (*text == ',');
	return !strcmp(text, "]");
}

/* A thread may widen its affinity as far as its cpuset allows, so asking for all shows that. */
static void *find_usable(void *set)
{
	memset(set, 0xff, sizeof(cpu_set_t));
	sched_setaffinity(0, sizeof(cpu_set_t), set);
	sched_getaffinity(0, sizeof(cpu_set_t), set);
	return NULL;
}

static int check_usable(const char *text, const struct cpus *cpus, struct gyre_error *err)
{
	cpu_set_t usable;
	pthread_t probe;
	int rc = gyre_thread_start(&probe, find_usable, &usable);

	if (rc)
		return gyre_fail(err, rc, "cannot start a thread: %s", strerror(-rc));
	pthread_join(probe, NULL);
	for (unsigned int i = 0; i < cpus->count; i++) {
		if (!CPU_ISSET(cpus->cpu[i], &usable))
			return gyre_fail(
				err, -EINVAL,
				"core mask %s names CPU %u, which is not one of the %d that this process can use",
				text, cpus->cpu[i], CPU_COUNT(&usable));
	}
	return 0;
}

int cpus_parse(const char *text, struct cpus *cpus, struct gyre_error *err)
{
	unsigned int most = text ? MAX_CPUS : 1;
	cpu_set_t set;

	CPU_ZERO(&set);
	if (!text) {
		if (sched_getaffinity(0, sizeof(set), &set))
			return gyre_fail_errno(err, "cannot read the CPU affinity");
	} else if (!(text[0] == '[' ? parse_list(text, &set) : parse_mask(text, &set))) {
		return gyre_fail(
			err, -EINVAL,
			"core mask \"%s\" is neither hexadecimal, like 0x3, nor a list, like [0,2-5], of CPUs below %d",
			text, MAX_CPUS);
	} else if (!CPU_COUNT(&set)) {
		return gyre_fail(err, -EINVAL, "core mask %s names no CPU", text);
	}
	cpus->count = 0;
	for (unsigned int cpu = 0; cpu < MAX_CPUS && cpus->count < most; cpu++) {
		if (CPU_ISSET(cpu, &set))
			cpus->cpu[cpus->count++] = cpu;
	}
	return text ? check_usable(text, cpus, err) : 0;
}

int cpu_pin(unsigned int cpu, struct gyre_error *err)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		return gyre_fail_errno(err, "cannot run on CPU %u", cpu);
	return 0;
}

int gyre_thread_confine(const char *cpus, struct gyre_error *err)
{
	struct cpus parsed;
	cpu_set_t set;
	int rc = cpus_parse(cpus, &parsed, err);

	if (rc)
		return rc;
	CPU_ZERO(&set);
	for (unsigned int i = 0; i < parsed.count; i++)
		CPU_SET(parsed.cpu[i], &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		return gyre_fail_errno(err, "cannot confine a thread to its CPUs");
	return 0;
}

int gyre_cpu_node(unsigned int cpu)
{
	/* libnuma fills its tables on first use, with no lock of its own. */
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	int node;

	pthread_mutex_lock(&lock);
	node = numa_available() < 0 ? 0 : numa_node_of_cpu((int)cpu);
	pthread_mutex_unlock(&lock);
	return GYRE_MAX(node, 0);
}
