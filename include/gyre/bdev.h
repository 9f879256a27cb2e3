/*
 * The block layer, for those who use block devices ("bdevs"): find one, open it, and submit
 * requests from any reactor. To provide a device, see <gyre/bdev_module.h>.
 */
#ifndef GYRE_BDEV_H
#define GYRE_BDEV_H

#include <gyre/dif.h>
#include <gyre/object.h>

GYRE_BEGIN_DECLS

struct gyre_bdev;
struct gyre_bdev_handle;
struct gyre_bdev_lane;

/* Every bdev takes all of these: the block layer stands in for what the device lacks. */
enum gyre_bdev_op {
	GYRE_BDEV_READ,
	GYRE_BDEV_WRITE,
	GYRE_BDEV_COMPARE, /* fails with GYRE_STATUS_COMPARE_FAILURE if the data differs */
	GYRE_BDEV_UNMAP,   /* a hint, unless the bdev has unmap_zeroes */
	GYRE_BDEV_WRITE_ZEROES,
	GYRE_BDEV_FLUSH, /* makes every write that has completed, on any core, durable */
	GYRE_BDEV_RESET, /* has the device recover, which may abort other requests */
};
#define GYRE_BDEV_OP_BIT(op) (1u << (op))

enum gyre_bdev_request_flags {
	/* A write or write-zeroes is durable when it completes. Other operations ignore it. */
	GYRE_BDEV_FUA = 1 << 0,
	/* A read that has no iov, and gets loan. Only under GYRE_BDEV_LENDS_READS. */
	GYRE_BDEV_BORROW = 1 << 1,
};

/*
 * A read, write or compare's metadata. The reference tag of PI types 1 and 2 is the block's number
 * on the bdev that the request is submitted to; the block layer remaps it for those below.
 */
struct gyre_bdev_request_ext {
	size_t size; /* sizeof(struct gyre_bdev_request_ext) */
	/*
	 * Separate metadata: blocks * md_size bytes. If it or ext is NULL, a write stores zeroes
	 * with generated PI, a read drops it, and a compare ignores it. A device always gets some.
	 */
	void *metadata;
	uint16_t app_tag, app_mask; /* the tag to expect, and which of its bits */
	uint8_t skip_checks;	    /* which of the bdev's dif_checks not to make */
};

/*
 * The caller owns this and embeds it. From submit until done it is the block layer's. Its size is
 * fixed for good: new arguments come as flags, and in the extension.
 */
struct gyre_bdev_request {
	/* The caller sets these. They never change, so it can be submitted again as it is. */
	void (*done)(struct gyre_bdev_request *request);
	uint64_t lba, blocks; /* flush and reset ignore them; 0 blocks succeeds and does nothing */
	/* For read, write and compare: exactly blocks * block_size bytes, at any alignment. */
	const struct iovec *iov;
	const struct gyre_bdev_request_ext *ext; /* optional; only for a bdev with metadata */
	uint32_t iovcnt;
	uint8_t op;    /* enum gyre_bdev_op */
	uint8_t flags; /* enum gyre_bdev_request_flags */

	/* The results, for done to read. */
	uint16_t status;  /* enum gyre_status, perhaps with GYRE_STATUS_DNR */
	const void *loan; /* a borrowed read's data, until the end of the pass that calls done */

	/* Private, and in no need of clearing. Devices use cursor, work and scratch. */
	uint64_t cursor;
	struct gyre_work work;
	struct gyre_bdev_lane *lane;
	uint64_t trail;
	uint64_t scratch[4];
};

/*
 * What a bdev is. Its size can change, and so is not here. Two members change too: read_only, to
 * true, and fleeting, either way, so read that with the control lock.
 */
struct gyre_bdev_info {
	size_t size; /* sizeof(struct gyre_bdev_info) */
	const char *name;
	const char *product; /* "Malloc disk" */
	struct gyre_uuid uuid;
	uint32_t block_size;	      /* a multiple of 512, plus any interleaved metadata */
	uint32_t physical_block_size; /* a multiple of block_size, without that metadata */
	bool read_only;
	bool volatile_cache; /* completed writes can be lost until a flush */
	bool unmap_zeroes;   /* unmapped blocks read as zeroes */

	/* What the device does itself. Requests beyond this work too, but cost more. */
	bool fua;
	uint32_t ops;	       /* a GYRE_BDEV_OP_BIT for each; register 0 for read and write */
	uint32_t alignment;    /* of each element's address and length: divides block_size */
	uint32_t max_segments; /* this and the rest are 0 for no limit */
	uint32_t max_transfer; /* this and the rest are in blocks */
	uint32_t boundary;     /* no read, write or compare crosses a multiple of it */
	uint64_t max_unmap, max_write_zeroes;

	struct gyre_dif_format dif; /* its metadata, if any; registration fills in data_size */
	uint8_t dif_checks;	    /* enum gyre_dif_check: what it checks on reads and writes */

	/* Its data, or a base's, ends with the process. So a restart gives it a new identity. */
	bool fleeting;

	/* It grows into this, so that a layer can copy the one that it is given. */
	uint64_t reserved[8];
};

/*
 * These four need the control lock. A bdev that they return is good until the caller next waits;
 * to keep it longer, open it or take a reference to its object.
 *
 * By name, alias or UUID, dying or not; else NULL, and -ENODEV with a hint in err.
 */
struct gyre_bdev *gyre_bdev_find(const char *name, struct gyre_error *err);
/* Oldest first. Start from NULL, and do not wait in between. */
struct gyre_bdev *gyre_bdev_next(const struct gyre_bdev *previous);
struct gyre_object *gyre_bdev_object(const struct gyre_bdev *bdev);
/* Whether a handle has it exclusively. */
bool gyre_bdev_is_claimed(const struct gyre_bdev *bdev);

/* Any thread that keeps the bdev alive, reactors too. Both are cheap. */
const struct gyre_bdev_info *gyre_bdev_get_info(const struct gyre_bdev *bdev);
uint64_t gyre_bdev_blocks(const struct gyre_bdev *bdev);

/* Any that a later release adds goes only to a handle that asks for it. */
enum gyre_bdev_event {
	GYRE_BDEV_RESIZED,  /* gyre_bdev_blocks has changed, perhaps more than once */
	GYRE_BDEV_REMOVING, /* stop submitting and close the handle, now or soon */
};

/*
 * The rule that keeps teardown free of deadlock: a bdev's busy mark comes before its openers'.
 *
 * - Opening and closing never wait for the bdev's mark, so do them with your own object busy.
 * - Never delete or lock a bdev while you have busy an object that has it open.
 * - An event runs in a control thread that holds the lock and has already made owner busy, so do
 *   not lock owner again. No event starts once gyre_bdev_close has been called: whoever closes
 *   with owner busy may free arg. Without an owner, that holds only if event never waits.
 * - Each attempt to delete brings REMOVING again, also to a handle whose close has timed out.
 * - REMOVING runs in the thread that deletes the bdev. RESIZED runs in a task of its own, so that
 *   whoever resizes waits for no opener: even a controller attached to this target's own export.
 */
struct gyre_bdev_open_options {
	size_t size; /* sizeof(struct gyre_bdev_open_options) */
	bool write;
	bool exclusive;		   /* no other handle may be writable or exclusive */
	const char *user;	   /* optional, copied: names the opener in others' errors */
	struct gyre_object *owner; /* optional; the handle holds a reference */
	/* Optional. It may wait, and may close the handle. */
	void (*event)(void *arg, enum gyre_bdev_event event);
	void *arg;
};

/*
 * Opens a bdev by name, alias or UUID, for use on every core. NULL options is shared and read-only.
 * -ENODEV if it is absent or dying, -EBUSY if claims conflict, -EROFS for write on a read-only
 * bdev. A control call, but one that never waits.
 */
int gyre_bdev_open(const char *name, const struct gyre_bdev_open_options *options,
		   struct gyre_bdev_handle **result, struct gyre_error *err);

/*
 * Waits until done has returned for each of the handle's requests, and frees it. First see that
 * nothing but those callbacks can submit; what they submit fails with
 * GYRE_STATUS_INVALID_NAMESPACE. After GYRE_DRAIN_TIMEOUT it fails with -ETIMEDOUT: then the handle
 * and its requests are still in use, and you must close it again. Accepts NULL. Control call.
 */
int gyre_bdev_close(struct gyre_bdev_handle *handle, struct gyre_error *err);

/* Any thread. The bdev lives at least as long as the handle. */
struct gyre_bdev *gyre_bdev_of(const struct gyre_bdev_handle *handle);

/*
 * Starts a request. Whatever happens, a bad request included, done is called exactly once, on
 * this core, and never before this returns. Requests in flight are in no order. Reactor only.
 */
void gyre_bdev_submit(struct gyre_bdev_handle *handle, struct gyre_bdev_request *request);

/*
 * Runs a compare and, if it succeeds, a write of the same blocks. No other request to this bdev, on
 * any core, touches them in between. Only write's done is called; if the compare fails, both have
 * its status. A bdev runs one pair at a time, each after the I/O in flight, so this is for locks
 * and not for bulk data. A layer must not use it on its base. Reactor only.
 */
void gyre_bdev_compare_and_write(struct gyre_bdev_handle *handle, struct gyre_bdev_request *compare,
				 struct gyre_bdev_request *write);

/*
 * Waits until done has returned for each request that was submitted through the handle before now.
 * Later ones are not held up. -ETIMEDOUT after GYRE_DRAIN_TIMEOUT. Do not close the handle, or
 * drain it again, meanwhile. Control call.
 */
int gyre_bdev_drain(struct gyre_bdev_handle *handle, struct gyre_error *err);

/* Runs a request on some core, waits, and returns its status. Ignores done. Control call. */
uint16_t gyre_bdev_execute(struct gyre_bdev_handle *handle,
			   const struct gyre_bdev_request *request);

/* Ways around a data buffer. */
enum gyre_bdev_shortcut {
	/* A write has finished with its iov and its data, at any alignment, when submit returns. */
	GYRE_BDEV_CONSUMES_WRITES = 1 << 0,
	/* A read of up to GYRE_BDEV_BORROW_MAX bytes may use GYRE_BDEV_BORROW. */
	GYRE_BDEV_LENDS_READS = 1 << 1,
	/* What it lends is always the same zeroes: DMA memory that is never freed. */
	GYRE_BDEV_LENDS_IMMUTABLE = 1 << 2,
};
#define GYRE_BDEV_BORROW_MAX (16u << 20)

/* The short cuts that hold on this core until the top of its loop. Cheap. Reactor only. */
unsigned int gyre_bdev_shortcuts(const struct gyre_bdev_handle *handle);

struct gyre_bdev_op_stats {
	uint64_t ops, bytes; /* counted at submit */
	/* In nanoseconds, over the requests that ran while timing was on. */
	uint64_t timed_ops, total_latency, min_latency, max_latency;
};

struct gyre_bdev_stats {
	size_t size; /* sizeof(struct gyre_bdev_stats) */
	uint64_t errors;
	struct gyre_bdev_op_stats op[16]; /* by enum gyre_bdev_op */
};

#define GYRE_BDEV_ALL_CORES (-1)

/* One core's counts, or their sum. Control call. */
void gyre_bdev_get_stats(struct gyre_bdev *bdev, int core, struct gyre_bdev_stats *stats);

/* Timing costs each request two clock reads, and suspends the short cuts. Control call. */
void gyre_bdev_set_timing(struct gyre_bdev *bdev, bool enabled);

/*
 * Tells the openers, waits until they have closed it, and destroys it. After GYRE_DRAIN_TIMEOUT it
 * fails, and the bdev stays listed as dying until it is deleted again. Control call.
 */
int gyre_bdev_delete(struct gyre_bdev *bdev, struct gyre_error *err);

GYRE_END_DECLS

#endif
