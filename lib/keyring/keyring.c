/*
 * The named keys, and their methods. A key that is removed while in use loses its text but keeps
 * its name, so its users fail closed, and behave the same after a restart from a saved config.
 */
#include "keyring/file.h"

#include <gyre/keyring.h>
#include <gyre/object.h>
#include <gyre/rpc.h>
#include <stdlib.h>
#include <string.h>

struct gyre_key {
	struct gyre_object *object;
	unsigned int users;
	bool removed;
	char *path;
	char text[GYRE_KEY_SIZE];
};

struct key_args {
	const char *name, *path;
};

static void key_release(void *owner)
{
	struct gyre_key *key = owner;

	explicit_bzero(key->text, sizeof(key->text));
	free(key->path);
	free(key);
}

static void key_save(void *owner, struct gyre_json_writer *writer)
{
	const struct gyre_key *key = owner;

	if (!key->removed)
		gyre_rpc_save_call(writer, "keyring_file_add_key",
				   &(struct key_args){ gyre_key_name(key), key->path });
}

static const struct gyre_object_class key_class = {
	.size = sizeof(key_class),
	.noun = "key",
	.release = key_release,
	.section = "keyring",
	.save = key_save,
};

static int fail_removed(const struct gyre_key *key, struct gyre_error *err)
{
	return gyre_fail(err, -ENOKEY, "key \"%s\" has been removed; see keyring_file_add_key",
			 gyre_key_name(key));
}

int gyre_key_get(const char *name, struct gyre_key **key, struct gyre_error *err)
{
	struct gyre_object *object;
	struct gyre_key *found;

	*key = NULL;
	if (!name)
		return 0;
	/* A common slip, which must not put the secret in a reply. */
	if (strncmp(name, "DHHC-1:", 7) == 0 || strncmp(name, "NVMeTLSkey-1:", 13) == 0)
		return gyre_fail(err, -ENOKEY,
				 "give a key's name, not its text; see keyring_file_add_key");
	object = gyre_object_find(&key_class, name, err);
	if (!object)
		return gyre_fail(err, -ENOKEY, "%s", err ? err->message : "");
	found = gyre_object_owner(object);
	if (found->removed)
		return fail_removed(found, err);
	gyre_object_get(object);
	found->users++;
	*key = found;
	return 0;
}

void gyre_key_put(struct gyre_key *key)
{
	if (!key)
		return;
	/* No key is busy across a wait, so the lock is free. */
	if (!--key->users && key->removed && !gyre_object_lock(key->object, NULL))
		gyre_object_destroy(key->object, NULL);
	gyre_object_put(key->object);
}

const char *gyre_key_name(const struct gyre_key *key)
{
	return key ? gyre_object_name(key->object) : NULL;
}

int gyre_key_read(const struct gyre_key *key, char text[GYRE_KEY_SIZE], struct gyre_error *err)
{
	text[0] = '\0';
	if (key && key->removed)
		return fail_removed(key, err);
	if (key)
		memcpy(text, key->text, GYRE_KEY_SIZE);
	return 0;
}

/* A removed key of that name, or else a new one. */
static int find_vacancy(const char *name, struct gyre_key **key, struct gyre_error *err)
{
	struct gyre_object *object = gyre_object_find(&key_class, name, NULL);
	int rc;

	*key = object ? gyre_object_owner(object) : NULL;
	if (*key && (*key)->removed)
		return 0;
	*key = calloc(1, sizeof(**key));
	if (!*key)
		return gyre_fail_nomem(err);
	rc = gyre_object_create(&key_class, name, *key, &(*key)->object, err);
	if (rc)
		free(*key);
	else
		gyre_object_unlock((*key)->object);
	return rc;
}

static int key_add(const struct key_args *args, const char *text, struct gyre_error *err)
{
	char *path = strdup(args->path);
	struct gyre_key *key;
	int rc = path ? find_vacancy(args->name, &key, err) : gyre_fail_nomem(err);

	if (rc) {
		free(path);
		return rc;
	}
	free(key->path);
	key->path = path;
	key->removed = false;
	memcpy(key->text, text, GYRE_KEY_SIZE);
	return 0;
}

static int rpc_add(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct key_args *args = arg;
	char text[GYRE_KEY_SIZE] = "";
	unsigned int token;
	int rc;

	/* A saved config may be loaded from another directory. */
	if (args->path[0] != '/')
		return gyre_fail(err, -EPERM, "path must be absolute");
	token = gyre_blocking_begin();
	rc = key_file_read(args->path, text, err);
	gyre_blocking_end(token);
	if (!rc)
		rc = key_add(args, text, err);
	explicit_bzero(text, sizeof(text));
	return rc;
}

static int rpc_remove(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_key *key;
	int rc = gyre_key_get(((const struct key_args *)args)->name, &key, err);

	if (!key)
		return rc;
	key->removed = true;
	explicit_bzero(key->text, sizeof(key->text));
	gyre_key_put(key);
	return 0;
}

static int rpc_list(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *result = gyre_call_result(call);
	const struct gyre_object *object = NULL;

	gyre_json_begin_array(result, NULL);
	while ((object = gyre_object_next(&key_class, object))) {
		const struct gyre_key *key = gyre_object_owner(object);

		gyre_json_begin_object(result, NULL);
		gyre_json_string(result, "name", gyre_key_name(key));
		gyre_json_string(result, "module", "keyring_file");
		gyre_json_bool(result, "removed", key->removed);
		gyre_json_bool(result, "probed", false);
		gyre_json_uint(result, "refcnt", key->users + !key->removed);
		gyre_json_string(result, "path", key->path);
		gyre_json_end(result);
	}
	gyre_json_end(result);
	return 0;
}

#define NAME_PARAM \
	GYRE_PARAM(struct key_args, name, "name", "What other methods call it", .required = true)

static const struct gyre_param add_params[] = {
	NAME_PARAM,
	GYRE_PARAM(struct key_args, path, "path",
		   "The absolute path of a file that only this user can read", .required = true),
	{ 0 },
};

static const struct gyre_param remove_params[] = { NAME_PARAM, { 0 } };

static const struct gyre_param linux_params[] = { GYRE_UNSUPPORTED(enable, "-e", false), { 0 } };

GYRE_METHOD(keyring_file_add_key, rpc_add, add_params,
	    "Reads a secret from a file, and gives it a name", .stage = GYRE_STAGE_OPTIONS);
GYRE_METHOD(keyring_file_remove_key, rpc_remove, remove_params,
	    "Forgets a secret, so that handshakes which need it fail from now on");
GYRE_METHOD(keyring_get_keys, rpc_list, NULL, "Lists the keys' names and files",
	    .print = GYRE_PRINT_JSON);
GYRE_METHOD(keyring_linux_set_options, NULL, linux_params,
	    "Accepted with the kernel's keyring off; Gyre reads keys from files");
