/* A mirror's place in a stack of bdevs. The block layer does not know its members as its bases. */
#include "mirror.h"

bool mirror_carries(const struct raid *raid, const struct gyre_bdev *bdev)
{
	if (gyre_bdev_stands_on(bdev, raid->bdev))
		return true;
	for (const struct raid *other = NULL; (other = raid_next(other));) {
		if (!other->mirror || !other->bdev || !gyre_bdev_stands_on(bdev, other->bdev))
			continue;
		raid_for_each_member(member, other)
			if (member->handle && mirror_carries(raid, gyre_bdev_of(member->handle)))
				return true;
	}
	return false;
}

bool mirror_is_fleeting(const struct raid *raid)
{
	for_each_slot(slot, mirror_roles(raid->mirror).in_sync)
		if (!handle_info(raid->members[slot].handle)->fleeting)
			return false;
	return true;
}

void mirror_update_fleeting(struct raid *raid)
{
	if (!raid->bdev || !mirror_roles(raid->mirror).in_sync ||
	    gyre_bdev_get_info(raid->bdev)->fleeting == mirror_is_fleeting(raid))
		return;
	gyre_bdev_set_fleeting(raid->bdev, mirror_is_fleeting(raid));
	for (struct raid *above = NULL; (above = raid_next(above));)
		if (above->mirror)
			mirror_update_fleeting(above);
}
