/* The ports through which a subsystem can be reached, and their methods. */
#include "nvmf/access.h"
#include "nvmf/admin.h"
#include "nvmf/security.h"
#include "nvmf/subsystem.h"

#include <stdlib.h>

struct listener_args {
	const char *nqn;
	struct nvmf_address_args listen_address;
	struct nvmf_channel_args channel;
	struct nvmf_ana_args ana;
};

void nvmf_listeners_save(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer)
{
	gyre_list_for_each(struct nvmf_listener, listener, &subsystem->listeners, link) {
		struct sock_address_text text;
		struct listener_args args = {
			.nqn = subsystem->options->nqn,
			.channel = nvmf_channel_args(listener->port),
			.listen_address = nvmf_address_args(listener->port->transport->ops->name,
							    &listener->port->address, &text),
			.ana = nvmf_ana_args(listener),
		};

		gyre_rpc_save_call(writer, "nvmf_subsystem_add_listener", &args);
	}
}

struct nvmf_listener *nvmf_listener_find(const struct nvmf_subsystem *subsystem,
					 const struct nvmf_port *port)
{
	gyre_list_for_each(struct nvmf_listener, listener, &subsystem->listeners, link)
		if (listener->port == port)
			return listener;
	return NULL;
}

static int listener_add(struct nvmf_subsystem *subsystem, struct nvmf_transport *transport,
			const union sock_address *address, const struct listener_args *args,
			struct gyre_error *err)
{
	struct nvmf_listener *listener;
	struct sock_address_text text;
	bool tls;
	int rc = nvmf_channel_choose(&args->channel, transport, &tls, err);

	if (rc)
		return rc;
	if (nvmf_listener_find(subsystem, nvmf_port_find(transport, address))) {
		sock_address_format(address, &text);
		return gyre_fail(err, -EEXIST, "a listener on %s port %s already exists in %s",
				 text.host, text.port, subsystem->options->nqn);
	}
	listener = malloc(sizeof(*listener));
	if (!listener)
		return gyre_fail_nomem(err);
	rc = nvmf_ana_create(subsystem, listener, &args->ana, err);
	if (!rc)
		rc = nvmf_port_open(transport, address, tls, &listener->port, err);
	if (rc) {
		free(listener->ana);
		free(listener);
		return rc;
	}
	gyre_list_append(&subsystem->listeners, &listener->link);
	nvmf_discovery_changed();
	return 0;
}

/* The listener goes whatever the result, which says whether its connections have too. */
static int listener_destroy(struct nvmf_subsystem *subsystem, struct nvmf_listener *listener,
			    struct gyre_error *err)
{
	uint64_t deadline = gyre_clock() + GYRE_DRAIN_TIMEOUT; /* for both waits together */
	struct nvmf_port *port = listener->port;
	int rc = 0;

	gyre_list_remove(&listener->link);
	free(listener->ana);
	free(listener);
	nvmf_discovery_changed();
	/* Discovery is served for as long as anything listens on the port. */
	if (!subsystem->discovery)
		rc = nvmf_ctrlrs_drop(subsystem, NULL, port, GYRE_DRAIN_TIMEOUT, err);
	return nvmf_port_close(port, deadline, rc ? NULL : err) ?: rc;
}

static int listener_remove(struct nvmf_subsystem *subsystem, struct nvmf_transport *transport,
			   const union sock_address *address, const struct listener_args *args,
			   struct gyre_error *err)
{
	struct nvmf_listener *listener =
		nvmf_listener_find(subsystem, nvmf_port_find(transport, address));
	struct sock_address_text text;

	if (listener)
		return listener_destroy(subsystem, listener, err);
	sock_address_format(address, &text);
	return gyre_fail(err, -ENOENT, "%s has no listener on %s port %s", subsystem->options->nqn,
			 text.host, text.port);
}

int nvmf_listeners_remove(struct nvmf_subsystem *subsystem, struct gyre_error *err)
{
	gyre_list_for_each_safe(struct nvmf_listener, listener, &subsystem->listeners, link) {
		int rc = listener_destroy(subsystem, listener, err);

		if (rc)
			return rc;
	}
	return 0;
}

static int change_listener(const struct listener_args *args,
			   int (*change)(struct nvmf_subsystem *, struct nvmf_transport *,
					 const union sock_address *, const struct listener_args *,
					 struct gyre_error *),
			   struct gyre_error *err)
{
	struct nvmf_subsystem *subsystem;
	struct nvmf_transport *transport;
	union sock_address address;
	int rc = nvmf_address_resolve(&args->listen_address, &address, err);

	if (rc)
		return rc;
	rc = nvmf_subsystem_lock(args->nqn, &subsystem, err);
	if (rc)
		return rc;
	transport = nvmf_transport_find(args->listen_address.trtype, err);
	rc = transport ? change(subsystem, transport, &address, args, err) : -ENODEV;
	gyre_object_unlock(subsystem->object);
	return rc;
}

static const struct gyre_param remove_params[] = {
	NVMF_NQN_PARAM(struct listener_args),
	GYRE_PARAM(struct listener_args, listen_address, "", "Where hosts connect",
		   .required = true, .fields = nvmf_address_params),
	NVMF_TGT_NAME("-p"),
	{ 0 },
};

static const struct gyre_param add_params[] = {
	NVMF_NQN_PARAM(struct listener_args),
	GYRE_PARAM(struct listener_args, listen_address, "", "Where hosts connect",
		   .required = true, .fields = nvmf_address_params),
	NVMF_TGT_NAME("-p"),
	GYRE_INCLUDE(struct listener_args, channel, nvmf_channel_params),
	GYRE_INCLUDE(struct listener_args, ana, nvmf_ana_params),
	GYRE_TUNING(numa_id, "", -1),
	{ 0 },
};

static int rpc_add(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return change_listener(args, listener_add, err);
}

static int rpc_remove(struct gyre_call *call, void *args, struct gyre_error *err)
{
	return change_listener(args, listener_remove, err);
}

GYRE_METHOD(nvmf_subsystem_add_listener, rpc_add, add_params,
	    "Lets hosts reach a subsystem, or \"discovery\", at an address",
	    .stage = GYRE_STAGE_LISTENERS, .error_code = GYRE_RPC_INVALID_PARAMS);
GYRE_METHOD(nvmf_subsystem_remove_listener, rpc_remove, remove_params,
	    "Takes an address from a subsystem, and drops the connections that came through it",
	    .stage = GYRE_STAGE_LISTENERS, .error_code = GYRE_RPC_INVALID_PARAMS);
