/*
 * Authentication Send and Receive. A Send carries the host's message to a handshake task, and the
 * answer waits on the reactor for a Receive. A queue that fails, first or later, is dropped.
 */
#include "nvme/dhchap.h"
#include "nvmf/admin.h"
#include "nvmf/security.h"

#include <stdlib.h>
#include <string.h>

/* For the host to hear of a failure, and to hang up first. */
#define FAREWELL_NS GYRE_NS_PER_SEC

/* A transaction under way. The reactor's, except for chap while it is busy. */
struct nvmf_auth {
	struct dhchap chap;
	struct gyre_timer *timer;
	bool busy;
};

static void log_failure(const struct nvmf_qpair *qpair, const char *why)
{
	const struct nvmf_ctrlr *ctrlr = qpair->member.ctrlr;
	struct sock_address_text peer;

	sock_address_format(&qpair->peer, &peer);
	gyre_log_limited(GYRE_LOG_WARNING, "%s: host %s at %s failed authentication: %s",
			 ctrlr->subsystem->options->nqn, ctrlr->hostnqn, peer.host, why);
}

static void time_out(void *arg)
{
	struct nvmf_qpair *qpair = arg;

	if (qpair->auth->busy || qpair->auth->chap.state != DHCHAP_REFUSED)
		log_failure(qpair, "it did not finish in time");
	nvmf_qpair_disconnect(qpair);
}

static bool begin(struct nvmf_qpair *qpair)
{
	const struct nvmf_ctrlr *ctrlr = qpair->member.ctrlr;
	struct nvmf_auth *auth = calloc(1, sizeof(*auth));

	if (!auth || !(auth->timer = gyre_timer_create(time_out, qpair))) {
		free(auth);
		return false;
	}
	gyre_timer_set(auth->timer, gyre_now() + nvmf_pending_timeout(qpair));
	auth->chap.role = DHCHAP_CTRLR;
	auth->chap.nqns[DHCHAP_HOST] = ctrlr->hostnqn;
	auth->chap.nqns[DHCHAP_CTRLR] = ctrlr->subsystem->options->nqn;
	qpair->auth = auth;
	return true;
}

void nvmf_auth_cancel(struct nvmf_qpair *qpair)
{
	struct nvmf_auth *auth = qpair->auth;

	if (!auth || auth->busy)
		return;
	dhchap_end(&auth->chap);
	gyre_timer_destroy(auth->timer);
	free(auth);
	qpair->auth = NULL;
}

void nvmf_auth_demand(struct nvmf_qpair *qpair)
{
	qpair->unproven = true;
	qpair->proof.state = "negotiate";
	/* Its turn may have come late, behind the host's other queues. */
	if (qpair->timer)
		gyre_timer_set(qpair->timer, gyre_now() + nvmf_pending_timeout(qpair));
}

static const char *state_name(const struct dhchap *chap)
{
	if (chap->state == DHCHAP_REFUSED)
		return chap->size ? "failure1" : "error";
	if (chap->expected == DHCHAP_REPLY)
		return chap->size ? "challenge" : "reply";
	if (chap->size)
		return "success1";
	return chap->state == DHCHAP_PASSED ? "completed" : "success2";
}

/* After each command. An outcome counts once the host has the last message. */
static void advance(struct nvmf_qpair *qpair)
{
	const struct dhchap *chap = &qpair->auth->chap;

	qpair->proof.hash = chap->hash;
	qpair->proof.group = chap->group;
	qpair->proof.state = state_name(chap);
	if (chap->size || chap->state == DHCHAP_RUNNING)
		return;
	if (chap->state == DHCHAP_REFUSED) {
		gyre_timer_set(qpair->auth->timer, gyre_now() + FAREWELL_NS);
		return;
	}
	nvmf_auth_cancel(qpair);
	if (qpair->unproven) {
		qpair->unproven = false;
		nvmf_connect_complete(qpair);
	}
}

static void sent(struct nvmf_request *request)
{
	struct nvmf_qpair *qpair = request->qpair;
	struct nvmf_auth *auth = qpair->auth;

	auth->busy = false;
	if (auth->chap.state == DHCHAP_REFUSED)
		log_failure(qpair, auth->chap.why);
	if (atomic_load(&qpair->closing))
		nvmf_auth_cancel(qpair);
	else
		advance(qpair);
	nvmf_request_complete(request, GYRE_STATUS_SUCCESS);
}

/* For each message, so that a key which is replaced or removed meanwhile no longer passes. */
static void fetch_keys(const struct nvmf_ctrlr *ctrlr, struct dhchap *chap)
{
	GYRE_CONTROL_SCOPE;
	const struct nvmf_host *host = nvmf_host_find(ctrlr->subsystem, ctrlr->hostnqn);

	nvmf_host_read_key(host, NVMF_KEY_HOST, &chap->keys[DHCHAP_HOST]);
	nvmf_host_read_key(host, NVMF_KEY_CTRLR, &chap->keys[DHCHAP_CTRLR]);
	chap->digests = nvmf_settings.dhchap_digests;
	chap->dhgroups = nvmf_settings.dhchap_dhgroups;
}

static void compute(struct gyre_work *work)
{
	struct nvmf_request *request = gyre_container_of(work, struct nvmf_request, work);
	struct nvmf_qpair *qpair = request->qpair;
	struct dhchap *chap = &qpair->auth->chap;

	if (!atomic_load(&qpair->closing)) {
		fetch_keys(qpair->member.ctrlr, chap);
		dhchap_take(chap, request->data.iov_base, request->data.iov_len);
		explicit_bzero(chap->keys, sizeof(chap->keys));
	}
	nvmf_request_to_core(request, qpair->core, sent);
}

static uint16_t auth_send(struct nvmf_request *request)
{
	struct nvmf_qpair *qpair = request->qpair;

	if (!qpair->auth && !begin(qpair))
		return GYRE_STATUS_INTERNAL_ERROR;
	/* A connection gets one guess. */
	if (qpair->auth->chap.state == DHCHAP_REFUSED)
		return NVMF_REFUSE(COMMAND_SEQUENCE_ERROR);
	qpair->auth->busy = true;
	request->work.fn = compute;
	nvmf_handshake_post(&request->work);
	return NVMF_PENDING;
}

static uint16_t auth_receive(struct nvmf_request *request)
{
	struct nvmf_qpair *qpair = request->qpair;
	struct dhchap *chap = qpair->auth ? &qpair->auth->chap : NULL;

	if (!chap || !chap->size)
		return NVMF_REFUSE(COMMAND_SEQUENCE_ERROR);
	if (request->data.iov_len < chap->size)
		return NVMF_REFUSE(INVALID_FIELD);
	memset(mempcpy(request->data.iov_base, chap->message, chap->size), 0,
	       request->data.iov_len - chap->size);
	chap->size = 0;
	if (!atomic_load(&qpair->closing))
		advance(qpair);
	return GYRE_STATUS_SUCCESS;
}

uint16_t nvmf_auth_execute(struct nvmf_request *request)
{
	const struct gyre_nvme_command *command = &request->command;
	const struct nvmf_qpair *qpair = request->qpair;

	if (!qpair->ctrlr && !qpair->unproven)
		return GYRE_STATUS_COMMAND_SEQUENCE_ERROR;
	if ((command->cdw10 & ~0xffU) != DHCHAP_PROTOCOL_DWORD || !command->cdw11 ||
	    command->cdw11 != request->data.iov_len)
		return NVMF_REFUSE(INVALID_FIELD);
	if (qpair->auth && qpair->auth->busy)
		return NVMF_REFUSE(COMMAND_SEQUENCE_ERROR);
	return (uint8_t)command->nsid == GYRE_NVME_FABRICS_AUTH_SEND ? auth_send(request)
								     : auth_receive(request);
}

void nvmf_auth_write(const struct nvmf_qpair *qpair, struct gyre_json_writer *writer)
{
	const char *state = qpair->proof.state, *digest = nvme_hash_name(qpair->proof.hash);

	if (!state)
		return;
	gyre_json_begin_object(writer, "auth");
	gyre_json_string(writer, "state", state);
	gyre_json_string(writer, "digest", digest ?: "unknown");
	gyre_json_string(writer, "dhgroup",
			 digest ? dhchap_group_name(qpair->proof.group) : "unknown");
	gyre_json_end(writer);
}
