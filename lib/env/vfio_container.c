/* The process's VFIO container: one I/O address space, in which all DMA memory is pinned. */
#include "env/memory.h"
#include "env/ranges.h"
#include "env/vfio.h"

#include <fcntl.h>
#include <gyre/log.h>
#include <linux/vfio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#define APERTURES_MAX 64
/* Lower addresses may belong to other devices' BARs, to which a switch would route the DMA. */
#define LOWEST_IOVA (1ULL << 32)

struct vfio_container {
	struct dma_map map;
	int fd;
	unsigned int groups;
	struct range_set iovas; /* under the memory lock */
};

/* Groups that have an IOMMU cannot share one with groups that have none. */
static struct vfio_container containers[2];

/* The addresses that the IOMMU takes. They narrow as groups join, so they are not kept. */
static size_t read_apertures(int fd, struct range apertures[APERTURES_MAX])
{
	union {
		struct vfio_iommu_type1_info info;
		char bytes[4096];
	} reply = { .info.argsz = sizeof(reply) };
	struct vfio_iommu_type1_info_cap_iova_range cap;
	bool listed =
		!ioctl(fd, VFIO_IOMMU_GET_INFO, &reply) && reply.info.flags & VFIO_IOMMU_INFO_CAPS;

	for (size_t at = listed ? reply.info.cap_offset : 0; at; at = cap.header.next) {
		memcpy(&cap, reply.bytes + at, sizeof(cap));
		if (cap.header.id != VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE)
			continue;
		cap.nr_iovas = GYRE_MIN(cap.nr_iovas, APERTURES_MAX);
		memcpy(apertures, reply.bytes + at + sizeof(cap),
		       cap.nr_iovas * sizeof(*apertures));
		return cap.nr_iovas;
	}
	/* An older kernel does not say, and 39 bits is the least that is usual. */
	apertures[0] = (struct range){ 0, (1ULL << 39) - 1 };
	return 1;
}

/* The virtual address itself where the IOMMU is wide enough. */
static int choose_iova(struct vfio_container *container, struct dma_span *span)
{
	struct range apertures[APERTURES_MAX];
	size_t count = read_apertures(container->fd, apertures);
	int rc = -ENOSPC;

	span->value = (uintptr_t)span->start;
	for (size_t i = 0; i < count; i++)
		if (span->value >= apertures[i].first &&
		    span->value + span->size - 1 <= apertures[i].last)
			rc = range_set_claim(&container->iovas, span->value, span->size);
	for (size_t i = 0; rc && i < count; i++) {
		apertures[i].first = GYRE_MAX(apertures[i].first, LOWEST_IOVA);
		rc = range_set_alloc(&container->iovas, apertures[i], span->size, HUGE_PAGE,
				     &span->value);
	}
	return rc;
}

static int pin(int fd, const struct dma_span *span, struct gyre_error *err)
{
	struct vfio_iommu_type1_dma_map request = {
		.argsz = sizeof(request),
		.flags = VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
		.vaddr = (uintptr_t)span->start,
		.iova = span->value,
		.size = span->size,
	};
	struct rlimit limit;

	while (ioctl(fd, VFIO_IOMMU_MAP_DMA, &request)) {
		if (errno != ENOMEM || getrlimit(RLIMIT_MEMLOCK, &limit) ||
		    limit.rlim_cur == RLIM_INFINITY)
			return gyre_fail_errno(err, "cannot map %zu bytes at %p for DMA",
					       span->size, span->start);
		if (limit.rlim_cur == limit.rlim_max ||
		    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ limit.rlim_max, limit.rlim_max }))
			return gyre_fail(
				err, -ENOMEM,
				"pinning %zu more KiB for DMA would pass the locked-memory limit of %llu KiB; raise memlock in /etc/security/limits.conf, or LimitMEMLOCK for a service",
				span->size >> 10, (unsigned long long)limit.rlim_cur >> 10);
	}
	return 0;
}

static int iommu_add(struct dma_map *map, struct dma_span *span, bool hugepages,
		     struct gyre_error *err)
{
	struct vfio_container *container = gyre_container_of(map, struct vfio_container, map);
	int rc = choose_iova(container, span);

	if (rc)
		return gyre_fail(err, rc, "the IOMMU has no addresses left for %zu more bytes",
				 span->size);
	rc = pin(container->fd, span, err);
	if (rc)
		range_set_release(&container->iovas, span->value);
	return rc;
}

static void iommu_remove(struct dma_map *map, const struct dma_span *span)
{
	struct vfio_container *container = gyre_container_of(map, struct vfio_container, map);
	struct vfio_iommu_type1_dma_unmap request = { .argsz = sizeof(request),
						      .iova = span->value,
						      .size = span->size };

	/* The mappings go with the last group, and after an unplug the kernel has taken that out.
	 */
	if (container->groups && ioctl(container->fd, VFIO_IOMMU_UNMAP_DMA, &request))
		gyre_log_limited(GYRE_LOG_ERROR, "%zu bytes of DMA memory stay pinned: %s",
				 span->size, strerror(errno));
	else
		range_set_release(&container->iovas, span->value);
}

int vfio_container_reserve(struct vfio_container *container, uint64_t start, uint64_t size)
{
	int rc;

	pthread_mutex_lock(&memory_lock);
	rc = range_set_claim(&container->iovas, start, size);
	pthread_mutex_unlock(&memory_lock);
	return rc;
}

void vfio_container_unreserve(struct vfio_container *container, uint64_t start)
{
	pthread_mutex_lock(&memory_lock);
	range_set_release(&container->iovas, start);
	pthread_mutex_unlock(&memory_lock);
}

/* The kernel takes the kind of IOMMU only once the container has a group. */
static int start(struct vfio_container *container, bool physical, struct gyre_error *err)
{
	unsigned long type = physical ? VFIO_NOIOMMU_IOMMU : VFIO_TYPE1v2_IOMMU;

	if (ioctl(container->fd, VFIO_CHECK_EXTENSION, type) <= 0)
		return gyre_fail(err, -ENOTSUP,
				 "VFIO has no IOMMU driver; run: sudo modprobe vfio_iommu_type1");
	if (ioctl(container->fd, VFIO_SET_IOMMU, type)) {
		if (errno != EPERM)
			return gyre_fail_errno(err, "VFIO cannot set up the IOMMU");
		return gyre_fail(
			err, -EPERM,
			"the IOMMU does not remap interrupts; turn that on in the firmware, or load vfio_iommu_type1 with allow_unsafe_interrupts=1");
	}
	container->map.add = physical ? physical_add : iommu_add;
	container->map.remove = physical ? physical_remove : iommu_remove;
	return dma_map_open(&container->map, err);
}

int vfio_container_join(struct vfio_group *group, bool physical, struct gyre_error *err)
{
	struct vfio_container *container = &containers[physical];
	int rc = 0;

	if (!container->groups)
		container->fd = open("/dev/vfio/vfio", O_RDWR | O_CLOEXEC);
	if (container->fd < 0)
		return gyre_fail_errno(
			err,
			"/dev/vfio/vfio, which everyone should be able to write, does not open");
	if (ioctl(group->fd, VFIO_GROUP_SET_CONTAINER, &container->fd))
		rc = gyre_fail_errno(err, "IOMMU group %d cannot join the process's VFIO container",
				     group->number);
	if (!rc && !container->groups)
		rc = start(container, physical, err);
	if (rc) {
		if (!container->groups)
			close(container->fd);
		return rc;
	}
	container->groups++;
	group->container = container;
	group->map = &container->map;
	return 0;
}

void vfio_container_leave(struct vfio_group *group)
{
	struct vfio_container *container = group->container;

	if (--container->groups)
		return;
	dma_map_close(&container->map);
	close(container->fd);
}
