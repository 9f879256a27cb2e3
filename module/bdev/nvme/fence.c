/*
 * A write that was lost with its connection may still be at work in the target. Sent again too
 * soon, it would complete, be overwritten, and then land once more. So it waits behind a fence,
 * until the target says that the old controller is no more, or else must have given it up.
 */
#include "bdev_nvme.h"

#include <gyre/log.h>

#define FIRST_PAUSE   (20 * GYRE_NS_PER_MS)
#define LONGEST_PAUSE (2 * GYRE_NS_PER_SEC)

/* The time that the target may take to miss its keep-alives, and then to stop its commands. */
static uint64_t fence_ms(const struct gyre_nvme_ctrlr_data *data)
{
	uint64_t keep_alive = nvme_settings.keep_alive_timeout_ms;

	if (nvme_settings.write_fence_ms >= 0)
		return nvme_settings.write_fence_ms;
	if (!keep_alive)
		keep_alive = NVME_DEFAULT_KEEP_ALIVE;
	return keep_alive * (data->ctratt & GYRE_NVME_CTRATT_TBKAS ? 2 : 1) +
	       GYRE_MAX(data->cqt, keep_alive / 2);
}

void nvme_fence_begin(struct nvme_controller *controller)
{
	struct nvme_group *group = controller->group;
	uint64_t now = gyre_clock(), ms = fence_ms(&controller->info.data);

	if (group->fences[controller->slot] != GYRE_NEVER)
		return;
	controller->fence = (struct nvme_fence){
		.earlier_end = controller->fence.end,
		.end = GYRE_MAX(controller->fence.end, now + ms * GYRE_NS_PER_MS),
		.address = controller->connected,
		.cntlid = controller->info.cntlid,
		.began = now,
	};
	group->fences[controller->slot] = controller->fence.end;
	nvme_lanes_refresh(group);
	if (!group->closing)
		gyre_log_limited(GYRE_LOG_NOTICE,
				 "%s has lost writes in flight, which wait for up to %llu ms",
				 controller->name, (unsigned long long)ms);
}

/* A subsystem has each id only once, and after a restart another path may have drawn this one. */
static bool has_been_reissued(const struct nvme_controller *controller)
{
	nvme_for_each_controller(other, controller->group) {
		if (other->state == NVME_CONTROLLER_ENABLED &&
		    other->last_attempt > controller->fence.began &&
		    other->info.cntlid == controller->fence.cntlid)
			return true;
	}
	return false;
}

uint64_t nvme_fence_shorten(struct nvme_controller *controller)
{
	struct nvme_fence *fence = &controller->fence;
	uint64_t now = gyre_clock(), published = fence->end;

	/* Another address may lead to another node, which never knew the controller. */
	if (!fence->address || fence->address != controller->connected || now >= fence->end)
		return GYRE_NEVER;
	if (now < fence->next_question)
		return fence->next_question;
	if (!has_been_reissued(controller) &&
	    !UNLOCKED(gyre_nvme_ctrlr_is_forgotten(controller->handle, fence->cntlid))) {
		now = gyre_clock();
		fence->next_question =
			now + GYRE_MIN(FIRST_PAUSE + now - controller->last_attempt, LONGEST_PAUSE);
		return fence->next_question;
	}
	fence->address = NULL;
	fence->end = fence->earlier_end;
	/* Unless a core has lost more meanwhile. */
	atomic_compare_exchange_strong(&controller->group->fences[controller->slot], &published,
				       fence->end);
	nvme_lanes_refresh(controller->group);
	return GYRE_NEVER;
}
