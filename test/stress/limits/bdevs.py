"""The limits of the block layer and its modules."""

import itertools
from typing import Any

from scarcity import MIB

from .rig import Rig, probe


@probe("Bytes in a block")
def block(rig: Rig, most: int) -> str:
    rig.null(block=most)
    return rig.refusal("bdev_null_create", name="N", num_blocks=1, block_size=most + 512)


@probe("Bytes of metadata in a block")
def metadata(rig: Rig, most: int) -> str:
    return rig.refusal("bdev_malloc_create", num_blocks=1, block_size=512, md_size=most + 1)


@probe("Open handles of bdevs", costly=True)
def handles(rig: Rig, most: int) -> str:
    """A split opens its base once, and a namespace its part."""
    nqn, splits = "nqn.2016-06.io.spdk:all", range(most // 4096 + 1)
    rig.line.rpc("bdev_set_options", bdev_auto_examine=False)
    rig.line.rpc("nvmf_create_subsystem", nqn=nqn, max_namespaces=most)
    bases = ({"base_bdev": rig.null(f"N{n}"), "split_count": 4096} for n in splits)
    names = itertools.chain(*rig.line.run(("bdev_split_create", base) for base in bases))
    each = [{"nqn": nqn, "namespace": {"bdev_name": name}} for name in names]
    rig.line.run(("nvmf_subsystem_add_ns", params) for params in each[: most - len(splits)])
    return rig.refusal("nvmf_subsystem_add_ns", **each[-1])


@probe("Layers in a stack of bdevs")
def layers(rig: Rig, most: int) -> str:
    rig.null("L0")
    stack = [{"base_bdev_name": f"L{n}", "name": f"L{n + 1}"} for n in range(most + 1)]
    rig.line.run(("bdev_passthru_create", layer) for layer in stack[:-1])
    return rig.refusal("bdev_passthru_create", **stack[-1])


@probe("Parts of a split")
def parts(rig: Rig, most: int) -> str:
    return rig.refusal("bdev_split_create", base_bdev=rig.null(), split_count=most + 1)


def array(rig: Rig, most: int, **shape: Any) -> str:
    names = [f"M{n}" for n in range(2 * most + 1)]
    rig.line.rpc("bdev_raid_create", name="Full", base_bdevs=names[:most], **shape)
    return rig.refusal("bdev_raid_create", name="Over", base_bdevs=names[most:], **shape)


@probe("Members of a RAID array")
def members(rig: Rig, most: int) -> str:
    return array(rig, most, raid_level="0", strip_size_kb=4)


@probe("Members of an array with a superblock")
def recorded_members(rig: Rig, most: int) -> str:
    return array(rig, most, raid_level="0", strip_size_kb=4, superblock=True)


@probe("Members of a mirror")
def mirrors(rig: Rig, most: int) -> str:
    return array(rig, most, raid_level="1")


@probe("Size of a dedup bdev")
def dedup(rig: Rig, most: int) -> str:
    size = most // MIB + 1
    return rig.refusal("bdev_dedup_create", name="D", base_bdev_name=rig.null(), size_in_mib=size)


@probe("Size of a write log")
def write_log(rig: Rig, most: int) -> str:
    log = {"log_path": "log", "log_size_mib": most // MIB + 1}
    return rig.refusal("bdev_wlog_create", name="W", base_bdev_name=rig.null(), **log)


@probe("Bytes in a volume store's cluster")
def cluster(rig: Rig, most: int) -> str:
    store = {"bdev_name": rig.null(), "lvs_name": "S", "cluster_sz": 2 * most}
    return rig.refusal("bdev_lvol_create_lvstore", **store)


def thin_volume(rig: Rig) -> dict[str, Any]:
    base = rig.line.rpc("bdev_malloc_create", num_blocks=32768, block_size=512)
    rig.line.rpc("bdev_lvol_create_lvstore", bdev_name=base, lvs_name="S", cluster_sz=MIB)
    return {"lvs_name": "S", "thin_provision": True}


@probe("Clusters in a volume")
def clusters(rig: Rig, most: int) -> str:
    volume = thin_volume(rig)
    refusal = rig.refusal("bdev_lvol_create", lvol_name="v", size_in_mib=most + 1, **volume)
    assert str(most * MIB) in refusal
    return refusal


@probe("Bytes in a volume's name")
def volume_name(rig: Rig, most: int) -> str:
    volume = thin_volume(rig) | {"size_in_mib": 1}
    rig.line.rpc("bdev_lvol_create", lvol_name="v" * most, **volume)
    return rig.refusal("bdev_lvol_create", lvol_name="v" * (most + 1), **volume)
