/*
 * TLS 1.3 with a pre-shared key, on a non-blocking socket. It holds back no whole record in either
 * direction, so the descriptor still tells when there is work. One thread at a time uses a session.
 */
#ifndef SOCK_TLS_H
#define SOCK_TLS_H

#include <gyre/util.h>
#include <sys/types.h>

#define SOCK_PSK_IDENTITY_SIZE 512

struct sock_psk {
	char identity[SOCK_PSK_IDENTITY_SIZE];
	size_t size; /* 32 for AES-128-GCM with SHA-256, or 48 for AES-256-GCM with SHA-384 */
	uint8_t key[48];
};

struct sock_tls;

/* Fills in the key for psk->identity, or returns false. It runs inside sock_tls_handshake. */
typedef bool sock_psk_find_fn(void *arg, struct sock_psk *psk);

/* NULL if there is no memory. The descriptor stays the caller's. */
struct sock_tls *sock_tls_client(int fd, const struct sock_psk *psk);
struct sock_tls *sock_tls_server(int fd, sock_psk_find_fn *find, void *arg);

/* Tells the peer that no more will come, if the socket takes that at once. Both accept NULL. */
void sock_tls_shut(struct sock_tls *tls);
void sock_tls_free(struct sock_tls *tls);

/*
 * 0 once it is done, POLLIN or POLLOUT to be called again after that event, -ECONNRESET if the peer
 * has left, or -EKEYREJECTED. It never blocks, but it can compute for milliseconds.
 */
int sock_tls_handshake(struct sock_tls *tls, struct gyre_error *err);

/* Like recv(2), for a buffer of at least 32 KiB. errno is EBADMSG if a record is bad. */
ssize_t sock_tls_receive(struct sock_tls *tls, uint8_t *buffer, size_t size);

/* Like writev(2), for size bytes. The next call must start with the bytes that this one left. */
ssize_t sock_tls_send(struct sock_tls *tls, const struct iovec *iov, size_t size);

#endif
