/* Metadata and protection information: gyre/dif.h and the driver against the model's own checks. */
#include "nvme_rig.h"

#include <gyre/dif.h>
#include <stdlib.h>

#define LBA    1000
#define BLOCKS 600 /* three commands */
#define PRCHK  (GYRE_NVME_PRCHK_GUARD | GYRE_NVME_PRCHK_APPLICATION | GYRE_NVME_PRCHK_REFERENCE)

static struct gyre_dif_format format;
static struct gyre_dif_tags tags;
static struct gyre_nvme_extension extension;

/* Runs the check on every type, with 8 and 16 bytes in either place, and the PI at either end. */
static void on_every_format(void (*check)(struct rig *rig))
{
	struct rig *rig = rig_create(NULL);

	rig->model->iommu = MODEL_IOMMU_NARROW;
	rig_attach(rig);
	for (int kind = 0; kind < 18; kind++) {
		format = (struct gyre_dif_format){ .data_size = 512,
						   .md_size = kind / 6 ? 16 : 8,
						   .type = kind % 3 + 1,
						   .interleaved = kind % 2,
						   .pi_first = kind / 6 == 2 };
		tags = (struct gyre_dif_tags){ format.type == 1 ? LBA : 0xfffffff0, 0x1234, 0xffff,
					       PRCHK };
		extension = (struct gyre_nvme_extension){ .protection = PRCHK,
							  .application_tag = 0x1234,
							  .application_mask = 0xffff,
							  .reference_tag = 0xfffffff0 };
		model_format(rig->model, 1, 2048,
			     (kind / 6 ? MODEL_512_16 : MODEL_512_8) |
				     (kind % 2 ? MODEL_INTERLEAVED : 0),
			     format.type | format.pi_first << 3);
		REQUIRE(!gyre_nvme_ns_identify(rig->ctrlr, 1, &rig->ns, NULL));
		CHECK(rig->ns.pi_type == format.type && rig->ns.pi_first == format.pi_first);
		CHECK(rig->ns.separate_metadata != format.interleaved);
		CHECK_EQUAL(rig->ns.block_size, 512 + format.interleaved * format.md_size);
		check(rig);
	}
	rig_destroy(rig);
}

/* A buffer's separate metadata lies 1 MiB into it. */
static uint16_t transfer(struct rig *rig, uint8_t op, uint64_t lba, uint8_t *buffer)
{
	extension.metadata = buffer + (1 << 20);
	return rig_transfer(rig, op, lba, BLOCKS, buffer, &extension);
}

static void generate(uint8_t *buffer)
{
	struct iovec iov = { buffer, 1 << 20 };

	gyre_dif_generate(&format, &(struct gyre_dif_blocks){ &iov, buffer + (1 << 20), BLOCKS },
			  &tags);
}

static void read_and_verify(struct rig *rig, uint64_t lba, uint8_t *buffer)
{
	struct iovec iov = { buffer, 1 << 20 };

	memset(buffer, 0, 2 << 20);
	CHECK_EQUAL(transfer(rig, GYRE_NVME_OP_READ, lba, buffer), 0);
	CHECK_EQUAL(gyre_dif_verify(&format,
				    &(struct gyre_dif_blocks){ &iov, buffer + (1 << 20), BLOCKS },
				    &tags),
		    0);
}

static void check_round_trip(struct rig *rig)
{
	uint8_t *heap = malloc(2 << 20);

	REQUIRE(heap);
	generate(rig->out);
	CHECK_EQUAL(transfer(rig, GYRE_NVME_OP_WRITE, LBA, rig->out), 0);
	CHECK_EQUAL(transfer(rig, GYRE_NVME_OP_COMPARE, LBA, rig->out), 0);
	read_and_verify(rig, LBA, rig->in);
	CHECK(!memcmp(rig->in, rig->out, (size_t)BLOCKS * rig->ns.block_size));

	/* Bouncing splits elsewhere. */
	read_and_verify(rig, LBA, heap);
	CHECK_EQUAL(transfer(rig, GYRE_NVME_OP_WRITE, LBA, heap), 0);
	free(heap);
}

TEST(what_the_host_generates_passes_the_controllers_checks_across_splits)
{
	on_every_format(check_round_trip);
}

static void check_corruption(struct rig *rig)
{
	uint8_t *last = rig->out + (size_t)(BLOCKS - 1) * rig->ns.block_size;

	generate(rig->out);
	*last ^= 1;
	CHECK_EQUAL(transfer(rig, GYRE_NVME_OP_WRITE, LBA, rig->out),
		    GYRE_STATUS_GUARD_CHECK_ERROR);
	*last ^= 1;
	CHECK_EQUAL(transfer(rig, GYRE_NVME_OP_WRITE, LBA, rig->out), 0);

	extension.application_tag ^= 0x100;
	CHECK_EQUAL(transfer(rig, GYRE_NVME_OP_READ, LBA, rig->in),
		    GYRE_STATUS_APPLICATION_TAG_ERROR);
	extension.application_mask = 0xff;
	CHECK_EQUAL(transfer(rig, GYRE_NVME_OP_READ, LBA, rig->in), 0);

	rig->model->ns->data[(size_t)(LBA + 300) * 512] ^= 1;
	CHECK_EQUAL(transfer(rig, GYRE_NVME_OP_READ, LBA, rig->in), GYRE_STATUS_GUARD_CHECK_ERROR);
	extension.protection &= ~GYRE_NVME_PRCHK_GUARD;
	CHECK_EQUAL(transfer(rig, GYRE_NVME_OP_READ, LBA, rig->in), 0);

	extension.reference_tag++;
	CHECK_EQUAL(transfer(rig, GYRE_NVME_OP_WRITE, LBA + 1, rig->out),
		    format.type == 3 ? 0 : GYRE_STATUS_REFERENCE_TAG_ERROR);
}

TEST(a_wrong_guard_or_tag_is_caught_where_it_is_asked_for)
{
	on_every_format(check_corruption);
}

static void check_pract(struct rig *rig)
{
	size_t stride = format.md_size == 8 ? 512 : rig->ns.block_size;

	extension.protection |= GYRE_NVME_PRACT;
	CHECK_EQUAL(transfer(rig, GYRE_NVME_OP_WRITE, LBA, rig->out), 0);
	CHECK_EQUAL(transfer(rig, GYRE_NVME_OP_READ, LBA, rig->in), 0);
	for (size_t i = 0; i < BLOCKS; i += BLOCKS - 1) {
		CHECK(!memcmp(rig->model->ns->data + (LBA + i) * 512, rig->out + i * stride, 512));
		CHECK(!memcmp(rig->in + i * stride, rig->out + i * stride, 512));
	}
	if (format.type == 3)
		CHECK_EQUAL(rig_dword(rig, 1, 14), extension.reference_tag);

	extension.source_lba = LBA;
	extension.source_reference_tag = extension.reference_tag;
	extension.reference_tag = tags.ref = 5;
	CHECK_EQUAL(transfer(rig, GYRE_NVME_OP_COPY, 5, rig->out), 0);
	extension.protection = PRCHK;
	read_and_verify(rig, 5, rig->in);
	CHECK(!memcmp(rig->in, rig->out, 512));

	extension.protection |= GYRE_NVME_PRACT;
	CHECK_EQUAL(transfer(rig, GYRE_NVME_OP_WRITE_ZEROES, 5, rig->out), 0);
	extension.protection = PRCHK;
	read_and_verify(rig, 5, rig->in);
	CHECK(gyre_is_zero(rig->in, 512));
}

TEST(what_the_controller_generates_for_writes_copies_and_zeroes_passes_the_hosts_checks)
{
	on_every_format(check_pract);
}

TEST(separate_metadata_without_pi_moves_with_its_blocks_and_is_required)
{
	struct rig *rig = rig_create(NULL);
	const uint8_t *media = model_format(rig->model, 1, 64, MODEL_4096_8, 0)->metadata;
	struct gyre_nvme_command read = { .opcode = GYRE_NVME_IO_READ, .nsid = 1, .cdw10 = 1 };
	struct iovec iov = { rig->in, 4096 };
	uint8_t fresh[8] = { 1, 2, 3 };

	rig_attach(rig);
	CHECK_EQUAL(rig_transfer(rig, GYRE_NVME_OP_READ, 0, 1, rig->in, NULL),
		    GYRE_STATUS_INVALID_FIELD | GYRE_STATUS_DNR);
	extension = (struct gyre_nvme_extension){ .metadata = rig->out + 1,
						  .protection = GYRE_NVME_PRACT,
						  .write_iov = &iov,
						  .write_metadata = fresh };
	CHECK_EQUAL(rig_transfer(rig, GYRE_NVME_OP_WRITE, 0, 64, rig->out, &extension), 0);
	CHECK(!memcmp(media, rig->out + 1, 512));
	CHECK_EQUAL(rig_transfer(rig, GYRE_NVME_OP_COMPARE_AND_WRITE, 0, 1, rig->out, &extension),
		    0);
	CHECK(!memcmp(media, fresh, 8));

	extension = (struct gyre_nvme_extension){ .metadata = fresh, .metadata_length = 8 };
	CHECK_EQUAL(rig_run(rig, (struct gyre_nvme_request){ .op = GYRE_NVME_OP_RAW,
							     .command = &read,
							     .iov = &iov,
							     .count = 4096,
							     .extension = &extension }),
		    0);
	CHECK(!memcmp(fresh, rig->out + 9, 8) && !memcmp(rig->in, rig->out + 4096, 4096));
	rig_destroy(rig);
}
