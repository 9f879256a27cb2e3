/* The addresses being listened on, which subsystems share. */
#include "nvmf/subsystem.h"

#include <stdlib.h>

static struct gyre_list ports = GYRE_LIST_INIT(ports);
/* Set while a transport starts or stops a port, which may wait. */
static bool changing;

static void change_begin(void)
{
	while (changing)
		gyre_control_wait(GYRE_NEVER);
	changing = true;
}

static void change_end(void)
{
	changing = false;
	gyre_control_notify();
}

struct nvmf_port *nvmf_port_find(const struct nvmf_transport *transport,
				 const union sock_address *address)
{
	gyre_list_for_each(struct nvmf_port, port, &ports, link)
		if (port->transport == transport && sock_address_equal(&port->address, address))
			return port;
	return NULL;
}

/* A wildcard and a single address cannot have the same port, and the cure is not the usual one. */
static int check_overlap(const struct nvmf_transport *transport, const union sock_address *address,
			 struct gyre_error *err)
{
	struct sock_address_text text;

	gyre_list_for_each(struct nvmf_port, port, &ports, link) {
		if (port->transport != transport ||
		    port->address.any.sa_family != address->any.sa_family ||
		    sock_address_port(&port->address) != sock_address_port(address) ||
		    !(sock_address_is_wildcard(address) ||
		      sock_address_is_wildcard(&port->address)))
			continue;
		sock_address_format(&port->address, &text);
		return gyre_fail(
			err, -EADDRINUSE,
			"port %s is in use by this target's listener on %s; give that traddr to share it",
			text.port, text.host);
	}
	return 0;
}

static int start(struct nvmf_transport *transport, const union sock_address *address, bool tls,
		 struct nvmf_port **started, struct gyre_error *err)
{
	static uint16_t last_id;
	struct nvmf_port *port;
	int rc = check_overlap(transport, address, err);

	if (rc)
		return rc;
	port = calloc(1, sizeof(*port));
	if (!port)
		return gyre_fail_nomem(err);
	port->transport = transport;
	port->address = *address;
	port->tls = tls;
	port->references = 1;
	port->id = ++last_id;
	sock_nics_scan(&port->nics);
	rc = transport->ops->listen(port, err);
	if (rc) {
		free(port);
		return rc;
	}
	gyre_list_append(&ports, &port->link);
	/* No wait follows until the subsystem has it. A Connect that came sooner is put off. */
	port->started = true;
	*started = port;
	return 0;
}

int nvmf_port_open(struct nvmf_transport *transport, const union sock_address *address, bool tls,
		   struct nvmf_port **port, struct gyre_error *err)
{
	int rc = 0;

	change_begin();
	*port = nvmf_port_find(transport, address);
	if (!*port)
		rc = start(transport, address, tls, port, err);
	else if ((*port)->tls != tls)
		rc = gyre_fail(
			err, -EADDRINUSE,
			"port %u has a listener %s secure_channel, and cannot serve both kinds",
			sock_address_port(address), tls ? "without" : "with");
	if (!rc)
		(*port)->users++;
	change_end();
	return rc;
}

static void stop(struct nvmf_port *port)
{
	if (!port->stopped)
		port->transport->ops->stop(port);
	port->stopped = true;
}

void nvmf_ports_stop(void)
{
	change_begin();
	gyre_list_for_each(struct nvmf_port, port, &ports, link)
		stop(port);
	change_end();
}

int nvmf_port_close(struct nvmf_port *port, uint64_t deadline, struct gyre_error *err)
{
	bool last;
	int rc;

	change_begin();
	last = !--port->users;
	if (last) {
		gyre_list_remove(&port->link);
		stop(port);
	}
	change_end();
	if (!last)
		return 0;
	rc = nvmf_qpairs_drop(port, deadline, err);
	nvmf_port_put(port);
	return rc;
}

void nvmf_port_put(struct nvmf_port *port)
{
	if (atomic_fetch_sub(&port->references, 1) == 1)
		free(port);
}
