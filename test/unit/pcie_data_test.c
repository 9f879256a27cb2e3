/* How data reaches a PCIe controller: PRPs, SGLs, splitting, translation and bouncing. */
#include "nvme/spec.h"
#include "nvme_rig.h"
#include "util/iov.h"

#include <stdlib.h>

#define REFUSED (GYRE_STATUS_INVALID_FIELD | GYRE_STATUS_DNR)

static struct rig *attach(enum gyre_nvme_data_pointer pointer, enum model_iommu iommu)
{
	struct rig *rig = rig_create(NULL);

	rig->options.data_pointer = pointer;
	rig->options.no_iommu = iommu == MODEL_IOMMU_NONE;
	rig->model->iommu = iommu;
	rig_attach(rig);
	return rig;
}

/* Reads the first blocks, which hold rig->out, through the vector. Returns the commands used. */
static unsigned int read_vector(struct rig *rig, const struct iovec *iov, size_t count)
{
	size_t size = iov_length(iov, count);
	unsigned int before = rig->model->commands;
	struct gyre_nvme_request request = { .op = GYRE_NVME_OP_READ,
					     .iov = iov,
					     .count = size / 512 };

	memcpy(rig->model->ns->data, rig->out, size);
	gyre_iov_zero(&(struct gyre_iov_cursor){ iov, 0 }, size);
	CHECK_EQUAL(rig_run(rig, request), 0);
	CHECK(gyre_iov_equal(&(struct gyre_iov_cursor){ iov, 0 }, rig->out, size));
	return rig->model->commands - before;
}

TEST(every_size_and_alignment_moves_by_prp_and_by_sgl_behind_any_iommu)
{
	static const size_t offsets[] = { 0, 1, 4, 512, 4092, (2 << 20) - 4096 };
	static const uint64_t counts[] = { 1, 8, 9, 16, 17, 256, 700 };

	for (int kind = 0; kind < 9; kind++) {
		struct rig *rig = attach(kind % 3, kind / 3);

		for (size_t i = 0; i < GYRE_ARRAY_SIZE(offsets); i++)
			for (size_t j = 0; j < GYRE_ARRAY_SIZE(counts); j++)
				rig_round_trip(rig, 5 + i, counts[j], offsets[i]);
		if (kind % 3 == GYRE_NVME_POINTER_PRP)
			CHECK(!rig->model->sgl_commands && rig->model->prp_lists);
		else if (kind % 3 == GYRE_NVME_POINTER_SGL)
			CHECK_EQUAL(rig->model->sgl_commands, rig->model->commands);
		else
			CHECK(rig->model->sgl_commands && rig->model->prp_lists);
		rig_destroy(rig);
	}
}

TEST(dma_memory_is_never_copied_and_its_address_is_its_iova_where_the_iommu_is_wide)
{
	struct rig *rig = attach(GYRE_NVME_POINTER_PRP, MODEL_IOMMU_WIDE);

	for (int count = 1; count <= 256; count *= 16) {
		rig_round_trip(rig, 0, count, 8);
		CHECK_EQUAL(rig_dword(rig, 1, 6), (uint32_t)(uintptr_t)(rig->in + 8));
	}
	rig_destroy(rig);
}

TEST(a_request_is_split_at_mdts_and_at_what_one_list_page_covers)
{
	static const struct {
		uint8_t mdts;
		unsigned int commands;
	} cases[] = { { 1, 500 }, { 5, 32 }, { 0, 4 }, { 9, 2 }, { 255, 2 } };

	for (size_t i = 0; i < GYRE_ARRAY_SIZE(cases); i++) {
		struct rig *rig = rig_create(NULL);

		rig->identity->mdts = cases[i].mdts;
		rig->options.data_pointer = GYRE_NVME_POINTER_PRP;
		rig->queue.depth = 3;
		rig_attach(rig);
		rig_round_trip(rig, 1, 8000, 4);
		CHECK_EQUAL(rig->model->commands, 2 * cases[i].commands);
		rig_destroy(rig);
	}
}

TEST(no_transfer_crosses_a_stripe_that_the_namespace_or_the_vendor_states)
{
	for (int by_vendor = 0; by_vendor < 2; by_vendor++) {
		struct rig *rig = rig_create(NULL);

		rig->identity->vendor[3] = 3;
		rig->model->pci.info.vendor_id = by_vendor ? 0x8086 : 1;
		rig->model->pci.info.device_id = 0x0953;
		rig->model->ns->noiob = by_vendor ? 0 : 64;
		rig_attach(rig);
		CHECK_EQUAL(rig->ns.stripe_blocks, 64);
		rig_round_trip(rig, 56, 8, 0);
		CHECK_EQUAL(rig->model->commands, 2);
		rig_round_trip(rig, 60, 8, 0);
		CHECK(rig_dword(rig, 2, 12) == 3 && rig_dword(rig, 1, 10) == 64);
		rig_round_trip(rig, 63, 130, 0);
		CHECK_EQUAL(rig->model->commands, 2 + 4 + 8);
		rig_destroy(rig);
	}
}

TEST(a_vector_is_one_command_where_its_pointers_allow_and_several_where_not)
{
	struct rig *prp = attach(GYRE_NVME_POINTER_PRP, MODEL_IOMMU_NARROW);
	struct rig *sgl = attach(GYRE_NVME_POINTER_AUTO, MODEL_IOMMU_NARROW);
	uint8_t *in = prp->in;
	struct iovec pages[] = {
		{ in + 3072, 1024 }, { in, 0 }, { sgl->in, 8192 }, { in + 8192, 512 }
	};
	struct iovec blocks[] = { { in + 512, 512 }, { in + 2048, 1024 }, { in + 4096, 512 } };
	struct iovec bytes[] = { { in + 1, 511 }, { in + 1001, 2 }, { in + 5000, 511 } };
	struct iovec many[600];

	for (size_t i = 0; i < GYRE_ARRAY_SIZE(many); i++)
		many[i] = (struct iovec){ in + 256 * i, 128 };
	CHECK_EQUAL(read_vector(prp, pages, 4), 1);
	CHECK_EQUAL(read_vector(prp, blocks, 3), 3);
	CHECK_EQUAL(read_vector(prp, bytes, 3), 1);
	CHECK_EQUAL(read_vector(prp, many, 600), 2);
	CHECK_EQUAL(read_vector(sgl, pages, 4), 1);
	CHECK_EQUAL(sgl->model->sgl_commands, 0);
	CHECK_EQUAL(read_vector(sgl, blocks, 3), 1);
	CHECK_EQUAL(read_vector(sgl, bytes, 3), 1);
	CHECK_EQUAL(read_vector(sgl, many, 600), 3);
	CHECK_EQUAL(sgl->model->sgl_commands, 5);
	rig_destroy(sgl);
	rig_destroy(prp);
}

TEST(a_controller_whose_sgls_take_whole_dwords_gets_no_others)
{
	struct rig *rig = rig_create(NULL);
	struct iovec odd[] = { { rig->in, 514 }, { rig->in + 1024, 510 }, { rig->in + 2050, 512 } };

	rig->identity->sgls = GYRE_NVME_SGLS_DWORD_ALIGNED;
	rig->options.data_pointer = GYRE_NVME_POINTER_SGL;
	rig_attach(rig);
	CHECK_EQUAL(read_vector(rig, odd, 3), 2);
	rig_destroy(rig);
}

TEST(other_memory_is_bounced_in_order_however_many_requests_wait_for_it)
{
	struct rig *rig = attach(GYRE_NVME_POINTER_AUTO, MODEL_IOMMU_WIDE);
	size_t size = (size_t)200 * 512;
	uint8_t *heap = calloc(12, size);
	struct iovec mixed[] = { { rig->in, 4096 }, { heap, 700 }, { rig->in + 8192, 324 } };
	struct rig_io ios[12];

	REQUIRE(heap);
	memcpy(heap, rig->out, 12 * size);
	for (int op = GYRE_NVME_OP_WRITE; op >= GYRE_NVME_OP_READ; op--) {
		for (size_t i = 0; i < 12; i++)
			rig_start(rig, &ios[i], op, 200 * i, 200, heap + i * size);
		for (size_t i = 0; i < 12; i++)
			CHECK_EQUAL(rig_finish(rig, &ios[i]), 0);
		CHECK(!memcmp(heap, rig->out, 12 * size) &&
		      !memcmp(heap, rig->model->ns->data, 12 * size));
		memset(heap, 0, 12 * size);
	}
	CHECK_EQUAL(read_vector(rig, mixed, 3), 2);

	memset(heap, 0, 512);
	CHECK_EQUAL(rig_transfer(rig, GYRE_NVME_OP_READ, 8192, 1, heap, NULL),
		    GYRE_STATUS_LBA_OUT_OF_RANGE);
	CHECK(gyre_is_zero(heap, 512));
	free(heap);
	rig_destroy(rig);
}

TEST(the_device_reaches_an_applications_memory_only_while_it_is_registered)
{
	struct rig *rig = attach(GYRE_NVME_POINTER_AUTO, MODEL_IOMMU_WIDE);
	uint8_t *own = aligned_alloc(4096, 16384);
	struct iovec inside = { own, 4096 }, across = { own + 6144, 4096 };

	REQUIRE(own && !gyre_dma_register(own, 8192, NULL));
	read_vector(rig, &inside, 1);
	CHECK_EQUAL(rig_dword(rig, 1, 6), (uint32_t)(uintptr_t)own);
	CHECK_EQUAL(read_vector(rig, &across, 1), 2);
	read_vector(rig, &inside, 1);
	gyre_dma_unregister(own);
	read_vector(rig, &inside, 1);
	CHECK(rig_dword(rig, 1, 6) != (uint32_t)(uintptr_t)own);
	free(own);
	rig_destroy(rig);
}

TEST(a_raw_command_gets_the_drivers_pointers_and_never_its_callers)
{
	struct rig *rig = attach(GYRE_NVME_POINTER_AUTO, MODEL_IOMMU_NARROW);
	struct gyre_nvme_command command = { .opcode = GYRE_NVME_IO_READ,
					     .flags = GYRE_NVME_PSDT_SGL,
					     .nsid = 1,
					     .mptr = 8,
					     .prp = { 4096, 8192 },
					     .cdw10 = 3,
					     .cdw12 = 1 };
	uint8_t *heap = calloc(1, 1 << 17);
	struct iovec iov = { heap, 1 << 17 };
	struct gyre_nvme_request raw = {
		.op = GYRE_NVME_OP_RAW, .command = &command, .iov = &iov, .count = 1024
	};

	REQUIRE(heap);
	rig_round_trip(rig, 3, 2, 0);
	CHECK_EQUAL(rig_run(rig, raw), 0);
	CHECK(!memcmp(heap, rig->out, 1024));
	raw.count = 1 << 17;
	CHECK_EQUAL(rig_run(rig, raw), REFUSED);
	iov = (struct iovec){ rig->in, RIG_MEMORY };
	raw.count = RIG_MEMORY;
	CHECK_EQUAL(rig_run(rig, raw), REFUSED);
	command.opcode = 0x81;
	raw.count = 0;
	CHECK_EQUAL(rig_run(rig, raw), GYRE_STATUS_INVALID_OPCODE);
	for (int dword = 4; dword < 10; dword++)
		CHECK_EQUAL(rig_dword(rig, 1, dword), 0);
	free(heap);
	rig_destroy(rig);
}

TEST(a_command_inherits_nothing_from_the_one_that_had_its_entry)
{
	for (int dword = 2; dword < 16; dword++) {
		struct rig *rig = rig_create(NULL);
		struct gyre_nvme_command flush = { .nsid = 1 };

		rig->queue.depth = 1;
		rig_attach(rig);
		memset((char *)&flush + (size_t)4 * dword, 0xff, 4);
		CHECK_EQUAL(rig_run(rig, (struct gyre_nvme_request){ .op = GYRE_NVME_OP_RAW,
								     .command = &flush }),
			    0);
		rig_round_trip(rig, 0, 1, 0);
		if (dword != 6 && dword != 7)
			CHECK_EQUAL(rig_dword(rig, 1, dword), 0);
		rig_destroy(rig);
	}
}

TEST(flush_fua_deallocate_write_zeroes_and_compare_do_what_they_say)
{
	struct rig *rig = attach(GYRE_NVME_POINTER_AUTO, MODEL_IOMMU_NARROW);
	const uint8_t *media = rig->model->ns->data;
	struct iovec iov = { rig->out, 512 };

	rig_round_trip(rig, 0, 1000, 0);
	CHECK_EQUAL(rig_transfer(rig, GYRE_NVME_OP_COMPARE, 0, 1000, rig->out, NULL), 0);
	CHECK_EQUAL(rig_transfer(rig, GYRE_NVME_OP_DEALLOCATE, 1, 2, NULL, NULL), 0);
	CHECK_EQUAL(rig_transfer(rig, GYRE_NVME_OP_WRITE_ZEROES, 4, 600, NULL, NULL), 0);
	for (size_t lba = 0; lba < 1000; lba++)
		CHECK_EQUAL(gyre_is_zero(media + lba * 512, 512), lba && lba != 3 && lba < 604);
	CHECK_EQUAL(rig_transfer(rig, GYRE_NVME_OP_COMPARE, 0, 1000, rig->out, NULL),
		    GYRE_STATUS_COMPARE_FAILURE);
	CHECK_EQUAL(rig_run(rig, (struct gyre_nvme_request){ .op = GYRE_NVME_OP_FLUSH }), 0);
	CHECK(!(rig_dword(rig, 1, 0) & 0xffff) && rig_dword(rig, 1, 1) == 1);
	CHECK_EQUAL(rig_run(rig, (struct gyre_nvme_request){ .op = GYRE_NVME_OP_WRITE,
							     .flags = GYRE_NVME_REQUEST_FUA,
							     .iov = &iov,
							     .count = 1 }),
		    0);
	CHECK_EQUAL(rig_dword(rig, 1, 12), 1 << 30);
	CHECK_EQUAL(rig_transfer(rig, GYRE_NVME_OP_READ, 1ULL << 32, 1, rig->in, NULL),
		    GYRE_STATUS_LBA_OUT_OF_RANGE);
	rig_destroy(rig);
}

TEST(a_copy_is_split_at_the_range_limit_and_may_not_overlap)
{
	struct rig *rig = attach(GYRE_NVME_POINTER_SGL, MODEL_IOMMU_NARROW);
	struct gyre_nvme_extension from = { .source_lba = 10 };

	rig_round_trip(rig, 10, 300, 0);
	rig->model->commands = 0;
	CHECK_EQUAL(rig_transfer(rig, GYRE_NVME_OP_COPY, 309, 300, NULL, &from), REFUSED);
	CHECK_EQUAL(rig_transfer(rig, GYRE_NVME_OP_COPY, 310, 300, NULL, NULL), REFUSED);
	CHECK_EQUAL(rig_transfer(rig, GYRE_NVME_OP_COPY, 310, 300, NULL, &from), 0);
	CHECK_EQUAL(rig->model->commands, 3);
	CHECK(!memcmp(rig->model->ns->data + (size_t)310 * 512, rig->out, (size_t)300 * 512));
	rig_destroy(rig);
}

TEST(compare_and_write_stores_only_after_a_match_and_waits_for_two_slots)
{
	struct rig *rig = rig_create(NULL);
	uint8_t expected[1024], fresh[1024] = { 7 };
	struct iovec write = { rig->out + 4096, 1024 };
	struct gyre_nvme_extension extension = { .write_iov = &write };
	struct rig_io ahead, fused, behind;

	rig->queue.depth = 2;
	rig_attach(rig);
	rig_round_trip(rig, 0, 2, 0);
	CHECK_EQUAL(
		rig_transfer(rig, GYRE_NVME_OP_COMPARE_AND_WRITE, 0, 2, rig->out + 4, &extension),
		GYRE_STATUS_COMPARE_FAILURE);
	CHECK(!memcmp(rig->model->ns->data, rig->out, 1024));

	rig_start(rig, &ahead, GYRE_NVME_OP_READ, 0, 1, rig->in);
	rig_prepare(rig, &fused, GYRE_NVME_OP_COMPARE_AND_WRITE, 0, 2, rig->out);
	fused.request.extension = &extension;
	gyre_nvme_submit(rig->qpair, &fused.request);
	rig_start(rig, &behind, GYRE_NVME_OP_READ, 0, 2, rig->in); /* it may not overtake */
	CHECK(!rig_finish(rig, &fused) && ahead.completions);
	CHECK(!rig_finish(rig, &behind) && !memcmp(rig->in, write.iov_base, 1024));
	CHECK(!memcmp(rig->model->ns->data, write.iov_base, 1024));

	/* Both halves are bounced. */
	memcpy(expected, write.iov_base, sizeof(expected));
	write.iov_base = fresh;
	CHECK_EQUAL(rig_transfer(rig, GYRE_NVME_OP_COMPARE_AND_WRITE, 0, 2, expected, &extension),
		    0);
	CHECK(!memcmp(rig->model->ns->data, fresh, 1024));
	CHECK_EQUAL(rig_transfer(rig, GYRE_NVME_OP_COMPARE_AND_WRITE, 0, 9, rig->out, &extension),
		    REFUSED);
	CHECK_EQUAL(rig_transfer(rig, GYRE_NVME_OP_COMPARE_AND_WRITE, 0, 1, rig->out, NULL),
		    REFUSED);
	rig_destroy(rig);
}

TEST(an_operation_that_the_controller_lacks_is_not_sent)
{
	struct rig *rig = rig_create(NULL);
	struct gyre_nvme_extension extension = { .source_lba = 9,
						 .write_iov = &(struct iovec){ rig->out, 512 } };

	rig->identity->oncs = rig->identity->fuses = 0;
	rig_attach(rig);
	for (int op = GYRE_NVME_OP_COMPARE; op < GYRE_NVME_OP_FLUSH; op++)
		CHECK_EQUAL(rig_transfer(rig, op, 0, 1, rig->out, &extension),
			    GYRE_STATUS_INVALID_OPCODE | GYRE_STATUS_DNR);
	CHECK_EQUAL(rig->model->commands, 0);
	rig_destroy(rig);
}
