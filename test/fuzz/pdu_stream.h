/*
 * The fuzzer's end of an NVMe/TCP connection, as host or as target, with framing of its own. What
 * it sends may be spoilt. What it receives is Gyre's, and must be well framed. Nothing blocks.
 */
#ifndef FUZZ_PDU_STREAM_H
#define FUZZ_PDU_STREAM_H

#include "harness.h"
#include "nvme/tcp_pdu.h"

/* All that has passed one way. */
struct pdu_bytes {
	uint8_t *data;
	size_t size, room;
	size_t done; /* sent, or parsed */
};

struct pdu_stream {
	int fd;
	uint8_t digests;
	uint8_t pda; /* the alignment that this end asked for */
	bool ended;  /* Gyre has hung up */
	struct pdu_bytes out, in;
};

/* Returns Gyre's descriptor. A narrow one fills after a few kilobytes. */
int pdu_stream_open(struct pdu_stream *stream, bool narrow);
void pdu_stream_close(struct pdu_stream *stream);

/* How to spoil a PDU. All zeroes leaves it whole. */
struct pdu_spoiler {
	struct {
		uint8_t offset, mask;
	} header[2];	 /* XORed in before the digest is made */
	uint16_t flip;	 /* a bit to flip after the digests are made, counted from 1 */
	uint8_t padding; /* in dwords, before the payload; which is no fault */
};

/* These three only queue. The last fills in the lengths and digests; spoiler may be NULL. */
void pdu_stream_put(struct pdu_stream *stream, const void *data, size_t size);
/* Queues again what was queued from this offset on. */
void pdu_stream_repeat(struct pdu_stream *stream, size_t from);
void pdu_stream_put_pdu(struct pdu_stream *stream, union tcp_pdu pdu, const void *payload,
			uint32_t length, const struct pdu_spoiler *spoiler);

/* Sends up to this much of what is queued, and returns whether any went. */
bool pdu_stream_send(struct pdu_stream *stream, size_t most);
/* Reads what has come, and returns whether anything had. */
bool pdu_stream_receive(struct pdu_stream *stream);
/* The next whole PDU of those that were read: its payload's length, or -1 if there is none. */
int pdu_stream_next(struct pdu_stream *stream, union tcp_pdu *pdu, const uint8_t **payload);

#endif
