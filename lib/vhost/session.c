/* A session's life: made for a connection, failed by a bad guest, and ended once its I/O has. */
#include "vhost/vhost.h"

#include <gyre/log.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static void session_free(struct vhost_session *session)
{
	const struct vhost_kind *kind = session->controller->kind;

	if (kind->session_close)
		kind->session_close(session);
	guest_memory_clear(&session->memory);
	session->controller->sessions[session->slot] = NULL;
	free(session);
}

static bool is_busy(const struct vhost_session *session)
{
	for (unsigned int i = 0; i < VHOST_MAX_QUEUES; i++)
		if (session->rings[i].queue && session->rings[i].queue->in_flight)
			return true;
	return false;
}

/* A front end that is back has its requests run again, and the first runs must not land later. */
static int end_lingering_sessions(struct vhost_controller *controller, struct gyre_error *err)
{
	for (unsigned int slot = 0; slot < VHOST_MAX_SESSIONS; slot++) {
		struct vhost_session *session = controller->sessions[slot];

		if (!session || session->vid >= 0)
			continue;
		if (is_busy(session))
			return gyre_fail(err, -EBUSY, "an earlier one still has I/O in flight");
		vhost_session_destroy(session, NULL);
	}
	return 0;
}

int vhost_session_create(struct vhost_controller *controller, struct vhost_session **result,
			 struct gyre_error *err)
{
	int rc = end_lingering_sessions(controller, err);
	struct vhost_session *session;
	unsigned int slot = 0;

	if (rc)
		return rc;
	while (slot < VHOST_MAX_SESSIONS && controller->sessions[slot])
		slot++;
	if (slot == VHOST_MAX_SESSIONS)
		return gyre_fail(err, -ENOSPC, "it has %d already", VHOST_MAX_SESSIONS);
	session = calloc(1, sizeof(*session));
	if (!session)
		return gyre_fail_nomem(err);
	session->controller = controller;
	session->slot = slot;
	gyre_list_init(&session->queues);
	rc = controller->kind->session_open ? controller->kind->session_open(session, err) : 0;
	if (rc) {
		session_free(session);
		return rc;
	}
	*result = controller->sessions[slot] = session;
	return 0;
}

int vhost_session_stop(struct vhost_session *session, struct gyre_error *err)
{
	int rc = 0;

	for (unsigned int i = 0; i < VHOST_MAX_QUEUES; i++)
		if (session->rings[i].queue)
			vhost_queue_halt(session->rings[i].queue);
	for (unsigned int i = 0; i < VHOST_MAX_QUEUES && !rc; i++)
		if (session->rings[i].queue)
			rc = vhost_queue_stop(session->rings[i].queue, err);
	return rc;
}

int vhost_session_destroy(struct vhost_session *session, struct gyre_error *err)
{
	int rc = vhost_session_stop(session, err);

	if (!rc)
		session_free(session);
	return rc;
}

void vhost_session_fail(struct vhost_session *session, const char *format, ...)
{
	char reason[256];
	va_list args;

	if (atomic_exchange(&session->failed, true))
		return;
	va_start(args, format);
	vsnprintf(reason, sizeof(reason), format, args);
	va_end(args);
	session->controller->failures++;
	/* Whatever was seen in the zeroes that replaced it is only a symptom. */
	gyre_log_limited(GYRE_LOG_ERROR, "vhost controller %s: %s; the guest must reset the device",
			 session->controller->name,
			 session->memory.lost ? "a file of the guest's memory has shrunk" : reason);
}
