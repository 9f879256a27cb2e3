/* A command's way over TCP: its capsule, its buffer, its data and its reply. */
#include "nvmf/tcp.h"

#include <string.h>

#define H2C_DATA_MIN 4096
#define DIGESTS	     (TCP_FLAG_HDGST | TCP_FLAG_DDGST)

#define reject_field(wire, field) \
	tcp_wire_reject(wire, TCP_FES_INVALID_FIELD, offsetof(union tcp_pdu, field))

static struct tcp_conn *conn_of_wire(struct tcp_wire *wire)
{
	return gyre_container_of(wire, struct tcp_conn, wire);
}

static void free_when_sent(struct sock_message *message)
{
	tcp_request_free(gyre_container_of(message, struct tcp_request, message));
}

/* Data that comes before this is a guess, and would reuse a message that is still queued. */
static void r2t_sent(struct sock_message *message)
{
	message->head = NULL;
}

static void send_message(struct tcp_conn *conn, struct tcp_request *request)
{
	sock_sender_queue(&conn->wire.sender, &request->message);
	tcp_conn_flush_soon(conn);
}

/* Sends a PDU that is all header. */
static void send_header(struct tcp_conn *conn, struct tcp_request *request,
			struct tcp_common *header, void (*sent)(struct sock_message *message))
{
	request->message = (struct sock_message){
		.sent = sent,
		.head = header,
		.head_length = tcp_wire_seal(&conn->wire, header, 0),
	};
	send_message(conn, request);
}

static struct tcp_common *build_response(struct tcp_conn *conn, struct tcp_request *request)
{
	struct tcp_response *response = &request->tail.response;

	response->common = (struct tcp_common){ .type = TCP_PDU_RESPONSE };
	response->completion = request->base.completion;
	conn->unreported = 0;
	return &response->common;
}

/* SUCCESS carries no queue head, which a host with flow control needs now and then. */
static bool may_omit_response(struct tcp_conn *conn, const struct tcp_request *request)
{
	const struct nvmf_qpair *qpair = &conn->qpair;

	return conn->options->c2h_success && qpair->qid && !request->base.completion.result &&
	       (!qpair->flow_control || ++conn->unreported < qpair->depth / 4);
}

static void send_data(struct tcp_conn *conn, struct tcp_request *request)
{
	struct sock_message *message = &request->message;
	uint32_t length = request->base.data.iov_len;
	bool success = may_omit_response(conn, request);

	request->head.data = (struct tcp_data){
		.common = { .type = TCP_PDU_C2H_DATA,
			    .flags = TCP_FLAG_LAST | (success ? TCP_FLAG_SUCCESS : 0) },
		.cccid = request->base.command.cid,
		.length = length,
	};
	*message = (struct sock_message){
		.sent = free_when_sent,
		.head = &request->head,
		.head_length = tcp_wire_seal(&conn->wire, &request->head.common, length),
		.iov = &request->base.data,
		.length = length,
	};
	message->tail_length = tcp_wire_digest(&conn->wire, message, &request->tail.data_digest);
	message->tail = (char *)&request->tail + offsetof(__typeof__(request->tail), response) -
			message->tail_length;
	if (!success)
		message->tail_length +=
			tcp_wire_seal(&conn->wire, build_response(conn, request), 0);
	send_message(conn, request);
}

void tcp_complete(struct nvmf_request *base)
{
	struct tcp_request *request = tcp_request_of(base);
	struct tcp_conn *conn = tcp_conn_of(base->qpair);

	if (gyre_unlikely(conn->closed)) {
		tcp_request_free(request);
	} else if (base->data.iov_len && !(base->completion.status >> 1) &&
		   gyre_nvme_command_direction(&base->command) == GYRE_NVME_DATA_TO_HOST) {
		send_data(conn, request);
	} else {
		nvmf_memory_release(base);
		send_header(conn, request, build_response(conn, request), free_when_sent);
	}
}

static uint32_t max_h2c_data(const struct tcp_conn *conn)
{
	return GYRE_MAX(conn->options->max_io_size, H2C_DATA_MIN);
}

/* One R2T asks for it all, since MAXH2CDATA is no less than the largest transfer. */
void tcp_fetch(struct nvmf_request *base)
{
	struct tcp_request *request = tcp_request_of(base);
	struct tcp_conn *conn = tcp_conn_of(base->qpair);

	request->ttag = conn->next_ttag++;
	request->received = 0;
	request->head.data = (struct tcp_data){
		.common.type = TCP_PDU_R2T,
		.cccid = request->base.command.cid,
		.ttag = request->ttag,
		.length = request->base.data.iov_len,
	};
	gyre_list_append(&conn->transfers, &request->base.link);
	send_header(conn, request, &request->head.common, r2t_sent);
}

/* Admin commands and Connect must not wait behind data, so they keep out of the pool. */
static enum share_memory usual_memory(const struct tcp_conn *conn)
{
	return conn->qpair.qid ? SHARE_POOL : SHARE_HEAP;
}

static bool borrow(struct tcp_conn *conn, struct nvmf_request *request)
{
	/*
	 * Memory that can change would break a digest, and a zero-copy send outlasts the loan.
	 * Behind a full socket it would be copied anyway, as it would for a TLS record.
	 */
	if ((conn->wire.digests & TCP_FLAG_DDGST) || conn->blocked || conn->wire.sender.tls ||
	    sock_zerocopy_takes(&conn->wire.sender.zerocopy, request->data.iov_len))
		return false;
	nvmf_memory_adopt(request, SHARE_LOAN, NULL);
	if (nvmf_request_read_in_place(request, false))
		return true;
	nvmf_memory_release(request);
	return false;
}

bool tcp_admit(struct nvmf_request *base)
{
	struct tcp_conn *conn = tcp_conn_of(base->qpair);

	if (gyre_nvme_command_direction(&base->command) == GYRE_NVME_DATA_TO_HOST &&
	    borrow(conn, base))
		return true;
	return nvmf_request_start(base, usual_memory(conn));
}

static void join_waiting(struct tcp_conn *conn, struct tcp_request *request)
{
	nvmf_request_wait(&request->base);
	tcp_conn_flush_soon(conn);
}

/* All of a command's data is in its buffer. */
static void data_arrived(struct tcp_conn *conn, struct tcp_request *request)
{
	if (gyre_unlikely(request->damaged))
		nvmf_request_fail(&request->base, GYRE_STATUS_TRANSIENT_TRANSPORT_ERROR);
	else if (gyre_unlikely(request->base.memory == SHARE_STAGED))
		join_waiting(conn, request);
	else
		nvmf_request_execute(&request->base);
}

/* Later PDUs lie behind this data, so it is taken off the wire whatever the pool has. */
static void receive_in_capsule(struct tcp_conn *conn, struct tcp_request *request,
			       const void *payload)
{
	struct nvmf_request *base = &request->base;

	base->data.iov_base = (void *)payload;
	if (payload && nvmf_request_write_in_place(base))
		return;
	if (!nvmf_memory_take_now(base, usual_memory(conn))) {
		nvmf_request_fail(base, GYRE_STATUS_INTERNAL_ERROR);
	} else if (payload) {
		memcpy(base->data.iov_base, payload, base->data.iov_len);
		data_arrived(conn, request);
	} else {
		conn->receiving = request;
		tcp_wire_direct(&conn->wire, &base->data, 0);
	}
}

/* Checks the command's SGL against its capsule, and takes the data's length from it. */
static uint16_t check_sgl(const struct tcp_conn *conn, struct nvmf_request *request,
			  uint32_t in_capsule)
{
	unsigned int direction = gyre_nvme_command_direction(&request->command);
	const struct gyre_nvme_sgl *sgl = &request->command.sgl;

	if (!in_capsule && (direction == GYRE_NVME_DATA_NONE || !sgl->length))
		return GYRE_STATUS_SUCCESS;
	if (direction == GYRE_NVME_DATA_MASK) /* both ways */
		return GYRE_STATUS_INVALID_OPCODE;
	if (sgl->type == TCP_SGL_IN_CAPSULE && direction == GYRE_NVME_DATA_TO_CONTROLLER) {
		if (sgl->address)
			return GYRE_STATUS_SGL_OFFSET_INVALID;
		if (sgl->length != in_capsule)
			return GYRE_STATUS_DATA_SGL_LENGTH_INVALID;
	} else if (sgl->type != TCP_SGL_TRANSPORT || in_capsule) {
		return GYRE_STATUS_SGL_TYPE_INVALID;
	}
	if (sgl->length > GYRE_MAX(conn->options->max_io_size, in_capsule))
		return GYRE_STATUS_INVALID_FIELD;
	request->data.iov_len = sgl->length;
	return GYRE_STATUS_SUCCESS;
}

static uint32_t in_capsule_limit(const struct tcp_conn *conn,
				 const struct gyre_nvme_command *command)
{
	uint32_t limit = conn->options->in_capsule_data_size;

	if (!conn->qpair.qid || command->opcode == GYRE_NVME_FABRICS)
		return GYRE_MAX(limit, TCP_ADMIN_IN_CAPSULE);
	return limit;
}

static int handle_command(struct tcp_conn *conn, const struct gyre_nvme_command *command,
			  const void *payload, uint32_t length)
{
	struct tcp_request *request;
	uint16_t status;

	if (nvmf_qpair_is_overrun(&conn->qpair, conn->wire.sender.zerocopy.riders))
		return tcp_wire_reject(&conn->wire, TCP_FES_SEQUENCE, 0);
	if (length && length > in_capsule_limit(conn, command))
		return tcp_wire_reject(&conn->wire, TCP_FES_LIMIT_EXCEEDED, 0);
	request = tcp_request_alloc(conn);
	if (!request)
		return -ENOMEM;
	request->base.command = *command;
	nvmf_request_arrive(&request->base);

	status = check_sgl(conn, &request->base, length);
	if (status)
		nvmf_request_fail(&request->base, status | GYRE_STATUS_DNR);
	else if (length)
		receive_in_capsule(conn, request, payload);
	else if (!request->base.data.iov_len)
		nvmf_request_execute(&request->base);
	else if (gyre_nvme_command_direction(command) == GYRE_NVME_DATA_TO_HOST &&
		 nvmf_request_read_in_place(&request->base, true))
		return 0;
	else if (nvmf_share_has_waiting(&conn->qpair) || !nvmf_share_allows(&request->base) ||
		 !tcp_admit(&request->base))
		join_waiting(conn, request);
	return 0;
}

/* Hosts answer R2Ts in order, so the search ends at once. */
static struct tcp_request *find_transfer(struct tcp_conn *conn, uint16_t ttag)
{
	gyre_list_for_each(struct tcp_request, request, &conn->transfers, base.link) {
		if (request->ttag == ttag && !request->message.head)
			return request;
	}
	return NULL;
}

static int payload_done(struct tcp_wire *wire, bool intact)
{
	struct tcp_conn *conn = conn_of_wire(wire);
	struct tcp_request *request = conn->receiving;

	if (!request) /* its command has failed already */
		return 0;
	conn->receiving = NULL;
	request->damaged |= !intact;
	if (wire->pdu.common.type == TCP_PDU_H2C_DATA) {
		if (request->received < request->base.data.iov_len)
			return 0;
		gyre_list_remove(&request->base.link);
	}
	data_arrived(conn, request);
	return 0;
}

static int handle_data(struct tcp_conn *conn, const struct tcp_data *data, const void *payload,
		       uint32_t length)
{
	struct tcp_request *request = find_transfer(conn, data->ttag);
	uint64_t end = (uint64_t)data->offset + length;
	struct tcp_wire *wire = &conn->wire;

	if (!request)
		return reject_field(wire, data.ttag);
	if (data->cccid != request->base.command.cid)
		return reject_field(wire, data.cccid);
	if (data->length != length)
		return reject_field(wire, data.length);
	if (length > max_h2c_data(conn))
		return tcp_wire_reject(wire, TCP_FES_LIMIT_EXCEEDED, 0);
	if (end > request->base.data.iov_len)
		return tcp_wire_reject(wire, TCP_FES_OUT_OF_RANGE, 0);
	if (data->offset != request->received)
		return tcp_wire_reject(wire, TCP_FES_SEQUENCE, 0);
	if ((data->common.flags & TCP_FLAG_LAST) && end < request->base.data.iov_len)
		return reject_field(wire, common.flags);

	request->received += length;
	conn->bytes_transferred += length;
	conn->receiving = request;
	if (!payload) {
		tcp_wire_direct(wire, &request->base.data, data->offset);
		return 0;
	}
	memcpy((char *)request->base.data.iov_base + data->offset, payload, length);
	return payload_done(wire, true);
}

static int handle_ic_request(struct tcp_conn *conn, const struct tcp_ic *ic)
{
	struct tcp_wire *wire = &conn->wire;
	struct tcp_request *request;

	if (ic->pfv)
		return tcp_wire_reject(wire, TCP_FES_UNSUPPORTED, offsetof(struct tcp_ic, pfv));
	if (ic->pda > TCP_PDA_MAX)
		return reject_field(wire, ic.pda);
	request = tcp_request_alloc(conn);
	if (!request)
		return -ENOMEM;
	wire->pda = ic->pda;
	wire->digests = ic->dgst & DIGESTS;
	conn->established = true;
	request->head.ic = (struct tcp_ic){
		.common.type = TCP_PDU_IC_RESP,
		.dgst = wire->digests,
		.maxh2cdata = max_h2c_data(conn),
	};
	send_header(conn, request, &request->head.common, free_when_sent);
	return 0;
}

static int handle_pdu(struct tcp_wire *wire, const union tcp_pdu *pdu, const void *payload,
		      uint32_t length)
{
	struct tcp_conn *conn = conn_of_wire(wire);

	if (conn->established == (pdu->common.type == TCP_PDU_IC_REQ))
		return tcp_wire_reject(wire, TCP_FES_SEQUENCE, 0);
	if (pdu->common.type == TCP_PDU_COMMAND)
		return handle_command(conn, &pdu->command.command, payload, length);
	if (pdu->common.type == TCP_PDU_H2C_DATA)
		return handle_data(conn, &pdu->data, payload, length);
	return handle_ic_request(conn, &pdu->ic);
}

const struct tcp_wire_ops tcp_target_wire_ops = {
	.types = 1 << TCP_PDU_IC_REQ | 1 << TCP_PDU_COMMAND | 1 << TCP_PDU_H2C_DATA,
	.pdu = handle_pdu,
	.payload_done = payload_done,
};

void tcp_drop_unexecuted(struct tcp_conn *conn)
{
	nvmf_share_drop(&conn->qpair);
	if (conn->receiving && conn->wire.pdu.common.type == TCP_PDU_COMMAND)
		tcp_request_free(conn->receiving);
	conn->receiving = NULL;
	gyre_list_for_each_safe(struct tcp_request, request, &conn->transfers, base.link)
		tcp_request_free(request);
	gyre_list_init(&conn->transfers);
}
