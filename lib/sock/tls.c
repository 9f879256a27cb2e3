/* TLS sessions on OpenSSL: how they reach the socket, their handshake, and their records. */
#include "sock/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>

#define RECORD_MAX SSL3_RT_MAX_PLAIN_LENGTH
/* A hello has room for thousands, and a stranger could have a key derived for each. */
#define IDENTITIES_MAX 16

struct sock_tls {
	SSL *ssl;
	int fd;
	int error;     /* the socket's last errno */
	bool open;     /* past the handshake, and not broken */
	bool more;     /* another record follows the one being sent */
	size_t unsent; /* the plain size of a record that the socket has not taken whole */
	const uint8_t *at, *end; /* received and not yet decrypted; NULL during the handshake */
	sock_psk_find_fn *find;
	void *arg;
	struct sock_psk *psk; /* until the handshake ends */
};

static pthread_mutex_t setup_lock = PTHREAD_MUTEX_INITIALIZER;
static SSL_CTX *context;
static BIO_METHOD *method;

static int settle(BIO *bio, ssize_t result, int direction)
{
	struct sock_tls *tls = BIO_get_data(bio);

	BIO_clear_retry_flags(bio);
	if (result < 0 && (errno == EAGAIN || errno == EINTR || errno == ENOBUFS))
		BIO_set_flags(bio, direction | BIO_FLAGS_SHOULD_RETRY);
	else if (result <= 0)
		tls->error = result ? errno : ECONNRESET;
	return (int)result;
}

/* OpenSSL's own would raise SIGPIPE. */
static int bio_write(BIO *bio, const char *data, int size)
{
	const struct sock_tls *tls = BIO_get_data(bio);
	int flags = MSG_DONTWAIT | MSG_NOSIGNAL | (tls->more ? MSG_MORE : 0);

	return settle(bio, send(tls->fd, data, size, flags), BIO_FLAGS_WRITE);
}

/* OpenSSL asks for no byte past the current record, so the handshake leaves the rest unread. */
static int bio_read(BIO *bio, char *data, int size)
{
	struct sock_tls *tls = BIO_get_data(bio);

	if (!tls->at)
		return settle(bio, recv(tls->fd, data, size, MSG_DONTWAIT), BIO_FLAGS_READ);
	size = GYRE_MIN(size, (int)(tls->end - tls->at));
	memcpy(data, tls->at, size);
	tls->at += size;
	errno = EAGAIN;
	return settle(bio, size ?: -1, BIO_FLAGS_READ);
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
	return command == BIO_CTRL_FLUSH;
}

/* A key works with one hash, so only its suite may be chosen. */
static bool use_suite(SSL *ssl, const struct sock_psk *psk)
{
	return SSL_set_ciphersuites(ssl, psk->size == 32 ? "TLS_AES_128_GCM_SHA256"
							 : "TLS_AES_256_GCM_SHA384");
}

static int make_session(SSL *ssl, const struct sock_psk *psk, SSL_SESSION **made)
{
	const uint8_t suite[] = { 0x13, psk->size == 32 ? 0x01 : 0x02 };
	SSL_SESSION *session = SSL_SESSION_new();

	if (!session || !SSL_SESSION_set1_master_key(session, psk->key, psk->size) ||
	    !SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, suite)) ||
	    !SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION)) {
		SSL_SESSION_free(session);
		return 0;
	}
	*made = session;
	return 1;
}

static int offer_key(SSL *ssl, const EVP_MD *hash, const uint8_t **identity, size_t *size,
		     SSL_SESSION **session)
{
	const struct sock_psk *psk = ((struct sock_tls *)SSL_get_app_data(ssl))->psk;

	*identity = (const uint8_t *)psk->identity;
	*size = strlen(psk->identity);
	return make_session(ssl, psk, session);
}

static int accept_key(SSL *ssl, const uint8_t *identity, size_t size, SSL_SESSION **session)
{
	const struct sock_psk *psk = ((struct sock_tls *)SSL_get_app_data(ssl))->psk;

	*session = NULL;
	if (size != strlen(psk->identity) || memcmp(identity, psk->identity, size) != 0)
		return 1;
	return make_session(ssl, psk, session);
}

/* Takes the first known identity, here, since OpenSSL picks a suite before it looks at them. */
static int on_hello(SSL *ssl, int *alert, void *unused)
{
	const size_t length_size = 2, age_size = 4;
	struct sock_tls *tls = SSL_get_app_data(ssl);
	unsigned int tries = 0;
	const uint8_t *list;
	size_t end;

	*alert = SSL_AD_UNKNOWN_PSK_IDENTITY;
	if (!SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_psk, &list, &end) || end < length_size)
		return SSL_CLIENT_HELLO_ERROR;
	end = GYRE_MIN(end, length_size + (list[0] << 8 | list[1]));
	for (size_t at = length_size, size; at + length_size <= end; at += size + age_size) {
		size = list[at] << 8 | list[at + 1];
		at += length_size;
		if (at + size > end || size >= sizeof(tls->psk->identity))
			continue;
		if (++tries > IDENTITIES_MAX)
			break;
		*(char *)mempcpy(tls->psk->identity, list + at, size) = '\0';
		if (tls->find(tls->arg, tls->psk) && use_suite(ssl, tls->psk))
			return SSL_CLIENT_HELLO_SUCCESS;
	}
	return SSL_CLIENT_HELLO_ERROR;
}

static void configure(void)
{
	BIO_meth_set_write(method, bio_write);
	BIO_meth_set_read(method, bio_read);
	BIO_meth_set_ctrl(method, bio_control);
	SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
	SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
	SSL_CTX_set_num_tickets(context, 0);
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS |
					  SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
	SSL_CTX_set_psk_use_session_callback(context, offer_key);
	SSL_CTX_set_psk_find_session_callback(context, accept_key);
	SSL_CTX_set_client_hello_cb(context, on_hello, NULL);
}

/* Not once for all, so that a failure for want of memory can pass. */
static bool set_up(void)
{
	bool ready;

	pthread_mutex_lock(&setup_lock);
	if (!method)
		method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "gyre");
	if (method && !context && (context = SSL_CTX_new(TLS_method())))
		configure();
	ready = context;
	pthread_mutex_unlock(&setup_lock);
	return ready;
}

static void forget_key(struct sock_tls *tls)
{
	OPENSSL_clear_free(tls->psk, sizeof(*tls->psk));
	tls->psk = NULL;
}

void sock_tls_free(struct sock_tls *tls)
{
	if (!tls)
		return;
	SSL_free(tls->ssl);
	forget_key(tls);
	free(tls);
}

static struct sock_tls *tls_create(int fd)
{
	struct sock_tls *tls = set_up() ? calloc(1, sizeof(*tls)) : NULL;
	BIO *bio;

	if (!tls)
		return NULL;
	tls->fd = fd;
	tls->psk = OPENSSL_zalloc(sizeof(*tls->psk));
	tls->ssl = SSL_new(context);
	if (!tls->psk || !tls->ssl || !SSL_set_app_data(tls->ssl, tls) ||
	    !(bio = BIO_new(method))) {
		sock_tls_free(tls);
		return NULL;
	}
	BIO_set_data(bio, tls);
	BIO_set_init(bio, 1);
	SSL_set_bio(tls->ssl, bio, bio);
	return tls;
}

struct sock_tls *sock_tls_client(int fd, const struct sock_psk *psk)
{
	struct sock_tls *tls = tls_create(fd);

	if (!tls || !use_suite(tls->ssl, psk)) {
		sock_tls_free(tls);
		return NULL;
	}
	*tls->psk = *psk;
	/* No authority is trusted, so a server cannot put a certificate in the key's place. */
	SSL_set_verify(tls->ssl, SSL_VERIFY_PEER, NULL);
	SSL_set_connect_state(tls->ssl);
	return tls;
}

struct sock_tls *sock_tls_server(int fd, sock_psk_find_fn *find, void *arg)
{
	struct sock_tls *tls = tls_create(fd);

	if (!tls)
		return NULL;
	tls->find = find;
	tls->arg = arg;
	SSL_set_accept_state(tls->ssl);
	return tls;
}

void sock_tls_shut(struct sock_tls *tls)
{
	if (!tls || !tls->open || tls->unsent)
		return;
	tls->open = tls->more = false;
	SSL_shutdown(tls->ssl);
	ERR_clear_error();
}

static int explain_handshake(const struct sock_tls *tls, struct gyre_error *err)
{
	const char *reason = ERR_reason_error_string(ERR_peek_error());

	if (!tls->psk->size && tls->psk->identity[0])
		return gyre_fail(err, -EKEYREJECTED, "there is no key for the TLS identity \"%s\"",
				 tls->psk->identity);
	if (!reason && tls->error)
		return gyre_fail(err, -ECONNRESET, "the peer left during the TLS handshake");
	return gyre_fail(err, -EKEYREJECTED, "the TLS handshake failed: %s",
			 reason ?: "the peer did not use the key");
}

int sock_tls_handshake(struct sock_tls *tls, struct gyre_error *err)
{
	int outcome;

	ERR_clear_error();
	outcome = SSL_get_error(tls->ssl, SSL_do_handshake(tls->ssl));
	if (outcome == SSL_ERROR_WANT_READ || outcome == SSL_ERROR_WANT_WRITE)
		return outcome == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
	tls->open = outcome == SSL_ERROR_NONE && SSL_session_reused(tls->ssl);
	outcome = tls->open ? 0 : explain_handshake(tls, err);
	ERR_clear_error();
	forget_key(tls);
	return outcome;
}

/* The errno for a read or write that moved nothing. */
static int explain(struct sock_tls *tls)
{
	int outcome = SSL_get_error(tls->ssl, 0);

	if (outcome == SSL_ERROR_WANT_READ || outcome == SSL_ERROR_WANT_WRITE)
		return EAGAIN;
	if (outcome == SSL_ERROR_ZERO_RETURN)
		return ECONNRESET;
	tls->open = false;
	ERR_clear_error();
	return tls->error ?: EBADMSG;
}

/*
 * One system call brings many records. They lie far enough into the buffer that the plain text, and
 * a record that began in an earlier call, can fill it from the start without catching up with them.
 */
ssize_t sock_tls_receive(struct sock_tls *tls, uint8_t *buffer, size_t size)
{
	ssize_t got = recv(tls->fd, buffer + RECORD_MAX, size - RECORD_MAX, MSG_DONTWAIT);
	size_t total = 0, piece;
	int error;

	if (got <= 0)
		return got;
	tls->at = buffer + RECORD_MAX;
	tls->end = tls->at + got;
	tls->more = false;
	ERR_clear_error();
	while (SSL_read_ex(tls->ssl, buffer + total, size - total, &piece))
		total += piece;
	error = explain(tls);
	if (total && (error == EAGAIN || error == ECONNRESET))
		return (ssize_t)total;
	errno = error;
	return -1;
}

/* A record counts once it has left whole, which is just when the peer could first answer it. */
ssize_t sock_tls_send(struct sock_tls *tls, const struct iovec *iov, size_t size)
{
	uint8_t record[RECORD_MAX];
	size_t total = 0, taken;

	ERR_clear_error();
	for (; total < size; total += taken) {
		struct gyre_iov_cursor cursor = { iov, total };
		size_t length = GYRE_MIN(size - total, tls->unsent ?: RECORD_MAX);

		gyre_iov_gather(record, &cursor, length);
		tls->more = total + length < size;
		tls->unsent = length;
		if (!SSL_write_ex(tls->ssl, record, length, &taken)) {
			errno = explain(tls);
			return total && errno == EAGAIN ? (ssize_t)total : -1;
		}
		tls->unsent = 0;
	}
	return (ssize_t)total;
}
