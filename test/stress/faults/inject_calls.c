/* The linker sends the program's fallible calls here: mk/stress.mk wraps all that this defines. */
#include "inject.h"

#include <errno.h>
#include <netdb.h>
#include <pthread.h>
#include <regex.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/mman.h>

/* All take at most six integers or pointers, which travel in registers whatever their types. */
#define WRAP_THEN(name, kind, failure, error, afterwards)                   \
	long __real_##name(long, ...);                                      \
	long __wrap_##name(long a, long b, long c, long d, long e, long f); \
	long __wrap_##name(long a, long b, long c, long d, long e, long f)  \
	{                                                                   \
		long result;                                                \
                                                                            \
		if (fault_strikes(#name, kind, CALLER)) {                   \
			errno = error;                                      \
			return failure;                                     \
		}                                                           \
		result = __real_##name(a, b, c, d, e, f);                   \
		afterwards;                                                 \
		return result;                                              \
	}

#define MEMORY(name, failure)	      WRAP_THEN(name, FAULT_MEMORY, failure, ENOMEM, )
#define RETURNS(name, failure, error) WRAP_THEN(name, FAULT_SYSTEM, failure, error, )
#define SYSTEM(name, error)	      RETURNS(name, -1, error)

/* clang-format off */
MEMORY(aligned_alloc, 0)
MEMORY(calloc, 0)
MEMORY(fopen, 0)
MEMORY(getaddrinfo, EAI_MEMORY)
MEMORY(getifaddrs, -1)
MEMORY(malloc, 0)
MEMORY(posix_memalign, ENOMEM)
MEMORY(realloc, 0)
MEMORY(reallocarray, 0)
MEMORY(realpath, 0)
MEMORY(regcomp, REG_ESPACE)
MEMORY(scandir, -1)
MEMORY(strdup, 0)
MEMORY(strndup, 0)
MEMORY(tsearch, 0)
MEMORY(vasprintf, -1)

SYSTEM(accept4, EMFILE)
SYSTEM(access, ENOMEM)
SYSTEM(bind, ENOMEM)
SYSTEM(chmod, EIO)
SYSTEM(connect, EADDRNOTAVAIL)
SYSTEM(dup3, EMFILE)
SYSTEM(epoll_create1, EMFILE)
SYSTEM(eventfd, EMFILE)
SYSTEM(fallocate, ENOSPC)
SYSTEM(fchmod, EIO)
SYSTEM(fcntl, EMFILE)
SYSTEM(fdatasync, EIO)
SYSTEM(flock, ENOLCK)
SYSTEM(fstat, ENOMEM)
SYSTEM(fstatfs, ENOMEM)
SYSTEM(fstatvfs, ENOMEM)
SYSTEM(fsync, EIO)
SYSTEM(ftruncate, EIO)
SYSTEM(getpeername, ENOBUFS)
SYSTEM(getsockname, ENOBUFS)
SYSTEM(getsockopt, ENOBUFS)
SYSTEM(ioctl, ENOMEM)
SYSTEM(listen, EADDRINUSE)
SYSTEM(lseek, EIO)
SYSTEM(lstat, ENOMEM)
SYSTEM(madvise, EAGAIN)
SYSTEM(mbind, ENOMEM)
SYSTEM(open, EMFILE)
SYSTEM(pipe2, EMFILE)
SYSTEM(poll, ENOMEM)
SYSTEM(ppoll, ENOMEM)
SYSTEM(pread, EIO)
SYSTEM(preadv, EIO)
SYSTEM(pwrite, ENOSPC)
SYSTEM(pwritev, ENOSPC)
SYSTEM(read, EIO)
SYSTEM(readlink, ENOMEM)
SYSTEM(recv, ENOMEM)
SYSTEM(recvmsg, ENOMEM)
SYSTEM(rename, ENOSPC)
SYSTEM(rte_malloc_heap_create, ENOSPC)
SYSTEM(sched_getaffinity, EINVAL)
SYSTEM(sched_setaffinity, EPERM)
SYSTEM(send, ENOMEM)
SYSTEM(sendmsg, ENOMEM)
SYSTEM(sendto, ENOMEM)
SYSTEM(setrlimit, EPERM)
SYSTEM(setsockopt, ENOMEM)
SYSTEM(socket, EMFILE)
SYSTEM(splice, ENOMEM)
SYSTEM(stat, ENOMEM)
SYSTEM(statx, ENOMEM)
SYSTEM(unlink, EIO)
SYSTEM(vmsplice, ENOMEM)
SYSTEM(write, ENOSPC)
SYSTEM(rte_malloc_heap_memory_add, ENOSPC)

RETURNS(opendir, 0, EMFILE)
RETURNS(posix_fallocate, ENOSPC, 0)
RETURNS(pthread_key_create, EAGAIN, 0)
RETURNS(pthread_setspecific, ENOMEM, 0)

#ifdef GYRE_WITH_AIO
RETURNS(io_setup, -EAGAIN, 0)
RETURNS(io_submit, -EAGAIN, 0)
#endif
#ifdef GYRE_WITH_URING
RETURNS(io_uring_queue_init, -ENOMEM, 0)
RETURNS(io_uring_submit, -EAGAIN, 0)
#endif

WRAP_THEN(gyre_dma_alloc, FAULT_MEMORY, 0, ENOMEM, holding_add(HOLDING_DMA_BLOCKS, !!result))
WRAP_THEN(mmap, FAULT_MEMORY, -1, ENOMEM, holding_add(HOLDING_MAPPED_BYTES, result == -1 ? 0 : b))
/* clang-format on */

#define WRAPPER(type, name, ...)         \
	type __real_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__)

WRAPPER(void, gyre_dma_free, void *memory)
{
	holding_add(HOLDING_DMA_BLOCKS, -!!memory);
	__real_gyre_dma_free(memory);
}

WRAPPER(int, munmap, void *start, size_t size)
{
	holding_add(HOLDING_MAPPED_BYTES, -size);
	return __real_munmap(start, size);
}

__attribute__((format(printf, 2, 3))) int __wrap_asprintf(char **text, const char *format, ...);
int __wrap_asprintf(char **text, const char *format, ...)
{
	va_list args;
	long size;

	if (fault_strikes("asprintf", FAULT_MEMORY, CALLER)) {
		errno = ENOMEM;
		return -1;
	}
	va_start(args, format);
	size = __real_vasprintf((long)text, format, args);
	va_end(args);
	return (int)size;
}

/* Only an addition needs anything of the kernel. */
WRAPPER(int, epoll_ctl, int epoll, int op, int fd, struct epoll_event *event)
{
	if (op != EPOLL_CTL_ADD || !fault_strikes("epoll_ctl", FAULT_SYSTEM, CALLER))
		return __real_epoll_ctl(epoll, op, fd, event);
	errno = ENOSPC;
	return -1;
}

/* So that dlerror has something to say. */
WRAPPER(void *, dlopen, const char *name, int flags)
{
	return __real_dlopen(fault_strikes("dlopen", FAULT_SYSTEM, CALLER) ? "/dev/null" : name,
			     flags);
}

static void *(*spared_main)(void *arg);

static void *run_spared(void *arg)
{
	fault_spared = true;
	return spared_main(arg);
}

/* DPDK's start makes one thread, which panics as that does. */
WRAPPER(int, pthread_create, pthread_t *thread, const void *attr, void *(*fn)(void *), void *arg)
{
	if (fault_strikes("pthread_create", FAULT_SYSTEM, CALLER))
		return EAGAIN;
	if (fault_spared)
		spared_main = fn;
	return __real_pthread_create(thread, attr, fault_spared ? run_spared : fn, arg);
}

/* DPDK meets a failure in here with a panic, and cannot be started twice. */
WRAPPER(int, rte_eal_init, int argc, char **argv)
{
	int result;

	fault_spared = true;
	result = __real_rte_eal_init(argc, argv);
	fault_spared = false;
	return result;
}
