/*
 * An input is what a guest and its front end do to a block or a SCSI controller. Requests start out
 * well formed, and each must be used exactly once. After the input has changed a ring, a descriptor
 * or a message, all that must hold is that the daemon lives, and serves the next connection.
 */
#include "growth.h"
#include "vhost_front.h"

#include "vhost/vhost.h"

#include "vhost/socket_dir.h"
#include <linux/virtio_blk.h>
#include <linux/virtio_scsi.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#define MAX_STEPS   48
#define PIECES	    (QUEUE_SIZE / SLOTS)
#define EVENT_QUEUE 1

enum step {
	STEP_REQUEST,
	STEP_SCRIBBLE,
	STEP_MESSAGE,
	STEP_DISK,
	STEP_RECONNECT,
	STEPS
};

struct request {
	bool open;
	uint32_t out, in;
	uint8_t sent[sizeof(((struct guest_slot *)0)->out)];
};

static struct front_end front;
static struct {
	const char *name;
	bool is_scsi, wild;
	struct request requests[QUEUES][SLOTS];
	uint16_t seen[QUEUES];
} driver;

static void check_reply(const struct request *request, const struct guest_slot *slot, uint32_t size)
{
	REQUIRE(size && size <= request->in);
	REQUIRE(!memcmp(slot->out, request->sent, sizeof(slot->out)));
	REQUIRE(gyre_is_zero(slot->in + request->in, sizeof(slot->in) - request->in));
	REQUIRE(driver.is_scsi || slot->in[request->in - 1] <= VIRTIO_BLK_S_UNSUPP);
}

/* Takes what has been used, and returns whether that was everything. */
static bool collect(void)
{
	bool done = true;
	eventfd_t count;

	for (int queue = 0; queue < QUEUES && !driver.wild; queue++) {
		const struct guest_rings *rings = &front.guest->rings[queue];
		uint16_t *seen = &driver.seen[queue];

		REQUIRE(*seen == rings->used_index || !eventfd_read(front.calls[queue], &count));
		while (*seen != rings->used_index) {
			struct vring_used_elem used = rings->used[(*seen)++ % QUEUE_SIZE];
			struct request *request = &driver.requests[queue][used.id / PIECES % SLOTS];

			REQUIRE(used.id < QUEUE_SIZE && used.id % PIECES == 0 && request->open);
			request->open = false;
			check_reply(request, &front.guest->slots[queue][used.id / PIECES],
				    used.len);
		}
		for (int slot = 0; slot < SLOTS; slot++)
			done &= !driver.requests[queue][slot].open ||
				(driver.is_scsi && queue == EVENT_QUEUE);
	}
	return done;
}

/* Each direction is cut in two, and there is an indirect table if the first cut is odd. */
static void offer(unsigned int queue, unsigned int slot, unsigned int out_cut, unsigned int in_cut)
{
	struct guest_rings *rings = &front.guest->rings[queue];
	struct guest_slot *memory = &front.guest->slots[queue][slot];
	struct request *request = &driver.requests[queue][slot];
	uint64_t out = guest_address(&front, memory->out), in = guest_address(&front, memory->in);
	unsigned int head = slot * PIECES, first = out_cut & 1 ? 0 : head;
	struct vring_desc *chain = out_cut & 1 ? memory->indirect : rings->table + head;

	rings->table[head] =
		(struct vring_desc){ guest_address(&front, memory->indirect),
				     sizeof(memory->indirect), VRING_DESC_F_INDIRECT, 0 };
	out_cut = GYRE_MIN(out_cut / 2, request->out);
	in_cut = GYRE_MIN(in_cut, request->in);
	chain[0] = (struct vring_desc){ out, out_cut, VRING_DESC_F_NEXT, first + 1 };
	chain[1] = (struct vring_desc){ out + out_cut, request->out - out_cut, VRING_DESC_F_NEXT,
					first + 2 };
	chain[2] = (struct vring_desc){ in, in_cut, VRING_DESC_F_WRITE | VRING_DESC_F_NEXT,
					first + 3 };
	chain[3] = (struct vring_desc){ in + in_cut, request->in - in_cut, VRING_DESC_F_WRITE, 0 };
	memcpy(request->sent, memory->out, sizeof(request->sent));
	request->open = true;
	rings->available[rings->available_index++ % QUEUE_SIZE] = head;
	if (!(rings->used_flags & VRING_USED_F_NO_NOTIFY))
		eventfd_write(front.kicks[queue], 1);
}

/* Writes the header of a request that does nothing, and gives the least that each part needs. */
static struct request blank_request(unsigned int queue, struct guest_slot *memory)
{
	memset(memory, 0, sizeof(*memory));
	if (!driver.is_scsi)
		return (struct request){ .out = sizeof(struct virtio_blk_outhdr), .in = 1 };
	if (queue == EVENT_QUEUE)
		return (struct request){ .in = sizeof(struct virtio_scsi_event) };
	memory->out[queue ? 0 : offsetof(struct virtio_scsi_ctrl_tmf_req, lun)] = 1;
	if (!queue)
		return (struct request){ .out = sizeof(struct virtio_scsi_ctrl_tmf_req),
					 .in = sizeof(struct virtio_scsi_ctrl_an_resp) };
	return (struct request){ .out = sizeof(struct virtio_scsi_cmd_req),
				 .in = sizeof(struct virtio_scsi_cmd_resp) };
}

static void send_request(struct fuzz_input *input)
{
	unsigned int form = fuzz_number(input, 1), queue = (form & 3) % QUEUES,
		     slot = form >> 2 & 3;
	unsigned int size = fuzz_number(input, 1), cuts = fuzz_number(input, 2);
	struct guest_slot *memory = &front.guest->slots[queue][slot];
	struct request *request = &driver.requests[queue][slot];

	if (request->open && !driver.wild)
		return;
	*request = blank_request(queue, memory);
	size = size & 0x80 ? 512 << (size & 1) : size;
	request->out += form & 16 ? size : 0;
	request->in += form & 32 ? size : 0;
	fuzz_flip(input, memory->out, request->out);
	offer(queue, slot, cuts & 0xff, cuts >> 8);
	if (!(form & 64)) /* or the next step comes before the device looks */
		fuzz_core_run();
}

static void scribble(struct fuzz_input *input)
{
	unsigned int form = fuzz_number(input, 1), queue = (form & 3) % QUEUES;
	struct guest_rings *rings = &front.guest->rings[queue];
	struct guest_slot *slot = &front.guest->slots[queue][form >> 2 & 3];

	driver.wild = true;
	if (form & 16)
		fuzz_flip(input, slot->indirect, sizeof(slot->indirect));
	else if (form & 32)
		fuzz_flip(input, &rings->available_flags, sizeof(*rings) - sizeof(rings->table));
	else
		fuzz_flip(input, rings->table, sizeof(rings->table));
	eventfd_write(front.kicks[queue], 1);
	if (!(form & 64))
		fuzz_core_run();
}

static void take_step(struct fuzz_input *input, bool *table_changed)
{
	unsigned int step = fuzz_number(input, 1) % 8;

	if (step == STEP_RECONNECT)
		front_disconnect(&front);
	if (front.socket < 0)
		front_connect(&front, fuzz_path(driver.name));
	collect();
	if (step == STEP_SCRIBBLE) {
		scribble(input);
	} else if (step == STEP_MESSAGE) {
		driver.wild = *table_changed = true;
		front_send_any(&front, input);
	} else if (step == STEP_DISK) {
		disks_steer(input);
	} else if (step != STEP_RECONNECT) {
		send_request(input);
	}
}

static void boot(unsigned int kind)
{
	memset(front.guest, 0, sizeof(*front.guest));
	memset(&driver, 0, sizeof(driver));
	driver.is_scsi = kind & 1;
	driver.name = driver.is_scsi ? "scsi" : kind & 2 ? "ram" : "slow";
	front_connect(&front, fuzz_path(driver.name));
}

static void forget(void *unused)
{
	const struct vhost_controller *controller = vhost_controller_find(NULL, "scsi", NULL);

	for (int i = 0; i < VHOST_SCSI_TARGETS; i++)
		disks_forget(controller->targets[i].device);
}

static void check_next_guest(unsigned int kind)
{
	struct guest_slot *memory = &front.guest->slots[2][0];

	boot(kind);
	driver.requests[2][0] = blank_request(2, memory);
	memory->in[driver.is_scsi ? offsetof(struct virtio_scsi_cmd_resp, response) : 0] = 0xff;
	offer(2, 0, 0, 0);
	FUZZ_AWAIT(collect());
	REQUIRE(!memory->in[driver.is_scsi ? offsetof(struct virtio_scsi_cmd_resp, response) : 0]);
	front_disconnect(&front);
}

static void run(struct fuzz_input input)
{
	unsigned int kind = fuzz_number(&input, 1);
	bool table_changed = false;

	boot(kind);
	for (unsigned int i = 0; i < MAX_STEPS && input.size; i++)
		take_step(&input, &table_changed);
	disks_release();
	FUZZ_AWAIT(collect());
	fuzz_core_run();
	front_disconnect(&front);
	REQUIRE(table_changed || (gyre_is_zero(front.guest->below, sizeof(front.guest->below)) &&
				  gyre_is_zero(front.guest->above, sizeof(front.guest->above))));
	if (driver.wild)
		check_next_guest(kind);
	fuzz_control(forget, NULL);
}

void rte_log_set_global_level(uint32_t level);

void fuzz_start(void)
{
	disks_start(80);
	front_init(&front);
	REQUIRE(!vhost_set_socket_dir(fuzz_path(""), NULL));
	rpc_require("bdev_split_create", "{'base_bdev':'Slow','split_count':2}");
	rpc_require("vhost_create_blk_controller", "{'ctrlr':'ram','dev_name':'Ram'}");
	rpc_require("vhost_create_blk_controller", "{'ctrlr':'slow','dev_name':'Slowp0'}");
	rpc_require("vhost_create_scsi_controller", "{'ctrlr':'scsi'}");
	rpc_require("vhost_scsi_controller_add_target",
		    "{'ctrlr':'scsi','scsi_target_num':0,'bdev_name':'Slowp1'}");
	rpc_require("vhost_scsi_controller_add_target",
		    "{'ctrlr':'scsi','scsi_target_num':1,'bdev_name':'Null'}");
	if (!getenv("GYRE_FUZZ_LOG"))
		rte_log_set_global_level(1); /* DPDK has lines of its own for each bad message */
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_run_without_growth(run, data, size);
	return 0;
}
