"""The smallest buffer pool, shared by many deep queues and by hosts that stall or vanish."""

import random
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from iscsi_initiator import node as iscsi
from nvme_host import Host, pattern, spec
from nvme_host.disk import NEVER, TWO_CORES, create_gated_bdev, serve, with_transport
from scarcity import MIB, await_counts, counts, pool_bytes
from starved_disks import DISKS
from starved_hosts import (
    EXTENT,
    LARGE,
    RUDE_ISCSI,
    RUDE_NVME,
    SMALL_WINDOW,
    IscsiWriter,
    NvmeWriter,
    VhostWriter,
    Writer,
)
from support import LONG, SEED, Target
from vhost_user import Blk

pytest_plugins = ["nvme_host.fixtures", "scarcity"]

QUEUES, DEPTH, ROUNDS = (16, 32, 6) if LONG else (6, 16, 2)


def with_no_pool(tgt: Target) -> Target:
    """Nothing times out, so whatever progress there is owes nothing to a rude host's end."""
    tgt.rpc("iobuf_set_options", small_pool_count=0, large_pool_count=0)
    tgt.rpc("iscsi_set_options", nop_timeout=3600, nop_in_interval=0)
    return with_transport(tgt, in_capsule_data_size=EXTENT, dif_insert_or_strip=True)


@pytest.mark.parametrize("kind", DISKS)
def test_every_honest_host_progresses_and_every_count_returns(
    start_target: Callable[..., Target], host: Host, tmp_path: Path, sockets: ExitStack, kind: str
) -> None:
    choose = random.Random(f"{SEED} {kind}")
    tgt = with_no_pool(start_target(*TWO_CORES))
    parts = tgt.rpc("bdev_split_create", base_bdev=DISKS[kind](tgt, tmp_path), split_count=3)
    disk, node = serve(tgt, parts[0]), iscsi.serve(tgt, parts[1])
    sockets.callback(node.close)
    path = tgt.socket.parent / "blk"
    tgt.rpc("vhost_create_blk_controller", ctrlr=str(path), dev_name=parts[2])
    before = counts(tgt)

    ctrl, rude = host.connect(disk, kato=NEVER), host.connect(disk)
    guest = sockets.enter_context(closing(Blk(path, size=128)))
    writers: list[Writer] = [VhostWriter(guest, 0, DEPTH)]
    writers += [NvmeWriter(ctrl.io_queue(), row, DEPTH) for row in range(QUEUES)]
    writers += [IscsiWriter(node.login(), row, DEPTH) for row in range(QUEUES // 2)]
    stalled = []
    for step in range(ROUNDS):
        for rudeness in RUDE_NVME:
            stalled.append(rude.io_queue(receive_buffer=SMALL_WINDOW))
            rudeness(stalled[-1], choose)
        for rudeness in RUDE_ISCSI:
            stalled.append(node.login())
            rudeness(stalled[-1], choose)
        for writer in writers:
            writer.begin((SEED, step))
        assert counts(tgt)["buffer bytes"], "the hosts hold nothing"

        for writer in choose.sample(writers, len(writers)):
            ctrl.admin.run(spec.keep_alive())
            if len(stalled) > 3:
                stalled.pop(choose.randrange(len(stalled))).close()
            writer.finish()
        for writer in writers:
            writer.verify(f"round {step}")

    host.close(reset=True)
    sockets.close()
    await_counts(tgt, before)


def test_a_deep_queue_cannot_ratchet_the_pool_up_behind_a_shallow_one(
    host: Host, tgt: Target
) -> None:
    disk = serve(with_no_pool(tgt), create_gated_bdev(tgt))
    ctrl = host.connect(disk)
    deep, shallow = ctrl.io_queue(), ctrl.io_queue()
    disk.hold("read")
    reads = deep.submit_at_once([spec.read(4096, LARGE)] * 127)
    for _ in range(64):
        shallow.run(spec.write(0, pattern(LARGE)))
    assert pool_bytes(tgt) <= MIB

    disk.hold("read", held=False)
    assert all(deep.finish(read).data == bytes(LARGE) for read in reads)
