/* The options of SPDK's buffer and accelerator layers, which every saved config holds. */
#include "method.h"
#include "reactor/buffer.h"

struct iobuf_args {
	uint32_t small_pool_count, large_pool_count, small_bufsize, large_bufsize;
};

static const struct gyre_param iobuf_params[] = {
	GYRE_PARAM(struct iobuf_args, small_pool_count, "", "Counts small_bufsize towards the cap",
		   .def = 8192),
	GYRE_PARAM(struct iobuf_args, large_pool_count, "", "Counts large_bufsize towards the cap",
		   .def = 1024),
	GYRE_PARAM(struct iobuf_args, small_bufsize, "", "Bytes in a small buffer", .def = 8192,
		   .max = 1 << 30),
	GYRE_PARAM(struct iobuf_args, large_bufsize, "", "Bytes in a large buffer", .def = 135168,
		   .max = 1 << 30),
	GYRE_TUNING(enable_numa, "", false),
	{ 0 },
};

static int rpc_set_iobuf(struct gyre_call *call, void *args, struct gyre_error *err)
{
	const struct iobuf_args *pools = args;

	buffers_set_limit((uint64_t)pools->small_pool_count * pools->small_bufsize +
			  (uint64_t)pools->large_pool_count * pools->large_bufsize);
	return 0;
}

GYRE_METHOD(iobuf_set_options, rpc_set_iobuf, iobuf_params,
	    "Caps the I/O buffer pools, which grow on demand, at the total of these buffers",
	    .options_section = "iobuf");

static const struct gyre_param accel_params[] = {
	GYRE_TUNING(small_cache_size, "", 128), GYRE_TUNING(large_cache_size, "", 16),
	GYRE_TUNING(task_count, "", 2048),	GYRE_TUNING(sequence_count, "", 2048),
	GYRE_TUNING(buf_count, "", 2048),	{ 0 },
};

GYRE_METHOD(accel_set_options, NULL, accel_params,
	    "Accepted for SPDK's scripts; Gyre has no accelerator framework",
	    .options_section = "accel");
