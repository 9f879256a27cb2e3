/* The fake target's connections: it takes the driver's PDUs, and answers as the input says. */
#include "fake_target.h"

#include "fake_clock.h"
#include "nvme/dhchap.h"
#include "pdu_stream.h"
#include "sock/sock.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define CONNECTIONS 8
#define COMMANDS    32
#define DRIBBLES    16
#define MAXH2CDATA  4096
/* A log can be 64 MiB. No run has time for that, so it hangs up. */
#define BYTES_PER_CONNECTION (1 << 20)

int __wrap_sock_connect(const union sock_address *address, const union sock_address *source,
			uint64_t deadline, struct gyre_error *err);
bool __wrap_sock_wait(int fd, short events, uint64_t deadline);
int __wrap_usleep(unsigned int us);

/* What is wrong with a reply, or only unusual. */
enum quirk {
	QUIRK_NONE,
	QUIRK_IN_PIECES,
	QUIRK_LATE,
	QUIRK_DRIBBLED,
	QUIRK_NO_RESPONSE_PDU,
	QUIRK_DATA,
	QUIRK_RESULT,
	QUIRK_STATUS,
	QUIRK_EARLY, /* the response comes before all the data has moved */
	QUIRK_PDU,
	QUIRK_STRAY_PDU,
	QUIRK_BYTES,
	QUIRK_TWICE,
	QUIRK_SILENCE,
	QUIRK_HANG_UP,
	QUIRKS,
};

struct command {
	struct gyre_nvme_command sqe;
	uint32_t moved, asked;
};

static struct conn {
	struct pdu_stream stream;
	bool open, admin;
	size_t dribble;	       /* bytes to send at a time, */
	unsigned int dribbles; /* for this many more sends */
	struct dhchap chap;
	unsigned int count;
	struct command commands[COMMANDS];
} conns[CONNECTIONS];

struct fake_target fake_target;

static uint64_t take(size_t bytes)
{
	return fuzz_number(&fake_target.input, bytes);
}

/* Spoils the PDU if *quirk is still to do so, and the input picks this one. */
static void put(struct conn *conn, union tcp_pdu pdu, const void *payload, uint32_t length,
		enum quirk *quirk)
{
	struct pdu_spoiler spoiler = { 0 };

	if (*quirk == QUIRK_PDU && !(take(1) & 1)) {
		fuzz_take(&fake_target.input, &spoiler, sizeof(spoiler));
		fake_target.forged |= spoiler.header[0].mask || spoiler.header[1].mask;
		fake_target.flipped |= spoiler.flip != 0;
		*quirk = QUIRK_NONE;
	}
	pdu_stream_put_pdu(&conn->stream, pdu, payload, length, &spoiler);
}

static void change_data(uint8_t *data, uint32_t length)
{
	fake_target.forged = true;
	for (int count = take(1) % 4 + 1; count; count--) {
		uint32_t offset = fake_ctrlr_pick_offset(&fake_target.input) % length;
		uint8_t how = take(1);
		uint32_t value = take(4), size = how & 0x80 ? length - offset : how % 4 + 1;

		/* The long form counts upwards, as a list of namespaces does. */
		for (uint32_t at = 0; at < size && offset + at < length; at += 4, value += how & 1)
			memcpy(data + offset + at, &value,
			       GYRE_MIN(GYRE_MIN(size, 4), length - offset - at));
	}
}

/* Returns whether the data stands for the response. */
static bool put_data(struct conn *conn, uint16_t cid, const uint8_t *data, uint32_t length,
		     enum quirk *quirk)
{
	uint32_t piece = *quirk == QUIRK_IN_PIECES ? take(2) + 64 : length;
	uint8_t last = TCP_FLAG_LAST | (*quirk == QUIRK_NO_RESPONSE_PDU ? TCP_FLAG_SUCCESS : 0);

	if (*quirk == QUIRK_EARLY)
		length = take(2) % length;
	for (uint32_t offset = 0; offset < length; offset += piece) {
		struct tcp_data header = { .common.type = TCP_PDU_C2H_DATA,
					   .cccid = cid,
					   .offset = offset,
					   .length = GYRE_MIN(piece, length - offset) };

		header.common.flags = offset + header.length == length ? last : 0;
		put(conn, (union tcp_pdu){ .data = header }, data + offset, header.length, quirk);
	}
	return last & TCP_FLAG_SUCCESS;
}

static void answer(struct conn *conn, const struct gyre_nvme_command *sqe, enum quirk quirk)
{
	bool to_host = gyre_nvme_command_direction(sqe) == GYRE_NVME_DATA_TO_HOST;
	uint32_t length = to_host ? sqe->sgl.length : 0;
	uint8_t *data = calloc(1, length + 1);
	struct tcp_response response = { .common.type = TCP_PDU_RESPONSE,
					 .completion.cid = sqe->cid };

	REQUIRE(data);
	response.completion.result = fake_ctrlr_execute(sqe, conn->admin, data, length);
	if (sqe->opcode == GYRE_NVME_FABRICS && sqe->nsid == GYRE_NVME_FABRICS_AUTH_RECEIVE) {
		memcpy(data, conn->chap.message, conn->chap.size);
		conn->chap.size = 0;
	}
	if (quirk == QUIRK_DATA && length)
		change_data(data, length);
	else if (quirk == QUIRK_RESULT)
		response.completion.result ^= take(8);
	else if (quirk == QUIRK_STATUS)
		response.completion.status = take(2);
	if (!length || !put_data(conn, sqe->cid, data, length, &quirk))
		put(conn, (union tcp_pdu){ .response = response }, NULL, 0, &quirk);
	free(data);
}

static void ask(struct conn *conn, struct command *command, enum quirk quirk)
{
	uint32_t left = command->sqe.sgl.length - command->moved;
	const struct tcp_data r2t = {
		.common.type = TCP_PDU_R2T,
		.cccid = command->sqe.cid,
		.offset = command->moved,
		.length = quirk == QUIRK_IN_PIECES ? take(2) % left + 1 : left,
	};

	command->asked = r2t.offset + r2t.length;
	put(conn, (union tcp_pdu){ .data = r2t }, NULL, 0, &quirk);
}

static void put_stray(struct conn *conn, uint16_t cid)
{
	static const uint8_t zeroes[UINT16_MAX];
	struct tcp_data data = { .common.type = take(1) % 16, .cccid = cid };
	uint8_t kind = take(1);

	data.common.flags = kind & (TCP_FLAG_LAST | TCP_FLAG_SUCCESS);
	data.offset = take(2);
	data.length = take(2);
	pdu_stream_put_pdu(&conn->stream, (union tcp_pdu){ .data = data }, zeroes,
			   kind & 1 ? data.length : 0, NULL);
}

/* Picks the next reply's quirk, and does what comes before the reply. */
static enum quirk begin_reply(struct conn *conn, uint16_t cid)
{
	uint8_t byte = take(1), bytes[UINT8_MAX];
	/* Most replies are sound, or few runs would get past the first ones. */
	enum quirk quirk = byte & 0x80 ? byte % 16 % QUIRKS : QUIRK_NONE;

	fake_target.forged |= quirk == QUIRK_STRAY_PDU || quirk == QUIRK_BYTES;
	if (quirk == QUIRK_STRAY_PDU)
		put_stray(conn, cid);
	else if (quirk == QUIRK_BYTES)
		pdu_stream_put(&conn->stream, bytes, fuzz_take(&fake_target.input, bytes, take(1)));
	else if (quirk == QUIRK_HANG_UP)
		shutdown(conn->stream.fd, SHUT_WR);
	if (quirk == QUIRK_DRIBBLED) {
		conn->dribble = take(1) + 1;
		conn->dribbles = DRIBBLES;
	}
	return quirk;
}

/* Gives the oldest command that waits for the target its next reply. */
static bool serve_one(struct conn *conn)
{
	struct command *at = conn->commands, *end = at + conn->count, command;
	size_t start = conn->stream.out.size;
	enum quirk quirk;
	bool lacks_data, stays;

	while (at < end && at->moved < at->asked)
		at++;
	if (at == end)
		return false;
	command = *at;
	memmove(at, at + 1, (char *)end - (char *)(at + 1));
	quirk = begin_reply(conn, command.sqe.cid);
	lacks_data = command.moved < command.sqe.sgl.length &&
		     gyre_nvme_command_direction(&command.sqe) == GYRE_NVME_DATA_TO_CONTROLLER;
	stays = lacks_data && quirk != QUIRK_EARLY && quirk != QUIRK_SILENCE;

	if (lacks_data && quirk == QUIRK_EARLY && take(1) & 1)
		ask(conn, &command, QUIRK_NONE);
	if (start + command.sqe.sgl.length > BYTES_PER_CONNECTION)
		shutdown(conn->stream.fd, SHUT_WR);
	else if (stays && quirk != QUIRK_LATE)
		ask(conn, &command, quirk);
	else if (quirk != QUIRK_LATE && quirk != QUIRK_SILENCE)
		answer(conn, &command.sqe, quirk);
	if (quirk == QUIRK_TWICE)
		pdu_stream_repeat(&conn->stream, start);
	if (stays || quirk == QUIRK_LATE)
		end[-1] = command;
	else
		conn->count--;
	return true;
}

static void check_written(const struct conn *conn, const struct gyre_nvme_command *sqe,
			  const uint8_t *data, uint32_t length)
{
	if (length && !conn->admin && sqe->opcode == GYRE_NVME_IO_WRITE)
		CHECK(data[0] == FAKE_WRITE_BYTE && !memcmp(data, data + 1, length - 1));
}

static void take_command(struct conn *conn, const struct gyre_nvme_command *sqe,
			 const uint8_t *payload, uint32_t length)
{
	bool fabrics = sqe->opcode == GYRE_NVME_FABRICS;

	CHECK(!length || length == sqe->sgl.length);
	check_written(conn, sqe, payload, length);
	if (fabrics && sqe->nsid == GYRE_NVME_FABRICS_CONNECT)
		conn->admin = !(sqe->cdw10 >> 16);
	if (fabrics && sqe->nsid == GYRE_NVME_FABRICS_AUTH_SEND) {
		_Alignas(4) uint8_t message[DHCHAP_MESSAGE_MAX];

		dhchap_take(&conn->chap, memcpy(message, payload, length), length);
	}
	/* Forged responses can end commands that it still has, and so let the driver send more. */
	if (conn->count < COMMANDS)
		conn->commands[conn->count++] = (struct command){ *sqe, .moved = length };
}

static void take_data(struct conn *conn, const struct tcp_data *data, const uint8_t *payload,
		      uint32_t length)
{
	CHECK_EQUAL(data->length, length);
	CHECK(fake_target.forged || fake_target.flipped || length <= MAXH2CDATA);
	for (struct command *command = conn->commands; command < conn->commands + conn->count;
	     command++) {
		if (command->sqe.cid != data->cccid)
			continue;
		if (!fake_target.forged && !fake_target.flipped) {
			CHECK_EQUAL(data->offset, command->moved);
			check_written(conn, &command->sqe, payload, length);
		}
		command->moved += length;
	}
}

static void greet(struct conn *conn, const struct tcp_ic *request)
{
	const struct tcp_ic response = { .common.type = TCP_PDU_IC_RESP,
					 .pda = fake_target.pda,
					 .dgst = request->dgst,
					 .maxh2cdata = MAXH2CDATA };
	enum quirk quirk = begin_reply(conn, 0);
	size_t start = conn->stream.out.size;

	if (quirk != QUIRK_SILENCE)
		put(conn, (union tcp_pdu){ .ic = response }, NULL, 0, &quirk);
	conn->stream.digests = request->dgst;
	/* After anything else, the driver may have heard another alignment. */
	conn->stream.pda = start || fake_target.forged || fake_target.flipped ? 0 : response.pda;
}

static void conn_close(struct conn *conn)
{
	if (conn->open) {
		pdu_stream_close(&conn->stream);
		dhchap_end(&conn->chap);
	}
	conn->open = false;
}

static bool conn_step(struct conn *conn)
{
	bool moved = pdu_stream_receive(&conn->stream);
	const uint8_t *payload;
	union tcp_pdu pdu;
	int length;

	while ((length = pdu_stream_next(&conn->stream, &pdu, &payload)) >= 0) {
		if (pdu.common.type == TCP_PDU_IC_REQ)
			greet(conn, &pdu.ic);
		else if (pdu.common.type == TCP_PDU_COMMAND)
			take_command(conn, &pdu.command.command, payload, length);
		else if (pdu.common.type == TCP_PDU_H2C_DATA)
			take_data(conn, &pdu.data, payload, length);
		else
			CHECK_EQUAL(pdu.common.type, TCP_PDU_H2C_TERM);
	}
	if (conn->stream.ended) {
		conn_close(conn);
		return true;
	}
	moved |= serve_one(conn);
	if (!pdu_stream_send(&conn->stream, conn->dribbles ? conn->dribble : SIZE_MAX))
		return moved;
	conn->dribbles -= conn->dribbles > 0;
	return true;
}

static bool step(void)
{
	bool moved = false;

	for (struct conn *conn = conns; conn < conns + CONNECTIONS; conn++)
		moved |= conn->open && conn_step(conn);
	return moved;
}

void fake_target_hang_up(void)
{
	for (struct conn *conn = conns; conn < conns + CONNECTIONS; conn++)
		conn_close(conn);
}

int __wrap_sock_connect(const union sock_address *address, const union sock_address *source,
			uint64_t deadline, struct gyre_error *err)
{
	struct conn *conn = conns;

	while (conn->open)
		REQUIRE(++conn < conns + CONNECTIONS);
	*conn = (struct conn){
		.open = true,
		.chap = { .role = DHCHAP_CTRLR, .nqns = { FAKE_HOSTNQN, FAKE_NQN } },
	};
	REQUIRE(!nvme_key_parse(NVME_KEY_DHCHAP, "key", FAKE_KEY, conn->chap.keys, NULL));
	return pdu_stream_open(&conn->stream, fake_target.narrow);
}

bool __wrap_sock_wait(int fd, short events, uint64_t deadline)
{
	struct pollfd wanted = { .fd = fd, .events = events };

	for (uint64_t now; (now = gyre_clock()) < deadline;) {
		bool moved = step();

		if (poll(&wanted, 1, 0) > 0)
			return true;
		if (!moved) {
			REQUIRE(deadline != GYRE_NEVER);
			fake_clock_advance(deadline - now);
		}
	}
	return false;
}

int __wrap_usleep(unsigned int us)
{
	fake_clock_advance(us * GYRE_NS_PER_US);
	return 0;
}
