/*
 * Managing an NVMe controller: features, formats, firmware, namespaces and reservations. Each is a
 * controller call (gyre/nvme.h) that blocks, and gives -EREMOTEIO if the controller refuses it.
 * A format, a commit, and creating or deleting a namespace get at least 10 minutes.
 */
#ifndef GYRE_NVME_ADMIN_H
#define GYRE_NVME_ADMIN_H

#include <gyre/nvme.h>

GYRE_BEGIN_DECLS

/*
 * Runs an I/O request on a queue pair of its own, and waits: for rare commands. It sets the
 * request's status and result, and does not call its done.
 */
int gyre_nvme_ctrlr_execute_io(struct gyre_nvme_ctrlr *ctrlr, struct gyre_nvme_request *request,
			       struct gyre_error *err);

/* Features */

struct gyre_nvme_feature_value {
	uint32_t nsid;	/* for a feature of a namespace, or 0 */
	uint32_t value; /* sent as dword 11, and replaced by the completion's result */
	void *data;	/* for a feature that has a structure, or NULL */
	uint32_t length;
	uint32_t reserved[5];
};

int gyre_nvme_ctrlr_get_feature(struct gyre_nvme_ctrlr *ctrlr, enum gyre_nvme_feature feature,
				enum gyre_nvme_feature_select select,
				struct gyre_nvme_feature_value *value, struct gyre_error *err);

/* With save, the value outlasts resets and power cycles. */
int gyre_nvme_ctrlr_set_feature(struct gyre_nvme_ctrlr *ctrlr, enum gyre_nvme_feature feature,
				bool save, struct gyre_nvme_feature_value *value,
				struct gyre_error *err);

/* Firmware */

enum gyre_nvme_commit_action {
	GYRE_NVME_COMMIT_REPLACE,
	GYRE_NVME_COMMIT_REPLACE_AND_ACTIVATE, /* at the next reset */
	GYRE_NVME_COMMIT_ACTIVATE,	       /* what the slot holds, at the next reset */
	GYRE_NVME_COMMIT_REPLACE_AND_ACTIVATE_NOW,
};

/* What the new firmware waits for, when a commit says so. */
enum gyre_nvme_commit_outcome {
	GYRE_NVME_COMMIT_DONE,
	GYRE_NVME_COMMIT_NEEDS_CTRLR_RESET,
	GYRE_NVME_COMMIT_NEEDS_SUBSYSTEM_RESET,
	GYRE_NVME_COMMIT_NEEDS_CONVENTIONAL_RESET, /* of the PCIe link, or a power cycle */
};

/* Sends a whole image, whose size is a multiple of 4, in pieces that suit the controller. */
int gyre_nvme_firmware_download(struct gyre_nvme_ctrlr *ctrlr, const void *image, size_t size,
				struct gyre_error *err);

/* slot is 1 to 7, or 0 for the controller's choice. Returns an enum gyre_nvme_commit_outcome. */
int gyre_nvme_firmware_commit(struct gyre_nvme_ctrlr *ctrlr, unsigned int slot,
			      enum gyre_nvme_commit_action action, struct gyre_error *err);

/* Namespaces */

/* All zeroes is the first LBA format, with any metadata apart and unprotected. */
struct gyre_nvme_format {
	uint8_t lba_format; /* an index into Identify Namespace's lbaf */
	bool interleaved;   /* metadata follows each block's data */
	uint8_t pi_type;    /* 1 to 3, or 0 for none */
	bool pi_first;
	uint8_t secure_erase; /* when formatting: 1 erases the data, and 2 its encryption key */
	bool shared;	      /* when creating: several controllers may have it at once */
	uint8_t reserved[10];
};

/* Destroys the namespace's data. Identify it again afterwards. */
int gyre_nvme_ns_format(struct gyre_nvme_ctrlr *ctrlr, uint32_t nsid,
			const struct gyre_nvme_format *format, struct gyre_error *err);

/* The new namespace is attached to no controller. */
int gyre_nvme_ns_create(struct gyre_nvme_ctrlr *ctrlr, uint64_t blocks,
			const struct gyre_nvme_format *format, uint32_t *nsid,
			struct gyre_error *err);
int gyre_nvme_ns_delete(struct gyre_nvme_ctrlr *ctrlr, uint32_t nsid, struct gyre_error *err);

/* cntlids ascend, and number at most 2,047. With a count of 0, they are this controller alone. */
int gyre_nvme_ns_attach(struct gyre_nvme_ctrlr *ctrlr, uint32_t nsid, const uint16_t *cntlids,
			size_t count, struct gyre_error *err);
int gyre_nvme_ns_detach(struct gyre_nvme_ctrlr *ctrlr, uint32_t nsid, const uint16_t *cntlids,
			size_t count, struct gyre_error *err);

/*
 * Reservations. They belong to a host id, so over PCIe attach with one in the options. Each of
 * these takes an I/O queue while it runs. Another host's reservation or a wrong key is -EBUSY.
 */

enum gyre_nvme_reservation_action {
	GYRE_NVME_RESERVATION_REGISTER, /* other_key becomes this host's key */
	GYRE_NVME_RESERVATION_UNREGISTER,
	GYRE_NVME_RESERVATION_REPLACE, /* likewise */
	GYRE_NVME_RESERVATION_ACQUIRE,
	GYRE_NVME_RESERVATION_PREEMPT, /* the hosts whose key is other_key */
	GYRE_NVME_RESERVATION_PREEMPT_AND_ABORT,
	GYRE_NVME_RESERVATION_RELEASE,
	GYRE_NVME_RESERVATION_CLEAR,
};

enum gyre_nvme_reservation_type {
	GYRE_NVME_WRITE_EXCLUSIVE = 1,
	GYRE_NVME_EXCLUSIVE_ACCESS,
	GYRE_NVME_WRITE_EXCLUSIVE_REGISTRANTS_ONLY,
	GYRE_NVME_EXCLUSIVE_ACCESS_REGISTRANTS_ONLY,
	GYRE_NVME_WRITE_EXCLUSIVE_ALL_REGISTRANTS,
	GYRE_NVME_EXCLUSIVE_ACCESS_ALL_REGISTRANTS,
};

/* Whether reservations outlast a loss of power. */
enum gyre_nvme_persistence {
	GYRE_NVME_PERSISTENCE_UNCHANGED = 0,
	GYRE_NVME_PERSISTENCE_OFF = 2,
	GYRE_NVME_PERSISTENCE_ON = 3,
};

struct gyre_nvme_reservation_change {
	uint64_t key; /* this host's, now */
	uint64_t other_key;
	uint8_t action;	     /* an enum gyre_nvme_reservation_action */
	uint8_t type;	     /* an enum gyre_nvme_reservation_type: to acquire, preempt, release */
	uint8_t persistence; /* an enum gyre_nvme_persistence: for the first three actions */
	bool ignore_key;     /* likewise */
	uint8_t reserved[4];
};

int gyre_nvme_reservation_update(struct gyre_nvme_ctrlr *ctrlr, uint32_t nsid,
				 const struct gyre_nvme_reservation_change *change,
				 struct gyre_error *err);

struct gyre_nvme_registrant {
	uint64_t key;
	uint8_t hostid[16]; /* a 64-bit one is padded with zeroes */
	uint16_t cntlid;
	bool holder;
	uint8_t reserved[13];
};

struct gyre_nvme_reservation_status {
	uint32_t generation;
	uint8_t type; /* an enum gyre_nvme_reservation_type, or 0 if there is no reservation */
	bool persistent;
	uint16_t count;
	struct gyre_nvme_registrant *registrants; /* the caller frees it */
	uint64_t reserved[2];
};

int gyre_nvme_reservation_report(struct gyre_nvme_ctrlr *ctrlr, uint32_t nsid,
				 struct gyre_nvme_reservation_status *status,
				 struct gyre_error *err);

GYRE_END_DECLS

#endif
