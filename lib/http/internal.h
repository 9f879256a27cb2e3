/* The parts of the HTTP server. Each connection has a thread, and carries one request. */
#ifndef HTTP_INTERNAL_H
#define HTTP_INTERNAL_H

#include "http/http.h"
#include "rpc/server.h"

#include <gyre/list.h>
#include <microhttpd.h>
#include <pthread.h>
#include <stdatomic.h>

#define HTTP_HEADER_TIME   (5 * GYRE_NS_PER_SEC)
#define HTTP_TRANSFER_TIME (30 * GYRE_NS_PER_SEC) /* for a body, and again for the reply */

/* library.c */

#define MHD_FUNCTIONS(F)               \
	F(start_daemon)                \
	F(add_connection)              \
	F(stop_daemon)                 \
	F(get_connection_info)         \
	F(lookup_connection_value)     \
	F(create_response_from_buffer) \
	F(add_response_header)         \
	F(queue_response)              \
	F(destroy_response)

#define MHD_MEMBER(function) __typeof__(MHD_##function) *function;
extern struct mhd_library {
	MHD_FUNCTIONS(MHD_MEMBER)
} mhd;

/* Needs the control lock. */
int mhd_load(struct gyre_error *err);

/* credentials.c */

/* Keeps only a digest of each line. Free logins->data whatever the result. It blocks. */
int credentials_load(struct bytes *logins, const char *path, struct gyre_error *err);
/* header is the request's Authorization, or NULL. */
bool credentials_admit(const struct bytes *logins, const char *header);

/* watchdog.c: libmicrohttpd times only silence, which a client that drips bytes never keeps. */

struct watchdog {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct gyre_list clients;
	atomic_uint count; /* of those */
	bool stopping;
	pthread_t thread;
};

struct http_client {
	struct gyre_list link;
	int fd;
	uint64_t deadline;
	bool answering; /* its request is whole */
	struct bytes body;
};

int watchdog_start(struct watchdog *watchdog);
/* Waits for the answers that are under way, giving their readers a moment each. */
void watchdog_stop(struct watchdog *watchdog);
/* NULL if there is no memory or no room, and the connection is then ended. */
struct http_client *watchdog_admit(struct watchdog *watchdog, int fd);
void watchdog_release(struct watchdog *watchdog, struct http_client *client);
/* Gives the client this long from now; GYRE_NEVER while the wait is for the server. */
void watchdog_allow(struct watchdog *watchdog, struct http_client *client, uint64_t time,
		    bool answering);

/* server.c */

struct http_server {
	struct endpoint endpoint;
	char *address;
	struct policy policy;
	struct bytes logins; /* empty if RPC is off */
	struct watchdog watchdog;
	struct MHD_Daemon *daemon;
	pthread_t acceptor; /* while there is a daemon */
	int stop_fd;
};

/* routes.c: arg is the server. */
enum MHD_Result http_serve(void *arg, struct MHD_Connection *connection, const char *url,
			   const char *method, const char *version, const char *data, size_t *size,
			   void **request_state);

/* health.c: a control call. Fills text with a verdict for people. */
bool http_is_healthy(char *text, size_t size);

#endif
