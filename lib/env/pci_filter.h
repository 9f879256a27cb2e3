/* Which PCI devices a program may take. Any thread. */
#ifndef ENV_PCI_FILTER_H
#define ENV_PCI_FILTER_H

#include <gyre/env.h>

/* A blocked one stays blocked, and once any is allowed the rest are not. NULL is every device. */
int pci_set_allowed(const char *address, bool allowed, struct gyre_error *err);

#endif
