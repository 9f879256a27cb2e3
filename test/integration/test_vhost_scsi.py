"""vhost-user-scsi's own part: addressing, events and task management."""

import os
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

import vhost_user as v
from support import wait_until
from vhost_rig import Rig
from vhost_user import GOOD, Reply, address, cdb16

pytest_plugins = ["vhost_fixtures"]

READY, INQUIRY = bytes(6), bytes([0x12, 0, 0, 0, 36, 0])
RESERVE, CONFLICT = b"\x16" + bytes(5), 0x18
TRANSPORT_RESET, PARAMETER_CHANGE = 1, 3
RESCAN, REMOVED = 1, 2
ABORT_TASK, ABORT_TASK_SET, CLEAR_ACA, CLEAR_TASK_SET, NEXUS_RESET, LUN_RESET, QUERY_TASK = range(7)
COMPLETE, SUCCEEDED, REJECTED = b"\x00", b"\x0a", b"\x0b"


def test_each_target_is_its_own_disk(vhost: Rig) -> None:
    guest = vhost.scsi("s", vhost.ram("A"), vhost.ram("B"))
    data = os.urandom(1 << 20)
    assert guest.command(cdb16(0x8A, 5, 2048), data, to=address(1)).outcome == GOOD
    assert guest.fetch(cdb16(0x88, 5, 2048), len(data), address(1)) == data
    assert guest.read(5) == bytes(512)
    for absent in (address(2), address(8), bytes(8)):
        assert guest.command(READY, to=absent).response == v.BAD_TARGET
    assert guest.fetch(INQUIRY, 36, address(0, 1))[0] == 0x7F
    assert guest.command(READY, to=address(0, 1)).outcome == 0x52500


def test_a_buffer_of_the_wrong_size_gives_a_residual_or_an_overrun(vhost: Rig) -> None:
    guest = vhost.scsi("s", vhost.ram("Ram"))
    reply = guest.command(cdb16(0x88, 0, 1), size=1000)
    assert (reply.outcome, reply.residual, reply.data) == (GOOD, 488, bytes(512) + b"\xee" * 488)
    assert guest.command(cdb16(0x88, 0, 2), size=512).response == v.OVERRUN
    assert guest.command(cdb16(0x8A, 0, 1)).response == v.OVERRUN
    assert guest.outcome(cdb16(0x8A, 0, 1), size=512) == 0x50E03
    refused = guest.begin(cdb16(0x8A, 0, 1), size=512)
    assert refused.queue.wait(refused.head) == 108, "only the reply was written"


def test_targets_come_go_and_grow_with_an_event_each(vhost: Rig) -> None:
    guest = vhost.scsi("s")
    vhost.rpc("bdev_null_create", name="Null", num_blocks=2048, block_size=512)
    assert vhost.add_target("s", "Null") == 0 and vhost.add_target("s", vhost.ram("Ram"), 7) == 7
    assert [guest.event(), guest.event()] == [(TRANSPORT_RESET, n, RESCAN) for n in (0, 7)]

    vhost.rpc("bdev_null_resize", name="Null", new_size=2)
    assert guest.event() == (PARAMETER_CHANGE, 0, 0x092A)
    assert [guest.outcome(READY) for _ in range(4)] == [0x62900, 0x63F0E, 0x62A09, GOOD]
    assert guest.fetch(b"\x25" + bytes(9), 8) == (4095 << 32 | 512).to_bytes(8, "big")

    vhost.rpc("vhost_scsi_controller_remove_target", ctrlr="s", scsi_target_num=7)
    assert guest.event() == (TRANSPORT_RESET, 7, REMOVED)
    vhost.rpc("bdev_null_delete", name="Null")
    assert guest.event() == (TRANSPORT_RESET, 0, REMOVED)
    assert guest.command(READY).response == v.BAD_TARGET


def test_removing_a_target_waits_for_its_io(vhost: Rig) -> None:
    guest = vhost.scsi("s", vhost.faulty(vhost.ram("Ram")))
    vhost.hold("EE_Ram", "write")
    write = guest.begin(cdb16(0x8A, 0, 1), b"x" * 512)
    vhost.await_in_flight("s", 1)
    with ThreadPoolExecutor() as pool:
        removal = pool.submit(
            vhost.rpc, "vhost_scsi_controller_remove_target", ctrlr="s", scsi_target_num=0
        )
        wait_until(lambda: guest.command(READY).response == v.BAD_TARGET)
        assert not removal.done()
        vhost.release("EE_Ram")
        assert removal.result()
    assert Reply.of(write).outcome == GOOD


@pytest.mark.parametrize(
    "function", [ABORT_TASK, ABORT_TASK_SET, CLEAR_TASK_SET, NEXUS_RESET, LUN_RESET]
)
def test_an_abort_is_answered_only_after_its_command(vhost: Rig, function: int) -> None:
    guest = vhost.scsi("s", vhost.faulty(vhost.ram("Ram")))
    vhost.hold("EE_Ram", "write")
    # WRITE SAME goes in steps, and is stopped after the first.
    write = guest.begin(cdb16(0x93, 0, 1024), b"x" * 512, tag=7)
    wait_until(lambda: vhost.rpc("bdev_get_iostat", name="EE_Ram")["bdevs"][0]["num_write_ops"])
    assert guest.manage(QUERY_TASK, 7).wait() == SUCCEEDED
    abort = guest.manage(function, 7)
    assert guest.manage(QUERY_TASK, 8).wait() == COMPLETE
    assert guest.queues[0].used_index[0] == 2
    vhost.release("EE_Ram")
    assert abort.wait() == COMPLETE and guest.queues[3].used_index[0] == 1
    assert Reply.of(write).response == (2 if function <= CLEAR_TASK_SET else 4)
    assert guest.outcome(READY) == {LUN_RESET: 0x62903, NEXUS_RESET: 0x62907}.get(function, GOOD)
    assert guest.read(1023) == bytes(512)
    assert guest.manage(CLEAR_ACA).wait() == REJECTED


def test_a_nexus_reset_ends_that_guests_reserve_and_tells_only_it(vhost: Rig) -> None:
    guest, other = vhost.scsi("s", vhost.ram("Ram")), vhost.another_guest("s")
    assert guest.outcome(RESERVE) == GOOD
    assert other.manage(NEXUS_RESET).wait() == COMPLETE
    assert [other.outcome(READY) for _ in range(2)] == [0x62907, CONFLICT]
    assert guest.outcome(READY) == GOOD

    assert guest.manage(NEXUS_RESET).wait() == COMPLETE
    assert other.outcome(RESERVE) == GOOD
    assert [guest.outcome(READY) for _ in range(2)] == [0x62907, CONFLICT]


@pytest.mark.parametrize("enables_last", [True, False], ids=["as_qemu", "queue_by_queue"])
def test_an_abort_that_precedes_its_commands_queue_waits_for_it(
    vhost: Rig, enables_last: bool
) -> None:
    guest = vhost.scsi("s", vhost.faulty(vhost.ram("Ram")))
    vhost.hold("EE_Ram", "write")
    for index in range(4):
        guest.stop(index)
    # As after a restart: both are in their rings, and the control queue is handed over first.
    write, abort = guest.begin(cdb16(0x8A, 0, 1), b"x" * 512, tag=7), guest.manage(ABORT_TASK, 7)
    for index in range(4):
        guest.start(index)
    if enables_last:
        guest.tell(v.SET_VRING_ENABLE, struct.pack("<II", 0, 1))
    vhost.await_in_flight("s", 2)
    assert guest.queues[0].used_index[0] == 0
    vhost.release("EE_Ram")
    assert abort.wait() == COMPLETE and guest.queues[3].used_index[0] == 1
    assert Reply.of(write).outcome == GOOD
