/*
 * Moves a live I/O queue to another core. New commands wait without buffers while the earlier ones
 * finish; then the queue pair holds nothing of its core's, and travels as its own mail.
 */
#include "nvmf/nvmf.h"
#include "nvmf/share.h"

#define RETRY_NS (20 * GYRE_NS_PER_US)
/* A slow device or host must not hold the queue's new commands up for longer. */
#define PATIENCE_NS (50 * GYRE_NS_PER_MS)

bool nvmf_qpair_can_move(const struct nvmf_qpair *qpair)
{
	return qpair->ops->leave && qpair->qid && !qpair->share.paused &&
	       !atomic_load(&qpair->closing);
}

static void resume(struct nvmf_qpair *qpair)
{
	qpair->share.paused = false;
	if (!atomic_load(&qpair->closing))
		nvmf_share_admit(qpair);
}

void nvmf_qpair_arrive(struct nvmf_qpair *qpair)
{
	nvmf_qpair_join_core(qpair);
	qpair->ops->arrive(qpair);
	/* Whoever stopped the port looked on every core, and may have missed it in between. */
	if (atomic_load(&qpair->port->stopped))
		nvmf_qpair_disconnect(qpair);
	resume(qpair);
}

static void depart(struct nvmf_qpair *qpair)
{
	unsigned int none = 0;

	gyre_list_remove(&qpair->core_link);
	/* With a signal pending, the mail is on its way here, so the queue pair stays. */
	if (!atomic_compare_exchange_strong(&qpair->signals, &none, NVMF_SIGNAL_ARRIVE)) {
		nvmf_qpair_arrive(qpair);
		return;
	}
	nvmf_cache_empty(qpair); /* no other queue may be left here to do it */
	placement_unpick(qpair->core);
	placement_pin(qpair->destination);
	qpair->core = qpair->destination;
	gyre_send(qpair->destination, &qpair->mail);
}

static void try_to_leave(void *arg)
{
	struct nvmf_qpair *qpair = arg;
	bool left;

	if (atomic_load(&qpair->closing)) /* which destroys the timer */
		return;
	left = qpair->holds == 1 && !qpair->share.held && !qpair->share.waiter.size &&
	       !qpair->auth && qpair->ops->leave(qpair);
	if (!left && gyre_now() < qpair->move_deadline) {
		gyre_timer_set(qpair->timer, gyre_now() + RETRY_NS);
		return;
	}
	gyre_timer_destroy(qpair->timer);
	qpair->timer = NULL;
	if (left)
		depart(qpair);
	else
		resume(qpair);
}

void nvmf_qpair_move(struct nvmf_qpair *qpair, unsigned int core)
{
	qpair->work_lately = 0;
	qpair->timer = gyre_timer_create(try_to_leave, qpair);
	if (!qpair->timer)
		return;
	qpair->share.paused = true;
	qpair->destination = core;
	qpair->move_deadline = gyre_now() + PATIENCE_NS;
	gyre_timer_set(qpair->timer, gyre_now());
}
