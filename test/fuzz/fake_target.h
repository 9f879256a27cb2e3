/*
 * An NVMe/TCP target for the host driver to meet. It is a sound one, except where an input has it
 * otherwise: each reply takes a byte that says what is wrong with it. Linker wraps of sock_connect
 * and sock_wait run it on the driver's own thread, whenever that would sleep.
 */
#ifndef FUZZ_FAKE_TARGET_H
#define FUZZ_FAKE_TARGET_H

#include "harness.h"

#include <gyre/nvme.h>

#define FAKE_NQN     "nqn.2016-06.io.gyre:fake"
#define FAKE_HOSTNQN "nqn.2016-06.io.gyre:host"
#define FAKE_KEY     "DHHC-1:01:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAACtVQoZ:"
/* Every byte of a block that it sends, and of one that it must be sent. */
#define FAKE_READ_BYTE	0x52
#define FAKE_WRITE_BYTE 0x57

struct fake_target {
	struct fuzz_input input;
	bool narrow, demands_key;
	uint8_t pda;
	/* What it has done so far. */
	bool forged;  /* sent something wrong that no digest would show */
	bool flipped; /* changed a bit under a digest, if there is one */
};

extern struct fake_target fake_target;

/* Closes its ends of all connections. */
void fake_target_hang_up(void);

/* fake_ctrlr.c: what a sound controller answers. data arrives zeroed, and has length bytes. */
uint64_t fake_ctrlr_execute(const struct gyre_nvme_command *command, bool admin, uint8_t *data,
			    uint32_t length);
/* Where in its data the input strikes: mostly at the fields that the driver reads. */
uint32_t fake_ctrlr_pick_offset(struct fuzz_input *input);

#endif
