/* The limits on connections that have yet to finish TLS, Connect or authentication. */
#include "nvmf/security.h"

#define PENDING_PER_CORE 1024
#define MIN_TIMEOUT	 (2 * GYRE_NS_PER_SEC)

/* A host may open all of its connections before it sends any Connect, so be generous. */
uint64_t nvmf_pending_timeout(const struct nvmf_qpair *qpair)
{
	return GYRE_MAX(3 * GYRE_NS_PER_MS * qpair->port->transport->options.min_kato, MIN_TIMEOUT);
}

/* The oldest goes, since turning the newest away would let idle sockets lock every host out. */
static void make_room(struct nvmf_core *core)
{
	struct nvmf_qpair *oldest =
		gyre_list_first(&core->pending, struct nvmf_qpair, pending_link);
	struct sock_address_text peer;

	sock_address_format(&oldest->peer, &peer);
	gyre_log_limited(GYRE_LOG_WARNING,
			 "dropping %s port %s, the oldest of a core's %u unfinished connections",
			 peer.host, peer.port, PENDING_PER_CORE);
	nvmf_pending_remove(oldest);
	nvmf_qpair_disconnect(oldest);
}

void nvmf_pending_add(struct nvmf_qpair *qpair)
{
	struct nvmf_core *core = &nvmf_cores[qpair->core];

	if (!core->pending_count)
		gyre_list_init(&core->pending);
	if (core->pending_count == PENDING_PER_CORE)
		make_room(core);
	gyre_list_append(&core->pending, &qpair->pending_link);
	core->pending_count++;
}

void nvmf_pending_remove(struct nvmf_qpair *qpair)
{
	if (gyre_list_empty(&qpair->pending_link))
		return;
	gyre_list_remove(&qpair->pending_link);
	nvmf_cores[qpair->core].pending_count--;
}
