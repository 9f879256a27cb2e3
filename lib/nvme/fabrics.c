/* What every fabric shares: addresses, Connect, and access to properties. */
#include "nvme/ctrlr.h"

static int resolve_target(const struct gyre_nvme_trid *trid, union sock_address *address,
			  struct gyre_error *err)
{
	static const int families[] = {
		AF_UNSPEC, [GYRE_NVME_ADRFAM_IPV4] = AF_INET, [GYRE_NVME_ADRFAM_IPV6] = AF_INET6
	};

	if (trid->adrfam >= GYRE_ARRAY_SIZE(families))
		return gyre_fail(err, -EINVAL, "adrfam must be IPv4 or IPv6");
	return sock_resolve(trid->traddr, trid->trsvcid, families[trid->adrfam], address, err);
}

int nvme_fabrics_resolve(const struct gyre_nvme_qpair *qpair, const union sock_address *admin,
			 union sock_address *address, union sock_address *source,
			 struct gyre_error *err)
{
	const struct gyre_nvme_trid *trid = &qpair->ctrlr->info.trid;
	/* Only one connection can have the source port. */
	const char *port = !qpair->qid && trid->hostsvcid[0] ? trid->hostsvcid : "0";
	const char *any;
	int rc = 0;

	/* A name can have several addresses, and the controller is at only one. */
	if (qpair->qid)
		*address = *admin;
	else
		rc = resolve_target(trid, address, err);
	source->any.sa_family = AF_UNSPEC;
	if (rc || !(trid->hostaddr[0] || trid->hostsvcid[0]))
		return rc;
	any = address->any.sa_family == AF_INET6 ? "::" : "0.0.0.0";
	return sock_resolve(trid->hostaddr[0] ? trid->hostaddr : any, port, address->any.sa_family,
			    source, err);
}

uint32_t nvme_fabrics_capsule_room(const struct gyre_nvme_ctrlr_info *info)
{
	uint64_t size = info->data.ioccsz * 16ULL;

	/* Data follows the command directly or is not in the capsule. */
	if (info->data.icdoff || size < sizeof(struct gyre_nvme_command))
		return 0;
	return GYRE_MIN(size - sizeof(struct gyre_nvme_command), info->max_transfer);
}

static int explain_refusal(const struct gyre_nvme_qpair *qpair,
			   const struct gyre_nvme_completion *completion, struct gyre_error *err)
{
	uint16_t status = completion->status >> 1 & GYRE_STATUS_CODE_MASK;

	if (status == GYRE_STATUS_CONNECT_INVALID_HOST)
		return gyre_fail(
			err, -EACCES,
			"the target does not admit host %s; add it to the subsystem's hosts",
			qpair->ctrlr->info.trid.hostnqn);
	if (status == GYRE_STATUS_CONNECT_INVALID_PARAMETERS &&
	    (uint32_t)completion->result == GYRE_NVME_CONNECT_IN_DATA(subnqn))
		return gyre_fail(err, -ENXIO,
				 "the target has no such subsystem there; check subnqn");
	if (status == GYRE_STATUS_CONNECT_INVALID_PARAMETERS && qpair->qid &&
	    ((uint32_t)completion->result == GYRE_NVME_CONNECT_IN_DATA(cntlid) ||
	     (uint32_t)completion->result == GYRE_NVME_CONNECT_IN_DATA(hostnqn)))
		return gyre_fail(err, -ESTALE, "the target has no controller %u for this host",
				 qpair->ctrlr->info.cntlid);
	if (status == GYRE_STATUS_COMMAND_SEQUENCE_ERROR || status == GYRE_STATUS_INVALID_QUEUE_ID)
		return gyre_fail(err, -EBUSY, "the target still has a queue %u", qpair->qid);
	return gyre_fail(err, -EREMOTEIO,
			 "the target refused queue %u with status 0x%x and result 0x%x", qpair->qid,
			 status, (uint32_t)completion->result);
}

int nvme_fabrics_connect(struct gyre_nvme_qpair *qpair, struct gyre_error *err)
{
	struct gyre_nvme_ctrlr *ctrlr = qpair->ctrlr;
	struct gyre_nvme_connect_data data = {
		.cntlid = qpair->qid ? ctrlr->info.cntlid : GYRE_NVME_CNTLID_DYNAMIC,
	};
	/* A target that insists on flow control ignores the wish, and the depth suits both. */
	struct gyre_nvme_command command = {
		.opcode = GYRE_NVME_FABRICS,
		.nsid = GYRE_NVME_FABRICS_CONNECT,
		.cdw10 = (uint32_t)qpair->qid << 16,
		.cdw11 = qpair->depth | GYRE_NVME_CATTR_NO_SQ_FLOW << 16,
		.cdw12 = qpair->qid ? 0 : ctrlr->options.keep_alive_ms,
	};
	struct gyre_nvme_completion completion;
	int rc;

	memcpy(data.hostid, &ctrlr->options.hostid, sizeof(data.hostid));
	memcpy(data.subnqn, ctrlr->info.trid.subnqn, strlen(ctrlr->info.trid.subnqn));
	memcpy(data.hostnqn, ctrlr->info.trid.hostnqn, strlen(ctrlr->info.trid.hostnqn));
	rc = nvme_qpair_execute(qpair, &command, &data, sizeof(data), &completion, err);
	if (rc)
		return rc == -EREMOTEIO ? explain_refusal(qpair, &completion, err) : rc;
	if (!qpair->qid)
		ctrlr->info.cntlid = completion.result;
	return nvme_authenticate(qpair, completion.result, err);
}

int nvme_fabrics_get_property(struct gyre_nvme_ctrlr *ctrlr, enum gyre_nvme_register reg,
			      uint64_t *value, struct gyre_error *err)
{
	bool wide = reg == GYRE_NVME_REG_CAP;
	struct gyre_nvme_command command = { .opcode = GYRE_NVME_FABRICS,
					     .nsid = GYRE_NVME_FABRICS_PROPERTY_GET,
					     .cdw10 = wide,
					     .cdw11 = reg };
	struct gyre_nvme_completion completion;
	int rc = nvme_qpair_execute(ctrlr->admin, &command, NULL, 0, &completion, err);

	*value = wide ? completion.result : (uint32_t)completion.result;
	return rc;
}

int nvme_fabrics_set_property(struct gyre_nvme_ctrlr *ctrlr, enum gyre_nvme_register reg,
			      uint32_t value, struct gyre_error *err)
{
	struct gyre_nvme_command command = { .opcode = GYRE_NVME_FABRICS,
					     .nsid = GYRE_NVME_FABRICS_PROPERTY_SET,
					     .cdw11 = reg,
					     .cdw12 = value };

	return nvme_qpair_execute(ctrlr->admin, &command, NULL, 0, NULL, err);
}
