/* Referrals: entries of the discovery log that point at other targets. And their methods. */
#include "nvmf/access.h"
#include "nvmf/admin.h"
#include "nvmf/subsystem.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define NAME_SIZE (GYRE_NVME_NQN_MAX + sizeof(struct sock_address_text) + 32)

struct referral_args {
	struct nvmf_address_args address;
	const char *subnqn;
	bool secure_channel;
};

#define REFERRAL_PARAMS                                                                 \
	GYRE_PARAM(struct referral_args, address, "", "Where the other target listens", \
		   .required = true, .fields = nvmf_address_params),                    \
		GYRE_PARAM(struct referral_args, subnqn, "-n",                          \
			   "A subsystem there, in place of its discovery service",      \
			   .def_text = GYRE_NVME_DISCOVERY_NQN),                        \
		NVMF_TGT_NAME("-p")

static const struct gyre_param add_params[] = {
	REFERRAL_PARAMS,
	GYRE_PARAM(struct referral_args, secure_channel, "-k", "Tell hosts that it requires TLS"),
	{ 0 },
};

static const struct gyre_param remove_params[] = {
	REFERRAL_PARAMS,
	{ 0 },
};

static const struct gyre_param get_params[] = {
	NVMF_TGT_NAME("-t"),
	{ 0 },
};

static struct referral_args referral_args(const struct nvmf_referral *referral,
					  struct sock_address_text *text)
{
	const char *trtype = referral->trtype == GYRE_NVME_TRTYPE_TCP ? "TCP" : "RDMA";

	return (struct referral_args){ nvmf_address_args(trtype, &referral->address, text),
				       referral->subnqn, referral->secure_channel };
}

static int destroy(void *owner, struct gyre_error *err)
{
	return 0;
}

static void save(void *owner, struct gyre_json_writer *writer)
{
	struct sock_address_text text;
	struct referral_args args = referral_args(owner, &text);

	gyre_rpc_save_call(writer, "nvmf_discovery_add_referral", &args);
}

const struct gyre_object_class nvmf_referral_class = {
	.size = sizeof(nvmf_referral_class),
	.noun = "referral",
	.destroy = destroy,
	.release = free,
	.section = "nvmf",
	.save = save,
};

/* name is the same however the address was spelled. */
static int parse(const struct referral_args *args, struct nvmf_referral *referral,
		 char name[NAME_SIZE], struct gyre_error *err)
{
	const char *subnqn = *args->subnqn ? args->subnqn : GYRE_NVME_DISCOVERY_NQN;
	bool tcp = strcasecmp(args->address.trtype, "TCP") == 0;
	struct sock_address_text text;
	struct nvmf_address_args plain;
	int rc;

	if (!tcp && strcasecmp(args->address.trtype, "RDMA") != 0)
		return gyre_fail(err, -EINVAL, "trtype \"%s\" is not TCP or RDMA",
				 args->address.trtype);
	*referral = (struct nvmf_referral){
		.trtype = tcp ? GYRE_NVME_TRTYPE_TCP : GYRE_NVME_TRTYPE_RDMA,
		.secure_channel = args->secure_channel,
	};
	rc = nvmf_nqn_check("subnqn", subnqn, err)
		     ?: nvmf_address_resolve(&args->address, &referral->address, err);
	if (rc)
		return rc;
	memcpy(referral->subnqn, subnqn, strlen(subnqn) + 1);
	plain = referral_args(referral, &text).address;
	if (sock_address_is_wildcard(&referral->address) || !sock_address_port(&referral->address))
		return gyre_fail(err, -EINVAL, "no host can connect to traddr %s, trsvcid %s",
				 plain.traddr, plain.trsvcid);
	snprintf(name, NAME_SIZE, "%s %s port %s %s", plain.trtype, plain.traddr, plain.trsvcid,
		 subnqn);
	return 0;
}

static int rpc_add(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct nvmf_referral wanted, *referral;
	struct gyre_object *object;
	char name[NAME_SIZE];
	int rc = parse(args, &wanted, name, err) ?: nvmf_target_start(err);

	if (rc)
		return rc;
	/* SPDK's clients may add the same one again. */
	object = gyre_object_find(&nvmf_referral_class, name, NULL);
	referral = object ? gyre_object_owner(object) : NULL;
	if (referral && referral->secure_channel == wanted.secure_channel)
		return 0;

	referral = malloc(sizeof(*referral));
	if (!referral)
		return gyre_fail_nomem(err);
	*referral = wanted;
	rc = gyre_object_create(&nvmf_referral_class, name, referral, &object, err);
	if (rc) {
		free(referral);
		return rc;
	}
	gyre_object_unlock(object);
	nvmf_discovery_changed();
	return 0;
}

static int rpc_remove(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct nvmf_referral wanted;
	struct gyre_object *object;
	char name[NAME_SIZE];
	int rc = parse(args, &wanted, name, err);

	if (rc)
		return rc;
	object = gyre_object_find(&nvmf_referral_class, name, NULL);
	if (!object)
		return gyre_fail(err, -ENOENT, "there is no referral to %s", name);
	rc = gyre_object_lock(object, err) ?: gyre_object_destroy(object, err);
	if (!rc)
		nvmf_discovery_changed();
	return rc;
}

static int rpc_get(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *writer = gyre_call_result(call);
	const struct gyre_object *object = NULL;

	gyre_json_begin_array(writer, NULL);
	while ((object = gyre_object_next(&nvmf_referral_class, object))) {
		struct sock_address_text text;
		struct referral_args shown = referral_args(gyre_object_owner(object), &text);

		gyre_json_begin_object(writer, NULL);
		gyre_args_write(writer, add_params, &shown);
		gyre_json_end(writer);
	}
	gyre_json_end(writer);
	return 0;
}

GYRE_METHOD(nvmf_discovery_add_referral, rpc_add, add_params,
	    "Has the discovery log point hosts at another target",
	    .error_code = GYRE_RPC_INVALID_PARAMS);
GYRE_METHOD(nvmf_discovery_remove_referral, rpc_remove, remove_params,
	    "Takes a referral out of the discovery log", .error_code = GYRE_RPC_INTERNAL_ERROR);
GYRE_METHOD(nvmf_discovery_get_referrals, rpc_get, get_params, "Lists the referrals",
	    .print = GYRE_PRINT_JSON);
