/* Connections to Ceph clusters, and those that are registered by name for bdevs to share. */
#include "ceph.h"

#include <gyre/log.h>
#include <stdlib.h>
#include <string.h>

/* Ceph ignores the spaces around an option's name. */
static bool is_secret(const char *option)
{
	const char *word = option + strspn(option, " \t\r\n");

	return (!strncmp(word, "key", 3) && !word[3 + strspn(word + 3, " \t\r\n")]) ||
	       strstr(option, "secret") || strstr(option, "password");
}

void ceph_args_write(struct gyre_json_writer *writer, const struct gyre_param *params,
		     const void *args, const char *key, const struct gyre_map *config)
{
	gyre_args_write(writer, params, args);
	if (!config->keys.count)
		return;
	gyre_json_begin_object(writer, key);
	for (size_t i = 0; i < config->keys.count; i++) {
		if (!is_secret(config->keys.items[i]) || gyre_rpc_saves_state(writer))
			gyre_json_string(writer, config->keys.items[i], config->values.items[i]);
	}
	gyre_json_end(writer);
}

/* The threads that Ceph starts take after the caller. */
static int confine(const char *mask, struct gyre_error *err)
{
	struct gyre_error cause;
	int rc = gyre_thread_confine(mask, &cause);

	return rc ? gyre_fail(err, rc, "core_mask: %s", cause.message) : 0;
}

/* No error shows a value, which may be a key. */
static int set_option(rados_t rados, const char *option, const char *value, struct gyre_error *err)
{
	int rc = ceph.rados_conf_set(rados, option, value);

	if (rc == -ENOENT)
		return gyre_fail(err, -EINVAL, "Ceph has no option \"%.100s\"", option);
	if (rc)
		return gyre_fail(err, -EINVAL, "Ceph refuses the value of its option \"%.100s\"",
				 option);
	if (is_secret(option))
		gyre_log(
			GYRE_LOG_NOTICE,
			"Ceph's option \"%s\" is a secret, so it is not in a saved config; a keyring's path would be",
			option);
	return 0;
}

static int configure(rados_t rados, const struct cluster_args *args, struct gyre_error *err)
{
	/* Ceph's own complaints quote a key that they cannot decode. */
	int rc = set_option(rados, "err_to_stderr", "false", err);

	if (rc)
		return rc;
	rc = ceph.rados_conf_read_file(rados, args->config_file);
	if (rc && args->config_file)
		return gyre_fail(err, rc, "Ceph cannot read config_file %s: %s", args->config_file,
				 strerror(-rc));
	rc = args->key_file ? set_option(rados, "keyring", args->key_file, err) : 0;
	for (size_t i = 0; !rc && i < args->config.keys.count; i++)
		rc = set_option(rados, args->config.keys.items[i], args->config.values.items[i],
				err);
	return rc;
}

int cluster_connect(void *arg, struct gyre_error *err)
{
	struct cluster *cluster = arg;
	const struct cluster_args *args = cluster->args;
	int rc = args->core_mask ? confine(args->core_mask, err) : 0;

	if (rc || (rc = ceph_load(err)))
		return rc;
	rc = ceph.rados_create(&cluster->rados, args->user_id);
	if (rc)
		return gyre_fail(err, rc, "cannot start a Ceph client: %s", strerror(-rc));
	rc = configure(cluster->rados, args, err);
	if (rc)
		return rc;
	rc = ceph.rados_connect(cluster->rados);
	if (rc)
		return gyre_fail(
			err, rc,
			"cannot connect to Ceph as client.%s: %s; check mon_host and the keyring",
			args->user_id ? args->user_id : "admin", strerror(-rc));
	return 0;
}

struct cluster *cluster_create(const struct cluster_args *args)
{
	struct cluster *cluster = calloc(1, sizeof(*cluster));

	if (!cluster || !(cluster->args = gyre_args_copy(cluster_params, args))) {
		free(cluster);
		return NULL;
	}
	cluster->holders = 1;
	return cluster;
}

int cluster_put(void *arg, struct gyre_error *err)
{
	struct cluster *cluster = arg;

	if (--cluster->holders)
		return 0;
	if (cluster->rados)
		ceph.rados_shutdown(cluster->rados);
	gyre_args_free(cluster->args);
	free(cluster);
	return 0;
}

/* It outlives its hold on the cluster, for whoever still has a reference to the object. */
struct registration {
	struct cluster *cluster;
};

static int registration_destroy(void *owner, struct gyre_error *err)
{
	struct registration *registration = owner;
	struct cluster *cluster = registration->cluster;

	registration->cluster = NULL;
	errand_release(NULL, cluster_put, cluster);
	return 0;
}

static void describe(const struct cluster *cluster, const char *name_key,
		     struct gyre_json_writer *writer)
{
	struct cluster_args args = *cluster->args;

	gyre_json_string(writer, name_key, args.name);
	args.name = NULL;
	ceph_args_write(writer, cluster_params, &args, "config_param", &args.config);
}

static void registration_save(void *owner, struct gyre_json_writer *writer)
{
	const struct registration *registration = owner;

	if (!registration->cluster)
		return;
	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "method", "bdev_rbd_register_cluster");
	gyre_json_begin_object(writer, "params");
	describe(registration->cluster, "name", writer);
	gyre_json_end(writer);
	gyre_json_end(writer);
}

static const struct gyre_object_class registration_class = {
	.size = sizeof(registration_class),
	.noun = "Ceph cluster",
	.destroy = registration_destroy,
	.release = free,
	.section = "bdev",
	.save = registration_save,
};

static struct cluster *cluster_of(const struct gyre_object *object)
{
	return ((struct registration *)gyre_object_owner(object))->cluster;
}

static struct cluster *cluster_find(const char *name, struct gyre_error *err)
{
	struct gyre_object *object = gyre_object_find(&registration_class, name, err);

	if (object && !cluster_of(object))
		gyre_error_set(err, -ENODEV, "Ceph cluster \"%s\" is being unregistered", name);
	return object ? cluster_of(object) : NULL;
}

struct cluster *cluster_get(const char *name, struct gyre_error *err)
{
	struct cluster *cluster = cluster_find(name, err);

	if (cluster)
		cluster->holders++;
	return cluster;
}

int cluster_register(const struct cluster_args *args, struct gyre_error *err)
{
	struct registration *registration = calloc(1, sizeof(*registration));
	struct errand *errand = NULL;
	struct gyre_object *object;
	struct cluster *cluster;
	int rc;

	if (!registration)
		return gyre_fail_nomem(err);
	rc = gyre_object_create(&registration_class, args->name, registration, &object, err);
	if (rc) {
		free(registration);
		return rc;
	}
	cluster = cluster_create(args);
	rc = cluster ? errand_run(&errand, cluster_connect, cluster, err) : gyre_fail_nomem(err);
	if (rc) {
		gyre_object_discard(object);
		if (cluster)
			errand_release(errand, cluster_put, cluster);
		return rc;
	}
	registration->cluster = cluster;
	gyre_object_unlock(object);
	return 0;
}

int cluster_unregister(const char *name, struct gyre_error *err)
{
	struct gyre_object *object = gyre_object_find(&registration_class, name, err);
	int rc = object ? gyre_object_lock(object, err) : -ENODEV;
	unsigned int images;

	if (rc)
		return rc;
	images = cluster_of(object)->holders - 1;
	if (!images)
		return gyre_object_destroy(object, err);
	gyre_object_unlock(object);
	return gyre_fail(err, -EBUSY,
			 "Ceph cluster \"%s\" has %u open image(s); delete their bdevs first", name,
			 images);
}

static void report_one(const struct cluster *cluster, struct gyre_json_writer *writer)
{
	gyre_json_begin_object(writer, NULL);
	describe(cluster, "cluster_name", writer);
	gyre_json_end(writer);
}

int cluster_report(const char *name, struct gyre_json_writer *writer, struct gyre_error *err)
{
	struct gyre_object *object = NULL;

	if (name) {
		const struct cluster *cluster = cluster_find(name, err);

		if (cluster)
			report_one(cluster, writer);
		return cluster ? 0 : -ENODEV;
	}
	gyre_json_begin_array(writer, NULL);
	while ((object = gyre_object_next(&registration_class, object))) {
		if (cluster_of(object))
			report_one(cluster_of(object), writer);
	}
	gyre_json_end(writer);
	return 0;
}
