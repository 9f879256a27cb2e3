/* The strict test device, and the short ways to use bdevs. */
#include "bdev_support.h"
#include "bdev/examine.h"
#include "util/iov.h"

#include <fcntl.h>
#include <gyre/bdev_layer.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct strict_core {
	struct strict_disk *disk;
	struct gyre_poller *poller;
	struct gyre_work *stack; /* last in, first out */
};

static bool is_within_limits(const struct gyre_bdev_info *info,
			     const struct gyre_bdev_request *request)
{
	uint64_t bits = 0, last = request->cursor + request->blocks - 1;

	if (request->op == GYRE_BDEV_UNMAP)
		return !info->max_unmap || request->blocks <= info->max_unmap;
	if (request->op == GYRE_BDEV_WRITE_ZEROES)
		return !info->max_write_zeroes || request->blocks <= info->max_write_zeroes;
	for (uint32_t i = 0; i < request->iovcnt; i++)
		bits |= (uintptr_t)request->iov[i].iov_base | request->iov[i].iov_len;
	return !(bits % info->alignment) &&
	       iov_length(request->iov, request->iovcnt) == request->blocks * info->block_size &&
	       (!info->max_segments || request->iovcnt <= info->max_segments) &&
	       (!info->max_transfer || request->blocks <= info->max_transfer) &&
	       (!info->boundary || request->cursor / info->boundary == last / info->boundary);
}

static uint16_t strict_run(struct strict_disk *disk, const struct gyre_bdev_request *request)
{
	const struct gyre_bdev_info *info = gyre_bdev_get_info(disk->bdev);
	struct gyre_iov_cursor data = { request->iov, 0 };
	size_t size = request->blocks * info->block_size;
	char *at;

	REQUIRE(info->ops & GYRE_BDEV_OP_BIT(request->op));
	if (request->op == GYRE_BDEV_FLUSH)
		disk->unflushed = 0;
	if (request->op == GYRE_BDEV_FLUSH || request->op == GYRE_BDEV_RESET)
		return GYRE_STATUS_SUCCESS;

	REQUIRE(request->blocks &&
		request->cursor + request->blocks <= gyre_bdev_blocks(disk->bdev));
	REQUIRE(is_within_limits(info, request));
	if (disk->bad_block - request->cursor < request->blocks)
		return GYRE_STATUS_ACCESS_DENIED;

	at = disk->data + request->cursor * info->block_size;
	if (request->op == GYRE_BDEV_COMPARE)
		return gyre_iov_equal(&data, at, size) ? 0 : REFUSED(COMPARE_FAILURE);
	if (request->op == GYRE_BDEV_READ) {
		gyre_iov_scatter(&data, at, size);
		return GYRE_STATUS_SUCCESS;
	}
	if (request->op == GYRE_BDEV_WRITE)
		gyre_iov_gather(at, &data, size);
	else
		memset(at, request->op == GYRE_BDEV_UNMAP && !info->unmap_zeroes ? 0xdd : 0, size);
	if (!info->fua || !(request->flags & GYRE_BDEV_FUA) || request->op == GYRE_BDEV_UNMAP)
		disk->unflushed++;
	return GYRE_STATUS_SUCCESS;
}

static enum gyre_poll_result strict_poll(void *arg)
{
	struct strict_core *core = arg;

	while (core->stack && !core->disk->hold) {
		struct gyre_bdev_request *request =
			gyre_container_of(core->stack, struct gyre_bdev_request, work);

		core->stack = core->stack->next;
		gyre_bdev_complete(request, strict_run(core->disk, request));
	}
	return GYRE_POLL_IDLE;
}

static void strict_submit(void *device, void *state, struct gyre_bdev_request *request)
{
	struct strict_core *core = state;

	core->disk->seen[request->op]++;
	memset(request->scratch, 0xa5, sizeof(request->scratch));
	request->work.next = core->stack;
	core->stack = &request->work;
	gyre_poller_wake(core->poller);
}

static int strict_core_init(void *device, void *state, struct gyre_error *err)
{
	struct strict_core *core = state;

	core->disk = device;
	core->poller = gyre_poller_create(-1, strict_poll, core);
	return core->poller ? 0 : gyre_fail_nomem(err);
}

static void strict_core_exit(void *device, void *state)
{
	struct strict_core *core = state;

	CHECK(!core->stack);
	gyre_poller_destroy(core->poller);
}

static void strict_cancel(void *device)
{
	((struct strict_disk *)device)->cancelled = true;
	gyre_control_notify();
}

static int strict_destroy(void *device, struct gyre_error *err)
{
	struct strict_disk *disk = device;

	free(disk->data);
	disk->destroyed = true;
	return 0;
}

void strict_disk_create(struct strict_disk *disk, struct gyre_bdev_info info, uint64_t blocks)
{
	static const struct gyre_bdev_driver driver = {
		.size = sizeof(driver),
		.name = "strict",
		.submit = strict_submit,
		.core_size = sizeof(struct strict_core),
		.core_init = strict_core_init,
		.core_exit = strict_core_exit,
		.cancel = strict_cancel,
		.destroy = strict_destroy,
	};
	struct gyre_error err;

	unit_start_reactors(2);
	info.size = sizeof(info);
	if (!info.block_size)
		info.block_size = 512;
	*disk = (struct strict_disk){ .data = calloc(blocks, info.block_size),
				      .bad_block = UINT64_MAX };
	REQUIRE(disk->data);
	if (gyre_bdev_register(&driver, disk, &info, blocks, &disk->bdev, &err))
		unit_abandon(err.message, __FILE__, __LINE__);
	bdev_wait_for_examine();
	disk->seen[GYRE_BDEV_READ] = 0;
}

static int release_core(void *arg)
{
	struct strict_disk *disk = arg;
	struct strict_core *core = gyre_bdev_core_state(disk->bdev, gyre_core_current());

	disk->hold = false;
	gyre_poller_wake(core->poller);
	return 0;
}

void strict_disk_release(struct strict_disk *disk, unsigned int core)
{
	if (gyre_core_current() == (int)core)
		release_core(disk);
	else
		gyre_run_on(core, release_core, disk);
}

struct gyre_error rpc_error;

static GYRE_PRINTF(3, 0) int call(const char *method, struct gyre_error *err, const char *format,
				  va_list args)
{
	char params[512];

	vsnprintf(params, sizeof(params), format, args);
	/* So that callers need not escape their quotes. */
	for (char *at = params; (at = strchr(at, '\''));)
		*at = '"';
	unit_start_reactors(2);
	return gyre_rpc_call(method, params, NULL, err);
}

int rpc_try(const char *method, const char *format, ...)
{
	va_list args;
	int rc;

	va_start(args, format);
	rc = call(method, &rpc_error, format, args);
	va_end(args);
	return rc;
}

void rpc_require(const char *method, const char *format, ...)
{
	struct gyre_error err;
	va_list args;

	va_start(args, format);
	if (call(method, &err, format, args))
		unit_abandon(err.message, __FILE__, __LINE__);
	va_end(args);
}

struct gyre_bdev_handle *bdev_open_for_writing(const char *name)
{
	const struct gyre_bdev_open_options options = { .size = sizeof(options), .write = true };
	struct gyre_bdev_handle *handle;
	struct gyre_error err;

	if (gyre_bdev_open(name, &options, &handle, &err))
		unit_abandon(err.message, __FILE__, __LINE__);
	return handle;
}

void bdev_remove(const char *name)
{
	GYRE_CONTROL_SCOPE;
	struct gyre_error err;
	struct gyre_bdev *bdev = gyre_bdev_find(name, &err);

	if (!bdev || gyre_bdev_delete(bdev, &err))
		unit_abandon(err.message, __FILE__, __LINE__);
}

void bdev_finish(struct gyre_bdev_handle *handle)
{
	const char *name = gyre_bdev_get_info(gyre_bdev_of(handle))->name;

	REQUIRE(!gyre_bdev_close(handle, NULL));
	bdev_remove(name);
}

void file_create(const char *path, uint64_t size)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);

	REQUIRE(fd >= 0 && !ftruncate(fd, size) && !close(fd));
}

uint16_t bdev_run(struct gyre_bdev_handle *handle, unsigned int op, unsigned int flags,
		  uint64_t lba, uint64_t blocks, void *data)
{
	const struct iovec iov = { data,
				   blocks * gyre_bdev_get_info(gyre_bdev_of(handle))->block_size };
	const struct gyre_bdev_request request = {
		.op = op,
		.flags = flags,
		.lba = lba,
		.blocks = blocks,
		.iov = &iov,
		.iovcnt = !!data,
	};

	return gyre_bdev_execute(handle, &request);
}
