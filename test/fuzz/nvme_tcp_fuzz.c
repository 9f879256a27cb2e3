/*
 * Bytes from a target into the host driver. An input is the options, what the host does once it has
 * attached, its requests, and then what the fake target gets wrong in each of its replies.
 */
#include "fake_target.h"
#include "growth.h"
#include "nvme/tcp_pdu.h"
#include "sock/sock.h"

#include <gyre/nvme_admin.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#define TIMEOUT	   (100 * GYRE_NS_PER_MS)
#define REQUESTS   8
#define BUFFER_MAX (48 << 10)

enum option {
	OPTION_DIGESTS = TCP_FLAG_HDGST | TCP_FLAG_DDGST,
	OPTION_NARROW = 1 << 2,
	OPTION_PADDED = 1 << 3,
	OPTION_KEY = 1 << 4,
	OPTION_EVENTS = 1 << 5,
};

enum errand {
	ERRAND_IO,
	ERRAND_NAMESPACES,
	ERRAND_DISCOVERY,
	ERRAND_RESERVATION,
	ERRAND_EVENTS,
	ERRANDS,
};

struct wish {
	uint8_t op, blocks;
};

struct io {
	struct gyre_nvme_request request;
	struct gyre_nvme_extension extension;
	struct iovec iov[2];
	unsigned int completions;
};

static uint8_t options;
/* Fills a read's buffer. It follows from the whole input, so that no input can hold it. */
static uint64_t unwritten;

static void check_read(const struct iovec *iov)
{
	const uint8_t *data = iov->iov_base;
	bool guarded = (options & OPTION_DIGESTS) == OPTION_DIGESTS;

	CHECK(!memmem(data, iov->iov_len, &unwritten, sizeof(unwritten)));
	if (!fake_target.forged && (guarded || !fake_target.flipped))
		CHECK(data[0] == FAKE_READ_BYTE && !memcmp(data, data + 1, iov->iov_len - 1));
}

/* Frees the buffers at once, so that any later touch is caught. */
static void io_done(struct gyre_nvme_request *request)
{
	struct io *io = gyre_container_of(request, struct io, request);

	CHECK_EQUAL(io->completions++, 0);
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(io->iov); i++) {
		if (request->op == GYRE_NVME_OP_READ && !request->status)
			check_read(&io->iov[i]);
		free(io->iov[i].iov_base);
	}
}

static void io_prepare(struct io *io, const struct gyre_nvme_ns *ns, struct wish wish)
{
	uint32_t blocks = GYRE_MAX(GYRE_MIN(wish.blocks, BUFFER_MAX / ns->block_size), 1);
	size_t size = (size_t)blocks * ns->block_size;

	*io = (struct io){
		.request = { .done = io_done,
			     .ns = ns,
			     .iov = io->iov,
			     .count = blocks,
			     .op = wish.op % GYRE_NVME_OP_RAW },
		.extension = { .source_lba = UINT8_MAX, .write_iov = io->iov },
		.iov = { { .iov_len = 200 }, { .iov_len = size - 200 } },
	};
	if (io->request.op >= GYRE_NVME_OP_COPY)
		io->request.extension = &io->extension;
	for (struct iovec *iov = io->iov; iov < io->iov + GYRE_ARRAY_SIZE(io->iov); iov++) {
		REQUIRE(iov->iov_base = malloc(iov->iov_len));
		memset(iov->iov_base, FAKE_WRITE_BYTE, iov->iov_len);
		for (size_t at = 0;
		     io->request.op == GYRE_NVME_OP_READ && at + sizeof(unwritten) <= iov->iov_len;
		     at += 64)
			memcpy((char *)iov->iov_base + at, &unwritten, sizeof(unwritten));
	}
}

static int identify(struct gyre_nvme_ctrlr *ctrlr, uint32_t nsid, struct gyre_nvme_ns *ns)
{
	struct gyre_nvme_ctrlr_info info = { .size = sizeof(info) };

	*ns = (struct gyre_nvme_ns){ .size = sizeof(*ns) };
	if (gyre_nvme_ns_identify(ctrlr, nsid, ns, NULL))
		return -1;
	gyre_nvme_ctrlr_get_info(ctrlr, &info);
	CHECK(ns->blocks && ns->block_size >= 512 && ns->blocks <= UINT64_MAX / ns->block_size);
	CHECK(ns->physical_block_size % ns->block_size == 0);
	CHECK(ns->max_blocks[GYRE_NVME_OP_READ]);
	CHECK((uint64_t)ns->max_blocks[GYRE_NVME_OP_READ] * ns->block_size <= info.max_transfer);
	return 0;
}

/* Returns how many succeeded. */
static size_t run_io(struct gyre_nvme_ctrlr *ctrlr, uint32_t nsid, const struct wish *wishes,
		     size_t count)
{
	const struct gyre_nvme_qpair_options wanted = { .size = sizeof(wanted),
							.depth = 4,
							.timeout = TIMEOUT };
	struct gyre_nvme_qpair *qpair;
	struct io ios[REQUESTS];
	struct gyre_nvme_ns ns;
	size_t succeeded = 0;

	if (identify(ctrlr, nsid, &ns) || ns.block_size > BUFFER_MAX ||
	    gyre_nvme_qpair_create(ctrlr, &wanted, &qpair, NULL))
		return 0;
	for (size_t i = 0; i < count; i++) {
		io_prepare(&ios[i], &ns, wishes[i]);
		gyre_nvme_submit(qpair, &ios[i].request);
	}
	for (size_t left = count; (left -= gyre_nvme_qpair_poll(qpair, gyre_clock()));) {
		struct gyre_nvme_wait wait;

		gyre_nvme_qpair_get_wait(qpair, &wait);
		sock_wait(wait.fd, POLLIN | (wait.output ? POLLOUT : 0), wait.deadline);
	}
	gyre_nvme_qpair_destroy(qpair);
	for (size_t i = 0; i < count; i++) {
		CHECK_EQUAL(ios[i].completions, 1);
		succeeded += !ios[i].request.status;
	}
	return succeeded;
}

static void list_namespaces(struct gyre_nvme_ctrlr *ctrlr)
{
	struct gyre_nvme_ns ns;
	uint32_t *nsids;
	uint8_t *states;
	size_t count;

	if (gyre_nvme_ctrlr_list_ns(ctrlr, &nsids, &count, NULL))
		return;
	REQUIRE(states = calloc(count + 1, 1));
	gyre_nvme_ctrlr_get_ana(ctrlr, nsids, count, states, NULL);
	for (size_t i = 0; i < count; i++) {
		REQUIRE(nsids[i] > (i ? nsids[i - 1] : 0) && nsids[i] != GYRE_NVME_NSID_ALL);
		REQUIRE(states[i] <= GYRE_NVME_ANA_PERSISTENT_LOSS ||
			states[i] == GYRE_NVME_ANA_CHANGE);
		if (i < 2)
			identify(ctrlr, nsids[i], &ns);
	}
	free(states);
	free(nsids);
}

static void discover(struct gyre_nvme_ctrlr *ctrlr)
{
	char text[GYRE_NVME_TRID_TEXT_SIZE];
	struct gyre_nvme_trid *found;
	size_t count;

	if (gyre_nvme_ctrlr_discover(ctrlr, &found, &count, NULL))
		return;
	for (size_t i = 0; i < count; i++) {
		CHECK(memchr(found[i].subnqn, 0, sizeof(found[i].subnqn)));
		CHECK(!strcmp(found[i].hostnqn, FAKE_HOSTNQN));
		CHECK(strlen(gyre_nvme_trid_format(&found[i], text)) < sizeof(text) - 1);
	}
	free(found);
}

static void report_reservation(struct gyre_nvme_ctrlr *ctrlr)
{
	struct gyre_nvme_reservation_status status;

	if (!gyre_nvme_reservation_report(ctrlr, 1, &status, NULL))
		free(status.registrants);
}

static void take_events(struct gyre_nvme_ctrlr *ctrlr)
{
	struct gyre_nvme_wait wait;
	uint32_t event;

	for (int i = 0; i < 8 && !gyre_nvme_ctrlr_poll(ctrlr, &wait, NULL); i++)
		if (gyre_nvme_ctrlr_take_event(ctrlr, &event, NULL))
			sock_wait(wait.fd, POLLIN, wait.deadline);
}

static void run_errand(struct gyre_nvme_ctrlr *ctrlr, uint8_t errand, const struct wish *wishes,
		       size_t count)
{
	switch (errand / 2 % ERRANDS) {
	case ERRAND_IO:
		run_io(ctrlr, 1 + errand % 2, wishes, count);
		break;
	case ERRAND_NAMESPACES:
		list_namespaces(ctrlr);
		break;
	case ERRAND_DISCOVERY:
		discover(ctrlr);
		break;
	case ERRAND_RESERVATION:
		report_reservation(ctrlr);
		break;
	default:
		take_events(ctrlr);
	}
}

static int attach(struct gyre_nvme_ctrlr **ctrlr)
{
	static const struct gyre_nvme_trid trid = { .trtype = GYRE_NVME_TRTYPE_TCP,
						    .traddr = "127.0.0.1",
						    .subnqn = FAKE_NQN,
						    .hostnqn = FAKE_HOSTNQN };
	const struct gyre_nvme_ctrlr_options wanted = {
		.size = sizeof(wanted),
		.timeout = TIMEOUT,
		.events = options & OPTION_EVENTS ? GYRE_NVME_OAES_NS_ATTRIBUTES : 0,
		.header_digest = options & TCP_FLAG_HDGST,
		.data_digest = options & TCP_FLAG_DDGST,
		.security = { .dhchap_key = FAKE_KEY, .dhchap_dhgroups = 1 },
	};

	return gyre_nvme_ctrlr_attach(&trid, &wanted, ctrlr, NULL);
}

/* The same handle must work again, once the target has mended its ways. */
static void check_recovery(struct gyre_nvme_ctrlr *ctrlr)
{
	static const struct wish wishes[] = { { GYRE_NVME_OP_WRITE, 8 }, { GYRE_NVME_OP_READ, 8 } };

	fake_target_hang_up();
	fake_target = (struct fake_target){ .input.data = fake_target.input.data };
	REQUIRE(ctrlr ? !gyre_nvme_ctrlr_reset(ctrlr, NULL) : !attach(&ctrlr));
	CHECK_EQUAL(run_io(ctrlr, 1, wishes, GYRE_ARRAY_SIZE(wishes)), GYRE_ARRAY_SIZE(wishes));
	gyre_nvme_ctrlr_detach(ctrlr);
	fake_target_hang_up();
}

static void run(struct fuzz_input input)
{
	struct gyre_nvme_ctrlr *ctrlr = NULL;
	struct wish wishes[REQUESTS];
	uint8_t errand, count;

	unwritten = gyre_crc32c(1, input.data, input.size) * 0x9e3779b97f4a7c15 | 1;
	options = fuzz_number(&input, 1);
	errand = fuzz_number(&input, 1);
	count = fuzz_number(&input, 1) % REQUESTS + 1;
	fuzz_take(&input, wishes, sizeof(wishes));
	fake_target = (struct fake_target){ .input = input,
					    .narrow = options & OPTION_NARROW,
					    .demands_key = options & OPTION_KEY,
					    .pda = options & OPTION_PADDED ? TCP_PDA_MAX : 0 };
	if (!attach(&ctrlr))
		run_errand(ctrlr, errand, wishes, count);
	check_recovery(ctrlr);
}

void fuzz_start(void)
{
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_run_without_growth(run, data, size);
	return 0;
}
