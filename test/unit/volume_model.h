/*
 * A store of tiny volumes on a recording disk, beside a model of what it may hold after a crash.
 * Each operation goes to both.
 */
#ifndef VOLUME_MODEL_H
#define VOLUME_MODEL_H

#include "recording_disk.h"

#define CLUSTER_BLOCKS	8
#define MOST_CLUSTERS	6
#define MOST_VOLUMES	8
#define MODEL_CLUSTERS	48 /* for data, once the store has grown */
#define METADATA_BLOCKS ((1280 << 10) / RECORDING_BLOCK)
#define MODEL_BLOCKS	(METADATA_BLOCKS + MODEL_CLUSTERS * CLUSTER_BLOCKS)

enum volume_op {
	OP_WRITE,
	OP_WRITE_FUA,
	OP_UNMAP,
	OP_ZERO_FUA,
	OP_FLUSH,
	OP_CREATE_THIN,
	OP_CREATE_THICK,
	OP_SNAPSHOT,
	OP_CLONE,
	OP_SHRINK,
	OP_GROW,
	OP_DELETE,
	OP_DELETE_SNAPSHOT,
	OP_INFLATE,
	OP_DECOUPLE,
	OP_SET_READ_ONLY,
	OP_RENAME,
	OP_RENAME_STORE,
	OP_GROW_STORE,
	OP_COUNT
};

struct model_volume {
	unsigned int name;   /* it is "vNAME"; 0 if there is none here */
	unsigned int parent; /* its place, plus 1 */
	unsigned int clusters;
	bool thin, read_only;
	/* A block holds the number of the step that wrote it, or 0. may has a bit for each. */
	uint8_t now[MOST_CLUSTERS * CLUSTER_BLOCKS];
	uint64_t may[MOST_CLUSTERS * CLUSTER_BLOCKS];
};

struct volume_model {
	unsigned int step, store_name;
	bool grown;
	struct model_volume volumes[MOST_VOLUMES];
};

/* Formats the disk, over old data, and gives it a volume that is a clone of its own snapshot. */
void volumes_start(struct volume_model *model, struct recording_disk *disk);

/*
 * Without random, the operation goes to the newest volume that it suits, at fixed blocks. False if
 * it suits none. before, if given, then also allows what a crash during a write can leave.
 */
bool volumes_run(struct volume_model *model, enum volume_op op, uint64_t *random,
		 struct volume_model *before);

/* All that has been written is now durable. */
void volumes_settle(struct volume_model *model);

/* Whether the loaded store has the model's volumes, shapes and parents. */
bool volumes_have_shape(const struct volume_model *model);
/* Gives every free cluster to a new volume and overwrites it, and then checks the others' data. */
bool volumes_have_data(const struct volume_model *model);

#endif
