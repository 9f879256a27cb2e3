/* The parameters that several methods take: their tables, defaults and checks. */
#include "args.h"

#define POLICY(...) GYRE_PARAM(struct nvme_policy, __VA_ARGS__)

const struct gyre_param nvme_policy_params[] = {
	POLICY(policy, "", "Whether a bdev uses one of its best paths, or all of them",
	       .choices = NVME_POLICIES),
	POLICY(selector, "", "How active_active shares requests out", .choices = NVME_SELECTORS),
	POLICY(min_io, "", "How many requests round_robin sends one way before it turns", .def = 1,
	       .min = 1),
	{ 0 },
};

#define RECONNECT(...) GYRE_PARAM(struct nvme_reconnect_args, __VA_ARGS__)

const struct gyre_param nvme_reconnect_params[] = {
	RECONNECT(ctrlr_loss_timeout_sec, "-l",
		  "How long to keep reconnecting before detaching; -1 is for ever, 0 one attempt",
		  .min = -1, .max = INT32_MAX),
	RECONNECT(reconnect_delay_sec, "-o", "The pause between two attempts"),
	RECONNECT(fast_io_fail_timeout_sec, "-u",
		  "How long requests wait for a reconnection; 0 is as long as it is tried"),
	{ 0 },
};

#define KEY(...) GYRE_PARAM(struct nvme_key_args, __VA_ARGS__)

#define DHCHAP_PARAMS                                                                  \
	KEY(dhchap_key, "", "The name of the DH-HMAC-CHAP key that proves this host"), \
		KEY(dhchap_ctrlr_key, "", "The name of the key that the target must prove it has")

const struct gyre_param nvme_dhchap_params[] = { DHCHAP_PARAMS, { 0 } };

const struct gyre_param nvme_key_params[] = {
	KEY(psk, "-k", "The name of a pre-shared key in the keyring, which turns TLS on"),
	DHCHAP_PARAMS,
	{ 0 },
};

int nvme_path_apply(const struct nvme_path_args *path, const char *hostnqn,
		    struct gyre_nvme_trid *trid, struct gyre_error *err)
{
	const char *const fields[][2] = {
		{ "trtype", path->trtype },	  { "traddr", path->traddr },
		{ "adrfam", path->adrfam },	  { "trsvcid", path->trsvcid },
		{ "subnqn", path->subnqn },	  { "hostaddr", path->hostaddr },
		{ "hostsvcid", path->hostsvcid }, { "hostnqn", hostnqn },
	};
	int rc = 0;

	for (size_t i = 0; !rc && i < GYRE_ARRAY_SIZE(fields); i++)
		if (fields[i][1])
			rc = gyre_nvme_trid_set(trid, fields[i][0], fields[i][1], err);
	return rc;
}

int nvme_reconnect_check(const struct nvme_reconnect_args *args, struct gyre_error *err)
{
	uint32_t delay = args->reconnect_delay_sec, fail = args->fast_io_fail_timeout_sec;
	int32_t loss = args->ctrlr_loss_timeout_sec;

	if (!loss && (delay || fail))
		return gyre_fail(
			err, -EINVAL,
			"reconnect_delay_sec and fast_io_fail_timeout_sec need a ctrlr_loss_timeout_sec; -1 is for ever");
	if (loss && !delay)
		return gyre_fail(
			err, -EINVAL,
			"ctrlr_loss_timeout_sec %d needs a reconnect_delay_sec of 1 or more", loss);
	if (fail && delay > fail)
		return gyre_fail(err, -EINVAL,
				 "reconnect_delay_sec %u is above fast_io_fail_timeout_sec %u",
				 delay, fail);
	if (loss > 0 && GYRE_MAX(delay, fail) > (uint32_t)loss)
		return gyre_fail(err, -EINVAL, "%s %u is above ctrlr_loss_timeout_sec %d",
				 fail ? "fast_io_fail_timeout_sec" : "reconnect_delay_sec",
				 fail ? fail : delay, loss);
	return 0;
}

#define INHERIT(call, to, from, member) \
	((to)->member = gyre_call_has(call, &(to)->member) ? (to)->member : (from)->member)

int nvme_reconnect_complete(const struct gyre_call *call, struct nvme_reconnect_args *args,
			    struct gyre_error *err)
{
	INHERIT(call, args, &nvme_settings.reconnect, ctrlr_loss_timeout_sec);
	INHERIT(call, args, &nvme_settings.reconnect, reconnect_delay_sec);
	INHERIT(call, args, &nvme_settings.reconnect, fast_io_fail_timeout_sec);
	return nvme_reconnect_check(args, err);
}

void nvme_policy_complete(const struct gyre_call *call, struct nvme_policy *policy,
			  const struct nvme_policy *usual)
{
	INHERIT(call, policy, usual, policy);
	INHERIT(call, policy, usual, selector);
	INHERIT(call, policy, usual, min_io);
}

/* Clients send an empty name for none. */
static int get_key(const char *name, struct gyre_key **key, struct gyre_error *err)
{
	return gyre_key_get(name && name[0] ? name : NULL, key, err);
}

int nvme_keys_get(const struct nvme_key_args *names, struct nvme_keys *keys, struct gyre_error *err)
{
	int rc;

	*keys = (struct nvme_keys){ 0 };
	rc = get_key(names->psk, &keys->psk, err);
	if (!rc)
		rc = get_key(names->dhchap_key, &keys->dhchap_key, err);
	if (!rc)
		rc = get_key(names->dhchap_ctrlr_key, &keys->dhchap_ctrlr_key, err);
	if (!rc && keys->dhchap_ctrlr_key && !keys->dhchap_key)
		rc = gyre_fail(err, -EINVAL, "dhchap_ctrlr_key needs a dhchap_key too");
	if (rc)
		nvme_keys_put(keys);
	return rc;
}

void nvme_keys_put(struct nvme_keys *keys)
{
	gyre_key_put(keys->psk);
	gyre_key_put(keys->dhchap_key);
	gyre_key_put(keys->dhchap_ctrlr_key);
	*keys = (struct nvme_keys){ 0 };
}
