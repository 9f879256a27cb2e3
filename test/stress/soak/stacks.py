"""A stack with each kind of device and layer, cut into a part for each client."""

from dataclasses import dataclass
from pathlib import Path

from initiator import FOR_EVER
from support import Export, Target, free_port

BLOCK = 4096
PARTS, PART_MIB = 5, 2
MIB = 1 << 20
STORE, VOLUME, MIRROR, REMOTE = "Store", "Store/Volume", "Mirror", "Remote"


@dataclass
class Stacks:
    tgt: Target
    tops: list[str]
    paths: list[Export]  # to the target's own export, which it attaches as REMOTE

    def parts(self, number: int) -> list[str]:
        return [f"{top}p{number}" for top in self.tops]

    def attach(self, path: Export) -> None:
        where = path.params | {"subnqn": path.nqn}
        self.tgt.rpc("bdev_nvme_attach_controller", name=REMOTE, **where | FOR_EVER)


def ram(tgt: Target, name: str, mib: int = 16) -> str:
    return tgt.rpc("bdev_malloc_create", name=name, num_blocks=mib * MIB // BLOCK, block_size=BLOCK)


def build(tgt: Target, folder: Path) -> Stacks:
    def file(kind: str, name: str, mib: int) -> str:
        with (folder / name).open("wb") as image:
            image.truncate(mib * MIB)
        return tgt.rpc(f"bdev_{kind}_create", name=name, filename=name, block_size=BLOCK)

    def layer(kind: str, name: str, base: str, **params: object) -> str:
        tgt.rpc(f"bdev_{kind}_create", name=name, base_bdev_name=base, **params)
        return name

    def raid(name: str, level: str, *members: str, **params: object) -> str:
        tgt.rpc("bdev_raid_create", name=name, raid_level=level, base_bdevs=members, **params)
        return name

    mirror = raid(MIRROR, "raid1", ram(tgt, "Side0", 64), ram(tgt, "Side1", 64), superblock=True)
    tgt.rpc("bdev_lvol_create_lvstore", bdev_name=mirror, lvs_name=STORE, cluster_sz=MIB // 4)
    tgt.rpc(
        "bdev_lvol_create", lvs_name=STORE, lvol_name="Volume", size_in_mib=16, thin_provision=True
    )
    latencies = {f"{kind}_{op}_latency": 50 for kind in ("avg", "p99") for op in ("read", "write")}
    slow = layer("delay", "Slow", ram(tgt, "Fast"), **latencies)

    near = tgt.export(ram(tgt, "Far"), ana_reporting=True)
    paths = [near, Export(near.nqn, free_port())]
    tgt.rpc("nvmf_subsystem_add_listener", nqn=near.nqn, listen_address=paths[1].params)
    tops = [
        ram(tgt, "Ram"),
        raid("Stripe", "raid0", file("aio", "Aio", 8), ram(tgt, "Half", 8), strip_size_kb=16),
        layer("dedup", "Dedup", file("uring", "Uring", 32)),
        layer("wlog", "Logged", slow, log_path="log", log_size_mib=1),
        layer("passthru", "Thin", VOLUME),
        f"{REMOTE}n1",
    ]
    stacks = Stacks(tgt, tops, paths)
    for path in paths:
        stacks.attach(path)
    for top in tops:
        tgt.rpc("bdev_split_create", base_bdev=top, split_count=PARTS, split_size_mb=PART_MIB)
    return stacks
