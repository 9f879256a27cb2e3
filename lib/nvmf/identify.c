/* The Identify command. Its buffer arrives zeroed. */
#include "nvmf/admin.h"
#include "nvmf/io.h"

#include <string.h>

#define ENTRY_SIZE(log2)     ((log2) << 4 | (log2)) /* the largest and the smallest */
#define ABORT_LIMIT	     4
#define MAX_DMRL	     255
#define ANA_SECONDS	     10	  /* that a change may take; here it takes none */
#define ANA_STATES	     0x07 /* optimized, non-optimized and inaccessible */
#define COPY_FORMAT_0	     1
#define RESCAP_PTPL	     0x01
#define RESCAP_TYPES	     0xfe /* all six, and NVMe 1.3's meaning of Ignore Existing Key */
#define MC_EXTENDED	     1
#define DPC_FIRST	     (1 << 3)
#define DPC_LAST	     (1 << 4)
#define ELBAF_FORMAT_SHIFT   7
#define GUARD_32_STORAGE_TAG 16 /* the least that the format allows; never checked */

void nvmf_pad(char *field, size_t size, const char *text)
{
	for (size_t i = 0; i < size; i++)
		field[i] = *text ? *text++ : ' ';
}

static void identify_ctrlr(const struct nvmf_ctrlr *ctrlr, struct gyre_nvme_ctrlr_data *data)
{
	const struct nvmf_subsystem_options *subsystem = ctrlr->subsystem->options;
	const struct nvmf_transport_options *options = &ctrlr->transport->options;

	nvmf_pad(data->sn, sizeof(data->sn), subsystem->serial_number);
	nvmf_pad(data->mn, sizeof(data->mn), subsystem->model_number);
	nvmf_pad(data->fr, sizeof(data->fr), gyre_version_text());
	memcpy(data->subnqn, subsystem->nqn, strlen(subsystem->nqn) + 1);
	data->mdts = __builtin_ctz(options->max_io_size / NVMF_PAGE_SIZE);
	data->cntlid = ctrlr->cntlid;
	data->ver = NVMF_VERSION;
	data->oaes = nvmf_events_supported(ctrlr);
	data->ctratt = GYRE_NVME_CTRATT_HOSTID_128;
	data->acl = ABORT_LIMIT - 1;
	data->aerl = NVMF_MAX_AERS - 1;
	data->lpa = GYRE_NVME_LPA_EXTENDED;
	data->kas = options->kas;
	data->sgls = ctrlr->transport->ops->sgls;
	data->msdbd = ctrlr->transport->ops->msdbd;
	if (ctrlr->subsystem->discovery) {
		data->cntrltype = GYRE_NVME_CNTRLTYPE_DISCOVERY;
		data->maxcmd = options->max_aq_depth;
		return;
	}

	data->cntrltype = GYRE_NVME_CNTRLTYPE_IO;
	data->maxcmd = options->max_queue_depth;
	data->cmic = GYRE_NVME_CMIC_MULTI_PORT | GYRE_NVME_CMIC_MULTI_CTRLR;
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(data->crdt); i++)
		data->crdt[i] = atomic_load(&nvmf_settings.crdt[i]);
	data->frmw = GYRE_NVME_FRMW_SLOT1_READ_ONLY | 1 << GYRE_NVME_FRMW_SLOTS_SHIFT;
	data->lpa |= GYRE_NVME_LPA_EFFECTS;
	data->sqes = ENTRY_SIZE(6);
	data->cqes = ENTRY_SIZE(4);
	data->nn = subsystem->max_namespaces;
	data->oncs = GYRE_NVME_ONCS_COMPARE | GYRE_NVME_ONCS_DSM | GYRE_NVME_ONCS_WRITE_ZEROES |
		     GYRE_NVME_ONCS_SAVE_SELECT | GYRE_NVME_ONCS_RESERVATIONS | GYRE_NVME_ONCS_COPY;
	data->ocfs = COPY_FORMAT_0;
	data->fuses = GYRE_NVME_FUSES_COMPARE_AND_WRITE;
	data->ctratt |= GYRE_NVME_CTRATT_ELBAS;
	if (subsystem->ana_reporting) {
		data->cmic |= GYRE_NVME_CMIC_ANA;
		data->anatt = ANA_SECONDS;
		data->anacap = ANA_STATES;
		data->anagrpmax = data->nanagrpid = nvmf_ana_groups(ctrlr->subsystem);
		data->mnan = subsystem->max_namespaces;
	}
	/* Hosts read this once, and a device with a cache may be added later. */
	data->vwc = GYRE_NVME_VWC_PRESENT | GYRE_NVME_VWC_FLUSH_ALL;
	data->ioccsz = (sizeof(struct gyre_nvme_command) + options->in_capsule_data_size) / 16;
	data->iorcsz = sizeof(struct gyre_nvme_completion) / 16;
}

static void identify_nvm_ctrlr(const struct nvmf_subsystem_options *options,
			       struct gyre_nvme_nvm_ctrlr_data *data)
{
	data->wzsl = options->wzsl;
	/* The three limits are all given, or none is. */
	data->dmrl = options->dmrsl ? MAX_DMRL : 0;
	data->dmrsl = options->dmrsl;
	data->dmsl = (uint64_t)data->dmrl * data->dmrsl;
}

static uint8_t ns_attributes(const struct nvmf_ns *ns)
{
	return ns->info->read_only ? GYRE_NVME_NSATTR_WRITE_PROTECTED : 0;
}

static uint8_t ns_reservations(const struct nvmf_ns *ns)
{
	return RESCAP_TYPES | (ns->ptpl_file ? RESCAP_PTPL : 0);
}

static uint32_t ns_group(const struct nvmf_ctrlr *ctrlr, const struct nvmf_ns *ns)
{
	return ctrlr->subsystem->options->ana_reporting ? ctrlr->views[ns->nsid - 1].anagrpid : 0;
}

/* Fabrics can carry metadata only after each block's data. */
static void identify_metadata(const struct gyre_dif_format *format, struct gyre_nvme_ns_data *data)
{
	data->lbaf[0].ms = format->md_size;
	data->flbas = GYRE_NVME_FLBAS_EXTENDED;
	data->mc = MC_EXTENDED;
	if (!format->type)
		return;
	data->dpc = 1 << (format->type - 1) | (format->pi_first ? DPC_FIRST : DPC_LAST);
	data->dps = format->type | (format->pi_first ? GYRE_NVME_DPS_FIRST : 0);
}

static void identify_nvm_ns(const struct nvmf_ctrlr *ctrlr, const struct nvmf_ns *ns,
			    struct gyre_nvme_nvm_ns_data *data)
{
	const struct gyre_dif_format *format = &ns->info->dif;

	if (nvmf_shows_metadata(ctrlr, ns) && format->type)
		data->elbaf[0] =
			format->pi_format << ELBAF_FORMAT_SHIFT |
			(format->pi_format == GYRE_DIF_GUARD_32 ? GUARD_32_STORAGE_TAG : 0);
}

static void identify_ns(const struct nvmf_ctrlr *ctrlr, const struct nvmf_ns *ns,
			struct gyre_nvme_ns_data *data)
{
	const struct gyre_bdev_info *info = ns->info;
	uint32_t physical = info->physical_block_size >> ns->block_shift;

	data->nsze = data->ncap = gyre_bdev_blocks(gyre_bdev_of(ns->handle));
	if (ctrlr->views[ns->nsid - 1].ana_state != NVMF_ANA_INACCESSIBLE) {
		data->nuse = data->nsze;
		data->nvmcap[0] = data->nsze << ns->block_shift;
		data->nvmcap[1] = data->nsze >> (64 - ns->block_shift);
	}
	if (nvmf_shows_metadata(ctrlr, ns))
		identify_metadata(&info->dif, data);
	data->anagrpid = ns_group(ctrlr, ns);
	data->rescap = ns_reservations(ns);
	data->nsfeat = GYRE_NVME_NSFEAT_ATOMICS;
	data->nacwu = nvmf_fused_blocks(ctrlr, ns) - 1;
	data->msrc = NVMF_COPY_RANGES - 1;
	data->mssrl = GYRE_MIN(NVMF_COPY_RANGE_BLOCKS, NVMF_COPY_BYTES >> ns->block_shift);
	data->mcl = NVMF_COPY_BYTES >> ns->block_shift;
	data->lbaf[0].lbads = ns->block_shift;
	data->nmic = GYRE_NVME_NMIC_SHARED;
	data->dlfeat = info->unmap_zeroes ? GYRE_NVME_DLFEAT_READS_ZEROES : 0;
	data->nsattr = ns_attributes(ns);
	if (info->boundary <= UINT16_MAX)
		data->noiob = info->boundary;
	if (physical > 1 && physical - 1 <= UINT16_MAX) {
		data->nsfeat |= GYRE_NVME_NSFEAT_OPTPERF;
		data->npwg = data->npwa = data->npdg = data->npda = data->nows = physical - 1;
	}
	memcpy(data->nguid, &ns->nguid.value, sizeof(data->nguid));
	memcpy(data->eui64, &ns->eui64.value, sizeof(data->eui64));
}

static void identify_independent_ns(const struct nvmf_ctrlr *ctrlr, const struct nvmf_ns *ns,
				    struct gyre_nvme_independent_ns_data *data)
{
	data->nmic = GYRE_NVME_NMIC_SHARED;
	data->nsattr = ns_attributes(ns);
	data->anagrpid = ns_group(ctrlr, ns);
	data->rescap = ns_reservations(ns);
	data->nstat = GYRE_NVME_NSTAT_READY;
}

static uint8_t *put_descriptor(uint8_t *at, uint8_t type, const void *value, uint8_t size)
{
	const struct gyre_nvme_ns_descriptor header = { .nidt = type, .nidl = size };

	return mempcpy(mempcpy(at, &header, sizeof(header)), value, size);
}

static void list_descriptors(const struct nvmf_ns *ns, uint8_t *at)
{
	const uint8_t csi = GYRE_NVME_CSI_NVM;

	for (size_t i = 0; i < GYRE_ARRAY_SIZE(ns->ids); i++)
		if (ns->ids[i].size)
			at = put_descriptor(at, ns->ids[i].type, &ns->ids[i].value,
					    ns->ids[i].size);
	put_descriptor(at, GYRE_NVME_NIDT_CSI, &csi, sizeof(csi));
}

static uint16_t list_active(const struct nvmf_ctrlr *ctrlr, uint32_t after, uint32_t *list)
{
	unsigned int count = 0;

	if (after >= GYRE_NVME_NSID_ALL - 1)
		return NVMF_REFUSE(INVALID_NAMESPACE);
	while (after < ctrlr->subsystem->options->max_namespaces && count < GYRE_NVME_NS_LIST_MAX)
		if (nvmf_ns_seen(ctrlr, ++after))
			list[count++] = after;
	return GYRE_STATUS_SUCCESS;
}

static uint16_t describe_ns(const struct nvmf_ctrlr *ctrlr, uint32_t nsid, uint8_t cns, void *data)
{
	const struct nvmf_ns *ns = nvmf_ns_seen(ctrlr, nsid);

	if (!ns) {
		/* An NSID that is valid but not in use reads as zeroes, yet has no identifiers. */
		if (nsid - 1 < ctrlr->subsystem->options->max_namespaces &&
		    cns != GYRE_NVME_CNS_NS_DESCRIPTORS)
			return GYRE_STATUS_SUCCESS;
		return NVMF_REFUSE(INVALID_NAMESPACE);
	}
	if (cns == GYRE_NVME_CNS_NS)
		identify_ns(ctrlr, ns, data);
	else if (cns == GYRE_NVME_CNS_IOCS_NS)
		identify_nvm_ns(ctrlr, ns, data);
	else if (cns == GYRE_NVME_CNS_NS_DESCRIPTORS)
		list_descriptors(ns, data);
	else if (cns == GYRE_NVME_CNS_INDEPENDENT_NS)
		identify_independent_ns(ctrlr, ns, data);
	return GYRE_STATUS_SUCCESS;
}

uint16_t nvmf_identify(struct nvmf_request *request)
{
	const struct nvmf_ctrlr *ctrlr = request->qpair->ctrlr;
	const struct nvmf_subsystem *subsystem = ctrlr->subsystem;
	uint8_t cns = request->command.cdw10, csi = request->command.cdw11 >> 24;
	void *data = request->data.iov_base;

	if (request->data.iov_len != GYRE_NVME_IDENTIFY_SIZE)
		return NVMF_REFUSE(DATA_SGL_LENGTH_INVALID);
	if (subsystem->discovery && cns != GYRE_NVME_CNS_CTRLR)
		return NVMF_REFUSE(INVALID_FIELD);
	if (cns >= GYRE_NVME_CNS_IOCS_NS && cns <= GYRE_NVME_CNS_IOCS_ACTIVE_NS_LIST &&
	    csi != GYRE_NVME_CSI_NVM)
		return NVMF_REFUSE(INVALID_FIELD);

	switch (cns) {
	case GYRE_NVME_CNS_CTRLR:
		identify_ctrlr(ctrlr, data);
		return GYRE_STATUS_SUCCESS;
	case GYRE_NVME_CNS_IOCS_CTRLR:
		identify_nvm_ctrlr(subsystem->options, data);
		return GYRE_STATUS_SUCCESS;
	case GYRE_NVME_CNS_IOCS_COMBINATIONS:
		*(uint64_t *)data = 1 << GYRE_NVME_CSI_NVM;
		return GYRE_STATUS_SUCCESS;
	case GYRE_NVME_CNS_ACTIVE_NS_LIST:
	case GYRE_NVME_CNS_IOCS_ACTIVE_NS_LIST:
		return list_active(ctrlr, request->command.nsid, data);
	case GYRE_NVME_CNS_NS:
	case GYRE_NVME_CNS_NS_DESCRIPTORS:
	case GYRE_NVME_CNS_IOCS_NS:
	case GYRE_NVME_CNS_INDEPENDENT_NS:
		return describe_ns(ctrlr, request->command.nsid, cns, data);
	default:
		return NVMF_REFUSE(INVALID_FIELD);
	}
}
