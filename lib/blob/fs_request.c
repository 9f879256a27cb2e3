/* The file layer on the reactors: the order of requests, and bytes turned into blocks. */
#include "blob/fs.h"

#include <stdlib.h>
#include <string.h>

enum write_step {
	READ_FIRST,
	READ_LAST,
	WRITE_ALL,
	WRITTEN
};

static void dispatch(struct gyre_file *file);
static void start_errand(struct fs_call *call);

static struct gyre_fs_request *request_of(struct fs_call *call)
{
	return gyre_container_of((void *)call, struct gyre_fs_request, state);
}

static struct gyre_fs_request *request_at(struct gyre_work *work)
{
	return request_of(gyre_container_of(work, struct fs_call, work));
}

static void go_to(unsigned int core, struct gyre_work *work, void (*fn)(struct gyre_work *work))
{
	work->fn = fn;
	if ((int)core == gyre_core_current())
		gyre_defer(work);
	else
		gyre_send(core, work);
}

static void call_done(struct gyre_work *work)
{
	request_at(work)->done(request_at(work));
}

static void deliver(struct gyre_fs_request *request, int64_t result)
{
	request->result = result;
	go_to(fs_call_of(request)->core, &fs_call_of(request)->work, call_done);
}

static void end_turn(struct gyre_file *file)
{
	file->running--;
	file->alone = false;
	dispatch(file);
}

/* Moves the caller's bytes. The rest of their first and last blocks is in first and last. */
static void transfer(struct gyre_fs_request *request, unsigned int op, uint64_t length, char *first,
		     char *last)
{
	struct fs_call *call = fs_call_of(request);
	uint32_t block_size = call->fs->block_size, count = 0;
	uint32_t before = call->offset % block_size, within = (call->offset + length) % block_size;

	if (before)
		call->iov[count++] = (struct iovec){ first, before };
	call->iov[count++] = (struct iovec){ request->data, length };
	if (within)
		call->iov[count++] = (struct iovec){ last + within, block_size - within };
	call->io = (struct gyre_bdev_request){ .done = call->io.done,
					       .op = op,
					       .lba = call->offset / block_size,
					       .blocks = GYRE_DIV_UP(before + length, block_size),
					       .iov = call->iov,
					       .iovcnt = count };
	gyre_bdev_submit(request->file->handle, &call->io);
}

static void read_done(struct gyre_bdev_request *io)
{
	struct gyre_fs_request *request = request_of(gyre_container_of(io, struct fs_call, io));

	free(fs_call_of(request)->discard);
	if (io->status)
		request->result = fs_check_status(io->status, request->err);
	request->done(request);
}

static void start_read(struct gyre_fs_request *request)
{
	struct fs_call *call = fs_call_of(request);
	uint64_t size = request->file->size, block_size = call->fs->block_size;
	char *last = NULL;

	if (request->offset >= size || !request->length) {
		deliver(request, 0);
		return;
	}
	request->result = (int64_t)GYRE_MIN(request->length, size - request->offset);
	call->discard = NULL;
	/* Its own, since a device may check a digest or a guard over the bytes where they land. */
	if (request->offset % block_size || request->result % block_size) {
		call->discard = malloc(2 * block_size);
		if (!call->discard) {
			deliver(request, gyre_fail_nomem(request->err));
			return;
		}
		last = call->discard + block_size;
	}
	call->io.done = read_done;
	transfer(request, GYRE_BDEV_READ, request->result, call->discard, last);
}

static void read_edge(struct gyre_fs_request *request, uint64_t offset, char *block)
{
	struct fs_call *call = fs_call_of(request);

	call->iov[0] = (struct iovec){ block, call->fs->block_size };
	call->io = (struct gyre_bdev_request){ .done = call->io.done,
					       .op = GYRE_BDEV_READ,
					       .lba = offset / call->fs->block_size,
					       .blocks = 1,
					       .iov = call->iov,
					       .iovcnt = 1 };
	gyre_bdev_submit(request->file->handle, &call->io);
}

/* Takes the next step of a write that has its turn and its room. */
static void write_on(struct gyre_bdev_request *io)
{
	struct fs_call *call = gyre_container_of(io, struct fs_call, io);
	struct gyre_fs_request *request = request_of(call);
	struct gyre_file *file = request->file;
	uint32_t block_size = call->fs->block_size;
	uint64_t end = call->offset + request->length;
	char *first = file->edges, *last = first + block_size;

	if (io->status && end > file->size) {
		request->result = fs_check_status(io->status, request->err);
		start_errand(call);
	} else if (io->status) {
		end_turn(file);
		deliver(request, fs_check_status(io->status, request->err));
	} else if (call->step == READ_FIRST && call->offset % block_size) {
		call->step = READ_LAST;
		read_edge(request, call->offset, first);
	} else if (call->step <= READ_LAST && end % block_size && end < file->size) {
		call->step = WRITE_ALL;
		read_edge(request, end, last);
	} else if (call->step != WRITTEN) {
		if (call->step != WRITE_ALL && end % block_size)
			memset(last, 0, block_size);
		call->step = WRITTEN;
		transfer(request, GYRE_BDEV_WRITE, request->length, first, last);
	} else {
		if (end > file->size)
			file->size = end;
		end_turn(file);
		deliver(request, request->op == GYRE_FS_APPEND ? (int64_t)call->offset : 0);
	}
}

static void start_write(struct fs_call *call)
{
	call->step = READ_FIRST;
	call->io = (struct gyre_bdev_request){ .done = write_on };
	write_on(&call->io);
}

static void errand_returned(struct gyre_work *work)
{
	struct gyre_fs_request *request = request_at(work);
	struct gyre_fs *fs = fs_call_of(request)->fs;
	bool writes_on = fs_op_writes(request->op) && !request->result;
	struct gyre_work *next;

	/* The next errand may delete the file, and the caller, once told, may unmount. */
	if (writes_on)
		start_write(fs_call_of(request));
	else if (request->op >= GYRE_FS_READ)
		end_turn(request->file);
	next = gyre_work_pop(&fs->errands);
	fs->errand_runs = next;
	if (next)
		gyre_task_start(next);
	if (!writes_on)
		deliver(request, request->result);
}

static void errand_run(struct gyre_work *work)
{
	struct gyre_fs_request *request = request_at(work);
	const struct fs_call *call = fs_call_of(request);

	/* What a failed write took could be all of the store's free space. */
	if (fs_op_writes(request->op) && request->result)
		fs_file_trim(request->file);
	else if (fs_op_writes(request->op))
		request->result = fs_file_prepare(request->file, call->offset,
						  call->offset + request->length, request->err);
	else if (request->op == GYRE_FS_TRUNCATE)
		request->result = fs_file_truncate(request->file, request->offset, request->err);
	else if (request->op == GYRE_FS_SYNC)
		request->result = fs_file_sync(request->file, request->err);
	else if (request->op == GYRE_FS_CLOSE)
		request->result = fs_file_close(request->file, request->err);
	else
		request->result = fs_names_run(call->fs, request);
	go_to(call->fs->home, work, errand_returned);
}

static void start_errand(struct fs_call *call)
{
	call->work.fn = errand_run;
	if (call->fs->errand_runs)
		gyre_work_push(&call->fs->errands, &call->work);
	else
		gyre_task_start(&call->work);
	call->fs->errand_runs = true;
}

static bool fits(uint64_t offset, uint64_t length, uint64_t size)
{
	return offset <= size && length <= size - offset;
}

static bool only_overwrites(const struct gyre_fs_request *request)
{
	const struct gyre_file *file = request->file;
	uint32_t block_size = file->fs->block_size;

	return request->op == GYRE_FS_WRITE && fits(request->offset, request->length, file->size) &&
	       !(request->offset % block_size) && !(request->length % block_size);
}

static void dispatch(struct gyre_file *file)
{
	while (file->waiting.head && !file->alone) {
		struct gyre_fs_request *request = request_at(file->waiting.head);
		struct fs_call *call = fs_call_of(request);
		bool alone = !only_overwrites(request);

		if (alone && file->running)
			return;
		gyre_work_pop(&file->waiting);
		if (request->op == GYRE_FS_APPEND)
			call->offset = file->size;
		if (fs_op_writes(request->op) && !request->length) {
			deliver(request, request->op == GYRE_FS_APPEND ? (int64_t)call->offset : 0);
			continue;
		}
		file->running++;
		file->alone = alone;
		if (fs_op_writes(request->op) && call->offset <= file->size &&
		    fits(call->offset, request->length,
			 gyre_bdev_blocks(file->bdev) * file->fs->block_size))
			start_write(call);
		else
			start_errand(call);
	}
}

static void arrive_home(struct gyre_work *work)
{
	struct gyre_fs_request *request = request_at(work);

	if (request->op < GYRE_FS_READ) {
		start_errand(fs_call_of(request));
		return;
	}
	gyre_work_push(&request->file->waiting, work);
	dispatch(request->file);
}

void gyre_fs_submit(struct gyre_fs *fs, struct gyre_fs_request *request)
{
	struct fs_call *call = fs_call_of(request);

	call->fs = fs;
	call->core = gyre_core_current();
	call->offset = request->offset;
	request->result = 0;
	if (request->op > GYRE_FS_CLOSE)
		deliver(request, gyre_fail(request->err, -EINVAL, "there is no file operation %u",
					   request->op));
	else if (request->op >= GYRE_FS_READ && (!request->file || request->file->fs != fs))
		deliver(request,
			gyre_fail(request->err, -EBADF, "it needs one of this store's files"));
	else if (request->op == GYRE_FS_READ)
		start_read(request);
	else
		go_to(fs->home, &call->work, arrive_home);
}
