/* What vhost-user-scsi's controller needs of its queues. */
#ifndef VHOST_SCSI_IO_H
#define VHOST_SCSI_IO_H

#include "vhost/vhost.h"

struct scsi_request {
	struct vhost_request base;
	struct vhost_span reply;
	struct gyre_list link; /* a command's, among the session's */
	uint64_t tag;
	uint8_t target, response;
	bool doomed;
	union {
		struct scsi_task task;
		struct scsi_reset reset;
	};
};

/* In the order in which a guest hears of those that are pending. */
enum vhost_target_event {
	VHOST_TARGET_REMOVED,
	VHOST_TARGET_ADDED,
	VHOST_TARGET_RESIZED
};

bool vhost_scsi_serve(struct vhost_queue *queue);

/* Tells a guest, if it wants to know. With the control lock; never waits. */
void vhost_scsi_post(struct vhost_session *session, unsigned int target,
		     enum vhost_target_event event);

#endif
