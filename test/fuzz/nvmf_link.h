/*
 * A host's connection to the target under test. It follows the commands in the bytes that it has
 * really sent, however they were made, and checks each reply against them.
 */
#ifndef FUZZ_NVMF_LINK_H
#define FUZZ_NVMF_LINK_H

#include "pdu_stream.h"

#define LINK_COMMANDS 512

struct link_command {
	struct gyre_nvme_command command;
	uint32_t received;     /* of its data from the target */
	uint32_t asked, given; /* of its data for the target */
	uint16_t ttag;
	bool shares_cid; /* so a reply may be the other's */
};

struct link {
	struct pdu_stream stream;
	/* Optional: gives the data for an R2T, which is otherwise zeroes. */
	void (*fill)(const struct gyre_nvme_command *command, uint8_t *data, uint32_t length);
	/* Optional: hears of each completion, and of each piece of data before it. */
	void (*completed)(struct link *link, const struct gyre_nvme_command *command,
			  uint16_t status);
	void (*received)(const struct gyre_nvme_command *command, uint32_t offset,
			 const uint8_t *data, uint32_t length);
	bool holds_data; /* it answers no R2T until told to */
	bool terminated;
	struct gyre_nvme_completion last;

	size_t followed;      /* where the next PDU starts in what is sent */
	bool ends_with_first; /* of a fused pair */
	unsigned int count;
	struct link_command open[LINK_COMMANDS];
};

/* These two only queue. With data NULL, the transport moves length bytes. */
void link_put_ic_request(struct link *link, uint8_t digests, uint8_t pda,
			 const struct pdu_spoiler *spoiler);
void link_put_command(struct link *link, struct gyre_nvme_command command, const void *data,
		      uint32_t length, const struct pdu_spoiler *spoiler);
/* Queues up to most bytes for the nth R2T that is unanswered. False if there is none. */
bool link_put_data(struct link *link, unsigned int nth, uint32_t most,
		   const struct pdu_spoiler *spoiler);

/* Each returns whether any byte moved. */
bool link_send(struct link *link, size_t most);
bool link_receive(struct link *link);

/* Whether the target owes nothing but events, and the answer to half a fused pair. */
bool link_is_answered(const struct link *link);

#endif
