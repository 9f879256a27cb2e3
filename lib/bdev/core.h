/* What the block layer's own files share. */
#ifndef BDEV_CORE_H
#define BDEV_CORE_H

#include "reactor/buffer.h"
#include "util/cache_line.h"
#include "util/sized.h"

#include <gyre/bdev_module.h>
#include <stdatomic.h>
#include <string.h>

#define BDEV_OP_COUNT (GYRE_BDEV_RESET + 1)
#define BDEV_ALL_OPS  (GYRE_BDEV_OP_BIT(BDEV_OP_COUNT) - 1)

/*
 * A request's trail holds the ids of the handles that it was forwarded through, so that each can
 * count it. One that fills its trail goes on as a piece, which starts a new one.
 */
#define TRAIL_BITS   16
#define TRAIL_LENGTH (64 / TRAIL_BITS)
#define MAX_HANDLES  ((1u << TRAIL_BITS) - 1)

/* One handle on one core. */
struct gyre_bdev_lane {
	struct channel *channel;
	uint64_t refs; /* its requests in flight, and one more until it is closed */
	uint32_t ops;  /* those that it may submit; none once it is closed */
	uint16_t id;   /* its handle's */
	atomic_bool drained;
	/* While it drains, a relief lane counts its new requests, and later ends as one of them. */
	struct gyre_bdev_lane *relief, *relieved;
} __attribute__((aligned(LINE_PAIR)));

/* A range of blocks that one core keeps requests off. */
struct hold {
	struct gyre_list link;
	uint64_t first, end;
	const struct gyre_bdev_request *exempt;
	void (*in_force)(struct hold *hold); /* called once the earlier requests have ended */
	bool drained;
};

/* The compare-and-write whose turn it is. */
struct exchange {
	struct gyre_bdev_request io;	/* its compare, and then its write */
	struct gyre_bdev_request *pair; /* the caller's write; NULL between turns */
	struct gyre_work_queue waiting; /* core 0's */
	atomic_uint cores_left;
};

struct op_latency {
	uint64_t ops, total, min, max;
};

/* One bdev on one core. Only that core uses it, except that control tasks store the atomics. */
struct channel {
	void (*submit)(void *device, void *core, struct gyre_bdev_request *request);
	void *device, *state;
	_Atomic uint64_t open_blocks; /* the size; 0 once it is dying, which closes the gate */
	uint64_t active; /* its requests that are not held back, and one more unless draining */
	uint64_t block_size;
	uint64_t misaligned;   /* the bits that an element's address and length must not have */
	uint64_t stretch_bits; /* blocks that agree in these have no boundary between them */
	uint32_t boundary, max_segments;
	_Atomic uint8_t shortcuts;
	uint8_t shortcut_mask; /* none during a compare-and-write */
	bool lends, emulate_fua, timing;

	struct {
		uint64_t direct; /* the most blocks that can take the fast path */
		uint64_t ops, blocks;
	} op[BDEV_OP_COUNT];

	const struct gyre_bdev *bdev;
	uint64_t errors;
	struct op_latency latency[BDEV_OP_COUNT];
	struct spread *spread; /* made when a request is first timed */
	struct latencies *latencies;
	struct qos_core *qos;

	struct gyre_list holds; /* the ranges that are quiesced */
	struct gyre_work_queue quiesced;
	bool draining;
	struct hold exchange_hold;
	struct gyre_work exchange_mail;

	void *idle_children;
	struct gyre_work_queue childless;

	/* For requests that go in pieces. */
	struct gyre_work_queue idle_pieces, parked, starved;
	struct buffer_waiter waiter;
	bool waiting;
	unsigned int bounces;
	struct gyre_bdev_lane piece_lane;
};

/* One of the texts that find a bdev. */
struct bdev_name {
	const char *text; /* NULL unless it is in the table */
	struct gyre_bdev *bdev;
	struct bdev_name *next;
};

struct gyre_bdev {
	struct gyre_bdev_info info;
	_Atomic uint64_t blocks;
	struct gyre_bdev_driver driver;
	const struct gyre_bdev_driver *identity; /* what driver is a copy of */
	void *device;
	struct channel *channels;
	unsigned int cores;
	struct exchange exchange;

	/* The rest needs the control lock. */
	struct gyre_object *object;
	bool listed;
	unsigned int cores_ready; /* how many have run core_init, and not yet core_exit */
	char *product, *alias;
	char uuid_text[GYRE_UUID_TEXT_SIZE];
	bool uuid_by_chance; /* it, or the one that it derives from, is random */
	struct bdev_name by_name, by_uuid, by_alias;
	struct gyre_list handles;
	struct gyre_work resize_task;
	bool resize_task_started;
	struct gyre_work examination;
	bool with_examiners, wants_examining, examined;

	struct layer *layer;	  /* if a gyre_layer exposes it */
	struct gyre_bdev **bases; /* each with a reference; NULL ends them */
	struct rung *rungs;	  /* one for each of those */
	struct gyre_list above;	  /* the rungs of the bdevs that have it as a base */
	unsigned int height;	  /* how many bdevs deep they go */
	unsigned int possible_shortcuts, suspensions;

	atomic_uint timing; /* enum timing_reason */
	struct latencies *latencies;
	struct qos *qos;
};

struct gyre_bdev_handle {
	struct gyre_bdev *bdev;

	/* These need the control lock. */
	struct gyre_bdev_open_options options;
	char *user;
	struct gyre_list link;
	unsigned int refs;    /* the opener's, and one for each event under way */
	unsigned int pending; /* a bit for each event that it has yet to hear */
	bool closing, stuck;  /* stuck: its last close timed out */

	struct gyre_bdev_lane lanes[];
};

/* What a request has in its scratch while the block layer, and not the device, holds it. */
struct __attribute__((may_alias)) job {
	uint64_t started; /* 0 unless it is timed */
	uint64_t issued;  /* blocks handed to pieces */
	uint64_t offset;  /* with element, where the next piece's data is */
	uint32_t element;
	uint16_t pieces;
	bool bounce; /* every piece needs a buffer */
};
_Static_assert(sizeof(struct job) <= sizeof(((struct gyre_bdev_request *)0)->scratch),
	       "a job fits in a request");

struct name_args {
	const char *name;
};

static inline struct job *job_of(struct gyre_bdev_request *request)
{
	return (struct job *)request->scratch;
}

static inline struct channel *channel_here(const struct gyre_bdev *bdev)
{
	return &bdev->channels[gyre_core_current()];
}

static inline uint32_t separate_md_size(const struct gyre_bdev_info *info)
{
	return info->dif.interleaved ? 0 : info->dif.md_size;
}

static inline bool op_has_data(unsigned int op)
{
	return op <= GYRE_BDEV_COMPARE;
}

static inline bool op_has_range(unsigned int op)
{
	return op <= GYRE_BDEV_WRITE_ZEROES;
}

static inline bool request_wants_fua(const struct gyre_bdev_request *request)
{
	return (request->flags & GYRE_BDEV_FUA) &&
	       (request->op == GYRE_BDEV_WRITE || request->op == GYRE_BDEV_WRITE_ZEROES);
}

/* bdev.c: these need the control lock. */
int bdev_check_unused(const char *text, struct gyre_error *err);
/* Finds a bdev that is not dying, and makes it busy; else NULL, and -ENODEV in err. */
struct gyre_bdev *bdev_lock(const char *name, struct gyre_error *err);
int object_delete(struct gyre_object *object, struct gyre_error *err);

/* names.c: these need the control lock. text must last until the name is removed. */
struct gyre_bdev *bdev_name_find(const char *text);
void bdev_name_add(struct bdev_name *name, const char *text, struct gyre_bdev *bdev);
void bdev_name_remove(struct bdev_name *name);

/* channel.c */
int channels_create(struct gyre_bdev *bdev, struct gyre_error *err);
int channels_start(struct gyre_bdev *bdev, struct gyre_error *err);
void channels_stop(struct gyre_bdev *bdev);
void channels_free(struct gyre_bdev *bdev);
/* The most blocks that the device takes in one request of this kind; 0 if it takes none. */
uint64_t device_limit(const struct gyre_bdev_info *info, unsigned int op);
/* Opens or closes the fast path, after a change to timing, QoS or quiescing. */
void channel_choose_path(struct channel *channel);

/* handle.c: tells each opener, one after another. It waits, so hold a reference to the bdev. */
void handles_post(struct gyre_bdev *bdev, enum gyre_bdev_event event);
void handles_deliver(struct gyre_bdev *bdev, enum gyre_bdev_event event);
/* Another handle under the first one's claim, which hears of nothing. Needs the control lock. */
int handle_duplicate(const struct gyre_bdev_handle *handle, struct gyre_bdev_handle **result,
		     struct gyre_error *err);
extern struct gyre_bdev_handle *handles_by_id[MAX_HANDLES + 1];

/* drain.c */
/* Its last reference has gone. */
void lane_emptied(struct gyre_bdev_lane *lane);
/* Waits until every lane has emptied. Needs the control lock. */
int lanes_await(const struct gyre_bdev_handle *handle, struct gyre_error *err);

/* submit.c */
void lane_put(struct gyre_bdev_lane *lane);
void channel_put(struct channel *channel);
/* Parks a request that has not reached the device, and lets it go on from past QoS. */
void channel_hold(struct channel *channel, struct gyre_work_queue *queue,
		  struct gyre_bdev_request *request);
void channel_readmit(struct channel *channel, struct gyre_bdev_request *request);

/* pieces.c */
bool pieces_init(struct channel *channel);
void pieces_free(struct channel *channel);
/* The request's job must be set up. */
void pieces_submit(struct channel *channel, struct gyre_bdev_request *request);

/* format.c */
void format_describe(const struct gyre_bdev_info *info, struct gyre_json_writer *writer);

/* quiesce.c: the first two are for the top of the channel's loop. */
void hold_begin(struct channel *channel, struct hold *hold);
void hold_end(struct channel *channel, struct hold *hold);
bool quiesce_holds(const struct channel *channel, const struct gyre_bdev_request *request);
void quiesce_drained(struct channel *channel);

/* qos.c: qos_delays has parked the request if it is true. qos_remove needs the bdev busy. */
bool qos_delays(struct qos_core *core, struct gyre_bdev_request *request);
void qos_remove(struct gyre_bdev *bdev);
void qos_describe(const struct gyre_bdev *bdev, struct gyre_json_writer *writer);
void qos_save(const struct gyre_bdev *bdev, struct gyre_json_writer *writer);

/* histogram.c: the last two accept NULL. */
void latencies_tally(struct latencies *latencies, unsigned int op, uint64_t ns);
void latencies_save(const struct latencies *latencies, struct gyre_json_writer *writer);
void latencies_free(struct latencies *latencies);

/* metrics.c */
void spread_tally(struct channel *channel, unsigned int op, uint64_t ns);

/* stack.c */
bool has_transfer_limits(const struct gyre_bdev *bdev);
int stack_init(struct gyre_bdev *bdev, struct gyre_bdev_handle *const *bases, size_t count,
	       struct gyre_error *err);
void stack_free(struct gyre_bdev *bdev);
void shortcuts_update(struct gyre_bdev *bdev);
/* Call it with 1 before the cores start to hold requests back, and with -1 after they stop. */
void shortcuts_suspend(struct gyre_bdev *bdev, int change);
bool children_init(struct channel *channel);
void children_free(struct channel *channel);

/* glance.c: how the bdev's two superblocks would begin; false if unknown. Needs the control lock.
 */
#define GLANCE_PLACES 2
#define GLANCE_BYTES  8
bool bdev_glance(const struct gyre_bdev *bdev, char magics[GLANCE_PLACES][GLANCE_BYTES]);

/* examine.c: these need the control lock. */
extern bool auto_examine;
void examine_soon(struct gyre_bdev *bdev);

/* layer.c: these need the control lock. A layer's only bdev takes the layer with it. */
struct gyre_object *layer_object_to_delete(const struct gyre_bdev *bdev);
void layer_describe(const struct gyre_bdev *bdev, struct gyre_json_writer *writer);

/* stats.c */
enum stats_reset {
	STATS_RESET_ALL,
	STATS_RESET_MAXMIN,
	STATS_RESET_ERROR,
	STATS_RESET_NONE,
};
void stats_collect(struct gyre_bdev *bdev, int core, enum stats_reset reset,
		   struct gyre_bdev_stats *stats);
void stats_add_latency(struct channel *channel, unsigned int op, uint64_t ns);

enum timing_reason {
	TIMING_FOR_PROGRAM = 1 << 0,
	TIMING_FOR_HISTOGRAM = 1 << 1,
	TIMING_FOR_IOSTAT = 1 << 2,
	TIMING_FOR_METRICS = 1 << 3,
};
/* These need the control lock. */
extern bool track_latency;
void timing_set(struct gyre_bdev *bdev, enum timing_reason reason, bool enabled);
/* Makes every bdev's TIMING_FOR_IOSTAT agree with track_latency. */
void timing_follow_option(void);

/* Whether eight bytes are that magic, or differ from it in one byte, which is damage. */
bool store_resembles(const void *bytes, const char *magic);

#endif
