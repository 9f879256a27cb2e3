/* The host's end of an NVMe/TCP connection. */
#ifndef NVME_TCP_H
#define NVME_TCP_H

#include "nvme/qpair.h"
#include "nvme/tcp_wire.h"
#include "sock/sock.h"

/* A command and its digest, padded to the worst alignment that a controller can ask for. */
#define TCP_PADDED_HEADER_MAX 144

/* One command's transfer, at the index of its slot. Its message is the capsule, then any data. */
struct tcp_transfer {
	struct sock_message message;
	struct tcp_host *host;
	uint32_t offset, length; /* of the command's data in message.iov */
	uint32_t moved;		 /* the bytes that are received, or queued to be sent */
	uint32_t solicited;	 /* where the data that the last R2T asked for ends */
	uint64_t sent_until;	 /* where its last PDU ends in the stream */
	uint16_t status;
	uint16_t ttag;
	bool to_host;
	bool sending;  /* the sender has the message, and so the caller's buffer */
	bool answered; /* while it was sending */
	uint8_t digest[TCP_DIGEST_SIZE];
	union {
		union tcp_pdu pdu;
		uint8_t padded[TCP_PADDED_HEADER_MAX];
	};
	struct nvme_ranges ranges;
};

struct tcp_host {
	struct gyre_nvme_qpair qpair;
	struct tcp_transfer *transfers;
	uint32_t in_capsule_max, maxh2cdata;
	struct tcp_wire wire;
	struct sock_stage stage;
	bool initialized; /* the ICResp has come */
	union sock_address address;
	struct sock_message greeting;
	struct tcp_ic icreq;
};

static inline struct tcp_host *tcp_host_of(struct gyre_nvme_qpair *qpair)
{
	return gyre_container_of(qpair, struct tcp_host, qpair);
}

/* For a connection that is past its handshake. */
extern const struct tcp_wire_ops tcp_host_wire_ops;

void tcp_transfer_init(struct tcp_transfer *transfer, struct tcp_host *host);
void tcp_host_issue(struct gyre_nvme_qpair *qpair, const struct nvme_piece *piece);

#endif
