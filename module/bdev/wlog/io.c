/* The I/O path. Requests move to the home core, which has the log and its index. */
#include "wlog.h"

#include <string.h>

static struct gyre_bdev_request *request_of(struct gyre_work *work)
{
	return gyre_container_of(work, struct gyre_bdev_request, work);
}

static struct wlog *wlog_of(const struct gyre_bdev_request *request)
{
	return (struct wlog *)(uintptr_t)request->scratch[WLOG_DEVICE];
}

void wlog_init_legs(struct wlog *wlog, struct leg *legs, struct gyre_work_queue *idle)
{
	for (struct leg *leg = legs; leg < legs + LEGS; leg++) {
		*leg = (struct leg){ .wlog = wlog };
		gyre_bdev_park(idle, &leg->io);
	}
}

void wlog_complete_all(struct gyre_work_queue *requests, uint16_t status)
{
	for (struct gyre_bdev_request *request; (request = gyre_bdev_unpark(requests));)
		wlog_complete(request, status);
}

uint64_t wlog_index(struct wlog *wlog, uint64_t from, uint64_t to,
		    void (*apply)(struct block_index *index, uint64_t lba, uint32_t sector))
{
	uint64_t count = 0;

	for (; from < to; from = logfile_next(&wlog->log, from)) {
		const struct record *record = logfile_record(&wlog->log, from);

		for (uint32_t block = 0; block < record->bytes / wlog->log.block_size; block++)
			apply(&wlog->index, record->lba + block, wlog_sector(wlog, from, block));
		count += !!record->bytes;
	}
	return count;
}

/* Copies the blocks that the log has into a read's buffer, and counts them. */
static uint64_t overlay(const struct wlog *wlog, const struct gyre_bdev_request *request)
{
	uint64_t found = 0;

	for (uint64_t i = 0; i < request->blocks; i++) {
		uint32_t sector = index_find(&wlog->index, request->cursor + i);

		if (sector)
			memcpy((char *)request->iov->iov_base + i * wlog->log.block_size,
			       logfile_record(&wlog->log, sector), wlog->log.block_size);
		found += !!sector;
	}
	return found;
}

static void read_base(struct gyre_work *work)
{
	struct gyre_bdev_request *request = request_of(work);

	gyre_bdev_forward(wlog_of(request)->base, request, request->cursor);
}

static void mixed_read_done(struct gyre_bdev_request *io)
{
	struct leg *leg = gyre_container_of(io, struct leg, io);
	struct wlog *wlog = leg->wlog;

	overlay(wlog, leg->parent);
	wlog_complete(leg->parent, io->status);
	gyre_bdev_park(&wlog->idle, io);
	wlog->mixed_reads--;
	drain_advance(wlog);
	wlog_resume_reads(wlog);
}

/* No block leaves the index during such a read, which may have fetched older data from the base. */
void wlog_resume_reads(struct wlog *wlog)
{
	while (wlog->reads.head && wlog->idle.head && wlog->drain.phase != DRAIN_RETIRING) {
		struct leg *leg = gyre_container_of(gyre_bdev_unpark(&wlog->idle), struct leg, io);

		leg->parent = gyre_bdev_unpark(&wlog->reads);
		wlog->mixed_reads++;
		gyre_bdev_child_submit(wlog->base, &leg->io, leg->parent, leg->parent->cursor,
				       mixed_read_done);
	}
}

static void start_read(struct wlog *wlog, struct gyre_bdev_request *request)
{
	uint64_t found = overlay(wlog, request);

	wlog->counts.log_reads += !!found;
	if (!found) {
		gyre_bdev_move(request->scratch[WLOG_ORIGIN], request, read_base);
	} else if (found == request->blocks) {
		wlog_complete(request, GYRE_STATUS_SUCCESS);
	} else {
		gyre_bdev_park(&wlog->reads, request);
		wlog_resume_reads(wlog);
	}
}

void wlog_resume_writes(struct wlog *wlog)
{
	if (wlog->committer.broken)
		wlog_complete_all(&wlog->stalled, GYRE_STATUS_WRITE_FAULT);
	while (wlog->stalled.head) {
		const struct gyre_bdev_request *request = request_of(wlog->stalled.head);
		uint32_t bytes = request->blocks * wlog->log.block_size;

		if (!logfile_append(&wlog->log, &wlog->ring, request->cursor,
				    request->iov->iov_base, bytes))
			break;
		gyre_work_push(&wlog->committer.appended, gyre_work_pop(&wlog->stalled));
		wlog->counts.logged_writes++;
		wlog->counts.logged_bytes += bytes;
	}
	committer_kick(wlog);
}

static void arrive(struct gyre_work *work)
{
	struct gyre_bdev_request *request = request_of(work);
	struct wlog *wlog = wlog_of(request);

	if (request->op == GYRE_BDEV_READ) {
		start_read(wlog, request);
	} else if (request->op == GYRE_BDEV_WRITE) {
		gyre_bdev_park(&wlog->stalled, request);
		wlog_resume_writes(wlog);
		wlog->counts.stalls += !!wlog->stalled.head;
	} else {
		gyre_bdev_park(&wlog->drain.clears, request);
		drain_advance(wlog);
	}
}

void wlog_submit(void *device, void *core, struct gyre_bdev_request *request)
{
	struct wlog *wlog = device;

	if (request->op == GYRE_BDEV_RESET) {
		gyre_bdev_forward(wlog->base, request, 0);
		return;
	}
	request->scratch[WLOG_DEVICE] = (uintptr_t)wlog;
	request->scratch[WLOG_ORIGIN] = gyre_core_current();
	gyre_bdev_move(wlog->home, request, arrive);
}
