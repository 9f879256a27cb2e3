/*
 * Sends large batches from a ring of our own, by reference. A plain send copies too, but into
 * pages that the kernel must first allocate and clear, which costs more than the copy.
 *
 * The kernel reads the ring until the peer has the bytes, and never says when that is. So only a
 * protocol whose replies prove it can use this. Callers' buffers are never lent this way: after a
 * failure nothing proves that they are free, whereas the ring is simply never written again.
 */
#ifndef SOCK_STAGE_H
#define SOCK_STAGE_H

#include <gyre/util.h>

/* Below this, the extra system calls cost more than they save. */
#define SOCK_STAGE_MIN (32u << 10)

/* All zeroes is off. Positions count the bytes of the socket's whole stream. */
struct sock_stage {
	bool enabled;
	char *ring; /* made at the first large batch */
	int pipe[2];
	uint64_t proven;	   /* the peer has read this far */
	uint64_t sent, piped, end; /* what is in the socket, in the pipe, and in the ring */
};

/* Copies in the bytes that belong at this position, or returns false. Nothing may be waiting. */
bool sock_stage_take(struct sock_stage *stage, uint64_t position, const struct iovec *iov,
		     size_t length);

static inline bool sock_stage_is_waiting(const struct sock_stage *stage)
{
	return stage->sent != stage->end;
}

/* 0 once nothing is waiting, -EAGAIN if the socket is full, or another -errno if it is broken. */
int sock_stage_push(struct sock_stage *stage, int fd);

static inline void sock_stage_prove(struct sock_stage *stage, uint64_t position)
{
	stage->proven = GYRE_MAX(stage->proven, position);
}

void sock_stage_destroy(struct sock_stage *stage);

#endif
