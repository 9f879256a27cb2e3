/* An image's thread: hands the reactors' requests to librbd, and sends back what completes. */
#include "ceph.h"

#include <gyre/env.h>
#include <gyre/log.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>

/* librbd copies what is written, so this bounds its memory when the cluster is slow. */
#define MAX_IN_FLIGHT 256

/* What a request's scratch holds. */
enum {
	PUMP_CORE,
	PUMP_STATUS
};

void pump_submit(void *device, void *core, struct gyre_bdev_request *request)
{
	struct image *image = device;

	request->scratch[PUMP_CORE] = gyre_core_current();
	if (gyre_inbox_post(&image->inbox, &request->work))
		eventfd_write(image->event_fd, 1);
}

static uint16_t failure_status(const struct image *image, const struct gyre_bdev_request *request,
			       int error)
{
	gyre_log_limited(GYRE_LOG_ERROR, "%s: a request to Ceph image %s/%s failed: %s",
			 image->args->name, image->args->pool_name, image->args->rbd_name,
			 error == ERANGE ? "it has become shorter" : strerror(error));
	if (error == ERANGE)
		return GYRE_STATUS_LBA_OUT_OF_RANGE | GYRE_STATUS_DNR;
	if (error == ENOSPC || error == EDQUOT)
		return GYRE_STATUS_CAPACITY_EXCEEDED | GYRE_STATUS_DNR;
	if (error == EROFS)
		return GYRE_STATUS_WRITE_PROTECTED | GYRE_STATUS_DNR;
	return request->op == GYRE_BDEV_READ ? GYRE_STATUS_UNRECOVERED_READ_ERROR
					     : GYRE_STATUS_WRITE_FAULT;
}

static void report(struct gyre_work *work)
{
	struct gyre_bdev_request *request = gyre_container_of(work, struct gyre_bdev_request, work);

	gyre_bdev_complete(request, request->scratch[PUMP_STATUS]);
}

static void finish(struct image *image, struct gyre_bdev_request *request, ssize_t result)
{
	uint64_t block_size = image->args->block_size;

	if (request->op == GYRE_BDEV_FLUSH) {
		/* librbd's cache reports a lost write to only one flush. */
		if (result < 0 && !image->flush_error)
			image->flush_error = (int)result;
		result = image->flush_error;
	} else if ((request->cursor + request->blocks) * block_size > image->size) {
		result = -ERANGE; /* librbd cuts such a request short, and calls it a success */
	} else if (request->op == GYRE_BDEV_READ && result >= 0 &&
		   (uint64_t)result != request->blocks * block_size) {
		result = -EIO;
	}
	request->scratch[PUMP_STATUS] =
		result < 0 ? failure_status(image, request, (int)-result) : 0;
	request->work.fn = report;
	gyre_send(request->scratch[PUMP_CORE], &request->work);
}

static int issue(struct image *image, struct gyre_bdev_request *request,
		 rbd_completion_t completion)
{
	uint64_t offset = request->cursor * image->args->block_size,
		 size = request->blocks * image->args->block_size;
	int count = (int)request->iovcnt;

	switch (request->op) {
	case GYRE_BDEV_READ:
		return ceph.rbd_aio_readv(image->handle, request->iov, count, offset, completion);
	case GYRE_BDEV_WRITE:
		return ceph.rbd_aio_writev(image->handle, request->iov, count, offset, completion);
	case GYRE_BDEV_UNMAP:
		return ceph.rbd_aio_discard(image->handle, offset, size, completion);
	case GYRE_BDEV_WRITE_ZEROES:
		return ceph.rbd_aio_write_zeroes(image->handle, offset, size, completion, 0, 0);
	default:
		return ceph.rbd_aio_flush(image->handle, completion);
	}
}

/* Says whether the request is now in flight. */
static bool start(struct image *image, struct gyre_bdev_request *request)
{
	rbd_completion_t completion;
	int rc = ceph.rbd_aio_create_completion(request, NULL, &completion);

	if (!rc && (rc = issue(image, request, completion)))
		ceph.rbd_aio_release(completion);
	if (rc)
		finish(image, request, rc);
	return !rc;
}

/* Returns how many requests have ended. */
static unsigned int reap(struct image *image)
{
	rbd_completion_t completions[MAX_IN_FLIGHT];
	int count = ceph.rbd_poll_io_events(image->handle, completions, MAX_IN_FLIGHT);

	/* In this order, so that the size is no older than the one that these requests met. */
	image_follow_size(image);
	for (int i = 0; i < count; i++) {
		finish(image, ceph.rbd_aio_get_arg(completions[i]),
		       ceph.rbd_aio_get_return_value(completions[i]));
		ceph.rbd_aio_release(completions[i]);
	}
	return GYRE_MAX(count, 0);
}

static void *pump_main(void *arg)
{
	struct image *image = arg;
	struct pollfd event = { .fd = image->event_fd, .events = POLLIN };
	struct gyre_work_queue backlog = { 0 };
	unsigned int in_flight = 0;
	eventfd_t count;

	pthread_setname_np(pthread_self(), "gyre-rbd");
	while (image->pumping) {
		poll(&event, 1, -1);
		eventfd_read(image->event_fd, &count);
		in_flight -= reap(image);
		while (in_flight < MAX_IN_FLIGHT &&
		       (backlog.head || !gyre_inbox_is_empty(&image->inbox))) {
			if (!backlog.head)
				backlog = gyre_inbox_take(&image->inbox);
			in_flight += start(image, gyre_bdev_unpark(&backlog));
		}
	}
	return NULL;
}

int pump_start(struct image *image, struct gyre_error *err)
{
	int error;

	image->pumping = true;
	error = -gyre_thread_start(&image->pump, pump_main, image);
	if (!error)
		return 0;
	image->pumping = false;
	return gyre_fail(err, -error, "cannot start the image's thread: %s", strerror(error));
}

/* No request may be left. */
void pump_stop(struct image *image)
{
	if (!atomic_exchange(&image->pumping, false))
		return;
	eventfd_write(image->event_fd, 1);
	pthread_join(image->pump, NULL);
}
