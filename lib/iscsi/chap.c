/* Choosing an authentication method, and CHAP in one direction or both (RFC 7143, 12.1.3). */
#include "iscsi/session.h"
#include "util/parse.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <string.h>

#define BINARY_MAX 1024

static const char *const algorithm_numbers[] = { "5", "6", "7", "8" };
static const struct {
	const EVP_MD *(*md)(void);
	size_t size;
} algorithms[] = { { EVP_md5, 16 }, { EVP_sha1, 20 }, { EVP_sha256, 32 }, { EVP_sha3_256, 32 } };

/* The CHAP keys of one request; each may be NULL. */
struct chap_keys {
	const char *algorithms, *name, *response, *id, *challenge;
};

struct binary {
	size_t size;
	uint8_t bytes[2 * BINARY_MAX];
};

/* "0x" and hexadecimal digits, or "0b" and base64. */
static bool binary_parse(const char *text, struct binary *value)
{
	size_t digits = strlen(text) - 2;

	if (text[0] != '0' || !text[1] || !digits || digits > sizeof(value->bytes))
		return false;
	if ((text[1] | 0x20) == 'b')
		return !gyre_base64_decode(text + 2, value->bytes, &value->size) && value->size;
	if ((text[1] | 0x20) != 'x')
		return false;
	value->size = (digits + 1) / 2;
	memset(value->bytes, 0, value->size);
	for (size_t i = 0; i < digits; i++) {
		int digit = OPENSSL_hexchar2int(text[2 + i]);
		size_t place = i + digits % 2; /* an odd count implies a leading zero */

		if (digit < 0)
			return false;
		value->bytes[place / 2] |= digit << (place % 2 ? 0 : 4);
	}
	return true;
}

static void add_binary(struct text *out, const char *key, const uint8_t *bytes, size_t size)
{
	char digits[2 * CHAP_DIGEST_MAX + 1] = "";

	for (size_t i = 0; i < size; i++)
		sprintf(digits + 2 * i, "%02x", bytes[i]);
	text_add(out, key, "0x%s", digits);
}

static bool hash(const struct chap *chap, uint8_t id, const char *secret, const uint8_t *challenge,
		 size_t size, uint8_t digest[CHAP_DIGEST_MAX])
{
	EVP_MD_CTX *context = EVP_MD_CTX_new();
	bool done = context && EVP_DigestInit_ex(context, algorithms[chap->algorithm].md(), NULL) &&
		    EVP_DigestUpdate(context, &id, 1) &&
		    EVP_DigestUpdate(context, secret, strlen(secret)) &&
		    EVP_DigestUpdate(context, challenge, size) &&
		    EVP_DigestFinal_ex(context, digest, NULL);

	EVP_MD_CTX_free(context);
	return done;
}

static bool is_required(const struct iscsi_auth *auth)
{
	return auth->require_chap || auth->mutual_chap;
}

static const char *choose_method(struct chap *chap, const struct iscsi_auth *auth,
				 const char *offer, struct text *out)
{
	/* Without a group no secret could match, so an initiator that can do without is let to. */
	bool has_chap = is_required(auth) || (auth->chap_group && !auth->disable_chap);
	const char *const methods[] = { is_required(auth) ? NULL : "None",
					has_chap ? "CHAP" : NULL };
	int choice = text_choose(offer, methods, GYRE_ARRAY_SIZE(methods));

	if (choice < 0)
		return is_required(auth) ? "CHAP is required, and it does not offer that"
					 : "it insists on authentication, and none is set up";
	text_add(out, "AuthMethod", "%s", methods[choice]);
	if (choice)
		chap->state = CHAP_AWAITS_ALGORITHM;
	return NULL;
}

static const char *send_challenge(struct chap *chap, const char *offer, struct text *out)
{
	int choice = text_choose(offer, algorithm_numbers, GYRE_ARRAY_SIZE(algorithm_numbers));

	if (choice < 0)
		return "it offers no CHAP algorithm that is supported";
	if (RAND_bytes(&chap->id, 1) != 1 || RAND_bytes(chap->challenge, CHAP_DIGEST_MAX) != 1)
		return "there are no random numbers for a challenge";
	chap->algorithm = choice;
	chap->state = CHAP_AWAITS_RESPONSE;
	text_add(out, "CHAP_A", "%s", algorithm_numbers[choice]);
	text_add(out, "CHAP_I", "%u", chap->id);
	add_binary(out, "CHAP_C", chap->challenge, algorithms[choice].size);
	return NULL;
}

static const char *answer_challenge(struct chap *chap, const struct iscsi_secret *secret,
				    const struct chap_keys *keys, struct text *out)
{
	size_t size = algorithms[chap->algorithm].size;
	uint8_t digest[CHAP_DIGEST_MAX];
	struct binary challenge;
	uint64_t id;

	if (!keys->id || !keys->challenge || parse_uint(keys->id, 0, UINT8_MAX, &id, NULL) ||
	    !binary_parse(keys->challenge, &challenge))
		return "its CHAP_I or CHAP_C is malformed";
	if (challenge.size == size && !memcmp(challenge.bytes, chap->challenge, size))
		return "it sent the target's own challenge back";
	if (!secret->msecret)
		return "it asks for mutual CHAP, and its user has no msecret";
	if (!hash(chap, id, secret->msecret, challenge.bytes, challenge.size, digest))
		return "OpenSSL does not allow its CHAP algorithm";
	text_add(out, "CHAP_N", "%s", secret->muser);
	add_binary(out, "CHAP_R", digest, size);
	chap->state = CHAP_MUTUAL;
	return NULL;
}

static const char *check_response(struct chap *chap, const struct iscsi_auth *auth,
				  const struct chap_keys *keys, struct text *out)
{
	const struct iscsi_secret *secret = iscsi_secret_find(auth->chap_group, keys->name);
	size_t size = algorithms[chap->algorithm].size;
	uint8_t digest[CHAP_DIGEST_MAX];
	struct binary response;

	if (!secret)
		return "the auth group has no secret for its CHAP user";
	if (!hash(chap, chap->id, secret->secret, chap->challenge, size, digest))
		return "OpenSSL does not allow its CHAP algorithm";
	if (!binary_parse(keys->response, &response) || response.size != size ||
	    CRYPTO_memcmp(response.bytes, digest, size))
		return "its CHAP response is wrong";
	if (keys->id || keys->challenge)
		return answer_challenge(chap, secret, keys, out);
	chap->state = CHAP_ONE_WAY;
	return auth->mutual_chap ? "mutual CHAP is required, and it sent no challenge" : NULL;
}

const char *chap_step(struct chap *chap, const struct iscsi_auth *auth, struct text_pairs *pairs,
		      struct text *out)
{
	const char *methods = text_take(pairs, "AuthMethod");
	const struct chap_keys keys = { text_take(pairs, "CHAP_A"), text_take(pairs, "CHAP_N"),
					text_take(pairs, "CHAP_R"), text_take(pairs, "CHAP_I"),
					text_take(pairs, "CHAP_C") };
	bool responds = keys.name || keys.response || keys.id || keys.challenge;

	if (!methods && !keys.algorithms && !responds)
		return NULL;
	if (chap->state == CHAP_UNUSED && !keys.algorithms && !responds)
		return choose_method(chap, auth, methods, out);
	if (chap->state == CHAP_AWAITS_ALGORITHM && !methods && !responds)
		return send_challenge(chap, keys.algorithms, out);
	if (chap->state == CHAP_AWAITS_RESPONSE && !methods && !keys.algorithms && keys.name &&
	    keys.response)
		return check_response(chap, auth, &keys, out);
	return "its CHAP keys are out of order";
}

bool chap_is_midway(const struct chap *chap)
{
	return chap->state == CHAP_AWAITS_ALGORITHM || chap->state == CHAP_AWAITS_RESPONSE;
}

bool chap_satisfies(const struct chap *chap, const struct iscsi_auth *auth)
{
	if (auth->mutual_chap)
		return chap->state == CHAP_MUTUAL;
	return !auth->require_chap || chap->state >= CHAP_ONE_WAY;
}
