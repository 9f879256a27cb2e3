/*
 * What lies between the driver's core and a transport. The core owns requests, command ids,
 * splitting and timeouts; a transport moves commands and their data.
 */
#ifndef NVME_TRANSPORT_H
#define NVME_TRANSPORT_H

#include "nvme/piece.h"
#include "nvme/spec.h"
#include "sock/sock.h"

/* What two PRP entries cover at any alignment, and is within every MDTS. */
#define NVME_SHORT_CUT_SIZE 4096

/* What admit returns for a piece that has to wait until a command ends. */
#define NVME_NOT_YET (-1)

struct nvme_transport {
	uint16_t trtype;
	size_t qpair_size; /* of the transport's structure, which starts with the core's */

	/* These run under the controller's lock, and may block. */

	/* Brings up a queue pair whose core part is set. close follows, even after a failure. */
	int (*open)(struct gyre_nvme_qpair *qpair, struct gyre_error *err);
	/* Follows stop. */
	void (*close)(struct gyre_nvme_qpair *qpair);
	int (*read_register)(struct gyre_nvme_ctrlr *ctrlr, enum gyre_nvme_register reg,
			     uint64_t *value, struct gyre_error *err);
	int (*write_register)(struct gyre_nvme_ctrlr *ctrlr, enum gyre_nvme_register reg,
			      uint32_t value, struct gyre_error *err);

	/* These run on the queue pair's thread, and never once it has failed. */

	/* Builds the command where it is sent from, with nvme_command_fill. */
	void (*issue)(struct gyre_nvme_qpair *qpair, const struct nvme_piece *piece);
	/* Sends what was issued, and leaves qpair->unsent set if some of it has to wait. */
	void (*flush)(struct gyre_nvme_qpair *qpair);
	/* Calls nvme_slot_finish for each command that has ended. */
	void (*reap)(struct gyre_nvme_qpair *qpair);

	/* Called once, as the queue pair fails. When it returns, no buffer is touched again. */
	void (*stop)(struct gyre_nvme_qpair *qpair);

	/* The rest is optional, and mostly for a device on the local bus. */

	/* These three run under the controller's lock: before all else, once it is up, and last. */
	int (*attach)(struct gyre_nvme_ctrlr *ctrlr, struct gyre_error *err);
	int (*configure)(struct gyre_nvme_ctrlr *ctrlr, struct gyre_error *err);
	void (*detach)(struct gyre_nvme_ctrlr *ctrlr);
	/* So does this, before an I/O queue pair is destroyed, so that stop has nothing to do. */
	void (*quiesce)(struct gyre_nvme_qpair *qpair);
	/*
	 * Precedes issue, and may shorten the piece. Returns 0, NVME_NOT_YET or a status that
	 * refuses it. One call admits both commands of a fused pair.
	 */
	int (*admit)(struct gyre_nvme_qpair *qpair, struct nvme_piece *piece);
	/* Fails if the device is gone or broken, as seen from the queue pair's thread. */
	int (*health)(struct gyre_nvme_qpair *qpair, struct gyre_error *err);
};

static inline bool nvme_is_local(const struct nvme_transport *transport)
{
	return transport->trtype == GYRE_NVME_TRTYPE_PCIE;
}

extern const struct nvme_transport nvme_pcie_transport, nvme_tcp_transport, nvme_rdma_transport;

#define NVME_RDMA_LEFT_OUT "this build has no RDMA; install librdmacm-dev, and configure again"

/* Where to connect to, and from where; the source's family is 0 if any will do. Blocks. */
int nvme_fabrics_resolve(const struct gyre_nvme_qpair *qpair, const union sock_address *admin,
			 union sock_address *address, union sock_address *source,
			 struct gyre_error *err);
/* The bytes of data that an I/O command may carry in its capsule. */
uint32_t nvme_fabrics_capsule_room(const struct gyre_nvme_ctrlr_info *info);

/* What every fabric does alike. The last two serve as a transport's register functions. */
int nvme_fabrics_connect(struct gyre_nvme_qpair *qpair, struct gyre_error *err);
int nvme_fabrics_get_property(struct gyre_nvme_ctrlr *ctrlr, enum gyre_nvme_register reg,
			      uint64_t *value, struct gyre_error *err);
int nvme_fabrics_set_property(struct gyre_nvme_ctrlr *ctrlr, enum gyre_nvme_register reg,
			      uint32_t value, struct gyre_error *err);

#endif
