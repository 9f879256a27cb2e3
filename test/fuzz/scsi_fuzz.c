/*
 * An input is a list of steps by three initiators: commands, aborts, resets and reconnections. A
 * command that runs alone on the slow disk is also checked against that disk's bytes.
 */
#include "growth.h"
#include "scsi_disks.h"

#include "util/big_endian.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INITIATORS 3
#define SLOW_LUN   1
#define MAX_STEPS  48
#define DISK_SIZE  (DISK_BLOCKS * 512)

enum step {
	STEP_COMMAND, /* and wait for it */
	STEP_START,
	STEP_PREPARE, /* a command whose data is slow to come */
	STEP_ABORT,
	STEP_RESET,
	STEP_DISK,
	STEP_RECONNECT,
	STEPS
};

struct command {
	struct scsi_task task;
	struct iovec iov[2];
	enum {
		FREE,
		PREPARED,
		SUBMITTING,
		EXECUTING,
		DONE
	} state;
};

static struct scsi_device *device;
static struct scsi_nexus *nexuses[INITIATORS];
static struct command commands[MAX_STEPS];
static unsigned int outstanding;

static void command_done(struct scsi_task *task)
{
	struct command *command = gyre_container_of(task, struct command, task);
	uint8_t sense[SCSI_SENSE_SIZE];

	REQUIRE(command->state == EXECUTING);
	command->state = DONE;
	outstanding--;
	if (task->status == SCSI_CHECK_CONDITION)
		REQUIRE(scsi_task_sense(task, sense) == sense[7] + 8u &&
			(sense[0] == 0x72 ? sense[1] : sense[2]));
	else
		REQUIRE(task->status == SCSI_GOOD || task->status == SCSI_RESERVATION_CONFLICT ||
			task->status == SCSI_TASK_ABORTED);
	if (!task->status && task->direction == SCSI_DATA_IN)
		REQUIRE(GYRE_MIN(task->wanted, task->expected) <= task->length);
}

static struct iovec piece_of(size_t size)
{
	return (struct iovec){ size ? calloc(1, size) : NULL, size };
}

/* Its data is in two allocations of just the right size, so that the sanitizer guards both. */
static void command_prepare(struct command *command, unsigned int initiator, unsigned int cut)
{
	struct scsi_task *task = &command->task;

	scsi_task_prepare(nexuses[initiator], task);
	REQUIRE(task->length <= SCSI_MAX_TRANSFER);
	REQUIRE(task->length <= task->expected || task->direction == SCSI_DATA_IN);
	cut = task->length / 4 * (cut % 4) ?: task->length;
	command->iov[0] = piece_of(cut);
	command->iov[1] = piece_of(task->length - cut);
	task->iov = command->iov;
	task->iovcnt = 1 + (cut < task->length);
	task->done = command_done;
	command->state = PREPARED;
}

static void command_read(struct command *command, unsigned int initiator, struct fuzz_input *input)
{
	unsigned int form = fuzz_number(input, 1), size = fuzz_number(input, 2);
	struct scsi_task *task = &command->task;

	memset(task, 0xa5, sizeof(*task)); /* none of it needs clearing */
	memset(task->cdb, 0, sizeof(task->cdb));
	task->lun = form % 4 == 3 && (form & 0x40) ? SCSI_NO_LUN : form % 4;
	task->direction = (form >> 2 & 3) % 3;
	task->expected = size & 0x8000 ? (size & 0x3ff) * 512 : size;
	task->cdb[0] = fuzz_number(input, 1);
	fuzz_flip(input, task->cdb, sizeof(task->cdb));
	command_prepare(command, initiator, form >> 4);
	fuzz_flip(input, command->iov[0].iov_base, command->iov[0].iov_len);
}

static void command_execute(struct command *command)
{
	outstanding++;
	command->state = SUBMITTING;
	scsi_task_execute(&command->task);
	command->state = EXECUTING;
}

static void command_free(struct command *command)
{
	if (command->state != FREE) {
		free(command->iov[0].iov_base);
		free(command->iov[1].iov_base);
	}
	command->state = FREE;
}

static void finish_all(void)
{
	for (struct command *command = commands; command < commands + MAX_STEPS; command++)
		if (command->state == PREPARED)
			command_execute(command);
	disks_release();
	FUZZ_AWAIT(!outstanding);
}

static bool is_among(const struct scsi_task *task, const char *opcodes)
{
	return task->cdb[0] && strchr(opcodes, task->cdb[0]);
}

static void check_against_disk(const struct command *command, const char *before)
{
	const struct scsi_task *task = &command->task;
	const uint8_t *cdb = task->cdb;
	bool writes = is_among(task, "\x0a\x2a\xaa\x8a\x2e\xae\x8e");
	bool merges = is_among(task, "\x41\x93\x89\x8b");
	uint64_t lba =
		cdb[0] < 0x20 ? be_get(cdb + 1, 3) : be_get(cdb + 2, cdb[0] >> 5 == 4 ? 8 : 4);
	size_t start = lba * 512, end = start + task->length;
	uint8_t sense[SCSI_SENSE_SIZE] = { 0 };
	unsigned int key;

	if (task->status == SCSI_CHECK_CONDITION)
		scsi_task_sense(task, sense);
	key = sense[0] == 0x72 ? sense[1] : sense[2];
	/* Only a failure of the disk itself can leave a write half done. */
	if (task->lun != SLOW_LUN || !(writes || merges) ||
	    (task->status && key != 0xb && key != 4))
		REQUIRE(!memcmp(before, slow_disk.data, DISK_SIZE));
	if (task->lun != SLOW_LUN || task->status ||
	    !(writes || is_among(task, "\x08\x28\xa8\x88")))
		return;
	REQUIRE(gyre_iov_equal(&(struct gyre_iov_cursor){ task->iov, 0 }, slow_disk.data + start,
			       task->length));
	REQUIRE(!memcmp(before, slow_disk.data, start));
	REQUIRE(!memcmp(before + end, slow_disk.data + end, DISK_SIZE - end));
}

static void run_alone(struct command *command)
{
	static char before[DISK_SIZE];

	disks_release();
	FUZZ_AWAIT(!outstanding);
	memcpy(before, slow_disk.data, DISK_SIZE);
	command_execute(command);
	FUZZ_AWAIT(!outstanding);
	check_against_disk(command, before);
}

static void reset_done(struct scsi_reset *reset)
{
	REQUIRE(reset->result != SCSI_RESET_FAILED);
	free(reset);
	outstanding--;
}

static void reset_start(unsigned int initiator, unsigned int choice)
{
	struct scsi_reset *reset = malloc(sizeof(*reset));

	*reset = (struct scsi_reset){ .done = reset_done, .kind = choice % 4, .lun = choice >> 6 };
	outstanding++;
	scsi_reset_start(nexuses[initiator], reset);
}

static void reconnect(void *arg)
{
	struct scsi_nexus **nexus = arg;
	const char name[] = { 'a' + (nexus - nexuses), '\0' };

	scsi_nexus_destroy(*nexus);
	REQUIRE(!scsi_nexus_create(device, &(struct scsi_nexus_options){ name, "t", 1 }, nexus,
				   NULL));
}

/* Runs a command on the slow disk, past any unit attentions, and returns its status. */
static unsigned int ask(unsigned int initiator, const uint8_t cdb[10], void *reply, size_t size)
{
	struct command command;
	uint8_t sense[SCSI_SENSE_SIZE];

	for (int tries = 0;; tries++) {
		REQUIRE(tries < 10);
		command.task = (struct scsi_task){ .lun = SLOW_LUN,
						   .direction = SCSI_DATA_IN,
						   .expected = size };
		memcpy(command.task.cdb, cdb, 10);
		command_prepare(&command, initiator, 0);
		run_alone(&command);
		if (reply && command.iov[0].iov_base)
			memcpy(reply, command.iov[0].iov_base, command.iov[0].iov_len);
		command_free(&command);
		if (command.task.status != SCSI_CHECK_CONDITION)
			return command.task.status;
		scsi_task_sense(&command.task, sense);
		if ((sense[0] == 0x72 ? sense[1] : sense[2]) != 6)
			return command.task.status;
	}
}

/* Each initiator must have just the access that SPC gives it, by what the disk itself reports. */
static void check_access(void)
{
	static const uint8_t full_status[10] = { 0x5e, 3, [7] = 0xff, 0xff };
	static const uint8_t read[10] = { 0x28 }, write[10] = { 0x2a };
	static uint8_t report[0xffff];
	bool registered[INITIATORS] = { 0 }, holds[INITIATORS] = { 0 };
	unsigned int type = 0;

	if (ask(0, full_status, report, sizeof(report))) /* a RESERVE is in force */
		return;
	for (const uint8_t *entry = report + 8; entry < report + 8 + be_get(report + 4, 4);
	     entry += 24 + be_get(entry + 20, 4)) {
		unsigned int who = (entry[28] | 0x20) - 'a';

		type = entry[12] ? entry[13] : type;
		if (who < INITIATORS && entry[28] >= 'A' && !entry[29] &&
		    be_get(entry + 18, 2) == 1) {
			registered[who] = true;
			holds[who] = entry[12];
		}
	}
	for (unsigned int who = 0; who < INITIATORS; who++) {
		bool may_write = !type || holds[who] || (type >= 5 && registered[who]);
		bool may_read = may_write || type == 1 || type == 5 || type == 7;

		CHECK_EQUAL(ask(who, read, NULL, 0), may_read ? 0 : SCSI_RESERVATION_CONFLICT);
		CHECK_EQUAL(ask(who, write, NULL, 0) != SCSI_RESERVATION_CONFLICT, may_write);
	}
}

static void take_step(struct command *command, struct fuzz_input *input)
{
	unsigned int choice = fuzz_number(input, 1), initiator = (choice >> 4) % INITIATORS;
	enum step step = (choice & 15) % STEPS;

	if (step <= STEP_PREPARE)
		command_read(command, initiator, input);
	if (step == STEP_COMMAND) {
		run_alone(command);
	} else if (step == STEP_START) {
		command_execute(command);
	} else if (step == STEP_ABORT) {
		command = &commands[fuzz_number(input, 1) % MAX_STEPS];
		if (command->state == EXECUTING)
			scsi_task_abort(&command->task);
	} else if (step == STEP_RESET) {
		reset_start(initiator, fuzz_number(input, 1));
	} else if (step == STEP_DISK) {
		disks_steer(input);
		fuzz_core_run();
	} else if (step == STEP_RECONNECT) {
		finish_all();
		fuzz_control(reconnect, &nexuses[initiator]);
	}
}

static void start_afresh(void *unused)
{
	for (unsigned int i = 0; i < INITIATORS; i++)
		reconnect(&nexuses[i]);
	disks_forget(device);
	for (unsigned int i = 0; i < INITIATORS; i++)
		reconnect(&nexuses[i]); /* so that their gates forget too */
}

static void run(struct fuzz_input input)
{
	memset(slow_disk.data, 0, DISK_SIZE);
	for (unsigned int i = 0; i < MAX_STEPS && input.size; i++)
		take_step(&commands[i], &input);
	finish_all();
	check_access();
	for (unsigned int i = 0; i < MAX_STEPS; i++)
		command_free(&commands[i]);
	fuzz_control(start_afresh, NULL);
}

static void set_up(void *unused)
{
	const struct scsi_device_options options = { "device", .protocol = SCSI_PROTOCOL_ISCSI };

	REQUIRE(!scsi_device_create(&options, &device, NULL));
	REQUIRE(scsi_lun_add(device, -1, "Ram", NULL) == 0);
	REQUIRE(scsi_lun_add(device, -1, "Slow", NULL) == SLOW_LUN);
	REQUIRE(scsi_lun_add(device, -1, "Null", NULL) == 2);
	start_afresh(NULL);
}

void fuzz_start(void)
{
	disks_start(1ull << 33);
	fuzz_control(set_up, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_run_without_growth(run, data, size);
	return 0;
}
