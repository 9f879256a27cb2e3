/* Namespaces: a bdev with an identity, published in a subsystem's table. And their methods. */
#include "bdev/identity.h"
#include "nvmf/access.h"
#include "nvmf/admin.h"
#include "nvmf/reservation.h"
#include "nvmf/subsystem.h"

#include <stdlib.h>
#include <string.h>

_Atomic uint64_t nvmf_ns_epoch;

struct ns_args {
	uint32_t nsid;
	const char *bdev_name, *nguid, *eui64, *ptpl_file;
	struct gyre_uuid uuid;
	uint32_t anagrpid;
	bool no_auto_visible, hide_metadata;
	struct gyre_strings hosts;
};

struct add_args {
	const char *nqn;
	struct ns_args namespace;
};

struct remove_args {
	const char *nqn;
	uint32_t nsid;
};

static const struct gyre_param ns_params[] = {
	GYRE_PARAM(struct ns_args, nsid, "-n",
		   "The namespace's id; 0 takes the lowest that is free"),
	GYRE_PARAM(struct ns_args, bdev_name, "bdev_name", "The bdev that holds its data",
		   .required = true),
	GYRE_PARAM(struct ns_args, nguid, "-g",
		   "Its NGUID, as 32 hexadecimal digits; by default, its UUID"),
	GYRE_PARAM(struct ns_args, eui64, "-e", "Its EUI-64, as 16 hexadecimal digits"),
	GYRE_PARAM(struct ns_args, uuid, "-u", "Its UUID; by default, the bdev's"),
	GYRE_PARAM(struct ns_args, ptpl_file, "-p",
		   "A file of its own that keeps its reservation through a restart"),
	GYRE_PARAM(struct ns_args, anagrpid, "-a",
		   "Its ANA group; 0 takes the one with its own id"),
	GYRE_PARAM(struct ns_args, no_auto_visible, "-i",
		   "Show it only to the hosts that nvmf_ns_add_host names"),
	GYRE_PARAM(struct ns_args, hosts, "-", "Such hosts, to show it to from the start"),
	GYRE_PARAM(struct ns_args, hide_metadata, "-N",
		   "As a transport's dif_insert_or_strip, for this namespace alone"),
	{ 0 },
};

/* Active or draining. */
static struct nvmf_ns *ns_find_any(const struct nvmf_subsystem *subsystem, uint32_t nsid)
{
	gyre_list_for_each(struct nvmf_ns, ns, &subsystem->draining, link)
		if (ns->nsid == nsid)
			return ns;
	return nvmf_ns_find(subsystem, nsid);
}

static void ns_unpublish(struct nvmf_ns *ns)
{
	struct nvmf_subsystem *subsystem = ns->subsystem;

	if (!atomic_exchange(&subsystem->namespaces[ns->nsid - 1], NULL))
		return;
	gyre_list_append(&subsystem->draining, &ns->link);
	nvmf_views_update(subsystem, ns->nsid);
}

static void ns_free(struct nvmf_ns *ns)
{
	nvmf_ns_ids_unregister(ns);
	nvmf_ns_hosts_free(ns);
	free(ns->reservation);
	free(ns->ptpl_file);
	free(ns);
}

/* No core can find it any more. After a failure it stays on the draining list. */
static int ns_close(struct nvmf_ns *ns, struct gyre_error *err)
{
	struct nvmf_subsystem *subsystem = ns->subsystem;
	int rc;

	nvmf_ns_turn_begin(ns);
	rc = gyre_bdev_close(ns->handle, err);
	nvmf_ns_turn_end(ns);
	if (rc)
		return rc;
	subsystem->nsids_taken = GYRE_MIN(subsystem->nsids_taken, ns->nsid - 1);
	gyre_list_remove(&ns->link);
	ns_free(ns);
	return 0;
}

static int ns_remove(struct nvmf_ns *ns, struct gyre_error *err)
{
	ns_unpublish(ns);
	if (!gyre_list_empty(&ns->subsystem->ctrlrs))
		gyre_run_on_all(NULL, NULL);
	return ns_close(ns, err);
}

/* The subsystem has no controller left, so no core is looking. */
int nvmf_namespaces_remove(struct nvmf_subsystem *subsystem, struct gyre_error *err)
{
	for (uint32_t nsid = 1; nsid <= subsystem->options->max_namespaces; nsid++) {
		struct nvmf_ns *ns = ns_find_any(subsystem, nsid);
		int rc = ns ? ns_remove(ns, err) : 0;

		if (rc)
			return rc;
	}
	return 0;
}

static void bdev_event(void *arg, enum gyre_bdev_event event)
{
	struct nvmf_ns *ns = arg;
	struct gyre_error err;

	if (event == GYRE_BDEV_RESIZED)
		nvmf_events_raise(ns->subsystem, ns->nsid);
	else if (event == GYRE_BDEV_REMOVING && ns_remove(ns, &err))
		gyre_log(GYRE_LOG_ERROR, "namespace %u of %s: %s; remove it again later", ns->nsid,
			 ns->subsystem->options->nqn, err.message);
}

static int choose_nsid(struct nvmf_subsystem *subsystem, uint32_t *nsid, struct gyre_error *err)
{
	const struct nvmf_subsystem_options *options = subsystem->options;

	if (subsystem->discovery)
		return gyre_fail(err, -EINVAL, "the discovery subsystem cannot have namespaces");
	if (*nsid > options->max_namespaces)
		return gyre_fail(err, -EINVAL, "nsid %u is above the max_namespaces of %s, %u",
				 *nsid, options->nqn, options->max_namespaces);
	if (*nsid && ns_find_any(subsystem, *nsid))
		return gyre_fail(err, -EEXIST, "namespace %u already exists in %s", *nsid,
				 options->nqn);
	if (*nsid)
		return 0;

	while (ns_find_any(subsystem, subsystem->nsids_taken + 1))
		subsystem->nsids_taken++;
	if (subsystem->nsids_taken == options->max_namespaces)
		return gyre_fail(
			err, -ENOSPC,
			"%s has all of its %u namespaces; create it with a larger max_namespaces",
			options->nqn, options->max_namespaces);
	*nsid = subsystem->nsids_taken + 1;
	return 0;
}

static int ns_open(struct nvmf_ns *ns, const struct ns_args *args, struct gyre_error *err)
{
	const struct gyre_bdev *bdev = gyre_bdev_find(args->bdev_name, err);
	struct gyre_bdev_open_options options = {
		.size = sizeof(options),
		.exclusive = true,
		.user = ns->subsystem->options->nqn,
		.owner = ns->subsystem->object,
		.event = bdev_event,
		.arg = ns,
	};
	uint32_t block_size;
	int rc;

	if (!bdev)
		return -ENODEV;
	ns->info = gyre_bdev_get_info(bdev);
	block_size = ns->info->dif.data_size;
	if (block_size & (block_size - 1))
		return gyre_fail(err, -EINVAL,
				 "%s has blocks of %u bytes, and NVMe needs a power of two",
				 ns->info->name, block_size);
	ns->block_shift = __builtin_ctz(block_size);
	options.write = !ns->info->read_only;

	rc = nvmf_ns_ids_choose(ns, &args->uuid, args->nguid, args->eui64, err)
		     ?: gyre_bdev_open(args->bdev_name, &options, &ns->handle, err);
	if (!rc)
		rc = nvmf_ns_ids_register(ns, err);
	if (rc || !args->ptpl_file || !*args->ptpl_file)
		return rc;
	ns->ptpl_file = strdup(args->ptpl_file);
	return ns->ptpl_file ? reservation_load(ns, err) : gyre_fail_nomem(err);
}

/* Returns the NSID. */
static int ns_add(struct nvmf_subsystem *subsystem, const struct ns_args *args,
		  struct gyre_error *err)
{
	uint32_t nsid = args->nsid;
	struct nvmf_ns *ns;
	int rc = choose_nsid(subsystem, &nsid, err);

	if (rc)
		return rc;
	ns = calloc(1, sizeof(*ns));
	if (!ns)
		return gyre_fail_nomem(err);
	ns->subsystem = subsystem;
	ns->nsid = nsid;
	ns->anagrpid = args->anagrpid ? args->anagrpid : GYRE_MIN(nsid, nvmf_ana_groups(subsystem));
	ns->no_auto_visible = args->no_auto_visible;
	ns->hide_metadata = args->hide_metadata;
	rc = nvmf_ana_group_check(subsystem, ns->anagrpid, err)
		     ?: nvmf_ns_hosts_add(ns, &args->hosts, err);
	if (!rc)
		rc = ns_open(ns, args, err);
	if (rc) {
		gyre_bdev_close(ns->handle, NULL); /* it has had no I/O, so this cannot fail */
		ns_free(ns);
		return rc;
	}
	ns->epoch = ++nvmf_ns_epoch;
	atomic_store(&subsystem->namespaces[nsid - 1], ns);
	nvmf_views_update(subsystem, nsid);
	return nsid;
}

struct ns_text {
	char nguid[NVMF_NS_ID_TEXT_SIZE], eui64[NVMF_NS_ID_TEXT_SIZE];
};

static struct ns_args ns_args(const struct nvmf_ns *ns, struct ns_text *text)
{
	return (struct ns_args){
		.nsid = ns->nsid,
		.bdev_name = ns->info->name,
		.nguid = nvmf_ns_id_format(&ns->nguid, text->nguid),
		.eui64 = nvmf_ns_id_format(&ns->eui64, text->eui64),
		.uuid = ns->uuid.value,
		.ptpl_file = ns->ptpl_file,
		.anagrpid = ns->anagrpid,
		.no_auto_visible = ns->no_auto_visible,
		.hide_metadata = ns->hide_metadata,
	};
}

void nvmf_namespaces_write(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer)
{
	for (uint32_t nsid = 1; nsid <= subsystem->options->max_namespaces; nsid++) {
		const struct nvmf_ns *ns = ns_find_any(subsystem, nsid);
		struct ns_text text;
		struct ns_args args;

		if (!ns)
			continue;
		args = ns_args(ns, &text);
		gyre_json_begin_object(writer, NULL);
		gyre_args_write(writer, ns_params, &args);
		gyre_json_string(writer, "name", ns->info->name);
		nvmf_ns_hosts_write(ns, writer);
		if (!nvmf_ns_find(subsystem, nsid))
			gyre_json_bool(writer, "dying", true);
		gyre_json_end(writer);
	}
}

static void ns_save(const struct nvmf_ns *ns, struct gyre_json_writer *writer)
{
	struct ns_text text;
	struct add_args args = { ns->subsystem->options->nqn, ns_args(ns, &text) };

	/* It will come back empty, and no host must take it for what it was. */
	if (ns->info->fleeting && gyre_rpc_saves_state(writer)) {
		args.namespace.nguid = args.namespace.eui64 = NULL;
		args.namespace.uuid = (struct gyre_uuid){ 0 };
	}
	/* Likewise if other data is found under the bdev's name, such as a remote RAM disk's. */
	if (gyre_rpc_saves_state(writer) && bdev_uuid_follows_data(gyre_bdev_of(ns->handle)) &&
	    !memcmp(&ns->uuid.value, &ns->info->uuid, sizeof(ns->info->uuid))) {
		args.namespace.uuid = (struct gyre_uuid){ 0 };
		if (!memcmp(&ns->nguid.value, &ns->info->uuid, sizeof(ns->info->uuid)))
			args.namespace.nguid = NULL;
	}
	/* Calls of their own could stay pending, and then open another disk that gets the NSID. */
	if (gyre_rpc_saves_state(writer))
		args.namespace.hosts = ns->viewers;
	gyre_rpc_save_call(writer, "nvmf_subsystem_add_ns", &args);
	if (!gyre_rpc_saves_state(writer))
		nvmf_ns_hosts_save(ns, writer);
}

void nvmf_namespaces_save(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer)
{
	for (uint32_t nsid = 1; nsid <= subsystem->options->max_namespaces; nsid++)
		if (nvmf_ns_find(subsystem, nsid))
			ns_save(nvmf_ns_find(subsystem, nsid), writer);
}

int nvmf_ns_lock(const char *nqn, uint32_t nsid, struct nvmf_ns **ns, struct gyre_error *err)
{
	struct nvmf_subsystem *subsystem;
	int rc = nvmf_subsystem_lock(nqn, &subsystem, err);

	if (rc)
		return rc;
	*ns = nvmf_ns_find(subsystem, nsid);
	if (*ns)
		return 0;
	gyre_object_unlock(subsystem->object);
	return gyre_fail(err, -ENOENT, "%s has no namespace %u", nqn, nsid);
}

static int rpc_add(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct add_args *args = arg;
	struct nvmf_subsystem *subsystem;
	int rc = nvmf_subsystem_lock(args->nqn, &subsystem, err);

	if (rc)
		return rc;
	rc = ns_add(subsystem, &args->namespace, err);
	gyre_object_unlock(subsystem->object);
	if (rc < 0)
		return rc;
	gyre_json_uint(gyre_call_result(call), NULL, rc);
	return 0;
}

static int rpc_remove(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct remove_args *args = arg;
	struct nvmf_subsystem *subsystem;
	struct nvmf_ns *ns;
	int rc = nvmf_subsystem_lock(args->nqn, &subsystem, err);

	if (rc)
		return rc;
	ns = ns_find_any(subsystem, args->nsid);
	if (ns)
		rc = ns_remove(ns, err);
	else
		rc = gyre_fail(err, -ENOENT, "%s has no namespace %u", args->nqn, args->nsid);
	gyre_object_unlock(subsystem->object);
	return rc;
}

static const struct gyre_param add_params[] = {
	NVMF_NQN_PARAM(struct add_args),
	GYRE_PARAM(struct add_args, namespace, "", "The namespace", .required = true,
		   .fields = ns_params),
	NVMF_TGT_NAME("-t"),
	{ 0 },
};

static const struct gyre_param remove_params[] = {
	NVMF_NQN_PARAM(struct remove_args),
	GYRE_PARAM(struct remove_args, nsid, "nsid", "The namespace's id", .required = true),
	NVMF_TGT_NAME("-t"),
	{ 0 },
};

GYRE_METHOD(nvmf_subsystem_add_ns, rpc_add, add_params,
	    "Serves a bdev as a namespace of a subsystem, and returns its NSID",
	    .error_code = GYRE_RPC_INVALID_PARAMS);
GYRE_METHOD(nvmf_subsystem_remove_ns, rpc_remove, remove_params,
	    "Takes a namespace from a subsystem, once its I/O has ended",
	    .error_code = GYRE_RPC_INVALID_PARAMS);
