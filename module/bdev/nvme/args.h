/* The arguments that the nvme bdev's methods share, and what they become for the driver. */
#ifndef BDEV_NVME_ARGS_H
#define BDEV_NVME_ARGS_H

#include <gyre/keyring.h>
#include <gyre/nvme_admin.h>
#include <gyre/rpc.h>

#define NVME_NAME_MAX 200
/* In microseconds: a year, which is far from overflow as a deadline. */
#define NVME_TIMEOUT_MAX	(365LL * 24 * 3600 * 1000000)
#define NVME_DEFAULT_KEEP_ALIVE 10000 /* in ms */
#define NVME_DEFAULT_IO_QUEUES	1024

enum nvme_timeout_action {
	NVME_ON_TIMEOUT_NONE,
	NVME_ON_TIMEOUT_RESET,
	NVME_ON_TIMEOUT_ABORT,
};

enum {
	NVME_MODE_DISABLE,
	NVME_MODE_FAILOVER,
	NVME_MODE_MULTIPATH
};
enum {
	NVME_ACTIVE_PASSIVE,
	NVME_ACTIVE_ACTIVE
};
enum {
	NVME_ROUND_ROBIN,
	NVME_QUEUE_DEPTH
};
#define NVME_POLICIES  GYRE_CHOICES("active_passive", "active_active")
#define NVME_SELECTORS GYRE_CHOICES("round_robin", "queue_depth")

/* One word, so that it can be atomic. */
struct nvme_policy {
	uint16_t policy, selector;
	uint32_t min_io;
};

struct nvme_reconnect_args {
	int32_t ctrlr_loss_timeout_sec;
	uint32_t reconnect_delay_sec, fast_io_fail_timeout_sec;
};

struct nvme_key_args {
	const char *psk, *dhchap_key, *dhchap_ctrlr_key;
};

struct nvme_keys {
	struct gyre_key *psk, *dhchap_key, *dhchap_ctrlr_key;
};

/* What bdev_nvme_set_options sets. It cannot change while there is a controller. */
struct nvme_settings {
	uint32_t action_on_timeout;
	uint64_t timeout_us, timeout_admin_us;
	uint32_t keep_alive_timeout_ms, tcp_connect_timeout_ms;
	uint32_t rdma_srq_size;
	uint8_t transport_tos, transport_retry_count, transport_ack_timeout;
	int32_t bdev_retry_count, write_fence_ms;
	uint8_t arbitration_burst;
	uint8_t low_priority_weight, medium_priority_weight, high_priority_weight;
	struct nvme_reconnect_args reconnect;
	struct nvme_policy multipath_opts;
	bool disable_auto_failback, io_path_stat;
	struct gyre_strings dhchap_digests, dhchap_dhgroups; /* only during the call */
	uint8_t digests, dhgroups; /* the same, as the driver takes them */
};
extern struct nvme_settings nvme_settings;

/* The parameters of bdev_nvme_attach_controller, and of the other methods that name a path. */
struct nvme_path_args {
	const char *trtype, *traddr, *adrfam, *trsvcid, *subnqn, *hostaddr, *hostsvcid;
};

#define NVME_WRITE_BACK_HELP \
	"Over a fabric, send writes without FUA; a target that crashes may then lose some unnoticed"

struct nvme_attach_args {
	const char *name;
	struct nvme_path_args path;
	const char *hostnqn;
	uint32_t multipath;
	bool hdgst, ddgst, prchk_reftag, prchk_guard, keep_trying, write_back;
	struct gyre_strings pcie_options;
	uint64_t fabrics_connect_timeout_us;
	uint32_t num_io_queues;
	struct nvme_reconnect_args reconnect;
	struct nvme_key_args keys;
	struct nvme_policy multipath_opts;
};

/* nvme_rpc.c */
extern const struct gyre_param nvme_attach_params[];

/* args.c */
extern const struct gyre_param nvme_policy_params[], nvme_reconnect_params[];
extern const struct gyre_param nvme_key_params[], nvme_dhchap_params[];

/* Sets the fields that were given. hostnqn may be NULL. */
int nvme_path_apply(const struct nvme_path_args *path, const char *hostnqn,
		    struct gyre_nvme_trid *trid, struct gyre_error *err);
/* These fill in what the call did not give: from the settings, and from usual. */
int nvme_reconnect_complete(const struct gyre_call *call, struct nvme_reconnect_args *args,
			    struct gyre_error *err);
void nvme_policy_complete(const struct gyre_call *call, struct nvme_policy *policy,
			  const struct nvme_policy *usual);
int nvme_reconnect_check(const struct nvme_reconnect_args *args, struct gyre_error *err);

/* These need the control lock. After a failure there is nothing to put. */
int nvme_keys_get(const struct nvme_key_args *names, struct nvme_keys *keys,
		  struct gyre_error *err);
void nvme_keys_put(struct nvme_keys *keys);

/* options.c */
int nvme_driver_options(const struct nvme_attach_args *args, bool pcie,
			struct gyre_nvme_ctrlr_options *options, struct gyre_error *err);

/* SPDK's methods here reply with the errno itself, where others have -32602. */
static inline int nvme_keep_errno(struct gyre_call *call, int rc)
{
	gyre_call_set_code(call, rc);
	return rc;
}

#endif
