/* Opening and closing a bdev, its claims, and the events that its openers hear. */
#include "bdev/core.h"

#include <stdlib.h>
#include <string.h>

#define WRITING_OPS                                                              \
	(GYRE_BDEV_OP_BIT(GYRE_BDEV_WRITE) | GYRE_BDEV_OP_BIT(GYRE_BDEV_UNMAP) | \
	 GYRE_BDEV_OP_BIT(GYRE_BDEV_WRITE_ZEROES))

struct gyre_bdev_handle *handles_by_id[MAX_HANDLES + 1];
static unsigned int first_free_id = 1; /* none below it is free */

static int check_claims(const struct gyre_bdev *bdev, const struct gyre_bdev_open_options *options,
			struct gyre_error *err)
{
	if (gyre_object_is_dying(bdev->object))
		return gyre_fail(err, -ENODEV, "bdev \"%s\" is being deleted", bdev->info.name);
	if (options->write && bdev->info.read_only)
		return gyre_fail(err, -EROFS, "bdev \"%s\" is read-only", bdev->info.name);

	gyre_list_for_each(struct gyre_bdev_handle, other, &bdev->handles, link) {
		if (other->options.exclusive && (options->write || options->exclusive))
			return gyre_fail(err, -EBUSY, "bdev \"%s\" is claimed by %s",
					 bdev->info.name, other->user);
		if (other->options.write && options->exclusive)
			return gyre_fail(err, -EBUSY, "bdev \"%s\" is open for writing by %s",
					 bdev->info.name, other->user);
	}
	return 0;
}

bool gyre_bdev_is_claimed(const struct gyre_bdev *bdev)
{
	gyre_list_for_each(struct gyre_bdev_handle, handle, &bdev->handles, link)
		if (handle->options.exclusive)
			return true;
	return false;
}

static const char *user_of(const struct gyre_bdev_open_options *options)
{
	if (options->user)
		return options->user;
	return options->owner ? gyre_object_name(options->owner) : "another user";
}

static int handle_create(struct gyre_bdev *bdev, struct gyre_bdev_open_options copy,
			 struct gyre_bdev_handle **result, struct gyre_error *err)
{
	struct gyre_bdev_handle *handle;
	char *user;

	while (first_free_id <= MAX_HANDLES && handles_by_id[first_free_id])
		first_free_id++;
	if (first_free_id > MAX_HANDLES)
		return gyre_fail(err, -EMFILE,
				 "cannot open \"%s\": bdevs are open %u times already",
				 bdev->info.name, MAX_HANDLES);

	user = strdup(user_of(&copy));
	handle = aligned_alloc(_Alignof(struct gyre_bdev_handle),
			       sizeof(*handle) + bdev->cores * sizeof(handle->lanes[0]));
	if (!user || !handle) {
		free(user);
		free(handle);
		return gyre_fail_nomem(err);
	}
	*handle =
		(struct gyre_bdev_handle){ .bdev = bdev, .options = copy, .user = user, .refs = 1 };
	for (unsigned int core = 0; core < bdev->cores; core++)
		handle->lanes[core] = (struct gyre_bdev_lane){
			.channel = &bdev->channels[core],
			.refs = 1,
			.id = first_free_id,
			.ops = copy.write ? BDEV_ALL_OPS : BDEV_ALL_OPS & ~WRITING_OPS,
		};
	if (copy.owner)
		gyre_object_get(copy.owner);
	gyre_list_append(&bdev->handles, &handle->link);
	*result = handles_by_id[first_free_id] = handle;
	return 0;
}

int gyre_bdev_open(const char *name, const struct gyre_bdev_open_options *options,
		   struct gyre_bdev_handle **result, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	struct gyre_bdev *bdev = gyre_bdev_find(name, err);
	struct gyre_bdev_open_options copy;
	int rc;

	if (!bdev)
		return -ENODEV;
	if (sized_check(gyre_bdev_open_options, options, err))
		return -EINVAL;
	sized_import(&copy, sizeof(copy), options);
	rc = check_claims(bdev, &copy, err);
	return rc ? rc : handle_create(bdev, copy, result, err);
}

int handle_duplicate(const struct gyre_bdev_handle *handle, struct gyre_bdev_handle **result,
		     struct gyre_error *err)
{
	const struct gyre_bdev_open_options options = { .write = handle->options.write,
							.user = handle->user };

	return handle_create(handle->bdev, options, result, err);
}

static void handle_put(struct gyre_bdev_handle *handle)
{
	if (--handle->refs)
		return;
	if (handle->options.owner)
		gyre_object_put(handle->options.owner);
	free(handle->user);
	free(handle);
}

static int close_lane(void *arg)
{
	struct gyre_bdev_lane *lane = &((struct gyre_bdev_handle *)arg)->lanes[gyre_core_current()];

	lane->ops = 0;
	lane_put(lane);
	return 0;
}

int gyre_bdev_close(struct gyre_bdev_handle *handle, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	int rc;

	if (!handle)
		return 0;
	handle->stuck = false;
	if (!handle->closing) {
		handle->closing = true;
		gyre_run_on_all(close_lane, handle);
	}
	rc = lanes_await(handle, err);
	handle->stuck = rc;
	if (rc)
		return rc;

	handles_by_id[handle->lanes[0].id] = NULL;
	first_free_id = GYRE_MIN(first_free_id, handle->lanes[0].id);
	gyre_list_remove(&handle->link);
	handle_put(handle);
	gyre_control_notify();
	return 0;
}

struct gyre_bdev *gyre_bdev_of(const struct gyre_bdev_handle *handle)
{
	return handle->bdev;
}

void handles_post(struct gyre_bdev *bdev, enum gyre_bdev_event event)
{
	gyre_list_for_each(struct gyre_bdev_handle, handle, &bdev->handles, link)
		if (handle->options.event)
			handle->pending |= 1u << event;
}

/* One that is stuck hears of removal again, so that it tries again to close. */
static bool listens(const struct gyre_bdev_handle *handle, enum gyre_bdev_event event)
{
	return !handle->closing || (handle->stuck && event == GYRE_BDEV_REMOVING);
}

/* Takes a reference to the first handle that has yet to hear of the event. */
static struct gyre_bdev_handle *next_to_tell(struct gyre_bdev *bdev, enum gyre_bdev_event event)
{
	gyre_list_for_each(struct gyre_bdev_handle, handle, &bdev->handles, link) {
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): close unlinks before the last put */
		if ((handle->pending & (1u << event)) && listens(handle, event)) {
			handle->pending &= ~(1u << event);
			handle->refs++;
			return handle;
		}
	}
	return NULL;
}

/* Whoever has the owner busy may close the handle while this waits for its turn. */
static void tell(struct gyre_bdev_handle *handle, enum gyre_bdev_event event)
{
	struct gyre_object *owner = handle->options.owner;

	if (owner && gyre_object_lock(owner, NULL))
		return;
	if (listens(handle, event))
		handle->options.event(handle->options.arg, event);
	if (owner)
		gyre_object_unlock(owner);
}

void handles_deliver(struct gyre_bdev *bdev, enum gyre_bdev_event event)
{
	struct gyre_bdev_handle *handle;

	/* The list can change during every call, so each search starts afresh. */
	while ((handle = next_to_tell(bdev, event))) {
		tell(handle, event);
		handle_put(handle);
	}
}

struct execution {
	struct gyre_bdev_request request;
	struct gyre_bdev_handle *handle;
	atomic_bool finished;
};

static void execution_done(struct gyre_bdev_request *request)
{
	gyre_container_of(request, struct execution, request)->finished = true;
	gyre_control_notify();
}

static int execution_start(void *arg)
{
	struct execution *execution = arg;

	gyre_bdev_submit(execution->handle, &execution->request);
	return 0;
}

uint16_t gyre_bdev_execute(struct gyre_bdev_handle *handle, const struct gyre_bdev_request *request)
{
	GYRE_CONTROL_SCOPE;
	struct execution execution = { .request = *request, .handle = handle };

	execution.request.done = execution_done;
	gyre_run_on(0, execution_start, &execution);
	while (!execution.finished)
		gyre_control_wait(GYRE_NEVER);
	return execution.request.status;
}
