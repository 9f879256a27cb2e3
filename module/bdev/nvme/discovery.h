/*
 * A discovery: the services that it listens to, and the subsystems that it attaches for them. One
 * control task at a time works on it.
 */
#ifndef BDEV_NVME_DISCOVERY_H
#define BDEV_NVME_DISCOVERY_H

#include "bdev_nvme.h"

#define NVME_DISCOVERY_MAX_SUBSYSTEMS 4096

struct nvme_discovery_args {
	const char *name;
	struct nvme_path_args path;
	const char *hostnqn;
	bool wait_for_attach, write_back;
	uint64_t attach_timeout_ms;
	struct nvme_reconnect_args reconnect;
	struct nvme_key_args keys;
	struct gyre_strings subnqns;
};

/* A discovery controller: the one that was named, or one that a referral leads to. */
struct nvme_service {
	struct gyre_list link;
	struct nvme_address *address;
	struct gyre_nvme_ctrlr *handle; /* or NULL */
	struct nvme_watch watch;
	uint64_t next_attempt;
	struct gyre_nvme_trid *entries; /* its last log, which stands while it is out of reach */
	size_t count;
	bool reached, visited; /* by the present walk of the referrals */
	bool complained;
};

struct nvme_discovery {
	struct gyre_object *object;
	struct nvme_discovery_args *args;
	struct gyre_nvme_trid trid;
	struct gyre_list services; /* the one that was named is first */

	/* Each subsystem's position here is the number in its controller's name, for good. */
	char **subnqns;
	size_t subnqn_count;

	struct gyre_work task;
	atomic_bool task_started, stopping;
	bool running, again;
	struct nvme_watch retry;
	uint64_t next_retry, retry_pause;
	bool tried;   /* it has made its first round */
	bool settled; /* all that the services list is attached */
};

/* discovery.c */
extern const struct gyre_object_class nvme_discovery_class;

/* Takes args, a gyre_args_copy. The caller gets a reference to the result's object. */
int nvme_discovery_start(struct nvme_discovery_args *args, const struct gyre_nvme_trid *trid,
			 struct nvme_discovery **result, struct gyre_error *err);
/* Has a control task make a round of a discovery. Any thread. */
void nvme_discovery_wake(void *arg);
/* What it attaches a service or a subsystem with, but for the name and the address. */
struct nvme_attach_args nvme_discovery_attach_args(const struct nvme_discovery *discovery);

/* referrals.c */
int nvme_service_add(struct nvme_discovery *discovery, const struct gyre_nvme_trid *trid,
		     struct gyre_error *err);
void nvme_service_remove(struct nvme_service *service);
/* Attends to each service, and follows the referrals. Returns whether any log has been read. */
bool nvme_services_attend(struct nvme_discovery *discovery);

/* discovery_rpc.c */
void nvme_discovery_save(void *owner, struct gyre_json_writer *writer);

#endif
