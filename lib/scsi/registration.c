/* A logical unit's list of registrations, and whom its reservations keep out. */
#include "scsi/core.h"

#include <stdlib.h>
#include <strings.h>

/* iSCSI names know no case, nor do the digits of an ISID. */
static bool matches(const struct scsi_registration *entry, const char *initiator_port,
		    uint16_t target_port_id)
{
	return entry->target_port_id == target_port_id &&
	       !strcasecmp(entry->initiator_port, initiator_port);
}

bool scsi_registration_is_for(const struct scsi_registration *entry, const struct scsi_nexus *nexus)
{
	return matches(entry, nexus->initiator_port, nexus->target_port_id);
}

struct scsi_registration *scsi_registration_find(const struct scsi_reservations *state,
						 const char *initiator_port,
						 uint16_t target_port_id)
{
	gyre_list_for_each(struct scsi_registration, entry, &state->registrations, link)
		if (matches(entry, initiator_port, target_port_id))
			return entry;
	return NULL;
}

struct scsi_registration *scsi_registration_of(const struct scsi_reservations *state,
					       const struct scsi_nexus *nexus)
{
	return scsi_registration_find(state, nexus->initiator_port, nexus->target_port_id);
}

struct scsi_registration *scsi_registration_add(struct scsi_reservations *state,
						const char initiator_port[SCSI_NAME_SIZE],
						uint16_t target_port_id, uint64_t key)
{
	struct scsi_registration *entry;

	if (state->count == SCSI_MAX_REGISTRATIONS || !(entry = malloc(sizeof(*entry))))
		return NULL;
	entry->key = key;
	entry->target_port_id = target_port_id;
	memcpy(entry->initiator_port, initiator_port, SCSI_NAME_SIZE);
	gyre_list_append(&state->registrations, &entry->link);
	state->count++;
	return entry;
}

/* A reservation ends with the last of its holders. */
void scsi_registration_remove(struct scsi_reservations *state, struct scsi_registration *entry)
{
	if (!--state->count || state->holder == entry) {
		state->type = UNRESERVED;
		state->holder = NULL;
	}
	gyre_list_remove(&entry->link);
	free(entry);
}

void scsi_registrations_clear(struct scsi_reservations *state)
{
	gyre_list_for_each_safe(struct scsi_registration, entry, &state->registrations, link)
		scsi_registration_remove(state, entry);
}

bool scsi_registration_holds(const struct scsi_reservations *state,
			     const struct scsi_registration *entry)
{
	return entry && (state->type >= WRITE_EXCLUSIVE_ALL || state->holder == entry);
}

uint32_t scsi_conflicts(const struct scsi_reservations *state, const struct scsi_nexus *nexus)
{
	const struct scsi_registration *entry;

	if (state->reserver)
		return state->reserver == nexus ? 0 : GATE_RESERVED;
	if (!state->type)
		return 0;
	entry = scsi_registration_of(state, nexus);
	if (entry && (state->type >= WRITE_EXCLUSIVE_REGISTRANTS || state->holder == entry))
		return 0;
	if (state->type == WRITE_EXCLUSIVE || state->type == WRITE_EXCLUSIVE_REGISTRANTS ||
	    state->type == WRITE_EXCLUSIVE_ALL)
		return GATE_NO_WRITE;
	return GATE_NO_WRITE | GATE_NO_READ;
}
