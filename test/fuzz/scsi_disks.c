/* Three disks that between them take every path through the block layer's short cuts. */
#include "scsi_disks.h"

#include "scsi/core.h"

struct strict_disk slow_disk;

void disks_start(uint64_t null_blocks)
{
	fuzz_core_start();
	rpc_require("bdev_malloc_create", "{'name':'Ram','num_blocks':%d,'block_size':512}",
		    DISK_BLOCKS);
	rpc_require("bdev_null_create", "{'name':'Null','num_blocks':%llu,'block_size':4096}",
		    (unsigned long long)null_blocks);
	strict_disk_create(&slow_disk,
			   (struct gyre_bdev_info){
				   .name = "Slow",
				   .product = "Slow disk",
				   .ops = BASIC_OPS | GYRE_BDEV_OP_BIT(GYRE_BDEV_FLUSH),
				   .volatile_cache = true,
				   .alignment = 4,
				   .max_segments = 2,
				   .max_transfer = 16,
			   },
			   DISK_BLOCKS);
}

void disks_release(void)
{
	strict_disk_release(&slow_disk, 0);
}

void disks_steer(struct fuzz_input *input)
{
	unsigned int choice = fuzz_number(input, 1);

	slow_disk.bad_block = choice & 2 ? choice >> 2 : UINT64_MAX;
	if (choice & 1)
		slow_disk.hold = true;
	else
		disks_release();
}

void disks_forget(struct scsi_device *device)
{
	slow_disk.bad_block = UINT64_MAX;
	for (unsigned int id = 0; id < SCSI_MAX_LUNS && device->luns[id]; id++) {
		struct scsi_lun *lun = device->luns[id];

		REQUIRE(!lun->reservations.reserver);
		scsi_registrations_clear(&lun->reservations);
		lun->modes = 0;
	}
}

void fuzz_flip(struct fuzz_input *input, void *bytes, size_t size)
{
	for (unsigned int count = fuzz_number(input, 1) % 32; count; count--) {
		size_t place = fuzz_number(input, 1);
		uint8_t mask = fuzz_number(input, 1);

		if (size)
			((uint8_t *)bytes)[place % size] ^= mask;
	}
}
