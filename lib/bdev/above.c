/* Which bdevs stand on a given one, and so are fleeting when it is. */
#include "bdev/core.h"

#include <gyre/bdev_store.h>

bool gyre_bdev_stands_on(const struct gyre_bdev *upper, const struct gyre_bdev *lower)
{
	for (struct gyre_bdev **base = upper->bases; upper != lower && *base; base++)
		if (gyre_bdev_stands_on(*base, lower))
			return true;
	return upper == lower;
}

void gyre_bdev_set_fleeting(struct gyre_bdev *bdev, bool fleeting)
{
	bdev->info.fleeting = fleeting;
	for (struct gyre_bdev *at = gyre_bdev_next(NULL); at; at = gyre_bdev_next(at)) {
		if (at == bdev || !gyre_bdev_stands_on(at, bdev))
			continue;
		at->info.fleeting = false;
		for (struct gyre_bdev **base = at->bases; *base; base++)
			at->info.fleeting |= (*base)->info.fleeting;
	}
}
