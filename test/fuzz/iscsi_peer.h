/* An initiator's end of one connection. It frames what it is given, and polices what comes back. */
#ifndef FUZZ_ISCSI_PEER_H
#define FUZZ_ISCSI_PEER_H

#include "iscsi/pdu.h"
#include "scsi_disks.h"

#define PEER_MAX_TASKS 128
#define PEER_MAX_DATA  ((256u << 10) + 4) /* just past what the target takes */

/* A request, by its task tag. */
struct peer_task {
	bool open;    /* it is sent, and has had no last reply */
	bool excused; /* it may have been aborted or ignored */
	bool sending; /* the target awaits Data-Out */
	uint8_t status;
	uint32_t ttt, data_sn, offset, end;
	uint32_t expected, received;
};

struct peer {
	int fd;	   /* -1 until it connects, and once it has closed */
	bool wild; /* it has sent bytes that may have put the target out of step */
	bool deaf; /* it does not read for now */
	bool logged_in, wants_header_digest, wants_data_digest;
	bool has_stat_sn;
	uint32_t cmd_sn, max_cmd_sn, stat_sn, next_itt, text_ttt;
	uint8_t chap_algorithm, chap_id, chap_challenge[32];
	struct peer_task tasks[PEER_MAX_TASKS];
	size_t have;
	uint8_t in[(1u << 20) + 1024];
};

/* How to spoil a PDU on its way. */
struct peer_damage {
	unsigned int extra_words; /* of additional header */
	bool header_digest, data_digest;
	size_t cut; /* the target runs once it has this many bytes */
};

void peer_connect(struct peer *peer);
void peer_close(struct peer *peer);
void peer_send_bytes(struct peer *peer, const void *bytes, size_t size);
/* Fills in the header's lengths, and adds padding and digests. */
void peer_send(struct peer *peer, struct iscsi_header header, const void *data, size_t size,
	       struct peer_damage damage);
/* Takes the replies that have come. Returns whether the connection is still there. */
bool peer_receive(struct peer *peer);

#endif
