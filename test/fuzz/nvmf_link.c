/* Keeps a connection's account: each command gets its data once, and completes once. */
#include "nvmf_link.h"

#include "nvmf/nvmf.h"

#include <stdlib.h>
#include <string.h>

void link_put_ic_request(struct link *link, uint8_t digests, uint8_t pda,
			 const struct pdu_spoiler *spoiler)
{
	const struct tcp_ic ic = { .common.type = TCP_PDU_IC_REQ, .pda = pda, .dgst = digests };

	pdu_stream_put_pdu(&link->stream, (union tcp_pdu){ .ic = ic }, NULL, 0, spoiler);
	if (!link->followed)
		link->stream.digests = digests;
}

void link_put_command(struct link *link, struct gyre_nvme_command command, const void *data,
		      uint32_t length, const struct pdu_spoiler *spoiler)
{
	union tcp_pdu pdu = { .command = { .common.type = TCP_PDU_COMMAND, .command = command } };

	pdu.command.command.flags |= GYRE_NVME_PSDT_SGL;
	pdu.command.command.sgl =
		(struct gyre_nvme_sgl){ .length = length,
					.type = data ? TCP_SGL_IN_CAPSULE : TCP_SGL_TRANSPORT };
	pdu_stream_put_pdu(&link->stream, pdu, data, data ? length : 0, spoiler);
}

static void put_data(struct link *link, struct link_command *open, uint32_t length,
		     const struct pdu_spoiler *spoiler)
{
	uint8_t *data = calloc(1, open->asked);
	const struct tcp_data header = {
		.common = { .type = TCP_PDU_H2C_DATA,
			    .flags = open->given + length == open->asked ? TCP_FLAG_LAST : 0 },
		.cccid = open->command.cid,
		.ttag = open->ttag,
		.offset = open->given,
		.length = length,
	};

	REQUIRE(data);
	if (link->fill)
		link->fill(&open->command, data, open->asked);
	pdu_stream_put_pdu(&link->stream, (union tcp_pdu){ .data = header }, data + open->given,
			   length, spoiler);
	open->given += length;
	free(data);
}

bool link_put_data(struct link *link, unsigned int nth, uint32_t most,
		   const struct pdu_spoiler *spoiler)
{
	for (struct link_command *open = link->open; open < link->open + link->count; open++) {
		if (open->given < open->asked && !nth--) {
			put_data(link, open, GYRE_MIN(most, open->asked - open->given), spoiler);
			return true;
		}
	}
	return false;
}

static void note_command(struct link *link, const struct gyre_nvme_command *command)
{
	struct link_command *added = &link->open[link->count++];

	*added = (struct link_command){ .command = *command };
	for (struct link_command *open = link->open; open < added; open++)
		if (open->command.cid == command->cid)
			open->shares_cid = added->shares_cid = true;
	link->ends_with_first = (command->flags & GYRE_NVME_FUSE_MASK) == GYRE_NVME_FUSE_FIRST;
}

/* Walks by PLEN, as the target does for as long as it takes the stream at all. */
static void follow(struct link *link, size_t end)
{
	const struct pdu_bytes *out = &link->stream.out;

	while (link->followed + sizeof(struct tcp_common) <= end && link->count < LINK_COMMANDS) {
		union tcp_pdu pdu = { 0 };
		size_t known = GYRE_MIN(out->size - link->followed, sizeof(pdu));

		memcpy(&pdu, out->data + link->followed, known);
		if (pdu.common.type == TCP_PDU_COMMAND) {
			if (link->followed + sizeof(pdu.command) > end)
				return;
			note_command(link, &pdu.command.command);
		}
		link->followed += GYRE_MAX(pdu.common.plen, sizeof(pdu.common));
	}
}

bool link_send(struct link *link, size_t most)
{
	const struct pdu_bytes *out = &link->stream.out;
	/* No more than there is room to follow, were it all commands. */
	size_t room = (LINK_COMMANDS - link->count) * sizeof(struct tcp_command);
	bool sent = pdu_stream_send(&link->stream, GYRE_MIN(most, room));

	follow(link, out->done);
	return sent;
}

static struct link_command *find(struct link *link, uint16_t cid)
{
	struct link_command *open = link->open;

	while (open < link->open + link->count && open->command.cid != cid)
		open++;
	REQUIRE(open < link->open + link->count);
	return open;
}

static void complete(struct link *link, const struct gyre_nvme_completion *completion)
{
	struct link_command *found = find(link, completion->cid), open = *found;
	uint16_t status = completion->status >> 1 & GYRE_STATUS_CODE_MASK;

	memmove(found, found + 1, (char *)&link->open[--link->count] - (char *)found);
	link->last = *completion;
	if (!open.shares_cid &&
	    gyre_nvme_command_direction(&open.command) == GYRE_NVME_DATA_TO_HOST)
		CHECK_EQUAL(open.received, status ? 0 : open.command.sgl.length);
	if (link->completed)
		link->completed(link, &open.command, status);
}

static void take_data(struct link *link, const struct tcp_data *data, const uint8_t *payload,
		      uint32_t length)
{
	struct link_command *open = find(link, data->cccid);

	CHECK_EQUAL(data->length, length);
	CHECK(open->shares_cid || data->offset == open->received);
	CHECK(open->shares_cid ||
	      gyre_nvme_command_direction(&open->command) == GYRE_NVME_DATA_TO_HOST);
	open->received += length;
	if (link->received)
		link->received(&open->command, data->offset, payload, length);
	if (data->common.flags & TCP_FLAG_SUCCESS)
		complete(link, &(struct gyre_nvme_completion){ .cid = data->cccid });
}

static void take_r2t(struct link *link, const struct tcp_data *r2t)
{
	struct link_command *open = find(link, r2t->cccid);

	CHECK(r2t->length && !r2t->offset);
	CHECK(open->shares_cid || (!open->asked && r2t->length == open->command.sgl.length));
	open->asked = r2t->length;
	open->given = 0;
	open->ttag = r2t->ttag;
	if (!link->holds_data)
		put_data(link, open, r2t->length, NULL);
}

/* The ICReq is the first thing sent, whatever has become of it. */
static void take_ic_response(struct link *link, const struct tcp_ic *response)
{
	struct tcp_ic request;

	REQUIRE(link->stream.out.done >= sizeof(request));
	memcpy(&request, link->stream.out.data, sizeof(request));
	CHECK_EQUAL(response->dgst, request.dgst & (TCP_FLAG_HDGST | TCP_FLAG_DDGST));
	link->stream.digests = response->dgst;
	link->stream.pda = request.pda;
}

bool link_receive(struct link *link)
{
	const uint8_t *payload;
	union tcp_pdu pdu;
	int length;

	if (!pdu_stream_receive(&link->stream))
		return false;
	while ((length = pdu_stream_next(&link->stream, &pdu, &payload)) >= 0) {
		CHECK(!link->terminated);
		if (pdu.common.type == TCP_PDU_IC_RESP)
			take_ic_response(link, &pdu.ic);
		else if (pdu.common.type == TCP_PDU_RESPONSE)
			complete(link, &pdu.response.completion);
		else if (pdu.common.type == TCP_PDU_C2H_DATA)
			take_data(link, &pdu.data, payload, length);
		else if (pdu.common.type == TCP_PDU_R2T)
			take_r2t(link, &pdu.data);
		else
			CHECK_EQUAL(pdu.common.type, TCP_PDU_C2H_TERM);
		link->terminated = pdu.common.type == TCP_PDU_C2H_TERM;
	}
	return true;
}

bool link_is_answered(const struct link *link)
{
	unsigned int events = 0;

	for (unsigned int i = 0; i < link->count; i++)
		events += link->open[i].command.opcode == GYRE_NVME_ADMIN_ASYNC_EVENT;
	return link->stream.out.done == link->stream.out.size &&
	       link->count <= GYRE_MIN(events, NVMF_MAX_AERS) + link->ends_with_first;
}
