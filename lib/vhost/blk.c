/* vhost-user-blk: one bdev as a virtio block device. */
#include "vhost/vhost.h"

#include <gyre/log.h>
#include <linux/virtio_blk.h>
#include <string.h>

#define SECTOR_SIZE	  512
#define MAX_RANGE_SECTORS (1u << 22) /* of a discard or write-zeroes */
/* A RAM disk copies on the reactor, so a request must not be as large as a guest likes. */
#define MAX_TRANSFER_MIB 16
#define MAX_SEGMENT	 ((MAX_TRANSFER_MIB << 20) / VHOST_MIN_CHAIN)
#define PENDING		 0xff

struct blk_request {
	struct vhost_request base;
	uint8_t *status;
	struct gyre_bdev_request io;
};

static void finish(struct blk_request *request, uint8_t status, uint32_t data_written)
{
	*request->status = status;
	vhost_request_complete(&request->base, data_written + 1);
}

static void io_done(struct gyre_bdev_request *io)
{
	struct blk_request *request = gyre_container_of(io, struct blk_request, io);

	if (gyre_unlikely(io->status))
		finish(request, VIRTIO_BLK_S_IOERR, 0);
	else
		finish(request, VIRTIO_BLK_S_OK,
		       io->op == GYRE_BDEV_READ ? request->base.writable.bytes : 0);
}

static const struct gyre_bdev_info *info_of(const struct gyre_bdev_handle *handle)
{
	return gyre_bdev_get_info(gyre_bdev_of(handle));
}

/* The block layer checks the range, and refuses a write to a read-only controller's handle. */
static uint8_t submit(struct blk_request *request, struct gyre_bdev_handle *handle,
		      enum gyre_bdev_op op, uint64_t sector, uint64_t bytes)
{
	uint32_t block_size = info_of(handle)->block_size, sectors = block_size / SECTOR_SIZE;
	struct gyre_bdev_request *io = &request->io;
	/* A driver that cannot flush counts on there being no cache. */
	bool write_through = op != GYRE_BDEV_READ &&
			     !vhost_session_has(request->base.queue->session, VIRTIO_BLK_F_FLUSH);

	if (sector % sectors || bytes % block_size)
		return VIRTIO_BLK_S_IOERR;
	io->done = io_done;
	io->op = op;
	io->flags = write_through ? GYRE_BDEV_FUA : 0;
	io->lba = sector / sectors;
	io->blocks = bytes / block_size;
	gyre_bdev_submit(handle, io);
	return PENDING;
}

static uint8_t transfer(struct blk_request *request, struct gyre_bdev_handle *handle,
			enum gyre_bdev_op op, uint64_t sector, const struct vhost_span *data)
{
	/* Data that faces the wrong way would otherwise pass for a transfer of nothing. */
	if (data->bytes != request->base.readable.bytes + request->base.writable.bytes)
		return VIRTIO_BLK_S_IOERR;
	if (gyre_unlikely(data->bytes > MAX_TRANSFER_MIB << 20)) {
		gyre_log_limited(
			GYRE_LOG_WARNING,
			"vhost controller %s: a request of %u bytes is over the limit of %d MiB",
			request->base.queue->session->controller->name, data->bytes,
			MAX_TRANSFER_MIB);
		return VIRTIO_BLK_S_IOERR;
	}
	request->io.iov = data->iov;
	request->io.iovcnt = data->count;
	return submit(request, handle, op, sector, data->bytes);
}

static uint8_t clear(struct blk_request *request, struct gyre_bdev_handle *handle, bool discard)
{
	const struct gyre_bdev_info *info = info_of(handle);
	struct virtio_blk_discard_write_zeroes range;

	if (request->base.readable.bytes != sizeof(range))
		return VIRTIO_BLK_S_UNSUPP;
	vhost_span_consume(&request->base.readable, &range, sizeof(range));
	if (range.flags & ~(discard ? 0 : VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP))
		return VIRTIO_BLK_S_UNSUPP;
	if (range.num_sectors > MAX_RANGE_SECTORS)
		return VIRTIO_BLK_S_IOERR;
	/* An unmap has no FUA, so it stands in for zeroes only where the driver flushes. */
	discard |= range.flags && info->unmap_zeroes &&
		   vhost_session_has(request->base.queue->session, VIRTIO_BLK_F_FLUSH);
	return submit(request, handle, discard ? GYRE_BDEV_UNMAP : GYRE_BDEV_WRITE_ZEROES,
		      range.sector, (uint64_t)range.num_sectors * SECTOR_SIZE);
}

static uint8_t identify(struct blk_request *request, const struct gyre_bdev_handle *handle)
{
	uint32_t size = GYRE_MIN(request->base.writable.bytes, VIRTIO_BLK_ID_BYTES);
	const char *name = info_of(handle)->name;
	char id[VIRTIO_BLK_ID_BYTES] = { 0 };

	memcpy(id, name, strnlen(name, sizeof(id)));
	vhost_span_write(&request->base.writable, id, size);
	finish(request, VIRTIO_BLK_S_OK, size);
	return PENDING;
}

static uint8_t execute(struct blk_request *request, const struct virtio_blk_outhdr *header)
{
	struct vhost_controller *controller = request->base.queue->session->controller;
	struct gyre_bdev_handle *handle = controller->blk.handle;

	if (!handle)
		return VIRTIO_BLK_S_IOERR;
	switch (header->type) {
	case VIRTIO_BLK_T_IN:
		return transfer(request, handle, GYRE_BDEV_READ, header->sector,
				&request->base.writable);
	case VIRTIO_BLK_T_OUT:
		return transfer(request, handle, GYRE_BDEV_WRITE, header->sector,
				&request->base.readable);
	case VIRTIO_BLK_T_FLUSH:
		if (controller->features & VHOST_FEATURE(VIRTIO_BLK_F_RO))
			return VIRTIO_BLK_S_OK;
		return submit(request, handle, GYRE_BDEV_FLUSH, 0, 0);
	case VIRTIO_BLK_T_DISCARD:
	case VIRTIO_BLK_T_WRITE_ZEROES:
		return clear(request, handle, header->type == VIRTIO_BLK_T_DISCARD);
	case VIRTIO_BLK_T_GET_ID:
		return identify(request, handle);
	default:
		return VIRTIO_BLK_S_UNSUPP;
	}
}

static void start(struct vhost_request *base)
{
	struct blk_request *request = gyre_container_of(base, struct blk_request, base);
	struct virtio_blk_outhdr header;
	const struct iovec *last;
	uint8_t status;

	if (base->readable.bytes < sizeof(header) || !base->writable.bytes) {
		vhost_request_reject(base);
		return;
	}
	vhost_span_consume(&base->readable, &header, sizeof(header));
	last = &base->writable.iov[base->writable.count - 1];
	request->status = (uint8_t *)last->iov_base + last->iov_len - 1;
	vhost_span_truncate(&base->writable, base->writable.bytes - 1);
	status = execute(request, &header);
	if (status != PENDING)
		finish(request, status, 0);
}

static bool serve(struct vhost_queue *queue)
{
	return vhost_queue_serve(queue, start);
}

/* Once its bdev has gone, the disk is empty. */
static void fill_config(const struct vhost_controller *controller, void *space)
{
	const struct gyre_bdev_handle *handle = controller->blk.handle;
	const struct gyre_bdev_info *info = handle ? info_of(handle) : NULL;
	struct virtio_blk_config *config = space;
	uint32_t physical;

	config->size_max = MAX_SEGMENT;
	config->seg_max = VHOST_MIN_CHAIN - 2;
	config->num_queues = VHOST_MAX_QUEUES;
	config->blk_size = info ? info->block_size : SECTOR_SIZE;
	config->max_discard_sectors = config->max_write_zeroes_sectors = MAX_RANGE_SECTORS;
	config->max_discard_seg = config->max_write_zeroes_seg = 1;
	if (!info)
		return;
	physical = info->physical_block_size / info->block_size;
	config->capacity =
		gyre_bdev_blocks(gyre_bdev_of(handle)) * (info->block_size / SECTOR_SIZE);
	config->physical_block_exp = __builtin_ctz(physical | 1 << 15);
	config->min_io_size = 1 << config->physical_block_exp;
	config->discard_sector_alignment = info->physical_block_size / SECTOR_SIZE;
	config->write_zeroes_may_unmap = info->unmap_zeroes;
}

static void describe(const struct vhost_controller *controller, struct gyre_json_writer *writer)
{
	const struct gyre_bdev_handle *handle = controller->blk.handle;

	gyre_json_begin_object(writer, "block");
	gyre_json_bool(writer, "readonly", controller->features & VHOST_FEATURE(VIRTIO_BLK_F_RO));
	gyre_json_string(writer, "bdev", handle ? info_of(handle)->name : NULL);
	gyre_json_string(writer, "transport", VHOST_BLK_TRANSPORT);
	gyre_json_end(writer);
}

static void save(void *owner, struct gyre_json_writer *writer)
{
	const struct vhost_controller *controller = owner;
	const struct gyre_bdev_handle *handle = controller->blk.handle;

	if (!handle)
		return;
	gyre_rpc_save_call(writer, "vhost_create_blk_controller",
			   &(struct vhost_blk_args){ { controller->name, controller->cpumask },
						     info_of(handle)->name,
						     VHOST_BLK_TRANSPORT,
						     controller->blk.readonly });
	vhost_coalescing_save(controller, writer);
}

static int close_bdev(struct vhost_controller *controller, struct gyre_error *err)
{
	int rc;

	if (controller->blk.handle) {
		controller->blk.closing = atomic_exchange(&controller->blk.handle, NULL);
		vhost_announce_config(controller);
		gyre_run_on_all(NULL, NULL);
	}
	rc = gyre_bdev_close(controller->blk.closing, err);
	if (!rc)
		controller->blk.closing = NULL;
	return rc;
}

static void bdev_event(void *arg, enum gyre_bdev_event event)
{
	struct vhost_controller *controller = arg;
	struct gyre_error err;

	if (event == GYRE_BDEV_RESIZED)
		vhost_announce_config(controller);
	else if (close_bdev(controller, &err))
		gyre_log(GYRE_LOG_ERROR, "vhost controller %s: %s", controller->name, err.message);
}

static int open_bdev(struct vhost_controller *controller, const struct vhost_blk_args *args,
		     struct gyre_error *err)
{
	const struct gyre_bdev *bdev = gyre_bdev_find(args->dev_name, err);
	const struct gyre_bdev_info *info = bdev ? gyre_bdev_get_info(bdev) : NULL;
	struct gyre_bdev_open_options options = {
		.size = sizeof(options),
		.owner = controller->object,
		.event = bdev_event,
		.arg = controller,
	};
	struct gyre_bdev_handle *handle;
	int rc;

	if (!bdev)
		return -ENODEV;
	if (info->block_size & (info->block_size - 1))
		return gyre_fail(err, -EINVAL,
				 "%s has blocks of %u bytes, and virtio-blk needs a power of two",
				 info->name, info->block_size);
	options.write = options.exclusive = !args->readonly && !info->read_only;
	rc = gyre_bdev_open(args->dev_name, &options, &handle, err);
	if (rc)
		return rc;
	controller->blk.handle = handle;
	controller->blk.readonly = args->readonly;
	controller->features =
		VHOST_FEATURE(VIRTIO_BLK_F_SIZE_MAX) | VHOST_FEATURE(VIRTIO_BLK_F_SEG_MAX) |
		VHOST_FEATURE(VIRTIO_BLK_F_BLK_SIZE) | VHOST_FEATURE(VIRTIO_BLK_F_TOPOLOGY) |
		VHOST_FEATURE(VIRTIO_BLK_F_MQ) | VHOST_FEATURE(VIRTIO_BLK_F_FLUSH) |
		VHOST_FEATURE(options.write ? VIRTIO_BLK_F_WRITE_ZEROES : VIRTIO_BLK_F_RO);
	if (options.write && (info->ops & GYRE_BDEV_OP_BIT(GYRE_BDEV_UNMAP)))
		controller->features |= VHOST_FEATURE(VIRTIO_BLK_F_DISCARD);
	return 0;
}

static const struct vhost_kind blk_kind = {
	.cls = VHOST_CLASS("vhost_blk", save),
	.request_size = sizeof(struct blk_request),
	.serve = serve,
	.fill_config = fill_config,
	.describe = describe,
	.close = close_bdev,
};

int vhost_blk_create(const struct vhost_blk_args *args, struct gyre_error *err)
{
	struct vhost_controller *controller;
	int rc = vhost_controller_create(&blk_kind, &args->common, &controller, err);

	if (rc)
		return rc;
	rc = open_bdev(controller, args, err) ?: vhost_controller_start(controller, err);
	return vhost_controller_commit(controller, rc);
}
