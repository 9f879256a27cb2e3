/*
 * A SCSI target device, for the front ends that carry its commands: iSCSI and vhost.
 *
 * A device has logical units, each a bdev. A nexus is one initiator's path to a device, used by
 * one core at a time. A task is one command: prepare it, get its data, execute it.
 */
#ifndef SCSI_SCSI_H
#define SCSI_SCSI_H

#include "reactor/buffer.h"

#include <gyre/bdev.h>

#define SCSI_MAX_LUNS	  256
#define SCSI_NO_LUN	  SCSI_MAX_LUNS /* an address at which there is never a logical unit */
#define SCSI_MAX_TRANSFER (4u << 20)	/* no task's length is greater */
#define SCSI_CDB_SIZE	  16		/* no command that is supported has a longer one */
#define SCSI_SENSE_SIZE	  32
#define SCSI_NAME_SIZE	  256 /* of a device or port, with its NUL */

struct scsi_command;
struct scsi_device;
struct scsi_lun;
struct scsi_nexus;

enum scsi_protocol {
	SCSI_PROTOCOL_ISCSI = 5,
	SCSI_PROTOCOL_SAS = 6, /* what virtio-scsi passes for */
};

enum scsi_lun_event {
	SCSI_LUN_RESIZED,
	SCSI_LUN_REMOVED, /* its bdev is being deleted, and it takes no more commands */
};

struct scsi_device_options {
	const char *name; /* copied */
	enum scsi_protocol protocol;
	/* Owns the bdevs' handles. It is busy in changed, and in the calls that say so. */
	struct gyre_object *owner;
	/* Optional: what a bdev did, after the unit attentions. It must not destroy the device. */
	void (*changed)(void *arg, unsigned int lun, enum scsi_lun_event event);
	void *arg;
};

/* Devices, logical units and nexuses are made and destroyed with the control lock. */

int scsi_device_create(const struct scsi_device_options *options, struct scsi_device **result,
		       struct gyre_error *err);

/*
 * Removes the logical units and frees it. It has no nexus left, and the owner is busy. After a
 * failure, which is a drain that timed out, call it again. Accepts NULL. Waits.
 */
int scsi_device_destroy(struct scsi_device *device, struct gyre_error *err);

/* The number that scsi_get_devices lists it by. */
unsigned int scsi_device_id(const struct scsi_device *device);

/* Claims the bdev, and returns its LUN: with wanted -1, the lowest free one. The owner is busy. */
int scsi_lun_add(struct scsi_device *device, int wanted, const char *bdev_name,
		 struct gyre_error *err);

/* Waits for its I/O. After -ETIMEDOUT it takes no commands; call again. The owner is busy. */
int scsi_lun_remove(struct scsi_device *device, unsigned int id, struct gyre_error *err);

/* NULL if there is no such logical unit. Good until the caller next waits. */
struct gyre_bdev *scsi_lun_bdev(const struct scsi_device *device, unsigned int id);

/* A registration belongs to these names, and so outlives the nexus. They are copied. */
struct scsi_nexus_options {
	const char *initiator_port; /* iSCSI: "iqn.2016-06.io.example:a,i,0x23d000000001" */
	const char *target_port;    /* iSCSI: "iqn.2016-06.io.example:b,t,0x0001" */
	uint16_t target_port_id;    /* not 0; iSCSI: from the portal group's tag */
};

/* Never waits. */
int scsi_nexus_create(struct scsi_device *device, const struct scsi_nexus_options *options,
		      struct scsi_nexus **result, struct gyre_error *err);

/* Its tasks and resets are all done. Ends what it has by RESERVE. Accepts NULL. Never waits. */
void scsi_nexus_destroy(struct scsi_nexus *nexus);

/* Between a LUN's number and its eight bytes on the wire. Any thread. */
static inline unsigned int scsi_lun_decode(const uint8_t wire[8])
{
	/* Peripheral or flat addressing, and a single level. */
	return (wire[0] & ~0x40) | wire[2] | wire[3] ? SCSI_NO_LUN : wire[1];
}

static inline void scsi_lun_encode(uint8_t wire[8], unsigned int lun)
{
	__builtin_memset(wire, 0, 8);
	wire[1] = lun;
}

enum scsi_direction {
	SCSI_NO_DATA,
	SCSI_DATA_IN, /* to the initiator */
	SCSI_DATA_OUT,
};

enum scsi_status {
	SCSI_GOOD = 0x00,
	SCSI_CHECK_CONDITION = 0x02,
	SCSI_BUSY = 0x08,
	SCSI_RESERVATION_CONFLICT = 0x18,
	SCSI_TASK_SET_FULL = 0x28,
	SCSI_TASK_ABORTED = 0x40,
};

/* A sense key, additional sense code and qualifier as one number. */
#define SCSI_SENSE(key, asc, ascq) ((key) << 16 | (asc) << 8 | (ascq))

/* The front end owns this and embeds it. None of it needs clearing. */
struct scsi_task {
	/* Set these, then prepare. */
	uint8_t cdb[SCSI_CDB_SIZE];
	uint32_t expected; /* the size of the initiator's buffer */
	uint16_t lun;	   /* at most SCSI_NO_LUN */
	uint8_t direction; /* enum scsi_direction: of that buffer */

	uint8_t status; /* enum scsi_status, for done to read */

	/*
	 * From prepare: the bytes that iov must have, in the initiator's direction; 0 if the
	 * command is bound to fail. Only for a READ can it exceed expected.
	 */
	uint32_t length;

	/* Set these, then execute. With length 0, iov is not looked at. */
	uint32_t iovcnt;
	const struct iovec *iov;
	void (*done)(struct scsi_task *task);

	/*
	 * For done to read: the bytes that the command moved, or would have with a buffer large
	 * enough. The residual is its difference from expected, and the lesser of the two is how
	 * much data to send. A command that failed has moved no data in.
	 */
	uint32_t wanted;

	/* Private, but for io.loan. */
	uint32_t epoch, result;
	bool aborted, descriptor_sense;
	uint16_t core;
	struct scsi_nexus *nexus;
	const struct scsi_command *command;
	struct gyre_bdev_request io;

	/* Only commands of several steps reach this far. */
	void (*then)(struct scsi_task *task, struct scsi_lun *lun);
	uint64_t next, end, information;
	struct iovec scratch, parts[2];
	struct gyre_bdev_request compare;
	struct buffer_waiter waiter;
};

/* The task functions are for a reactor, and the same one from prepare to done. */

/* Decodes the command. It holds nothing, so a task that goes no further needs no undoing. */
void scsi_task_prepare(struct scsi_nexus *nexus, struct scsi_task *task);

/*
 * The gyre_bdev_shortcut bits that a prepared READ or WRITE may use if it is executed in this pass;
 * 0 for any other task. To borrow, execute with iov NULL: after SCSI_GOOD the data is at io.loan.
 */
unsigned int scsi_task_shortcuts(const struct scsi_task *task);

/* done is called exactly once, and never before this returns. Tasks in flight are in no order. */
void scsi_task_execute(struct scsi_task *task);

/* Makes an executing task end soon, perhaps as SCSI_TASK_ABORTED. Until done it can still write. */
void scsi_task_abort(struct scsi_task *task);

/* In place of execute, for a fault of the transport: sets the results, and does not call done. */
void scsi_task_fail(struct scsi_task *task, uint32_t sense);

/* Writes the sense data of a task that ended in SCSI_CHECK_CONDITION, and returns its size. */
size_t scsi_task_sense(const struct scsi_task *task, uint8_t data[SCSI_SENSE_SIZE]);

/*
 * The task management that reaches past one nexus. ABORT TASK, ABORT TASK SET and the queries are
 * the front end's, which knows its tasks: it aborts them, and answers when they are done.
 */
enum scsi_reset_kind {
	SCSI_CLEAR_TASK_SET,
	SCSI_RESET_LUN,
	SCSI_RESET_TARGET, /* ignores lun */
	SCSI_RESET_NEXUS,  /* likewise, and leaves the other nexuses' tasks alone */
};

enum scsi_reset_result {
	SCSI_RESET_COMPLETE,
	SCSI_RESET_NO_LUN,
	SCSI_RESET_FAILED, /* a bdev's I/O did not drain */
};

struct scsi_reset {
	void (*done)(struct scsi_reset *reset);
	enum scsi_reset_kind kind;
	unsigned int lun;
	enum scsi_reset_result result; /* for done to read */

	/* Private. */
	struct scsi_nexus *nexus;
	unsigned int core;
	struct gyre_work work;
};

/*
 * By the time done is called, on this core, no task that was prepared and that it reaches can touch
 * the bdev any more: it has ended, or will end as SCSI_TASK_ABORTED. Reactor only.
 */
void scsi_reset_start(struct scsi_nexus *nexus, struct scsi_reset *reset);

/* Whether a logical unit is there just now. Reactor only. */
bool scsi_lun_exists(const struct scsi_nexus *nexus, unsigned int id);

#endif
