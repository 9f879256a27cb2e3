/* Sets of CPUs, as the reactors and the programs are given them. Any thread. */
#ifndef ENV_CPU_H
#define ENV_CPU_H

#include <gyre/env.h>

#define MAX_CPUS 1024

/* CPU numbers, ascending. */
struct cpus {
	unsigned int count;
	uint16_t cpu[MAX_CPUS];
};

/*
 * Parses a hexadecimal mask ("0x3") or a list ("[0,2-5]"), and refuses a CPU that the process
 * cannot run on. NULL gives the first CPU of the caller's affinity.
 */
int cpus_parse(const char *text, struct cpus *cpus, struct gyre_error *err);

/* Pins the calling thread. */
int cpu_pin(unsigned int cpu, struct gyre_error *err);

#endif
