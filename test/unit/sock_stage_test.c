/* Sending by reference from the ring: a late reader still gets the bytes that were queued. */
#include "unit.h"

#include "sock/sender.h"
#include "sock/sock.h"

#include <poll.h>
#include <signal.h>
#include <unistd.h>

#define CHUNK 100003

struct link {
	int near, far;
	struct sock_stage stage;
	struct sock_sender sender;
	struct sock_message message;
	struct iovec iov;
	uint64_t queued, received, wrong, staged;
	uint8_t buffer[CHUNK];
};

static struct link the_link;

static struct link *link_open(void)
{
	uint64_t deadline = gyre_clock() + 30 * GYRE_NS_PER_SEC;
	union sock_address address, local, peer;
	struct link *link = &the_link;
	int listener;

	*link = (struct link){ .stage.enabled = true, .sender.stage = &link->stage };
	sock_resolve("127.0.0.1", "0", AF_INET, &address, NULL);
	listener = sock_listen(&address, NULL);
	link->near = sock_connect(&address, NULL, deadline, NULL);
	sock_wait(listener, POLLIN, deadline);
	link->far = sock_accept(listener, &local, &peer);
	close(listener);
	return link;
}

static void link_close(struct link *link)
{
	sock_stage_destroy(&link->stage);
	close(link->near);
	close(link->far);
}

/* Queues more once the one buffer is free, so that a reference to it would show as wrong bytes. */
static int link_send(struct link *link)
{
	uint64_t end = link->stage.end;
	int rc;

	if (!link->sender.first) {
		for (size_t i = 0; i < CHUNK; i++)
			link->buffer[i] = link->queued++ % 251;
		link->iov = (struct iovec){ link->buffer, CHUNK };
		link->message = (struct sock_message){ .iov = &link->iov, .length = CHUNK };
		sock_sender_queue(&link->sender, &link->message);
	}
	rc = sock_sender_flush(&link->sender, link->near);
	link->staged += link->stage.end != end;
	return rc;
}

static ssize_t link_receive(struct link *link)
{
	uint8_t piece[30000];
	ssize_t size = recv(link->far, piece, sizeof(piece), 0);

	for (ssize_t i = 0; i < size; i++)
		link->wrong += piece[i] != link->received++ % 251;
	return size;
}

TEST(the_stream_is_whole_over_several_laps_with_a_slow_reader)
{
	struct link *link = link_open();
	unsigned int full = 0;

	REQUIRE(link->far >= 0);
	while (link->received < 20 << 20) {
		full += link_send(link) == -EAGAIN;
		link_receive(link);
		sock_stage_prove(&link->stage, link->received);
	}
	CHECK(!link->wrong && full && link->staged > 50);
	link_close(link);
}

TEST(the_ring_is_not_reused_without_proof)
{
	struct link *link = link_open();

	REQUIRE(link->far >= 0);
	while (link->received < 10 << 20) {
		link_send(link);
		link_receive(link);
	}
	CHECK(!link->wrong && link->staged && link->stage.end <= 4 << 20);
	link_close(link);
}

TEST(what_the_peer_reads_after_the_ring_is_gone_is_unchanged)
{
	struct link *link = link_open();

	REQUIRE(link->far >= 0);
	while (!link_send(link))
		continue;
	sock_stage_destroy(&link->stage);
	shutdown(link->near, SHUT_WR);
	while (link_receive(link))
		continue;
	CHECK(!link->wrong && link->staged && link->received > CHUNK);
	link_close(link);
}

TEST(a_broken_socket_raises_no_signal)
{
	struct link *link = link_open();
	sigset_t blocked;

	REQUIRE(link->far >= 0);
	signal(SIGPIPE, SIG_DFL);
	shutdown(link->near, SHUT_WR);
	CHECK_EQUAL(link_send(link), -EPIPE);
	pthread_sigmask(SIG_BLOCK, NULL, &blocked);
	CHECK(link->staged && !sigismember(&blocked, SIGPIPE));
	link_close(link);
}

TEST(a_turn_ends_once_it_has_written_enough)
{
	struct link *link = link_open();
	struct sock_message messages[3];

	REQUIRE(link->far >= 0);
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(messages); i++) {
		messages[i] = (struct sock_message){ .head = link->buffer, .head_length = 100 };
		sock_sender_queue(&link->sender, &messages[i]);
	}
	CHECK_EQUAL(sock_sender_flush_some(&link->sender, link->near, 150), -EAGAIN);
	CHECK_EQUAL(link->sender.total, 200);
	CHECK_EQUAL(sock_sender_flush_some(&link->sender, link->near, 100), 0);
	link_close(link);
}
