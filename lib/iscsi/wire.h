/*
 * iSCSI framing: lengths, padding and digests. PDUs are parsed in the thread's receive buffer, so
 * a connection needs no buffer of its own.
 */
#ifndef ISCSI_WIRE_H
#define ISCSI_WIRE_H

#include "iscsi/pdu.h"
#include "sock/sender.h"

struct iscsi_wire {
	struct sock_sender sender;
	int fd;
	bool header_digest, data_digest;
	bool drained;	     /* the last read left nothing in the socket */
	uint32_t max_length; /* of a data segment that arrives */
	const char *fault;   /* why reception ended with -EPROTO */

	/* The PDU being received. */
	uint8_t phase;
	uint32_t have, need; /* bytes of this phase */
	uint32_t length, crc;
	uint32_t typical;  /* a recent data segment's length, which predicts the next */
	struct iovec sink; /* for the start of the data; the rest is discarded */
	uint8_t trailer[3 + ISCSI_DIGEST_SIZE];
	union {
		struct iscsi_header pdu;
		uint8_t bytes[sizeof(struct iscsi_header) + ISCSI_AHS_MAX + ISCSI_DIGEST_SIZE];
	};
};

/* What surrounds the data of a PDU that is being sent. */
struct iscsi_frame {
	struct iscsi_header header;
	uint32_t header_digest;
	uint8_t trailer[3 + ISCSI_DIGEST_SIZE];
};

/*
 * The wire's owner defines these two, which are called in turn for each PDU. A result other than 0
 * ends reception for good. The first may set the sink. Its data is NULL unless all of it is here
 * and checked, and is valid during the call only.
 */
int iscsi_pdu_begin(struct iscsi_wire *wire, const void *data);
int iscsi_pdu_end(struct iscsi_wire *wire, bool intact);

void iscsi_wire_init(struct iscsi_wire *wire, int fd);

/*
 * Reads once, and hands over what came. Returns the bytes read, which may be 0; -ECONNRESET if the
 * peer has closed; or whatever error the socket, the framing or a handler gave.
 */
int iscsi_wire_receive(struct iscsi_wire *wire);

/* Whether part of a PDU has arrived and the rest has not. */
bool iscsi_wire_is_midway(const struct iscsi_wire *wire);

static inline int iscsi_wire_fail(struct iscsi_wire *wire, const char *fault)
{
	wire->fault = fault;
	return -EPROTO;
}

/* Completes the frame and the message's head and tail, for its payload, which is contiguous. */
void iscsi_wire_seal(const struct iscsi_wire *wire, struct iscsi_frame *frame,
		     struct sock_message *message);

#endif
