/* The RPC server's listening socket: a file that only its owner can use, or a TCP port. */
#include "server.h"
#include "util/parse.h"

#include <gyre/log.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)
#define BACK_OFF_MS  100

/* Returns 0 or the errno, and the listener's process if it can be had. */
static int probe(const struct sockaddr_un *address, int type, pid_t *pid)
{
	int fd = socket(AF_UNIX, type | SOCKET_FLAGS, 0), error;
	struct ucred peer = { 0 };
	socklen_t size = sizeof(peer);

	if (fd < 0)
		return errno;
	error = connect(fd, (const struct sockaddr *)address, sizeof(*address)) ? errno : 0;
	if (!error && !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size))
		*pid = peer.pid;
	close(fd);
	return error;
}

static int remove_if_stale(const struct sockaddr_un *address, struct gyre_error *err)
{
	const char *path = address->sun_path;
	char user[32] = "another process";
	struct stat status;
	pid_t pid = 0;
	int error;

	if (lstat(path, &status))
		return 0;
	if (!S_ISSOCK(status.st_mode))
		return gyre_fail(
			err, -EEXIST,
			"%s exists and is not a socket; move it, or choose another RPC socket with -r",
			path);

	/* A datagram also tells a stale file from a socket that is bound but not yet listening. */
	error = probe(address, SOCK_DGRAM, &pid);
	if (error == ECONNREFUSED && (!unlink(path) || errno == ENOENT))
		return 0;
	if (error == ECONNREFUSED || error == EACCES)
		return gyre_fail(err, -EADDRINUSE,
				 "the RPC socket %s belongs to user %u; choose another with -r",
				 path, status.st_uid);
	if (!probe(address, SOCK_STREAM, &pid) && pid)
		snprintf(user, sizeof(user), "process %d", pid);
	return gyre_fail(err, -EADDRINUSE,
			 "the RPC socket %s is in use by %s; stop it, or choose another with -r",
			 path, user);
}

static int bind_file(struct endpoint *endpoint, const char *path, struct gyre_error *err)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t length = strlen(path);
	struct stat status;
	int rc;

	if (!length || length >= sizeof(address.sun_path))
		return gyre_fail(err, -EINVAL,
				 "the RPC socket's path \"%s\" must have 1 to %zu bytes", path,
				 sizeof(address.sun_path) - 1);
	memcpy(address.sun_path, path, length);
	rc = remove_if_stale(&address, err);
	if (rc)
		return rc;

	/* bind gives the file the socket's mode less the umask; chmod then undoes the umask. */
	endpoint->fd = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
	if (endpoint->fd < 0 || fchmod(endpoint->fd, 0600) ||
	    bind(endpoint->fd, (struct sockaddr *)&address, sizeof(address)))
		return gyre_fail_errno(err, "cannot create the RPC socket %s", path);
	endpoint->path = strdup(path);
	if (!endpoint->path || chmod(path, 0600) || lstat(path, &status)) {
		rc = gyre_fail_errno(err, "cannot set up the RPC socket %s", path);
		unlink(path);
		return rc;
	}
	endpoint->device = status.st_dev;
	endpoint->inode = status.st_ino;
	return 0;
}

int endpoint_bind_port(struct endpoint *endpoint, const char *protocol, const char *address,
		       struct gyre_error *err)
{
	const char *colon = strrchr(address, ':') ?: address;
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *found;
	int brackets = address[0] == '[' && colon > address && colon[-1] == ']', on = 1, rc;
	char host[256];
	uint64_t port;

	if (colon == address || parse_uint(colon + 1, 1, UINT16_MAX, &port, NULL))
		return gyre_fail(err, -EINVAL,
				 "the %s address %s must be HOST:PORT with a port from 1 to 65535",
				 protocol, address);
	snprintf(host, sizeof(host), "%.*s", (int)(colon - address) - 2 * brackets,
		 address + brackets);
	rc = getaddrinfo(host, colon + 1, &hints, &found);
	if (rc)
		return gyre_fail(err, -EINVAL, "the %s address %s: %s", protocol, address,
				 gai_strerror(rc));

	endpoint->fd = socket(found->ai_family, SOCK_STREAM | SOCKET_FLAGS, 0);
	if (endpoint->fd < 0 ||
	    setsockopt(endpoint->fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    setsockopt(endpoint->fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on)) ||
	    setsockopt(endpoint->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) ||
	    bind(endpoint->fd, found->ai_addr, found->ai_addrlen))
		rc = gyre_fail_errno(err, "cannot serve %s on %s", protocol, address);
	freeaddrinfo(found);
	return rc;
}

int endpoint_open(struct endpoint *endpoint, const char *address, struct gyre_error *err)
{
	bool is_port = !strchr(address, '/') && strchr(address, ':');
	int rc;

	*endpoint = (struct endpoint){ .fd = -1 };
	rc = is_port ? endpoint_bind_port(endpoint, "RPC", address, err)
		     : bind_file(endpoint, address, err);
	if (!rc && listen(endpoint->fd, SOMAXCONN))
		rc = gyre_fail_errno(err, "cannot serve RPC on %s", address);
	if (rc)
		endpoint_close(endpoint);
	else if (is_port)
		gyre_log(GYRE_LOG_NOTICE, "whoever can reach %s has full control: RPC has no login",
			 address);
	return rc;
}

int endpoint_accept(const struct endpoint *endpoint, const char *protocol, int stop_fd)
{
	struct pollfd fds[] = { { .fd = stop_fd, .events = POLLIN },
				{ .fd = endpoint->fd, .events = POLLIN } };

	for (;;) {
		int fd;

		if (poll(fds, GYRE_ARRAY_SIZE(fds), -1) > 0 && fds[0].revents)
			return -1;
		fd = accept4(endpoint->fd, NULL, NULL, SOCKET_FLAGS);
		if (fd >= 0)
			return fd;
		if (errno == EAGAIN || errno == ECONNABORTED)
			continue;
		/* The client stays in the backlog and the socket readable, so trying on would spin.
		 */
		gyre_log_limited(GYRE_LOG_WARNING, "cannot accept an %s client: %s", protocol,
				 strerror(errno));
		poll(fds, 1, BACK_OFF_MS);
	}
}

void endpoint_close(struct endpoint *endpoint)
{
	struct stat status;

	if (endpoint->path && !lstat(endpoint->path, &status) &&
	    status.st_dev == endpoint->device && status.st_ino == endpoint->inode)
		unlink(endpoint->path);
	if (endpoint->fd >= 0)
		close(endpoint->fd);
	free(endpoint->path);
	*endpoint = (struct endpoint){ .fd = -1 };
}
