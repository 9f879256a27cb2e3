/* The operations on volumes, what each does to the model, and the comparison of the two. */
#include "volume_model.h"

#include "blob_support.h"

#include <gyre/bdev_layer.h>
#include <stdio.h>
#include <string.h>

#define CLUSTER_BYTES (CLUSTER_BLOCKS * RECORDING_BLOCK)
#define VOLUME_BLOCKS (MOST_CLUSTERS * CLUSTER_BLOCKS)
#define GROWTH	      8 /* clusters */
#define OLD_DATA      0xee

#define for_each_volume(volume, model)                               \
	for (typeof(&(model)->volumes[0]) volume = (model)->volumes; \
	     (volume) < (model)->volumes + MOST_VOLUMES; (volume)++) \
		if ((volume)->name)

static uint16_t buffer[MODEL_CLUSTERS * CLUSTER_BLOCKS][RECORDING_BLOCK / 2];

static const char *alias_of(const struct volume_model *model, unsigned int name)
{
	static char alias[32];

	snprintf(alias, sizeof(alias), "s%u/v%u", model->store_name, name);
	return alias;
}

static uint16_t pattern(unsigned int step, unsigned int block)
{
	return step ? step << 8 | block : 0;
}

static void run_io(const char *alias, unsigned int op, unsigned int flags, uint64_t lba,
		   uint64_t blocks)
{
	const struct gyre_bdev_open_options options = { .size = sizeof(options),
							.write = op != GYRE_BDEV_READ };
	struct gyre_bdev_handle *handle;

	REQUIRE(!gyre_bdev_open(alias, &options, &handle, NULL));
	REQUIRE(!bdev_run(handle, op, flags, lba, blocks, op <= GYRE_BDEV_WRITE ? buffer : NULL));
	REQUIRE(!gyre_bdev_close(handle, NULL));
}

static void settle(struct model_volume *volume)
{
	for (unsigned int block = 0; block < VOLUME_BLOCKS; block++)
		volume->may[block] = 1ULL << volume->now[block];
}

void volumes_settle(struct volume_model *model)
{
	for_each_volume(volume, model)
		settle(volume);
}

static void change_blocks(struct volume_model *model, struct model_volume *volume,
			  enum volume_op op, unsigned int first, unsigned int end,
			  struct volume_model *before)
{
	static const uint8_t ops[] = { GYRE_BDEV_WRITE, GYRE_BDEV_WRITE, GYRE_BDEV_UNMAP,
				       GYRE_BDEV_WRITE_ZEROES };
	unsigned int step = ops[op] == GYRE_BDEV_WRITE ? model->step : 0;
	bool fua = op == OP_WRITE_FUA || op == OP_ZERO_FUA;

	for (unsigned int block = first; block < end; block++) {
		for (size_t i = 0; i < GYRE_ARRAY_SIZE(buffer[0]); i++)
			buffer[block - first][i] = pattern(step, block);
		volume->now[block] = step;
		volume->may[block] = (fua ? 0 : volume->may[block]) | 1ULL << step;
		if (before)
			before->volumes[volume - model->volumes].may[block] |= 1ULL << step;
	}
	run_io(alias_of(model, volume->name), ops[op], fua ? GYRE_BDEV_FUA : 0, first, end - first);
}

static void run_data_op(struct volume_model *model, struct model_volume *volume, enum volume_op op,
			uint64_t *random, struct volume_model *before)
{
	/* Parts of clusters and whole ones, which at first are inherited, owned and absent. */
	static const unsigned int firsts[] = { 6, 5, 4, 3 }, ends[] = { 18, 19, 24, 13 };
	unsigned int blocks = volume->clusters * CLUSTER_BLOCKS;
	unsigned int first = random ? seeded_pick(random, blocks) : firsts[op];
	unsigned int end = random ? first + 1 + seeded_pick(random, blocks - first) : ends[op];

	change_blocks(model, volume, op, first, GYRE_MIN(end, blocks), before);
}

static unsigned int place_of(const struct volume_model *model, const struct model_volume *volume)
{
	return volume - model->volumes + 1;
}

static unsigned int clones_of(const struct volume_model *model, const struct model_volume *parent)
{
	unsigned int count = 0;

	for_each_volume(volume, model)
		count += volume->parent == place_of(model, parent);
	return count;
}

static bool suits(const struct volume_model *model, const struct model_volume *volume,
		  enum volume_op op, bool any)
{
	switch (op) {
	case OP_CLONE:
		return volume->read_only;
	case OP_DELETE_SNAPSHOT:
		return volume->read_only && clones_of(model, volume) <= 1;
	case OP_SHRINK:
		return !volume->read_only && volume->clusters > 1;
	case OP_GROW:
		return !volume->read_only && volume->clusters + 2 <= MOST_CLUSTERS;
	case OP_DECOUPLE:
		return volume->parent && (any || !volume->read_only);
	case OP_INFLATE:
	case OP_RENAME:
		return any || !volume->read_only;
	default:
		return !volume->read_only;
	}
}

static struct model_volume *choose(struct volume_model *model, enum volume_op op, uint64_t *random)
{
	struct model_volume *chosen = NULL;
	unsigned int count = 0;

	for_each_volume(volume, model)
		if (suits(model, volume, op, random) &&
		    (random ? !seeded_pick(random, ++count)
			    : !chosen || volume->name > chosen->name))
			chosen = volume;
	return chosen;
}

/* Only while no volume could run out of space, even if each were full. */
static struct model_volume *vacancy(struct volume_model *model)
{
	for (unsigned int i = 0; i < (MODEL_CLUSTERS - GROWTH) / MOST_CLUSTERS; i++)
		if (!model->volumes[i].name)
			return &model->volumes[i];
	return NULL;
}

static bool add_volume(struct volume_model *model, struct model_volume *from, enum volume_op op)
{
	struct model_volume *volume = vacancy(model);

	if (!volume)
		return false;
	*volume =
		from ? *from : (struct model_volume){ .clusters = 3, .thin = op == OP_CREATE_THIN };
	volume->name = model->step;
	volume->read_only = op == OP_SNAPSHOT;
	if (!from) {
		rpc_require(
			"bdev_lvol_create",
			"{'lvs_name': 's%u', 'lvol_name': 'v%u', 'size': %u, 'thin_provision': %s}",
			model->store_name, volume->name, 3 * CLUSTER_BYTES,
			volume->thin ? "true" : "false");
	} else if (op == OP_SNAPSHOT) {
		rpc_require("bdev_lvol_snapshot", "{'lvol_name': '%s', 'snapshot_name': 'v%u'}",
			    alias_of(model, from->name), volume->name);
		from->thin = true;
		from->parent = place_of(model, volume);
	} else {
		rpc_require("bdev_lvol_clone", "{'snapshot_name': '%s', 'clone_name': 'v%u'}",
			    alias_of(model, from->name), volume->name);
		volume->thin = true;
		volume->parent = place_of(model, from);
	}
	return true;
}

static void change_volume(struct volume_model *model, struct model_volume *volume,
			  enum volume_op op)
{
	const char *alias = alias_of(model, volume->name), *method = "bdev_lvol_delete";

	switch (op) {
	case OP_SHRINK:
	case OP_GROW:
		volume->clusters = op == OP_GROW ? volume->clusters + 2 : volume->clusters / 2;
		for (unsigned int i = volume->clusters * CLUSTER_BLOCKS; i < VOLUME_BLOCKS; i++)
			volume->now[i] = 0;
		rpc_require("bdev_lvol_resize", "{'name': '%s', 'size': %u}", alias,
			    volume->clusters * CLUSTER_BYTES);
		return;
	case OP_RENAME:
		volume->name = model->step;
		rpc_require("bdev_lvol_rename", "{'old_name': '%s', 'new_name': 'v%u'}", alias,
			    volume->name);
		return;
	case OP_INFLATE:
		method = "bdev_lvol_inflate";
		volume->thin = false;
		volume->parent = 0;
		break;
	case OP_DECOUPLE:
		method = "bdev_lvol_decouple_parent";
		volume->parent = model->volumes[volume->parent - 1].parent;
		break;
	case OP_SET_READ_ONLY:
		method = "bdev_lvol_set_read_only";
		volume->read_only = true;
		break;
	default:
		for_each_volume(clone, model)
			if (clone->parent == place_of(model, volume))
				clone->parent = volume->parent;
		volume->name = 0;
	}
	rpc_require(method, "{'name': '%s'}", alias);
}

static bool run_control_op(struct volume_model *model, enum volume_op op, uint64_t *random)
{
	struct model_volume *volume;

	if (op == OP_RENAME_STORE) {
		rpc_require("bdev_lvol_rename_lvstore", "{'old_name': 's%u', 'new_name': 's%u'}",
			    model->store_name, model->step);
		model->store_name = model->step;
		return true;
	}
	if (op == OP_GROW_STORE) {
		if (model->grown)
			return false;
		rpc_require("bdev_lvol_grow_lvstore", "{'lvs_name': 's%u'}", model->store_name);
		return model->grown = true;
	}
	if (op == OP_CREATE_THIN || op == OP_CREATE_THICK)
		return add_volume(model, NULL, op);
	volume = choose(model, op, random);
	if (volume && (op == OP_SNAPSHOT || op == OP_CLONE))
		return add_volume(model, volume, op);
	if (volume)
		change_volume(model, volume, op);
	return volume;
}

bool volumes_run(struct volume_model *model, enum volume_op op, uint64_t *random,
		 struct volume_model *before)
{
	struct model_volume *volume;

	REQUIRE(++model->step < 64);
	if (op > OP_FLUSH) {
		if (!run_control_op(model, op, random))
			return false;
		volumes_settle(model);
		return true;
	}
	volume = choose(model, op, random);
	if (!volume)
		return false;
	if (op != OP_FLUSH) {
		run_data_op(model, volume, op, random, before);
		return true;
	}
	run_io(alias_of(model, volume->name), GYRE_BDEV_FLUSH, 0, 0, 0);
	settle(volume);
	return true;
}

void volumes_start(struct volume_model *model, struct recording_disk *disk)
{
	struct model_volume *volume = model->volumes;
	GYRE_CONTROL_SCOPE;
	struct gyre_bdev *bdev = gyre_bdev_find(disk->name, NULL);

	memset(buffer, OLD_DATA, sizeof(buffer));
	run_io(disk->name, GYRE_BDEV_WRITE, 0, METADATA_BLOCKS, GYRE_ARRAY_SIZE(buffer));
	REQUIRE(!gyre_bdev_resize(bdev, MODEL_BLOCKS - GROWTH * CLUSTER_BLOCKS, NULL));
	rpc_require("bdev_lvol_create_lvstore",
		    "{'bdev_name': '%s', 'lvs_name': 's0', 'cluster_sz': %u}", disk->name,
		    CLUSTER_BYTES);
	*model = (struct volume_model){ 0 };
	REQUIRE(volumes_run(model, OP_CREATE_THIN, NULL, NULL));
	change_blocks(model, volume, OP_WRITE, 0, 2 * CLUSTER_BLOCKS - 1, NULL);
	REQUIRE(volumes_run(model, OP_SNAPSHOT, NULL, NULL));
	change_blocks(model, volume, OP_WRITE_FUA, CLUSTER_BLOCKS + 1, CLUSTER_BLOCKS + 7, NULL);
}

static struct gyre_blob *blob_of(const struct volume_model *model,
				 const struct model_volume *volume)
{
	const struct gyre_bdev *bdev = gyre_bdev_find(alias_of(model, volume->name), NULL);

	return bdev ? gyre_blob_of(bdev) : NULL;
}

/* A field of the model's store, or -1 if no store has its name. */
static int64_t store_field(const struct volume_model *model, const char *field)
{
	struct gyre_json *stores;
	int64_t value = -1;
	char params[64];

	snprintf(params, sizeof(params), "{\"lvs_name\": \"s%u\"}", model->store_name);
	if (gyre_rpc_call("bdev_lvol_get_lvstores", params, &stores, NULL))
		return -1;
	gyre_json_as_int(gyre_json_get(gyre_json_at(stores, 0), field), &value);
	gyre_json_free(stores);
	return value;
}

bool volumes_have_shape(const struct volume_model *model)
{
	unsigned int unexplained = 0;
	GYRE_CONTROL_SCOPE;

	for (const struct gyre_bdev *bdev = NULL; (bdev = gyre_bdev_next(bdev));)
		unexplained += !!gyre_blob_of(bdev);
	for_each_volume(volume, model) {
		const struct gyre_blob *blob = blob_of(model, volume);
		struct gyre_blob_info info;

		if (!blob)
			return false;
		info = blob_info(blob);
		if (info.bytes != (uint64_t)volume->clusters * CLUSTER_BYTES ||
		    info.thin != volume->thin || info.read_only != volume->read_only ||
		    info.parent != (volume->parent
					    ? blob_of(model, &model->volumes[volume->parent - 1])
					    : NULL))
			return false;
		unexplained--;
	}
	return !unexplained && store_field(model, "total_data_clusters") ==
				       MODEL_CLUSTERS - (model->grown ? 0 : GROWTH);
}

static bool volume_has_data(const struct volume_model *model, const struct model_volume *volume)
{
	unsigned int blocks = volume->clusters * CLUSTER_BLOCKS;

	run_io(alias_of(model, volume->name), GYRE_BDEV_READ, 0, 0, blocks);
	for (unsigned int block = 0; block < blocks; block++) {
		unsigned int step = buffer[block][0] >> 8;

		if (step >= 64 || !(volume->may[block] >> step & 1) ||
		    buffer[block][0] != pattern(step, block) ||
		    memcmp(buffer[block], buffer[block] + 1, RECORDING_BLOCK - 2) != 0) {
			printf("block %u of v%u holds 0x%x; ", block, volume->name,
			       buffer[block][0]);
			return false;
		}
	}
	return true;
}

bool volumes_have_data(const struct volume_model *model)
{
	int64_t available = store_field(model, "free_clusters"), accounted = available;
	GYRE_CONTROL_SCOPE;

	for_each_volume(volume, model)
		accounted += blob_info(blob_of(model, volume)).owned_clusters;
	if (accounted != MODEL_CLUSTERS - (model->grown ? 0 : GROWTH))
		return false;

	rpc_require("bdev_lvol_create", "{'lvs_name': 's%u', 'lvol_name': 'v0', 'size': %ld}",
		    model->store_name, available * CLUSTER_BYTES);
	run_io(alias_of(model, 0), GYRE_BDEV_READ, 0, 0, available * CLUSTER_BLOCKS);
	if (!gyre_is_zero(buffer, available * CLUSTER_BYTES))
		return false;
	memset(buffer, OLD_DATA, sizeof(buffer));
	run_io(alias_of(model, 0), GYRE_BDEV_WRITE, 0, 0, available * CLUSTER_BLOCKS);

	for_each_volume(volume, model)
		if (!volume_has_data(model, volume))
			return false;
	return true;
}
