/*
 * Per-core pools of I/O buffers: contiguous, page-aligned DMA memory with undefined contents.
 * Reactor only, unless stated; a buffer goes back on the core that took it.
 */
#ifndef REACTOR_BUFFER_H
#define REACTOR_BUFFER_H

#include <gyre/list.h>

#define BUFFER_MAX (16u << 20)

/* A buffer of 1 to BUFFER_MAX bytes, or NULL if none is free just now: then wait for one. */
void *buffer_get(size_t size);

/* size is what the buffer was asked for with. */
void buffer_put(void *buffer, size_t size);

struct buffer_waiter {
	/* Called later, from the loop. buffer is NULL only if the machine is out of memory. */
	void (*ready)(struct buffer_waiter *waiter, void *buffer);
	uint32_t size;
	/* Grow the pool past its limit if need be: for an owner that holds no other buffer. */
	bool urgent;
	struct gyre_list link; /* private */
};

/* Queues the waiter until a buffer comes back or the pool has grown. */
void buffer_wait(struct buffer_waiter *waiter);

/* Withdraws a waiter that is queued and has not been called. */
void buffer_cancel(struct buffer_waiter *waiter);

/* Caps all pools together, but for the urgent. Any limit makes progress, even 0. Any thread. */
void buffers_set_limit(uint64_t bytes);

/* The bytes that this core's pool has, and how many of them are taken. */
void buffers_get_usage(uint64_t *allocated, uint64_t *in_use);

#endif
