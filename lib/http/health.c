/* The verdict of /healthz: every core goes round its loop, and the state is saved. */
#include "env/cpu.h"
#include "http/internal.h"
#include "rpc/state.h"

#include <stdio.h>

#define PATIENCE (2 * GYRE_NS_PER_SEC)

/* Static, since a core that is stuck keeps its ping for longer than anyone waits. */
static struct ping {
	struct gyre_work work;
	uint64_t sent;
	_Atomic uint64_t answered;
} pings[MAX_CPUS];

static void answer(struct gyre_work *work)
{
	gyre_container_of(work, struct ping, work)->answered++;
	gyre_control_notify();
}

static bool core_answers(unsigned int core, uint64_t deadline)
{
	struct ping *ping = &pings[core];
	uint64_t awaited;

	if (ping->answered == ping->sent) {
		ping->sent++;
		ping->work.fn = answer;
		gyre_send(core, &ping->work);
	}
	awaited = ping->sent;
	while (ping->answered < awaited && gyre_control_wait(deadline))
		;
	return ping->answered >= awaited;
}

/* Whoever can connect may ask, so the text names nothing. */
bool http_is_healthy(char *text, size_t size)
{
	size_t pending;
	GYRE_CONTROL_SCOPE;

	for (unsigned int core = 0; core < gyre_core_count(); core++) {
		if (!core_answers(core, gyre_clock() + PATIENCE)) {
			snprintf(text, size, "core %u does not answer\n", core);
			return false;
		}
	}
	if (state_save_failure()) {
		snprintf(text, size, "the state is not saved; see state_get_status\n");
		return false;
	}
	/* A restart would bring no device back, and would interrupt the others. */
	state_notice_losses();
	pending = pending_count();
	if (pending)
		snprintf(text, size, "ok, with pending calls: %zu\n", pending);
	else
		snprintf(text, size, "ok\n");
	return true;
}
