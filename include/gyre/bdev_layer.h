/*
 * The block layer, for those who provide a bdev on top of others. A layer on one base is a
 * gyre_layer, which does its whole life cycle. One on several has an object of its own, as owner of
 * their handles, and uses the parts in the first half. docs/modules.md is the guide.
 */
#ifndef GYRE_BDEV_LAYER_H
#define GYRE_BDEV_LAYER_H

#include <gyre/bdev_module.h>

GYRE_BEGIN_DECLS

/* For the driver of a layer that forwards each read and write from within submit. */
#define GYRE_BDEV_ALL_SHORTCUTS \
	(GYRE_BDEV_CONSUMES_WRITES | GYRE_BDEV_LENDS_READS | GYRE_BDEV_LENDS_IMMUTABLE)

/*
 * Fills info for a layer that hands every request to the bases: their format, the weakest of their
 * promises, and no limits, which the bases see to. The caller adds name and product. -EINVAL if
 * their formats differ. Set info->size first. Any thread.
 */
int gyre_bdev_inherit(struct gyre_bdev_info *info, struct gyre_bdev_handle *const *bases,
		      size_t count, struct gyre_error *err);

/*
 * Like gyre_bdev_register, but a zero uuid derives from the first base's and the name, and the bdev
 * offers those of its driver's short cuts that all these bases offer at the time. With limits or
 * reach, that is only an immutable loan. Control call.
 */
int gyre_bdev_register_layer(const struct gyre_bdev_driver *driver, void *device,
			     const struct gyre_bdev_info *info, uint64_t blocks,
			     struct gyre_bdev_handle *const *bases, size_t count,
			     struct gyre_bdev **result, struct gyre_error *err);

/*
 * For submit: driver.child_size bytes from this core's reserve, with undefined contents, to hold
 * all the children that the request needs. With NULL the request is parked, and comes to submit
 * again when some are put back. One set always exists, so there is always progress. Reactor only.
 */
void *gyre_bdev_child_get(struct gyre_bdev *bdev, struct gyre_bdev_request *request);
void gyre_bdev_child_put(struct gyre_bdev *bdev, void *child);

/*
 * Makes child a copy of parent that ends in done, and submits it at block lba of a base. When done
 * completes the parent of a borrowed read, it first copies loan. Reactor only.
 */
void gyre_bdev_child_submit(struct gyre_bdev_handle *base, struct gyre_bdev_request *child,
			    const struct gyre_bdev_request *parent, uint64_t lba,
			    void (*done)(struct gyre_bdev_request *child));

/*
 * For a layer that keeps its state on one core, its home, and so needs no lock. Successive calls
 * spread the homes over the cores. Control call.
 */
unsigned int gyre_bdev_choose_home(void);
/* Calls fn with the request's work on that core: at once, if it is this one. Reactor only. */
void gyre_bdev_move(unsigned int core, struct gyre_bdev_request *request,
		    void (*fn)(struct gyre_work *work));
/* gyre_bdev_complete from any reactor. core is the one that submitted the request. */
void gyre_bdev_complete_on(unsigned int core, struct gyre_bdev_request *request, uint16_t status);

/*
 * Returns once no request is in flight on these blocks, on any core, forwarded ones included. New
 * ones park until gyre_bdev_resume; others, and flushes, wait only for the earlier ones to finish.
 * Ranges may overlap. After GYRE_DRAIN_TIMEOUT it gives up with -ETIMEDOUT. Control calls; deleting
 * the bdev waits for the parked requests, so resume before that.
 */
struct gyre_bdev_pause;
int gyre_bdev_quiesce(struct gyre_bdev *bdev, uint64_t lba, uint64_t blocks,
		      struct gyre_bdev_pause **result, struct gyre_error *err);
void gyre_bdev_resume(struct gyre_bdev_pause *pause);

/*
 * Hears of new bdevs, in a control task that has no object busy and holds a reference to the bdev.
 * Both functions are optional, and may wait. The RPC call that made the bdev returns after them.
 */
struct gyre_bdev_examiner {
	size_t size; /* sizeof(struct gyre_bdev_examiner) */
	/* For a layer that waits for it by name. Called again when it gets an alias. */
	void (*appeared)(struct gyre_bdev *bdev);
	/*
	 * Then, to look for metadata if it is unclaimed: see bdev_auto_examine, bdev_examine. A
	 * failure is logged; after -ENOMEM it is first called again for a while.
	 */
	int (*examine)(struct gyre_bdev *bdev, struct gyre_error *err);
	/* Optional: spares examine a bdev with no superblock like it; see bdev_store.h. */
	const char *magic;
};

/* For good; usually from a constructor. Control call. */
void gyre_bdev_add_examiner(const struct gyre_bdev_examiner *examiner);

/*
 * A layer on one base. It starts when the base exists, claims it, and follows its size. When the
 * base is deleted its bdevs go first, and it waits for a base of that name again. It is saved as
 * the call that made it.
 */
struct gyre_layer {
	struct gyre_bdev_handle *base; /* NULL while it waits */
	struct gyre_bdev *bdev;	       /* the first that it exposes, or NULL */
	void *args;		       /* a copy of what it was made with */
	void *state;		       /* the module's own */
};

/* The first member of a layer's arguments. Its method's table need not have them all. */
struct gyre_layer_args {
	const char *name, *base_bdev_name;
	struct gyre_uuid uuid; /* zero to derive one */
	uint64_t reserved[4];
};

/* The usual table for them: -p name, -b base_bdev_name, -u uuid. */
extern const struct gyre_param gyre_layer_params[];

/* The functions are optional, and are called with the control lock and the layer busy. */
struct gyre_layer_type {
	size_t size; /* sizeof(struct gyre_layer_type) */
	const struct gyre_bdev_driver *driver;
	const char *product;
	const char *method; /* the one that creates it, and its table */
	const struct gyre_param *params;

	/*
	 * The base is open, and info is ready to expose. By default it exposes one bdev of the
	 * base's size, whose device is the layer. After a failure, what it exposed is deleted.
	 */
	int (*start)(struct gyre_layer *layer, struct gyre_bdev_info *info, struct gyre_error *err);
	/* Follows each start, failed or not: its bdevs have gone, and the base is still open. */
	void (*stop)(struct gyre_layer *layer);
	/* The base has a new size. By default layer->bdev takes it. */
	void (*resized)(struct gyre_layer *layer);
	/* Writes the call that recreates it, in place of its args as they are. Must not wait. */
	void (*save)(const struct gyre_layer *layer, struct gyre_json_writer *writer);
	/* If it cannot start on a base that it waited for, it keeps that claimed until it goes. */
	bool guards_base;
};

/* args begins with a gyre_layer_args. It succeeds if the base is absent. Control call. */
int gyre_layer_create(const struct gyre_layer_type *type, const void *args, struct gyre_error *err);

/*
 * -ENODEV if force is set and the base is absent: a layer that waited would be saved with force,
 * and overwrite whatever had that name at each start. Needs the control lock.
 */
int gyre_layer_check_force(const struct gyre_layer_args *args, bool force, struct gyre_error *err);

/* For start: registers a bdev of the layer. result may be NULL. Control call. */
int gyre_layer_expose(struct gyre_layer *layer, void *device, const struct gyre_bdev_info *info,
		      uint64_t blocks, struct gyre_bdev **result, struct gyre_error *err);

/* By its name, or any of its bdevs'; else NULL and -ENODEV. Needs the control lock. */
struct gyre_layer *gyre_layer_find(const struct gyre_layer_type *type, const char *name,
				   struct gyre_error *err);

/* Deletes the layer that gyre_layer_find gives, waiting or not, and its bdevs. Control call. */
int gyre_layer_delete(const struct gyre_layer_type *type, const char *name, struct gyre_error *err);

/* These define the method that creates a layer and gives its name, and the one that deletes it. */
#define GYRE_LAYER_CREATE_METHOD(method, type, table, help_text)                                \
	static int method##_handler(struct gyre_call *call, void *args, struct gyre_error *err) \
	{                                                                                       \
		int rc = gyre_layer_create(&(type), args, err);                                 \
                                                                                                \
		if (!rc)                                                                        \
			gyre_json_string(gyre_call_result(call), NULL, *(const char **)args);   \
		return rc;                                                                      \
	}                                                                                       \
	GYRE_METHOD(method, method##_handler, table, help_text, .print = GYRE_PRINT_TEXT)

#define GYRE_LAYER_DELETE_METHOD(method, type, help_text)                                       \
	static int method##_handler(struct gyre_call *call, void *args, struct gyre_error *err) \
	{                                                                                       \
		(void)call;                                                                     \
		return gyre_layer_delete(&(type), *(const char **)args, err);                   \
	}                                                                                       \
	GYRE_METHOD(method, method##_handler, gyre_bdev_name_params, help_text)

GYRE_END_DECLS

#endif
