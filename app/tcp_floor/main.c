/*
 * The rate at which two spinning threads exchange NVMe/TCP's bytes over loopback, with plain send
 * and recv and nothing else: no parsing, no I/O, no data placement.
 */
#include "common/options.h"
#include "env/cpu.h"

#include <err.h>
#include <gyre/env.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
	COMMAND_PDU = 72,
	REPLY_PDU = 24,
	RECEIVE_MAX = 256 << 10,
	BATCH_SIZES = 4
};

/* One end: it owes a message for each whole one that it has received. */
struct side {
	int fd;
	uint32_t cpu;
	size_t in_size, out_size;
	size_t batch;	/* the most messages in one send */
	size_t granted; /* what it may send before it has received anything */
	uint64_t deadline, received;
};

static void *exchange(void *arg)
{
	struct side *side = arg;
	size_t most = side->batch * side->out_size, in_bytes = 0, out_bytes = 0;
	char *in = malloc(RECEIVE_MAX), *out = malloc(most);
	struct gyre_error error;

	if (!in || !out)
		err(1, "cannot allocate %zu bytes", most);
	if (cpu_pin(side->cpu, &error))
		errx(1, "%s", error.message);
	memset(out, 0x5a, most);
	setsockopt(side->fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	while (gyre_clock() < side->deadline) {
		size_t owed =
			(in_bytes / side->in_size + side->granted) * side->out_size - out_bytes;
		ssize_t moved = 0;

		if (owed)
			moved = send(side->fd, out, GYRE_MIN(owed, most), MSG_DONTWAIT);
		out_bytes += GYRE_MAX(moved, 0);
		moved = recv(side->fd, in, RECEIVE_MAX, MSG_DONTWAIT);
		in_bytes += GYRE_MAX(moved, 0);
	}
	side->received = in_bytes / side->in_size;
	free(in);
	free(out);
	return NULL;
}

/* Returns the exchanges per second. */
static double measure(struct side target, struct side host, double seconds)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr = { htonl(INADDR_LOOPBACK) } };
	socklen_t size = sizeof(address);
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	pthread_t threads[2];

	host.fd = socket(AF_INET, SOCK_STREAM, 0);
	if (listener < 0 || host.fd < 0 || bind(listener, (struct sockaddr *)&address, size) ||
	    listen(listener, 1) || getsockname(listener, (struct sockaddr *)&address, &size) ||
	    connect(host.fd, (struct sockaddr *)&address, size))
		err(1, "cannot connect over loopback");
	target.fd = accept(listener, NULL, NULL);
	if (target.fd < 0)
		err(1, "cannot accept over loopback");
	host.deadline = target.deadline = gyre_clock() + (uint64_t)(seconds * GYRE_NS_PER_SEC);
	if (pthread_create(&threads[0], NULL, exchange, &target) ||
	    pthread_create(&threads[1], NULL, exchange, &host))
		errx(1, "cannot start a thread");
	pthread_join(threads[0], NULL);
	pthread_join(threads[1], NULL);
	close(host.fd);
	close(target.fd);
	close(listener);
	return (double)host.received / seconds;
}

static uint32_t writes, depth = 128, bytes = 4096, target_cpu, host_cpu = 1;
static double seconds = 1;

static const struct app_option options[] = {
	APP_OPTION("-w --io-pattern", "PATTERN", &writes, "which way the data goes",
		   .choices = GYRE_CHOICES("read", "write")),
	APP_OPTION("-q --io-depth", "N", &depth, "exchanges in flight", .min = 1, .max = 1024),
	APP_OPTION("-o --io-size", "SIZE", &bytes, "bytes of data in each", .is_size = true,
		   .min = 1, .max = 1 << 20),
	APP_OPTION("-t --time", "SECONDS", &seconds, "shared among the batch sizes that it tries"),
	APP_OPTION("--target-cpu", "N", &target_cpu, "where the replying end runs"),
	APP_OPTION("--host-cpu", "N", &host_cpu, "where the asking end runs"),
	{ 0 },
};

int main(int argc, char **argv)
{
	static const struct app_command command = {
		.name = "tcp_floor",
		.summary =
			"Measures bare sockets carrying what NVMe/TCP would, at their best batch size.",
		.tables = { options },
	};
	struct side target, host;
	double best = 0;

	app_parse(&command, argc, argv);
	if (seconds <= 0 || seconds > 3600)
		app_usage_error("-t must be above 0 and at most 3600");
	target = (struct side){ .cpu = target_cpu,
				.in_size = COMMAND_PDU + (writes ? bytes : 0),
				.out_size = REPLY_PDU + (writes ? 0 : bytes) };
	host = (struct side){ .cpu = host_cpu,
			      .in_size = target.out_size,
			      .out_size = target.in_size,
			      .granted = depth };
	for (int halvings = 0; halvings < BATCH_SIZES; halvings++) {
		double rate;

		target.batch = host.batch = GYRE_MAX(depth >> halvings, 1);
		rate = measure(target, host, seconds / BATCH_SIZES);
		best = GYRE_MAX(best, rate);
	}
	printf("Total : %.0f\n", best);
	return 0;
}
