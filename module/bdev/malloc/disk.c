/* The malloc bdev: a disk in RAM, of which only the pages that were written are resident. */
#include "disk.h"

#include <gyre/rpc.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define PAGE_BYTES 4096
/* How much one request clears before the reactor gets to go round its loop. */
#define CLEAR_SLICE (256u << 10)

struct malloc_disk {
	char *data;
	uint64_t block_size; /* with its metadata */
	struct gyre_bdev *bdev;
	bool has_metadata;
	int node;
};

/* The bytes that an unmap or write-zeroes has yet to clear, in its scratch. */
enum {
	CLEAR_FROM,
	CLEAR_END
};

static void clear_slice(struct gyre_work *work)
{
	struct gyre_bdev_request *request = gyre_container_of(work, struct gyre_bdev_request, work);
	uint64_t from = request->scratch[CLEAR_FROM];
	uint64_t end = GYRE_MIN(request->scratch[CLEAR_END], from + CLEAR_SLICE);

	while (from < end) {
		size_t size = GYRE_MIN(end - from, PAGE_BYTES - from % PAGE_BYTES);

		/* Reading an untouched page costs no memory; writing it would. */
		if (!gyre_is_zero((void *)(uintptr_t)from, size))
			memset((void *)(uintptr_t)from, 0, size);
		from += size;
	}

	if (end == request->scratch[CLEAR_END]) {
		gyre_bdev_complete(request, GYRE_STATUS_SUCCESS);
		return;
	}
	request->scratch[CLEAR_FROM] = end;
	work->fn = clear_slice;
	gyre_send(gyre_core_current(), work);
}

static void malloc_submit(void *device, void *core, struct gyre_bdev_request *request)
{
	const struct malloc_disk *disk = device;
	char *at = disk->data + request->cursor * disk->block_size;
	size_t size = request->blocks * disk->block_size;
	struct gyre_iov_cursor data = { request->iov, 0 };
	uint16_t status = GYRE_STATUS_SUCCESS;

	if (gyre_unlikely(disk->has_metadata) && request->op <= GYRE_BDEV_WRITE) {
		status = malloc_transfer_with_metadata(gyre_bdev_get_info(disk->bdev),
						       (uint8_t *)at, request);
		gyre_bdev_complete(request, status);
		return;
	}
	switch (request->op) {
	case GYRE_BDEV_READ:
		if (request->flags & GYRE_BDEV_BORROW)
			request->loan = at;
		else
			gyre_iov_scatter(&data, at, size);
		break;
	case GYRE_BDEV_WRITE:
		gyre_iov_gather(at, &data, size);
		break;
	case GYRE_BDEV_COMPARE:
		if (!gyre_iov_equal(&data, at, size))
			status = GYRE_STATUS_COMPARE_FAILURE | GYRE_STATUS_DNR;
		break;
	default:
		request->scratch[CLEAR_FROM] = (uintptr_t)at;
		request->scratch[CLEAR_END] = (uintptr_t)at + size;
		clear_slice(&request->work);
		return;
	}
	gyre_bdev_complete(request, status);
}

static void malloc_disk_free(struct malloc_disk *disk)
{
	unsigned int token = gyre_blocking_begin();

	gyre_dma_free(disk->data);
	gyre_blocking_end(token);
	free(disk);
}

static int malloc_destroy(void *device, struct gyre_error *err)
{
	/* A loan lasts until the end of its pass, which can be after its handle has drained. */
	gyre_run_on_all(NULL, NULL);
	malloc_disk_free(device);
	return 0;
}

static void malloc_save(void *device, const struct gyre_bdev *bdev, struct gyre_json_writer *writer)
{
	const struct gyre_bdev_info *info = gyre_bdev_get_info(bdev);
	const struct malloc_args args = {
		.name = info->name,
		.num_blocks = gyre_bdev_blocks(bdev),
		.block_size = info->dif.data_size,
		.format = info->dif,
		.physical_block_size = info->physical_block_size,
		.uuid = info->uuid,
		.numa_id = ((const struct malloc_disk *)device)->node,
	};

	gyre_rpc_save_call(writer, "bdev_malloc_create", &args);
}

const struct gyre_bdev_driver malloc_driver = {
	.size = sizeof(malloc_driver),
	.name = "malloc",
	.shortcuts = GYRE_BDEV_CONSUMES_WRITES | GYRE_BDEV_LENDS_READS,
	.submit = malloc_submit,
	.destroy = malloc_destroy,
	.save = malloc_save,
	.starts_blank = true,
};

int malloc_disk_create(const struct malloc_args *args, struct gyre_error *err)
{
	struct gyre_bdev_info info = {
		.size = sizeof(info),
		.name = args->name,
		.product = "Malloc disk",
		.uuid = args->uuid,
		.block_size = args->block_size,
		.physical_block_size = args->physical_block_size,
		.unmap_zeroes = true,
		.fleeting = true,
		.ops = GYRE_BDEV_OP_BIT(GYRE_BDEV_READ) | GYRE_BDEV_OP_BIT(GYRE_BDEV_WRITE) |
		       GYRE_BDEV_OP_BIT(GYRE_BDEV_COMPARE) | GYRE_BDEV_OP_BIT(GYRE_BDEV_UNMAP) |
		       GYRE_BDEV_OP_BIT(GYRE_BDEV_WRITE_ZEROES),
	};
	struct malloc_disk *disk = calloc(1, sizeof(*disk));
	size_t size;
	int rc;

	if (!disk)
		return gyre_fail_nomem(err);
	gyre_bdev_set_format(&info, &args->format);
	disk->has_metadata = args->format.md_size;
	if (disk->has_metadata)
		info.ops &= ~GYRE_BDEV_OP_BIT(GYRE_BDEV_COMPARE);
	disk->block_size = (uint64_t)args->block_size + args->format.md_size;
	disk->node = args->numa_id;
	if (!__builtin_mul_overflow(args->num_blocks, disk->block_size, &size))
		disk->data = gyre_dma_alloc(size, PAGE_BYTES, disk->node);
	if (!disk->data) {
		free(disk);
		return gyre_fail(
			err, -ENOMEM,
			"num_blocks %" PRIu64
			" of %u bytes is more memory than the machine can give; ask for less, or use a null or aio bdev",
			args->num_blocks, args->block_size);
	}

	rc = gyre_bdev_register(&malloc_driver, disk, &info, args->num_blocks, &disk->bdev, err);
	if (rc)
		malloc_disk_free(disk);
	return rc;
}
