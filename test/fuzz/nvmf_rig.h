/*
 * The NVMe-oF target, all on the fuzzer's own thread: that is its one reactor, and runs its control
 * tasks too. So an input decides the order of everything, and "nothing more happens" is a fact.
 */
#ifndef FUZZ_NVMF_RIG_H
#define FUZZ_NVMF_RIG_H

#include "nvmf_link.h"

#define RIG_NQN	       "nqn.2016-06.io.gyre:fuzz"
#define RIG_KEY	       "DHHC-1:00:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAACtVQoZ:"
#define RIG_BLOCKS     64
#define RIG_BLOCK_SIZE 512

enum rig_nsid {
	RIG_NS_PLAIN = 1, /* each block is filled with its own number, plus 1 */
	RIG_NS_SLOW,
	RIG_NS_NULL,
	RIG_NS_HIDDEN,
	RIG_NS_INACCESSIBLE,
	RIG_NS_METADATA, /* it and the rest have that, each in its own way */
	RIG_NS_LAST = RIG_NS_METADATA + 5,
};

enum rig_host {
	RIG_HOST_A,
	RIG_HOST_B,
	RIG_HOST_KEYED, /* it has to prove RIG_KEY */
	RIG_HOSTS,
};

extern const char *const rig_hostnqns[RIG_HOSTS];

void rig_start(void);

/* Bits of a run's options. */
enum {
	RIG_DIGESTS = TCP_FLAG_HDGST | TCP_FLAG_DDGST,
	RIG_NARROW = 1 << 2,
	RIG_NO_FLOW_CONTROL = 1 << 3,
	RIG_NO_C2H_SUCCESS = 1 << 4,
	RIG_STRIP_METADATA = 1 << 5,
	RIG_PADDED = 1 << 6,
	RIG_SMALL_SHARE = 1 << 7, /* so that commands wait for buffers */
};

void rig_begin(uint8_t given);
/*
 * Hangs up, and checks that the target lets go of everything and serves a new host. The plain
 * namespace must be as it was, but for the blocks with a bit in changed.
 */
void rig_end(uint64_t changed);

/* A new connection, which has sent nothing. It lasts until the run's end. */
struct link *rig_dial(void);
void rig_greet(struct link *link);
/* Queues a Connect. An I/O queue joins the controller that the host made last. */
void rig_put_connect(struct link *link, enum rig_host host, const char *subnqn, uint16_t qid,
		     struct fuzz_input *changes);
/* Dials, greets, connects and enables, as far as the target lets it. */
struct link *rig_connect(enum rig_host host, const char *subnqn, uint16_t qid);
/* Runs a command, and returns its status, or GYRE_STATUS_HOST_PATH_ERROR if none comes. */
uint16_t rig_call(struct link *link, struct gyre_nvme_command command, const void *data,
		  uint32_t length);

/* One pass of the reactor, and one round of the tasks. Each returns whether it did anything. */
bool rig_pass(void);
bool rig_run_tasks(void);
/* Moves bytes, and runs both, until only time could bring more about. */
void rig_settle(void);
/* Likewise, and lets time pass until each connection has its answers or has been closed. */
void rig_await_answers(void);

#endif
