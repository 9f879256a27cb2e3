/* The method that sends a controller any command. */
#include "bdev_nvme.h"

#include <stdlib.h>
#include <string.h>

#define PAGE	   4096
#define MAX_LENGTH (8 << 20) /* its text fits in a reply */

struct command_args {
	const char *name;
	enum {
		ADMIN,
		IO
	} cmd_type;
	enum {
		TO_HOST,
		TO_CONTROLLER
	} data_direction;
	const char *cmdbuf, *data, *metadata;
	uint32_t data_len, metadata_len;
};

struct exchange {
	struct iovec command, data, metadata;
	struct gyre_nvme_completion completion;
};

/* From text if there is any, and otherwise length zeroes. The caller frees it, even on failure. */
static int make_buffer(const char *key, const char *text, uint32_t length, struct iovec *buffer,
		       struct gyre_error *err)
{
	size_t size = length;

	buffer->iov_base = gyre_dma_alloc((text ? strlen(text) : length) + 1, PAGE, GYRE_ANY_NODE);
	if (!buffer->iov_base)
		return gyre_fail_nomem(err);
	if (text && gyre_base64_decode(text, buffer->iov_base, &size))
		return gyre_fail(err, -EINVAL, "%s is not base64", key);
	if (length && size != length)
		return gyre_fail(err, -EINVAL, "%s has %zu bytes, not %u", key, size, length);
	buffer->iov_len = size;
	return 0;
}

static bool belongs_to_driver(uint8_t opcode)
{
	return opcode == GYRE_NVME_ADMIN_CREATE_SQ || opcode == GYRE_NVME_ADMIN_DELETE_SQ ||
	       opcode == GYRE_NVME_ADMIN_CREATE_CQ || opcode == GYRE_NVME_ADMIN_DELETE_CQ ||
	       opcode == GYRE_NVME_ADMIN_ASYNC_EVENT ||
	       opcode == GYRE_NVME_ADMIN_DOORBELL_BUFFERS || opcode == GYRE_NVME_FABRICS;
}

static int check(const struct command_args *args, const struct exchange *exchange,
		 struct gyre_error *err)
{
	const struct gyre_nvme_command *command = exchange->command.iov_base;
	unsigned int direction = args->data_direction == TO_HOST ? GYRE_NVME_DATA_TO_HOST
								 : GYRE_NVME_DATA_TO_CONTROLLER;

	if (args->cmd_type == ADMIN && belongs_to_driver(command->opcode))
		return gyre_fail(err, -EINVAL, "only the driver may send admin opcode 0x%02x",
				 command->opcode);
	if (args->cmd_type == ADMIN && exchange->metadata.iov_len)
		return gyre_fail(err, -EINVAL, "an admin command takes no metadata");
	if (exchange->data.iov_len && !(gyre_nvme_command_direction(command) & direction))
		return gyre_fail(err, -EINVAL, "opcode 0x%02x moves no data in that data_direction",
				 command->opcode);
	return 0;
}

static int send_io(struct nvme_controller *controller, struct exchange *exchange,
		   struct gyre_error *err)
{
	struct gyre_nvme_extension extension = { .metadata = exchange->metadata.iov_base,
						 .metadata_length = exchange->metadata.iov_len };
	struct gyre_nvme_request request = {
		.op = GYRE_NVME_OP_RAW,
		.command = exchange->command.iov_base,
		.iov = &exchange->data,
		.count = exchange->data.iov_len,
		.extension = extension.metadata_length ? &extension : NULL,
	};
	int rc = UNLOCKED(gyre_nvme_ctrlr_execute_io(controller->handle, &request, err));

	exchange->completion.result = request.result;
	exchange->completion.status = request.status << 1;
	return rc;
}

static int send_admin(struct nvme_controller *controller, struct exchange *exchange,
		      struct gyre_error *err)
{
	const struct gyre_nvme_command *command = exchange->command.iov_base;
	/* A request for the old blocks must not meet the new ones, which may overrun its buffer. */
	bool reshapes = command->opcode == GYRE_NVME_ADMIN_FORMAT ||
			command->opcode == GYRE_NVME_ADMIN_NS_MANAGEMENT ||
			command->opcode == GYRE_NVME_ADMIN_NS_ATTACHMENT;
	int rc;

	nvme_for_each_controller(other, controller->group) {
		if (reshapes && other != controller)
			return gyre_fail(
				err, -EBUSY,
				"opcode 0x%02x changes namespaces; detach the other paths of \"%s\" first",
				command->opcode, controller->name);
	}
	if (reshapes && !nvme_queues_pause(controller, gyre_clock() + GYRE_DRAIN_TIMEOUT))
		rc = gyre_fail(err, -ETIMEDOUT, "the controller's I/O does not end; reset it");
	else
		rc = UNLOCKED(gyre_nvme_ctrlr_execute(
			controller->handle, command, exchange->data.iov_base,
			exchange->data.iov_len, &exchange->completion, err));
	if (reshapes && nvme_paths_scan(controller, NULL))
		nvme_controller_reset(controller, NULL);
	else if (reshapes)
		nvme_queues_resume(controller);
	return rc;
}

static int write_base64(struct gyre_json_writer *writer, const char *key, const void *data,
			size_t size, struct gyre_error *err)
{
	char *text = gyre_base64_encode(data, size, true);

	if (!text)
		return gyre_fail(err, -ENOMEM,
				 "the command has run, but its result could not be written");
	if (size)
		gyre_json_string(writer, key, text);
	free(text);
	return 0;
}

static int run(struct gyre_call *call, const struct command_args *args, struct exchange *exchange,
	       struct gyre_error *err)
{
	struct nvme_controller *controller;
	struct gyre_json_writer *writer;
	int rc = nvme_controller_take_enabled(args->name, &controller, err);

	if (rc)
		return rc;
	rc = (args->cmd_type == ADMIN ? send_admin : send_io)(controller, exchange, err);
	nvme_controller_wake(controller); /* that may have reaped an event */
	nvme_controller_give(controller);
	if (rc && rc != -EREMOTEIO) /* a refusal is a result, in cpl */
		return rc;

	writer = gyre_call_result(call);
	gyre_json_begin_object(writer, NULL);
	rc = write_base64(writer, "cpl", &exchange->completion, sizeof(exchange->completion), err);
	if (!rc && args->data_direction == TO_HOST)
		rc = write_base64(writer, "data", exchange->data.iov_base, exchange->data.iov_len,
				  err);
	if (!rc && args->data_direction == TO_HOST)
		rc = write_base64(writer, "metadata", exchange->metadata.iov_base,
				  exchange->metadata.iov_len, err);
	gyre_json_end(writer);
	return rc;
}

static int rpc_send_cmd(struct gyre_call *call, void *given, struct gyre_error *err)
{
	const struct command_args *args = given;
	struct exchange exchange = { 0 };
	int rc = make_buffer("cmdbuf", args->cmdbuf, sizeof(struct gyre_nvme_command),
			     &exchange.command, err);

	if (!rc)
		rc = make_buffer("data", args->data, args->data_len, &exchange.data, err);
	if (!rc)
		rc = make_buffer("metadata", args->metadata, args->metadata_len, &exchange.metadata,
				 err);
	if (!rc)
		rc = check(args, &exchange, err);
	if (!rc)
		rc = run(call, args, &exchange, err);
	gyre_dma_free(exchange.command.iov_base);
	gyre_dma_free(exchange.data.iov_base);
	gyre_dma_free(exchange.metadata.iov_base);
	return rc;
}

#define ARG(...) GYRE_PARAM(struct command_args, __VA_ARGS__)

static const struct gyre_param command_params[] = {
	ARG(name, "-n --nvme-name", "The controller's name", .required = true),
	ARG(cmd_type, "-t", "Which kind of queue takes it", .required = true,
	    .choices = GYRE_CHOICES("admin", "io")),
	ARG(data_direction, "-r", "Controller to host, or host to controller", .required = true,
	    .choices = GYRE_CHOICES("c2h", "h2c")),
	ARG(cmdbuf, "-c", "The command's 64 bytes, in URL-safe base64", .required = true),
	ARG(data, "-d", "The data to send, likewise"),
	ARG(metadata, "-m", "The separate metadata to send, likewise"),
	ARG(data_len, "-D --data-length", "Bytes of data; no fewer than the command moves",
	    .max = MAX_LENGTH),
	ARG(metadata_len, "-M --metadata-length", "Bytes of separate metadata", .max = MAX_LENGTH),
	GYRE_TUNING(timeout_ms, "-T", 0),
	{ 0 },
};

GYRE_METHOD(bdev_nvme_send_cmd, rpc_send_cmd, command_params,
	    "Sends a controller a command, and returns its completion and data",
	    .print = GYRE_PRINT_JSON);
