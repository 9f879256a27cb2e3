/*
 * The scheduler's methods, and the dynamic scheduler: a timer on the first core starts a control
 * task, which measures every core and asks one of them to move some of its queues.
 */
#include "nvmf/balance.h"
#include "nvmf/subsystem.h"

#define DEFAULT_PERIOD_US 1000000
#define MIN_PERIOD_US	  1000
/* Moving this many bytes costs about what one command does. */
#define BYTES_PER_COMMAND 4096

struct scheduler_args {
	enum {
		STATIC,
		DYNAMIC,
	} name;
	uint32_t period;
	uint8_t load_limit, core_limit;
};

/* Under the control lock, which a round holds, with the object busy, while the cores use it. */
static struct {
	struct scheduler_args args;
	struct gyre_object *object; /* while it is dynamic */
	struct gyre_timer *timer;
	struct gyre_work round;
	atomic_bool round_queued;
	struct balance_core cores[MAX_CPUS];
	struct sample {
		uint64_t busy_ns, total_ns;
		uint64_t work; /* of all of its queues, in the last period */
	} samples[MAX_CPUS];
} scheduler;

static struct gyre_list *my_qpairs(void)
{
	return &nvmf_cores[gyre_core_current()].qpairs;
}

static bool is_candidate(const struct nvmf_qpair *qpair)
{
	return qpair->work_lately && nvmf_qpair_can_move(qpair);
}

static struct nvmf_qpair *lightest_candidate(void)
{
	struct nvmf_qpair *lightest = NULL;

	gyre_list_for_each(struct nvmf_qpair, qpair, my_qpairs(), core_link) {
		if (is_candidate(qpair) &&
		    (!lightest || qpair->work_lately < lightest->work_lately))
			lightest = qpair;
	}
	return lightest;
}

/* Its share of what the core did. */
static unsigned int load_of(const struct nvmf_qpair *qpair)
{
	return scheduler.cores[qpair->core].busy * qpair->work_lately /
	       scheduler.samples[qpair->core].work;
}

static int measure(void *unused)
{
	unsigned int core = gyre_core_current();
	struct gyre_core_info info = { .size = sizeof(info) };
	struct balance_core *load = &scheduler.cores[core];
	struct sample *sample = &scheduler.samples[core];
	const struct nvmf_qpair *lightest;

	gyre_core_get_info(core, &info);
	*load = (struct balance_core){
		.busy = BALANCE_FULL * (info.busy_ns - sample->busy_ns) /
			(info.busy_ns + info.idle_ns - sample->total_ns + 1),
		.excluded = atomic_load(&nvmf_excluded[core]),
	};
	*sample = (struct sample){ info.busy_ns, info.busy_ns + info.idle_ns, 0 };
	gyre_list_for_each(struct nvmf_qpair, qpair, my_qpairs(), core_link) {
		uint64_t bytes = qpair->counts.moved[0].bytes + qpair->counts.moved[1].bytes;
		uint64_t work = qpair->completed + bytes / BYTES_PER_COMMAND;

		qpair->work_lately = work - qpair->work_seen;
		qpair->work_seen = work;
		sample->work += qpair->work_lately;
		load->movable += is_candidate(qpair);
	}
	lightest = lightest_candidate();
	load->lightest = lightest ? load_of(lightest) : 0;
	return 0;
}

static int shed(void *arg)
{
	const struct balance_move *move = arg;
	struct nvmf_qpair *qpair = lightest_candidate();

	for (unsigned int load = qpair ? load_of(qpair) : 0; qpair;) {
		nvmf_qpair_move(qpair, move->to);
		qpair = lightest_candidate();
		if (qpair && (load += load_of(qpair)) > move->load)
			break;
	}
	return 0;
}

static int arm(void *unused)
{
	gyre_timer_set(scheduler.timer, gyre_now() + scheduler.args.period * GYRE_NS_PER_US);
	return 0;
}

static void run_round(struct gyre_work *work)
{
	struct gyre_object *object = scheduler.object;
	struct balance_limits limits;
	struct balance_move move;

	scheduler.round_queued = false;
	if (!object || gyre_object_lock(object, NULL))
		return;
	gyre_run_on_all(measure, NULL);
	limits = (struct balance_limits){ scheduler.args.load_limit * BALANCE_PERCENT,
					  scheduler.args.core_limit * BALANCE_PERCENT };
	if (balance_plan(scheduler.cores, gyre_core_count(), &limits, &move))
		gyre_run_on(move.from, shed, &move);
	gyre_run_on(0, arm, NULL);
	gyre_object_unlock(object);
}

static void period_ended(void *unused)
{
	if (!atomic_exchange(&scheduler.round_queued, true))
		gyre_task_start(&scheduler.round);
}

static int timer_create_here(void *unused)
{
	scheduler.timer = gyre_timer_create(period_ended, NULL);
	return scheduler.timer ? 0 : -ENOMEM;
}

static int timer_destroy_here(void *unused)
{
	gyre_timer_destroy(scheduler.timer);
	return 0;
}

static int dynamic_stop(void *owner, struct gyre_error *err)
{
	gyre_run_on(0, timer_destroy_here, NULL);
	scheduler.object = NULL;
	return 0;
}

static const struct gyre_object_class dynamic_class = {
	.size = sizeof(dynamic_class),
	.noun = "scheduler",
	.destroy = dynamic_stop,
};

/* Leaves the object busy. */
static int dynamic_start(struct gyre_error *err)
{
	int rc = nvmf_target_start(err);

	if (!rc)
		rc = gyre_object_create(&dynamic_class, "dynamic", NULL, &scheduler.object, err);
	if (rc)
		return rc;
	scheduler.round.fn = run_round;
	if (gyre_run_on(0, timer_create_here, NULL)) {
		gyre_object_discard(scheduler.object);
		scheduler.object = NULL;
		return gyre_fail_nomem(err);
	}
	gyre_run_on_all(measure, NULL); /* so that the first round sees only its own period */
	return 0;
}

static const struct gyre_param scheduler_params[] = {
	GYRE_PARAM(struct scheduler_args, name, "name",
		   "static leaves a queue where it was placed; dynamic moves TCP queues by load",
		   .required = true, .choices = GYRE_CHOICES("static", "dynamic")),
	GYRE_PARAM(struct scheduler_args, period, "-p",
		   "Microseconds between rounds; 0 gives a second"),
	GYRE_PARAM(struct scheduler_args, load_limit, "",
		   "A core that is busy for less than this percentage is emptied", .def = 20,
		   .max = 100),
	GYRE_PARAM(struct scheduler_args, core_limit, "",
		   "A core that is busy for more than this percentage sheds queues", .def = 80,
		   .max = 100),
	GYRE_TUNING(core_busy, "", 95),
	GYRE_TUNING(mappings, "", ""),
	{ 0 },
};

static int rpc_set_scheduler(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct scheduler_args *args = arg;

	/* It may be stopped, and even started anew, while this waits its turn. */
	while (scheduler.object && gyre_object_lock(scheduler.object, NULL))
		;
	if (!scheduler.object && args->name == DYNAMIC) {
		int rc = dynamic_start(err);

		if (rc)
			return rc;
	}
	scheduler.args = *args;
	if (args->name == DYNAMIC) {
		scheduler.args.period =
			args->period ? GYRE_MAX(args->period, MIN_PERIOD_US) : DEFAULT_PERIOD_US;
		gyre_run_on(0, arm, NULL);
		gyre_object_unlock(scheduler.object);
	} else if (scheduler.object) {
		return gyre_object_destroy(scheduler.object, err);
	}
	return 0;
}

GYRE_METHOD(framework_set_scheduler, rpc_set_scheduler, scheduler_params,
	    "Chooses how the target's queues are spread over the cores",
	    .options_section = "scheduler");

static int rpc_get_scheduler(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *result = gyre_call_result(call);
	struct gyre_core_info first = { .size = sizeof(first) };

	if (gyre_core_count())
		gyre_core_get_info(0, &first);
	gyre_json_begin_object(result, NULL);
	gyre_json_string(result, "scheduler_name",
			 scheduler.args.name == DYNAMIC ? "dynamic" : "static");
	gyre_json_uint(result, "scheduler_period", scheduler.args.period);
	gyre_json_string(result, "isolated_core_mask", "0");
	gyre_json_uint(result, "scheduling_core", first.cpu);
	if (scheduler.args.name == DYNAMIC) {
		gyre_json_uint(result, "load_limit", scheduler.args.load_limit);
		gyre_json_uint(result, "core_limit", scheduler.args.core_limit);
	}
	gyre_json_end(result);
	return 0;
}

GYRE_METHOD(framework_get_scheduler, rpc_get_scheduler, NULL, "Describes the scheduler",
	    .print = GYRE_PRINT_JSON);
