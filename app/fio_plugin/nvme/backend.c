/* ioengine=spdk: each file is a namespace, and a job has one queue pair for each controller. */
#include "namespace.h"

#include <gyre/env.h>
#include <poll.h>

#define COMMAND_TIMEOUT (30 * GYRE_NS_PER_SEC)
/* How long a job polls in vain before it sleeps, as a reactor does. */
#define SPIN_NS (300 * GYRE_NS_PER_US)

struct nvme_job {
	struct job job;
	struct gyre_nvme_group *group;
	uint64_t last_work;
};

struct nvme_target {
	struct target target;
	struct nvme_file file;
	struct gyre_nvme_qpair *qpair;
	bool owns_qpair;
	/* fio has no use for metadata: writes store zeroes, and reads share the other half. */
	char *metadata;
	size_t metadata_half;
};

struct nvme_slot {
	struct slot slot;
	struct gyre_nvme_request request;
	struct gyre_nvme_extension extension;
};

static int nvme_measure(struct thread_data *td, const char *name, struct geometry *geometry,
			struct gyre_error *err)
{
	struct nvme_file file;
	int rc = namespace_find(td, name, &file, err);

	*geometry = file.geometry;
	controller_put(file.controller);
	return rc;
}

static int nvme_start(struct job *job, struct gyre_error *err)
{
	return gyre_nvme_group_create(&((struct nvme_job *)job)->group, err);
}

static void nvme_stop(struct job *job)
{
	gyre_nvme_group_destroy(((struct nvme_job *)job)->group);
}

static int connect_queue(struct nvme_target *target, uint64_t most_blocks, struct gyre_error *err)
{
	static const uint8_t priorities[] = { GYRE_NVME_PRIORITY_URGENT, GYRE_NVME_PRIORITY_HIGH,
					      GYRE_NVME_PRIORITY_MEDIUM, GYRE_NVME_PRIORITY_LOW };
	struct job *job = target->target.job;
	const struct options *given = job->td->eo;
	uint64_t command_blocks = GYRE_MAX(target->file.ns.max_blocks[GYRE_NVME_OP_READ], 1);
	uint64_t pieces = (most_blocks + command_blocks - 1) / command_blocks;
	struct gyre_nvme_qpair_options options = {
		.size = sizeof(options),
		.depth = GYRE_MIN(job->td->o.iodepth * pieces, UINT16_MAX),
		.timeout = COMMAND_TIMEOUT,
		.priority = given->enable_wrr ? priorities[given->wrr_priority] : 0,
	};
	int rc;

	gyre_list_for_each(struct nvme_target, other, &job->targets, target.link) {
		if (other->file.controller == target->file.controller) {
			target->qpair = other->qpair;
			return 0;
		}
	}
	rc = gyre_nvme_qpair_create(target->file.controller->ctrlr, &options, &target->qpair, err);
	if (rc)
		return gyre_fail(err, rc, "\"%s\": each job needs a queue pair: %s",
				 target->target.name, err->message);
	target->owns_qpair = true;
	gyre_nvme_group_add(((struct nvme_job *)job)->group, target->qpair);
	return 0;
}

static int nvme_open(struct target *base, struct gyre_error *err)
{
	struct nvme_target *target = (struct nvme_target *)base;
	int rc = namespace_find(base->job->td, base->name, &target->file, err);
	uint64_t most_blocks;

	if (rc)
		return rc;
	base->geometry = target->file.geometry;
	most_blocks = td_max_bs(base->job->td) / base->geometry.block_size;
	if (target->file.metadata_size) {
		/* The driver wants metadata on a dword boundary. */
		target->metadata_half = (most_blocks * target->file.metadata_size + 3) & ~3ULL;
		target->metadata = gyre_dma_alloc(2 * target->metadata_half, 0, GYRE_ANY_NODE);
		if (!target->metadata)
			return gyre_fail_nomem(err);
	}
	return connect_queue(target, most_blocks, err);
}

static void nvme_close(struct target *base)
{
	struct nvme_target *target = (struct nvme_target *)base;

	if (target->owns_qpair)
		gyre_nvme_qpair_destroy(target->qpair);
	gyre_dma_free(target->metadata);
	controller_put(target->file.controller);
}

static __attribute__((cold)) void request_failed(struct slot *slot, uint16_t status)
{
	const struct nvme_target *target = (struct nvme_target *)slot->target;
	struct gyre_error err;

	if (target->file.controller->lost)
		slot_fail_lost(slot, target->file.controller->why.message);
	else if (gyre_nvme_qpair_error(target->qpair, &err))
		slot_fail_lost(slot, err.message);
	else
		slot_fail(slot, status);
}

static void request_done(struct gyre_nvme_request *request)
{
	struct slot *slot = &gyre_container_of(request, struct nvme_slot, request)->slot;

	if (gyre_unlikely(request->status))
		request_failed(slot, request->status);
	else
		slot_finish(slot, 0);
}

/* False if the metadata has no room, as when a replayed log grows the I/Os after the start. */
static bool extend(struct nvme_slot *io, const struct nvme_target *target)
{
	const struct options *given = target->target.job->td->eo;
	size_t offset = io->slot.direction == DDIR_READ ? target->metadata_half : 0;

	io->extension = (struct gyre_nvme_extension){
		.metadata = target->metadata ? target->metadata + offset : NULL,
		.protection = target->file.protection,
		.application_tag = given->apptag,
		.application_mask = given->apptag_mask,
		.reference_tag = io->slot.lba,
	};
	io->request.extension = &io->extension;
	return io->slot.blocks * target->file.metadata_size <= target->metadata_half;
}

static void submit(struct slot *slot, bool fua)
{
	static const uint8_t ops[] = { [DDIR_READ] = GYRE_NVME_OP_READ,
				       [DDIR_WRITE] = GYRE_NVME_OP_WRITE,
				       [DDIR_TRIM] = GYRE_NVME_OP_DEALLOCATE,
				       [DDIR_SYNC] = GYRE_NVME_OP_FLUSH };
	const struct nvme_target *target = (struct nvme_target *)slot->target;
	struct nvme_slot *io = (struct nvme_slot *)slot;
	struct gyre_nvme_request *request = &io->request;
	bool has_data = slot->direction == DDIR_READ || slot->direction == DDIR_WRITE;

	request->done = request_done;
	request->ns = &target->file.ns;
	request->iov = &slot->data;
	request->lba = slot->lba;
	request->count = slot->blocks;
	request->extension = NULL;
	request->op = ops[slot->direction];
	request->flags = fua && slot->direction == DDIR_WRITE ? GYRE_NVME_REQUEST_FUA : 0;
	if (target->file.ns.metadata_size && has_data && !extend(io, target))
		slot_finish(slot, EMSGSIZE);
	else
		gyre_nvme_submit(target->qpair, request);
}

static void sleep_until(struct gyre_nvme_group *group, uint64_t now, uint64_t deadline)
{
	struct gyre_nvme_wait wait;
	struct pollfd fd;

	gyre_nvme_group_get_wait(group, &wait);
	fd = (struct pollfd){ .fd = wait.fd, .events = POLLIN };
	deadline = GYRE_MIN(GYRE_MIN(deadline, wait.deadline), now + CONTROLLER_TEND_NS);
	if (deadline > now)
		ppoll(&fd, 1, &(struct timespec){ .tv_nsec = (long)(deadline - now) }, NULL);
}

static void nvme_pump(struct job *base, uint64_t deadline)
{
	struct nvme_job *job = (struct nvme_job *)base;
	uint64_t now = gyre_clock();
	bool submits = base->pending.head;

	for (struct slot *slot; (slot = slot_pop(&base->pending));)
		submit(slot, base->td->o.sync_io);
	gyre_list_for_each(struct nvme_target, target, &base->targets, target.link) {
		if (gyre_unlikely(target->file.controller->lost))
			gyre_nvme_qpair_disconnect(target->qpair);
	}
	if (gyre_nvme_group_poll(job->group, now) || submits)
		job->last_work = now;
	else if (deadline > now && now - job->last_work > SPIN_NS)
		sleep_until(job->group, now, deadline);
	job_collect(base);
}

const struct backend backend = {
	.name = "spdk",
	.options = nvme_options,
	.options_size = sizeof(struct options),
	.job_size = sizeof(struct nvme_job),
	.target_size = sizeof(struct nvme_target),
	.slot_size = sizeof(struct nvme_slot),
	.measure = nvme_measure,
	.start = nvme_start,
	.open = nvme_open,
	.pump = nvme_pump,
	.close = nvme_close,
	.stop = nvme_stop,
};
