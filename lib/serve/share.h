/*
 * What a connection may hold: requests from its core's cache, data buffers up to a cap, and a line
 * of requests that wait for one. All on the connection's reactor.
 */
#ifndef SERVE_SHARE_H
#define SERVE_SHARE_H

#include "reactor/buffer.h"
#include "util/poison.h"

#include <stdlib.h>
#include <sys/uio.h>

/* A peer that stalls ties up no more than this, or one command's data if that is larger. */
#define CONNECTION_SHARE ((size_t)8 << 20)

/* Where a request's data points. */
enum share_memory {
	SHARE_NONE, /* nowhere, or at memory that needs no care */
	SHARE_POOL,
	SHARE_HEAP,
	SHARE_STAGED, /* data that came unasked, on the heap until the pool has a buffer */
	SHARE_LOAN,   /* the device's own, until the end of this pass */
};

/* Each gets the link of a waiting request, which is then off the line. */
struct share_ops {
	size_t (*size)(struct gyre_list *link);
	/* Starts the request, or returns false for want of a buffer. */
	bool (*admit)(struct gyre_list *link);
	/* The pool's answer: a buffer to adopt, or NULL if the machine is out of memory. */
	void (*grant)(struct gyre_list *link, void *buffer);
};

struct share {
	struct gyre_list **cache;    /* the top of its core's free requests */
	size_t held, limit;	     /* bytes of buffers and loans */
	uint32_t requests, loans;    /* wherever they are */
	struct gyre_list waiting;    /* those without a buffer, oldest first */
	struct buffer_waiter waiter; /* for the first of them, if its size is not 0 */
	bool paused;		     /* nothing gets a buffer */
	const struct share_ops *ops;
};

/* A request of this size, whose list link lies at link_offset. NULL if there is no memory. */
static inline void *share_get_request(struct share *share, size_t size, size_t link_offset)
{
	struct gyre_list *link = *share->cache;
	void *request;

	if (gyre_likely(link)) {
		request = (char *)link - link_offset;
		unpoison(request, link_offset);
		*share->cache = link->next;
	} else {
		request = aligned_alloc(GYRE_CACHE_LINE,
					(size + GYRE_CACHE_LINE - 1) & -GYRE_CACHE_LINE);
	}
	share->requests += request != NULL;
	return request;
}

static inline void share_put_request(struct share *share, void *request, size_t link_offset)
{
	struct gyre_list *link = (struct gyre_list *)((char *)request + link_offset);

	share->requests--;
	link->next = *share->cache;
	*share->cache = link;
	poison(request, link_offset);
}

void share_empty_cache(struct share *share, size_t link_offset);

static inline bool share_allows(const struct share *share, size_t size)
{
	return !share->paused && (!share->held || share->held + size <= share->limit);
}

/* From the pool, or for any other kind from the heap. NULL if there is none. */
void *share_allocate(enum share_memory kind, size_t size);

/* Counts memory that a request now has. */
static inline void share_adopt(struct share *share, enum share_memory kind, size_t size)
{
	share->loans += kind == SHARE_LOAN;
	/* Staged data waits for the share, so it cannot count against it. */
	if (kind != SHARE_STAGED)
		share->held += size;
}

/* Gives back what was adopted. */
void share_release(struct share *share, enum share_memory kind, const struct iovec *data);

/* Replaces a loan with a copy, and returns its kind: SHARE_NONE if there is no memory. */
enum share_memory share_repay(struct share *share, struct iovec *data);

static inline bool share_has_waiting(const struct share *share)
{
	return !gyre_list_empty(&share->waiting);
}

/* Starts waiting requests, oldest first, as far as there are buffers. */
void share_admit(struct share *share);
/* Takes a request off the line. Those behind it move at the next share_admit. */
void share_withdraw(struct share *share, struct gyre_list *link);

#endif
