/* The fake target's controller: its properties, Identify data and logs. */
#include "fake_target.h"

#include "nvme/spec.h"

#include <string.h>

#define CTRLR(field)	 offsetof(struct gyre_nvme_ctrlr_data, field)
#define NS(field)	 offsetof(struct gyre_nvme_ns_data, field)
#define DISCOVERY(field) (1024 + offsetof(struct gyre_nvme_discovery_entry, field))

uint32_t fake_ctrlr_pick_offset(struct fuzz_input *input)
{
	static const uint16_t fields[] = {
		CTRLR(cmic),	   CTRLR(mdts),	       CTRLR(oaes),	  CTRLR(ctratt),
		CTRLR(cntrltype),  CTRLR(nanagrpid),   CTRLR(maxcmd),	  CTRLR(nn),
		CTRLR(oncs),	   CTRLR(fuses),       CTRLR(acwu),	  CTRLR(mnan),
		CTRLR(subnqn),	   CTRLR(ioccsz),      CTRLR(icdoff),	  NS(lbaf),
		NS(lbaf[0].lbads), NS(lbaf[16]),       NS(mssrl),	  NS(mcl),
		NS(nsattr),	   DISCOVERY(trtype),  DISCOVERY(adrfam), DISCOVERY(subtype),
		DISCOVERY(subnqn), DISCOVERY(trsvcid), DISCOVERY(traddr),
	};
	uint8_t choice = fuzz_number(input, 1);

	/* The first bytes of every structure are dense with fields. */
	if (choice < 128)
		return choice;
	return choice < 240 ? fields[choice % GYRE_ARRAY_SIZE(fields)] : fuzz_number(input, 2);
}

static void identify_ctrlr(struct gyre_nvme_ctrlr_data *data)
{
	data->cmic = GYRE_NVME_CMIC_ANA;
	data->mdts = 3;
	data->oaes = GYRE_NVME_OAES_NS_ATTRIBUTES;
	data->ctratt = GYRE_NVME_CTRATT_ELBAS;
	data->nanagrpid = data->nn = 2;
	data->oncs = GYRE_NVME_ONCS_COMPARE | GYRE_NVME_ONCS_DSM | GYRE_NVME_ONCS_WRITE_ZEROES |
		     GYRE_NVME_ONCS_COPY;
	data->fuses = GYRE_NVME_FUSES_COMPARE_AND_WRITE;
	data->ioccsz = (sizeof(struct gyre_nvme_command) + 2048) / 16;
}

/* The second namespace has protection information. */
static void identify_ns(uint32_t nsid, struct gyre_nvme_ns_data *data)
{
	data->nsze = 1 << 20;
	data->mcl = data->mssrl = 64;
	data->lbaf[0].lbads = 9;
	if (nsid == 2) {
		data->lbaf[0].ms = 8;
		data->flbas = GYRE_NVME_FLBAS_EXTENDED;
		data->dps = 1;
	}
}

static void identify(const struct gyre_nvme_command *command, void *data)
{
	static const uint32_t nsids[] = { 1, 2 };
	static const uint8_t descriptors[] = {
		GYRE_NVME_NIDT_UUID, 16, 0, 0, 1, [20] = GYRE_NVME_NIDT_CSI, 1
	};

	if (command->cdw10 == GYRE_NVME_CNS_CTRLR)
		identify_ctrlr(data);
	else if (command->cdw10 == GYRE_NVME_CNS_NS)
		identify_ns(command->nsid, data);
	else if (command->cdw10 == GYRE_NVME_CNS_ACTIVE_NS_LIST && !command->nsid)
		memcpy(data, nsids, sizeof(nsids));
	else if (command->cdw10 == GYRE_NVME_CNS_NS_DESCRIPTORS)
		memcpy(data, descriptors, sizeof(descriptors));
}

static void get_log(const struct gyre_nvme_command *command, uint8_t *data, uint32_t length)
{
	static const struct {
		struct gyre_nvme_ana_header header;
		struct gyre_nvme_ana_group group;
		uint32_t nsids[2];
	} ana = { { .ngrps = 1 }, { 1, 2, .state = GYRE_NVME_ANA_NON_OPTIMIZED }, { 1, 2 } };
	static const struct {
		struct gyre_nvme_discovery_header header;
		struct gyre_nvme_discovery_entry entry;
	} discovery = { { .numrec = 1 },
			{ .trtype = GYRE_NVME_TRTYPE_TCP,
			  .adrfam = GYRE_NVME_ADRFAM_IPV4,
			  .subtype = GYRE_NVME_SUBTYPE_NVM,
			  .trsvcid = "4420",
			  .subnqn = FAKE_NQN,
			  .traddr = "192.0.2.1" } };
	uint8_t lid = command->cdw10;

	if (command->cdw12)
		return;
	if (lid == GYRE_NVME_LOG_ANA)
		memcpy(data, &ana, GYRE_MIN(length, sizeof(ana)));
	else if (lid == GYRE_NVME_LOG_DISCOVERY)
		memcpy(data, &discovery, GYRE_MIN(length, sizeof(discovery)));
}

static uint64_t execute_fabrics(const struct gyre_nvme_command *command)
{
	static uint32_t cc;

	if (command->nsid == GYRE_NVME_FABRICS_CONNECT)
		return 1 | (fake_target.demands_key ? GYRE_NVME_CONNECT_ATR : 0);
	if (command->nsid == GYRE_NVME_FABRICS_PROPERTY_SET)
		cc = command->cdw12;
	if (command->nsid != GYRE_NVME_FABRICS_PROPERTY_GET)
		return 0;
	if (command->cdw11 == GYRE_NVME_REG_CAP)
		return 127 | GYRE_NVME_CAP_CSS_NVM;
	if (command->cdw11 == GYRE_NVME_REG_VS)
		return GYRE_NVME_VERSION(2, 0, 0);
	return GYRE_NVME_CSTS_RDY | (cc & GYRE_NVME_CC_SHN_MASK ? GYRE_NVME_CSTS_SHST_DONE : 0);
}

uint64_t fake_ctrlr_execute(const struct gyre_nvme_command *command, bool admin, uint8_t *data,
			    uint32_t length)
{
	if (command->opcode == GYRE_NVME_FABRICS)
		return execute_fabrics(command);
	if (!admin && command->opcode == GYRE_NVME_IO_READ)
		memset(data, FAKE_READ_BYTE, length);
	else if (!admin && command->opcode == GYRE_NVME_IO_RESERVATION_REPORT)
		((struct gyre_nvme_reservation_data *)data)->regctl[0] = 1;
	else if (admin && command->opcode == GYRE_NVME_ADMIN_IDENTIFY)
		identify(command, data);
	else if (admin && command->opcode == GYRE_NVME_ADMIN_GET_LOG_PAGE)
		get_log(command, data, length);
	else if (admin && command->opcode == GYRE_NVME_ADMIN_ASYNC_EVENT)
		return GYRE_NVME_EVENT_NS_CHANGED;
	else if (admin && command->opcode == GYRE_NVME_ADMIN_SET_FEATURES)
		return 3 | 3 << 16; /* of queues */
	return 0;
}
