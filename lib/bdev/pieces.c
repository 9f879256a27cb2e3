/*
 * Stands in for what a device lacks. A request that the device cannot take as it is stays here as
 * a parent, and a few child requests work through it piece by piece: splitting, bouncing, writing
 * zeroes, reading to compare, and flushing for FUA. Timing is the case of a single piece.
 */
#include "bdev/pieces.h"

#include <stdlib.h>

#define PIECES_PER_REQUEST 8
#define ZEROES_SIZE	   (1u << 20)

static void piece_done(struct gyre_bdev_request *io);

/* Pieces are kept, so a channel allocates only on reaching a new depth. */
static struct piece *piece_get(struct channel *channel)
{
	struct piece *piece = piece_pop(&channel->idle_pieces);

	if (piece || !(piece = alloc_lines(sizeof(*piece))))
		return piece;
	piece->channel = channel;
	piece->io.done = piece_done;
	piece->io.iov = piece->iov;
	piece->io.lane = &channel->piece_lane;
	return piece;
}

static void piece_begin(struct piece *piece)
{
	piece->channel->piece_lane.refs++;
	piece->channel->active++;
	piece->io.cursor = piece->io.lba;
	piece->io.trail = 0;
}

void piece_submit(struct piece *piece)
{
	struct channel *channel = piece->channel;

	piece_begin(piece);
	channel->submit(channel->device, channel->state, &piece->io);
}

void piece_fail(struct piece *piece, uint16_t status)
{
	piece_begin(piece);
	gyre_bdev_complete(&piece->io, status);
}

/* Points the piece at as many whole blocks of the caller's data as the device can reach. */
static uint64_t map_data(struct piece *piece, struct gyre_iov_cursor data, uint64_t most)
{
	const struct channel *channel = piece->channel;
	uint32_t count = 0, segments = GYRE_MIN(channel->max_segments, PIECE_SEGMENTS);
	uint64_t bytes = 0, limit = most * channel->block_size, excess;

	while (bytes < limit && count < segments) {
		struct iovec next = gyre_iov_next(&data, limit - bytes);

		if ((uintptr_t)next.iov_base & channel->misaligned)
			break;
		piece->iov[count++] = next;
		bytes += next.iov_len;
		/* Only a last element may have an odd length, which the trimming removes. */
		if (next.iov_len & channel->misaligned)
			break;
	}

	excess = bytes % channel->block_size;
	while (count && piece->iov[count - 1].iov_len <= excess)
		excess -= piece->iov[--count].iov_len;
	if (count)
		piece->iov[count - 1].iov_len -= excess;
	piece->io.iovcnt = count;
	return bytes / channel->block_size;
}

/* Zeroes that need metadata with them are made in a buffer. */
static void plan_zeroes(struct piece *piece, uint64_t most)
{
	uint64_t block_size = piece->channel->block_size;

	if (piece->io.ext) {
		bounce_plan(piece, most);
		return;
	}
	piece->io.blocks = GYRE_MIN(most, GYRE_MAX(ZEROES_SIZE / block_size, 1));
	piece->iov[0] = (struct iovec){ (void *)gyre_bdev_zeroes(), piece->io.blocks * block_size };
	piece->io.iovcnt = 1;
}

/* Gives the piece its share of the parent's metadata arguments. */
static void plan_ext(struct piece *piece)
{
	const struct gyre_bdev_info *info = &piece->channel->bdev->info;
	struct gyre_bdev_request *parent = piece->parent;
	struct gyre_bdev_request_ext *ext = &piece->ext;

	piece->io.ext = NULL;
	if (!info->dif.md_size || !op_has_data(piece->io.op))
		return;
	piece->io.ext = ext;
	sized_import(ext, sizeof(*ext), op_has_data(parent->op) ? parent->ext : NULL);
	if (info->dif.interleaved)
		ext->metadata = NULL;
	else if (ext->metadata)
		ext->metadata = (char *)ext->metadata + job_of(parent)->issued * info->dif.md_size;
}

static void plan_data(struct piece *piece, uint64_t most)
{
	struct gyre_bdev_request *parent = piece->parent;
	struct job *job = job_of(parent);
	struct gyre_iov_cursor data = { parent->iov + job->element, job->offset };

	piece->io.blocks =
		piece->io.op == parent->op && !job->bounce ? map_data(piece, data, most) : 0;
	if (!piece->io.blocks) {
		bounce_plan(piece, most);
		piece->data = data;
	}

	job->offset += piece->io.blocks * piece->channel->block_size;
	while (job->element < parent->iovcnt && job->offset >= parent->iov[job->element].iov_len)
		job->offset -= parent->iov[job->element++].iov_len;
}

/* What the device is asked to do in place of op. */
static unsigned int device_op(const struct gyre_bdev_info *info, unsigned int op)
{
	if (info->ops & GYRE_BDEV_OP_BIT(op))
		return op;
	if (op == GYRE_BDEV_COMPARE)
		return GYRE_BDEV_READ;
	if (op == GYRE_BDEV_WRITE_ZEROES)
		return info->unmap_zeroes ? GYRE_BDEV_UNMAP : GYRE_BDEV_WRITE;
	return op;
}

static bool has_more(struct gyre_bdev_request *parent)
{
	return op_has_range(parent->op) && !parent->status &&
	       job_of(parent)->issued < parent->blocks;
}

/* Starts the piece on the next stretch of its parent. */
static void piece_advance(struct piece *piece)
{
	struct gyre_bdev_request *parent = piece->parent, *io = &piece->io;
	struct channel *channel = piece->channel;
	const struct gyre_bdev_info *info = &channel->bdev->info;
	struct job *job = job_of(parent);
	uint64_t most;

	io->op = device_op(info, parent->op);
	/* The device would compare metadata that the caller did not give. */
	if (io->op == GYRE_BDEV_COMPARE && job->bounce && info->dif.md_size)
		io->op = GYRE_BDEV_READ;
	io->flags = op_has_data(parent->op) ? parent->flags : parent->flags & GYRE_BDEV_FUA;
	io->lba = parent->cursor + job->issued;
	most = GYRE_MIN(parent->blocks - job->issued, device_limit(info, io->op));
	if (op_has_data(io->op) && info->boundary)
		most = GYRE_MIN(most, info->boundary - io->lba % info->boundary);
	if (op_has_range(io->op) && channel->bdev->driver.reach) {
		uint64_t reach = channel->bdev->driver.reach(channel->device, io->lba);

		most = GYRE_MIN(most, reach);
	}

	plan_ext(piece);
	if (op_has_data(parent->op) && !(parent->flags & GYRE_BDEV_BORROW))
		plan_data(piece, most);
	else if (io->op == GYRE_BDEV_WRITE)
		plan_zeroes(piece, most);
	else
		io->blocks = most;
	job->issued += io->blocks;

	if (piece->bounce_size)
		bounce_start(piece);
	else
		piece_submit(piece);
}

static void job_start(struct gyre_bdev_request *parent, struct piece *piece)
{
	struct channel *channel = piece->channel;
	struct job *job = job_of(parent);

	do {
		piece->parent = parent;
		job->pieces++;
		piece_advance(piece);
	} while (has_more(parent) && job->pieces < PIECES_PER_REQUEST &&
		 (piece = piece_get(channel)));
}

static void job_finish(struct channel *channel, struct gyre_bdev_request *parent)
{
	uint64_t started = job_of(parent)->started;

	if (started)
		stats_add_latency(channel, parent->op, gyre_clock() - started);
	gyre_bdev_complete(parent, parent->status);
}

/* Whether the parent, whose last piece this was, is still short of the durability it asked for. */
static bool needs_flush(const struct piece *piece)
{
	const struct gyre_bdev_info *info = &piece->channel->bdev->info;

	return !piece->parent->status && request_wants_fua(piece->parent) && info->volatile_cache &&
	       piece->io.op != GYRE_BDEV_FLUSH && (!info->fua || piece->io.op == GYRE_BDEV_UNMAP);
}

static void piece_done(struct gyre_bdev_request *io)
{
	struct piece *piece = gyre_container_of(io, struct piece, io);
	struct gyre_bdev_request *parent = piece->parent, *next;
	struct channel *channel = piece->channel;
	struct job *job = job_of(parent);
	uint16_t status = piece->bounce_size ? bounce_end(piece) : io->status;

	if (!parent->status)
		parent->status = status;
	if (has_more(parent)) {
		piece_advance(piece);
		return;
	}
	if (job->pieces == 1 && needs_flush(piece)) {
		io->op = GYRE_BDEV_FLUSH;
		io->ext = NULL;
		piece_submit(piece);
		return;
	}
	if (!--job->pieces) {
		parent->loan = io->loan;
		job_finish(channel, parent);
	}

	next = gyre_bdev_unpark(&channel->parked);
	if (next)
		job_start(next, piece);
	else
		gyre_bdev_park(&channel->idle_pieces, io);
}

void pieces_submit(struct channel *channel, struct gyre_bdev_request *request)
{
	const struct gyre_bdev_info *info = &channel->bdev->info;
	struct piece *piece;

	request->status = GYRE_STATUS_SUCCESS;

	/* A device without unmap, flush or reset has no need of it. */
	if (!device_limit(info, device_op(info, request->op)))
		job_finish(channel, request);
	else if ((piece = piece_get(channel)))
		job_start(request, piece);
	else
		gyre_bdev_park(&channel->parked, request);
}

void gyre_bdev_divide(struct gyre_bdev *bdev, struct gyre_bdev_request *request)
{
	*job_of(request) = (struct job){ 0 };
	pieces_submit(channel_here(bdev), request);
}

/* The first piece is the reserve: with it, the channel makes progress without any more memory. */
bool pieces_init(struct channel *channel)
{
	struct piece *piece = piece_get(channel);

	if (!piece)
		return false;
	gyre_bdev_park(&channel->idle_pieces, &piece->io);
	channel->piece_lane.refs = 1;
	channel->piece_lane.channel = channel;
	return true;
}

void pieces_free(struct channel *channel)
{
	struct piece *piece;

	while ((piece = piece_pop(&channel->idle_pieces)))
		free(piece);
}
