"""vhost-user-blk, as a well-behaved guest sees it."""

import os
import random
import select
import struct
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import pytest

import vhost_user as v
from support import RpcError, sleeps_through, wait_until
from vhost_rig import DISK_SIZE, Rig

pytest_plugins = ["vhost_fixtures"]

F_RO, F_DISCARD = 1 << 5, 1 << 13


def extent(sector: int, count: int, flags: int = 0) -> bytes:
    return struct.pack("<QII", sector, count, flags)


def test_what_one_queue_writes_another_reads(vhost: Rig) -> None:
    disk = vhost.blk("b", vhost.ram("Ram", 4096), queues=4)
    assert disk.sectors() == DISK_SIZE // 512
    assert struct.unpack_from("<I", disk.config(), 20) == (4096,)
    assert disk.begin(v.GET_ID, size=20).wait() == b"Ram".ljust(21, b"\0")
    for queue in range(4):
        data = os.urandom(65536)
        disk.write(8 * queue, data, queue)
        assert disk.read(8 * queue, len(data), 3 - queue) == data
    assert disk.status(v.FLUSH) == v.OK


@pytest.mark.parametrize("indirect", [False, True])
def test_a_request_may_be_cut_anywhere_and_span_regions(vhost: Rig, indirect: bool) -> None:
    disk = vhost.blk("b", vhost.ram("Ram"))
    queue, memory, chance = disk.queues[0], disk.memory, random.Random(1)

    def pieces(start: int, size: int, writable: bool) -> list[v.Buffer]:
        cuts = [0, *sorted(chance.choices(range(size), k=min(size, 20))), size]
        return [(start + a, b - a, writable) for a, b in pairwise(cuts)]

    seam, small = v.GUEST_BASE + v.REGION - 1001, memory.allocate(16)
    for sector in range(20):
        data = chance.randbytes(4096)
        memory.write(seam, v.blk_header(v.OUT, sector) + data)
        assert queue.wait(
            queue.submit(pieces(seam, 4112, False) + pieces(small, 1, True), indirect)
        )
        assert disk.read(sector, 4096) == data

        memory.write(small, v.blk_header(v.IN, sector))
        head = queue.submit(pieces(small, 16, False) + pieces(seam, 4097, True), indirect)
        assert queue.wait(head) == 4097
        assert memory.read(seam, 4097) == data + bytes([v.OK])


def test_bad_requests_get_a_status_and_the_disk_goes_on(vhost: Rig) -> None:
    disk = vhost.blk("b", vhost.ram("Ram", 4096))
    assert disk.status(v.IN, DISK_SIZE // 512, size=4096) == v.IOERR
    assert disk.status(v.IN, 2**64 - 8, size=8192) == v.IOERR
    assert disk.status(v.IN, 1, size=4096) == v.IOERR
    assert disk.status(v.OUT, 0, bytes(512)) == v.IOERR
    assert disk.status(v.OUT, 0, size=4096) == v.IOERR
    assert disk.status(99) == v.UNSUPP
    assert disk.status(v.DISCARD, data=extent(0, 8, flags=1)) == v.UNSUPP
    assert disk.read(0, 4096) == bytes(4096)


@pytest.mark.parametrize(
    ("kind", "flags"), [(v.DISCARD, 0), (v.WRITE_ZEROES, 0), (v.WRITE_ZEROES, 1)]
)
def test_discard_and_write_zeroes_clear_their_range_alone(
    vhost: Rig, kind: int, flags: int
) -> None:
    disk = vhost.blk("b", vhost.ram("Ram"))
    assert disk.features & F_DISCARD
    disk.write(0, b"x" * 4096)
    assert disk.status(kind, data=extent(2, 4, flags)) == v.OK
    assert disk.read(0, 4096) == b"x" * 1024 + bytes(2048) + b"x" * 1024


def test_a_read_only_controller_changes_nothing(vhost: Rig) -> None:
    vhost.blk("writer", vhost.ram("Ram")).write(0, b"x" * 512)
    disk = vhost.blk("reader", "Ram", readonly=True)
    assert disk.features & (F_RO | F_DISCARD) == F_RO
    assert disk.status(v.OUT, 0, bytes(512)) == v.IOERR
    assert disk.status(v.DISCARD, data=extent(0, 1)) == v.IOERR
    assert disk.status(v.WRITE_ZEROES, data=extent(0, 1)) == v.IOERR
    assert disk.read(0, 512) == b"x" * 512


def test_the_guest_hears_of_a_resize_and_of_its_bdevs_end(vhost: Rig) -> None:
    vhost.rpc("bdev_null_create", name="Null", num_blocks=2048, block_size=512)
    disk = vhost.blk("b", "Null")
    vhost.rpc("bdev_null_resize", name="Null", new_size=2)
    assert struct.unpack("<III", disk.backend.recv(12)) == (2, 1, 0)
    assert disk.sectors() == 4096 and disk.read(4095, 512) == bytes(512)
    vhost.rpc("bdev_null_delete", name="Null")
    assert disk.backend.recv(12) and disk.sectors() == 0
    assert disk.status(v.IN, size=512) == v.IOERR


def test_an_idle_queue_sleeps_and_a_kick_wakes_it(vhost: Rig) -> None:
    disk = vhost.blk("b", vhost.ram("Ram"), queues=2)
    disk.write(0, b"x" * 512)
    wait_until(lambda: sleeps_through(vhost.tgt.pid, 0.2), "every thread to sleep")
    assert disk.queues[0].used_flags[0] == 0, "it sleeps with kicks turned off"
    assert disk.read(0, 512) == b"x" * 512


def test_a_slow_request_holds_up_no_other_but_does_hold_up_a_stop(vhost: Rig) -> None:
    disk = vhost.blk("b", vhost.faulty(vhost.ram("Ram")))
    vhost.hold("EE_Ram", "write")
    slow = disk.begin(v.OUT, 0, b"x" * 512)
    assert disk.read(0, 512) == bytes(512)
    with ThreadPoolExecutor() as pool:
        stop = pool.submit(lambda: (disk.stop(0), disk.queues[0].used_index[0]))
        vhost.await_in_flight("b", 1)
        assert not stop.done()
        vhost.release("EE_Ram")
        assert stop.result() == (2, 2)
    assert slow.wait() == bytes([v.OK])


def test_queues_go_on_after_a_new_memory_table(vhost: Rig) -> None:
    disk = vhost.blk("b", vhost.ram("Ram"))
    writes = [disk.begin(v.OUT, n, bytes([n]) * 512) for n in range(20)]
    disk.send_memory()
    assert {write.wait() for write in writes} == {bytes([v.OK])}
    assert disk.read(19, 512) == bytes([19]) * 512


def test_memory_stays_mapped_for_io_that_outlasts_its_connection(vhost: Rig) -> None:
    disk = vhost.blk("b", vhost.faulty(vhost.ram("Ram")))
    vhost.hold("EE_Ram", "write")
    disk.begin(v.OUT, 0, b"x" * 512)
    vhost.await_in_flight("b", 1)
    with pytest.raises(RpcError, match="is connected"):
        vhost.rpc("vhost_delete_controller", ctrlr="b")
    disk.disconnect()
    wait_until(lambda: vhost.sessions("b")[0]["vid"] == -1)
    vhost.release("EE_Ram")
    vhost.rpc("vhost_delete_controller", ctrlr="b")
    assert not disk.path.exists()
    assert "memfd:guest" not in Path(f"/proc/{vhost.tgt.pid}/maps").read_text()
    assert vhost.blk("again", "EE_Ram").read(0, 512) == b"x" * 512


def test_deleting_the_bdev_waits_for_the_guests_io(vhost: Rig) -> None:
    vhost.ram("Ram")
    latencies = {
        f"{kind}_{op}_latency": 50_000 for kind in ("avg", "p99") for op in ("read", "write")
    }
    vhost.rpc("bdev_delay_create", base_bdev_name="Ram", name="Slow", **latencies)
    disk = vhost.blk("b", "Slow", queues=2)
    writes = [disk.begin(v.OUT, n, b"x" * 512, queue=n % 2) for n in range(30)]
    vhost.rpc("bdev_delay_delete", name="Slow")
    stored = vhost.blk("again", "Ram").read(0, 30 * 512)
    for n, write in enumerate(writes):
        assert (write.wait() == bytes([v.OK])) == (stored[512 * n] == ord("x"))


def serve_file(vhost: Rig, image: Path) -> None:
    vhost.rpc("bdev_aio_create", name="File", filename=str(image), block_size=4096)
    vhost.faulty("File")


@pytest.mark.parametrize("mid_exchange", [False, True])
def test_requests_in_flight_run_once_after_a_crash_and_finished_ones_do_not(
    vhost: Rig, tmp_path: Path, mid_exchange: bool
) -> None:
    image = tmp_path / "disk.img"
    image.write_bytes(bytes(1 << 20))
    serve_file(vhost, image)
    disk = vhost.blk("b", "EE_File", size=16)
    queue = disk.queues[0]
    vhost.hold("EE_File", "write", 3)
    held = [disk.begin(v.OUT, 8 * n, bytes([n + 1]) * 4096) for n in range(3)]
    for n in range(40):  # these overtake them, round the ring and round again
        disk.write(8 * 10, bytes([n]) * 4096)
    vhost.tgt.kill()
    disk.disconnect()

    if mid_exchange:
        # As it would stand, had the daemon died while the second overtook the first.
        first, second = (queue.used + 4 + 8 * (n % 16) for n in (40, 41))
        ids = disk.memory.read(first, 4), disk.memory.read(second, 4)
        disk.memory.write(first + 4, ids[1])
        disk.memory.write(second, ids[0])
    held.append(disk.begin(v.OUT, 8 * 3, bytes([4]) * 4096))
    vhost.start()
    serve_file(vhost, image)
    vhost.rpc("vhost_create_blk_controller", ctrlr="b", dev_name="EE_File")
    disk.connect()
    assert [write.wait() for write in held] == [bytes([v.OK])] * 4
    assert disk.stop(0) == queue.used_index[0] == 44
    assert list(image.read_bytes()[: 11 * 4096 : 4096]) == [1, 2, 3, 4, 0, 0, 0, 0, 0, 0, 39]


def test_coalescing_sends_fewer_interrupts_and_loses_none(vhost: Rig) -> None:
    disk = vhost.blk("b", vhost.ram("Ram"))
    queue = disk.queues[0]
    vhost.rpc("vhost_controller_set_coalescing", ctrlr="b", delay_base_us=10_000, iops_threshold=1)

    def some_share_an_interrupt() -> bool:
        reads = []
        for _ in range(8):
            reads.append(disk.begin(v.IN, size=512))
            while queue.used_index[0] != queue.available_index[0]:
                os.sched_yield()
        select.select([queue.call], [], [])
        interrupts = os.eventfd_read(queue.call)
        queue.collect()
        return all(read.wait()[-1] == v.OK for read in reads) and interrupts <= 2

    wait_until(some_share_an_interrupt)
    assert disk.read(0, 512) == bytes(512)
