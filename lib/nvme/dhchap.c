/* DH-HMAC-CHAP's messages: checking each that arrives, and making the next. */
#include "nvme/dhchap.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <stdatomic.h>
#include <string.h>

#define TYPE_COMMON    0
#define TYPE_DHCHAP    1 /* as a protocol's number too */
#define REASON_FAILURE 1
#define OFFER_MAX      30

struct header {
	uint8_t type, id, reserved[2];
	uint16_t tid;
};

struct negotiate {
	struct header header;
	uint8_t concatenation, count;
	struct offer {
		uint8_t protocol, reserved, hash_count, group_count;
		uint8_t hashes[OFFER_MAX], groups[OFFER_MAX];
	} offers[];
};

/* All that lies between Negotiate and the end. Its id says which fields count, and what follows. */
struct step {
	struct header header;
	uint8_t hash_size, reserved;
	union {
		uint8_t hash;	/* Challenge: the challenge, the public value */
		uint8_t mutual; /* Reply: the response, a challenge, the value; Success1: a response
				 */
	};
	uint8_t group;
	uint16_t value_size;
	uint32_t sequence;
	uint8_t data[];
};

struct failure {
	struct header header;
	uint8_t reason, fault;
};

_Static_assert(sizeof(struct negotiate) == 8 && sizeof(struct offer) == 64, "wire layout");
_Static_assert(sizeof(struct step) == 16 && sizeof(struct failure) == 8, "wire layout");

static uint8_t type_of(enum dhchap_id id)
{
	return id == DHCHAP_NEGOTIATE || id >= DHCHAP_FAILURE2 ? TYPE_COMMON : TYPE_DHCHAP;
}

static void *begin_message(struct dhchap *chap, enum dhchap_id id, size_t size)
{
	struct header header = { .type = type_of(id), .id = id, .tid = chap->tid };

	memset(chap->message, 0, sizeof(chap->message));
	memcpy(chap->message, &header, sizeof(header));
	chap->size = size;
	chap->expected = id + 1;
	return chap->message;
}

static struct step *begin_step(struct dhchap *chap, enum dhchap_id id, size_t hashes,
			       size_t value_size)
{
	size_t size = nvme_hash_size(chap->hash);
	struct step *step = begin_message(chap, id, sizeof(*step) + hashes * size + value_size);

	step->hash_size = size;
	step->value_size = value_size;
	return step;
}

void dhchap_refuse(struct dhchap *chap, enum dhchap_fault fault, const char *why)
{
	struct failure *failure =
		begin_message(chap, chap->role == DHCHAP_HOST ? DHCHAP_FAILURE2 : DHCHAP_FAILURE1,
			      sizeof(*failure));

	failure->reason = REASON_FAILURE;
	failure->fault = fault;
	chap->state = DHCHAP_REFUSED;
	chap->why = why;
}

static bool allows_hash(const struct dhchap *chap, unsigned int hash)
{
	return nvme_hash_name(hash) && (!chap->digests || chap->digests >> hash & 1);
}

static bool allows_group(const struct dhchap *chap, unsigned int group)
{
	return dhchap_group_name(group) && (!chap->dhgroups || chap->dhgroups >> group & 1);
}

void dhchap_negotiate(struct dhchap *chap)
{
	static atomic_uint transactions;
	struct negotiate *negotiate;
	struct offer *offer;

	chap->tid = atomic_fetch_add(&transactions, 1);
	negotiate = begin_message(chap, DHCHAP_NEGOTIATE, sizeof(*negotiate) + sizeof(*offer));
	negotiate->count = 1;
	offer = negotiate->offers;
	offer->protocol = TYPE_DHCHAP;
	/* Strongest first, for a controller that takes the first that it knows. */
	for (int number = DHCHAP_GROUPS - 1; number >= 0; number--) {
		if (allows_hash(chap, number))
			offer->hashes[offer->hash_count++] = number;
		if (allows_group(chap, number))
			offer->groups[offer->group_count++] = number;
	}
}

/* The rest of this file's steps return false once they have refused. */
static bool require(struct dhchap *chap, bool condition, enum dhchap_fault fault, const char *why)
{
	if (!condition)
		dhchap_refuse(chap, fault, why);
	return condition;
}

static bool well_formed(struct dhchap *chap, bool condition)
{
	return require(chap, condition, DHCHAP_INCORRECT_PAYLOAD, "a message is malformed");
}

static bool computed(struct dhchap *chap, bool done)
{
	return require(chap, done, DHCHAP_FAILED, "OpenSSL failed");
}

static bool agree(struct dhchap *chap, const uint8_t *value)
{
	return require(chap, dhchap_agree(chap, value), DHCHAP_INCORRECT_PAYLOAD,
		       "the peer's Diffie-Hellman value is unusable");
}

/* Whether the step is for the chosen hash, and holds that many of them and such a value. */
static bool has_room(struct dhchap *chap, const struct step *step, size_t size, size_t hashes,
		     size_t value_size)
{
	return well_formed(chap,
			   step->hash_size == nvme_hash_size(chap->hash) &&
				   (!value_size || step->value_size == value_size) &&
				   size >= sizeof(*step) + hashes * step->hash_size + value_size);
}

/* A controller's keys can be taken away between messages. */
static bool has_key(struct dhchap *chap, enum dhchap_role prover)
{
	return require(chap, chap->keys[prover].size, DHCHAP_FAILED,
		       prover == DHCHAP_HOST
			       ? "there is no usable dhchap_key for the host"
			       : "the host wants proof, and there is no usable dhchap_ctrlr_key");
}

static bool verify(struct dhchap *chap, const uint8_t *response)
{
	uint8_t right[NVME_HASH_MAX];
	bool proven = has_key(chap, !chap->role) &&
		      computed(chap, dhchap_respond(chap, !chap->role, chap->challenge,
						    chap->sequence, right)) &&
		      require(chap, !CRYPTO_memcmp(right, response, nvme_hash_size(chap->hash)),
			      DHCHAP_FAILED,
			      chap->role == DHCHAP_HOST ? "the target's key is not dhchap_ctrlr_key"
							: "the host's key is not dhchap_key");

	explicit_bzero(right, sizeof(right));
	return proven;
}

/* The strongest of those offered that is allowed, or -1. */
static int strongest(const struct dhchap *chap, const uint8_t *numbers, size_t count,
		     bool (*allows)(const struct dhchap *, unsigned int))
{
	int best = -1;

	for (size_t i = 0; i < count; i++)
		if (allows(chap, numbers[i]))
			best = GYRE_MAX(best, numbers[i]);
	return best;
}

static bool choose(struct dhchap *chap, const struct negotiate *negotiate, size_t size)
{
	const struct offer *offer = negotiate->offers, *end;
	int hash, group;

	if (!well_formed(chap, size >= sizeof(*negotiate) + negotiate->count * sizeof(*offer)) ||
	    !require(chap, !negotiate->concatenation, DHCHAP_CONCATENATION_MISMATCH,
		     "the host asks for secure channel concatenation"))
		return false;
	for (end = offer + negotiate->count; offer < end && offer->protocol != TYPE_DHCHAP;)
		offer++;
	if (!require(chap, offer < end, DHCHAP_PROTOCOL_UNUSABLE,
		     "the host does not offer DH-HMAC-CHAP") ||
	    !well_formed(chap, offer->hash_count <= OFFER_MAX && offer->group_count <= OFFER_MAX))
		return false;
	hash = strongest(chap, offer->hashes, offer->hash_count, allows_hash);
	group = strongest(chap, offer->groups, offer->group_count, allows_group);
	if (!require(chap, hash >= 0, DHCHAP_HASH_UNUSABLE,
		     "the host offers none of dhchap_digests") ||
	    !require(chap, group >= 0, DHCHAP_GROUP_UNUSABLE,
		     "the host offers none of dhchap_dhgroups"))
		return false;
	chap->hash = hash;
	chap->group = group;
	return true;
}

static void take_negotiate(struct dhchap *chap, const struct negotiate *negotiate, size_t size)
{
	struct step *challenge;

	if (!choose(chap, negotiate, size) || !has_key(chap, DHCHAP_HOST) ||
	    !computed(chap, dhchap_pick_challenge(chap)))
		return;
	challenge = begin_step(chap, DHCHAP_CHALLENGE, 1, dhchap_group_size(chap->group));
	challenge->hash = chap->hash;
	challenge->group = chap->group;
	challenge->sequence = chap->sequence;
	computed(chap, dhchap_make_value(chap, mempcpy(challenge->data, chap->challenge,
						       challenge->hash_size)));
}

static void take_challenge(struct dhchap *chap, const struct step *challenge, size_t size)
{
	size_t hash_size = challenge->hash_size;
	struct step *reply;

	if (!require(chap, allows_hash(chap, challenge->hash), DHCHAP_HASH_UNUSABLE,
		     "the target chose a hash outside dhchap_digests") ||
	    !require(chap, allows_group(chap, challenge->group), DHCHAP_GROUP_UNUSABLE,
		     "the target chose a group outside dhchap_dhgroups"))
		return;
	chap->hash = challenge->hash;
	chap->group = challenge->group;
	if (!has_room(chap, challenge, size, 1, dhchap_group_size(chap->group)))
		return;
	reply = begin_step(chap, DHCHAP_REPLY, 2, dhchap_group_size(chap->group));
	if (!computed(chap, dhchap_make_value(chap, reply->data + 2 * hash_size)) ||
	    !agree(chap, challenge->data + hash_size) ||
	    !computed(chap, dhchap_respond(chap, DHCHAP_HOST, challenge->data, challenge->sequence,
					   reply->data)) ||
	    !chap->keys[DHCHAP_CTRLR].size || !computed(chap, dhchap_pick_challenge(chap)))
		return;
	reply->mutual = 1;
	reply->sequence = chap->sequence;
	memcpy(reply->data + hash_size, chap->challenge, hash_size);
}

static void take_reply(struct dhchap *chap, const struct step *reply, size_t size)
{
	size_t hash_size = nvme_hash_size(chap->hash);
	const uint8_t *challenge;
	struct step *success;

	if (!has_room(chap, reply, size, 2, dhchap_group_size(chap->group)) ||
	    !well_formed(chap, reply->mutual <= 1 && (!reply->mutual || reply->sequence)))
		return;
	challenge = reply->data + hash_size;
	if (!agree(chap, challenge + hash_size) || !verify(chap, reply->data))
		return;
	success = begin_step(chap, DHCHAP_SUCCESS1, reply->mutual, 0);
	success->mutual = reply->mutual;
	if (!reply->mutual)
		chap->state = DHCHAP_PASSED;
	else if (has_key(chap, DHCHAP_CTRLR) &&
		 require(chap, memcmp(challenge, chap->challenge, hash_size) != 0, DHCHAP_FAILED,
			 "the host sent the target's own challenge back"))
		computed(chap, dhchap_respond(chap, DHCHAP_CTRLR, challenge, reply->sequence,
					      success->data));
}

static void take_success1(struct dhchap *chap, const struct step *success, size_t size)
{
	if (chap->keys[DHCHAP_CTRLR].size) {
		if (!require(chap, success->mutual, DHCHAP_FAILED,
			     "the target gave no proof of dhchap_ctrlr_key") ||
		    !has_room(chap, success, size, 1, 0) || !verify(chap, success->data))
			return;
		begin_message(chap, DHCHAP_SUCCESS2, sizeof(struct step));
	}
	chap->state = DHCHAP_PASSED;
}

static void take_failure(struct dhchap *chap, const struct failure *failure)
{
	static const char *const texts[] = {
		[DHCHAP_FAILED] = "the peer rejects the proof, or lacks a key",
		[DHCHAP_PROTOCOL_UNUSABLE] = "the peer does not speak DH-HMAC-CHAP",
		[DHCHAP_CONCATENATION_MISMATCH] = "the peer wants secure channel concatenation",
		[DHCHAP_HASH_UNUSABLE] = "the peer accepts none of dhchap_digests",
		[DHCHAP_GROUP_UNUSABLE] = "the peer accepts none of dhchap_dhgroups",
		[DHCHAP_INCORRECT_PAYLOAD] = "the peer calls a message malformed",
		[DHCHAP_INCORRECT_MESSAGE] = "the peer did not expect a message",
	};
	bool known = failure->fault && failure->fault < GYRE_ARRAY_SIZE(texts);

	chap->state = DHCHAP_REFUSED;
	chap->why = texts[known ? failure->fault : DHCHAP_FAILED];
}

static void take(struct dhchap *chap, const void *message, size_t size)
{
	const struct header *header = message;
	bool first = chap->expected == DHCHAP_NEGOTIATE;

	if (!well_formed(chap, size >= sizeof(struct failure)))
		return;
	if (first)
		chap->tid = header->tid;
	if (header->type == TYPE_COMMON &&
	    header->id == (chap->role == DHCHAP_HOST ? DHCHAP_FAILURE1 : DHCHAP_FAILURE2)) {
		take_failure(chap, message);
		return;
	}
	if (!require(chap, header->id == chap->expected && header->type == type_of(chap->expected),
		     DHCHAP_INCORRECT_MESSAGE, "a message is out of turn") ||
	    !well_formed(chap, header->tid == chap->tid && (first || size >= sizeof(struct step))))
		return;
	if (first)
		take_negotiate(chap, message, size);
	else if (header->id == DHCHAP_CHALLENGE)
		take_challenge(chap, message, size);
	else if (header->id == DHCHAP_REPLY)
		take_reply(chap, message, size);
	else if (header->id == DHCHAP_SUCCESS1)
		take_success1(chap, message, size);
	else
		chap->state = DHCHAP_PASSED;
}

void dhchap_take(struct dhchap *chap, const void *message, size_t size)
{
	if (require(chap, chap->state == DHCHAP_RUNNING && !chap->size, DHCHAP_INCORRECT_MESSAGE,
		    "a message is out of turn"))
		take(chap, message, size);
	ERR_clear_error(); /* or TLS on this thread would take them for its own */
}

void dhchap_end(struct dhchap *chap)
{
	EVP_PKEY_free(chap->pair);
	explicit_bzero(chap, sizeof(*chap));
}
