/*
 * Bytes from a host into the NVMe/TCP target. An input is the rig's options, how far a sound host
 * gets first, and then steps: PDUs, whole or spoilt, and when each byte is sent and read.
 */
#include "fake_clock.h"
#include "growth.h"
#include "nvmf_rig.h"

#include <sys/socket.h>

#define STEPS	   48
#define QUEUED_MAX (1 << 20)

enum start {
	START_SILENT,
	START_GREETED,
	START_ADMIN,
	START_IO,
	START_BESIDE_ADMIN, /* greeted, with a controller to join */
	START_BESIDE_IO,    /* and whose first queue id is taken */
	STARTS,
};

enum step {
	/* After only these, the target has no reason to hang up. */
	STEP_TRANSFER,
	STEP_DATA,
	STEP_SEND_SOME,
	STEP_SEND_ALL,
	STEP_READ,
	STEP_TASKS,
	STEP_SETTLE,

	STEP_COMMAND,
	STEP_CONNECT,
	STEP_GREET,
	STEP_PDU,
	STEP_BYTES,
	STEP_REPEAT,
	STEP_WAIT,
	STEP_HALF_CLOSE,
	STEP_KINDS,
};

#define STEP_SPOILT 0x80

struct run {
	struct fuzz_input input;
	struct link *link;
	size_t last_start; /* of what the last step queued */
	uint16_t next_cid;
	bool provoked;
};

static const uint8_t zeroes[UINT16_MAX];

static void put_transfer(struct run *run, const struct pdu_spoiler *spoiler)
{
	static const uint8_t opcodes[] = { GYRE_NVME_IO_READ, GYRE_NVME_IO_WRITE,
					   GYRE_NVME_IO_COMPARE, GYRE_NVME_IO_WRITE };
	uint8_t kind = fuzz_number(&run->input, 1), nlb = fuzz_number(&run->input, 1);
	const struct gyre_nvme_command command = { .opcode = opcodes[kind & 3],
						   .flags = kind >> 2 & GYRE_NVME_FUSE_MASK,
						   .cid = run->next_cid++,
						   .nsid = RIG_NS_PLAIN + (kind >> 4 & 3),
						   .cdw12 = nlb };
	uint32_t length = (nlb + 1) * RIG_BLOCK_SIZE;
	bool in_capsule = kind & 0x40 && command.opcode != GYRE_NVME_IO_READ && length <= 4096;

	link_put_command(run->link, command, in_capsule ? zeroes : NULL, length, spoiler);
}

static void put_command(struct run *run, const struct pdu_spoiler *spoiler)
{
	struct gyre_nvme_command command = { .cid = run->next_cid++ };
	uint16_t length = fuzz_number(&run->input, 2);
	bool in_capsule = fuzz_number(&run->input, 1) & 1;

	command.opcode = fuzz_number(&run->input, 1);
	command.nsid = fuzz_number(&run->input, 1);
	fuzz_take(&run->input, &command.cdw10, 3 * sizeof(uint32_t));
	link_put_command(run->link, command, in_capsule ? zeroes : NULL, length, spoiler);
}

static void put_pdu(struct run *run, const struct pdu_spoiler *spoiler)
{
	uint16_t length = fuzz_number(&run->input, 2);
	union tcp_pdu pdu = { .common = { .type = fuzz_number(&run->input, 1) % 16 } };

	pdu.common.flags = fuzz_number(&run->input, 1);
	fuzz_take(&run->input, pdu.bytes + sizeof(pdu.common),
		  pdu.common.type == TCP_PDU_COMMAND ? sizeof(pdu.command.command) : 16);
	pdu_stream_put_pdu(&run->link->stream, pdu, zeroes, length, spoiler);
}

static void put_bytes(struct run *run)
{
	uint8_t bytes[UINT8_MAX];
	size_t size = fuzz_take(&run->input, bytes, fuzz_number(&run->input, 1));

	pdu_stream_put(&run->link->stream, bytes, size);
}

static void repeat(struct run *run)
{
	struct pdu_stream *stream = &run->link->stream;
	size_t size = stream->out.size - run->last_start;

	for (int count = fuzz_number(&run->input, 1) % 64; count && stream->out.size < QUEUED_MAX;
	     count--)
		pdu_stream_repeat(stream, stream->out.size - size);
}

static void take_step(struct run *run, enum step step, const struct pdu_spoiler *spoiler)
{
	struct fuzz_input *input = &run->input;
	uint64_t number;

	switch (step) {
	case STEP_TRANSFER:
		return put_transfer(run, spoiler);
	case STEP_DATA:
		number = fuzz_number(input, 3);
		link_put_data(run->link, number & 3, number >> 8 ?: UINT32_MAX, spoiler);
		return;
	case STEP_SEND_SOME:
	case STEP_SEND_ALL:
		link_send(run->link, step == STEP_SEND_ALL ? SIZE_MAX : fuzz_number(input, 2));
		rig_pass();
		return;
	case STEP_READ:
		link_receive(run->link);
		return;
	case STEP_TASKS:
		rig_run_tasks();
		return;
	case STEP_SETTLE:
		return rig_settle();
	case STEP_COMMAND:
		return put_command(run, spoiler);
	case STEP_CONNECT:
		number = fuzz_number(input, 1);
		return rig_put_connect(run->link, RIG_HOST_A, RIG_NQN, number & 1, input);
	case STEP_GREET:
		number = fuzz_number(input, 1);
		return link_put_ic_request(run->link, number & RIG_DIGESTS, number >> 2, spoiler);
	case STEP_PDU:
		return put_pdu(run, spoiler);
	case STEP_BYTES:
		return put_bytes(run);
	case STEP_REPEAT:
		return repeat(run);
	case STEP_WAIT:
		fake_clock_advance(GYRE_NS_PER_MS << fuzz_number(input, 1) % 16);
		rig_pass();
		return;
	default:
		shutdown(run->link->stream.fd, SHUT_WR);
	}
}

static struct link *start(enum start how)
{
	struct link *link = how >= START_ADMIN ? rig_connect(RIG_HOST_A, RIG_NQN, 0) : NULL;

	if (how == START_ADMIN)
		return link;
	if (how == START_IO || how == START_BESIDE_IO)
		link = rig_connect(RIG_HOST_A, RIG_NQN, 1);
	if (how == START_IO)
		return link;
	link = rig_dial();
	if (how != START_SILENT)
		rig_greet(link);
	return link;
}

static void run_steps(struct fuzz_input input)
{
	struct run run = { .input = input };
	enum start how;

	rig_begin(fuzz_number(&run.input, 1));
	how = fuzz_number(&run.input, 1) % STARTS;
	run.link = start(how);
	run.link->holds_data = true;
	run.provoked = how != START_ADMIN && how != START_IO;
	for (int i = 0; i < STEPS && run.input.size; i++) {
		uint8_t byte = fuzz_number(&run.input, 1);
		enum step step = (byte & ~STEP_SPOILT) % STEP_KINDS;
		size_t queued = run.link->stream.out.size;
		struct pdu_spoiler spoiler = { 0 };

		if (byte & STEP_SPOILT)
			fuzz_take(&run.input, &spoiler, sizeof(spoiler));
		run.provoked |= step > STEP_SETTLE || byte & STEP_SPOILT;
		take_step(&run, step, &spoiler);
		if (run.link->stream.out.size != queued)
			run.last_start = queued;
	}

	run.link->holds_data = false;
	while (link_put_data(run.link, 0, UINT32_MAX, NULL))
		;
	rig_await_answers();
	CHECK(run.provoked || !run.link->stream.ended);
	rig_end(UINT64_MAX);
}

void fuzz_start(void)
{
	rig_start();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_run_without_growth(run_steps, data, size);
	return 0;
}
