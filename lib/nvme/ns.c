/* Lists namespaces, and turns their Identify data into checked limits. */
#include "nvme/ctrlr.h"

#include <stdlib.h>

#define MAX_NAMESPACES	     65536
#define ELBAF_TAGS_AND_GUARD 0x1ff
#define MAX_NLB		     65536 /* the count in a command has 16 bits */

/* Returns how many of the page's NSIDs count, or -EPROTO. */
static int check_page(const uint32_t *page, uint32_t last, struct gyre_error *err)
{
	int count = 0;

	for (; count < GYRE_NVME_NS_LIST_MAX && page[count]; last = page[count++])
		if (page[count] <= last || page[count] == GYRE_NVME_NSID_ALL)
			return gyre_fail(err, -EPROTO,
					 "the controller lists namespace %u after namespace %u",
					 page[count], last);
	return count;
}

/* An older drive reads fewer bits of CNS, and may answer with another page rather than refuse. */
static bool predates(const struct gyre_nvme_ctrlr *ctrlr, uint32_t version)
{
	return nvme_is_local(ctrlr->transport) && ctrlr->info.version < version;
}

/* Fills a page with the active NSIDs after last, which version 1.0 cannot list. */
static int read_page(struct gyre_nvme_ctrlr *ctrlr, uint32_t last, uint32_t *page,
		     struct gyre_error *err)
{
	NVME_CTRLR_SCOPE(ctrlr);
	uint32_t highest = GYRE_MIN(ctrlr->info.data.nn, MAX_NAMESPACES);
	struct gyre_nvme_ns_data data;

	if (!predates(ctrlr, GYRE_NVME_VERSION(1, 1, 0)))
		return gyre_nvme_ctrlr_identify(ctrlr, GYRE_NVME_CNS_ACTIVE_NS_LIST, last, page,
						err);
	memset(page, 0, GYRE_NVME_IDENTIFY_SIZE);
	for (size_t count = 0; last < highest && count < GYRE_NVME_NS_LIST_MAX;) {
		int rc = gyre_nvme_ctrlr_identify(ctrlr, GYRE_NVME_CNS_NS, ++last, &data, err);

		if (rc)
			return rc;
		if (data.nsze)
			page[count++] = last;
	}
	return 0;
}

int gyre_nvme_ctrlr_list_ns(struct gyre_nvme_ctrlr *ctrlr, uint32_t **nsids, size_t *count,
			    struct gyre_error *err)
{
	uint32_t *list = NULL, last = 0;
	size_t total = 0;
	int rc;

	do {
		uint32_t *grown = realloc(list, total * sizeof(*list) + GYRE_NVME_IDENTIFY_SIZE);

		if (!grown) {
			free(list);
			return gyre_fail_nomem(err);
		}
		list = grown;
		rc = read_page(ctrlr, last, list + total, err);
		if (!rc)
			rc = check_page(list + total, last, err);
		if (rc > 0 && total + rc > MAX_NAMESPACES)
			rc = gyre_fail(err, -E2BIG, "the controller lists more than %u namespaces",
				       MAX_NAMESPACES);
		if (rc < 0) {
			free(list);
			return rc;
		}
		total += rc;
		last = total ? list[total - 1] : 0;
	} while (rc == GYRE_NVME_NS_LIST_MAX && last < GYRE_NVME_NSID_ALL - 1);
	*nsids = list;
	*count = total;
	return 0;
}

/* -ENODEV if the namespace is not there, and -ENOTSUP if the controller lacks this page. */
static int identify(struct gyre_nvme_ctrlr *ctrlr, enum gyre_nvme_cns cns, uint32_t nsid,
		    void *data, struct gyre_error *err)
{
	struct gyre_nvme_command command = { .opcode = GYRE_NVME_ADMIN_IDENTIFY,
					     .nsid = nsid,
					     .cdw10 = cns };
	struct gyre_nvme_completion completion;
	int rc = nvme_qpair_execute(ctrlr->admin, &command, data, GYRE_NVME_IDENTIFY_SIZE,
				    &completion, err);
	uint16_t status = completion.status >> 1 & GYRE_STATUS_CODE_MASK;

	if (status == GYRE_STATUS_INVALID_NAMESPACE)
		return gyre_fail(err, -ENODEV, "namespace %u is not active", nsid);
	if (status == GYRE_STATUS_INVALID_FIELD)
		return gyre_fail(err, -ENOTSUP, "namespace %u cannot be identified", nsid);
	return rc;
}

static int read_descriptors(struct gyre_nvme_ctrlr *ctrlr, struct gyre_nvme_ns *ns,
			    struct gyre_error *err)
{
	uint8_t list[GYRE_NVME_IDENTIFY_SIZE], csi = GYRE_NVME_CSI_NVM;
	const struct {
		void *field;
		size_t size;
	} known[] = {
		[GYRE_NVME_NIDT_EUI64] = { ns->eui64, sizeof(ns->eui64) },
		[GYRE_NVME_NIDT_NGUID] = { ns->nguid, sizeof(ns->nguid) },
		[GYRE_NVME_NIDT_UUID] = { &ns->uuid, sizeof(ns->uuid) },
		[GYRE_NVME_NIDT_CSI] = { &csi, sizeof(csi) },
	};
	struct gyre_nvme_ns_descriptor head;
	int rc = identify(ctrlr, GYRE_NVME_CNS_NS_DESCRIPTORS, ns->nsid, list, err);

	if (rc)
		return rc == -ENOTSUP ? 0 : rc;
	for (size_t at = 0; at + sizeof(head) <= sizeof(list); at += head.nidl) {
		memcpy(&head, list + at, sizeof(head));
		at += sizeof(head);
		if (!head.nidl || at + head.nidl > sizeof(list))
			break;
		if (head.nidt < GYRE_ARRAY_SIZE(known) && head.nidl == known[head.nidt].size)
			memcpy(known[head.nidt].field, list + at, head.nidl);
	}
	if (csi != GYRE_NVME_CSI_NVM)
		return gyre_fail(err, -ENOTSUP, "namespace %u has command set %u, not NVM",
				 ns->nsid, csi);
	return 0;
}

static int read_protection(struct gyre_nvme_ctrlr *ctrlr, uint8_t dps, unsigned int format,
			   struct gyre_nvme_ns *ns, struct gyre_error *err)
{
	struct gyre_nvme_nvm_ns_data data;
	int rc;

	ns->pi_type = dps & GYRE_NVME_DPS_TYPE_MASK;
	if (!ns->pi_type)
		return 0;
	ns->pi_first = dps & GYRE_NVME_DPS_FIRST;
	if (ns->pi_type > 3 || ns->metadata_size < NVME_PI_SIZE)
		return gyre_fail(err, -ENOTSUP,
				 "namespace %u has protection type %u in %u bytes of metadata",
				 ns->nsid, ns->pi_type, ns->metadata_size);
	if (!(ctrlr->info.data.ctratt & GYRE_NVME_CTRATT_ELBAS))
		return 0;
	rc = identify(ctrlr, GYRE_NVME_CNS_IOCS_NS, ns->nsid, &data, err);
	if (!rc && data.elbaf[format] & ELBAF_TAGS_AND_GUARD)
		return gyre_fail(
			err, -ENOTSUP,
			"namespace %u has storage tags or a guard wider than 16 bits; format it without",
			ns->nsid);
	return rc;
}

static int read_format(struct gyre_nvme_ctrlr *ctrlr, const struct gyre_nvme_ns_data *data,
		       struct gyre_nvme_ns *ns, struct gyre_error *err)
{
	unsigned int index = data->flbas & 15;
	const struct gyre_nvme_lba_format *format;
	uint64_t physical;

	if (data->nlbaf > 15)
		index |= (data->flbas >> 5 & 3) << 4;
	format = &data->lbaf[index];
	if (index > data->nlbaf || format->lbads < 9 || format->lbads > 24)
		return gyre_fail(err, -ENOTSUP,
				 "namespace %u has format %u of %u, with blocks of 2^%u bytes",
				 ns->nsid, index + 1, data->nlbaf + 1, format->lbads);
	ns->separate_metadata = format->ms && !(data->flbas & GYRE_NVME_FLBAS_EXTENDED);
	if (ns->separate_metadata && !nvme_is_local(ctrlr->transport))
		return gyre_fail(err, -ENOTSUP,
				 "namespace %u keeps its metadata apart, which no fabric carries",
				 ns->nsid);
	ns->metadata_size = format->ms;
	ns->block_size = (1U << format->lbads) + (ns->separate_metadata ? 0 : format->ms);
	if (data->nsze > UINT64_MAX / ns->block_size)
		return gyre_fail(err, -ENOTSUP, "namespace %u claims over 2^64 bytes", ns->nsid);
	ns->blocks = data->nsze;

	physical = data->nsfeat & GYRE_NVME_NSFEAT_OPTPERF ? data->npwg + 1 : 1;
	if (physical & (physical - 1) || physical * ns->block_size > UINT32_MAX)
		physical = 1;
	ns->physical_block_size = physical * ns->block_size;
	return read_protection(ctrlr, data->dps, index, ns, err);
}

/* A target splits for its own devices, so only a local one is split for. */
static uint32_t stripe_blocks(const struct gyre_nvme_ctrlr *ctrlr, const struct gyre_nvme_ns *ns)
{
	uint32_t data_size = ns->block_size - (ns->separate_metadata ? 0 : ns->metadata_size);
	uint32_t blocks =
		ns->optimal_boundary ? ns->optimal_boundary : ctrlr->stripe_size / data_size;

	return nvme_is_local(ctrlr->transport) && !(blocks & (blocks - 1)) ? blocks : 0;
}

static uint32_t fused_blocks(const struct gyre_nvme_ctrlr *ctrlr,
			     const struct gyre_nvme_ns_data *data)
{
	if (!(ctrlr->info.data.fuses & GYRE_NVME_FUSES_COMPARE_AND_WRITE))
		return 0;
	return 1U + (data->nsfeat & GYRE_NVME_NSFEAT_ATOMICS && data->nacwu
			     ? data->nacwu
			     : ctrlr->info.data.acwu);
}

static int set_limits(const struct gyre_nvme_ctrlr *ctrlr, const struct gyre_nvme_ns_data *data,
		      struct gyre_nvme_ns *ns, struct gyre_error *err)
{
	uint32_t transfer = GYRE_MIN(ctrlr->info.max_transfer / ns->block_size, MAX_NLB);
	uint16_t oncs = ctrlr->info.data.oncs;

	if (!transfer)
		return gyre_fail(err, -ENOTSUP,
				 "namespace %u has blocks of %u bytes, but a command moves only %u",
				 ns->nsid, ns->block_size, ctrlr->info.max_transfer);
	ns->max_blocks[GYRE_NVME_OP_READ] = ns->max_blocks[GYRE_NVME_OP_WRITE] = transfer;
	if (oncs & GYRE_NVME_ONCS_COMPARE)
		ns->max_blocks[GYRE_NVME_OP_COMPARE] = transfer;
	if (oncs & GYRE_NVME_ONCS_WRITE_ZEROES)
		ns->max_blocks[GYRE_NVME_OP_WRITE_ZEROES] =
			GYRE_MIN(ctrlr->max_write_zeroes / ns->block_size, MAX_NLB);
	if (oncs & GYRE_NVME_ONCS_DSM)
		ns->max_blocks[GYRE_NVME_OP_DEALLOCATE] = ctrlr->max_deallocate;
	if (oncs & GYRE_NVME_ONCS_COPY)
		ns->max_blocks[GYRE_NVME_OP_COPY] = GYRE_MIN(data->mssrl, data->mcl);
	ns->max_blocks[GYRE_NVME_OP_COMPARE_AND_WRITE] =
		GYRE_MIN(fused_blocks(ctrlr, data), transfer);
	ns->stripe_blocks = stripe_blocks(ctrlr, ns);
	ns->stripe_bits = -(uint64_t)ns->stripe_blocks;
	ns->short_cut_blocks = ns->separate_metadata ? 0 : NVME_SHORT_CUT_SIZE / ns->block_size;
	return 0;
}

int gyre_nvme_ns_identify(struct gyre_nvme_ctrlr *ctrlr, uint32_t nsid, struct gyre_nvme_ns *ns,
			  struct gyre_error *err)
{
	NVME_CTRLR_SCOPE(ctrlr);
	struct gyre_nvme_ns found = { .size = sizeof(found), .nsid = nsid };
	struct gyre_nvme_ns_data data;
	int rc;

	/* Each request reads the private members from the caller's struct. */
	if (ns->size < offsetof(struct gyre_nvme_ns, reserved))
		return gyre_fail(err, -EINVAL,
				 "gyre_nvme_ns.size is not set; initialise it with GYRE_INIT");
	if (!nsid || nsid == GYRE_NVME_NSID_ALL)
		return gyre_fail(err, -ENODEV, "%u is not a namespace's id", nsid);
	rc = identify(ctrlr, GYRE_NVME_CNS_NS, nsid, &data, err);
	if (rc)
		return rc;
	if (!data.nsze)
		return gyre_fail(err, -ENODEV, "namespace %u is not active", nsid);
	found.optimal_boundary = data.noiob;
	found.read_only = data.nsattr & GYRE_NVME_NSATTR_WRITE_PROTECTED;
	found.shared = data.nmic & GYRE_NVME_NMIC_SHARED;
	found.deallocated_reads_zeroes =
		(data.dlfeat & GYRE_NVME_DLFEAT_READS_MASK) == GYRE_NVME_DLFEAT_READS_ZEROES;
	memcpy(found.nguid, data.nguid, sizeof(found.nguid));
	memcpy(found.eui64, data.eui64, sizeof(found.eui64));

	if (!predates(ctrlr, GYRE_NVME_VERSION(1, 3, 0)))
		rc = read_descriptors(ctrlr, &found, err);
	if (!rc)
		rc = read_format(ctrlr, &data, &found, err);
	if (!rc)
		rc = set_limits(ctrlr, &data, &found, err);
	if (!rc)
		sized_copy(ns, &found);
	return rc;
}
