/* The PDUs of the NVMe/TCP transport specification. All fields are little-endian. */
#ifndef NVME_TCP_PDU_H
#define NVME_TCP_PDU_H

#include "nvme/spec.h"

#include <assert.h>

enum tcp_pdu_type {
	TCP_PDU_IC_REQ = 0,
	TCP_PDU_IC_RESP = 1,
	TCP_PDU_H2C_TERM = 2,
	TCP_PDU_C2H_TERM = 3,
	TCP_PDU_COMMAND = 4,
	TCP_PDU_RESPONSE = 5,
	TCP_PDU_H2C_DATA = 6,
	TCP_PDU_C2H_DATA = 7,
	TCP_PDU_R2T = 9,
};

enum tcp_pdu_flag {
	TCP_FLAG_HDGST = 1,
	TCP_FLAG_DDGST = 2,
	TCP_FLAG_LAST = 4,
	TCP_FLAG_SUCCESS = 8,
};

/* Fatal error status. For the first and the last, the information is the field's offset. */
enum tcp_fes {
	TCP_FES_INVALID_FIELD = 1,
	TCP_FES_SEQUENCE = 2,
	TCP_FES_HEADER_DIGEST = 3,
	TCP_FES_OUT_OF_RANGE = 4,
	TCP_FES_LIMIT_EXCEEDED = 5,
	TCP_FES_UNSUPPORTED = 6,
};

#define TCP_DIGEST_SIZE	     4
#define TCP_HEADER_MAX	     128
#define TCP_PDA_MAX	     31
#define TCP_ADMIN_IN_CAPSULE 8192

/* SGL identifiers: data in the capsule, and data that the transport moves. */
#define TCP_SGL_IN_CAPSULE 0x01
#define TCP_SGL_TRANSPORT  0x5a

struct tcp_common {
	uint8_t type, flags, hlen, pdo;
	uint32_t plen;
};

/* ICReq and ICResp. dgst has TCP_FLAG_HDGST and TCP_FLAG_DDGST. */
struct tcp_ic {
	struct tcp_common common;
	uint16_t pfv;
	uint8_t pda, dgst;
	union {
		uint32_t maxr2t; /* 0's based */
		uint32_t maxh2cdata;
	};
	uint8_t reserved[112];
};

struct tcp_term {
	struct tcp_common common;
	uint16_t fes;
	uint32_t fei __attribute__((packed));
	uint8_t reserved[10];
};

struct tcp_command {
	struct tcp_common common;
	struct gyre_nvme_command command;
};

struct tcp_response {
	struct tcp_common common;
	struct gyre_nvme_completion completion;
};

/* H2CData, C2HData and R2T. */
struct tcp_data {
	struct tcp_common common;
	uint16_t cccid, ttag;
	uint32_t offset, length;
	uint32_t reserved;
};

union tcp_pdu {
	struct tcp_common common;
	struct tcp_ic ic;
	struct tcp_term term;
	struct tcp_command command;
	struct tcp_response response;
	struct tcp_data data;
	uint8_t bytes[TCP_HEADER_MAX];
};

static_assert(sizeof(struct tcp_ic) == 128, "wire size");
static_assert(sizeof(struct tcp_term) == 24, "wire size");
static_assert(sizeof(struct tcp_command) == 72, "wire size");
static_assert(sizeof(struct tcp_response) == 24, "wire size");
static_assert(sizeof(struct tcp_data) == 24, "wire size");

#endif
