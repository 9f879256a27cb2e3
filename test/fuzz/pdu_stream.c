/* Frames PDUs for Gyre, and checks the framing of those from it. */
#include "pdu_stream.h"

#include <gyre/util.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define READ_SIZE (16 << 10)

int pdu_stream_open(struct pdu_stream *stream, bool narrow)
{
	int fds[2], least = 1;

	REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds));
	REQUIRE(!narrow || !setsockopt(fds[1], SOL_SOCKET, SO_SNDBUF, &least, sizeof(least)));
	*stream = (struct pdu_stream){ .fd = fds[0] };
	return fds[1];
}

void pdu_stream_close(struct pdu_stream *stream)
{
	close(stream->fd);
	free(stream->out.data);
	free(stream->in.data);
	*stream = (struct pdu_stream){ .fd = -1, .ended = true };
}

static uint8_t *make_room(struct pdu_bytes *bytes, size_t size)
{
	if (bytes->size + size >= bytes->room) {
		bytes->room = 2 * (bytes->size + size) + READ_SIZE;
		bytes->data = realloc(bytes->data, bytes->room);
		REQUIRE(bytes->data);
	}
	return bytes->data + bytes->size;
}

void pdu_stream_put(struct pdu_stream *stream, const void *data, size_t size)
{
	if (size)
		memcpy(make_room(&stream->out, size), data, size);
	stream->out.size += size;
}

void pdu_stream_repeat(struct pdu_stream *stream, size_t from)
{
	size_t size = stream->out.size - from;

	make_room(&stream->out, size);
	pdu_stream_put(stream, stream->out.data + from, size);
}

static uint8_t header_size(uint8_t type)
{
	if (type <= TCP_PDU_IC_RESP)
		return sizeof(struct tcp_ic);
	return type == TCP_PDU_COMMAND ? sizeof(struct tcp_command) : sizeof(struct tcp_data);
}

/* The digests that such a PDU has. */
static uint8_t digests_of(const struct pdu_stream *stream, uint8_t type, bool has_payload)
{
	if (type <= TCP_PDU_C2H_TERM)
		return 0;
	return stream->digests & (has_payload ? TCP_FLAG_HDGST | TCP_FLAG_DDGST : TCP_FLAG_HDGST);
}

static uint32_t digest_size(uint8_t digests, enum tcp_pdu_flag which)
{
	return digests & which ? TCP_DIGEST_SIZE : 0;
}

static void put_digested(struct pdu_stream *stream, const void *data, size_t size, bool digest)
{
	uint32_t crc = digest ? gyre_crc32c(0, data, size) : 0;

	pdu_stream_put(stream, data, size);
	pdu_stream_put(stream, &crc, digest ? sizeof(crc) : 0);
}

void pdu_stream_put_pdu(struct pdu_stream *stream, union tcp_pdu pdu, const void *payload,
			uint32_t length, const struct pdu_spoiler *spoiler)
{
	static const uint8_t zeroes[TCP_HEADER_MAX];
	const struct pdu_spoiler how = spoiler ? *spoiler : (struct pdu_spoiler){ 0 };
	uint8_t hlen = header_size(pdu.common.type);
	uint8_t digests = digests_of(stream, pdu.common.type, length);
	uint32_t padding = length ? how.padding % 32 * 4 : 0;
	uint32_t before = hlen + digest_size(digests, TCP_FLAG_HDGST) + padding;
	size_t start = stream->out.size;

	pdu.common.flags |= digests;
	pdu.common.hlen = hlen;
	pdu.common.pdo = length ? before : 0;
	pdu.common.plen = before + length + digest_size(digests, TCP_FLAG_DDGST);
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(how.header); i++)
		pdu.bytes[how.header[i].offset % hlen] ^= how.header[i].mask;

	put_digested(stream, &pdu, hlen, digests & TCP_FLAG_HDGST);
	pdu_stream_put(stream, zeroes, padding);
	put_digested(stream, payload, length, digests & TCP_FLAG_DDGST);
	if (how.flip)
		stream->out.data[start + how.flip / 8 % (stream->out.size - start)] ^=
			1 << how.flip % 8;
}

bool pdu_stream_send(struct pdu_stream *stream, size_t most)
{
	struct pdu_bytes *out = &stream->out;
	size_t size = GYRE_MIN(most, out->size - out->done);
	ssize_t sent = size ? send(stream->fd, out->data + out->done, size, MSG_NOSIGNAL) : 0;

	out->done += GYRE_MAX(sent, 0);
	return sent > 0;
}

bool pdu_stream_receive(struct pdu_stream *stream)
{
	struct pdu_bytes *in = &stream->in;
	ssize_t got;

	if (stream->ended)
		return false;
	if (in->done == in->size)
		in->done = in->size = 0;
	got = recv(stream->fd, make_room(in, READ_SIZE), READ_SIZE, 0);
	if (got < 0 && (errno == EAGAIN || errno == EINTR))
		return false;
	in->size += GYRE_MAX(got, 0);
	stream->ended = got <= 0;
	return true;
}

static void check_digest(const uint8_t *data, size_t size)
{
	uint32_t digest;

	memcpy(&digest, data + size, sizeof(digest));
	CHECK_EQUAL(digest, gyre_crc32c(0, data, size));
}

int pdu_stream_next(struct pdu_stream *stream, union tcp_pdu *pdu, const uint8_t **payload)
{
	const struct tcp_common *common = &pdu->common;
	size_t left = stream->in.size - stream->in.done;
	const uint8_t *start;
	uint32_t before, length;
	uint8_t digests;

	if (left < sizeof(*common))
		return -1;
	start = stream->in.data + stream->in.done;
	memcpy(pdu, start, GYRE_MIN(left, sizeof(*pdu)));
	CHECK_EQUAL(common->hlen, header_size(common->type));
	if (left < common->plen)
		return -1;
	stream->in.done += common->plen;

	digests = digests_of(stream, common->type, common->pdo);
	before = common->hlen + digest_size(digests, TCP_FLAG_HDGST);
	CHECK_EQUAL(common->flags & (TCP_FLAG_HDGST | TCP_FLAG_DDGST), digests);
	CHECK(common->plen >= before);
	if (digests & TCP_FLAG_HDGST)
		check_digest(start, common->hlen);
	*payload = start + common->pdo;
	if (!common->pdo) {
		/* Only a termination, which quotes a header, has bytes that PDO does not lead to.
		 */
		CHECK(common->plen == before || common->type == TCP_PDU_H2C_TERM ||
		      common->type == TCP_PDU_C2H_TERM);
		return 0;
	}
	CHECK(common->pdo >= before && common->pdo % (4 * (stream->pda + 1)) == 0);
	CHECK(common->plen > common->pdo + digest_size(digests, TCP_FLAG_DDGST));
	length = common->plen - common->pdo - digest_size(digests, TCP_FLAG_DDGST);
	if (digests & TCP_FLAG_DDGST)
		check_digest(*payload, length);
	return (int)length;
}
