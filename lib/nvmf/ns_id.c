/* A namespace's UUID, NGUID and EUI-64: choosing them, and keeping each to one namespace. */
#include "nvmf/subsystem.h"

#include <search.h>
#include <stdio.h>
#include <string.h>

/* Every identifier in use, in all subsystems, as a tree for tsearch. */
static void *identifiers;

static int id_compare(const void *left, const void *right)
{
	const struct nvmf_ns_id *a = left, *b = right;

	return a->type - b->type ?: memcmp(&a->value, &b->value, sizeof(a->value));
}

const char *nvmf_ns_id_format(const struct nvmf_ns_id *id, char text[NVMF_NS_ID_TEXT_SIZE])
{
	for (size_t i = 0; i < id->size; i++)
		snprintf(text + 2 * i, 3, "%02X", id->value.bytes[i]);
	return id->size ? text : NULL;
}

static const char *id_name(const struct nvmf_ns_id *id)
{
	if (id->type == GYRE_NVME_NIDT_EUI64)
		return "eui64";
	return id->type == GYRE_NVME_NIDT_NGUID ? "nguid" : "uuid";
}

/* Hyphens may stand anywhere. NULL leaves the value at zero, which means none. */
static int id_parse(struct nvmf_ns_id *id, const char *text, struct gyre_error *err)
{
	static const char hex[] = "0123456789abcdef0123456789ABCDEF";
	const char *at = text;
	unsigned int digits = 0;

	if (!text)
		return 0;
	for (; *at; at++) {
		const char *digit = strchr(hex, *at);

		if (*at == '-')
			continue;
		if (!digit || digits == 2U * id->size)
			break;
		id->value.bytes[digits / 2] |= (digit - hex) % 16 << (digits % 2 ? 0 : 4);
		digits++;
	}
	if (*at || digits != 2U * id->size)
		return gyre_fail(err, -EINVAL, "%s \"%s\" is not %u hexadecimal digits",
				 id_name(id), text, 2U * id->size);
	return 0;
}

static bool id_is_zero(const struct nvmf_ns_id *id)
{
	return gyre_is_zero(&id->value, sizeof(id->value));
}

int nvmf_ns_ids_choose(struct nvmf_ns *ns, const struct gyre_uuid *uuid, const char *nguid,
		       const char *eui64, struct gyre_error *err)
{
	int rc;

	ns->eui64 = (struct nvmf_ns_id){ .type = GYRE_NVME_NIDT_EUI64, .size = 8 };
	ns->nguid = (struct nvmf_ns_id){ .type = GYRE_NVME_NIDT_NGUID, .size = 16 };
	ns->uuid = (struct nvmf_ns_id){ .type = GYRE_NVME_NIDT_UUID, .size = 16, .value = *uuid };
	rc = id_parse(&ns->eui64, eui64, err) ?: id_parse(&ns->nguid, nguid, err);
	if (id_is_zero(&ns->eui64))
		ns->eui64.size = 0;
	if (id_is_zero(&ns->uuid))
		ns->uuid.value = ns->info->uuid;
	if (id_is_zero(&ns->nguid))
		ns->nguid.value = ns->uuid.value;
	return rc;
}

/* A host takes two namespaces with one identifier for two paths to one disk. */
int nvmf_ns_ids_register(struct nvmf_ns *ns, struct gyre_error *err)
{
	for (size_t i = GYRE_ARRAY_SIZE(ns->ids); i--;) {
		struct nvmf_ns_id *id = &ns->ids[i], **found;
		char text[NVMF_NS_ID_TEXT_SIZE];

		if (!id->size)
			continue;
		found = tsearch(id, &identifiers, id_compare);
		if (!found)
			return gyre_fail_nomem(err);
		if (*found != id)
			return gyre_fail(err, -EEXIST,
					 "%s %s already exists, as namespace %u of %s", id_name(id),
					 nvmf_ns_id_format(id, text), (*found)->ns->nsid,
					 (*found)->ns->subsystem->options->nqn);
		id->ns = ns;
	}
	return 0;
}

bool nvmf_ns_uuid_is_used(const struct gyre_uuid *uuid)
{
	const struct nvmf_ns_id id = { .type = GYRE_NVME_NIDT_UUID, .value = *uuid };

	return tfind(&id, &identifiers, id_compare);
}

void nvmf_ns_ids_unregister(const struct nvmf_ns *ns)
{
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(ns->ids); i++)
		if (ns->ids[i].ns)
			tdelete(&ns->ids[i], &identifiers, id_compare);
}
