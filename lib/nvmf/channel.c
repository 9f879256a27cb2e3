/* Whether a listener speaks TLS: SPDK's two ways to ask for that, and their saved form. */
#include "nvmf/security.h"

#include <string.h>

const struct gyre_param nvmf_channel_params[] = {
	GYRE_PARAM(struct nvmf_channel_args, secure_channel, "-k",
		   "Speak only TLS there, to hosts that have a psk"),
	GYRE_PARAM(struct nvmf_channel_args, sock_impl, "-S",
		   "ssl is TLS too; by default, what sock_set_default_impl chose",
		   .choices = GYRE_CHOICES("posix", "uring", "ssl")),
	{ 0 },
};

static bool is_tcp(const struct nvmf_transport *transport)
{
	return transport->ops->trtype == GYRE_NVME_TRTYPE_TCP;
}

int nvmf_channel_choose(const struct nvmf_channel_args *args,
			const struct nvmf_transport *transport, bool *tls, struct gyre_error *err)
{
	if (args->sock_impl)
		*tls = strcmp(args->sock_impl, "ssl") == 0;
	else
		*tls = args->secure_channel || (is_tcp(transport) && sock_options_get().tls);
	if (args->secure_channel && !*tls)
		return gyre_fail(err, -EINVAL, "secure_channel needs sock_impl ssl, not %s",
				 args->sock_impl);
	if (*tls && !is_tcp(transport))
		return gyre_fail(err, -EINVAL, "secure_channel and sock_impl ssl are for TCP only");
	return 0;
}

struct nvmf_channel_args nvmf_channel_args(const struct nvmf_port *port)
{
	bool defies_default = !port->tls && is_tcp(port->transport) && sock_options_get().tls;

	return (struct nvmf_channel_args){ port->tls, defies_default ? "posix" : NULL };
}
