/* A controller's life: attach, enable, identify, reset, shut down. */
#include "nvme/ctrlr.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define ADMIN_DEPTH	      31
#define DEFAULT_TIMEOUT	      (10 * GYRE_NS_PER_SEC)
#define DEFAULT_KEEP_ALIVE_MS 10000
#define DEFAULT_IO_QUEUES     1024
#define SHUTDOWN_TIMEOUT      (2 * GYRE_NS_PER_SEC)
#define LOCAL_SHUTDOWN	      (10 * GYRE_NS_PER_SEC)
#define LONGEST_SHUTDOWN      (60 * GYRE_NS_PER_SEC)
#define STATUS_POLL_US	      1000
/* Controllers that state no limit still have one. */
#define UNSTATED_MAX_TRANSFER (1U << 20)
#define MAX_TRANSFER	      (16U << 20)

static const struct nvme_transport *const transports[] = {
	&nvme_pcie_transport,
	&nvme_tcp_transport,
#ifdef GYRE_WITH_RDMA
	&nvme_rdma_transport,
#endif
};

static struct gyre_uuid process_hostid;

static void generate_hostid(void)
{
	gyre_uuid_generate(&process_hostid);
}

static void choose_hostid(const char *hostnqn, struct gyre_uuid *hostid)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const size_t prefix = strlen(GYRE_NVME_UUID_NQN);

	if (!hostnqn[0]) {
		pthread_once(&once, generate_hostid);
		*hostid = process_hostid;
	} else if (strncmp(hostnqn, GYRE_NVME_UUID_NQN, prefix) != 0 ||
		   gyre_uuid_parse(hostnqn + prefix, hostid, NULL)) {
		gyre_uuid_derive(hostid, NULL, hostnqn, strlen(hostnqn));
	}
}

static void fill_defaults(struct gyre_nvme_ctrlr_options *options, struct gyre_nvme_trid *trid)
{
	bool local = trid->trtype == GYRE_NVME_TRTYPE_PCIE;
	char uuid[GYRE_UUID_TEXT_SIZE];

	if (!options->timeout)
		options->timeout = DEFAULT_TIMEOUT;
	/* It is added to the clock. */
	options->timeout = GYRE_MIN(options->timeout, GYRE_NEVER / 2);
	if (!options->connect_timeout)
		options->connect_timeout = options->timeout;
	options->connect_timeout = GYRE_MIN(options->connect_timeout, GYRE_NEVER / 2);
	if (options->no_keep_alive || local)
		options->keep_alive_ms = 0;
	else if (!options->keep_alive_ms)
		options->keep_alive_ms = DEFAULT_KEEP_ALIVE_MS;
	options->io_queues =
		options->io_queues ? GYRE_MIN(options->io_queues, UINT16_MAX) : DEFAULT_IO_QUEUES;
	if (gyre_is_zero(&options->hostid, sizeof(options->hostid)) && (!local || trid->hostnqn[0]))
		choose_hostid(trid->hostnqn, &options->hostid);
	if (local)
		return;
	if (!trid->hostnqn[0])
		snprintf(trid->hostnqn, sizeof(trid->hostnqn), GYRE_NVME_UUID_NQN "%s",
			 gyre_uuid_format(&options->hostid, uuid));
	if (!trid->subnqn[0])
		snprintf(trid->subnqn, sizeof(trid->subnqn), GYRE_NVME_DISCOVERY_NQN);
	if (!trid->trsvcid[0])
		snprintf(trid->trsvcid, sizeof(trid->trsvcid), "4420");
}

static int await_status(struct gyre_nvme_ctrlr *ctrlr, uint32_t mask, uint32_t wanted,
			uint64_t deadline, struct gyre_error *err)
{
	for (;;) {
		uint64_t csts;
		int rc = ctrlr->transport->read_register(ctrlr, GYRE_NVME_REG_CSTS, &csts, err);

		if (rc)
			return rc;
		if (wanted && csts & GYRE_NVME_CSTS_CFS)
			return gyre_fail(err, -EIO, "the controller reports a fatal status");
		if ((csts & mask) == wanted)
			return 0;
		if (gyre_clock() >= deadline)
			return gyre_fail(err, -ETIMEDOUT, "the controller's status stays at 0x%x",
					 (uint32_t)csts);
		usleep(STATUS_POLL_US);
	}
}

int nvme_ctrlr_await_ready(struct gyre_nvme_ctrlr *ctrlr, bool ready, struct gyre_error *err)
{
	uint64_t stated = (ctrlr->info.cap >> GYRE_NVME_CAP_TO_SHIFT & 0xff) * 500 * GYRE_NS_PER_MS;
	uint64_t timeout = ctrlr->options.timeout;

	if (nvme_is_local(ctrlr->transport))
		timeout = GYRE_MAX(timeout, stated);
	return await_status(ctrlr, GYRE_NVME_CSTS_RDY, ready, gyre_clock() + timeout, err);
}

static unsigned int page_shift(const struct gyre_nvme_ctrlr *ctrlr)
{
	return ctrlr->info.cap >> GYRE_NVME_CAP_MPSMIN_SHIFT & 15;
}

uint64_t nvme_ctrlr_scaled_size(const struct gyre_nvme_ctrlr *ctrlr, uint8_t exponent)
{
	return 4096ULL << page_shift(ctrlr) << GYRE_MIN(exponent, 32);
}

static int enable(struct gyre_nvme_ctrlr *ctrlr, struct gyre_error *err)
{
	const struct nvme_transport *transport = ctrlr->transport;
	uint32_t cc = GYRE_NVME_CC_EN | GYRE_NVME_CC_IOSQES_64 | GYRE_NVME_CC_IOCQES_16;
	uint64_t version;
	int rc = transport->read_register(ctrlr, GYRE_NVME_REG_CAP, &ctrlr->info.cap, err);

	if (rc)
		return rc;
	cc |= page_shift(ctrlr) << GYRE_NVME_CC_MPS_SHIFT;
	if (ctrlr->info.cap & GYRE_NVME_CAP_CSS_IOCS)
		cc |= GYRE_NVME_CC_CSS_IOCS;
	if (ctrlr->options.weighted_round_robin && nvme_is_local(transport))
		cc |= GYRE_NVME_CC_AMS_WRR;
	rc = transport->write_register(ctrlr, GYRE_NVME_REG_CC, cc, err);
	if (rc)
		return rc;
	ctrlr->cc = cc;
	rc = nvme_ctrlr_await_ready(ctrlr, true, err);
	if (rc && nvme_is_local(transport))
		ctrlr->cc = 0; /* it is not worth the same wait again, to shut it down */
	if (rc)
		return rc;
	rc = transport->read_register(ctrlr, GYRE_NVME_REG_VS, &version, err);
	if (!rc)
		ctrlr->info.version = version;
	return rc;
}

void nvme_copy_padded(char *text, const char *field, size_t size)
{
	size = strnlen(field, size);
	while (size && field[size - 1] == ' ')
		size--;
	for (size_t i = 0; i < size; i++)
		text[i] = field[i] >= ' ' && field[i] <= '~' ? field[i] : '?';
	text[size] = '\0';
}

static int identify(struct gyre_nvme_ctrlr *ctrlr, struct gyre_error *err)
{
	struct gyre_nvme_ctrlr_info *info = &ctrlr->info;
	struct gyre_nvme_ctrlr_data data;
	int rc = gyre_nvme_ctrlr_identify(ctrlr, GYRE_NVME_CNS_CTRLR, 0, &data, err);

	if (rc)
		return rc;
	info->data = data;
	info->data.subnqn[sizeof(data.subnqn) - 1] = '\0';
	nvme_copy_padded(info->model, data.mn, sizeof(data.mn));
	nvme_copy_padded(info->serial, data.sn, sizeof(data.sn));
	nvme_copy_padded(info->firmware, data.fr, sizeof(data.fr));
	info->max_transfer =
		data.mdts ? GYRE_MIN(nvme_ctrlr_scaled_size(ctrlr, data.mdts), MAX_TRANSFER)
			  : UNSTATED_MAX_TRANSFER;
	/* One entry always stays empty, so the queue cannot overflow whatever its head says. */
	info->max_depth = GYRE_MIN(info->cap & GYRE_NVME_CAP_MQES_MASK, NVME_DEPTH_MAX);
	if (data.maxcmd && !nvme_is_local(ctrlr->transport))
		info->max_depth = GYRE_MIN(info->max_depth, data.maxcmd);
	if (!info->max_depth)
		return gyre_fail(err, -EPROTO,
				 "the controller's queues hold no command: MQES is 0");
	return 0;
}

static int identify_command_set(struct gyre_nvme_ctrlr *ctrlr, struct gyre_error *err)
{
	struct gyre_nvme_nvm_ctrlr_data data;
	int rc;

	ctrlr->max_write_zeroes = ctrlr->info.max_transfer;
	ctrlr->max_deallocate = UINT32_MAX;
	if (ctrlr->info.version < GYRE_NVME_VERSION(2, 0, 0) &&
	    !(ctrlr->info.cap & GYRE_NVME_CAP_CSS_IOCS))
		return 0;
	rc = gyre_nvme_ctrlr_identify(ctrlr, GYRE_NVME_CNS_IOCS_CTRLR, 0, &data, err);
	if (rc)
		return rc == -EREMOTEIO ? 0 : rc;
	ctrlr->max_write_zeroes = data.wzsl ? nvme_ctrlr_scaled_size(ctrlr, data.wzsl) : UINT64_MAX;
	if (data.dmrsl)
		ctrlr->max_deallocate = data.dmrsl;
	if (data.dmsl)
		ctrlr->max_deallocate = GYRE_MIN(ctrlr->max_deallocate, data.dmsl);
	return 0;
}

static int ask_for_queues(struct gyre_nvme_ctrlr *ctrlr, struct gyre_error *err)
{
	uint32_t last = ctrlr->options.io_queues - 1;
	struct gyre_nvme_command command = { .opcode = GYRE_NVME_ADMIN_SET_FEATURES,
					     .cdw10 = GYRE_NVME_FEATURE_QUEUES,
					     .cdw11 = last | last << 16 };
	struct gyre_nvme_completion completion;
	int rc = nvme_qpair_execute(ctrlr->admin, &command, NULL, 0, &completion, err);

	if (rc)
		return rc;
	last = GYRE_MIN(last, completion.result & 0xffff);
	ctrlr->info.io_queues = GYRE_MIN(last, completion.result >> 16 & 0xffff) + 1;
	return 0;
}

static bool has_io_queues(const struct gyre_nvme_ctrlr *ctrlr)
{
	return ctrlr->info.data.cntrltype <= GYRE_NVME_CNTRLTYPE_IO &&
	       strcmp(ctrlr->info.trid.subnqn, GYRE_NVME_DISCOVERY_NQN) != 0;
}

static int bring_up(struct gyre_nvme_ctrlr *ctrlr, struct gyre_error *err)
{
	const struct gyre_nvme_trid *trid = &ctrlr->info.trid;
	struct gyre_error why;
	int rc;

	ctrlr->cc = 0;
	ctrlr->last_qid = ctrlr->info.io_queues = 0;
	ctrlr->keep_alive_due = GYRE_NEVER;
	ctrlr->event.answered = false;

	rc = nvme_qpair_open(ctrlr->admin, &why);
	ctrlr->admin->timeout = ctrlr->options.timeout;
	if (!rc)
		rc = enable(ctrlr, &why);
	if (!rc)
		rc = identify(ctrlr, &why);
	if (!rc && has_io_queues(ctrlr))
		rc = identify_command_set(ctrlr, &why);
	if (!rc && has_io_queues(ctrlr))
		rc = ask_for_queues(ctrlr, &why);
	if (!rc && ctrlr->transport->configure)
		rc = ctrlr->transport->configure(ctrlr, &why);
	if (!rc)
		rc = nvme_chores_start(ctrlr, &why);
	if (!rc)
		return 0;
	nvme_qpair_fail(ctrlr->admin, rc, "%s", why.message);
	if (nvme_is_local(ctrlr->transport))
		return gyre_fail(err, rc, "%s: %s", ctrlr->name, why.message);
	return gyre_fail(err, rc, "%s at %s port %s: %s", trid->subnqn, trid->traddr, trid->trsvcid,
			 why.message);
}

/* Once the controller says that it has shut down, no earlier write can still land. */
static void shut_down(struct gyre_nvme_ctrlr *ctrlr)
{
	struct gyre_nvme_qpair *admin = ctrlr->admin;
	/* A local device may say how long it needs to save its cache. */
	uint64_t stated = GYRE_MIN(ctrlr->info.data.rtd3e * GYRE_NS_PER_US, LONGEST_SHUTDOWN);
	uint64_t deadline = gyre_clock() + SHUTDOWN_TIMEOUT;

	ctrlr->keep_alive_due = GYRE_NEVER;
	admin->timeout = GYRE_MIN(admin->timeout, SHUTDOWN_TIMEOUT);
	if (ctrlr->cc &&
	    !ctrlr->transport->write_register(ctrlr, GYRE_NVME_REG_CC,
					      ctrlr->cc | GYRE_NVME_CC_SHN_NORMAL, NULL)) {
		if (nvme_is_local(ctrlr->transport))
			deadline = gyre_clock() + GYRE_MAX(stated, LOCAL_SHUTDOWN);
		await_status(ctrlr, GYRE_NVME_CSTS_SHST_MASK, GYRE_NVME_CSTS_SHST_DONE, deadline,
			     NULL);
	}
	nvme_qpair_drain(admin);
	ctrlr->transport->close(admin);
}

static const struct nvme_transport *find_transport(unsigned int trtype)
{
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(transports); i++)
		if (transports[i]->trtype == trtype)
			return transports[i];
	return NULL;
}

static struct gyre_nvme_ctrlr *ctrlr_alloc(const struct gyre_nvme_trid *trid,
					   const struct gyre_nvme_ctrlr_options *options)
{
	struct gyre_nvme_ctrlr *ctrlr = calloc(1, sizeof(*ctrlr));

	if (!ctrlr)
		return NULL;
	ctrlr->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
	ctrlr->transport = find_transport(trid->trtype);
	ctrlr->options.size = sizeof(ctrlr->options);
	sized_copy(&ctrlr->options, options);
	ctrlr->info.size = sizeof(ctrlr->info);
	ctrlr->info.trid = *trid;
	ctrlr->info.node = -1;
	ctrlr->name =
		nvme_is_local(ctrlr->transport) ? ctrlr->info.trid.traddr : ctrlr->info.trid.subnqn;
	fill_defaults(&ctrlr->options, &ctrlr->info.trid);
	ctrlr->qid_taken = calloc(ctrlr->options.io_queues + 1, sizeof(bool));
	ctrlr->admin = ctrlr->qid_taken ? nvme_qpair_alloc(ctrlr, 0, ADMIN_DEPTH) : NULL;
	if (ctrlr->admin)
		return ctrlr;
	free(ctrlr->qid_taken);
	free(ctrlr);
	return NULL;
}

static void ctrlr_free(struct gyre_nvme_ctrlr *ctrlr)
{
	nvme_qpair_free(ctrlr->admin);
	pthread_mutex_destroy(&ctrlr->lock);
	OPENSSL_cleanse(&ctrlr->keys, sizeof(ctrlr->keys));
	free(ctrlr->qid_taken);
	free(ctrlr);
}

int gyre_nvme_ctrlr_attach(const struct gyre_nvme_trid *trid,
			   const struct gyre_nvme_ctrlr_options *options,
			   struct gyre_nvme_ctrlr **ctrlr, struct gyre_error *err)
{
	const char *name = gyre_nvme_trtype_name(trid->trtype);
	struct gyre_nvme_ctrlr *made;
	int rc;

	if (!find_transport(trid->trtype) && trid->trtype == GYRE_NVME_TRTYPE_RDMA)
		return gyre_fail(err, -ENOTSUP, NVME_RDMA_LEFT_OUT);
	if (!find_transport(trid->trtype))
		return gyre_fail(err, -ENOTSUP, "trtype %s is not supported; use PCIe, TCP or RDMA",
				 name ? name : "unknown");
	if (!trid->traddr[0])
		return gyre_fail(err, -EINVAL, "traddr is missing: give the controller's address");
	if (sized_check(gyre_nvme_ctrlr_options, options, err))
		return -EINVAL;
	made = ctrlr_alloc(trid, options);
	if (!made)
		return gyre_fail_nomem(err);
	rc = nvme_keys_import(made, err);
	if (!rc && made->transport->attach)
		rc = made->transport->attach(made, err);
	if (rc) {
		ctrlr_free(made);
		return rc;
	}
	rc = bring_up(made, err);
	if (rc)
		gyre_nvme_ctrlr_detach(made);
	else
		*ctrlr = made;
	return rc;
}

void gyre_nvme_ctrlr_detach(struct gyre_nvme_ctrlr *ctrlr)
{
	if (!ctrlr)
		return;
	shut_down(ctrlr);
	if (ctrlr->transport->detach)
		ctrlr->transport->detach(ctrlr);
	ctrlr_free(ctrlr);
}

int gyre_nvme_ctrlr_reset(struct gyre_nvme_ctrlr *ctrlr, struct gyre_error *err)
{
	NVME_CTRLR_SCOPE(ctrlr);
	struct gyre_nvme_qpair *admin;

	if (ctrlr->io_qpair_count)
		return gyre_fail(err, -EBUSY, "%s has %u queue pairs; destroy them before a reset",
				 ctrlr->name, ctrlr->io_qpair_count);
	if (ctrlr->admin->polls)
		return gyre_fail(err, -EBUSY, "an admin request's callback cannot reset %s",
				 ctrlr->name);
	admin = nvme_qpair_alloc(ctrlr, 0, ADMIN_DEPTH);
	if (!admin)
		return gyre_fail_nomem(err);
	/* Disabling a local device ends its commands, so it is not asked to shut down. */
	if (nvme_is_local(ctrlr->transport))
		ctrlr->cc = 0;
	shut_down(ctrlr);
	nvme_qpair_free(ctrlr->admin);
	ctrlr->admin = admin;
	return bring_up(ctrlr, err);
}

void gyre_nvme_ctrlr_get_info(struct gyre_nvme_ctrlr *ctrlr, struct gyre_nvme_ctrlr_info *info)
{
	NVME_CTRLR_SCOPE(ctrlr);

	sized_copy(info, &ctrlr->info);
}
