/* What a controller's owner does: connect, serve, drain, back off, and connect again. */
#include "bdev_nvme.h"

#include <gyre/log.h>

/* So that a target that drops every connection is not called in a tight loop. */
#define ATTEMPT_INTERVAL (100 * GYRE_NS_PER_MS)
/* Likewise one that refuses commands on a path that its log calls accessible. */
#define ANA_INTERVAL (50 * GYRE_NS_PER_MS)

/* How long commands get to end before they are taken back: for a reset, and for good. */
#define RESET_DRAIN   GYRE_NS_PER_SEC
#define DISABLE_DRAIN (4 * GYRE_NS_PER_SEC)
/* How often a device that is out of service is looked at, in case it is wanted back. */
#define IDLE_INTERVAL GYRE_NS_PER_SEC

static void take_down(struct nvme_controller *controller, uint64_t drain)
{
	nvme_watch_stop(&controller->watch);
	if (drain)
		nvme_queues_pause(controller, gyre_clock() + drain);
	nvme_queues_hold(controller);
	controller->reset_wanted = false;
	if (nvme_is_pcie(controller))
		return;
	nvme_disconnect(&controller->handle);
	nvme_fence_begin(controller);
	controller->connected = NULL;
}

/* Its queues are held. */
static void rest(struct nvme_controller *controller, enum nvme_controller_state state)
{
	controller->state = state;
	nvme_queues_release(controller, NULL);
	controller->patience = GYRE_NEVER; /* for a bdev reset, which holds the queues again */
}

void nvme_controller_disable(struct nvme_controller *controller)
{
	take_down(controller, DISABLE_DRAIN);
	rest(controller, NVME_CONTROLLER_DISABLED);
}

/* The namespaces are checked before any request can reach one that is not what it was. */
int nvme_controller_bring_up(struct nvme_controller *controller, struct gyre_error *err)
{
	int rc = controller->met ? 0 : nvme_controller_meet(controller, err);
	uint32_t crashes = controller->info.crashes;
	uint64_t patience = controller->patience;

	if (rc)
		return rc;
	controller->connected = controller->address;
	gyre_nvme_ctrlr_get_info(controller->handle, &controller->info);
	if (controller->info.crashes != crashes)
		nvme_disks_mark_cache_lost(controller);
	nvme_set_arbitration(controller);
	rc = nvme_queues_connect(controller, err);
	if (!rc)
		rc = nvme_paths_scan(controller, err);
	if (!rc)
		rc = nvme_queues_release(controller, err);
	controller->patience = rc ? patience : GYRE_NEVER; /* the scan may have lent it more */
	if (rc)
		return rc;
	controller->state = NVME_CONTROLLER_ENABLED;
	/* One core may have given a write up after another had chosen its paths. */
	nvme_lanes_refresh(controller->group);
	nvme_controller_wake(controller);
	return 0;
}

static void next_address(struct nvme_controller *controller)
{
	struct gyre_list *next = controller->address->link.next;

	if (next == &controller->addresses)
		next = next->next;
	controller->address = gyre_container_of(next, struct nvme_address, link);
}

static int connect_once(struct nvme_controller *controller, struct gyre_error *err)
{
	int rc;

	if (controller->closing)
		return gyre_fail(err, -ESHUTDOWN, "controller \"%s\" is being detached",
				 controller->name);
	if (nvme_is_pcie(controller))
		rc = UNLOCKED(gyre_nvme_ctrlr_reset(controller->handle, err));
	else
		rc = nvme_address_connect(controller->address, &controller->closing,
					  &controller->handle, err);
	if (rc)
		return rc;
	rc = nvme_controller_bring_up(controller, err);
	if (rc)
		take_down(controller, 0);
	return rc;
}

static void delay(struct nvme_controller *controller)
{
	uint32_t seconds = controller->address->args->reconnect.reconnect_delay_sec;

	controller->state = NVME_CONTROLLER_DELAYED;
	controller->next_attempt = gyre_clock() + seconds * GYRE_NS_PER_SEC;
}

/* Tries each address once. Its queues are held. */
static int reconnect(struct nvme_controller *controller, struct gyre_error *err)
{
	const struct nvme_address *first = controller->address;
	int rc;

	controller->state = NVME_CONTROLLER_RESETTING;
	while (gyre_control_wait(controller->last_attempt + ATTEMPT_INTERVAL))
		;
	controller->last_attempt = gyre_clock();
	do {
		rc = connect_once(controller, err);
		if (!rc)
			return 0;
		next_address(controller);
	} while (controller->address != first);

	/* A lack of memory here says nothing of the target, so it is not the one attempt. */
	if ((first->args->reconnect.reconnect_delay_sec || rc == -ENOMEM) && !controller->closing) {
		delay(controller);
	} else {
		rest(controller, NVME_CONTROLLER_FAILED);
		nvme_discovery_retry(first->discovery);
	}
	nvme_controller_wake(controller);
	return rc;
}

static uint64_t deadline_after(int64_t seconds)
{
	return seconds > 0 ? gyre_clock() + seconds * GYRE_NS_PER_SEC : GYRE_NEVER;
}

static void begin_outage(struct nvme_controller *controller, uint64_t drain)
{
	const struct nvme_reconnect_args *args = &controller->address->args->reconnect;

	if (controller->state != NVME_CONTROLLER_DELAYED) {
		controller->patience = deadline_after(args->fast_io_fail_timeout_sec);
		controller->loss_deadline = deadline_after(args->ctrlr_loss_timeout_sec);
	}
	controller->state = NVME_CONTROLLER_RESETTING;
	take_down(controller, drain);
}

int nvme_controller_reset(struct nvme_controller *controller, struct gyre_error *err)
{
	begin_outage(controller, RESET_DRAIN);
	return reconnect(controller, err);
}

/* Does what the admin queue needs now, and has core 0 watch it. */
static int serve(struct nvme_controller *controller, struct gyre_error *err)
{
	uint64_t ana_due = controller->ana_read + ANA_INTERVAL, fence_due;
	struct gyre_nvme_wait wait;
	uint32_t event = 0;
	int rc;

	nvme_watch_stop(&controller->watch);
	rc = UNLOCKED(gyre_nvme_ctrlr_take_event(controller->handle, &event, err));
	if (rc && rc != -EAGAIN)
		return rc;
	if (event == GYRE_NVME_EVENT_ANA_CHANGED)
		controller->ana_wanted = true;
	rc = 0;
	if (event == GYRE_NVME_EVENT_NS_CHANGED || controller->scan_wanted)
		rc = nvme_paths_scan(controller, err);
	else if (controller->ana_wanted && gyre_clock() >= ana_due)
		rc = nvme_paths_read_ana(controller, err);
	if (rc)
		return rc;
	fence_due = nvme_fence_shorten(controller);

	/* If this finds an event, the wait is over at once. */
	rc = gyre_nvme_ctrlr_poll(controller->handle, &wait, err);
	if (rc)
		return rc;
	wait.deadline = GYRE_MIN(wait.deadline, fence_due);
	if (controller->ana_wanted)
		wait.deadline = GYRE_MIN(wait.deadline, ana_due);
	return nvme_watch_start(&controller->watch, &wait) ? gyre_fail_nomem(err) : 0;
}

/* The kernel waits for the device, so that goes first, however slow the disks' users are. */
static bool unplug_if_wanted(struct nvme_controller *controller)
{
	struct gyre_error why;

	if (!nvme_is_pcie(controller) ||
	    UNLOCKED(gyre_nvme_ctrlr_poll(controller->handle, NULL, &why)) != -ENODEV)
		return false;
	gyre_log(GYRE_LOG_NOTICE, "removing %s: %s", controller->name, why.message);
	controller->closing = true;
	nvme_paths_drop(controller);
	take_down(controller, 0);
	rest(controller, NVME_CONTROLLER_FAILED);
	nvme_disconnect(&controller->handle);
	gyre_list_remove(&controller->link);
	return true;
}

static void log_outcome(const struct nvme_controller *controller, const struct gyre_error *err)
{
	const struct gyre_nvme_trid *trid = &controller->address->trid;
	const char *name = controller->name;

	if (controller->state == NVME_CONTROLLER_ENABLED && nvme_is_pcie(controller))
		gyre_log_limited(GYRE_LOG_NOTICE, "%s has been reset", name);
	else if (controller->state == NVME_CONTROLLER_ENABLED)
		gyre_log_limited(GYRE_LOG_NOTICE, "%s has reconnected, to %s port %s", name,
				 trid->traddr, trid->trsvcid);
	else if (controller->state == NVME_CONTROLLER_DELAYED)
		gyre_log_limited(GYRE_LOG_WARNING, "%s cannot reconnect yet: %s", name,
				 err->message);
	else if (!controller->closing)
		gyre_log_limited(GYRE_LOG_ERROR,
				 "%s has failed, until bdev_nvme_reset_controller succeeds: %s",
				 name, err->message);
}

void nvme_controller_try_later(struct nvme_controller *controller, const struct gyre_error *why)
{
	begin_outage(controller, 0);
	delay(controller);
	log_outcome(controller, why);
	nvme_controller_wake(controller);
}

/* A connection that has broken sends it to its next address; a bdev reset does too. */
static void recover(struct nvme_controller *controller, uint64_t drain)
{
	struct gyre_error err;

	begin_outage(controller, drain);
	next_address(controller);
	reconnect(controller, &err);
	log_outcome(controller, &err);
}

/* The last attempt comes as the time runs out. */
static bool back_off(struct nvme_controller *controller)
{
	uint64_t now = gyre_clock();
	uint64_t due = GYRE_MIN(controller->next_attempt, controller->loss_deadline);
	struct gyre_error err;

	if (now < due && !nvme_watch_until(&controller->watch, due))
		return true;
	if (!reconnect(controller, &err))
		log_outcome(controller, &err);
	if (controller->state != NVME_CONTROLLER_DELAYED ||
	    gyre_clock() < controller->loss_deadline)
		return true;
	gyre_log(GYRE_LOG_ERROR, "%s gives a path up after ctrlr_loss_timeout_sec: %s",
		 controller->name, err.message);
	controller->closing = true;
	rest(controller, NVME_CONTROLLER_FAILED);
	nvme_discovery_retry(controller->address->discovery);
	return false;
}

bool nvme_controller_attend(struct nvme_controller *controller)
{
	bool serving = !controller->reset_wanted && controller->state == NVME_CONTROLLER_ENABLED;
	struct gyre_error err;

	if (nvme_is_pcie(controller) && !controller->handle)
		return true; /* it is unplugged, and on its way out */
	if (serving && !serve(controller, &err))
		return true;
	if (unplug_if_wanted(controller))
		return false;
	if (controller->state == NVME_CONTROLLER_DELAYED)
		return back_off(controller);
	if (serving && !controller->closing)
		gyre_log_limited(GYRE_LOG_WARNING, "%s: %s", controller->name, err.message);

	if (controller->reset_wanted && controller->state == NVME_CONTROLLER_DISABLED)
		nvme_controller_disable(controller);
	else if (serving || controller->reset_wanted)
		recover(controller, serving && !nvme_is_pcie(controller) ? 0 : RESET_DRAIN);
	if (controller->state >= NVME_CONTROLLER_FAILED && nvme_is_pcie(controller))
		nvme_watch_until(&controller->watch, gyre_clock() + IDLE_INTERVAL);
	return true;
}
