/*
 * The block layer, for those who provide a device or a layer. A device sees only requests that are
 * valid, not empty, among its info's ops and within its limits.
 */
#ifndef GYRE_BDEV_MODULE_H
#define GYRE_BDEV_MODULE_H

#include <gyre/bdev.h>
#include <gyre/rpc.h>

GYRE_BEGIN_DECLS

/*
 * device is the pointer given to gyre_bdev_register; or, if that was NULL, the struct gyre_bdev.
 * Only name and submit are required.
 */
struct gyre_bdev_driver {
	size_t size;	  /* sizeof(struct gyre_bdev_driver) */
	const char *name; /* "malloc" */
	/* enum gyre_bdev_shortcut. Void with metadata, and refused with transfer limits. */
	unsigned int shortcuts;

	/*
	 * Starts a request at block request->cursor (not lba), on a reactor. It must lead to one
	 * gyre_bdev_complete or gyre_bdev_forward on this core; until then request->work and
	 * request->scratch are the device's. A full device parks the request. Heed GYRE_BDEV_FUA
	 * only if info.fua is set. core is this core's state.
	 */
	void (*submit)(void *device, void *core, struct gyre_bdev_request *request);

	/* Each core gets this many bytes of state, zeroed, in cache lines of their own. */
	size_t core_size;
	/* Run on each reactor: before the bdev is listed, and after its last request. */
	int (*core_init)(void *device, void *core, struct gyre_error *err);
	void (*core_exit)(void *device, void *core);

	/* The rest are called with the control lock. */

	/* Deletion has begun: from now on, fail what would wait without end. May be repeated. */
	void (*cancel)(void *device);
	/* Follows core_exit: flushes, and frees the device. After a failure it is called again. */
	int (*destroy)(void *device, struct gyre_error *err);
	/* Writes the members of bdev_get_bdevs's "driver_specific" object. Must not wait. */
	void (*describe)(void *device, struct gyre_json_writer *writer);
	/* Writes the call that recreates the bdev, with its UUID and size now. Must not wait. */
	void (*save)(void *device, const struct gyre_bdev *bdev, struct gyre_json_writer *writer);

	/* For gyre_bdev_child_get. */
	size_t child_size;
	/* For gyre_bdev_divide, on a reactor: how many blocks, at least 1, go as one from lba. */
	uint64_t (*reach)(void *device, uint64_t lba);

	/* A new bdev reads as zeroes, so examine does not look for metadata on it. */
	bool starts_blank;
};

/*
 * Lists a new bdev. info and its strings are copied; a zero uuid gets a random one, and a zero
 * physical_block_size or alignment the least. -EEXIST if the name or the UUID is taken. On failure
 * destroy is not called. result may be NULL; it is good until destroy is called. Control call.
 */
int gyre_bdev_register(const struct gyre_bdev_driver *driver, void *device,
		       const struct gyre_bdev_info *info, uint64_t blocks,
		       struct gyre_bdev **result, struct gyre_error *err);

/* Like gyre_bdev_find, but -ENODEV too for another driver's bdev. Needs the control lock. */
struct gyre_bdev *gyre_bdev_find_of(const struct gyre_bdev_driver *driver, const char *name,
				    struct gyre_error *err);

/* The parameters of a method that takes only a bdev's name. Its args point at a const char *. */
extern const struct gyre_param gyre_bdev_name_params[];

/* md_size, dif_type, dif_is_head_of_md and dif_pi_format, which fill a struct gyre_dif_format. */
extern const struct gyre_param gyre_bdev_format_params[];

/* Adds any interleaved metadata to block_size, and gives PI its checks. Any thread. */
void gyre_bdev_set_format(struct gyre_bdev_info *info, const struct gyre_dif_format *format);

/* Defines the method that deletes one of a driver's bdevs. Members of gyre_method may follow. */
#define GYRE_BDEV_DELETE_METHOD(method, driver, ...)                                              \
	static int method##_handler(struct gyre_call *call, void *args, struct gyre_error *err)   \
	{                                                                                         \
		struct gyre_bdev *bdev = gyre_bdev_find_of(&(driver), *(const char **)args, err); \
                                                                                                  \
		(void)call;                                                                       \
		return bdev ? gyre_bdev_delete(bdev, err) : -ENODEV;                              \
	}                                                                                         \
	GYRE_METHOD(method, method##_handler, gyre_bdev_name_params, __VA_ARGS__)

/* What the bdev was registered with. Any thread that keeps it alive. */
void *gyre_bdev_device(const struct gyre_bdev *bdev);

/* That core's state. Any thread that keeps the bdev alive. */
void *gyre_bdev_core_state(const struct gyre_bdev *bdev, unsigned int core);

/* Gives the bdev a second name in place of any earlier one; NULL for none. Control call. */
int gyre_bdev_set_alias(struct gyre_bdev *bdev, const char *alias, struct gyre_error *err);

/*
 * Changes the size, and has the openers told later. Requests that the device already has may lie
 * past a smaller one. A control call that waits for the cores, but for no busy mark.
 */
int gyre_bdev_resize(struct gyre_bdev *bdev, uint64_t blocks, struct gyre_error *err);

/* Ends a request. Its caller hears later, so submit may call this. The submitting core only. */
void gyre_bdev_complete(struct gyre_bdev_request *request, uint16_t status);

/*
 * For a layer that only remaps: hands the same request on, to start at block lba of the bdev below.
 * Closing that handle waits for it. The submitting core only.
 */
void gyre_bdev_forward(struct gyre_bdev_handle *handle, struct gyre_bdev_request *request,
		       uint64_t lba);

/* Submit hands back a request beyond the driver's reach, and gets pieces of it. Reactor only. */
void gyre_bdev_divide(struct gyre_bdev *bdev, struct gyre_bdev_request *request);

/* What a device with PI is to check in this request. Any thread. */
struct gyre_dif_tags gyre_bdev_dif_tags(const struct gyre_bdev_info *info,
					const struct gyre_bdev_request *request);

/* Writes the counts into an open object, as bdev_get_iostat names them. Any thread. */
void gyre_bdev_write_stats(struct gyre_json_writer *writer, const struct gyre_bdev_stats *stats);

/* GYRE_BDEV_BORROW_MAX bytes of zeroes in DMA memory, for good. Any thread, once a bdev exists. */
const void *gyre_bdev_zeroes(void);

/* Parks a request on its own link. The submitting core only. */
static inline void gyre_bdev_park(struct gyre_work_queue *queue, struct gyre_bdev_request *request)
{
	gyre_work_push(queue, &request->work);
}

/* The request that has been parked longest, or NULL. The submitting core only. */
static inline struct gyre_bdev_request *gyre_bdev_unpark(struct gyre_work_queue *queue)
{
	struct gyre_work *work = gyre_work_pop(queue);

	return work ? gyre_container_of(work, struct gyre_bdev_request, work) : NULL;
}

GYRE_END_DECLS

#endif
