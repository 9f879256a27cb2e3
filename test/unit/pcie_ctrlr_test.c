/* A PCIe controller's life and its queues: probing, options, doorbells and arbitration. */
#include "env/ranges.h"
#include "nvme/spec.h"
#include "nvme_rig.h"

#include <stdio.h>
#include <stdlib.h>

static struct gyre_nvme_ctrlr_info info_of(struct rig *rig)
{
	struct gyre_nvme_ctrlr_info info = { .size = sizeof(info) };

	gyre_nvme_ctrlr_get_info(rig->ctrlr, &info);
	return info;
}

TEST(probing_lists_nvme_controllers_and_discovery_those_that_can_be_attached)
{
	struct rig *usable = rig_create(NULL), *taken = rig_create(NULL), *other = rig_create(NULL);
	struct gyre_nvme_trid any = { .trtype = GYRE_NVME_TRTYPE_PCIE }, *trids;
	struct gyre_nvme_pci_device *devices;
	size_t count;

	snprintf(taken->model->pci.info.driver, sizeof(devices->driver), "nvme");
	other->model->pci.info.class_code = 0x020000;
	usable->model->pci.info.node = 0;
	REQUIRE(!gyre_nvme_probe(&devices, &count, NULL) && count == 2);
	CHECK(devices[0].available && devices[0].vendor_id == 0x1234 && devices[0].node == 0);
	CHECK(!devices[1].available && !strcmp(devices[1].driver, "nvme"));
	free(devices);
	REQUIRE(!gyre_nvme_discover(&any, NULL, &trids, &count, NULL) && count == 1);
	CHECK_CONTAINS(trids->traddr, "0000:01:00.0");
	free(trids);
	REQUIRE(!gyre_nvme_discover(&taken->trid, NULL, &trids, &count, NULL) && count == 1);
	CHECK_CONTAINS(trids->traddr, "0000:02:00.0");
	free(trids);
	CHECK_EQUAL(rig_try_attach(other), -ENOTSUP);
	rig_attach(usable);
	CHECK_EQUAL(info_of(usable).node, 0);
	rig_destroy(other);
	rig_destroy(taken);
	rig_destroy(usable);
}

TEST(an_address_has_several_spellings_and_a_wrong_one_is_explained)
{
	static const struct {
		const char *text;
		int rc;
	} cases[] = { { "1:0.0", 0 },	    { "0000.01.00.0", 0 },     { "0:01:00.1", -ENODEV },
		      { "01:00", -EINVAL }, { "../01:00.0", -EINVAL }, { "01:00.8", -EINVAL } };

	for (size_t i = 0; i < GYRE_ARRAY_SIZE(cases); i++) {
		struct rig *rig = rig_create(NULL);

		gyre_nvme_trid_set(&rig->trid, "traddr", cases[i].text, NULL);
		CHECK_EQUAL(rig_try_attach(rig), cases[i].rc);
		if (!cases[i].rc)
			CHECK_CONTAINS(info_of(rig).trid.traddr, "0000:01:00.0");
		else
			CHECK_CONTAINS(rig->err.message, cases[i].rc == -EINVAL
								 ? "like 0000:01:00.0"
								 : "setup.sh status");
		rig_destroy(rig);
	}
}

TEST(a_controller_left_enabled_is_reset_first_and_detaching_shuts_it_down)
{
	struct rig *rig = rig_create(NULL);

	rig->model->cc = 1;
	rig->model->ready = true;
	rig_attach(rig);
	CHECK_CONTAINS(info_of(rig).model, "Model controller");
	CHECK(rig->model->resets == 1 && info_of(rig).io_queues == MODEL_QUEUES - 1);
	CHECK_EQUAL(gyre_nvme_ctrlr_reset(rig->ctrlr, NULL), -EBUSY);
	rig_recover(rig);
	CHECK(rig->model->resets == 2 && !rig->model->shutdowns);
	rig_round_trip(rig, 0, 8, 0);
	gyre_nvme_qpair_destroy(rig->qpair);
	gyre_nvme_ctrlr_detach(rig->ctrlr);
	CHECK(rig->model->shutdowns == 1 && !rig->model->bus_master);
	rig_attach(rig);
	rig_round_trip(rig, 0, 8, 0);
	rig_destroy(rig);
}

static void check_refusal(struct rig *rig, int rc, const char *text)
{
	CHECK_EQUAL(rig_try_attach(rig), rc);
	CHECK_CONTAINS(rig->err.message, "0000:01:00.0: ");
	CHECK_CONTAINS(rig->err.message, text);
	rig_destroy(rig);
}

TEST(an_option_that_the_controller_cannot_follow_fails_the_attach)
{
	struct rig *rig = rig_create(NULL);

	rig->identity->sgls = 0;
	rig->options.data_pointer = GYRE_NVME_POINTER_SGL;
	check_refusal(rig, -ENOTSUP, "no SGLs");
	rig = rig_create(NULL);
	rig->model->cap &= ~GYRE_NVME_CAP_CMBS;
	rig->options.sq_in_cmb = true;
	check_refusal(rig, -ENOTSUP, "sq_in_cmb");
	rig = rig_create(NULL);
	rig->model->cap &= ~GYRE_NVME_CAP_AMS_WRR;
	rig->options.weighted_round_robin = true;
	check_refusal(rig, -ENOTSUP, "weighted round robin");
	rig = rig_create(NULL);
	rig->options.low_weight = 257;
	check_refusal(rig, -EINVAL, "257");
	rig = rig_create(NULL);
	rig->model->iommu = MODEL_IOMMU_NONE;
	check_refusal(rig, -ENOTSUP, "IOMMU");
}

TEST(registers_that_make_no_sense_fail_the_attach)
{
	struct rig *rig = rig_create(NULL);

	rig->model->cap |= 15ULL << GYRE_NVME_CAP_DSTRD_SHIFT;
	check_refusal(rig, -EPROTO, "do not fit");
	rig = rig_create(NULL);
	rig->model->cap |= 1ULL << GYRE_NVME_CAP_MPSMIN_SHIFT;
	check_refusal(rig, -ENOTSUP, "4 KiB");
	rig = rig_create(NULL);
	rig->model->cap &= ~GYRE_NVME_CAP_MQES_MASK;
	check_refusal(rig, -EPROTO, "MQES");
	rig = rig_create(NULL);
	rig->model->pci.registers_size = 4096;
	check_refusal(rig, -EPROTO, "BAR 0");
	rig = rig_create(NULL);
	rig->model->cap &= ~(0xffULL << GYRE_NVME_CAP_TO_SHIFT);
	rig->model->never_ready = true;
	rig->options.timeout = 20 * GYRE_NS_PER_MS;
	check_refusal(rig, -ETIMEDOUT, "status stays");
}

TEST(doorbells_follow_the_stride_and_only_queues_whose_doorbells_fit_are_granted)
{
	for (int shadowed = 0; shadowed < 2; shadowed++) {
		struct rig *rig = rig_create(NULL);
		struct gyre_nvme_qpair *others[4];
		unsigned int granted = shadowed ? 1 : 5;

		rig->model->cap |= 8ULL << GYRE_NVME_CAP_DSTRD_SHIFT;
		rig->identity->oacs |= shadowed * GYRE_NVME_OACS_DOORBELL_BUFFERS;
		rig_attach(rig);
		REQUIRE(info_of(rig).io_queues == granted);
		for (unsigned int i = 0; i < granted - 1; i++) {
			others[i] = rig->qpair;
			REQUIRE(!gyre_nvme_qpair_create(rig->ctrlr, NULL, &rig->qpair, NULL));
		}
		rig_round_trip(rig, 0, 8, 0);
		CHECK_EQUAL(gyre_nvme_qpair_create(rig->ctrlr, NULL, others, NULL), -ENOSPC);
		for (unsigned int i = 0; i < granted - 1; i++)
			gyre_nvme_qpair_destroy(others[i]);
		rig_destroy(rig);
	}
}

TEST(a_batch_rings_once_and_completes_in_any_order_as_the_queues_wrap)
{
	struct rig *rig = rig_create(NULL);
	struct gyre_nvme_wait wait;
	struct rig_io ios[7];

	rig->model->cap = (rig->model->cap & ~GYRE_NVME_CAP_MQES_MASK) | 7;
	rig_attach(rig);
	memcpy(rig->model->ns->data, rig->out, 1 << 16);
	for (size_t round = 0; round < 20; round++) {
		rig->model->hold = 7;
		for (size_t i = 0; i < 7; i++) {
			rig_prepare(rig, &ios[i], GYRE_NVME_OP_READ, round + i, 1,
				    rig->in + i * 512);
			gyre_nvme_submit(rig->qpair, &ios[i].request);
		}
		CHECK_EQUAL(gyre_nvme_qpair_poll(rig->qpair, gyre_clock()), 0);
		CHECK_EQUAL(rig->model->sq_doorbells, round + 1);
		gyre_nvme_qpair_get_wait(rig->qpair, &wait);
		CHECK(wait.fd == -1 && wait.deadline == 0);
		model_finish_held(rig->model);
		CHECK_EQUAL(gyre_nvme_qpair_poll(rig->qpair, gyre_clock()), 7);
		CHECK(!memcmp(rig->in, rig->out + round * 512, (size_t)7 * 512));
	}
	gyre_nvme_qpair_get_wait(rig->qpair, &wait);
	CHECK_EQUAL(wait.deadline, GYRE_NEVER);
	rig_destroy(rig);
}

TEST(shadow_doorbells_spare_the_register_until_the_controller_asks_for_it)
{
	for (int off = 0; off < 3; off++) {
		struct rig *rig = rig_create(NULL);
		struct rig_io ios[5];

		rig->identity->oacs |= GYRE_NVME_OACS_DOORBELL_BUFFERS;
		rig->options.no_shadow_doorbells = off == 1;
		rig->model->admin_status[GYRE_NVME_ADMIN_DOORBELL_BUFFERS] = off == 2;
		rig->options.io_queues = 1;
		rig->queue.depth = 6;
		rig_attach(rig);
		CHECK_EQUAL(info_of(rig).shadow_doorbells, !off);
		rig->model->paused = true;
		for (unsigned int round = 1; round <= 10; round++) {
			for (int i = 0; i < 5; i++)
				rig_start(rig, &ios[i], GYRE_NVME_OP_READ, i, 1, rig->in);
			CHECK_EQUAL(rig->model->sq_doorbells, round * (off ? 5 : 1));
			CHECK_EQUAL(model_run(rig->model, 9), 5);
			CHECK_EQUAL(gyre_nvme_qpair_poll(rig->qpair, gyre_clock()), 5);
		}
		/* A new queue with the same id starts from 0. */
		rig->model->paused = false;
		gyre_nvme_qpair_destroy(rig->qpair);
		REQUIRE(!gyre_nvme_qpair_create(rig->ctrlr, &rig->queue, &rig->qpair, NULL));
		rig_round_trip(rig, 0, 4000, 0);
		rig_recover(rig);
		rig_round_trip(rig, 0, 4000, 0);
		rig_destroy(rig);
	}
}

TEST(submission_queues_lie_in_the_controllers_memory_while_it_has_room)
{
	struct rig *rig = rig_create(NULL);
	struct gyre_nvme_qpair *first, *refused;

	rig->options.sq_in_cmb = true;
	rig_attach(rig);
	first = rig->qpair;
	REQUIRE(!gyre_nvme_qpair_create(rig->ctrlr, NULL, &rig->qpair, NULL));
	CHECK_EQUAL(gyre_nvme_qpair_create(rig->ctrlr, NULL, &refused, &rig->err), -ENOSPC);
	CHECK_CONTAINS(rig->err.message, "sq_in_cmb");
	gyre_nvme_qpair_destroy(first);
	REQUIRE(!gyre_nvme_qpair_create(rig->ctrlr, NULL, &first, NULL));
	gyre_nvme_qpair_destroy(first);
	rig_round_trip(rig, 0, 1, 0);
	rig_recover(rig);
	rig_round_trip(rig, 0, 300, 0);
	CHECK_EQUAL(rig->model->cmb_fetches, 6);
	rig_destroy(rig);
}

TEST(weighted_round_robin_serves_urgent_first_and_the_rest_by_weight)
{
	static const unsigned int expected[] = { [GYRE_NVME_PRIORITY_URGENT] = 20,
						 [GYRE_NVME_PRIORITY_HIGH] = 10,
						 [GYRE_NVME_PRIORITY_MEDIUM] = 6,
						 [GYRE_NVME_PRIORITY_LOW] = 4 };
	struct rig *rig = rig_create(NULL);
	struct gyre_nvme_qpair *queues[4];
	struct rig_io ios[4][20];

	rig->options.weighted_round_robin = rig->model->paused = true;
	rig->options.high_weight = 5;
	rig->options.medium_weight = 3;
	rig->options.low_weight = 2;
	rig_attach(rig);
	for (int priority = 0; priority < 4; priority++) {
		rig->queue.priority = priority;
		REQUIRE(!gyre_nvme_qpair_create(rig->ctrlr, &rig->queue, &queues[priority], NULL));
		for (int i = 0; i < 20; i++) {
			rig_prepare(rig, &ios[priority][i], GYRE_NVME_OP_READ, i, 1, rig->in);
			gyre_nvme_submit(queues[priority], &ios[priority][i].request);
		}
		gyre_nvme_qpair_flush(queues[priority]);
	}
	model_run(rig->model, 40);
	for (int priority = 0; priority < 4; priority++) {
		CHECK_EQUAL(gyre_nvme_qpair_poll(queues[priority], gyre_clock()),
			    expected[priority]);
		gyre_nvme_qpair_destroy(queues[priority]);
	}
	rig->queue.priority = 4;
	CHECK_EQUAL(gyre_nvme_qpair_create(rig->ctrlr, &rig->queue, queues, NULL), -EINVAL);
	rig_destroy(rig);
}

TEST(one_group_polls_many_controllers_which_share_a_buffer)
{
	struct gyre_nvme_group *group;
	struct gyre_nvme_wait wait;
	struct rig_io ios[6];
	struct rig *rigs[6];

	REQUIRE(!gyre_nvme_group_create(&group, NULL));
	for (size_t i = 0; i < 6; i++) {
		rigs[i] = rig_create(NULL);
		rigs[i]->model->iommu = i % 2;
		rig_attach(rigs[i]);
		gyre_nvme_group_add(group, rigs[i]->qpair);
		rig_start(rigs[i], &ios[i], GYRE_NVME_OP_WRITE, 0, 1, rigs[0]->out + i * 512);
	}
	gyre_nvme_group_get_wait(group, &wait);
	CHECK_EQUAL(wait.deadline, 0);
	CHECK_EQUAL(gyre_nvme_group_poll(group, gyre_clock()), 6);
	gyre_nvme_group_get_wait(group, &wait);
	CHECK_EQUAL(wait.deadline, GYRE_NEVER);
	gyre_nvme_group_destroy(group);
	for (size_t i = 6; i--;) {
		CHECK(!memcmp(rigs[i]->model->ns->data, rigs[0]->out + i * 512, 512));
		rig_destroy(rigs[i]);
	}
}

TEST(addresses_are_handed_out_lowest_first_aligned_and_only_once)
{
	struct range_set set = { 0 };
	struct range within = { 100, 999 };
	uint64_t start;

	CHECK_EQUAL(range_set_claim(&set, 200, 100), 0);
	CHECK_EQUAL(range_set_claim(&set, 299, 1), -EEXIST);
	CHECK_EQUAL(range_set_claim(&set, 0, 201), -EEXIST);
	CHECK(!range_set_alloc(&set, within, 73, 64, &start) && start == 320);
	CHECK(!range_set_alloc(&set, within, 72, 64, &start) && start == 128);
	CHECK_EQUAL(range_set_alloc(&set, within, 553, 64, &start), -ENOSPC);
	CHECK_EQUAL(
		range_set_alloc(&set, (struct range){ UINT64_MAX - 9, UINT64_MAX }, 1, 64, &start),
		-ENOSPC);
	range_set_release(&set, 200);
	range_set_release(&set, 320);
	CHECK(!range_set_alloc(&set, within, 800, 1, &start) && start == 200);
	range_set_release(&set, 128);
	range_set_release(&set, 200);
	CHECK(!set.taken);
}

TEST(an_old_controller_is_asked_only_for_the_pages_that_its_version_has)
{
	for (unsigned int minor = 0; minor <= 3; minor++) {
		struct rig *rig = rig_create(NULL);
		uint32_t *nsids;
		size_t count;

		rig->identity->ver = GYRE_NVME_VERSION(1, minor, 0);
		model_format(rig->model, MODEL_NAMESPACES, 64, MODEL_512, 0);
		rig_attach(rig);
		REQUIRE(!gyre_nvme_ctrlr_list_ns(rig->ctrlr, &nsids, &count, NULL));
		CHECK(count == 2 && nsids[0] == 1 && nsids[1] == MODEL_NAMESPACES);
		free(nsids);
		rig_round_trip(rig, 0, 8, 0);
		rig_destroy(rig);
	}
}

TEST(a_drive_that_reads_a_whole_page_of_ranges_can_deallocate)
{
	struct rig *rig = rig_create(NULL);

	rig->model->reads_all_ranges = true;
	rig_attach(rig);
	rig_round_trip(rig, 0, 8, 0);
	CHECK_EQUAL(rig_transfer(rig, GYRE_NVME_OP_DEALLOCATE, 0, 8, NULL, NULL), 0);
	CHECK(gyre_is_zero(rig->model->ns->data, (size_t)8 * 512));
	rig_destroy(rig);
}

TEST(ranges_reach_the_controller_by_sgl_too)
{
	struct rig *rig = rig_create(NULL);

	rig->options.data_pointer = GYRE_NVME_POINTER_SGL;
	rig_attach(rig);
	rig_round_trip(rig, 0, 8, 0);
	CHECK_EQUAL(rig_transfer(rig, GYRE_NVME_OP_DEALLOCATE, 0, 8, NULL, NULL), 0);
	CHECK(gyre_is_zero(rig->model->ns->data, (size_t)8 * 512));
	rig_destroy(rig);
}
