/*
 * Carries work between the reactors and the control side. One task serves all chores, and none of
 * them waits, so however many hosts connect at once they cannot fill the task pool.
 */
#include "serve/chore.h"

#include <stdatomic.h>

static struct gyre_work *_Atomic posted; /* newest first */
static atomic_bool task_queued;

static bool run_chores(void)
{
	struct gyre_work *work = atomic_exchange(&posted, NULL), *oldest = NULL, *next;

	if (!work)
		return false;
	for (; work; work = next) {
		next = work->next;
		work->next = oldest;
		oldest = work;
	}
	for (work = oldest; work; work = next) {
		next = work->next;
		work->fn(work);
	}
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
	struct gyre_work *head = atomic_load(&posted);

	do
		work->next = head;
	while (!atomic_compare_exchange_weak(&posted, &head, work));

	if (!atomic_exchange(&task_queued, true))
		gyre_task_start(&task);
	if (!head)
		gyre_control_notify();
}

bool chore_wait(uint64_t deadline)
{
	/* The waiters may be all that the pool has, so they do the chores themselves. */
	if (run_chores())
		return gyre_clock() < deadline;
	return gyre_control_wait(deadline);
}
