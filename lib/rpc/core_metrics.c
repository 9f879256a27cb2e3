/* The metrics of the process and its cores. */
#include "metrics.h"

#include <gyre/reactor.h>
#include <stdio.h>

static const struct metric build = { "gyre_build_info", "Always 1; its label gives the version" };
static const struct metric busy = { "gyre_core_busy_seconds_total",
				    "Time in passes that did work" };
static const struct metric idle = { "gyre_core_idle_seconds_total", "Time spinning or asleep" };
static const struct metric pollers = { "gyre_core_pollers",
				       "Connections and queues that it polls" };

static void collect(struct metrics *out)
{
	metrics_put(out, &build, METRIC_LABELS("version", gyre_version_text()), 1);
	for (unsigned int core = 0; core < gyre_core_count(); core++) {
		struct gyre_core_info info = { .size = sizeof(info) };
		char index[12], cpu[12];
		const char *const *labels = METRIC_LABELS("core", index, "cpu", cpu);

		gyre_core_get_info(core, &info);
		snprintf(index, sizeof(index), "%u", core);
		snprintf(cpu, sizeof(cpu), "%u", info.cpu);
		metrics_put(out, &busy, labels, info.busy_ns);
		metrics_put(out, &idle, labels, info.idle_ns);
		metrics_put(out, &pollers, labels, info.pollers);
	}
}
METRICS_SOURCE(collect)
