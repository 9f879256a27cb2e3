/* A controller's keys, and the host's side of DH-HMAC-CHAP on any fabric. */
#include "nvme/ctrlr.h"
#include "nvme/dhchap.h"

static int parse_pair(const char *host, const char *ctrlr, struct nvme_key keys[2],
		      struct gyre_error *err)
{
	int rc = nvme_key_parse(NVME_KEY_DHCHAP, "dhchap_key", host, &keys[DHCHAP_HOST], err);

	if (!rc)
		rc = nvme_key_parse(NVME_KEY_DHCHAP, "dhchap_ctrlr_key", ctrlr, &keys[DHCHAP_CTRLR],
				    err);
	if (!rc && keys[DHCHAP_CTRLR].size && !keys[DHCHAP_HOST].size)
		return gyre_fail(err, -EINVAL, "dhchap_ctrlr_key needs dhchap_key too");
	return rc;
}

static int check_fabric(const struct gyre_nvme_ctrlr *ctrlr, const struct nvme_key keys[2],
			struct gyre_error *err)
{
	if (keys[DHCHAP_HOST].size && nvme_is_local(ctrlr->transport))
		return gyre_fail(err, -EINVAL, "dhchap_key is for TCP and RDMA, not for PCIe");
	return 0;
}

int nvme_keys_import(struct gyre_nvme_ctrlr *ctrlr, struct gyre_error *err)
{
	struct gyre_nvme_security_options *given = &ctrlr->options.security;
	int rc = nvme_key_parse(NVME_KEY_TLS, "psk", given->psk, &ctrlr->keys.psk, err);

	if (!rc)
		rc = parse_pair(given->dhchap_key, given->dhchap_ctrlr_key, ctrlr->keys.dhchap,
				err);
	given->psk = given->dhchap_key = given->dhchap_ctrlr_key = NULL;
	if (!rc && ctrlr->keys.psk.size && ctrlr->transport->trtype != GYRE_NVME_TRTYPE_TCP)
		return gyre_fail(err, -EINVAL, "psk is for TCP only");
	return rc ?: check_fabric(ctrlr, ctrlr->keys.dhchap, err);
}

static int transfer(struct gyre_nvme_qpair *qpair, enum gyre_nvme_fabrics_type type, void *message,
		    uint32_t size, struct gyre_error *err)
{
	struct gyre_nvme_command command = { .opcode = GYRE_NVME_FABRICS,
					     .nsid = type,
					     .cdw10 = DHCHAP_PROTOCOL_DWORD,
					     .cdw11 = size };
	struct gyre_nvme_completion completion;
	int rc = nvme_qpair_execute(qpair, &command, message, size, &completion, err);

	/* SPDK returns only its message, not all that was asked for. The rest stays zero. */
	if (type == GYRE_NVME_FABRICS_AUTH_RECEIVE &&
	    completion.status >> 1 == GYRE_STATUS_DATA_TRANSFER_ERROR)
		return 0;
	return rc;
}

static int converse(struct gyre_nvme_qpair *qpair, struct dhchap *chap, struct gyre_error *err)
{
	dhchap_negotiate(chap);
	while (chap->size) {
		_Alignas(4) uint8_t answer[DHCHAP_MESSAGE_MAX] = { 0 };
		int rc = transfer(qpair, GYRE_NVME_FABRICS_AUTH_SEND, chap->message, chap->size,
				  err);

		chap->size = 0;
		if (rc || chap->state != DHCHAP_RUNNING)
			return rc;
		rc = transfer(qpair, GYRE_NVME_FABRICS_AUTH_RECEIVE, answer, sizeof(answer), err);
		if (rc)
			return rc;
		dhchap_take(chap, answer, sizeof(answer));
	}
	return 0;
}

static int authenticate(struct gyre_nvme_qpair *qpair, const struct nvme_key keys[2],
			struct gyre_error *err)
{
	const struct gyre_nvme_ctrlr *ctrlr = qpair->ctrlr;
	struct dhchap chap = {
		.role = DHCHAP_HOST,
		.nqns = { ctrlr->info.trid.hostnqn, ctrlr->info.trid.subnqn },
		.keys = { keys[DHCHAP_HOST], keys[DHCHAP_CTRLR] },
		.digests = ctrlr->options.security.dhchap_digests,
		.dhgroups = ctrlr->options.security.dhchap_dhgroups,
	};
	struct gyre_error why;
	int rc = converse(qpair, &chap, &why);

	if (chap.state == DHCHAP_REFUSED)
		rc = gyre_fail(&why, -EKEYREJECTED, "%s", chap.why);
	dhchap_end(&chap);
	return rc ? gyre_fail(err, rc, "authentication failed: %s", why.message) : 0;
}

int nvme_authenticate(struct gyre_nvme_qpair *qpair, uint32_t demands, struct gyre_error *err)
{
	const struct nvme_key *keys = qpair->ctrlr->keys.dhchap;

	if (demands & GYRE_NVME_CONNECT_ASCR)
		return gyre_fail(
			err, -ENOTSUP,
			"the target demands secure channel concatenation, which this host lacks");
	/* An impostor would not ask, so a host that wants proof does not wait to be asked. */
	if (!(demands & GYRE_NVME_CONNECT_ATR) && !keys[DHCHAP_CTRLR].size)
		return 0;
	if (!keys[DHCHAP_HOST].size)
		return gyre_fail(err, -ENOKEY,
				 "the target demands authentication; give dhchap_key");
	return authenticate(qpair, keys, err);
}

int gyre_nvme_ctrlr_set_keys(struct gyre_nvme_ctrlr *ctrlr, const char *dhchap_key,
			     const char *dhchap_ctrlr_key, struct gyre_error *err)
{
	NVME_CTRLR_SCOPE(ctrlr);
	struct nvme_key keys[2];
	int rc = parse_pair(dhchap_key, dhchap_ctrlr_key, keys, err);

	if (!rc)
		rc = check_fabric(ctrlr, keys, err);
	if (!rc && keys[DHCHAP_HOST].size && !ctrlr->admin->error.code)
		rc = authenticate(ctrlr->admin, keys, err);
	if (!rc)
		memcpy(ctrlr->keys.dhchap, keys, sizeof(keys));
	explicit_bzero(keys, sizeof(keys));
	return rc;
}
