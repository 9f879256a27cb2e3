/* Matches the options with what a PCIe controller offers, and turns those features on. */
#include "nvme/pcie.h"

#define CMBMSC_REGISTERS_ON 1
#define CMBMSC_MEMORY_ON    2
#define CMBSTS_BAD_ADDRESS  1
#define CMBSZ_HOLDS_SQS	    1
#define CMB_UNITS_MAX	    6
#define WEIGHT_MAX	    256
#define BURST_MAX	    6 /* as a power of two; the next value means no limit */

int pcie_check_capabilities(struct gyre_nvme_ctrlr *ctrlr, struct gyre_error *err)
{
	const struct gyre_nvme_ctrlr_options *options = &ctrlr->options;
	struct pcie_ctrlr *pcie = ctrlr->pcie;
	uint64_t cap = ctrlr->info.cap;
	unsigned int weight = GYRE_MAX(options->high_weight,
				       GYRE_MAX(options->medium_weight, options->low_weight));

	if (options->data_pointer > GYRE_NVME_POINTER_SGL)
		return gyre_fail(err, -EINVAL,
				 "data_pointer %u is not an enum gyre_nvme_data_pointer",
				 options->data_pointer);
	if (weight > WEIGHT_MAX)
		return gyre_fail(err, -EINVAL, "weight %u is over the limit of %u", weight,
				 WEIGHT_MAX);
	if (options->weighted_round_robin && !(cap & GYRE_NVME_CAP_AMS_WRR))
		return gyre_fail(
			err, -ENOTSUP,
			"the controller has no weighted round robin; leave that option out");
	if (cap >> GYRE_NVME_CAP_MPSMIN_SHIFT & 15)
		return gyre_fail(err, -ENOTSUP, "the controller cannot use pages of 4 KiB");
	pcie->doorbell_stride = 4U << (cap >> GYRE_NVME_CAP_DSTRD_SHIFT & 15);
	if (GYRE_NVME_REG_DOORBELLS + 4 * pcie->doorbell_stride > pcie->device->registers_size)
		return gyre_fail(err, -EPROTO,
				 "doorbells %u bytes apart do not fit its BAR 0 of %zu bytes",
				 pcie->doorbell_stride, pcie->device->registers_size);
	return 0;
}

/* Grants only the queues whose doorbells lie within this many bytes. */
static void limit_queues(struct gyre_nvme_ctrlr *ctrlr, size_t size)
{
	size_t pairs = size / ctrlr->pcie->doorbell_stride / 2;

	ctrlr->info.io_queues = GYRE_MIN(ctrlr->info.io_queues, pairs - 1);
}

/* A refusal is no fault, since the real doorbells still work. */
static int start_shadow_doorbells(struct gyre_nvme_ctrlr *ctrlr, struct gyre_error *err)
{
	uint64_t iova = pcie_own_iova(pcie_queue_of(ctrlr->admin), ctrlr->pcie->shadow_doorbells);
	struct gyre_nvme_command command = { .opcode = GYRE_NVME_ADMIN_DOORBELL_BUFFERS,
					     .prp = { iova, iova + PCIE_PAGE } };
	int rc;

	ctrlr->info.shadow_doorbells = false;
	if (ctrlr->options.no_shadow_doorbells || ctrlr->pcie->doorbell_stride > PCIE_PAGE / 4 ||
	    !(ctrlr->info.data.oacs & GYRE_NVME_OACS_DOORBELL_BUFFERS))
		return 0;
	rc = pcie_ctrlr_execute(ctrlr, &command, err);
	if (rc)
		return rc == -EREMOTEIO ? 0 : rc;
	ctrlr->info.shadow_doorbells = true;
	limit_queues(ctrlr, PCIE_PAGE);
	return 0;
}

static int start_cmb(struct gyre_nvme_ctrlr *ctrlr, struct gyre_error *err)
{
	struct pcie_ctrlr *pcie = ctrlr->pcie;
	struct pci_device *device = pcie->device;
	bool needs_address = ctrlr->info.cap & GYRE_NVME_CAP_CMBS; /* since version 1.4 */
	uint64_t unit, size, offset, address;
	uint32_t cmbsz, cmbloc;
	int rc = 0;

	if (needs_address)
		device->ops->write(device, GYRE_NVME_REG_CMBMSC, CMBMSC_REGISTERS_ON);
	cmbsz = device->ops->read(device, GYRE_NVME_REG_CMBSZ);
	cmbloc = device->ops->read(device, GYRE_NVME_REG_CMBLOC);
	if (!(cmbsz & CMBSZ_HOLDS_SQS) || !(cmbsz >> 12) || (cmbsz >> 8 & 15) > CMB_UNITS_MAX)
		return gyre_fail(err, -ENOTSUP,
				 "the controller has no memory for queues; leave sq_in_cmb out");
	if (!pcie->cmb_bar.memory)
		rc = device->ops->map_bar(device, cmbloc & 7, &pcie->cmb_bar, err);
	if (rc)
		return rc;
	unit = (uint64_t)PCIE_PAGE << 4 * (cmbsz >> 8 & 15);
	offset = unit * (cmbloc >> 12);
	size = unit * (cmbsz >> 12);
	if (offset >= pcie->cmb_bar.size)
		return gyre_fail(err, -EPROTO, "the controller's memory lies outside its BAR");
	pcie->cmb = (struct range){ offset, GYRE_MIN(offset + size, pcie->cmb_bar.size) - 1 };
	if (!needs_address)
		return 0;
	address = pcie->cmb_bar.bus_address + offset;
	device->ops->write(device, GYRE_NVME_REG_CMBMSC + 4, address >> 32);
	device->ops->write(device, GYRE_NVME_REG_CMBMSC,
			   address | CMBMSC_REGISTERS_ON | CMBMSC_MEMORY_ON);
	if (device->ops->read(device, GYRE_NVME_REG_CMBSTS) & CMBSTS_BAD_ADDRESS)
		return gyre_fail(err, -EIO, "the controller refuses address 0x%llx for its memory",
				 (unsigned long long)address);
	return 0;
}

static int set_weights(struct gyre_nvme_ctrlr *ctrlr, struct gyre_error *err)
{
	const struct gyre_nvme_ctrlr_options *options = &ctrlr->options;
	uint32_t high = options->high_weight ? options->high_weight : 16;
	uint32_t medium = options->medium_weight ? options->medium_weight : 4;
	uint32_t low = options->low_weight ? options->low_weight : 1;
	struct gyre_nvme_command command = {
		.opcode = GYRE_NVME_ADMIN_SET_FEATURES,
		.cdw10 = GYRE_NVME_FEATURE_ARBITRATION,
		.cdw11 = (high - 1) << 24 | (medium - 1) << 16 | (low - 1) << 8 |
			 GYRE_MIN(ctrlr->info.data.rab, BURST_MAX),
	};

	return nvme_qpair_execute(ctrlr->admin, &command, NULL, 0, NULL, err);
}

/* Reservations belong to it. A fabric sends it with Connect. */
static int set_host_id(struct gyre_nvme_ctrlr *ctrlr, struct gyre_error *err)
{
	bool extended = ctrlr->info.data.ctratt & GYRE_NVME_CTRATT_HOSTID_128;
	struct gyre_uuid id = ctrlr->options.hostid;
	struct gyre_nvme_command command = { .opcode = GYRE_NVME_ADMIN_SET_FEATURES,
					     .cdw10 = GYRE_NVME_FEATURE_HOST_ID,
					     .cdw11 = extended ? GYRE_NVME_EXTENDED_ID : 0 };

	if (!(ctrlr->info.data.oncs & GYRE_NVME_ONCS_RESERVATIONS) || gyre_is_zero(&id, sizeof(id)))
		return 0;
	return nvme_qpair_execute(ctrlr->admin, &command, &id, extended ? 16 : 8, NULL, err);
}

/* Intel's P3500 to P4600 drives give it in a vendor's byte, rather than in NOIOB. */
static uint32_t vendor_stripe_size(const struct gyre_nvme_ctrlr *ctrlr)
{
	const struct pci_info *info = &ctrlr->pcie->device->info;
	uint8_t exponent = ctrlr->info.data.vendor[3];

	if (info->vendor_id != 0x8086 || !exponent || exponent > 16 ||
	    (info->device_id != 0x0953 && (info->device_id < 0x0a53 || info->device_id > 0x0a55)))
		return 0;
	return nvme_ctrlr_scaled_size(ctrlr, exponent);
}

int pcie_configure(struct gyre_nvme_ctrlr *ctrlr, struct gyre_error *err)
{
	const struct gyre_nvme_ctrlr_options *options = &ctrlr->options;
	struct gyre_nvme_ctrlr_info *info = &ctrlr->info;
	int rc;

	if (options->data_pointer == GYRE_NVME_POINTER_SGL &&
	    !(info->data.sgls & (GYRE_NVME_SGLS_SUPPORTED | GYRE_NVME_SGLS_DWORD_ALIGNED)))
		return gyre_fail(err, -ENOTSUP, "the controller has no SGLs; use PRPs");
	info->cntlid = info->data.cntlid;
	info->crashes = ctrlr->pcie->crashes;
	info->max_transfer = GYRE_MIN(info->max_transfer, PCIE_MAX_TRANSFER);
	ctrlr->stripe_size = vendor_stripe_size(ctrlr);
	limit_queues(ctrlr, ctrlr->pcie->device->registers_size - GYRE_NVME_REG_DOORBELLS);
	rc = start_shadow_doorbells(ctrlr, err);
	if (!rc && options->sq_in_cmb)
		rc = start_cmb(ctrlr, err);
	if (!rc && options->weighted_round_robin)
		rc = set_weights(ctrlr, err);
	return rc ? rc : set_host_id(ctrlr, err);
}
