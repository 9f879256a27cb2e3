/* The TCP transport's connections: opening one, its handshake, and its end. */
#include "nvme/tcp.h"

#include "nvme/ctrlr.h"
#include "util/cache_line.h"

#include <stdlib.h>
#include <unistd.h>

#define MIN_H2C_DATA 4096

static int on_icresp(struct tcp_wire *wire, const union tcp_pdu *pdu, const void *payload,
		     uint32_t length)
{
	struct tcp_host *host = gyre_container_of(wire, struct tcp_host, wire);
	const struct tcp_ic *ic = &pdu->ic;

	if (ic->pfv)
		return tcp_wire_reject(wire, TCP_FES_UNSUPPORTED, offsetof(struct tcp_ic, pfv));
	if (ic->pda > TCP_PDA_MAX)
		return tcp_wire_reject(wire, TCP_FES_INVALID_FIELD, offsetof(struct tcp_ic, pda));
	/* Going without a digest that was asked for would be a silent loss of protection. */
	if ((ic->dgst & (TCP_FLAG_HDGST | TCP_FLAG_DDGST)) != host->icreq.dgst)
		return tcp_wire_reject(wire, TCP_FES_UNSUPPORTED, offsetof(struct tcp_ic, dgst));
	if (ic->maxh2cdata < MIN_H2C_DATA)
		return tcp_wire_reject(wire, TCP_FES_INVALID_FIELD,
				       offsetof(struct tcp_ic, maxh2cdata));
	wire->digests = host->icreq.dgst;
	wire->pda = ic->pda;
	wire->ops = &tcp_host_wire_ops;
	host->maxh2cdata = ic->maxh2cdata & ~3U;
	host->initialized = true;
	return 0;
}

static const struct tcp_wire_ops handshake_ops = {
	.types = 1 << TCP_PDU_IC_RESP,
	.pdu = on_icresp,
};

static int handshake(struct tcp_host *host, struct gyre_error *err)
{
	const struct gyre_nvme_ctrlr_options *options = &host->qpair.ctrlr->options;

	host->icreq.common.type = TCP_PDU_IC_REQ;
	host->icreq.dgst = (options->header_digest ? TCP_FLAG_HDGST : 0) |
			   (options->data_digest ? TCP_FLAG_DDGST : 0);
	host->greeting.head = &host->icreq;
	host->greeting.head_length = tcp_wire_seal(&host->wire, &host->icreq.common, 0);
	sock_sender_queue(&host->wire.sender, &host->greeting);
	host->qpair.unsent = true;
	gyre_nvme_qpair_flush(&host->qpair);
	return nvme_qpair_await(&host->qpair, &host->initialized, err);
}

static int start_tls(struct tcp_host *host, struct gyre_error *err)
{
	const struct gyre_nvme_ctrlr *ctrlr = host->qpair.ctrlr;
	const struct gyre_nvme_trid *trid = &ctrlr->info.trid;
	uint64_t began = gyre_clock(), wake;
	struct sock_tls **tls = &host->wire.sender.tls;
	struct gyre_error why;
	struct sock_psk psk;
	int rc;

	if (!nvme_psk_derive(&ctrlr->keys.psk, trid->hostnqn, trid->subnqn, &psk))
		*tls = sock_tls_client(host->wire.fd, &psk);
	explicit_bzero(&psk, sizeof(psk));
	if (!*tls)
		return gyre_fail_nomem(err);
	while ((rc = sock_tls_handshake(*tls, &why)) > 0) {
		if (gyre_clock() >= nvme_wait_deadline(&host->qpair, began, &wake))
			return gyre_fail(err, -ETIMEDOUT,
					 "the TLS handshake had no answer in time");
		sock_wait(host->wire.fd, (short)rc, wake);
	}
	if (rc)
		return gyre_fail(err, rc,
				 "%s; the listener needs secure_channel, and host %s the same psk",
				 why.message, trid->hostnqn);
	return 0;
}

/* Returns the descriptor. */
static int dial(struct tcp_host *host, struct gyre_error *err)
{
	union sock_address source;
	int rc = nvme_fabrics_resolve(&host->qpair, &tcp_host_of(host->qpair.ctrlr->admin)->address,
				      &host->address, &source, err);

	if (rc)
		return rc;
	return sock_connect(&host->address, source.any.sa_family ? &source : NULL,
			    gyre_clock() + host->qpair.timeout, err);
}

static int tcp_open(struct gyre_nvme_qpair *qpair, struct gyre_error *err)
{
	struct tcp_host *host = tcp_host_of(qpair);
	bool tls = qpair->ctrlr->keys.psk.size;
	int rc;

	if (!tls && !qpair->qid && sock_options_get().tls)
		return gyre_fail(err, -ENOKEY, "the default sock_impl is ssl, so give a psk");
	host->transfers = alloc_lines(qpair->depth * sizeof(*host->transfers));
	if (!host->transfers)
		return gyre_fail_nomem(err);
	for (uint32_t i = 0; i < qpair->depth; i++)
		tcp_transfer_init(&host->transfers[i], host);
	host->in_capsule_max = TCP_ADMIN_IN_CAPSULE;

	rc = dial(host, err);
	if (rc < 0)
		return rc;
	qpair->fd = rc;
	tcp_wire_init(&host->wire, qpair->fd, &handshake_ops);
	host->stage.enabled = qpair->qid && !tls;
	host->wire.sender.stage = &host->stage;
	rc = tls ? start_tls(host, err) : 0;
	if (!rc)
		rc = handshake(host, err);
	if (!rc)
		rc = nvme_fabrics_connect(qpair, err);
	if (qpair->qid)
		host->in_capsule_max = nvme_fabrics_capsule_room(&qpair->ctrlr->info);
	return rc;
}

static void broke(struct tcp_host *host, int rc)
{
	struct gyre_nvme_qpair *qpair = &host->qpair;
	const struct tcp_wire *wire = &host->wire;

	if (rc == -EPROTO)
		nvme_qpair_fail(qpair, rc,
				"the target broke the protocol on queue %u: %s (information 0x%x)",
				qpair->qid, tcp_fes_text(wire->fes), wire->fei);
	else if (rc == -ECONNABORTED)
		nvme_qpair_fail(qpair, rc, "the target terminated queue %u: %s (information 0x%x)",
				qpair->qid, tcp_fes_text(wire->fes), wire->fei);
	else
		nvme_qpair_fail(qpair, rc, "queue %u lost its connection: %s", qpair->qid,
				strerror(-rc));
}

static void tcp_flush(struct gyre_nvme_qpair *qpair)
{
	struct tcp_host *host = tcp_host_of(qpair);
	int rc = sock_sender_flush(&host->wire.sender, qpair->fd);

	qpair->unsent = rc == -EAGAIN;
	if (gyre_unlikely(rc && rc != -EAGAIN))
		broke(host, rc);
}

static void tcp_reap(struct gyre_nvme_qpair *qpair)
{
	struct tcp_host *host = tcp_host_of(qpair);
	int rc = tcp_wire_receive(&host->wire);

	if (gyre_unlikely(rc < 0))
		broke(host, rc);
}

/* The descriptor stays open, since the caller may still be watching it. */
static void tcp_stop(struct gyre_nvme_qpair *qpair)
{
	struct tcp_wire *wire = &tcp_host_of(qpair)->wire;

	if (qpair->fd < 0)
		return;
	if (qpair->error.code == -EPROTO)
		tcp_wire_terminate(wire, TCP_PDU_H2C_TERM);
	sock_sender_drop(&wire->sender);
	/* A reset discards what the kernel still holds, so that no failed write arrives later. */
	if (qpair->outstanding && qpair->qid) {
		sock_abort(qpair->fd);
	} else {
		sock_tls_shut(wire->sender.tls);
		shutdown(qpair->fd, SHUT_RDWR);
	}
}

static void tcp_close(struct gyre_nvme_qpair *qpair)
{
	if (qpair->fd >= 0)
		close(qpair->fd);
	sock_stage_destroy(&tcp_host_of(qpair)->stage);
	sock_tls_free(tcp_host_of(qpair)->wire.sender.tls);
	free(tcp_host_of(qpair)->transfers);
}

const struct nvme_transport nvme_tcp_transport = {
	.trtype = GYRE_NVME_TRTYPE_TCP,
	.qpair_size = sizeof(struct tcp_host),
	.open = tcp_open,
	.close = tcp_close,
	.read_register = nvme_fabrics_get_property,
	.write_register = nvme_fabrics_set_property,
	.issue = tcp_host_issue,
	.flush = tcp_flush,
	.reap = tcp_reap,
	.stop = tcp_stop,
};
