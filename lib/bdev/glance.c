/* One look at a new bdev on behalf of every examiner, since there may be thousands to examine. */
#include "bdev/core.h"

#include <gyre/bdev_store.h>
#include <gyre/env.h>

struct glance {
	struct gyre_bdev_handle *handle;
	struct look {
		struct gyre_bdev_request request;
		struct iovec block;
		struct glance *glance;
	} looks[GLANCE_PLACES];
	atomic_uint pending;
};

static void look_done(struct gyre_bdev_request *request)
{
	if (!--gyre_container_of(request, struct look, request)->glance->pending)
		gyre_control_notify();
}

static int start_looks(void *arg)
{
	struct glance *glance = arg;

	for (unsigned int i = 0; i < GLANCE_PLACES; i++)
		gyre_bdev_submit(glance->handle, &glance->looks[i].request);
	return 0;
}

bool bdev_glance(const struct gyre_bdev *bdev, char magics[GLANCE_PLACES][GLANCE_BYTES])
{
	uint64_t second = gyre_bdev_blocks_for(&bdev->info, GYRE_STORE_SECOND_COPY);
	size_t size = bdev->info.block_size;
	struct glance glance = { .pending = GLANCE_PLACES };
	char *blocks = gyre_dma_alloc(GLANCE_PLACES * size, bdev->info.alignment, GYRE_ANY_NODE);
	bool seen = true;

	if (!blocks || gyre_bdev_open(bdev->info.name, NULL, &glance.handle, NULL)) {
		gyre_dma_free(blocks);
		return false;
	}
	for (unsigned int i = 0; i < GLANCE_PLACES; i++)
		glance.looks[i] = (struct look){
			.request = { .done = look_done,
				     .op = GYRE_BDEV_READ,
				     .lba = i && second < bdev->blocks ? second : 0,
				     .blocks = 1,
				     .iov = &glance.looks[i].block,
				     .iovcnt = 1 },
			.block = { blocks + i * size, size },
			.glance = &glance,
		};
	gyre_run_on(0, start_looks, &glance);
	while (glance.pending)
		gyre_control_wait(GYRE_NEVER);
	gyre_bdev_close(glance.handle, NULL);

	for (unsigned int i = 0; i < GLANCE_PLACES; i++) {
		seen &= !glance.looks[i].request.status;
		memcpy(magics[i], blocks + i * size, GLANCE_BYTES);
	}
	gyre_dma_free(blocks);
	return seen;
}
