/* A queue pair's life on its reactor: its signals, its deadlines, and its one way to end. */
#include "nvmf/admin.h"
#include "nvmf/security.h"
#include "nvmf/share.h"
#include "nvmf/subsystem.h"

#define UNCONNECTED_DEPTH 4
/* A connection that anyone could have opened gets enough for Connect and authentication. */
#define STRANGER_SHARE ((size_t)16 << 10)

struct nvmf_core nvmf_cores[MAX_CPUS];

static atomic_uint qpair_count;

static void release(struct nvmf_qpair *qpair)
{
	struct nvmf_port *port = qpair->port;

	qpair->ops->release(qpair);
	nvmf_port_put(port);
	atomic_fetch_sub(&qpair_count, 1);
	gyre_control_notify();
}

static void take_signals(struct gyre_work *work)
{
	struct nvmf_qpair *qpair = gyre_container_of(work, struct nvmf_qpair, mail);
	unsigned int signals = atomic_exchange(&qpair->signals, 0);

	if (signals & NVMF_SIGNAL_ARRIVE)
		nvmf_qpair_arrive(qpair);
	if (signals & NVMF_SIGNAL_RELEASE)
		release(qpair);
	else if (signals & NVMF_SIGNAL_DROP)
		nvmf_qpair_disconnect(qpair);
	else if ((signals & NVMF_SIGNAL_EVENT) && qpair->ctrlr &&
		 !atomic_load(&qpair->closing)) /* else the controller may be gone */
		nvmf_events_deliver(qpair->ctrlr);
}

/* All signals share one message, so none can arrive after the release. */
void nvmf_qpair_signal(struct nvmf_qpair *qpair, enum nvmf_signal signal)
{
	if (!atomic_fetch_or(&qpair->signals, signal))
		gyre_send(qpair->core, &qpair->mail);
}

static void leave(struct gyre_work *work)
{
	struct nvmf_qpair *qpair = gyre_container_of(work, struct nvmf_qpair, teardown);

	if (qpair->member.ctrlr)
		nvmf_ctrlr_leave(qpair);
	nvmf_qpair_signal(qpair, NVMF_SIGNAL_RELEASE);
}

void nvmf_qpair_retire(struct nvmf_qpair *qpair)
{
	gyre_list_remove(&qpair->core_link);
	if (qpair->qid)
		nvmf_cores[qpair->core].completed += qpair->completed;
	if (qpair->qid || !qpair->ctrlr)
		placement_unpick(qpair->core);
	qpair->teardown.fn = leave;
	chore_post(&qpair->teardown);
}

static void close_qpair(struct gyre_work *work)
{
	struct nvmf_qpair *qpair = gyre_container_of(work, struct nvmf_qpair, teardown);

	qpair->ops->close(qpair);
	nvmf_pending_remove(qpair);
	nvmf_auth_cancel(qpair);
	if (qpair->parked)
		nvmf_connect_resume(qpair);
	nvmf_fused_cancel(qpair);
	if (qpair->ctrlr && !qpair->qid)
		nvmf_events_cancel(qpair->ctrlr);
	gyre_timer_destroy(qpair->timer);
	qpair->timer = NULL;
	nvmf_qpair_let_go(qpair);
}

void nvmf_qpair_let_go(struct nvmf_qpair *qpair)
{
	if (!--qpair->holds)
		nvmf_qpair_retire(qpair);
}

void nvmf_qpair_disconnect(struct nvmf_qpair *qpair)
{
	if (atomic_exchange(&qpair->closing, true))
		return;
	qpair->teardown.fn = close_qpair;
	gyre_defer(&qpair->teardown);
}

static void time_out(void *arg)
{
	struct nvmf_qpair *qpair = arg;
	const struct nvmf_ctrlr *ctrlr = qpair->ctrlr;
	struct sock_address_text peer;

	if (qpair->parked) {
		nvmf_connect_resume(qpair);
		return;
	}
	sock_address_format(&qpair->peer, &peer);
	if (ctrlr)
		gyre_log_limited(GYRE_LOG_NOTICE,
				 "%s: dropping host %s at %s, which sent no Keep Alive in time",
				 ctrlr->subsystem->options->nqn, ctrlr->hostnqn, peer.host);
	else
		gyre_log_limited(
			GYRE_LOG_NOTICE, "dropping %s port %s, which did not complete %s in time",
			peer.host, peer.port, qpair->unproven ? "authentication" : "a Connect");
	nvmf_qpair_disconnect(qpair);
}

void nvmf_qpair_join_core(struct nvmf_qpair *qpair)
{
	struct nvmf_core *core = &nvmf_cores[qpair->core];

	qpair->share.cache = &core->free_requests[qpair->ops->trtype];
	gyre_list_append(&core->qpairs, &qpair->core_link);
}

void nvmf_qpair_attach(struct nvmf_qpair *qpair)
{
	qpair->depth = UNCONNECTED_DEPTH;
	gyre_list_init(&qpair->fusion.parked);
	qpair->flow_control = true;
	qpair->holds = 1;
	qpair->core = gyre_core_current();
	qpair->mail.fn = take_signals;
	qpair->connect_deadline = gyre_now() + nvmf_pending_timeout(qpair);
	gyre_list_init(&qpair->share.waiting);
	qpair->share.ops = &nvmf_share_ops;
	qpair->share.limit = STRANGER_SHARE;
	nvmf_qpair_join_core(qpair);
	nvmf_pending_add(qpair);
	atomic_fetch_add(&qpair->port->references, 1);
	atomic_fetch_add(&qpair_count, 1);

	qpair->timer = gyre_timer_create(time_out, qpair);
	if (qpair->timer)
		gyre_timer_set(qpair->timer, qpair->connect_deadline);
	else
		nvmf_qpair_disconnect(qpair);
}

static int drop_here(void *port)
{
	gyre_list_for_each(struct nvmf_qpair, qpair, &nvmf_cores[gyre_core_current()].qpairs,
			   core_link)
		if (!port || qpair->port == port)
			nvmf_qpair_disconnect(qpair);
	return 0;
}

void nvmf_qpairs_disconnect(const struct nvmf_port *port)
{
	gyre_run_on_all(drop_here, (void *)port);
}

int nvmf_qpairs_drop(const struct nvmf_port *port, uint64_t deadline, struct gyre_error *err)
{
	unsigned int left;

	nvmf_qpairs_disconnect(port);
	while ((left = port ? atomic_load(&port->references) - 1 : atomic_load(&qpair_count)))
		if (!chore_wait(deadline))
			return gyre_fail(
				err, -ETIMEDOUT,
				"%u connections are closed, but a device still has their I/O",
				left);
	return 0;
}
