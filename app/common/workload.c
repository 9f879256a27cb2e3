/* Patterns by name, and setting up a generator for one. */
#include "common/workload.h"
#include "util/parse.h"

#include <gyre/util.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

static const struct {
	const char *name;
	enum generator_order order;
	uint32_t read_percent;
} patterns[] = {
	[PATTERN_READ] = { "read", GENERATOR_SEQUENTIAL, 100 },
	[PATTERN_WRITE] = { "write", GENERATOR_SEQUENTIAL, 0 },
	[PATTERN_RANDREAD] = { "randread", GENERATOR_UNIFORM, 100 },
	[PATTERN_RANDWRITE] = { "randwrite", GENERATOR_UNIFORM, 0 },
	[PATTERN_RW] = { "rw", GENERATOR_SEQUENTIAL, 50 },
	[PATTERN_RANDRW] = { "randrw", GENERATOR_UNIFORM, 50 },
	[PATTERN_VERIFY] = { "verify", GENERATOR_SEQUENTIAL, 0 },
	[PATTERN_RESET] = { "reset", GENERATOR_SEQUENTIAL, 0 },
	[PATTERN_UNMAP] = { "unmap", GENERATOR_SEQUENTIAL, 0 },
	[PATTERN_FLUSH] = { "flush", GENERATOR_SEQUENTIAL, 0 },
	[PATTERN_WRITE_ZEROES] = { "write_zeroes", GENERATOR_SEQUENTIAL, 0 },
};

int pattern_parse(const char *text, enum pattern last, enum pattern *pattern,
		  struct gyre_error *err)
{
	char names[128] = "";
	int length = 0;

	for (enum pattern each = PATTERN_READ; each <= last; each++) {
		if (!strcasecmp(text, patterns[each].name)) {
			*pattern = each;
			return 0;
		}
		length += snprintf(names + length, sizeof(names) - length, "%s%s",
				   length ? ", " : "", patterns[each].name);
	}
	return gyre_fail(err, -EINVAL, "\"%s\" is not one of %s", text, names);
}

const char *pattern_name(enum pattern pattern)
{
	return patterns[pattern].name;
}

int io_size_parse(const char *text, uint32_t *io_size, struct gyre_error *err)
{
	uint64_t bytes;
	int rc = parse_size(text, &bytes, err);

	if (rc)
		return rc;
	if (!bytes || bytes > WORKLOAD_MAX_IO_SIZE)
		return gyre_fail(err, -EINVAL, "%s is not between 1 byte and 1 GiB", text);
	*io_size = bytes;
	return 0;
}

uint32_t workload_read_percent(const struct workload *workload)
{
	if (pattern_is_mixed(workload->pattern) && workload->read_percent != WORKLOAD_NO_MIX)
		return workload->read_percent;
	return patterns[workload->pattern].read_percent;
}

int workload_check_device(const struct workload *workload, const char *name, uint32_t block_size,
			  uint64_t blocks, struct gyre_error *err)
{
	if (workload->io_size % block_size)
		return gyre_fail(err, -EINVAL,
				 "I/O size (-o) %u is not a multiple of the %u-byte blocks of %s",
				 workload->io_size, block_size, name);
	if (workload->io_size / block_size > blocks)
		return gyre_fail(err, -EINVAL,
				 "I/O size (-o) %u is more than the %" PRIu64
				 " bytes to be tested on %s",
				 workload->io_size, blocks * block_size, name);
	return 0;
}

void generator_init(struct generator *generator, const struct workload *workload,
		    uint32_t block_size, uint64_t first_block, uint64_t blocks)
{
	uint32_t io_blocks = workload->io_size / block_size;

	*generator = (struct generator){
		.random = random_seed(),
		.first_block = first_block,
		.slots = blocks / io_blocks,
		.io_blocks = io_blocks,
		.read_threshold = (workload_read_percent(workload) << GENERATOR_MIX_BITS) / 100,
		.order = patterns[workload->pattern].order,
	};
	if (generator->order == GENERATOR_UNIFORM && workload->zipf_theta > 0) {
		generator->order = GENERATOR_ZIPF;
		zipf_init(&generator->zipf, generator->slots, workload->zipf_theta);
	}
}
