/* Puts each kind of device through the conformance suite. */
#include "conformance.h"
#include "reactor/buffer.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OP(name) GYRE_BDEV_OP_BIT(GYRE_BDEV_##name)

static void conform_strict(struct gyre_bdev_info info)
{
	struct strict_disk disk;

	info.name = "Strict";
	strict_disk_create(&disk, info, CONFORMANCE_SIZE / info.block_size);
	conform((struct subject){ .name = "Strict" });
	CHECK(disk.destroyed);
}

/* This comes first, while the pools are empty. */
TEST(a_device_with_awkward_limits_conforms_with_no_buffers_to_spare)
{
	buffers_set_limit(0);
	conform_strict((struct gyre_bdev_info){ .block_size = 512,
						.ops = BASIC_OPS | OP(FLUSH),
						.volatile_cache = true,
						.alignment = 512,
						.max_segments = 3,
						.max_transfer = 23,
						.boundary = 100 });
	buffers_set_limit(256 << 20);
}

TEST(a_device_that_has_every_operation_in_small_doses_conforms)
{
	conform_strict((struct gyre_bdev_info){ .block_size = 1536,
						.ops = BASIC_OPS | OP(COMPARE) | OP(UNMAP) |
						       OP(WRITE_ZEROES) | OP(FLUSH) | OP(RESET),
						.volatile_cache = true,
						.fua = true,
						.alignment = 4,
						.max_segments = 40,
						.max_transfer = 85,
						.max_unmap = 7,
						.max_write_zeroes = 5 });
}

TEST(a_device_that_takes_one_segment_and_zeroes_by_unmap_conforms)
{
	conform_strict((struct gyre_bdev_info){ .block_size = 4096,
						.ops = BASIC_OPS | OP(UNMAP),
						.unmap_zeroes = true,
						.max_segments = 1,
						.max_unmap = 9 });
}

TEST(malloc_conforms)
{
	rpc_require("bdev_malloc_create", "{'name': 'Ram', 'num_blocks': %u, 'block_size': 512}",
		    CONFORMANCE_SIZE / 512);
	conform((struct subject){ .name = "Ram" });
}

static void grow_null(void *arg)
{
	rpc_require("bdev_null_resize", "{'name': 'Null', 'new_size': 64}");
}

TEST(null_conforms)
{
	rpc_require("bdev_null_create", "{'name': 'Null', 'num_blocks': %u, 'block_size': 4096}",
		    CONFORMANCE_SIZE / 4096);
	conform((struct subject){ .name = "Null", .discards = true, .resize = grow_null });
}

TEST(null_conforms_with_protection_information)
{
	rpc_require(
		"bdev_null_create",
		"{'name': 'Null', 'num_blocks': %u, 'block_size': 4096, 'md_size': 8, 'dif_type': 1}",
		CONFORMANCE_SIZE / 4096);
	conform((struct subject){ .name = "Null", .discards = true, .brief = true });
}

#define NQN "nqn.2016-06.io.spdk:conformance"

static unsigned int free_port(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t size = sizeof(address);
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	REQUIRE(fd >= 0 && !bind(fd, (struct sockaddr *)&address, size));
	REQUIRE(!getsockname(fd, (struct sockaddr *)&address, &size) && !close(fd));
	return ntohs(address.sin_port);
}

TEST(nvme_conforms_over_tcp)
{
	char address[80];

	snprintf(address, sizeof(address),
		 "'trtype': 'tcp', 'traddr': '127.0.0.1', 'trsvcid': '%u'", free_port());
	rpc_require("bdev_malloc_create", "{'name': 'Served', 'num_blocks': %u, 'block_size': 512}",
		    CONFORMANCE_SIZE / 512);
	rpc_require("nvmf_create_transport", "{'trtype': 'tcp'}");
	rpc_require("nvmf_create_subsystem", "{'nqn': '" NQN "', 'allow_any_host': true}");
	rpc_require("nvmf_subsystem_add_ns",
		    "{'nqn': '" NQN "', 'namespace': {'bdev_name': 'Served', 'uuid': '%s'}}",
		    "5b1f6c1e-90a4-4d7b-8c52-0e3d7a9f4b21");
	rpc_require("nvmf_subsystem_add_listener", "{'nqn': '" NQN "', 'listen_address': {%s}}",
		    address);
	rpc_require("bdev_nvme_attach_controller", "{'name': 'Nvme0', 'subnqn': '" NQN "', %s}",
		    address);
	conform((struct subject){ .name = "Nvme0n1", .reset_aborts = true, .brief = true });
	rpc_require("bdev_nvme_detach_controller", "{'name': 'Nvme0'}");
	rpc_require("nvmf_delete_subsystem", "{'nqn': '" NQN "'}");
	bdev_remove("Served");
}

#define LAYER_OFFSET 37

static void layer_submit(void *device, void *core, struct gyre_bdev_request *request)
{
	gyre_bdev_forward(device, request, request->cursor + LAYER_OFFSET);
}

static int layer_destroy(void *device, struct gyre_error *err)
{
	return gyre_bdev_close(device, err);
}

TEST(a_layer_that_forwards_to_an_awkward_device_conforms)
{
	static const struct gyre_bdev_driver driver = {
		.size = sizeof(driver),
		.name = "layer",
		.submit = layer_submit,
		.destroy = layer_destroy,
	};
	const struct gyre_bdev_info info = {
		.size = sizeof(info),
		.name = "Layer",
		.block_size = 512,
		.max_transfer = 200,
		.ops = BASIC_OPS | OP(COMPARE) | OP(WRITE_ZEROES),
	};
	struct strict_disk base;

	strict_disk_create(
		&base,
		(struct gyre_bdev_info){
			.name = "Base", .ops = BASIC_OPS, .alignment = 4, .boundary = 64 },
		CONFORMANCE_SIZE / 512 + LAYER_OFFSET);
	memset(base.data, 0x77, LAYER_OFFSET * 512);
	REQUIRE(!gyre_bdev_register(&driver, bdev_open_for_writing("Base"), &info,
				    CONFORMANCE_SIZE / 512, NULL, NULL));
	conform((struct subject){ .name = "Layer" });
	for (size_t i = 0; i < LAYER_OFFSET * 512; i += 512)
		CHECK_EQUAL(base.data[i], 0x77);
	bdev_remove("Base");
}

#if defined(GYRE_WITH_AIO) || defined(GYRE_WITH_URING)

struct file {
	int fd;
	char method[32];
};

static void grow_file(void *arg)
{
	const struct file *file = arg;

	REQUIRE(!ftruncate(file->fd, 2 * CONFORMANCE_SIZE));
	rpc_require(file->method, "{'name': 'File'}");
}

static void conform_file(const char *kind, const char *path, const char *params)
{
	struct file file;

	file_create(path, CONFORMANCE_SIZE);
	file.fd = open(path, O_WRONLY);
	snprintf(file.method, sizeof(file.method), "bdev_%s_create", kind);
	rpc_require(file.method, "{'name': 'File', 'filename': '%s', %s}", path, params);
	unlink(path);
	snprintf(file.method, sizeof(file.method), "bdev_%s_rescan", kind);
	conform((struct subject){ .name = "File", .resize = grow_file, .arg = &file });
	close(file.fd);
}

#endif

#ifdef GYRE_WITH_AIO

TEST(aio_conforms)
{
	conform_file("aio", "conformance.img", "'block_size': 4096");
}

TEST(aio_conforms_with_fallocate)
{
	conform_file("aio", "conformance.img", "'block_size': 512, 'fallocate': true");
}

/* tmpfs does not say what direct I/O needs, so with these blocks it is buffered. */
TEST(aio_conforms_on_worker_threads)
{
	char path[64];

	snprintf(path, sizeof(path), "/dev/shm/gyre-conformance-%d.img", getpid());
	conform_file("aio", path, "'block_size': 512, 'fallocate': true");
}

#endif

#ifdef GYRE_WITH_URING

TEST(uring_conforms)
{
	conform_file("uring", "conformance.img", "'block_size': 512");
}

#endif

static void grow_rbd(void *arg)
{
	rpc_require("bdev_rbd_resize", "{'name': 'Rbd', 'new_size': 32}");
}

static void rbd_conforms(void)
{
	rpc_require("bdev_rbd_create",
		    "{'name': 'Rbd', 'pool_name': 'rbd', 'rbd_name': '%s', 'block_size': 512}",
		    getenv("GYRE_TEST_RBD_IMAGE"));
	conform((struct subject){ .name = "Rbd", .resize = grow_rbd, .brief = true });
}

/* It needs a cluster, so only test/ceph runs it. */
__attribute__((constructor)) static void rbd_conforms_register(void)
{
	if (getenv("GYRE_TEST_RBD_IMAGE"))
		unit_register("rbd_conforms", rbd_conforms);
}
