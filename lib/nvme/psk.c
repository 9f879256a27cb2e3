/* NVMe/TCP's way from a configured key, through the retained key, to a TLS identity and key. */
#include "nvme/key.h"
#include "nvme/spec.h"

#include <openssl/core_names.h>
#include <openssl/kdf.h>
#include <openssl/params.h>
#include <stdio.h>
#include <string.h>

/* Version 0, of a retained key. The number of the cipher suite's hash follows. */
#define IDENTITY_PREFIX "NVMe0R0"

_Static_assert(SOCK_PSK_IDENTITY_SIZE > 10 + 2 * GYRE_NVME_NQN_MAX, "an identity must fit");

/* HKDF-Extract without a salt, then RFC 8446's HKDF-Expand-Label. out is as long as key. */
static bool derive(enum nvme_hash hash, const uint8_t *key, const char *label, const char *context,
		   uint8_t *out)
{
	size_t size = nvme_hash_size(hash);
	char info[32 + SOCK_PSK_IDENTITY_SIZE];
	/* Long NQNs overflow the context's length byte. SPDK lets it wrap too. */
	int length = snprintf(info, sizeof(info), "%c%c%c%s%c%s", 0, (int)size, (int)strlen(label),
			      label, (uint8_t)strlen(context), context);
	const OSSL_PARAM params[] = {
		OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST,
						 (char *)nvme_hash_name(hash), 0),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, (void *)key, size),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, info, length),
		OSSL_PARAM_END,
	};
	EVP_KDF *kdf = EVP_KDF_fetch(NULL, "HKDF", NULL);
	EVP_KDF_CTX *state = kdf ? EVP_KDF_CTX_new(kdf) : NULL;
	bool derived = state && EVP_KDF_derive(state, out, size, params) > 0;

	EVP_KDF_CTX_free(state);
	EVP_KDF_free(kdf);
	return derived;
}

int nvme_psk_derive(const struct nvme_key *key, const char *hostnqn, const char *subnqn,
		    struct sock_psk *psk)
{
	enum nvme_hash hash =
		key->size == nvme_hash_size(NVME_HASH_SHA256) ? NVME_HASH_SHA256 : NVME_HASH_SHA384;
	struct nvme_key retained = *key;
	bool derived;

	snprintf(psk->identity, sizeof(psk->identity), IDENTITY_PREFIX "%u %s %s", hash, hostnqn,
		 subnqn);
	psk->size = key->size;
	derived = (!key->hash ||
		   derive(hash, key->bytes, "tls13 HostNQN", hostnqn, retained.bytes)) &&
		  derive(hash, retained.bytes, "tls13 nvme-tls-psk", psk->identity, psk->key);
	explicit_bzero(&retained, sizeof(retained));
	return derived ? 0 : -ENOMEM;
}

bool nvme_psk_identity_split(char *identity, const char **hostnqn, const char **subnqn)
{
	char *first = strchr(identity, ' ');
	/* An NQN may have spaces of its own, and under any_name it may start otherwise. */
	char *second = first ? strstr(first + 1, " nqn.") ?: strrchr(first + 1, ' ') : NULL;

	if (!second || strncmp(identity, IDENTITY_PREFIX, strlen(IDENTITY_PREFIX)) != 0)
		return false;
	*second = '\0';
	*hostnqn = first + 1;
	*subnqn = second + 1;
	return true;
}
