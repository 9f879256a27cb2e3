/* A controller, and what the files that work on one share. All of it needs its lock. */
#ifndef NVME_CTRLR_H
#define NVME_CTRLR_H

#include "nvme/key.h"
#include "nvme/qpair.h"
#include "util/sized.h"

#include <pthread.h>
#include <string.h>

#define NVME_ABORTS_MAX 4

/* An admin command that the driver sends by itself. */
struct nvme_chore {
	struct gyre_nvme_request request;
	struct gyre_nvme_command command;
	bool outstanding, answered;
};

struct gyre_nvme_ctrlr {
	pthread_mutex_t lock; /* it nests, since callbacks run under it */
	const struct nvme_transport *transport;
	struct gyre_nvme_ctrlr_options options; /* with the defaults filled in */
	struct gyre_nvme_ctrlr_info info;
	const char *name;	       /* for messages */
	struct pcie_ctrlr *pcie;       /* the local transport's own */
	struct gyre_nvme_qpair *admin; /* failed, rather than NULL, while the controller is lost */

	uint32_t cc;			   /* 0 until it is enabled */
	uint64_t max_write_zeroes;	   /* in bytes */
	uint32_t max_deallocate;	   /* in blocks */
	uint32_t stripe_size;		   /* in bytes, where its vendor has one; or 0 */
	bool *qid_taken;		   /* by queue id, up to options.io_queues */
	uint32_t last_qid, io_qpair_count; /* ids go round, to delay their reuse */

	struct nvme_chore keep_alive, event, aborts[NVME_ABORTS_MAX];
	uint64_t keep_alive_due, keep_alive_sent;

	struct {
		struct nvme_key psk, dhchap[2]; /* the host's, then the controller's */
	} keys;
};

static inline void nvme_ctrlr_unlock(struct gyre_nvme_ctrlr *const *ctrlr)
{
	pthread_mutex_unlock(&(*ctrlr)->lock);
}

/* Holds the controller's lock until the end of the enclosing block. */
#define NVME_CTRLR_SCOPE(ctrlr)                                         \
	__attribute__((cleanup(nvme_ctrlr_unlock),                      \
		       unused)) struct gyre_nvme_ctrlr *const locked_ = \
		(pthread_mutex_lock(&(ctrlr)->lock), (ctrlr))

/* Copies a padded field from the wire as a string. text has room for size bytes and one more. */
void nvme_copy_padded(char *text, const char *field, size_t size);

/* The bytes in a size that is given like MDTS. */
uint64_t nvme_ctrlr_scaled_size(const struct gyre_nvme_ctrlr *ctrlr, uint8_t exponent);

/* Waits for CSTS.RDY. A fatal status fails the wait for it to rise, but not for it to fall. */
int nvme_ctrlr_await_ready(struct gyre_nvme_ctrlr *ctrlr, bool ready, struct gyre_error *err);

/* When a wait that began then must end, as things stand. Ask again by *wake. */
uint64_t nvme_wait_deadline(const struct gyre_nvme_qpair *qpair, uint64_t began, uint64_t *wake);
/* Polls until *finished. If that takes longer than its timeout, the queue pair fails. */
int nvme_qpair_await(struct gyre_nvme_qpair *qpair, const bool *finished, struct gyre_error *err);

/* Runs a request in that way, and sets its status and result. Its done is not called. */
void nvme_qpair_run(struct gyre_nvme_qpair *qpair, struct gyre_nvme_request *request);

/* gyre_nvme_ctrlr_execute, on any queue pair that no other thread has. */
int nvme_qpair_execute(struct gyre_nvme_qpair *qpair, const struct gyre_nvme_command *command,
		       void *data, uint32_t length, struct gyre_nvme_completion *completion,
		       struct gyre_error *err);

/* Turns the options' keys, whose text is the caller's, into the controller's own. */
int nvme_keys_import(struct gyre_nvme_ctrlr *ctrlr, struct gyre_error *err);

/* Follows a Connect that had this result, and does nothing unless either end wants proof. */
int nvme_authenticate(struct gyre_nvme_qpair *qpair, uint32_t demands, struct gyre_error *err);

/* gyre_nvme_discover, on the PCI bus. */
int nvme_pcie_discover(const struct gyre_nvme_trid *trid, struct gyre_nvme_trid **found,
		       size_t *count, struct gyre_error *err);

/* Starts keep-alives and asks for events, on a controller that has just been identified. */
int nvme_chores_start(struct gyre_nvme_ctrlr *ctrlr, struct gyre_error *err);

/* Sends an Abort unless that would mean waiting. It alone takes the lock itself. */
bool nvme_chores_try_abort(struct gyre_nvme_ctrlr *ctrlr, uint16_t qid, uint16_t cid);

/* Sends a keep-alive if one is due, and polls the admin queue. */
void nvme_chores_run(struct gyre_nvme_ctrlr *ctrlr, uint64_t now);

#endif
