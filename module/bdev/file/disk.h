/* A bdev on a file or block device: all that aio and uring share, which is all but their rings. */
#ifndef FILE_DISK_H
#define FILE_DISK_H

#include <gyre/bdev_module.h>
#include <gyre/list.h>
#include <pthread.h>
#include <stdatomic.h>

struct file_args {
	const char *filename, *name;
	uint32_t block_size; /* 0 to detect it */
	bool readonly, fallocate, nowait;
	struct gyre_uuid uuid;
};

/* An open file or block device. */
struct file {
	int fd;
	bool is_device, direct;
	uint32_t block_size, physical_block_size, alignment;

	pthread_mutex_t sync_lock;
	_Atomic uint64_t syncs_started;
	int sync_error; /* of the first that failed */
};

#define RING_DEPTH 1024

/* One core's queue into the kernel, which all disks of a kind share. It begins the kind's own. */
struct ring {
	int fd; /* readable when there are completions */
	unsigned int users, in_flight;
	struct gyre_poller *poller;
	struct gyre_work_queue batch; /* what this pass has yet to hand to the kernel */
	struct gyre_work flush;	      /* its fn does that */
};

/* What tells aio from uring. */
struct file_kind {
	struct gyre_bdev_driver driver; /* only its name is given; creating a disk fills it in */
	const char *product, *method;
	const struct gyre_param *params;

	/* These two block. A core that gets no ring, but no error either, uses only the workers. */
	int (*ring_create)(struct ring **ring, struct gyre_error *err);
	void (*ring_destroy)(struct ring *ring);
	gyre_poll_fn *ring_poll;
	/*
	 * For a ring that waits for a frozen file system despite RWF_NOWAIT: with this a worker,
	 * and not the reactor, puts writes to files into the ring, and empties the batch.
	 */
	void (*ring_relay)(struct ring *ring, struct gyre_work_queue *batch);

	struct file_engine *engine; /* while it has disks */
};

struct file_disk {
	struct file_kind *kind;
	struct file_args *args;
	struct file file;
	struct file_engine *engine;
	atomic_bool use_ring; /* until the kernel shows that it cannot do without waiting */
	bool loss_reported;

	/* The worker pool's, under its lock. */
	struct gyre_work_queue backlog;
	struct gyre_list ready_link;
	unsigned int running;
};

/* One disk on one core. */
struct file_queue {
	struct file_disk *disk;
	struct ring *ring;
	struct workers *workers;
	unsigned int core, in_flight;
	struct gyre_work_queue parked;
};

/* What a request's scratch holds. */
enum {
	FILE_QUEUE,
	FILE_RELAYED, /* a worker is only to put it into the ring */
	FILE_RESULT
};

static inline struct file_queue *queue_of(const struct gyre_bdev_request *request)
{
	return (struct file_queue *)(uintptr_t)request->scratch[FILE_QUEUE];
}

/* For a kind's method table. */
#define FILE_PARAMS                                                                              \
	GYRE_PARAM(struct file_args, filename, "filename", "The file or block device",           \
		   .required = true),                                                            \
		GYRE_PARAM(struct file_args, name, "name", "The bdev's name", .required = true), \
		GYRE_PARAM(struct file_args, block_size, "block_size",                           \
			   "Bytes per block; 0 for the least that direct I/O allows"),           \
		GYRE_PARAM(struct file_args, uuid, "-u",                                         \
			   "Its UUID, in place of one derived from the file")

/* disk.c: the work of a kind's methods. */
int file_disk_create(struct file_kind *kind, const struct file_args *args, struct gyre_call *call,
		     struct gyre_error *err);
int file_disk_rescan(const struct file_kind *kind, const char *name, struct gyre_error *err);

/* engine.c: gives the disk a share in its kind's rings and workers. Control calls. */
int file_engine_get(struct file_disk *disk, struct gyre_error *err);
void file_engine_put(struct file_disk *disk);

/* The rest of engine.c is for reactors. */
int file_core_init(void *device, void *core, struct gyre_error *err);
void file_core_exit(void *device, void *core);
void file_submit(void *device, void *core, struct gyre_bdev_request *request);
void file_request_end(struct gyre_bdev_request *request, uint16_t status);
/* Takes the kernel's answer to a request of the ring's: a count of bytes, or -errno. */
void ring_settle(struct ring *ring, struct gyre_bdev_request *request, long result);
/* Likewise from any thread, for a request that the ring would not take. */
void ring_refuse(struct gyre_bdev_request *request, int error);

/* The RWF_ flags for a read or write in a ring. What would wait comes back, and goes to a worker.
 */
static inline int ring_flags(const struct gyre_bdev_request *request)
{
	bool durable = request->op == GYRE_BDEV_WRITE && (request->flags & GYRE_BDEV_FUA);

	return RWF_NOWAIT | (durable ? RWF_DSYNC : 0);
}

/* file.c: these block. */
int file_open(struct file *file, const struct file_args *args, struct gyre_error *err);
void file_close(struct file *file);
int file_blocks(const struct file *file, const char *path, uint64_t *blocks,
		struct gyre_error *err);

/* identity.c: blocks. */
int file_uuid(const struct file *file, const char *path, struct gyre_uuid *uuid,
	      struct gyre_error *err);

/* blocking.c: these block. The first returns -errno, the second a status. */
int file_sync(struct file *file);
uint16_t file_request_run(struct file_disk *disk, const struct gyre_bdev_request *request);

/* workers.c: submitting is for reactors, and the rest blocks. */
struct workers *workers_create(void);
void workers_destroy(struct workers *workers);
void workers_submit(struct gyre_bdev_request *request, bool relayed);
/* Waits for workers whose relayed requests have ended before they have. */
void workers_await_disk(struct workers *workers, const struct file_disk *disk);

#endif
