/* Which hosts see a namespace that was added with no_auto_visible, and the methods for that. */
#include "nvmf/access.h"
#include "nvmf/subsystem.h"

#include <stdlib.h>
#include <string.h>

struct host_args {
	const char *nqn;
	uint32_t nsid;
	const char *host;
};

static const char **viewer_find(const struct nvmf_ns *ns, const char *hostnqn)
{
	for (size_t i = 0; i < ns->viewers.count; i++)
		if (strcmp(ns->viewers.items[i], hostnqn) == 0)
			return &ns->viewers.items[i];
	return NULL;
}

bool nvmf_ns_is_visible(const struct nvmf_ns *ns, const char *hostnqn)
{
	return !ns->no_auto_visible || viewer_find(ns, hostnqn);
}

void nvmf_ns_hosts_free(struct nvmf_ns *ns)
{
	for (size_t i = 0; i < ns->viewers.count; i++)
		free((char *)ns->viewers.items[i]);
	free(ns->viewers.items);
}

void nvmf_ns_hosts_write(const struct nvmf_ns *ns, struct gyre_json_writer *writer)
{
	if (!ns->no_auto_visible)
		return;
	gyre_json_begin_array(writer, "hosts");
	for (size_t i = 0; i < ns->viewers.count; i++)
		gyre_json_string(writer, NULL, ns->viewers.items[i]);
	gyre_json_end(writer);
}

void nvmf_ns_hosts_save(const struct nvmf_ns *ns, struct gyre_json_writer *writer)
{
	struct host_args args = { .nqn = ns->subsystem->options->nqn, .nsid = ns->nsid };

	for (size_t i = 0; i < ns->viewers.count; i++) {
		args.host = ns->viewers.items[i];
		gyre_rpc_save_call(writer, "nvmf_ns_add_host", &args);
	}
}

static int check_hidden(const struct nvmf_ns *ns, struct gyre_error *err)
{
	if (ns->no_auto_visible)
		return 0;
	return gyre_fail(err, -EPERM,
			 "every host sees namespace %u of %s; add it with no_auto_visible",
			 ns->nsid, ns->subsystem->options->nqn);
}

static int viewer_add(struct nvmf_ns *ns, const char *hostnqn, struct gyre_error *err)
{
	struct gyre_strings *viewers = &ns->viewers;
	int rc = check_hidden(ns, err) ?: nvmf_nqn_check("host", hostnqn, err);
	const char **items;

	if (rc)
		return rc;
	if (viewer_find(ns, hostnqn))
		return gyre_fail(err, -EEXIST, "host %s already exists for namespace %u of %s",
				 hostnqn, ns->nsid, ns->subsystem->options->nqn);
	items = reallocarray(viewers->items, viewers->count + 1, sizeof(*items));
	if (!items)
		return gyre_fail_nomem(err);
	viewers->items = items;
	items[viewers->count] = strdup(hostnqn);
	if (!items[viewers->count])
		return gyre_fail_nomem(err);
	viewers->count++;
	return 0;
}

int nvmf_ns_hosts_add(struct nvmf_ns *ns, const struct gyre_strings *hosts, struct gyre_error *err)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < hosts->count; i++)
		rc = viewer_add(ns, hosts->items[i], err);
	return rc;
}

static int show(struct nvmf_ns *ns, const struct host_args *args, struct gyre_error *err)
{
	int rc = viewer_add(ns, args->host, err);

	if (!rc)
		nvmf_views_update(ns->subsystem, ns->nsid);
	return rc;
}

static int hide(struct nvmf_ns *ns, const struct host_args *args, struct gyre_error *err)
{
	const char **viewer = viewer_find(ns, args->host);
	struct gyre_strings *viewers = &ns->viewers;
	int rc = check_hidden(ns, err);

	if (rc)
		return rc;
	if (!viewer)
		return gyre_fail(err, -ENOENT, "namespace %u of %s does not list host %s",
				 args->nsid, args->nqn, args->host);
	free((char *)*viewer);
	viewers->count--;
	memmove(viewer, viewer + 1, (viewers->items + viewers->count - viewer) * sizeof(*viewer));
	nvmf_views_update(ns->subsystem, ns->nsid);
	return nvmf_ns_drain(ns, err);
}

static int change_viewers(const struct host_args *args,
			  int (*change)(struct nvmf_ns *, const struct host_args *,
					struct gyre_error *),
			  struct gyre_error *err)
{
	struct nvmf_ns *ns;
	int rc = nvmf_ns_lock(args->nqn, args->nsid, &ns, err);

	if (rc)
		return rc;
	rc = change(ns, args, err);
	gyre_object_unlock(ns->subsystem->object);
	return rc;
}

static int rpc_add(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return change_viewers(args, show, err);
}

static int rpc_remove(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return change_viewers(args, hide, err);
}

static const struct gyre_param host_params[] = {
	NVMF_NQN_PARAM(struct host_args),
	GYRE_PARAM(struct host_args, nsid, "nsid", "The namespace's id", .required = true),
	GYRE_PARAM(struct host_args, host, "host", "The host's NQN", .required = true),
	NVMF_TGT_NAME("-t"),
	{ 0 },
};

GYRE_METHOD(nvmf_ns_add_host, rpc_add, host_params,
	    "Shows a host a namespace that has no_auto_visible",
	    .error_code = GYRE_RPC_INVALID_PARAMS);
GYRE_METHOD(nvmf_ns_remove_host, rpc_remove, host_params,
	    "Hides such a namespace from a host again, and waits for its I/O to end",
	    .error_code = GYRE_RPC_INVALID_PARAMS);
