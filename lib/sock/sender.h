/* A socket's outgoing messages, written many to a system call. */
#ifndef SOCK_SENDER_H
#define SOCK_SENDER_H

#include "sock/stage.h"
#include "sock/tls.h"
#include "sock/zerocopy.h"

#include <gyre/util.h>

#define SOCK_FRAMING_MAX 256 /* for a head, and for a tail */

/* A short head, a payload that is sent from where it lies, and a short tail. Any may be empty. */
struct sock_message {
	struct sock_message *next;
	/* Optional. Called once its memory is no longer needed, sent or not; may queue it again. */
	void (*sent)(struct sock_message *message);
	const void *head, *tail;
	const struct iovec *iov;
	uint32_t offset, length; /* the payload's place in iov */
	uint16_t head_length, tail_length;
};

/* All zeroes is empty. */
struct sock_sender {
	struct sock_message *first, *last;
	size_t progress;      /* bytes of the first message that are written */
	uint64_t total;	      /* bytes ever written */
	struct sock_tls *tls; /* or NULL; never with zero-copy or staging */
	struct sock_zerocopy zerocopy;
	struct sock_stage *stage; /* optional */
};

static inline void sock_sender_queue(struct sock_sender *sender, struct sock_message *message)
{
	message->next = NULL;
	if (sender->first)
		sender->last->next = message;
	else
		sender->first = message;
	sender->last = message;
}

/* Within a sent callback, where that message ends in the stream. */
static inline uint64_t sock_sender_position(const struct sock_sender *sender)
{
	return sender->total - sender->progress;
}

/* 0 once all is written, -EAGAIN if the socket is full, or another -errno if it is broken. */
#define sock_sender_flush(sender, fd) sock_sender_flush_some(sender, fd, SIZE_MAX)
/* Also gives -EAGAIN once it has written enough, which it passes by less than a message. */
int sock_sender_flush_some(struct sock_sender *sender, int fd, size_t enough);

/* Forgets every queued message. Those in zero-copy flights still have to land. */
void sock_sender_drop(struct sock_sender *sender);

#endif
