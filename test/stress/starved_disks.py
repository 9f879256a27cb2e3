"""Devices and layers that need buffers, threads or room of their own. All have blocks of 4 KiB."""

import itertools
from collections.abc import Callable
from pathlib import Path

from scarcity import MIB
from support import Target

BLOCK = 4096

_numbers = itertools.count()


def _name(kind: str) -> str:
    return f"{kind}{next(_numbers)}"


def ram(tgt: Target, folder: Path, mib: int = 48, **more: int) -> str:
    blocks = mib * MIB // BLOCK
    return tgt.rpc("bdev_malloc_create", num_blocks=blocks, block_size=BLOCK, **more)


def file(tgt: Target, folder: Path, mib: int = 48) -> str:
    path = folder / _name("file")
    with path.open("wb") as opened:
        opened.truncate(mib * MIB)
    return tgt.rpc("bdev_aio_create", name=path.name, filename=str(path), block_size=BLOCK)


def bouncing(tgt: Target, folder: Path) -> str:
    """Hosts send no protection information, so the block layer makes it in a second buffer."""
    return ram(tgt, folder, md_size=8, dif_type=1)


def mirror(tgt: Target, folder: Path, *members: str) -> str:
    name, members = _name("mirror"), members or (ram(tgt, folder), file(tgt, folder))
    tgt.rpc("bdev_raid_create", name=name, raid_level="1", base_bdevs=members, superblock=True)
    return name


def dedup(tgt: Target, folder: Path, base: str = "", mib: int = 32) -> str:
    base = base or ram(tgt, folder)
    return tgt.rpc("bdev_dedup_create", name=_name("dedup"), base_bdev_name=base, size_in_mib=mib)


def write_log(tgt: Target, folder: Path, base: str = "") -> str:
    name = _name("log")
    log = {"log_path": str(folder / name), "log_size_mib": 1}
    tgt.rpc("bdev_wlog_create", name=name, base_bdev_name=base or ram(tgt, folder), **log)
    return name


def volume(tgt: Target, folder: Path, base: str = "", mib: int = 32) -> str:
    """A thin one, so that first writes fill clusters."""
    store, base = _name("store"), base or ram(tgt, folder)
    tgt.rpc("bdev_lvol_create_lvstore", bdev_name=base, lvs_name=store, cluster_sz=65536)
    tgt.rpc("bdev_lvol_create", lvs_name=store, lvol_name="v", size_in_mib=mib, thin_provision=True)
    return f"{store}/v"


def remote(tgt: Target, folder: Path, base: str = "") -> str:
    """The target's own export, so that serving a command takes a second buffer from its pool."""
    export = tgt.export(base or file(tgt, folder))
    address = export.params | {"subnqn": export.nqn}
    return tgt.rpc("bdev_nvme_attach_controller", name=_name("remote"), **address)[0]


def tower(tgt: Target, folder: Path) -> str:
    base = mirror(tgt, folder, remote(tgt, folder), file(tgt, folder))
    return volume(tgt, folder, write_log(tgt, folder, dedup(tgt, folder, base, 44)))


DISKS: dict[str, Callable[[Target, Path], str]] = {
    make.__name__: make
    for make in (ram, file, bouncing, mirror, dedup, write_log, volume, remote, tower)
}
