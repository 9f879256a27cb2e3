/*
 * An input is what a client sends to the RPC socket. It is served whole and then in pieces, and
 * what it holds must survive being written out and read back.
 */
#include "fence.h"
#include "growth.h"
#include "invent.h"

#include "rpc/server.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_PIECES 16
#define MAX_INPUT  65536 /* so that the socket takes it all before the server starts */
#define LAST_CALL  "\n{\"method\":\"log_get_level\",\"id\":\"last\"}"

struct client {
	struct gyre_work serve;
	int fds[2];
};

static struct service service;

static void serve(struct gyre_work *work)
{
	int fd = gyre_container_of(work, struct client, serve)->fds[1];
	unsigned int token = gyre_blocking_begin();

	connection_serve(fd, &service);
	gyre_blocking_end(token);
}

/* A read never goes past a descriptor, so the server gets exactly these pieces. */
static void send_piece(int fd, const void *data, size_t size)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = { 0 };
	struct msghdr message = { .msg_iov = &(struct iovec){ (void *)data, size },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	struct cmsghdr *header = CMSG_FIRSTHDR(&message);

	*header = (struct cmsghdr){ CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA(header), &service.stop_fd, sizeof(int));
	REQUIRE(sendmsg(fd, &message, 0) == (ssize_t)size);
}

/* Returns the replies. */
static struct bytes converse(struct fuzz_input input, unsigned int pieces)
{
	struct client client = { .serve.fn = serve };
	unsigned int seed = gyre_crc32c(0, input.data, input.size);
	struct bytes replies = { 0 };
	char buffer[16384];

	REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, client.fds));
	for (size_t at = 0, size; at < input.size; at += size, pieces--) {
		size = input.size - at;
		if (pieces > 1)
			size = 1 + rand_r(&seed) % (1 + 2 * (size - 1) / pieces);
		send_piece(client.fds[0], input.data + at, size);
	}
	send_piece(client.fds[0], LAST_CALL, strlen(LAST_CALL));
	shutdown(client.fds[0], SHUT_WR);
	gyre_task_start(&client.serve);
	for (ssize_t size = 1; size;) {
		struct pollfd reply = { client.fds[0], POLLIN, 0 };

		/* libFuzzer's alarm interrupts this, and also ends a hang. */
		REQUIRE(TEMP_FAILURE_RETRY(poll(&reply, 1, -1)) == 1);
		size = recv(client.fds[0], buffer, sizeof(buffer), 0);
		REQUIRE(size >= 0 && bytes_append(&replies, buffer, size));
	}
	close(client.fds[0]);
	fence_sweep();
	return replies;
}

/* Notes a reply's id, and any fault of form. What else went wrong may depend on earlier runs. */
static void outline_reply(struct gyre_json_writer *outline, const struct gyre_json *reply)
{
	const struct gyre_json *error = gyre_json_get(reply, "error");
	int64_t code = 0;

	REQUIRE(!strcmp(gyre_json_as_string(gyre_json_get(reply, "jsonrpc")) ?: "", "2.0"));
	REQUIRE(gyre_json_count(reply) == 3 && gyre_json_get(reply, "id"));
	REQUIRE(!error != !gyre_json_get(reply, "result"));
	if (error) {
		REQUIRE(gyre_json_as_int(gyre_json_get(error, "code"), &code) && code);
		REQUIRE(*(gyre_json_as_string(gyre_json_get(error, "message")) ?: ""));
	}
	gyre_json_value(outline, NULL, gyre_json_get(reply, "id"));
	if (code == RPC_PARSE_ERROR || code == RPC_INVALID_REQUEST || code == RPC_METHOD_NOT_FOUND)
		gyre_json_int(outline, NULL, code);
}

static char *outline_of(struct bytes replies)
{
	struct gyre_json_writer *outline = gyre_json_writer_create();

	gyre_json_begin_array(outline, NULL);
	for (char *line = replies.data, *end; *line; line = end + 1) {
		struct gyre_json *reply;

		REQUIRE((end = strchr(line, '\n')) &&
			!gyre_json_parse(line, end - line, &reply, NULL));
		if (reply->type != GYRE_JSON_ARRAY)
			outline_reply(outline, reply);
		for (uint32_t i = 0; reply->type == GYRE_JSON_ARRAY && i < reply->count; i++)
			outline_reply(outline, &reply->items[i]);
		gyre_json_free(reply);
	}
	gyre_json_end(outline);
	free(replies.data);
	return gyre_json_writer_finish(outline);
}

static bool ends_with(const char *text, const char *end)
{
	return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

static void check_stream(struct fuzz_input input)
{
	char *whole = outline_of(converse(input, 1));
	char *split = outline_of(converse(input, MAX_PIECES));

	REQUIRE(!strcmp(whole, split));
	/* The last call is answered, or the client is told why not. */
	REQUIRE(ends_with(whole, "\"last\"]") || ends_with(whole, "null,-32700]"));
	free(whole);
	free(split);
}

/* What a value, or with a method its arguments, looks like once written; NULL if it is refused. */
static char *rewrite(const struct gyre_method *method, const struct gyre_json *value)
{
	struct gyre_json_writer *writer = json_writer_create_state();
	struct decoded decoded = { 0 };
	struct gyre_error err;

	if (!method) {
		gyre_json_value(writer, NULL, value);
	} else if (!params_decode(method, value, false, &decoded, &err)) {
		void *copy = gyre_args_copy(method->params, decoded.args);

		gyre_json_begin_object(writer, NULL);
		gyre_args_write(writer, method->params, copy);
		gyre_json_end(writer);
		gyre_args_free(copy);
	}
	decoded_free(&decoded);
	return gyre_json_writer_finish(writer);
}

static void check_round_trip(const struct gyre_method *method, const struct gyre_json *value)
{
	char *first = rewrite(method, value), *second;
	struct gyre_json *parsed;

	REQUIRE(first || method);
	if (!first)
		return;
	REQUIRE(!gyre_json_parse(first, strlen(first), &parsed, NULL));
	second = rewrite(method, parsed);
	CHECK_CONTAINS(second ?: "a refusal", first);
	gyre_json_free(parsed);
	free(first);
	free(second);
}

static void check_line(const char *text, size_t size)
{
	GYRE_CONTROL_SCOPE;
	const struct gyre_method *method;
	struct gyre_json *value;
	const char *name;

	if (gyre_json_parse(text, size, &value, NULL))
		return;
	check_round_trip(NULL, value);
	name = gyre_json_as_string(gyre_json_get(value, "method"));
	if (name && (method = method_find(name, NULL, NULL)))
		check_round_trip(method, gyre_json_get(value, "params"));
	gyre_json_free(value);
}

static void run(struct fuzz_input input)
{
	const char *text = (const char *)input.data;

	check_stream(input);
	for (size_t at = 0, end; at < input.size; at = end + 1) {
		for (end = at; end < input.size && text[end] != '\n';)
			end++;
		check_line(text + at, end - at);
	}
}

void fuzz_start(void)
{
	service.stop_fd = eventfd(0, EFD_CLOEXEC);
	fence_raise();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_run_without_growth(run, data, GYRE_MIN(size, MAX_INPUT));
	return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned int seed)
{
	return invent_mutation(data, size, max_size, seed);
}
