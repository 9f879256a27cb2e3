/* What else the specifications put on the wire: it stays between the driver and the target. */
#ifndef NVME_SPEC_H
#define NVME_SPEC_H

#include <gyre/nvme_spec.h>

#define GYRE_NVME_VERSION(major, minor, tertiary) ((major) << 16 | (minor) << 8 | (tertiary))

#define GYRE_NVME_UUID_NQN    "nqn.2014-08.org.nvmexpress:uuid:" /* a UUID follows */
#define GYRE_NVME_NS_LIST_MAX 1024 /* NSIDs in the active list and in the changed list */

/* Commands */

/* A command's flags. */
enum {
	GYRE_NVME_FUSE_FIRST = 0x01,
	GYRE_NVME_FUSE_SECOND = 0x02,
	GYRE_NVME_FUSE_MASK = 0x03,
	GYRE_NVME_PSDT_SGL = 0x40,
	GYRE_NVME_PSDT_MASK = 0xc0,
};

#define GYRE_NVME_RW_FUA	    (1U << 30) /* cdw12 of read, write, compare and write zeroes */
#define GYRE_NVME_RW_PRINFO_SHIFT   26	       /* cdw12; in a copy, for its write */
#define GYRE_NVME_COPY_PRINFO_SHIFT 12	       /* cdw12, for its read */
#define GYRE_NVME_RW_DEALLOCATE	    (1U << 25) /* cdw12 of write zeroes */
#define GYRE_NVME_DSM_DEALLOCATE    (1U << 2)  /* cdw11 */
#define GYRE_NVME_LOG_RETAIN_EVENT  (1U << 15) /* cdw10 */
#define GYRE_NVME_FEATURE_SAVE	    (1U << 31) /* cdw10 */
#define GYRE_NVME_IGNORE_KEY	    (1U << 3)  /* cdw10 of a reservation command */
#define GYRE_NVME_EXTENDED_ID	    1	       /* cdw11 of Host Identifier and Reservation Report */

/* A descriptor's type is one of the first group with one of the second. */
enum gyre_nvme_sgl_type {
	GYRE_NVME_SGL_DATA = 0x00,
	GYRE_NVME_SGL_SEGMENT = 0x20,
	GYRE_NVME_SGL_LAST_SEGMENT = 0x30,
	GYRE_NVME_SGL_KEYED_DATA = 0x40,
	GYRE_NVME_SGL_TRANSPORT_DATA = 0x50,

	GYRE_NVME_SGL_ADDRESS = 0x00,
	GYRE_NVME_SGL_OFFSET = 0x01,
	GYRE_NVME_SGL_TRANSPORT = 0x0a,
	GYRE_NVME_SGL_INVALIDATE = 0x0f,
};

struct gyre_nvme_dsm_range {
	uint32_t attributes;
	uint32_t length; /* in blocks */
	uint64_t lba;
};

/* Descriptor format 0. */
struct gyre_nvme_copy_range {
	uint64_t reserved0, slba;
	uint16_t nlb; /* 0's based */
	uint8_t reserved18[6];
	uint32_t eilbrt;
	uint16_t elbat, elbatm;
};

/* Fabrics commands */

enum gyre_nvme_fabrics_type {
	/* cdw10 is 1 for 8 bytes and 0 for 4; cdw11 is the register; cdw12 and cdw13 the value. */
	GYRE_NVME_FABRICS_PROPERTY_SET = 0x00,
	/* cdw10 is RECFMT | QID << 16; cdw11 is SQSIZE (0's based) | CATTR << 16; cdw12 is KATO. */
	GYRE_NVME_FABRICS_CONNECT = 0x01,
	GYRE_NVME_FABRICS_PROPERTY_GET = 0x04,
	GYRE_NVME_FABRICS_AUTH_SEND = 0x05,
	GYRE_NVME_FABRICS_AUTH_RECEIVE = 0x06,
	GYRE_NVME_FABRICS_DISCONNECT = 0x08,
};

#define GYRE_NVME_CATTR_NO_SQ_FLOW 0x04
#define GYRE_NVME_SQHD_NO_FLOW	   0xffff /* in Connect's response: the request is granted */
#define GYRE_NVME_CNTLID_DYNAMIC   0xffff
#define GYRE_NVME_CNTLID_MAX	   0xffef
/* The result of a Connect with invalid parameters: the field's offset, and where it lies. */
#define GYRE_NVME_CONNECT_IN_DATA(field) (1U << 16 | offsetof(struct gyre_nvme_connect_data, field))
/* The result of a Connect that succeeded: CNTLID, and above it these. */
#define GYRE_NVME_CONNECT_ATR  (1U << 17) /* authenticate */
#define GYRE_NVME_CONNECT_ASCR (1U << 18) /* and then start a secure channel */

struct gyre_nvme_connect_data {
	uint8_t hostid[16];
	uint16_t cntlid;
	uint8_t reserved18[238];
	char subnqn[256];
	char hostnqn[256];
	uint8_t reserved768[256];
};

/* Registers, which fabrics call properties */

enum gyre_nvme_register {
	GYRE_NVME_REG_CAP = 0x00, /* 8 bytes */
	GYRE_NVME_REG_VS = 0x08,
	GYRE_NVME_REG_INTMS = 0x0c,
	GYRE_NVME_REG_CC = 0x14,
	GYRE_NVME_REG_CSTS = 0x1c,
	GYRE_NVME_REG_NSSR = 0x20,
	GYRE_NVME_REG_AQA = 0x24,
	GYRE_NVME_REG_ASQ = 0x28, /* 8 bytes */
	GYRE_NVME_REG_ACQ = 0x30, /* 8 bytes */
	GYRE_NVME_REG_CMBLOC = 0x38,
	GYRE_NVME_REG_CMBSZ = 0x3c,
	GYRE_NVME_REG_CMBMSC = 0x50, /* 8 bytes */
	GYRE_NVME_REG_CMBSTS = 0x58,
	GYRE_NVME_REG_CRTO = 0x68,
	GYRE_NVME_REG_DOORBELLS = 0x1000,
};

enum {
	GYRE_NVME_CC_EN = 1,
	GYRE_NVME_CC_CSS_IOCS = 6 << 4,
	GYRE_NVME_CC_CSS_MASK = 7 << 4,
	GYRE_NVME_CC_MPS_SHIFT = 7,
	GYRE_NVME_CC_MPS_MASK = 15 << 7,
	GYRE_NVME_CC_AMS_WRR = 1 << 11,
	GYRE_NVME_CC_AMS_MASK = 7 << 11,
	GYRE_NVME_CC_SHN_NORMAL = 1 << 14,
	GYRE_NVME_CC_SHN_MASK = 3 << 14,
	GYRE_NVME_CC_IOSQES_64 = 6 << 16,
	GYRE_NVME_CC_IOSQES_MASK = 15 << 16,
	GYRE_NVME_CC_IOCQES_16 = 4 << 20,
	GYRE_NVME_CC_IOCQES_MASK = 15 << 20,
};

enum {
	GYRE_NVME_CSTS_RDY = 1,
	GYRE_NVME_CSTS_CFS = 2,
	GYRE_NVME_CSTS_SHST_BUSY = 1 << 2,
	GYRE_NVME_CSTS_SHST_DONE = 2 << 2,
	GYRE_NVME_CSTS_SHST_MASK = 3 << 2,
};

/* Identify */

#define GYRE_NVME_CSI_NVM 0

/* CNS 6, for the NVM command set. vsl, wzsl and wusl are scaled like MDTS; 0 sets no limit. */
struct gyre_nvme_nvm_ctrlr_data {
	uint8_t vsl, wzsl, wusl, dmrl;
	uint32_t dmrsl;
	uint64_t dmsl;
	uint8_t reserved16[4080];
};

/* CNS 5, for the NVM command set. */
struct gyre_nvme_nvm_ns_data {
	uint64_t lbstm;
	uint8_t pic;
	uint8_t reserved9[3];
	uint32_t elbaf[64];
	uint8_t reserved268[3828];
};

/* CNS 8. */
struct gyre_nvme_independent_ns_data {
	uint8_t nsfeat, nmic, rescap, fpi;
	uint32_t anagrpid;
	uint8_t nsattr, reserved9;
	uint16_t nvmsetid, endgid;
	uint8_t nstat;
	uint8_t reserved15[4081];
};

enum gyre_nvme_nidt {
	GYRE_NVME_NIDT_EUI64 = 1,
	GYRE_NVME_NIDT_NGUID = 2,
	GYRE_NVME_NIDT_UUID = 3,
	GYRE_NVME_NIDT_CSI = 4,
};

/* CNS 3 is a run of these, each followed by nidl bytes. A length of 0 ends it. */
struct gyre_nvme_ns_descriptor {
	uint8_t nidt, nidl, reserved[2];
};

/* Log pages */

enum {
	GYRE_NVME_EFFECT_SUPPORTED = 1 << 0,
	GYRE_NVME_EFFECT_CHANGES_BLOCKS = 1 << 1,
};

/* Indexed by opcode. */
struct gyre_nvme_effects_log {
	uint32_t admin[256], io[256];
	uint8_t reserved2048[2048];
};

/* The groups follow it. */
struct gyre_nvme_ana_header {
	uint64_t chgcnt;
	uint16_t ngrps;
	uint8_t reserved10[6];
};

/* Its NSIDs follow it, so the next one is aligned to only 4 bytes. */
struct gyre_nvme_ana_group {
	uint32_t grpid, nnsids;
	uint64_t chgcnt;
	uint8_t state;
	uint8_t reserved17[15];
};

struct gyre_nvme_reservation_log {
	uint64_t count;
	uint8_t type, available, reserved10[2];
	uint32_t nsid;
	uint8_t reserved16[48];
};

/* Reservation Report's extended data. The registrants follow it. */
struct gyre_nvme_reservation_data {
	uint32_t gen;
	uint8_t rtype, regctl[2], reserved7[2], ptpls;
	uint8_t reserved10[54];
};

struct gyre_nvme_registrant_data {
	uint16_t cntlid;
	uint8_t rcsts, reserved3[5];
	uint64_t rkey;
	uint8_t hostid[16];
	uint8_t reserved32[32];
};

/* Values of a discovery entry's fields. */
enum {
	GYRE_NVME_SUBTYPE_REFERRAL = 1,
	GYRE_NVME_SUBTYPE_NVM = 2,
	GYRE_NVME_SUBTYPE_CURRENT_DISCOVERY = 3,
	GYRE_NVME_TREQ_SECURE_REQUIRED = 1,
	GYRE_NVME_TREQ_SECURE_NOT_REQUIRED = 2,
	GYRE_NVME_TREQ_SQ_FLOW_OPTIONAL = 4,
	GYRE_NVME_EFLAGS_DUPLICATE = 1,
	GYRE_NVME_EFLAGS_PERSISTENT = 2,
};

/* The entries follow it. */
struct gyre_nvme_discovery_header {
	uint64_t genctr, numrec;
	uint16_t recfmt;
	uint8_t reserved18[1006];
};

/* trsvcid and traddr are padded with spaces or zeroes. */
struct gyre_nvme_discovery_entry {
	uint8_t trtype, adrfam, subtype, treq;
	uint16_t portid, cntlid, asqsz, eflags;
	uint8_t reserved12[20];
	char trsvcid[32];
	uint8_t reserved64[192];
	char subnqn[256];
	char traddr[256];
	uint8_t tsas[256];
};

static_assert(sizeof(struct gyre_nvme_dsm_range) == 16, "wire size");
static_assert(sizeof(struct gyre_nvme_copy_range) == 32, "wire size");
static_assert(sizeof(struct gyre_nvme_connect_data) == 1024, "wire size");
static_assert(sizeof(struct gyre_nvme_nvm_ctrlr_data) == 4096, "wire size");
static_assert(sizeof(struct gyre_nvme_nvm_ns_data) == 4096, "wire size");
static_assert(sizeof(struct gyre_nvme_independent_ns_data) == 4096, "wire size");
static_assert(sizeof(struct gyre_nvme_ns_descriptor) == 4, "wire size");
static_assert(sizeof(struct gyre_nvme_effects_log) == 4096, "wire size");
static_assert(sizeof(struct gyre_nvme_ana_header) == 16, "wire size");
static_assert(sizeof(struct gyre_nvme_ana_group) == 32, "wire size");
static_assert(sizeof(struct gyre_nvme_reservation_log) == 64, "wire size");
static_assert(sizeof(struct gyre_nvme_reservation_data) == 64, "wire size");
static_assert(sizeof(struct gyre_nvme_registrant_data) == 64, "wire size");
static_assert(sizeof(struct gyre_nvme_discovery_header) == 1024, "wire size");
static_assert(sizeof(struct gyre_nvme_discovery_entry) == 1024, "wire size");

#endif
