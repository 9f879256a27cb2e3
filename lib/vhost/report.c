/* What controllers tell of themselves: in vhost_get_controllers, the saved config and metrics. */
#include "rpc/metrics.h"
#include "vhost/vhost.h"

struct totals {
	uint64_t requests, interrupts, in_flight;
	unsigned int queues;
};

static void add_session(struct totals *totals, const struct vhost_session *session)
{
	for (unsigned int i = 0; i < VHOST_MAX_QUEUES; i++) {
		const struct vhost_queue *queue = session->rings[i].queue;

		if (!queue)
			continue;
		totals->requests += queue->counts.requests;
		totals->interrupts += queue->counts.interrupts;
		totals->in_flight += queue->in_flight;
		totals->queues = i + 1;
	}
}

static void write_cpumask(const struct vhost_controller *controller,
			  struct gyre_json_writer *writer)
{
	char text[MAX_CPUS / 4 + 1] = "";
	size_t last = sizeof(text) - 2, first = last;

	for (unsigned int core = 0; core < gyre_core_count(); core++) {
		struct gyre_core_info info = { .size = sizeof(info) };

		if (controller->excluded[core])
			continue;
		gyre_core_get_info(core, &info);
		text[last - info.cpu / 4] |= 1 << info.cpu % 4;
		first = GYRE_MIN(first, last - info.cpu / 4);
	}
	for (size_t i = first; i <= last; i++)
		text[i] = "0123456789abcdef"[(int)text[i]];
	gyre_json_printf(writer, "cpumask", "0x%s", text + first);
}

static void describe_session(const struct vhost_session *session, struct gyre_json_writer *writer)
{
	struct totals totals = { 0 };

	add_session(&totals, session);
	gyre_json_begin_object(writer, NULL);
	gyre_json_int(writer, "vid", session->vid);
	gyre_json_uint(writer, "id", session->slot);
	gyre_json_printf(writer, "name", "%ss%u", session->controller->name, session->slot);
	gyre_json_bool(writer, "started", session->running);
	gyre_json_uint(writer, "max_queues", totals.queues);
	gyre_json_uint(writer, "inflight_task_cnt", totals.in_flight);
	gyre_json_bool(writer, "failed", session->failed);
	gyre_json_end(writer);
}

void vhost_controller_describe(const struct vhost_controller *controller,
			       struct gyre_json_writer *writer)
{
	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "ctrlr", controller->name);
	write_cpumask(controller, writer);
	gyre_json_uint(writer, "delay_base_us", controller->delay_base_us);
	gyre_json_uint(writer, "iops_threshold", controller->iops_threshold);
	gyre_json_string(writer, "socket", controller->path);
	gyre_json_begin_array(writer, "sessions");
	for (unsigned int slot = 0; slot < VHOST_MAX_SESSIONS; slot++)
		if (controller->sessions[slot])
			describe_session(controller->sessions[slot], writer);
	gyre_json_end(writer);
	gyre_json_begin_object(writer, "backend_specific");
	controller->kind->describe(controller, writer);
	gyre_json_end(writer);
	gyre_json_end(writer);
}

void vhost_coalescing_save(const struct vhost_controller *controller,
			   struct gyre_json_writer *writer)
{
	if (controller->delay_base_us)
		gyre_rpc_save_call(writer, "vhost_controller_set_coalescing",
				   &(struct vhost_coalescing_args){ controller->name,
								    controller->delay_base_us,
								    controller->iops_threshold });
}

static void collect_controller(struct metrics *out, const struct vhost_controller *controller)
{
	static const struct metric metrics[] = {
		{ .name = "gyre_vhost_sessions", .help = "Front ends connected" },
		{ .name = "gyre_vhost_requests_in_flight", .help = "Requests being served" },
		{ .name = "gyre_vhost_requests_total", .help = "Requests completed" },
		{ .name = "gyre_vhost_interrupts_total", .help = "Interrupts sent to guests" },
		{ .name = "gyre_vhost_failures_total",
		  .help = "Times that a guest broke the device" },
	};
	const char *const *labels = METRIC_LABELS("controller", controller->name);
	struct totals totals = { .requests = controller->retired.requests,
				 .interrupts = controller->retired.interrupts };
	unsigned int sessions = 0;

	for (unsigned int slot = 0; slot < VHOST_MAX_SESSIONS; slot++) {
		if (controller->sessions[slot]) {
			add_session(&totals, controller->sessions[slot]);
			sessions++;
		}
	}
	metrics_put(out, &metrics[0], labels, sessions);
	metrics_put(out, &metrics[1], labels, totals.in_flight);
	metrics_put(out, &metrics[2], labels, totals.requests);
	metrics_put(out, &metrics[3], labels, totals.interrupts);
	metrics_put(out, &metrics[4], labels, controller->failures);
}

static void collect(struct metrics *out)
{
	gyre_list_for_each(struct vhost_controller, controller, &vhost_controllers, link)
		if (controller->listed)
			collect_controller(out, controller);
}
METRICS_SOURCE(collect)
