/* What the files of the SCSI emulation share. The front ends use scsi.h alone. */
#ifndef SCSI_CORE_H
#define SCSI_CORE_H

#include "scsi/scsi.h"
#include "util/big_endian.h"

#include <stdatomic.h>

#define SCSI_MAX_REPLY	       (64u << 10)
#define SCSI_SCRATCH_SIZE      (128u << 10) /* also the largest block */
#define SCSI_MAX_UNMAP	       (1u << 20)   /* blocks in one command */
#define SCSI_MAX_WRITE_SAME    0xffff
#define SCSI_MAX_UNMAP_RANGES  256
#define SCSI_MAX_REGISTRATIONS 128

/*
 * How a command ends: a status in the low byte, or else a SCSI_SENSE. With that, the top byte can
 * give the place of a bad field in the CDB.
 */
enum {
	SCSI_PENDING = 0xff, /* the handler will call scsi_finish */

	SENSE_WRITE_ERROR = SCSI_SENSE(3, 0x0c, 0x00),
	SENSE_READ_ERROR = SCSI_SENSE(3, 0x11, 0x00),
	SENSE_INTERNAL_FAILURE = SCSI_SENSE(4, 0x44, 0x00),
	SENSE_INVALID_TRANSFER = SCSI_SENSE(5, 0x0e, 0x03),
	SENSE_PARAMETER_LIST_LENGTH = SCSI_SENSE(5, 0x1a, 0x00),
	SENSE_INVALID_OPCODE = SCSI_SENSE(5, 0x20, 0x00),
	SENSE_LBA_OUT_OF_RANGE = SCSI_SENSE(5, 0x21, 0x00),
	SENSE_INVALID_FIELD = SCSI_SENSE(5, 0x24, 0x00),
	SENSE_NO_LUN = SCSI_SENSE(5, 0x25, 0x00),
	SENSE_INVALID_PARAMETER = SCSI_SENSE(5, 0x26, 0x00),
	SENSE_INVALID_RELEASE = SCSI_SENSE(5, 0x26, 0x04),
	SENSE_CANNOT_SAVE = SCSI_SENSE(5, 0x39, 0x00),
	SENSE_TOO_MANY_REGISTRATIONS = SCSI_SENSE(5, 0x55, 0x04),
	SENSE_WRITE_PROTECTED = SCSI_SENSE(7, 0x27, 0x00),
	SENSE_NO_SPACE = SCSI_SENSE(7, 0x27, 0x07),
	SENSE_TRY_AGAIN = SCSI_SENSE(0xb, 0x00, 0x00),
	SENSE_MISCOMPARE = SCSI_SENSE(0xe, 0x1d, 0x00),
};
#define INVALID_FIELD(byte) (SENSE_INVALID_FIELD | ((byte) + 1) << 24)

/*
 * A gate is one word with all that a logical unit has to say to one nexus, so that a read or write
 * checks it with one load. Control tasks write it; a reactor only clears an attention.
 */
enum {
	/* Unit attentions, in the order of their reporting. */
	ATTENTION_POWER_ON = 1 << 0,
	ATTENTION_TARGET_RESET = 1 << 1,
	ATTENTION_LUN_RESET = 1 << 2,
	ATTENTION_NEXUS_RESET = 1 << 3,
	ATTENTION_LUNS_CHANGED = 1 << 4,
	ATTENTION_RESIZED = 1 << 5,
	ATTENTION_MODE_CHANGED = 1 << 6,
	ATTENTION_RESERVATION_PREEMPTED = 1 << 7,
	ATTENTION_RESERVATION_RELEASED = 1 << 8,
	ATTENTION_REGISTRATION_PREEMPTED = 1 << 9,
	GATE_ATTENTIONS = (1 << 10) - 1,

	GATE_RESERVED = 1 << 10, /* by another's RESERVE */
	GATE_NO_READ = 1 << 11,	 /* by a persistent reservation */
	GATE_NO_WRITE = 1 << 12, /* likewise */
	GATE_PROTECTED = 1 << 13,
	GATE_DESCRIPTOR_SENSE = 1 << 14,
	GATE_CONFLICTS = GATE_RESERVED | GATE_NO_READ | GATE_NO_WRITE,
	GATE_STATE = GATE_CONFLICTS | GATE_PROTECTED | GATE_DESCRIPTOR_SENSE,

	/* The rest counts the times that the nexus's tasks were aborted. */
	GATE_EPOCH_STEP = 1 << 15,
};
#define GATE_EPOCH (~(uint32_t)(GATE_EPOCH_STEP - 1))

struct scsi_nexus {
	struct scsi_device *device;
	_Atomic uint32_t gates[SCSI_MAX_LUNS + 1];
	size_t scratch_bytes; /* these two are its core's */
	struct gyre_work_queue scratch_waiters;
	struct gyre_list link;
	bool fenced; /* by the PREEMPT AND ABORT that has the control lock */
	uint16_t target_port_id;
	char initiator_port[SCSI_NAME_SIZE], target_port[SCSI_NAME_SIZE];
};

struct scsi_registration {
	struct gyre_list link;
	uint64_t key;
	uint16_t target_port_id;
	char initiator_port[SCSI_NAME_SIZE];
};

enum scsi_reservation_type {
	UNRESERVED = 0,
	WRITE_EXCLUSIVE = 1,
	EXCLUSIVE_ACCESS = 3,
	WRITE_EXCLUSIVE_REGISTRANTS = 5,
	EXCLUSIVE_ACCESS_REGISTRANTS = 6,
	WRITE_EXCLUSIVE_ALL = 7,
	EXCLUSIVE_ACCESS_ALL = 8,
};
#define RESERVATION_TYPES 0x1ea /* a bit for each */

/* Under the control lock. */
struct scsi_reservations {
	struct gyre_list registrations;
	unsigned int count;
	uint32_t generation;
	enum scsi_reservation_type type;
	struct scsi_registration *holder; /* NULL if there is none, or all registrants are */
	struct scsi_nexus *reserver;	  /* by RESERVE */
};

struct scsi_lun {
	struct gyre_bdev_handle *handle;
	struct gyre_bdev *bdev;
	const struct gyre_bdev_info *info;
	uint32_t block_size;
	_Atomic uint32_t modes; /* GATE_PROTECTED and GATE_DESCRIPTOR_SENSE, from MODE SELECT */

	/* Under the control lock. */
	struct scsi_device *device;
	unsigned int id;
	bool draining;
	struct scsi_reservations reservations;
};

struct scsi_device {
	struct scsi_lun *_Atomic luns[SCSI_MAX_LUNS + 1];
	struct scsi_device_options options;
	char name[SCSI_NAME_SIZE];

	/* Under the control lock. */
	struct gyre_list link, nexuses;
	unsigned int id;
	struct scsi_lun *closing[SCSI_MAX_LUNS]; /* unpublished, and not yet drained */
	struct gyre_work_queue chores;
	bool serving_chores;
};

static inline struct scsi_lun *scsi_lun_find(const struct scsi_device *device, unsigned int id)
{
	return atomic_load_explicit(&device->luns[id], memory_order_acquire);
}

static inline bool scsi_lun_is_thin(const struct scsi_lun *lun)
{
	return lun->info->ops & GYRE_BDEV_OP_BIT(GYRE_BDEV_UNMAP);
}

static inline uint32_t scsi_gate(const struct scsi_task *task)
{
	return atomic_load_explicit(&task->nexus->gates[task->lun], memory_order_acquire);
}

/* Returns how the command ends. lun is NULL only for a command with COMMAND_ANY_LUN. */
typedef uint32_t scsi_handler(struct scsi_task *task, struct scsi_lun *lun);
/* Sets wanted and length, and returns what is wrong with the CDB. */
typedef uint32_t scsi_decoder(struct scsi_task *task, const struct scsi_lun *lun);

enum scsi_command_flags {
	COMMAND_HAS_ACTION = 1 << 0, /* byte 1 of the CDB is a service action */
	COMMAND_ANY_LUN = 1 << 1,    /* it works where there is no logical unit */
	COMMAND_THIN = 1 << 2,	     /* only for a bdev that can unmap */
	COMMAND_CONTROL = 1 << 3,    /* its handler runs in a control task, and may wait */
	COMMAND_TRANSFER = 1 << 4,   /* READ or WRITE */
};

struct scsi_command {
	/* The opcode, then the bits that it knows. Any other bit is refused. */
	uint8_t usage[SCSI_CDB_SIZE];
	scsi_handler *execute;
	scsi_decoder *prepare; /* without one, the data's size is the field below, if any */
	uint8_t length_at, length_size;
	uint8_t direction, flags;
	uint32_t stopped_by; /* bits of the gate */
};

static inline unsigned int scsi_cdb_size(uint8_t opcode)
{
	static const uint8_t by_group[8] = { 6, 10, 10, 0, 16, 12, 0, 0 };

	return by_group[opcode >> 5];
}

/* command.c. Sets task->command, which is never NULL, and returns what is wrong with the CDB. */
uint32_t scsi_command_find(struct scsi_task *task, const struct scsi_lun *lun);

/* task.c */
void scsi_set_result(struct scsi_task *task, uint32_t result);
void scsi_finish(struct scsi_task *task, uint32_t result);
/* Clears the first of the nexus's unit attentions, and returns its sense; or 0. */
uint32_t scsi_take_attention(const struct scsi_task *task);
void scsi_forget_luns_changed(struct scsi_nexus *nexus);
/* Ends a command with as much of this data as the initiator has asked for. */
uint32_t scsi_reply(struct scsi_task *task, const void *data, size_t size);
/* Copies from the data that the initiator has sent, which must be that long. */
void scsi_read_data(const struct scsi_task *task, size_t offset, void *to, size_t size);
/* The logical unit of a task that has waited; NULL if it may not go on, and *result is why. */
struct scsi_lun *scsi_resume(const struct scsi_task *task, uint32_t *result);

/* sense.c */
#define SCSI_NO_INFORMATION UINT64_MAX
size_t scsi_sense_format(uint8_t data[SCSI_SENSE_SIZE], uint32_t sense, bool descriptor,
			 uint64_t information);
uint32_t scsi_io_result(const struct gyre_bdev_request *io);

/* step.c: commands that go to the bdev. What returns anything returns SCSI_PENDING. */
typedef void scsi_step(struct scsi_task *task, struct scsi_lun *lun);
/* Submits the request. If it succeeds, then follows; NULL ends the command. */
uint32_t scsi_submit(struct scsi_task *task, struct scsi_lun *lun,
		     const struct gyre_bdev_request *request, scsi_step *then);
/* For the range in task->io: if it holds parts[0], writes parts[1], all in one. */
void scsi_submit_pair(struct scsi_task *task, struct scsi_lun *lun, scsi_step *on_miscompare);
/* Gives the task a scratch buffer, which it keeps until it ends. */
uint32_t scsi_with_scratch(struct scsi_task *task, size_t size, scsi_step *then);
void scsi_scratch_put(struct scsi_task *task);
/* Runs op over the range in task->io, not empty. A write or compare repeats the initiator's one
 * block. */
uint32_t scsi_sweep(struct scsi_task *task, enum gyre_bdev_op op);

/* gate.c. These need the control lock. */
/* Brings every nexus's gate up to date with the logical unit's modes and reservations. */
void scsi_gates_update(struct scsi_lun *lun);
void scsi_gate_update(struct scsi_lun *lun, struct scsi_nexus *nexus);
/* For every nexus but one, which may be NULL. */
void scsi_gates_raise(struct scsi_lun *lun, uint32_t attention, const struct scsi_nexus *except);
void scsi_gate_abort_tasks(const struct scsi_lun *lun, struct scsi_nexus *nexus);
/* Waits for the requests that are at the bdev now. Afterwards lun may be gone. */
bool scsi_lun_drain(struct scsi_lun *lun);

/* manage.c. Has a control task run the task's handler. */
void scsi_execute_in_control(struct scsi_task *task);

/* block.c */
#define SCSI_FUA 0x08 /* in byte 1 of a CDB */
uint32_t scsi_check_range(const struct scsi_lun *lun, uint64_t lba, uint64_t blocks);
/* Says that the CDB has too many blocks. */
uint32_t scsi_refuse_count(const struct scsi_task *task);
/* For a command that cannot make do with more or less data than this. */
uint32_t scsi_prepare_exact(struct scsi_task *task, uint32_t bytes);
/* These leave the CDB's range in task->io. */
scsi_decoder scsi_prepare_range, scsi_prepare_transfer, scsi_prepare_verify;
scsi_handler scsi_transfer, scsi_verify, scsi_write_verify, scsi_synchronize_cache, scsi_start_stop;

/* atomic.c */
uint32_t scsi_compare_limit(const struct scsi_lun *lun);
scsi_decoder scsi_prepare_compare_write;
scsi_handler scsi_compare_write, scsi_or_write;

/* provision.c */
scsi_decoder scsi_prepare_write_same;
scsi_handler scsi_unmap, scsi_write_same, scsi_get_lba_status;

/* inquiry.c, mode.c and report.c */
scsi_decoder scsi_prepare_capacity_10;
scsi_handler scsi_inquiry, scsi_mode_sense, scsi_mode_select;
scsi_handler scsi_request_sense, scsi_report_luns, scsi_read_capacity_10, scsi_read_capacity_16,
	scsi_read_defect_data, scsi_report_task_management;

/* registration.c. These need the control lock. */
struct scsi_registration *scsi_registration_find(const struct scsi_reservations *state,
						 const char *initiator_port,
						 uint16_t target_port_id);
struct scsi_registration *scsi_registration_of(const struct scsi_reservations *state,
					       const struct scsi_nexus *nexus);
/* NULL if there is no room. */
struct scsi_registration *scsi_registration_add(struct scsi_reservations *state,
						const char initiator_port[SCSI_NAME_SIZE],
						uint16_t target_port_id, uint64_t key);
void scsi_registration_remove(struct scsi_reservations *state, struct scsi_registration *entry);
void scsi_registrations_clear(struct scsi_reservations *state);
bool scsi_registration_is_for(const struct scsi_registration *entry,
			      const struct scsi_nexus *nexus);
bool scsi_registration_holds(const struct scsi_reservations *state,
			     const struct scsi_registration *entry);
/* The GATE_CONFLICTS that stop a nexus. */
uint32_t scsi_conflicts(const struct scsi_reservations *state, const struct scsi_nexus *nexus);

/* reserve.c and reservation_report.c */
scsi_handler scsi_reserve, scsi_release, scsi_reservation_out, scsi_reservation_in;
/* Ends the RESERVE, if that nexus has it. With the control lock. */
void scsi_reserve_end(struct scsi_lun *lun, const struct scsi_nexus *nexus);

#endif
