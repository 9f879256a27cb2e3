/* Parses keys of the form PREFIX:HASH:BASE64:, where the base64 holds a secret and its CRC-32. */
#include "nvme/key.h"

#include <isa-l/crc.h>
#include <string.h>

#define CRC_SIZE   4
#define DIGITS_MAX ((NVME_HASH_MAX + CRC_SIZE + 2) / 3 * 4)

static const struct format {
	const char *prefix, *maker;
	enum nvme_hash strongest;
} formats[] = {
	[NVME_KEY_DHCHAP] = { "DHHC-1:0", "gen-dhchap-key", NVME_HASH_SHA512 },
	[NVME_KEY_TLS] = { "NVMeTLSkey-1:0", "gen-tls-key", NVME_HASH_SHA384 },
};

const char *nvme_hash_name(unsigned int hash)
{
	static const char *const names[] = { NULL, "sha256", "sha384", "sha512" };

	return hash < GYRE_ARRAY_SIZE(names) ? names[hash] : NULL;
}

/* These two return what is wrong, or NULL. */
static const char *take_secret(const struct format *format, const uint8_t *bytes, size_t size,
			       struct nvme_key *key)
{
	uint32_t crc;

	if (size < nvme_hash_size(NVME_HASH_SHA256) + CRC_SIZE || size % 16 != CRC_SIZE ||
	    size > nvme_hash_size(format->strongest) + CRC_SIZE)
		return "its length is wrong";
	size -= CRC_SIZE;
	memcpy(&crc, bytes + size, CRC_SIZE);
	if (crc != crc32_gzip_refl(0, bytes, size))
		return "its checksum is wrong";
	key->size = size;
	memcpy(key->bytes, bytes, size);
	return NULL;
}

static const char *parse(const struct format *format, const char *text, struct nvme_key *key)
{
	char digits[DIGITS_MAX + 1] = "";
	uint8_t bytes[DIGITS_MAX];
	const char *fault;
	size_t size;

	if (strncmp(text, format->prefix, strlen(format->prefix)) != 0)
		return "it does not start as one";
	text += strlen(format->prefix);
	key->hash = text[0] - '0';
	if (key->hash > format->strongest || text[1] != ':')
		return "it names an unknown hash";
	text += 2;
	size = strcspn(text, ":");
	if (strcmp(text + size, ":") != 0)
		return "it does not end with its third colon";
	if (size > DIGITS_MAX)
		return "its length is wrong";
	memcpy(digits, text, size);
	fault = gyre_base64_decode(digits, bytes, &size) ? "its base64 is damaged"
							 : take_secret(format, bytes, size, key);
	explicit_bzero(digits, sizeof(digits));
	explicit_bzero(bytes, sizeof(bytes));
	return fault;
}

int nvme_key_parse(enum nvme_key_kind kind, const char *parameter, const char *text,
		   struct nvme_key *key, struct gyre_error *err)
{
	const struct format *format = &formats[kind];
	const char *fault;

	*key = (struct nvme_key){ 0 };
	if (!text || !text[0])
		return 0;
	fault = parse(format, text, key);
	if (!fault && kind == NVME_KEY_TLS && key->hash && key->size != nvme_hash_size(key->hash))
		fault = "its length is not that of its hash";
	if (!fault)
		return 0;
	explicit_bzero(key, sizeof(*key));
	return gyre_fail(err, -EINVAL,
			 "%s is not a key like %s1:...: since %s; \"nvme %s\" makes one", parameter,
			 format->prefix, fault, format->maker);
}
