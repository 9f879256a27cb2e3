"""The limits of vhost-user."""

import struct
from pathlib import Path

import pytest

import vhost_user as v
from scarcity import MIB
from vhost_user import Blk

from .rig import Rig, probe

SIZE_MAX = 1 << 1


def controller(rig: Rig) -> Path:
    path = rig.tgt.socket.parent / "blk"
    rig.line.rpc("vhost_create_blk_controller", ctrlr=str(path), dev_name=rig.null())
    return path


def read_into(disk: Blk, *lengths: int) -> tuple[int, int]:
    """Offers a read whose buffers overlap. Returns its head, and where its status goes."""
    header, status = disk.memory.place(v.blk_header(v.IN)), disk.memory.place(b"\xee")
    data = [(v.GUEST_BASE + v.REGION, length, True) for length in lengths]
    return disk.queues[0].submit([(header, 16, False), *data, (status, 1, True)], True), status


def status_of(disk: Blk, *lengths: int) -> int:
    head, status = read_into(disk, *lengths)
    disk.queues[0].wait(head)
    return disk.memory.read(status, 1)[0]


@probe("Connections to a vhost controller")
def connections(rig: Rig, most: int) -> str:
    path = controller(rig)
    for _ in range(most):
        rig.keep(Blk(path))
    with pytest.raises((ConnectionError, AssertionError, IndexError)):
        Blk(path)
    return rig.log("refuses")


@probe("Bytes in a vhost socket's path")
def path(rig: Rig, most: int) -> str:
    start = f"{rig.tgt.socket.parent}/"
    rig.line.rpc("vhost_create_scsi_controller", ctrlr=start.ljust(most, "s"))
    return rig.refusal("vhost_create_scsi_controller", ctrlr=start.ljust(most + 1, "s"))


@probe("Queues of a vhost connection")
def queues(rig: Rig, most: int) -> str:
    disk = rig.keep(Blk(controller(rig), queues=most))
    assert disk.read(0, 512, queue=most - 1) == bytes(512)
    assert disk.ask(v.SET_VRING_NUM, struct.pack("<II", most, 64)) == struct.pack("<Q", 1)
    return rig.log("queue")


@probe("Entries in a virtqueue")
def entries(rig: Rig, most: int) -> str:
    path = controller(rig)
    assert rig.keep(Blk(path, size=most)).read(0, 512) == bytes(512)
    rig.keep(Blk(path, size=2 * most))
    return rig.log("size")


@probe("Descriptors in a vhost request")
def descriptors(rig: Rig, most: int) -> str:
    disk = rig.keep(Blk(controller(rig)))
    assert status_of(disk, *[512] * (most - 2)) == v.OK
    read_into(disk, *[512] * (most - 1))
    return rig.log("long")


@probe("Bytes in a vhost-user-blk read or write")
def transfer(rig: Rig, most: int) -> str:
    disk = rig.keep(Blk(controller(rig)))
    segment, segments = struct.unpack_from("<II", disk.config(), 8)
    assert disk.features & SIZE_MAX and 0 < segment * segments <= most, "a driver could exceed it"
    assert status_of(disk, *[MIB] * (most // MIB)) == v.OK
    assert status_of(disk, *[MIB] * (most // MIB), 512) == v.IOERR
    return rig.log("limit")


@probe("Bytes in a vhost-user-blk discard or write-zeroes")
def clearing(rig: Rig, most: int) -> str:
    disk = rig.keep(Blk(controller(rig)))
    ranges = (struct.pack("<QII", 0, most // 512 + n, 0) for n in (0, 1))
    allowed, refused = (disk.status(v.WRITE_ZEROES, data=extent) for extent in ranges)
    assert allowed == v.OK
    return "I/O error" if refused == v.IOERR else f"status {refused}"


@probe("Targets of a vhost-user-scsi controller")
def targets(rig: Rig, most: int) -> str:
    target = {"ctrlr": str(rig.tgt.socket.parent / "scsi"), "bdev_name": rig.null()}
    rig.line.rpc("vhost_create_scsi_controller", ctrlr=target["ctrlr"])
    return rig.refusal("vhost_scsi_controller_add_target", scsi_target_num=most, **target)
