/* Who reaches a target node, and where: its maps, its redirections, and asking sessions to go. */
#include "iscsi/conn.h"

#include <string.h>

struct maps_args {
	const char *name;
	struct gyre_structs pg_ig_maps;
};

struct portal_args {
	const char *name;
	uint32_t pg_tag;
	const char *redirect_host, *redirect_port;
};

struct redirect {
	struct gyre_list link;
	uint32_t pg_tag;
	union sock_address address;
};

const struct gyre_param iscsi_map_params[] = {
	GYRE_PARAM(struct iscsi_map, pg_tag, "", "The portal group", .required = true, .min = 1),
	GYRE_PARAM(struct iscsi_map, ig_tag, "", "The initiator group", .required = true, .min = 1),
	{ 0 },
};

static bool has_map(const struct iscsi_map *maps, size_t count, const struct iscsi_map *map)
{
	for (size_t i = 0; i < count; i++)
		if (maps[i].pg_tag == map->pg_tag && maps[i].ig_tag == map->ig_tag)
			return true;
	return false;
}

static bool has_portal_group(const struct iscsi_target *target, uint32_t pg_tag)
{
	for (size_t i = 0; i < target->map_count; i++)
		if (target->maps[i].pg_tag == pg_tag)
			return true;
	return false;
}

int iscsi_maps_add(struct iscsi_target *target, const struct gyre_structs *maps,
		   struct gyre_error *err)
{
	const struct iscsi_map *map = maps->items;
	size_t count = target->map_count;

	if (count + maps->count > ISCSI_MAX_MAPS)
		return gyre_fail(err, -ENOSPC, "a target node has at most %d maps", ISCSI_MAX_MAPS);
	for (size_t i = 0; i < maps->count; i++, map++) {
		if (!iscsi_group_find(&iscsi_portal_group_class, map->pg_tag, err) ||
		    !iscsi_group_find(&iscsi_initiator_group_class, map->ig_tag, err))
			return -ENODEV;
		if (has_map(target->maps, count, map))
			return gyre_fail(err, -EEXIST, "map %u:%u already exists", map->pg_tag,
					 map->ig_tag);
		target->maps[count++] = *map;
	}
	target->map_count = count;
	return 0;
}

static void redirect_remove(struct redirect *redirect)
{
	gyre_list_remove(&redirect->link);
	free(redirect);
}

/* Removes the maps that are listed or have one of the tags, and any redirection left over. */
static void maps_remove(struct iscsi_target *target, const struct gyre_structs *listed,
			uint32_t pg_tag, uint32_t ig_tag)
{
	size_t kept = 0;

	for (struct iscsi_map *map = target->maps; map < target->maps + target->map_count; map++)
		if (map->pg_tag != pg_tag && map->ig_tag != ig_tag &&
		    !has_map(listed->items, listed->count, map))
			target->maps[kept++] = *map;
	target->map_count = kept;
	gyre_list_for_each_safe(struct redirect, redirect, &target->redirects, link)
		if (!has_portal_group(target, redirect->pg_tag))
			redirect_remove(redirect);
}

void iscsi_maps_forget(uint32_t pg_tag, uint32_t ig_tag)
{
	iscsi_for_each(struct iscsi_target, target, &iscsi_target_class)
		maps_remove(target, &(struct gyre_structs){ 0 }, pg_tag, ig_tag);
}

bool iscsi_target_admits(const struct iscsi_target *target, uint32_t pg_tag, const char *initiator,
			 const union sock_address *address)
{
	enum iscsi_verdict verdict = ISCSI_UNNAMED;

	for (size_t i = 0; i < target->map_count && verdict == ISCSI_UNNAMED; i++)
		if (target->maps[i].pg_tag == pg_tag)
			verdict = iscsi_initiator_judge(target->maps[i].ig_tag, initiator, address);
	return verdict == ISCSI_ADMITTED;
}

static bool is_unwelcome(const struct iscsi_session *session, const void *unused)
{
	return session->target && !iscsi_target_admits(session->target, session->group->tag,
						       session->initiator, &session->peer);
}

int iscsi_access_enforce(struct gyre_error *err)
{
	return iscsi_sessions_end(is_unwelcome, NULL, err);
}

static int rpc_add_maps(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct maps_args *args = arg;
	struct iscsi_target *target = iscsi_target_named(args->name, err);

	return target ? iscsi_maps_add(target, &args->pg_ig_maps, err) : -ENODEV;
}

static int rpc_remove_maps(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct maps_args *args = arg;
	struct iscsi_target *target = iscsi_target_named(args->name, err);
	const struct iscsi_map *maps = args->pg_ig_maps.items;

	if (!target)
		return -ENODEV;
	for (size_t i = 0; i < args->pg_ig_maps.count; i++)
		if (!has_map(target->maps, target->map_count, &maps[i]))
			return gyre_fail(err, -ENOENT, "%s has no map %u:%u", target->name,
					 maps[i].pg_tag, maps[i].ig_tag);
	maps_remove(target, &args->pg_ig_maps, 0, 0);
	return iscsi_access_enforce(err);
}

static struct redirect *redirect_of(const struct iscsi_target *target, uint32_t pg_tag)
{
	gyre_list_for_each(struct redirect, redirect, &target->redirects, link)
		if (redirect->pg_tag == pg_tag)
			return redirect;
	return NULL;
}

const union sock_address *iscsi_redirect_find(const struct iscsi_target *target, uint32_t pg_tag)
{
	const struct redirect *redirect = redirect_of(target, pg_tag);

	return redirect ? &redirect->address : NULL;
}

void iscsi_redirects_save(const struct iscsi_target *target, struct gyre_json_writer *writer)
{
	struct sock_address_text text;

	gyre_list_for_each(struct redirect, redirect, &target->redirects, link) {
		sock_address_format(&redirect->address, &text);
		gyre_rpc_save_call(writer, "iscsi_target_node_set_redirect",
				   &(struct portal_args){ target->name, redirect->pg_tag, text.host,
							  text.port });
	}
}

void iscsi_redirects_free(struct iscsi_target *target)
{
	gyre_list_for_each_safe(struct redirect, redirect, &target->redirects, link)
		redirect_remove(redirect);
}

static int redirect_set(struct iscsi_target *target, const struct iscsi_portal_group *group,
			const union sock_address *address, struct gyre_error *err)
{
	struct redirect *redirect = redirect_of(target, group->tag);

	if (group->private)
		return gyre_fail(err, -EINVAL, "portal group %u is private, and so cannot redirect",
				 group->tag);
	if (sock_address_is_wildcard(address))
		return gyre_fail(err, -EINVAL, "redirect_host must be a single address");
	for (size_t i = 0; i < group->count; i++)
		if (sock_address_equal(&group->portals[i].address, address))
			return gyre_fail(err, -EINVAL, "portal group %u cannot redirect to itself",
					 group->tag);
	if (!redirect) {
		redirect = malloc(sizeof(*redirect));
		if (!redirect)
			return gyre_fail_nomem(err);
		redirect->pg_tag = group->tag;
		gyre_list_append(&target->redirects, &redirect->link);
	}
	redirect->address = *address;
	return 0;
}

static int rpc_redirect(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct portal_args *args = arg;
	const struct iscsi_portal_group *group;
	struct iscsi_target *target;
	union sock_address address;
	struct redirect *redirect;

	if (!args->redirect_host != !args->redirect_port)
		return gyre_fail(err, -EINVAL, "give redirect_host and redirect_port, or neither");
	if (args->redirect_host &&
	    iscsi_address_resolve(args->redirect_host, args->redirect_port, &address, err))
		return -EINVAL;
	target = iscsi_target_named(args->name, err);
	group = target ? iscsi_group_find(&iscsi_portal_group_class, args->pg_tag, err) : NULL;
	if (!group)
		return -ENODEV;
	if (!has_portal_group(target, group->tag))
		return gyre_fail(err, -ENOENT, "%s has no map with portal group %u", target->name,
				 group->tag);
	if (args->redirect_host)
		return redirect_set(target, group, &address, err);
	redirect = redirect_of(target, group->tag);
	if (redirect)
		redirect_remove(redirect);
	return 0;
}

static int rpc_request_logout(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct portal_args *args = arg;
	const struct iscsi_target *target = iscsi_target_named(args->name, err);

	if (!target)
		return -ENODEV;
	iscsi_for_each_session(session) {
		if (session->target != target ||
		    (args->pg_tag && session->group->tag != args->pg_tag))
			continue;
		if (session->nexus)
			iscsi_conn_signal(iscsi_conn_of(session), ISCSI_SIGNAL_LOGOUT);
		else
			iscsi_session_doom(session);
	}
	return 0;
}

static const struct gyre_param maps_params[] = {
	ISCSI_TARGET_PARAM(struct maps_args),
	ISCSI_MAPS_PARAM(struct maps_args),
	{ 0 },
};

static const struct gyre_param redirect_params[] = {
	ISCSI_TARGET_PARAM(struct portal_args),
	GYRE_PARAM(struct portal_args, pg_tag, "pg_tag",
		   "The portal group whose logins are sent on", .required = true, .min = 1),
	GYRE_PARAM(struct portal_args, redirect_host, "-a",
		   "Where to; without it, they no longer are"),
	GYRE_PARAM(struct portal_args, redirect_port, "-p", "The TCP port there"),
	{ 0 },
};

static const struct gyre_param logout_params[] = {
	ISCSI_TARGET_PARAM(struct portal_args),
	GYRE_PARAM(struct portal_args, pg_tag, "-t", "Only the sessions at this portal group"),
	{ 0 },
};

ISCSI_METHOD(iscsi_target_node_add_pg_ig_maps, rpc_add_maps, maps_params,
	     "Admits initiator groups to a target node, each at a portal group");
ISCSI_METHOD(iscsi_target_node_remove_pg_ig_maps, rpc_remove_maps, maps_params,
	     "Removes a target node's maps, and ends the sessions that needed them");
ISCSI_METHOD(iscsi_target_node_set_redirect, rpc_redirect, redirect_params,
	     "Sends the logins to a target node at one portal group to another address");
ISCSI_METHOD(
	iscsi_target_node_request_logout, rpc_request_logout, logout_params,
	"Asks a target node's initiators to log out, and ends the sessions of those that do not");
