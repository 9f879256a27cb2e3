/* Where every command enters and leaves the core, and the short way of plain reads and writes. */
#include "nvmf/io.h"

#include "nvmf/admin.h"
#include "nvmf/reservation.h"

#define STATUS_CRD1	  0x0800
#define STATUS_TYPE_MASK  0x700
#define STATUS_TYPE_MEDIA 0x200

static inline void begin(struct nvmf_request *request)
{
	struct nvmf_qpair *qpair = request->qpair;

	qpair->holds++;
	if (++qpair->sq_head >= qpair->depth)
		qpair->sq_head = 0;
	request->completion.result = 0;
}

static inline void respond(struct nvmf_request *request, uint16_t status)
{
	struct nvmf_qpair *qpair = request->qpair;

	request->completion.sqhd = qpair->flow_control ? qpair->sq_head : GYRE_NVME_SQHD_NO_FLOW;
	request->completion.sqid = qpair->qid;
	request->completion.cid = request->command.cid;
	request->completion.status = status << 1;
	qpair->completed++;
	qpair->ops->complete(request);
	if (gyre_unlikely(!--qpair->holds))
		nvmf_qpair_retire(qpair);
}

void nvmf_request_complete(struct nvmf_request *request, uint16_t status)
{
	struct nvmf_qpair *qpair = request->qpair;

	if (request->command.flags & GYRE_NVME_FUSE_MASK)
		nvmf_fused_leave(request);
	if (status) {
		log_debug(nvmf_log, "queue %u: opcode 0x%02x, NSID %u: %s", qpair->qid,
			  request->command.opcode, request->command.nsid, gyre_status_text(status));
		if (!(status & GYRE_STATUS_DNR) && qpair->ctrlr &&
		    atomic_load(&qpair->ctrlr->retry_delays) && atomic_load(&nvmf_settings.crdt[0]))
			status |= STATUS_CRD1;
		if ((status & STATUS_TYPE_MASK) == STATUS_TYPE_MEDIA &&
		    (status & GYRE_STATUS_CODE_MASK) != GYRE_STATUS_COMPARE_FAILURE)
			nvmf_count(&qpair->counts.media_errors, 1);
	}
	respond(request, status);
}

void nvmf_request_fail(struct nvmf_request *request, uint16_t status)
{
	begin(request);
	nvmf_request_complete(request, status);
}

static inline const struct nvmf_ns *command_ns(const struct nvmf_request *request)
{
	const struct nvmf_qpair *qpair = request->qpair;
	uint32_t index = request->command.nsid - 1;
	const struct nvmf_ns *ns;

	if (index >= qpair->nsid_limit)
		return NULL;
	ns = atomic_load_explicit(&qpair->namespaces[index], memory_order_acquire);
	return ns && ns->epoch <= request->epoch ? ns : NULL;
}

static inline bool data_fits(const struct nvmf_request *request, const struct nvmf_ns *ns)
{
	return request->data.iov_len == nvmf_command_blocks(&request->command) << ns->block_shift;
}

/* The namespace of a command that can go straight to its bdev, which checks the range. */
static inline const struct nvmf_ns *transfer_ns(const struct nvmf_request *request)
{
	const struct nvmf_ns *ns = command_ns(request);

	if (ns && !(request->command.flags & GYRE_NVME_FUSE_MASK) && data_fits(request, ns))
		return ns;
	return NULL;
}

static inline void transfer_done(struct gyre_bdev_request *io)
{
	struct nvmf_request *request = nvmf_request_of(io);

	if (gyre_unlikely(io->status)) {
		nvmf_request_complete(request, io->status);
		return;
	}
	nvmf_count_moved(request->qpair, io->op == GYRE_BDEV_WRITE, request->data.iov_len);
	respond(request, GYRE_STATUS_SUCCESS);
}

static void borrow_done(struct gyre_bdev_request *io)
{
	if (gyre_likely(!io->status))
		nvmf_request_of(io)->data.iov_base = (void *)io->loan;
	transfer_done(io);
}

static inline void transfer(struct nvmf_request *request, const struct nvmf_ns *ns,
			    enum gyre_bdev_op op, bool borrow)
{
	struct gyre_bdev_request *io = &request->io;

	io->done = borrow ? borrow_done : transfer_done;
	io->lba = nvmf_command_lba(&request->command);
	io->blocks = nvmf_command_blocks(&request->command);
	io->iov = borrow ? NULL : &request->data;
	io->ext = NULL;
	io->iovcnt = !borrow;
	io->op = op;
	io->flags = borrow ? GYRE_BDEV_BORROW : nvmf_command_fua(&request->command);
	gyre_bdev_submit(ns->handle, io);
}

bool nvmf_request_write_in_place(struct nvmf_request *request)
{
	const struct nvmf_ns *ns;

	if (request->command.opcode != GYRE_NVME_IO_WRITE || !(ns = transfer_ns(request)) ||
	    !(gyre_bdev_shortcuts(ns->handle) & GYRE_BDEV_CONSUMES_WRITES))
		return false;
	begin(request);
	transfer(request, ns, GYRE_BDEV_WRITE, false);
	return true;
}

bool nvmf_request_read_in_place(struct nvmf_request *request, bool immutable)
{
	unsigned int needed = immutable ? GYRE_BDEV_LENDS_IMMUTABLE : GYRE_BDEV_LENDS_READS;
	const struct nvmf_ns *ns;

	if (request->command.opcode != GYRE_NVME_IO_READ || !(ns = transfer_ns(request)) ||
	    !(gyre_bdev_shortcuts(ns->handle) & needed))
		return false;
	begin(request);
	transfer(request, ns, GYRE_BDEV_READ, true);
	return true;
}

static uint16_t change_reservation(struct nvmf_request *request, const struct nvmf_ns *ns)
{
	return nvmf_reservation_change(request);
}

static uint16_t report_reservation(struct nvmf_request *request, const struct nvmf_ns *ns)
{
	return nvmf_reservation_report(request);
}

static const struct {
	uint16_t (*execute)(struct nvmf_request *request, const struct nvmf_ns *ns);
	uint8_t rights;
	uint32_t effects;
} commands[] = {
	[GYRE_NVME_IO_FLUSH] = { nvmf_flush, NVMF_MAY_WRITE, 0 },
	[GYRE_NVME_IO_WRITE] = { nvmf_transfer, NVMF_MAY_WRITE, GYRE_NVME_EFFECT_CHANGES_BLOCKS },
	[GYRE_NVME_IO_READ] = { nvmf_transfer, NVMF_MAY_READ, 0 },
	[GYRE_NVME_IO_COMPARE] = { nvmf_transfer, NVMF_MAY_READ, 0 },
	[GYRE_NVME_IO_WRITE_ZEROES] = { nvmf_write_zeroes, NVMF_MAY_WRITE,
					GYRE_NVME_EFFECT_CHANGES_BLOCKS },
	[GYRE_NVME_IO_DSM] = { nvmf_dsm, NVMF_MAY_WRITE, GYRE_NVME_EFFECT_CHANGES_BLOCKS },
	[GYRE_NVME_IO_RESERVATION_REGISTER] = { change_reservation, 0, 0 },
	[GYRE_NVME_IO_RESERVATION_REPORT] = { report_reservation, 0, 0 },
	[GYRE_NVME_IO_RESERVATION_ACQUIRE] = { change_reservation, 0, 0 },
	[GYRE_NVME_IO_RESERVATION_RELEASE] = { change_reservation, 0, 0 },
	[GYRE_NVME_IO_COPY] = { nvmf_copy, NVMF_MAY_WRITE, GYRE_NVME_EFFECT_CHANGES_BLOCKS },
};

void nvmf_io_effects(uint32_t effects[256])
{
	for (size_t opcode = 0; opcode < GYRE_ARRAY_SIZE(commands); opcode++)
		if (commands[opcode].execute)
			effects[opcode] = GYRE_NVME_EFFECT_SUPPORTED | commands[opcode].effects;
}

static void flush_all_done(struct nvmf_request *request)
{
	nvmf_request_complete(request, request->status);
}

static uint16_t dispatch(struct nvmf_request *request)
{
	const struct gyre_nvme_command *command = &request->command;
	struct nvmf_ns *ns;

	if (command->flags & GYRE_NVME_FUSE_MASK)
		return nvmf_fused_execute(request);
	if (!request->qpair->qid || command->opcode == GYRE_NVME_FABRICS)
		return nvmf_admin_execute(request);
	if (command->opcode >= GYRE_ARRAY_SIZE(commands) || !commands[command->opcode].execute)
		return NVMF_REFUSE(INVALID_OPCODE);
	if (command->opcode == GYRE_NVME_IO_FLUSH && command->nsid == GYRE_NVME_NSID_ALL) {
		nvmf_flush_all(request, flush_all_done);
		return NVMF_PENDING;
	}
	return nvmf_access(request, commands[command->opcode].rights, &ns)
		       ?: commands[command->opcode].execute(request, ns);
}

/* Out of line, so that reads and writes do not pay for its registers. */
__attribute__((noinline)) static void execute_other(struct nvmf_request *request)
{
	uint16_t status = dispatch(request);

	if (status != NVMF_PENDING)
		nvmf_request_complete(request, status);
}

void nvmf_request_execute(struct nvmf_request *request)
{
	uint8_t opcode = request->command.opcode;
	const struct nvmf_ns *ns;

	begin(request);
	if ((opcode == GYRE_NVME_IO_READ || opcode == GYRE_NVME_IO_WRITE) &&
	    (ns = transfer_ns(request)))
		transfer(request, ns,
			 opcode == GYRE_NVME_IO_READ ? GYRE_BDEV_READ : GYRE_BDEV_WRITE, false);
	else
		execute_other(request);
}
