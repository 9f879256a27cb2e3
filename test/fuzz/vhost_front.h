/* A vhost-user front end, as QEMU is: it hands a guest's memory and three queues to a controller.
 */
#ifndef FUZZ_VHOST_FRONT_H
#define FUZZ_VHOST_FRONT_H

#include "scsi_disks.h"

#include <linux/virtio_ring.h>

#define QUEUES	   3
#define QUEUE_SIZE 16
#define SLOTS	   4 /* requests of a queue, each with a quarter of its descriptors */
#define GUEST_BASE 0x10000

struct guest_rings {
	_Alignas(16) struct vring_desc table[QUEUE_SIZE];
	uint16_t available_flags, available_index, available[QUEUE_SIZE];
	uint16_t used_flags, used_index;
	struct vring_used_elem used[QUEUE_SIZE];
	uint16_t used_event;
};

struct guest_slot {
	uint8_t out[1152], in[1152];
	struct vring_desc indirect[QUEUE_SIZE / SLOTS];
};

/* It is shared as two regions, which meet inside a slot. */
struct guest {
	uint8_t below[64]; /* these two are in the file, but in neither region */
	struct guest_rings rings[QUEUES];
	struct guest_slot slots[QUEUES][SLOTS];
	uint8_t above[64];
};

struct front_end {
	int socket; /* -1 while there is no connection */
	int memory, kicks[QUEUES], calls[QUEUES];
	struct guest *guest;
};

static inline uint64_t guest_address(const struct front_end *front, const void *place)
{
	return GUEST_BASE + ((const char *)place - (const char *)front->guest);
}

void front_init(struct front_end *front);
void front_connect(struct front_end *front, const char *path);
/* Returns once the controller has let go of the memory. */
void front_disconnect(struct front_end *front);
/* Sends one message of the input's choosing, changed as it says, and waits for its effect. */
void front_send_any(struct front_end *front, struct fuzz_input *input);

#endif
