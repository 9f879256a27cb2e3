/* What the programs that use the NVMe driver directly make of -r. */
#ifndef APP_NVME_FIND_H
#define APP_NVME_FIND_H

#include "common/options.h"

#include <gyre/nvme.h>

/* What nvme_pcie_options fill: --data-pointer, --sq-in-cmb, --no-shadow-doorbells, --no-iommu. */
extern struct gyre_nvme_ctrlr_options nvme_options;
extern const struct app_option nvme_pcie_options[];

/* The flags for keys. Call nvme_keys_apply after app_parse: it exits if they are at odds. */
extern const struct app_option nvme_key_options[];
void nvme_keys_apply(void);

/* What stands for an absent -r. */
#define NVME_ALL_PCIE "trtype:PCIe"

/* Whether the address is a discovery service's, or the whole PCI bus. */
bool nvme_address_is_search(const struct gyre_nvme_trid *trid);

/* Calls fn for the controller at the address, or for each that a search finds, until one fails. */
int nvme_for_each(const struct gyre_nvme_trid *trid,
		  int (*fn)(const struct gyre_nvme_trid *found, void *arg, struct gyre_error *err),
		  void *arg, struct gyre_error *err);

/* The one of nvme_pcie_options that matters without I/O. */
#define NVME_NO_IOMMU_OPTION                                   \
	APP_OPTION("--no-iommu", NULL, &nvme_options.no_iommu, \
		   "accept VFIO's no-IOMMU mode, where a drive can write to any memory")

#endif
