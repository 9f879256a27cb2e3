/* Finds the controllers that an address stands for. */
#include "nvme_find.h"

#include <gyre/log.h>
#include <stdlib.h>
#include <string.h>

struct gyre_nvme_ctrlr_options nvme_options = { .size = sizeof(nvme_options) };

static int parse_pointer(const char *text, void *variable, struct gyre_error *err)
{
	if (strcasecmp(text, "prp") == 0)
		nvme_options.data_pointer = GYRE_NVME_POINTER_PRP;
	else if (strcasecmp(text, "sgl") == 0)
		nvme_options.data_pointer = GYRE_NVME_POINTER_SGL;
	else
		return gyre_fail(err, -EINVAL, "\"%s\" is neither prp nor sgl", text);
	return 0;
}

const struct app_option nvme_pcie_options[] = {
	APP_OPTION("--data-pointer", "prp|sgl", NULL, "over PCIe, describe all buffers this way",
		   .parse = parse_pointer),
	APP_OPTION("--sq-in-cmb", NULL, &nvme_options.sq_in_cmb,
		   "put submission queues in the controller's memory"),
	APP_OPTION("--no-shadow-doorbells", NULL, &nvme_options.no_shadow_doorbells,
		   "always write the doorbell registers"),
	NVME_NO_IOMMU_OPTION,
	{ 0 },
};

bool nvme_address_is_search(const struct gyre_nvme_trid *trid)
{
	if (trid->trtype == GYRE_NVME_TRTYPE_PCIE)
		return !trid->traddr[0];
	return !trid->subnqn[0] || strcmp(trid->subnqn, GYRE_NVME_DISCOVERY_NQN) == 0;
}

int nvme_for_each(const struct gyre_nvme_trid *trid,
		  int (*fn)(const struct gyre_nvme_trid *found, void *arg, struct gyre_error *err),
		  void *arg, struct gyre_error *err)
{
	struct gyre_nvme_trid *found = NULL;
	size_t count = 0;
	int rc;

	if (!nvme_address_is_search(trid))
		return fn(trid, arg, err);
	rc = gyre_nvme_discover(trid, &nvme_options, &found, &count, err);
	if (!rc && !count && trid->trtype == GYRE_NVME_TRTYPE_PCIE)
		rc = gyre_fail(
			err, -ENODEV,
			"no NVMe drive is bound to VFIO; run: sudo scripts/setup.sh, or give an address with -r");
	else if (!rc && !count)
		gyre_log(GYRE_LOG_NOTICE, "discovery at %s offers this host no subsystem",
			 trid->traddr);
	for (size_t i = 0; !rc && i < count; i++) {
		found[i].nsid = trid->nsid;
		rc = fn(&found[i], arg, err);
	}
	free(found);
	return rc;
}
