/* The nvme bdev's I/O and recovery, against a target that the test plays. */
#include "nvme_peer.h"
#include "unit.h"

#include <gyre/bdev.h>
#include <gyre/rpc.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

struct io {
	struct gyre_bdev_request request;
	atomic_int completions;
};

static struct peer *peer;
static struct peer_queue *wire;
static struct gyre_bdev_handle *handle;
static char block[512];
static const struct iovec iov = { block, sizeof(block) };

static void on_event(void *arg, enum gyre_bdev_event event)
{
	if (event != GYRE_BDEV_REMOVING)
		return;
	CHECK_EQUAL(gyre_bdev_close(handle, NULL), 0);
	handle = NULL;
}

static void open_disk(void)
{
	struct gyre_bdev_open_options options = { sizeof(options), .write = true,
						  .event = on_event };

	REQUIRE(!gyre_bdev_open("Nvme0n1", &options, &handle, NULL));
}

static void attach_with(const char *options, const char *more_params)
{
	char params[256];

	unit_start_reactors(1);
	if (!peer)
		peer = peer_start();
	snprintf(params, sizeof(params),
		 "{\"name\": \"Nvme0\", \"trtype\": \"tcp\", \"traddr\": \"127.0.0.1\", "
		 "\"trsvcid\": \"%s\", \"subnqn\": \"" PEER_NQN "\"%s}",
		 peer->trid.trsvcid, more_params);
	REQUIRE(!gyre_rpc_call(
		"bdev_nvme_set_options",
		"{\"timeout_us\": 0, \"timeout_admin_us\": 0, \"bdev_retry_count\": 1}", NULL,
		NULL));
	/* The peer answers only what the test expects. */
	REQUIRE(!gyre_rpc_call("bdev_set_options", "{\"bdev_auto_examine\": false}", NULL, NULL));
	REQUIRE(!gyre_rpc_call("bdev_nvme_set_options", options, NULL, NULL));
	REQUIRE(!gyre_rpc_call("bdev_nvme_attach_controller", params, NULL, NULL));
	wire = peer_next_queue(peer);
	open_disk();
}

static void attach(const char *options)
{
	attach_with(options, "");
}

static void detach(void)
{
	CHECK_EQUAL(
		gyre_rpc_call("bdev_nvme_detach_controller", "{\"name\": \"Nvme0\"}", NULL, NULL),
		0);
	peer_stop(peer);
	peer = NULL;
}

static void io_done(struct gyre_bdev_request *request)
{
	gyre_container_of(request, struct io, request)->completions++;
	gyre_control_notify();
}

static int submit(void *request)
{
	gyre_bdev_submit(handle, request);
	return 0;
}

static void start(struct io *io, uint8_t op, uint8_t flags)
{
	*io = (struct io){ .request = { io_done, 7, 1, &iov, .iovcnt = 1, .op = op,
					.flags = flags } };
	gyre_run_on(0, submit, &io->request);
}

static uint16_t finish(struct io *io)
{
	GYRE_CONTROL_SCOPE;
	uint64_t deadline = gyre_clock() + PEER_PATIENCE;

	while (!io->completions)
		REQUIRE(gyre_control_wait(deadline));
	gyre_run_on_all(NULL, NULL);
	CHECK_EQUAL(io->completions, 1);
	return io->request.status;
}

static struct gyre_nvme_command next_command(void)
{
	char payload[512];

	return peer_command(wire, payload, sizeof(payload));
}

static struct gyre_nvme_command answer(uint16_t status)
{
	struct gyre_nvme_command command = next_command();

	peer_respond(wire, command.cid, status, 0);
	return command;
}

static void cut_after_command(void)
{
	next_command();
	shutdown(wire->fd, SHUT_RDWR);
	wire = peer_next_queue(peer);
}

static void await_disk_with_peers_uuid(void)
{
	GYRE_CONTROL_SCOPE;
	uint64_t deadline = gyre_clock() + PEER_PATIENCE;
	char uuid[GYRE_UUID_TEXT_SIZE];

	while (!gyre_bdev_find(gyre_uuid_format(&peer->uuid, uuid), NULL))
		REQUIRE(gyre_control_wait(deadline));
}

static int submit_three(void *ios)
{
	for (int i = 0; i < 3; i++)
		submit(&((struct io *)ios)[i].request);
	return 0;
}

TEST(over_a_fabric_each_write_has_fua_and_flushes_are_still_sent)
{
	struct gyre_nvme_command command;
	struct io ios[3];

	attach(NULL);
	CHECK(gyre_bdev_get_info(gyre_bdev_of(handle))->volatile_cache);
	/* In one pass, since only the first takes the long way. */
	for (int i = 0; i < 3; i++)
		ios[i] = (struct io){ .request = { io_done, 7, 1, &iov, .iovcnt = 1,
						   .op = i < 2 ? GYRE_BDEV_WRITE
							       : GYRE_BDEV_READ } };
	gyre_run_on(0, submit_three, ios);
	for (int i = 0; i < 3; i++) {
		command = answer(GYRE_STATUS_ACCESS_DENIED);
		CHECK_EQUAL(command.opcode, i < 2 ? 0x01 : 0x02);
		CHECK_EQUAL(command.cdw12, i < 2 ? 1 << 30 : 0);
		CHECK_EQUAL(finish(&ios[i]), GYRE_STATUS_ACCESS_DENIED);
	}
	start(ios, GYRE_BDEV_WRITE_ZEROES, 0);
	CHECK_EQUAL(answer(0).cdw12, 1 << 30);
	CHECK_EQUAL(finish(ios), 0);
	start(ios, GYRE_BDEV_FLUSH, 0);
	CHECK_EQUAL(answer(0).opcode, 0x00);
	CHECK_EQUAL(finish(ios), 0);
	detach();
}

TEST(with_write_back_fua_and_flush_reach_the_target_as_they_are_given)
{
	struct gyre_nvme_command command;
	struct io io;

	attach_with(NULL, ", \"write_back\": true");
	CHECK(gyre_bdev_get_info(gyre_bdev_of(handle))->volatile_cache);
	for (int fua = 0; fua < 2; fua++) {
		start(&io, GYRE_BDEV_WRITE, fua ? GYRE_BDEV_FUA : 0);
		command = answer(0);
		CHECK(command.opcode == 0x01 && command.cdw10 == 7);
		CHECK_EQUAL(command.cdw12, fua << 30);
		CHECK_EQUAL(finish(&io), 0);
	}
	start(&io, GYRE_BDEV_WRITE_ZEROES, GYRE_BDEV_FUA);
	command = answer(0);
	CHECK(command.opcode == 0x08 && command.cdw12 == 1 << 30);
	CHECK_EQUAL(finish(&io), 0);
	start(&io, GYRE_BDEV_FLUSH, 0);
	CHECK_EQUAL(answer(GYRE_STATUS_WRITE_FAULT).opcode, 0x00);
	CHECK_EQUAL(finish(&io), GYRE_STATUS_WRITE_FAULT);
	detach();
}

TEST(more_requests_than_the_queue_holds_all_complete)
{
	static struct io ios[300];

	attach(NULL);
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(ios); i++)
		start(&ios[i], GYRE_BDEV_FLUSH, 0);
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(ios); i++)
		answer(0);
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(ios); i++)
		CHECK_EQUAL(finish(&ios[i]), 0);
	detach();
}

TEST(a_lost_write_is_fenced_and_sent_again_up_to_the_retry_count)
{
	struct io io;

	attach(NULL);
	start(&io, GYRE_BDEV_WRITE, 0);
	cut_after_command();
	CHECK_EQUAL(peer->shutdowns, 1);
	CHECK_EQUAL(answer(0).opcode, 0x01);
	CHECK_EQUAL(finish(&io), 0);

	start(&io, GYRE_BDEV_WRITE, 0);
	cut_after_command();
	cut_after_command();
	CHECK_EQUAL(finish(&io), GYRE_STATUS_HOST_PATH_ERROR);

	start(&io, GYRE_BDEV_WRITE, 0);
	answer(GYRE_STATUS_TRANSIENT_TRANSPORT_ERROR);
	answer(0);
	CHECK_EQUAL(finish(&io), 0);
	detach();
}

TEST(a_timeout_resets_the_controller)
{
	struct io io;

	attach("{\"action_on_timeout\": \"reset\", \"timeout_us\": 100000, "
	       "\"timeout_admin_us\": 30000000}");
	start(&io, GYRE_BDEV_WRITE, 0);
	CHECK_EQUAL(finish(&io), GYRE_STATUS_HOST_PATH_ERROR);
	CHECK_EQUAL(peer->shutdowns, 2);
	detach();
}

TEST(a_failed_controller_fails_requests_until_a_reset)
{
	struct io io, reset;

	attach(NULL);
	start(&io, GYRE_BDEV_WRITE, 0);
	pthread_mutex_lock(&peer->lock);
	peer->connect_status = GYRE_STATUS_CONNECT_CONTROLLER_BUSY;
	pthread_mutex_unlock(&peer->lock);
	shutdown(wire->fd, SHUT_RDWR);
	CHECK_EQUAL(finish(&io), GYRE_STATUS_HOST_PATH_ERROR);
	start(&io, GYRE_BDEV_READ, 0);
	CHECK_EQUAL(finish(&io), GYRE_STATUS_HOST_PATH_ERROR);

	start(&reset, GYRE_BDEV_RESET, 0);
	CHECK_EQUAL(finish(&reset), 0);
	wire = peer_next_queue(peer);
	start(&io, GYRE_BDEV_WRITE, 0);
	answer(0);
	CHECK_EQUAL(finish(&io), 0);
	detach();
}

TEST(a_write_never_reaches_another_namespace_that_has_taken_the_id)
{
	struct io io;

	attach(NULL);
	start(&io, GYRE_BDEV_WRITE, 0);
	pthread_mutex_lock(&peer->lock);
	gyre_uuid_generate(&peer->uuid);
	pthread_mutex_unlock(&peer->lock);
	cut_after_command();
	CHECK_EQUAL(finish(&io), GYRE_STATUS_INVALID_NAMESPACE | GYRE_STATUS_DNR);

	await_disk_with_peers_uuid();
	CHECK(!handle);
	open_disk();
	start(&io, GYRE_BDEV_FLUSH, 0);
	CHECK_EQUAL(answer(0).opcode, 0x00);
	CHECK_EQUAL(finish(&io), 0);
	detach();
}

static struct {
	struct gyre_nvme_ana_header header;
	struct gyre_nvme_ana_group group;
	uint32_t nsid;
} ana_log;

static void start_peer_with_ana(uint8_t state, uint8_t anatt)
{
	peer = peer_start();
	peer->ctrlr.cmic = GYRE_NVME_CMIC_ANA;
	peer->ctrlr.oaes |= GYRE_NVME_OAES_ANA;
	peer->ctrlr.nanagrpid = peer->ctrlr.nn = 1;
	peer->ctrlr.anatt = anatt;
	ana_log.header.ngrps = 1;
	ana_log.group = (struct gyre_nvme_ana_group){ .grpid = 1, .nnsids = 1, .state = state };
	ana_log.nsid = 1;
	peer->log = &ana_log;
	peer->log_size = sizeof(ana_log);
}

TEST(a_request_waits_for_an_inaccessible_path_only_so_long_and_not_for_a_lost_one)
{
	static const uint8_t cases[][2] = { { GYRE_NVME_ANA_INACCESSIBLE, 1 },
					    { GYRE_NVME_ANA_PERSISTENT_LOSS, 255 } };
	struct io io;

	for (size_t i = 0; i < GYRE_ARRAY_SIZE(cases); i++) {
		start_peer_with_ana(cases[i][0], cases[i][1]);
		attach(NULL);
		start(&io, GYRE_BDEV_WRITE, 0);
		CHECK_EQUAL(finish(&io), GYRE_STATUS_HOST_PATH_ERROR);
		detach();
	}
}

TEST(a_state_that_is_reserved_holds_requests_until_a_notice)
{
	struct io io;

	start_peer_with_ana(9, 255);
	attach(NULL);
	start(&io, GYRE_BDEV_WRITE, 0);
	gyre_run_on_all(NULL, NULL);
	CHECK(recv(wire->fd, block, 1, MSG_DONTWAIT | MSG_PEEK) < 0);
	pthread_mutex_lock(&peer->lock);
	ana_log.group.state = GYRE_NVME_ANA_NON_OPTIMIZED;
	pthread_mutex_unlock(&peer->lock);
	peer_announce(peer, GYRE_NVME_EVENT_ANA_CHANGED);
	answer(0);
	CHECK_EQUAL(finish(&io), 0);
	detach();
}

TEST(an_ana_log_whose_counts_overrun_it_is_refused)
{
	static const uint32_t counts[][2] = {
		{ 1, 2 }, { 1, UINT32_MAX }, { 2, 1 }, { 0xffff, 0 }
	};
	struct gyre_nvme_ctrlr *ctrlr;
	uint32_t nsid = 1;
	uint8_t state;

	start_peer_with_ana(GYRE_NVME_ANA_OPTIMIZED, 1);
	REQUIRE(!gyre_nvme_ctrlr_attach(&peer->trid, NULL, &ctrlr, NULL));
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(counts); i++) {
		pthread_mutex_lock(&peer->lock);
		ana_log.header.ngrps = counts[i][0];
		ana_log.group.nnsids = counts[i][1];
		pthread_mutex_unlock(&peer->lock);
		CHECK_EQUAL(gyre_nvme_ctrlr_get_ana(ctrlr, &nsid, 1, &state, NULL), -EPROTO);
	}
	gyre_nvme_ctrlr_detach(ctrlr);
	peer_stop(peer);
	peer = NULL;
}

TEST(detach_takes_back_a_request_from_a_frozen_target)
{
	struct io io;

	attach("{\"keep_alive_timeout_ms\": 0}");
	start(&io, GYRE_BDEV_WRITE, 0);
	next_command();
	pthread_mutex_lock(&peer->lock);
	peer->mute = true;
	pthread_mutex_unlock(&peer->lock);
	detach();
	CHECK_EQUAL(finish(&io), GYRE_STATUS_HOST_PATH_ERROR);
}
