/* blob_tool: picks a command, and brings up as much of the device as that needs. */
#include "common/app.h"
#include "common/front_ends.h"
#include "tool.h"

#include <fcntl.h>
#include <gyre/bdev_layer.h>
#include <gyre/json.h>
#include <gyre/log.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#define DISK "Disk"

static int delete_file(const struct job *job, struct gyre_error *err)
{
	return gyre_fs_delete(job->fs, job->operands[0], err);
}

static const struct verb {
	const char *name;
	unsigned int operands;
	const char *usage;
	bool formats, writes, needs_files;
	int (*run)(const struct job *job, struct gyre_error *err);
} verbs[] = {
	{ "check", 0, "DEVICE", .run = show_check },
	{ "list", 0, "DEVICE", .run = show_list },
	{ "format", 0, "DEVICE", .formats = true, .writes = true, .run = show_check },
	{ "put", 2, "DEVICE PATH NAME", .writes = true, .needs_files = true, .run = copy_in },
	{ "get", 2, "DEVICE NAME PATH", .needs_files = true, .run = copy_out },
	{ "delete", 1, "DEVICE NAME", .writes = true, .needs_files = true, .run = delete_file },
};

static struct gyre_strings operands;
static const char *config;
static uint32_t cluster_size = 1 << 20, block_size;
static struct job job;
static const struct verb *verb;
static const char *bdev_name;
static struct gyre_bdev_handle *base;

static const struct app_option options[] = {
	APP_OPTION("-c --json", "FILE", &config, "load this config; DEVICE is one of its bdevs"),
	APP_OPTION("-f --force", NULL, &job.force, "format over other data, or replace a file"),
	APP_OPTION("--cluster-size", "SIZE", &cluster_size, "for format; default: 1M",
		   .is_size = true, .min = 4096, .max = 1 << 30),
	APP_OPTION("--block-size", "SIZE", &block_size, "of a DEVICE that is a file",
		   .is_size = true),
	{ 0 },
};

static const struct app_command command = {
	.name = "blob_tool",
	.summary = "Works on a blobstore that nothing else is using, in a file or on a device.",
	.epilog = "Commands:\n"
		  "  check DEVICE            verify all metadata, and write nothing\n"
		  "  list DEVICE             show each volume, file or other blob\n"
		  "  format DEVICE           make an empty store for files\n"
		  "  put DEVICE PATH NAME    copy a file in\n"
		  "  get DEVICE NAME PATH    copy a file out\n"
		  "  delete DEVICE NAME      delete a file",
	.tables = { options },
	.operands = &operands,
	.operands_name = "COMMAND DEVICE [ARGUMENT...]",
};

/* Every aio and uring bdev holds a shared lock. This one's descriptor stays open for the same. */
static int check_unused(const char *path, struct gyre_error *err)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

	if (fd < 0)
		return gyre_fail_errno(err, "cannot open %s", path);
	if (flock(fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
		return gyre_fail(err, -EBUSY, "another program is using %s", path);
	flock(fd, LOCK_SH | LOCK_NB);
	return 0;
}

static int make_disk(const char *path, bool writes, struct gyre_error *err)
{
	struct gyre_json_writer *writer = gyre_json_writer_create();
	char *params;
	int rc;

	if (!writer)
		return gyre_fail_nomem(err);
	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "name", DISK);
	gyre_json_string(writer, "filename", path);
	gyre_json_uint(writer, "block_size", block_size);
	gyre_json_bool(writer, "readonly", !writes);
	gyre_json_end(writer);
	params = gyre_json_writer_finish(writer);
	rc = params ? gyre_rpc_call("bdev_aio_create", params, NULL, err) : gyre_fail_nomem(err);
	free(params);
	return rc;
}

static int run_on_store(struct gyre_error *err)
{
	struct gyre_blob_store_info info = { .size = sizeof(info) };
	int rc;

	gyre_control_lock();
	gyre_blob_store_get_info(job.store, &info);
	gyre_control_unlock();
	if (!verb->needs_files && strcmp(info.type, GYRE_FS_TYPE) != 0)
		return verb->run(&job, err);
	rc = gyre_fs_mount(job.store, &job.fs, err);
	if (rc)
		return rc;
	rc = verb->run(&job, err);
	return gyre_fs_unmount(job.fs, rc ? NULL : err) ?: rc;
}

static int open_base(struct gyre_error *err)
{
	const struct gyre_bdev_open_options open_options = { .size = sizeof(open_options),
							     .write = verb->writes,
							     .exclusive = true };

	return base ? 0 : gyre_bdev_open(bdev_name, &open_options, &base, err);
}

/* A config can turn examine on again, and that passes over a bdev that is claimed. */
static void claim_first(struct gyre_bdev *bdev)
{
	if (bdev == gyre_bdev_find(bdev_name, NULL))
		open_base(NULL);
}

static int run_on_base(struct gyre_error *err)
{
	const struct gyre_blob_store_options format = { .size = sizeof(format),
							.type = GYRE_FS_TYPE,
							.cluster_size = cluster_size,
							.force = job.force };
	int rc = verb->formats ? gyre_blob_store_format(base, &format, &job.store, err)
			       : gyre_blob_store_load(base, NULL, &job.store, err);

	if (rc)
		return rc;
	rc = run_on_store(err);
	return gyre_blob_store_unload(job.store, rc ? NULL : err) ?: rc;
}

static int run(const char *device, struct gyre_error *err)
{
	const struct gyre_config_options only_bdevs = { .size = sizeof(only_bdevs),
							.skip = CONFIG_FRONT_ENDS };
	const struct gyre_bdev_examiner claimer = { sizeof(claimer), .appeared = claim_first };
	/* Examine would load a volume store, and might write to it. */
	int rc = gyre_rpc_call("bdev_set_options", "{\"bdev_auto_examine\": false}", NULL, err);

	job.image = config ? NULL : device;
	bdev_name = config ? device : DISK;
	gyre_bdev_add_examiner(&claimer);
	if (!rc && config)
		rc = gyre_config_load(config, &only_bdevs, err);
	else if (!rc)
		rc = check_unused(device, err) ?: make_disk(device, verb->writes, err);
	rc = rc ?: open_base(err) ?: run_on_base(err);
	return gyre_bdev_close(base, rc ? NULL : err) ?: rc;
}

int main(int argc, char **argv)
{
	struct gyre_error err;
	int rc;

	app_parse(&command, argc, argv);
	for (size_t i = 0; operands.count && i < GYRE_ARRAY_SIZE(verbs); i++)
		if (!strcmp(operands.items[0], verbs[i].name))
			verb = &verbs[i];
	if (!verb)
		app_usage_error("the command must be check, list, format, put, get or delete");
	if (operands.count != 2 + verb->operands)
		app_usage_error("%s takes %s", verb->name, verb->usage);
	job.operands = (const char *const *)operands.items + 2;
	gyre_log_set_level(GYRE_LOG_STDERR, GYRE_LOG_WARNING);
	rc = app_process_init(&err) ?: gyre_reactors_start(NULL, &err);
	return app_finish(rc ?: run(operands.items[1], &err), &err);
}
