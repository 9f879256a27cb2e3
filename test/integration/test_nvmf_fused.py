"""Fused compare-and-write, and Copy."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from nvme_host import Command, Controller, Host, Queue, Status, pattern, spec
from nvme_host.disk import BLOCKS, Disk, create_file_bdev, create_gated_bdev, serve, with_transport
from nvme_host.spec import Cns, number
from support import Target, wait_until

pytest_plugins = ["nvme_host.fixtures"]

ZEROES, ONE, TWO = bytes(512), pattern(512, 1), pattern(512, 2)
COMPARE, WRITE = spec.compare_and_write(0, ZEROES, ONE)
FIELD, FAILED, MISSING = Status.INVALID_FIELD, Status.FAILED_FUSED, Status.MISSING_FUSED
MISMATCH = [Status.COMPARE_FAILURE, FAILED]


def statuses(io: Queue, commands: list[Command]) -> list[int | None]:
    return [io.wait(request).status for request in io.submit_at_once(commands)]


def counter(value: int) -> bytes:
    return value.to_bytes(512, "little")


def test_the_write_happens_only_after_a_match_and_up_to_the_announced_size(
    ctrl: Controller, io: Queue
) -> None:
    assert number(ctrl.identify(), 522, 2) == 1, "FUSES"
    size = 512 * (number(ctrl.identify(Cns.NAMESPACE, 1), 38, 2) + 1)
    old, new = pattern(size, 1), pattern(size, 2)
    io.run(spec.write(5, old))
    assert statuses(io, spec.compare_and_write(5, old[:-1] + b"x", new)) == MISMATCH
    assert io.run(spec.read(5, size)).data == old
    assert statuses(io, spec.compare_and_write(5, old, new)) == [0, 0]
    assert io.run(spec.read(5, size)).data == new


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        ([WRITE], [MISSING]),
        ([COMPARE, spec.flush(), WRITE], [MISSING, 0, MISSING]),
        ([COMPARE, spec.read(0, 512)], [MISSING, 0]),
        ([COMPARE, *spec.compare_and_write(0, TWO, ONE)], [MISSING, *MISMATCH]),
        ([replace(COMPARE, in_capsule=False), spec.flush()], [MISSING, 0]),
        (spec.fuse(spec.write(0, ONE), spec.compare(0, ONE)), [FIELD, FIELD]),
        (spec.fuse(spec.compare(1, ZEROES), spec.write(0, ONE)), [FIELD, FIELD]),
        (spec.fuse(spec.compare(0, ZEROES), spec.write(0, ONE * 2)), [FIELD, FIELD]),
        ([COMPARE, replace(WRITE, nsid=2)], [FIELD, FIELD]),
        ([replace(COMPARE, nsid=2), replace(WRITE, nsid=2)], [Status.INVALID_NAMESPACE] * 2),
        (spec.compare_and_write(BLOCKS, ZEROES, ONE), [Status.LBA_OUT_OF_RANGE, FAILED]),
        ([replace(COMPARE, sgl=spec.sgl(0, 512)), WRITE], [Status.SGL_TYPE, FAILED]),
        ([COMPARE, replace(WRITE, sgl=spec.sgl(0, 512))], [FAILED, Status.SGL_TYPE]),
        ([replace(COMPARE, data=ZEROES * 2), WRITE], [Status.DATA_SGL_LENGTH, FAILED]),
        ([COMPARE, replace(WRITE, data=ONE * 2)], [FAILED, Status.DATA_SGL_LENGTH]),
    ],
)
def test_a_broken_pair_writes_nothing_and_spares_the_next(
    io: Queue, commands: list[Command], expected: list[int]
) -> None:
    assert statuses(io, commands) == expected
    assert statuses(io, [COMPARE, WRITE]) == [0, 0]


def test_the_admin_queue_has_no_fused_commands(ctrl: Controller) -> None:
    assert statuses(ctrl.admin, spec.fuse(spec.keep_alive(), spec.keep_alive())) == [FIELD] * 2


def test_the_data_of_several_pairs_may_come_in_any_order(io: Queue) -> None:
    commands = [half for lba in range(3) for half in spec.compare_and_write(lba, ZEROES, ONE)]
    requests = io.submit_at_once([replace(half, in_capsule=False) for half in commands], hold=True)
    io.run(spec.flush())
    for index in (5, 1, 2, 4, 3, 0):
        io.release(requests[index])
    assert [io.wait(request).status for request in requests] == [0] * 6
    assert io.run(spec.read(0, 1536)).data == ONE * 3


def test_a_host_may_vanish_with_pairs_half_done(host: Host, disk: Disk, io: Queue) -> None:
    late = replace(COMPARE, in_capsule=False), replace(WRITE, in_capsule=False)
    *_, owed, _ = io.submit_at_once([late[0], WRITE, COMPARE, late[1], COMPARE], hold=True)
    io.await_r2t(owed)
    host.close(reset=True)
    disk.await_no_hosts()
    assert host.connect(disk).io_queue().run(spec.read(0, 512)).data == ZEROES


def test_the_smallest_pool_serves_pairs_and_an_oversized_one_is_refused(
    host: Host, tgt: Target
) -> None:
    tgt.rpc("iobuf_set_options", small_pool_count=64, large_pool_count=8)
    ctrl = host.connect(serve(with_transport(tgt, max_io_size=1 << 18)))
    queues, size = [ctrl.io_queue() for _ in range(4)], 1 << 17
    pair = spec.compare_and_write(0, bytes(size), bytes(size))
    batches = [io.submit_at_once(pair * 8) for io in queues]
    for io, batch in zip(queues, batches, strict=True):
        assert {io.wait(request).status for request in batch} == {0}
    oversized = spec.compare_and_write(0, bytes(size + 512), bytes(size + 512))
    assert statuses(queues[0], oversized) == [Status.ATOMIC_UNIT_EXCEEDED] * 2


@pytest.mark.parametrize("kind", ["ram", "file"])
def test_a_counter_that_hosts_on_all_cores_raise_loses_no_step(
    host: Host, shared_tgt: Target, tmp_path: Path, kind: str
) -> None:
    bdev = create_file_bdev(shared_tgt, tmp_path / "disk") if kind == "file" else ""
    disk = serve(shared_tgt, bdev)
    queues = [host.connect(disk).io_queue() for _ in range(4)]

    def count_up(io: Queue) -> None:
        wins = value = 0
        while wins < 25:
            attempts = [(value + n, value + n + 1) for n in range(25 - wins)][:4]
            pairs = [spec.compare_and_write(0, counter(a), counter(b)) for a, b in attempts]
            wins += statuses(io, [half for pair in pairs for half in pair])[1::2].count(0)
            value = int.from_bytes(io.run(spec.read(0, 512)).data, "little")

    with ThreadPoolExecutor(len(queues)) as pool:
        list(pool.map(count_up, queues))
    assert queues[0].run(spec.read(0, 512)).data == counter(100)


def test_a_plain_write_cannot_come_between_the_compare_and_the_write(
    host: Host, shared_tgt: Target
) -> None:
    disk = serve(shared_tgt, create_gated_bdev(shared_tgt))
    plain, fused = (host.connect(disk).io_queue() for _ in range(2))
    disk.hold("read")
    pair = fused.submit_at_once([COMPARE, WRITE])
    # Other blocks stay in use, and each round trip takes the pair a step towards its compare.
    for queue in (fused, plain) * 5:
        queue.run(spec.write(8, TWO))
    write = plain.submit(spec.write(0, TWO))
    disk.await_writes(11)
    disk.hold("read", False)
    plain.finish(write)
    assert [fused.wait(half).status for half in pair] == [0, 0]
    assert plain.run(spec.read(0, 512)).data == TWO


def test_writes_from_the_receive_buffer_keep_their_data_while_pairs_hold_them(
    ctrl: Controller, io: Queue
) -> None:
    plain = ctrl.io_queue()
    for round_ in range(20):
        pairs = io.submit_at_once(spec.compare_and_write(0, ONE * 8, ONE * 8) * 20)
        data = pattern(4096, round_)
        writes = [plain.submit(spec.write(n, data[512 * n :][:512])) for n in range(8)]
        assert {plain.wait(write).status for write in writes} == {0}
        assert {io.wait(half).status for half in pairs} == set(MISMATCH)
        assert io.run(spec.read(0, 4096)).data == data


def test_copy_joins_its_ranges_and_touches_nothing_else(ctrl: Controller, io: Queue) -> None:
    assert number(ctrl.identify(), 520, 2) & 1 << 8, "ONCS"
    source = pattern(600 * 512)
    for lba in range(0, 600, 200):
        io.run(spec.write(lba, source[lba * 512 :][: 200 * 512]))
    most = ctrl.identify(Cns.NAMESPACE, 1)[80] + 1
    for ranges in ([(3, 590), (0, 1), (77, 9)], [(2 * n, 1) for n in range(most)]):
        io.run(spec.write_zeroes(999, 1000))
        io.run(spec.copy(1000, ranges))
        found = b"".join(io.run(spec.read(999 + 250 * n, 250 * 512)).data for n in range(4))
        expected = b"".join(source[lba * 512 :][: blocks * 512] for lba, blocks in ranges)
        assert found == (ZEROES + expected).ljust(len(found), b"\0")


def test_a_copy_writes_no_more_once_its_connection_is_gone(host: Host, shared_tgt: Target) -> None:
    disk = serve(shared_tgt, create_gated_bdev(shared_tgt))
    ctrl = host.connect(disk)
    lost, other = ctrl.io_queue(), ctrl.io_queue()
    lost.run(spec.write(0, ONE))
    disk.hold("read")
    lost.submit(spec.copy(8, [(0, 1)]))
    lost.run(spec.write(1, ONE))
    lost.stream.hang_up()
    lost.await_close()

    other.run(spec.write(8, TWO))
    disk.hold("read", False)
    wait_until(lambda: disk.queue_ids() == [0, 2], "the copy to end")
    assert other.run(spec.read(8, 512)).data == TWO


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (spec.copy(8, [(0, 1), (BLOCKS - 1, 2)]), Status.LBA_OUT_OF_RANGE),
        (spec.copy(8, [(0, 1), ((1 << 64) - 1, 2)]), Status.LBA_OUT_OF_RANGE),
        (spec.copy(BLOCKS - 1, [(0, 1), (0, 1)]), Status.LBA_OUT_OF_RANGE),
        (spec.copy(8, [(0, 1), (9, 1)]), Status.OVERLAPPING_RANGE),
        (spec.copy(8, [(0, 1), (0, 65536)]), Status.SIZE_LIMIT),
        (spec.copy(8, [(0, BLOCKS)] * 65), Status.SIZE_LIMIT),
        (replace(spec.copy(8, [(0, 1)]), dwords=(8, 0, 1)), Status.DATA_SGL_LENGTH),
        (replace(spec.copy(8, [(0, 1)]), dwords=(8, 0, 1 << 8)), FIELD),
    ],
)
def test_a_bad_copy_writes_nothing(io: Queue, command: Command, status: int) -> None:
    io.run(spec.write(0, ONE))
    assert io.attempt(command).status == status
    assert io.run(spec.read(8, 512)).data == io.run(spec.read(BLOCKS - 1, 512)).data == ZEROES
