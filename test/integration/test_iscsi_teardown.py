"""How iSCSI commands and sessions end: task management, logout, deadlines and removal."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from iscsi_initiator import pdu as p
from iscsi_initiator.node import Node, ram_disk, serve, stoppable
from iscsi_initiator.pdu import FINAL, NO_TAG, Op
from iscsi_initiator.session import FULL_FEATURE, OPERATIONAL, Session, identity
from nvme_host.disk import await_descriptors, descriptors
from support import wait_until

pytest_plugins = ["nvme_host.fixtures", "iscsi_initiator.fixtures"]

ABORT_TASK, ABORT_TASK_SET, CLEAR_TASK_SET, LUN_RESET, WARM_RESET, COLD_RESET = 1, 2, 4, 5, 6, 7
LARGE = {"MaxRecvDataSegmentLength": 262144, "MaxBurstLength": 1 << 20}


@pytest.fixture
def slow(new_node, shared_tgt) -> Node:
    return new_node(stoppable(shared_tgt))


def outcome(session: Session, request: p.Pdu) -> int:
    session.send(request)
    return session.receive(Op.TMF_RESPONSE).response


def test_task_management_says_what_it_cannot_do(node):
    session = node.login()
    done = session.command(p.TEST_UNIT_READY)
    session.send(done)
    session.receive(Op.RESPONSE)
    assert outcome(session, session.manage(ABORT_TASK, done)) == 1
    assert outcome(session, session.manage(LUN_RESET, lun=3)) == 2
    assert outcome(session, session.manage(8, done)) == 4
    assert outcome(session, session.manage(3)) == outcome(session, session.manage(99)) == 5


def test_aborting_a_command_that_was_never_sent_fills_its_place(node):
    session = node.login()
    assert outcome(session, session.manage(ABORT_TASK, session.read_command(0, 512))) == 0
    assert session.window == 64 and session.run().status == 0


def test_an_aborted_write_ignores_its_late_data(node):
    session = node.login()
    command = session.write_command(0, 512)
    session.send(command)
    r2t = session.receive(Op.R2T)
    assert outcome(session, session.manage(ABORT_TASK, command)) == 0
    session.send(*session.answer(r2t, b"x" * 512))
    assert session.window == 64 and session.read(0, 512) == bytes(512)


@pytest.mark.parametrize(
    "function", [ABORT_TASK, ABORT_TASK_SET, CLEAR_TASK_SET, LUN_RESET, WARM_RESET]
)
def test_an_abort_is_answered_only_once_the_write_can_no_longer_land(slow, function):
    session = slow.login()
    (command,) = session.write_start(0, b"x" * 512)
    slow.hold(session, "write", command)
    session.send(session.manage(function, command))
    session.ping()
    slow.connections()  # a reset passes through the control side, as this does
    session.ping()
    slow.resume()
    assert session.receive(Op.TMF_RESPONSE).response == 0
    session.ping()
    assert session.window == 64


def test_aborting_a_set_frees_those_that_wait_and_spares_other_luns(node):
    node.rpc("iscsi_target_node_add_lun", bdev_name=ram_disk(node.tgt))
    session = node.login(**LARGE)
    session.take_attention(1)
    session.send(*(session.write_command(0, 4 << 20, data=bytes(512)) for _ in range(4)))
    session.send(spared := session.write_command(0, 512, lun=1))
    session.receive(Op.R2T)
    session.receive(Op.R2T)
    assert outcome(session, session.manage(ABORT_TASK_SET)) == 0
    r2t = session.receive(Op.R2T)
    assert (r2t.itt, r2t.lun) == (spared.itt, p.lun_bytes(1))
    session.send(*session.answer(r2t, bytes(512)))
    assert session.receive(Op.RESPONSE).status == 0 and session.window == 64


def test_a_reset_aborts_another_sessions_write_and_tells_it(node):
    session, other = node.login(), node.login()
    other.send(other.write_command(0, 512))
    r2t = other.receive(Op.R2T)
    assert outcome(session, session.manage(LUN_RESET)) == 0
    other.send(*other.answer(r2t, b"x" * 512))
    assert other.receive(Op.RESPONSE).status == 0x40
    assert other.run().sense == 0x062903
    assert other.read(0, 512) == bytes(512)


def test_a_cold_reset_ends_the_sessions_of_its_node_alone(node, new_node):
    session, other, elsewhere = node.login(), node.login(), new_node().login()
    assert outcome(session, session.manage(COLD_RESET)) == 0
    assert not session.await_close() and not other.await_close()
    assert elsewhere.run().status == 0


def test_logout_waits_for_the_disk_and_then_closes(slow):
    session = slow.login()
    for reason, cid, response in ((2, 0, 2), (1, 5, 1)):
        session.send(session.request(Op.LOGOUT, flags=FINAL | reason, ttt=cid << 16))
        assert session.receive(Op.LOGOUT_RESPONSE).response == response
    slow.hold(session, "write", *session.write_start(0, b"x" * 512))
    session.send(session.request(Op.LOGOUT, ttt=0))
    assert slow.login().read(0, 512) == bytes(512)
    assert [c["state"] for c in slow.connections()] == ["running"] * 2
    slow.resume()
    assert [(pdu.opcode, pdu.response) for pdu in session.await_close()] == [(0x26, 0)]


def in_every_state(node: Node) -> list[Session]:
    """Connections that each owe the target something."""
    silent, halfway = node.connect(), node.connect()
    halfway.step(identity(node.name), OPERATIONAL)
    midway, writer, reader = node.login(), node.login(**LARGE), node.login(**LARGE)
    midway.socket.sendall(midway.encode(midway.request(Op.NOP_OUT, data=bytes(99)))[:-9])
    writer.send(*(writer.write_command(0, 4 << 20, data=bytes(512)) for _ in range(4)))
    writer.receive(Op.R2T)
    reader.send(*(reader.read_command(0, 4 << 20) for _ in range(32)))
    reader.socket.recv(1, socket.MSG_PEEK)
    return [silent, halfway, midway, writer, reader]


def test_each_kind_of_stall_ends_its_connection_and_an_idle_one_that_answers_stays(tgt):
    node = serve(tgt)
    patient = node.login()
    tgt.rpc("iscsi_set_options", nop_timeout=2, nop_in_interval=0)
    in_every_state(node)
    node.login()
    tgt.rpc("iscsi_set_options", nop_in_interval=1)
    pinged = node.login()
    ping = pinged.receive(Op.NOP_IN)
    assert ping.itt == NO_TAG != ping.ttt
    pinged.send(pinged.request(Op.NOP_OUT, immediate=True, itt=NO_TAG, ttt=ping.ttt))
    leaver = serve(tgt)
    leaver.login()
    leaver.rpc("iscsi_target_node_request_logout")
    assert [pdu.opcode for pdu in pinged.await_close()] == [Op.NOP_IN]
    for words in (
        "did not finish its login",
        "in the middle of a PDU",
        "without sending a write's data",
        "without reading its replies",
        "did not answer a ping",
        "did not log out when asked",
    ):
        wait_until(lambda words=words: words in tgt.log(), words)
    wait_until(lambda: len(tgt.rpc("iscsi_get_connections")) == 2, "only the idle two to be left")
    patient.ping()


def removals(node: Node) -> dict[str, tuple[str, dict]]:
    return {
        "node": ("iscsi_delete_target_node", {"name": node.name}),
        "portal group": ("iscsi_delete_portal_group", {"tag": node.tag}),
        "initiator group": ("iscsi_delete_initiator_group", {"tag": node.tag}),
        "initiator": (
            "iscsi_initiator_group_remove_initiators",
            {"tag": node.tag, "initiators": ["any"]},
        ),
        "map": (
            "iscsi_target_node_remove_pg_ig_maps",
            {"name": node.name, "pg_ig_maps": node.maps},
        ),
    }


def with_io_at_the_device(node: Node) -> list[Session]:
    """A write that is held, a reset that waits for it, and a login that waits for its session."""
    writer, resetter = node.login(), node.login()
    node.hold(writer, "write", *writer.write_start(0, bytes(512)))
    resetter.send(resetter.manage(LUN_RESET))
    resetter.ping()
    heir = node.connect(isid=writer.isid)
    heir.send(heir.login_request(identity(node.name), OPERATIONAL, FULL_FEATURE))
    writer.await_close()
    return [resetter, heir]


@pytest.mark.parametrize("what", ["node", "portal group", "initiator group", "initiator", "map"])
def test_a_removal_ends_sessions_in_every_state_and_waits_for_their_io(slow, what):
    method, params = removals(slow)[what]
    sessions = in_every_state(slow)[1:] + with_io_at_the_device(slow)
    with ThreadPoolExecutor() as pool:
        removal = pool.submit(slow.tgt.rpc, method, **params)
        for session in sessions[:2] + sessions[-2:]:
            session.await_close()
        assert not removal.done()
        slow.resume()
        assert removal.result() is True
    assert not slow.connections()


def test_a_deleted_bdev_takes_its_lun_away_and_leaves_the_sessions(slow):
    sessions, idle = in_every_state(slow), slow.login()
    slow.tgt.rpc("bdev_error_delete", name=slow.bdev)
    assert idle.run().sense == 0x052500
    assert len(slow.connections()) == len(sessions)
    slow.rpc("iscsi_target_node_add_lun", bdev_name=ram_disk(slow.tgt))
    assert [idle.run().sense, idle.run().sense] == [p.POWER_ON, 0x063F0E]
    assert idle.read(0, 512) == bytes(512)


def test_initiators_that_vanish_in_every_state_leave_nothing_behind(tgt):
    node = serve(tgt, stoppable(tgt))
    tgt.rpc("bdev_wait_for_examine")
    before = descriptors(tgt)
    in_every_state(node)
    with_io_at_the_device(node)
    node.close()
    await_descriptors(tgt, before)
    node.resume()
    wait_until(lambda: not tgt.rpc("iscsi_get_connections"))


def test_a_stop_with_sessions_in_every_state_is_clean(tgt):
    node = serve(tgt, stoppable(tgt))
    sessions = in_every_state(node) + with_io_at_the_device(node)
    tgt.stop()
    assert not sessions[0].await_close()
