/* iSCSI framing: checking and parsing what arrives, and sealing what leaves. */
#include "iscsi/wire.h"
#include "sock/scratch.h"

#include <string.h>
#include <sys/socket.h>

/* A data segment this large is worth a system call of its own, to save copying it. */
#define LARGE_SEGMENT (16u << 10)
/* What to read ahead when the next segment is expected to be large: a few headers. */
#define HEADERS_ONLY 512
#define DIRECT_MIN   2048

enum phase {
	PHASE_HEADER,
	PHASE_DATA,
	PHASE_TRAILER, /* padding and digest */
};

/* Received bytes that are not parsed yet. */
struct input {
	const uint8_t *at, *end;
	uint32_t longest; /* of the segments that began in it */
};

static void enter(struct iscsi_wire *wire, enum phase phase, uint32_t need)
{
	wire->phase = phase;
	wire->have = 0;
	wire->need = need;
}

void iscsi_wire_init(struct iscsi_wire *wire, int fd)
{
	*wire = (struct iscsi_wire){ .fd = fd, .max_length = ISCSI_DEFAULT_SEGMENT };
	enter(wire, PHASE_HEADER, sizeof(wire->pdu));
}

bool iscsi_wire_is_midway(const struct iscsi_wire *wire)
{
	return wire->phase != PHASE_HEADER || wire->have;
}

static uint32_t padding(uint32_t length)
{
	return -length & 3;
}

static uint32_t trailer_size(const struct iscsi_wire *wire, uint32_t length)
{
	return padding(length) + (length && wire->data_digest ? ISCSI_DIGEST_SIZE : 0);
}

/* Whether the digest that follows these bytes is that of what came before (crc) and them. */
static bool digest_follows(uint32_t crc, const uint8_t *bytes, size_t size)
{
	crc = htole32(gyre_crc32c(crc, bytes, size));
	return !memcmp(bytes + size, &crc, ISCSI_DIGEST_SIZE);
}

static int finish(struct iscsi_wire *wire, bool intact)
{
	enter(wire, PHASE_HEADER, sizeof(wire->pdu));
	return iscsi_pdu_end(wire, intact);
}

static int header_done(struct iscsi_wire *wire, struct input *input)
{
	uint32_t lengths = be32toh(wire->pdu.lengths), length = lengths & 0xffffff;
	uint32_t size = sizeof(wire->pdu) + 4 * (lengths >> 24);
	uint32_t rest = length + trailer_size(wire, length);
	const uint8_t *data = input->at;
	int rc;

	wire->need = size + (wire->header_digest ? ISCSI_DIGEST_SIZE : 0);
	if (wire->have < wire->need)
		return 0;
	if (wire->header_digest && !digest_follows(0, wire->bytes, size))
		return iscsi_wire_fail(wire, "a header digest is wrong");
	if (length > wire->max_length)
		return iscsi_wire_fail(wire, "a data segment exceeds MaxRecvDataSegmentLength");

	input->longest = GYRE_MAX(input->longest, length);
	wire->length = length;
	wire->sink.iov_len = 0;
	if (rest > input->end - data ||
	    (length && wire->data_digest && !digest_follows(0, data, length + padding(length)))) {
		enter(wire, PHASE_DATA, length);
		wire->crc = 0;
		return iscsi_pdu_begin(wire, NULL);
	}
	input->at += rest;
	rc = iscsi_pdu_begin(wire, data);
	if (rc)
		return rc;
	if (wire->sink.iov_len)
		memcpy(wire->sink.iov_base, data, wire->sink.iov_len);
	return finish(wire, true);
}

static int phase_done(struct iscsi_wire *wire, struct input *input)
{
	if (wire->phase == PHASE_HEADER)
		return header_done(wire, input);
	if (wire->phase == PHASE_DATA && trailer_size(wire, wire->length)) {
		enter(wire, PHASE_TRAILER, trailer_size(wire, wire->length));
		return 0;
	}
	return finish(wire, !wire->data_digest || digest_follows(wire->crc, wire->trailer,
								 padding(wire->length)));
}

/* How much of the data that is still to come belongs in the sink. */
static size_t sink_room(const struct iscsi_wire *wire)
{
	return wire->sink.iov_len - GYRE_MIN(wire->sink.iov_len, wire->have);
}

static int parse(struct iscsi_wire *wire, const uint8_t *bytes, size_t total)
{
	struct input input = { bytes, bytes + total, 0 };
	int rc = 0;

	if (wire->have == wire->need) /* a direct read ended the data */
		rc = phase_done(wire, &input);
	while (!rc && input.at < input.end) {
		size_t size = GYRE_MIN((size_t)(input.end - input.at), wire->need - wire->have);

		if (wire->phase == PHASE_HEADER) {
			memcpy(wire->bytes + wire->have, input.at, size);
		} else if (wire->phase == PHASE_TRAILER) {
			memcpy(wire->trailer + wire->have, input.at, size);
		} else {
			if (wire->data_digest)
				wire->crc = gyre_crc32c(wire->crc, input.at, size);
			if (sink_room(wire))
				memcpy((char *)wire->sink.iov_base + wire->have, input.at,
				       GYRE_MIN(size, sink_room(wire)));
		}
		input.at += size;
		wire->have += size;
		if (wire->have == wire->need)
			rc = phase_done(wire, &input);
	}
	if (input.longest || !iscsi_wire_is_midway(wire))
		wire->typical = GYRE_MAX(input.longest, wire->typical - wire->typical / 4);
	return rc;
}

/* Reads data into its place, and what follows into *ahead, which it trims. */
static ssize_t read_direct(struct iscsi_wire *wire, struct iovec *ahead)
{
	struct iovec iov[] = { { (char *)wire->sink.iov_base + wire->have, sink_room(wire) },
			       *ahead };
	struct msghdr header = { .msg_iov = iov, .msg_iovlen = GYRE_ARRAY_SIZE(iov) };
	ssize_t got = recvmsg(wire->fd, &header, MSG_DONTWAIT);
	size_t placed;

	if (got <= 0)
		return got;
	placed = GYRE_MIN((size_t)got, iov[0].iov_len);
	if (wire->data_digest)
		wire->crc = gyre_crc32c(wire->crc, iov[0].iov_base, placed);
	wire->have += placed;
	ahead->iov_len = got - placed;
	return got;
}

int iscsi_wire_receive(struct iscsi_wire *wire)
{
	bool direct = wire->phase == PHASE_DATA && sink_room(wire) >= DIRECT_MIN;
	struct iovec ahead = { sock_scratch_take(),
			       wire->typical >= LARGE_SEGMENT ? HEADERS_ONLY : SOCK_SCRATCH_SIZE };
	size_t asked = ahead.iov_len;
	ssize_t got;
	int rc;

	if (!ahead.iov_base)
		return -ENOMEM;
	if (direct)
		got = read_direct(wire, &ahead);
	else
		ahead.iov_len = got = recv(wire->fd, ahead.iov_base, ahead.iov_len, MSG_DONTWAIT);
	wire->drained = ahead.iov_len < asked;
	if (got > 0)
		rc = parse(wire, ahead.iov_base, ahead.iov_len) ?: (int)got;
	else if (got == 0)
		rc = -ECONNRESET;
	else
		rc = errno == EAGAIN || errno == EINTR ? 0 : -errno;
	sock_scratch_return(ahead.iov_base);
	return rc;
}

void iscsi_wire_seal(const struct iscsi_wire *wire, struct iscsi_frame *frame,
		     struct sock_message *message)
{
	uint32_t length = message->length;

	frame->header.lengths = htobe32(length);
	message->head = frame;
	message->head_length = sizeof(frame->header);
	if (wire->header_digest) {
		frame->header_digest =
			htole32(gyre_crc32c(0, &frame->header, sizeof(frame->header)));
		message->head_length += ISCSI_DIGEST_SIZE;
	}
	message->tail = frame->trailer;
	message->tail_length = trailer_size(wire, length);
	if (!message->tail_length)
		return;
	memset(frame->trailer, 0, sizeof(frame->trailer));
	if (wire->data_digest) {
		const char *data = (const char *)message->iov->iov_base + message->offset;
		uint32_t crc = gyre_crc32c(0, data, length);

		crc = htole32(gyre_crc32c(crc, frame->trailer, padding(length)));
		memcpy(frame->trailer + padding(length), &crc, ISCSI_DIGEST_SIZE);
	}
}
