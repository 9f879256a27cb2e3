/* What each HTTP request gets. */
#include "http/internal.h"
#include "rpc/metrics.h"

#include <gyre/log.h>
#include <stdlib.h>
#include <string.h>

#define TEXT "text/plain; charset=utf-8"
/* A small batch can ask for any amount, and all of it is held until the last call has run. */
#define MAX_REPLY (256u << 20)
/* Found before any call is made, so that a client hears of its change. */
#define REPLY_ROOM (4 * CALL_RESULT_ROOM)

struct exchange {
	struct http_server *server;
	struct MHD_Connection *connection;
	struct http_client *client;
};

static const char *header(const struct exchange *exchange, const char *name)
{
	return mhd.lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
}

/* Takes body. With NULL there was no memory for it, and the connection just ends. */
static enum MHD_Result respond(const struct exchange *exchange, unsigned int status,
			       const char *type, char *body)
{
	struct MHD_Response *response =
		body ? mhd.create_response_from_buffer(strlen(body), body, MHD_RESPMEM_MUST_FREE)
		     : NULL;
	enum MHD_Result result;

	if (!response) {
		free(body);
		return MHD_NO;
	}
	mhd.add_response_header(response, "Content-Type", type);
	mhd.add_response_header(response, "X-Content-Type-Options", "nosniff");
	mhd.add_response_header(response, "Connection", "close");
	if (status == MHD_HTTP_UNAUTHORIZED)
		mhd.add_response_header(response, "WWW-Authenticate", "Basic realm=\"gyre\"");
	if (status == MHD_HTTP_METHOD_NOT_ALLOWED)
		mhd.add_response_header(response, "Allow", "GET, HEAD, POST");
	watchdog_allow(&exchange->server->watchdog, exchange->client, HTTP_TRANSFER_TIME, true);
	result = mhd.queue_response(exchange->connection, status, response);
	mhd.destroy_response(response);
	return result;
}

static enum MHD_Result say(const struct exchange *exchange, unsigned int status, const char *text)
{
	return respond(exchange, status, TEXT, strdup(text));
}

static enum MHD_Result serve_get(const struct exchange *exchange, const char *url)
{
	/* One scrape at a time, so that many cannot crowd the control lock. */
	static pthread_mutex_t scraping = PTHREAD_MUTEX_INITIALIZER;
	char verdict[80], *text;

	if (!strcmp(url, "/healthz"))
		return say(exchange,
			   http_is_healthy(verdict, sizeof(verdict)) ? MHD_HTTP_OK
								     : MHD_HTTP_SERVICE_UNAVAILABLE,
			   verdict);
	if (strcmp(url, "/metrics") != 0)
		return say(exchange, MHD_HTTP_NOT_FOUND, "there are /metrics and /healthz\n");
	pthread_mutex_lock(&scraping);
	text = metrics_scrape();
	pthread_mutex_unlock(&scraping);
	return respond(exchange, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", text);
}

/* Only the headers have come, so a stranger's body is never read. */
static enum MHD_Result begin_post(const struct exchange *exchange)
{
	const char *length = header(exchange, "Content-Length");
	const char *login = header(exchange, "Authorization");

	if (!exchange->server->logins.size)
		return say(exchange, MHD_HTTP_FORBIDDEN,
			   "RPC over HTTP is off; --http-credentials FILE turns it on\n");
	/* A browser adds a login that it remembers to what any page makes it send. */
	if (header(exchange, "Origin"))
		return say(exchange, MHD_HTTP_FORBIDDEN, "RPC is not for web pages\n");
	if (!credentials_admit(&exchange->server->logins, login)) {
		if (login)
			gyre_log_limited(GYRE_LOG_WARNING, "an HTTP client gave a wrong login");
		return say(exchange, MHD_HTTP_UNAUTHORIZED, "a user and password are needed\n");
	}
	if (length && strtoull(length, NULL, 10) > JSON_MAX_SIZE)
		return say(exchange, MHD_HTTP_CONTENT_TOO_LARGE,
			   "the request is over the limit of 16 MiB\n");
	watchdog_allow(&exchange->server->watchdog, exchange->client, HTTP_TRANSFER_TIME, false);
	return MHD_YES;
}

struct gathered {
	struct replies replies;
	struct bytes text;
	bool failed;
};

static void gather(struct replies *replies, const char *text)
{
	struct gathered *all = gyre_container_of(replies, struct gathered, replies);

	all->failed = all->failed || !text || !bytes_append(&all->text, text, strlen(text)) ||
		      all->text.size > MAX_REPLY;
}

static enum MHD_Result finish_post(const struct exchange *exchange)
{
	const struct bytes *body = &exchange->client->body;
	struct gathered all = { .replies.send = gather };

	if (!bytes_reserve(&all.text, REPLY_ROOM))
		return say(exchange, MHD_HTTP_SERVICE_UNAVAILABLE, "out of memory\n");
	gather(&all.replies, "");
	request_serve(&all.replies, &exchange->server->policy, body->data ?: "", body->size);
	if (!all.failed)
		return respond(exchange, MHD_HTTP_OK, "application/json", all.text.data);
	free(all.text.data);
	return say(
		exchange, MHD_HTTP_INTERNAL_SERVER_ERROR,
		all.text.size > MAX_REPLY
			? "the calls were made, but their replies are over the limit of 256 MiB\n"
			: "the calls may have been made, but there is no room for their replies\n");
}

/* It is called for the headers, for each piece of the body, and once more at the end. */
enum MHD_Result http_serve(void *arg, struct MHD_Connection *connection, const char *url,
			   const char *method, const char *version, const char *data, size_t *size,
			   void **request_state)
{
	struct http_client *client =
		mhd.get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)
			->socket_context;
	const struct exchange exchange = { arg, connection, client };
	bool is_post = !strcmp(method, "POST");

	if (!client)
		return MHD_NO;
	if (policy_is_stopping(&exchange.server->policy) && !*size)
		return say(&exchange, MHD_HTTP_SERVICE_UNAVAILABLE, "stopping\n");
	if (is_post && !*request_state) {
		*request_state = client;
		return begin_post(&exchange);
	}
	if (*size) {
		/* A chunked body has no length to refuse beforehand, and no reply can cut in. */
		bool kept = client->body.size + *size <= JSON_MAX_SIZE &&
			    bytes_append(&client->body, data, *size);

		*size = 0;
		return kept ? MHD_YES : MHD_NO;
	}
	watchdog_allow(&exchange.server->watchdog, client, GYRE_NEVER, true);
	if (is_post)
		return finish_post(&exchange);
	if (!strcmp(method, "GET") || !strcmp(method, "HEAD"))
		return serve_get(&exchange, url);
	return say(&exchange, MHD_HTTP_METHOD_NOT_ALLOWED, "use GET or POST\n");
}
