/* NVMe/TCP framing: checking and parsing what arrives, and sealing what leaves. */
#include "nvme/tcp_wire.h"
#include "sock/scratch.h"
#include "sock/sock.h"

#include <string.h>
#include <sys/socket.h>

/* A payload this large is worth a system call of its own, to save copying it. */
#define LARGE_PAYLOAD (16u << 10)
/* What to read ahead when the next payload is expected to be large: a few headers. */
#define HEADERS_ONLY 512
#define DIRECT_MIN   2048
#define DIRECT_IOVS  64

enum phase {
	PHASE_COMMON, /* the first 8 bytes of a header */
	PHASE_HEADER,
	PHASE_PADDING,
	PHASE_PAYLOAD,
	PHASE_DIGEST,
};

static const struct pdu_shape {
	uint8_t hlen;
	bool digested, may_carry, must_carry;
} shapes[16] = {
	[TCP_PDU_IC_REQ] = { sizeof(struct tcp_ic), false, false, false },
	[TCP_PDU_IC_RESP] = { sizeof(struct tcp_ic), false, false, false },
	[TCP_PDU_H2C_TERM] = { sizeof(struct tcp_term), false, true, false },
	[TCP_PDU_C2H_TERM] = { sizeof(struct tcp_term), false, true, false },
	[TCP_PDU_COMMAND] = { sizeof(struct tcp_command), true, true, false },
	[TCP_PDU_RESPONSE] = { sizeof(struct tcp_response), true, false, false },
	[TCP_PDU_H2C_DATA] = { sizeof(struct tcp_data), true, true, true },
	[TCP_PDU_C2H_DATA] = { sizeof(struct tcp_data), true, true, true },
	[TCP_PDU_R2T] = { sizeof(struct tcp_data), true, false, false },
};

#define TERMINATIONS (1 << TCP_PDU_H2C_TERM | 1 << TCP_PDU_C2H_TERM)
#define reject_field(wire, field) \
	tcp_wire_reject(wire, TCP_FES_INVALID_FIELD, offsetof(struct tcp_common, field))

/* Received bytes that are not parsed yet. */
struct input {
	const uint8_t *at, *end;
	uint32_t largest; /* of the PDUs that began in it */
};

static size_t available(const struct input *input)
{
	return input->end - input->at;
}

static void enter(struct tcp_wire *wire, enum phase phase, uint32_t need)
{
	wire->phase = phase;
	wire->have = 0;
	wire->need = need;
}

static void await_header(struct tcp_wire *wire)
{
	enter(wire, PHASE_COMMON, sizeof(struct tcp_common));
}

void tcp_wire_init(struct tcp_wire *wire, int fd, const struct tcp_wire_ops *ops)
{
	*wire = (struct tcp_wire){ .ops = ops, .fd = fd };
	await_header(wire);
}

bool tcp_wire_is_midway(const struct tcp_wire *wire)
{
	return wire->phase != PHASE_COMMON || wire->have;
}

/* The bytes that this digest takes in a PDU of this type. */
static uint32_t digest_size(const struct tcp_wire *wire, uint8_t type, enum tcp_pdu_flag digest)
{
	return (wire->digests & digest) && shapes[type].digested ? TCP_DIGEST_SIZE : 0;
}

static bool digest_matches(const void *digest, uint32_t crc)
{
	return !memcmp(digest, &crc, TCP_DIGEST_SIZE);
}

/* Checks what it takes to find the header's end, and sets need to that. */
static inline int check_common(struct tcp_wire *wire)
{
	const struct tcp_common *common = &wire->pdu.common;
	uint32_t digest;

	wire->quotable = sizeof(*common);
	if (common->type >= GYRE_ARRAY_SIZE(shapes) ||
	    !((wire->ops->types | TERMINATIONS) >> common->type & 1))
		return reject_field(wire, type);
	if (common->hlen != shapes[common->type].hlen)
		return reject_field(wire, hlen);
	digest = digest_size(wire, common->type, TCP_FLAG_HDGST);
	if (shapes[common->type].digested && ((common->flags ^ wire->digests) & TCP_FLAG_HDGST))
		return reject_field(wire, flags);
	wire->phase = PHASE_HEADER;
	wire->need = common->hlen + digest;
	return 0;
}

/* Checks the rest of the framing, and sets length to the payload's. */
static inline int check_header(struct tcp_wire *wire)
{
	const struct tcp_common *common = &wire->pdu.common;
	const struct pdu_shape *shape = &shapes[common->type];
	uint32_t framing = common->pdo + digest_size(wire, common->type, TCP_FLAG_DDGST);

	wire->quotable = common->hlen;
	if (wire->need != common->hlen) {
		uint32_t digest;

		memcpy(&digest, wire->pdu.bytes + common->hlen, sizeof(digest));
		if (digest != gyre_crc32c(0, common, common->hlen))
			return tcp_wire_reject(wire, TCP_FES_HEADER_DIGEST, digest);
	}
	if (gyre_unlikely(TERMINATIONS >> common->type & 1)) {
		wire->fes = wire->pdu.term.fes;
		wire->fei = wire->pdu.term.fei;
		return -ECONNABORTED;
	}
	wire->length = 0;
	if (common->plen == wire->need && !shape->must_carry)
		return 0;
	if (common->plen <= wire->need || !shape->may_carry)
		return reject_field(wire, plen);
	if ((common->flags ^ wire->digests) & TCP_FLAG_DDGST)
		return reject_field(wire, flags);
	if (common->pdo < wire->need || common->pdo % 4)
		return reject_field(wire, pdo);
	if (common->plen <= framing)
		return reject_field(wire, plen);
	wire->length = common->plen - framing;
	return 0;
}

static inline int header_done(struct tcp_wire *wire, struct input *input)
{
	const union tcp_pdu *pdu = &wire->pdu;
	uint32_t padding, rest;
	int rc = check_header(wire);

	if (rc)
		return rc;
	input->largest = GYRE_MAX(input->largest, pdu->common.plen);
	if (!wire->length) {
		await_header(wire);
		return wire->ops->pdu(wire, pdu, NULL, 0);
	}
	padding = pdu->common.pdo - wire->need;
	rest = pdu->common.plen - wire->need;
	if (available(input) >= rest) {
		const uint8_t *payload = input->at + padding;

		if (!(wire->digests & TCP_FLAG_DDGST) ||
		    digest_matches(payload + wire->length, gyre_crc32c(0, payload, wire->length))) {
			input->at += rest;
			await_header(wire);
			return wire->ops->pdu(wire, pdu, payload, wire->length);
		}
	}
	enter(wire, padding ? PHASE_PADDING : PHASE_PAYLOAD, padding ? padding : wire->length);
	wire->crc = 0;
	tcp_wire_direct(wire, NULL, 0);
	return wire->ops->pdu(wire, pdu, NULL, wire->length);
}

static int phase_done(struct tcp_wire *wire, struct input *input)
{
	bool intact = true;

	switch (wire->phase) {
	case PHASE_COMMON:
		return check_common(wire);
	case PHASE_HEADER:
		return header_done(wire, input);
	case PHASE_PADDING:
		enter(wire, PHASE_PAYLOAD, wire->length);
		return 0;
	case PHASE_PAYLOAD:
		if (wire->digests & TCP_FLAG_DDGST) {
			enter(wire, PHASE_DIGEST, TCP_DIGEST_SIZE);
			return 0;
		}
		break;
	default:
		intact = digest_matches(wire->digest, wire->crc);
	}
	await_header(wire);
	return wire->ops->payload_done(wire, intact);
}

/* Takes as much of the current phase as has arrived. */
static int parse_piece(struct tcp_wire *wire, struct input *input)
{
	size_t size = GYRE_MIN(available(input), wire->need - wire->have);

	if (wire->phase <= PHASE_HEADER) {
		memcpy(wire->pdu.bytes + wire->have, input->at, size);
	} else if (wire->phase == PHASE_DIGEST) {
		memcpy(wire->digest + wire->have, input->at, size);
	} else if (wire->phase == PHASE_PAYLOAD) {
		if (wire->digests & TCP_FLAG_DDGST)
			wire->crc = gyre_crc32c(wire->crc, input->at, size);
		if (wire->sink.iov)
			gyre_iov_scatter(&wire->sink, input->at, size);
	}
	input->at += size;
	wire->have += size;
	return wire->have == wire->need ? phase_done(wire, input) : 0;
}

/* The usual case, a whole header at hand, costs one copy of a fixed size. */
static int parse_pdu(struct tcp_wire *wire, struct input *input)
{
	const size_t usual = sizeof(struct tcp_command) + 8;
	int rc;

	memcpy(&wire->pdu, input->at, usual);
	rc = check_common(wire);
	if (rc)
		return rc;
	wire->have = GYRE_MIN(wire->need, GYRE_MIN(available(input), usual));
	input->at += wire->have;
	return wire->have == wire->need ? header_done(wire, input) : 0;
}

static int parse(struct tcp_wire *wire, const uint8_t *bytes, size_t size)
{
	struct input input = { bytes, bytes + size, 0 };
	int rc = 0;

	if (wire->have == wire->need) /* a direct read ended the payload */
		rc = phase_done(wire, &input);
	while (!rc && available(&input)) {
		if (!tcp_wire_is_midway(wire) && available(&input) >= sizeof(struct tcp_common))
			rc = parse_pdu(wire, &input);
		else
			rc = parse_piece(wire, &input);
	}
	if (input.largest)
		wire->typical = GYRE_MAX(input.largest, wire->typical / 2);
	return rc;
}

/* Small PDUs are not rationed: a system call costs more than the peer gains by starting sooner. */
static size_t read_ahead(const struct tcp_wire *wire)
{
	return wire->typical >= LARGE_PAYLOAD ? HEADERS_ONLY : SOCK_SCRATCH_SIZE;
}

/* Reads the rest of the payload into its place, and what follows into *ahead, which it trims. */
static ssize_t read_direct(struct tcp_wire *wire, struct iovec *ahead)
{
	struct gyre_iov_cursor cursor = wire->sink;
	struct iovec iov[DIRECT_IOVS + 1];
	struct msghdr header = { .msg_iov = iov };
	size_t left = wire->need - wire->have, placed;
	ssize_t got;

	while (left && header.msg_iovlen < DIRECT_IOVS) {
		iov[header.msg_iovlen] = gyre_iov_next(&cursor, left);
		left -= iov[header.msg_iovlen++].iov_len;
	}
	if (!left)
		iov[header.msg_iovlen++] = *ahead;
	got = recvmsg(wire->fd, &header, MSG_DONTWAIT);
	if (got <= 0)
		return got;

	placed = GYRE_MIN((size_t)got, wire->need - wire->have);
	wire->have += placed;
	ahead->iov_len = got - placed;
	while (placed) {
		struct iovec piece = gyre_iov_next(&wire->sink, placed);

		if (wire->digests & TCP_FLAG_DDGST)
			wire->crc = gyre_crc32c(wire->crc, piece.iov_base, piece.iov_len);
		placed -= piece.iov_len;
	}
	return got;
}

int tcp_wire_receive(struct tcp_wire *wire)
{
	struct iovec ahead = { sock_scratch_take(), read_ahead(wire) };
	ssize_t got;
	int rc;

	if (!ahead.iov_base)
		return -ENOMEM;
	if (gyre_unlikely(wire->sender.tls)) {
		got = sock_tls_receive(wire->sender.tls, ahead.iov_base, SOCK_SCRATCH_SIZE);
		ahead.iov_len = got;
	} else if (wire->phase == PHASE_PAYLOAD && wire->sink.iov &&
		   wire->need - wire->have >= DIRECT_MIN) {
		got = read_direct(wire, &ahead);
	} else {
		got = recv(wire->fd, ahead.iov_base, ahead.iov_len, MSG_DONTWAIT);
		ahead.iov_len = got;
	}
	if (got > 0)
		rc = parse(wire, ahead.iov_base, ahead.iov_len);
	else if (got == 0)
		rc = -ECONNRESET;
	else
		rc = errno == EAGAIN || errno == EINTR ? 0 : -errno;
	sock_scratch_return(ahead.iov_base);
	return rc || got < 0 ? rc : (int)got;
}

uint16_t tcp_wire_seal(const struct tcp_wire *wire, struct tcp_common *header, uint32_t length)
{
	uint32_t hlen = shapes[header->type].hlen;
	uint32_t digest = digest_size(wire, header->type, TCP_FLAG_HDGST), size = hlen + digest;
	uint8_t *bytes = (uint8_t *)header;

	header->flags &= ~(TCP_FLAG_HDGST | TCP_FLAG_DDGST);
	header->hlen = hlen;
	header->pdo = 0;
	header->plen = size;
	if (length) {
		if (gyre_unlikely(wire->pda)) {
			uint32_t step = 4 * (wire->pda + 1), padding = (step - size % step) % step;

			memset(bytes + size, 0, padding);
			size += padding;
		}
		header->flags |= wire->digests & TCP_FLAG_DDGST;
		header->pdo = size;
		header->plen = size + length + digest_size(wire, header->type, TCP_FLAG_DDGST);
	}
	if (digest) {
		uint32_t crc;

		header->flags |= TCP_FLAG_HDGST;
		crc = gyre_crc32c(0, header, hlen);
		memcpy(bytes + hlen, &crc, TCP_DIGEST_SIZE);
	}
	return size;
}

uint16_t tcp_wire_digest(const struct tcp_wire *wire, const struct sock_message *message,
			 void *digest)
{
	struct gyre_iov_cursor cursor = { message->iov, message->offset };
	uint32_t crc = 0;

	if (!(wire->digests & TCP_FLAG_DDGST) || !message->length)
		return 0;
	for (size_t left = message->length; left;) {
		struct iovec piece = gyre_iov_next(&cursor, left);

		crc = gyre_crc32c(crc, piece.iov_base, piece.iov_len);
		left -= piece.iov_len;
	}
	memcpy(digest, &crc, TCP_DIGEST_SIZE);
	return TCP_DIGEST_SIZE;
}

void tcp_wire_terminate(struct tcp_wire *wire, enum tcp_pdu_type type)
{
	struct tcp_term term = {
		.common = { .type = type,
			    .hlen = sizeof(term),
			    .plen = sizeof(term) + wire->quotable },
		.fes = wire->fes,
		.fei = wire->fei,
	};
	struct sock_message message = {
		.head = &term,
		.head_length = sizeof(term),
		.tail = &wire->pdu,
		.tail_length = wire->quotable,
	};

	sock_sender_queue(&wire->sender, &message);
	sock_sender_flush(&wire->sender, wire->fd);
	sock_sender_drop(&wire->sender);
	sock_discard_input(wire->fd);
}

const char *tcp_fes_text(uint16_t fes)
{
	static const char *const texts[] = {
		[TCP_FES_INVALID_FIELD] = "invalid PDU header field",
		[TCP_FES_SEQUENCE] = "PDU sequence error",
		[TCP_FES_HEADER_DIGEST] = "header digest error",
		[TCP_FES_OUT_OF_RANGE] = "data transfer out of range",
		[TCP_FES_LIMIT_EXCEEDED] = "data transfer limit exceeded",
		[TCP_FES_UNSUPPORTED] = "unsupported parameter",
	};

	return fes && fes < GYRE_ARRAY_SIZE(texts) ? texts[fes] : "unknown fatal error";
}
