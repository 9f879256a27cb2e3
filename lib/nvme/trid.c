/* Transport ids as text. */
#include "util/parse.h"

#include <gyre/nvme.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SPACE " \t\r\n"

struct name {
	const char *text;
	unsigned int value;
};

static const struct name trtypes[] = {
	{ "TCP", GYRE_NVME_TRTYPE_TCP },
	{ "RDMA", GYRE_NVME_TRTYPE_RDMA },
	{ "PCIe", GYRE_NVME_TRTYPE_PCIE },
	{ "FC", GYRE_NVME_TRTYPE_FC },
	{ 0 },
};

static const struct name adrfams[] = {
	{ "IPv4", GYRE_NVME_ADRFAM_IPV4 },
	{ "IPv6", GYRE_NVME_ADRFAM_IPV6 },
	{ "IB", GYRE_NVME_ADRFAM_IB },
	{ "FC", GYRE_NVME_ADRFAM_FC },
	{ 0 },
};

#define TEXT_FIELD(member)                                           \
	{                                                            \
#member, offsetof(struct gyre_nvme_trid, member),    \
			sizeof(((struct gyre_nvme_trid *)0)->member) \
	}

static const struct text_field {
	const char *key;
	size_t offset, size;
} text_fields[] = {
	TEXT_FIELD(traddr),  TEXT_FIELD(trsvcid),  TEXT_FIELD(subnqn),
	TEXT_FIELD(hostnqn), TEXT_FIELD(hostaddr), TEXT_FIELD(hostsvcid),
};

static const char *name_of(const struct name *names, unsigned int value)
{
	while (names->text && names->value != value)
		names++;
	return names->text;
}

/* 0 for a name that is not there. */
static unsigned int value_of(const struct name *names, const char *text)
{
	while (names->text && strcasecmp(names->text, text) != 0)
		names++;
	return names->value;
}

const char *gyre_nvme_trtype_name(unsigned int trtype)
{
	return name_of(trtypes, trtype);
}

const char *gyre_nvme_adrfam_name(unsigned int adrfam)
{
	return name_of(adrfams, adrfam);
}

static int set_text(struct gyre_nvme_trid *trid, const char *key, const char *value,
		    struct gyre_error *err)
{
	struct gyre_suggestion suggestion = { .wrong = key };
	size_t length = strlen(value);

	for (size_t i = 0; i < GYRE_ARRAY_SIZE(text_fields); i++) {
		const struct text_field *field = &text_fields[i];

		gyre_suggest(&suggestion, field->key);
		if (strcasecmp(key, field->key) != 0)
			continue;
		if (length >= field->size)
			return gyre_fail(err, -EINVAL, "%s has %zu bytes; the limit is %zu",
					 field->key, length, field->size - 1);
		memcpy((char *)trid + field->offset, value, length + 1);
		return 0;
	}
	gyre_suggest(&suggestion, "trtype");
	gyre_suggest(&suggestion, "adrfam");
	gyre_suggest(&suggestion, "ns");
	return gyre_fail(err, -EINVAL, "\"%s\" is not a key of a transport id%s", key,
			 suggestion.text);
}

int gyre_nvme_trid_set(struct gyre_nvme_trid *trid, const char *key, const char *value,
		       struct gyre_error *err)
{
	uint64_t number;

	if (strcasecmp(key, "trtype") == 0) {
		number = value_of(trtypes, value);
		if (!number)
			return gyre_fail(err, -EINVAL, "trtype \"%s\" is not TCP, RDMA, PCIe or FC",
					 value);
		trid->trtype = number;
	} else if (strcasecmp(key, "adrfam") == 0) {
		number = value_of(adrfams, value);
		if (!number)
			return gyre_fail(err, -EINVAL, "adrfam \"%s\" is not IPv4, IPv6, IB or FC",
					 value);
		trid->adrfam = number;
	} else if (strcasecmp(key, "ns") == 0) {
		if (parse_uint(value, 1, GYRE_NVME_NSID_ALL - 1, &number, NULL))
			return gyre_fail(err, -EINVAL, "ns \"%s\" is not a number from 1 to %u",
					 value, GYRE_NVME_NSID_ALL - 1);
		trid->nsid = number;
	} else {
		return set_text(trid, key, value, err);
	}
	return 0;
}

static int parse_word(struct gyre_nvme_trid *trid, char *word, struct gyre_error *err)
{
	size_t length = strcspn(word, ":=");

	if (!word[length] || !word[length + 1])
		return gyre_fail(err, -EINVAL, "\"%s\" in a transport id is not KEY:VALUE", word);
	word[length] = '\0';
	return gyre_nvme_trid_set(trid, word, word + length + 1, err);
}

int gyre_nvme_trid_parse(const char *text, struct gyre_nvme_trid *trid, struct gyre_error *err)
{
	struct gyre_nvme_trid parsed = { 0 };
	char *copy = strdup(text), *rest;
	int rc = 0;

	if (!copy)
		return gyre_fail_nomem(err);
	for (char *word = strtok_r(copy, SPACE, &rest); word && !rc;
	     word = strtok_r(NULL, SPACE, &rest))
		rc = parse_word(&parsed, word, err);
	free(copy);
	if (rc)
		return rc;
	if (!parsed.trtype)
		return gyre_fail(err, -EINVAL, "transport id \"%s\" has no trtype; add trtype:TCP",
				 text);
	*trid = parsed;
	return 0;
}

static void append(char *text, const char *key, const char *value)
{
	size_t used = strlen(text);

	if (value && *value)
		snprintf(text + used, GYRE_NVME_TRID_TEXT_SIZE - used, "%s%s:%s", used ? " " : "",
			 key, value);
}

const char *gyre_nvme_trid_format(const struct gyre_nvme_trid *trid,
				  char text[GYRE_NVME_TRID_TEXT_SIZE])
{
	char nsid[12] = "";

	text[0] = '\0';
	append(text, "trtype", gyre_nvme_trtype_name(trid->trtype));
	append(text, "adrfam", gyre_nvme_adrfam_name(trid->adrfam));
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(text_fields); i++)
		append(text, text_fields[i].key, (const char *)trid + text_fields[i].offset);
	if (trid->nsid)
		snprintf(nsid, sizeof(nsid), "%u", trid->nsid);
	append(text, "ns", nsid);
	return text;
}
