/*
 * For those who keep a format of their own on a bdev: blocking I/O, and the check that keeps one
 * format from overwriting another. They are control calls, unless stated.
 *
 * Gyre's formats begin with eight bytes that name them, and keep a second copy of their superblock
 * at GYRE_STORE_SECOND_COPY. Offsets count data only, not metadata, and are rounded up to a block.
 */
#ifndef GYRE_BDEV_STORE_H
#define GYRE_BDEV_STORE_H

#include <gyre/bdev.h>

GYRE_BEGIN_DECLS

#define GYRE_STORE_SECOND_COPY (256u << 10)
#define GYRE_STORE_HEAD	       (1u << 20) /* every mark that the check knows lies before this */

/* How many blocks hold this many bytes of data. Any thread. */
uint64_t gyre_bdev_blocks_for(const struct gyre_bdev_info *info, uint64_t bytes);

/*
 * Like gyre_bdev_execute, but it checks no PI, and tries again what a reset aborts. buffer holds
 * whole blocks and then any separate metadata, or is NULL for an operation without data.
 */
uint16_t gyre_bdev_run(struct gyre_bdev_handle *handle, unsigned int op, unsigned int flags,
		       uint64_t lba, uint64_t blocks, void *buffer);

/*
 * These move size bytes of data, in any memory, from block lba on. A write pads its last block with
 * zeroes, and flags is 0 or GYRE_BDEV_FUA. -ENOSPC if the device is full, -EIO if it fails.
 */
int gyre_bdev_read_data(struct gyre_bdev_handle *handle, uint64_t lba, void *data, size_t size,
			struct gyre_error *err);
int gyre_bdev_write_data(struct gyre_bdev_handle *handle, uint64_t lba, const void *data,
			 size_t size, unsigned int flags, struct gyre_error *err);
int gyre_bdev_flush(struct gyre_bdev_handle *handle, struct gyre_error *err);

/*
 * For a step that can be neither skipped nor undone: do rc = step(); while (this(rc, &deadline)).
 * After -ENOMEM it pauses and gives true, for up to two seconds. deadline starts as 0.
 */
bool gyre_store_await_memory(int rc, uint64_t *deadline);

/*
 * For a superblock that begins with its magic, a 32-bit version and a CRC32C of all its other
 * bytes. The first fills those in. The second gives -ENODATA if it is none, -EILSEQ if it is
 * damaged, and -EPROTONOSUPPORT if it is intact and of a later version. Any thread.
 */
void gyre_store_seal(void *superblock, size_t size, const char *magic, uint32_t version);
int gyre_store_check(const void *superblock, size_t size, const char *magic, uint32_t version);

/*
 * -EEXIST if the bdev holds a store, Gyre's or SPDK's, a file system or a partition table. The
 * message says which, and that force overwrites it. Call it before formatting, unless forced.
 */
int gyre_bdev_check_blank(struct gyre_bdev_handle *handle, struct gyre_error *err);

/*
 * For a store that has only the second copy of its superblock: -ENODATA if something else has been
 * formatted over the first, which a repair would destroy.
 */
int gyre_store_check_second_copy(struct gyre_bdev_handle *handle, struct gyre_error *err);

/*
 * For a device whose bases come and go, and are not registered with it. The first tells whether
 * upper is lower, or was registered over it at any height. The second changes info.fleeting, also
 * of those above. They need the control lock.
 */
bool gyre_bdev_stands_on(const struct gyre_bdev *upper, const struct gyre_bdev *lower);
void gyre_bdev_set_fleeting(struct gyre_bdev *bdev, bool fleeting);

/* Durably zeroes the head, so that examine does not find what was there before a new format. */
int gyre_bdev_erase_head(struct gyre_bdev_handle *handle, struct gyre_error *err);

GYRE_END_DECLS

#endif
