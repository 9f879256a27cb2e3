/* Edits a dedup store's superblock and map. What loads must take writes, and load again whole. */
#include "../../module/bdev/dedup/store.h"
#include "image.h"

#include <string.h>

#define MAP_PAGES 2
#define SLOTS	  (SPARE_SLOTS + 12)
#define MAX_USES  12

static struct image disk;

static void make(void *unused)
{
	static const uint8_t writes[] = { 12, 0, 2, 24, 2, 0, 36, 4, 1, 132, 5, 2 };
	struct fuzz_input input = { writes, sizeof(writes) };

	image_init(&disk, "Disk", GYRE_STORE_HEAD + (2 * MAP_PAGES + SLOTS) * DEDUP_BLOCK);
	image_plug(&disk);
	rpc_require("bdev_dedup_create",
		    "{'name': 'D', 'base_bdev_name': 'Disk', 'size_in_mib': 2}");
	while (input.size)
		image_use(image_next_bdev(NULL), &input);
	bdev_remove("D");
	bdev_remove("Disk");
	image_keep(&disk);
}

void fuzz_start(void)
{
	images_start(make);
}

/* A run of blocks gets a run of slots, which single edits would take too long to find. */
static void fill_map(struct map_page *page, struct fuzz_input *input)
{
	unsigned int count = fuzz_number(input, 1), first = count ? fuzz_number(input, 1) : 0;

	for (unsigned int i = 0; i < count; i++)
		page->fingerprints[8 + i] = page->slots[8 + i] = first + i;
}

static void spoil(struct fuzz_input *input)
{
	struct dedup_superblock *sb = image_at(&disk, 0, sizeof(*sb));
	struct map_page *pages = image_at(&disk, GYRE_STORE_HEAD, 2 * MAP_PAGES * sizeof(*pages));
	const struct image_field fields[] = {
		{ (char *)sb, 56 },	   { sb->name, sizeof(sb->name) },
		{ (char *)&pages[0], 80 }, { (char *)pages[0].slots, 32 },
		{ (char *)&pages[1], 16 }, { (char *)&pages[1].slots[160], 64 },
	};

	image_edit(fields, GYRE_ARRAY_SIZE(fields), input);
	fill_map(pages, input);
	image_seal(&disk, sizeof(*sb), input);
	for (struct map_page *page = pages; page < pages + MAP_PAGES; page++) {
		unsigned int fate = fuzz_number(input, 1);

		if (fate < 0xfc)
			page->crc =
				gyre_crc32c(0, &page->number, sizeof(*page) - sizeof(page->crc));
		if (fate % 2)
			page[MAP_PAGES] = *page;
	}
}

static void unload(void)
{
	struct gyre_bdev *bdev = image_next_bdev(NULL);

	REQUIRE(!bdev || !gyre_bdev_delete(bdev, NULL));
	bdev_remove("Disk");
}

static void run(struct fuzz_input *input)
{
	const struct gyre_bdev *bdev;

	image_restore(&disk, input);
	spoil(input);
	image_plug(&disk);
	bdev = image_next_bdev(NULL);
	if (bdev) {
		uint32_t digest;

		REQUIRE(!rpc_try("bdev_get_bdevs", "{}"));
		for (unsigned int uses = 0; input->size && uses < MAX_USES; uses++)
			image_use(bdev, input);
		digest = image_digest(bdev);
		unload();
		image_plug(&disk);
		REQUIRE((bdev = image_next_bdev(NULL)) && image_digest(bdev) == digest);
	} else {
		image_refused(!disk.written);
	}
	unload();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	return images_run(run, data, size);
}
