/* Edits the superblocks of two members. What assembles must take writes, and do so again whole. */
#include "../../module/bdev/raid/superblock.h"
#include "image.h"

#include <string.h>

#define MEMBERS	 2
#define MAX_USES 6

static const char *const names[MEMBERS] = { "Disk0", "Disk1" };
static const char *const shapes[] = { "'raid1'", "'raid0', 'strip_size_kb': 4",
				      "'concat', 'strip_size_kb': 4" };
static struct image disks[GYRE_ARRAY_SIZE(shapes)][MEMBERS];

static void unplug(void)
{
	for (struct gyre_bdev *bdev; (bdev = image_next_bdev(NULL));)
		REQUIRE(!gyre_bdev_delete(bdev, NULL));
	for (unsigned int i = 0; i < MEMBERS; i++)
		bdev_remove(names[i]);
	/* This also forgets the arrays that have no member left. */
	REQUIRE(!rpc_try("bdev_raid_get_bdevs", "{'category': 'all'}"));
	REQUIRE(!raid_next(NULL));
}

static void make(void *unused)
{
	for (unsigned int shape = 0; shape < GYRE_ARRAY_SIZE(shapes); shape++) {
		for (unsigned int i = 0; i < MEMBERS; i++) {
			image_init(&disks[shape][i], names[i], SUPERBLOCK_AREA + (64 << 10));
			image_plug(&disks[shape][i]);
		}
		rpc_require("bdev_raid_create",
			    "{'name': 'R', 'base_bdevs': ['Disk0', 'Disk1'], 'superblock': true,"
			    " 'raid_level': %s}",
			    shapes[shape]);
		image_use(image_next_bdev(NULL),
			  &(struct fuzz_input){ (uint8_t[]){ 12, 0, 40 }, 3 });
		unplug();
		for (unsigned int i = 0; i < MEMBERS; i++)
			image_keep(&disks[shape][i]);
	}
}

void fuzz_start(void)
{
	images_start(make);
}

static void edit(struct image *disk, struct fuzz_input *input)
{
	struct superblock *sb = image_at(disk, 0, sizeof(*sb));
	const struct image_field fields[] = {
		{ (char *)sb, offsetof(struct superblock, sequence) },
		{ (char *)&sb->sequence, 24 },
		{ (char *)&sb->block_size, 12 },
		{ (char *)sb->dirty, sizeof(sb->dirty) },
		{ (char *)sb->members, 4 * sizeof(sb->members[0]) },
	};

	image_edit(fields, GYRE_ARRAY_SIZE(fields), input);
	image_spare_sequence(&sb->sequence);
}

/* Some edits go to both members, so that they still agree, and others to one. */
static void spoil(struct image *members, struct fuzz_input *input)
{
	const struct fuzz_input shared = *input;

	for (unsigned int i = 0; i < MEMBERS; i++) {
		*input = shared;
		image_restore(&members[i], input);
		edit(&members[i], input);
	}
	for (unsigned int i = 0; i < MEMBERS; i++) {
		edit(&members[i], input);
		image_seal(&members[i], sizeof(struct superblock), input);
	}
}

static struct gyre_bdev *assemble(struct image *members, unsigned int first)
{
	for (unsigned int i = 0; i < MEMBERS; i++)
		image_plug(&members[(first + i) % MEMBERS]);
	return image_next_bdev(NULL);
}

static void run(struct fuzz_input *input)
{
	unsigned int choice = fuzz_number(input, 1), first = choice / 0x80;
	struct image *members = disks[choice % GYRE_ARRAY_SIZE(shapes)];
	const struct gyre_bdev *bdev;

	spoil(members, input);
	bdev = assemble(members, first);
	REQUIRE(!rpc_try("bdev_raid_get_bdevs", "{'category': 'all'}"));
	if (bdev) {
		uint32_t digest;

		for (unsigned int uses = 0; input->size && uses < MAX_USES; uses++)
			image_use(bdev, input);
		digest = image_digest(bdev);
		unplug();
		REQUIRE((bdev = assemble(members, first)) && image_digest(bdev) == digest);
	} else {
		image_refused(!members[0].written && !members[1].written);
	}
	unplug();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	return images_run(run, data, size);
}
