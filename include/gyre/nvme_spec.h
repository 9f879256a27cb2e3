/*
 * What a user of the host driver meets of the NVMe specifications, under their own names for it:
 * commands, Identify data, features and logs. Statuses are in nvme_status.h.
 */
#ifndef GYRE_NVME_SPEC_H
#define GYRE_NVME_SPEC_H

#include <assert.h>
#include <gyre/nvme_status.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Gyre reads NVMe's structures in place, which needs a little-endian host"
#endif

GYRE_BEGIN_DECLS

#define GYRE_NVME_NSID_ALL	0xffffffffU
#define GYRE_NVME_NQN_MAX	223 /* bytes, without the terminator */
#define GYRE_NVME_DISCOVERY_NQN "nqn.2014-08.org.nvmexpress.discovery"
#define GYRE_NVME_IDENTIFY_SIZE 4096

/* Commands and completions */

enum gyre_nvme_admin_opcode {
	GYRE_NVME_ADMIN_DELETE_SQ = 0x00,
	GYRE_NVME_ADMIN_CREATE_SQ = 0x01,
	GYRE_NVME_ADMIN_GET_LOG_PAGE = 0x02,
	GYRE_NVME_ADMIN_DELETE_CQ = 0x04,
	GYRE_NVME_ADMIN_CREATE_CQ = 0x05,
	GYRE_NVME_ADMIN_IDENTIFY = 0x06,
	GYRE_NVME_ADMIN_ABORT = 0x08,
	GYRE_NVME_ADMIN_SET_FEATURES = 0x09,
	GYRE_NVME_ADMIN_GET_FEATURES = 0x0a,
	GYRE_NVME_ADMIN_ASYNC_EVENT = 0x0c,
	GYRE_NVME_ADMIN_NS_MANAGEMENT = 0x0d,
	GYRE_NVME_ADMIN_FIRMWARE_COMMIT = 0x10,
	GYRE_NVME_ADMIN_FIRMWARE_DOWNLOAD = 0x11,
	GYRE_NVME_ADMIN_NS_ATTACHMENT = 0x15,
	GYRE_NVME_ADMIN_KEEP_ALIVE = 0x18,
	GYRE_NVME_ADMIN_DOORBELL_BUFFERS = 0x7c,
	GYRE_NVME_FABRICS = 0x7f, /* on either kind of queue */
	GYRE_NVME_ADMIN_FORMAT = 0x80,
};

enum gyre_nvme_io_opcode {
	GYRE_NVME_IO_FLUSH = 0x00,
	GYRE_NVME_IO_WRITE = 0x01,
	GYRE_NVME_IO_READ = 0x02,
	GYRE_NVME_IO_COMPARE = 0x05,
	GYRE_NVME_IO_WRITE_ZEROES = 0x08,
	GYRE_NVME_IO_DSM = 0x09,
	GYRE_NVME_IO_RESERVATION_REGISTER = 0x0d,
	GYRE_NVME_IO_RESERVATION_REPORT = 0x0e,
	GYRE_NVME_IO_RESERVATION_ACQUIRE = 0x11,
	GYRE_NVME_IO_RESERVATION_RELEASE = 0x15,
	GYRE_NVME_IO_COPY = 0x19,
};

/* The low bits of an opcode, or of a fabrics command's type. */
enum gyre_nvme_direction {
	GYRE_NVME_DATA_NONE = 0,
	GYRE_NVME_DATA_TO_CONTROLLER = 1,
	GYRE_NVME_DATA_TO_HOST = 2,
	GYRE_NVME_DATA_MASK = 3,
};

/* In a keyed descriptor the length has 24 bits, and its top byte is the key's lowest. */
struct gyre_nvme_sgl {
	uint64_t address;
	uint32_t length;
	uint8_t key[3];
	uint8_t type;
};

struct gyre_nvme_command {
	uint8_t opcode, flags;
	uint16_t cid;
	uint32_t nsid; /* in a fabrics command, the low byte is its type */
	uint32_t cdw2, cdw3;
	uint64_t mptr;
	union {
		uint64_t prp[2];
		struct gyre_nvme_sgl sgl;
	};
	uint32_t cdw10, cdw11, cdw12, cdw13, cdw14, cdw15;
};

struct gyre_nvme_completion {
	uint64_t result;
	uint16_t sqhd, sqid, cid;
	uint16_t status; /* an enum gyre_status, shifted above the phase bit */
};

/* Which way the command's data goes, if it has any. Any thread. */
static inline unsigned int gyre_nvme_command_direction(const struct gyre_nvme_command *command)
{
	return (command->opcode == GYRE_NVME_FABRICS ? command->nsid : command->opcode) &
	       GYRE_NVME_DATA_MASK;
}

/* Fields of the CAP register */

#define GYRE_NVME_CAP_MQES_MASK	   0xffffULL /* 0's based */
#define GYRE_NVME_CAP_CQR	   (1ULL << 16)
#define GYRE_NVME_CAP_AMS_WRR	   (1ULL << 17)
#define GYRE_NVME_CAP_TO_SHIFT	   24 /* 8 bits, in 500 ms */
#define GYRE_NVME_CAP_DSTRD_SHIFT  32 /* 4 bits: doorbells are 4 << this bytes apart */
#define GYRE_NVME_CAP_CSS_NVM	   (1ULL << 37)
#define GYRE_NVME_CAP_CSS_IOCS	   (1ULL << 43)
#define GYRE_NVME_CAP_MPSMIN_SHIFT 48 /* 4 bits: the page is 4 KiB << this */
#define GYRE_NVME_CAP_CMBS	   (1ULL << 57)

/* Identify */

enum gyre_nvme_cns {
	GYRE_NVME_CNS_NS = 0x00,
	GYRE_NVME_CNS_CTRLR = 0x01,
	GYRE_NVME_CNS_ACTIVE_NS_LIST = 0x02,
	GYRE_NVME_CNS_NS_DESCRIPTORS = 0x03,
	GYRE_NVME_CNS_IOCS_NS = 0x05, /* for these three, the CSI is cdw11's top byte */
	GYRE_NVME_CNS_IOCS_CTRLR = 0x06,
	GYRE_NVME_CNS_IOCS_ACTIVE_NS_LIST = 0x07,
	GYRE_NVME_CNS_INDEPENDENT_NS = 0x08,
	GYRE_NVME_CNS_IOCS_COMBINATIONS = 0x1c,
};

/* Bits and values of Identify Controller's fields. */
enum {
	GYRE_NVME_CMIC_MULTI_PORT = 1 << 0,
	GYRE_NVME_CMIC_MULTI_CTRLR = 1 << 1,
	GYRE_NVME_CMIC_ANA = 1 << 3,
	GYRE_NVME_CTRATT_HOSTID_128 = 1 << 0,
	GYRE_NVME_CTRATT_TBKAS = 1 << 6,
	GYRE_NVME_CTRATT_ELBAS = 1 << 15,
	GYRE_NVME_OACS_DOORBELL_BUFFERS = 1 << 8,
	GYRE_NVME_FUSES_COMPARE_AND_WRITE = 1 << 0,
	GYRE_NVME_CNTRLTYPE_IO = 1,
	GYRE_NVME_CNTRLTYPE_DISCOVERY = 2,
	GYRE_NVME_FRMW_SLOT1_READ_ONLY = 1 << 0,
	GYRE_NVME_FRMW_SLOTS_SHIFT = 1,
	GYRE_NVME_LPA_SMART_PER_NS = 1 << 0,
	GYRE_NVME_LPA_EFFECTS = 1 << 1,
	GYRE_NVME_LPA_EXTENDED = 1 << 2,
	GYRE_NVME_ONCS_COMPARE = 1 << 0,
	GYRE_NVME_ONCS_DSM = 1 << 2,
	GYRE_NVME_ONCS_WRITE_ZEROES = 1 << 3,
	GYRE_NVME_ONCS_SAVE_SELECT = 1 << 4,
	GYRE_NVME_ONCS_RESERVATIONS = 1 << 5,
	GYRE_NVME_ONCS_COPY = 1 << 8,
	GYRE_NVME_VWC_PRESENT = 1 << 0,
	GYRE_NVME_VWC_FLUSH_ALL_REFUSED = 2 << 1,
	GYRE_NVME_VWC_FLUSH_ALL = 3 << 1,
	GYRE_NVME_SGLS_SUPPORTED = 1 << 0,
	GYRE_NVME_SGLS_DWORD_ALIGNED = 1 << 1,
	GYRE_NVME_SGLS_KEYED = 1 << 2,
	GYRE_NVME_SGLS_OFFSET = 1 << 20,
	GYRE_NVME_SGLS_TRANSPORT = 1 << 21,
};

/* Bits of OAES, and of the Asynchronous Event Configuration feature. */
#define GYRE_NVME_OAES_NS_ATTRIBUTES (1U << 8)
#define GYRE_NVME_OAES_FIRMWARE	     (1U << 9)
#define GYRE_NVME_OAES_ANA	     (1U << 11)
#define GYRE_NVME_OAES_DISCOVERY     (1U << 31)

/* The strings are padded with spaces and have no terminator, except subnqn. */
struct gyre_nvme_ctrlr_data {
	uint16_t vid, ssvid;
	char sn[20], mn[40], fr[8];
	uint8_t rab, ieee[3], cmic, mdts;
	uint16_t cntlid;
	uint32_t ver, rtd3r, rtd3e, oaes, ctratt;
	uint16_t rrls;
	uint8_t reserved102[9];
	uint8_t cntrltype, fguid[16];
	uint16_t crdt[3];
	uint8_t reserved134[122];
	uint16_t oacs;
	uint8_t acl, aerl, frmw, lpa, elpe, npss, avscc, apsta;
	uint16_t wctemp, cctemp, mtfa;
	uint32_t hmpre, hmmin;
	uint64_t tnvmcap[2], unvmcap[2];
	uint32_t rpmbs;
	uint16_t edstt;
	uint8_t dsto, fwug;
	uint16_t kas, hctma, mntmt, mxtmt;
	uint32_t sanicap, hmminds;
	uint16_t hmmaxd, nsetidmax, endgidmax;
	uint8_t anatt, anacap;
	uint32_t anagrpmax, nanagrpid, pels;
	uint8_t reserved356[30];
	uint16_t cqt; /* in ms */
	uint8_t reserved388[124];
	uint8_t sqes, cqes;
	uint16_t maxcmd;
	uint32_t nn;
	uint16_t oncs, fuses;
	uint8_t fna, vwc;
	uint16_t awun, awupf;
	uint8_t icsvscc, nwpc;
	uint16_t acwu, ocfs;
	uint32_t sgls, mnan;
	uint8_t reserved544[224];
	char subnqn[256];
	uint8_t reserved1024[768];
	uint32_t ioccsz, iorcsz; /* in 16 bytes, the command or the completion included */
	uint16_t icdoff;
	uint8_t fcatt, msdbd;
	uint16_t ofcs;
	uint8_t dctype;
	uint8_t reserved1807[241];
	uint8_t psd[32][32];
	uint8_t vendor[1024];
};

/* Bits and values of Identify Namespace's fields. */
enum {
	GYRE_NVME_NSFEAT_THIN = 1 << 0,
	GYRE_NVME_NSFEAT_ATOMICS = 1 << 1,
	GYRE_NVME_NSFEAT_OPTPERF = 1 << 4,
	GYRE_NVME_FLBAS_EXTENDED = 1 << 4,
	GYRE_NVME_DPS_TYPE_MASK = 7,
	GYRE_NVME_DPS_FIRST = 1 << 3,
	GYRE_NVME_NMIC_SHARED = 1 << 0,
	GYRE_NVME_DLFEAT_READS_ZEROES = 1,
	GYRE_NVME_DLFEAT_READS_MASK = 7,
	GYRE_NVME_DLFEAT_WRITE_ZEROES = 1 << 3,
	GYRE_NVME_NSATTR_WRITE_PROTECTED = 1 << 0,
	GYRE_NVME_NSTAT_READY = 1 << 0,
};

struct gyre_nvme_lba_format {
	uint16_t ms;
	uint8_t lbads, rp;
};

struct gyre_nvme_ns_data {
	uint64_t nsze, ncap, nuse;
	uint8_t nsfeat, nlbaf, flbas, mc, dpc, dps, nmic, rescap, fpi, dlfeat;
	uint16_t nawun, nawupf, nacwu, nabsn, nabo, nabspf, noiob;
	uint64_t nvmcap[2];
	uint16_t npwg, npwa, npdg, npda, nows, mssrl;
	uint32_t mcl;
	uint8_t msrc;
	uint8_t reserved81[11];
	uint32_t anagrpid;
	uint8_t reserved96[3];
	uint8_t nsattr;
	uint16_t nvmsetid, endgid;
	uint8_t nguid[16], eui64[8];
	struct gyre_nvme_lba_format lbaf[64];
	uint8_t vendor[3712];
};

/* Features */

enum gyre_nvme_feature {
	GYRE_NVME_FEATURE_ARBITRATION = 0x01,
	GYRE_NVME_FEATURE_POWER = 0x02,
	GYRE_NVME_FEATURE_TEMPERATURE = 0x04,
	GYRE_NVME_FEATURE_ERROR_RECOVERY = 0x05,
	GYRE_NVME_FEATURE_WRITE_CACHE = 0x06,
	GYRE_NVME_FEATURE_QUEUES = 0x07,
	GYRE_NVME_FEATURE_COALESCING = 0x08,
	GYRE_NVME_FEATURE_INTERRUPT_VECTOR = 0x09,
	GYRE_NVME_FEATURE_WRITE_ATOMICITY = 0x0a,
	GYRE_NVME_FEATURE_ASYNC_EVENTS = 0x0b,
	GYRE_NVME_FEATURE_TIMESTAMP = 0x0e,
	GYRE_NVME_FEATURE_KEEP_ALIVE = 0x0f,
	GYRE_NVME_FEATURE_HOST_BEHAVIOR = 0x16,
	GYRE_NVME_FEATURE_IOCS_PROFILE = 0x19,
	GYRE_NVME_FEATURE_HOST_ID = 0x81,
	GYRE_NVME_FEATURE_RESERVATION_MASK = 0x82,
	GYRE_NVME_FEATURE_RESERVATION_PERSISTENCE = 0x83,
};

/* Bits 8 to 10 of Get Features' cdw10. */
enum gyre_nvme_feature_select {
	GYRE_NVME_SELECT_CURRENT = 0,
	GYRE_NVME_SELECT_DEFAULT = 1,
	GYRE_NVME_SELECT_SAVED = 2,
	GYRE_NVME_SELECT_CAPABILITIES = 3,
};

/* Log pages */

enum gyre_nvme_log {
	GYRE_NVME_LOG_SUPPORTED = 0x00,
	GYRE_NVME_LOG_ERROR = 0x01,
	GYRE_NVME_LOG_SMART = 0x02,
	GYRE_NVME_LOG_FIRMWARE = 0x03,
	GYRE_NVME_LOG_CHANGED_NS = 0x04,
	GYRE_NVME_LOG_EFFECTS = 0x05,
	GYRE_NVME_LOG_ANA = 0x0c,
	GYRE_NVME_LOG_FEATURE_EFFECTS = 0x12,
	GYRE_NVME_LOG_DISCOVERY = 0x70,
	GYRE_NVME_LOG_RESERVATION = 0x80,
};

struct gyre_nvme_error_entry {
	uint64_t count;
	uint16_t sqid, cid, status, location;
	uint64_t lba;
	uint32_t nsid;
	uint8_t vendor_log, trtype;
	uint8_t reserved30[2];
	uint64_t command_specific;
	uint16_t transport_specific;
	uint8_t reserved42[22];
};

/* Each pair is a 128-bit counter, low half first. A data unit is 512,000 bytes. */
struct gyre_nvme_smart_log {
	uint8_t critical_warning;
	uint8_t temperature[2]; /* in kelvins */
	uint8_t available_spare, available_spare_threshold, percentage_used, endurance_warning;
	uint8_t reserved7[25];
	uint64_t data_units_read[2], data_units_written[2];
	uint64_t host_read_commands[2], host_write_commands[2];
	uint64_t controller_busy_time[2], power_cycles[2], power_on_hours[2];
	uint64_t unsafe_shutdowns[2], media_errors[2], error_log_entries[2];
	uint32_t warning_temperature_time, critical_temperature_time;
	uint16_t temperature_sensors[8];
	uint8_t reserved216[296];
};

struct gyre_nvme_firmware_log {
	uint8_t afi;
	uint8_t reserved1[7];
	char frs[7][8];
	uint8_t reserved64[448];
};

enum gyre_nvme_ana_state {
	GYRE_NVME_ANA_OPTIMIZED = 1,
	GYRE_NVME_ANA_NON_OPTIMIZED = 2,
	GYRE_NVME_ANA_INACCESSIBLE = 3,
	GYRE_NVME_ANA_PERSISTENT_LOSS = 4,
	GYRE_NVME_ANA_CHANGE = 15,
};

/* Addresses */

enum gyre_nvme_trtype {
	GYRE_NVME_TRTYPE_RDMA = 1,
	GYRE_NVME_TRTYPE_FC = 2,
	GYRE_NVME_TRTYPE_TCP = 3,
	GYRE_NVME_TRTYPE_LOOP = 254,
	GYRE_NVME_TRTYPE_PCIE = 256, /* outside the byte, since no discovery log lists it */
};

enum gyre_nvme_adrfam {
	GYRE_NVME_ADRFAM_IPV4 = 1,
	GYRE_NVME_ADRFAM_IPV6 = 2,
	GYRE_NVME_ADRFAM_IB = 3,
	GYRE_NVME_ADRFAM_FC = 4,
	GYRE_NVME_ADRFAM_LOOP = 254,
};

/* Asynchronous events: a result holds the type, the information and the log page that clears it. */

enum gyre_nvme_event {
	GYRE_NVME_EVENT_TYPE_ERROR = 0,
	GYRE_NVME_EVENT_TYPE_SMART = 1,
	GYRE_NVME_EVENT_TYPE_NOTICE = 2,
	GYRE_NVME_EVENT_TYPE_MASK = 7,

	GYRE_NVME_EVENT_NS_CHANGED = 2 | 0x00 << 8 | GYRE_NVME_LOG_CHANGED_NS << 16,
	GYRE_NVME_EVENT_ANA_CHANGED = 2 | 0x03 << 8 | GYRE_NVME_LOG_ANA << 16,
	GYRE_NVME_EVENT_RESERVATION_LOG = 6 | 0x00 << 8 | GYRE_NVME_LOG_RESERVATION << 16,
	GYRE_NVME_EVENT_DISCOVERY_CHANGED = 2 | 0xf0 << 8 | GYRE_NVME_LOG_DISCOVERY << 16,
};

static_assert(sizeof(struct gyre_nvme_sgl) == 16, "wire size");
static_assert(sizeof(struct gyre_nvme_command) == 64, "wire size");
static_assert(sizeof(struct gyre_nvme_completion) == 16, "wire size");
static_assert(sizeof(struct gyre_nvme_ctrlr_data) == 4096, "wire size");
static_assert(offsetof(struct gyre_nvme_ctrlr_data, kas) == 320, "wire offset");
static_assert(offsetof(struct gyre_nvme_ctrlr_data, sgls) == 536, "wire offset");
static_assert(offsetof(struct gyre_nvme_ctrlr_data, ioccsz) == 1792, "wire offset");
static_assert(sizeof(struct gyre_nvme_ns_data) == 4096, "wire size");
static_assert(offsetof(struct gyre_nvme_ns_data, nguid) == 104, "wire offset");
static_assert(sizeof(struct gyre_nvme_error_entry) == 64, "wire size");
static_assert(sizeof(struct gyre_nvme_smart_log) == 512, "wire size");
static_assert(sizeof(struct gyre_nvme_firmware_log) == 512, "wire size");

GYRE_END_DECLS

#endif
