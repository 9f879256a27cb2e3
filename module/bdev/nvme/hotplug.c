/* While hot plug is on, a control task attaches the controllers that get bound to VFIO. */
#include "bdev_nvme.h"

#include <gyre/log.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_PERIOD_US 100000
#define MAX_PERIOD_US	  10000000

struct hotplug_args {
	bool enable;
	uint64_t period_us;
};

/* An available device that is to be left alone for now. */
struct exemption {
	struct gyre_list link;
	char address[GYRE_PCI_ADDRESS_SIZE];
	uint64_t until, delay;
	int error; /* the last that was logged */
};

/* The control lock covers all this. The object lets it be saved, and stopped at shutdown. */
static struct hotplug_args settings;
static struct gyre_object *object;
static struct gyre_list exemptions = GYRE_LIST_INIT(exemptions);
static bool running;
static uint64_t scans_begun, scans_ended, scans_wanted;
static unsigned int next_index;

static struct exemption *find_exemption(const char *address)
{
	gyre_list_for_each(struct exemption, exemption, &exemptions, link)
		if (strcmp(exemption->address, address) == 0)
			return exemption;
	return NULL;
}

/* NULL if there is no memory, and then the device is merely tried again. */
static struct exemption *get_exemption(const char *address)
{
	struct exemption *exemption = find_exemption(address);

	if (!exemption && (exemption = calloc(1, sizeof(*exemption)))) {
		snprintf(exemption->address, sizeof(exemption->address), "%s", address);
		gyre_list_append(&exemptions, &exemption->link);
	}
	return exemption;
}

static void drop_exemption(struct exemption *exemption)
{
	gyre_list_remove(&exemption->link);
	free(exemption);
}

void nvme_hotplug_exempt(const char *address, bool exempt)
{
	struct exemption *exemption =
		exempt && settings.enable ? get_exemption(address) : find_exemption(address);

	if (exemption && exempt)
		exemption->until = GYRE_NEVER;
	else if (exemption)
		drop_exemption(exemption);
}

/* It may soon work: permissions are granted, and other processes let go, after the binding. */
static void back_off(const char *address, const struct gyre_error *err)
{
	struct exemption *exemption = get_exemption(address);

	if (!exemption)
		return;
	if (exemption->error != err->code)
		gyre_log(GYRE_LOG_WARNING, "hot plug: %s", err->message);
	exemption->error = err->code;
	exemption->delay = GYRE_MIN(2 * exemption->delay + settings.period_us * GYRE_NS_PER_US,
				    MAX_PERIOD_US * GYRE_NS_PER_US);
	exemption->until = GYRE_MAX(exemption->until, gyre_clock() + exemption->delay);
}

static void consider(const char *address)
{
	const struct exemption *exemption = find_exemption(address);
	struct gyre_error err;
	char name[32], params[128];

	if (nvme_controller_at(address) || gyre_pci_check_allowed(address, NULL) ||
	    (exemption && gyre_clock() < exemption->until))
		return;
	for (;; next_index++) {
		snprintf(name, sizeof(name), "HotInNvme%u", next_index);
		if (!nvme_group_find(name, NULL))
			break;
	}
	snprintf(params, sizeof(params), "{\"name\":\"%s\",\"trtype\":\"PCIe\",\"traddr\":\"%s\"}",
		 name, address);
	if (gyre_rpc_call("bdev_nvme_attach_controller", params, NULL, &err)) {
		back_off(address, &err);
		return;
	}
	next_index++;
	gyre_log(GYRE_LOG_NOTICE, "hot plug: %s is now %s", address, name);
}

static void scan(void)
{
	struct gyre_nvme_pci_device *devices;
	struct gyre_error err;
	size_t count;

	if (UNLOCKED(gyre_nvme_probe(&devices, &count, &err))) {
		gyre_log_limited(GYRE_LOG_WARNING, "hot plug: %s", err.message);
		return;
	}
	gyre_list_for_each_safe(struct exemption, exemption, &exemptions, link) {
		bool available = false;

		for (size_t i = 0; i < count; i++)
			available |= devices[i].available &&
				     strcmp(devices[i].address, exemption->address) == 0;
		if (!available)
			drop_exemption(exemption);
	}
	for (size_t i = 0; settings.enable && i < count; i++)
		if (devices[i].available)
			consider(devices[i].address);
	free(devices);
}

static void run(struct gyre_work *work)
{
	while (settings.enable) {
		uint64_t next;

		scans_begun++;
		scan();
		scans_ended++;
		if (scans_ended == scans_wanted)
			gyre_control_notify();
		next = gyre_clock() + settings.period_us * GYRE_NS_PER_US;
		while (settings.enable && scans_ended >= scans_wanted && gyre_control_wait(next))
			;
	}
	gyre_list_for_each_safe(struct exemption, exemption, &exemptions, link)
		drop_exemption(exemption);
	running = false;
	gyre_control_notify();
}

static void stop(void *owner)
{
	settings.enable = false;
	gyre_control_notify();
	while (running)
		gyre_control_wait(GYRE_NEVER);
}

/* Returns once what is there already has been attached, so that the next call can use it. */
static void start(void)
{
	static struct gyre_work task = { .fn = run };

	scans_wanted = scans_begun + 1;
	if (!running) {
		running = true;
		gyre_task_start(&task);
	}
	gyre_control_notify();
	while (running && scans_ended < scans_wanted)
		gyre_control_wait(GYRE_NEVER);
}

static int destroy(void *owner, struct gyre_error *err)
{
	stop(owner);
	object = NULL;
	return 0;
}

static void save(void *owner, struct gyre_json_writer *writer)
{
	if (settings.enable)
		gyre_rpc_save_call(writer, "bdev_nvme_set_hotplug", &settings);
}

static const struct gyre_object_class hotplug_class = {
	.size = sizeof(hotplug_class),
	.noun = "monitor",
	.destroy = destroy,
	.quiesce = stop,
	.section = "bdev",
	.save = save,
};

static int rpc_set_hotplug(struct gyre_call *call, void *given, struct gyre_error *err)
{
	const struct hotplug_args *args = given;
	int rc;

	if (!object && !args->enable)
		return 0;
	rc = object ? gyre_object_lock(object, err)
		    : gyre_object_create(&hotplug_class, "hot plug", &settings, &object, err);
	if (rc)
		return rc;
	settings.enable = args->enable;
	settings.period_us =
		args->period_us ? GYRE_MIN(args->period_us, MAX_PERIOD_US) : DEFAULT_PERIOD_US;
	if (args->enable)
		start();
	else
		stop(NULL);
	gyre_object_unlock(object);
	return 0;
}

static const struct gyre_param hotplug_params[] = {
	GYRE_PARAM(struct hotplug_args, enable, "--hotplug ?", "Whether to look for them",
		   .required = true),
	GYRE_PARAM(struct hotplug_args, period_us, "-r", "How often to look; at least every 10 s",
		   .def = DEFAULT_PERIOD_US),
	{ 0 },
};

/* In a config it comes last, so that the controllers which the file names get those names. */
GYRE_METHOD(bdev_nvme_set_hotplug, rpc_set_hotplug, hotplug_params,
	    "Attaches each NVMe controller that is or gets bound to VFIO, as HotInNvme0 and so on",
	    .stage = GYRE_STAGE_LISTENERS);
