"""Hosts that stall or vanish, and a target that is short of buffers."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pytest

from nvme_host import Controller, Cut, Host, Load, Queue, Request, pattern, pdu, spec
from nvme_host.disk import (
    NEVER,
    TWO_CORES,
    Disk,
    await_descriptors,
    create_bdev,
    create_file_bdev,
    descriptors,
    serve,
    with_transport,
)
from nvme_host.pdu import DDGST, HDGST
from support import Target, wait_until

pytest_plugins = ["nvme_host.fixtures"]

LARGE = 131072
FAR = 4096  # a block beyond the reach of a Load
SMALL_WINDOW = 65536


def stall_in_a_header(io: Queue) -> None:
    io.stream.send(io.prepare(spec.read(FAR, 512))[1][:30])


def stall_in_capsule_data(io: Queue) -> None:
    io.stream.send(io.prepare(spec.write(FAR, pattern(4096)))[1][:2000])


def stall_after_r2ts(io: Queue) -> None:
    writes = io.submit_at_once([spec.write(FAR, pattern(LARGE))] * 127, hold=True)
    io.await_r2t(writes[0])


def stall_in_r2t_data(io: Queue) -> None:
    write = io.submit(spec.write(FAR, pattern(LARGE)), hold=True)
    io.stream.send(io.h2c_data(write, io.await_r2t(write))[0][:3000])


def stall_with_replies_unread(io: Queue, count: int = 127) -> list[Request]:
    """Ask for more than the sockets at both ends can hold."""
    reads = io.submit_at_once([spec.read(FAR, LARGE)] * count)
    io.stream.await_reply()
    return reads


STALLS = (
    stall_in_a_header,
    stall_in_capsule_data,
    stall_after_r2ts,
    stall_in_r2t_data,
    stall_with_replies_unread,
)


def stall_in_every_way(ctrl: Controller) -> None:
    for stall in STALLS:
        stall(ctrl.io_queue(receive_buffer=SMALL_WINDOW))


def with_smallest_pool(tgt: Target) -> Target:
    tgt.rpc("iobuf_set_options", small_pool_count=64, large_pool_count=8)
    return with_transport(tgt)


@pytest.mark.parametrize("kato", [0, NEVER], ids=["no-keep-alive", "keep-alive"])
@pytest.mark.parametrize("reset", [False, True], ids=["close", "reset"])
def test_a_host_that_vanishes_in_mid_transfer_leaves_nothing_behind(
    host: Host, other_host: Host, disk: Disk, kato: int, reset: bool
) -> None:
    before = descriptors(disk.tgt)
    stall_in_every_way(host.connect(disk, kato=kato))
    host.close(reset)
    disk.await_no_hosts()
    await_descriptors(disk.tgt, before)
    assert other_host.connect(disk).io_queue().run(spec.read(FAR, LARGE)).data == bytes(LARGE)


def test_stalled_hosts_delay_no_other_even_with_the_smallest_pool(
    host: Host, other_host: Host, tgt: Target
) -> None:
    disk = serve(with_smallest_pool(tgt))
    for _ in range(4):
        stall_in_every_way(other_host.connect(disk))
    with Load(host.connect(disk).io_queue()) as load:
        load.advance()
    assert len(disk.queue_ids()) == 4 * (1 + len(STALLS)) + 2


@pytest.mark.parametrize("kato", [0, NEVER], ids=["no-keep-alive", "keep-alive"])
def test_a_stalled_queue_is_dropped_at_the_deadline_and_an_idle_one_is_not(
    host: Host, other_host: Host, tgt: Target, kato: int
) -> None:
    disk = serve(with_transport(tgt, ack_timeout=500))
    idle = other_host.connect(disk, kato=kato).io_queue()
    idle.run(spec.write(0, pattern(4096)))
    before = descriptors(tgt)

    host.dial(disk).stream.send(pdu.ic_req()[:50])
    connecting = host.open(disk)
    connecting.submit(replace(host.connect_command(disk), in_capsule=False), hold=True)
    stalled = host.connect(disk, kato=kato)
    stall_in_every_way(stalled)
    wait_until(lambda: disk.queue_ids() == [0, 0, 1], "the stalled I/O queues to go")

    # When the admin queue stalls, its idle I/O queues go with it.
    stalled.io_queue()
    stall_in_a_header(stalled.admin)
    await_descriptors(tgt, before)
    wait_until(lambda: len(disk.rpc("nvmf_subsystem_get_controllers")) == 1, "its controller to go")
    assert idle.run(spec.read(0, 4096)).data == pattern(4096)


def test_keep_alive_alone_clears_away_a_stalled_host(host: Host, tgt: Target) -> None:
    disk = serve(with_transport(tgt, kas=1, min_kato=100))
    before = descriptors(tgt)
    ctrl = host.connect(disk, kato=NEVER)
    stall_in_every_way(ctrl)
    ctrl.admin.submit(spec.set_feature(spec.Feature.KEEP_ALIVE, 100))
    disk.await_no_hosts()
    await_descriptors(tgt, before)


@pytest.mark.parametrize("digests", [0, DDGST], ids=["plain", "digest"])
def test_a_reply_that_waits_for_the_host_keeps_the_data_that_was_read(
    host: Host, disk: Disk, io: Queue, digests: int
) -> None:
    old, new = b"o" * LARGE, b"n" * LARGE
    io.run(spec.write(FAR, old))
    slow = host.connect(disk, digests).io_queue(receive_buffer=SMALL_WINDOW)
    disk.tgt.rpc("bdev_reset_iostat", name=disk.bdev)
    reads = stall_with_replies_unread(slow, 48)
    [stats] = disk.tgt.rpc("bdev_get_iostat", name=disk.bdev)["bdevs"]
    io.run(spec.write(FAR, new))

    replies = [slow.finish(read).data for read in reads]
    assert replies.count(old) >= max(stats["num_read_ops"], 1)
    assert not b"".join(replies).translate(None, b"on")


def test_a_reply_that_waits_for_the_host_outlives_its_disk(
    ctrl: Controller, disk: Disk, io: Queue
) -> None:
    data = pattern(LARGE)
    io.run(spec.write(FAR, data))
    slow = ctrl.io_queue(receive_buffer=SMALL_WINDOW)
    reads = stall_with_replies_unread(slow)
    disk.tgt.rpc("bdev_malloc_delete", name=disk.bdev)
    # The next disk is likely to get the same memory.
    io.run(spec.write(FAR, b"n" * LARGE, disk.add_namespace(create_bdev(disk.tgt), nsid=2)))

    assert slow.finish(reads[0]).data == data
    for read in map(slow.wait, reads):
        assert read.data == data or read.status == spec.Status.INVALID_NAMESPACE


@pytest.mark.parametrize("kind", ["ram", "file"])
def test_the_smallest_pool_serves_many_queues_of_large_writes(
    host: Host, start_target: Callable[..., Target], tmp_path: Path, kind: str
) -> None:
    tgt = with_smallest_pool(start_target(*TWO_CORES))
    disk = serve(tgt, create_file_bdev(tgt, tmp_path / "disk") if kind == "file" else "")
    ctrl = host.connect(disk)
    queues = [ctrl.io_queue() for _ in range(16)]
    # Every command is in before any data, so the data lies behind commands that wait.
    batches = []
    for n, io in enumerate(queues):
        large, small = pattern(LARGE, n), pattern(16384, n)
        pair = [spec.write(512 * n, large), spec.write(512 * n + 256, small)]
        batches.append(io.submit_at_once(pair * 12))
    assert ctrl.namespaces() == [1]
    assert ctrl.io_queue().run(spec.read(500, 512)).data == bytes(512)

    for n, io in reversed(list(enumerate(queues))):
        for write in batches[n]:
            io.finish(write)
        assert io.run(spec.read(512 * n, LARGE)).data == pattern(LARGE, n)
        assert io.run(spec.read(512 * n + 256, 16384)).data == pattern(16384, n)


def cut_at_every_byte(host: Host, disk: Disk, session: Callable[[Queue], None]) -> int:
    """Run `session` again and again, each time one byte further. Returns its length."""
    for length in itertools.count():
        queue = host.dial(disk)
        queue.stream.cut_after = length
        try:
            session(queue)
        except Cut:
            continue
        finally:
            queue.close(reset=length % 2 == 1)
        break
    return length


def test_an_admin_session_may_be_cut_at_every_byte(host: Host, disk: Disk) -> None:
    def session(queue: Queue) -> None:
        queue.handshake()
        queue.run(host.connect_command(disk, kato=NEVER))
        queue.run(spec.property_set(spec.Property.CC, spec.CC_ENABLED))
        queue.submit(spec.async_event())
        queue.attempt(spec.identify(spec.Cns.CONTROLLER))

    before = descriptors(disk.tgt)
    assert cut_at_every_byte(host, disk, session) == 128 + 4 * 72 + 1024
    disk.await_no_hosts()
    await_descriptors(disk.tgt, before)


def test_an_io_session_may_be_cut_at_every_byte(host: Host, disk: Disk, ctrl: Controller) -> None:
    data = pattern(512)
    qids = itertools.cycle(range(2, 100))
    witness = ctrl.io_queue()

    def session(queue: Queue) -> None:
        assert witness.run(spec.read(0, 1024)).data in (bytes(1024), data + bytes(512), data * 2)
        queue.handshake(HDGST)
        ctrl.attach(queue, next(qids))
        queue.run(spec.write(0, data))
        queue.run(replace(spec.write(1, data), in_capsule=False))
        assert queue.run(spec.read(0, 1024)).data == data * 2

    before = descriptors(disk.tgt)
    assert cut_at_every_byte(host, disk, session) == 128 + 4 * 76 + 28 + 2048
    wait_until(lambda: disk.queue_ids() == [0, 1], "the cut queues to go")
    await_descriptors(disk.tgt, before)
