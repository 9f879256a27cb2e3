/* Addresses, listening, and the sender under partial writes. */
#include "unit.h"
#include "util/iov.h"

#include "sock/sender.h"
#include "sock/sock.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

TEST(addresses_are_normalised_and_bad_ones_named)
{
	struct sock_address_text text;
	union sock_address a, b;
	struct gyre_error err;

	CHECK_EQUAL(sock_resolve("[0:0::1]", "4420", AF_UNSPEC, &a, &err), 0);
	CHECK_EQUAL(sock_resolve("::", "4420", AF_INET6, &b, &err), 0);
	sock_address_format(&a, &text);
	CHECK(!strcmp(text.host, "::1") && !strcmp(text.port, "4420"));
	CHECK(!sock_address_equal(&a, &b) && sock_address_equal(&a, &a));
	CHECK(sock_address_is_wildcard(&b) && !sock_address_is_wildcard(&a));
	CHECK_EQUAL(sock_resolve("::1", "4420", AF_INET, &a, &err), -EINVAL);
	CHECK_CONTAINS(err.message, "not a usable IPv4 address");
	CHECK_EQUAL(sock_resolve("127.0.0.1", "65536", AF_INET, &a, &err), -EINVAL);
	CHECK_CONTAINS(err.message, "65536");
}

TEST(a_port_in_use_and_a_closed_one_are_named)
{
	uint64_t deadline = gyre_clock() + 30 * GYRE_NS_PER_SEC;
	union sock_address address, local, peer;
	int listener, client, server;
	struct gyre_error err;

	REQUIRE(!sock_resolve("127.0.0.1", "0", AF_INET, &address, NULL));
	listener = sock_listen(&address, NULL);
	REQUIRE(listener >= 0 && sock_address_port(&address));
	CHECK_EQUAL(sock_listen(&address, &err), -EADDRINUSE);
	CHECK_CONTAINS(err.message, "cannot listen on 127.0.0.1 port ");

	client = sock_connect(&address, NULL, deadline, NULL);
	REQUIRE(client >= 0 && sock_wait(listener, POLLIN, deadline));
	server = sock_accept(listener, &local, &peer);
	REQUIRE(server >= 0);
	CHECK(sock_address_equal(&local, &address));
	/* The client's own port is taken, and nothing listens on it. */
	CHECK_EQUAL(sock_connect(&peer, NULL, deadline, &err), -ECONNREFUSED);
	CHECK_CONTAINS(err.message, "Connection refused");
	close(server);
	close(client);
	close(listener);
}

#define MESSAGES 3000
static struct sock_message messages[MESSAGES];
static size_t retired;

static void note_sent(struct sock_message *message)
{
	CHECK(message == &messages[retired++]);
}

/* Cuts the stream into random heads, scattered payloads and tails; returns the bytes used. */
static size_t queue_messages(struct sock_sender *sender, char *stream, unsigned int *seed)
{
	static struct iovec iov[MESSAGES][3];
	char *at = stream;

	for (size_t i = 0; i < MESSAGES; i++) {
		struct sock_message *message = &messages[i];

		*message = (struct sock_message){
			.sent = note_sent, .head = at, .iov = iov[i], .offset = 1
		};
		message->head_length = 1 + rand_r(seed) % SOCK_FRAMING_MAX;
		at += message->head_length - 1;
		for (size_t piece = 0; piece < 3; piece++) {
			iov[i][piece] = (struct iovec){
				at, !piece + (i % 1000 < 500 ? rand_r(seed) % 200 : 0)
			};
			at += iov[i][piece].iov_len;
		}
		message->length = iov_length(iov[i], 3) - 1;
		message->tail = at;
		message->tail_length = rand_r(seed) % 3 * 14;
		at += message->tail_length;
		sock_sender_queue(sender, message);
	}
	return at - stream;
}

TEST(the_stream_is_exact_however_the_socket_cuts_it)
{
	static char stream[MESSAGES * 900], received[sizeof(stream)];
	unsigned int seed = 1;

	for (size_t i = 0; i < sizeof(stream); i++)
		stream[i] = (char)rand_r(&seed);
	for (int room = 2500; room < 1 << 20; room *= 5) {
		struct sock_sender sender = { 0 };
		size_t total = queue_messages(&sender, stream, &seed), got = 0;
		int fds[2];

		REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
		setsockopt(fds[0], SOL_SOCKET, SO_SNDBUF, &room, sizeof(room));
		for (retired = 0; got < total;) {
			int rc = sock_sender_flush(&sender, fds[0]);
			ssize_t size =
				recv(fds[1], received + got, sizeof(received) - got, MSG_DONTWAIT);

			REQUIRE(rc == (sender.first ? -EAGAIN : 0) && size > 0);
			got += size;
		}
		CHECK(got == total && sender.total == total && !memcmp(stream, received, total));
		CHECK_EQUAL(retired, MESSAGES);

		close(fds[1]);
		retired = 0;
		queue_messages(&sender, stream, &seed);
		CHECK_EQUAL(sock_sender_flush(&sender, fds[0]), -EPIPE);
		sock_sender_drop(&sender);
		CHECK_EQUAL(retired, MESSAGES);
		close(fds[0]);
	}
}

TEST(flights_land_in_every_order_and_no_message_is_let_go_early)
{
	/* Each order of four notices, as digits; the ids wrap on the way. */
	for (unsigned int order = 0; order < 256; order++) {
		struct sock_zerocopy zerocopy = { .next_id = UINT32_MAX - 1 };
		unsigned int landed = 0;

		retired = 0;
		for (int i = 0; i < 4; i++) {
			struct sock_flight *flight = malloc(sizeof(*flight));

			REQUIRE(flight);
			messages[i] = (struct sock_message){ .sent = note_sent };
			sock_zerocopy_launch(&zerocopy, flight);
			sock_zerocopy_hold(&zerocopy, &messages[i]);
		}
		for (int step = 0; step < 4; step++) {
			uint32_t index = order >> 2 * step & 3, id = UINT32_MAX - 1 + index;

			sock_zerocopy_land(&zerocopy, id, id);
			landed |= 1U << index;
			CHECK_EQUAL(retired, __builtin_ctz(~landed));
		}
		sock_zerocopy_land(&zerocopy, UINT32_MAX - 1, 1);
		CHECK(retired == 4 && !zerocopy.oldest && !zerocopy.riders);
	}
}

static void spoil(struct sock_message *message)
{
	memset(message->iov->iov_base, 0xff, message->length);
	retired++;
}

/* Payloads on both sides of the threshold, each spoilt as soon as it is given back. */
static size_t queue_spoiling(struct sock_sender *sender, char *stream, size_t count)
{
	static struct iovec iov[MESSAGES];
	char *at = stream;

	for (size_t i = 0; i < count; i++) {
		iov[i] = (struct iovec){ at + 24, i % 5 ? 30000 : i % 2 * 1000 };
		messages[i] = (struct sock_message){ .sent = spoil,
						     .head = at,
						     .head_length = 24,
						     .iov = &iov[i],
						     .length = iov[i].iov_len };
		sock_sender_queue(sender, &messages[i]);
		at += 24 + iov[i].iov_len;
	}
	for (char *byte = stream; byte < at; byte++)
		*byte = (char)((byte - stream) % 251);
	retired = 0;
	return at - stream;
}

TEST(a_zero_copy_send_keeps_its_memory_until_it_is_read_or_aborted)
{
	uint64_t deadline = gyre_clock() + 60 * GYRE_NS_PER_SEC;
	static char stream[100 * 30024];
	struct sock_sender sender = { 0 };
	int listener, near, far, room = 16384;
	size_t total, got = 0, wrong = 0;
	union sock_address address, peer;

	REQUIRE(!sock_resolve("127.0.0.1", "0", AF_INET, &address, NULL));
	listener = sock_listen(&address, NULL);
	REQUIRE(listener >= 0);
	setsockopt(listener, SOL_SOCKET, SO_RCVBUF, &room, sizeof(room));
	near = sock_connect(&address, NULL, deadline, NULL);
	REQUIRE(near >= 0 && sock_wait(listener, POLLIN, deadline));
	far = sock_accept(listener, &address, &peer);
	CHECK(sock_is_loopback(&address, &peer));
	sock_zerocopy_enable(&sender.zerocopy, near, 2000);

	total = queue_spoiling(&sender, stream, 100);
	while (got < total || retired < 100) {
		uint8_t piece[20000];
		ssize_t size;

		REQUIRE(gyre_clock() < deadline);
		sock_sender_flush(&sender, near);
		sock_zerocopy_reap(&sender.zerocopy, near);
		size = recv(far, piece, sizeof(piece), 0);
		for (ssize_t i = 0; i < size; i++)
			wrong += piece[i] != got++ % 251;
	}
	CHECK(!wrong && sender.zerocopy.landings > 0);

	queue_spoiling(&sender, stream, 100);
	sock_sender_flush(&sender, near);
	sock_sender_drop(&sender);
	CHECK(sender.zerocopy.riders > 0 && retired + sender.zerocopy.riders == 100);
	sock_abort(near);
	while (sender.zerocopy.oldest && gyre_clock() < deadline)
		sock_zerocopy_reap(&sender.zerocopy, near);
	CHECK_EQUAL(retired, 100);
	close(near);
	close(far);
	close(listener);
}
