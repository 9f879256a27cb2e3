/* The ring that large batches are sent from, and its way through a pipe into the socket. */
#include "sock/stage.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define RING_SIZE ((size_t)4 << 20)
#define PIPE_SIZE (1 << 20)
/* Bounds the process's memory, and its share of the pipe space that Linux allows one user. */
#define RINGS_MAX  16
#define STREAM_MIN (32u << 10)

static atomic_uint rings;

static bool open_pipe(struct sock_stage *stage)
{
	if (pipe2(stage->pipe, O_CLOEXEC | O_NONBLOCK))
		return false;
	if (fcntl(stage->pipe[1], F_SETPIPE_SZ, PIPE_SIZE) >= 0)
		return true;
	close(stage->pipe[0]);
	close(stage->pipe[1]);
	return false;
}

static bool open_ring(struct sock_stage *stage)
{
	char *ring = MAP_FAILED;

	if (atomic_fetch_add(&rings, 1) < RINGS_MAX)
		ring = mmap(NULL, RING_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			    -1, 0);
	if (ring != MAP_FAILED) {
		if (open_pipe(stage)) {
			madvise(ring, RING_SIZE, MADV_HUGEPAGE);
			stage->ring = ring;
			return true;
		}
		munmap(ring, RING_SIZE);
	}
	rings--;
	stage->enabled = false;
	return false;
}

void sock_stage_destroy(struct sock_stage *stage)
{
	if (!stage->ring)
		return;
	close(stage->pipe[0]);
	close(stage->pipe[1]);
	/* Pages that the kernel still refers to live on, unchanged. */
	munmap(stage->ring, RING_SIZE);
	rings--;
	*stage = (struct sock_stage){ 0 };
}

/* The ring's bytes for these positions, as far as its end. */
static struct iovec span(const struct sock_stage *stage, uint64_t from, uint64_t to)
{
	size_t offset = from % RING_SIZE;

	return (struct iovec){ stage->ring + offset, GYRE_MIN(to - from, RING_SIZE - offset) };
}

/* Large pieces bypass the cache: this core never reads them, and owning their lines costs most. */
static void copy_in(char *to, const char *from, size_t size)
{
#ifdef __SSE2__
	if (size >= STREAM_MIN) {
		size_t done = -(uintptr_t)to % GYRE_CACHE_LINE;
		size_t end = size - (size - done) % GYRE_CACHE_LINE;

		memcpy(to, from, done);
		for (; done < end; done += sizeof(__m128i))
			_mm_stream_si128((void *)(to + done),
					 _mm_loadu_si128((const void *)(from + done)));
		_mm_sfence();
		memcpy(to + end, from + end, size - end);
		return;
	}
#endif
	memcpy(to, from, size);
}

bool sock_stage_take(struct sock_stage *stage, uint64_t position, const struct iovec *iov,
		     size_t length)
{
	struct gyre_iov_cursor cursor = { iov, 0 };

	if (position + length - stage->proven > RING_SIZE || (!stage->ring && !open_ring(stage)))
		return false;
	stage->sent = stage->piped = position;
	stage->end = position + length;
	while (position < stage->end) {
		struct iovec room = span(stage, position, stage->end);
		struct iovec piece = gyre_iov_next(&cursor, room.iov_len);

		copy_in(room.iov_base, piece.iov_base, piece.iov_len);
		position += piece.iov_len;
	}
	return true;
}

static ssize_t push_some(struct sock_stage *stage, int fd)
{
	if (stage->sent == stage->piped) {
		struct iovec next = span(stage, stage->sent, stage->end);
		ssize_t moved = vmsplice(stage->pipe[1], &next, 1, SPLICE_F_NONBLOCK);

		/* Some sandboxes forbid it. */
		if (moved <= 0) {
			stage->enabled = false;
			moved = send(fd, next.iov_base, next.iov_len, MSG_DONTWAIT | MSG_NOSIGNAL);
			stage->piped += GYRE_MAX(moved, 0);
			return moved;
		}
		stage->piped += moved;
	}
	return splice(stage->pipe[0], NULL, fd, NULL, stage->piped - stage->sent,
		      SPLICE_F_NONBLOCK);
}

int sock_stage_push(struct sock_stage *stage, int fd)
{
	sigset_t broken_pipe, before;
	int rc = 0;

	/* splice has no MSG_NOSIGNAL. */
	sigemptyset(&broken_pipe);
	sigaddset(&broken_pipe, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
	while (!rc && sock_stage_is_waiting(stage)) {
		ssize_t moved = push_some(stage, fd);

		if (moved > 0)
			stage->sent += moved;
		else
			rc = !moved || errno == EINTR || errno == ENOBUFS ? -EAGAIN : -errno;
	}
	/* A splice that moved some bytes and then failed has raised it too, and the next one fails.
	 */
	if (rc && rc != -EAGAIN)
		sigtimedwait(&broken_pipe, NULL, &(struct timespec){ 0 });
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return rc;
}
