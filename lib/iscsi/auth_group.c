/* Auth groups, which hold CHAP secrets, and the settings that say when one is needed. */
#include "iscsi/iscsi.h"

#include <stdlib.h>
#include <string.h>

#define MAX_SECRETS 1024

struct group_args {
	uint32_t tag;
	struct gyre_structs secrets;
};

struct secret_args {
	uint32_t tag;
	struct iscsi_secret secret;
};

struct auth_group {
	struct gyre_object *object;
	struct group_args *args;
};

const struct gyre_param iscsi_auth_params[] = {
	GYRE_PARAM(struct iscsi_auth, disable_chap, "-d ?", "Never use CHAP"),
	GYRE_PARAM(struct iscsi_auth, require_chap, "-r ?", "Admit only those that pass CHAP"),
	GYRE_PARAM(struct iscsi_auth, mutual_chap, "-m ?",
		   "Admit only those that challenge the target too; needs require_chap"),
	GYRE_PARAM(struct iscsi_auth, chap_group, "-g",
		   "The auth group with the secrets; 0 for none", .max = INT32_MAX),
	{ 0 },
};

static const struct gyre_param secret_params[] = {
	GYRE_PARAM(struct iscsi_secret, user, "-u", "The initiator's CHAP name", .required = true,
		   .max = ISCSI_CHAP_TEXT_MAX),
	GYRE_PARAM(struct iscsi_secret, secret, "-s", "The initiator's secret", .required = true,
		   .secret = true, .max = ISCSI_CHAP_TEXT_MAX),
	GYRE_PARAM(struct iscsi_secret, muser, "-m", "The target's name, for mutual CHAP",
		   .max = ISCSI_CHAP_TEXT_MAX),
	GYRE_PARAM(struct iscsi_secret, msecret, "-r", "The target's secret, for mutual CHAP",
		   .secret = true, .max = ISCSI_CHAP_TEXT_MAX),
	{ 0 },
};

static const struct gyre_param create_params[] = {
	ISCSI_TAG_PARAM(struct group_args),
	GYRE_PARAM(struct group_args, secrets, "-c",
		   "Its users, as \"user:U secret:S muser:U msecret:S\" with commas between",
		   .fields = secret_params, .secret = true, .max = MAX_SECRETS),
	{ 0 },
};

int iscsi_auth_check(const struct iscsi_auth *auth, struct gyre_error *err)
{
	if (auth->disable_chap && auth->require_chap)
		return gyre_fail(err, -EINVAL, "give disable_chap or require_chap, not both");
	if (auth->mutual_chap && !auth->require_chap)
		return gyre_fail(err, -EINVAL, "mutual_chap needs require_chap");
	return 0;
}

static void args_free(struct group_args *args)
{
	const struct iscsi_secret *secrets = args ? args->secrets.items : NULL;

	for (size_t i = 0; secrets && i < args->secrets.count; i++) {
		explicit_bzero((char *)secrets[i].secret, strlen(secrets[i].secret));
		if (secrets[i].msecret)
			explicit_bzero((char *)secrets[i].msecret, strlen(secrets[i].msecret));
	}
	gyre_args_free(args);
}

static void release(void *owner)
{
	struct auth_group *group = owner;

	args_free(group->args);
	free(group);
}

static void save(void *owner, struct gyre_json_writer *writer)
{
	const struct auth_group *group = owner;

	gyre_rpc_save_call(writer, "iscsi_create_auth_group", group->args);
}

static const struct gyre_object_class auth_group_class = {
	.size = sizeof(auth_group_class),
	.noun = "auth group",
	.release = release,
	.section = "iscsi",
	.save = save,
};

static const struct iscsi_secret *find_user(const struct iscsi_secret *secrets, size_t count,
					    const char *user)
{
	for (size_t i = 0; i < count; i++)
		if (!strcmp(secrets[i].user, user))
			return &secrets[i];
	return NULL;
}

const struct iscsi_secret *iscsi_secret_find(uint32_t tag, const char *user)
{
	const struct auth_group *group = iscsi_group_find(&auth_group_class, tag, NULL);

	return group ? find_user(group->args->secrets.items, group->args->secrets.count, user)
		     : NULL;
}

/* Empty strings stand for none. */
static int check_secrets(struct iscsi_secret *secrets, size_t count, struct gyre_error *err)
{
	if (count > MAX_SECRETS)
		return gyre_fail(err, -ENOSPC, "an auth group has at most %d users", MAX_SECRETS);
	for (size_t i = 0; i < count; i++) {
		struct iscsi_secret *secret = &secrets[i];

		if (secret->muser && !*secret->muser)
			secret->muser = NULL;
		if (secret->msecret && !*secret->msecret)
			secret->msecret = NULL;
		if (find_user(secrets, i, secret->user))
			return gyre_fail(err, -EEXIST, "user \"%s\" already exists", secret->user);
		if (!secret->muser != !secret->msecret)
			return gyre_fail(err, -EINVAL,
					 "user \"%s\" needs muser and msecret, or neither",
					 secret->user);
		/* RFC 7143, 9.2.1: the target's answer would then do as the initiator's. */
		if (secret->msecret && !strcmp(secret->secret, secret->msecret))
			return gyre_fail(err, -EINVAL,
					 "user \"%s\" needs an msecret that is not its secret",
					 secret->user);
	}
	return 0;
}

static int set_args(struct auth_group *group, const struct group_args *args, struct gyre_error *err)
{
	int rc = check_secrets(args->secrets.items, args->secrets.count, err);
	struct group_args *copy;

	if (rc)
		return rc;
	copy = gyre_args_copy(create_params, args);
	if (!copy)
		return gyre_fail_nomem(err);
	args_free(group->args);
	group->args = copy;
	return 0;
}

static int rpc_create(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	struct auth_group *group = calloc(1, sizeof(*group));
	const struct group_args *args = arg;
	int rc = group ? set_args(group, args, err) : gyre_fail_nomem(err);

	if (rc) {
		free(group);
		return rc;
	}
	rc = iscsi_group_create(&auth_group_class, args->tag, group, &group->object, err);
	if (!rc)
		gyre_object_unlock(group->object);
	return rc;
}

/* Adds the secret, or removes its user's if it has only that. */
static int rpc_change(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct secret_args *args = arg;
	struct auth_group *group = iscsi_group_find(&auth_group_class, args->tag, err);
	const struct iscsi_secret *old, *unwanted = NULL;
	struct iscsi_secret *secrets;
	size_t count = 0;
	int rc;

	if (!group)
		return -ENODEV;
	if (!args->secret.secret && !(unwanted = iscsi_secret_find(args->tag, args->secret.user)))
		return gyre_fail(err, -ENOENT, "auth group %u has no user \"%s\"", args->tag,
				 args->secret.user);
	secrets = calloc(group->args->secrets.count + 1, sizeof(*secrets));
	if (!secrets)
		return gyre_fail_nomem(err);
	old = group->args->secrets.items;
	for (size_t i = 0; i < group->args->secrets.count; i++)
		if (&old[i] != unwanted)
			secrets[count++] = old[i];
	if (!unwanted)
		secrets[count++] = args->secret;
	rc = set_args(group, &(struct group_args){ args->tag, { count, secrets } }, err);
	free(secrets);
	return rc;
}

static int rpc_delete(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return iscsi_group_delete(&auth_group_class, ((struct iscsi_tag_args *)args)->tag, err);
}

static int rpc_get(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *writer = gyre_call_result(call);

	gyre_json_begin_array(writer, NULL);
	iscsi_for_each(struct auth_group, group, &auth_group_class) {
		const struct iscsi_secret *secrets = group->args->secrets.items;

		gyre_json_begin_object(writer, NULL);
		gyre_json_uint(writer, "tag", group->args->tag);
		gyre_json_begin_array(writer, "secrets");
		for (size_t i = 0; i < group->args->secrets.count; i++) {
			gyre_json_begin_object(writer, NULL);
			gyre_args_write(writer, secret_params, &secrets[i]);
			gyre_json_end(writer);
		}
		gyre_json_end(writer);
		gyre_json_end(writer);
	}
	gyre_json_end(writer);
	return 0;
}

static const struct gyre_param add_params[] = {
	ISCSI_TAG_PARAM(struct secret_args),
	GYRE_INCLUDE(struct secret_args, secret, secret_params),
	{ 0 },
};

static const struct gyre_param remove_params[] = {
	ISCSI_TAG_PARAM(struct secret_args),
	GYRE_PARAM(struct secret_args, secret.user, "-u", "The initiator's CHAP name",
		   .name = "user", .required = true),
	{ 0 },
};

ISCSI_METHOD(iscsi_create_auth_group, rpc_create, create_params, "Creates a group of CHAP secrets");
ISCSI_METHOD(iscsi_delete_auth_group, rpc_delete, iscsi_tag_params,
	     "Deletes a group of CHAP secrets; sessions that have logged in go on");
ISCSI_METHOD(iscsi_auth_group_add_secret, rpc_change, add_params, "Adds a user to an auth group");
ISCSI_METHOD(iscsi_auth_group_remove_secret, rpc_change, remove_params,
	     "Removes a user from an auth group; sessions that have logged in go on");
ISCSI_METHOD(iscsi_get_auth_groups, rpc_get, NULL,
	     "Lists the auth groups and their users, without the secrets",
	     .print = GYRE_PRINT_JSON);
