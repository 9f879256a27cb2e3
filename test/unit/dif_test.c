/* Protection information, against the published check values and in every layout. */
#include "unit.h"
#include "util/dif.h"

#include <gyre/dif.h>
#include <string.h>

#define ALL_CHECKS (GYRE_DIF_CHECK_GUARD | GYRE_DIF_CHECK_APP_TAG | GYRE_DIF_CHECK_REF_TAG)
#define BLOCKS	   3
#define DATA_SIZE  512
#define MD_SIZE	   24

static void check_pi(unsigned int pi_format, const void *data, size_t size, const char *expected)
{
	const struct gyre_dif_format format = {
		.data_size = size, .md_size = pi_format ? 16 : 8, .type = 1, .pi_format = pi_format
	};
	const struct iovec iov = { (void *)data, size };
	uint8_t pi[16];

	gyre_dif_generate(&format, &(struct gyre_dif_blocks){ &iov, pi, 1 },
			  &(struct gyre_dif_tags){ .ref = 0x0102030405060708, .app = 0xabcd });
	CHECK(!memcmp(pi, expected, format.md_size));
}

/* The wider guards' values are the test cases of NVMe's NVM Command Set. */
TEST(guards_and_tags_have_the_published_values_and_places)
{
	static uint8_t block[4096];

	check_pi(GYRE_DIF_GUARD_16, "123456789", 9, "\xd0\xdb\xab\xcd\5\6\7\10");
	check_pi(GYRE_DIF_GUARD_64, "123456789", 9,
		 "\xae\x8b\x14\x86\x0a\x79\x98\x88\xab\xcd\3\4\5\6\7\10");
	check_pi(GYRE_DIF_GUARD_32, block, 4096, "\x98\xf9\x41\x89\xab\xcd\0\0\1\2\3\4\5\6\7\10");
	check_pi(GYRE_DIF_GUARD_64, block, 4096,
		 "\x64\x82\xd3\x67\xeb\x22\xb6\x4e\xab\xcd\3\4\5\6\7\10");
	memset(block, 0xff, sizeof(block));
	check_pi(GYRE_DIF_GUARD_32, block, 4096, "\x25\xc1\xfe\x13\xab\xcd\0\0\1\2\3\4\5\6\7\10");
	check_pi(GYRE_DIF_GUARD_64, block, 4096,
		 "\xc0\xdd\xba\x73\x02\xec\xa3\xac\xab\xcd\3\4\5\6\7\10");
}

static void check_layout(const struct gyre_dif_format *format)
{
	static uint8_t data[BLOCKS * (DATA_SIZE + MD_SIZE)], separate[BLOCKS * MD_SIZE];
	static struct iovec bytes[sizeof(data)];
	const struct iovec whole = { data, sizeof(data) };
	const struct gyre_dif_blocks blocks = { &whole, separate, BLOCKS },
				     cut = { bytes, separate, BLOCKS };
	uint8_t *last = data + 2 * (DATA_SIZE + (format->interleaved ? MD_SIZE : 0));
	uint8_t *md = format->interleaved ? last + DATA_SIZE : separate + 2 * MD_SIZE;
	uint8_t *outside_pi = format->pi_first ? md + MD_SIZE - 1 : md;
	/* The 32-bit reference tag wraps within these blocks. */
	struct gyre_dif_tags tags = { UINT32_MAX, 0x1234, 0xff00, ALL_CHECKS };
	uint16_t ref_error = format->type == 3 ? 0 : GYRE_STATUS_REFERENCE_TAG_ERROR;

	for (size_t i = 0; i < sizeof(data); i++) {
		data[i] = i * 7;
		bytes[i] = (struct iovec){ &data[i], 1 };
	}
	gyre_dif_generate(format, &cut, &tags);
	CHECK_EQUAL(gyre_dif_verify(format, &blocks, &tags), 0);

	*last ^= 1;
	CHECK_EQUAL(gyre_dif_verify(format, &cut, &tags), GYRE_STATUS_GUARD_CHECK_ERROR);
	*last ^= 1;
	*outside_pi ^= 1;
	CHECK_EQUAL(gyre_dif_verify(format, &blocks, &tags),
		    format->pi_first ? 0 : GYRE_STATUS_GUARD_CHECK_ERROR);
	*outside_pi ^= 1;

	tags.app = 0x12ff;
	CHECK_EQUAL(gyre_dif_verify(format, &blocks, &tags), 0);
	tags.app = 0x1334;
	CHECK_EQUAL(gyre_dif_verify(format, &blocks, &tags), GYRE_STATUS_APPLICATION_TAG_ERROR);
	tags.app = 0x1234;

	dif_remap(format, &cut, tags.ref, 40);
	CHECK_EQUAL(gyre_dif_verify(format, &blocks, &tags), ref_error);
	tags.ref = 40;
	CHECK_EQUAL(gyre_dif_verify(format, &blocks, &tags), 0);
	dif_remap(format, &blocks, 41, 50);
	tags.ref = 50;
	CHECK_EQUAL(gyre_dif_verify(format, &blocks, &tags), ref_error);

	/* An application tag of all ones is enough to pass, except in type 3. */
	gyre_dif_generate(format, &blocks, &(struct gyre_dif_tags){ .app = 0xffff });
	*last ^= 1;
	CHECK_EQUAL(!gyre_dif_verify(format, &blocks, &tags), format->type != 3);
}

TEST(every_layout_catches_each_kind_of_damage_however_the_vector_is_cut)
{
	for (int type = 1; type <= 3; type++)
		for (int pi_format = 0; pi_format <= GYRE_DIF_GUARD_64; pi_format++)
			for (int place = 0; place < 4; place++)
				check_layout(&(struct gyre_dif_format){ DATA_SIZE,
									MD_SIZE,
									type,
									pi_format,
									place & 1,
									place & 2,
									{ 0 } });
}
