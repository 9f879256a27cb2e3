/*
 * Makes groups, sizes queues from the device's limits, and keeps the counts. A completion queue
 * has room for everything that its members can post, since an error completes all of it.
 */
#include "nvmf/nvmf.h"
#include "nvmf/rdma.h"
#include "reactor/core_info.h"
#include "util/cache_line.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RETURN_BATCH 32U

static struct gyre_list groups = GYRE_LIST_INIT(groups);
static struct rdma_stats *_Atomic all_stats;

static struct rdma_stats *stats_for(unsigned int core, const char *name)
{
	struct rdma_stats *stats;

	for (stats = all_stats; stats; stats = stats->next)
		if (stats->core == core && strcmp(stats->name, name) == 0)
			return stats;
	stats = alloc_lines(sizeof(*stats));
	if (!stats)
		return NULL;
	stats->core = core;
	snprintf(stats->name, sizeof(stats->name), "%s", name);
	stats->next = all_stats;
	all_stats = stats;
	return stats;
}

void rdma_stats_write(unsigned int core, struct gyre_json_writer *writer)
{
	gyre_json_begin_array(writer, "devices");
	for (const struct rdma_stats *stats = all_stats; stats; stats = stats->next) {
		if (stats->core != core)
			continue;
		gyre_json_begin_object(writer, NULL);
		gyre_json_string(writer, "name", stats->name);
		gyre_json_uint(writer, "polls", stats->polls);
		gyre_json_uint(writer, "idle_polls", stats->idle_polls);
		gyre_json_uint(writer, "completions", stats->completions);
		gyre_json_uint(writer, "requests", stats->requests);
		gyre_json_uint(writer, "total_send_wrs", stats->send_wrs);
		gyre_json_uint(writer, "send_doorbell_updates", stats->send_posts);
		gyre_json_uint(writer, "total_recv_wrs", stats->recv_wrs);
		gyre_json_uint(writer, "recv_doorbell_updates", stats->recv_posts);
		gyre_json_end(writer);
	}
	gyre_json_end(writer);
}

void rdma_stats_free(void)
{
	while (all_stats) {
		struct rdma_stats *stats = all_stats;

		all_stats = stats->next;
		free(stats);
	}
}

/* A send queue and a receive queue of this size always fit in one completion queue. */
static uint32_t within_half_a_cq(const struct rdma_device *device, uint32_t wanted)
{
	return GYRE_MIN(wanted, (uint32_t)device->limits.max_cqe / 2);
}

static uint32_t work_queue_size(const struct rdma_device *device, uint32_t wanted)
{
	return within_half_a_cq(device, GYRE_MIN(wanted, (uint32_t)device->limits.max_qp_wr));
}

static struct rdma_ring_shape capsules(const struct rdma_conn *conn, unsigned int core,
				       uint32_t count)
{
	return (struct rdma_ring_shape){ count, sizeof(struct gyre_nvme_command),
					 conn->options->in_capsule_data_size,
					 core_info(core).node };
}

static uint32_t own_ring_size(const struct rdma_conn *conn, uint32_t depth)
{
	return work_queue_size(conn->queue.device, depth + GYRE_MIN(depth / 8, RETURN_BATCH));
}

static uint32_t entries_needed(const struct rdma_group *group, const struct rdma_conn *conn,
			       uint32_t depth)
{
	return conn->queue.capacity + (group->inlet.ring.srq ? 0 : own_ring_size(conn, depth));
}

/* Twice what is needed, so that resizing is rare. */
static uint32_t cq_size_for(const struct rdma_group *group, uint32_t needed)
{
	return GYRE_MIN(2 * (uint64_t)needed, (uint32_t)group->device->limits.max_cqe);
}

static void group_free(struct rdma_group *group)
{
	if (group->poller)
		gyre_run_on(group->core, rdma_poll_stop, group);
	rdma_ring_close(&group->inlet.ring);
	rdma_cq_close(&group->cq);
	gyre_list_remove(&group->link);
	free(group);
}

static int group_open(struct rdma_group *group, const struct rdma_conn *conn, uint32_t depth,
		      struct gyre_error *err)
{
	uint32_t shared = within_half_a_cq(group->device, conn->options->rdma.max_srq_depth);
	struct rdma_inlet *inlet = &group->inlet;
	int rc = 0;

	if (!conn->options->rdma.no_srq)
		rc = rdma_ring_open_shared(&inlet->ring, group->device,
					   capsules(conn, group->core, shared), err);
	if (rc)
		return rc;
	inlet->batch = GYRE_MIN(inlet->ring.count / 8, RETURN_BATCH);
	inlet->spare = inlet->ring.count / 2;
	group->promised = inlet->ring.count;
	group->entries = cq_size_for(group, group->promised + entries_needed(group, conn, depth));
	rc = rdma_cq_open(&group->cq, group->device, group->entries, core_info(group->core).cpu,
			  err);
	if (rc)
		return rc;
	group->stats = stats_for(group->core, group->device->name);
	if (!group->stats || gyre_run_on(group->core, rdma_poll_start, group))
		return gyre_fail_nomem(err);
	return 0;
}

static bool make_room(struct rdma_group *group, uint32_t entries)
{
	uint32_t needed = group->promised + entries, size = cq_size_for(group, needed);

	if (needed <= group->entries)
		return true;
	if (size < needed || ibv_resize_cq(group->cq.cq, size))
		return false;
	group->entries = size;
	return true;
}

/* A core has a second group only where the first one's completion queue cannot grow. */
static int find_group(struct rdma_conn *conn, unsigned int core, uint32_t depth,
		      struct rdma_group **found, struct gyre_error *err)
{
	struct rdma_group *made;
	int rc;

	gyre_list_for_each(struct rdma_group, group, &groups, link) {
		if (group->core == core && group->device == conn->queue.device &&
		    make_room(group, entries_needed(group, conn, depth))) {
			*found = group;
			return 0;
		}
	}
	made = alloc_lines(sizeof(*made));
	if (!made)
		return gyre_fail_nomem(err);
	made->core = core;
	made->device = conn->queue.device;
	gyre_list_append(&groups, &made->link);
	rc = group_open(made, conn, depth, err);
	if (rc)
		group_free(made);
	else
		*found = made;
	return rc;
}

int rdma_group_join(struct rdma_conn *conn, unsigned int core, uint32_t depth,
		    struct gyre_error *err)
{
	struct rdma_inlet *own = &conn->own_inlet;
	uint32_t count = own_ring_size(conn, depth);
	struct rdma_group *group;
	int rc;

	/* A read takes two work requests. */
	conn->queue.capacity = work_queue_size(conn->queue.device, 2 * depth);
	rc = find_group(conn, core, depth, &group, err);
	if (rc)
		return rc;
	conn->group = group;
	conn->entries = entries_needed(group, conn, depth);
	group->promised += conn->entries;
	group->members++;
	conn->inlet = group->inlet.ring.srq ? &group->inlet : own;
	if (conn->inlet != own)
		return 0;
	/* Only buffers beyond the queue's depth may wait for company. */
	own->batch = count > depth ? count - depth + 1 : 1;
	own->spare = count;
	return rdma_ring_open(&own->ring, group->device, capsules(conn, core, count), &own->returns,
			      err);
}

void rdma_group_leave(struct rdma_conn *conn)
{
	struct rdma_group *group = conn->group;

	if (!group)
		return;
	rdma_ring_close(&conn->own_inlet.ring);
	group->promised -= conn->entries;
	if (!--group->members)
		group_free(group);
}
