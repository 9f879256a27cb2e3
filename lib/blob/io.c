/* An open blob as a bdev. This runs on the reactors, and asks the worker for what has to wait. */
#include "blob/core.h"

#define REFUSED(status) (GYRE_STATUS_##status | GYRE_STATUS_DNR)

/* The child that zeroes what an unmap or write-zeroes does not give back. */
struct zeroing {
	struct gyre_bdev_request io;
	struct gyre_bdev_request *parent;
};

static void blob_submit(void *device, void *core, struct gyre_bdev_request *request);
static void zero_on(struct gyre_bdev_request *request, uint16_t status);

static struct gyre_bdev_request *request_of(struct gyre_work *work)
{
	return gyre_container_of(work, struct gyre_bdev_request, work);
}

static uint64_t base_lba(const struct gyre_blob_store *store, uint32_t entry, uint64_t lba)
{
	return cluster_lba(store, entry) | (lba & ((1U << store->shift) - 1));
}

static void forward(const struct gyre_blob *blob, struct gyre_bdev_request *request, uint32_t entry)
{
	gyre_bdev_forward(blob->store->io, request, base_lba(blob->store, entry, request->cursor));
}

/* Whether FUA on the base is not enough, because a crash could lose the map. */
static bool awaits_commit(const struct gyre_blob *blob, const struct gyre_bdev_request *request,
			  uint32_t entry)
{
	return (request->flags & GYRE_BDEV_FUA) && ((entry & ENTRY_NEW) || blob->store->unsettled);
}

static void flush_base(const struct gyre_blob *blob, struct gyre_bdev_request *request)
{
	gyre_bdev_forward(blob->store->io, request, 0);
}

static void resume(struct gyre_work *work)
{
	struct gyre_bdev_request *request = request_of(work);
	const struct errand *errand = errand_of(request);

	if (errand->status)
		gyre_bdev_complete(request, errand->status);
	else if (request->op == GYRE_BDEV_FLUSH)
		flush_base(errand->blob, request);
	else
		blob_submit(errand->blob, NULL, request);
}

static void read_zeroes(const struct gyre_blob *blob, struct gyre_bdev_request *request)
{
	struct gyre_iov_cursor data = { request->iov, 0 };
	uint16_t status = GYRE_STATUS_SUCCESS;

	if (request->op == GYRE_BDEV_READ)
		gyre_iov_zero(&data, request->blocks * blob->store->block_size);
	for (uint32_t i = 0; request->op == GYRE_BDEV_COMPARE && i < request->iovcnt; i++)
		if (!gyre_is_zero(request->iov[i].iov_base, request->iov[i].iov_len))
			status = REFUSED(COMPARE_FAILURE);
	gyre_bdev_complete(request, status);
}

static void start_read(struct gyre_blob *blob, struct gyre_bdev_request *request, uint32_t index)
{
	uint32_t entry = blob->table->entries[index];

	if (entry == ENTRY_NONE)
		entry = entry_inherited(blob, index);
	if (is_cluster(entry))
		forward(blob, request, entry);
	else
		read_zeroes(blob, request);
}

static void start_write(struct gyre_blob *blob, struct gyre_bdev_request *request, uint32_t index)
{
	uint32_t entry;

	errand_of(request)->at = request->cursor;
	while (!is_cluster(entry = blob->table->entries[index])) {
		if ((entry == ENTRY_NONE && entry_inherited(blob, index)) ||
		    !stock_give(blob, index, entry)) {
			worker_ask(blob, request, NEED_CLUSTER, resume);
			return;
		}
	}
	if (awaits_commit(blob, request, entry))
		worker_ask(blob, request, NEED_COMMIT, resume);
	else
		forward(blob, request, entry);
}

static void resume_zeroing(struct gyre_work *work)
{
	zero_on(request_of(work), errand_of(request_of(work))->status);
}

static void zeroing_done(struct gyre_bdev_request *io)
{
	zero_on(gyre_container_of(io, struct zeroing, io)->parent, io->status);
}

/* Starts on the request's next cluster. False if that reads as zeroes already. */
static bool zero_cluster(struct gyre_bdev_request *request)
{
	struct errand *errand = errand_of(request);
	struct gyre_blob *blob = errand->blob;
	const struct gyre_blob_store *store = blob->store;
	uint32_t index = errand->at >> store->shift, entry = blob->table->entries[index];
	uint64_t end = GYRE_MIN(request->cursor + request->blocks, (index + 1ULL) << store->shift);
	struct gyre_bdev_request *io = &errand->zeroing->io;

	if (end - errand->at == 1U << store->shift && releases_clusters(blob)) {
		worker_ask(blob, request, NEED_RELEASE, resume_zeroing);
	} else if (entry == ENTRY_NONE && entry_inherited(blob, index)) {
		worker_ask(blob, request, NEED_CLUSTER, resume_zeroing);
	} else if (!is_cluster(entry)) {
		errand->at = end;
		return false;
	} else if (awaits_commit(blob, request, entry)) {
		worker_ask(blob, request, NEED_COMMIT, resume_zeroing);
	} else {
		*io = (struct gyre_bdev_request){ .done = zeroing_done,
						  .op = GYRE_BDEV_WRITE_ZEROES,
						  .flags = request->flags & GYRE_BDEV_FUA,
						  .lba = base_lba(store, entry, errand->at),
						  .blocks = end - errand->at };
		errand->at = end;
		gyre_bdev_submit(store->io, io);
	}
	return true;
}

static void zero_on(struct gyre_bdev_request *request, uint16_t status)
{
	const struct errand *errand = errand_of(request);
	struct zeroing *zeroing = errand->zeroing;
	struct gyre_bdev *bdev = errand->blob->bdev;

	while (!status && errand->at < request->cursor + request->blocks)
		if (zero_cluster(request))
			return;
	gyre_bdev_complete(request, status);
	gyre_bdev_child_put(bdev, zeroing);
}

static void start_zeroing(struct gyre_blob *blob, struct gyre_bdev_request *request)
{
	struct zeroing *zeroing = gyre_bdev_child_get(blob->bdev, request);

	if (!zeroing)
		return;
	zeroing->parent = request;
	*errand_of(request) =
		(struct errand){ .blob = blob, .zeroing = zeroing, .at = request->cursor };
	zero_on(request, GYRE_STATUS_SUCCESS);
}

static __attribute__((noinline)) void start_any(struct gyre_blob *blob,
						struct gyre_bdev_request *request)
{
	const struct gyre_blob_store *store = blob->store;
	uint32_t index = request->cursor >> store->shift;

	if (request->op == GYRE_BDEV_FLUSH && needs_commit(store))
		worker_ask(blob, request, NEED_COMMIT, resume);
	else if (request->op == GYRE_BDEV_FLUSH)
		flush_base(blob, request);
	/* It may have been parked while the blob shrank. */
	else if ((request->cursor + request->blocks - 1) >> store->shift >= blob->table->clusters)
		gyre_bdev_complete(request, REFUSED(LBA_OUT_OF_RANGE));
	else if (request->op == GYRE_BDEV_READ || request->op == GYRE_BDEV_COMPARE)
		start_read(blob, request, index);
	else if (blob->flags & BLOB_READ_ONLY)
		gyre_bdev_complete(request, REFUSED(WRITE_PROTECTED));
	else if (request->op == GYRE_BDEV_WRITE)
		start_write(blob, request, index);
	else
		start_zeroing(blob, request);
}

static void blob_submit(void *device, void *core, struct gyre_bdev_request *request)
{
	struct gyre_blob *blob = device;
	const struct table *table = blob->table;
	uint64_t index = request->cursor >> blob->store->shift;
	bool plain = request->op == GYRE_BDEV_READ ||
		     (request->op == GYRE_BDEV_WRITE && !request->flags &&
		      !(blob->flags & BLOB_READ_ONLY));
	uint32_t entry = plain && index < table->clusters ? table->entries[index] : ENTRY_NONE;

	if (gyre_likely(is_cluster(entry)))
		forward(blob, request, entry);
	else
		start_any(blob, request);
}

static int blob_closed(void *device, struct gyre_error *err)
{
	((struct gyre_blob *)device)->bdev = NULL;
	return 0;
}

static void blob_describe(void *device, struct gyre_json_writer *writer)
{
	struct gyre_blob *blob = device;

	if (blob->describe)
		blob->describe(blob, writer);
}

const struct gyre_bdev_driver blob_driver = {
	.size = sizeof(blob_driver),
	.name = "blob",
	.submit = blob_submit,
	.destroy = blob_closed,
	.describe = blob_describe,
	.child_size = sizeof(struct zeroing),
};
