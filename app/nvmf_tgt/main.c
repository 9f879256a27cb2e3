/* The daemon, which iscsi_tgt and vhost also name. */
#include "common/app.h"
#include "common/service.h"
#include "export.h"
#include "vhost/socket_dir.h"

static struct gyre_strings exports;
static struct export_address address = { "127.0.0.1", 4420 };
static bool has_address;

static int parse_listen(const char *text, void *variable, struct gyre_error *err)
{
	has_address = true;
	return export_parse_address(text, variable, err);
}

static int parse_socket_dir(const char *text, void *variable, struct gyre_error *err)
{
	return vhost_set_socket_dir(text, err);
}

static const struct app_option options[] = {
	APP_OPTION("--export", "FILE|ram:SIZE", &exports,
		   "serve a file, a block device or a new RAM disk to any host; may be repeated"),
	APP_OPTION("--listen", "ADDR:PORT", &address,
		   "where to serve the exports; default: 127.0.0.1:4420; port 0 picks a free one",
		   .parse = parse_listen),
	APP_OPTION("-S --socket-dir", "DIR", NULL,
		   "where vhost controllers put their sockets; default: the working directory",
		   .parse = parse_socket_dir),
	{ 0 },
};

static const struct app_command command = {
	.name = "nvmf_tgt",
	.summary = "Serves block devices over NVMe-oF, iSCSI and vhost, until SIGINT or SIGTERM.",
	.epilog = "Examples:\n"
		  "  nvmf_tgt --export ram:1G\n"
		  "  nvmf_tgt --export disk.img --listen 0.0.0.0:4420\n"
		  "  nvmf_tgt -m 0x3 -c target.json\n"
		  "  nvmf_tgt --state target.state --http 127.0.0.1:9420",
	.tables = { options, app_options, app_service_options },
};

static int configure(struct gyre_error *err)
{
	return export_all(&exports, &address, err);
}

int main(int argc, char **argv)
{
	struct gyre_error err;
	int rc;

	app_parse(&command, argc, argv);
	if (has_address && !exports.count)
		app_usage_error("--listen needs an --export to serve");
	if (exports.count) {
		app_settings.configure = configure;
		app_settings.rpc_optional = true;
	}

	rc = app_start(&err);
	if (!rc)
		app_wait_for_stop(GYRE_NEVER);
	return app_finish(app_start_was_stopped(rc) ? 0 : rc, &err);
}
