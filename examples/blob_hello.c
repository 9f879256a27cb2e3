/*
 * Makes a blobstore on a RAM disk, writes a greeting to a thin blob, takes a snapshot, and writes
 * another. Then it loads the store again, and reads both.
 */
#include <gyre/blob.h>
#include <gyre/rpc.h>
#include <stdio.h>

#define BLOCK_SIZE 4096

/* An open blob is a bdev. This waits for its request; bdev_hello.c shows how not to. */
static int transfer(struct gyre_blob *blob, uint8_t op, char *block, struct gyre_error *err)
{
	const struct gyre_blob_open_options as_bdev =
		GYRE_INIT(gyre_blob_open_options, .name = "Blob");
	const struct gyre_bdev_open_options options =
		GYRE_INIT(gyre_bdev_open_options, .write = op == GYRE_BDEV_WRITE);
	const struct iovec iov = { block, BLOCK_SIZE };
	const struct gyre_bdev_request request =
		GYRE_FILL(gyre_bdev_request, .blocks = 1, .iov = &iov, .iovcnt = 1, .op = op);
	struct gyre_bdev_handle *handle;
	struct gyre_bdev *bdev;
	uint16_t status;
	int rc;

	if ((rc = gyre_blob_open(blob, &as_bdev, &bdev, err)) ||
	    (rc = gyre_bdev_open(as_bdev.name, &options, &handle, err)))
		return rc;
	status = gyre_bdev_execute(handle, &request);
	if ((rc = gyre_bdev_close(handle, err)) || (rc = gyre_bdev_delete(bdev, err)))
		return rc;
	return status ? gyre_fail(err, -EIO, "%s", gyre_status_text(status)) : 0;
}

static int fill(struct gyre_blob_store *store, struct gyre_error *err)
{
	char first[BLOCK_SIZE] = "Hello, world", second[BLOCK_SIZE] = "Hello again";
	struct gyre_blob_attr name = { "name", "greeting", 8 };
	const struct gyre_blob_options options = GYRE_INIT(
		gyre_blob_options, .bytes = 1 << 30, .thin = true, .attrs = &name, .attr_count = 1);
	struct gyre_blob *blob;
	int rc;

	if ((rc = gyre_blob_create(store, &options, &blob, err)) ||
	    (rc = transfer(blob, GYRE_BDEV_WRITE, first, err)))
		return rc;
	name.value = "snapshot";
	rc = gyre_blob_snapshot(blob, &options, NULL, err);
	return rc ? rc : transfer(blob, GYRE_BDEV_WRITE, second, err);
}

static int show(struct gyre_blob_store *store, struct gyre_error *err)
{
	char block[BLOCK_SIZE];
	GYRE_CONTROL_SCOPE;

	for (struct gyre_blob *blob = NULL; (blob = gyre_blob_next(store, blob));) {
		int rc = transfer(blob, GYRE_BDEV_READ, block, err);

		if (rc)
			return rc;
		printf("%s holds: %.80s\n", (const char *)gyre_blob_get_attr(blob, "name")->value,
		       block);
	}
	return 0;
}

static int greet(struct gyre_bdev_handle *disk, struct gyre_error *err)
{
	const struct gyre_blob_store_options options =
		GYRE_INIT(gyre_blob_store_options, .type = "hello");
	struct gyre_blob_store *store;
	int rc = gyre_blob_store_format(disk, &options, &store, err);

	if (rc)
		return rc;
	rc = fill(store, err);
	rc = gyre_blob_store_unload(store, err) ?: rc;
	if (rc || (rc = gyre_blob_store_load(disk, options.type, &store, err)))
		return rc;
	rc = show(store, err);
	return gyre_blob_store_unload(store, err) ?: rc;
}

static int run(struct gyre_error *err)
{
	const char *ram_disk =
		"{\"name\": \"Malloc0\", \"num_blocks\": 4096, \"block_size\": 4096}";
	const struct gyre_bdev_open_options options =
		GYRE_INIT(gyre_bdev_open_options, .write = true, .exclusive = true);
	struct gyre_bdev_handle *disk;
	int rc;

	if ((rc = gyre_rpc_call("bdev_malloc_create", ram_disk, NULL, err)) ||
	    (rc = gyre_bdev_open("Malloc0", &options, &disk, err)))
		return rc;
	rc = greet(disk, err);
	return gyre_bdev_close(disk, err) ?: rc;
}

int main(void)
{
	struct gyre_error err;
	int rc = gyre_reactors_start(NULL, &err);

	if (!rc) {
		rc = run(&err);
		rc = gyre_reactors_stop(&err) ?: rc;
	}
	if (rc)
		fprintf(stderr, "blob_hello: %s\n", err.message);
	return !!rc;
}
