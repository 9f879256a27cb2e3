/* What the state file may say of an identity that was taken from a bdev's. */
#ifndef BDEV_IDENTITY_H
#define BDEV_IDENTITY_H

#include <gyre/bdev.h>

/*
 * Whether the UUID comes from the device, so that it is the same after a restart just if the data
 * is. What derives from such a UUID is better derived again than saved. Any thread.
 */
bool bdev_uuid_follows_data(const struct gyre_bdev *bdev);

#endif
