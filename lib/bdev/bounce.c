/*
 * Pieces that go through a buffer from the pool: for alignment, for DMA, to compare, and to make or
 * remap protection information, which must not be done in a writer's own memory.
 */
#include "bdev/pieces.h"
#include "util/dif.h"

#define BOUNCE_SIZE (128u << 10)

static void feed_starved(struct channel *channel);

static const struct gyre_dif_format *format_of(const struct piece *piece)
{
	return &piece->channel->bdev->info.dif;
}

/* Separate metadata follows the data in the buffer. */
static size_t separate_size(const struct piece *piece)
{
	return piece->bounce_size - piece->iov[0].iov_len;
}

/* The reference tag that the parent's caller has for the piece's first block. */
static uint64_t callers_tag(const struct piece *piece)
{
	return piece->parent->lba + (piece->io.lba - piece->parent->cursor);
}

static struct gyre_dif_blocks blocks_of(const struct piece *piece)
{
	return (struct gyre_dif_blocks){ piece->iov, piece->ext.metadata, piece->io.blocks };
}

static void fill(struct piece *piece)
{
	const struct gyre_dif_format *format = format_of(piece);
	const struct gyre_dif_blocks blocks = blocks_of(piece);
	const struct gyre_dif_tags tags = { .ref = piece->io.lba, .app = piece->ext.app_tag };
	const struct iovec *buffer = &piece->iov[0];
	bool zeroes = piece->parent->op == GYRE_BDEV_WRITE_ZEROES;

	if (zeroes)
		memset(buffer->iov_base, 0, buffer->iov_len);
	else
		gyre_iov_gather(buffer->iov_base, &piece->data, buffer->iov_len);
	if (piece->metadata)
		memcpy(blocks.metadata, piece->metadata, separate_size(piece));
	else
		memset(blocks.metadata, 0, separate_size(piece));

	if (zeroes || (separate_size(piece) && !piece->metadata))
		gyre_dif_generate(format, &blocks, &tags);
	else
		dif_remap(format, &blocks, callers_tag(piece), piece->io.lba);
}

static void deliver(struct piece *piece)
{
	const struct gyre_dif_blocks blocks = blocks_of(piece);

	dif_remap(format_of(piece), &blocks, piece->io.lba, callers_tag(piece));
	gyre_iov_scatter(&piece->data, piece->iov[0].iov_base, piece->iov[0].iov_len);
	if (piece->metadata)
		memcpy(piece->metadata, blocks.metadata, separate_size(piece));
}

/* Compares records that end in metadata, all but their PI, as NVMe's Compare does. */
static bool records_equal(const struct piece *piece, struct gyre_iov_cursor theirs,
			  const char *ours, size_t record_size)
{
	const struct gyre_dif_format *format = format_of(piece);
	size_t before = record_size - format->md_size + gyre_dif_pi_offset(format);
	size_t after = before + gyre_dif_pi_size(format);

	for (uint64_t i = 0; i < piece->io.blocks; i++, ours += record_size) {
		if (!gyre_iov_equal(&theirs, ours, before))
			return false;
		theirs.offset += after - before;
		if (!gyre_iov_equal(&theirs, ours + after, record_size - after))
			return false;
	}
	return true;
}

static bool is_equal(struct piece *piece)
{
	const struct gyre_dif_format *format = format_of(piece);
	const struct iovec *buffer = &piece->iov[0], md = { piece->metadata, separate_size(piece) };

	if (format->interleaved)
		return records_equal(piece, piece->data, buffer->iov_base,
				     piece->channel->block_size);
	return gyre_iov_equal(&piece->data, buffer->iov_base, buffer->iov_len) &&
	       (!piece->metadata || records_equal(piece, (struct gyre_iov_cursor){ &md, 0 },
						  piece->ext.metadata, format->md_size));
}

/* Gives the oldest starved piece its buffer. */
static void feed_one(struct channel *channel, char *buffer)
{
	struct piece *piece = piece_pop(&channel->starved);

	if (!buffer) {
		piece->bounce_size = 0;
		piece_fail(piece, GYRE_STATUS_INTERNAL_ERROR);
		return;
	}
	channel->bounces++;
	piece->iov[0].iov_base = buffer;
	piece->ext.metadata = buffer + piece->iov[0].iov_len;
	if (piece->io.op != GYRE_BDEV_READ)
		fill(piece);
	piece_submit(piece);
}

static void buffer_ready(struct buffer_waiter *waiter, void *buffer)
{
	struct channel *channel = gyre_container_of(waiter, struct channel, waiter);

	channel->waiting = false;
	feed_one(channel, buffer);
	feed_starved(channel);
}

static void feed_starved(struct channel *channel)
{
	while (channel->starved.head && !channel->waiting) {
		struct piece *piece =
			gyre_container_of(channel->starved.head, struct piece, io.work);
		void *buffer = buffer_get(piece->bounce_size);

		if (buffer) {
			feed_one(channel, buffer);
			continue;
		}
		/* Our callers may hold all the rest of the pool, so insist on one buffer. */
		channel->waiter.urgent = !channel->bounces;
		channel->waiter.size = piece->bounce_size;
		channel->waiter.ready = buffer_ready;
		channel->waiting = true;
		buffer_wait(&channel->waiter);
	}
}

void bounce_plan(struct piece *piece, uint64_t most)
{
	uint64_t block_size = piece->channel->block_size;
	uint64_t with_md = block_size + separate_md_size(&piece->channel->bdev->info);

	piece->io.blocks = GYRE_MIN(most, GYRE_MAX(BOUNCE_SIZE / with_md, 1));
	piece->iov[0].iov_len = piece->io.blocks * block_size;
	piece->io.iovcnt = 1;
	piece->bounce_size = piece->io.blocks * with_md;
	piece->metadata = piece->ext.metadata;
}

void bounce_start(struct piece *piece)
{
	gyre_bdev_park(&piece->channel->starved, &piece->io);
	feed_starved(piece->channel);
}

uint16_t bounce_end(struct piece *piece)
{
	struct channel *channel = piece->channel;
	uint16_t status = piece->io.status;

	if (!status && piece->io.op == GYRE_BDEV_READ) {
		if (piece->parent->op == GYRE_BDEV_READ)
			deliver(piece);
		else if (!is_equal(piece))
			status = GYRE_STATUS_COMPARE_FAILURE | GYRE_STATUS_DNR;
	}

	/* The wait starts again, since it may now be urgent. */
	if (channel->waiting)
		buffer_cancel(&channel->waiter);
	channel->waiting = false;
	buffer_put(piece->iov[0].iov_base, piece->bounce_size);
	channel->bounces--;
	piece->bounce_size = 0;
	feed_starved(channel);
	return status;
}
