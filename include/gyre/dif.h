/*
 * Per-block metadata, and the protection information (PI) in it: T10 DIF, where the metadata
 * follows each block's data, and DIX, where it has a buffer of its own. Any thread may call these.
 */
#ifndef GYRE_DIF_H
#define GYRE_DIF_H

#include <gyre/nvme_status.h>
#include <gyre/util.h>

GYRE_BEGIN_DECLS

/* NVMe's Protection Information Format. Storage tags are not supported. */
enum gyre_dif_pi_format {
	GYRE_DIF_GUARD_16, /* 8 bytes: CRC16, with a 32-bit reference tag */
	GYRE_DIF_GUARD_32, /* 16 bytes: CRC32C, with a 64-bit reference tag */
	GYRE_DIF_GUARD_64, /* 16 bytes: CRC64, with a 48-bit reference tag */
};

struct gyre_dif_format {
	uint32_t data_size; /* bytes per block, without metadata */
	uint16_t md_size;   /* 0 for none */
	uint8_t type;	    /* 1, 2 or 3; 0 for no PI */
	uint8_t pi_format;  /* enum gyre_dif_pi_format */
	bool interleaved;
	bool pi_first; /* the PI is at the head of the metadata, not its tail */
	uint8_t reserved[6];
};

/* The bits are those of NVMe's PRCHK. */
enum gyre_dif_check {
	GYRE_DIF_CHECK_REF_TAG = 1 << 0,
	GYRE_DIF_CHECK_APP_TAG = 1 << 1,
	GYRE_DIF_CHECK_GUARD = 1 << 2,
};

struct gyre_dif_tags {
	uint64_t ref; /* the first block's; in types 1 and 2 each later block has one more */
	uint16_t app;
	uint16_t app_mask; /* the bits of app to check */
	uint8_t checks;	   /* enum gyre_dif_check; type 3 never checks its reference tag */
};

/* Whole blocks in memory. The vector may be cut anywhere, even within a PI field. */
struct gyre_dif_blocks {
	const struct iovec *iov;
	void *metadata; /* count * md_size bytes, unless it is interleaved */
	uint64_t count;
};

/* -EINVAL unless the format is one that the other functions take. */
int gyre_dif_check_format(const struct gyre_dif_format *format, struct gyre_error *err);

/* The size of the PI in each block, and where it lies in the block's metadata. */
uint32_t gyre_dif_pi_size(const struct gyre_dif_format *format);
uint32_t gyre_dif_pi_offset(const struct gyre_dif_format *format);

/* Writes each block's guard and tags. Like the next, it does nothing for type 0. */
void gyre_dif_generate(const struct gyre_dif_format *format, const struct gyre_dif_blocks *blocks,
		       const struct gyre_dif_tags *tags);

/*
 * Returns 0, or the guard, application tag or reference tag status of the first bad block. It
 * passes a block whose application tag is all ones; in type 3, only if its reference tag is too.
 */
uint16_t gyre_dif_verify(const struct gyre_dif_format *format, const struct gyre_dif_blocks *blocks,
			 const struct gyre_dif_tags *tags);

GYRE_END_DECLS

#endif
