/* One RPC client, on a thread of its own: cuts its stream into requests, and sends the replies. */
#include "server.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define READ_SIZE 16384
/* A client may send all of its requests before it reads, so replies queue up to this size. */
#define MAX_UNSENT (16u << 20)
/* How long a client has to take its last replies, once the server gives up on it. */
#define LINGER GYRE_NS_PER_SEC

struct connection {
	struct replies replies;
	int fd;
	const struct service *service;

	struct bytes in;
	size_t start, scanned; /* the request in hand starts at in.data + start */
	struct json_scanner scanner;

	struct bytes out;
	size_t sent;
	bool deaf; /* replies are discarded; the requests that it has sent still run */
};

static bool is_stopping(const struct connection *connection)
{
	return policy_is_stopping(&connection->service->policy);
}

/* With a reply missing, the client would wait for ever. */
static void stop_replying(struct connection *connection)
{
	connection->deaf = true;
	shutdown(connection->fd, SHUT_WR);
}

/* Sends what the socket takes now, from *sent on. True once nothing more is to be sent. */
static bool send_some(struct connection *connection, const char *data, size_t size, size_t *sent)
{
	while (!connection->deaf && *sent < size) {
		ssize_t taken = send(connection->fd, data + *sent, size - *sent, MSG_NOSIGNAL);

		if (taken >= 0)
			*sent += taken;
		else if (errno == EAGAIN)
			return false;
		else if (errno != EINTR)
			stop_replying(connection);
	}
	return true;
}

/* Likewise for the queue, and returns how much is left. */
static size_t flush(struct connection *connection)
{
	struct bytes *out = &connection->out;

	if (!send_some(connection, out->data, out->size, &connection->sent))
		return out->size - connection->sent;
	free(out->data);
	*out = (struct bytes){ 0 };
	connection->sent = 0;
	return 0;
}

/* Sleeps until the socket has one of the events, or the server stops. */
static void await(struct connection *connection, short events)
{
	struct pollfd fds[] = { { .fd = connection->fd, .events = events },
				{ .fd = connection->service->stop_fd, .events = POLLIN } };

	poll(fds, GYRE_ARRAY_SIZE(fds), -1);
}

/* Likewise, but with a deadline in place of the stop. False once that has passed. */
static bool await_until(struct connection *connection, short events, uint64_t deadline)
{
	struct pollfd fd = { .fd = connection->fd, .events = events };
	uint64_t now = gyre_clock();

	return now < deadline && poll(&fd, 1, (deadline - now) / GYRE_NS_PER_MS + 1);
}

static void drain(struct connection *connection)
{
	while (flush(connection) && !is_stopping(connection))
		await(connection, POLLOUT);
}

/* Blocks while the client has too much unread. */
static void queue_reply(struct replies *replies, const char *text)
{
	struct connection *connection = gyre_container_of(replies, struct connection, replies);
	size_t size = text ? strlen(text) : 0, sent = 0;

	if (connection->out.size > MAX_UNSENT)
		drain(connection);
	if (connection->deaf || (text && bytes_append(&connection->out, text, size)))
		return;

	/* With no memory to queue it, it goes straight out. */
	drain(connection);
	while (!is_stopping(connection) && !send_some(connection, text, size, &sent))
		await(connection, POLLOUT);
	if (!text || sent < size) {
		stop_replying(connection);
		shutdown(connection->fd, SHUT_RD);
	}
}

/* Sends what it can until more input has come. False at the end of the input. */
static bool receive(struct connection *connection)
{
	struct bytes *in = &connection->in;

	if (connection->start) {
		in->size -= connection->start;
		connection->scanned -= connection->start;
		memmove(in->data, in->data + connection->start, in->size);
		connection->start = 0;
	}
	if (!in->size && in->capacity > 4 * READ_SIZE) {
		free(in->data);
		*in = (struct bytes){ 0 };
	}
	if (!bytes_reserve(in, READ_SIZE))
		return false;

	while (!is_stopping(connection)) {
		ssize_t size = recv(connection->fd, in->data + in->size, READ_SIZE, 0);

		if (size > 0) {
			in->size += size;
			return true;
		}
		if (!size || (errno != EAGAIN && errno != EINTR))
			break;
		await(connection, flush(connection) ? POLLIN | POLLOUT : POLLIN);
	}
	return false;
}

/* Serves each whole request in the input. Returns NULL, or why the rest cannot be followed. */
static const char *serve_input(struct connection *connection)
{
	struct json_scanner *scanner = &connection->scanner;

	while (connection->scanned < connection->in.size && !is_stopping(connection)) {
		char *byte = &connection->in.data[connection->scanned++];
		size_t size = connection->scanned - connection->start;
		bool between = !scanner->depth;
		const char *fault;

		if (between && *byte && strchr(" \t\r\n", *byte)) {
			connection->start++;
			continue;
		}
		if (between && *byte != '{' && *byte != '[')
			return "a request must start with { or [";
		if (size > JSON_MAX_SIZE)
			return "the request is over the limit of 16 MiB";
		fault = json_scan(scanner, byte);
		if (fault)
			return fault;
		if (scanner->depth)
			continue;

		request_serve(&connection->replies, &connection->service->policy,
			      connection->in.data + connection->start, size);
		flush(connection);
		connection->start = connection->scanned;
		*scanner = (struct json_scanner){ 0 };
	}
	return NULL;
}

static void report(struct connection *connection, const char *fault)
{
	char message[128], *reply;

	snprintf(message, sizeof(message), "Parse error: %s", fault);
	reply = request_refusal(RPC_PARSE_ERROR, message);
	queue_reply(&connection->replies, reply);
	queue_reply(&connection->replies, "\n");
	free(reply);
}

/* Closing with input unread resets the connection, and can destroy the last reply. */
static void discard_input(struct connection *connection, uint64_t deadline)
{
	char unwanted[READ_SIZE];

	shutdown(connection->fd, SHUT_WR);
	while (await_until(connection, POLLIN, deadline) &&
	       recv(connection->fd, unwanted, sizeof(unwanted), 0) > 0)
		;
}

void connection_serve(int fd, const struct service *service)
{
	struct connection connection = { .replies.send = queue_reply,
					 .fd = fd,
					 .service = service };
	const char *fault = NULL;
	uint64_t deadline;

	while (!fault && receive(&connection))
		fault = serve_input(&connection);

	if (fault)
		report(&connection, fault);
	else if (connection.scanner.depth && !is_stopping(&connection))
		report(&connection, "the input ends inside a request");
	if (!fault)
		drain(&connection);

	deadline = gyre_clock() + LINGER;
	while (flush(&connection) && await_until(&connection, POLLOUT, deadline))
		;
	if (fault)
		discard_input(&connection, deadline);
	close(fd);
	free(connection.in.data);
	free(connection.out.data);
}
