/* Sets up --export through the same methods that a client would call. */
#include "export.h"
#include "util/parse.h"

#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NQN_PREFIX     "nqn.2026-12.io.gyre:"
#define RAM_PREFIX     "ram:"
#define RAM_BLOCK_SIZE 512

struct disk {
	char bdev[32];
	char nqn[96];
	char serial[21];
};

int export_parse_address(const char *text, void *address, struct gyre_error *err)
{
	struct export_address *parsed = address;
	const char *host = text, *end = strchrnul(text, ':'), *port = *end ? end + 1 : NULL;
	uint64_t number = parsed->port;

	if (*text == '[') {
		end = strchr(++host, ']');
		if (!end || (end[1] && end[1] != ':'))
			return gyre_fail(err, -EINVAL, "\"%s\" is not [ADDRESS]:PORT", text);
		port = end[1] ? end + 2 : NULL;
	} else if (port && strchr(port, ':')) {
		return gyre_fail(err, -EINVAL, "put an IPv6 address in brackets, as in [::1]:4420");
	} else if (!text[strspn(text, "0123456789")]) {
		port = end = text;
	}
	if (port && parse_uint(port, 0, UINT16_MAX, &number, err))
		return gyre_fail(err, -EINVAL, "the port: %s", err->message);
	parsed->port = number;
	if (end > host)
		snprintf(parsed->host, sizeof(parsed->host), "%.*s", (int)(end - host), host);
	return 0;
}

/* Turns a host name into the number that listeners and nvme-cli need. */
static int resolve(struct export_address *address, struct gyre_error *err)
{
	struct addrinfo *found;
	int rc = getaddrinfo(address->host, NULL, NULL, &found);

	if (!rc) {
		rc = getnameinfo(found->ai_addr, found->ai_addrlen, address->host,
				 sizeof(address->host), NULL, 0, NI_NUMERICHOST);
		freeaddrinfo(found);
	}
	return rc ? gyre_fail(err, -EINVAL, "--listen %s: %s", address->host, gai_strerror(rc)) : 0;
}

static struct gyre_json_writer *params_with(const char *key, const char *value)
{
	struct gyre_json_writer *params = gyre_json_writer_create();

	gyre_json_begin_object(params, NULL);
	gyre_json_string(params, key, value);
	return params;
}

/* Closes and frees params. */
static int call(const char *method, struct gyre_json_writer *params, struct gyre_json **result,
		struct gyre_error *err)
{
	char *text;
	int rc;

	gyre_json_end(params);
	text = gyre_json_writer_finish(params);
	rc = text ? gyre_rpc_call(method, text, result, err) : gyre_fail_nomem(err);
	free(text);
	return rc;
}

static int create_bdev(const char *source, const struct disk *disk, struct gyre_error *err)
{
	struct gyre_json_writer *params;
	uint64_t size;

	if (strncmp(source, RAM_PREFIX, strlen(RAM_PREFIX))) {
		params = params_with("name", disk->bdev);
		gyre_json_string(params, "filename", source);
		gyre_json_bool(params, "fallocate", true);
		return call("bdev_aio_create", params, NULL, err);
	}
	if (parse_size(source + strlen(RAM_PREFIX), &size, err))
		return -EINVAL;
	if (size < RAM_BLOCK_SIZE)
		return gyre_fail(
			err, -EINVAL,
			"%" PRIu64 " bytes are less than a block; add a unit, as in ram:64M", size);
	params = params_with("name", disk->bdev);
	gyre_json_uint(params, "num_blocks", size / RAM_BLOCK_SIZE);
	gyre_json_uint(params, "block_size", RAM_BLOCK_SIZE);
	return call("bdev_malloc_create", params, NULL, err);
}

/* The names follow the bdev's identity: a file keeps them, and each new RAM disk gets its own. */
static int name_subsystem(struct disk *disk, struct gyre_error *err)
{
	struct gyre_json *bdevs;
	const char *uuid;
	int rc = call("bdev_get_bdevs", params_with("name", disk->bdev), &bdevs, err);

	if (rc)
		return rc;
	uuid = gyre_json_as_string(gyre_json_get(gyre_json_at(bdevs, 0), "uuid"));
	snprintf(disk->nqn, sizeof(disk->nqn), NQN_PREFIX "%s", uuid);
	snprintf(disk->serial, sizeof(disk->serial), "%.18s", uuid);
	gyre_json_free(bdevs);
	return 0;
}

static int create_subsystem(const struct disk *disk, struct gyre_error *err)
{
	struct gyre_json_writer *params = params_with("nqn", disk->nqn);
	int rc;

	gyre_json_string(params, "serial_number", disk->serial);
	gyre_json_bool(params, "allow_any_host", true);
	rc = call("nvmf_create_subsystem", params, NULL, err);
	if (rc)
		return rc;

	params = params_with("nqn", disk->nqn);
	gyre_json_begin_object(params, "namespace");
	gyre_json_string(params, "bdev_name", disk->bdev);
	gyre_json_end(params);
	return call("nvmf_subsystem_add_ns", params, NULL, err);
}

/* Port 0 is replaced by the one that was chosen, which the other disks then share. */
static int add_listener(const struct disk *disk, struct export_address *address,
			struct gyre_error *err)
{
	struct gyre_json_writer *params = params_with("nqn", disk->nqn);
	const struct gyre_json *chosen;
	struct gyre_json *listeners;
	int rc;

	gyre_json_begin_object(params, "listen_address");
	gyre_json_string(params, "trtype", "TCP");
	gyre_json_string(params, "adrfam", strchr(address->host, ':') ? "IPv6" : "IPv4");
	gyre_json_string(params, "traddr", address->host);
	gyre_json_printf(params, "trsvcid", "%u", address->port);
	gyre_json_end(params);
	rc = call("nvmf_subsystem_add_listener", params, NULL, err);
	if (rc)
		return gyre_fail(err, rc, "%s; --listen ADDR:PORT chooses another address",
				 err->message);

	rc = call("nvmf_subsystem_get_listeners", params_with("nqn", disk->nqn), &listeners, err);
	if (rc)
		return rc;
	chosen = gyre_json_get(gyre_json_at(listeners, 0), "address");
	address->port = strtoul(gyre_json_as_string(gyre_json_get(chosen, "trsvcid")), NULL, 10);
	gyre_json_free(listeners);
	return 0;
}

static int create_transport(struct gyre_error *err)
{
	int rc = call("nvmf_create_transport", params_with("trtype", "TCP"), NULL, err);

	/* A config file may have made it. */
	return rc == -EEXIST ? 0 : rc;
}

static void print_connect(const char *source, const struct disk *disk,
			  const struct export_address *address)
{
	bool wildcard = !strcmp(address->host, "0.0.0.0") || !strcmp(address->host, "::");
	const char *loopback = strchr(address->host, ':') ? "::1" : "127.0.0.1";

	printf("Serving %s to any host that can reach %s. Connect with:\n", source,
	       wildcard ? "this machine, at any of its addresses" : address->host);
	printf("  sudo nvme connect -t tcp -a %s -s %u -n %s\n",
	       wildcard ? loopback : address->host, address->port, disk->nqn);
}

int export_all(const struct gyre_strings *disks, struct export_address *address,
	       struct gyre_error *err)
{
	struct disk *made = calloc(disks->count, sizeof(*made));
	int rc = made ? resolve(address, err) : gyre_fail_nomem(err);

	for (size_t i = 0; i < disks->count && !rc; i++) {
		snprintf(made[i].bdev, sizeof(made[i].bdev), "Export%zu", i);
		rc = create_bdev(disks->items[i], &made[i], err);
		if (!rc)
			rc = name_subsystem(&made[i], err);
		if (!rc)
			rc = create_subsystem(&made[i], err);
		if (rc)
			gyre_error_set(err, rc, "--export %s: %s", disks->items[i], err->message);
	}
	if (!rc)
		rc = create_transport(err);
	for (size_t i = 0; i < disks->count && !rc; i++)
		rc = add_listener(&made[i], address, err);
	for (size_t i = 0; i < disks->count && !rc; i++)
		print_connect(disks->items[i], &made[i], address);
	fflush(stdout);
	free(made);
	return rc;
}
