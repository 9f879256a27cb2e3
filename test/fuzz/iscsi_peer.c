/* The initiator's framing, and what RFC 7143 demands of every PDU that a target sends. */
#include "iscsi_peer.h"

#include "iscsi/conn.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define PADDED(size) (((size) + 3) & ~(size_t)3)

static void *portal_group;

static void find_portal_group(void *unused)
{
	portal_group = iscsi_group_find(&iscsi_portal_group_class, 1, NULL);
}

void peer_connect(struct peer *peer)
{
	const union sock_address here = { .v4 = { AF_INET,
						  .sin_addr = { htobe32(INADDR_LOOPBACK) } } };
	int fds[2], room = 8192; /* so that a few replies fill the socket */

	if (!portal_group)
		fuzz_control(find_portal_group, NULL);
	REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds));
	setsockopt(fds[1], SOL_SOCKET, SO_SNDBUF, &room, sizeof(room));
	memset(peer, 0, offsetof(struct peer, in));
	peer->fd = fds[0];
	peer->cmd_sn = UINT32_MAX - 2; /* soon to wrap */
	REQUIRE(!iscsi_conn_accept(portal_group, fds[1], &here, &here));
}

void peer_close(struct peer *peer)
{
	if (peer->fd >= 0)
		close(peer->fd);
	peer->fd = -1;
}

/* Whether all is sent, or never will be. */
static bool send_some(struct peer *peer, struct iovec *rest)
{
	ssize_t sent = send(peer->fd, rest->iov_base, rest->iov_len, MSG_NOSIGNAL);

	if (sent < 0)
		return errno != EAGAIN;
	*rest = (struct iovec){ (char *)rest->iov_base + sent, rest->iov_len - sent };
	return !rest->iov_len;
}

void peer_send_bytes(struct peer *peer, const void *bytes, size_t size)
{
	struct iovec rest = { (void *)bytes, size };

	FUZZ_AWAIT(send_some(peer, &rest));
}

static size_t put_digest(uint8_t *bytes, size_t size, bool wanted, bool wrong)
{
	uint32_t crc = wanted ? htole32(gyre_crc32c(0, bytes, size)) ^ wrong : 0;

	memcpy(bytes + size, &crc, sizeof(crc));
	return size + (wanted ? sizeof(crc) : 0);
}

void peer_send(struct peer *peer, struct iscsi_header header, const void *data, size_t size,
	       struct peer_damage damage)
{
	static uint8_t pdu[sizeof(header) + ISCSI_AHS_MAX + PEER_MAX_DATA + 12];
	size_t total = sizeof(header) + 4 * damage.extra_words;

	header.lengths = htobe32(damage.extra_words << 24 | size);
	memset(pdu, 0, total);
	memcpy(pdu, &header, sizeof(header));
	total = put_digest(pdu, total, peer->logged_in && peer->wants_header_digest,
			   damage.header_digest);
	if (size) {
		memset(mempcpy(pdu + total, data, size), 0, 3);
		total += put_digest(pdu + total, PADDED(size),
				    peer->logged_in && peer->wants_data_digest, damage.data_digest);
	}
	if (damage.cut %= total) {
		peer_send_bytes(peer, pdu, damage.cut);
		fuzz_core_run();
	}
	peer_send_bytes(peer, pdu + damage.cut, total - damage.cut);
}

static void take_key(struct peer *peer, const char *pair)
{
	peer->wants_header_digest |= !strcmp(pair, "HeaderDigest=CRC32C");
	peer->wants_data_digest |= !strcmp(pair, "DataDigest=CRC32C");
	if (!strncmp(pair, "CHAP_A=", 7))
		peer->chap_algorithm = strtoul(pair + 7, NULL, 10);
	if (!strncmp(pair, "CHAP_I=", 7))
		peer->chap_id = strtoul(pair + 7, NULL, 10);
	for (size_t i = 0; !strncmp(pair, "CHAP_C=0x", 9) && pair[9 + 2 * i]; i++) {
		REQUIRE(i < sizeof(peer->chap_challenge));
		peer->chap_challenge[i] =
			strtoul((char[]){ pair[9 + 2 * i], pair[10 + 2 * i], 0 }, NULL, 16);
	}
}

static void take_login(struct peer *peer, const struct iscsi_header *pdu, const char *text,
		       size_t size)
{
	REQUIRE(!peer->logged_in && size <= ISCSI_DEFAULT_SEGMENT && (!size || !text[size - 1]));
	for (const char *pair = text; pair < text + size; pair += strlen(pair) + 1)
		take_key(peer, pair);
	peer->logged_in = (pdu->flags & 0x83) == (ISCSI_TRANSIT | ISCSI_STAGE_FULL_FEATURE);
	REQUIRE(!peer->logged_in || (!pdu->login_status && pdu->tsih));
}

static void check_numbers(struct peer *peer, const struct iscsi_header *pdu, bool is_last)
{
	uint32_t max_cmd_sn = be32toh(pdu->max_cmd_sn);

	if (is_last) {
		REQUIRE(!peer->has_stat_sn || be32toh(pdu->stat_sn) == peer->stat_sn);
		peer->stat_sn = be32toh(pdu->stat_sn) + 1;
		peer->has_stat_sn = true;
	}
	REQUIRE((int32_t)(max_cmd_sn + 1 - be32toh(pdu->exp_cmd_sn)) >= 0);
	REQUIRE(!peer->logged_in || (int32_t)(max_cmd_sn - peer->max_cmd_sn) >= 0);
	peer->max_cmd_sn = max_cmd_sn;
}

static void take_reply(struct peer *peer, const struct iscsi_header *pdu, size_t size, bool is_last)
{
	struct peer_task *task = &peer->tasks[pdu->itt % PEER_MAX_TASKS];

	REQUIRE(pdu->itt < PEER_MAX_TASKS && task->open);
	task->open = !is_last;
	task->status = pdu->status;
	if (pdu->opcode == ISCSI_R2T) {
		task->sending = true;
		task->ttt = pdu->ttt;
		task->data_sn = 0;
		task->offset = be32toh(pdu->offset);
		task->end = task->offset + be32toh(pdu->desired);
		REQUIRE(task->offset < task->end && task->end <= task->expected);
	} else if (pdu->opcode == ISCSI_DATA_IN) {
		REQUIRE(be32toh(pdu->offset) == task->received);
		task->received += size;
		REQUIRE(size && task->received <= task->expected);
	}
}

static void take_pdu(struct peer *peer, const struct iscsi_header *pdu, const void *data,
		     size_t size)
{
	bool is_last = pdu->opcode == ISCSI_DATA_IN ? pdu->flags & ISCSI_HAS_STATUS
						    : pdu->opcode != ISCSI_R2T;

	if (pdu->opcode == ISCSI_NOP_IN && pdu->itt == ISCSI_NO_TAG) /* the run has been slow */
		return;
	check_numbers(peer, pdu, is_last);
	if (pdu->opcode == ISCSI_LOGIN_RESPONSE)
		take_login(peer, pdu, data, size);
	if (pdu->opcode == ISCSI_TEXT_RESPONSE)
		peer->text_ttt = pdu->ttt;
	if (pdu->opcode == ISCSI_REJECT) {
		struct iscsi_header refused;

		REQUIRE(size == sizeof(refused));
		memcpy(&refused, data, size);
		if (refused.itt < PEER_MAX_TASKS)
			peer->tasks[refused.itt].excused = true;
	} else if (!peer->wild) {
		take_reply(peer, pdu, size, is_last);
	}
}

static bool digest_follows(const uint8_t *bytes, size_t size)
{
	uint32_t crc = htole32(gyre_crc32c(0, bytes, size));

	return !memcmp(bytes + size, &crc, sizeof(crc));
}

/* Returns the size of the PDU at bytes, or 0 if it is not all there. */
static size_t parse(struct peer *peer, const uint8_t *bytes, size_t have)
{
	bool header_digest = peer->logged_in && peer->wants_header_digest, data_digest;
	struct iscsi_header pdu;
	size_t start = sizeof(pdu) + 4 * header_digest, size, total;

	if (have < start)
		return 0;
	memcpy(&pdu, bytes, sizeof(pdu));
	size = be32toh(pdu.lengths);
	data_digest = size && peer->logged_in && peer->wants_data_digest;
	total = start + PADDED(size) + 4 * data_digest;
	REQUIRE(total <= sizeof(peer->in));
	if (have < total)
		return 0;
	REQUIRE(!header_digest || digest_follows(bytes, sizeof(pdu)));
	REQUIRE(!data_digest || digest_follows(bytes + start, PADDED(size)));
	take_pdu(peer, &pdu, bytes + start, size);
	return total;
}

bool peer_receive(struct peer *peer)
{
	while (peer->fd >= 0) {
		ssize_t got =
			recv(peer->fd, peer->in + peer->have, sizeof(peer->in) - peer->have, 0);
		size_t used = 0;

		if (got < 0 && errno == EAGAIN)
			return true;
		if (got <= 0)
			break;
		peer->have += got;
		for (size_t size; (size = parse(peer, peer->in + used, peer->have - used));)
			used += size;
		memmove(peer->in, peer->in + used, peer->have -= used);
	}
	peer_close(peer);
	return false;
}
