/* Admin and fabrics commands, and asynchronous events. Handlers run on the queue's reactor. */
#ifndef NVMF_ADMIN_H
#define NVMF_ADMIN_H

#include "nvmf/nvmf.h"

/* Takes a command and returns its status, or NVMF_PENDING. */
typedef uint16_t nvmf_handler(struct nvmf_request *request);

/* admin.c: every command but those of a connected I/O queue */

uint16_t nvmf_admin_execute(struct nvmf_request *request);
void nvmf_admin_effects(uint32_t effects[256]);
/* Rounds the timeout up to what the transport offers, and starts it. */
void nvmf_keep_alive_set(struct nvmf_qpair *admin, uint32_t kato);

/* connect.c */

uint16_t nvmf_connect(struct nvmf_request *request);
void nvmf_connect_resume(struct nvmf_qpair *qpair);

/* auth.c */

uint16_t nvmf_auth_execute(struct nvmf_request *request);
/* Adds to a connection's entry in a reply. With the control lock. */
void nvmf_auth_write(const struct nvmf_qpair *qpair, struct gyre_json_writer *writer);

/* property.c, identify.c, feature.c and log_page.c */

uint16_t nvmf_property_get(struct nvmf_request *request);
uint16_t nvmf_property_set(struct nvmf_request *request);
uint16_t nvmf_identify(struct nvmf_request *request);
/* Fills a field of ASCII text, which has spaces in place of a terminator. */
void nvmf_pad(char *field, size_t size, const char *text);
uint16_t nvmf_features_get(struct nvmf_request *request);
uint16_t nvmf_features_set(struct nvmf_request *request);
void nvmf_features_reset(struct nvmf_ctrlr *ctrlr);
bool nvmf_feature_supported(const struct nvmf_ctrlr *ctrlr, unsigned int fid);
uint16_t nvmf_log_page(struct nvmf_request *request);
/* Gives the host as much as it asked for of this piece, which lies at position in the log. */
void nvmf_log_put(struct nvmf_request *request, uint64_t position, const void *piece, size_t size);
bool nvmf_log_wants(const struct nvmf_request *request, uint64_t position, size_t size);

static inline bool nvmf_log_retains(const struct nvmf_request *request)
{
	return request->command.cdw10 & GYRE_NVME_LOG_RETAIN_EVENT;
}

/* event.c: on the admin queue's reactor, but for the last three, which need the control lock */

enum nvmf_event {
	NVMF_EVENT_NAMESPACES,
	NVMF_EVENT_ANA,
	NVMF_EVENT_DISCOVERY,
	NVMF_EVENT_RESERVATION,
};

uint16_t nvmf_event_request(struct nvmf_request *request);
/* Sends a notice if one is due. Call it after anything that could make it so. */
void nvmf_events_deliver(struct nvmf_ctrlr *ctrlr);
/* The request has read the event's log page. Unless it retains the event, another may follow. */
void nvmf_events_log_read(const struct nvmf_request *request, enum nvmf_event event);
bool nvmf_event_abort(struct nvmf_ctrlr *ctrlr, uint16_t cid);
void nvmf_events_cancel(struct nvmf_ctrlr *ctrlr);
uint32_t nvmf_events_supported(const struct nvmf_ctrlr *ctrlr);
/* Has the admin queue look whether a notice is due. */
void nvmf_events_wake(const struct nvmf_ctrlr *ctrlr);
void nvmf_event_ns_changed(struct nvmf_ctrlr *ctrlr, uint32_t nsid);
/* Tells the subsystem's hosts of a change to that namespace, or with 0 to the discovery log. */
void nvmf_events_raise(struct nvmf_subsystem *subsystem, uint32_t nsid);

/* discovery.c */

uint16_t nvmf_discovery_log(struct nvmf_request *request);
uint64_t nvmf_discovery_generation(void);
/* With the control lock. */
void nvmf_discovery_changed(void);

#endif
