/* The keys of a host entry. They stay in the keyring, and are parsed for each handshake. */
#include "nvmf/security.h"
#include "nvmf/subsystem.h"

#include <string.h>

static const char *const parameters[NVMF_KEYS] = { "dhchap_key", "dhchap_ctrlr_key", "psk" };

static int read_key(const struct gyre_key *key, enum nvmf_host_key which, struct nvme_key *parsed,
		    struct gyre_error *err)
{
	char text[GYRE_KEY_SIZE];
	int rc = gyre_key_read(key, text, err);

	*parsed = (struct nvme_key){ 0 };
	if (!rc)
		rc = nvme_key_parse(which == NVMF_KEY_PSK ? NVME_KEY_TLS : NVME_KEY_DHCHAP,
				    parameters[which], text, parsed, err);
	explicit_bzero(text, sizeof(text));
	return rc;
}

void nvmf_host_keys_put(struct gyre_key *keys[NVMF_KEYS])
{
	for (int i = 0; i < NVMF_KEYS; i++)
		gyre_key_put(keys[i]);
}

static int get_checked(const char *name, enum nvmf_host_key which, struct gyre_key **key,
		       struct gyre_error *err)
{
	int rc = gyre_key_get(name, key, err);
	struct nvme_key parsed;

	if (rc)
		return gyre_fail(err, rc, "%s: %s", parameters[which], err ? err->message : "");
	rc = read_key(*key, which, &parsed, err);
	explicit_bzero(&parsed, sizeof(parsed));
	return rc;
}

int nvmf_host_keys_get(const char *const names[NVMF_KEYS], struct gyre_key *keys[NVMF_KEYS],
		       struct gyre_error *err)
{
	int rc = 0;

	for (int i = 0; i < NVMF_KEYS; i++) {
		keys[i] = NULL;
		if (!rc && names[i] && names[i][0])
			rc = get_checked(names[i], i, &keys[i], err);
	}
	if (!rc && keys[NVMF_KEY_CTRLR] && !keys[NVMF_KEY_HOST])
		rc = gyre_fail(err, -EINVAL, "dhchap_ctrlr_key needs dhchap_key too");
	if (rc)
		nvmf_host_keys_put(keys);
	return rc;
}

void nvmf_host_keys_write(const struct nvmf_host *host, struct gyre_json_writer *writer)
{
	for (int i = 0; i < NVMF_KEYS; i++)
		if (host->keys[i])
			gyre_json_string(writer, parameters[i], gyre_key_name(host->keys[i]));
}

void nvmf_host_read_key(const struct nvmf_host *host, enum nvmf_host_key which,
			struct nvme_key *key)
{
	struct gyre_error err;

	*key = (struct nvme_key){ 0 };
	if (host && read_key(host->keys[which], which, key, &err))
		gyre_log_limited(GYRE_LOG_WARNING, "host %s: %s", host->nqn, err.message);
}

/* Returns the serial of the key's host entry. */
static uint64_t fetch_psk(const char *hostnqn, const char *subnqn, struct nvme_key *key)
{
	GYRE_CONTROL_SCOPE;
	const struct gyre_object *object = gyre_object_find(&nvmf_subsystem_class, subnqn, NULL);
	const struct nvmf_host *host =
		object ? nvmf_host_find(gyre_object_owner(object), hostnqn) : NULL;

	nvmf_host_read_key(host, NVMF_KEY_PSK, key);
	return host ? host->serial : 0;
}

bool nvmf_host_find_psk(void *qpair, struct sock_psk *psk)
{
	struct sock_psk copy = *psk, derived;
	const char *hostnqn, *subnqn;
	struct nvme_key key;
	uint64_t serial;
	bool found;

	if (!nvme_psk_identity_split(copy.identity, &hostnqn, &subnqn))
		return false;
	serial = fetch_psk(hostnqn, subnqn, &key);
	found = key.size && !nvme_psk_derive(&key, hostnqn, subnqn, &derived) &&
		strcmp(derived.identity, psk->identity) == 0;
	if (found) {
		*psk = derived;
		((struct nvmf_qpair *)qpair)->tls_host = serial;
	}
	explicit_bzero(&key, sizeof(key));
	explicit_bzero(&copy, sizeof(copy));
	explicit_bzero(&derived, sizeof(derived));
	return found;
}
