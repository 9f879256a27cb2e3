/*
 * What proves a peer: DH-HMAC-CHAP with the input as the man in the middle, keys in both
 * interchange formats, and TLS identities. The first byte picks which.
 */
#include "growth.h"
#include "harness.h"
#include "nvme/dhchap.h"

#include <gyre/nvme_spec.h>
#include <isa-l/crc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HOSTNQN	     "nqn.2016-06.io.gyre:host"
#define SUBNQN	     "nqn.2016-06.io.gyre:subsystem"
#define MESSAGES     6 /* five, and a failure */
#define PROOF_OFFSET 16
#define TEXT_MAX     600

/* Overwrites a few runs of bytes, and may change the size, up to room. */
static size_t tamper(struct fuzz_input *input, uint8_t *bytes, size_t size, size_t room)
{
	for (int count = fuzz_number(input, 1) % 4; count; count--) {
		uint8_t how = fuzz_number(input, 1);
		size_t offset = fuzz_number(input, how & 1 ? 2 : 1) % room;

		if (how & 2)
			size = offset;
		else if (how & 4)
			memset(bytes + offset, (int)fuzz_number(input, 1), room - offset);
		else
			fuzz_take(input, bytes + offset, GYRE_MIN(how / 8 + 1U, room - offset));
	}
	return size;
}

static struct nvme_key pick_key(uint8_t choice)
{
	return (struct nvme_key){ .size = choice & 3 ? nvme_hash_size(choice & 3) : 0,
				  .hash = choice >> 2 & 3,
				  .bytes = { 1 + (choice >> 4 & 1) } };
}

/* HMAC pads its key with zeroes, so without a hash these keys' sizes make no difference. */
static bool same_key(const struct nvme_key *a, const struct nvme_key *b)
{
	return a->size && b->size && a->hash == b->hash && a->bytes[0] == b->bytes[0];
}

static void begin_end(struct dhchap *chap, enum dhchap_role role, struct fuzz_input *input)
{
	uint8_t groups = fuzz_number(input, 1);

	*chap = (struct dhchap){ .role = role, .nqns = { HOSTNQN, SUBNQN } };
	chap->keys[DHCHAP_HOST] = pick_key(fuzz_number(input, 1) ^ 1);
	chap->keys[DHCHAP_CTRLR] = pick_key(fuzz_number(input, 1));
	chap->digests = fuzz_number(input, 1) % 7 * 2 + 2;
	/* The large groups take a thousand times as long, so they are rare. */
	chap->dhgroups = groups == 0xff	  ? 1 << (DHCHAP_GROUPS - 1)
			 : groups >= 0xf0 ? 2 + groups % 2
					  : 1;
	if (role == DHCHAP_HOST && !chap->keys[DHCHAP_HOST].size)
		chap->keys[DHCHAP_HOST] = pick_key(1); /* no host starts without one */
}

/* Returns whether it arrived as it was sent. */
static bool relay(struct dhchap *from, struct dhchap *to, struct fuzz_input *input)
{
	uint8_t message[DHCHAP_MESSAGE_MAX + 64] = { 0 }, *exact;
	bool proves = from->message[1] == DHCHAP_REPLY ||
		      (from->message[1] == DHCHAP_SUCCESS1 && to->keys[DHCHAP_CTRLR].size);
	size_t sent = from->size, size;
	bool intact;

	REQUIRE(sent <= DHCHAP_MESSAGE_MAX);
	size = tamper(input, memcpy(message, from->message, sent), sent, sizeof(message));
	intact = size == sent && !memcmp(message, from->message, sent);
	REQUIRE(exact = malloc(size + !size));
	dhchap_take(to, memcpy(exact, message, size), size);
	if (proves && memcmp(message + PROOF_OFFSET, from->message + PROOF_OFFSET,
			     nvme_hash_size(from->hash)) != 0)
		CHECK_EQUAL(to->state, DHCHAP_REFUSED);
	CHECK(to->state != DHCHAP_REFUSED || to->why);
	from->size = 0;
	free(exact);
	return intact;
}

static void fuzz_transaction(struct fuzz_input *input)
{
	struct dhchap ends[2], *host = &ends[DHCHAP_HOST], *ctrlr = &ends[DHCHAP_CTRLR];
	bool intact = true, host_is_known, ctrlr_is_known;

	begin_end(host, DHCHAP_HOST, input);
	begin_end(ctrlr, DHCHAP_CTRLR, input);
	dhchap_negotiate(host);
	for (int i = 0; ends[i % 2].size && ends[!(i % 2)].state != DHCHAP_REFUSED; i++) {
		REQUIRE(i <= MESSAGES);
		intact &= relay(&ends[i % 2], &ends[!(i % 2)], input);
	}

	host_is_known = same_key(&host->keys[DHCHAP_HOST], &ctrlr->keys[DHCHAP_HOST]);
	ctrlr_is_known = !host->keys[DHCHAP_CTRLR].size ||
			 same_key(&host->keys[DHCHAP_CTRLR], &ctrlr->keys[DHCHAP_CTRLR]);
	CHECK(ctrlr->state != DHCHAP_PASSED || host_is_known);
	CHECK(host->state != DHCHAP_PASSED || ctrlr_is_known);
	if (intact && host_is_known && ctrlr_is_known && host->digests & ctrlr->digests &&
	    host->dhgroups & ctrlr->dhgroups)
		CHECK(host->state == DHCHAP_PASSED && ctrlr->state == DHCHAP_PASSED);
	dhchap_end(host);
	dhchap_end(ctrlr);
}

static bool is_legal(enum nvme_key_kind kind, unsigned int hash, size_t size)
{
	if (kind == NVME_KEY_DHCHAP)
		return hash <= 3 && (size == 32 || size == 48 || size == 64);
	return (size == 32 && hash <= 1) || (size == 48 && (hash == 0 || hash == 2));
}

/* Starts from a key whose checksum is right, whatever else is. */
static void fuzz_key(enum nvme_key_kind kind, struct fuzz_input *input)
{
	uint8_t hash = fuzz_number(input, 1) % 5, size = fuzz_number(input, 1) % 100;
	char made[TEXT_MAX] = "", text[TEXT_MAX], *digits, *exact;
	uint8_t secret[100 + sizeof(uint32_t)];
	struct gyre_error err;
	struct nvme_key key;
	size_t length;
	uint32_t crc;
	int rc;

	fuzz_take(input, secret, size);
	crc = crc32_gzip_refl(0, secret, size);
	memcpy(secret + size, &crc, sizeof(crc));
	REQUIRE(digits = gyre_base64_encode(secret, size + sizeof(crc), false));
	snprintf(made, sizeof(made), "%s-1:0%u:%s:", kind == NVME_KEY_TLS ? "NVMeTLSkey" : "DHHC",
		 hash, digits);
	length = tamper(input, memcpy(text, made, sizeof(text)), strlen(made), sizeof(text));
	REQUIRE(exact = strndup(text, length));

	rc = nvme_key_parse(kind, "key", exact, &key, &err);
	if (rc || !*exact)
		CHECK(gyre_is_zero(&key, sizeof(key)) && (!rc || !strstr(err.message, digits)));
	else
		CHECK(is_legal(kind, key.hash, key.size));
	if (!strcmp(exact, made)) {
		CHECK_EQUAL(!rc, is_legal(kind, hash, size));
		CHECK(rc ||
		      (key.hash == hash && key.size == size && !memcmp(key.bytes, secret, size)));
	}
	free(exact);
	free(digits);
}

static void take_text(struct fuzz_input *input, char *text, size_t size)
{
	text[fuzz_take(input, text, fuzz_number(input, 2) % size)] = '\0';
}

/* An identity from a stranger splits within itself, and a host's own splits into its NQNs. */
static void fuzz_identity(struct fuzz_input *input)
{
	char hostnqn[GYRE_NVME_NQN_MAX + 1], subnqn[GYRE_NVME_NQN_MAX + 1], *exact;
	uint8_t choice = fuzz_number(input, 1);
	struct nvme_key key = { .size = choice & 1 ? 32 : 48 };
	const char *host, *subsystem;
	struct sock_psk psk;

	key.hash = choice & 2 ? key.size / 16 - 1 : 0;
	take_text(input, psk.identity, sizeof(psk.identity));
	REQUIRE(exact = strdup(psk.identity));
	if (nvme_psk_identity_split(exact, &host, &subsystem))
		CHECK(strlen(host) + strlen(subsystem) + 2 < strlen(psk.identity));
	free(exact);

	take_text(input, hostnqn, sizeof(hostnqn));
	take_text(input, subnqn, sizeof(subnqn));
	REQUIRE(!nvme_psk_derive(&key, hostnqn, subnqn, &psk));
	/* With spaces in them, only the second's usual start can tell where it begins. */
	if (strstr(hostnqn, " nqn.") || (strchr(subnqn, ' ') && strncmp(subnqn, "nqn.", 4) != 0))
		return;
	REQUIRE(nvme_psk_identity_split(psk.identity, &host, &subsystem));
	CHECK(!strcmp(host, hostnqn) && !strcmp(subsystem, subnqn));
}

static void run(struct fuzz_input input)
{
	uint8_t choice = fuzz_number(&input, 1) % 4;

	if (choice == 0)
		fuzz_transaction(&input);
	else if (choice == 1)
		fuzz_identity(&input);
	else
		fuzz_key(choice == 2 ? NVME_KEY_DHCHAP : NVME_KEY_TLS, &input);
}

void fuzz_start(void)
{
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_run_without_growth(run, data, size);
	return 0;
}
