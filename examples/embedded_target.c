/*
 * An application that serves its own memory over NVMe/TCP, from the event loop that it already has.
 * It adds one RPC method to the library's, and SIGUSR1 has it print its counts.
 *
 *	embedded_target -p 4420 -r app.sock
 *	nvme connect -t tcp -a 127.0.0.1 -s 4420 -n nqn.2025-01.com.example:app
 *	rpc.py -s app.sock app_get_block --lba 7
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <gyre/bdev_module.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define BLOCKS	   4096
#define BLOCK_SIZE 512
#define NQN	   "\"nqn\": \"nqn.2025-01.com.example:app\""

/* Only whoever is running core 0 touches this, so it needs no lock. */
static struct app {
	char data[BLOCKS][BLOCK_SIZE];
	unsigned long reads, writes;
} app;

/* The bdev. The library checks each request, and makes the other operations out of these two. */
static void app_submit(void *device, void *core, struct gyre_bdev_request *request)
{
	struct app *disk = (struct app *)device;
	struct gyre_iov_cursor data = { request->iov, 0 };
	char *at = (char *)disk->data + request->cursor * BLOCK_SIZE;

	(void)core;
	if (request->op == GYRE_BDEV_READ) {
		gyre_iov_scatter(&data, at, request->blocks * BLOCK_SIZE);
		disk->reads++;
	} else {
		gyre_iov_gather(at, &data, request->blocks * BLOCK_SIZE);
		disk->writes++;
	}
	gyre_bdev_complete(request, GYRE_STATUS_SUCCESS);
}

static const struct gyre_bdev_driver app_driver =
	GYRE_INIT(gyre_bdev_driver, .name = "app", .submit = app_submit, .starts_blank = true);

/* The method. Its handler runs on a thread of the library's, so it asks core 0 for the data. */
struct block_args {
	uint32_t lba;
	char text[BLOCK_SIZE + 1];
};

static const struct gyre_param block_params[] = {
	GYRE_PARAM(struct block_args, lba, "", "The block", .required = true, .max = BLOCKS - 1),
	{},
};

static int copy_block(void *arg)
{
	struct block_args *args = (struct block_args *)arg;

	snprintf(args->text, sizeof(args->text), "%.*s", BLOCK_SIZE, app.data[args->lba]);
	return 0;
}

static int rpc_get_block(struct gyre_call *call, void *args, struct gyre_error *err)
{
	(void)err;
	gyre_run_on(0, copy_block, args);
	gyre_json_string(gyre_call_result(call), NULL, ((struct block_args *)args)->text);
	return 0;
}

GYRE_METHOD(app_get_block, rpc_get_block, block_params, "Gives the text that a block begins with",
	    .print = GYRE_PRINT_TEXT);

/* The target is set up through its methods, as rpc.py or a config file would do it. */
static int export_disk(int port, struct gyre_error *err)
{
	const struct gyre_bdev_info info = GYRE_INIT(gyre_bdev_info, .name = "App0",
						     .block_size = BLOCK_SIZE, .fleeting = true);
	char listener[200];
	const char *const calls[][2] = {
		{ "nvmf_create_transport", "{\"trtype\": \"tcp\"}" },
		{ "nvmf_create_subsystem", "{" NQN ", \"allow_any_host\": true}" },
		{ "nvmf_subsystem_add_ns", "{" NQN ", \"namespace\": {\"bdev_name\": \"App0\"}}" },
		{ "nvmf_subsystem_add_listener", listener },
	};
	int rc = gyre_bdev_register(&app_driver, &app, &info, BLOCKS, NULL, err);

	snprintf(listener, sizeof(listener),
		 "{" NQN ", \"listen_address\": "
		 "{\"trtype\": \"tcp\", \"traddr\": \"127.0.0.1\", \"trsvcid\": \"%d\"}}",
		 port);
	for (size_t i = 0; !rc && i < GYRE_ARRAY_SIZE(calls); i++)
		rc = gyre_rpc_call(calls[i][0], calls[i][1], NULL, err);
	return rc;
}

/* The application's loop, with one more descriptor and a deadline in it. */
static int event_loop(int signals, struct gyre_error *err)
{
	for (;;) {
		uint64_t deadline;
		int fd = gyre_core_prepare_wait(&deadline);
		uint64_t now = gyre_clock(), ns = deadline > now ? deadline - now : 0;
		struct timespec timeout = { (time_t)(ns / GYRE_NS_PER_SEC),
					    (long)(ns % GYRE_NS_PER_SEC) };
		struct pollfd fds[] = { { signals, POLLIN, 0 }, { fd, POLLIN, 0 } };
		struct signalfd_siginfo got;

		if (fd < 0)
			return gyre_fail(err, fd, "there is no descriptor left to wait on");
		ppoll(fds, 2, deadline == GYRE_NEVER ? NULL : &timeout, NULL);
		gyre_core_poll(0);

		if (!fds[0].revents || read(signals, &got, sizeof(got)) < 0)
			continue;
		if (got.ssi_signo != SIGUSR1)
			return 0;
		fprintf(stderr, "%lu reads, %lu writes\n", app.reads, app.writes);
	}
}

static int serve(int port, const char *rpc_socket, int signals, struct gyre_error *err)
{
	const struct gyre_rpc_server_options options =
		GYRE_INIT(gyre_rpc_server_options, .address = rpc_socket);
	struct gyre_rpc_server *server = NULL;
	int rc;

	if (!(rc = gyre_rpc_server_create(&options, &server, err)) &&
	    !(rc = export_disk(port, err)) && !(rc = gyre_rpc_server_start(server, err))) {
		gyre_core_enter(0);
		rc = event_loop(signals, err);
		gyre_core_leave();
	}
	gyre_reactors_hurry();
	gyre_rpc_server_destroy(server);
	return rc;
}

static int watch_signals(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGTERM);
	sigaddset(&set, SIGUSR1);
	sigprocmask(SIG_BLOCK, &set, NULL);
	return signalfd(-1, &set, SFD_CLOEXEC);
}

int main(int argc, char **argv)
{
	/* No pinned reactor: the one core is this thread's to run. */
	const struct gyre_reactor_options cores = GYRE_INIT(gyre_reactor_options, .lent = 1);
	int port = 0, signals = watch_signals(), flag, rc;
	const char *rpc_socket = NULL;
	struct gyre_error err;

	while ((flag = getopt(argc, argv, "p:r:")) == 'p' || flag == 'r') {
		if (flag == 'p')
			port = (int)strtol(optarg, NULL, 10);
		else
			rpc_socket = optarg;
	}
	if (flag != -1 || !port || !rpc_socket) {
		fprintf(stderr, "usage: embedded_target -p PORT -r RPC_SOCKET\n");
		return 2;
	}

	rc = signals < 0 ? gyre_fail_errno(&err, "signalfd") : gyre_reactors_start(&cores, &err);
	if (!rc) {
		rc = serve(port, rpc_socket, signals, &err);
		rc = gyre_reactors_stop(&err) ?: rc;
	}
	if (rc)
		fprintf(stderr, "embedded_target: %s\n", err.message);
	return !!rc;
}
