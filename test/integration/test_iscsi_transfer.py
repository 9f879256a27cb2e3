"""iSCSI after login: data in each of its forms, digests, the command window and bad PDUs."""

import os
import random
import socket

import pytest

from iscsi_initiator import pdu as p
from iscsi_initiator.node import ram_disk, serve, stoppable
from iscsi_initiator.pdu import FINAL, NO_TAG, Op, Pdu
from nvme_host.disk import create_file_bdev

pytest_plugins = ["nvme_host.fixtures", "iscsi_initiator.fixtures"]

DIGESTS = {"HeaderDigest": "CRC32C", "DataDigest": "CRC32C"}
LARGE = {"MaxRecvDataSegmentLength": 262144, "MaxBurstLength": 1 << 20}
DAMAGED, WRONG_AMOUNT = 0x0B4705, 0x0B0C0D


@pytest.mark.parametrize("digests", [{}, DIGESTS], ids=["plain", "digests"])
@pytest.mark.parametrize("initial_r2t", ["Yes", "No"])
@pytest.mark.parametrize("immediate", ["Yes", "No"])
def test_data_comes_back_and_only_what_is_missing_is_asked_for(
    node, immediate, initial_r2t, digests
):
    keys = {"ImmediateData": immediate, "InitialR2T": initial_r2t, "FirstBurstLength": 4096}
    session = node.login(MaxBurstLength=16384, **keys, **digests)
    for size in (512, 4096, 4608, 40960):
        data = os.urandom(size)
        unasked = 0 if (immediate, initial_r2t) == ("No", "Yes") else 4096
        asked = [(r2t.offset, r2t.desired) for r2t in session.write(3, data)]
        assert asked == [(at, min(16384, size - at)) for at in range(unasked, size, 16384)]
        assert session.read(3, size) == data


@pytest.mark.parametrize("kind", ["ram", "file"])
def test_the_largest_transfer_comes_back(new_node, shared_tgt, tmp_path, kind):
    bdev = create_file_bdev(shared_tgt, tmp_path / "disk") if kind == "file" else ""
    session, data = new_node(bdev).login(InitialR2T="No", **LARGE), os.urandom(4 << 20)
    session.write(0, data)
    assert session.read(0, len(data)) == data


def test_a_read_is_cut_to_the_initiators_segments_and_bursts(node):
    bursts = {"MaxBurstLength": 2048, "FirstBurstLength": 2048}
    session = node.login(MaxRecvDataSegmentLength=1001, **bursts, **DIGESTS)
    data = os.urandom(2560)
    session.write(0, data)
    session.send(session.read_command(0, len(data)))
    (pdus,) = session.collect().values()
    shapes = [(len(pdu.data), pdu.flags) for pdu in pdus]
    assert shapes == [(1001, 0), (1001, 0), (46, FINAL), (512, FINAL | p.HAS_STATUS)]
    assert b"".join(pdu.data for pdu in pdus) == data
    assert session.text(MaxRecvDataSegmentLength=512, MaxBurstLength=512) == [
        ("MaxBurstLength", "Reject")
    ]
    session.segment = 512
    assert session.read(0, len(data)) == data


@pytest.mark.parametrize("digests", [{}, DIGESTS], ids=["plain", "digests"])
def test_pdus_may_be_cut_at_any_byte(node, digests):
    session, barrier = node.login(**digests), node.login()
    for cut in range(1, 112):
        ping = session.request(Op.NOP_OUT, data=os.urandom(37), ahs=bytes(8))
        stream = session.encode(ping)
        session.socket.sendall(stream[:cut])
        barrier.ping()
        session.socket.sendall(stream[cut:])
        assert session.receive(Op.NOP_IN).data == ping.data


@pytest.mark.parametrize("digests", [{}, DIGESTS], ids=["plain", "digests"])
def test_a_write_that_arrives_in_pieces_is_whole_and_its_excess_is_dropped(node, digests):
    session, barrier, data = node.login(**digests), node.login(), os.urandom(20001)
    command = session.command(p.write10(0, 8192), FINAL | p.WRITES, len(data), data=data)
    stream = session.encode(command)
    for at in range(0, len(stream), 3000):
        session.socket.sendall(stream[at : at + 3000])
        barrier.ping()
    reply = session.receive(Op.RESPONSE)
    assert (reply.status, reply.flags, reply.residual) == (0, FINAL | p.UNDERFLOW, 20001 - 8192)
    assert session.read(0, 16384) == data[:8192] + bytes(8192)


def test_a_short_buffer_gets_the_start_and_the_residual(node):
    session, data = node.login(), os.urandom(1024)
    session.write(0, data)
    session.send(session.command(p.read10(0, 1024), FINAL | p.READS, 201))
    reply = session.receive(Op.DATA_IN)
    assert (reply.data, reply.flags & p.OVERFLOW, reply.residual) == (data[:201], p.OVERFLOW, 823)


def test_a_command_that_fails_has_its_sense_and_its_data_is_skipped(node):
    session = node.login(InitialR2T="No", ImmediateData="No")
    session.send(*session.write_start(1 << 30, bytes(8192)))
    assert session.receive(Op.RESPONSE).sense == 0x052100
    assert session.run(lun=9).sense == 0x052500
    session.send(session.command(p.read10(0, 512), FINAL | p.READS | p.WRITES, 512))
    assert session.receive(Op.RESPONSE).sense == 0x050E03


def test_reads_behind_a_full_socket_keep_the_data_that_they_had(node):
    session, old = node.login(**LARGE), os.urandom(1 << 20)
    session.write(0, old)
    session.send(*(session.read_command(0, len(old)) for _ in range(7)))
    session.socket.recv(1, socket.MSG_PEEK)
    node.tgt.rpc("bdev_get_iostat")  # visits every core, so the pass that borrowed has ended
    node.login(**LARGE).write(0, bytes(len(old)))
    assert {b"".join(pdu.data for pdu in pdus) for pdus in session.collect(7).values()} == {old}


def test_a_full_window_of_writes_makes_progress_with_the_smallest_pool(tgt):
    tgt.rpc("iobuf_set_options", small_pool_count=1, large_pool_count=1)
    node = serve(tgt, ram_disk(tgt, 32))
    session = node.login(InitialR2T="No", FirstBurstLength=8192, **LARGE)
    pieces, lbas = {}, range(0, 64 * 1024, 1024)
    for lba in lbas:
        data = random.randbytes(512) * 1024
        pdus = session.write_start(lba, data)
        pieces[pdus[0].itt] = data
        session.send(*pdus)
    session.send(session.request(Op.NOP_OUT, immediate=True))
    asked = []
    while (reply := session.receive()).opcode == Op.R2T:
        asked.append(reply)
    assert len(asked) <= 16, "a connection holds at most 8 MiB"
    done = 0
    while done < 64:
        reply = asked.pop(0) if asked else session.receive()
        if reply.opcode == Op.R2T:
            session.send(*session.answer(reply, pieces[reply.itt]))
        else:
            assert reply.status == 0
            done += 1
    for lba, data in zip(lbas, pieces.values(), strict=True):
        assert session.read(lba, len(data)) == data


def test_the_window_closes_and_opens_across_the_end_of_the_numbers(new_node, shared_tgt):
    node = new_node(stoppable(shared_tgt), queue_depth=4)
    session = node.connect(cmd_sn=2**32 - 2).login(node.name)
    node.hold(session, "read", *(session.read_command(0, 512) for _ in range(4)))
    session.ping()
    assert session.window == 0
    for sn in (session.cmd_sn, session.cmd_sn - 1, 1 << 31):
        session.send(Pdu(Op.COMMAND, itt=999, sn=sn))
    session.send(session.command(p.TEST_UNIT_READY, immediate=True))
    assert session.receive(Op.RESPONSE).itt != 999 and session.window == 0
    node.resume()
    session.collect(4)
    assert session.window == 4 and session.run().status == 0


def test_an_initiator_that_lags_behind_its_replies_is_served_through_each_rest(node):
    session, data = node.login(), os.urandom(512)
    session.write(0, data)
    session.send(*(session.read_command(0, 512) for _ in range(32)))
    for _ in range(500):
        assert session.receive(Op.DATA_IN).data == data
        session.send(session.read_command(0, 512, expected_sn=session.stat_sn))
    node.rpc("iscsi_delete_target_node")
    assert len(session.await_close()) <= 32


def test_a_ping_is_echoed_up_to_the_initiators_segment(node):
    session, data = node.login(MaxRecvDataSegmentLength=600), os.urandom(5000)
    session.send(session.request(Op.NOP_OUT, immediate=True, itt=NO_TAG))
    assert session.ping(data) == data[:600]


@pytest.mark.parametrize(
    ("pdu", "reason"),
    [
        (Pdu(0x1C, data=b"vendor"), 5),
        (Pdu(Op.RESPONSE), 5),
        (Pdu(Op.SNACK), 4),
        (Pdu(Op.LOGOUT | p.IMMEDIATE, FINAL | 9), 9),
        (Pdu(Op.TEXT | p.IMMEDIATE, data=b"no equals\0"), 4),
        (Pdu(Op.TEXT | p.IMMEDIATE, ttt=77), 9),
    ],
)
def test_a_pdu_that_harms_nothing_is_rejected_and_the_session_goes_on(node, pdu, reason):
    session = node.login(**DIGESTS)
    session.send(pdu)
    reject = session.receive(Op.REJECT)
    assert (reject.response, reject.data) == (reason, pdu.header())
    assert session.run().status == 0


def flip(stream: bytes, at: int) -> bytes:
    return stream[:at] + bytes([stream[at] ^ 1]) + stream[at + 1 :]


FATAL = {
    "header digest": (lambda s: flip(s.encode(s.command(bytes(6))), 20), []),
    "segment too long": (lambda s: s.encode(Pdu(Op.NOP_OUT, data=bytes(262145)))[:52], []),
    "command's digest": (lambda s: flip(s.encode(s.write_start(0, b"x" * 512)[0]), 99), [2]),
    "ping's digest": (lambda s: flip(s.encode(s.request(Op.NOP_OUT, data=b"ping")), 53), [2]),
    "login": (lambda s: s.encode(s.login_request({}, 1, 3)), [4]),
    "skipped number": (lambda s: s.encode(s.command(bytes(6), sn=s.cmd_sn + 1)), [4]),
    "data with a read": (lambda s: s.encode(s.read_command(0, 512, data=bytes(512))), [4]),
    "past first burst": (lambda s: s.encode(s.write_command(0, 2048, data=b"x" * 2048)), [4]),
    "unsolicited": (lambda s: s.encode(s.write_command(0, 512, final=False)), [4]),
}


@pytest.mark.parametrize("fault", FATAL)
def test_a_pdu_that_breaks_the_protocol_loses_only_its_connection(node, fault):
    session, other = node.login(FirstBurstLength=1024, **DIGESTS), node.login()
    stream, reasons = FATAL[fault]
    session.socket.sendall(stream(session))
    last = session.await_close()
    assert [(pdu.opcode, pdu.response) for pdu in last] == [(Op.REJECT, r) for r in reasons]
    assert other.read(0, 512) == bytes(512)


def test_only_a_login_request_may_come_first_and_its_text_is_bounded(node):
    session = node.connect()
    session.send(session.read_command(0, 512))
    assert not session.await_close()
    session = node.connect()
    request = session.login_request({}, 0, None)
    request.flags, request.data = p.CONTINUE, b"x" * 8192
    for _ in range(8):
        session.send(request)
        session.login_response()
    session.send(request)
    assert not session.await_close()


def test_immediate_commands_beyond_all_reason_end_the_connection(node):
    session = node.login()
    session.send(*(session.write_command(0, 512, immediate=True) for _ in range(200)))
    assert len(session.await_close()) <= 64 + 64
    assert "too many requests open" in node.tgt.log()


@pytest.mark.parametrize(
    ("change", "sense"),
    [
        ({"tail": p.numbers(0, 1, 0)}, DAMAGED),
        ({"tail": p.numbers(0, 0, 512)}, DAMAGED),
        ({"data": b"x" * 512}, WRONG_AMOUNT),
        ({"data": b"x" * 1536}, WRONG_AMOUNT),
        ({}, DAMAGED),
    ],
    ids=["number", "offset", "short", "long", "digest"],
)
def test_bad_data_fails_its_write_alone_and_writes_nothing(node, change, sense):
    session = node.login(**DIGESTS)
    session.send(session.write_command(0, 1024))
    (data_out,) = session.answer(session.receive(Op.R2T), b"x" * 1024)
    vars(data_out).update(change)
    stream = session.encode(data_out)
    session.socket.sendall(stream if change else flip(stream, 100))
    assert change or session.receive(Op.REJECT).response == 2
    assert session.receive(Op.RESPONSE).sense == sense
    assert session.read(0, 1024) == bytes(1024)


@pytest.mark.parametrize("guess", [0, 1], ids=["before the R2T", "wrong"])
def test_data_under_a_tag_that_was_not_given_ends_the_connection(node, guess):
    session = node.login()
    command = session.write_command(0, 512)
    session.send(command, *session.burst(command.itt, guess, b"x" * 512, 0, 512))
    assert [pdu.opcode for pdu in session.await_close()] == [Op.R2T, Op.REJECT]


def test_damaged_streams_never_harm_the_target(node):
    chance = random.Random(1)
    for _ in range(150):
        session = node.login(InitialR2T="No", FirstBurstLength=1024, ImmediateData="No")
        pdus = [*session.write_start(0, bytes(2048)), session.read_command(0, 16384)]
        pdus += [session.manage(chance.randrange(9), pdus[0]), session.request(Op.NOP_OUT)]
        pdus += [session.request(Op.TEXT, data=b"SendTargets=\0"), session.request(Op.LOGOUT)]
        parts = [bytearray(session.encode(pdu)) for pdu in pdus]
        for _ in range(3):
            chance.choice(parts)[chance.randrange(48)] ^= 1 << chance.randrange(8)
        session.socket.sendall(b"".join(parts))
        session.socket.shutdown(socket.SHUT_WR)
        session.await_close()
        session.close()
        node.await_no_sessions()
    assert node.login().ping(b"alive") == b"alive"
