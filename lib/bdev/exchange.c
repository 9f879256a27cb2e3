/*
 * Compare-and-write, by mail alone, so that plain I/O takes no lock. Core 0 gives a bdev's pairs
 * their turns. In its turn a pair has every core hold its blocks, runs on its own core, and has
 * them released. All that it needs is in the bdev and its channels, so it cannot fail for memory.
 */
#include "bdev/core.h"

/* What the caller's write has in its scratch. */
struct __attribute__((may_alias)) pair {
	struct gyre_bdev_request *compare;
	struct gyre_bdev_handle *handle;
	struct exchange *exchange;
	unsigned int core;
};
_Static_assert(sizeof(struct pair) <= sizeof(((struct gyre_bdev_request *)0)->scratch),
	       "a pair fits in a request");

static void next_turn(struct exchange *exchange);

static struct pair *pair_of(struct gyre_bdev_request *write)
{
	return (struct pair *)write->scratch;
}

static struct gyre_bdev_request *write_of(struct gyre_work *work)
{
	return gyre_container_of(work, struct gyre_bdev_request, work);
}

static struct exchange *exchange_of(const struct channel *channel)
{
	return (struct exchange *)&channel->bdev->exchange;
}

static void mail_one(unsigned int core, struct gyre_work *work, void (*fn)(struct gyre_work *))
{
	work->fn = fn;
	gyre_send(core, work);
}

static void mail_all(struct exchange *exchange, void (*fn)(struct gyre_work *))
{
	const struct gyre_bdev *bdev = gyre_container_of(exchange, struct gyre_bdev, exchange);
	unsigned int cores = bdev->cores;

	exchange->cores_left = cores;
	for (unsigned int core = 0; core < cores; core++)
		mail_one(core, &bdev->channels[core].exchange_mail, fn);
}

static void finish(struct gyre_work *work)
{
	struct gyre_bdev_request *write = write_of(work);
	struct gyre_bdev_lane *lane = write->lane;

	write->done(write);
	lane_put(lane);
}

static void end_turn(struct gyre_work *work)
{
	const struct pair *pair = pair_of(write_of(work));

	next_turn(pair->exchange);
	mail_one(pair->core, work, finish); /* last, since it lets the bdev go */
}

static void release_here(struct gyre_work *work)
{
	struct channel *channel = gyre_container_of(work, struct channel, exchange_mail);
	struct exchange *exchange = exchange_of(channel);

	channel->shortcut_mask = UINT8_MAX;
	hold_end(channel, &channel->exchange_hold);
	if (!--exchange->cores_left)
		mail_one(0, &exchange->pair->work, end_turn);
}

static void run(struct exchange *exchange, const struct gyre_bdev_request *half,
		void (*done)(struct gyre_bdev_request *))
{
	memcpy(&exchange->io, half, offsetof(struct gyre_bdev_request, status));
	exchange->io.done = done;
	gyre_bdev_submit(pair_of(exchange->pair)->handle, &exchange->io);
}

static void concluded(struct gyre_bdev_request *io)
{
	struct exchange *exchange = gyre_container_of(io, struct exchange, io);

	exchange->pair->status = io->status;
	mail_all(exchange, release_here);
}

static void compared(struct gyre_bdev_request *io)
{
	struct exchange *exchange = gyre_container_of(io, struct exchange, io);

	pair_of(exchange->pair)->compare->status = io->status;
	if (io->status)
		concluded(io);
	else
		run(exchange, exchange->pair, concluded);
}

static void held_everywhere(struct gyre_work *work)
{
	const struct pair *pair = pair_of(write_of(work));

	run(pair->exchange, pair->compare, compared);
}

static void held_here(struct hold *hold)
{
	struct exchange *exchange =
		exchange_of(gyre_container_of(hold, struct channel, exchange_hold));

	if (!--exchange->cores_left)
		mail_one(pair_of(exchange->pair)->core, &exchange->pair->work, held_everywhere);
}

static void hold_here(struct gyre_work *work)
{
	struct channel *channel = gyre_container_of(work, struct channel, exchange_mail);
	struct exchange *exchange = exchange_of(channel);
	const struct gyre_bdev_request *write = exchange->pair;

	channel->exchange_hold = (struct hold){
		.first = write->lba,
		.end = write->lba + write->blocks,
		.exempt = &exchange->io,
		.in_force = held_here,
	};
	channel->shortcut_mask = 0; /* a write that parks is not consumed at once */
	hold_begin(channel, &channel->exchange_hold);
}

static void next_turn(struct exchange *exchange)
{
	exchange->pair = gyre_bdev_unpark(&exchange->waiting);
	if (exchange->pair)
		mail_all(exchange, hold_here);
}

static void await_turn(struct gyre_work *work)
{
	struct exchange *exchange = pair_of(write_of(work))->exchange;

	gyre_work_push(&exchange->waiting, work);
	if (!exchange->pair)
		next_turn(exchange);
}

void gyre_bdev_compare_and_write(struct gyre_bdev_handle *handle, struct gyre_bdev_request *compare,
				 struct gyre_bdev_request *write)
{
	unsigned int core = gyre_core_current();
	struct gyre_bdev_lane *lane = &handle->lanes[core];

	write->lane = lane->relief ? lane->relief : lane;
	write->lane->refs++;
	*pair_of(write) = (struct pair){ compare, handle, &handle->bdev->exchange, core };
	if (compare->op == GYRE_BDEV_COMPARE && write->op == GYRE_BDEV_WRITE &&
	    compare->lba == write->lba && compare->blocks == write->blocks) {
		mail_one(0, &write->work, await_turn);
		return;
	}
	compare->status = write->status = GYRE_STATUS_INVALID_FIELD | GYRE_STATUS_DNR;
	mail_one(core, &write->work, finish);
}
