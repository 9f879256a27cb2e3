/*
 * Listeners open last, so that no host finds a subsystem half made. But a config may attach one of
 * its own exports, and then that listener has to come earlier.
 */
#include "config.h"

#include <string.h>

static const char *text_of(const struct gyre_json *object, const char *key)
{
	return gyre_json_as_string(gyre_json_get(object, key)) ?: "";
}

bool config_is_attach(const struct gyre_method *method)
{
	return method && !strcmp(method->name, "bdev_nvme_attach_controller");
}

bool config_listens_for(const struct gyre_method *method, const struct gyre_json *params,
			const struct gyre_json *attach)
{
	const struct gyre_json *address;
	const char *host;

	if (!method || strcmp(method->name, "nvmf_subsystem_add_listener") != 0)
		return false;
	address = gyre_json_get(params, "listen_address");
	host = text_of(address, "traddr");
	return !strcmp(text_of(params, "nqn"), text_of(attach, "subnqn")) &&
	       !strcmp(text_of(address, "trsvcid"), text_of(attach, "trsvcid")) &&
	       (!strcmp(host, text_of(attach, "traddr")) || !strcmp(host, "0.0.0.0") ||
		!strcmp(host, "::"));
}
