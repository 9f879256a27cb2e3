/* An address: where a controller is, with all that it takes to connect there. */
#include "bdev_nvme.h"

#include <stdlib.h>
#include <string.h>

int nvme_address_create(const struct nvme_attach_args *args, const struct gyre_nvme_trid *trid,
			struct nvme_address **result, struct gyre_error *err)
{
	struct nvme_address *address = calloc(1, sizeof(*address));
	int rc;

	if (!address)
		return gyre_fail_nomem(err);
	gyre_list_init(&address->link);
	address->trid = *trid;
	if (trid->trtype != GYRE_NVME_TRTYPE_PCIE && !trid->trsvcid[0])
		strcpy(address->trid.trsvcid, "4420");
	address->args = gyre_args_copy(nvme_attach_params, args);
	rc = address->args ? nvme_keys_get(&args->keys, &address->keys, err) : gyre_fail_nomem(err);
	if (rc)
		nvme_address_free(address);
	else
		*result = address;
	return rc;
}

void nvme_address_free(struct nvme_address *address)
{
	struct nvme_controller *controller = address->controller;

	if (controller && controller->fence.address == address)
		controller->fence.address = NULL;
	if (controller && controller->connected == address)
		controller->connected = NULL;
	gyre_list_remove(&address->link);
	nvme_keys_put(&address->keys);
	gyre_args_free(address->args);
	free(address);
}

bool nvme_trid_equal(const struct gyre_nvme_trid *a, const struct gyre_nvme_trid *b)
{
	return a->trtype == b->trtype && !strcmp(a->subnqn, b->subnqn) &&
	       !strcmp(a->traddr, b->traddr) && !strcmp(a->trsvcid, b->trsvcid) &&
	       !strcmp(a->hostaddr, b->hostaddr) && !strcmp(a->hostsvcid, b->hostsvcid);
}

int nvme_address_connect(const struct nvme_address *address, const atomic_bool *hurry,
			 struct gyre_nvme_ctrlr **handle, struct gyre_error *err)
{
	struct gyre_nvme_ctrlr_options options;
	struct gyre_nvme_trid trid = address->trid;
	struct gyre_nvme_ctrlr *made;
	char text[3][GYRE_KEY_SIZE];
	int rc = nvme_driver_options(address->args, trid.trtype == GYRE_NVME_TRTYPE_PCIE, &options,
				     err);

	options.hurry = (const bool *)hurry;
	options.security.psk = text[0];
	options.security.dhchap_key = text[1];
	options.security.dhchap_ctrlr_key = text[2];
	if (!rc)
		rc = gyre_key_read(address->keys.psk, text[0], err);
	if (!rc)
		rc = gyre_key_read(address->keys.dhchap_key, text[1], err);
	if (!rc)
		rc = gyre_key_read(address->keys.dhchap_ctrlr_key, text[2], err);
	if (!rc)
		rc = UNLOCKED(gyre_nvme_ctrlr_attach(&trid, &options, &made, err));
	explicit_bzero(text, sizeof(text));
	if (!rc)
		*handle = made;
	return rc;
}

void nvme_disconnect(struct gyre_nvme_ctrlr **handle)
{
	struct gyre_nvme_ctrlr *old = *handle;
	unsigned int token;

	*handle = NULL;
	token = gyre_blocking_begin();
	gyre_nvme_ctrlr_detach(old);
	gyre_blocking_end(token);
}
