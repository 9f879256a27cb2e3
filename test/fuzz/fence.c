/* Takes the handler from every method that is not known to act on the process's memory alone. */
#include "fence.h"

#include "reactor/reactor.h"
#include "rpc/method.h"

#include <fnmatch.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Left out though harmless: RAM disks, which can take all memory, and delays, which take time. */
static const char *const harmless[] = {
	"*_get_*",
	"accel_set_options",
	"bdev_enable_histogram",
	"bdev_error_create",
	"bdev_error_delete",
	"bdev_null_create",
	"bdev_null_delete",
	"bdev_null_resize",
	"bdev_nvme_set_options",
	"bdev_passthru_create",
	"bdev_passthru_delete",
	"bdev_raid_*",
	"bdev_reset_iostat",
	"bdev_set_qos_limit",
	"bdev_split_*",
	"framework_load_config",
	"framework_save_config",
	"iobuf_set_options",
	"iscsi_auth_group_add_secret",
	"iscsi_auth_group_remove_secret",
	"iscsi_create_auth_group",
	"iscsi_create_initiator_group",
	"iscsi_create_target_node",
	"iscsi_delete_*",
	"iscsi_enable_histogram",
	"iscsi_initiator_group_add_initiators",
	"iscsi_initiator_group_remove_initiators",
	"iscsi_set_discovery_auth",
	"iscsi_set_options",
	"iscsi_target_node_add_lun",
	"iscsi_target_node_set_auth",
	"nvmf_create_subsystem",
	"nvmf_delete_subsystem",
	"nvmf_subsystem_allow_any_host",
	"sock_impl_set_options",
	"state_drop",
	"state_retry",
};

static bool is_harmless(const struct gyre_method *method)
{
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(harmless); i++)
		if (!fnmatch(harmless[i], method->name, 0))
			return true;
	return false;
}

static int (*get_bdevs)(struct gyre_call *call, void *args, struct gyre_error *err);

/* It waits for a bdev as long as it is told to, unless the server is stopping. */
static int get_bdevs_at_once(struct gyre_call *call, void *args, struct gyre_error *err)
{
	static const struct policy stopping = { .stopping = true };
	const struct policy *policy = call->policy;
	int rc;

	call->policy = &stopping;
	rc = get_bdevs(call, args, err);
	call->policy = policy;
	return rc;
}

static void on_socket(int signal)
{
	static const char message[] = "an input has asked for a socket\n";

	write(STDERR_FILENO, message, sizeof(message) - 1);
	abort();
}

/* In case a method on the list comes to do more. */
static void forbid_sockets(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	const struct sock_fprog program = { GYRE_ARRAY_SIZE(rules), rules };

	signal(SIGSYS, on_socket);
	REQUIRE(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	REQUIRE(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
			 &program));
}

void fence_raise(void)
{
	GYRE_CONTROL_SCOPE;

	unit_start_reactors(1);
	gyre_dma_free(gyre_dma_alloc(1, 0, GYRE_ANY_NODE)); /* DPDK makes a socket as it starts */
	for (const struct gyre_method *method = NULL; (method = method_next(method));) {
		struct gyre_method *copy = (struct gyre_method *)method; /* the registry's own */

		if (!strcmp(method->name, "bdev_get_bdevs")) {
			get_bdevs = method->handler;
			copy->handler = get_bdevs_at_once;
		}
		if (is_harmless(method))
			continue;
		copy->handler = NULL;
		copy->options_section = NULL; /* or any key at all would be remembered */
	}
	forbid_sockets();
}

void fence_sweep(void)
{
	GYRE_CONTROL_SCOPE;
	struct gyre_error err;

	if (objects_destroy_all(&err))
		unit_abandon(err.message, __FILE__, __LINE__);
}
