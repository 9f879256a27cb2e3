/*
 * One DH-HMAC-CHAP transaction, in either role. It does no I/O: its owner gives it the peer's
 * messages, and sends the ones that it makes.
 *
 *	host		Negotiate	    Reply	     Success2, if mutual
 *	controller		  Challenge	  Success1
 */
#ifndef NVME_DHCHAP_H
#define NVME_DHCHAP_H

#include "nvme/key.h"

#include <openssl/types.h>

/* Dword 10 of Authentication Send and Receive. Dword 11 is the length. */
#define DHCHAP_PROTOCOL_DWORD 0xe9010100U

#define DHCHAP_GROUP_NULL  0
#define DHCHAP_GROUPS	   6
#define DHCHAP_VALUE_MAX   1024 /* a public value of the largest group */
#define DHCHAP_MESSAGE_MAX (16 + 2 * NVME_HASH_MAX + DHCHAP_VALUE_MAX)

enum dhchap_id {
	DHCHAP_NEGOTIATE,
	DHCHAP_CHALLENGE,
	DHCHAP_REPLY,
	DHCHAP_SUCCESS1,
	DHCHAP_SUCCESS2,
	DHCHAP_FAILURE2 = 0xf0, /* from the host */
	DHCHAP_FAILURE1,
};

/* A failure message's explanation. */
enum dhchap_fault {
	DHCHAP_OK,
	DHCHAP_FAILED,
	DHCHAP_PROTOCOL_UNUSABLE,
	DHCHAP_CONCATENATION_MISMATCH,
	DHCHAP_HASH_UNUSABLE,
	DHCHAP_GROUP_UNUSABLE,
	DHCHAP_INCORRECT_PAYLOAD,
	DHCHAP_INCORRECT_MESSAGE,
};

enum dhchap_role {
	DHCHAP_HOST,
	DHCHAP_CTRLR,
};

enum dhchap_state {
	DHCHAP_RUNNING,
	DHCHAP_PASSED,
	DHCHAP_REFUSED, /* by either end */
};

struct dhchap {
	/* The owner zeroes the structure and sets these. */
	enum dhchap_role role;
	const char *nqns[2];	   /* by role */
	struct nvme_key keys[2];   /* by the role that proves itself with it */
	uint8_t digests, dhgroups; /* a bit for each number that is allowed; 0 for all */

	/* For the owner to read. */
	enum dhchap_state state;
	enum dhchap_id expected;
	uint8_t hash, group;
	const char *why; /* it was refused */
	uint32_t size;	 /* of a message for the peer; the owner clears it once that is sent */
	_Alignas(4) uint8_t message[DHCHAP_MESSAGE_MAX];

	uint16_t tid;
	uint32_t sequence;		  /* of this end's challenge */
	uint8_t challenge[NVME_HASH_MAX]; /* this end's */
	uint8_t session_key[NVME_HASH_MAX];
	EVP_PKEY *pair; /* this end's Diffie-Hellman keys */
};

/* dhchap.c */

/* Makes a host's first message. A controller starts by taking one. */
void dhchap_negotiate(struct dhchap *chap);
/* Takes the peer's message, aligned to 4 bytes. This can compute for tens of milliseconds. */
void dhchap_take(struct dhchap *chap, const void *message, size_t size);
/* Ends it with a failure message. why must last. */
void dhchap_refuse(struct dhchap *chap, enum dhchap_fault fault, const char *why);
/* Frees and wipes all that it holds. */
void dhchap_end(struct dhchap *chap);

/* dhchap_maths.c. A result of false means that OpenSSL failed, or that the peer's value is bad. */

const char *dhchap_group_name(unsigned int group);
size_t dhchap_group_size(unsigned int group);
/* Picks this end's challenge and sequence number. */
bool dhchap_pick_challenge(struct dhchap *chap);
/* These two do nothing in the null group. The second follows the first. */
bool dhchap_make_value(struct dhchap *chap, uint8_t *value);
bool dhchap_agree(struct dhchap *chap, const uint8_t *peer_value);
/* What prover must answer to this challenge. */
bool dhchap_respond(const struct dhchap *chap, enum dhchap_role prover, const uint8_t *challenge,
		    uint32_t sequence, uint8_t *response);

#endif
