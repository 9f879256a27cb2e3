/* The parts of the RPC server: its socket, a client's connection, and the requests on it. */
#ifndef RPC_SERVER_H
#define RPC_SERVER_H

#include "method.h"

#include <sys/types.h>

struct endpoint {
	int fd;
	char *path; /* NULL for TCP */
	/* Of the socket file, so that one that another program has put there is left alone. */
	dev_t device;
	ino_t inode;
};

/* address is a path or HOST:PORT. */
int endpoint_open(struct endpoint *endpoint, const char *address, struct gyre_error *err);
/* Binds to HOST:PORT, without listening. Errors name the protocol. Close follows in any case. */
int endpoint_bind_port(struct endpoint *endpoint, const char *protocol, const char *address,
		       struct gyre_error *err);
/* Waits for a client, and returns its descriptor; or -1 once stop_fd is readable. */
int endpoint_accept(const struct endpoint *endpoint, const char *protocol, int stop_fd);
void endpoint_close(struct endpoint *endpoint);

/* What a server's connections share. */
struct service {
	struct policy policy;
	int stop_fd; /* readable once the policy says stopping */
};

/* Serves a client on the calling thread until it leaves or the server stops. Closes fd. */
void connection_serve(int fd, const struct service *service);

/* Where a client's replies go. send takes them part by part; NULL is a part that is lost. */
struct replies {
	void (*send)(struct replies *replies, const char *text);
};

/* Answers one request or batch. Not with the control lock. */
void request_serve(struct replies *replies, const struct policy *policy, const char *text,
		   size_t size);

/* An error reply that belongs to no request, for free(); NULL if there is no memory. */
char *request_refusal(int code, const char *message);

#endif
