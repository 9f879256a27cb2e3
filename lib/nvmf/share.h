/*
 * What every transport does alike for a request's memory: a core's cache of requests, data buffers
 * within a connection's share, and the line of requests that wait for one. All on the reactor.
 */
#ifndef NVMF_SHARE_H
#define NVMF_SHARE_H

#include "nvmf/transport.h"

extern const struct share_ops nvmf_share_ops;

/* The transport's whole request, from its core's cache: so an idle connection holds none. */
struct nvmf_request *nvmf_request_alloc(struct nvmf_qpair *qpair);
void nvmf_request_free(struct nvmf_request *request);
void nvmf_cache_empty(struct nvmf_qpair *qpair);

/* Whether the host has more commands open than any honest one would, by more than extra. */
static inline bool nvmf_qpair_is_overrun(const struct nvmf_qpair *qpair, uint32_t extra)
{
	/* Hosts keep a few commands, such as async event requests, outside their count. */
	const uint32_t slack = 16 + extra;

	return qpair->share.requests >=
	       GYRE_MAX(qpair->depth, qpair->port->transport->options.max_queue_depth) + slack;
}

static inline bool nvmf_share_allows(const struct nvmf_request *request)
{
	return share_allows(&request->qpair->share, request->data.iov_len);
}

/* Records that the data now points at memory of this kind. */
void nvmf_memory_adopt(struct nvmf_request *request, enum share_memory kind, void *memory);
/* Allocates from the pool or the heap for the data, or returns false. */
bool nvmf_memory_take(struct nvmf_request *request, enum share_memory kind);
/* For data that is here already: of this kind if the share allows, else staged, or else false. */
bool nvmf_memory_take_now(struct nvmf_request *request, enum share_memory kind);
void nvmf_memory_release(struct nvmf_request *request);

/* Heap memory that a command needs beside its data. It counts against the share. */
void *nvmf_scratch_alloc(struct nvmf_qpair *qpair, size_t size);
void nvmf_scratch_free(struct nvmf_qpair *qpair, void *memory, size_t size);
/* Leaves its buffer out of the share while it waits for a command that has yet to get one. */
void nvmf_share_exempt(struct nvmf_request *request, bool exempt);

/* Gives it a buffer of this kind and fetches or executes it; false if it has to wait for one. */
bool nvmf_request_start(struct nvmf_request *request, enum share_memory kind);

static inline bool nvmf_share_has_waiting(const struct nvmf_qpair *qpair)
{
	return share_has_waiting(&qpair->share);
}

/* The transport calls nvmf_share_admit soon after, and whenever it has given buffers back. */
static inline void nvmf_request_wait(struct nvmf_request *request)
{
	gyre_list_append(&request->qpair->share.waiting, &request->link);
}

static inline void nvmf_share_admit(struct nvmf_qpair *qpair)
{
	share_admit(&qpair->share);
}

/* Aborts the command if it waits, and says whether it did. Any other's data may be on the way. */
bool nvmf_share_abort(struct nvmf_qpair *qpair, uint16_t cid);
/* Frees the waiting requests. */
void nvmf_share_drop(struct nvmf_qpair *qpair);

#endif
