/* Stays connected to a discovery's services, keeps their logs, and follows their referrals. */
#include "discovery.h"

#include <gyre/log.h>
#include <stdlib.h>

#define MAX_SERVICES	64
#define RECONNECT_PAUSE GYRE_NS_PER_SEC

int nvme_service_add(struct nvme_discovery *discovery, const struct gyre_nvme_trid *trid,
		     struct gyre_error *err)
{
	struct nvme_attach_args args = nvme_discovery_attach_args(discovery);
	struct nvme_service *service = calloc(1, sizeof(*service));
	int rc;

	if (!service)
		return gyre_fail_nomem(err);
	args.keys.dhchap_ctrlr_key = NULL; /* that is the subsystems' */
	rc = nvme_address_create(&args, trid, &service->address, err);
	if (rc) {
		free(service);
		return rc;
	}
	service->watch = (struct nvme_watch){ .wake = nvme_discovery_wake, .arg = discovery };
	service->reached = true;
	gyre_list_append(&discovery->services, &service->link);
	return 0;
}

void nvme_service_remove(struct nvme_service *service)
{
	gyre_list_remove(&service->link);
	nvme_watch_stop(&service->watch);
	nvme_disconnect(&service->handle);
	nvme_address_free(service->address);
	free(service->entries);
	free(service);
}

static int read_log(struct nvme_service *service, struct gyre_error *err)
{
	struct gyre_nvme_trid *entries;
	size_t count;
	int rc = UNLOCKED(gyre_nvme_ctrlr_discover(service->handle, &entries, &count, err));

	if (rc)
		return rc;
	free(service->entries);
	service->entries = entries;
	service->count = count;
	service->complained = false;
	return 0;
}

/* A default host NQN is known only from here on. */
static int connect_to(struct nvme_discovery *discovery, struct nvme_service *service,
		      struct gyre_error *err)
{
	struct gyre_nvme_ctrlr_info info = { .size = sizeof(info) };
	int rc =
		nvme_address_connect(service->address, &discovery->stopping, &service->handle, err);

	if (rc)
		return rc;
	gyre_nvme_ctrlr_get_info(service->handle, &info);
	return gyre_nvme_trid_set(&discovery->trid, "hostnqn", info.trid.hostnqn, err);
}

static int serve(struct nvme_discovery *discovery, struct nvme_service *service, bool *news,
		 struct gyre_error *err)
{
	uint32_t event = GYRE_NVME_EVENT_DISCOVERY_CHANGED;
	struct gyre_nvme_wait wait;
	int rc = service->handle
			 ? UNLOCKED(gyre_nvme_ctrlr_take_event(service->handle, &event, err))
			 : connect_to(discovery, service, err);

	if (!rc && event == GYRE_NVME_EVENT_DISCOVERY_CHANGED) {
		rc = read_log(service, err);
		*news |= !rc;
	} else if (rc == -EAGAIN && service->handle) {
		rc = 0;
	}
	if (!rc)
		rc = gyre_nvme_ctrlr_poll(service->handle, &wait, err);
	if (!rc && nvme_watch_start(&service->watch, &wait))
		return gyre_fail_nomem(err);
	return rc;
}

static void attend(struct nvme_discovery *discovery, struct nvme_service *service, bool *news)
{
	struct gyre_error err;

	if (discovery->stopping)
		return;
	if (!service->handle && gyre_clock() < service->next_attempt) {
		nvme_watch_until(&service->watch,
				 service->next_attempt); /* the last may have failed */
		return;
	}
	nvme_watch_stop(&service->watch);
	if (!serve(discovery, service, news, &err))
		return;
	if (!service->complained && !discovery->stopping)
		gyre_log_limited(GYRE_LOG_WARNING, "discovery \"%s\" keeps trying: %s",
				 discovery->args->name, err.message);
	service->complained = true;
	nvme_disconnect(&service->handle);
	service->next_attempt = gyre_clock() + RECONNECT_PAUSE;
	nvme_watch_until(&service->watch, service->next_attempt);
}

static void follow(struct nvme_discovery *discovery, const struct gyre_nvme_trid *referral)
{
	unsigned int count = 0;
	struct gyre_error err;

	gyre_list_for_each(struct nvme_service, service, &discovery->services, link) {
		if (nvme_trid_equal(&service->address->trid, referral)) {
			service->reached = true;
			return;
		}
		count++;
	}
	if (count >= MAX_SERVICES)
		gyre_error_set(&err, -ENOSPC, "it has %u services, which is the limit", count);
	else if (!nvme_service_add(discovery, referral, &err))
		return;
	gyre_log_limited(GYRE_LOG_WARNING, "discovery \"%s\" does not follow a referral to %s: %s",
			 discovery->args->name, referral->traddr, err.message);
}

static struct nvme_service *next_to_visit(struct nvme_discovery *discovery)
{
	gyre_list_for_each(struct nvme_service, service, &discovery->services, link)
		if (service->reached && !service->visited)
			return service;
	return NULL;
}

/* The walk starts afresh each time, so services that only refer to each other are let go. */
bool nvme_services_attend(struct nvme_discovery *discovery)
{
	struct nvme_service *next;
	bool news = false;

	gyre_list_for_each(struct nvme_service, service, &discovery->services, link) {
		service->reached = &service->link == discovery->services.next;
		service->visited = false;
	}
	while ((next = next_to_visit(discovery))) {
		next->visited = true;
		attend(discovery, next, &news);
		for (size_t i = 0; i < next->count; i++)
			if (next->entries[i].referral)
				follow(discovery, &next->entries[i]);
	}
	gyre_list_for_each_safe(struct nvme_service, service, &discovery->services, link)
		if (!service->reached)
			nvme_service_remove(service);
	return news;
}
