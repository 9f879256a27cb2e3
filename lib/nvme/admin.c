/* Admin commands, and blocking until a command has ended. */
#include "nvme/ctrlr.h"
#include "sock/sock.h"

#include <poll.h>

#define SLOW_COMMAND_TIMEOUT (600 * GYRE_NS_PER_SEC)
#define HURRIED_TIMEOUT	     (2 * GYRE_NS_PER_SEC)

uint64_t nvme_wait_deadline(const struct gyre_nvme_qpair *qpair, uint64_t began, uint64_t *wake)
{
	const struct gyre_nvme_ctrlr *ctrlr = qpair->ctrlr;
	const bool *hurry = nvme_is_local(ctrlr->transport) ? NULL : ctrlr->options.hurry;
	uint64_t timeout = qpair->timeout;

	if (hurry && __atomic_load_n(hurry, __ATOMIC_RELAXED))
		timeout = GYRE_MIN(timeout, HURRIED_TIMEOUT);
	*wake = GYRE_MIN(began + timeout, hurry ? gyre_clock() + HURRIED_TIMEOUT / 2 : GYRE_NEVER);
	return began + timeout;
}

int nvme_qpair_await(struct gyre_nvme_qpair *qpair, const bool *finished, struct gyre_error *err)
{
	struct gyre_nvme_ctrlr *ctrlr = qpair->ctrlr;
	uint64_t began = gyre_clock();

	for (;;) {
		uint64_t now = gyre_clock(), wake, deadline;
		struct gyre_nvme_wait wait;

		if (now >= ctrlr->keep_alive_due)
			nvme_chores_run(ctrlr, now);
		gyre_nvme_qpair_poll(qpair, now);
		if (*finished)
			return 0;
		deadline = nvme_wait_deadline(qpair, began, &wake);
		if (now >= deadline)
			nvme_qpair_fail(qpair, -ETIMEDOUT, "queue %u had no answer within %llu ms",
					qpair->qid, (deadline - began) / GYRE_NS_PER_MS);
		if (qpair->error.code) {
			nvme_qpair_drain(qpair);
			return gyre_nvme_qpair_error(qpair, err);
		}
		gyre_nvme_qpair_get_wait(qpair, &wait);
		sock_wait(wait.fd, POLLIN | (wait.output ? POLLOUT : 0),
			  GYRE_MIN(GYRE_MIN(wake, wait.deadline), ctrlr->keep_alive_due));
	}
}

struct blocking_request {
	struct gyre_nvme_request request;
	bool finished;
};

static void blocking_done(struct gyre_nvme_request *request)
{
	gyre_container_of(request, struct blocking_request, request)->finished = true;
}

void nvme_qpair_run(struct gyre_nvme_qpair *qpair, struct gyre_nvme_request *request)
{
	struct blocking_request blocking = { .request = *request };

	blocking.request.done = blocking_done;
	gyre_nvme_submit(qpair, &blocking.request);
	gyre_nvme_qpair_flush(qpair);
	nvme_qpair_await(qpair, &blocking.finished, NULL);
	request->status = blocking.request.status;
	request->result = blocking.request.result;
}

int nvme_qpair_execute(struct gyre_nvme_qpair *qpair, const struct gyre_nvme_command *command,
		       void *data, uint32_t length, struct gyre_nvme_completion *completion,
		       struct gyre_error *err)
{
	struct iovec iov = { data, length };
	struct gyre_nvme_request request = {
		.op = GYRE_NVME_OP_RAW, .command = command, .iov = &iov, .count = length
	};
	uint16_t status;

	nvme_qpair_run(qpair, &request);
	status = request.status;
	if (completion)
		*completion = (struct gyre_nvme_completion){ .result = request.result,
							     .status = status << 1 };
	if (!status)
		return 0;
	if (status == GYRE_STATUS_HOST_PATH_ERROR && qpair->error.code)
		return gyre_nvme_qpair_error(qpair, err);
	return gyre_fail(err, -EREMOTEIO, "command 0x%02x failed with status 0x%x (%s)",
			 command->opcode, status & GYRE_STATUS_CODE_MASK, gyre_status_text(status));
}

void gyre_nvme_ctrlr_submit(struct gyre_nvme_ctrlr *ctrlr, struct gyre_nvme_request *request)
{
	NVME_CTRLR_SCOPE(ctrlr);

	gyre_nvme_submit(ctrlr->admin, request);
	gyre_nvme_qpair_flush(ctrlr->admin);
}

static bool can_take_minutes(uint8_t opcode)
{
	return opcode == GYRE_NVME_ADMIN_FORMAT || opcode == GYRE_NVME_ADMIN_NS_MANAGEMENT ||
	       opcode == GYRE_NVME_ADMIN_FIRMWARE_COMMIT;
}

int gyre_nvme_ctrlr_execute(struct gyre_nvme_ctrlr *ctrlr, const struct gyre_nvme_command *command,
			    void *data, uint32_t length, struct gyre_nvme_completion *completion,
			    struct gyre_error *err)
{
	NVME_CTRLR_SCOPE(ctrlr);
	uint64_t usual = ctrlr->admin->timeout;
	int rc;

	if (can_take_minutes(command->opcode))
		ctrlr->admin->timeout = GYRE_MAX(usual, SLOW_COMMAND_TIMEOUT);
	rc = nvme_qpair_execute(ctrlr->admin, command, data, length, completion, err);
	ctrlr->admin->timeout = usual;
	ctrlr->admin->next_check = 0;
	return rc;
}

int gyre_nvme_ctrlr_identify(struct gyre_nvme_ctrlr *ctrlr, enum gyre_nvme_cns cns, uint32_t nsid,
			     void *data, struct gyre_error *err)
{
	struct gyre_nvme_command command = { .opcode = GYRE_NVME_ADMIN_IDENTIFY,
					     .nsid = nsid,
					     .cdw10 = cns };

	return gyre_nvme_ctrlr_execute(ctrlr, &command, data, GYRE_NVME_IDENTIFY_SIZE, NULL, err);
}

int gyre_nvme_ctrlr_get_log(struct gyre_nvme_ctrlr *ctrlr, enum gyre_nvme_log log, uint32_t nsid,
			    void *data, uint32_t length, struct gyre_error *err)
{
	NVME_CTRLR_SCOPE(ctrlr);
	int rc = 0;

	if (!length || length % 4)
		return gyre_fail(err, -EINVAL, "log length %u is not a positive multiple of 4",
				 length);
	for (uint32_t offset = 0, part; !rc && offset < length; offset += part) {
		struct gyre_nvme_command command = { .opcode = GYRE_NVME_ADMIN_GET_LOG_PAGE,
						     .nsid = nsid,
						     .cdw12 = offset };

		part = GYRE_MIN(length - offset, ctrlr->info.max_transfer);
		command.cdw10 = log | (part / 4 - 1) << 16;
		command.cdw11 = (part / 4 - 1) >> 16;
		if (offset + part < length)
			command.cdw10 |= GYRE_NVME_LOG_RETAIN_EVENT;
		rc = nvme_qpair_execute(ctrlr->admin, &command, (char *)data + offset, part, NULL,
					err);
	}
	return rc;
}
