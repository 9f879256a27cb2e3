/* The I/O path. On the home core, workers take requests a block or a run at a time. */
#include "dedup.h"

#include <isa-l/crc64.h>
#include <string.h>

static void hand_out(struct dedup *dedup);
static void look_up(struct worker *worker);

static struct worker *worker_of(struct gyre_bdev_request *io)
{
	return gyre_container_of(io, struct worker, io);
}

static void finish(struct worker *worker, uint16_t status)
{
	struct gyre_bdev_request *request = worker->request;

	if (status)
		request->scratch[DEDUP_STATUS] = status;
	request->scratch[DEDUP_BLOCKS_LEFT] -= worker->count;
	if (!request->scratch[DEDUP_BLOCKS_LEFT])
		dedup_complete(request, request->scratch[DEDUP_STATUS]);
	gyre_bdev_park(&worker->dedup->idle, &worker->io);
}

static void transfer(struct worker *worker, unsigned int op, void *data,
		     void (*done)(struct gyre_bdev_request *io))
{
	const struct store *store = &worker->dedup->store;

	worker->iov = (struct iovec){ data, (size_t)worker->count * DEDUP_BLOCK };
	worker->io.op = op;
	worker->io.lba = slot_lba(store, worker->slot);
	worker->io.blocks = (uint64_t)worker->count * store->scale;
	worker->io.done = done;
	worker->dedup->transfers++;
	gyre_bdev_submit(store->base, &worker->io);
}

static struct worker *end_transfer(struct gyre_bdev_request *io)
{
	worker_of(io)->dedup->transfers--;
	return worker_of(io);
}

static void fetched(struct gyre_bdev_request *io)
{
	struct worker *worker = end_transfer(io);

	for (uint32_t i = 0; i < worker->count; i++)
		slots_put(&worker->dedup->store.slots, worker->slot + i);
	finish(worker, io->status);
	hand_out(worker->dedup);
}

static void fetch(struct worker *worker)
{
	worker->slot = worker->dedup->store.map[worker->block];
	if (!worker->slot) {
		memset(worker->data, 0, (size_t)worker->count * DEDUP_BLOCK);
		finish(worker, GYRE_STATUS_SUCCESS);
		return;
	}
	for (uint32_t i = 0; i < worker->count; i++)
		worker->dedup->store.slots.table[worker->slot + i].users++;
	transfer(worker, GYRE_BDEV_READ, worker->data, fetched);
}

static void filled(struct gyre_bdev_request *io)
{
	struct worker *worker = end_transfer(io);
	struct dedup *dedup = worker->dedup;
	struct gyre_work_queue followers = worker->followers;

	worker->followers.head = NULL;
	dedup->filling[worker - dedup->workers] = 0;
	dedup->replacing -= worker->replaces;
	if (io->status) {
		slots_put(&dedup->store.slots, worker->slot);
	} else {
		commit_remap(dedup, worker->block, worker->slot);
		dedup->counts.stored_blocks++;
	}
	finish(worker, io->status);
	while ((io = gyre_bdev_unpark(&followers)))
		look_up(worker_of(io));
	hand_out(dedup);
}

static void fill_new_slot(struct worker *worker)
{
	struct dedup *dedup = worker->dedup;
	struct slots *slots = &dedup->store.slots;
	bool may;

	worker->replaces = slots->table[dedup->store.map[worker->block]].users == 1;
	may = worker->replaces || slots->used - dedup->replacing < dedup_capacity(dedup);
	worker->slot = may ? slots_take(slots, worker->fingerprint) : 0;
	if (worker->slot) {
		dedup->filling[worker - dedup->workers] = worker->slot;
		dedup->replacing += worker->replaces;
		/* The caller's data can change in flight, and a mirror must keep one version. */
		memcpy(worker->buffer, worker->data, DEDUP_BLOCK);
		transfer(worker, GYRE_BDEV_WRITE, worker->buffer, filled);
	} else if (may && slots->used < slots->count) {
		gyre_bdev_park(&dedup->starved, &worker->io);
		commit_soon(dedup, NULL);
	} else if (dedup->transfers) {
		gyre_bdev_park(&dedup->doubtful, &worker->io);
	} else {
		dedup->counts.refusals++;
		finish(worker, GYRE_STATUS_CAPACITY_EXCEEDED | GYRE_STATUS_DNR);
	}
}

/* A block that cannot be read is no match, so writing the data again puts it somewhere sound. */
static void compared(struct gyre_bdev_request *io)
{
	struct worker *worker = end_transfer(io);
	struct dedup *dedup = worker->dedup;

	if (!io->status && !memcmp(worker->buffer, worker->data, DEDUP_BLOCK)) {
		commit_remap(dedup, worker->block, worker->slot);
		dedup->counts.shared_blocks++;
		finish(worker, GYRE_STATUS_SUCCESS);
	} else {
		slots_put(&dedup->store.slots, worker->slot);
		dedup->counts.collisions += !io->status;
		worker->tries++;
		look_up(worker);
	}
	hand_out(dedup);
}

static void look_up(struct worker *worker)
{
	struct dedup *dedup = worker->dedup;

	worker->slot = slots_find(&dedup->store.slots, worker->fingerprint, worker->tries);
	if (!worker->slot) {
		fill_new_slot(worker);
		return;
	}
	for (unsigned int i = 0; i < WORKERS; i++) {
		if (dedup->filling[i] == worker->slot) {
			gyre_bdev_park(&dedup->workers[i].followers, &worker->io);
			return;
		}
	}
	dedup->store.slots.table[worker->slot].users++;
	transfer(worker, GYRE_BDEV_READ, worker->buffer, compared);
}

static void clear(struct worker *worker)
{
	for (uint32_t i = 0; i < worker->count; i++)
		commit_remap(worker->dedup, worker->block + i, 0);
	finish(worker, GYRE_STATUS_SUCCESS);
}

static void keep(struct worker *worker)
{
	if (gyre_is_zero(worker->data, DEDUP_BLOCK)) {
		worker->dedup->counts.zero_blocks++;
		clear(worker);
		return;
	}
	worker->fingerprint = crc64_ecma_refl(0, (unsigned char *)worker->data, DEDUP_BLOCK);
	worker->tries = 0;
	look_up(worker);
}

/* How many of these blocks lie one after another on the base, or are all zeroes. */
static uint32_t run_length(const uint32_t *map, uint32_t most)
{
	uint32_t count = 1;

	while (count < most && map[count] == (map[0] ? (uint64_t)map[0] + count : 0))
		count++;
	return count;
}

static void assign(struct dedup *dedup, struct worker *worker, struct gyre_bdev_request *request)
{
	uint32_t left = request->blocks - dedup->handed_out;
	void (*begin)(struct worker * worker) = clear;

	worker->request = request;
	worker->block = request->cursor + dedup->handed_out;
	worker->count = left;
	if (request->op == GYRE_BDEV_READ || request->op == GYRE_BDEV_WRITE) {
		bool reads = request->op == GYRE_BDEV_READ;

		worker->data = (char *)request->iov->iov_base + dedup->handed_out * DEDUP_BLOCK;
		worker->count = reads ? run_length(&dedup->store.map[worker->block], left) : 1;
		begin = reads ? fetch : keep;
	}
	dedup->handed_out += worker->count;
	if (worker->count == left) {
		gyre_work_pop(&dedup->requests);
		dedup->handed_out = 0;
	}
	begin(worker);
}

/* A transfer makes its slots look shared or in use, so no write is refused during one. */
static void hand_out(struct dedup *dedup)
{
	while (dedup->doubtful.head && !dedup->transfers)
		look_up(worker_of(gyre_bdev_unpark(&dedup->doubtful)));
	while (!dedup->doubtful.head && dedup->requests.head && dedup->idle.head)
		assign(dedup, worker_of(gyre_bdev_unpark(&dedup->idle)),
		       gyre_container_of(dedup->requests.head, struct gyre_bdev_request, work));
}

void dedup_feed_starved(struct dedup *dedup, uint16_t status)
{
	struct gyre_work_queue starved = dedup->starved;

	dedup->starved.head = NULL;
	for (struct gyre_bdev_request *io; (io = gyre_bdev_unpark(&starved));) {
		if (status)
			finish(worker_of(io), status);
		else
			look_up(worker_of(io));
	}
	hand_out(dedup);
}

static void arrive(struct gyre_work *work)
{
	struct gyre_bdev_request *request = gyre_container_of(work, struct gyre_bdev_request, work);
	struct dedup *dedup = (struct dedup *)(uintptr_t)request->scratch[DEDUP_DEVICE];

	if (request->op == GYRE_BDEV_FLUSH) {
		commit_soon(dedup, request);
		return;
	}
	gyre_bdev_park(&dedup->requests, request);
	hand_out(dedup);
}

void dedup_submit(void *device, void *core, struct gyre_bdev_request *request)
{
	struct dedup *dedup = device;

	if (request->op == GYRE_BDEV_RESET) {
		gyre_bdev_forward(dedup->store.base, request, 0);
		return;
	}
	request->scratch[DEDUP_DEVICE] = (uintptr_t)dedup;
	request->scratch[DEDUP_ORIGIN] = gyre_core_current();
	request->scratch[DEDUP_BLOCKS_LEFT] = request->blocks;
	request->scratch[DEDUP_STATUS] = GYRE_STATUS_SUCCESS;
	gyre_bdev_move(dedup->home, request, arrive);
}

bool dedup_io_init(struct dedup *dedup)
{
	dedup->buffers = gyre_dma_alloc((size_t)WORKERS * DEDUP_BLOCK, DEDUP_BLOCK, GYRE_ANY_NODE);
	for (size_t i = 0; dedup->buffers && i < WORKERS; i++) {
		struct worker *worker = &dedup->workers[i];

		*worker = (struct worker){ .io = { .iov = &worker->iov, .iovcnt = 1 },
					   .dedup = dedup,
					   .buffer = dedup->buffers + i * DEDUP_BLOCK };
		gyre_bdev_park(&dedup->idle, &worker->io);
	}
	return dedup->buffers;
}
