/* Portal groups: the addresses that are listened on. */
#include "iscsi/conn.h"
#include "serve/acceptor.h"

#include <stdio.h>
#include <string.h>

#define MAX_PORTALS 1024

struct portal_args {
	const char *host, *port;
};

struct create_args {
	uint32_t tag;
	struct gyre_structs portals;
	bool private, wait;
};

struct auth_args {
	uint32_t tag;
	struct iscsi_auth auth;
};

static const struct gyre_param portal_params[] = {
	GYRE_PARAM(struct portal_args, host, "", "An address of this machine, or * or [*] for all",
		   .required = true),
	GYRE_PARAM(struct portal_args, port, "", "The TCP port, usually 3260; 0 picks a free one",
		   .required = true),
	{ 0 },
};

static const struct gyre_param create_params[] = {
	GYRE_PARAM(struct create_args, tag, "tag", "The group's number, which initiators see",
		   .required = true, .min = 1, .max = UINT16_MAX),
	GYRE_PARAM(struct create_args, portals, "portals :", "Where to listen, each as HOST:PORT",
		   .required = true, .fields = portal_params, .min = 1, .max = MAX_PORTALS),
	GYRE_PARAM(struct create_args, private, "-p", "Leave it out of discovery"),
	GYRE_PARAM(struct create_args, wait, "-w",
		   "Take the addresses, but accept nobody until iscsi_start_portal_group"),
	{ 0 },
};

static const struct gyre_param auth_params[] = {
	ISCSI_TAG_PARAM(struct auth_args),
	GYRE_INCLUDE(struct auth_args, auth, iscsi_auth_params),
	{ 0 },
};

const char *iscsi_address_format(const union sock_address *address, char text[ISCSI_ADDRESS_SIZE])
{
	struct sock_address_text parts;

	sock_address_format(address, &parts);
	snprintf(text, ISCSI_ADDRESS_SIZE, address->any.sa_family == AF_INET6 ? "[%s]:%s" : "%s:%s",
		 parts.host, parts.port);
	return text;
}

int iscsi_address_resolve(const char *host, const char *port, union sock_address *address,
			  struct gyre_error *err)
{
	unsigned int token = gyre_blocking_begin();
	int rc = sock_resolve(!strcmp(host, "*")     ? "0.0.0.0"
			      : !strcmp(host, "[*]") ? "::"
						     : host,
			      port, AF_UNSPEC, address, err);

	gyre_blocking_end(token);
	return rc;
}

static void stop_listening(struct iscsi_portal_group *group)
{
	group->started = false;
	for (struct iscsi_portal *portal = group->portals; portal < group->portals + group->count;
	     portal++) {
		if (portal->acceptor)
			acceptor_destroy(portal->acceptor);
		portal->acceptor = NULL;
	}
}

static bool came_through(const struct iscsi_session *session, const void *group)
{
	return session->group == group;
}

/* Initiators lose their connections before their disks, and so come back later. */
static void quiesce(void *owner)
{
	stop_listening(owner);
	iscsi_for_each_session(session)
		if (came_through(session, owner))
			iscsi_session_doom(session);
	gyre_run_on_all(NULL, NULL);
}

static int destroy(void *owner, struct gyre_error *err)
{
	struct iscsi_portal_group *group = owner;

	iscsi_maps_forget(group->tag, 0);
	stop_listening(group);
	return iscsi_sessions_end(came_through, group, err);
}

/* Leaves the object open. */
static void describe(const struct iscsi_portal_group *group, struct gyre_json_writer *writer,
		     const char *key)
{
	char text[ISCSI_ADDRESS_SIZE], *colon;

	gyre_json_begin_object(writer, key);
	gyre_json_uint(writer, "tag", group->tag);
	gyre_json_begin_array(writer, "portals");
	for (size_t i = 0; i < group->count; i++) {
		colon = strrchr(iscsi_address_format(&group->portals[i].address, text), ':');
		gyre_json_begin_object(writer, NULL);
		gyre_json_printf(writer, "host", "%.*s", (int)(colon - text), text);
		gyre_json_string(writer, "port", colon + 1);
		gyre_json_end(writer);
	}
	gyre_json_end(writer);
	gyre_json_bool(writer, "private", group->private);
}

/* It starts last, since an initiator that is told that its target is gone may not ask again. */
static void save(void *owner, struct gyre_json_writer *writer)
{
	const struct iscsi_portal_group *group = owner;

	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "method", "iscsi_create_portal_group");
	describe(group, writer, "params");
	gyre_json_bool(writer, "wait", true);
	gyre_json_end(writer);
	gyre_json_end(writer);
	if (group->has_auth)
		gyre_rpc_save_call(writer, "iscsi_portal_group_set_auth",
				   &(struct auth_args){ group->tag, group->auth });
	if (group->started)
		gyre_rpc_save_call(writer, "iscsi_start_portal_group",
				   &(struct iscsi_tag_args){ group->tag });
}

const struct gyre_object_class iscsi_portal_group_class = {
	.size = sizeof(iscsi_portal_group_class),
	.noun = "portal group",
	.destroy = destroy,
	.quiesce = quiesce,
	.release = free,
	.section = "iscsi",
	.save = save,
};

static int portal_open(struct iscsi_portal_group *group, struct iscsi_portal *portal,
		       const struct portal_args *args, struct gyre_error *err)
{
	int rc = iscsi_address_resolve(args->host, args->port, &portal->address, err);
	int fd = rc ?: sock_listen(&portal->address, err);

	if (fd < 0)
		return fd;
	return acceptor_create(fd, sock_address_port(&portal->address), iscsi_conn_accept, group,
			       &portal->acceptor, err);
}

static void start(struct iscsi_portal_group *group)
{
	/* After a quiesce there are no acceptors. */
	for (size_t i = 0; i < group->count && !group->started && group->portals[i].acceptor; i++)
		acceptor_start(group->portals[i].acceptor);
	group->started = true;
}

static int rpc_create(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct create_args *args = arg;
	const struct portal_args *portals = args->portals.items;
	struct iscsi_portal_group *group =
		calloc(1, sizeof(*group) + args->portals.count * sizeof(group->portals[0]));
	int rc;

	if (!group)
		return gyre_fail_nomem(err);
	group->tag = args->tag;
	group->private = args->private;
	group->count = args->portals.count;
	group->sock_options = sock_options_get();
	sock_nics_scan(&group->nics);
	rc = iscsi_group_create(&iscsi_portal_group_class, args->tag, group, &group->object, err);
	if (rc)
		return rc;
	for (size_t i = 0; i < group->count && !rc; i++)
		rc = portal_open(group, &group->portals[i], &portals[i], err);
	if (rc) {
		stop_listening(group);
		gyre_object_discard(group->object);
		return rc;
	}
	if (!args->wait)
		start(group);
	gyre_object_unlock(group->object);
	return 0;
}

static int rpc_start(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct iscsi_tag_args *args = arg;
	struct iscsi_portal_group *group =
		iscsi_group_find(&iscsi_portal_group_class, args->tag, err);

	if (!group)
		return -ENODEV;
	start(group);
	return 0;
}

static int rpc_set_auth(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct auth_args *args = arg;
	struct iscsi_portal_group *group =
		iscsi_group_find(&iscsi_portal_group_class, args->tag, err);
	int rc = group ? iscsi_auth_check(&args->auth, err) : -ENODEV;

	if (rc)
		return rc;
	group->has_auth = true;
	group->auth = args->auth;
	return 0;
}

static int rpc_delete(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return iscsi_group_delete(&iscsi_portal_group_class, ((struct iscsi_tag_args *)args)->tag,
				  err);
}

static int rpc_get(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *writer = gyre_call_result(call);

	gyre_json_begin_array(writer, NULL);
	iscsi_for_each(struct iscsi_portal_group, group, &iscsi_portal_group_class) {
		describe(group, writer, NULL);
		gyre_json_end(writer);
	}
	gyre_json_end(writer);
	return 0;
}

ISCSI_METHOD(iscsi_create_portal_group, rpc_create, create_params,
	     "Creates a group of addresses, and listens on them for iSCSI");
ISCSI_METHOD(iscsi_start_portal_group, rpc_start, iscsi_tag_params,
	     "Lets a portal group that was told to wait accept connections",
	     .stage = GYRE_STAGE_LISTENERS);
ISCSI_METHOD(iscsi_portal_group_set_auth, rpc_set_auth, auth_params,
	     "Sets the authentication that discovery needs at one portal group");
ISCSI_METHOD(iscsi_delete_portal_group, rpc_delete, iscsi_tag_params,
	     "Ends a portal group's connections, and deletes it and its maps");
ISCSI_METHOD(iscsi_get_portal_groups, rpc_get, NULL, "Lists the portal groups",
	     .print = GYRE_PRINT_JSON);
