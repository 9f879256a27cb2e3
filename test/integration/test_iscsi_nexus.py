"""What SCSI keeps for an iSCSI initiator port: reservations and unit attentions."""

import struct

from iscsi_initiator import pdu as p
from iscsi_initiator.session import FULL_FEATURE, NAME, OPERATIONAL, Session, identity
from nvme_host.disk import create_bdev
from support import wait_until

pytest_plugins = ["nvme_host.fixtures", "iscsi_initiator.fixtures"]

GOOD, CONFLICT = 0, 0x18
REGISTER, RESERVE, REGISTER_AND_MOVE = 0, 1, 7
WRITE_EXCLUSIVE = 1


def reserve_out(session: Session, action: int, key: int, other: int, rest: bytes = bytes(8)) -> int:
    data = struct.pack(">QQ", key, other) + rest
    cdb = struct.pack(">BBB2xIx", 0x5F, action, WRITE_EXCLUSIVE, len(data))
    session.send(session.command(cdb, p.FINAL | p.WRITES, len(data), data=data))
    return session.receive(p.Op.RESPONSE).status


def write_status(session: Session) -> int:
    session.send(*session.write_start(0, bytes(512)))
    return session.receive(p.Op.RESPONSE).status


def reserved(session: Session) -> Session:
    assert reserve_out(session, REGISTER, 0, 11) == reserve_out(session, RESERVE, 11, 0) == GOOD
    return session


def test_a_persistent_reservation_belongs_to_the_isid_and_outlives_its_session(node):
    holder = reserved(node.login())
    holder.close()
    node.await_no_sessions()
    assert write_status(node.login()) == CONFLICT
    assert write_status(node.connect(isid=holder.isid).login(node.name)) == GOOD


def test_a_reservation_moves_to_the_port_that_a_transport_id_names(node):
    holder, heir = reserved(node.login()), node.login()
    name = f"{NAME},i,0x{heir.isid.hex()}\0".encode()
    name += bytes(-len(name) % 4)
    transport_id = struct.pack(">BxH", 0x45, len(name)) + name
    rest = struct.pack(">2xHI", node.tag, len(transport_id)) + transport_id
    assert reserve_out(holder, REGISTER_AND_MOVE, 11, 22, rest) == GOOD
    assert (write_status(holder), write_status(heir)) == (CONFLICT, GOOD)


def test_each_disk_tells_a_new_session_once_that_it_may_have_been_reset(node, shared_tgt):
    node.rpc("iscsi_target_node_add_lun", bdev_name=create_bdev(shared_tgt, "null", blocks=8))
    session = node.connect()
    session.step(identity(node.name), OPERATIONAL, FULL_FEATURE)
    assert session.run(b"\x12" + bytes(5)).status == GOOD  # INQUIRY leaves it pending
    assert [session.take_attention(lun) for lun in (0, 0, 1, 1)] == [p.POWER_ON, 0] * 2


def test_a_resize_is_told_once_and_the_new_blocks_can_be_read(new_node, shared_tgt):
    node = new_node(create_bdev(shared_tgt, "null", blocks=2048))
    session = node.login()
    shared_tgt.rpc("bdev_null_resize", name=node.bdev, new_size=2)
    assert wait_until(lambda: (reply := session.run()).status and reply).sense == 0x062A09
    assert session.read(4095, 512) == bytes(512)
