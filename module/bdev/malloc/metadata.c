/*
 * Reads and writes of a RAM disk that has metadata, which it keeps after each block's data. The PI
 * is stored inverted, so that memory that was never written, or was cleared, has the PI of all ones
 * that turns checking off.
 */
#include "disk.h"

#define PI_MAX 16

static void invert(uint8_t *to, const uint8_t *from, size_t size)
{
	for (size_t i = 0; i < size; i++)
		to[i] = ~from[i];
}

static void load_metadata(const struct gyre_dif_format *format, struct gyre_iov_cursor *to,
			  const uint8_t *from)
{
	size_t before = gyre_dif_pi_offset(format), size = gyre_dif_pi_size(format);
	uint8_t pi[PI_MAX];

	invert(pi, from + before, size);
	gyre_iov_scatter(to, from, before);
	gyre_iov_scatter(to, pi, size);
	gyre_iov_scatter(to, from + before + size, format->md_size - before - size);
}

uint16_t malloc_transfer_with_metadata(const struct gyre_bdev_info *info, uint8_t *at,
				       const struct gyre_bdev_request *request)
{
	const struct gyre_dif_format *format = &info->dif;
	const struct gyre_dif_tags tags = gyre_bdev_dif_tags(info, request);
	const struct iovec buffer = { format->interleaved ? NULL : request->ext->metadata,
				      request->blocks * format->md_size };
	const struct gyre_dif_blocks blocks = { request->iov, buffer.iov_base, request->blocks };
	struct gyre_iov_cursor data = { request->iov, 0 }, separate = { &buffer, 0 };
	struct gyre_iov_cursor *md = format->interleaved ? &data : &separate;
	bool writes = request->op == GYRE_BDEV_WRITE;
	uint16_t status = writes ? gyre_dif_verify(format, &blocks, &tags) : 0;

	for (uint64_t i = 0; !status && i < request->blocks; i++) {
		uint8_t *metadata = at + format->data_size,
			*pi = metadata + gyre_dif_pi_offset(format);

		if (writes) {
			gyre_iov_gather(at, &data, format->data_size);
			gyre_iov_gather(metadata, md, format->md_size);
			invert(pi, pi, gyre_dif_pi_size(format));
		} else {
			gyre_iov_scatter(&data, at, format->data_size);
			load_metadata(format, md, metadata);
		}
		at = metadata + format->md_size;
	}
	return writes ? status : gyre_dif_verify(format, &blocks, &tags);
}
