"""The limits of the iSCSI target, and of the SCSI disk behind it."""

import struct
from typing import Any

import pytest

from iscsi_initiator import pdu
from iscsi_initiator.node import Node, serve
from iscsi_initiator.session import FULL_FEATURE, OPERATIONAL, Refused, Session, identity

from .rig import Rig, probe


def node(rig: Rig, block: int = 512) -> Node:
    return rig.keep(serve(rig.tgt, rig.null(block=block)))


def refused_login(rig: Rig, target: Node, **keys: object) -> str:
    with pytest.raises(Refused) as caught:
        target.login(**keys)
    return f"{caught.value} {rig.log('login')}"


def node_params(target: Node, name: str, bdev: str) -> dict[str, Any]:
    luns = [{"bdev_name": bdev, "lun_id": 0}]
    return {"name": name, "luns": luns, "pg_ig_maps": target.maps, "queue_depth": 1}


@probe("iSCSI sessions")
def sessions(rig: Rig, most: int) -> str:
    target = node(rig)
    for _ in range(most):
        target.login()
    return refused_login(rig, target)


@probe("iSCSI connections that are logging in or discovering")
def strangers(rig: Rig, most: int) -> str:
    target = node(rig)
    crowd = [target.connect().login(None) for _ in range(most + 1)]
    crowd[0].await_close()
    assert crowd[1].text(SendTargets="All")
    return rig.log("oldest")


@probe("iSCSI target nodes")
def nodes(rig: Rig, most: int) -> str:
    first = node(rig)
    parts = rig.line.rpc("bdev_split_create", base_bdev=rig.null("Base"), split_count=most)
    *allowed, last = (node_params(first, part.lower(), part) for part in parts)
    rig.line.run(("iscsi_create_target_node", params) for params in allowed)
    return rig.refusal("iscsi_create_target_node", **last)


@probe("LUNs of a target node")
def luns(rig: Rig, most: int) -> str:
    name = node(rig).name
    *allowed, last = ({"name": name, "bdev_name": rig.null(f"N{n}")} for n in range(most))
    rig.line.run(("iscsi_target_node_add_lun", lun) for lun in allowed)
    return rig.refusal("iscsi_target_node_add_lun", **last)


@probe("Maps of a target node")
def maps(rig: Rig, most: int) -> str:
    target, anyone = node(rig), {"initiators": ["ANY"], "netmasks": ["ANY"]}
    tags = range(target.tag + 1, target.tag + 1 + most)
    rig.line.run(("iscsi_create_initiator_group", anyone | {"tag": tag}) for tag in tags)
    *allowed, last = ({"pg_tag": target.tag, "ig_tag": tag} for tag in tags)
    target.rpc("iscsi_target_node_add_pg_ig_maps", pg_ig_maps=allowed)
    return rig.refusal("iscsi_target_node_add_pg_ig_maps", name=target.name, pg_ig_maps=[last])


@probe("Portals in a group")
def portals(rig: Rig, most: int) -> str:
    many = [{"host": "127.0.0.1", "port": "0"}] * (most + 1)
    return rig.refusal("iscsi_create_portal_group", tag=1, portals=many)


@probe("Names or networks in an initiator group")
def initiators(rig: Rig, most: int) -> str:
    *names, last = (f"iqn.2016-06.com.example:{n}" for n in range(most + 1))
    rig.line.rpc("iscsi_create_initiator_group", tag=1, initiators=names, netmasks=["ANY"])
    return rig.refusal("iscsi_initiator_group_add_initiators", tag=1, initiators=[last])


@probe("Users in an auth group")
def users(rig: Rig, most: int) -> str:
    *allowed, last = ({"user": f"u{n}", "secret": "a long secret"} for n in range(most + 1))
    rig.line.rpc("iscsi_create_auth_group", tag=1, secrets=allowed)
    return rig.refusal("iscsi_auth_group_add_secret", tag=1, **last)


@probe("Bytes of text in an iSCSI request")
def text(rig: Rig, most: int) -> str:
    session = node(rig).connect()
    for size in [8192] * (most // 8192) + [1]:
        request = session.login_request({}, OPERATIONAL, None)
        request.flags, request.data = request.flags | pdu.CONTINUE, b"x" * size
        session.send(request)
        if size > 1:
            session.login_response()
    session.await_close()
    return rig.log("text")


@probe("Keys in an iSCSI request")
def keys(rig: Rig, most: int) -> str:
    target = node(rig)
    own = {f"X-{n}": 1 for n in range(most - len(identity(target.name)))}
    target.connect().step(identity(target.name) | own, OPERATIONAL, FULL_FEATURE)
    return refused_login(rig, target, Last=1, **own)


def outcome(session: Session, cdb: bytes, data: bytes = b"") -> str:
    flags = pdu.FINAL | (pdu.WRITES if data else 0)
    session.send(session.command(cdb, flags, len(data)))
    while (reply := session.receive()).opcode == pdu.Op.R2T:
        session.send(*session.answer(reply, data))
    return f"{reply.sense:#x}" if reply.status else "good"


def allowed_and_refused(target: Node, *commands: tuple[bytes, bytes]) -> str:
    session = target.login()
    allowed, refused = (outcome(session, *command) for command in commands)
    assert allowed == "good", allowed
    return refused


def cdb16(opcode: int, blocks: int) -> bytes:
    return struct.pack(">BxQI2x", opcode, 0, blocks)


@probe("Bytes in a SCSI read, write or verify")
def transfer(rig: Rig, most: int) -> str:
    writes = ((cdb16(0x8A, size // 512), bytes(size)) for size in (most, most + 512))
    return allowed_and_refused(node(rig), *writes)


@probe("Bytes in COMPARE AND WRITE")
def compare_and_write(rig: Rig, most: int) -> str:
    pairs = ((cdb16(0x89, size // 4096), bytes(2 * size)) for size in (most, most + 4096))
    return allowed_and_refused(node(rig, 4096), *pairs)


@probe("Blocks in WRITE SAME")
def write_same(rig: Rig, most: int) -> str:
    return allowed_and_refused(node(rig), *((cdb16(0x93, most + n), bytes(512)) for n in (0, 1)))


def unmap(*lengths: int) -> tuple[bytes, bytes]:
    ranges = b"".join(struct.pack(">QI4x", 0, length) for length in lengths)
    data = struct.pack(">HH4x", len(ranges) + 6, len(ranges)) + ranges
    return struct.pack(">B6xHx", 0x42, len(data)), data


@probe("Blocks in UNMAP")
def unmap_blocks(rig: Rig, most: int) -> str:
    return allowed_and_refused(node(rig), unmap(most), unmap(most, 1))


@probe("Ranges in UNMAP")
def unmap_ranges(rig: Rig, most: int) -> str:
    return allowed_and_refused(node(rig), unmap(*[1] * most), unmap(*[1] * (most + 1)))


@probe("Registrations of a LUN")
def registrations(rig: Rig, most: int) -> str:
    rig.line.rpc("iscsi_set_options", max_sessions=most + 1)
    target, register = node(rig), (struct.pack(">B4xIx", 0x5F, 24), struct.pack(">QQ8x", 0, 1))
    *allowed, last = (outcome(target.login(), *register) for _ in range(most + 1))
    assert set(allowed) == {"good"}
    return last


@probe("Bytes in a block of a LUN")
def block(rig: Rig, most: int) -> str:
    params = node_params(node(rig, most), "over", rig.null("Over", most + 512))
    return rig.refusal("iscsi_create_target_node", **params)
