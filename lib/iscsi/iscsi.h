/* The iSCSI target's configuration: options, groups and target nodes. All need the control lock. */
#ifndef ISCSI_ISCSI_H
#define ISCSI_ISCSI_H

#include "iscsi/pdu.h"
#include "scsi/scsi.h"
#include "sock/sock.h"
#include "util/log.h"

#include <gyre/log.h>
#include <gyre/rpc.h>
#include <stdatomic.h>

#define ISCSI_MAX_MAPS	    256
#define ISCSI_MAX_DEPTH	    4096
#define ISCSI_MAX_BURST	    (1u << 20)
#define ISCSI_CHAP_TEXT_MAX 255

extern struct log_flag iscsi_log;

/* Every method fails with one code, which is what SPDK's clients expect. */
#define ISCSI_METHOD(name, function, table, help, ...) \
	GYRE_METHOD(name, function, table, help, .error_code = GYRE_RPC_INVALID_PARAMS, __VA_ARGS__)

#define ISCSI_TAG_PARAM(args)                                                          \
	GYRE_PARAM(args, tag, "tag", "The group's number", .required = true, .min = 1, \
		   .max = INT32_MAX)
#define ISCSI_TARGET_PARAM(args)                                                            \
	GYRE_PARAM(args, name, "name", "The target node's name, with or without node_base", \
		   .required = true, .max = ISCSI_NAME_MAX)

/* Declares item, for each object of the class that is not dying. The body must not wait. */
#define iscsi_for_each(type, item, cls)                       \
	for (type *item = iscsi_object_next(cls, NULL); item; \
	     item = iscsi_object_next(cls, item->object))

/* group.c: what the three kinds of numbered groups have in common. */

struct iscsi_tag_args {
	uint32_t tag;
};
extern const struct gyre_param iscsi_tag_params[];

void *iscsi_object_next(const struct gyre_object_class *cls, const struct gyre_object *previous);
/* As gyre_object_create, but a failure releases the owner. */
int iscsi_group_create(const struct gyre_object_class *cls, uint32_t tag, void *owner,
		       struct gyre_object **object, struct gyre_error *err);
/* The owner, or NULL and -ENODEV in err if it is absent or dying. */
void *iscsi_group_find(const struct gyre_object_class *cls, uint32_t tag, struct gyre_error *err);
int iscsi_group_delete(const struct gyre_object_class *cls, uint32_t tag, struct gyre_error *err);

/* auth_group.c */

/* Who must prove what, to a target node or for discovery. */
struct iscsi_auth {
	bool disable_chap, require_chap, mutual_chap;
	uint32_t chap_group;
};
extern const struct gyre_param iscsi_auth_params[];

struct iscsi_secret {
	const char *user, *secret, *muser, *msecret;
};

int iscsi_auth_check(const struct iscsi_auth *auth, struct gyre_error *err);
/* Good until the caller next waits; NULL if there is none. */
const struct iscsi_secret *iscsi_secret_find(uint32_t tag, const char *user);

/* options.c */

struct iscsi_options {
	const char *node_base;
	uint32_t nop_timeout, nop_in_interval, max_sessions, max_queue_depth;
	uint32_t default_time2wait, first_burst_length;
	bool immediate_data, allow_duplicated_isid;
	struct iscsi_auth auth; /* for discovery */
};

/* Good until the caller next waits. */
const struct iscsi_options *iscsi_options(void);

/* initiator_group.c */

extern const struct gyre_object_class iscsi_initiator_group_class;

enum iscsi_verdict {
	ISCSI_UNNAMED,
	ISCSI_ADMITTED,
	ISCSI_BARRED,
};

enum iscsi_verdict iscsi_initiator_judge(uint32_t tag, const char *name,
					 const union sock_address *address);

/* portal_group.c */

extern const struct gyre_object_class iscsi_portal_group_class;

struct iscsi_portal_group {
	struct gyre_object *object;
	uint32_t tag;
	bool private, started;
	bool has_auth; /* in place of the options', for discovery */
	struct iscsi_auth auth;
	struct sock_options sock_options;
	struct sock_nics nics;
	size_t count;
	struct iscsi_portal {
		union sock_address address;
		struct acceptor *acceptor;
	} portals[];
};

#define ISCSI_ADDRESS_SIZE (sizeof(struct sock_address_text) + 3)

/* HOST:PORT, with brackets around an IPv6 host. Returns text. */
const char *iscsi_address_format(const union sock_address *address, char text[ISCSI_ADDRESS_SIZE]);
/* Drops the control lock while it looks a name up. */
int iscsi_address_resolve(const char *host, const char *port, union sock_address *address,
			  struct gyre_error *err);

/* target.c */

extern const struct gyre_object_class iscsi_target_class;

struct iscsi_map {
	uint32_t pg_tag, ig_tag;
};

enum iscsi_count {
	ISCSI_COUNT_COMMANDS,
	ISCSI_COUNT_BYTES_READ,
	ISCSI_COUNT_BYTES_WRITTEN,
	ISCSI_COUNTS,
};

struct iscsi_target {
	struct gyre_object *object; /* named in lower case */
	char name[ISCSI_NAME_MAX + 1];
	char *alias;
	uint32_t queue_depth;
	struct iscsi_auth auth;
	bool header_digest, data_digest; /* required */
	struct scsi_device *device;
	size_t map_count;
	struct iscsi_map maps[ISCSI_MAX_MAPS];
	struct gyre_list redirects;
	uint64_t logins, counts[ISCSI_COUNTS];	  /* the latter, of sessions that have ended */
	struct core_latencies *_Atomic latencies; /* reactors read this */
};

/* Whether it begins with one of the three types of name, and so needs no node_base. */
bool iscsi_name_is_full(const char *name);
/* By its full name, in any case. NULL and -ENODEV in err if it is absent or dying. */
struct iscsi_target *iscsi_target_find(const char *name, struct gyre_error *err);
/* For a method: likewise, but node_base may be left out. The second marks it busy. */
struct iscsi_target *iscsi_target_named(const char *name, struct gyre_error *err);
struct iscsi_target *iscsi_target_lock(const char *name, struct gyre_error *err);

/* access.c */

extern const struct gyre_param iscsi_map_params[];

#define ISCSI_MAPS_PARAM(args)                                                               \
	GYRE_PARAM(args, pg_ig_maps,                                                         \
		   "pg_ig_maps :", "Which initiator group may log in at which portal group", \
		   .required = true, .fields = iscsi_map_params, .max = ISCSI_MAX_MAPS)

int iscsi_maps_add(struct iscsi_target *target, const struct gyre_structs *maps,
		   struct gyre_error *err);
/* Removes every target's maps that have the portal group or the initiator group. 0 is none. */
void iscsi_maps_forget(uint32_t pg_tag, uint32_t ig_tag);
bool iscsi_target_admits(const struct iscsi_target *target, uint32_t pg_tag, const char *initiator,
			 const union sock_address *address);
/* Ends the sessions that no map admits any more, and waits for their I/O. */
int iscsi_access_enforce(struct gyre_error *err);
/* Where logins at this portal group are sent instead, or NULL. */
const union sock_address *iscsi_redirect_find(const struct iscsi_target *target, uint32_t pg_tag);
void iscsi_redirects_save(const struct iscsi_target *target, struct gyre_json_writer *writer);
void iscsi_redirects_free(struct iscsi_target *target);

/* report.c */

void iscsi_histogram_save(const struct iscsi_target *target, struct gyre_json_writer *writer);

#endif
