/* Which hosts a subsystem admits, with which keys, and the methods that change that. */
#include "nvmf/admin.h"
#include "nvmf/security.h"
#include "nvmf/subsystem.h"
#include "rpc/state.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#define DRAIN_TIMEOUT_MS (GYRE_DRAIN_TIMEOUT / GYRE_NS_PER_MS)

struct host_args {
	const char *nqn, *host;
	const char *keys[NVMF_KEYS];
	uint32_t timeout_ms;
};

struct allow_args {
	const char *nqn;
	bool allow_any_host;
};

static int compare_nqns(const void *a, const void *b)
{
	return strcmp(a, b);
}

struct nvmf_host *nvmf_host_find(const struct nvmf_subsystem *subsystem, const char *nqn)
{
	char **found = tfind(nqn, &subsystem->hosts_by_nqn, compare_nqns);

	return found ? (struct nvmf_host *)(*found - offsetof(struct nvmf_host, nqn)) : NULL;
}

bool nvmf_host_allowed(const struct nvmf_subsystem *subsystem, const char *hostnqn)
{
	if (nvmf_host_find(subsystem, hostnqn))
		return true;
	/* While a host's key file is missing, nobody may use its name without the key. */
	return subsystem->options->allow_any_host &&
	       !pending_has("nvmf_subsystem_add_host", subsystem->options->nqn, hostnqn);
}

bool nvmf_host_suits_port(const struct nvmf_subsystem *subsystem, const char *hostnqn,
			  const struct nvmf_port *port)
{
	const struct nvmf_host *host;

	if (!port->tls)
		return true;
	host = nvmf_host_find(subsystem, hostnqn);
	return host && host->keys[NVMF_KEY_PSK];
}

static void host_free(struct nvmf_subsystem *subsystem, struct nvmf_host *host)
{
	tdelete(host->nqn, &subsystem->hosts_by_nqn, compare_nqns);
	nvmf_host_keys_put(host->keys);
	free(host);
}

void nvmf_hosts_free(struct nvmf_subsystem *subsystem)
{
	gyre_list_for_each_safe(struct nvmf_host, host, &subsystem->hosts, link)
		host_free(subsystem, host);
}

void nvmf_hosts_write(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer)
{
	gyre_list_for_each(struct nvmf_host, host, &subsystem->hosts, link) {
		gyre_json_begin_object(writer, NULL);
		gyre_json_string(writer, "nqn", host->nqn);
		nvmf_host_keys_write(host, writer);
		gyre_json_end(writer);
	}
}

void nvmf_hosts_save(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer)
{
	const char *nqn = subsystem->options->nqn;

	/* Other subsystems have this in the call that creates them. */
	if (subsystem->discovery && !subsystem->options->allow_any_host)
		gyre_rpc_save_call(writer, "nvmf_subsystem_allow_any_host",
				   &(struct allow_args){ .nqn = nqn });
	gyre_list_for_each(struct nvmf_host, host, &subsystem->hosts, link) {
		struct host_args args = { .nqn = nqn, .host = host->nqn };

		/* Even a removed key's name, or the host would come back without one. */
		for (int i = 0; i < NVMF_KEYS; i++)
			args.keys[i] = gyre_key_name(host->keys[i]);
		gyre_rpc_save_call(writer, "nvmf_subsystem_add_host", &args);
	}
}

static void access_changed(const struct nvmf_subsystem *subsystem)
{
	if (!gyre_list_empty(&subsystem->listeners))
		nvmf_discovery_changed();
}

static int host_add(struct nvmf_subsystem *subsystem, const struct host_args *args,
		    struct gyre_error *err)
{
	static uint64_t last_serial;
	size_t size = strlen(args->host) + 1;
	struct nvmf_host *host;
	int rc = nvmf_nqn_check("host", args->host, err);

	if (rc)
		return rc;
	if (nvmf_host_find(subsystem, args->host))
		return gyre_fail(err, -EEXIST, "host %s already exists in %s", args->host,
				 subsystem->options->nqn);
	host = malloc(sizeof(*host) + size);
	if (!host)
		return gyre_fail_nomem(err);
	rc = nvmf_host_keys_get(args->keys, host->keys, err);
	if (rc) {
		free(host);
		return rc;
	}
	host->serial = ++last_serial;
	memcpy(host->nqn, args->host, size);
	if (!tsearch(host->nqn, &subsystem->hosts_by_nqn, compare_nqns)) {
		host_free(subsystem, host);
		return gyre_fail_nomem(err);
	}
	gyre_list_append(&subsystem->hosts, &host->link);
	access_changed(subsystem);
	return 0;
}

static struct nvmf_host *find_listed(const struct nvmf_subsystem *subsystem, const char *nqn,
				     struct gyre_error *err)
{
	struct gyre_suggestion suggestion = { .wrong = nqn };
	struct nvmf_host *host = nvmf_host_find(subsystem, nqn);

	if (host)
		return host;
	gyre_list_for_each(struct nvmf_host, other, &subsystem->hosts, link)
		gyre_suggest(&suggestion, other->nqn);
	gyre_error_set(err, -ENOENT, "%s does not list host %s%s", subsystem->options->nqn, nqn,
		       suggestion.text);
	return NULL;
}

static int host_remove(struct nvmf_subsystem *subsystem, const struct host_args *args,
		       struct gyre_error *err)
{
	uint64_t timeout =
		args->timeout_ms ? args->timeout_ms * GYRE_NS_PER_MS : GYRE_DRAIN_TIMEOUT;
	struct nvmf_host *host = find_listed(subsystem, args->host, err);

	if (!host)
		return -ENOENT;
	gyre_list_remove(&host->link);
	host_free(subsystem, host);
	access_changed(subsystem);
	return nvmf_ctrlrs_drop(subsystem, args->host, NULL, timeout, err);
}

static int host_set_keys(struct nvmf_subsystem *subsystem, const struct host_args *args,
			 struct gyre_error *err)
{
	struct nvmf_host *host = find_listed(subsystem, args->host, err);
	struct gyre_key *keys[NVMF_KEYS];
	int rc = host ? nvmf_host_keys_get(args->keys, keys, err) : -ENOENT;

	if (rc)
		return rc;
	keys[NVMF_KEY_PSK] = host->keys[NVMF_KEY_PSK];
	host->keys[NVMF_KEY_PSK] = NULL;
	nvmf_host_keys_put(host->keys);
	memcpy(host->keys, keys, sizeof(keys));
	return 0;
}

static int change_host(struct gyre_call *call, const struct host_args *args,
		       int (*change)(struct nvmf_subsystem *, const struct host_args *,
				     struct gyre_error *),
		       struct gyre_error *err)
{
	struct nvmf_subsystem *subsystem;
	int rc = nvmf_subsystem_lock(args->nqn, &subsystem, err);

	if (rc)
		return rc;
	gyre_call_set_code(call, GYRE_RPC_INTERNAL_ERROR);
	rc = change(subsystem, args, err);
	gyre_object_unlock(subsystem->object);
	return rc;
}

static int rpc_add(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return change_host(call, args, host_add, err);
}

static int rpc_remove(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct host_args *args = arg;
	/* Otherwise a host whose key file is missing would come back with it. */
	bool was_pending = pending_cancel("nvmf_subsystem_add_host", args->nqn, args->host);
	int rc = change_host(call, args, host_remove, err);

	return was_pending && (rc == -ENOENT || rc == -ENODEV) ? 0 : rc;
}

static int rpc_set_keys(struct gyre_call *call, void *args, struct gyre_error *err)
{
	int rc = change_host(call, args, host_set_keys, err);

	gyre_call_set_code(call, GYRE_RPC_INVALID_PARAMS);
	return rc;
}

static int rpc_allow_any(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct allow_args *args = arg;
	struct nvmf_subsystem *subsystem;
	int rc = nvmf_subsystem_lock(args->nqn, &subsystem, err);

	if (rc)
		return rc;
	if (subsystem->options->allow_any_host != args->allow_any_host) {
		subsystem->options->allow_any_host = args->allow_any_host;
		access_changed(subsystem);
	}
	gyre_object_unlock(subsystem->object);
	return 0;
}

#define HOST_PARAMS                       \
	NVMF_NQN_PARAM(struct host_args), \
		GYRE_PARAM(struct host_args, host, "host", "The host's NQN", .required = true)
#define DHCHAP_PARAMS                                                                           \
	GYRE_PARAM(struct host_args, keys[NVMF_KEY_HOST], "",                                   \
		   "The name of the key with which the host must authenticate",                 \
		   .name = "dhchap_key"),                                                       \
		GYRE_PARAM(struct host_args, keys[NVMF_KEY_CTRLR], "",                          \
			   "The name of the key with which the target proves itself, if asked", \
			   .name = "dhchap_ctrlr_key")

static const struct gyre_param add_params[] = {
	HOST_PARAMS,
	NVMF_TGT_NAME("-t"),
	GYRE_PARAM(struct host_args, keys[NVMF_KEY_PSK], "",
		   "The name of the host's key for TLS listeners", .name = "psk"),
	DHCHAP_PARAMS,
	{ 0 },
};

static const struct gyre_param remove_params[] = {
	HOST_PARAMS,
	GYRE_PARAM(struct host_args, timeout_ms, "-T", "How long to wait for its I/O to end",
		   .def = DRAIN_TIMEOUT_MS),
	NVMF_TGT_NAME("-t"),
	{ 0 },
};

static const struct gyre_param keys_params[] = {
	HOST_PARAMS,
	NVMF_TGT_NAME("-t"),
	DHCHAP_PARAMS,
	{ 0 },
};

static const struct gyre_param allow_params[] = {
	NVMF_NQN_PARAM(struct allow_args),
	GYRE_PARAM(struct allow_args, allow_any_host,
		   "--allow-any-host -e --enable !--no-allow-any-host !-d !--disable",
		   "Admit hosts that are not on the list", .required = true),
	NVMF_TGT_NAME("-t"),
	{ 0 },
};

GYRE_METHOD(nvmf_subsystem_add_host, rpc_add, add_params, "Puts a host on a subsystem's allow list",
	    .error_code = GYRE_RPC_INVALID_PARAMS);
GYRE_METHOD(nvmf_subsystem_remove_host, rpc_remove, remove_params,
	    "Takes a host off a subsystem's allow list, and drops its connections",
	    .error_code = GYRE_RPC_INVALID_PARAMS);
GYRE_METHOD(nvmf_subsystem_set_keys, rpc_set_keys, keys_params,
	    "Replaces both of a host's authentication keys, and leaves its connections up");
GYRE_METHOD(nvmf_subsystem_allow_any_host, rpc_allow_any, allow_params,
	    "Chooses whether a subsystem's allow list applies to new connections",
	    .error_code = GYRE_RPC_INVALID_PARAMS);
