/*
 * The machine: CPUs, NUMA nodes, and memory that devices can reach. Any thread may call these,
 * but they can take locks and make system calls, so they do not belong on the I/O path.
 */
#ifndef GYRE_ENV_H
#define GYRE_ENV_H

#include <gyre/base.h>
#include <pthread.h>

GYRE_BEGIN_DECLS

#define GYRE_ANY_NODE (-1)

struct gyre_env_options {
	size_t size;	   /* sizeof(struct gyre_env_options) */
	bool no_hugepages; /* use ordinary memory even where hugepages are reserved */
};

/*
 * Optional; it affects later allocations. DPDK starts at the first small allocation, so an
 * application that starts DPDK itself does so before that. options may be NULL.
 */
int gyre_env_init(const struct gyre_env_options *options, struct gyre_error *err);

/*
 * Starts a thread that leaves signals to the application, but for those of its own faults, such as
 * SIGBUS. It is detached if thread is NULL. 0 or -errno.
 */
int gyre_thread_start(pthread_t *thread, void *(*fn)(void *arg), void *arg);

/*
 * Confines the calling thread, and those that it then starts, to the CPUs of a hexadecimal mask
 * ("0x3") or a list ("[0,2-5]"). -EINVAL if the process cannot run on one of them.
 */
int gyre_thread_confine(const char *cpus, struct gyre_error *err);

/* The CPU's NUMA node; 0 on a machine without NUMA. */
int gyre_cpu_node(unsigned int cpu);

/*
 * Zeroed memory for I/O, preferably on node: hugepages where they are reserved, otherwise ordinary
 * pages. align is 0 (a cache line) or a power of two up to 2 MiB. An allocation of 256 KiB or more
 * becomes resident only as it is touched. NULL if the machine cannot back it.
 */
void *gyre_dma_alloc(size_t size, size_t align, int node);
void gyre_dma_free(void *memory);

/* Makes whole pages of the application's own memory reachable by devices, present and future. */
int gyre_dma_register(void *memory, size_t size, struct gyre_error *err);
/* Takes all of that registration back. No I/O may be using it. */
void gyre_dma_unregister(void *memory);

#define GYRE_PCI_ADDRESS_SIZE 20

/* Spells "01:00.0" or "0000.01.00.0" as the kernel does: "0000:01:00.0". */
int gyre_pci_parse(const char *text, char address[GYRE_PCI_ADDRESS_SIZE], struct gyre_error *err);

/* -EPERM for a device that the program's --pci-allowed or --pci-blocked rules out. */
int gyre_pci_check_allowed(const char *address, struct gyre_error *err);

GYRE_END_DECLS

#endif
