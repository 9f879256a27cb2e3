/* The I/O path of RAID 1. */
#include "mirror.h"

#define ABORT_RETRIES 3 /* for each member */

/* One request, and its children. */
struct operation {
	struct mirror *mirror;
	struct mirror_core *core;
	struct gyre_bdev_request *parent;
	struct range range; /* its link also serves to wait for the clerk */
	uint32_t failed, succeeded;
	unsigned int pending, retries;
	unsigned int failed_commits; /* when it began */
	uint16_t status;
	struct leg {
		struct gyre_bdev_request io;
		struct operation *op;
		unsigned int slot;
	} legs[];
};

static struct operation *operation_of(struct gyre_work *work)
{
	return gyre_container_of(work, struct operation, range.granted);
}

static void finish(struct operation *op, uint16_t status)
{
	gyre_bdev_complete(op->parent, status);
	gyre_bdev_child_put(op->mirror->raid->bdev, op);
}

/* The slot must have been seen in use since this core last passed its loop top. */
static void leg_submit(struct operation *op, struct leg *leg, unsigned int slot,
		       const struct gyre_bdev_request *model,
		       void (*done)(struct gyre_bdev_request *io))
{
	const struct raid *raid = op->mirror->raid;

	leg->op = op;
	leg->slot = slot;
	gyre_bdev_child_submit(raid->members[slot].handle, &leg->io, model,
			       raid->data_offset + op->parent->cursor, done);
}

static bool reads_suspect_blocks(const struct operation *op)
{
	const struct mirror *mirror = op->mirror;
	uint64_t lba = op->parent->cursor;

	if (gyre_likely(!mirror->suspects))
		return false;
	for (unsigned int i = region_of(mirror, lba);
	     i <= region_of(mirror, lba + op->parent->blocks - 1); i++)
		if (mirror->regions[i].suspicion != REGION_AGREED)
			return true;
	return false;
}

/* The member with the fewest reads in flight. Equals take turns. */
static unsigned int least_busy(struct mirror_core *core, uint32_t candidates)
{
	unsigned int best = __builtin_ctz(candidates);

	for_each_slot(slot, candidates)
		if (core->reads[slot] < core->reads[best] ||
		    (core->reads[slot] == core->reads[best] && best <= core->last_read &&
		     slot > core->last_read))
			best = slot;
	return core->last_read = best;
}

static void read_done(struct gyre_bdev_request *io);

static void read_start(struct operation *op)
{
	uint32_t candidates = mirror_roles(op->mirror).in_sync & ~op->failed;
	unsigned int slot;

	if (gyre_unlikely(!candidates)) {
		finish(op, op->status);
		return;
	}
	slot = reads_suspect_blocks(op) ? (unsigned int)__builtin_ctz(candidates)
					: least_busy(op->core, candidates);
	op->core->reads[slot]++;
	leg_submit(op, op->legs, slot, op->parent, read_done);
}

/* The worker reads the blocks again, since the caller's buffer may not stay as it was filled. */
static void ask_for_repair(const struct operation *op)
{
	struct repair *repair = &op->core->repair;

	if (repair->pending)
		return;
	repair->members = op->failed;
	repair->lba = op->parent->cursor;
	repair->blocks = op->parent->blocks;
	repair->pending = true;
	mirror_summon(op->mirror);
}

static void read_done(struct gyre_bdev_request *io)
{
	struct leg *leg = gyre_container_of(io, struct leg, io);
	struct operation *op = leg->op;

	op->core->reads[leg->slot]--;
	if (gyre_unlikely(io->status)) {
		op->failed |= slot_bit(leg->slot);
		op->status = io->status;
		read_start(op);
		return;
	}
	if (gyre_unlikely(op->failed))
		ask_for_repair(op);
	finish(op, GYRE_STATUS_SUCCESS);
}

/* Calls then after the clerk's next round; or fails, if the superblocks cannot be written. */
static void await_clerk(struct operation *op, void (*then)(struct gyre_work *work))
{
	if (op->failed_commits != op->mirror->failed_commits) {
		finish(op, GYRE_STATUS_WRITE_FAULT);
		return;
	}
	op->range.granted.fn = then;
	gyre_work_push(&op->core->uncommitted, &op->range.granted);
	mirror_summon(op->mirror);
}

static void acknowledge(struct gyre_work *work)
{
	struct operation *op = operation_of(work);

	if (gyre_unlikely(op->mirror->recorded & ~op->succeeded))
		await_clerk(op, acknowledge);
	else
		finish(op, GYRE_STATUS_SUCCESS);
}

/* When no member in sync took it, the request fails and the members stay. */
static void write_settle(struct operation *op)
{
	const struct gyre_bdev_request *parent = op->parent;
	bool failed = parent->op == GYRE_BDEV_RESET && op->failed;

	if (gyre_unlikely(op->failed) && !failed)
		failed = !mirror_drop(op->mirror, op->failed, op->succeeded,
				      gyre_status_text(op->status));
	if (parent->op < GYRE_BDEV_FLUSH) {
		if (failed)
			mirror_suspect(op->mirror, parent->cursor, parent->blocks);
		range_release(&op->mirror->writes, &op->range);
	}
	if (failed || parent->op == GYRE_BDEV_RESET)
		finish(op, op->status);
	else
		acknowledge(&op->range.granted);
}

static void write_done(struct gyre_bdev_request *io);

static void write_leg(struct operation *op, unsigned int slot)
{
	const struct gyre_bdev_request *model = op->parent;
	struct gyre_bdev_request stronger;

	if (gyre_unlikely(op->mirror->force_fua || op->mirror->zero_unmaps)) {
		stronger = *model;
		model = &stronger;
		if (op->mirror->force_fua)
			stronger.flags |= GYRE_BDEV_FUA;
		if (stronger.op == GYRE_BDEV_UNMAP &&
		    gyre_bdev_get_info(op->mirror->raid->bdev)->unmap_zeroes)
			stronger.op = GYRE_BDEV_WRITE_ZEROES;
	}
	op->pending++;
	leg_submit(op, &op->legs[slot], slot, model, write_done);
}

static void write_done(struct gyre_bdev_request *io)
{
	struct leg *leg = gyre_container_of(io, struct leg, io);
	struct operation *op = leg->op;

	if (gyre_likely(!io->status)) {
		op->succeeded |= slot_bit(leg->slot);
	} else if (gyre_status_is_abort(io->status) &&
		   mirror_writable(op->mirror) & slot_bit(leg->slot) &&
		   op->retries++ < ABORT_RETRIES * op->mirror->raid->count) {
		write_leg(op, leg->slot);
	} else {
		op->failed |= slot_bit(leg->slot);
		op->status = io->status;
	}
	if (!--op->pending)
		write_settle(op);
}

static void write_everywhere(struct gyre_work *work)
{
	struct operation *op = operation_of(work);

	for_each_slot(slot, mirror_writable(op->mirror))
		write_leg(op, slot);
}

/* Whether the superblocks already say that these blocks may be being written. */
static bool declare_intent(struct mirror *mirror, uint64_t lba, uint64_t blocks)
{
	bool durable = true;

	for (unsigned int i = region_of(mirror, lba); i <= region_of(mirror, lba + blocks - 1);
	     i++) {
		struct region *region = &mirror->regions[i];

		if (gyre_unlikely(!region->touched))
			region->touched = true;
		if (gyre_unlikely(!region->open)) {
			region->wanted = true;
			durable = false;
		}
	}
	return durable;
}

static void write_start(struct gyre_work *work)
{
	struct operation *op = operation_of(work);
	const struct gyre_bdev_request *parent = op->parent;
	struct mirror *mirror = op->mirror;

	if (mirror->raid->superblock && !declare_intent(mirror, parent->cursor, parent->blocks)) {
		await_clerk(op, write_start);
		return;
	}
	/* Members could finish overlapping writes in different orders. */
	op->range.granted.fn = write_everywhere;
	range_acquire(&mirror->writes, &op->range, parent->cursor, parent->blocks);
}

static void mirror_submit(void *device, void *core, struct gyre_bdev_request *request)
{
	struct raid *raid = device;
	struct operation *op = gyre_bdev_child_get(raid->bdev, request);

	if (gyre_unlikely(!op))
		return;
	*op = (struct operation){ .mirror = raid->mirror,
				  .core = core,
				  .parent = request,
				  .failed_commits = raid->mirror->failed_commits };
	if (request->op == GYRE_BDEV_READ)
		read_start(op);
	else if (request->op < GYRE_BDEV_FLUSH)
		write_start(&op->range.granted);
	else
		write_everywhere(&op->range.granted);
}

static int wake_core(void *bdev)
{
	struct mirror_core *core = gyre_bdev_core_state(bdev, gyre_core_current());
	struct gyre_work_queue queue = core->uncommitted;

	core->uncommitted = (struct gyre_work_queue){ 0 };
	for (struct gyre_work *work; (work = gyre_work_pop(&queue));)
		work->fn(work);
	return 0;
}

void mirror_wake_cores(struct mirror *mirror)
{
	if (mirror->raid->bdev)
		gyre_run_on_all(wake_core, mirror->raid->bdev);
}

static void alarm_rings(void *mirror)
{
	mirror_summon(mirror);
}

static int core_init(void *device, void *state, struct gyre_error *err)
{
	struct mirror_core *core = state;

	if (gyre_core_current())
		return 0;
	core->timer = gyre_timer_create(alarm_rings, ((struct raid *)device)->mirror);
	return core->timer ? 0 : gyre_fail_nomem(err);
}

static void core_exit(void *device, void *state)
{
	gyre_timer_destroy(((struct mirror_core *)state)->timer);
}

void mirror_fill_driver(struct raid *raid, struct gyre_bdev_info *info)
{
	raid->driver.submit = mirror_submit;
	raid->driver.child_size = sizeof(struct operation) + raid->count * sizeof(struct leg);
	raid->driver.core_size = sizeof(struct mirror_core);
	raid->driver.core_init = core_init;
	raid->driver.core_exit = core_exit;
	/* The block layer then reads to compare, and a read can be retried. */
	info->ops &= ~GYRE_BDEV_OP_BIT(GYRE_BDEV_COMPARE);
}
