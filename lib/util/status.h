/* A device's status, for a control call that has to return -errno. */
#ifndef UTIL_STATUS_H
#define UTIL_STATUS_H

#include <errno.h>
#include <gyre/nvme_status.h>

/* A full device is told apart, so that a layer can say the same to its own callers. */
static inline int status_to_errno(uint16_t status)
{
	return (status & GYRE_STATUS_CODE_MASK) == GYRE_STATUS_CAPACITY_EXCEEDED ? -ENOSPC : -EIO;
}

#endif
