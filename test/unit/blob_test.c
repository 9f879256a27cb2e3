/* The blobstore's calls, its limits, and its blobs under the conformance suite's loads. */
#include "blob_support.h"
#include "conformance.h"

#include <gyre/bdev_layer.h>
#include <gyre/log.h>
#include <string.h>
#include <unistd.h>

#define KIB	1024ULL
#define MIB	(1024 * KIB)
#define CLUSTER (64 * KIB)
#define BLOCKS	(CLUSTER / 512) /* in a cluster */

static struct gyre_bdev_handle *base;
static struct gyre_blob_store *store;
static char data[CLUSTER];

static void begin_on(const char *name)
{
	gyre_log_set_level(GYRE_LOG_STDERR, GYRE_LOG_DISABLED);
	base = base_open(name, true);
	store = test_store_format(base, CLUSTER);
}

static void begin(unsigned int mib, const char *format)
{
	rpc_require("bdev_malloc_create",
		    "{'name': 'Base', 'num_blocks': %u, 'block_size': 512, %s}", mib * 2048,
		    format);
	begin_on("Base");
}

static void begin_with_4_kib_blocks_and_clusters(void)
{
	rpc_require("bdev_malloc_create",
		    "{'name': 'Base', 'num_blocks': 32768, 'block_size': 4096}");
	base = base_open("Base", true);
	store = test_store_format(base, 4096);
}

static void check_no_cluster_is_lost(void)
{
	GYRE_CONTROL_SCOPE;
	uint64_t owned = 0;

	for (struct gyre_blob *blob = NULL; (blob = gyre_blob_next(store, blob));)
		owned += blob_info(blob).owned_clusters;
	CHECK_EQUAL(owned + test_store_info(store).free_clusters,
		    test_store_info(store).data_clusters);
}

static void reload(void)
{
	uint64_t available;

	REQUIRE(!gyre_blob_store_commit(store, NULL, 0, NULL));
	check_no_cluster_is_lost();
	available = test_store_info(store).free_clusters;
	REQUIRE(!gyre_blob_store_unload(store, NULL));
	REQUIRE(!gyre_blob_store_load(base, "test", &store, NULL));
	CHECK_EQUAL(test_store_info(store).free_clusters, available);
}

static void end(void)
{
	reload();
	REQUIRE(!gyre_blob_store_unload(store, NULL));
	bdev_finish(base);
}

static int delete_blob(struct gyre_blob *blob)
{
	return gyre_blob_store_commit(store, &(struct gyre_blob_change){ .blob = blob }, 1, NULL);
}

static uint16_t fill(struct gyre_bdev_handle *handle, uint64_t lba, uint64_t blocks, char byte)
{
	memset(data, byte, blocks * 512);
	return bdev_run(handle, GYRE_BDEV_WRITE, 0, lba, blocks, data);
}

static bool holds(struct gyre_bdev_handle *handle, uint64_t lba, uint64_t blocks, char byte)
{
	memset(data, ~byte, blocks * 512);
	return !bdev_run(handle, GYRE_BDEV_READ, 0, lba, blocks, data) && data[0] == byte &&
	       !memcmp(data, data + 1, blocks * 512 - 1);
}

TEST(several_attributes_and_a_deletion_are_one_commit)
{
	GYRE_CONTROL_SCOPE;
	struct gyre_blob *old, *new;

	begin(8, "");
	old = blob_make(store, "data", CLUSTER, false);
	new = blob_make(store, "data.tmp", CLUSTER, true);
	struct gyre_blob_change changes[] = { { new, { "name", "data", 4 } },
					      { new, { "empty", "", 0 } },
					      { new, { "brief", "x", 1 } },
					      { new, { "brief", NULL, 0 } },
					      { .blob = old },
					      { old, { "late", "x", 1 } } };

	CHECK_EQUAL(gyre_blob_store_commit(store, changes, 6, NULL), -EINVAL);
	changes[2].attr.size = GYRE_BLOB_ATTR_VALUE_MAX + 1;
	CHECK_EQUAL(gyre_blob_store_commit(store, changes, 5, NULL), -EINVAL);
	changes[2].attr.size = 1;
	REQUIRE(!gyre_blob_open(old, NULL, NULL, NULL));
	CHECK_EQUAL(gyre_blob_store_commit(store, changes, 5, NULL), -EBUSY);
	CHECK_CONTAINS(gyre_blob_get_attr(new, "name")->value, "data.tmp");
	REQUIRE(!gyre_bdev_delete(blob_info(old).bdev, NULL));

	CHECK_EQUAL(gyre_blob_store_commit(store, changes, 5, NULL), 0);
	reload();
	new = gyre_blob_next(store, NULL);
	CHECK(!gyre_blob_next(store, new) && !gyre_blob_get_attr(new, "brief"));
	CHECK(!strcmp(gyre_blob_get_attr(new, "name")->value, "data"));
	CHECK_EQUAL(gyre_blob_get_attr(new, "empty")->size, 0);
	CHECK(!gyre_blob_get_attr(new, "nam") && !gyre_blob_get_attr(new, "names"));
	end();
}

TEST(a_new_cluster_reads_as_zeroes_on_a_base_whose_unmap_keeps_data)
{
	static struct strict_disk disk;

	strict_disk_create(
		&disk,
		(struct gyre_bdev_info){ .name = "Base",
					 .ops = BASIC_OPS | GYRE_BDEV_OP_BIT(GYRE_BDEV_UNMAP) },
		4096);
	memset(disk.data + MIB, 0xee, MIB);
	begin_on("Base");
	for (unsigned int round = 0; round < 4; round++) {
		uint64_t clusters = test_store_info(store).data_clusters;
		struct gyre_blob *blob = blob_make(store, "", clusters * CLUSTER, round % 2);
		struct gyre_bdev_handle *handle = blob_attach(blob, "Blob");

		for (uint64_t lba = 0; lba < clusters * BLOCKS; lba += BLOCKS) {
			CHECK(!fill(handle, lba + 1, 1, 'a'));
			CHECK(holds(handle, lba, 1, 0) && holds(handle, lba + 2, BLOCKS - 2, 0));
			CHECK(!fill(handle, lba, BLOCKS, 'b'));
		}
		bdev_finish(handle);
		REQUIRE(!delete_blob(blob));
	}
	end();
}

TEST(a_full_store_fails_the_write_and_still_unmaps_and_deletes)
{
	struct gyre_blob *blob, *snapshot;
	struct gyre_bdev_handle *handle;
	uint64_t blocks;

	begin(2, "");
	blocks = test_store_info(store).data_clusters * BLOCKS;
	blob = blob_make(store, "", 4 * MIB, true);
	handle = blob_attach(blob, "Blob");
	for (uint64_t lba = 0; lba < blocks; lba += BLOCKS)
		REQUIRE(!fill(handle, lba, BLOCKS, 'a'));
	CHECK_EQUAL(fill(handle, blocks, 1, 'b'), REFUSED(CAPACITY_EXCEEDED));
	CHECK(holds(handle, blocks, 1, 0) && !fill(handle, 0, 1, 'a'));
	CHECK_EQUAL(gyre_blob_inflate(blob, NULL), -ENOSPC);

	REQUIRE(!gyre_blob_snapshot(blob, NULL, &snapshot, NULL));
	CHECK_EQUAL(fill(handle, 0, 1, 'b'), REFUSED(CAPACITY_EXCEEDED));
	CHECK_EQUAL(gyre_blob_decouple(blob, NULL), -ENOSPC);
	CHECK(!bdev_run(handle, GYRE_BDEV_UNMAP, 0, BLOCKS, BLOCKS, NULL));
	CHECK_EQUAL(test_store_info(store).free_clusters, 0);
	CHECK_EQUAL(delete_blob(snapshot), 0);
	CHECK_EQUAL(test_store_info(store).free_clusters, 1);
	CHECK(holds(handle, 0, BLOCKS, 'a') && holds(handle, BLOCKS, BLOCKS, 0));
	CHECK(!fill(handle, blocks, 1, 'b'));
	bdev_finish(handle);
	end();
}

TEST(full_metadata_refuses_more_blobs_but_no_write_and_no_deletion)
{
	struct gyre_bdev_handle *handle;
	struct gyre_blob *blob;

	begin(2, "");
	blob = test_store_fill_metadata(store);
	handle = blob_attach(blob, "Blob");
	/* Backwards, so that each takes a record, and with a checkpoint among the commits. */
	for (uint64_t index = test_store_info(store).data_clusters; index--;)
		CHECK(!bdev_run(handle, GYRE_BDEV_WRITE, GYRE_BDEV_FUA, index * BLOCKS, 1, data));
	bdev_finish(handle);
	CHECK_EQUAL(delete_blob(blob), 0);
	blob_make(store, "", MIB, true);
	end();
}

TEST(one_unmap_gives_back_every_cluster_of_the_largest_blob)
{
	uint64_t blocks = GYRE_BLOB_MAX_CLUSTERS * BLOCKS;
	struct gyre_bdev_handle *handle;
	struct gyre_blob *blob;

	begin(64, "");
	blob = blob_make(store, "", blocks * 512, true);
	CHECK_EQUAL(gyre_blob_resize(blob, blocks * 512 + 1, NULL), -EINVAL);
	handle = blob_attach(blob, "Blob");
	for (uint64_t i = 0; i < 900; i++)
		REQUIRE(!fill(handle, i * (blocks / 900) + 1, 1, 'a'));
	CHECK_EQUAL(blob_info(blob).owned_clusters, 900);
	CHECK(!bdev_run(handle, GYRE_BDEV_UNMAP, 0, 2, blocks - 2, NULL));
	CHECK_EQUAL(test_store_info(store).free_clusters, test_store_info(store).data_clusters - 1);
	CHECK(holds(handle, 1, 1, 'a') && holds(handle, blocks / 900 + 1, 1, 0));
	bdev_finish(handle);
	end();
}

struct late_request {
	struct gyre_bdev_request request;
	struct gyre_bdev_handle *handle;
	atomic_bool done;
};

static void late_done(struct gyre_bdev_request *request)
{
	gyre_container_of(request, struct late_request, request)->done = true;
	gyre_control_notify();
}

static int late_submit(void *arg)
{
	struct late_request *late = arg;

	late->request.done = late_done;
	gyre_bdev_submit(late->handle, &late->request);
	return 0;
}

static uint64_t seen_at_base(unsigned int op)
{
	struct gyre_bdev_stats stats = { .size = sizeof(stats) };

	gyre_bdev_get_stats(gyre_bdev_of(base), GYRE_BDEV_ALL_CORES, &stats);
	return stats.op[op].ops;
}

TEST(a_cluster_is_not_free_while_a_write_to_it_is_still_below)
{
	const struct iovec iov = { data, 512 };
	struct late_request write = {
		.request = { .op = GYRE_BDEV_WRITE, .blocks = 1, .iov = &iov, .iovcnt = 1 }
	};
	struct late_request unmap = { .request = { .op = GYRE_BDEV_UNMAP, .blocks = BLOCKS } };
	struct gyre_bdev_pause *pause;
	struct gyre_blob *blob;
	uint64_t clusters, unmaps;

	begin(2, "");
	unmaps = seen_at_base(GYRE_BDEV_UNMAP);
	clusters = test_store_info(store).data_clusters;
	blob = blob_make(store, "", CLUSTER, true);
	write.handle = unmap.handle = blob_attach(blob, "Blob");
	/* One block of the first cluster, so that the commit is not held. */
	REQUIRE(!gyre_bdev_quiesce(gyre_bdev_of(base), 4096 - clusters * BLOCKS, 1, &pause, NULL));
	gyre_run_on(0, late_submit, &write);
	gyre_run_on(0, late_submit, &unmap);
	while (blob_info(blob).owned_clusters)
		usleep(100);
	for (unsigned int i = 0; i < 20; i++)
		gyre_run_on_all(NULL, NULL);
	CHECK(!write.done && !unmap.done && seen_at_base(GYRE_BDEV_UNMAP) == unmaps);
	CHECK_EQUAL(test_store_info(store).free_clusters, clusters - 1);
	gyre_bdev_resume(pause);
	AWAIT(write.done && unmap.done);
	CHECK_EQUAL(test_store_info(store).free_clusters, clusters);
	bdev_finish(write.handle);
	end();
}

struct late_decouple {
	struct gyre_work work;
	struct gyre_blob *blob;
	atomic_int result; /* 1 until it has one */
};

static void decouple_later(struct gyre_work *work)
{
	struct late_decouple *late = gyre_container_of(work, struct late_decouple, work);

	late->result = gyre_blob_decouple(late->blob, NULL);
	gyre_control_notify();
}

/* The unmap uncovers its parent's marks of zeroes, which the blob then has to take over. */
TEST(an_unmap_during_a_decoupling_does_not_overfill_the_metadata)
{
	struct late_request unmap = {
		.request = { .op = GYRE_BDEV_UNMAP, .lba = 4 * BLOCKS, .blocks = 8 * BLOCKS }
	};
	struct late_decouple decouple = { .work.fn = decouple_later, .result = 1 };
	struct gyre_bdev_pause *pause;
	struct gyre_blob *last;
	uint64_t reads;

	begin(4, "");
	decouple.blob = blob_make(store, "", 12 * CLUSTER, false);
	unmap.handle = blob_attach(decouple.blob, "Blob");
	REQUIRE(!gyre_blob_snapshot(decouple.blob, NULL, NULL, NULL));
	for (uint64_t index = 0; index < 4; index++)
		REQUIRE(!fill(unmap.handle, index * BLOCKS, 1, 'a'));
	REQUIRE(!gyre_bdev_execute(unmap.handle, &unmap.request));
	REQUIRE(!gyre_blob_snapshot(decouple.blob, NULL, NULL, NULL));
	for (uint64_t index = 4; index < 12; index++)
		REQUIRE(!fill(unmap.handle, index * BLOCKS, 1, 'b'));
	last = test_store_fill_metadata(store);

	reads = seen_at_base(GYRE_BDEV_READ);
	REQUIRE(!gyre_bdev_quiesce(gyre_bdev_of(base), 0, UINT64_MAX, &pause, NULL));
	gyre_task_start(&decouple.work);
	while (decouple.result == 1 && seen_at_base(GYRE_BDEV_READ) == reads)
		usleep(100);
	gyre_run_on(0, late_submit, &unmap);
	for (unsigned int i = 0; i < 20; i++)
		gyre_run_on_all(NULL, NULL);
	gyre_bdev_resume(pause);
	AWAIT(unmap.done && decouple.result != 1);
	CHECK(!unmap.request.status && holds(unmap.handle, 4 * BLOCKS, BLOCKS, 0));
	CHECK_EQUAL(delete_blob(last), 0);
	bdev_finish(unmap.handle);
	end();
}

/* Each create maps every cluster with one record, so the log's length says little of its cost. */
TEST(a_store_loads_after_many_blobs_that_each_took_all_of_it)
{
	begin_with_4_kib_blocks_and_clusters();
	for (unsigned int round = 0; round < 20; round++)
		REQUIRE(!delete_blob(
			blob_make(store, "", test_store_info(store).data_clusters * 4096, false)));
	end();
}

/* Under load: changes the blob's family in every way that leaves its data as it is. */
static void churn(void *arg)
{
	struct gyre_blob *blob = arg, *snapshots[3];
	struct gyre_bdev_handle *handle;
	uint64_t blocks = CLUSTER / test_store_info(store).block_size;
	char before[CLUSTER];

	for (unsigned int i = 0; i < GYRE_ARRAY_SIZE(snapshots); i++) {
		REQUIRE(!gyre_blob_snapshot(blob, NULL, &snapshots[i], NULL));
		REQUIRE(!gyre_blob_resize(blob, blob_info(blob).bytes + MIB, NULL));
	}
	handle = blob_attach(snapshots[2], "Snapshot");
	REQUIRE(!bdev_run(handle, GYRE_BDEV_READ, 0, 0, blocks, before));
	REQUIRE(!delete_blob(snapshots[1]));
	REQUIRE(!gyre_blob_decouple(blob, NULL));
	CHECK(!bdev_run(handle, GYRE_BDEV_COMPARE, 0, 0, blocks, before));
	bdev_finish(handle);
	REQUIRE(!delete_blob(snapshots[2]) && !delete_blob(snapshots[0]));
	REQUIRE(!gyre_blob_snapshot(blob, NULL, &snapshots[0], NULL));
	REQUIRE(!gyre_blob_inflate(blob, NULL) && !delete_blob(snapshots[0]));
	REQUIRE(!gyre_blob_snapshot(blob, NULL, &snapshots[0], NULL));
}

static void conform_blob(struct gyre_blob *blob, uint64_t seed)
{
	const struct gyre_blob_open_options options = { .size = sizeof(options), .name = "Blob" };

	REQUIRE(!gyre_blob_open(blob, &options, NULL, NULL));
	conform((struct subject){
		.name = "Blob", .resize = churn, .arg = blob, .seed = seed, .brief = true });
	end();
}

TEST(a_thin_blob_conforms)
{
	begin(128, "");
	conform_blob(blob_make(store, "", CONFORMANCE_SIZE, true), 1);
}

TEST(a_thick_blob_on_a_base_with_protection_conforms)
{
	begin(128, "'md_size': 16, 'dif_type': 1");
	conform_blob(blob_make(store, "", CONFORMANCE_SIZE, false), 2);
}

TEST(a_thin_blob_whose_clusters_are_single_blocks_of_4_kib_conforms)
{
	begin_with_4_kib_blocks_and_clusters();
	conform_blob(blob_make(store, "", CONFORMANCE_SIZE, true), 4);
}

TEST(a_clone_on_a_base_with_limits_that_reorders_conforms)
{
	static struct strict_disk disk;
	struct gyre_blob *parent, *clone;

	strict_disk_create(&disk,
			   (struct gyre_bdev_info){ .name = "Base",
						    .ops = BASIC_OPS |
							   GYRE_BDEV_OP_BIT(GYRE_BDEV_FLUSH) |
							   GYRE_BDEV_OP_BIT(GYRE_BDEV_UNMAP),
						    .volatile_cache = true,
						    .alignment = 512,
						    .max_transfer = 100 },
			   128 * MIB / 512);
	begin_on("Base");
	parent = blob_make(store, "", CONFORMANCE_SIZE, false);
	REQUIRE(!gyre_blob_set_read_only(parent, NULL));
	REQUIRE(!gyre_blob_clone(parent, NULL, &clone, NULL));
	conform_blob(clone, 3);
}
