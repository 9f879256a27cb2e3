/* The flags and the life of the state file and the HTTP server, and notices to systemd. */
#include "service.h"
#include "app.h"
#include "http/http.h"
#include "rpc/program.h"

#include <gyre/log.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static const char *state_path, *http_address, *http_credentials;
static bool no_latency;

const struct app_option app_service_options[] = {
	APP_OPTION("--state", "FILE", &state_path,
		   "save each change here, and restore it at the start; -c only begins a new one"),
	APP_OPTION("--http", "ADDR:PORT", &http_address, "serve /metrics and /healthz here"),
	APP_OPTION("--http-credentials", "FILE", &http_credentials,
		   "serve JSON-RPC by POST too, to each USER:PASSWORD in this private file"),
	APP_OPTION("--http-no-latency", NULL, &no_latency,
		   "do not time every request for the histograms of /metrics"),
	{ 0 },
};

#ifdef GYRE_WITH_HTTP
static struct http_server *http;

static int http_prepare(struct gyre_error *err)
{
	const struct http_options options = {
		.address = http_address,
		.credentials = http_credentials,
		.allowed = app_settings.rpcs_allowed,
		.skip = app_settings.skip_sections,
		.latency = !no_latency,
	};

	return http_server_create(&options, &http, err);
}

static int http_start(struct gyre_error *err)
{
	return http ? http_server_start(http, err) : 0;
}

static void http_stop(void)
{
	http_server_destroy(http);
	http = NULL;
}
#else
static int http_prepare(struct gyre_error *err)
{
	return gyre_fail(
		err, -ENOTSUP,
		"--http is not in this build; install libmicrohttpd-dev, then run ./configure and make");
}

static int http_start(struct gyre_error *err)
{
	return 0;
}

static void http_stop(void)
{
}
#endif

int service_prepare(bool *has_state, struct gyre_error *err)
{
	int rc;

	if (!http_address && (http_credentials || no_latency))
		app_usage_error("%s needs --http",
				http_credentials ? "--http-credentials" : "--http-no-latency");
	*has_state = false;
	rc = state_path ? state_open(state_path, has_state, err) : 0;
	if (!rc && *has_state && (app_settings.config || app_settings.configure))
		gyre_log(GYRE_LOG_NOTICE,
			 "restoring %s, and ignoring %s; remove that file to start afresh",
			 state_path, app_settings.config ?: "the set-up on the command line");
	return rc || !http_address ? rc : http_prepare(err);
}

int service_start(struct gyre_error *err)
{
	int rc = state_path ? state_start(err) : 0;

	return rc ? rc : http_start(err);
}

void service_notify(const char *message)
{
	const char *path = getenv("NOTIFY_SOCKET");
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t length = path ? strlen(path) : 0;
	int fd;

	if (!length)
		return;
	memcpy(address.sun_path, path, GYRE_MIN(length, sizeof(address.sun_path)));
	if (*path == '@')
		address.sun_path[0] = '\0';
	fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	errno = fd < 0 ? errno : ENAMETOOLONG;
	if (fd < 0 || length > sizeof(address.sun_path) ||
	    sendto(fd, message, strlen(message), MSG_NOSIGNAL, (struct sockaddr *)&address,
		   offsetof(struct sockaddr_un, sun_path) + length) < 0)
		gyre_log(GYRE_LOG_WARNING, "cannot send %s to NOTIFY_SOCKET %s: %s", message, path,
			 strerror(errno));
	if (fd >= 0)
		close(fd);
}

void service_stop(void)
{
	http_stop();
	state_close();
}
