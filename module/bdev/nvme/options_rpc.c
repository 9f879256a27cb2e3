/* The method that sets options for every controller. */
#include "bdev_nvme.h"

#include <gyre/log.h>

#define DEFAULT_PACKET_RETRIES 4
#define DEFAULT_RETRIES	       3

struct nvme_settings nvme_settings = { .keep_alive_timeout_ms = NVME_DEFAULT_KEEP_ALIVE,
				       .bdev_retry_count = DEFAULT_RETRIES,
				       .write_fence_ms = -1,
				       .transport_retry_count = DEFAULT_PACKET_RETRIES,
				       .multipath_opts.min_io = 1 };

#define SETTING(...) GYRE_PARAM(struct nvme_settings, __VA_ARGS__)

static const struct gyre_param options_params[] = {
	SETTING(action_on_timeout, "-a",
		"What a command that times out leads to; over a fabric, abort is a reset too",
		.choices = GYRE_CHOICES("none", "reset", "abort")),
	SETTING(timeout_us, "-t", "How long a command may take; 0 is for ever",
		.max = NVME_TIMEOUT_MAX),
	SETTING(timeout_admin_us, "", "Likewise an admin command; 0 is timeout_us, or else 10 s",
		.max = NVME_TIMEOUT_MAX),
	SETTING(keep_alive_timeout_ms, "-k", "How long either end may be silent; 0 is for ever",
		.def = NVME_DEFAULT_KEEP_ALIVE),
	SETTING(bdev_retry_count, "-r",
		"How often a request is sent again after a transport fault; -1 is without end",
		.def = DEFAULT_RETRIES, .min = -1, .max = INT32_MAX),
	SETTING(tcp_connect_timeout_ms, "",
		"How long each step of connecting may take; 0 is as for an admin command"),
	SETTING(arbitration_burst, "",
		"A PCIe controller takes 2^this commands from a queue at a time; 7 is any number",
		.max = 7),
	SETTING(low_priority_weight, "", "Its low priority's commands a round, less one"),
	SETTING(medium_priority_weight, "", "Likewise for medium priority"),
	SETTING(high_priority_weight, "", "Likewise for high priority"),
	SETTING(rdma_srq_size, "-q",
		"RDMA: the size of a receive queue that a device's I/O queues share; 0 is none",
		.max = 1 << 20),
	SETTING(transport_tos, "", "RDMA: the IP type of service", .max = UINT8_MAX),
	SETTING(transport_retry_count, "-c",
		"RDMA: how often the adapter sends a packet again; 0, or more than 7, is 7",
		.def = DEFAULT_PACKET_RETRIES),
	SETTING(transport_ack_timeout, "-e",
		"RDMA: the adapter waits 4.096 us times 2 to this power; 0 is the route's own",
		.max = 31),
	GYRE_INCLUDE(struct nvme_settings, reconnect, nvme_reconnect_params),
	SETTING(write_fence_ms, "",
		"How long a write that was lost in flight can still land; -1 derives it from the keep-alive",
		.def = -1, .min = -1, .max = INT32_MAX),
	SETTING(multipath_opts, "", "How bdevs choose among paths", .fields = nvme_policy_params),
	SETTING(disable_auto_failback, "-f", "Stay on a path when the preferred one comes back"),
	SETTING(io_path_stat, "", "Count each path's requests, for bdev_nvme_get_path_iostat"),
	SETTING(dhchap_digests, "", "The hashes to offer: sha256, sha384, sha512; by default all"),
	SETTING(dhchap_dhgroups, "",
		"The groups to offer: null, ffdhe2048 to ffdhe8192; by default all"),
	GYRE_TUNING(nvme_adminq_poll_period_us, "-p", 10000),
	GYRE_TUNING(nvme_ioq_poll_period_us, "-i", 0),
	GYRE_TUNING(io_queue_requests, "-s", 0),
	GYRE_TUNING(delay_cmd_submit, "!-d !--disable-delay-cmd-submit", true),
	GYRE_TUNING(allow_accel_sequence, "", false),
	GYRE_TUNING(enable_flush, "", false),
	GYRE_TUNING(rdma_max_cq_size, "", 0),
	GYRE_TUNING(rdma_cm_event_timeout_ms, "", 0),
	GYRE_TUNING(rdma_umr_per_io, "?", false),
	GYRE_UNSUPPORTED(generate_uuids, "", false),
	GYRE_UNSUPPORTED(nvme_error_stat, "-m", false),
	{ 0 },
};

static int rpc_set_options(struct gyre_call *call, void *args, struct gyre_error *err)
{
	struct nvme_settings *settings = args;
	struct gyre_strings *digests = &settings->dhchap_digests,
			    *groups = &settings->dhchap_dhgroups;
	int rc;

	if (!gyre_list_empty(&nvme_controllers))
		return gyre_fail(
			err, -EPERM,
			"options cannot change with nvme controllers already attached; detach them first");
	if (settings->timeout_admin_us && !settings->timeout_us)
		return gyre_fail(err, -EINVAL, "timeout_admin_us needs a timeout_us too");
	rc = nvme_reconnect_check(&settings->reconnect, err);
	if (!rc && digests->count)
		rc = gyre_nvme_dhchap_digests_parse(digests->items, digests->count,
						    &settings->digests, err);
	if (!rc && groups->count)
		rc = gyre_nvme_dhchap_dhgroups_parse(groups->items, groups->count,
						     &settings->dhgroups, err);
	if (rc)
		return rc;
	*digests = *groups = (struct gyre_strings){ 0 };
	if (settings->timeout_us && settings->action_on_timeout == NVME_ON_TIMEOUT_NONE)
		gyre_log(GYRE_LOG_NOTICE,
			 "timeout_us has no effect while action_on_timeout is none");
	nvme_settings = *settings;
	return 0;
}

GYRE_METHOD(
	bdev_nvme_set_options, rpc_set_options, options_params,
	"Sets timeouts, retries and path policy for the NVMe controllers that are attached later",
	.options_section = "bdev");
