/* Initiator groups: which names are admitted, and from which networks. */
#include "iscsi/iscsi.h"
#include "util/parse.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_ENTRIES 256

struct group_args {
	uint32_t tag;
	struct gyre_strings initiators, netmasks;
};

struct initiator_group {
	struct gyre_object *object;
	struct group_args *args;
};

struct netmask {
	int family; /* AF_UNSPEC for any */
	uint64_t bits;
	uint8_t bytes[16];
};

#define INITIATORS_HELP "Initiators' names, or ANY; with ! before it, a name is barred"
#define NETMASKS_HELP	"Networks, such as 192.0.2.0/24 or [2001:db8::]/32, or ANY"

static const struct gyre_param create_params[] = {
	ISCSI_TAG_PARAM(struct group_args),
	GYRE_PARAM(struct group_args, initiators, "initiators", INITIATORS_HELP, .required = true,
		   .max = MAX_ENTRIES),
	GYRE_PARAM(struct group_args, netmasks, "netmasks", NETMASKS_HELP, .required = true,
		   .max = MAX_ENTRIES),
	{ 0 },
};

static const struct gyre_param change_params[] = {
	ISCSI_TAG_PARAM(struct group_args),
	GYRE_PARAM(struct group_args, initiators, "-n", INITIATORS_HELP, .max = MAX_ENTRIES),
	GYRE_PARAM(struct group_args, netmasks, "-m", NETMASKS_HELP, .max = MAX_ENTRIES),
	{ 0 },
};

/* ALL is the older spelling. */
static bool is_any(const char *text)
{
	return !strcasecmp(text, "ANY") || !strcasecmp(text, "ALL");
}

static bool netmask_parse(const char *text, struct netmask *mask)
{
	size_t length = strcspn(text, "/"), most;
	bool bracketed = length > 2 && text[0] == '[' && text[length - 1] == ']';
	char host[INET6_ADDRSTRLEN + 2];

	*mask = (struct netmask){ AF_UNSPEC };
	if (is_any(text))
		return true;
	if (length >= sizeof(host))
		return false;
	snprintf(host, sizeof(host), "%.*s", (int)length - 2 * bracketed, text + bracketed);
	mask->family = strchr(host, ':') ? AF_INET6 : AF_INET;
	mask->bits = most = mask->family == AF_INET ? 32 : 128;
	return inet_pton(mask->family, host, mask->bytes) == 1 &&
	       (!text[length] || !parse_uint(text + length + 1, 0, most, &mask->bits, NULL));
}

static bool netmask_has(const char *text, const union sock_address *address)
{
	const uint8_t *bytes = address->any.sa_family == AF_INET
				       ? (const uint8_t *)&address->v4.sin_addr
				       : address->v6.sin6_addr.s6_addr;
	struct netmask mask;

	if (!netmask_parse(text, &mask) || (mask.family && mask.family != address->any.sa_family))
		return false;
	for (size_t bit = 0; bit < mask.bits; bit++)
		if ((bytes[bit / 8] ^ mask.bytes[bit / 8]) & 0x80 >> bit % 8)
			return false;
	return true;
}

enum iscsi_verdict iscsi_initiator_judge(uint32_t tag, const char *name,
					 const union sock_address *address)
{
	const struct initiator_group *group =
		iscsi_group_find(&iscsi_initiator_group_class, tag, NULL);
	enum iscsi_verdict verdict = ISCSI_UNNAMED;

	/* The first entry that matches decides, but a name that is barred always is. */
	for (size_t i = 0; group && i < group->args->initiators.count; i++) {
		const char *entry = group->args->initiators.items[i];
		bool bars = entry[0] == '!', named = !strcasecmp(entry + bars, name);

		if (bars && named)
			return ISCSI_BARRED;
		if (verdict == ISCSI_UNNAMED && (named || is_any(entry + bars)))
			verdict = bars ? ISCSI_BARRED : ISCSI_ADMITTED;
	}
	if (verdict != ISCSI_ADMITTED)
		return verdict;
	for (size_t i = 0; i < group->args->netmasks.count; i++)
		if (netmask_has(group->args->netmasks.items[i], address))
			return ISCSI_ADMITTED;
	return ISCSI_UNNAMED;
}

static int destroy(void *owner, struct gyre_error *err)
{
	const struct initiator_group *group = owner;

	iscsi_maps_forget(0, group->args->tag);
	return iscsi_access_enforce(err);
}

static void release(void *owner)
{
	struct initiator_group *group = owner;

	gyre_args_free(group->args);
	free(group);
}

static void save(void *owner, struct gyre_json_writer *writer)
{
	const struct initiator_group *group = owner;

	gyre_rpc_save_call(writer, "iscsi_create_initiator_group", group->args);
}

const struct gyre_object_class iscsi_initiator_group_class = {
	.size = sizeof(iscsi_initiator_group_class),
	.noun = "initiator group",
	.destroy = destroy,
	.release = release,
	.section = "iscsi",
	.save = save,
};

/* list has room for MAX_ENTRIES. */
static int list_change(struct gyre_strings *list, const struct gyre_strings *changes, bool add,
		       struct gyre_error *err)
{
	for (size_t i = 0; i < changes->count; i++) {
		const char *entry = changes->items[i];
		size_t at = 0;

		while (at < list->count && strcasecmp(list->items[at], entry) != 0)
			at++;
		if (add && at < list->count)
			return gyre_fail(err, -EEXIST, "\"%s\" already exists in the group", entry);
		if (add && at == MAX_ENTRIES)
			return gyre_fail(err, -ENOSPC,
					 "a group has at most %d names and %d networks",
					 MAX_ENTRIES, MAX_ENTRIES);
		if (!add && at == list->count)
			return gyre_fail(err, -ENOENT, "the group has no \"%s\"", entry);
		if (add)
			list->items[list->count++] = entry;
		else
			memmove(&list->items[at], &list->items[at + 1],
				(--list->count - at) * sizeof(*list->items));
	}
	return 0;
}

static int check_entries(const struct group_args *args, struct gyre_error *err)
{
	struct netmask mask;

	for (size_t i = 0; i < args->initiators.count; i++) {
		const char *entry = args->initiators.items[i];
		size_t length = strlen(entry + (entry[0] == '!'));

		if (!length || length > ISCSI_NAME_MAX)
			return gyre_fail(err, -EINVAL,
					 "initiators: \"%s\" does not have 1 to %d bytes", entry,
					 ISCSI_NAME_MAX);
	}
	for (size_t i = 0; i < args->netmasks.count; i++)
		if (!netmask_parse(args->netmasks.items[i], &mask))
			return gyre_fail(
				err, -EINVAL,
				"netmasks: \"%s\" is not ANY, or like 192.0.2.0/24 or [2001:db8::]/32",
				args->netmasks.items[i]);
	return 0;
}

static int apply(struct group_args *to, const struct group_args *changes, bool add,
		 struct gyre_error *err)
{
	return list_change(&to->initiators, &changes->initiators, add, err)
		       ?: list_change(&to->netmasks, &changes->netmasks, add, err);
}

static int change(struct initiator_group *group, const struct group_args *changes, bool add,
		  struct gyre_error *err)
{
	const char *initiators[MAX_ENTRIES], *netmasks[MAX_ENTRIES];
	struct group_args args = { changes->tag, { 0, initiators }, { 0, netmasks } }, *copy;
	int rc = group->args ? apply(&args, group->args, true, err) : 0;

	if (!rc)
		rc = apply(&args, changes, add, err) ?: check_entries(&args, err);
	if (rc)
		return rc;
	copy = gyre_args_copy(create_params, &args);
	if (!copy)
		return gyre_fail_nomem(err);
	gyre_args_free(group->args);
	group->args = copy;
	return 0;
}

static int rpc_create(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	struct initiator_group *group = calloc(1, sizeof(*group));
	const struct group_args *args = arg;
	int rc = group ? change(group, args, true, err) : gyre_fail_nomem(err);

	if (rc) {
		free(group);
		return rc;
	}
	rc = iscsi_group_create(&iscsi_initiator_group_class, args->tag, group, &group->object,
				err);
	if (!rc)
		gyre_object_unlock(group->object);
	return rc;
}

/* Adding can bar a name, so either way some sessions may have to go. */
static int change_and_enforce(const struct group_args *args, bool add, struct gyre_error *err)
{
	struct initiator_group *group =
		iscsi_group_find(&iscsi_initiator_group_class, args->tag, err);

	if (!group)
		return -ENODEV;
	return change(group, args, add, err) ?: iscsi_access_enforce(err);
}

static int rpc_add(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return change_and_enforce(args, true, err);
}

static int rpc_remove(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return change_and_enforce(args, false, err);
}

static int rpc_delete(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return iscsi_group_delete(&iscsi_initiator_group_class,
				  ((struct iscsi_tag_args *)args)->tag, err);
}

static int rpc_get(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *writer = gyre_call_result(call);

	gyre_json_begin_array(writer, NULL);
	iscsi_for_each(struct initiator_group, group, &iscsi_initiator_group_class) {
		gyre_json_begin_object(writer, NULL);
		gyre_args_write(writer, create_params, group->args);
		gyre_json_end(writer);
	}
	gyre_json_end(writer);
	return 0;
}

ISCSI_METHOD(iscsi_create_initiator_group, rpc_create, create_params,
	     "Creates a group of initiators, for target nodes to admit");
ISCSI_METHOD(iscsi_initiator_group_add_initiators, rpc_add, change_params,
	     "Adds names and networks to an initiator group");
ISCSI_METHOD(
	iscsi_initiator_group_remove_initiators, rpc_remove, change_params,
	"Removes names and networks from an initiator group, and ends the sessions that needed them");
ISCSI_METHOD(iscsi_delete_initiator_group, rpc_delete, iscsi_tag_params,
	     "Deletes an initiator group and its maps, and ends the sessions that needed it");
ISCSI_METHOD(iscsi_get_initiator_groups, rpc_get, NULL, "Lists the initiator groups",
	     .print = GYRE_PRINT_JSON);
