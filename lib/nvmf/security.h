/*
 * How a connection earns its use. Until it has connected, and authenticated if its host has a key,
 * a queue pair has no ctrlr, no qid and no namespaces, so no handler can serve it by mistake.
 */
#ifndef NVMF_SECURITY_H
#define NVMF_SECURITY_H

#include "nvme/key.h"
#include "nvmf/nvmf.h"

#include <gyre/keyring.h>

enum nvmf_host_key {
	NVMF_KEY_HOST, /* the first two are in the order of enum dhchap_role */
	NVMF_KEY_CTRLR,
	NVMF_KEY_PSK,
	NVMF_KEYS,
};

/* An entry on a subsystem's allow list. The control side's. */
struct nvmf_host {
	struct gyre_list link;
	uint64_t serial; /* no other entry ever has it */
	struct gyre_key *keys[NVMF_KEYS];
	char nqn[];
};

/* host.c: with the control lock */

struct nvmf_host *nvmf_host_find(const struct nvmf_subsystem *subsystem, const char *nqn);

/* host_keys.c: likewise */

/* Takes the keys of these names, which may be NULL, and checks them. A failure takes none. */
int nvmf_host_keys_get(const char *const names[NVMF_KEYS], struct gyre_key *keys[NVMF_KEYS],
		       struct gyre_error *err);
void nvmf_host_keys_put(struct gyre_key *keys[NVMF_KEYS]);
void nvmf_host_keys_write(const struct nvmf_host *host, struct gyre_json_writer *writer);
/* Gives no key, and logs why, if it has been removed or spoilt. host may be NULL. */
void nvmf_host_read_key(const struct nvmf_host *host, enum nvmf_host_key which,
			struct nvme_key *key);

/* A sock_psk_find_fn for a queue pair, whose tls_host it sets. It takes the lock itself. */
bool nvmf_host_find_psk(void *qpair, struct sock_psk *psk);

/* channel.c: any thread */

struct nvmf_channel_args {
	bool secure_channel;
	const char *sock_impl;
};

extern const struct gyre_param nvmf_channel_params[];

int nvmf_channel_choose(const struct nvmf_channel_args *args,
			const struct nvmf_transport *transport, bool *tls, struct gyre_error *err);
/* What would make a listener of this port's kind. */
struct nvmf_channel_args nvmf_channel_args(const struct nvmf_port *port);

/* handshake.c */

/* Runs slow work on a control task, without the lock. Any thread. */
void nvmf_handshake_post(struct gyre_work *work);

/* The rest is for the queue pair's reactor. */

/* connect.c: opens a member of a controller to all commands */
void nvmf_connect_complete(struct nvmf_qpair *qpair);

/* pending.c: connections that are not open yet */

uint64_t nvmf_pending_timeout(const struct nvmf_qpair *qpair);
void nvmf_pending_add(struct nvmf_qpair *qpair);
/* Harmless if it is not pending. */
void nvmf_pending_remove(struct nvmf_qpair *qpair);

/* auth.c */

/* Keeps a queue pair that has just connected shut until it authenticates. */
void nvmf_auth_demand(struct nvmf_qpair *qpair);
/* Gives up any transaction, at close. */
void nvmf_auth_cancel(struct nvmf_qpair *qpair);

#endif
