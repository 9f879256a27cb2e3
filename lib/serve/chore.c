/*
 * Carries work between the reactors and the control side. One brief task serves all chores, so
 * hosts cannot fill the task pool, and a full one does not keep them out.
 */
#include "serve/chore.h"
#include "reactor/task.h"

#include <stdatomic.h>

static struct gyre_inbox posted;
static atomic_bool task_queued;

static bool run_chores(void)
{
	struct gyre_work_queue chores = gyre_inbox_take(&posted);

	if (!chores.head)
		return false;
	for (struct gyre_work *work; (work = gyre_work_pop(&chores));)
		work->fn(work);
	gyre_control_notify();
	return true;
}

static void run_task(struct gyre_work *work)
{
	atomic_store(&task_queued, false);
	run_chores();
}

void chore_post(struct gyre_work *work)
{
	static struct gyre_work task = { .fn = run_task };
	bool first = gyre_inbox_post(&posted, work);

	if (!atomic_exchange(&task_queued, true))
		task_start_brief(&task);
	if (first)
		gyre_control_notify();
}

bool chore_wait(uint64_t deadline)
{
	/* It has the lock already, which spares a turn of the task. */
	if (run_chores())
		return gyre_clock() < deadline;
	return gyre_control_wait(deadline);
}
