/* The life cycle of devices, their logical units and their nexuses. */
#include "scsi/core.h"

#include <gyre/log.h>
#include <gyre/rpc.h>
#include <stdlib.h>

static struct gyre_list devices = GYRE_LIST_INIT(devices);

static int copy_name(char to[SCSI_NAME_SIZE], const char *name, struct gyre_error *err)
{
	size_t length = strlen(name);

	if (length >= SCSI_NAME_SIZE)
		return gyre_fail(err, -EINVAL, "the SCSI name \"%s\" is longer than %d bytes", name,
				 SCSI_NAME_SIZE - 1);
	memcpy(to, name, length + 1);
	return 0;
}

int scsi_device_create(const struct scsi_device_options *options, struct scsi_device **result,
		       struct gyre_error *err)
{
	static unsigned int next_id;
	struct scsi_device *device = calloc(1, sizeof(*device));

	if (!device)
		return gyre_fail_nomem(err);
	if (copy_name(device->name, options->name, err)) {
		free(device);
		return -EINVAL;
	}
	device->options = *options;
	device->options.name = device->name;
	device->id = next_id++;
	gyre_list_init(&device->nexuses);
	gyre_list_append(&devices, &device->link);
	*result = device;
	return 0;
}

int scsi_device_destroy(struct scsi_device *device, struct gyre_error *err)
{
	if (!device)
		return 0;
	for (unsigned int id = 0; id < SCSI_MAX_LUNS; id++) {
		int rc = device->luns[id] || device->closing[id] ? scsi_lun_remove(device, id, err)
								 : 0;

		if (rc)
			return rc;
	}
	gyre_list_remove(&device->link);
	free(device);
	return 0;
}

/* A nexus hears of it once, from whichever other logical unit it turns to first. */
static void announce_luns_changed(struct scsi_device *device)
{
	for (unsigned int id = 0; id < SCSI_MAX_LUNS; id++)
		if (device->luns[id])
			scsi_gates_raise(device->luns[id], ATTENTION_LUNS_CHANGED, NULL);
}

static void lun_unpublish(struct scsi_lun *lun)
{
	struct scsi_device *device = lun->device;

	device->luns[lun->id] = NULL;
	device->closing[lun->id] = lun;
	announce_luns_changed(device);
	gyre_run_on_all(NULL, NULL);
}

int scsi_lun_remove(struct scsi_device *device, unsigned int id, struct gyre_error *err)
{
	struct scsi_lun *lun = id < SCSI_MAX_LUNS ? device->luns[id] ?: device->closing[id] : NULL;
	int rc;

	if (!lun)
		return gyre_fail(err, -ENOENT, "%s has no LUN %u", device->name, id);
	if (device->luns[id])
		lun_unpublish(lun);
	while (lun->draining)
		gyre_control_wait(GYRE_NEVER);
	rc = gyre_bdev_close(lun->handle, err);
	if (rc)
		return rc;
	device->closing[id] = NULL;
	scsi_registrations_clear(&lun->reservations);
	free(lun);
	return 0;
}

static void tell_owner(const struct scsi_lun *lun, enum scsi_lun_event event)
{
	const struct scsi_device_options *options = &lun->device->options;

	if (options->changed)
		options->changed(options->arg, lun->id, event);
}

static void bdev_event(void *arg, enum gyre_bdev_event event)
{
	struct scsi_lun *lun = arg;
	struct scsi_device *device = lun->device;
	unsigned int id = lun->id;
	struct gyre_error err;

	if (event == GYRE_BDEV_RESIZED) {
		scsi_gates_raise(lun, ATTENTION_RESIZED, NULL);
		tell_owner(lun, SCSI_LUN_RESIZED);
		return;
	}
	if (device->luns[id]) {
		lun_unpublish(lun);
		tell_owner(lun, SCSI_LUN_REMOVED);
	}
	if (scsi_lun_remove(device, id, &err))
		gyre_log(GYRE_LOG_ERROR, "LUN %u of %s: %s", id, device->name, err.message);
}

static int choose_id(const struct scsi_device *device, int wanted, struct gyre_error *err)
{
	if (wanted < -1 || wanted >= SCSI_MAX_LUNS)
		return gyre_fail(err, -EINVAL, "LUN %d is not between 0 and %d", wanted,
				 SCSI_MAX_LUNS - 1);
	for (int id = GYRE_MAX(wanted, 0); id < SCSI_MAX_LUNS; id++) {
		if (!device->luns[id] && !device->closing[id])
			return id;
		if (id == wanted)
			return gyre_fail(err, -EEXIST, "LUN %d already exists in %s", id,
					 device->name);
	}
	return gyre_fail(err, -ENOSPC, "%s has all of its %d LUNs", device->name, SCSI_MAX_LUNS);
}

static int lun_open(struct scsi_lun *lun, const char *bdev_name, struct gyre_error *err)
{
	struct gyre_bdev_open_options options = {
		.size = sizeof(options),
		.exclusive = true,
		.user = lun->device->name,
		.owner = lun->device->options.owner,
		.event = bdev_event,
		.arg = lun,
	};

	lun->bdev = gyre_bdev_find(bdev_name, err);
	if (!lun->bdev)
		return -ENODEV;
	lun->info = gyre_bdev_get_info(lun->bdev);
	lun->block_size = lun->info->block_size;
	if (lun->info->dif.md_size && lun->info->dif.interleaved)
		return gyre_fail(
			err, -EINVAL,
			"%s has interleaved metadata, which a SCSI disk cannot pass on; use a bdev with md_size 0",
			lun->info->name);
	if (lun->block_size > SCSI_SCRATCH_SIZE)
		return gyre_fail(err, -EINVAL,
				 "%s has blocks of %u bytes, and a SCSI disk's have at most %u",
				 lun->info->name, lun->block_size, SCSI_SCRATCH_SIZE);
	options.write = !lun->info->read_only;
	return gyre_bdev_open(bdev_name, &options, &lun->handle, err);
}

/* What the initiator knew of the disk, its reservations above all, may date from another life. */
static void introduce(struct scsi_lun *lun, struct scsi_nexus *nexus)
{
	nexus->gates[lun->id] |= ATTENTION_POWER_ON;
	scsi_gate_update(lun, nexus);
}

int scsi_lun_add(struct scsi_device *device, int wanted, const char *bdev_name,
		 struct gyre_error *err)
{
	struct scsi_lun *lun;
	int rc, id = choose_id(device, wanted, err);

	if (id < 0)
		return id;
	lun = calloc(1, sizeof(*lun));
	if (!lun)
		return gyre_fail_nomem(err);
	lun->device = device;
	lun->id = id;
	gyre_list_init(&lun->reservations.registrations);
	rc = lun_open(lun, bdev_name, err);
	if (rc) {
		free(lun);
		return rc;
	}

	/* A write that was meant for an earlier disk at this address must not reach this one. */
	gyre_list_for_each(struct scsi_nexus, nexus, &device->nexuses, link) {
		nexus->gates[id] &= GATE_EPOCH;
		scsi_gate_abort_tasks(lun, nexus);
		introduce(lun, nexus);
	}
	device->luns[id] = lun;
	announce_luns_changed(device);
	return id;
}

struct gyre_bdev *scsi_lun_bdev(const struct scsi_device *device, unsigned int id)
{
	const struct scsi_lun *lun = id < SCSI_MAX_LUNS ? device->luns[id] : NULL;

	return lun ? lun->bdev : NULL;
}

bool scsi_lun_exists(const struct scsi_nexus *nexus, unsigned int id)
{
	return id < SCSI_MAX_LUNS && scsi_lun_find(nexus->device, id);
}

unsigned int scsi_device_id(const struct scsi_device *device)
{
	return device->id;
}

int scsi_nexus_create(struct scsi_device *device, const struct scsi_nexus_options *options,
		      struct scsi_nexus **result, struct gyre_error *err)
{
	struct scsi_nexus *nexus = calloc(1, sizeof(*nexus));

	if (!nexus)
		return gyre_fail_nomem(err);
	if (copy_name(nexus->initiator_port, options->initiator_port, err) ||
	    copy_name(nexus->target_port, options->target_port, err)) {
		free(nexus);
		return -EINVAL;
	}
	nexus->device = device;
	nexus->target_port_id = options->target_port_id;
	for (unsigned int id = 0; id < SCSI_MAX_LUNS; id++)
		if (device->luns[id])
			introduce(device->luns[id], nexus);
	gyre_list_append(&device->nexuses, &nexus->link);
	*result = nexus;
	return 0;
}

void scsi_nexus_destroy(struct scsi_nexus *nexus)
{
	if (!nexus)
		return;
	gyre_list_remove(&nexus->link);
	for (unsigned int id = 0; id < SCSI_MAX_LUNS; id++)
		if (nexus->device->luns[id])
			scsi_reserve_end(nexus->device->luns[id], nexus);
	free(nexus);
}

static bool is_empty(const struct scsi_device *device)
{
	for (unsigned int id = 0; id < SCSI_MAX_LUNS; id++)
		if (device->luns[id])
			return false;
	return true;
}

static int rpc_get_devices(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *writer = gyre_call_result(call);

	gyre_json_begin_array(writer, NULL);
	gyre_list_for_each(struct scsi_device, device, &devices, link) {
		if (is_empty(device))
			continue;
		gyre_json_begin_object(writer, NULL);
		gyre_json_uint(writer, "id", device->id);
		gyre_json_string(writer, "device_name", device->name);
		gyre_json_end(writer);
	}
	gyre_json_end(writer);
	return 0;
}

GYRE_METHOD(scsi_get_devices, rpc_get_devices, NULL,
	    "Lists the SCSI devices that have a LUN: iSCSI target nodes and vhost SCSI targets",
	    .print = GYRE_PRINT_JSON);
