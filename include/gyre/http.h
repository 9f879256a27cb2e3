/*
 * The HTTP server: /metrics, /healthz and JSON-RPC by POST. It is in builds that have the http
 * part, and loads libmicrohttpd at first use. These are control calls.
 */
#ifndef GYRE_HTTP_H
#define GYRE_HTTP_H

#include <gyre/base.h>

GYRE_BEGIN_DECLS

struct gyre_http_server;

struct gyre_http_options {
	size_t size;		    /* sizeof(struct gyre_http_options) */
	const char *address;	    /* HOST:PORT */
	const char *credentials;    /* a private file of USER:PASSWORD lines; NULL for no RPC */
	const char *allowed, *skip; /* as in gyre_rpc_server_options */
	bool latency;		    /* every bdev made from now on times its requests */
};

/* Takes the address, but does not listen until the start. */
int gyre_http_server_create(const struct gyre_http_options *options,
			    struct gyre_http_server **server, struct gyre_error *err);
int gyre_http_server_start(struct gyre_http_server *server, struct gyre_error *err);
/* Lets the calls in progress finish. Accepts NULL. Before the reactors stop; not from a handler. */
void gyre_http_server_destroy(struct gyre_http_server *server);

GYRE_END_DECLS

#endif
