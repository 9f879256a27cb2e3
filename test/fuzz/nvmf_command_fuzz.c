/*
 * Well-framed but arbitrary commands into the target, from several hosts at once. An input is the
 * rig's options, and then a record for each command, followed by the start of its data.
 */
#include "fake_clock.h"
#include "growth.h"
#include "nvme/dhchap.h"
#include "nvmf_rig.h"

#include <stdlib.h>
#include <string.h>

#define COMMANDS   32 /* too few to overrun a queue */
#define LENGTH_MAX (160 << 10)

enum queue {
	QUEUE_A_IO,
	QUEUE_A_ADMIN,
	QUEUE_B_IO,
	QUEUE_B_ADMIN,
	QUEUE_DISCOVERY,
	QUEUE_UNPROVEN,
	QUEUE_PROVEN,
	QUEUE_UNCONNECTED,
	QUEUES,
};

enum manner {
	MANNER_TAME = 1 << 0, /* addresses and counts are cut down to the disks' size */
	MANNER_OWN_LENGTH = 1 << 1,
	MANNER_IN_CAPSULE = 1 << 2,
	MANNER_REPEATED_DATA = 1 << 3,
	MANNER_BARE_BLOCKS = 1 << 4, /* its length leaves the metadata out */
	MANNER_HURRIED = 1 << 5,     /* the next one follows before anything runs */
	MANNER_NO_TASKS = 1 << 6,    /* or after only the reactor has */
	MANNER_WAIT = 1 << 7,
};

struct record {
	uint8_t queue, manner, opcode, fuse, nsid, seed_size;
	uint16_t length;
	uint32_t cdw10, cdw11, cdw12, cdw13, cdw14, cdw15;
};

/* By command id. */
static struct sent {
	enum queue queue;
	bool repeats;
	uint8_t seed_size, seed[UINT8_MAX];
	uint64_t blocks; /* of the plain namespace, that it may change */
} sent[COMMANDS];

static struct link *links[QUEUES];
static bool may_hang_up;

static bool is_io(enum queue queue)
{
	return queue == QUEUE_A_IO || queue == QUEUE_B_IO;
}

static void fill(const struct gyre_nvme_command *command, uint8_t *data, uint32_t length)
{
	const struct sent *own = &sent[command->cid];
	size_t filled = GYRE_MIN(own->seed_size, length);

	memcpy(data, own->seed, filled);
	for (; own->repeats && filled && filled < length; filled *= 2)
		memcpy(data + filled, data, GYRE_MIN(filled, length - filled));
}

static uint64_t lba_of(const struct gyre_nvme_command *command)
{
	return (uint64_t)command->cdw11 << 32 | command->cdw10;
}

static uint64_t block_bits(uint64_t lba, uint64_t count)
{
	if (!count || lba >= RIG_BLOCKS || count > RIG_BLOCKS - lba)
		return 0;
	return UINT64_MAX >> (RIG_BLOCKS - count) << lba;
}

static uint64_t blocks_changed(const struct gyre_nvme_command *command, const void *data,
			       uint32_t length)
{
	const struct gyre_nvme_dsm_range *deallocated = data;
	const struct gyre_nvme_copy_range *copied = data;
	uint64_t bits = 0, count = 0;

	switch (command->opcode) {
	case GYRE_NVME_IO_WRITE:
	case GYRE_NVME_IO_WRITE_ZEROES:
		return block_bits(lba_of(command), (command->cdw12 & 0xffff) + 1);
	case GYRE_NVME_IO_DSM:
		for (size_t i = 0; i <= (command->cdw10 & 0xff) && i < length / 16; i++)
			bits |= block_bits(deallocated[i].lba, deallocated[i].length);
		return command->cdw11 & GYRE_NVME_DSM_DEALLOCATE ? bits : 0;
	case GYRE_NVME_IO_COPY:
		for (size_t i = 0; i <= (command->cdw12 & 0xff) && i < length / 32; i++)
			count += copied[i].nlb + 1;
		return block_bits(lba_of(command), count);
	default:
		return 0;
	}
}

static void completed(struct link *link, const struct gyre_nvme_command *command, uint16_t status)
{
	bool fabrics = command->opcode == GYRE_NVME_FABRICS;
	bool stepwise = command->opcode == GYRE_NVME_IO_DSM || command->opcode == GYRE_NVME_IO_COPY;
	/* The last thing that can stop a command of several steps halfway. */
	bool overtaken = status == GYRE_STATUS_RESERVATION_CONFLICT ||
			 status == GYRE_STATUS_ABORTED_PREEMPTED ||
			 status == GYRE_STATUS_ABORTED_SQ_DELETION;
	struct sent *own = command->cid < COMMANDS ? &sent[command->cid] : NULL;

	if (!own)
		return;
	if (status && !(stepwise && overtaken))
		own->blocks = 0;
	if (own->queue == QUEUE_UNPROVEN && !fabrics)
		CHECK(status);
	if (is_io(own->queue) && !fabrics &&
	    (command->nsid == RIG_NS_HIDDEN || command->nsid == RIG_NS_INACCESSIBLE))
		CHECK(status);
}

static void received(const struct gyre_nvme_command *command, uint32_t offset, const uint8_t *data,
		     uint32_t length)
{
	if (is_io(sent[command->cid].queue) && command->opcode == GYRE_NVME_IO_READ &&
	    command->nsid == RIG_NS_NULL)
		CHECK(gyre_is_zero(data, length));
}

static _Alignas(4) uint8_t auth_answer[DHCHAP_MESSAGE_MAX];

static void keep_auth_answer(const struct gyre_nvme_command *command, uint32_t offset,
			     const uint8_t *data, uint32_t length)
{
	memcpy(auth_answer + offset, data, length);
}

static void prove(struct link *link)
{
	struct dhchap chap = { .nqns = { rig_hostnqns[RIG_HOST_KEYED], RIG_NQN } };
	struct gyre_nvme_command command = { .opcode = GYRE_NVME_FABRICS,
					     .cdw10 = DHCHAP_PROTOCOL_DWORD };

	REQUIRE(!nvme_key_parse(NVME_KEY_DHCHAP, "key", RIG_KEY, &chap.keys[DHCHAP_HOST], NULL));
	link->received = keep_auth_answer;
	for (dhchap_negotiate(&chap); chap.size; dhchap_take(&chap, auth_answer, command.cdw11)) {
		command.nsid = GYRE_NVME_FABRICS_AUTH_SEND;
		command.cdw11 = chap.size;
		CHECK_EQUAL(rig_call(link, command, chap.message, chap.size), 0);
		chap.size = 0;
		command.nsid = GYRE_NVME_FABRICS_AUTH_RECEIVE;
		command.cdw11 = sizeof(auth_answer);
		CHECK_EQUAL(rig_call(link, command, NULL, sizeof(auth_answer)), 0);
	}
	CHECK_EQUAL(chap.state, DHCHAP_PASSED);
	dhchap_end(&chap);
}

static struct link *link_of(enum queue queue)
{
	struct link *link = links[queue];

	if (link)
		return link;
	if (is_io(queue))
		link_of(queue + 1);
	if (queue <= QUEUE_B_ADMIN)
		link = rig_connect(queue < QUEUE_B_IO ? RIG_HOST_A : RIG_HOST_B, RIG_NQN,
				   is_io(queue));
	else if (queue == QUEUE_DISCOVERY)
		link = rig_connect(RIG_HOST_A, GYRE_NVME_DISCOVERY_NQN, 0);
	else if (queue == QUEUE_UNCONNECTED)
		rig_greet(link = rig_dial());
	else
		link = rig_connect(RIG_HOST_KEYED, RIG_NQN, 0);
	if (queue == QUEUE_PROVEN)
		prove(link);
	link->fill = fill;
	link->completed = completed;
	link->received = received;
	return links[queue] = link;
}

static uint32_t io_length(const struct gyre_nvme_command *command, bool bare)
{
	static const struct {
		uint16_t data, metadata;
	} formats[] = { { 512, 8 }, { 512, 16 }, { 512, 8 }, { 4096, 16 }, { 512, 32 } };
	uint32_t index = command->nsid - RIG_NS_METADATA, block = RIG_BLOCK_SIZE;

	if (index < GYRE_ARRAY_SIZE(formats))
		block = formats[index].data + (bare ? 0 : formats[index].metadata);
	switch (command->opcode) {
	case GYRE_NVME_IO_READ:
	case GYRE_NVME_IO_WRITE:
	case GYRE_NVME_IO_COMPARE:
		return ((command->cdw12 & 0xffff) + 1) * block;
	case GYRE_NVME_IO_DSM:
		return ((command->cdw10 & 0xff) + 1) * sizeof(struct gyre_nvme_dsm_range);
	case GYRE_NVME_IO_COPY:
		return ((command->cdw12 & 0xff) + 1) * sizeof(struct gyre_nvme_copy_range);
	case GYRE_NVME_IO_RESERVATION_REPORT:
		return (command->cdw10 + 1) * 4;
	default:
		return 2 * sizeof(uint64_t);
	}
}

/* What a sound host would give. */
static uint32_t usual_length(const struct gyre_nvme_command *command, const struct record *record)
{
	if (gyre_nvme_command_direction(command) == GYRE_NVME_DATA_NONE)
		return 0;
	if (command->opcode == GYRE_NVME_FABRICS)
		return command->cdw11;
	if (is_io(record->queue))
		return io_length(command, record->manner & MANNER_BARE_BLOCKS);
	if (command->opcode == GYRE_NVME_ADMIN_GET_LOG_PAGE)
		return ((command->cdw11 << 16 | command->cdw10 >> 16) + 1) * 4;
	if (command->opcode == GYRE_NVME_ADMIN_IDENTIFY)
		return GYRE_NVME_IDENTIFY_SIZE;
	return (uint8_t)command->cdw10 == GYRE_NVME_FEATURE_HOST_ID ? 16 : 512;
}

/* Gives the low byte of cdw10 a value that names a page, a feature or a structure. */
static void tame_admin(struct gyre_nvme_command *command)
{
	static const uint8_t high_ids[] = { 0x0f, 0x12, 0x16, 0x19, 0x1c,
					    0x70, 0x80, 0x81, 0x82, 0x83 };
	unsigned int id = (uint8_t)command->cdw10 % (13 + GYRE_ARRAY_SIZE(high_ids));

	if (command->opcode == GYRE_NVME_ADMIN_ABORT) {
		command->cdw10 &= (COMMANDS - 1) << 16 | 1;
		return;
	}
	command->cdw10 = (command->cdw10 & 0x03ff8300) | (id < 13 ? id : high_ids[id - 13]);
	command->cdw11 &= command->opcode == GYRE_NVME_ADMIN_GET_LOG_PAGE ? 0 : 0xffffff;
	command->cdw12 &= 0x3c;
	command->cdw13 = command->cdw14 = 0;
}

static void tame(struct gyre_nvme_command *command, bool io)
{
	if (command->opcode == GYRE_NVME_FABRICS) {
		command->cdw11 &= 0xfc;
		if (command->nsid > GYRE_NVME_FABRICS_PROPERTY_GET)
			command->cdw10 = DHCHAP_PROTOCOL_DWORD;
	} else if (!io) {
		tame_admin(command);
	} else if (command->opcode < GYRE_NVME_IO_DSM || command->opcode == GYRE_NVME_IO_COPY) {
		command->cdw10 %= RIG_BLOCKS;
		command->cdw11 = 0;
		command->cdw12 &= 0xfffff00f;
		command->cdw14 = command->cdw14 & 1 ? command->cdw14 : command->cdw10;
	}
}

static struct gyre_nvme_command make_command(const struct record *record, uint16_t cid)
{
	/* Every opcode that either kind of queue knows. */
	static const uint8_t known[] = { 0x00, 0x01, 0x02, 0x05, 0x06, 0x08, 0x09, 0x0a,
					 0x0c, 0x0d, 0x0e, 0x11, 0x15, 0x18, 0x19, 0x7f };
	struct gyre_nvme_command command = {
		.opcode = record->opcode & 0x80 ? known[record->opcode % 16] : record->opcode,
		.flags = record->fuse >= 0xc0 ? record->fuse & GYRE_NVME_FUSE_MASK : 0,
		.cid = cid,
		.nsid = record->nsid >= 0xf0 ? (uint32_t)(int8_t)record->nsid : record->nsid % 16,
		.cdw3 = record->cdw13,
	};

	memcpy((char *)&command + offsetof(struct gyre_nvme_command, cdw10),
	       (const char *)record + offsetof(struct record, cdw10), 6 * sizeof(uint32_t));
	if (record->manner & MANNER_TAME)
		tame(&command, is_io(record->queue));
	return command;
}

/* A reset, a keep-alive timeout and a failed proof each end connections. */
static bool provokes(const struct gyre_nvme_command *command, enum queue queue)
{
	return command->opcode == GYRE_NVME_FABRICS ||
	       (!is_io(queue) && command->opcode == GYRE_NVME_ADMIN_SET_FEATURES &&
		(uint8_t)command->cdw10 == GYRE_NVME_FEATURE_KEEP_ALIVE);
}

static void send_command(const struct record *record, uint16_t cid)
{
	struct gyre_nvme_command command = make_command(record, cid);
	uint32_t length = record->manner & MANNER_OWN_LENGTH ? record->length
							     : usual_length(&command, record);
	struct link *link = link_of(record->queue);
	uint8_t *data = calloc(1, GYRE_MIN(length, LENGTH_MAX) + 1);
	bool in_capsule = record->manner & MANNER_IN_CAPSULE && length <= 4096 &&
			  gyre_nvme_command_direction(&command) == GYRE_NVME_DATA_TO_CONTROLLER;

	REQUIRE(data);
	fill(&command, data, GYRE_MIN(length, LENGTH_MAX));
	if (is_io(record->queue) && command.nsid == RIG_NS_PLAIN)
		sent[cid].blocks = blocks_changed(&command, data, GYRE_MIN(length, LENGTH_MAX));
	may_hang_up |= provokes(&command, record->queue);
	link_put_command(link, command, in_capsule ? data : NULL, length, NULL);
	free(data);
}

static void go_on(const struct record *record)
{
	if (record->manner & MANNER_HURRIED)
		return;
	if (record->manner & MANNER_WAIT)
		fake_clock_advance(GYRE_NS_PER_MS);
	if (record->manner & MANNER_NO_TASKS) {
		link_send(links[record->queue], SIZE_MAX);
		rig_pass();
	} else {
		rig_settle();
	}
}

static void run(struct fuzz_input input)
{
	uint64_t changed = 0;
	uint16_t count = 0;

	memset(links, 0, sizeof(links));
	may_hang_up = false;
	rig_begin(fuzz_number(&input, 1));
	for (; count < COMMANDS && input.size; count++) {
		struct record record;

		fuzz_take(&input, &record, sizeof(record));
		record.queue %= QUEUES;
		sent[count] = (struct sent){ .queue = record.queue,
					     .repeats = record.manner & MANNER_REPEATED_DATA,
					     .seed_size = record.seed_size };
		fuzz_take(&input, sent[count].seed, record.seed_size);
		send_command(&record, count);
		go_on(&record);
	}

	rig_await_answers();
	for (enum queue queue = 0; queue < QUEUES; queue++)
		CHECK(may_hang_up || !links[queue] || !links[queue]->stream.ended);
	while (count--)
		changed |= sent[count].blocks;
	rig_end(changed);
}

void fuzz_start(void)
{
	rig_start();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_run_without_growth(run, data, size);
	return 0;
}
