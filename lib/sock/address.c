/* Socket addresses: resolving, printing and comparing them. */
#include "sock/sock.h"
#include "util/parse.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>

int sock_resolve(const char *host, const char *port, int family, union sock_address *address,
		 struct gyre_error *err)
{
	struct addrinfo hints = { .ai_family = family, .ai_socktype = SOCK_STREAM }, *found;
	size_t length = strlen(host);
	char name[NI_MAXHOST];
	uint64_t number;
	int rc;

	if (parse_uint(port, 0, UINT16_MAX, &number, NULL))
		return gyre_fail(err, -EINVAL, "port \"%s\" is not a number from 0 to 65535", port);
	if (length > 2 && host[0] == '[' && host[length - 1] == ']')
		snprintf(name, sizeof(name), "%.*s", (int)length - 2, host + 1);
	else
		snprintf(name, sizeof(name), "%s", host);

	rc = getaddrinfo(name, NULL, &hints, &found);
	if (rc)
		return gyre_fail(err, -EINVAL, "\"%s\" is not a usable %s address: %s", host,
				 family == AF_INET    ? "IPv4"
				 : family == AF_INET6 ? "IPv6"
						      : "IP",
				 gai_strerror(rc));
	memset(address, 0, sizeof(*address));
	memcpy(address, found->ai_addr, GYRE_MIN(found->ai_addrlen, sizeof(*address)));
	freeaddrinfo(found);
	address->v4.sin_port = htons(number); /* both families keep it in the same place */
	return 0;
}

uint16_t sock_address_port(const union sock_address *address)
{
	return ntohs(address->v4.sin_port);
}

void sock_address_format(const union sock_address *address, struct sock_address_text *text)
{
	if (getnameinfo(&address->any, sizeof(*address), text->host, sizeof(text->host), NULL, 0,
			NI_NUMERICHOST))
		text->host[0] = '\0';
	snprintf(text->port, sizeof(text->port), "%u", sock_address_port(address));
}

bool sock_address_equal(const union sock_address *a, const union sock_address *b)
{
	return sock_address_same_host(a, b) && sock_address_port(a) == sock_address_port(b);
}

bool sock_is_loopback(const union sock_address *local, const union sock_address *peer)
{
	return sock_address_same_host(local, peer) ||
	       (peer->any.sa_family == AF_INET
			? ntohl(peer->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET
			: IN6_IS_ADDR_LOOPBACK(&peer->v6.sin6_addr));
}

bool sock_address_same_host(const union sock_address *a, const union sock_address *b)
{
	if (a->any.sa_family != b->any.sa_family)
		return false;
	if (a->any.sa_family == AF_INET)
		return a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr;
	return IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr) &&
	       a->v6.sin6_scope_id == b->v6.sin6_scope_id;
}

bool sock_address_is_wildcard(const union sock_address *address)
{
	if (address->any.sa_family == AF_INET)
		return address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
	return IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}
