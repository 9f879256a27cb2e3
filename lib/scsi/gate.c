/* How the control plane steers the reactors: it sets gates, and waits for what has passed them. */
#include "scsi/core.h"

void scsi_gate_update(struct scsi_lun *lun, struct scsi_nexus *nexus)
{
	_Atomic uint32_t *gate = &nexus->gates[lun->id];
	uint32_t state = lun->modes | scsi_conflicts(&lun->reservations, nexus);

	if (lun->info->read_only)
		state |= GATE_PROTECTED;
	/* In one step, and without undoing a reactor's clearing of an attention. */
	atomic_fetch_xor(gate, (*gate ^ state) & GATE_STATE);
}

void scsi_gates_update(struct scsi_lun *lun)
{
	gyre_list_for_each(struct scsi_nexus, nexus, &lun->device->nexuses, link)
		scsi_gate_update(lun, nexus);
}

void scsi_gates_raise(struct scsi_lun *lun, uint32_t attention, const struct scsi_nexus *except)
{
	gyre_list_for_each(struct scsi_nexus, nexus, &lun->device->nexuses, link)
		if (nexus != except)
			nexus->gates[lun->id] |= attention;
}

void scsi_gate_abort_tasks(const struct scsi_lun *lun, struct scsi_nexus *nexus)
{
	nexus->gates[lun->id] += GATE_EPOCH_STEP;
}

bool scsi_lun_drain(struct scsi_lun *lun)
{
	int rc;

	lun->draining = true;
	rc = gyre_bdev_drain(lun->handle, NULL);
	lun->draining = false;
	gyre_control_notify();
	return !rc;
}
