/* What the tests of dedup and the write log share. */
#include "layer_support.h"

#include <stdio.h>

int64_t rpc_number(const char *method, const char *name, const char *key)
{
	struct gyre_json *reply;
	char params[128];
	int64_t number;

	snprintf(params, sizeof(params), "{\"name\": \"%s\"}", name);
	REQUIRE(!gyre_rpc_call(method, params, &reply, NULL));
	REQUIRE(gyre_json_as_int(gyre_json_get(reply, key), &number));
	gyre_json_free(reply);
	return number;
}

bool bdev_exists(const char *name)
{
	GYRE_CONTROL_SCOPE;

	return gyre_bdev_find(name, NULL);
}

void page_fill(void *page, uint64_t content)
{
	for (size_t i = 0; i < PAGE / sizeof(content); i++)
		((uint64_t *)page)[i] = content * (2 * i + 1);
}

static uint16_t page_run(struct gyre_bdev_handle *handle, unsigned int op, uint64_t page,
			 uint64_t content)
{
	uint32_t scale = PAGE / gyre_bdev_get_info(gyre_bdev_of(handle))->block_size;
	uint64_t data[PAGE / sizeof(uint64_t)];

	page_fill(data, content);
	return bdev_run(handle, op, 0, page * scale, scale, data);
}

uint16_t page_write(struct gyre_bdev_handle *handle, uint64_t page, uint64_t content)
{
	return page_run(handle, GYRE_BDEV_WRITE, page, content);
}

bool page_holds(struct gyre_bdev_handle *handle, uint64_t page, uint64_t content)
{
	return !page_run(handle, GYRE_BDEV_COMPARE, page, content);
}

size_t bit_after(size_t bit, size_t stride)
{
	return bit + (is_long_form() ? 1 : stride);
}
