/* The methods that create and delete malloc bdevs. */
#include "disk.h"

#include <gyre/rpc.h>
#include <stdio.h>

static const struct gyre_param create_params[] = {
	GYRE_PARAM(struct malloc_args, name, "-b", "The bdev's name, in place of MallocN",
		   .min = 1),
	GYRE_PARAM(struct malloc_args, num_blocks, "total_size MiB/block_size", "Its size",
		   .required = true, .min = 1),
	GYRE_PARAM(struct malloc_args, block_size, "block_size",
		   "Bytes per block, a multiple of 512", .required = true, .min = 512),
	GYRE_PARAM(struct malloc_args, physical_block_size, "-p",
		   "Bytes per physical block; 0 for block_size"),
	GYRE_PARAM(struct malloc_args, uuid, "-u", "Its UUID, in place of a random one"),
	GYRE_PARAM(struct malloc_args, numa_id, "-n", "The NUMA node to prefer; -1 for any",
		   .def = GYRE_ANY_NODE, .min = GYRE_ANY_NODE, .max = 1023),
	GYRE_TUNING(optimal_io_boundary, "-o", 0),
	GYRE_INCLUDE(struct malloc_args, format, gyre_bdev_format_params),
	GYRE_PARAM(struct malloc_args, format.interleaved, "-i",
		   "Put each block's metadata after its data, not in a buffer of its own",
		   .name = "md_interleave"),
	{ 0 },
};

static int rpc_create(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	static unsigned int next_number;
	struct malloc_args args = *(struct malloc_args *)arg;
	unsigned int first = next_number, number = first;
	char name[24];
	int rc;

	while (!args.name) {
		snprintf(name, sizeof(name), "Malloc%u", number++);
		if (!gyre_bdev_find(name, NULL))
			args.name = name;
	}
	next_number = number; /* before the wait, in which another call may choose a name */
	rc = malloc_disk_create(&args, err);
	if (rc && next_number == number)
		next_number = first;
	if (rc)
		return rc;
	gyre_json_string(gyre_call_result(call), NULL, args.name);
	return 0;
}

GYRE_METHOD(bdev_malloc_create, rpc_create, create_params, "Creates a bdev in RAM",
	    .old_name = "construct_malloc_bdev", .print = GYRE_PRINT_TEXT);

GYRE_BDEV_DELETE_METHOD(bdev_malloc_delete, malloc_driver, "Deletes a malloc bdev, and its data");
