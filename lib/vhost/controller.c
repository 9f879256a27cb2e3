/* What both kinds of controller share: a name, cores, a socket, and one way to end. */
#include "vhost/vhost.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

struct gyre_list vhost_controllers = GYRE_LIST_INIT(vhost_controllers);

static int core_on_cpu(unsigned int cpu)
{
	for (unsigned int core = 0; core < gyre_core_count(); core++) {
		struct gyre_core_info info = { .size = sizeof(info) };

		gyre_core_get_info(core, &info);
		if (info.cpu == cpu)
			return core;
	}
	return -1;
}

static int apply_cpumask(struct vhost_controller *controller, const char *cpumask,
			 struct gyre_error *err)
{
	struct cpus cpus;
	int rc;

	if (!cpumask)
		return 0;
	controller->cpumask = strdup(cpumask);
	rc = controller->cpumask ? cpus_parse(cpumask, &cpus, err) : gyre_fail_nomem(err);
	for (unsigned int core = 0; core < gyre_core_count(); core++)
		controller->excluded[core] = true;
	for (unsigned int i = 0; !rc && i < cpus.count; i++) {
		int core = core_on_cpu(cpus.cpu[i]);

		if (core < 0)
			return gyre_fail(
				err, -EINVAL,
				"cpumask %s has CPU %u, where no reactor runs; keep it within the daemon's -m",
				cpumask, cpus.cpu[i]);
		controller->excluded[core] = false;
	}
	return rc;
}

static int set_up(struct vhost_controller *controller, const struct vhost_controller_args *args,
		  struct gyre_error *err)
{
	size_t length = snprintf(controller->path, sizeof(controller->path), "%s%s",
				 vhost_socket_dir, args->ctrlr);

	if (length >= sizeof(controller->path))
		return gyre_fail(
			err, -EINVAL,
			"the socket's path, %s%s, has more than %zu bytes; shorten ctrlr or -S",
			vhost_socket_dir, args->ctrlr, sizeof(controller->path) - 1);
	gyre_list_for_each(struct vhost_controller, other, &vhost_controllers, link)
		if (!strcmp(other->name, args->ctrlr))
			return gyre_fail(err, -EEXIST, "vhost controller \"%s\" already exists",
					 args->ctrlr);
	return apply_cpumask(controller, args->cpumask, err)
		       ?: gyre_object_create(&controller->kind->cls, args->ctrlr, controller,
					     &controller->object, err);
}

int vhost_controller_create(const struct vhost_kind *kind, const struct vhost_controller_args *args,
			    struct vhost_controller **result, struct gyre_error *err)
{
	struct vhost_controller *controller = calloc(1, sizeof(*controller));
	int rc;

	if (!controller)
		return gyre_fail_nomem(err);
	controller->kind = kind;
	controller->iops_threshold = 60000;
	rc = set_up(controller, args, err);
	if (rc) {
		vhost_controller_release(controller);
		return rc;
	}
	controller->name = gyre_object_name(controller->object);
	gyre_list_append(&vhost_controllers, &controller->link);
	*result = controller;
	return 0;
}

int vhost_controller_commit(struct vhost_controller *controller, int rc)
{
	if (!rc) {
		controller->listed = true;
		gyre_object_unlock(controller->object);
		return 0;
	}
	vhost_controller_destroy(controller, NULL); /* it has had no I/O, so this cannot fail */
	gyre_object_discard(controller->object);
	return rc;
}

struct vhost_controller *vhost_controller_find(const struct vhost_kind *kind, const char *name,
					       struct gyre_error *err)
{
	struct gyre_suggestion suggestion = { .wrong = name };

	gyre_list_for_each(struct vhost_controller, controller, &vhost_controllers, link) {
		if (!controller->listed)
			continue;
		if (strcmp(controller->name, name) && strcmp(controller->path, name)) {
			gyre_suggest(&suggestion, controller->name);
			continue;
		}
		if (!kind || controller->kind == kind)
			return controller;
		gyre_fail(err, -EINVAL, "vhost controller \"%s\" is not a SCSI controller", name);
		return NULL;
	}
	gyre_fail(err, -ENODEV, "no vhost controller named \"%s\"%s", name, suggestion.text);
	return NULL;
}

int vhost_controller_lock(const struct vhost_kind *kind, const char *name,
			  struct vhost_controller **result, struct gyre_error *err)
{
	*result = vhost_controller_find(kind, name, err);
	return *result ? gyre_object_lock((*result)->object, err) : err->code;
}

/* Makes way for the socket, and finds out why it cannot be made: DPDK only logs that. */
static int clear_path(const char *path, struct gyre_error *err)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int rc = 0, fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct stat file;

	if (fd < 0)
		return gyre_fail_errno(err, "cannot create the socket %s", path);
	memcpy(address.sun_path, path, sizeof(address.sun_path));
	/* A datagram is refused by a stale file, and is of the wrong type for a live socket. */
	if (!lstat(path, &file) && S_ISSOCK(file.st_mode) &&
	    connect(fd, (struct sockaddr *)&address, sizeof(address)) && errno == ECONNREFUSED)
		unlink(path);
	if (!bind(fd, (struct sockaddr *)&address, sizeof(address)))
		unlink(path);
	else if (errno == EADDRINUSE)
		rc = gyre_fail(
			err, -EEXIST,
			"%s already exists, and is no stale socket; choose another ctrlr or -S",
			path);
	else
		rc = gyre_fail_errno(err, "cannot create the socket %s", path);
	close(fd);
	return rc;
}

int vhost_controller_start(struct vhost_controller *controller, struct gyre_error *err)
{
	int rc = 0;

	if (!controller->started)
		rc = clear_path(controller->path, err) ?: vhost_socket_open(controller, err);
	controller->started = !rc;
	return rc;
}

static int end_sessions(struct vhost_controller *controller, struct gyre_error *err)
{
	int rc = 0;

	vhost_socket_close(controller);
	for (unsigned int slot = 0; slot < VHOST_MAX_SESSIONS && !rc; slot++)
		if (controller->sessions[slot])
			rc = vhost_session_destroy(controller->sessions[slot], err);
	return rc;
}

/* Guests then wait for the next daemon, and see no disk vanish. A failure recurs in destroy. */
void vhost_controller_quiesce(void *owner)
{
	end_sessions(owner, NULL);
}

int vhost_controller_destroy(void *owner, struct gyre_error *err)
{
	struct vhost_controller *controller = owner;
	int rc = end_sessions(controller, err) ?: controller->kind->close(controller, err);

	if (!rc)
		gyre_list_remove(&controller->link);
	return rc;
}

void vhost_controller_release(void *owner)
{
	struct vhost_controller *controller = owner;

	free(controller->cpumask);
	free(controller);
}

int vhost_controller_delete(const char *name, struct gyre_error *err)
{
	struct vhost_controller *controller;
	int rc = vhost_controller_lock(NULL, name, &controller, err);

	if (rc)
		return rc;
	for (unsigned int slot = 0; slot < VHOST_MAX_SESSIONS; slot++) {
		if (controller->sessions[slot] && controller->sessions[slot]->vid >= 0) {
			gyre_object_unlock(controller->object);
			return gyre_fail(
				err, -EBUSY,
				"a virtual machine is connected to \"%s\"; remove its device first",
				name);
		}
	}
	return gyre_object_destroy(controller->object, err);
}
