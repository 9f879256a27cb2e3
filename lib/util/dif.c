/* Generates, verifies and remaps protection information. */
#include "util/dif.h"

#include <gyre/dif.h>
#include <isa-l/crc.h>
#include <string.h>

#define PI_MAX	     16
#define APP_TAG_SIZE 2
#define APP_TAG_NONE 0xffff
#define NO_GUARD     (GYRE_DIF_GUARD_64 + 1)
#define CRC64_NVME   0x9a6c9329ac4bc9b5 /* reflected */
#define CRC64_SLICES 8

/* The guard comes first, then the application tag, and the reference tag ends the PI. */
static const struct {
	uint8_t guard_size, ref_size;
} layouts[] = {
	[GYRE_DIF_GUARD_16] = { 2, 4 },
	[GYRE_DIF_GUARD_32] = { 4, 8 },
	[GYRE_DIF_GUARD_64] = { 8, 6 },
};

struct pi {
	uint64_t guard, app, ref;
};

/* Steps through blocks. */
struct walk {
	const struct gyre_dif_format *format;
	struct gyre_iov_cursor data;
	struct iovec metadata; /* if it is separate */
	size_t md_offset;
	struct gyre_iov_cursor pi; /* of the block just passed */
	uint64_t ref_mask;
};

/* ISA-L has NVMe's CRC64 only from 2.31, which distributions do not all have yet. */
static uint64_t crc64_table[CRC64_SLICES][256];

__attribute__((constructor)) static void crc64_prepare(void)
{
	for (unsigned int byte = 0; byte < 256; byte++) {
		uint64_t crc = byte;

		for (int slice = 0; slice < CRC64_SLICES; slice++) {
			for (int bit = 0; bit < 8; bit++)
				crc = crc >> 1 ^ (crc & 1 ? CRC64_NVME : 0);
			crc64_table[slice][byte] = crc;
		}
	}
}

static uint64_t crc64(uint64_t crc, const uint8_t *data, size_t size)
{
	crc = ~crc;
	for (; size >= CRC64_SLICES; size -= CRC64_SLICES, data += CRC64_SLICES) {
		uint64_t next = 0;

		for (int i = 0; i < CRC64_SLICES; i++)
			next ^= crc64_table[CRC64_SLICES - 1 - i]
					   [(uint8_t)(crc >> 8 * i) ^ data[i]];
		crc = next;
	}
	while (size--)
		crc = crc >> 8 ^ crc64_table[0][(uint8_t)crc ^ *data++];
	return ~crc;
}

static uint64_t guard_add(unsigned int kind, uint64_t guard, const uint8_t *data, size_t size)
{
	if (!size || kind == NO_GUARD)
		return guard;
	if (kind == GYRE_DIF_GUARD_16)
		return crc16_t10dif(guard, data, size);
	return kind == GYRE_DIF_GUARD_32 ? gyre_crc32c(guard, data, size)
					 : crc64(guard, data, size);
}

/* Moves the cursor, and adds what it passes to the guard. */
static uint64_t pass(unsigned int kind, uint64_t guard, struct gyre_iov_cursor *cursor, size_t size)
{
	while (size) {
		struct iovec next = gyre_iov_next(cursor, size);

		guard = guard_add(kind, guard, next.iov_base, next.iov_len);
		size -= next.iov_len;
	}
	return guard;
}

static void walk_start(struct walk *walk, const struct gyre_dif_format *format,
		       const struct gyre_dif_blocks *blocks)
{
	*walk = (struct walk){
		.format = format,
		.data = { blocks->iov, 0 },
		.metadata = { blocks->metadata, blocks->count * format->md_size },
		.ref_mask = UINT64_MAX >> (64 - 8 * layouts[format->pi_format].ref_size),
	};
}

/* Passes a block. If asked, returns its guard, which also covers the metadata before the PI. */
static uint64_t walk_next(struct walk *walk, bool with_guard)
{
	const struct gyre_dif_format *format = walk->format;
	uint32_t before = gyre_dif_pi_offset(format);
	unsigned int kind = with_guard ? format->pi_format : NO_GUARD;
	uint64_t guard = pass(kind, 0, &walk->data, format->data_size);

	if (format->interleaved) {
		guard = pass(kind, guard, &walk->data, before);
		walk->pi = walk->data;
		walk->data.offset += format->md_size - before;
		return guard;
	}
	walk->pi = (struct gyre_iov_cursor){ &walk->metadata, walk->md_offset + before };
	guard = guard_add(kind, guard, (uint8_t *)walk->metadata.iov_base + walk->md_offset,
			  before);
	walk->md_offset += format->md_size;
	return guard;
}

static uint64_t get_be(const uint8_t *at, size_t size)
{
	uint64_t value = 0;

	while (size--)
		value = value << 8 | *at++;
	return value;
}

static void put_be(uint8_t *at, size_t size, uint64_t value)
{
	for (; size--; value >>= 8)
		at[size] = value;
}

static struct pi pi_load(const struct walk *walk)
{
	size_t size = gyre_dif_pi_size(walk->format);
	typeof(layouts[0]) layout = layouts[walk->format->pi_format];
	struct gyre_iov_cursor at = walk->pi;
	uint8_t bytes[PI_MAX];

	gyre_iov_gather(bytes, &at, size);
	return (struct pi){ get_be(bytes, layout.guard_size),
			    get_be(bytes + layout.guard_size, APP_TAG_SIZE),
			    get_be(bytes + size - layout.ref_size, layout.ref_size) };
}

static void pi_store(const struct walk *walk, struct pi pi)
{
	size_t size = gyre_dif_pi_size(walk->format);
	typeof(layouts[0]) layout = layouts[walk->format->pi_format];
	struct gyre_iov_cursor at = walk->pi;
	uint8_t bytes[PI_MAX] = { 0 };

	put_be(bytes, layout.guard_size, pi.guard);
	put_be(bytes + layout.guard_size, APP_TAG_SIZE, pi.app);
	put_be(bytes + size - layout.ref_size, layout.ref_size, pi.ref);
	gyre_iov_scatter(&at, bytes, size);
}

static bool is_unchecked(const struct walk *walk, struct pi pi)
{
	return pi.app == APP_TAG_NONE && (walk->format->type != 3 || pi.ref == walk->ref_mask);
}

uint32_t gyre_dif_pi_size(const struct gyre_dif_format *format)
{
	return !format->type ? 0 : format->pi_format == GYRE_DIF_GUARD_16 ? 8 : 16;
}

uint32_t gyre_dif_pi_offset(const struct gyre_dif_format *format)
{
	return format->pi_first ? 0 : format->md_size - gyre_dif_pi_size(format);
}

int gyre_dif_check_format(const struct gyre_dif_format *format, struct gyre_error *err)
{
	if (format->type > 3)
		return gyre_fail(err, -EINVAL, "dif_type %u is not between 0 and 3", format->type);
	if (format->pi_format >= GYRE_ARRAY_SIZE(layouts))
		return gyre_fail(err, -EINVAL, "dif_pi_format %u is not between 0 and 2",
				 format->pi_format);
	if (format->md_size < gyre_dif_pi_size(format))
		return gyre_fail(err, -EINVAL,
				 "md_size %u is less than the %u bytes that dif_type %u needs",
				 format->md_size, gyre_dif_pi_size(format), format->type);
	return 0;
}

void gyre_dif_generate(const struct gyre_dif_format *format, const struct gyre_dif_blocks *blocks,
		       const struct gyre_dif_tags *tags)
{
	struct walk walk;

	walk_start(&walk, format, blocks);
	for (uint64_t i = 0; format->type && i < blocks->count; i++) {
		uint64_t guard = walk_next(&walk, true);

		pi_store(&walk,
			 (struct pi){ guard, tags->app, tags->ref + (format->type == 3 ? 0 : i) });
	}
}

uint16_t gyre_dif_verify(const struct gyre_dif_format *format, const struct gyre_dif_blocks *blocks,
			 const struct gyre_dif_tags *tags)
{
	bool check_guard = tags->checks & GYRE_DIF_CHECK_GUARD;
	bool check_ref = (tags->checks & GYRE_DIF_CHECK_REF_TAG) && format->type != 3;
	uint16_t app_mask = tags->checks & GYRE_DIF_CHECK_APP_TAG ? tags->app_mask : 0;
	struct walk walk;

	walk_start(&walk, format, blocks);
	for (uint64_t i = 0; format->type && i < blocks->count; i++) {
		uint64_t guard = walk_next(&walk, check_guard),
			 ref = (tags->ref + i) & walk.ref_mask;
		struct pi pi = pi_load(&walk);

		if (is_unchecked(&walk, pi))
			continue;
		if (check_guard && pi.guard != guard)
			return GYRE_STATUS_GUARD_CHECK_ERROR;
		if ((pi.app ^ tags->app) & app_mask)
			return GYRE_STATUS_APPLICATION_TAG_ERROR;
		if (check_ref && pi.ref != ref)
			return GYRE_STATUS_REFERENCE_TAG_ERROR;
	}
	return GYRE_STATUS_SUCCESS;
}

void dif_remap(const struct gyre_dif_format *format, const struct gyre_dif_blocks *blocks,
	       uint64_t from, uint64_t to)
{
	struct walk walk;

	if (!format->type || format->type == 3 || from == to)
		return;
	walk_start(&walk, format, blocks);
	for (uint64_t i = 0; i < blocks->count; i++) {
		struct pi pi;

		walk_next(&walk, false);
		pi = pi_load(&walk);
		if (is_unchecked(&walk, pi))
			continue;
		pi.ref += to - from;
		pi_store(&walk, pi);
	}
}
