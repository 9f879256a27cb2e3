/*
 * Writes a greeting to a bdev's first block, and reads it back. Without arguments it uses a RAM
 * disk of its own; "bdev_hello CONFIG BDEV" overwrites the first block of a configured one.
 */
#include <gyre/bdev.h>
#include <gyre/rpc.h>
#include <stdio.h>
#include <string.h>

struct hello {
	struct gyre_bdev_request request;
	struct gyre_bdev_handle *disk;
	struct iovec block;
	bool finished; /* atomic */
};

/* These two run on a reactor, so they never block. */
static void on_done(struct gyre_bdev_request *request)
{
	struct hello *hello = gyre_container_of(request, struct hello, request);

	if (request->op == GYRE_BDEV_WRITE && !request->status) {
		memset(hello->block.iov_base, 0, hello->block.iov_len);
		request->op = GYRE_BDEV_READ;
		gyre_bdev_submit(hello->disk, request);
		return;
	}
	__atomic_store_n(&hello->finished, true, __ATOMIC_RELEASE);
	gyre_control_notify();
}

static int start_write(void *arg)
{
	struct hello *hello = (struct hello *)arg;

	gyre_bdev_submit(hello->disk, &hello->request);
	return 0;
}

static int greet(struct gyre_bdev_handle *disk, struct gyre_error *err)
{
	const struct gyre_bdev_info *info = gyre_bdev_get_info(gyre_bdev_of(disk));
	char *text = (char *)gyre_dma_alloc(info->block_size, 4096, GYRE_ANY_NODE);
	struct hello hello = {
		GYRE_FILL(gyre_bdev_request, .done = on_done, .blocks = 1, .iov = &hello.block,
			  .iovcnt = 1, .op = GYRE_BDEV_WRITE),
		disk,
		{ text, info->block_size },
		false,
	};
	GYRE_CONTROL_SCOPE;

	if (!text)
		return gyre_fail_nomem(err);
	snprintf(text, info->block_size, "Hello, world");
	gyre_run_on(0, start_write, &hello);
	while (!__atomic_load_n(&hello.finished, __ATOMIC_ACQUIRE))
		gyre_control_wait(GYRE_NEVER);

	if (!hello.request.status)
		printf("%s holds: %.80s\n", info->name, text);
	gyre_dma_free(text);
	if (hello.request.status)
		return gyre_fail(err, -EIO, "%s: %s", info->name,
				 gyre_status_text(hello.request.status));
	return 0;
}

static int run(const char *config, const char *name, struct gyre_error *err)
{
	const struct gyre_bdev_open_options options =
		GYRE_INIT(gyre_bdev_open_options, .write = true);
	const char *ram_disk = "{\"name\": \"Malloc0\", \"num_blocks\": 64, \"block_size\": 512}";
	struct gyre_bdev_handle *disk;
	int rc = config ? gyre_config_load(config, NULL, err)
			: gyre_rpc_call("bdev_malloc_create", ram_disk, NULL, err);

	if (!rc)
		rc = gyre_bdev_open(name, &options, &disk, err);
	if (rc)
		return rc;
	rc = greet(disk, err);
	return gyre_bdev_close(disk, err) ?: rc;
}

int main(int argc, char **argv)
{
	struct gyre_error err;
	int rc;

	if (argc != 1 && argc != 3) {
		fprintf(stderr, "usage: bdev_hello [CONFIG BDEV]\n");
		return 2;
	}
	rc = gyre_reactors_start(NULL, &err);
	if (!rc) {
		rc = argc == 3 ? run(argv[1], argv[2], &err) : run(NULL, "Malloc0", &err);
		rc = gyre_reactors_stop(&err) ?: rc;
	}
	if (rc)
		fprintf(stderr, "bdev_hello: %s\n", err.message);
	return !!rc;
}
