/* A namespace's reservation and registrants, and what commands do to them. */
#ifndef NVMF_RESERVATION_H
#define NVMF_RESERVATION_H

#include "nvmf/nvmf.h"

#include <gyre/nvme_admin.h>

#define RESERVATION_NONE	    0 /* in place of an enum gyre_nvme_reservation_type */
#define RESERVATION_MAX_REGISTRANTS 256

/* As the Reservation Notification log numbers them; each has that bit in the mask. */
enum reservation_notice {
	NOTICE_NONE,
	NOTICE_REGISTRATION_PREEMPTED,
	NOTICE_RESERVATION_RELEASED,
	NOTICE_RESERVATION_PREEMPTED,
};

struct registrant {
	struct gyre_uuid hostid;
	uint64_t key;
};

/* All zeroes is a namespace that nobody has registered with. */
struct reservation {
	uint32_t generation;
	uint8_t type;
	bool persists;
	uint16_t count;
	struct gyre_uuid holder; /* only for the types that have one holder */
	struct registrant registrants[RESERVATION_MAX_REGISTRANTS];
};

/* A Register, Acquire or Release command, and what the other hosts are to hear of it. */
struct reservation_change {
	const struct gyre_uuid *hostid;
	uint8_t opcode;
	uint32_t cdw10;
	uint64_t key, other_key;

	uint8_t to_removed, to_remaining; /* enum reservation_notice */
	bool aborts;			  /* the commands of those removed */
};

/* reservation.c: rules alone, for any thread. A state that is only read may be NULL. */

static inline bool reservation_is_shared(unsigned int type)
{
	return type >= GYRE_NVME_WRITE_EXCLUSIVE_ALL_REGISTRANTS;
}

const struct registrant *reservation_find(const struct reservation *state,
					  const struct gyre_uuid *hostid);
bool reservation_is_held_by(const struct reservation *state, const struct gyre_uuid *hostid);
/* An enum nvmf_right for each. */
unsigned int reservation_rights(const struct reservation *state, const struct gyre_uuid *hostid);
/* Returns the command's status. After a failure, discard the state. */
uint16_t reservation_apply(struct reservation *state, struct reservation_change *change);

/* reservation_file.c: these wait, so keep the namespace from changing. */

/* Reads ptpl_file into the namespace, and makes the file if there is none. */
int reservation_load(struct nvmf_ns *ns, struct gyre_error *err);
int reservation_store(const struct nvmf_ns *ns, const struct reservation *state,
		      struct gyre_error *err);

/* reservation_command.c */

/* These are handlers. */
uint16_t nvmf_reservation_change(struct nvmf_request *request);
uint16_t nvmf_reservation_set_persistence(struct nvmf_request *request);

/*
 * Reservation commands cannot wait for the subsystem, whose holder may be waiting for them to end.
 * So whatever changes a reservation, drains a namespace or closes it takes the namespace's turn.
 * These need the control lock.
 */
void nvmf_ns_turn_begin(struct nvmf_ns *ns);
void nvmf_ns_turn_end(struct nvmf_ns *ns);

/* reservation_report.c: handlers, but for the first, which needs the control lock */

void nvmf_reservation_notify(struct nvmf_ctrlr *ctrlr, uint32_t nsid,
			     enum reservation_notice notice);
uint16_t nvmf_reservation_report(struct nvmf_request *request);
uint16_t nvmf_reservation_log(struct nvmf_request *request);
uint16_t nvmf_reservation_feature_get(struct nvmf_request *request);
uint16_t nvmf_reservation_set_mask(struct nvmf_request *request);

#endif
