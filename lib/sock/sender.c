/* Gathers queued messages into one sendmsg, with neighbouring heads and tails made contiguous. */
#include "sock/sender.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define BATCH_IOVS    256
#define BATCH_FRAMING 8192
/* Gathering more than a socket is likely to take is wasted work. */
#define BATCH_BYTES ((size_t)2 << 20)
/* Less where it is staged, since the peer waits meanwhile. */
#define STAGED_BYTES ((size_t)512 << 10)

struct batch {
	size_t count, framing_used, bytes;
	size_t skip;	 /* what an earlier call wrote of the first message */
	bool in_framing; /* the last element ends at framing_used */
	bool zerocopy;	 /* it has payloads that go that way, and no others */
	struct iovec iov[BATCH_IOVS];
	char framing[BATCH_FRAMING];
};

static size_t message_size(const struct sock_message *message)
{
	return (size_t)message->head_length + message->length + message->tail_length;
}

/* How much of a part of this length is written already. */
static size_t take_skip(struct batch *batch, size_t length)
{
	size_t skip = GYRE_MIN(batch->skip, length);

	batch->skip -= skip;
	return skip;
}

/* These return false once the batch is full. */
static inline bool add_framing(struct batch *batch, const char *bytes, size_t length)
{
	char *copy = batch->framing + batch->framing_used;
	size_t skip = take_skip(batch, length);

	length -= skip;
	if (!length)
		return true;
	if (batch->framing_used + length > BATCH_FRAMING || batch->count == BATCH_IOVS)
		return false;
	memcpy(copy, bytes + skip, length);
	if (batch->in_framing)
		batch->iov[batch->count - 1].iov_len += length;
	else
		batch->iov[batch->count++] = (struct iovec){ copy, length };
	batch->in_framing = true;
	batch->framing_used += length;
	batch->bytes += length;
	return true;
}

static bool add_payload(struct batch *batch, const struct sock_message *message)
{
	size_t skip = take_skip(batch, message->length), left = message->length - skip;
	struct gyre_iov_cursor cursor = { message->iov, message->offset + skip };

	while (left && batch->count < BATCH_IOVS) {
		struct iovec piece = gyre_iov_next(&cursor, left);

		batch->iov[batch->count++] = piece;
		batch->in_framing = false;
		batch->bytes += piece.iov_len;
		left -= piece.iov_len;
	}
	return !left;
}

static void gather(struct batch *batch, const struct sock_sender *sender, size_t enough)
{
	bool has_payload = false;

	batch->count = batch->framing_used = batch->bytes = 0;
	batch->skip = sender->progress;
	batch->in_framing = batch->zerocopy = false;
	for (struct sock_message *message = sender->first; message && batch->bytes < enough;
	     message = message->next) {
		if (gyre_unlikely(sender->zerocopy.threshold) && message->length) {
			bool zerocopy = sock_zerocopy_takes(&sender->zerocopy, message->length);

			if (has_payload && zerocopy != batch->zerocopy)
				break;
			has_payload = true;
			batch->zerocopy = zerocopy;
		}
		if (!add_framing(batch, message->head, message->head_length) ||
		    !add_payload(batch, message) ||
		    !add_framing(batch, message->tail, message->tail_length))
			break;
	}
}

static void retire_first(struct sock_sender *sender)
{
	struct sock_message *message = sender->first;

	sender->first = message->next;
	if (gyre_unlikely(sender->zerocopy.oldest) &&
	    sock_zerocopy_takes(&sender->zerocopy, message->length))
		sock_zerocopy_hold(&sender->zerocopy, message);
	else if (message->sent)
		message->sent(message);
}

static ssize_t write_batch(int fd, struct batch *batch, int flags)
{
	struct msghdr header = { .msg_iov = batch->iov, .msg_iovlen = batch->count };

	flags |= MSG_DONTWAIT | MSG_NOSIGNAL;
	/* send spares the kernel a copy of the header and the vector. */
	if (batch->count == 1)
		return send(fd, batch->iov[0].iov_base, batch->bytes, flags);
	return sendmsg(fd, &header, flags);
}

/* Falls back on copying when there is no memory, or the kernel will pin no more. */
static ssize_t write_without_copy(struct sock_sender *sender, int fd, struct batch *batch)
{
	struct sock_flight *flight = malloc(sizeof(*flight) + batch->framing_used);
	ssize_t written;

	if (!flight)
		return write_batch(fd, batch, 0);
	memcpy(flight->framing, batch->framing, batch->framing_used);
	for (struct iovec *iov = batch->iov; iov < batch->iov + batch->count; iov++) {
		uintptr_t offset = (uintptr_t)iov->iov_base - (uintptr_t)batch->framing;

		if (offset < BATCH_FRAMING)
			iov->iov_base = flight->framing + offset;
	}
	written = write_batch(fd, batch, MSG_ZEROCOPY);
	if (written > 0) {
		sock_zerocopy_launch(&sender->zerocopy, flight);
		return written;
	}
	if (errno == ENOBUFS)
		written = write_batch(fd, batch, 0);
	free(flight);
	return written;
}

static bool stages(const struct sock_sender *sender)
{
	return sender->stage && sender->stage->enabled;
}

static ssize_t write_best_way(struct sock_sender *sender, int fd, struct batch *batch)
{
	if (gyre_unlikely(sender->tls))
		return sock_tls_send(sender->tls, batch->iov, batch->bytes);
	if (batch->zerocopy)
		return write_without_copy(sender, fd, batch);
	if (batch->bytes >= SOCK_STAGE_MIN && stages(sender) &&
	    sock_stage_take(sender->stage, sender->total, batch->iov, batch->bytes))
		return (ssize_t)batch->bytes;
	return write_batch(fd, batch, 0);
}

int sock_sender_flush_some(struct sock_sender *sender, int fd, size_t enough)
{
	size_t batch_bytes = GYRE_MIN(enough, stages(sender) ? STAGED_BYTES : BATCH_BYTES);

	for (uint64_t start = sender->total;;) {
		struct batch batch;
		ssize_t written;

		if (sender->stage && sock_stage_is_waiting(sender->stage)) {
			int rc = sock_stage_push(sender->stage, fd);

			if (rc)
				return rc;
		}
		if (!sender->first)
			return 0;
		if (sender->total - start >= enough)
			return -EAGAIN;
		gather(&batch, sender, batch_bytes);
		written = write_best_way(sender, fd, &batch);
		if (written < 0)
			return errno == EINTR || errno == ENOBUFS ? -EAGAIN : -errno;
		sender->total += written;
		sender->progress += written;
		while (sender->first && sender->progress >= message_size(sender->first)) {
			sender->progress -= message_size(sender->first);
			retire_first(sender);
		}
		if ((size_t)written < batch.bytes)
			return -EAGAIN;
	}
}

void sock_sender_drop(struct sock_sender *sender)
{
	sender->progress = 0;
	while (sender->first)
		retire_first(sender);
}
