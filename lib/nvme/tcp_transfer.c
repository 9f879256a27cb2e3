/* Moves one command over TCP: its capsule, its data either way, and its response. */
#include "nvme/tcp.h"

#define BLAME(wire, member) \
	tcp_wire_reject(wire, TCP_FES_INVALID_FIELD, offsetof(union tcp_pdu, member))

static struct nvme_slot *slot_of(const struct tcp_transfer *transfer)
{
	return &transfer->host->qpair.slots[transfer - transfer->host->transfers];
}

/* Queues the header in transfer->pdu, with the next length bytes of the data. */
static inline void send_pdu(struct tcp_host *host, struct tcp_transfer *transfer, uint32_t length)
{
	struct sock_message *message = &transfer->message;

	message->head_length = tcp_wire_seal(&host->wire, &transfer->pdu.common, length);
	message->offset = transfer->offset + transfer->moved;
	message->length = length;
	message->tail_length = tcp_wire_digest(&host->wire, message, transfer->digest);
	transfer->moved += length;
	transfer->sending = true;
	sock_sender_queue(&host->wire.sender, message);
	host->qpair.unsent = true;
}

void tcp_host_issue(struct gyre_nvme_qpair *qpair, const struct nvme_piece *piece)
{
	struct tcp_host *host = tcp_host_of(qpair);
	struct tcp_transfer *transfer = &host->transfers[piece->cid & NVME_CID_INDEX_MASK];
	struct gyre_nvme_command *command = &transfer->pdu.command.command;
	struct nvme_data data = nvme_piece_data(piece, &transfer->ranges);
	bool in_capsule;

	nvme_command_fill(command, piece);
	transfer->message.iov = data.iov;
	transfer->offset = data.offset;
	transfer->length = data.length;
	transfer->moved = transfer->solicited = 0;
	transfer->status = 0;
	transfer->answered = false;
	transfer->to_host = gyre_nvme_command_direction(command) != GYRE_NVME_DATA_TO_CONTROLLER;

	in_capsule =
		!transfer->to_host && transfer->length && transfer->length <= host->in_capsule_max;
	command->flags = (command->flags & ~GYRE_NVME_PSDT_MASK) | GYRE_NVME_PSDT_SGL;
	command->sgl = (struct gyre_nvme_sgl){
		.length = transfer->length,
		.type = in_capsule ? TCP_SGL_IN_CAPSULE : TCP_SGL_TRANSPORT,
	};
	transfer->pdu.common = (struct tcp_common){ .type = TCP_PDU_COMMAND };
	send_pdu(host, transfer, in_capsule ? transfer->length : 0);
}

static void send_data(struct tcp_host *host, struct tcp_transfer *transfer)
{
	uint32_t left = transfer->solicited - transfer->moved;
	uint32_t length = GYRE_MIN(left, host->maxh2cdata);

	transfer->pdu.data = (struct tcp_data){
		.common = { .type = TCP_PDU_H2C_DATA, .flags = length == left ? TCP_FLAG_LAST : 0 },
		.cccid = slot_of(transfer)->cid,
		.ttag = transfer->ttag,
		.offset = transfer->moved,
		.length = length,
	};
	send_pdu(host, transfer, length);
}

static void finish(struct tcp_host *host, struct tcp_transfer *transfer, uint16_t status,
		   uint64_t result)
{
	if (gyre_likely(!status))
		status = transfer->status;
	/* Nothing that the controller says makes a short transfer a success. */
	if (gyre_unlikely(transfer->moved != transfer->length || transfer->sending) && !status)
		status = GYRE_STATUS_DATA_TRANSFER_ERROR;
	if (gyre_unlikely(transfer->sending)) {
		transfer->status = status;
		transfer->answered = true;
		return;
	}
	/* A command can fail unread, but not succeed. */
	if (gyre_likely(!status))
		sock_stage_prove(&host->stage, transfer->sent_until);
	nvme_slot_finish(&host->qpair, slot_of(transfer), status, result);
}

static void message_sent(struct sock_message *message)
{
	struct tcp_transfer *transfer = gyre_container_of(message, struct tcp_transfer, message);
	struct tcp_host *host = transfer->host;

	transfer->sending = false;
	transfer->sent_until = sock_sender_position(&host->wire.sender);
	if (gyre_unlikely(transfer->answered))
		finish(host, transfer, 0, 0);
	else if (transfer->moved < transfer->solicited && !host->qpair.error.code)
		send_data(host, transfer);
}

void tcp_transfer_init(struct tcp_transfer *transfer, struct tcp_host *host)
{
	transfer->host = host;
	transfer->message.sent = message_sent;
	transfer->message.head = &transfer->pdu;
	transfer->message.tail = transfer->digest;
}

/* NULL unless that command awaits its answer. */
static struct tcp_transfer *find_transfer(struct tcp_host *host, uint16_t cid)
{
	struct tcp_transfer *transfer;

	if (!nvme_slot_find(&host->qpair, cid))
		return NULL;
	transfer = &host->transfers[cid & NVME_CID_INDEX_MASK];
	return transfer->answered ? NULL : transfer;
}

static void data_arrived(struct tcp_host *host, struct tcp_transfer *transfer,
			 const struct tcp_data *data)
{
	transfer->moved += data->length;
	if (data->common.flags & TCP_FLAG_SUCCESS)
		finish(host, transfer, 0, 0);
}

static int receive_data(struct tcp_host *host, struct tcp_transfer *transfer,
			const struct tcp_data *data, const void *payload, uint32_t length)
{
	struct gyre_iov_cursor to = { transfer->message.iov, transfer->offset + transfer->moved };

	if (data->length != length)
		return BLAME(&host->wire, data.length);
	if ((data->common.flags & (TCP_FLAG_SUCCESS | TCP_FLAG_LAST)) == TCP_FLAG_SUCCESS)
		return BLAME(&host->wire, common.flags);
	if (!payload) {
		tcp_wire_direct(&host->wire, to.iov, to.offset);
		return 0;
	}
	gyre_iov_scatter(&to, payload, length);
	data_arrived(host, transfer, data);
	return 0;
}

static int on_pdu(struct tcp_wire *wire, const union tcp_pdu *pdu, const void *payload,
		  uint32_t length)
{
	struct tcp_host *host = gyre_container_of(wire, struct tcp_host, wire);
	const struct gyre_nvme_completion *completion = &pdu->response.completion;
	const struct tcp_data *data = &pdu->data;
	struct tcp_transfer *transfer;

	if (pdu->common.type == TCP_PDU_RESPONSE) {
		transfer = find_transfer(host, completion->cid);
		if (!transfer)
			return BLAME(wire, response.completion.cid);
		finish(host, transfer,
		       completion->status >> 1 & (GYRE_STATUS_CODE_MASK | GYRE_STATUS_DNR),
		       completion->result);
		return 0;
	}

	transfer = find_transfer(host, data->cccid);
	if (!transfer)
		return BLAME(wire, data.cccid);
	/* One R2T at a time was agreed, so nothing is due until all that is queued has gone. */
	if (transfer->sending || transfer->to_host != (pdu->common.type == TCP_PDU_C2H_DATA))
		return tcp_wire_reject(wire, TCP_FES_SEQUENCE, 0);
	if (!data->length)
		return BLAME(wire, data.length);
	/* In order, so that counting the bytes shows that none is missing. */
	if (data->offset != transfer->moved || data->length > transfer->length - transfer->moved)
		return tcp_wire_reject(wire, TCP_FES_OUT_OF_RANGE, 0);
	if (transfer->to_host)
		return receive_data(host, transfer, data, payload, length);
	transfer->ttag = data->ttag;
	transfer->solicited = data->offset + data->length;
	send_data(host, transfer);
	return 0;
}

static int on_payload_done(struct tcp_wire *wire, bool intact)
{
	struct tcp_host *host = gyre_container_of(wire, struct tcp_host, wire);
	const struct tcp_data *data = &wire->pdu.data;
	struct tcp_transfer *transfer = &host->transfers[data->cccid & NVME_CID_INDEX_MASK];

	if (!intact)
		transfer->status = GYRE_STATUS_TRANSIENT_TRANSPORT_ERROR;
	data_arrived(host, transfer, data);
	return 0;
}

const struct tcp_wire_ops tcp_host_wire_ops = {
	.types = 1 << TCP_PDU_RESPONSE | 1 << TCP_PDU_C2H_DATA | 1 << TCP_PDU_R2T,
	.pdu = on_pdu,
	.payload_done = on_payload_done,
};
