/* The small commands that only report: sense, LUNs, capacity, defects and task management. */
#include "scsi/core.h"

/* Sense data goes with each failure, so all that can be pending is a unit attention. */
uint32_t scsi_request_sense(struct scsi_task *task, struct scsi_lun *lun)
{
	uint32_t sense = lun ? scsi_take_attention(task) : SENSE_NO_LUN;
	uint8_t data[SCSI_SENSE_SIZE];

	return scsi_reply(task, data,
			  scsi_sense_format(data, sense, task->cdb[1] & 0x01, SCSI_NO_INFORMATION));
}

uint32_t scsi_report_luns(struct scsi_task *task, struct scsi_lun *lun)
{
	enum {
		ORDINARY,
		WELL_KNOWN,
		ALL
	} selection = task->cdb[2];
	uint8_t data[8 + 8 * SCSI_MAX_LUNS] = { 0 };
	size_t size = 8;

	if (selection > ALL)
		return INVALID_FIELD(2);
	if (task->wanted < 4)
		return INVALID_FIELD(6);
	/* First, so that a change from here on is announced again. */
	scsi_forget_luns_changed(task->nexus);
	for (unsigned int id = 0; id < SCSI_MAX_LUNS && selection != WELL_KNOWN; id++) {
		if (scsi_lun_exists(task->nexus, id)) {
			scsi_lun_encode(data + size, id);
			size += 8;
		}
	}
	be_put(data, 4, size - 8);
	return scsi_reply(task, data, size);
}

static uint64_t last_block(const struct scsi_lun *lun)
{
	return (gyre_bdev_blocks(lun->bdev) ?: 1) - 1;
}

uint32_t scsi_prepare_capacity_10(struct scsi_task *task, const struct scsi_lun *lun)
{
	task->wanted = 8;
	task->length = GYRE_MIN(task->wanted, task->expected);
	return 0;
}

uint32_t scsi_read_capacity_10(struct scsi_task *task, struct scsi_lun *lun)
{
	uint64_t last = last_block(lun);
	uint8_t data[8];

	be_put(data, 4, GYRE_MIN(last, UINT32_MAX));
	be_put(data + 4, 4, lun->block_size);
	return scsi_reply(task, data, sizeof(data));
}

uint32_t scsi_read_capacity_16(struct scsi_task *task, struct scsi_lun *lun)
{
	uint32_t physical = lun->info->physical_block_size / lun->block_size;
	uint8_t data[32] = { 0 };

	be_put(data, 8, last_block(lun));
	be_put(data + 8, 4, lun->block_size);
	data[13] = __builtin_ctz(physical | 1 << 15);
	if (scsi_lun_is_thin(lun))
		data[14] = 0x80 | (lun->info->unmap_zeroes ? 0x40 : 0); /* LBPME, LBPRZ */
	return scsi_reply(task, data, sizeof(data));
}

/* Whichever lists are asked for, in whichever format, they are empty. */
uint32_t scsi_read_defect_data(struct scsi_task *task, struct scsi_lun *lun)
{
	bool is_short = scsi_cdb_size(task->cdb[0]) == 10;
	uint8_t data[8] = { 0, task->cdb[is_short ? 2 : 1] };

	return scsi_reply(task, data, is_short ? 4 : 8);
}

uint32_t scsi_report_task_management(struct scsi_task *task, struct scsi_lun *lun)
{
	/* ABORT TASK, ABORT TASK SET, CLEAR TASK SET, and the resets of a unit and a target. */
	uint8_t data[16] = { 0xda };
	bool extended = task->cdb[2] & 0x80;

	if (task->wanted < 4)
		return INVALID_FIELD(6);
	data[3] = extended ? sizeof(data) - 4 : 0;
	return scsi_reply(task, data, 4 + data[3]);
}
