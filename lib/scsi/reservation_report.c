/* PERSISTENT RESERVE IN. */
#include "scsi/core.h"

#include <stdlib.h>

#define STATUS_SIZE	 24
#define TRANSPORT_ID_MAX (4 + SCSI_NAME_SIZE)
#define REPORT_MAX	 (8 + SCSI_MAX_REGISTRATIONS * (STATUS_SIZE + TRANSPORT_ID_MAX))

_Static_assert(REPORT_MAX <= SCSI_MAX_REPLY, "every registration can be reported");

enum action {
	READ_KEYS,
	READ_RESERVATION,
	REPORT_CAPABILITIES,
	READ_FULL_STATUS
};

static size_t put_transport_id(uint8_t *id, enum scsi_protocol protocol, const char *name)
{
	size_t length = strlen(name), padded = GYRE_MAX((length + 4) & ~3ul, 20);
	struct gyre_uuid address;

	if (protocol == SCSI_PROTOCOL_SAS) {
		gyre_uuid_derive(&address, NULL, name, length);
		id[0] = protocol;
		memcpy(id + 4, address.bytes + 8, 8);
		return 24;
	}
	id[0] = 0x40 | protocol; /* the name has its ISID */
	be_put(id + 2, 2, padded);
	memcpy(id + 4, name, length + 1);
	return 4 + padded;
}

static size_t put_status(uint8_t *data, const struct scsi_lun *lun,
			 const struct scsi_registration *entry)
{
	size_t size = put_transport_id(data + STATUS_SIZE, lun->device->options.protocol,
				       entry->initiator_port);

	if (scsi_registration_holds(&lun->reservations, entry)) {
		data[12] = 0x01;
		data[13] = lun->reservations.type;
	}
	be_put(data + 18, 2, entry->target_port_id);
	be_put(data + 20, 4, size);
	return STATUS_SIZE + size;
}

/* Fills what follows the header, and returns its size. */
static size_t put_list(uint8_t *data, const struct scsi_lun *lun, enum action action)
{
	const struct scsi_reservations *state = &lun->reservations;
	size_t size = 0;

	if (action == READ_RESERVATION) {
		be_put(data, 8, state->holder ? state->holder->key : 0);
		data[13] = state->type;
		return state->type ? 16 : 0;
	}
	gyre_list_for_each(struct scsi_registration, entry, &state->registrations, link) {
		be_put(data + size, 8, entry->key);
		size += action == READ_KEYS ? 8 : put_status(data + size, lun, entry);
	}
	return size;
}

uint32_t scsi_reservation_in(struct scsi_task *task, struct scsi_lun *lun)
{
	/* CRH; the mask of types is valid; and Write Exclusive allows what only reports. */
	static const uint8_t capabilities[8] = {
		0, 8, 0x10, 0xb0, RESERVATION_TYPES & 0xff, RESERVATION_TYPES >> 8
	};
	enum action action = task->cdb[1];
	uint8_t *data;
	size_t size;

	if (lun->reservations.reserver)
		return SCSI_RESERVATION_CONFLICT;
	if (action == REPORT_CAPABILITIES)
		return scsi_reply(task, capabilities, sizeof(capabilities));
	data = calloc(1, REPORT_MAX);
	if (!data)
		return SCSI_BUSY;
	size = put_list(data + 8, lun, action);
	be_put(data, 4, lun->reservations.generation);
	be_put(data + 4, 4, size);
	scsi_reply(task, data, 8 + size);
	free(data);
	return SCSI_GOOD;
}
