/* The disks behind the SCSI, iSCSI and virtqueue fuzzers, and a compact form for their commands. */
#ifndef FUZZ_SCSI_DISKS_H
#define FUZZ_SCSI_DISKS_H

#include "bdev_support.h"
#include "core.h"

#include "scsi/scsi.h"

#define DISK_BLOCKS 64 /* of Ram and Slow, of 512 bytes each */

/* It completes late and out of order, cannot unmap, and has a cache and limits. */
extern struct strict_disk slow_disk;

/* Starts the core, and makes the bdevs Ram, Slow and Null. The last has blocks of 4 KiB. */
void disks_start(uint64_t null_blocks);

/* Has Slow hold its requests or let them go, and fail a block, as the input's next byte says. */
void disks_steer(struct fuzz_input *input);
void disks_release(void);

/* Ends what outlasts a nexus, so that one run leaves nothing to the next. Needs the control lock.
 */
void disks_forget(struct scsi_device *device);

/*
 * Changes a few of the bytes: the input gives a count, and for each a place and a mask. Fields that
 * must be zero or in step thus stay so through most mutations.
 */
void fuzz_flip(struct fuzz_input *input, void *bytes, size_t size);

#endif
