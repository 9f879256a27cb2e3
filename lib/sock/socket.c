/* Listening, accepting and connecting. */
#include "sock/sock.h"
#include "util/timespec.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A peer that vanishes while idle is noticed after a minute, whatever its protocol does. */
#define KEEPALIVE_IDLE_SEC     30
#define KEEPALIVE_INTERVAL_SEC 10
#define KEEPALIVE_PROBES       3

static pthread_mutex_t options_lock = PTHREAD_MUTEX_INITIALIZER;
static struct sock_options in_force = { .zerocopy_threshold = SOCK_ZEROCOPY_THRESHOLD };

void sock_options_set(const struct sock_options *options)
{
	pthread_mutex_lock(&options_lock);
	in_force = *options;
	pthread_mutex_unlock(&options_lock);
}

struct sock_options sock_options_get(void)
{
	struct sock_options options;

	pthread_mutex_lock(&options_lock);
	options = in_force;
	pthread_mutex_unlock(&options_lock);
	return options;
}

static int set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value));
}

/* Accepted sockets inherit these. */
static int socket_open(const union sock_address *address)
{
	int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct sock_options options = sock_options_get();

	if (fd < 0)
		return -1;
	if (options.recv_buf_size)
		set_option(fd, SOL_SOCKET, SO_RCVBUF, (int)options.recv_buf_size);
	if (options.send_buf_size)
		set_option(fd, SOL_SOCKET, SO_SNDBUF, (int)options.send_buf_size);
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SEC);
	set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_SEC);
	set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
	return fd;
}

/* Reports errno, and closes fd. */
static int socket_fail(int fd, const char *action, const union sock_address *address,
		       struct gyre_error *err)
{
	struct sock_address_text text;
	int saved = errno;

	sock_address_format(address, &text);
	if (fd >= 0)
		close(fd);
	errno = saved;
	return gyre_fail_errno(err, "cannot %s %s port %s", action, text.host, text.port);
}

int sock_listen(union sock_address *address, struct gyre_error *err)
{
	socklen_t size = sizeof(*address);
	int fd = socket_open(address);

	/* So that :: and 0.0.0.0 can both be listened on, and each means what it says. */
	if (fd >= 0 && address->any.sa_family == AF_INET6)
		set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
	if (fd < 0 || bind(fd, &address->any, size) || listen(fd, SOMAXCONN) ||
	    getsockname(fd, &address->any, &size))
		return socket_fail(fd, "listen on", address, err);
	return fd;
}

int sock_accept(int listener, union sock_address *local, union sock_address *peer)
{
	socklen_t size = sizeof(*peer);
	int fd = accept4(listener, &peer->any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0)
		return -errno;
	size = sizeof(*local);
	if (getsockname(fd, &local->any, &size)) {
		close(fd);
		return -ECONNABORTED;
	}
	return fd;
}

int sock_set_priority(int fd, int priority)
{
	return set_option(fd, SOL_SOCKET, SO_PRIORITY, priority);
}

int sock_connect(const union sock_address *address, const union sock_address *source,
		 uint64_t deadline, struct gyre_error *err)
{
	int fd = socket_open(address), error = ETIMEDOUT;
	socklen_t size = sizeof(error);

	if (fd >= 0 && source && bind(fd, &source->any, sizeof(*source)))
		return socket_fail(fd, "connect from", source, err);
	if (fd < 0 || (connect(fd, &address->any, sizeof(*address)) && errno != EINPROGRESS))
		return socket_fail(fd, "connect to", address, err);
	if (sock_wait(fd, POLLOUT, deadline) && getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size))
		error = errno;
	if (!error)
		return fd;
	errno = error;
	return socket_fail(fd, "connect to", address, err);
}

void sock_abort(int fd)
{
	const struct sockaddr nowhere = { .sa_family = AF_UNSPEC };

	if (connect(fd, &nowhere, sizeof(nowhere)))
		shutdown(fd, SHUT_RDWR);
}

/* Not recv, which sanitizers take to write at NULL. */
void sock_discard_input(int fd)
{
	syscall(SYS_recvfrom, fd, NULL, (size_t)INT32_MAX, MSG_DONTWAIT | MSG_TRUNC, NULL, NULL);
}

bool sock_wait(int fd, short events, uint64_t deadline)
{
	struct pollfd wanted = { .fd = fd, .events = events };

	for (uint64_t now; (now = gyre_clock()) < deadline;) {
		struct timespec timeout = timespec_from_ns(deadline - now);

		if (ppoll(&wanted, 1, deadline == GYRE_NEVER ? NULL : &timeout, NULL) > 0)
			return true;
	}
	return false;
}
