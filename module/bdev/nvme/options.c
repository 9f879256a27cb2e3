/* Turns the settings and a controller's arguments into what the driver and the device take. */
#include "bdev_nvme.h"

#include <gyre/log.h>
#include <string.h>

static int apply_pcie_option(const char *word, struct gyre_nvme_ctrlr_options *options,
			     struct gyre_error *err)
{
	if (strcmp(word, "prp") == 0)
		options->data_pointer = GYRE_NVME_POINTER_PRP;
	else if (strcmp(word, "sgl") == 0)
		options->data_pointer = GYRE_NVME_POINTER_SGL;
	else if (strcmp(word, "sq_in_cmb") == 0)
		options->sq_in_cmb = true;
	else if (strcmp(word, "no_shadow_doorbells") == 0)
		options->no_shadow_doorbells = true;
	else if (strcmp(word, "no_iommu") == 0)
		options->no_iommu = true;
	else
		return gyre_fail(
			err, -EINVAL,
			"pcie_options: \"%s\" is not prp, sgl, sq_in_cmb, no_shadow_doorbells or no_iommu",
			word);
	return 0;
}

int nvme_driver_options(const struct nvme_attach_args *args, bool pcie,
			struct gyre_nvme_ctrlr_options *options, struct gyre_error *err)
{
	const struct nvme_settings *settings = &nvme_settings;
	uint64_t admin_us = 0, connect_us = args->fabrics_connect_timeout_us;
	int rc = 0;

	if (settings->action_on_timeout != NVME_ON_TIMEOUT_NONE)
		admin_us = settings->timeout_admin_us ? settings->timeout_admin_us
						      : settings->timeout_us;
	if (!connect_us)
		connect_us = settings->tcp_connect_timeout_ms * 1000ULL;
	*options = (struct gyre_nvme_ctrlr_options){
		.size = sizeof(*options),
		.timeout = admin_us * GYRE_NS_PER_US,
		.connect_timeout = pcie ? 0 : connect_us * GYRE_NS_PER_US,
		.keep_alive_ms = settings->keep_alive_timeout_ms,
		.no_keep_alive = !settings->keep_alive_timeout_ms,
		.rdma = { .srq_size = settings->rdma_srq_size,
			  .tos = settings->transport_tos,
			  .retry_count = settings->transport_retry_count,
			  .ack_timeout = settings->transport_ack_timeout },
		.security = { .dhchap_digests = settings->digests,
			      .dhchap_dhgroups = settings->dhgroups },
		.io_queues = args->num_io_queues,
		.events = GYRE_NVME_OAES_NS_ATTRIBUTES | GYRE_NVME_OAES_ANA |
			  GYRE_NVME_OAES_DISCOVERY,
		.header_digest = args->hdgst,
		.data_digest = args->ddgst,
	};
	if (args->pcie_options.count && !pcie)
		return gyre_fail(err, -EINVAL, "pcie_options need trtype PCIe");
	for (size_t i = 0; !rc && i < args->pcie_options.count; i++)
		rc = apply_pcie_option(args->pcie_options.items[i], options, err);
	return rc;
}

void nvme_set_arbitration(struct nvme_controller *controller)
{
	const struct nvme_settings *settings = &nvme_settings;
	struct gyre_nvme_feature_value feature = { .value = settings->arbitration_burst };
	struct gyre_error err;

	if (controller->info.cap & GYRE_NVME_CAP_AMS_WRR)
		feature.value |= settings->low_priority_weight << 8 |
				 settings->medium_priority_weight << 16 |
				 (uint32_t)settings->high_priority_weight << 24;
	if (feature.value && nvme_is_pcie(controller) &&
	    UNLOCKED(gyre_nvme_ctrlr_set_feature(controller->handle, GYRE_NVME_FEATURE_ARBITRATION,
						 false, &feature, &err)))
		gyre_log(GYRE_LOG_WARNING, "%s keeps its own arbitration settings: %s",
			 controller->name, err.message);
}
