/* The I/O path: checks a request, counts it, passes it to the device, and completes it. */
#include "bdev/core.h"
#include "util/iov.h"

#include <gyre/bdev_layer.h>

#define REFUSED(status) (GYRE_STATUS_##status | GYRE_STATUS_DNR)
#define FAST		static inline __attribute__((always_inline))

_Static_assert(sizeof(void *) != 8 || sizeof(struct gyre_bdev_request) == 2 * GYRE_CACHE_LINE,
	       "a request is two cache lines");

void lane_put(struct gyre_bdev_lane *lane)
{
	if (gyre_unlikely(!--lane->refs))
		lane_emptied(lane);
}

void channel_put(struct channel *channel)
{
	if (gyre_unlikely(!--channel->active))
		quiesce_drained(channel);
}

FAST void lane_enter(struct gyre_bdev_lane *lane)
{
	lane->refs++;
	lane->channel->active++;
}

FAST void lane_leave(struct gyre_bdev_lane *lane)
{
	channel_put(lane->channel);
	lane_put(lane);
}

static void finish(struct gyre_work *work)
{
	struct gyre_bdev_request *request = gyre_container_of(work, struct gyre_bdev_request, work);
	struct gyre_bdev_lane *lane = request->lane;

	request->done(request);
	lane_leave(lane);
}

/* For a request that failed, or was forwarded. */
static void finish_along_trail(struct gyre_work *work)
{
	struct gyre_bdev_request *request = gyre_container_of(work, struct gyre_bdev_request, work);
	struct gyre_bdev_lane *first = request->lane;
	int core = gyre_core_current();

	for (uint64_t trail = request->trail; trail; trail >>= TRAIL_BITS) {
		struct gyre_bdev_lane *lane = &handles_by_id[trail & MAX_HANDLES]->lanes[core];

		if (gyre_unlikely(request->status))
			lane->channel->errors++;
		lane_leave(lane);
	}
	/* A piece's failure counts as its parent's. */
	if (gyre_unlikely(request->status) && first != &first->channel->piece_lane)
		first->channel->errors++;
	finish(work);
}

static __attribute__((noinline)) void defer_along_trail(struct gyre_bdev_request *request)
{
	request->work.fn = finish_along_trail;
	gyre_defer(&request->work);
}

void gyre_bdev_complete(struct gyre_bdev_request *request, uint16_t status)
{
	request->status = status;
	if (gyre_unlikely(status || request->trail)) {
		defer_along_trail(request);
		return;
	}
	request->work.fn = finish;
	gyre_defer(&request->work);
}

FAST uint64_t open_blocks(const struct channel *channel)
{
	return atomic_load_explicit(&channel->open_blocks, memory_order_relaxed);
}

static bool crosses_boundary(const struct channel *channel, const struct gyre_bdev_request *request)
{
	return channel->boundary &&
	       request->cursor % channel->boundary + request->blocks > channel->boundary;
}

static uint16_t check_data(const struct channel *channel, const struct gyre_bdev_request *request)
{
	uint64_t bytes = request->blocks * channel->block_size;

	if (!(request->flags & GYRE_BDEV_BORROW))
		return iov_length(request->iov, request->iovcnt) == bytes
			       ? GYRE_STATUS_SUCCESS
			       : REFUSED(DATA_SGL_LENGTH_INVALID);
	if (request->op != GYRE_BDEV_READ || bytes > GYRE_BDEV_BORROW_MAX || !channel->lends)
		return REFUSED(INVALID_FIELD);
	return GYRE_STATUS_SUCCESS;
}

static bool is_valid_ext(const struct gyre_bdev_request_ext *ext)
{
	return ext->size == sizeof(*ext) ||
	       (ext->size >= offsetof(struct gyre_bdev_request_ext, app_tag) &&
		!sized_check(gyre_bdev_request_ext, ext, NULL));
}

static uint16_t check(const struct gyre_bdev_lane *lane, const struct gyre_bdev_request *request)
{
	uint64_t size = open_blocks(lane->channel);

	if (!lane->ops || !size)
		return REFUSED(INVALID_NAMESPACE);
	if (request->op >= BDEV_OP_COUNT)
		return REFUSED(INVALID_OPCODE);
	if (!(lane->ops & GYRE_BDEV_OP_BIT(request->op)))
		return REFUSED(WRITE_PROTECTED);
	if (request->ext && (!lane->channel->bdev->info.dif.md_size || !is_valid_ext(request->ext)))
		return REFUSED(INVALID_FIELD);
	if (request->flags & ~(GYRE_BDEV_FUA | GYRE_BDEV_BORROW))
		return REFUSED(INVALID_FIELD);
	if (op_has_range(request->op) &&
	    (request->cursor > size || request->blocks > size - request->cursor))
		return REFUSED(LBA_OUT_OF_RANGE);
	return op_has_data(request->op) ? check_data(lane->channel, request) : GYRE_STATUS_SUCCESS;
}

FAST bool trail_is_full(uint64_t trail)
{
	return trail >> (TRAIL_LENGTH - 1) * TRAIL_BITS;
}

/* Whether the request's metadata has to be supplied, or its reference tags remapped. */
static bool needs_new_metadata(const struct gyre_bdev_info *info,
			       const struct gyre_bdev_request *request)
{
	if (!info->dif.md_size || !op_has_data(request->op))
		return false;
	if (!info->dif.interleaved && !(request->ext && request->ext->metadata))
		return true;
	return request->cursor != request->lba && info->dif.type && info->dif.type != 3;
}

/* Whether the device can take a valid request as it is. */
static bool fits_device(const struct channel *channel, const struct gyre_bdev_request *request)
{
	uint64_t bits = 0;

	if (device_limit(&channel->bdev->info, request->op) <
	    (op_has_range(request->op) ? request->blocks : 1))
		return false;
	if (channel->emulate_fua && request_wants_fua(request))
		return false;
	if (!op_has_data(request->op))
		return true;
	/* An older caller's extension is short, and a piece has a whole one. */
	if (request->ext && request->ext->size < sizeof(*request->ext))
		return false;
	if (crosses_boundary(channel, request))
		return false;
	if (request->flags & GYRE_BDEV_BORROW)
		return true;
	if (request->iovcnt > channel->max_segments)
		return false;
	for (uint32_t i = 0; i < request->iovcnt; i++)
		bits |= (uintptr_t)request->iov[i].iov_base | request->iov[i].iov_len;
	return !(bits & channel->misaligned);
}

void channel_hold(struct channel *channel, struct gyre_work_queue *queue,
		  struct gyre_bdev_request *request)
{
	gyre_bdev_park(queue, request);
	channel_put(channel);
}

static void admit(struct channel *channel, struct gyre_bdev_request *request)
{
	const struct job *job = job_of(request);

	if (quiesce_holds(channel, request))
		channel_hold(channel, &channel->quiesced, request);
	else if (job->started || job->bounce || trail_is_full(request->trail) ||
		 !fits_device(channel, request))
		pieces_submit(channel, request);
	else
		channel->submit(channel->device, channel->state, request);
}

void channel_readmit(struct channel *channel, struct gyre_bdev_request *request)
{
	channel->active++;
	admit(channel, request);
}

/* A lane that drains allows no operation, which brings each new request here. */
static const struct gyre_bdev_lane *divert(const struct gyre_bdev_lane *lane,
					   struct gyre_bdev_request *request)
{
	if (request->lane == lane) {
		request->lane->refs--;
		request->lane = lane->relief;
		request->lane->refs++;
	}
	return lane->relief;
}

static __attribute__((noinline)) void start_any(const struct gyre_bdev_lane *lane,
						struct gyre_bdev_request *request)
{
	struct channel *channel = lane->channel;
	uint16_t status = check(lane->relief ? divert(lane, request) : lane, request);

	if (status || (op_has_range(request->op) && !request->blocks)) {
		gyre_bdev_complete(request, status);
		return;
	}
	channel->op[request->op].ops++;
	if (op_has_range(request->op))
		channel->op[request->op].blocks += request->blocks;
	*job_of(request) = (struct job){
		.started = channel->timing ? gyre_clock() : 0,
		.bounce = needs_new_metadata(&channel->bdev->info, request),
	};
	if (!channel->qos || !op_has_data(request->op) || !qos_delays(channel->qos, request))
		admit(channel, request);
}

/* Whether a read or write is allowed, in range, and within the device's limits on its blocks. */
FAST bool has_plain_range(const struct gyre_bdev_lane *lane, unsigned int op, uint64_t lba,
			  uint64_t blocks)
{
	const struct channel *channel = lane->channel;
	uint64_t last;

	return (lane->ops & GYRE_BDEV_OP_BIT(op)) && blocks - 1 < channel->op[op].direct &&
	       !__builtin_add_overflow(lba, blocks - 1, &last) && last < open_blocks(channel) &&
	       !((lba ^ last) & channel->stretch_bits);
}

FAST bool has_plain_data(const struct channel *channel, const struct gyre_bdev_request *request,
			 unsigned int op)
{
	uint64_t bytes = request->blocks * channel->block_size;

	if (!request->flags)
		return request->iovcnt == 1 && request->iov->iov_len == bytes &&
		       !((uintptr_t)request->iov->iov_base & channel->misaligned);
	return op == GYRE_BDEV_READ && request->flags == GYRE_BDEV_BORROW && channel->lends &&
	       bytes <= GYRE_BDEV_BORROW_MAX;
}

/* Nearly all I/O is plain: a valid read or write of one buffer, or a loan, that goes whole. */
FAST void start_transfer(const struct gyre_bdev_lane *lane, struct gyre_bdev_request *request,
			 unsigned int op, uint64_t lba)
{
	struct channel *channel = lane->channel;
	uint64_t blocks = request->blocks;

	if (gyre_unlikely(request->ext || !has_plain_data(channel, request, op) ||
			  !has_plain_range(lane, op, lba, blocks))) {
		start_any(lane, request);
		return;
	}
	channel->op[op].blocks += blocks;
	channel->op[op].ops++;
	channel->submit(channel->device, channel->state, request);
}

/* With op a constant, each of the two common cases compiles to straight, short code. */
FAST void start(const struct gyre_bdev_lane *lane, struct gyre_bdev_request *request, uint64_t lba)
{
	request->cursor = lba;
	if (request->op == GYRE_BDEV_READ)
		start_transfer(lane, request, GYRE_BDEV_READ, lba);
	else if (request->op == GYRE_BDEV_WRITE)
		start_transfer(lane, request, GYRE_BDEV_WRITE, lba);
	else
		start_any(lane, request);
}

/* Only a reactor submits, and saying so spares the check. */
FAST struct gyre_bdev_lane *lane_here(struct gyre_bdev_handle *handle)
{
	int core = gyre_core_current();
	struct gyre_bdev_lane *lane;

	if (core < 0)
		__builtin_unreachable();
	lane = &handle->lanes[core];
	__asm__("" : "+r"(lane)); /* or its address is worked out twice */
	return lane;
}

FAST void submit_at(struct gyre_bdev_handle *handle, struct gyre_bdev_request *request,
		    uint64_t lba)
{
	struct gyre_bdev_lane *lane = lane_here(handle);

	lane_enter(lane);
	request->lane = lane;
	request->trail = 0;
	start(lane, request, lba);
}

void gyre_bdev_submit(struct gyre_bdev_handle *handle, struct gyre_bdev_request *request)
{
	submit_at(handle, request, request->lba);
}

void gyre_bdev_child_submit(struct gyre_bdev_handle *base, struct gyre_bdev_request *child,
			    const struct gyre_bdev_request *parent, uint64_t lba,
			    void (*done)(struct gyre_bdev_request *child))
{
	/* It keeps the parent's lba, which is what the reference tags in its data count from. */
	memcpy(child, parent, offsetof(struct gyre_bdev_request, status));
	child->done = done;
	submit_at(base, child, lba);
}

void gyre_bdev_forward(struct gyre_bdev_handle *handle, struct gyre_bdev_request *request,
		       uint64_t lba)
{
	struct gyre_bdev_lane *lane = lane_here(handle);

	lane_enter(lane);
	request->trail = request->trail << TRAIL_BITS | lane->id;
	if (gyre_likely(!trail_is_full(request->trail))) {
		start(lane, request, lba);
		return;
	}
	request->cursor = lba;
	start_any(lane, request);
}

unsigned int gyre_bdev_shortcuts(const struct gyre_bdev_handle *handle)
{
	const struct channel *channel = handle->lanes[gyre_core_current()].channel;

	return atomic_load_explicit(&channel->shortcuts, memory_order_relaxed) &
	       channel->shortcut_mask;
}
