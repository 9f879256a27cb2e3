/* For tests of the block layer: a device that polices its own limits, and short ways to use bdevs.
 */
#ifndef BDEV_SUPPORT_H
#define BDEV_SUPPORT_H

#include "unit.h"

#include <gyre/bdev_module.h>
#include <stdatomic.h>

#define BASIC_OPS	(GYRE_BDEV_OP_BIT(GYRE_BDEV_READ) | GYRE_BDEV_OP_BIT(GYRE_BDEV_WRITE))
#define REFUSED(status) (GYRE_STATUS_##status | GYRE_STATUS_DNR)

/* A RAM disk. It does each request late, and out of order, and fails the test over a bad one. */
struct strict_disk {
	struct gyre_bdev *bdev;
	char *data;
	atomic_bool hold;		 /* complete nothing until strict_disk_release */
	_Atomic uint64_t bad_block;	 /* requests that touch it fail; UINT64_MAX for none */
	atomic_uint seen[16], unflushed; /* requests by op; writes since the last flush */
	atomic_bool cancelled, destroyed;
};

/* Registers it. info needs no size, and its block_size is 512 unless given. */
void strict_disk_create(struct strict_disk *disk, struct gyre_bdev_info info, uint64_t blocks);
/* Ends the hold, and completes what that core has. */
void strict_disk_release(struct strict_disk *disk, unsigned int core);

/* Calls a method, whose parameters may have ' for ". A failure's message is left in rpc_error. */
int rpc_try(const char *method, const char *format, ...) GYRE_PRINTF(2, 3);
extern struct gyre_error rpc_error;

/* These end the program if they fail. */
void rpc_require(const char *method, const char *format, ...) GYRE_PRINTF(2, 3);
struct gyre_bdev_handle *bdev_open_for_writing(const char *name);
void bdev_remove(const char *name);
/* Closes the handle, and deletes its bdev. */
void bdev_finish(struct gyre_bdev_handle *handle);
void file_create(const char *path, uint64_t size);

/* Runs one request, with one buffer or none, and returns its status. */
uint16_t bdev_run(struct gyre_bdev_handle *handle, unsigned int op, unsigned int flags,
		  uint64_t lba, uint64_t blocks, void *data);

/* Waits for a condition whose change is followed by gyre_control_notify. */
#define AWAIT(condition)                                                   \
	do {                                                               \
		uint64_t deadline_ = gyre_clock() + 100 * GYRE_NS_PER_SEC; \
                                                                           \
		gyre_control_lock();                                       \
		while (!(condition) && gyre_control_wait(deadline_))       \
			;                                                  \
		REQUIRE(condition);                                        \
		gyre_control_unlock();                                     \
	} while (0)

#endif
