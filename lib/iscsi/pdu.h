/* iSCSI's PDUs, as RFC 7143 section 11 lays them out. Numbers are big-endian. */
#ifndef ISCSI_PDU_H
#define ISCSI_PDU_H

#include <endian.h>
#include <stdint.h>

#define ISCSI_NO_TAG	  0xffffffffu
#define ISCSI_DIGEST_SIZE 4
#define ISCSI_AHS_MAX	  (255 * 4)
#define ISCSI_NAME_MAX	  223
/* The longest data segment during login, and afterwards unless another is declared. */
#define ISCSI_DEFAULT_SEGMENT 8192

enum iscsi_opcode {
	ISCSI_NOP_OUT = 0x00,
	ISCSI_COMMAND = 0x01,
	ISCSI_TMF_REQUEST = 0x02,
	ISCSI_LOGIN_REQUEST = 0x03,
	ISCSI_TEXT_REQUEST = 0x04,
	ISCSI_DATA_OUT = 0x05,
	ISCSI_LOGOUT_REQUEST = 0x06,
	ISCSI_SNACK = 0x10,
	ISCSI_NOP_IN = 0x20,
	ISCSI_RESPONSE = 0x21,
	ISCSI_TMF_RESPONSE = 0x22,
	ISCSI_LOGIN_RESPONSE = 0x23,
	ISCSI_TEXT_RESPONSE = 0x24,
	ISCSI_DATA_IN = 0x25,
	ISCSI_LOGOUT_RESPONSE = 0x26,
	ISCSI_R2T = 0x31,
	ISCSI_ASYNC_MESSAGE = 0x32,
	ISCSI_REJECT = 0x3f,

	ISCSI_OPCODE_MASK = 0x3f,
	ISCSI_IMMEDIATE = 0x40,
};

enum iscsi_flag {
	ISCSI_FINAL = 0x80,
	ISCSI_TRANSIT = 0x80,  /* login */
	ISCSI_CONTINUE = 0x40, /* login and text */
	ISCSI_READ = 0x40,     /* command */
	ISCSI_WRITE = 0x20,
	ISCSI_OVERFLOW = 0x04, /* response and Data-In */
	ISCSI_UNDERFLOW = 0x02,
	ISCSI_HAS_STATUS = 0x01,    /* Data-In */
	ISCSI_FUNCTION_MASK = 0x7f, /* task management, and a logout's reason */
};

enum iscsi_reject_reason {
	ISCSI_REJECT_DATA_DIGEST = 0x02,
	ISCSI_REJECT_PROTOCOL = 0x04,
	ISCSI_REJECT_UNSUPPORTED = 0x05,
	ISCSI_REJECT_INVALID_FIELD = 0x09,
	ISCSI_REJECT_NO_RESOURCES = 0x0a,
};

enum iscsi_stage {
	ISCSI_STAGE_SECURITY = 0,
	ISCSI_STAGE_OPERATIONAL = 1,
	ISCSI_STAGE_FULL_FEATURE = 3,
};

/* Class and detail. */
enum iscsi_login_status {
	ISCSI_LOGIN_OK = 0x0000,
	ISCSI_LOGIN_MOVED = 0x0101,
	ISCSI_LOGIN_INITIATOR_ERROR = 0x0200,
	ISCSI_LOGIN_NOT_AUTHENTICATED = 0x0201,
	ISCSI_LOGIN_NOT_AUTHORIZED = 0x0202,
	ISCSI_LOGIN_NOT_FOUND = 0x0203,
	ISCSI_LOGIN_BAD_VERSION = 0x0205,
	ISCSI_LOGIN_TOO_MANY_CONNECTIONS = 0x0206,
	ISCSI_LOGIN_MISSING_PARAMETER = 0x0207,
	ISCSI_LOGIN_BAD_SESSION_TYPE = 0x0209,
	ISCSI_LOGIN_NO_SESSION = 0x020a,
	ISCSI_LOGIN_NO_RESOURCES = 0x0302,
};

/* The basic header segment. Where opcodes use a place differently, it has each of its names. */
struct iscsi_header {
	uint8_t opcode, flags;
	uint8_t response; /* also a Reject's reason */
	union {
		uint8_t status, version_min;
	};
	uint32_t lengths; /* a byte of additional header words, and three of data bytes */
	union {
		uint8_t lun[8];
		struct {
			uint8_t isid[6];
			uint16_t tsih;
		};
	};
	uint32_t itt;
	union {
		uint32_t ttt, expected, referenced_tag;
		uint16_t cid;
	};
	union {
		uint32_t cmd_sn, stat_sn;
	};
	union {
		uint32_t exp_stat_sn, exp_cmd_sn;
	};
	union {
		uint8_t cdb[16];
		struct {
			union {
				uint32_t max_cmd_sn, ref_cmd_sn;
			};
			union {
				uint32_t data_sn; /* also R2TSN and ExpDataSN */
				uint16_t login_status;
				uint8_t async_event;
			};
			union {
				uint32_t offset, logout_seconds;
			};
			union {
				uint32_t residual, desired;
			};
		};
	};
};
_Static_assert(sizeof(struct iscsi_header) == 48, "RFC 7143, 11.2.1");

#endif
