/* The PCI devices that the process has been told to keep to, or to keep away from. */
#include "env/pci_filter.h"

#include <gyre/env.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct rule {
	char address[GYRE_PCI_ADDRESS_SIZE]; /* empty for all */
	bool allowed;
	struct rule *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct rule *rules;

int pci_set_allowed(const char *address, bool allowed, struct gyre_error *err)
{
	struct rule *rule = calloc(1, sizeof(*rule));
	int rc;

	if (!rule)
		return gyre_fail_nomem(err);
	rc = address ? gyre_pci_parse(address, rule->address, err) : 0;
	if (rc) {
		free(rule);
		return rc;
	}
	rule->allowed = allowed;
	pthread_mutex_lock(&lock);
	rule->next = rules;
	rules = rule;
	pthread_mutex_unlock(&lock);
	return 0;
}

int gyre_pci_check_allowed(const char *address, struct gyre_error *err)
{
	bool restricted = false, listed = false, blocked = false;
	char usual[GYRE_PCI_ADDRESS_SIZE];
	int rc = gyre_pci_parse(address, usual, err);

	if (rc)
		return rc;
	pthread_mutex_lock(&lock);
	for (const struct rule *rule = rules; rule; rule = rule->next) {
		bool matches = !rule->address[0] || strcmp(rule->address, usual) == 0;

		restricted |= rule->allowed;
		listed |= matches && rule->allowed;
		blocked |= matches && !rule->allowed;
	}
	pthread_mutex_unlock(&lock);
	if (blocked)
		return gyre_fail(err, -EPERM, "%s is blocked, by --pci-blocked or --no-pci", usual);
	if (restricted && !listed)
		return gyre_fail(err, -EPERM, "%s is not among the devices of --pci-allowed",
				 usual);
	return 0;
}
