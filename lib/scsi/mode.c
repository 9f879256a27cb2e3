/* MODE SENSE and MODE SELECT. Only SWP and D_SENSE can change, and nothing is saved. */
#include "scsi/core.h"

#define DATA_MAX  256
#define PAGE_MAX  20
#define ALL_PAGES 0x3f

#define CONTROL_D_SENSE 0x04 /* in byte 2 of the control page */
#define CONTROL_SWP	0x08 /* in byte 4 */

enum page_code {
	ERROR_RECOVERY = 0x01,
	CACHING = 0x08,
	CONTROL = 0x0a,
	EXCEPTIONS = 0x1c
};
enum page_control {
	CURRENT,
	CHANGEABLE,
	DEFAULT,
	SAVED
};

/* Returns the page's size, or 0 if there is no such page. It must be zeroed beforehand. */
static size_t fill_page(const struct scsi_lun *lun, unsigned int code, enum page_control control,
			uint8_t *page)
{
	uint32_t modes = control == CURRENT ? lun->modes : control == CHANGEABLE ? UINT32_MAX : 0;
	uint8_t fixed = control == CHANGEABLE ? 0 : 0xff;
	size_t size = 12;

	switch (code) {
	case ERROR_RECOVERY:
		break;
	case CACHING:
		page[2] = fixed & (lun->info->volatile_cache ? 0x04 : 0); /* WCE */
		size = 20;
		break;
	case CONTROL:
		page[2] = modes & GATE_DESCRIPTOR_SENSE ? CONTROL_D_SENSE : 0;
		page[3] = fixed & 0x10; /* commands may be reordered */
		page[4] = modes & GATE_PROTECTED ? CONTROL_SWP : 0;
		page[5] = fixed & 0x40;	   /* TAS */
		page[8] = page[9] = fixed; /* BUSY has no time limit */
		break;
	case EXCEPTIONS:
		page[2] = fixed & 0x08; /* DEXCPT: there is no failure prediction */
		break;
	default:
		return 0;
	}
	page[0] = code;
	page[1] = size - 2;
	return size;
}

static bool is_short(const struct scsi_task *task)
{
	return scsi_cdb_size(task->cdb[0]) == 6;
}

static size_t fill_block_descriptor(const struct scsi_lun *lun, bool long_lba, uint8_t *data)
{
	uint64_t blocks = gyre_bdev_blocks(lun->bdev);

	if (long_lba) {
		be_put(data, 8, blocks);
		be_put(data + 12, 4, lun->block_size);
		return 16;
	}
	be_put(data, 4, GYRE_MIN(blocks, UINT32_MAX));
	be_put(data + 5, 3, lun->block_size);
	return 8;
}

uint32_t scsi_mode_sense(struct scsi_task *task, struct scsi_lun *lun)
{
	bool wants_descriptor = !(task->cdb[1] & 0x08), long_lba = task->cdb[1] & 0x10;
	uint8_t data[DATA_MAX] = { 0 }, wanted = task->cdb[2] & ALL_PAGES, subpage = task->cdb[3];
	uint8_t traits = 0x10 | (scsi_gate(task) & GATE_PROTECTED ? 0x80 : 0); /* DPOFUA, WP */
	enum page_control control = task->cdb[2] >> 6;
	size_t header = is_short(task) ? 4 : 8, descriptor = 0, size;

	if (control == SAVED)
		return SENSE_CANNOT_SAVE;
	if (subpage && subpage != 0xff)
		return INVALID_FIELD(3);
	if (wants_descriptor)
		descriptor = fill_block_descriptor(lun, long_lba, data + header);
	size = header + descriptor;
	for (unsigned int code = 0; code < ALL_PAGES; code++)
		if (wanted == code || wanted == ALL_PAGES)
			size += fill_page(lun, code, control, data + size);
	if (size == header + descriptor)
		return INVALID_FIELD(2);

	if (is_short(task)) {
		memcpy(data, (uint8_t[]){ size - 1, 0, traits, descriptor }, header);
	} else {
		be_put(data, 2, size - 2);
		data[3] = traits;
		data[4] = descriptor == 16;
		data[7] = descriptor;
	}
	return scsi_reply(task, data, size);
}

/* A descriptor may only repeat the block size. */
static uint32_t check_block_descriptor(const struct scsi_lun *lun, const uint8_t *data, size_t size)
{
	if (!size || (size == 8 && be_get(data + 5, 3) == lun->block_size) ||
	    (size == 16 && be_get(data + 12, 4) == lun->block_size))
		return 0;
	return SENSE_INVALID_PARAMETER;
}

static uint32_t select_page(const struct scsi_lun *lun, const uint8_t *page, uint32_t *modes)
{
	uint8_t current[PAGE_MAX] = { 0 }, changeable[PAGE_MAX] = { 0 }, code = page[0] & 0x7f;
	size_t size = fill_page(lun, code, CURRENT, current);

	if (size != page[1] + 2u)
		return SENSE_INVALID_PARAMETER;
	fill_page(lun, code, CHANGEABLE, changeable);
	for (size_t i = 2; i < size; i++)
		if ((page[i] ^ current[i]) & ~changeable[i])
			return SENSE_INVALID_PARAMETER;
	if (code == CONTROL)
		*modes = (page[2] & CONTROL_D_SENSE ? GATE_DESCRIPTOR_SENSE : 0) |
			 (page[4] & CONTROL_SWP ? GATE_PROTECTED : 0);
	return 0;
}

static uint32_t parse_selection(const struct scsi_task *task, const struct scsi_lun *lun,
				uint32_t *modes)
{
	size_t size = task->length, at = is_short(task) ? 4 : 8, descriptor;
	uint8_t data[DATA_MAX];
	uint32_t result;

	if (size < at || size > sizeof(data) || size < task->wanted)
		return SENSE_PARAMETER_LIST_LENGTH;
	scsi_read_data(task, 0, data, size);
	descriptor = is_short(task) ? data[3] : be_get(data + 6, 2);
	if (descriptor > size - at)
		return SENSE_PARAMETER_LIST_LENGTH;
	result = check_block_descriptor(lun, data + at, descriptor);
	for (at += descriptor; !result && at < size; at += data[at + 1] + 2) {
		if (!(task->cdb[1] & 0x10)) /* without PF, pages would be in a vendor's format */
			return INVALID_FIELD(1);
		if (size - at < 2 || size - at - 2 < data[at + 1])
			return SENSE_PARAMETER_LIST_LENGTH;
		result = select_page(lun, data + at, modes);
	}
	return result;
}

uint32_t scsi_mode_select(struct scsi_task *task, struct scsi_lun *lun)
{
	uint32_t modes = lun->modes, result = task->wanted ? parse_selection(task, lun, &modes) : 0;

	if (result || modes == lun->modes)
		return result;
	lun->modes = modes;
	scsi_gates_update(lun);
	scsi_gates_raise(lun, ATTENTION_MODE_CHANGED, task->nexus);
	return SCSI_GOOD;
}
