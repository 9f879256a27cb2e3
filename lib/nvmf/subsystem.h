/*
 * The control side: the target, its subsystems, and what each of those has. Everything here needs
 * the control lock, unless it says otherwise.
 */
#ifndef NVMF_SUBSYSTEM_H
#define NVMF_SUBSYSTEM_H

#include "nvmf/nvmf.h"

/* ctrlr.c */

/* Makes a controller with that admin queue, or returns the status for its Connect. */
uint16_t nvmf_ctrlr_create(struct nvmf_subsystem *subsystem, struct nvmf_qpair *admin,
			   const struct gyre_nvme_connect_data *data);
struct nvmf_ctrlr *nvmf_ctrlr_find(const struct nvmf_subsystem *subsystem, uint16_t cntlid);
struct nvmf_qpair *nvmf_ctrlr_find_qpair(const struct nvmf_ctrlr *ctrlr, uint16_t qid);
void nvmf_ctrlr_join(struct nvmf_ctrlr *ctrlr, struct nvmf_qpair *qpair, uint16_t qid);
void nvmf_ctrlr_leave(struct nvmf_qpair *qpair);
/* Drops the I/O queues. Once they are gone, calls then on the admin queue's reactor. */
void nvmf_ctrlr_stop_io(struct nvmf_request *request, void (*then)(struct nvmf_request *));
/* Drops the connections of that host through that port (NULL: any), and waits. */
int nvmf_ctrlrs_drop(struct nvmf_subsystem *subsystem, const char *hostnqn,
		     const struct nvmf_port *port, uint64_t timeout, struct gyre_error *err);
void nvmf_ctrlr_counts_sum(const struct nvmf_ctrlr *ctrlr, struct nvmf_io_counts *sum);
void nvmf_counts_sum(const struct nvmf_subsystem *subsystem, struct nvmf_io_counts *sum);

/* target.c */

/* The target and its discovery subsystem come into being with the first method that needs them. */
int nvmf_target_start(struct gyre_error *err);
struct nvmf_transport *nvmf_transport_find(const char *trtype, struct gyre_error *err);
/* Writes an object for each transport, with its trtype and its counts on that core. */
void nvmf_transports_write_stats(unsigned int core, struct gyre_json_writer *writer);

/* subsystem.c */

extern const struct gyre_object_class nvmf_subsystem_class;

int nvmf_nqn_check(const char *parameter, const char *nqn, struct gyre_error *err);
int nvmf_subsystem_create_discovery(struct gyre_error *err);
/* Good until the caller waits. A method may call the discovery subsystem just "discovery". */
int nvmf_subsystem_find(const char *nqn, struct nvmf_subsystem **subsystem, struct gyre_error *err);
/* Finds one that is not dying, and makes it busy. */
int nvmf_subsystem_lock(const char *nqn, struct nvmf_subsystem **subsystem, struct gyre_error *err);

/*
 * host.c, listener.c and ns.c. For each, write gives the members of an array in a reply, and save
 * the calls of a config. Changes need the subsystem busy.
 */

bool nvmf_host_allowed(const struct nvmf_subsystem *subsystem, const char *hostnqn);
/* False if the port would ask it for a TLS key, and it has none. */
bool nvmf_host_suits_port(const struct nvmf_subsystem *subsystem, const char *hostnqn,
			  const struct nvmf_port *port);
void nvmf_hosts_free(struct nvmf_subsystem *subsystem);
void nvmf_hosts_write(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer);
void nvmf_hosts_save(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer);

struct nvmf_listener *nvmf_listener_find(const struct nvmf_subsystem *subsystem,
					 const struct nvmf_port *port);
int nvmf_listeners_remove(struct nvmf_subsystem *subsystem, struct gyre_error *err);
void nvmf_listeners_save(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer);
void nvmf_address_write(struct gyre_json_writer *writer, const char *key,
			const struct nvmf_port *port, const union sock_address *address);

int nvmf_namespaces_remove(struct nvmf_subsystem *subsystem, struct gyre_error *err);
void nvmf_namespaces_write(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer);
void nvmf_namespaces_save(const struct nvmf_subsystem *subsystem, struct gyre_json_writer *writer);

/* ns_id.c */

#define NVMF_NS_ID_TEXT_SIZE (2 * sizeof(struct gyre_uuid) + 1)

/* The texts are hexadecimal. What is NULL or zero gets its default. */
int nvmf_ns_ids_choose(struct nvmf_ns *ns, const struct gyre_uuid *uuid, const char *nguid,
		       const char *eui64, struct gyre_error *err);
/* Unregister follows, even after a failure. */
int nvmf_ns_ids_register(struct nvmf_ns *ns, struct gyre_error *err);
void nvmf_ns_ids_unregister(const struct nvmf_ns *ns);
bool nvmf_ns_uuid_is_used(const struct gyre_uuid *uuid);
/* NULL if the namespace has no such identifier. */
const char *nvmf_ns_id_format(const struct nvmf_ns_id *id, char text[NVMF_NS_ID_TEXT_SIZE]);

/* port.c */

struct nvmf_port *nvmf_port_find(const struct nvmf_transport *transport,
				 const union sock_address *address);
/* Shares the port at that address, or starts to listen there. */
int nvmf_port_open(struct nvmf_transport *transport, const union sock_address *address, bool tls,
		   struct nvmf_port **port, struct gyre_error *err);
/* The last user's close stops it and drops its connections. It is closed even if they linger. */
int nvmf_port_close(struct nvmf_port *port, uint64_t deadline, struct gyre_error *err);
void nvmf_ports_stop(void);
/* Any thread. */
void nvmf_port_put(struct nvmf_port *port);

#endif
