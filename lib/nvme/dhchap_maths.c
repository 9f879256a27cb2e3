/* DH-HMAC-CHAP's hashes and groups, by name, and what it computes with them. */
#include "nvme/dhchap.h"

#include <gyre/nvme.h>
#include <openssl/core_names.h>
#include <openssl/dh.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <string.h>

static const struct {
	const char *name;
	uint16_t bits;
} groups[DHCHAP_GROUPS] = {
	{ "null", 0 },	       { "ffdhe2048", 2048 }, { "ffdhe3072", 3072 },
	{ "ffdhe4096", 4096 }, { "ffdhe6144", 6144 }, { "ffdhe8192", 8192 },
};

const char *dhchap_group_name(unsigned int group)
{
	return group < DHCHAP_GROUPS ? groups[group].name : NULL;
}

size_t dhchap_group_size(unsigned int group)
{
	return groups[group].bits / 8;
}

static int parse_set(const char *parameter, const char *(*name_of)(unsigned int),
		     const char *const *names, size_t count, uint8_t *set, struct gyre_error *err)
{
	uint8_t found = 0;

	for (size_t i = 0; i < count; i++) {
		char choices[128] = "";
		unsigned int number;

		for (number = 0; number < 8; number++) {
			if (!name_of(number))
				continue;
			if (strcasecmp(name_of(number), names[i]) == 0)
				break;
			snprintf(strchr(choices, 0), 16, " %s", name_of(number));
		}
		if (number == 8)
			return gyre_fail(err, -EINVAL, "%s has \"%s\", which is not one of:%s",
					 parameter, names[i], choices);
		found |= 1U << number;
	}
	*set = found;
	return 0;
}

int gyre_nvme_dhchap_digests_parse(const char *const *names, size_t count, uint8_t *digests,
				   struct gyre_error *err)
{
	return parse_set("dhchap_digests", nvme_hash_name, names, count, digests, err);
}

int gyre_nvme_dhchap_dhgroups_parse(const char *const *names, size_t count, uint8_t *dhgroups,
				    struct gyre_error *err)
{
	return parse_set("dhchap_dhgroups", dhchap_group_name, names, count, dhgroups, err);
}

bool dhchap_pick_challenge(struct dhchap *chap)
{
	if (RAND_bytes(chap->challenge, sizeof(chap->challenge)) <= 0 ||
	    RAND_bytes((uint8_t *)&chap->sequence, sizeof(chap->sequence)) <= 0)
		return false;
	chap->sequence += !chap->sequence; /* 0 means no challenge */
	return true;
}

bool dhchap_make_value(struct dhchap *chap, uint8_t *value)
{
	size_t size = dhchap_group_size(chap->group);
	EVP_PKEY_CTX *maker;
	bool made;

	if (!size)
		return true;
	maker = EVP_PKEY_CTX_new_from_name(NULL, "DH", NULL);
	made = maker && EVP_PKEY_keygen_init(maker) > 0 &&
	       EVP_PKEY_CTX_set_group_name(maker, dhchap_group_name(chap->group)) > 0 &&
	       EVP_PKEY_generate(maker, &chap->pair) > 0 &&
	       EVP_PKEY_get_octet_string_param(chap->pair, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY,
					       value, size, NULL);
	EVP_PKEY_CTX_free(maker);
	return made;
}

bool dhchap_agree(struct dhchap *chap, const uint8_t *peer_value)
{
	size_t size = dhchap_group_size(chap->group);
	uint8_t secret[DHCHAP_VALUE_MAX];
	EVP_PKEY_CTX *deriver;
	EVP_PKEY *peer;
	bool agreed;

	if (!size)
		return true;
	peer = EVP_PKEY_new();
	deriver = EVP_PKEY_CTX_new_from_pkey(NULL, chap->pair, NULL);
	/*
	 * Setting the value checks that it lies between 1 and p - 1. With a safe prime and keys
	 * that are used once, that suffices; the full check would cost twenty times the rest.
	 */
	agreed = peer && deriver && EVP_PKEY_copy_parameters(peer, chap->pair) > 0 &&
		 EVP_PKEY_set1_encoded_public_key(peer, peer_value, size) > 0 &&
		 EVP_PKEY_derive_init(deriver) > 0 && EVP_PKEY_CTX_set_dh_pad(deriver, 1) > 0 &&
		 EVP_PKEY_derive_set_peer_ex(deriver, peer, 0) > 0 &&
		 EVP_PKEY_derive(deriver, secret, &size) > 0 &&
		 EVP_Q_digest(NULL, nvme_hash_name(chap->hash), NULL, secret, size,
			      chap->session_key, NULL);
	explicit_bzero(secret, sizeof(secret));
	EVP_PKEY_CTX_free(deriver);
	EVP_PKEY_free(peer);
	return agreed;
}

static bool hmac(enum nvme_hash hash, const uint8_t *key, size_t key_size, const void *data,
		 size_t size, uint8_t *out)
{
	return EVP_Q_mac(NULL, "HMAC", NULL, nvme_hash_name(hash), NULL, key, key_size, data, size,
			 out, nvme_hash_size(hash), NULL);
}

/* Ties a key to its owner's NQN, if it asks for that. */
static bool transform(const struct nvme_key *key, const char *nqn, struct nvme_key *out)
{
	char text[GYRE_NVME_NQN_MAX + 32];

	*out = *key;
	if (!key->hash)
		return true;
	out->size = nvme_hash_size(key->hash);
	return hmac(key->hash, key->bytes, key->size, text,
		    snprintf(text, sizeof(text), "%sNVMe-over-Fabrics", nqn), out->bytes);
}

bool dhchap_respond(const struct dhchap *chap, enum dhchap_role prover, const uint8_t *challenge,
		    uint32_t sequence, uint8_t *response)
{
	uint8_t text[NVME_HASH_MAX + 32 + 2 * GYRE_NVME_NQN_MAX], *end;
	size_t size = nvme_hash_size(chap->hash);
	struct nvme_key key;
	bool done;

	end = mempcpy(text, challenge, size);
	end = mempcpy(end, &sequence, sizeof(sequence));
	end = mempcpy(end, &chap->tid, sizeof(chap->tid));
	*end++ = 0; /* no secure channel is concatenated */
	end += snprintf((char *)end, text + sizeof(text) - end, "%s%s%c%s",
			prover == DHCHAP_HOST ? "HostHost" : "Controller", chap->nqns[prover], 0,
			chap->nqns[!prover]);
	/* With a group, the challenge is first mixed with the session key. */
	done = (chap->group == DHCHAP_GROUP_NULL ||
		hmac(chap->hash, chap->session_key, size, challenge, size, text)) &&
	       transform(&chap->keys[prover], chap->nqns[prover], &key) &&
	       hmac(chap->hash, key.bytes, key.size, text, end - text, response);
	explicit_bzero(&key, sizeof(key));
	explicit_bzero(text, sizeof(text));
	return done;
}
