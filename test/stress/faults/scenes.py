"""The set-ups that cases start from."""

import os
from contextlib import closing
from typing import Any

from iscsi_initiator.session import Session
from nvme_host import Host
from nvme_host.keys import Key
from support import Export, free_port
from vhost_user import Blk, Scsi

from .rig import Action, Rig

MIB = 1 << 20
NQN, HOST = "nqn.2024-01.org.example:disk", "nqn.2024-01.org.example:host"
IQN = "iqn.2024-01.org.example:node"
EXPORT, OTHER = Export(NQN, free_port()), Export(NQN, free_port())
ISCSI_PORT, HTTP_PORT = free_port(), free_port()
SERVICE = ("--state", "state", "--http", f"127.0.0.1:{HTTP_PORT}", "--http-credentials", "logins")
# Served by a second target, which meets no faults.
PEER, PEER_AGAIN, PEER_TLS = (Export(NQN, free_port()) for _ in range(3))
KEYS = {"dhchap_key": Key.dhchap(1), "dhchap_ctrlr_key": Key.dhchap(2, 48), "psk": Key.tls()}
CHAP_KEYS = {name: name for name in KEYS if name != "psk"}
SECRET = {"user": "user", "secret": "twelve-bytes-or-more"}
MAPS = [{"pg_tag": 1, "ig_tag": 1}]


def call(method: str, /, **params: Any) -> Action:
    return lambda rig: rig.rpc(method, **params)


def ram(name: str = "Ram", mib: int = 1) -> Action:
    return call("bdev_malloc_create", name=name, num_blocks=mib * 2048, block_size=512)


def image(name: str = "File", mib: int = 2) -> Action:
    def resize(rig: Rig) -> None:
        (rig.data / name).touch()
        os.truncate(rig.data / name, mib * MIB)

    return resize


def file(name: str = "File", mib: int = 2, engine: str = "aio") -> list[Action]:
    create = call(f"bdev_{engine}_create", name=name, filename=f"data/{name}", block_size=512)
    return [image(name, mib), create]


def fill(bdev: str) -> Action:
    return lambda rig: rig.fill(bdev)


def key_file(name: str) -> Action:
    def write(rig: Rig) -> None:
        (rig.data / name).touch(0o600)
        (rig.data / name).write_text(str(KEYS[name]))

    return write


def add_key(name: str) -> Action:
    return lambda rig: rig.rpc("keyring_file_add_key", name=name, path=str(rig.data / name))


def new_host() -> Host:
    host = Host()
    host.nqn = HOST
    return host


def connect_host(rig: Rig) -> None:
    rig.clients.enter_context(closing(new_host())).connect(EXPORT).io_queue()


def log_in(rig: Rig) -> None:
    rig.clients.enter_context(closing(Session(ISCSI_PORT))).login(IQN)


def guest(kind: type[Blk | Scsi]) -> Action:
    return lambda rig: rig.clients.enter_context(closing(kind(rig.data / "vhost")))


def attach(export: Export = PEER, **params: Any) -> dict[str, Any]:
    return {"name": "Nvme", "subnqn": NQN, **export.params, **params}


KEYRING = [step for name in KEYS for step in (key_file(name), add_key(name))]
NULL = [call("bdev_null_create", name="Null", num_blocks=2048, block_size=512)]
DELAYS = {f"{kind}_{op}_latency": 1 for kind in ("avg", "p99") for op in ("read", "write")}
DELAY = [ram(), call("bdev_delay_create", base_bdev_name="Ram", name="Delay", **DELAYS)]
ERROR = [ram(), call("bdev_error_create", base_name="Ram")]

LVS = {"bdev_name": "File", "lvs_name": "lvs", "cluster_sz": 1 << 18}
STORE = [*file(mib=4), call("bdev_lvol_create_lvstore", **LVS)]
THIN = {"lvs_name": "lvs", "size_in_mib": 1, "thin_provision": True}
VOLUME = [*STORE, call("bdev_lvol_create", lvol_name="vol", **THIN), fill("lvs/vol")]
SNAPSHOT = [*VOLUME, call("bdev_lvol_snapshot", lvol_name="lvs/vol", snapshot_name="snap")]

MEMBERS = [*file("A", 3), *file("B", 3)]
RAID = {"name": "Raid", "raid_level": "raid1", "base_bdevs": ["A", "B"], "superblock": True}
MIRROR = [*MEMBERS, call("bdev_raid_create", **RAID), fill("Raid")]
DEDUP = {"base_bdev_name": "File", "name": "Dedup"}
DEDUPED = [*file(mib=4), call("bdev_dedup_create", **DEDUP), fill("Dedup")]
WLOG = {"base_bdev_name": "File", "name": "Wlog", "log_path": "data/log", "log_size_mib": 1}
LOGGED = [*file(), call("bdev_wlog_create", **WLOG), fill("Wlog")]

ATTACHED = [call("bdev_nvme_attach_controller", **attach(multipath="multipath"))]
SECOND_PATH = attach(PEER_AGAIN, multipath="multipath")
DISCOVERY = {"name": "Found", **PEER.params, "wait_for_attach": True}

SUBSYSTEM = [
    Rig.need_transport,
    ram(),
    call("nvmf_create_subsystem", nqn=NQN, ana_reporting=True),
]
NAMESPACE = {"nqn": NQN, "namespace": {"bdev_name": "Ram"}}
LISTENER = {"nqn": NQN, "listen_address": EXPORT.params}
UNLISTED = [*SUBSYSTEM, call("nvmf_subsystem_add_ns", **NAMESPACE)]
SERVED = [
    *UNLISTED,
    call("nvmf_subsystem_add_host", nqn=NQN, host=HOST),
    call("nvmf_subsystem_add_listener", **LISTENER),
]
CONNECTED = [*SERVED, connect_host]
HIDDEN = {"nqn": NQN, "namespace": {"bdev_name": "Ram", "no_auto_visible": True}}
MASKED = [*SUBSYSTEM, call("nvmf_subsystem_add_ns", **HIDDEN)]

PORTALS = {"portals": [{"host": "127.0.0.1", "port": str(ISCSI_PORT)}]}
INITIATORS = {"initiators": ["ANY", "iqn.2024-01.org.example:a"], "netmasks": ["ANY", "127.0.0.1"]}
GROUPS = [
    call("iscsi_create_auth_group", tag=1, secrets=[SECRET]),
    call("iscsi_create_portal_group", tag=1, **PORTALS),
    call("iscsi_create_initiator_group", tag=1, **INITIATORS),
    call("iscsi_create_initiator_group", tag=2, **INITIATORS),
]
LUNS = [{"bdev_name": "Ram", "lun_id": 0}, {"bdev_name": "Null", "lun_id": 1}]
TARGET = {"name": IQN, "alias_name": "Node", "luns": LUNS, "pg_ig_maps": MAPS, "queue_depth": 8}
NODE = [ram(), *NULL, *GROUPS, call("iscsi_create_target_node", **TARGET)]
SESSION = [*NODE, log_in]

VHOST_BLK = [ram(), call("vhost_create_blk_controller", ctrlr="vhost", dev_name="Ram")]
VHOST_SCSI = [ram(), call("vhost_create_scsi_controller", ctrlr="vhost")]
SCSI_TARGET = {"ctrlr": "vhost", "scsi_target_num": 0}
VHOST_DISK = [*VHOST_SCSI, call("vhost_scsi_controller_add_target", bdev_name="Ram", **SCSI_TARGET)]
