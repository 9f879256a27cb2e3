"""A case, or several, for each RPC method. A case's name starts with its method's."""

import base64
import json
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from support import wait_until
from vhost_user import Blk, Scsi

from . import scenes as s
from .rig import Action, Rig
from .scenes import HOST, IQN, NQN, call
from .trials import Case, Refused

CASES: list[Case] = []

# The deletions that need memory: for getaddrinfo, for a new copy of a group's list, and for a
# task that can outlast the call.
RESOLVES = REWRITES = DELEGATES = {"_allocates": True}

# The methods that have no case, and why.
LEFT_OUT = {"perform_tests": "only bdevperf has it"}


def case(name: str, setup: Sequence[Action] = (), /, **params: Any) -> None:
    """Keywords that start with _ set the case's own fields."""
    own = {f.name: params.pop(f"_{f.name}") for f in fields(Case) if f"_{f.name}" in params}
    own.setdefault("act", call(name.split("-", maxsplit=1)[0], **params))
    CASES.append(Case(name, setup=setup, **own))


def queries(names: str, setup: Sequence[Action] = (), /, **params: Any) -> None:
    for name in names.split():
        case(name, setup, **params)


def option(method: str, /, fixed: dict[str, Any] | None = None, **values: tuple[Any, Any]) -> None:
    """From each first value to the second."""
    old, new = ({key: pair[i] for key, pair in values.items()} | (fixed or {}) for i in (0, 1))
    case(method, [call(method, **old)], **new)


# The framework.
queries("framework_get_governor framework_get_reactors framework_get_scheduler thread_get_stats")
queries("framework_get_subsystems framework_start_init framework_wait_init spdk_get_version")
queries("log_get_flags log_get_level log_get_print_level rpc_get_methods rpc_get_schema")
queries("sock_get_default_impl virtio_blk_get_transports log_enable_timestamps")
queries("keyring_linux_set_options accel_set_options")
case("framework_get_config", s.SERVED, name="nvmf")
case("framework_save_config", s.NODE)
case("sock_impl_get_options", impl_name="posix")
case("virtio_blk_create_transport", name="vhost_user_blk")
case("spdk_kill_instance", sig_name="SIGCONT", _ends_with="sig_name")
case("log_set_flag", [call("log_clear_flag", flag="rpc")], flag="rpc")
case("log_clear_flag", [call("log_set_flag", flag="rpc")], flag="rpc")
option("log_set_level", level=("ERROR", "DISABLED"))
option("log_set_print_level", level=("WARNING", "NOTICE"))
option("framework_set_scheduler", name=("dynamic", "static"))
case("framework_set_scheduler-on", [call("framework_set_scheduler", name="static")], name="dynamic")
option("iobuf_set_options", small_pool_count=(8000, 8192))
option("sock_set_default_impl", impl_name=("uring", "posix"))
option("sock_impl_set_options", {"impl_name": "posix"}, recv_buf_size=(1 << 20, 0))

CONFIG = [
    {"method": "bdev_malloc_create", "params": {"name": "Ram", "num_blocks": 8, "block_size": 512}},
    {"method": "bdev_passthru_create", "params": {"base_bdev_name": "Ram", "name": "Pass"}},
]
KEPT = "stay in effect"
JSON = json.dumps({"subsystem": "bdev", "config": CONFIG})
INI = "[Malloc]\nNumberOfLuns 2\nLunSizeInMB 1\n"
case("framework_load_config", text=JSON, _partly=KEPT)
case("framework_load_config-ini", text=INI, _partly=KEPT)

case("keyring_file_add_key", [s.key_file("psk")], _act=s.add_key("psk"))
case("keyring_file_remove_key", s.KEYRING, name="psk")
case("keyring_get_keys", s.KEYRING)

# The block layer. A device that cannot flush stays listed as dying.
DYING = "again"
HISTOGRAM = [s.ram(), call("bdev_enable_histogram", name="Ram", enable=True)]
queries("bdev_get_bdevs bdev_get_iostat bdev_get_layers bdev_reset_iostat", s.DELAY)
case("bdev_wait_for_examine")
case("bdev_enable_histogram", [s.ram()], name="Ram", enable=True)
case("bdev_enable_histogram-off", HISTOGRAM, name="Ram", enable=False)
case("bdev_get_histogram", HISTOGRAM, name="Ram")
case("bdev_set_qos_limit", [s.ram()], name="Ram", rw_ios_per_sec=10000)
option("bdev_set_options", track_latency=(True, False))
BY_HAND = call("bdev_set_options", bdev_auto_examine=False)
case("bdev_examine", [BY_HAND, s.ram()], name="Ram", _final=True)

case("bdev_malloc_create", name="Ram", num_blocks=8, block_size=512)
case("bdev_malloc_create-large", name="Ram", num_blocks=8192, block_size=512, md_size=8, dif_type=1)
case("bdev_malloc_delete", [s.ram()], name="Ram")
case("bdev_malloc_delete-served", s.CONNECTED, name="Ram")
case("bdev_malloc_delete-iscsi", s.SESSION, name="Ram")
case("bdev_malloc_delete-layered", s.DELAY, name="Ram")
case("bdev_null_create", name="Null", num_blocks=8, block_size=512)
case("bdev_null_delete", s.NULL, name="Null")
case("bdev_null_resize", s.NULL, name="Null", new_size=2)
PROBES = {"_always": ["statx", "fcntl"]}
for engine in ("aio", "uring"):
    disk = s.file(engine=engine)
    case(f"bdev_{engine}_create", [s.image()], name="File", filename="data/File", **PROBES)
    case(f"bdev_{engine}_delete", disk, name="File", _partly=DYING)
    case(f"bdev_{engine}_rescan", [*disk, s.image(mib=3)], name="File")

PASSTHRU = {"base_bdev_name": "Ram", "name": "Pass"}
SPLIT = {"base_bdev": "Ram", "split_count": 3}
case("bdev_passthru_create", [s.ram()], **PASSTHRU)
case("bdev_passthru_create-waiting", **PASSTHRU)
case("bdev_malloc_create-awaited", [call("bdev_passthru_create", **PASSTHRU)], _act=s.ram())
case("bdev_passthru_delete", [s.ram(), call("bdev_passthru_create", **PASSTHRU)], name="Pass")
case("bdev_split_create", [s.ram()], **SPLIT)
case("bdev_split_delete", [s.ram(), call("bdev_split_create", **SPLIT)], base_bdev="Ram")
case("bdev_delay_create", [s.ram()], base_bdev_name="Ram", name="Delay", **s.DELAYS)
case("bdev_delay_delete", s.DELAY, name="Delay")
SLOWER = {"latency_type": "p99_read", "latency_us": 9}
case("bdev_delay_update_latency", s.DELAY, delay_bdev_name="Delay", **SLOWER)
case("bdev_error_create", [s.ram()], base_name="Ram")
case("bdev_error_delete", s.ERROR, name="EE_Ram")
case("bdev_error_inject_error", s.ERROR, name="EE_Ram", io_type="write", error_type="failure")
case("bdev_error_resume_pending", s.ERROR, name="EE_Ram")

# Volumes, arrays, dedup and the write log.
VOL, BLANK = {"_keeps": "lvs/vol"}, {"_keeps": "no bdev"}
# The clusters that have been copied stay with the volume, whose data is the same.
COPYING = VOL | {"_loose": "clusters"}
GROWN = [*s.VOLUME, s.image(mib=5), call("bdev_aio_rescan", name="File")]
UNLOADED = [*s.SNAPSHOT, call("bdev_aio_delete", name="File")]
queries("bdev_lvol_get_lvols bdev_lvol_get_lvstores", s.STORE)
case("bdev_aio_create-volumes", UNLOADED, name="File", filename="data/File", block_size=512, **VOL)
case("bdev_aio_delete-volumes", s.SNAPSHOT, name="File", _partly=DYING, **VOL)
case("bdev_lvol_create_lvstore", s.file(mib=4), **s.LVS, **BLANK)
case("bdev_lvol_delete_lvstore", s.VOLUME, lvs_name="lvs", **VOL)
case("bdev_lvol_grow_lvstore", GROWN, lvs_name="lvs", **VOL)
case("bdev_lvol_rename_lvstore", s.VOLUME, old_name="lvs", new_name="other", **VOL)
case("bdev_lvol_create", s.VOLUME, lvs_name="lvs", lvol_name="new", size_in_mib=1, **VOL)
case("bdev_lvol_snapshot", s.VOLUME, lvol_name="lvs/vol", snapshot_name="snap", **VOL)
case("bdev_lvol_clone", s.SNAPSHOT, snapshot_name="lvs/snap", clone_name="clone", **VOL)
case("bdev_lvol_rename", s.VOLUME, old_name="lvs/vol", new_name="other", **VOL)
case("bdev_lvol_resize", s.VOLUME, name="lvs/vol", size_in_mib=2, **VOL)
case("bdev_lvol_set_read_only", s.VOLUME, name="lvs/vol", **VOL)
case("bdev_lvol_delete", s.VOLUME, name="lvs/vol", **VOL)
queries("bdev_lvol_decouple_parent bdev_lvol_inflate", s.SNAPSHOT, name="lvs/vol", **COPYING)
case("bdev_lvol_delete-snapshot", s.SNAPSHOT, name="lvs/snap", **VOL)


def add_member(rig: Rig) -> None:
    rig.rpc("bdev_raid_add_base_bdev", raid_bdev="Raid", base_bdev="B", force=True)
    rig.injector.disarm()
    wait_until(lambda: "process" not in rig.rpc("bdev_raid_get_bdevs", category="all")[0])


DEGRADED = [*s.MIRROR, call("bdev_raid_remove_base_bdev", name="B")]
HALF = [*s.MIRROR, Rig.unload, s.file("A", 3)[1]]
STRIPE = {"name": "Raid", "raid_level": "raid0", "base_bdevs": ["A", "B"], "strip_size_kb": 64}
case("bdev_raid_create", s.MEMBERS, **s.RAID, **BLANK)
case("bdev_raid_create-stripe", [s.ram("A"), s.ram("B")], **STRIPE)
case("bdev_aio_create-member", HALF, _act=s.file("B", 3)[1], _keeps="Raid", _always=["fstatvfs"])
case("bdev_raid_delete", s.MIRROR, name="Raid", _keeps="Raid", **DELEGATES)
case("bdev_raid_get_bdevs", s.MIRROR, category="all", _keeps="Raid")
case("bdev_raid_remove_base_bdev", s.MIRROR, name="B", _keeps="Raid", **DELEGATES)
case("bdev_raid_add_base_bdev", DEGRADED, _act=add_member, _keeps="Raid")
option("bdev_raid_set_options", process_window_size_kb=(512, 1024))

case("bdev_dedup_create", s.file(mib=4), **s.DEDUP, **BLANK, _always=["strdup"])
case("bdev_wlog_create", s.file(), **s.WLOG, **BLANK, _always=["flock", "strdup"])
for kind, scene, params in (("dedup", s.DEDUPED, s.DEDUP), ("wlog", s.LOGGED, s.WLOG)):
    layer = params["name"]
    unloaded = [*scene, call(f"bdev_{kind}_delete", name=layer)]
    case(f"bdev_{kind}_create-loading", unloaded, **params, _keeps=layer)
    case(f"bdev_{kind}_delete", scene, name=layer, _keeps=layer)
    case(f"bdev_{kind}_get_stats", scene, name=layer, _keeps=layer)

# These need Ceph. They go as far as setting up its client, which refuses an option.
NO_CLUSTER = {"_ends_with": "Ceph has no option"}
UNKNOWN = {"unknown": "1"}
IMAGE = {"pool_name": "pool", "rbd_name": "image", "block_size": 512}
case("bdev_rbd_create", **IMAGE, config=UNKNOWN, **NO_CLUSTER)
case("bdev_rbd_register_cluster", name="Ceph", config_param=UNKNOWN, **NO_CLUSTER)
queries("bdev_rbd_delete bdev_rbd_unregister_cluster", name="Ceph", _ends_with='named "Ceph"')
case("bdev_rbd_resize", name="Ceph", new_size=1, _ends_with='named "Ceph"')
case("bdev_rbd_get_clusters_info")

# The host. Only a guest may search the PCI bus, so hot plug stays off.
IDENTIFY = base64.urlsafe_b64encode(bytes([6]) + bytes(39) + bytes([1]) + bytes(23)).decode()
TWO_PATHS = [*s.ATTACHED, call("bdev_nvme_attach_controller", **s.SECOND_PATH)]
DISABLED = [*s.ATTACHED, call("bdev_nvme_disable_controller", name="Nvme")]
FOUND = [call("bdev_nvme_start_discovery", **s.DISCOVERY)]
CHAP = s.attach(hostnqn=HOST, **s.CHAP_KEYS)
TLS = s.attach(s.PEER_TLS, hostnqn=f"{HOST}-tls", psk="psk")
# A connection that breaks is made again, once. If that fails, the path's state says so.
TALKS, CONNECTS = {"_loose": "cntlid"}, {"_loose": "cntlid|/state ="}
PATH_STATS = call("bdev_nvme_set_options", io_path_stat=True)


def prefer_second_path(rig: Rig) -> None:
    rig.rpc("bdev_nvme_set_preferred_path", name="Nvmen1", cntlid=rig.notes["cntlid"])


def find_second_path(rig: Rig) -> None:
    rig.notes["cntlid"] = rig.rpc("bdev_nvme_get_controllers")[0]["ctrlrs"][1]["cntlid"]


case("bdev_nvme_attach_controller", **s.attach(hdgst=True, ddgst=True))
case("bdev_nvme_attach_controller-second_path", s.ATTACHED, **s.SECOND_PATH)
case("bdev_nvme_attach_controller-authenticated", s.KEYRING, **CHAP)
case("bdev_nvme_attach_controller-tls", s.KEYRING, **TLS)
queries("bdev_nvme_detach_controller bdev_nvme_disable_controller", s.ATTACHED, name="Nvme")
case("bdev_nvme_detach_controller-one_path", TWO_PATHS, name="Nvme", **s.PEER_AGAIN.params)
case("bdev_nvme_get_controller_health_info", s.ATTACHED, name="Nvme", **TALKS)
case("bdev_nvme_reset_controller", s.ATTACHED, name="Nvme", **CONNECTS)
case("bdev_nvme_enable_controller", DISABLED, name="Nvme", **CONNECTS)
queries("bdev_nvme_get_controllers bdev_nvme_get_io_paths", s.ATTACHED)
case("bdev_nvme_get_path_iostat", [PATH_STATS, *s.ATTACHED], name="Nvmen1")
COMMAND = {"cmd_type": "admin", "data_direction": "c2h", "cmdbuf": IDENTIFY, "data_len": 4096}
case("bdev_nvme_send_cmd", s.ATTACHED, name="Nvme", **COMMAND, **TALKS)
case("bdev_nvme_set_hotplug", enable=False)
AUTHENTICATED = [*s.KEYRING, call("bdev_nvme_attach_controller", **CHAP)]
case("bdev_nvme_set_keys", AUTHENTICATED, name="Nvme", dhchap_key="dhchap_key", **CONNECTS)
case("bdev_nvme_set_multipath_policy", TWO_PATHS, name="Nvmen1", policy="active_active")
case("bdev_nvme_set_preferred_path", [*TWO_PATHS, find_second_path], _act=prefer_second_path)
option("bdev_nvme_set_options", {"dhchap_digests": ["sha256", "sha384"]}, bdev_retry_count=(2, 3))
# An attach that fails is made again a second later, after the other path's.
case("bdev_nvme_start_discovery", **s.DISCOVERY, _loose="trsvcid", _slow=True)
case("bdev_nvme_stop_discovery", FOUND, name="Found")
case("bdev_nvme_get_discovery_info", FOUND)

# The NVMe-oF target.
MEMBER = {"nqn": NQN, "host": HOST}
REFERRAL = {"address": s.OTHER.params}
REFERRED = [Rig.need_transport, call("nvmf_discovery_add_referral", **REFERRAL)]
KEPT_NAMESPACE = {"bdev_name": "Ram", "ptpl_file": "data/ptpl", "no_auto_visible": True}
DRAINS = {"_always": ["aligned_alloc"]}
SHOWN = [*s.MASKED, call("nvmf_ns_add_host", nsid=1, **MEMBER)]
case("nvmf_create_transport", trtype="TCP", _final=True)
case("nvmf_create_subsystem", nqn=NQN)
case("nvmf_delete_subsystem", s.CONNECTED, nqn=NQN)
queries("nvmf_get_stats nvmf_get_subsystems nvmf_get_transports", s.CONNECTED)
for what in ("controllers", "listeners", "qpairs"):
    case(f"nvmf_subsystem_get_{what}", s.CONNECTED, nqn=NQN)
case("nvmf_discovery_add_referral", [Rig.need_transport], **REFERRAL)
case("nvmf_discovery_get_referrals", REFERRED)
case("nvmf_discovery_remove_referral", REFERRED, **REFERRAL, **RESOLVES)
case("nvmf_ns_add_host", s.MASKED, nsid=1, **MEMBER)
case("nvmf_ns_remove_host", SHOWN, nsid=1, **MEMBER)
option("nvmf_set_config", dhchap_digests=(["sha256"], ["sha256", "sha384", "sha512"]))
option("nvmf_set_crdt", crdt1=(1, 0))
option("nvmf_set_max_subsystems", max_subsystems=(512, 1024))
case("nvmf_subsystem_add_host", [*s.KEYRING, *s.SUBSYSTEM], **MEMBER, **s.CHAP_KEYS, psk="psk")
case("nvmf_subsystem_remove_host", s.CONNECTED, **MEMBER)
case("nvmf_subsystem_set_keys", [*s.KEYRING, *s.SERVED], **MEMBER, **s.CHAP_KEYS)
case("nvmf_subsystem_allow_any_host", s.SERVED, nqn=NQN, allow_any_host=True)
case("nvmf_subsystem_add_listener", s.SUBSYSTEM, **s.LISTENER)
case("nvmf_subsystem_add_listener-tls", s.SUBSYSTEM, **s.LISTENER, secure_channel=True)
case("nvmf_subsystem_remove_listener", s.CONNECTED, **s.LISTENER, **RESOLVES)
case("nvmf_subsystem_listener_set_ana_state", s.CONNECTED, **s.LISTENER, ana_state="inaccessible")
case("nvmf_subsystem_add_ns", s.SUBSYSTEM, nqn=NQN, namespace=KEPT_NAMESPACE | {"hosts": [HOST]})
case("nvmf_subsystem_remove_ns", s.CONNECTED, nqn=NQN, nsid=1)
case("nvmf_subsystem_set_ns_ana_group", s.CONNECTED, nqn=NQN, nsid=1, anagrpid=2, **DRAINS)

# iSCSI.
MORE = {"initiators": ["iqn.2024-01.org.example:b"], "netmasks": ["127.0.0.2"]}
FEWER = {key: values[1:] for key, values in s.INITIATORS.items()}
CHAP_ON = {"require_chap": True, "chap_group": 1}
WAITING = [call("iscsi_create_portal_group", tag=1, wait=True, **s.PORTALS)]
TIMED = [*s.NODE, call("iscsi_enable_histogram", name=IQN, enable=True)]
SECOND_MAP = [{"pg_tag": 1, "ig_tag": 2}]
for what in ("auth_groups", "connections", "initiator_groups", "options", "portal_groups", "stats"):
    case(f"iscsi_get_{what}", s.SESSION)
queries("iscsi_get_target_nodes scsi_get_devices", s.NODE)
case("iscsi_create_auth_group", tag=1, secrets=[s.SECRET, s.SECRET | {"user": "other"}])
case("iscsi_auth_group_add_secret", s.GROUPS, tag=1, **s.SECRET | {"user": "other"})
case("iscsi_auth_group_remove_secret", s.GROUPS, tag=1, user="user", **REWRITES)
case("iscsi_create_initiator_group", tag=1, **s.INITIATORS)
case("iscsi_initiator_group_add_initiators", s.GROUPS, tag=1, **MORE)
case("iscsi_initiator_group_remove_initiators", s.GROUPS, tag=1, **FEWER, **REWRITES)
case("iscsi_create_portal_group", tag=1, **s.PORTALS)
case("iscsi_start_portal_group", WAITING, tag=1)
case("iscsi_portal_group_set_auth", s.GROUPS, tag=1, **CHAP_ON)
case("iscsi_delete_auth_group", s.GROUPS, tag=1)
queries("iscsi_delete_initiator_group iscsi_delete_portal_group", s.SESSION, tag=1)
case("iscsi_create_target_node", [s.ram(), *s.NULL, *s.GROUPS], **s.TARGET)
case("iscsi_delete_target_node", s.SESSION, name=IQN)
case("iscsi_enable_histogram", s.NODE, name=IQN, enable=True)
case("iscsi_get_histogram", TIMED, name=IQN)
option("iscsi_set_discovery_auth", disable_chap=(True, False))
option("iscsi_set_options", {"node_base": "iqn.2024-01.org.example"}, max_sessions=(100, 128))
case("iscsi_target_node_add_lun", [*s.SESSION, s.ram("More")], name=IQN, bdev_name="More")
case("iscsi_target_node_add_pg_ig_maps", s.NODE, name=IQN, pg_ig_maps=SECOND_MAP)
case("iscsi_target_node_remove_pg_ig_maps", s.SESSION, name=IQN, pg_ig_maps=s.MAPS)
case("iscsi_target_node_request_logout", s.SESSION, name=IQN)
case("iscsi_target_node_set_auth", s.NODE, name=IQN, **CHAP_ON)
ELSEWHERE = {"redirect_host": "127.0.0.1", "redirect_port": str(s.OTHER.port)}
PRIVATE = {"portals": [{"host": "127.0.0.1", "port": str(s.OTHER.port)}], "private": True}
WITH_PRIVATE = [*s.NODE, call("iscsi_create_portal_group", tag=2, **PRIVATE)]
case("iscsi_target_node_set_redirect", WITH_PRIVATE, name=IQN, pg_tag=1, **ELSEWHERE)

# vhost.
DELAYED = [call("vhost_create_scsi_controller", ctrlr="vhost", delay=True)]
COALESCING = {"delay_base_us": 10, "iops_threshold": 1000}
case("vhost_create_blk_controller", [s.ram()], ctrlr="vhost", dev_name="Ram")
case("vhost_create_scsi_controller", ctrlr="vhost")
case("vhost_start_scsi_controller", DELAYED, ctrlr="vhost")
case("vhost_delete_controller", s.VHOST_BLK, ctrlr="vhost")
case("vhost_get_controllers", s.VHOST_DISK)
case("vhost_controller_set_coalescing", [*s.VHOST_BLK, s.guest(Blk)], ctrlr="vhost", **COALESCING)
PLUGGING = [*s.VHOST_SCSI, s.guest(Scsi)]
case("vhost_scsi_controller_add_target", PLUGGING, bdev_name="Ram", **s.SCSI_TARGET)
case("vhost_scsi_controller_remove_target", [*s.VHOST_DISK, s.guest(Scsi)], **s.SCSI_TARGET)

# With --state.
LOST = {"method": "bdev_aio_create", "params": {"filename": "data/File", "name": "File"}}


def retry(rig: Rig) -> None:
    if rig.rpc("state_retry"):
        raise Refused("the call is still pending")


PENDING = [lambda rig: rig.start(state=[LOST])]
SAVING = ("bdev_malloc_create", "bdev_malloc_delete-served", "nvmf_subsystem_add_host")
STATE_CASES = [
    *(each for each in CASES if each.name in SAVING),
    Case("bdev_null_delete", call("bdev_null_delete", name="Null"), s.NULL, always=["calloc"]),
    Case("state_get_status", call("state_get_status"), PENDING, always=["calloc"]),
    Case("state_drop", call("state_drop", name="File"), PENDING),
    Case("state_retry", retry, [*PENDING, s.image()]),
]
