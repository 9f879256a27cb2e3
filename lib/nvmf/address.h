/* A transport address, as methods take it and replies show it. */
#ifndef NVMF_ADDRESS_H
#define NVMF_ADDRESS_H

#include "nvmf/nvmf.h"

struct nvmf_address_args {
	const char *trtype, *adrfam, *traddr, *trsvcid;
};

extern const struct gyre_param nvmf_address_params[];

/* The result points into text. */
struct nvmf_address_args nvmf_address_args(const char *trtype, const union sock_address *address,
					   struct sock_address_text *text);
/* Waits if traddr is a name. */
int nvmf_address_resolve(const struct nvmf_address_args *args, union sock_address *address,
			 struct gyre_error *err);

#endif
