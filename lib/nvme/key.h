/* Secrets in NVMe's two interchange formats, and what TLS derives from one. For both ends. */
#ifndef NVME_KEY_H
#define NVME_KEY_H

#include "sock/tls.h"

/* The numbers that keys and DH-HMAC-CHAP messages give to hashes. */
enum nvme_hash {
	NVME_HASH_NONE,
	NVME_HASH_SHA256,
	NVME_HASH_SHA384,
	NVME_HASH_SHA512,
};

#define NVME_HASH_MAX 64

/* Each is in OpenSSL's spelling too. NULL for a number that is not a hash. */
const char *nvme_hash_name(unsigned int hash);

static inline unsigned int nvme_hash_size(enum nvme_hash hash)
{
	return 16 + 16 * hash;
}

enum nvme_key_kind {
	NVME_KEY_DHCHAP,
	NVME_KEY_TLS,
};

struct nvme_key {
	uint8_t size; /* 0 for no key */
	uint8_t hash; /* that ties it to an NQN before use, if any */
	uint8_t bytes[NVME_HASH_MAX];
};

/* text may be NULL or empty, for no key. An error names the parameter, and never quotes text. */
int nvme_key_parse(enum nvme_key_kind kind, const char *parameter, const char *text,
		   struct nvme_key *key, struct gyre_error *err);

/* The identity and key with which this host reaches this subsystem. 0 or -ENOMEM. */
int nvme_psk_derive(const struct nvme_key *key, const char *hostnqn, const char *subnqn,
		    struct sock_psk *psk);

/* Finds the two NQNs in an identity, by cutting it up. False if it is not of that form. */
bool nvme_psk_identity_split(char *identity, const char **hostnqn, const char **subnqn);

#endif
