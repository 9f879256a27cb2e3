/* TCP addresses, and sockets set up for storage traffic. Every descriptor is non-blocking. */
#ifndef SOCK_SOCK_H
#define SOCK_SOCK_H

#include <gyre/util.h>
#include <netinet/in.h>

union sock_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct sock_address_text {
	char host[64]; /* numeric, with any scope */
	char port[8];
};

enum sock_placement {
	SOCK_PLACE_ANYWHERE,
	SOCK_PLACE_BY_NAPI,
	SOCK_PLACE_BY_CPU,
};

/* For the sockets, and listeners, made from now on. */
struct sock_options {
	uint32_t recv_buf_size, send_buf_size; /* 0 leaves them to the kernel, which tunes them */
	uint32_t zerocopy_threshold;	       /* for a server; 0 is off */
	enum sock_placement placement;
	bool tls; /* the ssl layer is the default: nothing goes in the clear unless it asks to */
};

/* Below this, pinning pages and reading the notice cost more than a copy. */
#define SOCK_ZEROCOPY_THRESHOLD (16u << 10)

void sock_options_set(const struct sock_options *options);
struct sock_options sock_options_get(void);

/* family may be AF_UNSPEC. Blocks if host is a name. Brackets around an IPv6 host are accepted. */
int sock_resolve(const char *host, const char *port, int family, union sock_address *address,
		 struct gyre_error *err);
void sock_address_format(const union sock_address *address, struct sock_address_text *text);
bool sock_address_equal(const union sock_address *a, const union sock_address *b);
bool sock_address_same_host(const union sock_address *a, const union sock_address *b);
/* Whether a connection between these stays in this network namespace. */
bool sock_is_loopback(const union sock_address *local, const union sock_address *peer);
bool sock_address_is_wildcard(const union sock_address *address);
uint16_t sock_address_port(const union sock_address *address);

/* Returns the descriptor. If the address has port 0, it receives the one that was chosen. */
int sock_listen(union sock_address *address, struct gyre_error *err);

/* Returns the descriptor, or -errno. local is the address that the peer reached. */
int sock_accept(int listener, union sock_address *local, union sock_address *peer);

/* The queueing priority of what it sends. 0, or -1 and errno. */
int sock_set_priority(int fd, int priority);

/* Blocks, and returns the descriptor. source may be NULL. */
int sock_connect(const union sock_address *address, const union sock_address *source,
		 uint64_t deadline, struct gyre_error *err);

/* Resets the connection, so that the kernel sends no more of what it holds. fd stays open. */
void sock_abort(int fd);
/* Closing on unread data sends a reset, which could overtake what was sent last. */
void sock_discard_input(int fd);

/* The CPU or the NAPI id that last received for this socket, or -1. */
int sock_placement_id(int fd, enum sock_placement placement);

/* This machine's addresses whose NICs are on a known NUMA node. */
struct sock_nics {
	size_t count;
	struct sock_nic {
		union sock_address address;
		int node;
	} nic[32];
};

/* The first blocks. The second gives -1 if it does not know. */
void sock_nics_scan(struct sock_nics *nics);
int sock_nics_node(const struct sock_nics *nics, const union sock_address *local);

/* Blocks until fd has one of these poll(2) events or an error; false once the deadline passes. */
bool sock_wait(int fd, short events, uint64_t deadline);

#endif
