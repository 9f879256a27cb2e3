"""A stack of each kind of bdev, on error bdevs that can hold its I/O, and what can be removed."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from initiator import FOR_EVER
from support import Export, Target, free_port, wait_until

from . import calls
from .calls import Step, step

BLOCK = 4096
DISK_MIB = 32
GATE, OTHER_GATE = "EE_Disk0", "EE_Disk1"
FAR_NQN = "nqn.2016-06.io.spdk:far"
PATHS = [Export(FAR_NQN, free_port()) for _ in range(2)]


@dataclass(frozen=True)
class Removal:
    call: Step
    waits: bool = True  # for I/O that the gate holds
    keeps_data: bool = True
    unnoticed: bool = False  # I/O goes on without it


@dataclass(frozen=True)
class Kind:
    removals: dict[str, Removal]
    top: str = "Top"
    disks: int = 1
    device: str = ""  # if set, the stack is this kind of disk and nothing else
    create: list[Step] = field(default_factory=list)
    comes_back: bool = False  # by itself, from what is on its disks
    delete: list[Step] = field(default_factory=list)
    caches: bool = False  # it can lose a write that had no FUA, if the gate fails
    direct: bool = True  # a write is not acknowledged until the gate has let it pass


def _bare(device: str) -> Kind:
    deletion = Removal(step(f"bdev_{device}_delete", name="Disk0"), keeps_data=device != "malloc")
    return Kind({"bdev": deletion}, top="Disk0", device=device)


_GATE_REMOVAL = Removal(step("bdev_error_delete", name=GATE), waits=False)


def _layer(layer: str, **params: object) -> Kind:
    delete = step(f"bdev_{layer}_delete", name="Top")
    create = step(f"bdev_{layer}_create", name="Top", base_bdev_name=GATE, **params)
    removals = {"bdev": Removal(delete), "base": _GATE_REMOVAL}
    return Kind(removals, create=[create], delete=[delete])


def _raid(level: str, **params: object) -> Kind:
    delete, mirror = step("bdev_raid_delete", name="Top"), level == "raid1"
    params |= {"raid_level": level, "base_bdevs": [GATE, OTHER_GATE], "superblock": True}
    removals = {
        "bdev": Removal(delete),
        "member": Removal(step("bdev_raid_remove_base_bdev", name=GATE), unnoticed=mirror),
        "base": Removal(_GATE_REMOVAL.call, waits=False, unnoticed=mirror),
    }
    create = step("bdev_raid_create", name="Top", **params)
    return Kind(removals, disks=2, create=[create], comes_back=True, delete=[delete])


def listener(action: str, path: Export) -> Step:
    return step(f"nvmf_subsystem_{action}_listener", nqn=FAR_NQN, listen_address=path.params)


def _nvme() -> Kind:
    """The target's own export, over two paths."""
    detach = step("bdev_nvme_detach_controller", name="Nvme")
    unserve = step("nvmf_delete_subsystem", nqn=FAR_NQN)
    create = [
        step("nvmf_create_subsystem", nqn=FAR_NQN, allow_any_host=True),
        step("nvmf_subsystem_add_ns", nqn=FAR_NQN, namespace={"bdev_name": GATE}),
    ]
    for path in PATHS:
        attach = path.params | FOR_EVER | {"name": "Nvme", "subnqn": FAR_NQN}
        create += [listener("add", path), ("bdev_nvme_attach_controller", attach)]
    removals = {
        "controller": Removal(detach),
        "path": Removal((detach[0], detach[1] | PATHS[0].params), unnoticed=True),
        "far-listener": Removal(listener("remove", PATHS[0]), unnoticed=True),
        "far-namespace": Removal(step("nvmf_subsystem_remove_ns", nqn=FAR_NQN, nsid=1)),
        "far-subsystem": Removal(unserve),
        "far-bdev": _GATE_REMOVAL,
    }
    return Kind(removals, top="Nvmen1", create=create, delete=[detach, unserve], direct=False)


_LATENCIES = {f"{kind}_{op}_latency": 500 for kind in ("avg", "p99") for op in ("read", "write")}
_UNSPLIT = step("bdev_split_delete", base_bdev=GATE)

KINDS = {
    **{device: _bare(device) for device in ("malloc", "aio", "uring")},
    "error": Kind(
        {
            "bdev": _GATE_REMOVAL,
            "base": Removal(step("bdev_malloc_delete", name="Disk0"), False, keeps_data=False),
        },
        top=GATE,
    ),
    "passthru": _layer("passthru"),
    "delay": _layer("delay", **_LATENCIES),
    "dedup": replace(_layer("dedup"), caches=True),
    "wlog": replace(_layer("wlog", log_path="log", log_size_mib=1), direct=False),
    "split": Kind(
        {"bdev": Removal(_UNSPLIT), "base": _GATE_REMOVAL},
        top=f"{GATE}p1",
        create=[step("bdev_split_create", base_bdev=GATE, split_count=2)],
        delete=[_UNSPLIT],
    ),
    "raid0": _raid("raid0", strip_size_kb=4),
    "concat": _raid("concat", strip_size_kb=4),
    "raid1": _raid("raid1"),
    "lvol": Kind(
        {
            "volume": Removal(step("bdev_lvol_delete", name="Store/Top"), keeps_data=False),
            "store": Removal(step("bdev_lvol_delete_lvstore", lvs_name="Store"), keeps_data=False),
            "base": _GATE_REMOVAL,
        },
        top="Store/Top",
        create=[
            step("bdev_lvol_create_lvstore", bdev_name=GATE, lvs_name="Store", cluster_sz=1 << 18),
            step(
                "bdev_lvol_create",
                lvs_name="Store",
                lvol_name="Top",
                size_in_mib=16,
                thin_provision=True,
            ),
        ],
        comes_back=True,
        caches=True,
    ),
    "nvme": _nvme(),
}


class Stack:
    """Its disks are RAM, or else files in `folder`, which is where the target works."""

    def __init__(self, tgt: Target, kind: Kind, folder: Path, on_files: bool = False) -> None:
        self.tgt, self.kind, self._folder = tgt, kind, folder
        self.device = kind.device or ("aio" if on_files else "malloc")
        self._disks = [f"Disk{n}" for n in range(kind.disks)]
        self._gates = [] if kind.device else [f"EE_{disk}" for disk in self._disks]

    def _open_disks(self) -> None:
        for name in self._disks:
            size = {"num_blocks": (DISK_MIB << 20) // BLOCK}
            where = size if self.device == "malloc" else {"filename": name}
            self.tgt.rpc(f"bdev_{self.device}_create", name=name, block_size=BLOCK, **where)

    def _open_gates(self) -> None:
        for gate in self._gates:
            self.tgt.rpc("bdev_error_create", base_name=gate.removeprefix("EE_"))

    def create(self) -> None:
        (self._folder / "log").unlink(missing_ok=True)
        for name in self._disks:
            with (self._folder / name).open("wb") as file:
                file.truncate(DISK_MIB << 20)
        self._open_disks()
        self._open_gates()
        calls.run(self.tgt, self.kind.create)

    def take_down(self) -> None:
        """Leaves the data, and so the RAM disks."""
        gates = [step("bdev_error_delete", name=gate) for gate in self._gates]
        calls.attempt(self.tgt, self.kind.delete + gates)
        if self.device != "malloc":
            self.delete_disks()

    def bring_back(self) -> None:
        if self.device != "malloc":
            self._open_disks()
        self._open_gates()
        if not self.kind.comes_back:
            calls.run(self.tgt, self.kind.create)
        self.tgt.rpc("bdev_get_bdevs", name=self.kind.top, timeout=30_000)

    def delete_disks(self) -> None:
        deletions = [step(f"bdev_{self.device}_delete", name=name) for name in self._disks]
        calls.attempt(self.tgt, deletions)

    def arrivals(self, bdev: str = GATE) -> int:
        (stats,) = self.tgt.rpc("bdev_get_iostat", name=bdev)["bdevs"]
        return int(stats["num_read_ops"] + stats["num_write_ops"])

    def await_arrivals(self, bdev: str, count: int) -> None:
        wait_until(lambda: self.arrivals(bdev) >= count, f"I/O to reach {bdev}")
