/* Shows each new bdev to the modules that wait for one, or look for their metadata on it. */
#include "bdev/examine.h"
#include "bdev/core.h"
#include "rpc/method.h"

#include <gyre/bdev_layer.h>
#include <gyre/bdev_store.h>
#include <gyre/log.h>
#include <stdlib.h>

#define MAX_EXAMINERS 32
/* Enough that a slow disk holds up no other, and far from all of the control tasks. */
#define MAX_WORKERS 16

struct worker {
	struct gyre_work work;
	bool running;
};

static struct gyre_bdev_examiner examiners[MAX_EXAMINERS];
static unsigned int examiner_count;
static struct worker workers[MAX_WORKERS];
static struct gyre_work_queue queue;
static size_t unfinished;
static uint64_t last_queued;
static __thread bool is_worker;

bool auto_examine = true;

/* Each name that bdev_examine was given is an object, so that it is saved. */
static void save_wish(void *owner, struct gyre_json_writer *writer)
{
	gyre_rpc_save_call(writer, "bdev_examine", &owner);
}

static const struct gyre_object_class wish_class = {
	.size = sizeof(wish_class),
	.noun = "request to examine",
	.release = free,
	.section = "bdev",
	.save = save_wish,
};

static bool may_examine(const struct gyre_bdev *bdev)
{
	if (gyre_object_is_dying(bdev->object) || gyre_bdev_is_claimed(bdev))
		return false;
	return auto_examine || gyre_object_find(&wish_class, bdev->info.name, NULL) ||
	       gyre_object_find(&wish_class, bdev->uuid_text, NULL) ||
	       (bdev->alias && gyre_object_find(&wish_class, bdev->alias, NULL));
}

static void consult(const struct gyre_bdev_examiner *examiner, struct gyre_bdev *bdev)
{
	uint64_t deadline = 0;
	struct gyre_error err;
	int rc;

	do
		rc = may_examine(bdev) ? examiner->examine(bdev, &err) : 0;
	while (gyre_store_await_memory(rc, &deadline));
	if (rc)
		gyre_log(GYRE_LOG_ERROR, "examining bdev \"%s\": %s", bdev->info.name, err.message);
}

static void examine(struct gyre_bdev *bdev)
{
	bool blank = auto_examine && bdev->driver.starts_blank && !bdev->examined;
	char magics[GLANCE_PLACES][GLANCE_BYTES];
	bool seen;

	bdev->examined = true;
	for (unsigned int i = 0; i < examiner_count; i++)
		if (examiners[i].appeared && !gyre_object_is_dying(bdev->object))
			examiners[i].appeared(bdev);
	if (blank)
		return;
	seen = may_examine(bdev) && bdev_glance(bdev, magics);
	for (unsigned int i = 0; i < examiner_count; i++) {
		const char *magic = examiners[i].magic;

		if (seen && magic && !store_resembles(magics[0], magic) &&
		    !store_resembles(magics[1], magic))
			continue;
		if (examiners[i].examine)
			consult(&examiners[i], bdev);
	}
}

static void work_through_queue(struct gyre_work *self)
{
	struct gyre_work *next;

	is_worker = true;
	while ((next = gyre_work_pop(&queue))) {
		struct gyre_bdev *bdev = gyre_container_of(next, struct gyre_bdev, examination);

		/* No bdev is with two workers at once: a second request makes this one repeat. */
		while (bdev->wants_examining) {
			bdev->wants_examining = false;
			examine(bdev);
		}
		bdev->with_examiners = false;
		gyre_object_put(bdev->object);
		if (!--unfinished)
			gyre_control_notify();
	}
	is_worker = false;
	gyre_container_of(self, struct worker, work)->running = false;
}

void examine_soon(struct gyre_bdev *bdev)
{
	last_queued = gyre_clock();
	bdev->wants_examining = true;
	if (bdev->with_examiners)
		return;
	bdev->with_examiners = true;
	gyre_object_get(bdev->object);
	gyre_work_push(&queue, &bdev->examination);
	unfinished++;
	for (struct worker *worker = workers; worker < workers + MAX_WORKERS; worker++) {
		if (!worker->running) {
			*worker = (struct worker){ .work.fn = work_through_queue, .running = true };
			gyre_task_start(&worker->work);
			return;
		}
	}
}

static void await_examiners(uint64_t deadline)
{
	while (unfinished && !is_worker && gyre_control_wait(deadline))
		;
}

void bdev_wait_for_examine(void)
{
	GYRE_CONTROL_SCOPE;

	await_examiners(GYRE_NEVER);
}

/* So that a script's next call finds the layers that this one's bdevs have brought up. */
static void settle(uint64_t call_began)
{
	if (last_queued >= call_began)
		await_examiners(gyre_clock() + GYRE_DRAIN_TIMEOUT);
}

void gyre_bdev_add_examiner(const struct gyre_bdev_examiner *examiner)
{
	GYRE_CONTROL_SCOPE;
	struct gyre_error err;

	method_settle = settle;
	if (sized_check(gyre_bdev_examiner, examiner, &err))
		gyre_log(GYRE_LOG_ERROR, "cannot add an examiner: %s", err.message);
	else if (examiner_count < MAX_EXAMINERS)
		sized_import(&examiners[examiner_count++], sizeof(examiners[0]), examiner);
	else
		gyre_log(GYRE_LOG_ERROR, "more than %d modules examine bdevs; the last is ignored",
			 MAX_EXAMINERS);
}

static const struct gyre_param examine_params[] = {
	GYRE_PARAM(struct name_args, name, "-b", "The bdev, which need not exist yet",
		   .required = true),
	{ 0 },
};

static int rpc_examine(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct name_args *args = arg;
	struct gyre_bdev *bdev = gyre_bdev_find(args->name, NULL);
	struct gyre_object *wish;
	char *name;
	int rc;

	if (auto_examine)
		return gyre_fail(
			err, -EINVAL,
			"every bdev is examined already; first run bdev_set_options --no-auto-examine");
	name = strdup(args->name);
	rc = name ? gyre_object_create(&wish_class, name, name, &wish, err) : gyre_fail_nomem(err);
	if (rc) {
		free(name);
		return rc;
	}
	gyre_object_unlock(wish);
	if (bdev)
		examine_soon(bdev);
	return 0;
}

GYRE_METHOD(bdev_examine, rpc_examine, examine_params,
	    "Has layers look for their metadata on a bdev, when bdev_auto_examine is off");

static int rpc_wait_for_examine(struct gyre_call *call, void *args, struct gyre_error *err)
{
	while (unfinished && !gyre_call_is_abandoned(call))
		gyre_control_wait(GYRE_NEVER);
	return 0;
}

GYRE_METHOD(bdev_wait_for_examine, rpc_wait_for_examine, NULL,
	    "Returns once every bdev has been examined");
