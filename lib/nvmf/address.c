/* Transport addresses in methods and replies. */
#include "nvmf/address.h"
#include "nvmf/subsystem.h"

#include <strings.h>

const struct gyre_param nvmf_address_params[] = {
	GYRE_PARAM(struct nvmf_address_args, trtype, "-t", "The transport: TCP or RDMA",
		   .required = true),
	GYRE_PARAM(struct nvmf_address_args, adrfam, "-f",
		   "The address family; by default, the address's own",
		   .choices = GYRE_CHOICES("IPv4", "IPv6")),
	GYRE_PARAM(struct nvmf_address_args, traddr, "-a",
		   "The address; a listener takes 0.0.0.0 or :: for all", .required = true),
	GYRE_PARAM(struct nvmf_address_args, trsvcid, "-s",
		   "The port; for a listener, 0 picks a free one", .def_text = "4420"),
	{ 0 },
};

struct nvmf_address_args nvmf_address_args(const char *trtype, const union sock_address *address,
					   struct sock_address_text *text)
{
	sock_address_format(address, text);
	return (struct nvmf_address_args){
		.trtype = trtype,
		.adrfam = address->any.sa_family == AF_INET ? "IPv4" : "IPv6",
		.traddr = text->host,
		.trsvcid = text->port,
	};
}

void nvmf_address_write(struct gyre_json_writer *writer, const char *key,
			const struct nvmf_port *port, const union sock_address *address)
{
	struct sock_address_text text;
	struct nvmf_address_args args =
		nvmf_address_args(port->transport->ops->name, address, &text);

	gyre_json_begin_object(writer, key);
	gyre_args_write(writer, nvmf_address_params, &args);
	gyre_json_end(writer);
}

int nvmf_address_resolve(const struct nvmf_address_args *args, union sock_address *address,
			 struct gyre_error *err)
{
	int family = AF_UNSPEC, rc;
	unsigned int token;

	if (args->adrfam)
		family = strcasecmp(args->adrfam, "IPv4") == 0 ? AF_INET : AF_INET6;
	token = gyre_blocking_begin();
	rc = sock_resolve(args->traddr, args->trsvcid, family, address, err);
	gyre_blocking_end(token);
	return rc;
}
