/*
 * An input is a list of steps by two initiators. Each PDU starts out valid, with its numbers, tags
 * and digests in step, and the input changes it from there. In the end every request must have its
 * answer, and a newcomer must be served.
 */
#include "growth.h"
#include "iscsi_peer.h"

#include "iscsi/session.h"
#include "serve/chore.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#define MAX_STEPS 48
#define NAME	  "InitiatorName=iqn.2016-06.io.example:i\n"
#define OPEN	  "iqn.2016-06.io.example:open"
#define LOCKED	  "iqn.2016-06.io.example:locked"
#define SECRET	  "a secret"

#define LOGIN_FLAGS(stage, next) (ISCSI_TRANSIT | (stage) << 2 | (next))

#define SMALL_SIZES "MaxRecvDataSegmentLength=512\nMaxBurstLength=1024\nFirstBurstLength=1024\n"

enum step {
	STEP_PDU,
	STEP_LOG_IN,
	STEP_CHAP,
	STEP_DISK,
	STEP_DEAFNESS,
	STEP_BYTES,
	STEP_CLOSE,
	STEPS
};

static struct peer peers[2];
static bool secret_was_used;
static char payload[PEER_MAX_DATA];

static bool is_settled(struct peer *peer, const struct peer_task *task)
{
	return !peer_receive(peer) || !task->open || task->excused;
}

static struct iscsi_header data_out_for(struct peer *peer, uint32_t itt)
{
	const struct peer_task *task = &peer->tasks[itt];

	return (struct iscsi_header){ ISCSI_DATA_OUT,
				      ISCSI_FINAL,
				      .itt = itt,
				      .ttt = task->ttt,
				      .data_sn = htobe32(task->data_sn),
				      .offset = htobe32(task->offset) };
}

static void note_data_out(struct peer *peer, const struct iscsi_header *pdu, size_t size)
{
	struct peer_task *task = &peer->tasks[pdu->itt % PEER_MAX_TASKS];

	if (pdu->itt >= PEER_MAX_TASKS)
		return;
	task->data_sn++;
	task->offset += size;
	task->sending &= !(pdu->flags & ISCSI_FINAL);
}

/* Gives the PDU its tag, and works out whether the target owes it an answer. */
static struct peer_task *note_request(struct peer *peer, struct iscsi_header *pdu, size_t size)
{
	unsigned int opcode = pdu->opcode & ISCSI_OPCODE_MASK;
	struct peer_task *task = &peer->tasks[peer->next_itt];

	REQUIRE(peer->next_itt < PEER_MAX_TASKS);
	/* Text that goes on keeps its tag. */
	if (opcode == ISCSI_TEXT_REQUEST && pdu->ttt != ISCSI_NO_TAG && peer->next_itt &&
	    !task[-1].open)
		task--;
	else
		peer->next_itt++;
	pdu->itt = task - peer->tasks;
	*task = (struct peer_task){ .open = true,
				    .sending =
					    opcode == ISCSI_COMMAND && !(pdu->flags & ISCSI_FINAL),
				    .ttt = ISCSI_NO_TAG,
				    .offset = size,
				    .end = size,
				    .expected = be32toh(pdu->expected) };
	if (opcode == ISCSI_TMF_REQUEST || opcode == ISCSI_LOGOUT_REQUEST)
		for (struct peer_task *earlier = peer->tasks; earlier < task; earlier++)
			earlier->excused = true;
	if (!peer->logged_in)
		peer->cmd_sn = be32toh(pdu->cmd_sn);
	else if (pdu->opcode & ISCSI_IMMEDIATE)
		peer->wild |= opcode == ISCSI_TMF_REQUEST && be32toh(pdu->cmd_sn) != peer->cmd_sn;
	else if (opcode < ISCSI_LOGOUT_REQUEST + 1)
		peer->wild |= be32toh(pdu->cmd_sn) != peer->cmd_sn++ ||
			      (int32_t)(peer->cmd_sn - 1 - peer->max_cmd_sn) > 0;
	return task;
}

static struct peer_task *send_pdu(struct peer *peer, struct iscsi_header pdu, size_t size,
				  struct peer_damage damage)
{
	unsigned int opcode = pdu.opcode & ISCSI_OPCODE_MASK;
	bool is_exchange = !peer->logged_in || opcode == ISCSI_TEXT_REQUEST;
	struct peer_task *task = NULL;

	if (opcode == ISCSI_DATA_OUT)
		note_data_out(peer, &pdu, size);
	else
		task = note_request(peer, &pdu, size);
	peer_send(peer, pdu, payload, size, damage);
	/* The control side answers these, and what follows depends on the answer. */
	if (is_exchange && task && !peer->wild) {
		disks_release();
		FUZZ_AWAIT(is_settled(peer, task));
	}
	return task;
}

static struct iscsi_header header_for(const struct peer *peer, uint8_t opcode, uint8_t flags)
{
	return (struct iscsi_header){ opcode, flags, .cmd_sn = htobe32(peer->cmd_sn),
				      .exp_stat_sn = htobe32(peer->stat_sn) };
}

/* Line ends in the keys become NULs. The input, if there is one, adds its own. */
GYRE_PRINTF(4, 5)
static void send_login(struct peer *peer, uint8_t flags, struct fuzz_input *input,
		       const char *format, ...)
{
	struct iscsi_header pdu = header_for(peer, ISCSI_LOGIN_REQUEST | ISCSI_IMMEDIATE, flags);
	va_list args;
	size_t size;

	va_start(args, format);
	size = vsprintf(payload, format, args);
	va_end(args);
	for (size_t i = 0; i < size; i++)
		payload[i] = payload[i] == '\n' ? '\0' : payload[i];
	if (input)
		size += fuzz_take(input, payload + size, fuzz_number(input, 1));
	if (peer->fd >= 0)
		send_pdu(peer, pdu, size, (struct peer_damage){ 0 });
}

static void log_in(struct peer *peer, unsigned int choice, struct fuzz_input *input)
{
	send_login(peer, LOGIN_FLAGS(ISCSI_STAGE_OPERATIONAL, ISCSI_STAGE_FULL_FEATURE), input,
		   "InitiatorName=iqn.2016-06.io.example:%c\n%s\n%s%s%s%s%s",
		   choice & 1 ? 'j' : 'i',
		   choice & 2 ? "SessionType=Discovery" : "TargetName=" OPEN,
		   choice & 4 ? "HeaderDigest=CRC32C\n" : "",
		   choice & 8 ? "DataDigest=CRC32C\n" : "", choice & 16 ? "InitialR2T=No\n" : "",
		   choice & 32 ? "ImmediateData=No\n" : "", choice & 64 ? SMALL_SIZES : "");
}

/* Answers the challenge, rightly unless the input changes the answer. */
static void authenticate(struct peer *peer, struct fuzz_input *input)
{
	const EVP_MD *const hashes[] = { EVP_md5(), EVP_sha1(), EVP_sha256(), EVP_sha3_256() };
	const uint8_t flags = LOGIN_FLAGS(ISCSI_STAGE_SECURITY, ISCSI_STAGE_FULL_FEATURE);
	unsigned int choice = fuzz_number(input, 1), size = EVP_MD_size(hashes[choice % 4]);
	uint8_t message[1 + sizeof(SECRET) + 32], right[32], sent[32];
	char *text;

	send_login(peer, flags, NULL, NAME "TargetName=" LOCKED "\nAuthMethod=None,CHAP\n");
	send_login(peer, flags, NULL, "CHAP_A=%u\n", 5 + choice % 4);
	message[0] = peer->chap_id;
	memcpy(mempcpy(message + 1, SECRET, strlen(SECRET)), peer->chap_challenge, size);
	REQUIRE(EVP_Digest(message, 1 + strlen(SECRET) + size, right, NULL, hashes[choice % 4],
			   NULL));
	memcpy(sent, right, size);
	fuzz_flip(input, sent, size);
	secret_was_used |= !memcmp(sent, right, size);
	text = gyre_base64_encode(sent, size, false);
	send_login(peer, flags, input, "CHAP_N=user\nCHAP_R=0b%s\n", text);
	free(text);
}

static void send_any_pdu(struct peer *peer, struct fuzz_input *input)
{
	unsigned int opcode = fuzz_number(input, 1) & 0x47, form = fuzz_number(input, 1);
	size_t size = fuzz_number(input, 2);
	struct iscsi_header pdu = header_for(peer, opcode, ISCSI_FINAL);
	struct peer_damage damage = { .header_digest = form % 8 == 1,
				      .data_digest = form % 8 == 2,
				      .extra_words = form % 8 == 3 ? fuzz_number(input, 1) : 0,
				      .cut = form & 8 ? fuzz_number(input, 2) : 0 };

	if (size & 0x8000)
		size = GYRE_MIN((size & 0x3ff) * 512, PEER_MAX_DATA);
	for (uint32_t itt = 0; itt < peer->next_itt; itt++)
		if ((opcode & ISCSI_OPCODE_MASK) == ISCSI_DATA_OUT && peer->tasks[itt].sending)
			pdu = data_out_for(peer, itt);
	if ((opcode & ISCSI_OPCODE_MASK) == ISCSI_TEXT_REQUEST)
		pdu.ttt = form & 16 ? peer->text_ttt : ISCSI_NO_TAG;
	fuzz_flip(input, &pdu, sizeof(pdu));
	memset(payload, 0, size);
	if (form & 32)
		fuzz_take(input, payload, GYRE_MIN(size, 1024));
	else
		fuzz_flip(input, payload, size);
	send_pdu(peer, pdu, size, damage);
	if (!(form & 64)) /* or the next PDU comes in the same read */
		fuzz_core_run();
}

static void take_step(struct fuzz_input *input)
{
	unsigned int choice = fuzz_number(input, 1);
	struct peer *peer = &peers[choice >> 7];
	enum step step = (choice & 15) < STEPS ? choice & 15 : STEP_PDU;

	if (peer->fd >= 0 && !peer->deaf)
		peer_receive(peer);
	if (peer->fd < 0)
		peer_connect(peer);
	if (peer->next_itt + 4 > PEER_MAX_TASKS || step == STEP_CLOSE) {
		peer_close(peer);
	} else if (step == STEP_PDU) {
		send_any_pdu(peer, input);
	} else if (step == STEP_LOG_IN) {
		log_in(peer, fuzz_number(input, 1), input);
	} else if (step == STEP_CHAP) {
		authenticate(peer, input);
	} else if (step == STEP_DISK) {
		disks_steer(input);
	} else if (step == STEP_DEAFNESS) {
		peer->deaf = !peer->deaf;
	} else {
		peer->wild = true;
		peer_send_bytes(peer, payload, fuzz_take(input, payload, fuzz_number(input, 1)));
		fuzz_core_run();
	}
}

/* Sends the data that the target awaits, and says whether the target owes nothing more. */
static bool wind_up(struct peer *peer)
{
	bool done = true;

	for (uint32_t itt = 0; itt < peer->next_itt; itt++) {
		struct peer_task *task = &peer->tasks[itt];
		uint32_t left = task->end - GYRE_MIN(task->offset, task->end);
		struct iscsi_header pdu;

		if (is_settled(peer, task))
			continue;
		done = false;
		pdu = data_out_for(peer, itt);
		pdu.flags = left > ISCSI_DEFAULT_SEGMENT ? 0 : ISCSI_FINAL;
		if (task->sending)
			send_pdu(peer, pdu, GYRE_MIN(left, ISCSI_DEFAULT_SEGMENT),
				 (struct peer_damage){ 0 });
	}
	return done;
}

/* The first command is told of the new nexus. */
static void check_newcomer(struct peer *peer)
{
	const struct peer_task *task;

	peer_connect(peer);
	log_in(peer, 0, NULL);
	REQUIRE(peer->logged_in);
	for (int i = 0; i < 2; i++) {
		struct iscsi_header read =
			header_for(peer, ISCSI_COMMAND, ISCSI_FINAL | ISCSI_READ);

		read.expected = htobe32(512);
		memcpy(read.cdb, (uint8_t[]){ 0x08, 0, 0, 0, 1 }, 5);
		task = send_pdu(peer, read, 0, (struct peer_damage){ 0 });
		FUZZ_AWAIT(is_settled(peer, task));
	}
	REQUIRE(!task->open && task->status == SCSI_GOOD && task->received == 512);
	peer_close(peer);
}

static void await_departures(void *unused)
{
	uint64_t deadline = gyre_clock() + 60 * GYRE_NS_PER_SEC;
	struct iscsi_target *locked = iscsi_target_find(LOCKED, NULL);

	chore_wait(0);
	while (!gyre_list_empty(&iscsi_sessions))
		REQUIRE(chore_wait(deadline));
	REQUIRE(secret_was_used || !locked->logins);
	locked->logins = 0;
	disks_forget(iscsi_target_find(OPEN, NULL)->device);
}

static void run(struct fuzz_input input)
{
	secret_was_used = false;
	for (unsigned int i = 0; i < MAX_STEPS && input.size; i++)
		take_step(&input);
	for (struct peer *peer = peers; peer < peers + 2; peer++) {
		/* One that is wild or deaf goes with its I/O still at the disk. */
		if (peer->fd >= 0 && !peer->wild && !peer->deaf) {
			disks_release();
			FUZZ_AWAIT(wind_up(peer));
		}
		peer_close(peer);
	}
	fuzz_core_run();
	disks_release();
	fuzz_control(await_departures, NULL);
	check_newcomer(peers);
	fuzz_control(await_departures, NULL);
}

void fuzz_start(void)
{
	peers[0].fd = peers[1].fd = -1;
	disks_start(80);
	/* With no room in the pool, commands wait for their buffers. */
	rpc_require("iobuf_set_options", "{'small_pool_count':0,'large_pool_count':0}");
	rpc_require("iscsi_set_options", "{'first_burst_length':65536,'nop_in_interval':0}");
	rpc_require("iscsi_create_portal_group",
		    "{'tag':1,'portals':[{'host':'127.0.0.1','port':'0'}]}");
	rpc_require("iscsi_create_initiator_group",
		    "{'tag':1,'initiators':['!barred','ANY'],'netmasks':['127.0.0.0/8']}");
	rpc_require("iscsi_create_auth_group",
		    "{'tag':1,'secrets':[{'user':'user','secret':'%s','muser':'t','msecret':'m'}]}",
		    SECRET);
	rpc_require("iscsi_create_target_node",
		    "{'name':'" OPEN "','alias_name':'alias','queue_depth':8,'luns':[{'bdev_name':"
		    "'Ram'},{'bdev_name':'Slow'},{'bdev_name':'Null'}],"
		    "'pg_ig_maps':[{'pg_tag':1,'ig_tag':1}]}");
	rpc_require("iscsi_create_target_node",
		    "{'name':'" LOCKED "','queue_depth':1,'luns':[],'require_chap':true,"
		    "'chap_group':1,'pg_ig_maps':[{'pg_tag':1,'ig_tag':1}]}");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_run_without_growth(run, data, size);
	return 0;
}
