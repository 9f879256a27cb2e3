/* For the fuzzers of on-disk formats: a disk that returns to a valid image, and edits to that. */
#ifndef FUZZ_IMAGE_H
#define FUZZ_IMAGE_H

#include "bdev_support.h"
#include "core.h"

#include <gyre/bdev_store.h>

struct image {
	const char *name;
	char *data, *kept;
	bool *touched; /* pages that may differ from the kept ones */
	size_t size, length;
	uint32_t block_size;
	bool unwritable;
	uint64_t written, moved; /* bytes, since it was plugged in */
};

/* A stretch of metadata that edits may change. */
struct image_field {
	char *bytes;
	size_t size;
};

/* Starts the core, and runs make in a control task. */
void images_start(void (*make)(void *unused));
/* Runs an input in a control task, and fails if that leaves anything behind. */
int images_run(void (*run)(struct fuzz_input *input), const uint8_t *data, size_t size);

/* The rest is for that task. */

void image_init(struct image *image, const char *name, size_t size);
/* What it holds now is what image_restore brings back. */
void image_keep(struct image *image);
/* The input may give it another block size, or cut it short. */
void image_restore(struct image *image, struct fuzz_input *input);
/* Bytes that are about to be changed. */
void *image_at(struct image *image, size_t offset, size_t size);
/* Seals a superblock at 0, and unless the input says otherwise makes the second copy the same. */
void image_seal(struct image *image, size_t size, struct fuzz_input *input);
/* Returns once it has been examined, and fails if that took more than its size accounts for. */
void image_plug(struct image *image);
bool image_is_claimed(const struct image *image);

/* For an image that did not load. The empty input edits nothing, so its image must. */
void image_refused(bool unchanged);

void image_edit(const struct image_field *fields, size_t count, struct fuzz_input *input);
/* No store lives to use up its sequence numbers, so an edit may not bring it close to that. */
void image_spare_sequence(uint64_t *sequence);

/* The bdevs that stand on images, oldest first, from NULL. */
struct gyre_bdev *image_next_bdev(const struct gyre_bdev *previous);
/* One request of the input's choice. What it changes must read back. */
void image_use(const struct gyre_bdev *bdev, struct fuzz_input *input);
/* A checksum of a bdev's size, and of all that image_use can reach. */
uint32_t image_digest(const struct gyre_bdev *bdev);

#endif
