/* The target's metrics: for each subsystem, and for each host's controllers. */
#include "rpc/metrics.h"
#include "nvmf/subsystem.h"

#include <stdio.h>

struct traffic_metrics {
	struct metric commands, bytes, errors;
};

static const struct traffic_metrics of_subsystem = {
	{ "gyre_nvmf_subsystem_commands_total", "Reads and writes that succeeded" },
	{ "gyre_nvmf_subsystem_bytes_total", "Bytes that they moved" },
	{ "gyre_nvmf_subsystem_media_errors_total", "Commands that met a media error" },
};
static const struct traffic_metrics of_host = {
	{ "gyre_nvmf_host_commands_total", "Reads and writes that succeeded" },
	{ "gyre_nvmf_host_bytes_total", "Bytes that they moved" },
	{ "gyre_nvmf_host_media_errors_total", "Commands that met a media error" },
};
static const struct metric controllers = { "gyre_nvmf_subsystem_controllers",
					   "Controllers that hosts have now" };
static const struct metric queues = { "gyre_nvmf_host_io_queues", "I/O queues that are connected" };
static const struct metric namespaces = { "gyre_nvmf_namespace_info",
					  "Always 1; its labels tie a namespace to its bdev" };

/* host is NULL for a whole subsystem, which ends the labels early. */
static void put_traffic(struct metrics *out, const struct traffic_metrics *metrics,
			const struct nvmf_io_counts *counts, const char *nqn, const char *host,
			const char *cntlid)
{
	const char *labels[] = { "op", NULL,	 "subsystem", nqn, host ? "host" : NULL,
				 host, "cntlid", cntlid,      NULL };

	for (int written = 0; written < 2; written++) {
		labels[1] = written ? "write" : "read";
		metrics_put(out, &metrics->commands, labels, counts->moved[written].commands);
		metrics_put(out, &metrics->bytes, labels, counts->moved[written].bytes);
	}
	metrics_put(out, &metrics->errors, labels + 2, counts->media_errors);
}

/* A series for each controller: a host's sum would fall whenever one of its paths went. */
static void put_controller(struct metrics *out, const struct nvmf_ctrlr *ctrlr)
{
	const char *nqn = ctrlr->subsystem->options->nqn;
	struct nvmf_io_counts sum = { 0 };
	char cntlid[8];

	snprintf(cntlid, sizeof(cntlid), "%u", ctrlr->cntlid);
	nvmf_ctrlr_counts_sum(ctrlr, &sum);
	put_traffic(out, &of_host, &sum, nqn, ctrlr->hostnqn, cntlid);
	metrics_put(out, &queues,
		    METRIC_LABELS("subsystem", nqn, "host", ctrlr->hostnqn, "cntlid", cntlid),
		    atomic_load(&ctrlr->io_qpairs));
}

static void put_subsystem(struct metrics *out, const struct nvmf_subsystem *subsystem)
{
	const char *nqn = subsystem->options->nqn;
	struct nvmf_io_counts sum = { 0 };
	unsigned int count = 0;

	gyre_list_for_each(struct nvmf_ctrlr, ctrlr, &subsystem->ctrlrs, link) {
		if (!subsystem->discovery)
			put_controller(out, ctrlr);
		count++;
	}
	metrics_put(out, &controllers, METRIC_LABELS("subsystem", nqn), count);
	if (subsystem->discovery)
		return;
	nvmf_counts_sum(subsystem, &sum);
	put_traffic(out, &of_subsystem, &sum, nqn, NULL, NULL);

	for (uint32_t nsid = 1; nsid <= subsystem->options->max_namespaces; nsid++) {
		const struct nvmf_ns *ns = nvmf_ns_find(subsystem, nsid);
		char text[12];

		if (!ns)
			continue;
		snprintf(text, sizeof(text), "%u", nsid);
		metrics_put(out, &namespaces,
			    METRIC_LABELS("subsystem", nqn, "nsid", text, "bdev", ns->info->name),
			    1);
	}
}

static void collect(struct metrics *out)
{
	const struct gyre_object *object = NULL;

	while ((object = gyre_object_next(&nvmf_subsystem_class, object)))
		put_subsystem(out, gyre_object_owner(object));
}
METRICS_SOURCE(collect)
