/*
 * What each controller may do with each namespace. Visibility, ANA and reservations all belong to
 * the control side, which sums them up in a view whenever one changes. Reactors read only views.
 * A namespace that needs no check at all is also in the controller's direct table, the only one
 * that plain reads and writes look at.
 */
#ifndef NVMF_ACCESS_H
#define NVMF_ACCESS_H

#include "nvmf/address.h"

enum nvmf_right {
	NVMF_MAY_READ = 1 << 0,
	NVMF_MAY_WRITE = 1 << 1,
};

/* One less than NVMe's numbers for them. */
enum nvmf_ana_state {
	NVMF_ANA_OPTIMIZED,
	NVMF_ANA_NON_OPTIMIZED,
	NVMF_ANA_INACCESSIBLE,
};

struct nvmf_view {
	struct nvmf_ns *_Atomic ns; /* NULL unless it is active and visible */
	_Atomic uint64_t fence;	    /* commands from before this epoch were preempted */
	_Atomic uint32_t anagrpid;
	_Atomic uint8_t ana_state, rights;
	_Atomic uint8_t muted; /* the Reservation Notification Mask */
};

/* NULL unless the controller has the namespace. On a reactor, good until the top of the loop. */
static inline struct nvmf_ns *nvmf_ns_seen(const struct nvmf_ctrlr *ctrlr, uint32_t nsid)
{
	if (nsid - 1 >= ctrlr->subsystem->options->max_namespaces)
		return NULL;
	return atomic_load(&ctrlr->views[nsid - 1].ns);
}

/* view.c */

/*
 * Finds a command's namespace, or returns the status that refuses it. For a reactor, or with the
 * control lock.
 */
uint16_t nvmf_access(const struct nvmf_request *request, unsigned int rights, struct nvmf_ns **ns);

/* Sets every namespace's Reservation Notification Mask. On the admin queue's reactor. */
void nvmf_views_mute(const struct nvmf_ctrlr *ctrlr, uint8_t mask);

/* The rest of this file needs the control lock, unless it says otherwise. */

/* For a controller that has its admin queue. False if there is no memory; free() ends them. */
bool nvmf_views_create(struct nvmf_ctrlr *ctrlr);
/* Brings views up to date, and tells the hosts what they need to hear. */
void nvmf_view_update(struct nvmf_ctrlr *ctrlr, uint32_t nsid);
void nvmf_views_update(const struct nvmf_subsystem *subsystem, uint32_t nsid);
/* Waits for the I/O that earlier views let in. The subsystem must be busy. */
int nvmf_ns_drain(struct nvmf_ns *ns, struct gyre_error *err);

/* ns.c */

/* Finds an active namespace, and makes its subsystem busy. */
int nvmf_ns_lock(const char *nqn, uint32_t nsid, struct nvmf_ns **ns, struct gyre_error *err);

/* visibility.c */

bool nvmf_ns_is_visible(const struct nvmf_ns *ns, const char *hostnqn);
/* For a namespace that is not published yet. Free follows, even after a failure. */
int nvmf_ns_hosts_add(struct nvmf_ns *ns, const struct gyre_strings *hosts, struct gyre_error *err);
void nvmf_ns_hosts_free(struct nvmf_ns *ns);
void nvmf_ns_hosts_write(const struct nvmf_ns *ns, struct gyre_json_writer *writer);
void nvmf_ns_hosts_save(const struct nvmf_ns *ns, struct gyre_json_writer *writer);

/* ana.c */

/* A listener's states: one for every group but those that are listed. */
struct nvmf_ana_args {
	uint8_t ana_state;
	struct gyre_structs ana_states;
};

extern const struct gyre_param nvmf_ana_params[];

/* The highest group id; there is a group for each NSID, as far as the log can count them. */
static inline uint32_t nvmf_ana_groups(const struct nvmf_subsystem *subsystem)
{
	return GYRE_MIN(subsystem->options->max_namespaces, UINT16_MAX);
}

int nvmf_ana_group_check(const struct nvmf_subsystem *subsystem, uint32_t anagrpid,
			 struct gyre_error *err);
/* Sets ana_states, for free(), unless the subsystem does not report ANA. */
int nvmf_ana_create(const struct nvmf_subsystem *subsystem, struct nvmf_listener *listener,
		    const struct nvmf_ana_args *args, struct gyre_error *err);
/* What recreates the states. It is good until they change. */
struct nvmf_ana_args nvmf_ana_args(const struct nvmf_listener *listener);
void nvmf_ana_write(const struct nvmf_subsystem *subsystem, const struct nvmf_listener *listener,
		    struct gyre_json_writer *writer);
enum nvmf_ana_state nvmf_ana_state(const struct nvmf_ctrlr *ctrlr, uint32_t anagrpid);

/* ana_log.c: on the admin queue's reactor */

uint16_t nvmf_ana_log(struct nvmf_request *request);

/* referral.c */

struct nvmf_referral {
	uint8_t trtype;
	bool secure_channel;
	union sock_address address;
	char subnqn[GYRE_NVME_NQN_MAX + 1];
};

/* Its objects' owners are referrals. */
extern const struct gyre_object_class nvmf_referral_class;

#endif
