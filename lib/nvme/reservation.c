/* Reservations, which are I/O commands. */
#include "nvme/spec.h"

#include <gyre/nvme_admin.h>
#include <stdlib.h>
#include <string.h>

/* With 64-bit host ids. The header before them is cut to the size of one. */
struct short_entry {
	uint16_t cntlid;
	uint8_t rcsts, reserved3[5], hostid[8];
	uint64_t rkey;
};

static_assert(sizeof(struct short_entry) == 24, "wire size");

static int run(struct gyre_nvme_ctrlr *ctrlr, const struct gyre_nvme_command *command, void *data,
	       size_t length, struct gyre_error *err)
{
	struct iovec iov = { data, length };
	struct gyre_nvme_request request = {
		.op = GYRE_NVME_OP_RAW, .command = command, .iov = &iov, .count = length
	};
	int rc = gyre_nvme_ctrlr_execute_io(ctrlr, &request, err);

	switch (request.status & GYRE_STATUS_CODE_MASK) {
	case GYRE_STATUS_RESERVATION_CONFLICT:
		return gyre_fail(err, -EBUSY,
				 "namespace %u is reserved by another host, or the key is wrong",
				 command->nsid);
	case GYRE_STATUS_HOST_ID_INCONSISTENT:
		return gyre_fail(err, -EMSGSIZE, "the subsystem's hosts have ids of another size");
	default:
		return rc;
	}
}

int gyre_nvme_reservation_update(struct gyre_nvme_ctrlr *ctrlr, uint32_t nsid,
				 const struct gyre_nvme_reservation_change *change,
				 struct gyre_error *err)
{
	/* The actions come three to a command, in the order of their codes. */
	static const uint8_t opcodes[] = { GYRE_NVME_IO_RESERVATION_REGISTER,
					   GYRE_NVME_IO_RESERVATION_ACQUIRE,
					   GYRE_NVME_IO_RESERVATION_RELEASE };
	struct gyre_nvme_command command = { .nsid = nsid, .cdw10 = change->action % 3 };
	uint64_t keys[] = { change->key, change->other_key };

	if (change->action > GYRE_NVME_RESERVATION_CLEAR ||
	    change->persistence > GYRE_NVME_PERSISTENCE_ON)
		return gyre_fail(err, -EINVAL, "action %u is over %u, or persistence %u over %u",
				 change->action, GYRE_NVME_RESERVATION_CLEAR, change->persistence,
				 GYRE_NVME_PERSISTENCE_ON);
	command.opcode = opcodes[change->action / 3];
	if (command.opcode == GYRE_NVME_IO_RESERVATION_REGISTER)
		command.cdw10 |= (uint32_t)change->persistence << 30 |
				 (change->ignore_key ? GYRE_NVME_IGNORE_KEY : 0);
	else
		command.cdw10 |= change->type << 8;
	return run(ctrlr, &command, keys,
		   command.opcode == GYRE_NVME_IO_RESERVATION_RELEASE ? sizeof(*keys)
								      : sizeof(keys),
		   err);
}

#define REGISTRANT(to, entry)                                                   \
	do {                                                                    \
		(to)->key = (entry)->rkey;                                      \
		(to)->cntlid = (entry)->cntlid;                                 \
		(to)->holder = (entry)->rcsts & 1;                              \
		memcpy((to)->hostid, (entry)->hostid, sizeof((entry)->hostid)); \
	} while (0)

/* Returns how many registrants there are, and fills status if that is no more than room. */
static int read_report(struct gyre_nvme_ctrlr *ctrlr, uint32_t nsid, bool extended, uint32_t room,
		       struct gyre_nvme_reservation_status *status, struct gyre_error *err)
{
	size_t stride =
		extended ? sizeof(struct gyre_nvme_registrant_data) : sizeof(struct short_entry);
	struct gyre_nvme_command command = { .opcode = GYRE_NVME_IO_RESERVATION_REPORT,
					     .nsid = nsid,
					     .cdw10 = (room + 1) * stride / 4 - 1,
					     .cdw11 = extended ? GYRE_NVME_EXTENDED_ID : 0 };
	struct gyre_nvme_reservation_data *header = calloc(room + 1, stride);
	struct gyre_nvme_registrant *list = calloc(room, sizeof(*list));
	int rc = header && list ? run(ctrlr, &command, header, (room + 1) * stride, err)
				: gyre_fail_nomem(err);

	if (!rc)
		rc = header->regctl[0] | header->regctl[1] << 8;
	if (rc >= 0 && (uint32_t)rc <= room) {
		for (int i = 0; i < rc; i++) {
			if (extended)
				REGISTRANT(&list[i],
					   (struct gyre_nvme_registrant_data *)header + i + 1);
			else
				REGISTRANT(&list[i], (struct short_entry *)header + i + 1);
		}
		*status = (struct gyre_nvme_reservation_status){ .generation = header->gen,
								 .type = header->rtype,
								 .persistent = header->ptpls,
								 .count = rc,
								 .registrants = list };
		list = NULL;
	}
	free(header);
	free(list);
	return rc;
}

int gyre_nvme_reservation_report(struct gyre_nvme_ctrlr *ctrlr, uint32_t nsid,
				 struct gyre_nvme_reservation_status *status,
				 struct gyre_error *err)
{
	struct gyre_nvme_ctrlr_info info = { .size = sizeof(info) };
	bool extended;
	int room = 63, rc;

	gyre_nvme_ctrlr_get_info(ctrlr, &info);
	extended = info.trid.trtype != GYRE_NVME_TRTYPE_PCIE ||
		   info.data.ctratt & GYRE_NVME_CTRATT_HOSTID_128;
	/* The room at least doubles, so even a count that keeps growing ends this soon. */
	for (;;) {
		rc = read_report(ctrlr, nsid, extended, room, status, err);
		if (rc == -EMSGSIZE && extended)
			extended = false;
		else if (rc > room)
			room = GYRE_MAX(rc, 2 * room);
		else
			return GYRE_MIN(rc, 0);
	}
}
