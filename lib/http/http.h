/*
 * The HTTP server: /metrics, /healthz and JSON-RPC by POST. It is in builds that have the http
 * part, and loads libmicrohttpd at first use. These are control calls.
 */
#ifndef HTTP_HTTP_H
#define HTTP_HTTP_H

#include <gyre/base.h>

struct http_server;

struct http_options {
	const char *address;	    /* HOST:PORT */
	const char *credentials;    /* a private file of USER:PASSWORD lines; NULL for no RPC */
	const char *allowed, *skip; /* as in gyre_rpc_server_options */
	bool latency;		    /* every bdev made from now on times its requests */
};

/* Takes the address, but does not listen until the start. */
int http_server_create(const struct http_options *options, struct http_server **server,
		       struct gyre_error *err);
int http_server_start(struct http_server *server, struct gyre_error *err);
/* Lets the calls in progress finish. Accepts NULL. Before the reactors stop; not from a handler. */
void http_server_destroy(struct http_server *server);

#endif
