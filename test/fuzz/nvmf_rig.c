/* Sets the target up, runs it step by step, and checks it between runs. */
#include "nvmf_rig.h"

#include "bdev_support.h"
#include "core.h"
#include "fake_clock.h"
#include "nvmf/subsystem.h"
#include "nvmf/tcp.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LINKS	    16
#define DEPTH	    32
#define PASS_NS	    (25 * GYRE_NS_PER_US)   /* long enough for the next pass to ask epoll */
#define PATIENCE_NS (100 * GYRE_NS_PER_SEC) /* more than any of the target's timeouts */
#define SMALL_SHARE 2048
#define CALL_CID    0xfffe
#define PLAIN_SIZE  (RIG_BLOCKS * RIG_BLOCK_SIZE)

void __real_gyre_task_start(struct gyre_work *work);
void __wrap_gyre_task_start(struct gyre_work *work);
void __wrap_task_start_brief(struct gyre_work *work);

const char *const rig_hostnqns[RIG_HOSTS] = { RIG_NQN "-a", RIG_NQN "-b", RIG_NQN "-keyed" };

static struct nvmf_subsystem *subsystem;
static struct nvmf_port *port;
static atomic_bool keeps_tasks;
static struct gyre_inbox tasks;

static uint8_t options;
static struct link links[LINKS];
static unsigned int link_count;
static uint16_t cntlids[RIG_HOSTS];
static uint8_t plain[PLAIN_SIZE], read_back[PLAIN_SIZE];

void __wrap_gyre_task_start(struct gyre_work *work)
{
	if (keeps_tasks)
		gyre_inbox_post(&tasks, work);
	else
		__real_gyre_task_start(work);
}

void __wrap_task_start_brief(struct gyre_work *work)
{
	__wrap_gyre_task_start(work);
}

bool rig_run_tasks(void)
{
	struct gyre_work_queue due = gyre_inbox_take(&tasks);
	bool any = due.head;

	for (struct gyre_work *work; (work = gyre_work_pop(&due));) {
		GYRE_CONTROL_SCOPE;

		work->fn(work);
	}
	return any;
}

static uint64_t busy_time(void)
{
	struct gyre_core_info info = { .size = sizeof(info) };

	gyre_core_get_info(0, &info);
	return info.busy_ns;
}

bool rig_pass(void)
{
	uint64_t before = busy_time();

	fake_clock_advance(PASS_NS);
	gyre_core_poll(0);
	return busy_time() != before;
}

void rig_settle(void)
{
	for (bool busy = true; busy;) {
		busy = rig_run_tasks();
		for (unsigned int i = 0; i < link_count; i++)
			busy |= link_send(&links[i], SIZE_MAX);
		busy |= rig_pass();
		for (unsigned int i = 0; i < link_count; i++)
			busy |= link_receive(&links[i]);
	}
}

static bool all_are_answered(void)
{
	for (unsigned int i = 0; i < link_count; i++)
		if (!links[i].stream.ended && !link_is_answered(&links[i]))
			return false;
	return true;
}

/* The steps lengthen slowly, since a command may wait for the slow disk hundreds of times. */
static void await(bool (*is_over)(void))
{
	rig_settle();
	for (uint64_t waited = 0, step; !is_over(); waited += step) {
		REQUIRE(waited < PATIENCE_NS);
		step = GYRE_NS_PER_MS + (waited < GYRE_NS_PER_SEC ? 0 : waited / 8);
		fake_clock_advance(step);
		rig_settle();
	}
}

void rig_await_answers(void)
{
	await(all_are_answered);
}

struct link *rig_dial(void)
{
	struct link *link = &links[link_count++];
	struct tcp_conn *conn;

	REQUIRE(link_count <= LINKS);
	memset(link, 0, offsetof(struct link, open));
	conn = tcp_conn_create(port, pdu_stream_open(&link->stream, options & RIG_NARROW));
	REQUIRE(conn);
	conn->qpair.local = conn->qpair.peer = port->address;
	gyre_send(placement_pin(0), &conn->work);
	return link;
}

void rig_greet(struct link *link)
{
	link_put_ic_request(link, options & RIG_DIGESTS, options & RIG_PADDED ? 10 : 0, NULL);
}

void rig_put_connect(struct link *link, enum rig_host host, const char *subnqn, uint16_t qid,
		     struct fuzz_input *changes)
{
	uint32_t attributes = options & RIG_NO_FLOW_CONTROL ? GYRE_NVME_CATTR_NO_SQ_FLOW : 0;
	struct {
		struct gyre_nvme_command command;
		struct gyre_nvme_connect_data data;
	} capsule = {
		.command = { .opcode = GYRE_NVME_FABRICS,
			     .cid = CALL_CID,
			     .nsid = GYRE_NVME_FABRICS_CONNECT,
			     .cdw10 = (uint32_t)qid << 16,
			     .cdw11 = (DEPTH - 1) | attributes << 16 },
		.data = { .hostid = { host + 1 },
			  .cntlid = qid ? cntlids[host] : GYRE_NVME_CNTLID_DYNAMIC },
	};

	memcpy(capsule.data.subnqn, subnqn, strlen(subnqn));
	memcpy(capsule.data.hostnqn, rig_hostnqns[host], strlen(rig_hostnqns[host]));
	for (int count = changes ? fuzz_number(changes, 1) % 4 : 0; count; count--) {
		size_t offset = fuzz_number(changes, 2) % sizeof(capsule);
		size_t size = fuzz_number(changes, 1) + 1;

		memset((char *)&capsule + offset, (int)fuzz_number(changes, 1),
		       GYRE_MIN(size, sizeof(capsule) - offset));
	}
	link_put_command(link, capsule.command, &capsule.data, sizeof(capsule.data), NULL);
}

static uint16_t await_call(struct link *link)
{
	link->last.cid = 0;
	rig_settle();
	if (link->last.cid != CALL_CID)
		return GYRE_STATUS_HOST_PATH_ERROR;
	return link->last.status >> 1 & GYRE_STATUS_CODE_MASK;
}

uint16_t rig_call(struct link *link, struct gyre_nvme_command command, const void *data,
		  uint32_t length)
{
	command.cid = CALL_CID;
	link_put_command(link, command, data, length, NULL);
	return await_call(link);
}

struct link *rig_connect(enum rig_host host, const char *subnqn, uint16_t qid)
{
	const struct gyre_nvme_command enable = { .opcode = GYRE_NVME_FABRICS,
						  .nsid = GYRE_NVME_FABRICS_PROPERTY_SET,
						  .cdw11 = GYRE_NVME_REG_CC,
						  .cdw12 = GYRE_NVME_CC_EN };
	struct link *link = rig_dial();

	rig_greet(link);
	rig_put_connect(link, host, subnqn, qid, NULL);
	if (await_call(link))
		return link;
	if (options & RIG_SMALL_SHARE)
		gyre_list_for_each(struct nvmf_qpair, qpair, &nvmf_cores[0].qpairs, core_link)
			qpair->share.limit = SMALL_SHARE;
	if (qid)
		return link;
	if (!strcmp(subnqn, RIG_NQN))
		cntlids[host] = link->last.result;
	rig_call(link, enable, NULL, 0);
	return link;
}

void rig_begin(uint8_t given)
{
	options = given;
	port->transport->options.c2h_success = !(options & RIG_NO_C2H_SUCCESS);
	port->transport->options.dif_insert_or_strip = options & RIG_STRIP_METADATA;
	memset(cntlids, 0, sizeof(cntlids));
}

static bool port_is_unused(void)
{
	return port->references == 1;
}

static void hang_up(void)
{
	rig_pass(); /* so that the target has met them all */
	for (; link_count; link_count--)
		pdu_stream_close(&links[link_count - 1].stream);
	await(port_is_unused);
	CHECK(gyre_list_empty(&subsystem->ctrlrs));
}

static void forget_reservations(void)
{
	for (uint32_t nsid = 1; nsid <= RIG_NS_LAST; nsid++) {
		struct nvmf_ns *ns = nvmf_ns_find(subsystem, nsid);

		free(ns->reservation);
		ns->reservation = NULL;
	}
}

static void keep_data(const struct gyre_nvme_command *command, uint32_t offset, const uint8_t *data,
		      uint32_t length)
{
	memcpy(read_back + offset, data, length);
}

static void fill_plain(const struct gyre_nvme_command *command, uint8_t *data, uint32_t length)
{
	memcpy(data, plain, length);
}

static void check_plain(uint64_t changed)
{
	struct gyre_nvme_command command = { .opcode = GYRE_NVME_IO_READ,
					     .nsid = RIG_NS_PLAIN,
					     .cdw12 = RIG_BLOCKS - 1 };
	struct link *link;

	options = 0;
	rig_connect(RIG_HOST_A, RIG_NQN, 0);
	link = rig_connect(RIG_HOST_A, RIG_NQN, 1);
	link->received = keep_data;
	link->fill = fill_plain;
	CHECK_EQUAL(rig_call(link, command, NULL, PLAIN_SIZE), 0);
	if (!memcmp(read_back, plain, PLAIN_SIZE))
		return;
	for (size_t block = 0; block < RIG_BLOCKS; block++)
		CHECK(changed >> block & 1 ||
		      !memcmp(read_back + block * RIG_BLOCK_SIZE, plain + block * RIG_BLOCK_SIZE,
			      RIG_BLOCK_SIZE));
	command.opcode = GYRE_NVME_IO_WRITE;
	CHECK_EQUAL(rig_call(link, command, NULL, PLAIN_SIZE), 0);
}

void rig_end(uint64_t changed)
{
	hang_up();
	forget_reservations();
	check_plain(changed);
	hang_up();
}

static void add_ns(const char *bdev, const char *more)
{
	rpc_require("nvmf_subsystem_add_ns", "{'nqn':'%s','namespace':{'bdev_name':'%s'%s}}",
		    RIG_NQN, bdev, more);
}

static void add_disk(const char *name, const char *format, const char *more)
{
	rpc_require("bdev_malloc_create", "{'name':'%s','num_blocks':%u,%s}", name, RIG_BLOCKS,
		    format);
	if (more)
		add_ns(name, more);
}

/* In the order of enum rig_nsid. */
static void add_namespaces(void)
{
	add_disk("plain", "'block_size':512", "");
	add_disk("fast", "'block_size':512", NULL);
	rpc_require("bdev_delay_create",
		    "{'name':'slow','base_bdev_name':'fast','avg_read_latency':900,"
		    "'p99_read_latency':900,'avg_write_latency':900,'p99_write_latency':900}");
	add_ns("slow", "");
	rpc_require("bdev_null_create", "{'name':'null','num_blocks':2048,'block_size':512}");
	add_ns("null", ",'eui64':'0102030405060708'");
	add_disk("hidden", "'block_size':512", ",'no_auto_visible':true");
	add_disk("inaccessible", "'block_size':512", "");
	add_disk("type1", "'block_size':512,'md_size':8,'md_interleave':true,'dif_type':1", "");
	add_disk("type2", "'block_size':512,'md_size':16,'dif_type':2,'dif_is_head_of_md':true",
		 "");
	add_disk("type3", "'block_size':512,'md_size':8,'dif_type':3", "");
	add_disk("wide", "'block_size':4096,'md_size':16,'dif_type':1,'dif_pi_format':2", "");
	add_disk("bare", "'block_size':512,'md_size':32,'md_interleave':true", "");
	add_disk("stripped", "'block_size':512,'md_size':8,'md_interleave':true,'dif_type':1",
		 ",'hide_metadata':true");
}

static void add_hosts(void)
{
	int fd = open(fuzz_path("key"), O_WRONLY | O_CREAT, 0600);

	REQUIRE(write(fd, RIG_KEY, strlen(RIG_KEY)) > 0 && !close(fd));
	rpc_require("keyring_file_add_key", "{'name':'key','path':'%s'}", fuzz_path("key"));
	for (enum rig_host host = 0; host < RIG_HOSTS; host++)
		rpc_require("nvmf_subsystem_add_host", "{'nqn':'%s','host':'%s'%s}", RIG_NQN,
			    rig_hostnqns[host],
			    host == RIG_HOST_KEYED ? ",'dhchap_key':'key'" : "");
}

void rig_start(void)
{
	fuzz_core_start();
	rpc_require("nvmf_set_config", "{'dhchap_dhgroups':['null']}");
	rpc_require("nvmf_create_transport", "{'trtype':'TCP','max_queue_depth':%u}", DEPTH);
	rpc_require("nvmf_create_subsystem",
		    "{'nqn':'%s','max_namespaces':%u,'ana_reporting':true,'dmrsl':48,'wzsl':7}",
		    RIG_NQN, RIG_NS_LAST + 1);
	add_namespaces();
	add_hosts();
	/* Nothing connects to these: rig_dial hands its sockets over itself. */
	rpc_require(
		"nvmf_subsystem_add_listener",
		"{'nqn':'%s','listen_address':{'trtype':'TCP','traddr':'127.0.0.1','trsvcid':'0'},"
		"'ana_states':[{'ana_group':%u,'ana_state':'inaccessible'}]}",
		RIG_NQN, RIG_NS_INACCESSIBLE);
	rpc_require("nvmf_discovery_add_referral",
		    "{'address':{'trtype':'TCP','traddr':'192.0.2.1','trsvcid':'8009'}}");

	gyre_control_lock();
	REQUIRE(!nvmf_subsystem_find(RIG_NQN, &subsystem, NULL));
	port = gyre_list_first(&subsystem->listeners, struct nvmf_listener, link)->port;
	gyre_control_unlock();
	keeps_tasks = true;

	for (size_t i = 0; i < PLAIN_SIZE; i++)
		plain[i] = i / RIG_BLOCK_SIZE + 1;
	rig_begin(0);
	rig_end(UINT64_MAX);
}
