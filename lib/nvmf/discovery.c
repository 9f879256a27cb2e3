/*
 * The discovery log. Each host's differs, so none is stored: a chore walks the subsystems and
 * writes just the part that was asked for. That keeps a change of configuration cheap.
 */
#include "nvmf/access.h"
#include "nvmf/admin.h"
#include "nvmf/subsystem.h"

#include <string.h>

#define SECTYPE_TLS_1_3 2
#define MIN_ADMIN_QUEUE 32

static _Atomic uint64_t generation = 1;

uint64_t nvmf_discovery_generation(void)
{
	return atomic_load(&generation);
}

void nvmf_discovery_changed(void)
{
	struct gyre_object *discovery =
		gyre_object_find(&nvmf_subsystem_class, GYRE_NVME_DISCOVERY_NQN, NULL);

	atomic_fetch_add(&generation, 1);
	if (discovery)
		nvmf_events_raise(gyre_object_owner(discovery), 0);
}

static union sock_address with_port_of(union sock_address host, const union sock_address *port)
{
	if (host.any.sa_family == AF_INET)
		host.v4.sin_port = htons(sock_address_port(port));
	else
		host.v6.sin6_port = htons(sock_address_port(port));
	return host;
}

/* The address at which this connection's host can reach the port; false if it is not to be told. */
static bool port_address(const struct nvmf_qpair *qpair, const struct nvmf_port *port,
			 union sock_address *address)
{
	union sock_address reached = with_port_of(qpair->local, &port->address);
	unsigned int filter = nvmf_settings.discovery_filter;

	*address = port->address;
	if (sock_address_is_wildcard(address)) {
		if (address->any.sa_family != reached.any.sa_family)
			return false;
		*address = reached;
	}
	if ((filter & NVMF_FILTER_TRANSPORT) && port->transport != qpair->port->transport)
		return false;
	if ((filter & NVMF_FILTER_ADDRESS) && !sock_address_equal(address, &reached))
		return false;
	return !(filter & NVMF_FILTER_SVCID) ||
	       sock_address_port(address) == sock_address_port(&qpair->local);
}

static void name_target(struct gyre_nvme_discovery_entry *entry, const char *nqn,
			const union sock_address *address)
{
	struct sock_address_text text;

	sock_address_format(address, &text);
	/* An interface's name means nothing to the host. */
	text.host[strcspn(text.host, "%")] = '\0';
	entry->adrfam =
		address->any.sa_family == AF_INET ? GYRE_NVME_ADRFAM_IPV4 : GYRE_NVME_ADRFAM_IPV6;
	entry->cntlid = GYRE_NVME_CNTLID_DYNAMIC;
	nvmf_pad(entry->trsvcid, sizeof(entry->trsvcid), text.port);
	nvmf_pad(entry->traddr, sizeof(entry->traddr), text.host);
	memcpy(entry->subnqn, nqn, strlen(nqn) + 1);
}

static void put_referral(struct nvmf_request *request, uint64_t position,
			 const struct nvmf_referral *referral)
{
	/* A reliable connection through the RDMA connection manager, by any provider. */
	static const uint8_t rdma_tsas[] = { 1, 1, 1 };
	struct gyre_nvme_discovery_entry entry = {
		.trtype = referral->trtype,
		.subtype = strcmp(referral->subnqn, GYRE_NVME_DISCOVERY_NQN) == 0
				   ? GYRE_NVME_SUBTYPE_REFERRAL
				   : GYRE_NVME_SUBTYPE_NVM,
		.treq = referral->secure_channel ? GYRE_NVME_TREQ_SECURE_REQUIRED
						 : GYRE_NVME_TREQ_SECURE_NOT_REQUIRED,
		.asqsz = MIN_ADMIN_QUEUE,
	};

	if (referral->trtype == GYRE_NVME_TRTYPE_RDMA)
		memcpy(entry.tsas, rdma_tsas, sizeof(rdma_tsas));
	else if (referral->secure_channel)
		entry.tsas[0] = SECTYPE_TLS_1_3;
	name_target(&entry, referral->subnqn, &referral->address);
	nvmf_log_put(request, position, &entry, sizeof(entry));
}

static void put_entry(struct nvmf_request *request, uint64_t position,
		      const struct nvmf_subsystem *subsystem, const struct nvmf_port *port,
		      const union sock_address *address)
{
	struct gyre_nvme_discovery_entry entry = {
		.trtype = port->transport->ops->trtype,
		.subtype = GYRE_NVME_SUBTYPE_NVM,
		.treq = (port->tls ? GYRE_NVME_TREQ_SECURE_REQUIRED
				   : GYRE_NVME_TREQ_SECURE_NOT_REQUIRED) |
			GYRE_NVME_TREQ_SQ_FLOW_OPTIONAL,
		.portid = port->id,
		.asqsz = port->transport->options.max_aq_depth,
	};

	if (subsystem->discovery) {
		entry.subtype = GYRE_NVME_SUBTYPE_CURRENT_DISCOVERY;
		entry.eflags = GYRE_NVME_EFLAGS_PERSISTENT;
		if (!nvmf_settings.discovery_filter)
			entry.eflags |= GYRE_NVME_EFLAGS_DUPLICATE;
	}
	name_target(&entry, subsystem->options->nqn, address);
	memcpy(entry.tsas, port->transport->ops->tsas, sizeof(port->transport->ops->tsas));
	if (port->tls)
		entry.tsas[0] = SECTYPE_TLS_1_3;
	nvmf_log_put(request, position, &entry, sizeof(entry));
}

static void log_written(struct nvmf_request *request)
{
	struct nvmf_ctrlr *ctrlr = request->qpair->ctrlr;

	if (!nvmf_log_retains(request))
		ctrlr->generation = request->completion.result;
	nvmf_events_log_read(request, NVMF_EVENT_DISCOVERY);
	request->completion.result = 0;
	nvmf_request_complete(request, GYRE_STATUS_SUCCESS);
}

static void write_log(struct nvmf_request *request)
{
	const struct nvmf_qpair *qpair = request->qpair;
	struct gyre_nvme_discovery_header header = { .genctr = nvmf_discovery_generation() };
	const size_t entry_size = sizeof(struct gyre_nvme_discovery_entry);
	const struct gyre_object *object = NULL;

	while ((object = gyre_object_next(&nvmf_subsystem_class, object))) {
		const struct nvmf_subsystem *subsystem = gyre_object_owner(object);

		if (!nvmf_host_allowed(subsystem, qpair->member.ctrlr->hostnqn))
			continue;
		gyre_list_for_each(struct nvmf_listener, listener, &subsystem->listeners, link) {
			uint64_t position = sizeof(header) + header.numrec * entry_size;
			union sock_address address;

			if (!nvmf_host_suits_port(subsystem, qpair->member.ctrlr->hostnqn,
						  listener->port) ||
			    !port_address(qpair, listener->port, &address))
				continue;
			if (nvmf_log_wants(request, position, entry_size))
				put_entry(request, position, subsystem, listener->port, &address);
			header.numrec++;
		}
	}
	while ((object = gyre_object_next(&nvmf_referral_class, object)))
		put_referral(request, sizeof(header) + header.numrec++ * entry_size,
			     gyre_object_owner(object));
	nvmf_log_put(request, 0, &header, sizeof(header));
	request->completion.result = header.genctr; /* on loan, for the way home */
	nvmf_request_to_core(request, qpair->core, log_written);
}

uint16_t nvmf_discovery_log(struct nvmf_request *request)
{
	nvmf_request_to_control(request, write_log);
	return NVMF_PENDING;
}
