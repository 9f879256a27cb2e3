/* Sense data in its two formats, and what a bdev's failures are called in SCSI. */
#include "scsi/core.h"

#include <gyre/nvme_status.h>

#define KEY(sense)   ((sense) >> 16 & 0xf)
#define FIELD(sense) ((sense) >> 24)

static void put_field_pointer(uint8_t *data, uint32_t sense)
{
	data[0] = 0xc0; /* valid, and in the CDB */
	be_put(data + 1, 2, FIELD(sense) - 1);
}

static size_t format_fixed(uint8_t *data, uint32_t sense, uint64_t information)
{
	data[0] = 0x70;
	data[2] = KEY(sense);
	be_put(data + 12, 2, sense & 0xffff);
	if (information <= UINT32_MAX) {
		data[0] |= 0x80;
		be_put(data + 3, 4, information);
	}
	if (FIELD(sense))
		put_field_pointer(data + 15, sense);
	return 18;
}

static size_t format_descriptors(uint8_t *data, uint32_t sense, uint64_t information)
{
	size_t size = 8;

	data[0] = 0x72;
	data[1] = KEY(sense);
	be_put(data + 2, 2, sense & 0xffff);
	if (information != SCSI_NO_INFORMATION) {
		memcpy(data + size, (uint8_t[]){ 0x00, 10, 0x80 }, 3);
		be_put(data + size + 4, 8, information);
		size += 12;
	}
	if (FIELD(sense)) {
		memcpy(data + size, (uint8_t[]){ 0x02, 6 }, 2);
		put_field_pointer(data + size + 4, sense);
		size += 8;
	}
	return size;
}

size_t scsi_sense_format(uint8_t data[SCSI_SENSE_SIZE], uint32_t sense, bool descriptor,
			 uint64_t information)
{
	size_t size;

	memset(data, 0, SCSI_SENSE_SIZE);
	size = (descriptor ? format_descriptors : format_fixed)(data, sense, information);
	data[7] = size - 8;
	return size;
}

size_t scsi_task_sense(const struct scsi_task *task, uint8_t data[SCSI_SENSE_SIZE])
{
	/* The news that D_SENSE may have changed cannot itself depend on it. */
	bool descriptor = task->descriptor_sense && task->result != SCSI_SENSE(6, 0x2a, 0x01);

	return scsi_sense_format(data, task->result, descriptor, task->information);
}

uint32_t scsi_io_result(const struct gyre_bdev_request *io)
{
	switch (io->status & GYRE_STATUS_CODE_MASK) {
	case GYRE_STATUS_SUCCESS:
		return SCSI_GOOD;
	case GYRE_STATUS_LBA_OUT_OF_RANGE:
		return SENSE_LBA_OUT_OF_RANGE;
	case GYRE_STATUS_INVALID_NAMESPACE:
		return SENSE_NO_LUN;
	case GYRE_STATUS_WRITE_PROTECTED:
		return SENSE_WRITE_PROTECTED;
	case GYRE_STATUS_CAPACITY_EXCEEDED:
		return SENSE_NO_SPACE;
	case GYRE_STATUS_RESERVATION_CONFLICT:
		return SCSI_RESERVATION_CONFLICT;
	case GYRE_STATUS_COMPARE_FAILURE:
		return SENSE_MISCOMPARE;
	case GYRE_STATUS_WRITE_FAULT:
		return SENSE_WRITE_ERROR;
	case GYRE_STATUS_UNRECOVERED_READ_ERROR:
	case GYRE_STATUS_GUARD_CHECK_ERROR:
	case GYRE_STATUS_APPLICATION_TAG_ERROR:
	case GYRE_STATUS_REFERENCE_TAG_ERROR:
		return SENSE_READ_ERROR;
	default:
		return io->status & GYRE_STATUS_DNR ? SENSE_INTERNAL_FAILURE : SENSE_TRY_AGAIN;
	}
}
