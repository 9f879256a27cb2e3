/* The table of commands, which decodes CDBs and is what REPORT SUPPORTED OPERATION CODES lists. */
#include "scsi/core.h"

#define ACTION_MASK   0x1f
#define TIMEOUTS_SIZE 12

/* What stops each kind of command. */
#define BASIC	(GATE_ATTENTIONS | GATE_RESERVED)
#define READS	(BASIC | GATE_NO_READ)
#define CHANGES (BASIC | GATE_NO_WRITE)
#define WRITES	(CHANGES | GATE_PROTECTED)

/* CDBs. flags is byte 1, and 0x1f the group number, which is accepted and means nothing here. */
#define X2 0xff, 0xff
#define X4 X2, X2
#define RANGE_6(opcode)                \
	{                              \
		opcode, 0x1f, X2, 0xff \
	}
#define RANGE_10(opcode, flags)             \
	{                                   \
		opcode, flags, X4, 0x1f, X2 \
	}
#define RANGE_12(opcode, flags)             \
	{                                   \
		opcode, flags, X4, X4, 0x1f \
	}
#define RANGE_16(opcode, flags)                 \
	{                                       \
		opcode, flags, X4, X4, X4, 0x1f \
	}

#define IN(at, size)  .direction = SCSI_DATA_IN, .length_at = (at), .length_size = (size)
#define OUT(at, size) .direction = SCSI_DATA_OUT, .length_at = (at), .length_size = (size)

#define READ                                                                       \
	scsi_transfer, scsi_prepare_transfer, IN(0, 0), .flags = COMMAND_TRANSFER, \
							.stopped_by = READS
#define WRITE                                                                       \
	scsi_transfer, scsi_prepare_transfer, OUT(0, 0), .flags = COMMAND_TRANSFER, \
							 .stopped_by = WRITES
#define VERIFY	     scsi_verify, scsi_prepare_verify, OUT(0, 0), .stopped_by = READS
#define WRITE_VERIFY scsi_write_verify, scsi_prepare_transfer, OUT(0, 0), .stopped_by = WRITES
#define WRITE_SAME   scsi_write_same, scsi_prepare_write_same, OUT(0, 0), .stopped_by = WRITES
#define PRE_FETCH    succeed, scsi_prepare_range, .stopped_by = READS
#define SYNCHRONIZE  scsi_synchronize_cache, scsi_prepare_range, .stopped_by = CHANGES

#define RESERVATION_IN(action)                                                             \
	{                                                                                  \
		{ 0x5e, action, 0, 0, 0, 0, 0, X2 }, scsi_reservation_in, IN(7, 2),        \
			.flags = COMMAND_HAS_ACTION | COMMAND_CONTROL, .stopped_by = BASIC \
	}
#define RESERVATION_OUT(action)                                                            \
	{                                                                                  \
		{ 0x5f, action, 0xff, 0, 0, X4 }, scsi_reservation_out, OUT(5, 4),         \
			.flags = COMMAND_HAS_ACTION | COMMAND_CONTROL, .stopped_by = BASIC \
	}

static scsi_handler report_opcodes;

static uint32_t succeed(struct scsi_task *task, struct scsi_lun *lun)
{
	return SCSI_GOOD;
}

/* clang-format off */
/* In the order of opcodes. The first stands in for every command that is not here. */
static const struct scsi_command commands[] = {
	{ .stopped_by = GATE_ATTENTIONS },
	{ { 0x00 }, succeed, .stopped_by = BASIC }, /* TEST UNIT READY */
	{ { 0x03, 0x01, 0, 0, 0xff }, scsi_request_sense, IN(4, 1), .flags = COMMAND_ANY_LUN },
	{ RANGE_6(0x08), READ },
	{ RANGE_6(0x0a), WRITE },
	{ { 0x12, 0x01, 0xff, X2 }, scsi_inquiry, IN(3, 2), .flags = COMMAND_ANY_LUN },
	{ { 0x15, 0x10, 0, 0, 0xff }, scsi_mode_select, OUT(4, 1),
	  .flags = COMMAND_CONTROL, .stopped_by = CHANGES },
	{ { 0x16 }, scsi_reserve, .flags = COMMAND_CONTROL, .stopped_by = BASIC },
	{ { 0x17 }, scsi_release, .flags = COMMAND_CONTROL, .stopped_by = GATE_ATTENTIONS },
	{ { 0x1a, 0x08, X2, 0xff }, scsi_mode_sense, IN(4, 1), .stopped_by = READS },
	{ { 0x1b, 0x01, 0, 0x0f, 0xf7 }, scsi_start_stop, .stopped_by = BASIC },
	{ { 0x1e, 0, 0, 0, 0x01 }, succeed, .stopped_by = BASIC }, /* PREVENT ALLOW MEDIUM REMOVAL */
	{ { 0x25, 0, X4, 0, 0, 0x01 }, scsi_read_capacity_10, scsi_prepare_capacity_10, IN(0, 0),
	  .stopped_by = GATE_ATTENTIONS },
	{ RANGE_10(0x28, 0x1e), READ },
	{ RANGE_10(0x2a, 0x1a), WRITE },
	{ RANGE_10(0x2e, 0x12), WRITE_VERIFY },
	{ RANGE_10(0x2f, 0x16), VERIFY },
	{ RANGE_10(0x34, 0x02), PRE_FETCH },
	{ RANGE_10(0x35, 0x06), SYNCHRONIZE },
	{ { 0x37, 0, 0x1f, 0, 0, 0, 0, X2 }, scsi_read_defect_data, IN(7, 2), .stopped_by = READS },
	{ RANGE_10(0x41, 0x08), WRITE_SAME },
	{ { 0x42, 0, 0, 0, 0, 0, 0x1f, X2 }, scsi_unmap, OUT(7, 2),
	  .flags = COMMAND_THIN, .stopped_by = WRITES },
	{ { 0x55, 0x10, 0, 0, 0, 0, 0, X2 }, scsi_mode_select, OUT(7, 2),
	  .flags = COMMAND_CONTROL, .stopped_by = CHANGES },
	{ { 0x56 }, scsi_reserve, .flags = COMMAND_CONTROL, .stopped_by = BASIC },
	{ { 0x57 }, scsi_release, .flags = COMMAND_CONTROL, .stopped_by = GATE_ATTENTIONS },
	{ { 0x5a, 0x18, X2, 0, 0, 0, X2 }, scsi_mode_sense, IN(7, 2), .stopped_by = READS },
	RESERVATION_IN(0), RESERVATION_IN(1), RESERVATION_IN(2), RESERVATION_IN(3),
	RESERVATION_OUT(0), RESERVATION_OUT(1), RESERVATION_OUT(2), RESERVATION_OUT(3),
	RESERVATION_OUT(4), RESERVATION_OUT(5), RESERVATION_OUT(6), RESERVATION_OUT(7),
	{ RANGE_16(0x88, 0x1e), READ },
	{ { 0x89, 0x1a, X4, X4, 0, 0, 0, 0xff, 0x1f }, scsi_compare_write,
	  scsi_prepare_compare_write, OUT(0, 0), .stopped_by = WRITES },
	{ RANGE_16(0x8a, 0x1a), WRITE },
	{ RANGE_16(0x8b, 0x1a), scsi_or_write, scsi_prepare_transfer, OUT(0, 0),
	  .stopped_by = WRITES },
	{ RANGE_16(0x8e, 0x12), WRITE_VERIFY },
	{ RANGE_16(0x8f, 0x16), VERIFY },
	{ RANGE_16(0x90, 0x02), PRE_FETCH },
	{ RANGE_16(0x91, 0x06), SYNCHRONIZE },
	{ RANGE_16(0x93, 0x09), WRITE_SAME },
	{ { 0x9e, 0x10, X4, X4, X4, 0x01 }, scsi_read_capacity_16, IN(10, 4),
	  .flags = COMMAND_HAS_ACTION, .stopped_by = GATE_ATTENTIONS },
	{ { 0x9e, 0x12, X4, X4, X4 }, scsi_get_lba_status, IN(10, 4),
	  .flags = COMMAND_HAS_ACTION, .stopped_by = READS },
	{ { 0xa0, 0, 0xff, 0, 0, 0, X4 }, scsi_report_luns, IN(6, 4), .flags = COMMAND_ANY_LUN },
	{ { 0xa3, 0x0c, 0x87, 0xff, X2, X4 }, report_opcodes, IN(6, 4),
	  .flags = COMMAND_HAS_ACTION, .stopped_by = READS },
	{ { 0xa3, 0x0d, 0x80, 0, 0, 0, X4 }, scsi_report_task_management, IN(6, 4),
	  .flags = COMMAND_HAS_ACTION, .stopped_by = READS },
	{ RANGE_12(0xa8, 0x1e), READ },
	{ RANGE_12(0xaa, 0x1a), WRITE },
	{ RANGE_12(0xae, 0x12), WRITE_VERIFY },
	{ RANGE_12(0xaf, 0x16), VERIFY },
	{ { 0xb7, 0x1f, X4, X4 }, scsi_read_defect_data, IN(6, 4), .stopped_by = READS },
};
/* clang-format on */

#define COMMAND_COUNT GYRE_ARRAY_SIZE(commands)

static uint8_t first_of_opcode[256];
static uint64_t refused_bits[COMMAND_COUNT][2];

__attribute__((constructor)) static void index_commands(void)
{
	for (size_t i = COMMAND_COUNT - 1; i; i--) {
		const uint8_t *usage = commands[i].usage;

		first_of_opcode[usage[0]] = i;
		for (size_t byte = 1; byte < scsi_cdb_size(usage[0]); byte++)
			((uint8_t *)refused_bits[i])[byte] = ~usage[byte];
	}
}

static bool has_actions(uint8_t opcode)
{
	return commands[first_of_opcode[opcode]].flags & COMMAND_HAS_ACTION;
}

static bool is_offered(const struct scsi_command *command, const struct scsi_lun *lun)
{
	return !(command->flags & COMMAND_THIN) || (lun && scsi_lun_is_thin(lun));
}

/* The command's index, or 0. */
static inline size_t look_up(uint8_t opcode, unsigned int action, const struct scsi_lun *lun)
{
	size_t i = first_of_opcode[opcode];

	if (!(commands[i].flags & COMMAND_HAS_ACTION))
		return is_offered(&commands[i], lun) ? i : 0;
	for (; i < COMMAND_COUNT && commands[i].usage[0] == opcode; i++)
		if (commands[i].usage[1] == action)
			return i;
	return 0;
}

uint32_t scsi_command_find(struct scsi_task *task, const struct scsi_lun *lun)
{
	size_t i = look_up(task->cdb[0], task->cdb[1] & ACTION_MASK, lun), byte = 1;
	uint64_t cdb[2];

	task->command = &commands[i];
	if (gyre_unlikely(!lun && !(commands[i].flags & COMMAND_ANY_LUN)))
		return SENSE_NO_LUN;
	if (gyre_unlikely(!i))
		return has_actions(task->cdb[0]) ? INVALID_FIELD(1) : SENSE_INVALID_OPCODE;
	memcpy(cdb, task->cdb, sizeof(cdb));
	if (gyre_likely(!((cdb[0] & refused_bits[i][0]) | (cdb[1] & refused_bits[i][1]))))
		return 0;
	while (!(task->cdb[byte] & ~commands[i].usage[byte]))
		byte++;
	return INVALID_FIELD(byte);
}

/* No timeout is specified, so all but its length is zero. */
static size_t put_timeouts(uint8_t *data, bool wanted)
{
	if (!wanted)
		return 0;
	be_put(data, 2, TIMEOUTS_SIZE - 2);
	return TIMEOUTS_SIZE;
}

static size_t describe_all(uint8_t *data, const struct scsi_lun *lun, bool timeouts)
{
	size_t size = 4;

	for (size_t i = 1; i < COMMAND_COUNT; i++) {
		const uint8_t *usage = commands[i].usage;
		bool has_action = commands[i].flags & COMMAND_HAS_ACTION;
		uint8_t *entry = data + size;

		if (!is_offered(&commands[i], lun))
			continue;
		entry[0] = usage[0];
		entry[3] = has_action ? usage[1] : 0;
		entry[5] = (timeouts ? 0x02 : 0) | has_action;
		entry[7] = scsi_cdb_size(usage[0]);
		size += 8 + put_timeouts(entry + 8, timeouts);
	}
	be_put(data, 4, size - 4);
	return size;
}

static size_t describe_one(uint8_t *data, size_t i, bool timeouts)
{
	enum {
		UNSUPPORTED = 1,
		STANDARD = 3
	};
	size_t size = scsi_cdb_size(commands[i].usage[0]);

	data[1] = i ? (timeouts ? 0x80 : 0) | STANDARD : UNSUPPORTED;
	if (!i)
		return 4;
	data[3] = size;
	memcpy(data + 4, commands[i].usage, size);
	return 4 + size + put_timeouts(data + 4 + size, timeouts);
}

static uint32_t report_opcodes(struct scsi_task *task, struct scsi_lun *lun)
{
	enum {
		ALL,
		BY_OPCODE,
		BY_ACTION,
		BY_EITHER
	} option = task->cdb[2] & 0x07;
	uint8_t data[4 + COMMAND_COUNT * (8 + TIMEOUTS_SIZE)] = { 0 }, opcode = task->cdb[3];
	bool timeouts = task->cdb[2] & 0x80;

	if (option == ALL)
		return scsi_reply(task, data, describe_all(data, lun, timeouts));
	if (option > BY_EITHER || (option == BY_OPCODE && has_actions(opcode)) ||
	    (option == BY_ACTION && first_of_opcode[opcode] && !has_actions(opcode)))
		return INVALID_FIELD(2);
	return scsi_reply(
		task, data,
		describe_one(data, look_up(opcode, be_get(task->cdb + 4, 2), lun), timeouts));
}
