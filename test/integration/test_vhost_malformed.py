"""A guest, or a front end, that breaks the rules loses its own device and nothing else."""

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import closing

import pytest

import vhost_user as v
from nvme_host.disk import await_descriptors, descriptors
from support import wait_until
from vhost_rig import Rig
from vhost_user import GUEST_BASE, INDIRECT, NEXT, REGION, WRITE, Blk, descriptor

pytest_plugins = ["vhost_fixtures"]

END = GUEST_BASE + 2 * REGION
TABLE = GUEST_BASE + REGION  # where the indirect tables below are put
DATA = TABLE + 65536


@pytest.fixture
def disk(vhost: Rig) -> Iterator[Blk]:
    """A disk to abuse, while its neighbour must go on working."""
    neighbour = vhost.blk("neighbour", vhost.ram("Other"))
    neighbour.write(0, b"n" * 512)
    yield vhost.blk("b", vhost.faulty(vhost.ram("Ram")), queues=2)
    assert neighbour.read(0, 512) == b"n" * 512


def await_failure(vhost: Rig, reason: str, ctrlr: str = "b") -> None:
    wait_until(lambda: vhost.sessions(ctrlr)[0]["failed"], "the device to fail")
    wait_until(lambda: reason in vhost.tgt.log().rstrip().rpartition("\n")[2], reason)


def indirect(*entries: bytes) -> tuple[list[bytes], list[bytes]]:
    return [descriptor(TABLE, 16 * len(entries), INDIRECT)], list(entries)


HEADER = descriptor(DATA, 16, NEXT, 1)
CHAINS = [
    ("loops", [descriptor(DATA, 16, NEXT, 0)], []),
    ("loops", [descriptor(DATA, 0, NEXT, 1), descriptor(DATA, 0, NEXT, 0)], []),
    ("loops", *indirect(HEADER, descriptor(DATA, 1, WRITE | NEXT, 1))),
    ("points outside", [descriptor(0, 16)], []),
    ("points outside", [HEADER, descriptor(END - 8, 9, WRITE)], []),
    ("points outside", [HEADER, descriptor(2**64 - 1, 513, WRITE)], []),
    ("4 GiB", [HEADER, descriptor(DATA, 2**32 - 1, WRITE)], []),
    ("past the end of its table", [descriptor(DATA, 16, NEXT, 64)], []),
    ("past the end of its table", *indirect(HEADER)),
    ("within another", *indirect(descriptor(TABLE, 16, INDIRECT))),
    ("malformed indirect", [descriptor(TABLE, 0, INDIRECT)], []),
    ("malformed indirect", [descriptor(TABLE, 17, INDIRECT)], []),
    ("indirect table outside", [descriptor(END - 16, 32, INDIRECT)], []),
    ("readable buffer after", [descriptor(DATA, 1, WRITE | NEXT, 1), descriptor(DATA, 16)], []),
    ("no room", [descriptor(DATA, 16)], []),
    ("no room", [descriptor(DATA, 15, NEXT, 1), descriptor(DATA, 1, WRITE)], []),
]


def test_a_bad_chain_fails_the_device_until_it_is_reset(vhost: Rig, disk: Blk) -> None:
    for reason, entries, table in CHAINS:
        queue = disk.queues[0]
        disk.memory.write(TABLE, b"".join(table))
        disk.memory.write(queue.table, b"".join(entries))
        queue.offer(0)
        await_failure(vhost, reason)
        disk.begin(v.OUT, 0, b"x" * 512, queue=1)
        assert disk.stop(1) == 0 and queue.used_index[0] == 0
        disk.reset()
        assert disk.read(0, 512) == bytes(512)
        disk.reset()


def test_a_front_end_that_starts_over_finds_its_device_working(vhost: Rig, disk: Blk) -> None:
    disk.queues[0].offer(64)
    await_failure(vhost, "past the end of the table")
    disk.tell(v.RESET_OWNER)
    assert not vhost.sessions("b")[0]["failed"]


def jump(vhost: Rig, disk: Blk) -> None:
    disk.queues[0].available_index[0] = 65
    os.eventfd_write(disk.queues[0].kick, 1)


def offer_twice(vhost: Rig, disk: Blk) -> None:
    vhost.hold("EE_Ram", "read")
    disk.queues[0].offer(disk.begin(v.IN, size=512).head)


def move_ring(vhost: Rig, disk: Blk) -> None:
    disk.stop(0)
    disk.queues[0].used = GUEST_BASE + REGION - 512
    disk.start(0)


def enlarge_ring(vhost: Rig, disk: Blk) -> None:
    disk.stop(0)
    disk.queues[0].size = 2048
    disk.start(0)


def kick_with_a_pipe(vhost: Rig, disk: Blk) -> None:
    reader, writer = os.pipe()
    disk.tell(v.SET_VRING_KICK, bytes(8), [reader])
    os.close(reader)
    os.close(writer)


@pytest.mark.parametrize(
    ("reason", "misdeed"),
    [
        ("past the end of the table", lambda vhost, disk: disk.queues[0].offer(64)),
        ("has jumped", jump),
        ("offered again", offer_twice),
        ("outside the memory", move_ring),
        ("not a power of two up to 1024", enlarge_ring),
        ("not an eventfd", kick_with_a_pipe),
    ],
)
def test_a_bad_ring_fails_the_device(
    vhost: Rig, disk: Blk, reason: str, misdeed: Callable[[Rig, Blk], None]
) -> None:
    misdeed(vhost, disk)
    await_failure(vhost, reason)
    vhost.release("EE_Ram")


def test_a_request_is_what_its_descriptors_were_when_it_was_taken(vhost: Rig, disk: Blk) -> None:
    queue = disk.queues[0]
    vhost.hold("EE_Ram", "write")
    write = disk.begin(v.OUT, 0, b"x" * 512)
    vhost.await_in_flight("b", 1)
    disk.memory.write(queue.table, descriptor(END, 2**31, WRITE | NEXT) * queue.size)
    disk.memory.write(queue.used + 4, b"\xff" * (8 * queue.size + 2))
    vhost.release("EE_Ram")
    assert write.wait() == bytes([v.OK])
    assert disk.read(0, 512) == b"x" * 512


def test_a_forged_record_of_requests_in_flight_fails_the_device(vhost: Rig, disk: Blk) -> None:
    queue = disk.queues[0]
    disk.stop(0)
    queue.available_index[0] = 2
    disk.memory.write(queue.used + 4, b"\xff" * 8 * queue.size + struct.pack("<H", 2))
    disk.start(0)
    await_failure(vhost, "past the end of the table")


@pytest.mark.parametrize("shrunk", ["rings", "data"])
def test_memory_that_shrinks_fails_the_device_and_is_not_acknowledged(
    vhost: Rig, disk: Blk, shrunk: str
) -> None:
    queue, status = disk.queues[0], disk.memory.place(b"\xee")
    vhost.hold("EE_Ram", "write")
    disk.memory.write(DATA, v.blk_header(v.OUT) + b"x" * 4096)
    queue.submit([(DATA, 16 + 4096, False), (status, 1, True)])
    vhost.await_in_flight("b", 1)
    os.ftruncate(disk.memory.files[shrunk == "data"], 0)
    vhost.release("EE_Ram")
    os.eventfd_write(queue.kick, 1)
    await_failure(vhost, "has shrunk")
    vhost.await_in_flight("b", 0)
    assert shrunk == "rings" or queue.used_index[0] == 0
    with closing(Blk(disk.path)) as fresh:
        fresh.write(0, b"y" * 512)


def test_bad_messages_are_refused_and_the_connection_goes_on(vhost: Rig, disk: Blk) -> None:
    for request, payload in [
        (v.SET_VRING_NUM, struct.pack("<II", 128, 64)),
        (v.SET_VRING_ADDR, bytes(8)),
        (v.GET_CONFIG, struct.pack("<III", 250, 8, 0) + bytes(8)),
        (v.GET_CONFIG, struct.pack("<III", 0, 2**32 - 1, 0)),
        (v.SET_MEM_TABLE, struct.pack("<5Q", 1, 0, 4096, 0, 0)),
        (31, bytes(24)),  # GET_INFLIGHT_FD, which is not offered
        (1000, b""),
    ]:
        assert disk.ask(request, payload) == struct.pack("<Q", 1), request
    disk.write(0, b"x" * 512)


def test_a_refused_memory_table_leaves_no_file_open(vhost: Rig, disk: Blk) -> None:
    before, table = descriptors(vhost.tgt), struct.pack("<5Q", 1, 0, 4096, 0, 0)
    for _ in range(8):
        assert disk.ask(v.SET_MEM_TABLE, table, disk.memory.files[:1]) == struct.pack("<Q", 1)
    disk.write(0, b"x" * 512)
    await_descriptors(vhost.tgt, before)


def test_a_scsi_request_with_no_room_for_its_reply_fails_the_device(vhost: Rig) -> None:
    guest = vhost.scsi("s", vhost.ram("Ram"))
    for queue, readable, writable in [(2, 51, 107), (2, 50, 108), (0, 23, 1), (0, 2, 1)]:
        v.send(guest.queues[queue], bytes(readable), writable)
        await_failure(vhost, "no room", "s")
        guest.reset()
        assert guest.read(0) == bytes(512)
