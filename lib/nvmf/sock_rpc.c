/* The methods that tune sockets. They are here because lib/sock works without RPC. */
#include "rpc/method.h"
#include "sock/sock.h"

#include <gyre/log.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define IMPL_PARAM(args)                                                                          \
	GYRE_PARAM(args, impl_name, "-i --impl", "One of SPDK's socket layers", .required = true, \
		   .choices = impl_names)

/* SPDK's default. Fixing it would stop the kernel's tuning, and most systems cap it at a tenth. */
#define AUTOMATIC_BUFFER 2097152

enum impl {
	POSIX,
	URING,
	SSL,
};

static const char *const impl_names[] = { "posix", "uring", "ssl", NULL };

struct options_args {
	enum impl impl_name;
	uint32_t recv_buf_size, send_buf_size, zerocopy_threshold, tls_version;
	enum sock_placement enable_placement_id;
	bool enable_zerocopy_send_server;
};

/* What each of SPDK's layers was told. The default layer's are in force. */
static struct sock_options told[SSL + 1] = { [POSIX].zerocopy_threshold = SOCK_ZEROCOPY_THRESHOLD,
					     [URING].zerocopy_threshold = SOCK_ZEROCOPY_THRESHOLD,
					     [SSL].tls = true };
static enum impl default_impl;

static const struct gyre_param sock_set_params[] = {
	IMPL_PARAM(struct options_args),
	GYRE_PARAM(struct options_args, recv_buf_size, "-r",
		   "Bytes in a receive buffer; at 0 or the default, the kernel tunes it",
		   .def = AUTOMATIC_BUFFER, .max = 1 << 30),
	GYRE_PARAM(struct options_args, send_buf_size, "-s", "Bytes in a send buffer, likewise",
		   .def = AUTOMATIC_BUFFER, .max = 1 << 30),
	GYRE_TUNING(enable_recv_pipe, "--recv-pipe --enable-recv-pipe !--disable-recv-pipe ?",
		    true),
	GYRE_TUNING(enable_quickack, "--quickack --enable-quickack !--disable-quickack ?", false),
	GYRE_PARAM(
		struct options_args, enable_placement_id, "-p",
		"Which core a connection goes to: 0 the least loaded, 1 by NAPI id, 2 by incoming CPU",
		.max = SOCK_PLACE_BY_CPU),
	GYRE_PARAM(struct options_args, enable_zerocopy_send_server,
		   "--zerocopy-send-server --enable-zerocopy-send-server "
		   "!--disable-zerocopy-send-server ?",
		   "Send large reads without a copy, except on loopback", .def = true),
	GYRE_TUNING(enable_zerocopy_send_client,
		    "--zerocopy-send-client --enable-zerocopy-send-client "
		    "!--disable-zerocopy-send-client ?",
		    false),
	GYRE_PARAM(struct options_args, zerocopy_threshold, "",
		   "The least read, in bytes, that is sent so; 0 gives 16 KiB"),
	GYRE_PARAM(struct options_args, tls_version, "", "0 or 13, which both mean TLS 1.3"),
	GYRE_UNSUPPORTED(enable_ktls, "--ktls --enable-ktls !--disable-ktls ?", false),
	{ 0 },
};

/* The kernel cuts a size down without a word. */
static uint32_t buffer_size(const char *parameter, uint32_t size, const char *limit)
{
	char path[64], text[32];
	FILE *file;

	if (size == AUTOMATIC_BUFFER)
		return 0;
	snprintf(path, sizeof(path), "/proc/sys/net/core/%s", limit);
	file = fopen(path, "re");
	if (!file)
		return size;
	if (fgets(text, sizeof(text), file) && strtoul(text, NULL, 10) < size)
		gyre_log(GYRE_LOG_WARNING, "%s %u will be cut to %lu; raise the sysctl net.core.%s",
			 parameter, size, strtoul(text, NULL, 10), limit);
	fclose(file);
	return size;
}

static int rpc_set_sock_options(struct gyre_call *call, void *arg, struct gyre_error *err)
{
	const struct options_args *args = arg;
	uint32_t threshold =
		args->zerocopy_threshold ? args->zerocopy_threshold : SOCK_ZEROCOPY_THRESHOLD;

	if (args->tls_version && args->tls_version != 13)
		return gyre_fail(err, -EINVAL,
				 "tls_version %u is not supported; give 13, for TLS 1.3",
				 args->tls_version);
	told[args->impl_name] = (struct sock_options){
		.tls = args->impl_name == SSL,
		.recv_buf_size = buffer_size("recv_buf_size", args->recv_buf_size, "rmem_max"),
		.send_buf_size = buffer_size("send_buf_size", args->send_buf_size, "wmem_max"),
		.zerocopy_threshold = args->enable_zerocopy_send_server ? threshold : 0,
		.placement = args->enable_placement_id,
	};
	sock_options_set(&told[default_impl]);
	return 0;
}

GYRE_METHOD(sock_impl_set_options, rpc_set_sock_options, sock_set_params,
	    "Tunes the listeners and connections that are made from now on",
	    .options_section = "sock", .options_key = "impl_name");

struct name_args {
	const char *impl_name;
};

static const struct gyre_param sock_get_params[] = {
	IMPL_PARAM(struct name_args),
	{ 0 },
};

static int rpc_get_sock_options(struct gyre_call *call, void *args, struct gyre_error *err)
{
	const char *impl = ((struct name_args *)args)->impl_name;
	const struct gyre_json *set = options_find("sock_impl_set_options", impl);
	struct gyre_json_writer *result = gyre_call_result(call);

	gyre_json_begin_object(result, NULL);
	param_for_each(walk, sock_set_params + 1) {
		const struct gyre_json *value = param_find_value(walk.param, set);

		if (value)
			gyre_json_value(result, walk.param->field, value);
		else if (walk.param->def_text)
			json_write_text(result, walk.param->field, walk.param->def_text);
		else if (walk.param->type == GYRE_PARAM_BOOL)
			gyre_json_bool(result, walk.param->field, walk.param->def);
		else
			gyre_json_int(result, walk.param->field, walk.param->def);
	}
	gyre_json_end(result);
	return 0;
}

GYRE_METHOD(sock_impl_get_options, rpc_get_sock_options, sock_get_params,
	    "Gives the options of one of SPDK's socket layers", .print = GYRE_PRINT_JSON);

struct default_args {
	enum impl impl_name;
};

static const struct gyre_param default_impl_params[] = {
	IMPL_PARAM(struct default_args),
	{ 0 },
};

static int rpc_set_default_impl(struct gyre_call *call, void *args, struct gyre_error *err)
{
	default_impl = ((struct default_args *)args)->impl_name;
	sock_options_set(&told[default_impl]);
	return 0;
}

GYRE_METHOD(
	sock_set_default_impl, rpc_set_default_impl, default_impl_params,
	"Chooses whose options are in force; with ssl, new NVMe/TCP listeners and hosts use TLS",
	.options_section = "sock", .print = GYRE_PRINT_JSON);

static int rpc_get_default_impl(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct gyre_json_writer *result = gyre_call_result(call);

	gyre_json_begin_object(result, NULL);
	gyre_json_string(result, "impl_name", impl_names[default_impl]);
	gyre_json_end(result);
	return 0;
}

GYRE_METHOD(sock_get_default_impl, rpc_get_default_impl, NULL,
	    "Gives back what sock_set_default_impl was told", .print = GYRE_PRINT_JSON);
