/* A connection as the manager sees it: judged, set up, and in the end drained and freed. */
#include "nvmf/nvmf.h"
#include "nvmf/rdma.h"
#include "util/cache_line.h"

#include <stdlib.h>
#include <string.h>

static struct gyre_list conns = GYRE_LIST_INIT(conns);

static uint32_t depth_limit(const struct nvmf_transport_options *options, uint16_t qid)
{
	return qid ? options->max_queue_depth : options->max_aq_depth;
}

/* 0, or an enum rdma_reject_status. */
static uint16_t judge(const struct nvmf_transport_options *options,
		      const struct rdma_conn_param *param)
{
	const struct rdma_connect_data *data = param->private_data;

	if (param->private_data_len < sizeof(*data))
		return RDMA_REJECT_LENGTH;
	if (data->recfmt)
		return RDMA_REJECT_RECFMT;
	if (data->qid > options->max_io_qpairs_per_ctrlr)
		return RDMA_REJECT_QID;
	/* Some hosts count from 1, which Connect will show. */
	if (!data->hsqsize || data->hsqsize > depth_limit(options, data->qid))
		return RDMA_REJECT_HSQSIZE;
	if (data->hrqsize < data->hsqsize)
		return RDMA_REJECT_HRQSIZE;
	/* The event has it from this end's side: these are the host's responder resources. */
	return param->initiator_depth ? 0 : RDMA_REJECT_IRD;
}

static void copy_address(union sock_address *to, const struct sockaddr *from)
{
	memcpy(to, from, from->sa_family == AF_INET ? sizeof(to->v4) : sizeof(to->v6));
}

static void reject(struct rdma_cm_id *id, uint16_t status, const char *why)
{
	struct rdma_reject_data data = { .status = status };
	struct sock_address_text text;
	union sock_address peer = { 0 };

	copy_address(&peer, rdma_get_peer_addr(id));
	sock_address_format(&peer, &text);
	gyre_log_limited(GYRE_LOG_NOTICE, "rejecting an NVMe/RDMA connection from %s: %s",
			 text.host, why);
	rdma_reject(id, &data, sizeof(data));
	rdma_id_destroy(id);
}

/* All but its id. */
static void conn_free(struct rdma_conn *conn)
{
	rdma_queue_close(&conn->queue);
	gyre_dma_free(conn->responses);
	rdma_group_leave(conn);
	rdma_device_put(conn->queue.device);
	free(conn);
}

static void conn_event(struct rdma_cm_owner *owner, enum rdma_cm_event_type type)
{
	struct rdma_fate *fate = &gyre_container_of(owner, struct rdma_conn, owner)->queue.fate;

	if (type != RDMA_CM_EVENT_ESTABLISHED)
		fate->broken = true;
}

static int conn_open(struct rdma_conn *conn, unsigned int core, uint32_t depth,
		     struct gyre_error *err)
{
	const size_t response_size = sizeof(*conn->responses);
	struct rdma_queue *queue = &conn->queue;
	int rc = rdma_device_get(queue->id, true, &queue->device, err);

	queue->ops = &rdma_target_queue_ops;
	queue->max_sge = 1;
	queue->max_inline = response_size;
	if (!rc)
		rc = rdma_group_join(conn, core, depth, err);
	if (!rc)
		rc = rdma_queue_open(queue, &conn->group->cq, &conn->inlet->ring, err);
	if (rc)
		return rc;
	conn->number = queue->id->qp->qp_num;
	if (queue->max_inline < response_size) {
		conn->responses = rdma_device_alloc(queue->device, queue->capacity * response_size,
						    GYRE_ANY_NODE, &conn->responses_key);
		if (!conn->responses)
			return gyre_fail_nomem(err);
	}
	return 0;
}

/* From here on, the connection ends only by way of its reactor. */
static void conn_start(struct rdma_conn *conn, uint32_t depth, uint8_t host_reads)
{
	struct rdma_queue *queue = &conn->queue;
	struct rdma_inlet *own = &conn->own_inlet;
	struct rdma_accept_data data = {
		.crqsize = conn->inlet == own ? GYRE_MIN(depth, own->ring.count) : depth,
	};
	struct rdma_conn_param param = {
		.private_data = &data,
		.private_data_len = sizeof(data),
		.initiator_depth = GYRE_MIN(host_reads, queue->device->limits.max_qp_init_rd_atom),
		.rnr_retry_count = RDMA_RNR_RETRY_FOREVER,
	};
	bool failed =
		conn->inlet == own && rdma_returns_post(&own->returns, &own->ring, queue->id->qp);

	queue->read_depth = param.initiator_depth;
	conn->owner.event = conn_event;
	queue->id->context = &conn->owner;
	copy_address(&conn->qpair.local, rdma_get_local_addr(queue->id));
	copy_address(&conn->qpair.peer, rdma_get_peer_addr(queue->id));
	gyre_list_append(&conns, &conn->link);
	/* The first command can arrive before the accept returns. */
	gyre_run_on(conn->group->core, rdma_poll_add, conn);
	if (failed || rdma_accept(queue->id, &param))
		queue->fate.broken = true;
	else
		rdma_queue_tune(queue);
}

void rdma_accept_request(struct nvmf_port *port, struct rdma_cm_id *id,
			 const struct rdma_conn_param *param)
{
	const struct nvmf_transport_options *options = &port->transport->options;
	const struct rdma_connect_data *data = param->private_data;
	uint16_t status = judge(options, param);
	struct rdma_conn *conn = status ? NULL : alloc_lines(sizeof(*conn));
	struct gyre_error err;
	unsigned int core;
	uint32_t depth;

	if (!conn) {
		status = status ?: RDMA_REJECT_NO_RESOURCES;
		reject(id, status, rdma_reject_text(status));
		return;
	}
	conn->qpair.ops = &nvmf_rdma_ops;
	conn->qpair.port = port;
	conn->options = options;
	conn->queue.id = id;
	core = placement_pick(
		nvmf_excluded,
		sock_nics_node(&port->nics, (union sock_address *)rdma_get_local_addr(id)));
	depth = GYRE_MIN(data->hsqsize + 1U, depth_limit(options, data->qid));
	if (conn_open(conn, core, depth, &err)) {
		placement_unpick(core);
		conn_free(conn);
		reject(id, RDMA_REJECT_NO_RESOURCES, err.message);
		return;
	}
	conn_start(conn, depth, param->initiator_depth);
}

static int disconnect(void *conn)
{
	nvmf_qpair_disconnect(&((struct rdma_conn *)conn)->qpair);
	return 0;
}

/*
 * Destroying a queue pair may discard its completions, and with them buffers of the shared queue.
 * So those are taken first, once the adapter says that no more will come.
 */
static void conn_drain(struct rdma_conn *conn)
{
	if (conn->inlet->ring.srq)
		gyre_run_on(conn->group->core, rdma_poll_drain, conn);
	rdma_queue_close(&conn->queue);
	gyre_run_on(conn->group->core, rdma_poll_remove, conn);
	conn->phase = RDMA_CONN_DRAINED;
}

static uint64_t conn_tend(struct rdma_conn *conn, uint64_t now)
{
	struct rdma_fate *fate = &conn->queue.fate;
	struct rdma_cm_id *id = conn->queue.id;

	if (fate->broken && !conn->qpair.closing)
		gyre_run_on(conn->group->core, disconnect, conn);
	if (conn->phase == RDMA_CONN_OPEN && conn->closed) {
		rdma_queue_break(&conn->queue);
		conn->phase = RDMA_CONN_DRAINING;
		/* now may be old, and the event must have a chance to be read. */
		conn->drain_deadline = gyre_clock() + RDMA_LAST_WQE_TIMEOUT;
	}
	if (conn->phase == RDMA_CONN_DRAINING) {
		if (conn->inlet->ring.srq && !fate->last_wqe && now < conn->drain_deadline)
			return conn->drain_deadline;
		conn_drain(conn);
	}
	if (conn->phase == RDMA_CONN_DRAINED && conn->released) {
		gyre_list_remove(&conn->link);
		conn_free(conn);
		rdma_id_destroy(id);
	}
	return GYRE_NEVER;
}

uint64_t rdma_conns_tend(uint64_t now)
{
	uint64_t next = GYRE_NEVER;

	gyre_list_for_each_safe(struct rdma_conn, conn, &conns, link) {
		uint64_t due = conn_tend(conn, now);

		next = GYRE_MIN(next, due);
	}
	return next;
}

bool rdma_conns_remain(void)
{
	return !gyre_list_empty(&conns);
}
