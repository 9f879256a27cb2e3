/* The rig that tests of RAID share. */
#include "raid_support.h"

#include "layer_support.h"

#include <gyre/bdev_layer.h>

void rig_init(struct rig *rig, const struct journal *before, size_t cut, uint64_t seed)
{
	journal_init(&rig->journal, before, cut, seed);
	for (unsigned int i = 0; i < RIG_DISKS; i++)
		recording_disk_init(&rig->disks[i], &rig->journal, i, DATA_OFFSET + ARRAY_BLOCKS);
}

void rig_create_mirror(struct rig *rig, unsigned int members)
{
	for (unsigned int i = 0; i < members; i++)
		recording_disk_plug(&rig->disks[i]);
	rpc_require("bdev_raid_create",
		    "{'name': 'R', 'raid_level': 'raid1', 'superblock': true,"
		    " 'base_bdevs': ['Disk0', 'Disk1'%s]}",
		    members > 2 ? ", 'Disk2'" : "");
}

void rig_unplug(struct rig *rig)
{
	GYRE_CONTROL_SCOPE;

	if (array_number("num_base_bdevs") >= 0)
		rpc_require("bdev_raid_delete", "{'name': 'R'}");
	for (unsigned int i = 0; i < RIG_DISKS; i++)
		if (gyre_bdev_find(rig->disks[i].name, NULL))
			bdev_remove(rig->disks[i].name);
}

void rig_free(struct rig *rig)
{
	rig_unplug(rig);
	for (unsigned int i = 0; i < RIG_DISKS; i++)
		recording_disk_free(&rig->disks[i]);
	journal_free(&rig->journal);
}

char *rig_block(const struct rig *rig, unsigned int disk, uint64_t lba)
{
	return rig->disks[disk].data + (DATA_OFFSET + lba) * RECORDING_BLOCK;
}

bool array_is_online(void)
{
	return bdev_exists("R");
}

static struct gyre_json *list_arrays(void)
{
	struct gyre_json *list;

	REQUIRE(!gyre_rpc_call("bdev_raid_get_bdevs", "{\"category\": \"all\"}", &list, NULL));
	return list;
}

int64_t array_number(const char *key)
{
	struct gyre_json *list = list_arrays();
	int64_t number = -1;

	if (gyre_json_count(list))
		REQUIRE(gyre_json_as_int(gyre_json_get(gyre_json_at(list, 0), key), &number));
	gyre_json_free(list);
	return number;
}

bool array_is_copying(void)
{
	struct gyre_json *list = list_arrays();
	bool copying = gyre_json_get(gyre_json_at(list, 0), "process");

	gyre_json_free(list);
	return copying;
}

void array_await_members(unsigned int count)
{
	AWAIT(!array_is_copying() && array_number("num_base_bdevs_discovered") == count);
}

uint16_t array_run(unsigned int op, unsigned int flags, uint64_t lba, uint64_t blocks, void *data)
{
	struct gyre_bdev_handle *handle = bdev_open_for_writing("R");
	uint16_t status = bdev_run(handle, op, flags, lba, blocks, data);

	REQUIRE(!gyre_bdev_close(handle, NULL));
	return status;
}
