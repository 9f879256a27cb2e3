/* The null bdev, which discards writes and reads as zeroes, and its methods. */
#include <gyre/bdev_module.h>
#include <inttypes.h>

#define MIB (1u << 20)

struct null_args {
	const char *name;
	uint64_t num_blocks;
	uint32_t block_size, physical_block_size;
	struct gyre_uuid uuid;
	struct gyre_dif_format format; /* its metadata is always interleaved */
};

/* Apart, so that the requests that touch no data pay for no stack frame. */
static __attribute__((noinline)) void null_transfer(const struct gyre_bdev_info *info,
						    struct gyre_bdev_request *request)
{
	const struct gyre_dif_blocks blocks = { request->iov, NULL, request->blocks };
	struct gyre_iov_cursor data = { request->iov, 0 };
	uint16_t status = GYRE_STATUS_SUCCESS;

	if (request->op == GYRE_BDEV_READ)
		gyre_iov_zero(&data, request->blocks * info->block_size);
	if (info->dif.type) {
		const struct gyre_dif_tags tags = gyre_bdev_dif_tags(info, request);

		if (request->op == GYRE_BDEV_READ)
			gyre_dif_generate(&info->dif, &blocks, &tags);
		else if (request->op == GYRE_BDEV_WRITE)
			status = gyre_dif_verify(&info->dif, &blocks, &tags);
	}
	gyre_bdev_complete(request, status);
}

static void null_submit(void *bdev, void *core, struct gyre_bdev_request *request)
{
	const struct gyre_bdev_info *info = gyre_bdev_get_info(bdev);

	if (request->flags & GYRE_BDEV_BORROW) {
		request->loan = gyre_bdev_zeroes();
	} else if (request->op == GYRE_BDEV_READ || info->dif.type) {
		null_transfer(info, request);
		return;
	}
	gyre_bdev_complete(request, GYRE_STATUS_SUCCESS);
}

static void null_save(void *device, const struct gyre_bdev *bdev, struct gyre_json_writer *writer)
{
	const struct gyre_bdev_info *info = gyre_bdev_get_info(bdev);
	const struct null_args args = { info->name,	     gyre_bdev_blocks(bdev),
					info->dif.data_size, info->physical_block_size,
					info->uuid,	     info->dif };

	gyre_rpc_save_call(writer, "bdev_null_create", &args);
}

static const struct gyre_bdev_driver null_driver = {
	.size = sizeof(null_driver),
	.name = "null",
	.shortcuts = GYRE_BDEV_CONSUMES_WRITES | GYRE_BDEV_LENDS_READS | GYRE_BDEV_LENDS_IMMUTABLE,
	.submit = null_submit,
	.save = null_save,
	.starts_blank = true,
};

static const struct gyre_param create_params[] = {
	GYRE_PARAM(struct null_args, name, "name", "The bdev's name", .required = true),
	GYRE_PARAM(struct null_args, num_blocks, "total_size MiB/block_size", "Its size",
		   .required = true, .min = 1),
	GYRE_PARAM(struct null_args, block_size, "block_size", "Bytes per block, a multiple of 512",
		   .required = true, .min = 512),
	GYRE_PARAM(struct null_args, physical_block_size, "-p",
		   "Bytes per physical block; 0 for block_size"),
	GYRE_PARAM(struct null_args, uuid, "-u", "Its UUID, in place of a random one"),
	GYRE_INCLUDE(struct null_args, format, gyre_bdev_format_params),
	GYRE_TUNING(preferred_write_alignment, "-a", 0),
	GYRE_TUNING(preferred_write_granularity, "-g", 0),
	GYRE_TUNING(optimal_write_size, "-s", 0),
	GYRE_TUNING(preferred_unmap_alignment, "-c", 0),
	GYRE_TUNING(preferred_unmap_granularity, "-r", 0),
	{ 0 },
};

static int rpc_create(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	struct null_args *args = arg;
	struct gyre_bdev_info info = {
		.size = sizeof(info),
		.name = args->name,
		.product = "Null disk",
		.uuid = args->uuid,
		.block_size = args->block_size,
		.physical_block_size = args->physical_block_size,
		.unmap_zeroes = true,
		.ops = GYRE_BDEV_OP_BIT(GYRE_BDEV_READ) | GYRE_BDEV_OP_BIT(GYRE_BDEV_WRITE) |
		       GYRE_BDEV_OP_BIT(GYRE_BDEV_UNMAP) | GYRE_BDEV_OP_BIT(GYRE_BDEV_WRITE_ZEROES),
	};

	args->format.interleaved = true;
	gyre_bdev_set_format(&info, &args->format);
	gyre_json_string(gyre_call_result(call), NULL, args->name);
	return gyre_bdev_register(&null_driver, NULL, &info, args->num_blocks, NULL, err);
}

GYRE_METHOD(bdev_null_create, rpc_create, create_params,
	    "Creates a bdev that discards writes and reads as zeroes",
	    .old_name = "construct_null_bdev", .print = GYRE_PRINT_TEXT);

struct resize_args {
	const char *name;
	uint64_t new_size;
};

static const struct gyre_param resize_params[] = {
	GYRE_PARAM(struct resize_args, name, "name", "The null bdev", .required = true),
	GYRE_PARAM(struct resize_args, new_size, "new_size", "Its new size in MiB",
		   .required = true, .min = 1, .max = UINT64_MAX / MIB),
	{ 0 },
};

static int rpc_resize(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct resize_args *args = arg;
	struct gyre_bdev *bdev = gyre_bdev_find_of(&null_driver, args->name, err);
	uint64_t block_size;

	if (!bdev)
		return -ENODEV;
	block_size = gyre_bdev_get_info(bdev)->dif.data_size;
	if (args->new_size * MIB / block_size < gyre_bdev_blocks(bdev))
		return gyre_fail(err, -EINVAL,
				 "new_size %" PRIu64 " MiB is less than the present %" PRIu64
				 " bytes; a null bdev only grows",
				 args->new_size, gyre_bdev_blocks(bdev) * block_size);
	return gyre_bdev_resize(bdev, args->new_size * MIB / block_size, err);
}

GYRE_METHOD(bdev_null_resize, rpc_resize, resize_params, "Makes a null bdev larger",
	    .print = GYRE_PRINT_JSON);

GYRE_BDEV_DELETE_METHOD(bdev_null_delete, null_driver, "Deletes a null bdev");
