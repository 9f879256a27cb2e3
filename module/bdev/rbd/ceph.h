/* Ceph's libraries, and what is built on them. */
#ifndef RBD_CEPH_H
#define RBD_CEPH_H

#include "rbd.h"

#include <pthread.h>
#include <rbd/librbd.h>
#include <stdatomic.h>

/* clang-format off */
#define CEPH_FUNCTIONS(F)                                                                          \
	F(rados_create) F(rados_conf_read_file) F(rados_conf_set) F(rados_connect)                 \
	F(rados_shutdown) F(rados_cluster_fsid) F(rados_ioctx_create) F(rados_ioctx_destroy)       \
	F(rados_ioctx_get_id) F(rbd_open) F(rbd_open_read_only) F(rbd_close) F(rbd_flush)          \
	F(rbd_get_size) F(rbd_resize2) F(rbd_get_block_name_prefix) F(rbd_update_watch)            \
	F(rbd_update_unwatch) F(rbd_set_image_notification) F(rbd_poll_io_events)                  \
	F(rbd_aio_create_completion) F(rbd_aio_get_arg) F(rbd_aio_get_return_value)                \
	F(rbd_aio_release) F(rbd_aio_readv) F(rbd_aio_writev) F(rbd_aio_discard)                   \
	F(rbd_aio_write_zeroes) F(rbd_aio_flush)
/* clang-format on */

/* library.c: once ceph_load has succeeded, ceph.rbd_open is rbd_open. It blocks. */
#define CEPH_POINTER(function) __typeof__(function) *(function);
extern struct ceph_library {
	CEPH_FUNCTIONS(CEPH_POINTER)
} ceph;
int ceph_load(struct gyre_error *err);

/* errand.c: work on a thread of its own, without the control lock. The callers need that lock. */
struct errand;
typedef int errand_fn(void *arg, struct gyre_error *err);

/*
 * Runs fn, once any errand that is still in the slot has ended. After a while it gives up with
 * -ETIMEDOUT: then the errand stays in the slot, and may still use arg.
 */
int errand_run(struct errand **slot, errand_fn *fn, void *arg, struct gyre_error *err);
/* Has release(arg) run after the errand, which may be NULL. It may not have when this returns. */
void errand_release(struct errand *earlier, errand_fn *release, void *arg);

/* A connection, which a registration and each of its images hold. */
struct cluster {
	rados_t rados;
	struct cluster_args *args;
	atomic_uint holders;
};

/* cluster.c: these need the control lock, and give a hold or NULL. A new one is not connected. */
struct cluster *cluster_create(const struct cluster_args *args);
struct cluster *cluster_get(const char *name, struct gyre_error *err);
/* For errands. */
errand_fn cluster_connect, cluster_put;
/* Writes args into an open object, and config under that key, but for its secrets. */
void ceph_args_write(struct gyre_json_writer *writer, const struct gyre_param *params,
		     const void *args, const char *key, const struct gyre_map *config);

struct image {
	struct image_args *args;
	struct cluster *cluster;
	struct errand *errand;
	struct gyre_bdev *bdev; /* under the control lock; NULL unless it may be resized */
	struct gyre_uuid uuid;
	bool loss_reported;

	rados_ioctx_t pool;
	rbd_image_t handle;
	uint64_t watch;
	bool watching;
	int flush_error; /* of the first that failed */

	pthread_mutex_t size_lock; /* comes before the control lock */
	_Atomic uint64_t size, wanted_size;

	/* The pump wakes for all that raises event_fd: requests, completions and changes. */
	pthread_t pump;
	int event_fd;
	atomic_bool pumping;
	struct gyre_inbox inbox;
};

/* image.c: for errands. Closing is harmless at any stage, and sets flush_error. */
errand_fn image_open, image_grow, image_close;
/* Reads the image's size, and gives it to the bdev. Blocks. */
int image_follow_size(struct image *image);

/* pump.c: the first two block, and the last is the driver's. */
int pump_start(struct image *image, struct gyre_error *err);
void pump_stop(struct image *image);
void pump_submit(void *device, void *core, struct gyre_bdev_request *request);

#endif
