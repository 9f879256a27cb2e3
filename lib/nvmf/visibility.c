/* Which hosts see a namespace that was added with no_auto_visible, and the methods for that. */
#include "nvmf/access.h"

#include <stdlib.h>
#include <string.h>

struct viewer {
	struct gyre_list link;
	char nqn[];
};

struct host_args {
	const char *nqn;
	uint32_t nsid;
	const char *host;
};

static struct viewer *viewer_find(const struct nvmf_ns *ns, const char *hostnqn)
{
	gyre_list_for_each(struct viewer, viewer, &ns->viewers, link)
		if (strcmp(viewer->nqn, hostnqn) == 0)
			return viewer;
	return NULL;
}

bool nvmf_ns_is_visible(const struct nvmf_ns *ns, const char *hostnqn)
{
	return !ns->no_auto_visible || viewer_find(ns, hostnqn);
}

void nvmf_ns_hosts_free(struct nvmf_ns *ns)
{
	gyre_list_for_each_safe(struct viewer, viewer, &ns->viewers, link)
		free(viewer);
}

void nvmf_ns_hosts_write(const struct nvmf_ns *ns, struct gyre_json_writer *writer)
{
	if (!ns->no_auto_visible)
		return;
	gyre_json_begin_array(writer, "hosts");
	gyre_list_for_each(struct viewer, viewer, &ns->viewers, link)
		gyre_json_string(writer, NULL, viewer->nqn);
	gyre_json_end(writer);
}

void nvmf_ns_hosts_save(const struct nvmf_ns *ns, struct gyre_json_writer *writer)
{
	gyre_list_for_each(struct viewer, viewer, &ns->viewers, link)
		gyre_rpc_save_call(
			writer, "nvmf_ns_add_host",
			&(struct host_args){ ns->subsystem->options->nqn, ns->nsid, viewer->nqn });
}

static int show(struct nvmf_ns *ns, const struct host_args *args, struct gyre_error *err)
{
	size_t size = strlen(args->host) + 1;
	struct viewer *viewer;
	int rc = nvmf_nqn_check("host", args->host, err);

	if (rc)
		return rc;
	if (viewer_find(ns, args->host))
		return gyre_fail(err, -EEXIST, "host %s already exists for namespace %u of %s",
				 args->host, args->nsid, args->nqn);
	viewer = malloc(sizeof(*viewer) + size);
	if (!viewer)
		return gyre_fail_nomem(err);
	memcpy(viewer->nqn, args->host, size);
	gyre_list_append(&ns->viewers, &viewer->link);
	nvmf_views_update(ns->subsystem, ns->nsid);
	return 0;
}

static int hide(struct nvmf_ns *ns, const struct host_args *args, struct gyre_error *err)
{
	struct viewer *viewer = viewer_find(ns, args->host);

	if (!viewer)
		return gyre_fail(err, -ENOENT, "namespace %u of %s does not list host %s",
				 args->nsid, args->nqn, args->host);
	gyre_list_remove(&viewer->link);
	free(viewer);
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
	if (ns->no_auto_visible)
		rc = change(ns, args, err);
	else
		rc = gyre_fail(err, -EPERM,
			       "every host sees namespace %u of %s; add it with no_auto_visible",
			       args->nsid, args->nqn);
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
