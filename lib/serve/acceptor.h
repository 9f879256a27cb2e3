/* A listening TCP socket. The first core accepts every connection, and its owner hands them out. */
#ifndef SERVE_ACCEPTOR_H
#define SERVE_ACCEPTOR_H

#include "sock/sock.h"

struct acceptor;

/* Takes over fd, or returns -errno; then it is closed, and accepting pauses. On the first core. */
typedef int acceptor_fn(void *arg, int fd, const union sock_address *local,
			const union sock_address *peer);

/* Takes over a listening descriptor, and closes it on failure. Control call, like the others. */
int acceptor_create(int fd, uint16_t port, acceptor_fn *fn, void *arg, struct acceptor **result,
		    struct gyre_error *err);
/* Call it at most once. It does not wait, so the caller may finish its set-up after it. */
void acceptor_start(struct acceptor *acceptor);
/* When it returns, whatever fn sent to a core has arrived. */
void acceptor_destroy(struct acceptor *acceptor);

#endif
